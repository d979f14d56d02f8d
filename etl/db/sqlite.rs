//! Opens SQLite with a journal mode that is safe on its mount, and converts values to and from it.

use std::path::Path;
use std::time::Duration;

use sqlx::query::Query;
use sqlx::sqlite::{Sqlite, SqliteArguments, SqliteConnectOptions, SqliteConnection, SqliteRow, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, Row, TypeInfo, ValueRef};

use super::{DatabaseError, Result};
use crate::base::os::machine::Mount;
use crate::data::Value;

/// Opens a file that must exist, and changes nothing about it.
pub async fn connect_read_only(path: &Path, lock_timeout: Duration) -> Result<SqliteConnection> {
    let options = SqliteConnectOptions::new().filename(path).read_only(true).busy_timeout(lock_timeout);
    Ok(options.disable_statement_logging().connect().await?)
}

/// Opens the file for writing, and makes it if it is missing.
pub async fn connect(path: &Path, lock_timeout: Duration) -> Result<SqliteConnection> {
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder).map_err(|error| DatabaseError::permanent(error.to_string()))?;
    }
    let options = SqliteConnectOptions::new().filename(path).create_if_missing(true).busy_timeout(lock_timeout);
    let mut connection = options.synchronous(SqliteSynchronous::Full).disable_statement_logging().connect().await?;
    // WAL relies on shared memory, which a shared mount does not keep coherent.
    let pragmas = match Mount::of(path) {
        Some(mount) if mount.is_shared() => "PRAGMA journal_mode = DELETE; PRAGMA synchronous = EXTRA",
        _ => "PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 8000000",
    };
    // Changing the journal mode ignores the busy timeout, and fails at once if another process has
    // just opened the same new file. So it is retried here.
    let deadline = tokio::time::Instant::now() + lock_timeout;
    loop {
        match connection.execute(pragmas).await.map_err(DatabaseError::from) {
            Ok(_) => return Ok(connection),
            Err(error) if !error.is_transient() || tokio::time::Instant::now() > deadline => return Err(error),
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

pub fn bind<'q>(sql: &str, parameters: &[Value]) -> Query<'q, Sqlite, SqliteArguments> {
    parameters.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, value| match value {
        Value::Null => query.bind(None::<i64>),
        Value::Boolean(flag) => query.bind(flag),
        Value::Integer(number) => query.bind(number),
        Value::Real(number) => query.bind(number),
        Value::Bytes(bytes) => query.bind(bytes),
        Value::Decimal(_) | Value::Text(_) | Value::Date(_) | Value::Instant(_) => query.bind(value.to_string()),
    })
}

pub fn decode(row: &SqliteRow) -> Result<Vec<Value>> {
    let cell = |index: usize| {
        // A SQLite column can hold any type, so go by the value's type and not the declared one.
        let raw = row.try_get_raw(index)?;
        Ok(match raw.type_info().name() {
            _ if raw.is_null() => Value::Null,
            "INTEGER" => Value::Integer(row.try_get_unchecked(index)?),
            "REAL" => Value::Real(row.try_get_unchecked(index)?),
            "BLOB" => Value::Bytes(row.try_get_unchecked(index)?),
            _ => Value::Text(row.try_get_unchecked(index)?),
        })
    };
    (0..row.len()).map(cell).collect()
}
