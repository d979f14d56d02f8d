//! The values that pass from a decoder to the writer, and the types of their columns.

use std::fmt;
use std::io::Write as _;

use chrono::{NaiveDate, NaiveDateTime};

use crate::base::time;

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
    Bytes,
    Json,
    Uuid,
}

impl Type {
    /// Each type under the name that the `columns` setting gives it.
    pub const NAMES: [(&str, Type); 11] = [
        ("text", Type::Text),
        ("integer", Type::Integer),
        ("float", Type::Float),
        ("decimal", Type::Decimal),
        ("boolean", Type::Boolean),
        ("date", Type::Date),
        ("timestamp", Type::Timestamp),
        ("timestamptz", Type::Instant),
        ("bytes", Type::Bytes),
        ("json", Type::Json),
        ("uuid", Type::Uuid),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, kind)| *kind == self).expect("every type has a name").0
    }

    /// Whether `other` is another type that holds every value of this one, in the same order.
    pub fn widens_to(self, other: Self) -> bool {
        use Type::*;
        matches!((self, other), (Integer, Float | Decimal) | (Float, Decimal) | (Date, Timestamp))
    }

    pub fn is_number(self) -> bool {
        matches!(self, Type::Integer | Type::Float | Type::Decimal)
    }

    pub fn is_time(self) -> bool {
        matches!(self, Type::Date | Type::Timestamp | Type::Instant)
    }
}

/// The type that a database or a Parquet file gives one of its columns.
#[derive(Clone, Debug, PartialEq)]
pub struct DeclaredType {
    pub kind: Type,
    /// Its name in standard or PostgreSQL's SQL, where that says more than `kind`: `numeric(12,2)`, `integer[]`.
    pub exact: Option<String>,
}

impl From<Type> for DeclaredType {
    fn from(kind: Type) -> Self {
        Self { kind, exact: None }
    }
}

/// One value, borrowed from wherever it lies. A decoder gives `Untyped` where its format has no types.
///
/// The greatest and the least date or time stand for PostgreSQL's `infinity` and `-infinity`.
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
    Bytes(&'a [u8]),
}

/// Room for the longest time that [`Cell::spell_time`] spells.
pub type TimeRoom = [u8; 30];

impl Cell<'_> {
    /// A 32-bit float as the number that its digits show: 0.1, and not 0.10000000149011612.
    pub fn of_single(number: f32) -> Self {
        Cell::Float(zmij::Buffer::new().format(number).parse().unwrap_or(number.into()))
    }

    /// A date or a time as `Display` spells it, at a fraction of the cost. `None` for a rare one, or another cell.
    #[inline]
    pub fn spell_time(self, room: &mut TimeRoom) -> Option<&str> {
        let length = match self {
            Cell::Date(date) => time::spell_date(date, room)?,
            Cell::Timestamp(local) => time::spell_date_and_time(local, b' ', room)?,
            Cell::Instant(utc) => {
                let length = time::spell_date_and_time(utc, b'T', room)?;
                room[length] = b'Z';
                length + 1
            }
            _ => return None,
        };
        str::from_utf8(&room[..length]).ok()
    }

    /// Appends what `Display` spells.
    #[inline]
    pub fn spell(self, out: &mut Vec<u8>) {
        match self {
            Cell::Untyped(text) | Cell::Text(text) | Cell::Decimal(text) => out.extend_from_slice(text.as_bytes()),
            Cell::Integer(number) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
            _ => match self.spell_time(&mut TimeRoom::default()) {
                Some(text) => out.extend_from_slice(text.as_bytes()),
                None => write!(out, "{self}").expect("a vector takes any bytes"),
            },
        }
    }

    /// `infinity` or `-infinity`, if this is a date or a time that stands for one.
    pub fn endless(self) -> Option<&'static str> {
        match self {
            Cell::Date(NaiveDate::MAX) | Cell::Timestamp(NaiveDateTime::MAX) | Cell::Instant(NaiveDateTime::MAX) => {
                Some("infinity")
            }
            Cell::Date(NaiveDate::MIN) | Cell::Timestamp(NaiveDateTime::MIN) | Cell::Instant(NaiveDateTime::MIN) => {
                Some("-infinity")
            }
            _ => None,
        }
    }
}

/// The value as SQLite stores it, if it stores text. NULL is empty.
impl fmt::Display for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            _ if let Some(word) = self.endless() => f.write_str(word),
            Cell::Null => Ok(()),
            Cell::Untyped(text) | Cell::Text(text) | Cell::Decimal(text) => text.fmt(f),
            Cell::Integer(number) => number.fmt(f),
            Cell::Float(number) => write!(f, "{number:?}"),
            Cell::Boolean(truth) => truth.fmt(f),
            Cell::Date(date) => date.fmt(f),
            Cell::Timestamp(local) => local.fmt(f),
            Cell::Instant(utc) => time::rfc3339(utc.and_utc()).fmt(f),
            Cell::Bytes(bytes) => {
                f.write_str("\\x")?;
                bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_spelling_of_a_time_is_the_usual_one() {
        for text in [
            "2027-01-31T23:59:07",
            "0001-01-01T00:00:00.120",
            "9999-12-31T01:02:03.000450",
            "2027-01-31T00:00:00.000000001",
            "+10000-01-01T00:00:00",
        ] {
            let time: NaiveDateTime = text.parse().unwrap();
            for cell in
                [Cell::Date(time.date()), Cell::Timestamp(time), Cell::Instant(time), Cell::Date(NaiveDate::MAX)]
            {
                let mut spelled = Vec::new();
                cell.spell(&mut spelled);
                assert_eq!(str::from_utf8(&spelled).unwrap(), cell.to_string());
            }
        }
    }
}
