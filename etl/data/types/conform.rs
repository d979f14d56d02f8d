//! Gives one type to the values of a database's column that may each have their own, as SQLite's do.

use crate::base::time;
use crate::data::cell::{Cell, Type};
use crate::data::decimal::Decimal;

/// `cell` as a value of type `kind`, if it is one with nothing lost. A decimal may stay an integer or a float,
/// and a text may stay anything: the caller spells those.
#[inline]
pub fn conform(cell: Cell<'_>, kind: Type) -> Option<Cell<'_>> {
    match (cell, kind) {
        (Cell::Null, _)
        | (_, Type::Text | Type::Json | Type::Uuid)
        | (Cell::Integer(_), Type::Integer | Type::Decimal)
        | (Cell::Float(_), Type::Float | Type::Decimal)
        | (Cell::Decimal(_), Type::Decimal)
        | (Cell::Boolean(_), Type::Boolean)
        | (Cell::Date(_), Type::Date)
        | (Cell::Timestamp(_), Type::Timestamp)
        | (Cell::Instant(_), Type::Instant)
        | (Cell::Bytes(_), Type::Bytes) => Some(cell),
        (Cell::Integer(truth @ (0 | 1)), Type::Boolean) => Some(Cell::Boolean(truth == 1)),
        (Cell::Integer(number), Type::Float) if number.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS => {
            Some(Cell::Float(number as f64))
        }
        (Cell::Text(text), Type::Decimal) => Decimal::parse(text).map(|_| Cell::Decimal(text)),
        (Cell::Text(text), Type::Bytes) => Some(Cell::Bytes(text.as_bytes())),
        (Cell::Text(text), Type::Date) => time::iso_date(text).map(Cell::Date),
        (Cell::Text(text), Type::Timestamp) => time::parse_iso_with_offset(text)
            .filter(|time| time.offset.is_none())
            .map(|time| Cell::Timestamp(time.local)),
        // SQLite's own functions take a time with no offset to be in UTC.
        (Cell::Text(text), Type::Instant) => time::parse_iso(text).map(Cell::Instant),
        _ => None,
    }
}

/// Finds the type that holds every value of a column. That is its declared type, if the values keep to it.
pub struct TypeSurvey {
    declared: Option<Type>,
    /// The types that have held every value so far, the best first.
    candidates: Vec<Type>,
    has_value: bool,
}

impl TypeSurvey {
    pub fn new(declared: Option<Type>) -> Self {
        use Type::*;
        let others: &[Type] = match declared {
            Some(Text | Json | Uuid) => &[],
            None | Some(Date | Timestamp | Instant) => &[Integer, Float, Decimal, Date, Timestamp, Instant, Bytes],
            Some(_) => &[Integer, Float, Decimal, Bytes],
        };
        let candidates = declared.into_iter().chain(others.iter().copied().filter(|&other| Some(other) != declared));
        Self { declared, candidates: candidates.collect(), has_value: false }
    }

    pub fn observe(&mut self, cell: Cell<'_>) {
        self.has_value |= !matches!(cell, Cell::Null);
        self.candidates.retain(|&kind| match (cell, kind) {
            // A text such as 007 is not made a number, nor words bytes, on a mere guess.
            (Cell::Text(_), Type::Decimal) if self.declared != Some(kind) => false,
            (Cell::Text(_), Type::Bytes) => false,
            _ => conform(cell, kind).is_some(),
        });
    }

    pub fn may_be(&self, kind: Type) -> bool {
        self.candidates.contains(&kind)
    }

    pub fn kind(&self) -> Type {
        let found = if self.has_value { self.candidates.first().copied() } else { self.declared };
        found.unwrap_or(Type::Text)
    }
}
