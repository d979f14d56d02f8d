//! A value that owns its text, for parameters and query results. It is to `Cell` what `String` is to `&str`.

use chrono::{DateTime, NaiveDate, Utc};

use super::cell::Cell;

/// A parameter of a statement, or a cell of a row.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// SQL's NULL.
    Null,
    /// SQLite stores it as 0 or 1.
    Boolean(bool),
    /// A whole number.
    Integer(i64),
    /// A floating-point number.
    Real(f64),
    /// PostgreSQL's NUMERIC, with every digit.
    Decimal(String),
    /// Text.
    Text(String),
    /// SQLite stores it as ISO 8601 text, and returns that.
    Date(NaiveDate),
    /// SQLite stores it as RFC 3339 text, and returns that.
    Instant(DateTime<Utc>),
    /// A BLOB or BYTEA.
    Bytes(Vec<u8>),
}

impl Value {
    pub(crate) fn as_cell(&self) -> Cell<'_> {
        match self {
            Self::Null => Cell::Null,
            Self::Boolean(flag) => Cell::Boolean(*flag),
            Self::Integer(number) => Cell::Integer(*number),
            Self::Real(number) => Cell::Float(*number),
            Self::Decimal(digits) => Cell::Decimal(digits),
            Self::Text(text) => Cell::Text(text),
            Self::Date(date) => Cell::Date(*date),
            Self::Instant(instant) => Cell::Instant(instant.naive_utc()),
            Self::Bytes(bytes) => Cell::Bytes(bytes),
        }
    }

    /// A time with no offset becomes its text.
    pub(crate) fn of_cell(cell: Cell<'_>) -> Self {
        match cell {
            Cell::Null => Self::Null,
            Cell::Boolean(flag) => Self::Boolean(flag),
            Cell::Integer(number) => Self::Integer(number),
            Cell::Float(number) => Self::Real(number),
            Cell::Decimal(digits) => Self::Decimal(digits.to_owned()),
            Cell::Date(date) => Self::Date(date),
            Cell::Instant(instant) => Self::Instant(instant.and_utc()),
            Cell::Bytes(bytes) => Self::Bytes(bytes.to_vec()),
            Cell::Untyped(_) | Cell::Text(_) | Cell::Timestamp(_) => Self::Text(cell.to_string()),
        }
    }

    /// Whether this is true, as either database gives it.
    pub(crate) fn is_true(&self) -> bool {
        matches!(self, Self::Boolean(true) | Self::Integer(1))
    }

    pub(crate) fn as_integer(&self) -> Option<i64> {
        match self {
            Self::Integer(number) => Some(*number),
            _ => None,
        }
    }

    pub(crate) fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The value of any kind of number.
    pub(crate) fn as_real(&self) -> Option<f64> {
        match self {
            Self::Integer(number) => Some(*number as f64),
            Self::Real(number) => Some(*number),
            Self::Decimal(digits) => digits.parse().ok(),
            _ => None,
        }
    }
}

/// The value as text; NULL is empty.
impl std::fmt::Display for Value {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            // For people, a whole float has no `.0`.
            Self::Real(number) => number.fmt(formatter),
            _ => self.as_cell().fmt(formatter),
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(bool => Boolean, i64 => Integer, i32 => Integer, u32 => Integer, f64 => Real, String => Text, &str => Text,
    &String => Text, NaiveDate => Date, DateTime<Utc> => Instant, Vec<u8> => Bytes);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
