//! A bounded run of typed rows: what the writer takes.
//!
//! A row is packed into bytes, and followed by its key in a form that sorts as plain bytes. So
//! comparing rows, and moving them to disk and back, needs no knowledge of their types.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime};

use super::cell::Cell;

/// Two are in memory at a time.
pub const FULL_BYTES: usize = 4 << 20;

// The byte that a packed cell starts with.
const NULL: u8 = 0;
const TEXT: u8 = 1;
const INTEGER: u8 = 2;
const FLOAT: u8 = 3;
const BOOLEAN: u8 = 4;
const DATE: u8 = 5;
const TIMESTAMP: u8 = 6;
const INSTANT: u8 = 7;

/// Numbers are packed big-endian with this bit flipped, which puts their bytes in order.
const SIGN: u64 = 1 << 63;

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub key: &'a [u8],
    pub packed: &'a [u8],
}

/// Where a row and its key lie in a batch's bytes.
#[derive(Clone, Copy)]
struct Span {
    start: u32,
    key: u32,
    end: u32,
}

impl Span {
    fn row(self, bytes: &[u8]) -> Row<'_> {
        Row { packed: &bytes[self.start as usize..self.key as usize], key: self.key(bytes) }
    }

    fn key(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.key as usize..self.end as usize]
    }
}

/// Rows of one width. Push a row's cells in column order, then end it.
pub struct Batch {
    width: usize,
    /// The columns to sort by.
    key: Vec<usize>,
    bytes: Vec<u8>,
    spans: Vec<Span>,
    /// Where each cell of the unfinished row starts.
    cells: Vec<usize>,
    /// The rows left out for a later one with the same key.
    pub repeated: usize,
}

impl Batch {
    pub fn new(width: usize, key: Vec<usize>) -> Self {
        // Growing in steps would leave as much again behind; pages not reached cost nothing.
        let bytes = Vec::with_capacity(FULL_BYTES + FULL_BYTES / 16);
        Self { width, key, bytes, spans: Vec::new(), cells: Vec::new(), repeated: 0 }
    }

    #[inline(always)]
    pub fn push(&mut self, cell: Cell<'_>) {
        self.cells.push(self.bytes.len());
        match cell {
            Cell::Null => self.bytes.push(NULL),
            Cell::Untyped(text) | Cell::Text(text) | Cell::Decimal(text) => {
                self.put(TEXT, (text.len() as u32).to_be_bytes());
                self.bytes.extend_from_slice(text.as_bytes());
            }
            Cell::Integer(number) => self.put(INTEGER, (number as u64 ^ SIGN).to_be_bytes()),
            Cell::Float(number) => {
                // Adding zero turns -0 into 0, which is the same key.
                let bits = (number + 0.0).to_bits();
                self.put(FLOAT, (if bits & SIGN == 0 { bits ^ SIGN } else { !bits }).to_be_bytes());
            }
            Cell::Boolean(truth) => self.put(BOOLEAN, [truth.into()]),
            Cell::Date(date) => self.put(DATE, (date.num_days_from_ce() ^ i32::MIN).to_be_bytes()),
            Cell::Timestamp(time) => self.put_time(TIMESTAMP, time),
            Cell::Instant(time) => self.put_time(INSTANT, time),
        }
    }

    #[inline(always)]
    fn put<const N: usize>(&mut self, tag: u8, value: [u8; N]) {
        self.bytes.push(tag);
        self.bytes.extend_from_slice(&value);
    }

    fn put_time(&mut self, tag: u8, time: NaiveDateTime) {
        let time = time.and_utc();
        self.put(tag, (time.timestamp() as u64 ^ SIGN).to_be_bytes());
        self.bytes.extend_from_slice(&time.timestamp_subsec_nanos().to_be_bytes());
    }

    #[inline]
    pub fn end_row(&mut self) {
        assert_eq!(self.cells.len(), self.width, "a row of the wrong width");
        let key = self.bytes.len();
        self.cells.push(key);
        for &column in &self.key {
            let (start, end) = (self.cells[column], self.cells[column + 1]);
            if self.bytes[start] == TEXT {
                // UTF-8 has no byte 255, so adding one to each leaves 0 free to end the text.
                let at = self.bytes.len();
                self.bytes.extend_from_within(start + 1 + size_of::<u32>()..end);
                self.bytes[at..].iter_mut().for_each(|byte| *byte += 1);
                self.bytes.push(0);
            } else {
                self.bytes.extend_from_within(start..end);
            }
        }
        self.spans.push(Span { start: self.cells[0] as u32, key: key as u32, end: self.bytes.len() as u32 });
        self.cells.clear();
    }

    /// Forgets the cells pushed since the last row ended.
    pub fn drop_row(&mut self) {
        self.bytes.truncate(self.cells.first().copied().unwrap_or(self.bytes.len()));
        self.cells.clear();
    }

    /// Adds a row of another batch.
    pub fn push_row(&mut self, row: Row<'_>) {
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(row.packed);
        self.bytes.extend_from_slice(row.key);
        self.spans.push(Span { start, key: start + row.packed.len() as u32, end: self.bytes.len() as u32 });
    }

    /// Whether it is time to write this batch and start another.
    pub fn is_full(&self) -> bool {
        self.bytes.len() + self.spans.len() * size_of::<Span>() >= FULL_BYTES
    }

    /// The rows, with those that were repeated.
    pub fn pushed(&self) -> usize {
        self.spans.len() + self.repeated
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> + DoubleEndedIterator {
        self.spans.iter().map(|span| span.row(&self.bytes))
    }

    /// Sorts the rows by key, and says whether they were in order already. With `last_wins`, only
    /// each key's last row stays.
    pub fn sort(&mut self, last_wins: bool) -> bool {
        let key = |span: &Span| span.key(&self.bytes);
        if self.spans.is_sorted_by(|a, b| key(a) < key(b)) {
            return true;
        }
        let was_sorted = self.spans.is_sorted_by_key(key);
        self.spans.sort_by_key(key);
        let before = self.spans.len();
        self.spans.dedup_by(|later, kept| {
            let replaces = last_wins && key(later) == key(kept);
            if replaces {
                *kept = *later;
            }
            replaces
        });
        self.repeated += before - self.spans.len();
        was_sorted
    }
}

/// A cell as a database takes it. Text stays bytes, which saves checking it again.
pub enum Stored<'a> {
    Null,
    Text(&'a [u8]),
    Integer(i64),
    Float(f64),
    Boolean(bool),
    Date(NaiveDate),
    Timestamp(NaiveDateTime),
    Instant(NaiveDateTime),
}

impl<'a> From<Stored<'a>> for Cell<'a> {
    fn from(stored: Stored<'a>) -> Self {
        match stored {
            Stored::Null => Cell::Null,
            Stored::Text(text) => Cell::Text(str::from_utf8(text).expect("packed text")),
            Stored::Integer(number) => Cell::Integer(number),
            Stored::Float(number) => Cell::Float(number),
            Stored::Boolean(truth) => Cell::Boolean(truth),
            Stored::Date(date) => Cell::Date(date),
            Stored::Timestamp(time) => Cell::Timestamp(time),
            Stored::Instant(time) => Cell::Instant(time),
        }
    }
}

impl<'a> Row<'a> {
    pub fn cells(self) -> Cells<'a> {
        Cells(self.packed)
    }
}

pub struct Cells<'a>(&'a [u8]);

impl Cells<'_> {
    #[inline(always)]
    fn take<const N: usize>(&mut self) -> [u8; N] {
        let (taken, rest) = self.0.split_first_chunk().expect("a whole cell");
        self.0 = rest;
        *taken
    }

    fn time(&mut self) -> NaiveDateTime {
        let seconds = (u64::from_be_bytes(self.take()) ^ SIGN) as i64;
        DateTime::from_timestamp(seconds, u32::from_be_bytes(self.take())).expect("a packed time").naive_utc()
    }
}

impl<'a> Iterator for Cells<'a> {
    type Item = Stored<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Stored<'a>> {
        Some(match *self.0.split_off_first()? {
            NULL => Stored::Null,
            TEXT => {
                let length = u32::from_be_bytes(self.take()) as usize;
                Stored::Text(self.0.split_off(..length).expect("a whole cell"))
            }
            INTEGER => Stored::Integer((u64::from_be_bytes(self.take()) ^ SIGN) as i64),
            FLOAT => {
                let bits = u64::from_be_bytes(self.take());
                Stored::Float(f64::from_bits(if bits & SIGN == 0 { !bits } else { bits ^ SIGN }))
            }
            BOOLEAN => Stored::Boolean(self.take() != [0]),
            DATE => {
                let days = i32::from_be_bytes(self.take()) ^ i32::MIN;
                Stored::Date(NaiveDate::from_num_days_from_ce_opt(days).expect("a packed date"))
            }
            TIMESTAMP => Stored::Timestamp(self.time()),
            INSTANT => Stored::Instant(self.time()),
            tag => unreachable!("no cell is packed as {tag}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    type Values = (String, i64, f64, i32, i64);

    fn values() -> impl Strategy<Value = Values> {
        let integer = prop_oneof![-1..2i64, any::<i64>()];
        let float = prop_oneof![Just(0.0), Just(-0.0), any::<f64>()];
        ("[\\x00aé\u{10ffff}]{0,2}", integer, float, -1..2, -2_000_000..2_000_000i64)
    }

    fn cells((text, integer, float, day, micros): &Values) -> [Cell<'_>; 5] {
        let date = NaiveDate::from_num_days_from_ce_opt(*day).unwrap();
        let time = DateTime::from_timestamp_micros(*micros).unwrap().naive_utc();
        [Cell::Text(text), Cell::Integer(*integer), Cell::Float(*float), Cell::Date(date), Cell::Instant(time)]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), cases: 2000, failure_persistence: None, ..Default::default() })]

        #[test]
        fn packed_rows_keep_their_values_and_their_order(a in values(), b in values(), key in [0..5usize, 0..5]) {
            let rows = [cells(&a), cells(&b)];
            let mut batch = Batch::new(5, key.to_vec());
            for row in rows {
                row.into_iter().for_each(|cell| batch.push(cell));
                batch.end_row();
            }
            let packed: Vec<_> = batch.rows().collect();
            prop_assert_eq!(packed[1].cells().map(Cell::from).collect::<Vec<_>>(), rows[1]);
            let [first, second] = rows.map(|row| key.map(|column| row[column]));
            prop_assert_eq!(packed[0].key.partial_cmp(packed[1].key), first.partial_cmp(&second));
        }
    }
}
