//! Cells as bytes: how rows lie in a batch, in a sort's temporary file and in a query's spool.
//!
//! Numbers and times are packed so that their bytes sort as their values do. Nothing packed outlives
//! its process, so the form may change freely.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime};

use super::cell::Cell;

// The byte that a packed cell starts with.
const NULL: u8 = 0;
const TEXT: u8 = 1;
const INTEGER: u8 = 2;
const FLOAT: u8 = 3;
const BOOLEAN: u8 = 4;
const DATE: u8 = 5;
const TIMESTAMP: u8 = 6;
const INSTANT: u8 = 7;
const DECIMAL: u8 = 8;
const UNTYPED: u8 = 9;
const BYTES: u8 = 10;

/// Numbers are packed big-endian with this bit flipped, which puts their bytes in order.
const SIGN: u64 = 1 << 63;

#[inline(always)]
pub fn pack(cell: Cell<'_>, out: &mut Vec<u8>) {
    match cell {
        Cell::Null => out.push(NULL),
        Cell::Text(text) => put_sized(TEXT, text.as_bytes(), out),
        Cell::Decimal(digits) => put_sized(DECIMAL, digits.as_bytes(), out),
        Cell::Untyped(text) => put_sized(UNTYPED, text.as_bytes(), out),
        Cell::Bytes(bytes) => put_sized(BYTES, bytes, out),
        Cell::Integer(number) => put(INTEGER, (number as u64 ^ SIGN).to_be_bytes(), out),
        Cell::Float(number) => {
            // Adding zero turns -0 into 0, which is the same key.
            let bits = (number + 0.0).to_bits();
            put(FLOAT, (if bits & SIGN == 0 { bits ^ SIGN } else { !bits }).to_be_bytes(), out);
        }
        Cell::Boolean(truth) => put(BOOLEAN, [truth.into()], out),
        Cell::Date(date) => put(DATE, (date.num_days_from_ce() ^ i32::MIN).to_be_bytes(), out),
        Cell::Timestamp(time) => put_time(TIMESTAMP, time, out),
        Cell::Instant(time) => put_time(INSTANT, time, out),
    }
}

#[inline(always)]
fn put<const N: usize>(tag: u8, value: [u8; N], out: &mut Vec<u8>) {
    out.push(tag);
    out.extend_from_slice(&value);
}

#[inline(always)]
fn put_sized(tag: u8, bytes: &[u8], out: &mut Vec<u8>) {
    put(tag, (bytes.len() as u32).to_be_bytes(), out);
    out.extend_from_slice(bytes);
}

fn put_time(tag: u8, time: NaiveDateTime, out: &mut Vec<u8>) {
    let time = time.and_utc();
    put(tag, (time.timestamp() as u64 ^ SIGN).to_be_bytes(), out);
    out.extend_from_slice(&time.timestamp_subsec_nanos().to_be_bytes());
}

/// Appends the cell that is packed at `cell` in `bytes` again, in a form that sorts as plain bytes.
#[inline(always)]
pub fn append_sort_key(bytes: &mut Vec<u8>, cell: std::ops::Range<usize>) {
    if bytes[cell.start] != TEXT {
        return bytes.extend_from_within(cell);
    }
    // UTF-8 has no byte 255, so adding one to each leaves 0 free to end the text.
    let at = bytes.len();
    bytes.extend_from_within(cell.start + 1 + size_of::<u32>()..cell.end);
    bytes[at..].iter_mut().for_each(|byte| *byte += 1);
    bytes.push(0);
}

/// How many of `bytes` their first cell takes.
#[inline]
pub fn length_of_first(bytes: &[u8]) -> usize {
    1 + match bytes[0] {
        NULL => 0,
        BOOLEAN => 1,
        DATE => 4,
        INTEGER | FLOAT => 8,
        TIMESTAMP | INSTANT => 12,
        _ => 4 + u32::from_be_bytes(*bytes[1..].first_chunk().expect("a whole cell")) as usize,
    }
}

/// The cells that are packed one after another in some bytes. The field holds those not yet read.
pub struct PackedCells<'a>(pub &'a [u8]);

impl<'a> PackedCells<'a> {
    /// Takes the next cell if it is a text, and spares the caller that only passes it on a check of its UTF-8.
    #[inline(always)]
    pub fn next_text_bytes(&mut self) -> Option<&'a [u8]> {
        self.0 = self.0.strip_prefix(&[TEXT])?;
        Some(self.sized())
    }

    #[inline(always)]
    fn take<const N: usize>(&mut self) -> [u8; N] {
        let (taken, rest) = self.0.split_first_chunk().expect("a whole cell");
        self.0 = rest;
        *taken
    }

    #[inline(always)]
    fn sized(&mut self) -> &'a [u8] {
        let length = u32::from_be_bytes(self.take()) as usize;
        self.0.split_off(..length).expect("a whole cell")
    }

    #[inline(always)]
    fn text(&mut self) -> &'a str {
        str::from_utf8(self.sized()).expect("packed text")
    }

    fn time(&mut self) -> NaiveDateTime {
        let seconds = (u64::from_be_bytes(self.take()) ^ SIGN) as i64;
        DateTime::from_timestamp(seconds, u32::from_be_bytes(self.take())).expect("a packed time").naive_utc()
    }
}

impl<'a> Iterator for PackedCells<'a> {
    type Item = Cell<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Cell<'a>> {
        Some(match *self.0.split_off_first()? {
            NULL => Cell::Null,
            TEXT => Cell::Text(self.text()),
            DECIMAL => Cell::Decimal(self.text()),
            UNTYPED => Cell::Untyped(self.text()),
            BYTES => Cell::Bytes(self.sized()),
            INTEGER => Cell::Integer((u64::from_be_bytes(self.take()) ^ SIGN) as i64),
            FLOAT => {
                let bits = u64::from_be_bytes(self.take());
                Cell::Float(f64::from_bits(if bits & SIGN == 0 { !bits } else { bits ^ SIGN }))
            }
            BOOLEAN => Cell::Boolean(self.take() != [0]),
            DATE => {
                let days = i32::from_be_bytes(self.take()) ^ i32::MIN;
                Cell::Date(NaiveDate::from_num_days_from_ce_opt(days).expect("a packed date"))
            }
            TIMESTAMP => Cell::Timestamp(self.time()),
            INSTANT => Cell::Instant(self.time()),
            tag => unreachable!("no cell is packed as {tag}"),
        })
    }
}
