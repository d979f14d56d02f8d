//! Finds the rows of a sorted batch that PostgreSQL has already, so that they need not be sent.
//!
//! Reading a stretch of the table costs the server a third of staging and joining as many rows.
//! Only a row with the very same bytes is passed over; the merge decides about all others.

use std::collections::HashMap;

use chrono::Datelike;
use futures_util::TryStreamExt;

use super::binary::{HEADER, encode_row};
use super::literal;
use super::types::sent_as;
use crate::data::Value;
use crate::data::batch::{Batch, FULL_BYTES, PackedRow};
use crate::data::cell::Cell;
use crate::db::layout::Layout;
use crate::db::{Backend, Database, Result, join};

/// For each row of `batch`, whether it must be sent.
pub async fn differing(database: &mut Database, layout: &Layout, batch: &Batch) -> Result<Vec<bool>> {
    let count = batch.rows().len();
    let Some(query) = batch.rows().next().and_then(|first| stretch(layout, first, count + count / 8)) else {
        return Ok(vec![true; count]);
    };
    database.batch("SET LOCAL enable_sort = off").await?;
    let plan = database.query(&format!("EXPLAIN {query}"), &[]).await?;
    // With no index in the key's order, the server would sort the table for each batch.
    let sorts = plan.iter().flatten().any(|line| line.to_string().contains("Sort Key:"));
    let differs = if sorts { vec![true; count] } else { compare(database, &query, layout, batch).await? };
    database.batch("SET LOCAL enable_sort = DEFAULT").await?;
    Ok(differs)
}

/// Selects `count` stored rows from the key of `first` on. `None` if that key has no plain spelling.
fn stretch(layout: &Layout, first: PackedRow<'_>, count: usize) -> Option<String> {
    let cells: Vec<_> = first.cells().collect();
    let spell = |&place: &usize| {
        let year = match cells[place] {
            Cell::Date(date) => date.year(),
            Cell::Timestamp(time) | Cell::Instant(time) => time.year(),
            _ => 1,
        };
        (1..=9999).contains(&year).then(|| literal(&Value::Text(cells[place].to_string())))
    };
    let start = layout.key.iter().map(spell).collect::<Option<Vec<_>>>()?.join(", ");
    let key = join(&layout.key, ", ", |&place| format!("old.{}", layout.name(place)));
    let columns = join(layout.fields.iter().enumerate(), ", ", |(place, field)| {
        format!("{}::{}", layout.name(place), sent_as(field.kind))
    });
    Some(format!("SELECT {columns} FROM {} old WHERE ({key}) >= ({start}) ORDER BY {key} LIMIT {count}", layout.table))
}

async fn compare(database: &mut Database, query: &str, layout: &Layout, batch: &Batch) -> Result<Vec<bool>> {
    let Backend::Postgres(connection) = &mut database.backend else { unreachable!("the writer chose by backend") };
    let mut stored = connection.copy_out_raw(&format!("COPY ({query}) TO STDOUT (FORMAT binary)")).await?;
    let (mut bytes, mut bounds) = (Vec::with_capacity(FULL_BYTES * 2), vec![0]);
    for row in batch.rows() {
        encode_row(row, layout.fields.len(), &mut bytes);
        bounds.push(bytes.len());
    }
    // Looked up by content, as the server may order text in another way.
    let places: HashMap<_, usize> = bounds.windows(2).map(|ends| &bytes[ends[0]..ends[1]]).zip(0..).collect();
    let mut differs = vec![true; batch.rows().len()];
    // The server sends one message for each row.
    while let Some(message) = stored.try_next().await? {
        if let Some(&place) = places.get(message.strip_prefix(HEADER).unwrap_or(&message)) {
            differs[place] = false;
        }
    }
    Ok(differs)
}
