//! Reads the values of MySQL's binary rows.
//!
//! sqlx's own decoding takes a zero date for NULL, a `TINYINT(1)` for a boolean whatever it holds, and has no
//! room for a TIME beyond a day. So only a value's bytes are taken from it.

use std::fmt::Write;

use chrono::NaiveDate;
use sqlx::mysql::{MySql, MySqlRow, MySqlTypeInfo};
use sqlx::{Decode, Row, TypeInfo, ValueRef};

use crate::data::cell::{Cell, DeclaredType, Type};
use crate::db::{DatabaseError, Result};

/// How a column's values are encoded.
#[derive(Clone, Copy, PartialEq)]
pub enum ValueForm {
    Signed,
    Unsigned,
    /// May be too large for a signed 64-bit integer.
    UnsignedLong,
    Bits,
    Single,
    Double,
    Decimal,
    Date,
    Timestamp,
    Instant,
    /// A length of time, which may be negative or longer than a day.
    Time,
    Json,
    Text,
    Bytes,
}

impl ValueForm {
    pub fn of(info: &MySqlTypeInfo) -> Self {
        match info.name() {
            "BIGINT UNSIGNED" => Self::UnsignedLong,
            "BOOLEAN" if <u8 as sqlx::Type<MySql>>::compatible(info) => Self::Unsigned,
            name if name.ends_with("INT UNSIGNED") || name == "YEAR" => Self::Unsigned,
            name if name.ends_with("INT") || name == "BOOLEAN" => Self::Signed,
            "BIT" => Self::Bits,
            "FLOAT" => Self::Single,
            "DOUBLE" => Self::Double,
            "DECIMAL" => Self::Decimal,
            "DATE" => Self::Date,
            "DATETIME" => Self::Timestamp,
            "TIMESTAMP" => Self::Instant,
            "TIME" => Self::Time,
            "JSON" => Self::Json,
            "SET" | "NULL" => Self::Text,
            _ if <str as sqlx::Type<MySql>>::compatible(info) => Self::Text,
            _ => Self::Bytes,
        }
    }

    pub fn declared_type(self) -> Option<DeclaredType> {
        let kind = match self {
            Self::Signed | Self::Unsigned => Type::Integer,
            // Their values say whether an integer holds them.
            Self::UnsignedLong | Self::Bits => return None,
            Self::Single | Self::Double => Type::Float,
            Self::Decimal => Type::Decimal,
            Self::Date => Type::Date,
            Self::Timestamp => Type::Timestamp,
            Self::Instant => Type::Instant,
            Self::Json => Type::Json,
            Self::Time | Self::Text => Type::Text,
            Self::Bytes => Type::Bytes,
        };
        Some(kind.into())
    }

    /// A date that is none, such as `0000-00-00` or `2026-02-00`, comes as that text, untyped.
    #[inline]
    pub fn read<'a>(self, row: &'a MySqlRow, column: usize, room: &'a mut String) -> Result<Cell<'a>> {
        let value = row.try_get_raw(column)?;
        if value.is_null() && !matches!(self, Self::Date | Self::Timestamp | Self::Instant) {
            return Ok(Cell::Null);
        }
        // Only a true NULL has no bytes.
        let Ok(bytes) = <&[u8] as Decode<MySql>>::decode(value) else { return Ok(Cell::Null) };
        room.clear();
        self.decode(bytes, room).ok_or_else(|| DatabaseError::permanent(format!("column {} is damaged", column + 1)))
    }

    #[inline]
    fn decode<'a>(self, bytes: &'a [u8], room: &'a mut String) -> Option<Cell<'a>> {
        Some(match self {
            Self::Signed => {
                let unused_bits = 64u32.checked_sub(8 * bytes.len() as u32)?;
                Cell::Integer((little_endian(bytes).checked_shl(unused_bits)? as i64) >> unused_bits)
            }
            Self::Unsigned | Self::UnsignedLong => unsigned_cell(little_endian(bytes), room),
            Self::Bits => unsigned_cell(bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)), room),
            Self::Single => Cell::of_single(f32::from_le_bytes(*bytes.first_chunk()?)),
            Self::Double => Cell::Float(f64::from_le_bytes(*bytes.first_chunk()?)),
            Self::Decimal => Cell::Decimal(str::from_utf8(bytes).ok()?),
            Self::Date | Self::Timestamp | Self::Instant => self.decode_date(padded(bytes)?, room),
            Self::Time => spell_time(padded(bytes)?, room),
            Self::Json | Self::Text => str::from_utf8(bytes).map_or(Cell::Bytes(bytes), Cell::Text),
            Self::Bytes => Cell::Bytes(bytes),
        })
    }

    fn decode_date(self, parts: [u8; 11], room: &mut String) -> Cell<'_> {
        let (year, micros) = (little_endian(&parts[..2]), little_endian(&parts[7..]));
        let [month, day, hour, minute, second] = [2, 3, 4, 5, 6].map(|at| u32::from(parts[at]));
        let date = NaiveDate::from_ymd_opt(year as i32, month, day).filter(|_| year > 0);
        match (date.and_then(|date| date.and_hms_micro_opt(hour, minute, second, micros as u32)), self) {
            (Some(time), Self::Date) => Cell::Date(time.date()),
            (Some(time), Self::Timestamp) => Cell::Timestamp(time),
            (Some(time), _) => Cell::Instant(time),
            (None, _) => {
                let _ = write!(room, "{year:04}-{month:02}-{day:02}");
                if self != Self::Date {
                    room.push(' ');
                    spell_clock([hour, minute, second], micros, room);
                }
                Cell::Untyped(room)
            }
        }
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

fn unsigned_cell(number: u64, room: &mut String) -> Cell<'_> {
    i64::try_from(number).map(Cell::Integer).unwrap_or_else(|_| {
        room.push_str(itoa::Buffer::new().format(number));
        Cell::Decimal(room)
    })
}

/// A date or a time begins with its length, and leaves out the zeros at its end.
fn padded<const N: usize>(bytes: &[u8]) -> Option<[u8; N]> {
    let (mut parts, given) = ([0; N], bytes.get(1..)?);
    parts.get_mut(..given.len())?.copy_from_slice(given);
    Some(parts)
}

/// The parts are a sign, days, hours, minutes, seconds and microseconds.
fn spell_time(parts: [u8; 12], room: &mut String) -> Cell<'_> {
    if parts[0] == 1 {
        room.push('-');
    }
    let hours = little_endian(&parts[1..5]) as u32 * 24 + u32::from(parts[5]);
    spell_clock([hours, parts[6].into(), parts[7].into()], little_endian(&parts[8..]), room);
    Cell::Text(room)
}

fn spell_clock([hours, minutes, seconds]: [u32; 3], micros: u64, room: &mut String) {
    let _ = write!(room, "{hours:02}:{minutes:02}:{seconds:02}");
    if micros > 0 {
        let _ = write!(room, ".{micros:06}");
    }
}
