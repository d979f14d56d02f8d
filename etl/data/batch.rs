//! A bounded run of typed rows: what the writer takes.
//!
//! A row is packed into bytes, and followed by a sort key that compares as plain bytes. So
//! comparing rows, and moving them to disk and back, needs no knowledge of their types.

use std::cmp::Ordering;

use super::cell::Cell;
use super::packed::{PackedCells, append_sort_key, pack};

/// Two are in memory at a time.
pub const FULL_BYTES: usize = 4 << 20;

/// How the rows of a batch are put in order.
#[derive(Clone, Debug, Default)]
pub struct RowOrder {
    /// The columns to sort by.
    pub key: Vec<usize>,
    /// Rows come with a version, which orders those that have the same key.
    pub is_versioned: bool,
    /// Of the rows that have the same key, only the last stays.
    pub last_wins: bool,
}

impl RowOrder {
    pub fn sorts(&self) -> bool {
        !self.key.is_empty() || self.is_versioned
    }

    /// Whether the row with the sort key `later` takes the place of the one with `earlier`.
    #[inline]
    pub fn replaces(&self, later: &[u8], earlier: &[u8]) -> bool {
        self.last_wins && compare_keys(self.without_version(later), self.without_version(earlier)).is_eq()
    }

    #[inline]
    fn without_version<'a>(&self, sort_key: &'a [u8]) -> &'a [u8] {
        match sort_key.split_last() {
            Some((&length, rest)) if self.is_versioned => &rest[..rest.len() - usize::from(length)],
            _ => sort_key,
        }
    }
}

/// Compares two sort keys as bytes. Most are so short that a call to `memcmp` would be most of the work.
#[inline(always)]
pub fn compare_keys(a: &[u8], b: &[u8]) -> Ordering {
    let ends = |key: &[u8]| Some((u64::from_be_bytes(*key.first_chunk()?), u64::from_be_bytes(*key.last_chunk()?)));
    match (ends(a), ends(b)) {
        (Some(a_ends), Some(b_ends)) if a_ends.0 != b_ends.0 || (a.len() == b.len() && a.len() <= 16) => {
            a_ends.cmp(&b_ends)
        }
        _ => a.cmp(b),
    }
}

#[derive(Clone, Copy)]
pub struct PackedRow<'a> {
    pub key: &'a [u8],
    pub packed: &'a [u8],
}

impl<'a> PackedRow<'a> {
    pub fn cells(self) -> PackedCells<'a> {
        PackedCells(self.packed)
    }
}

/// Where a row and its sort key lie in a batch's bytes.
#[derive(Clone, Copy)]
struct RowSpan {
    start: u32,
    key: u32,
    end: u32,
}

impl RowSpan {
    fn row(self, bytes: &[u8]) -> PackedRow<'_> {
        PackedRow { packed: &bytes[self.start as usize..self.key as usize], key: self.key(bytes) }
    }

    fn key(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.key as usize..self.end as usize]
    }
}

/// Rows of one width. Push a row's cells in column order, then end it.
pub struct Batch {
    width: usize,
    order: RowOrder,
    bytes: Vec<u8>,
    spans: Vec<RowSpan>,
    /// Where each cell of the unfinished row starts.
    cells: Vec<usize>,
    /// The rows left out for a later one with the same key.
    pub repeated: usize,
}

impl Batch {
    pub fn new(width: usize, order: RowOrder) -> Self {
        Self::with_room(FULL_BYTES, width, order)
    }

    /// For one that will be given rows until its [`size`](Self::size) reaches `room`.
    pub fn with_room(room: usize, width: usize, order: RowOrder) -> Self {
        // Growing in steps would leave as much again behind; pages not reached cost nothing.
        let bytes = Vec::with_capacity(room + room / 16);
        Self { width, order, bytes, spans: Vec::new(), cells: Vec::new(), repeated: 0 }
    }

    #[inline(always)]
    pub fn push(&mut self, cell: Cell<'_>) {
        self.cells.push(self.bytes.len());
        pack(cell, &mut self.bytes);
    }

    /// In a versioned batch, `version` is compared as bytes, of which the first 254 count. Any other ignores it.
    #[inline]
    pub fn end_row(&mut self, version: &[u8]) {
        assert_eq!(self.cells.len(), self.width, "a row of the wrong width");
        let key = self.bytes.len();
        self.cells.push(key);
        for &column in &self.order.key {
            append_sort_key(&mut self.bytes, self.cells[column]..self.cells[column + 1]);
        }
        if self.order.is_versioned {
            let version = &version[..version.len().min(254)];
            self.bytes.extend_from_slice(version);
            // The 0 puts a version before the longer ones that begin with it.
            self.bytes.extend_from_slice(&[0, version.len() as u8 + 1]);
        }
        self.spans.push(RowSpan { start: self.cells[0] as u32, key: key as u32, end: self.bytes.len() as u32 });
        self.cells.clear();
    }

    /// Forgets the cells pushed since the last row ended.
    pub fn drop_row(&mut self) {
        self.bytes.truncate(self.cells.first().copied().unwrap_or(self.bytes.len()));
        self.cells.clear();
    }

    /// Adds a row of another batch.
    pub fn push_row(&mut self, row: PackedRow<'_>) {
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(row.packed);
        self.bytes.extend_from_slice(row.key);
        self.spans.push(RowSpan { start, key: start + row.packed.len() as u32, end: self.bytes.len() as u32 });
    }

    /// Whether it is time to write this batch and start another.
    pub fn is_full(&self) -> bool {
        self.size() >= FULL_BYTES
    }

    /// The memory that its rows take.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.spans.len() * size_of::<RowSpan>()
    }

    pub fn row(&self, index: usize) -> Option<PackedRow<'_>> {
        self.spans.get(index).map(|span| span.row(&self.bytes))
    }

    /// The rows, with those that were repeated.
    pub fn pushed(&self) -> usize {
        self.spans.len() + self.repeated
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = PackedRow<'_>> + DoubleEndedIterator {
        self.spans.iter().map(|span| span.row(&self.bytes))
    }

    /// Puts the rows in their order, and says whether they were in it already.
    pub fn sort(&mut self) -> bool {
        let key = |span: &RowSpan| span.key(&self.bytes);
        if !self.order.is_versioned
            && self.spans.is_sorted_by(|earlier, later| compare_keys(key(earlier), key(later)).is_lt())
        {
            return true;
        }
        let was_sorted = self.spans.is_sorted_by(|earlier, later| compare_keys(key(earlier), key(later)).is_le());
        if !was_sorted {
            self.spans.sort_by(|a, b| compare_keys(key(a), key(b)));
        }
        let before = self.spans.len();
        self.spans.dedup_by(|later, kept| {
            let replaces = self.order.replaces(key(later), key(kept));
            if replaces {
                *kept = *later;
            }
            replaces
        });
        self.repeated += before - self.spans.len();
        was_sorted
    }
}

#[cfg(test)]
mod tests {
    use chrono::{DateTime, NaiveDate};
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
            let mut batch = Batch::new(5, RowOrder { key: key.to_vec(), ..RowOrder::default() });
            for row in rows {
                row.into_iter().for_each(|cell| batch.push(cell));
                batch.end_row(&[]);
            }
            let packed: Vec<_> = batch.rows().collect();
            prop_assert_eq!(packed[1].cells().collect::<Vec<_>>(), rows[1]);
            let [first, second] = rows.map(|row| key.map(|column| row[column]));
            prop_assert_eq!(Some(compare_keys(packed[0].key, packed[1].key)), first.partial_cmp(&second));
        }
    }
}
