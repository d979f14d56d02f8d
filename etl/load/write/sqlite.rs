//! Writes batches to SQLite through its own handle, as sqlx would cross a thread for each statement.

use std::io::Write as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use chrono::{Datelike, NaiveDate};
use rusqlite::functions::FunctionFlags;
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, Statement};

use super::{Layout, Written, join};
use crate::db::{Backend, Database, Result};
use crate::load::batch::Batch;
use crate::load::cell::Cell;

/// About 50 rows of bars; longer statements are no faster.
const VALUES_PER_STATEMENT: usize = 400;
/// Holds the index pages that one sorted batch leaves for the next.
const CACHE_KIB: i64 = 8 << 10;

pub async fn write(database: &mut Database, layout: &Layout, batch: &Batch, written: &mut Written) -> Result<()> {
    let Backend::Sqlite(connection) = &mut database.backend else { unreachable!("the writer chose by backend") };
    let mut handle = connection.lock_handle().await?;
    // SAFETY: the lock keeps sqlx off the handle until after `raw` is dropped, which does not
    // close it, and both crates link the same SQLite.
    let raw = unsafe { Connection::from_handle(handle.as_raw_handle().as_ptr()) }?;
    let (touched, changed) = insert(&raw, layout, batch)?;
    written.new += touched - changed;
    written.changed += changed;
    Ok(())
}

/// Returns the rows inserted or updated, and those updated.
fn insert(connection: &Connection, layout: &Layout, batch: &Batch) -> rusqlite::Result<(u64, u64)> {
    connection.pragma_update(None, "cache_size", -CACHE_KIB)?;
    // SQLite counts inserts and updates as one, and counting a big table's rows is slow.
    let changed = Arc::new(AtomicU64::new(0));
    let counter = changed.clone();
    connection.create_scalar_function("etld_changed", 0, FunctionFlags::SQLITE_UTF8, move |_| {
        counter.fetch_add(1, Relaxed);
        Ok(true)
    })?;
    let per_statement = (VALUES_PER_STATEMENT / batch.width()).max(1);
    let (whole, rest) = batch.rows().split_at(batch.rows().len() / per_statement * per_statement);
    let mut touched = 0;
    let mut scratch = Vec::new();
    for (rows, count) in [(whole, per_statement), (rest, rest.len())].into_iter().filter(|(rows, _)| !rows.is_empty()) {
        let mut statement = connection.prepare(&sql(layout, count))?;
        for rows in rows.chunks(count) {
            bind(&mut statement, batch, rows, &mut scratch)?;
            touched += statement.raw_execute()? as u64;
        }
    }
    Ok((touched, changed.load(Relaxed)))
}

fn sql(layout: &Layout, rows: usize) -> String {
    let row = format!("({})", vec!["?"; layout.fields.len()].join(","));
    // OR FAIL spares SQLite a journal for each statement; the caller rolls back.
    let mut sql =
        format!("INSERT OR FAIL INTO {} ({}) VALUES {}", layout.table, layout.names(), vec![row; rows].join(","));
    if layout.merges {
        sql += &format!(" {}", layout.on_conflict());
        let old = join(layout.values(), ", ", |place| format!("{} COLLATE BINARY", layout.name(place)));
        let new = join(layout.values(), ", ", |place| format!("excluded.{}", layout.name(place)));
        if !old.is_empty() {
            sql += &format!(" WHERE CASE WHEN ({old}) IS NOT ({new}) THEN etld_changed() END");
        }
    }
    sql
}

fn bind(statement: &mut Statement<'_>, batch: &Batch, rows: &[u32], scratch: &mut Vec<u8>) -> rusqlite::Result<()> {
    let mut parameter = 0;
    for &row in rows {
        for column in 0..batch.width() {
            let date;
            let value = match batch.cell(row, column) {
                Cell::Null => ValueRef::Null,
                Cell::Integer(number) => ValueRef::Integer(number),
                Cell::Float(number) => ValueRef::Real(number),
                Cell::Boolean(truth) => ValueRef::Integer(truth.into()),
                Cell::Spelled(text) | Cell::Text(text) | Cell::Decimal(text) => ValueRef::Text(text.as_bytes()),
                Cell::Date(day) if (0..=9999).contains(&day.year()) => {
                    date = iso(day);
                    ValueRef::Text(&date)
                }
                time => {
                    scratch.clear();
                    write!(scratch, "{time}").expect("a vector takes any bytes");
                    ValueRef::Text(scratch)
                }
            };
            parameter += 1;
            statement.raw_bind_parameter(parameter, ToSqlOutput::Borrowed(value))?;
        }
    }
    Ok(())
}

/// As `Display` spells it, at a fraction of the cost.
fn iso(date: NaiveDate) -> [u8; 10] {
    let (y, m, d) = (date.year() as u32, date.month(), date.day());
    let digit = |number: u32| b'0' + (number % 10) as u8;
    [
        digit(y / 1000),
        digit(y / 100),
        digit(y / 10),
        digit(y),
        b'-',
        digit(m / 10),
        digit(m),
        b'-',
        digit(d / 10),
        digit(d),
    ]
}
