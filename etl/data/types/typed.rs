//! For formats that have types of their own: what a value is, as far as a cell can say.

use super::amount::Amount;
use super::number::{self, DecimalMark, Number};
use crate::base::time::{DateOrder, WrittenTime, iso_date};
use crate::data::cell::Cell;

/// A number written as `-1.5e3`: a float if that loses no digit.
#[inline]
pub fn number_cell(text: &str) -> Cell<'_> {
    if let Some(simple) = number::simple(text, Some(DecimalMark::Point)) {
        return Cell::Float(number::simple_float(simple));
    }
    let mut digits = String::new();
    let float = Number::read(text, DecimalMark::Point, &mut digits).filter(Number::fits_float).and_then(|n| n.float());
    float.map_or(Cell::Decimal(text), Cell::Float)
}

/// Whether `text` reads as a date with its whole year, and perhaps a time. `1.2.10` does not.
#[inline]
pub fn is_date(text: &str) -> bool {
    let reads = |written: WrittenTime| {
        !written.has_short_year() && DateOrder::NAMES.iter().any(|&(_, order)| written.date(order).is_some())
    };
    (8..64).contains(&text.len()) && (iso_date(text).is_some() || WrittenTime::read(text.trim()).is_some_and(reads))
}

/// The number in `cell`, when read with each `DecimalMark`.
pub fn amounts(cell: Cell<'_>) -> [Option<f64>; 2] {
    match cell {
        Cell::Integer(number) => [Some(number as f64); 2],
        Cell::Float(number) => [Some(number); 2],
        Cell::Untyped(text) => match number::simple(text, Some(DecimalMark::Point)) {
            Some(whole @ (_, 0)) => [Some(number::simple_float(whole)); 2],
            // Only with three places could the point be grouping thousands.
            Some(simple @ (_, 1..=2 | 4..)) => [Some(number::simple_float(simple)), None],
            _ => {
                let amount = Some(text).filter(|text| text.len() <= 40).and_then(Amount::split);
                let mut digits = String::new();
                DecimalMark::BOTH.map(|mark| Number::of_amount(amount.as_ref()?, mark, &mut digits)?.float())
            }
        },
        _ => [None; 2],
    }
}

/// Whether a number is spelled in a way that tells one code from another: `1.10`, `1E5`.
pub fn may_be_code(cell: Cell<'_>, mark: Option<DecimalMark>) -> bool {
    let Cell::Untyped(text) = cell else { return false };
    let fraction = mark.and_then(|mark| text.split_once(mark.character())).map(|(_, fraction)| fraction);
    match fraction {
        Some(fraction) => fraction.ends_with('0') && !fraction.trim_end_matches('0').is_empty(),
        None => text.contains(['e', 'E']),
    }
}
