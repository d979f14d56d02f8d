//! Values in PostgreSQL's binary form, which COPY and a query's rows share.
//!
//! A row is a count of fields, and then each field's length and bytes. A NULL has the length -1.

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike};

use super::numeric;
use crate::data::batch::PackedRow;
use crate::data::cell::{Cell, Type};

pub const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const TRAILER: [u8; 2] = (-1i16).to_be_bytes();
pub const NULL: [u8; 4] = (-1i32).to_be_bytes();
/// The days from the start of the common era to 2000-01-01, from which PostgreSQL counts.
const EPOCH_DAYS: i32 = 730_120;
const MICROS_PER_SECOND: i64 = 1_000_000;
const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
const JSONB_VERSION: u8 = 1;

/// A type whose binary form etld knows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WireType {
    Boolean,
    Bytes,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric,
    Date,
    Timestamp,
    Instant,
    Uuid,
    Jsonb,
    /// Only a length of time that is spelled as hours, minutes and seconds.
    Interval,
    Text,
}

impl WireType {
    /// The types that are read in binary. Any other is asked for as text.
    pub fn of_oid(oid: u32) -> Option<Self> {
        Some(match oid {
            16 => Self::Boolean,
            17 => Self::Bytes,
            20 => Self::Int8,
            21 => Self::Int2,
            23 => Self::Int4,
            700 => Self::Float4,
            701 => Self::Float8,
            1082 => Self::Date,
            1114 => Self::Timestamp,
            1184 => Self::Instant,
            1700 => Self::Numeric,
            2950 => Self::Uuid,
            _ => return None,
        })
    }

    /// `declared` is as `format_type` spells it.
    pub fn of_name(declared: &str) -> Option<Self> {
        Some(match super::types::split_size(declared).0.as_str() {
            "boolean" => Self::Boolean,
            "bytea" => Self::Bytes,
            "smallint" => Self::Int2,
            "integer" => Self::Int4,
            "bigint" => Self::Int8,
            "real" => Self::Float4,
            "double precision" => Self::Float8,
            "numeric" => Self::Numeric,
            "date" => Self::Date,
            "timestamp without time zone" => Self::Timestamp,
            "timestamp with time zone" => Self::Instant,
            "uuid" => Self::Uuid,
            "jsonb" => Self::Jsonb,
            "interval" => Self::Interval,
            "text" | "character varying" | "json" => Self::Text,
            _ => return None,
        })
    }

    /// Whether [`encode_as`] takes every cell that a load gives a column of this type.
    pub fn takes_all_of(self, kind: Option<Type>) -> bool {
        match kind {
            None | Some(Type::Text) => self == Self::Text,
            Some(Type::Json) => matches!(self, Self::Text | Self::Jsonb),
            Some(Type::Integer) => matches!(self, Self::Int2 | Self::Int4 | Self::Int8),
            Some(Type::Float) => self == Self::Float8,
            Some(kind) => Self::of_name(super::types::name_of(Some(kind))) == Some(self),
        }
    }
}

/// `width` counts any cells that the caller encodes after the row's own.
pub fn encode_row(row: PackedRow<'_>, width: usize, bytes: &mut Vec<u8>) {
    bytes.extend_from_slice(&(width as i16).to_be_bytes());
    row.cells().for_each(|cell| encode(cell, bytes));
}

/// Appends a field of the cell's own type. A decimal goes as text.
#[inline(always)]
pub fn encode(cell: Cell<'_>, bytes: &mut Vec<u8>) {
    match cell {
        Cell::Null => bytes.extend_from_slice(&NULL),
        Cell::Text(text) | Cell::Decimal(text) | Cell::Untyped(text) => put(text.as_bytes(), bytes),
        Cell::Bytes(value) => put(value, bytes),
        Cell::Integer(number) => put(&number.to_be_bytes(), bytes),
        Cell::Float(number) => put(&number.to_be_bytes(), bytes),
        Cell::Boolean(truth) => put(&[truth.into()], bytes),
        Cell::Date(date) => {
            let days = match date {
                NaiveDate::MAX => i32::MAX,
                NaiveDate::MIN => i32::MIN,
                _ => date.num_days_from_ce() - EPOCH_DAYS,
            };
            put(&days.to_be_bytes(), bytes);
        }
        Cell::Timestamp(time) | Cell::Instant(time) => {
            let micros = match time {
                NaiveDateTime::MAX => i64::MAX,
                NaiveDateTime::MIN => i64::MIN,
                _ => {
                    i64::from(time.num_days_from_ce() - EPOCH_DAYS) * MICROS_PER_DAY
                        + i64::from(time.num_seconds_from_midnight()) * MICROS_PER_SECOND
                        + i64::from(time.nanosecond() / 1000)
                }
            };
            put(&micros.to_be_bytes(), bytes);
        }
    }
}

/// Appends a field of the type `wire`, for a cell of that type's kind. `None`, with nothing appended, if the
/// type cannot hold it.
#[inline(always)]
pub fn encode_as(cell: Cell<'_>, wire: WireType, bytes: &mut Vec<u8>) -> Option<()> {
    match (wire, cell) {
        (WireType::Int2, Cell::Integer(number)) => put(&i16::try_from(number).ok()?.to_be_bytes(), bytes),
        (WireType::Int4, Cell::Integer(number)) => put(&i32::try_from(number).ok()?.to_be_bytes(), bytes),
        (WireType::Float4, Cell::Float(number)) => put(&(number as f32).to_be_bytes(), bytes),
        (WireType::Numeric, Cell::Decimal(digits)) => put_numeric(digits, bytes)?,
        (WireType::Numeric, Cell::Integer(number)) => put_numeric(itoa::Buffer::new().format(number), bytes)?,
        (WireType::Numeric, Cell::Float(number)) => put_numeric(&number.to_string(), bytes)?,
        (WireType::Uuid, Cell::Text(text)) => put(uuid::Uuid::try_parse(text).ok()?.as_bytes(), bytes),
        (WireType::Jsonb, Cell::Text(text)) => {
            bytes.extend_from_slice(&(text.len() as i32 + 1).to_be_bytes());
            bytes.push(JSONB_VERSION);
            bytes.extend_from_slice(text.as_bytes());
        }
        // Microseconds, and then no days and no months.
        (WireType::Interval, Cell::Text(text)) => put([micros_in(text)?.to_be_bytes(), [0; 8]].as_flattened(), bytes),
        _ => encode(cell, bytes),
    }
    Some(())
}

#[inline(always)]
pub fn put(value: &[u8], bytes: &mut Vec<u8>) {
    bytes.extend_from_slice(&(value.len() as i32).to_be_bytes());
    bytes.extend_from_slice(value);
}

fn put_numeric(digits: &str, bytes: &mut Vec<u8>) -> Option<()> {
    let start = bytes.len();
    bytes.extend_from_slice(&NULL);
    if numeric::encode(digits, bytes).is_none() {
        bytes.truncate(start);
        return None;
    }
    let length = (bytes.len() - start - NULL.len()) as i32;
    bytes[start..][..NULL.len()].copy_from_slice(&length.to_be_bytes());
    Some(())
}

/// The length of `-838:59:59.5`.
fn micros_in(text: &str) -> Option<i64> {
    let (clock, fraction) = text.trim_start_matches('-').split_once('.').unwrap_or((text.trim_start_matches('-'), ""));
    let seconds = clock.split(':').try_fold(0, |sum, part| Some(sum * 60 + i64::from(part.parse::<u16>().ok()?)))?;
    let micros = seconds * MICROS_PER_SECOND + format!("{fraction:0<6}").parse::<i64>().ok()?;
    Some(if text.starts_with('-') { -micros } else { micros })
}

/// How many of `bytes` their first field takes.
#[inline]
pub fn length_of_first(bytes: &[u8]) -> usize {
    NULL.len() + i32::from_be_bytes(*bytes.first_chunk().expect("a whole field")).max(0) as usize
}

/// A field's value, which is spelled in `room` if need be. `None` for a time that is too far off to spell.
#[inline(always)]
pub fn decode<'a>(value: &'a [u8], wire: WireType, room: &'a mut String) -> Option<Cell<'a>> {
    Some(match wire {
        WireType::Boolean => Cell::Boolean(value != [0]),
        WireType::Bytes => Cell::Bytes(value),
        WireType::Int2 => Cell::Integer(i16::from_be_bytes(*value.first_chunk()?).into()),
        WireType::Int4 => Cell::Integer(i32::from_be_bytes(*value.first_chunk()?).into()),
        WireType::Int8 => Cell::Integer(i64::from_be_bytes(*value.first_chunk()?)),
        WireType::Float4 => Cell::of_single(f32::from_be_bytes(*value.first_chunk()?)),
        WireType::Float8 => Cell::Float(f64::from_be_bytes(*value.first_chunk()?)),
        WireType::Numeric => {
            room.clear();
            numeric::decode(value, room)?;
            Cell::Decimal(room)
        }
        WireType::Date => Cell::Date(match i32::from_be_bytes(*value.first_chunk()?) {
            i32::MAX => NaiveDate::MAX,
            i32::MIN => NaiveDate::MIN,
            days => NaiveDate::from_num_days_from_ce_opt(days.checked_add(EPOCH_DAYS)?)?,
        }),
        WireType::Timestamp => Cell::Timestamp(decode_time(value)?),
        WireType::Instant => Cell::Instant(decode_time(value)?),
        WireType::Uuid => {
            room.clear();
            room.push_str(uuid::Uuid::from_slice(value).ok()?.hyphenated().encode_lower(&mut [0; 36]));
            Cell::Text(room)
        }
        WireType::Text | WireType::Jsonb | WireType::Interval => Cell::Text(str::from_utf8(value).ok()?),
    })
}

#[inline]
fn decode_time(value: &[u8]) -> Option<NaiveDateTime> {
    match i64::from_be_bytes(*value.first_chunk()?) {
        i64::MAX => Some(NaiveDateTime::MAX),
        i64::MIN => Some(NaiveDateTime::MIN),
        micros => {
            let day = NaiveDate::from_num_days_from_ce_opt(micros.div_euclid(MICROS_PER_DAY) as i32 + EPOCH_DAYS)?;
            let of_day = micros.rem_euclid(MICROS_PER_DAY);
            let (seconds, nanos) = (of_day / MICROS_PER_SECOND, of_day % MICROS_PER_SECOND * 1000);
            Some(day.and_time(NaiveTime::from_num_seconds_from_midnight_opt(seconds as u32, nanos as u32)?))
        }
    }
}
