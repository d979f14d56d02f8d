//! Rows in the binary format of COPY.

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime};

use crate::data::batch::PackedRow;
use crate::data::cell::Cell;

pub const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const TRAILER: [u8; 2] = (-1i16).to_be_bytes();
const EPOCH: NaiveDate = NaiveDate::from_ymd_opt(2000, 1, 1).unwrap();

/// `width` counts any cells that the caller encodes after the row's own.
pub fn encode_row(row: PackedRow<'_>, width: usize, bytes: &mut Vec<u8>) {
    bytes.extend_from_slice(&(width as i16).to_be_bytes());
    row.cells().for_each(|cell| encode(cell, bytes));
}

#[inline(always)]
pub fn encode(cell: Cell<'_>, bytes: &mut Vec<u8>) {
    match cell {
        Cell::Null => bytes.extend_from_slice(&(-1i32).to_be_bytes()),
        Cell::Text(text) | Cell::Decimal(text) | Cell::Untyped(text) => put(text.as_bytes(), bytes),
        Cell::Bytes(value) => put(value, bytes),
        Cell::Integer(number) => put(&number.to_be_bytes(), bytes),
        Cell::Float(number) => put(&number.to_be_bytes(), bytes),
        Cell::Boolean(truth) => put(&[truth.into()], bytes),
        Cell::Date(date) => {
            let days = match date {
                NaiveDate::MAX => i32::MAX,
                NaiveDate::MIN => i32::MIN,
                _ => date.num_days_from_ce() - EPOCH.num_days_from_ce(),
            };
            put(&days.to_be_bytes(), bytes);
        }
        Cell::Timestamp(time) | Cell::Instant(time) => {
            let micros = match time {
                NaiveDateTime::MAX => i64::MAX,
                NaiveDateTime::MIN => i64::MIN,
                // What overflows is out of range for PostgreSQL too, which then refuses it.
                _ => (time - EPOCH.and_time(NaiveTime::MIN)).num_microseconds().unwrap_or(i64::MAX - 1),
            };
            put(&micros.to_be_bytes(), bytes);
        }
    }
}

#[inline(always)]
fn put(value: &[u8], bytes: &mut Vec<u8>) {
    bytes.extend_from_slice(&(value.len() as i32).to_be_bytes());
    bytes.extend_from_slice(value);
}
