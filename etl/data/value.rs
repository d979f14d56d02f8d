//! Values on their way to and from either database.

use chrono::{DateTime, NaiveDate, Utc};

use crate::base::time;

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
            Self::Null => Ok(()),
            Self::Boolean(flag) => flag.fmt(formatter),
            Self::Integer(number) => number.fmt(formatter),
            Self::Real(number) => number.fmt(formatter),
            Self::Decimal(text) | Self::Text(text) => text.fmt(formatter),
            Self::Date(date) => date.fmt(formatter),
            Self::Instant(instant) => time::rfc3339(*instant).fmt(formatter),
            Self::Bytes(bytes) => {
                formatter.write_str("\\x")?;
                bytes.iter().try_for_each(|byte| write!(formatter, "{byte:02x}"))
            }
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
