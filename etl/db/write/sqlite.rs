//! Writes batches to SQLite through its own handle, as sqlx would cross a thread for each statement.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

use super::bound::Bound;
use super::{Layout, Written, join};
use crate::data::batch::Batch;
use crate::db::{Database, Result};

/// About 50 rows of bars; longer statements are no faster.
const VALUES_PER_STATEMENT: usize = 400;
/// Spares most of the reads for a key that is not sorted, and for a table's other indexes.
const CACHE_KIB: i64 = 8 << 10;

pub async fn write(database: &mut Database, layout: &Layout, batch: &Batch, written: &mut Written) -> Result<()> {
    let (touched, changed) = database.with_sqlite(|raw| insert(raw, layout, batch)).await?;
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
    let per_statement = (VALUES_PER_STATEMENT / layout.fields.len()).max(1);
    let mut rows = batch.rows();
    let mut touched = 0;
    while rows.len() > 0 {
        let count = rows.len().min(per_statement);
        let mut statement = Bound::prepare(connection, &sql(layout, count))?;
        while rows.len() >= count {
            touched += statement.execute(rows.by_ref().take(count))?;
        }
    }
    Ok((touched, changed.load(Relaxed)))
}

fn sql(layout: &Layout, rows: usize) -> String {
    let width = layout.fields.len();
    let values = join(0..rows, ",", |row| {
        let stored = |name: &String| {
            let key =
                join(&layout.key, " AND ", |&place| format!("{} = ?{}", layout.name(place), row * width + place + 1));
            format!(",(SELECT {name} FROM {} WHERE {key})", layout.table)
        };
        format!("({}{})", vec!["?"; width].join(","), join(&layout.carried, "", stored))
    });
    // OR FAIL spares SQLite a journal for each statement; the caller rolls back.
    let mut sql = format!("INSERT OR FAIL INTO {} ({}) VALUES {values}", layout.table, layout.inserted_names());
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
