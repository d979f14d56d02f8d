//! Writes batches to SQLite through its own handle, as sqlx would cross a thread for each statement.
//!
//! Most tables take many rows in one `INSERT … ON CONFLICT`. That statement overrides the conflict
//! clauses of a table and of its triggers, and checks NOT NULL before it looks for the key. Where
//! either matters, and for patches, each row is looked up and then inserted or updated on its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use rusqlite::functions::FunctionFlags;
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, Statement};

use super::bound::Bound;
use crate::data::batch::{Batch, PackedRow};
use crate::data::cell::Cell;
use crate::db::layout::{Layout, Written};
use crate::db::table::Table;
use crate::db::{Database, Result, join};

/// About 50 rows of eight columns; longer statements are no faster.
const VALUES_PER_STATEMENT: usize = 400;
/// Spares most of the reads for a key that is not sorted, and for a table's other indexes.
const CACHE_KIB: i64 = 8 << 10;

pub async fn delete_all(database: &mut Database, table: &Table) -> Result<()> {
    database.batch(&format!("DELETE FROM {}", table.name.sql())).await
}

pub async fn write(
    database: &mut Database,
    table: &Table,
    layout: &Layout,
    batch: &Batch,
    written: &mut Written,
) -> Result<()> {
    let is_given = |name: &String| layout.fields.iter().any(|field| field.name == *name);
    let lacks_required = table.columns.iter().any(|column| column.must_be_given && !is_given(&column.name));
    // ON CONFLICT does not find an index that has the rowid among its columns.
    let has_narrower_key = table.narrower_key(&layout.key_set()).is_some();
    let work = |raw: &Connection| {
        if layout.merges && (!table.is_plain || lacks_required || layout.is_patch || has_narrower_key) {
            merge_row_by_row(raw, layout, batch, written)
        } else {
            insert(raw, table, layout, batch, written)
        }
    };
    database.with_sqlite(work).await
}

fn insert(
    raw: &Connection,
    table: &Table,
    layout: &Layout,
    batch: &Batch,
    written: &mut Written,
) -> rusqlite::Result<()> {
    // SQLite counts inserts and updates as one, and counting a big table's rows is slow.
    let tally = Arc::new((AtomicU64::new(0), AtomicBool::new(false)));
    let shared = tally.clone();
    raw.create_scalar_function("etld_changed", 1, FunctionFlags::SQLITE_UTF8, move |call| {
        shared.0.fetch_add(1, Relaxed);
        shared.1.fetch_or(call.get(0)?, Relaxed);
        Ok(true)
    })?;
    let touched = insert_many_at_once(raw, batch, layout.fields.len(), |values| insert_sql(table, layout, values))?;
    let changed = tally.0.load(Relaxed);
    written.new += touched - changed;
    written.changed += changed;
    written.has_overwritten_watched |= tally.1.load(Relaxed);
    if !layout.merges {
        written.ignored += batch.rows().len() as u64 - touched;
    }
    Ok(())
}

/// Runs the INSERT that `sql` makes of a list of VALUES, for all rows. Returns how many it inserted or updated.
pub fn insert_many_at_once(
    raw: &Connection,
    batch: &Batch,
    width: usize,
    sql: impl Fn(&str) -> String,
) -> rusqlite::Result<u64> {
    raw.pragma_update(None, "cache_size", -CACHE_KIB)?;
    let (mut rows, mut touched) = (batch.rows(), 0);
    while rows.len() > 0 {
        let count = rows.len().min((VALUES_PER_STATEMENT / width).max(1));
        let values = vec![format!("({})", vec!["?"; width].join(",")); count].join(",");
        let mut statement = Bound::prepare(raw, &sql(&values))?;
        while rows.len() >= count {
            touched += statement.execute(rows.by_ref().take(count))?;
        }
    }
    Ok(touched)
}

fn insert_sql(table: &Table, layout: &Layout, values: &str) -> String {
    // OR FAIL spares SQLite a journal for each statement; the caller rolls back.
    let on_error = if table.is_plain { " OR FAIL" } else { "" };
    let insert = format!("INSERT{on_error} INTO {} AS stored ({}) VALUES {values}", layout.table, layout.names());
    if !layout.merges {
        return insert;
    }
    let excluded = |place| format!("excluded.{}", layout.name(place));
    let action = match assignments(layout, excluded) {
        set if set.is_empty() => "NOTHING".to_owned(),
        set => {
            let (differs, watched) = (differs(layout, excluded), layout.has_watched_value("stored"));
            format!("UPDATE SET {set} WHERE CASE WHEN {differs} THEN etld_changed({watched}) END")
        }
    };
    format!("{insert} ON CONFLICT ({}) DO {action}", layout.key_names())
}

fn assignments(layout: &Layout, new_value: impl Fn(usize) -> String) -> String {
    join(layout.values(), ", ", |place| format!("{} = {}", layout.name(place), new_value(place)))
}

/// Whether the stored row differs from the new one, even only in letter case.
fn differs(layout: &Layout, new_value: impl Fn(usize) -> String) -> String {
    let old = join(layout.values(), ", ", |place| format!("stored.{} COLLATE BINARY", layout.name(place)));
    if old.is_empty() {
        "false".to_owned()
    } else {
        format!("({old}) IS NOT ({})", join(layout.values(), ", ", new_value))
    }
}

fn merge_row_by_row(raw: &Connection, layout: &Layout, batch: &Batch, written: &mut Written) -> rusqlite::Result<()> {
    raw.pragma_update(None, "cache_size", -CACHE_KIB)?;
    let (table, width) = (&layout.table, layout.fields.len());
    let new_value = |place: usize| match layout.is_patch {
        true => format!("iif(substr(?{}, {1}, 1) = '1', ?{1}, stored.{2})", width + 1, place + 1, layout.name(place)),
        false => format!("?{}", place + 1),
    };
    let same_key = join(&layout.key, " AND ", |&place| format!("stored.{} = ?{}", layout.name(place), place + 1));
    let (differs, watched) = (differs(layout, new_value), layout.has_watched_value("stored"));
    let mut look_up = raw.prepare(&format!("SELECT {differs}, {watched} FROM {table} AS stored WHERE {same_key}"))?;
    let mut insert =
        raw.prepare(&format!("INSERT INTO {table} ({}) VALUES ({})", layout.names(), vec!["?"; width].join(",")))?;
    let set = Some(assignments(layout, new_value)).filter(|set| !set.is_empty());
    let mut update =
        set.map(|set| raw.prepare(&format!("UPDATE {table} AS stored SET {set} WHERE {same_key}"))).transpose()?;
    for row in batch.rows() {
        bind(&mut look_up, [row])?;
        let found: Option<(bool, bool)> = look_up.raw_query().next()?.map(TryFrom::try_from).transpose()?;
        match found {
            None => {
                bind(&mut insert, [row])?;
                *(if insert.raw_execute()? > 0 { &mut written.new } else { &mut written.ignored }) += 1;
            }
            Some((true, has_watched_value)) => {
                let update = update.as_mut().expect("only a row with values can differ");
                bind(update, [row])?;
                *(if update.raw_execute()? > 0 { &mut written.changed } else { &mut written.ignored }) += 1;
                written.has_overwritten_watched |= has_watched_value;
            }
            Some((false, _)) => {}
        }
    }
    Ok(())
}

/// Binds the cells in order, as far as the statement has parameters.
fn bind<'r>(statement: &mut Statement<'_>, rows: impl IntoIterator<Item = PackedRow<'r>>) -> rusqlite::Result<()> {
    let mut cells = (1..=statement.parameter_count()).zip(rows.into_iter().flat_map(PackedRow::cells));
    cells.try_for_each(|(parameter, cell)| bind_cell(statement, parameter, cell))
}

pub fn bind_cell(statement: &mut Statement<'_>, parameter: usize, cell: Cell<'_>) -> rusqlite::Result<()> {
    let spelled;
    let value = match cell {
        Cell::Null => ValueRef::Null,
        Cell::Integer(number) => ValueRef::Integer(number),
        Cell::Boolean(truth) => ValueRef::Integer(truth.into()),
        Cell::Float(number) => ValueRef::Real(number),
        Cell::Bytes(bytes) => ValueRef::Blob(bytes),
        Cell::Text(text) | Cell::Decimal(text) | Cell::Untyped(text) => text.into(),
        Cell::Date(_) | Cell::Timestamp(_) | Cell::Instant(_) => {
            spelled = cell.to_string();
            spelled.as_str().into()
        }
    };
    statement.raw_bind_parameter(parameter, ToSqlOutput::Borrowed(value))
}
