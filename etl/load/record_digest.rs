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
}

impl RecordDigest {
    /// `counts` are the numbers of records that the inputs loaded before had.
    pub fn of(records: &mut dyn Records, counts: &HashSet<u64>) -> Result<Self> {
        let (mut hasher, mut bytes) = (blake3::Hasher::new(), Vec::new());
        let (mut names, mut starts, mut count) = (Vec::new(), HashSet::new(), 0);
        while records.advance()? {
            if names.len() != records.columns().len() {
                names = records.columns().iter().map(|name| tidy(name)).zip(0..).collect();
                names.sort();
            }
            spell(records, &names, &mut bytes);
            count += 1;
            let is_known = counts.contains(&count);
            if is_known || bytes.len() >= CHUNK_BYTES {
                hasher.update(&bytes);
                bytes.clear();
                starts.extend(is_known.then(|| hasher.finalize().to_string()));
            }
        }
        Ok(Self { content: hasher.update(&bytes).finalize().to_string(), records: count, starts })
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
