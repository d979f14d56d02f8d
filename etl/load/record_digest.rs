//! Recognises records that an append has had, whatever bytes they come in: packed, saved again
//! with other line ends or column order, or in an envelope that holds the time of the request.
//!
//! Digests are stored, so the same records must give the same one in every release.

use std::collections::HashSet;
use std::io::Write;

use crate::data::cell::Cell;
use crate::data::names::tidy;
use crate::formats::Records;
use crate::formats::error::Result;

const CHUNK_BYTES: usize = 64 << 10;
/// No UTF-8 text has this byte.
const END: u8 = 0xff;

#[derive(Clone)]
pub struct RecordDigest {
    /// Stands for all the records, in order.
    pub content: String,
    pub records: u64,
    /// The same for the first few, at each count that a known input had.
    starts: HashSet<String>,
    /// Stands for the first two records and for the last two, by which an input that overlaps this one is known.
    pub ends: String,
    /// The pairs of records that it has, of those that begin or end a known input.
    known_pairs: HashSet<u64>,
}

/// What is known of the inputs that were loaded before.
#[derive(Default)]
pub struct KnownInputs {
    /// Their numbers of records.
    counts: HashSet<u64>,
    /// The pairs of records at their ends.
    pairs: HashSet<u64>,
}

impl KnownInputs {
    pub fn add(&mut self, records: u64, ends: &str) {
        self.counts.insert(records);
        self.pairs.extend(pairs_in(ends));
    }
}

fn pairs_in(ends: &str) -> impl Iterator<Item = u64> {
    ends.split(' ').filter_map(|pair| u64::from_str_radix(pair, 16).ok())
}

impl RecordDigest {
    pub fn of(records: &mut dyn Records, known: &KnownInputs) -> Result<Self> {
        let (mut hasher, mut bytes) = (blake3::Hasher::new(), Vec::new());
        let (mut names, mut starts, mut count) = (Vec::new(), HashSet::new(), 0);
        let (mut first_pair, mut pair, mut known_pairs) = (0, 0u64, HashSet::new());
        while records.advance()? {
            if names.len() != records.columns().len() {
                names = records.columns().iter().map(|name| tidy(name)).zip(0..).collect();
                names.sort();
            }
            let start = bytes.len();
            spell(records, &names, &mut bytes);
            count += 1;
            pair = pair << 32 | u64::from(crc32fast::hash(&bytes[start..]));
            first_pair = if count == 2 { pair } else { first_pair };
            known_pairs.extend(known.pairs.get(&pair));
            let is_known = known.counts.contains(&count);
            if is_known || bytes.len() >= CHUNK_BYTES {
                hasher.update(&bytes);
                bytes.clear();
                starts.extend(is_known.then(|| hasher.finalize().to_string()));
            }
        }
        // Short records recur by chance.
        let ends = if count > 1 && names.len() > 1 { format!("{first_pair:x} {pair:x}") } else { String::new() };
        Ok(Self { content: hasher.update(&bytes).finalize().to_string(), records: count, starts, ends, known_pairs })
    }

    /// Whether these records include those that begin or end the input with these `ends`.
    pub fn overlaps(&self, ends: &str) -> bool {
        !self.known_pairs.is_empty() && pairs_in(ends).any(|pair| self.known_pairs.contains(&pair))
    }

    /// Whether these records begin with all of those that `content` stands for.
    pub fn begins_with(&self, content: &str) -> bool {
        self.starts.contains(content)
    }
}

/// Appends the current record's filled cells. `names` are its columns' names and places.
fn spell(records: &dyn Records, names: &[(String, usize)], bytes: &mut Vec<u8>) {
    for (name, column) in names {
        match records.cell_as_written(*column) {
            Cell::Null | Cell::Untyped("") => continue,
            Cell::Untyped(text) | Cell::Text(text) => bytes.extend_from_slice(text.as_bytes()),
            cell => write!(bytes, "{cell}").expect("a vector takes any bytes"),
        }
        bytes.push(END);
        bytes.extend_from_slice(name.as_bytes());
        bytes.push(END);
    }
    // A bad row may have no cells to tell it by.
    if records.flaw().is_some() {
        bytes.extend_from_slice(records.raw().as_bytes());
    }
    bytes.push(END - 1);
}
