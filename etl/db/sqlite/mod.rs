//! Opens SQLite with a journal mode that is safe on its mount, and converts values to and from it.

pub(super) mod alter;
mod bound;
pub(super) mod catalog;
pub(super) mod mirror;
pub(super) mod scan;
pub(super) mod source;
pub(super) mod types;
pub(super) mod write;

use std::cmp::Ordering;
use std::path::Path;
use std::time::Duration;

use sqlx::query::Query;
use sqlx::sqlite::{Sqlite, SqliteArguments, SqliteConnectOptions, SqliteConnection, SqliteRow, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Executor, Row, TypeInfo, ValueRef};

use super::{DatabaseError, Result};
use crate::base::os::machine::{self, Mount};
use crate::base::time;
use crate::data::Value;

/// A checkpoint that adds less than this is not checked for room. A larger one must leave this much free.
const CHECKPOINT_MARGIN: u64 = 1 << 20;

/// Compares two texts as the instants that they spell, whatever their separators, fractions and offsets.
const BY_TIME: &str = "etld_time";

#[derive(Clone, Copy)]
pub enum Access {
    /// The file is made if it is missing, and gets the journal mode that suits its mount.
    Own,
    /// The same for a file that is new, and about to be filled. A write-ahead log would have each page written
    /// twice, and take as much room again, for the sake of readers that cannot have anything to read yet.
    FirstFill,
    /// The file must exist, and keeps its journal mode.
    Trial,
    ReadOnly,
}

pub async fn connect(path: &Path, lock_timeout: Duration, access: Access) -> Result<SqliteConnection> {
    let options = SqliteConnectOptions::new().filename(path).busy_timeout(lock_timeout);
    let options = options.collation(BY_TIME, compare_as_times).disable_statement_logging();
    match access {
        Access::Own => {
            let mut connection = create(path, options.synchronous(SqliteSynchronous::Full)).await?;
            set_journal_mode(&mut connection, path, lock_timeout).await.map(|()| connection)
        }
        Access::FirstFill => create(path, options.synchronous(SqliteSynchronous::Extra)).await,
        Access::Trial => Ok(options.connect().await?),
        Access::ReadOnly => connect_read_only(path, options.read_only(true)).await,
    }
}

/// A database in WAL mode needs two files beside it even to be read, which a read-only mount has no room for.
/// With no log, the main file holds everything, and can be read as one that never changes.
async fn connect_read_only(path: &Path, options: SqliteConnectOptions) -> Result<SqliteConnection> {
    let open = async |options: &SqliteConnectOptions| {
        let mut connection = options.connect().await?;
        connection.execute("SELECT 1 FROM sqlite_schema LIMIT 1").await?;
        Ok::<_, DatabaseError>(connection)
    };
    let has_log = |ending| {
        path.with_file_name(format!("{}{ending}", path.file_name().unwrap_or_default().display()))
            .metadata()
            .is_ok_and(|log| log.len() > 0)
    };
    match open(&options).await {
        Err(error) if !error.is_transient() && !has_log("-wal") && !has_log("-journal") => {
            open(&options.immutable(true)).await
        }
        opened => opened,
    }
}

async fn create(path: &Path, options: SqliteConnectOptions) -> Result<SqliteConnection> {
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder).map_err(|error| DatabaseError::permanent(error.to_string()))?;
    }
    Ok(options.create_if_missing(true).connect().await?)
}

pub async fn set_journal_mode(connection: &mut SqliteConnection, path: &Path, lock_timeout: Duration) -> Result<()> {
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
            Ok(_) => return Ok(()),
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

/// Parameter `number` as SQL. SQLite has no type for times, and as text `2027-01-01 10:00:00` is
/// less than `2027-01-01T00:05:00Z`. So an instant brings along a collation that compares by time.
pub fn placeholder(number: usize, value: &Value) -> String {
    match value {
        Value::Instant(_) => format!("(${number} COLLATE {BY_TIME})"),
        _ => format!("${number}"),
    }
}

fn compare_as_times(left: &str, right: &str) -> Ordering {
    match (time::parse_iso(left), time::parse_iso(right)) {
        (Some(left), Some(right)) => left.cmp(&right),
        _ => left.cmp(right),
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
