//! Opens SQLite with a journal mode that is safe on its mount, and converts values to and from it.

use std::path::Path;
use std::time::Duration;

use sqlx::query::Query;
use sqlx::sqlite::{Sqlite, SqliteArguments, SqliteConnectOptions, SqliteConnection, SqliteRow, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, Row, TypeInfo, ValueRef};

use super::{DatabaseError, Result};
use crate::base::os::machine::{self, Mount};
use crate::data::Value;

/// A checkpoint that adds less than this is not checked for room. A larger one must leave this much free.
const CHECKPOINT_MARGIN: u64 = 1 << 20;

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

/// Fails if the disk has no room to copy the write-ahead log into the database, as the open transaction leaves it.
///
/// A commit needs room only for the log. The checkpoint that follows would then fill the disk, fail,
/// and take whatever is freed each time that the database is opened.
pub fn check_room_for_checkpoint(raw: &rusqlite::Connection) -> rusqlite::Result<()> {
    let Some(path) = raw.path().map(Path::new) else { return Ok(()) };
    let (Some(free), Ok(file)) = (machine::free_bytes(path), path.metadata()) else { return Ok(()) };
    let pragma = |name| raw.pragma_query_value(None, name, |row| row.get::<_, u32>(0)).map(u64::from);
    let growth = (pragma("page_count")? * pragma("page_size")?).saturating_sub(file.len());
    let needed = growth + CHECKPOINT_MARGIN;
    if growth < CHECKPOINT_MARGIN || needed <= free {
        return Ok(());
    }
    let cause = format!(
        "the disk is full: committing this needs {} MB more beside {}, so nothing was written",
        (needed - free).div_ceil(1_000_000),
        path.display()
    );
    Err(rusqlite::Error::SqliteFailure(rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_FULL), Some(cause)))
}

/// Leaves the log alone if another program has committed more to it than a checkpoint has room for.
pub fn avoid_hopeless_checkpoint(raw: &rusqlite::Connection) -> rusqlite::Result<()> {
    if check_room_for_checkpoint(raw)
        .is_err_and(|error| error.sqlite_error_code() == Some(rusqlite::ErrorCode::DiskFull))
    {
        let skips_checkpoint = true;
        raw.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, skips_checkpoint)?;
    }
    Ok(())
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
