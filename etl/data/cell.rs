//! The values that pass from a decoder to the writer, and the types of their columns.

use std::fmt;

use chrono::{NaiveDate, NaiveDateTime};

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Text,
    Integer,
    Float,
    /// A number with more digits than a float keeps.
    Decimal,
    Boolean,
    Date,
    /// A date and a time of day, in no particular zone.
    Timestamp,
    /// A moment, stored in UTC.
    Instant,
}

impl Type {
    /// Each type under the name that the `columns` setting gives it.
    pub const NAMES: [(&str, Type); 8] = [
        ("text", Type::Text),
        ("integer", Type::Integer),
        ("float", Type::Float),
        ("decimal", Type::Decimal),
        ("boolean", Type::Boolean),
        ("date", Type::Date),
        ("timestamp", Type::Timestamp),
        ("timestamptz", Type::Instant),
    ];

    pub fn is_number(self) -> bool {
        matches!(self, Type::Integer | Type::Float | Type::Decimal)
    }

    pub fn is_time(self) -> bool {
        matches!(self, Type::Date | Type::Timestamp | Type::Instant)
    }
}

/// One value. A decoder gives `Untyped` where its format has no types; the writer takes the rest.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Cell<'a> {
    Null,
    /// Characters that may stand for a value of any type.
    Untyped(&'a str),
    Text(&'a str),
    Integer(i64),
    Float(f64),
    /// Digits with an optional sign, point and exponent.
    Decimal(&'a str),
    Boolean(bool),
    Date(NaiveDate),
    Timestamp(NaiveDateTime),
    /// In UTC.
    Instant(NaiveDateTime),
}

impl fmt::Display for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Cell::Null => Ok(()),
            Cell::Untyped(text) | Cell::Text(text) | Cell::Decimal(text) => f.write_str(text),
            Cell::Integer(number) => write!(f, "{number}"),
            Cell::Float(number) => write!(f, "{number:?}"),
            Cell::Boolean(truth) => write!(f, "{truth}"),
            Cell::Date(date) => write!(f, "{date}"),
            Cell::Timestamp(time) => write!(f, "{time}"),
            Cell::Instant(time) => write!(f, "{}T{}Z", time.date(), time.time()),
        }
    }
}
