//! Decides what a column holds, and reads its cells as that.
//!
//! A `Profile` counts what a column's cells could be. From it come the column's type and a
//! `Reader`, which gives each cell's exact value or says why it cannot. Nothing is guessed cell
//! by cell: one column of one input has one decimal mark and one date order.

mod number;
mod profile;
mod reader;
#[cfg(test)]
mod tests;
mod typed;

pub use number::DecimalMark;
pub use profile::{FileLocale, Needs, Profile, family, is_value};
pub use reader::{CastError, Reader, Scratch};
pub use typed::{amounts, is_date, may_be_code, number_cell};

use crate::base::time::DateOrder;

/// Where a column's type came from. The surer the source, the more spellings it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// From the cells. One that would have led to another type does not fit.
    Inferred,
    /// From the source's schema, or from the table, which etld may have inferred from an earlier input.
    Table,
    /// From the `columns` setting.
    Declared,
}

/// What the user has said about how values are written.
#[derive(Clone, Debug, Default)]
pub struct ParseOptions {
    pub decimal: Option<DecimalMark>,
    pub date_order: Option<DateOrder>,
    /// The zone of times written without one.
    pub timezone: Option<crate::base::zone::Zone>,
    /// Words that mean "no value" in any column but text.
    pub nulls: Vec<String>,
}

impl ParseOptions {
    #[inline]
    fn is_null(&self, text: &str) -> bool {
        text.is_empty() || self.nulls.iter().any(|null| null == text)
    }
}
