//! File formats: bytes into records for a load, and rows into a CSV file or a chart for a report.

pub mod chart;
mod compression;
pub mod csv;
mod detect;
pub mod error;
mod json;
mod parquet;
mod relay;
mod syntax;
mod text;
mod xlsx;

use std::io::Read;
use std::path::Path;

pub use self::csv::Csv;
pub use self::detect::AnyFormat;
pub use self::syntax::Syntax;

use crate::data::cell::Cell;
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

/// Named bytes that can be read from the start any number of times.
pub trait Stream: Send + Sync {
    /// What messages call it.
    fn name(&self) -> &str;
    fn open(&self) -> Result<Box<dyn Read>>;

    /// The file on disk that holds the bytes, for formats that seek.
    fn path(&self) -> Option<&Path> {
        None
    }

    /// An HTTP `Content-Type`: a hint of the format, weaker than the name.
    fn media_type(&self) -> Option<&str> {
        None
    }
}

/// A file format with its settings.
pub trait Format: Send + Sync {
    fn decode(&self, stream: &dyn Stream) -> Result<Box<dyn Records>>;
}

/// A cursor over the records of one input.
pub trait Records {
    /// Moves to the next record, or returns false at the end.
    fn advance(&mut self) -> Result<bool>;

    /// The column names met so far. The list may grow as records are read, at its end only.
    /// A name may turn blank while its column has no value, which leaves the column out.
    fn columns(&self) -> &[String];

    /// The current record's cell in one of `columns`.
    fn cell(&self, column: usize) -> Cell<'_>;

    /// The same, but a number keeps its spelling, as `1.10` must in a text column.
    fn cell_as_written(&self, column: usize) -> Cell<'_> {
        self.cell(column)
    }

    /// Where the current record starts, as its author would look for it: `line 12`.
    fn place(&self) -> String;

    /// The current record as it was written, to be kept if it is rejected.
    fn raw(&self) -> &str;

    /// What is wrong with the current record as a whole, which makes it a bad row.
    fn flaw(&self) -> Option<String> {
        None
    }

    /// Whether the format suggests that `1.234` may be a thousand and more.
    fn decimal_comma_likely(&self) -> bool {
        false
    }

    /// Whether a null may stand for an object, whose keys would each be a column.
    fn is_nested(&self) -> bool {
        false
    }

    /// Anything passed over that the user should hear of.
    fn remark(&self) -> Option<String> {
        None
    }
}
