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
mod time;
mod typed;

pub use number::Mark;
pub use profile::{Habits, Profile, family, infer, is_value};
pub use reader::{Basis, Misfit, Reader};
pub use time::DateOrder;
pub use typed::{amounts, is_date, may_be_code, number_cell};

/// What the user has said about how values are written.
#[derive(Clone, Debug, Default)]
pub struct Spelling {
    pub decimal: Option<Mark>,
    pub date_order: Option<DateOrder>,
    /// The zone of times written without one.
    pub timezone: Option<crate::base::zone::Zone>,
    /// Words that mean "no value" in any column but text.
    pub nulls: Vec<String>,
}

impl Spelling {
    #[inline]
    fn is_null(&self, text: &str) -> bool {
        text.is_empty() || self.nulls.iter().any(|null| null == text)
    }
}
