//! Decides what a column holds, and reads its cells as that.
//!
//! A `Profile` counts what a column's cells could be. From it come the column's type, its `Spelling` and a
//! `Reader`, which gives each cell's exact value or says why it cannot. Nothing is guessed cell
//! by cell: one column of one input has one decimal mark, one date order and one unit.

mod amount;
mod conform;
mod family;
mod number;
mod options;
mod profile;
mod reader;
mod shape;
mod spelling;
#[cfg(test)]
mod tests;
mod typed;

pub use amount::Unit;
pub use conform::{TypeSurvey, conform};
pub use family::{Family, Needs, Slips, TextCause};
pub use number::DecimalMark;
pub use options::ParseOptions;
pub use profile::Profile;
pub use reader::{Basis, CastError, Reader, Scratch};
pub use shape::Shape;
pub use spelling::{FileLocale, Ground, Spelling};
pub use typed::{amounts, is_date, may_be_code, number_cell};
