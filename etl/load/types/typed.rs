//! For formats that have types of their own: what a value is, as far as a cell can say.

use super::number::{self, Mark, Number};
use super::time::{DateOrder, Written, iso_date};
use crate::load::cell::Cell;

/// A number written as `-1.5e3`: a float if that loses no digit.
#[inline]
pub fn number_cell(text: &str) -> Cell<'_> {
    if let Some(simple) = number::simple(text, Some(Mark::Point)) {
        return Cell::Float(number::simple_float(simple));
    }
    let mut digits = String::new();
    let float = Number::read(text, Mark::Point, &mut digits).filter(Number::fits_float).and_then(|n| n.float());
    float.map_or(Cell::Decimal(text), Cell::Float)
}

/// Whether `text` reads as a date with its whole year, and perhaps a time. `1.2.10` does not.
#[inline]
pub fn is_date(text: &str) -> bool {
    let reads = |written: Written| {
        !written.has_short_year() && DateOrder::NAMES.iter().any(|&(_, order)| written.date(order).is_some())
    };
    (8..64).contains(&text.len()) && (iso_date(text).is_some() || Written::read(text.trim()).is_some_and(reads))
}
