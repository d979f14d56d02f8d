//! File formats: bytes into records for a load, and rows into an export, or a report's CSV file or chart.

pub mod chart;
mod compression;
pub mod csv;
mod detect;
pub mod error;
pub mod export;
mod json;
mod parquet;
mod reader_thread;
mod syntax;
mod text;
mod xlsx;

use std::io::Read;
use std::path::Path;

pub use self::csv::Csv;
pub use self::detect::AnyFormat;
pub use self::json::envelope;
pub use self::syntax::Syntax;

use self::envelope::{Envelope, TotalName};
use crate::data::cell::{Cell, DeclaredType};
use crate::data::types::is_date;
use crate::formats::error::Result;

/// The most columns that an input may have: PostgreSQL's limit for a table.
pub const MAX_COLUMNS: usize = 1600;
/// The longest record, and so the longest field.
pub const MAX_RECORD_BYTES: usize = 8 << 20;
/// How deep JSON may be nested.
const MAX_DEPTH: usize = 64;

/// A string of a format that has numbers but may lack dates: `"007"` and `"1.10"` stay text.
#[inline]
fn string_cell(text: &str) -> Cell<'_> {
    if is_date(text) { Cell::Untyped(text) } else { Cell::Text(text) }
}

/// Whether input that starts with these bytes fails to read if it is cut off, as all but delimited text does.
pub fn shows_its_end(start: &[u8]) -> bool {
    [&b"{"[..], b"[", b"\x1f\x8b", b"PK", b"PAR1"].iter().any(|sign| start.starts_with(sign))
}

/// Named bytes that can be read from the start any number of times.
pub trait Stream: Send + Sync {
    /// What messages call it.
    fn name(&self) -> &str;
    fn open(&self) -> Result<Box<dyn Read>>;

    /// The file on disk that holds the bytes, for formats that seek.
    fn path(&self) -> Option<&Path> {
        None
    }

    /// An HTTP `Content-Type`: a hint of the format, weaker than the name, and perhaps a charset.
    fn media_type(&self) -> Option<&str> {
        None
    }
}

/// A file format with its settings.
pub trait Format: Send + Sync {
    fn decode(&self, stream: &dyn Stream) -> Result<Box<dyn Records>>;
}

/// Something about how an input was read that the user should hear of.
#[derive(Clone)]
pub struct ReadingRemark {
    /// Of the remarks on one topic, a summary has the first.
    pub topic: &'static str,
    pub words: String,
    /// Data may be wrong or missing.
    pub is_warning: bool,
}

impl ReadingRemark {
    pub fn note(topic: &'static str, words: String) -> Self {
        Self { topic, words, is_warning: false }
    }
}

/// A cursor over the records of one input.
pub trait Records {
    /// Moves to the next record, or returns false at the end.
    fn advance(&mut self) -> Result<bool>;

    /// The column names met so far. The list may grow as records are read, at its end only.
    fn columns(&self) -> &[String];

    /// The current record's cell in one of `columns`.
    fn cell(&self, column: usize) -> Cell<'_>;

    /// The same, but a number keeps its spelling, as `1.10` must in a text column.
    fn cell_as_written(&self, column: usize) -> Cell<'_> {
        self.cell(column)
    }

    /// Whether the current record has the column at all, be it null. Only a JSON record may lack one.
    fn has(&self, _column: usize) -> bool {
        true
    }

    /// The type that the input's own schema gives the column.
    fn declared_type(&self, _column: usize) -> Option<DeclaredType> {
        None
    }

    /// Which of `each` the current record was fetched for. Empty if there is no list.
    fn item(&self) -> &str {
        ""
    }

    /// Where the current record starts, as its author would look for it: `line 12`.
    fn place(&self) -> String;

    /// The current record as it was written, to be kept if it is rejected.
    fn raw(&self) -> &str;

    /// What is wrong with the current record as a whole, which makes it a bad row.
    fn flaw(&self) -> Option<String> {
        None
    }

    /// What stands between the fields of delimited text.
    fn delimiter(&self) -> Option<u8> {
        None
    }

    /// Whether the columns are the paths of JSON keys. Any record may then lack one, and a null may stand for an object.
    fn is_nested(&self) -> bool {
        false
    }

    /// After the last record: what was assumed or passed over.
    fn remarks(&self) -> Vec<ReadingRemark> {
        Vec::new()
    }

    /// Before the first record: has the envelope keep the value at this dotted path, however much else it holds.
    fn keep_in_envelope(&mut self, _path: &str) {}

    /// What a JSON document says round its records. It is complete after the last record.
    fn envelope(&self) -> Option<&Envelope> {
        None
    }

    /// After the last record: how many the input says there are, under a name that can mean nothing else.
    fn stated_count(&self) -> Option<u64> {
        let total = self.envelope()?.stated_total()?;
        (total.name == TotalName::Unambiguous).then_some(total.records)
    }

    /// After `advance` has failed: whether that is because the input is a server's report of a failure.
    fn is_error_reply(&self) -> bool {
        false
    }
}

/// Stands for the current record's values, whatever the order of its columns. It is stored, so it must not change.
pub fn fingerprint(records: &dyn Records) -> u64 {
    let filled = records
        .columns()
        .iter()
        .enumerate()
        .map(|(column, name)| (name, records.cell(column).to_string()))
        .filter(|(_, value)| !value.is_empty());
    let hashes = filled.map(|(name, value)| {
        *blake3::Hasher::new().update(name.as_bytes()).update(&[0]).update(value.as_bytes()).finalize().as_bytes()
    });
    hashes.fold(0, |sum, hash| sum.wrapping_add(u64::from_le_bytes(*hash.first_chunk().expect("32 bytes"))))
}
