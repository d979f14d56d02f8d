//! Reads a query's rows through SQLite's own handle, as sqlx would send each across a thread.

use rusqlite::types::ValueRef;

use super::write::bind_cell;
use crate::base::StepError;
use crate::data::Value;
use crate::data::cell::Cell;
use crate::data::sink::RowSink;
use crate::db::Database;

pub async fn scan(
    database: &mut Database,
    sql: &str,
    parameters: &[Value],
    sink: &mut dyn RowSink,
) -> Result<(), StepError> {
    let read = |raw: &rusqlite::Connection| {
        let mut statement = raw.prepare(sql)?;
        for (number, value) in (1..).zip(parameters) {
            bind_cell(&mut statement, number, value.as_cell())?;
        }
        let width = statement.column_count();
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            let taken = (0..width).try_for_each(|column| sink.cell(column, cell_of(row.get_ref_unwrap(column))));
            if let Err(error) = taken.and_then(|()| sink.end_row()) {
                return Ok(Err(error));
            }
        }
        Ok(Ok(()))
    };
    database.with_sqlite(read).await?
}

/// The parameters `$1`, `$2`, … must first appear in that order.
pub fn query_each(
    raw: &rusqlite::Connection,
    sql: &str,
    runs: &[Vec<Value>],
) -> rusqlite::Result<Vec<Vec<Vec<Value>>>> {
    let mut statement = raw.prepare(sql)?;
    let width = statement.column_count();
    let run = |parameters: &Vec<Value>| {
        (1..).zip(parameters).try_for_each(|(number, value)| bind_cell(&mut statement, number, value.as_cell()))?;
        let values = |row: &rusqlite::Row<'_>| {
            Ok((0..width).map(|at| Value::of_cell(cell_of(row.get_ref_unwrap(at)))).collect())
        };
        statement.raw_query().mapped(values).collect()
    };
    runs.iter().map(run).collect()
}

/// SQLite does not check that a text is UTF-8. One that is not keeps its bytes.
#[inline(always)]
fn cell_of(value: ValueRef<'_>) -> Cell<'_> {
    match value {
        ValueRef::Null => Cell::Null,
        ValueRef::Integer(number) => Cell::Integer(number),
        ValueRef::Real(number) => Cell::Float(number),
        ValueRef::Text(bytes) => str::from_utf8(bytes).map_or(Cell::Bytes(bytes), Cell::Text),
        ValueRef::Blob(bytes) => Cell::Bytes(bytes),
    }
}
