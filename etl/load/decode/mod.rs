//! Turns bytes into records, whatever the format.

mod csv;
mod dialect;
mod split;

pub use self::csv::Csv;

use super::cell::Cell;
use super::error::Result;
use super::source::Stream;

/// The most columns that an input may have: PostgreSQL's limit for a table.
pub const MAX_COLUMNS: usize = 1600;
/// The longest record, and so the longest field.
pub const MAX_RECORD_BYTES: usize = 8 << 20;

/// A file format with its settings.
pub trait Format: Send + Sync {
    fn decode(&self, stream: &dyn Stream) -> Result<Box<dyn Records>>;
}

/// A cursor over the records of one input.
pub trait Records {
    /// Moves to the next record, or returns false at the end.
    fn advance(&mut self) -> Result<bool>;

    /// The column names met so far. The list may grow as records are read, at its end only.
    fn columns(&self) -> &[String];

    /// The current record's cell in one of `columns`.
    fn cell(&self, column: usize) -> Cell<'_>;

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

    /// Anything passed over that the user should hear of.
    fn remark(&self) -> Option<String> {
        None
    }
}
