//! Hashes a page's records, and notices those that an earlier page had.
//!
//! When rows move while pages are read, one row comes twice and another never. The one that comes
//! twice is the only trace of that.

use std::collections::HashMap;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::data::names::pair;
use crate::formats::Records;

/// How many rows are remembered, in about 7 MB. Rows mostly shift into the very next page, so
/// starting afresh after this many loses little.
const MAX_REMEMBERED: usize = 400_000;

#[derive(Clone, Copy)]
struct RowHash {
    /// Of the key, else of the `id` column, else of the whole record.
    identity: u64,
    content: u64,
}

/// What is kept of one page's records.
#[derive(Default)]
pub struct PageRecords {
    pub count: u64,
    /// Stands for all the records, in order.
    pub content: u64,
    /// The same for their identities alone.
    pub identities: u64,
    rows: Vec<RowHash>,
    identity_columns: Vec<usize>,
    /// How many columns there were when `identity_columns` were looked up.
    known_columns: usize,
    buffer: String,
}

impl PageRecords {
    /// Takes in the current record of `records`.
    pub fn add(&mut self, records: &dyn Records, key: &[String]) {
        let columns = records.columns();
        if columns.len() != self.known_columns {
            self.known_columns = columns.len();
            self.identity_columns = pair(key, columns).into_iter().flatten().collect();
            if self.identity_columns.is_empty() {
                self.identity_columns.extend(pair(&["id"], columns)[0]);
            }
        }
        let content = hash(records.raw());
        let identity = hash_cells(records, &self.identity_columns, &mut self.buffer).unwrap_or(content);
        self.count += 1;
        self.content = hash((self.content, content));
        self.identities = hash((self.identities, identity));
        if self.rows.len() < MAX_REMEMBERED {
            self.rows.push(RowHash { identity, content });
        }
    }
}

/// The records of one walk that had come on an earlier page.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Repeats {
    pub count: u64,
    /// Those that came with the same values too.
    pub identical: u64,
    /// Stands for all of them, so that two walks can be compared.
    content: u64,
}

#[derive(Default)]
pub struct RepeatFinder {
    /// Each identity with a part of its content's hash, as bytes so that no padding is stored.
    seen: HashMap<[u8; 8], [u8; 4]>,
    pub repeats: Repeats,
}

impl RepeatFinder {
    pub fn add(&mut self, page: &PageRecords) {
        let entry = |row: &RowHash| (row.identity.to_le_bytes(), (row.content as u32).to_le_bytes());
        for row in &page.rows {
            let (identity, content) = entry(row);
            if let Some(earlier) = self.seen.get(&identity) {
                self.repeats.count += 1;
                self.repeats.identical += u64::from(*earlier == content);
                self.repeats.content = self.repeats.content.wrapping_add(row.content);
            }
        }
        if self.seen.len() + page.rows.len() > MAX_REMEMBERED {
            self.seen.clear();
        }
        self.seen.extend(page.rows.iter().map(entry));
    }
}

/// `None` if all those cells are empty.
fn hash_cells(records: &dyn Records, columns: &[usize], buffer: &mut String) -> Option<u64> {
    buffer.clear();
    for &column in columns {
        write!(buffer, "{}\0", records.cell(column)).expect("a string takes any text");
    }
    // A JSON page has no column for a key until a record has it, so empty cells at the end must not count.
    let filled = buffer.trim_end_matches('\0');
    (!filled.is_empty()).then(|| hash(filled))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
