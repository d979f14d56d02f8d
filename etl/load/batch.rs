//! A bounded run of typed rows: what the writer takes.

use std::cmp::Ordering;

use super::cell::Cell;

/// Big enough that sorting by key saves most B-tree seeks; two are in memory at a time.
const FULL_BYTES: usize = 6 << 20;

#[derive(Clone, Copy)]
enum Slot {
    Plain(Plain),
    Text(Span),
    Decimal(Span),
}

/// The cells that borrow nothing, at two thirds of a `Cell`'s size.
#[derive(Clone, Copy)]
enum Plain {
    Null,
    Integer(i64),
    Float(f64),
    Boolean(bool),
    Date(chrono::NaiveDate),
    Timestamp(chrono::NaiveDateTime),
    Instant(chrono::NaiveDateTime),
}

#[derive(Clone, Copy)]
struct Span(u32, u32);

/// Rows of one width. Push a row's cells in column order, then end it.
pub struct Batch {
    width: usize,
    slots: Vec<Slot>,
    text: String,
    /// Where the text of the unfinished row starts.
    row_text: usize,
    /// The rows to write, in the order to write them.
    order: Vec<u32>,
    pushed: usize,
    arranged: bool,
}

impl Batch {
    pub fn new(width: usize) -> Self {
        Self {
            width,
            // Growing in steps would leave as much again behind; pages not reached cost nothing.
            slots: Vec::with_capacity(FULL_BYTES / size_of::<Slot>() + width),
            text: String::new(),
            row_text: 0,
            order: Vec::new(),
            pushed: 0,
            arranged: false,
        }
    }

    #[inline]
    pub fn push(&mut self, cell: Cell<'_>) {
        let slot = match cell {
            Cell::Spelled(text) | Cell::Text(text) => Slot::Text(self.keep(text)),
            Cell::Decimal(text) => Slot::Decimal(self.keep(text)),
            Cell::Null => Slot::Plain(Plain::Null),
            Cell::Integer(value) => Slot::Plain(Plain::Integer(value)),
            Cell::Float(value) => Slot::Plain(Plain::Float(value)),
            Cell::Boolean(value) => Slot::Plain(Plain::Boolean(value)),
            Cell::Date(value) => Slot::Plain(Plain::Date(value)),
            Cell::Timestamp(value) => Slot::Plain(Plain::Timestamp(value)),
            Cell::Instant(value) => Slot::Plain(Plain::Instant(value)),
        };
        self.slots.push(slot);
    }

    fn keep(&mut self, text: &str) -> Span {
        let start = self.text.len() as u32;
        self.text.push_str(text);
        Span(start, self.text.len() as u32)
    }

    pub fn end_row(&mut self) {
        assert_eq!(self.slots.len(), (self.pushed + 1) * self.width, "a row of the wrong width");
        self.order.push(self.pushed as u32);
        self.pushed += 1;
        self.row_text = self.text.len();
        self.arranged = false;
    }

    /// Forgets the cells pushed since the last row ended.
    pub(super) fn drop_row(&mut self) {
        self.slots.truncate(self.pushed * self.width);
        self.text.truncate(self.row_text);
    }

    /// Whether it is time to write this batch and start another.
    pub fn is_full(&self) -> bool {
        self.slots.len() * size_of::<Slot>() + self.text.len() >= FULL_BYTES
    }

    pub(super) fn pushed(&self) -> usize {
        self.pushed
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    pub(super) fn rows(&self) -> &[u32] {
        &self.order
    }

    #[inline]
    pub(super) fn cell(&self, row: u32, column: usize) -> Cell<'_> {
        let text = |Span(start, end)| &self.text[start as usize..end as usize];
        match self.slots[row as usize * self.width + column] {
            Slot::Text(span) => Cell::Text(text(span)),
            Slot::Decimal(span) => Cell::Decimal(text(span)),
            Slot::Plain(Plain::Null) => Cell::Null,
            Slot::Plain(Plain::Integer(value)) => Cell::Integer(value),
            Slot::Plain(Plain::Float(value)) => Cell::Float(value),
            Slot::Plain(Plain::Boolean(value)) => Cell::Boolean(value),
            Slot::Plain(Plain::Date(value)) => Cell::Date(value),
            Slot::Plain(Plain::Timestamp(value)) => Cell::Timestamp(value),
            Slot::Plain(Plain::Instant(value)) => Cell::Instant(value),
        }
    }

    /// Sorts the rows by the `key` columns. With `last_wins`, only each key's last row stays.
    pub(super) fn arrange(&mut self, key: &[usize], last_wins: bool) {
        if key.is_empty() || self.arranged {
            return;
        }
        let mut order = std::mem::take(&mut self.order);
        let compare = |a: u32, b: u32| {
            key.iter()
                .filter_map(|&column| self.cell(a, column).partial_cmp(&self.cell(b, column)))
                .find(|ordering| ordering.is_ne())
                .unwrap_or(Ordering::Equal)
        };
        if !order.is_sorted_by(|&a, &b| compare(a, b).is_lt()) {
            order.sort_by(|&a, &b| compare(a, b));
            if last_wins {
                order.dedup_by(|later, kept| {
                    let same = compare(*later, *kept).is_eq();
                    if same {
                        *kept = *later;
                    }
                    same
                });
            }
        }
        self.order = order;
        self.arranged = true;
    }
}
