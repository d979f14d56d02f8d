//! One API over SQLite and PostgreSQL: connections, the user's SQL, receipts, and the bulk writer.
//!
//! `sqlite/` and `postgres/` hold what differs between the two, in files of the same names. The files
//! here say what is done, and hand each part to one or the other. `mysql/` only reads, through a `Snapshot`.

mod dialect;
mod encoder;
mod error;
mod fence;
mod layout;
mod limit;
mod mirror;
mod mirror_table;
mod mysql;
mod postgres;
pub mod receipts;
mod script;
mod snapshot;
mod source_table;
mod sqlite;
mod staged;
mod table;
mod tokens;
mod writer;

use std::path::PathBuf;
use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::sqlite::SqliteConnection;
use sqlx::{AssertSqlSafe, Column as _, Connection, Either, Executor, Row as _};

pub use dialect::Dialect;
pub use encoder::{append_key, read_encoded};
pub use error::DatabaseError;
pub use fence::Fence;
pub use layout::{Field, Layout, Mode, Target, Written};
pub use limit::Limit;
pub use mirror::{DELETED_AT, Keeps, MirrorRows, StoredRow};
pub use mirror_table::{Batches, MirrorColumn, MirrorTable};
pub use mysql::to_standard_sql;
pub use postgres::types::decimal_digits;
pub use script::{Script, Statement};
pub use snapshot::Snapshot;
pub use source_table::{ColumnTypes, SourceName, SourceTable};
pub use staged::{StagedChanges, StagedRows};
pub use table::{Column, ListedTable, Table};
pub use writer::Writer;

use crate::base::{Location, faults};
use crate::data::cell::DeclaredType;
use crate::data::{TableName, Value};

pub(crate) type Result<T> = std::result::Result<T, DatabaseError>;

/// A connection to the user's database. Parameters are `$1`, `$2`, … on SQLite and PostgreSQL alike.
pub struct Database {
    pub(crate) backend: Backend,
    /// A new SQLite file, which gets its journal mode when it is closed.
    first_fill: Option<PathBuf>,
}

pub(crate) enum Backend {
    Sqlite(SqliteConnection),
    Postgres(postgres::RelayedConnection),
}

/// What a statement from the user returned.
#[derive(Debug, Default)]
pub(crate) struct QueryResult {
    /// Empty when there is no row.
    pub columns: Vec<String>,
    /// The first rows, up to the limit that was asked for.
    pub first: Vec<Vec<Value>>,
    pub total: u64,
    /// Rows inserted, updated or deleted.
    pub changed: u64,
}

/// The columns of a query's answer, each with its type where the database declares one.
pub(crate) type Schema = Vec<(String, Option<DeclaredType>)>;

/// Runs the same code on whichever backend is open, with `$driver` as that backend's module.
macro_rules! on_backend {
    ($database:expr, |$driver:ident| $body:expr) => {
        if $database.is_postgres() {
            use crate::db::postgres as $driver;
            $body
        } else {
            use crate::db::sqlite as $driver;
            $body
        }
    };
    ($database:expr, |$connection:ident, $driver:ident| $body:expr) => {
        match &mut $database.backend {
            Backend::Sqlite($connection) => {
                use self::sqlite as $driver;
                $body
            }
            Backend::Postgres($connection) => {
                use self::postgres as $driver;
                $body
            }
        }
    };
}
use on_backend;

impl Database {
    /// Connects, making a SQLite file if there is none. A lock is waited for up to `lock_timeout`.
    pub(crate) async fn open(location: &Location, lock_timeout: Duration) -> Result<Self> {
        let mut database = Self::connect(location, lock_timeout, sqlite::Access::Own).await?;
        if !database.is_postgres() {
            database.with_sqlite(sqlite::avoid_hopeless_checkpoint).await?;
        }
        Ok(database)
    }

    /// The same for a step that may write many rows, and that will `close` it.
    pub(crate) async fn open_for_bulk(location: &Location, lock_timeout: Duration) -> Result<Self> {
        let Some(file) = location.file().filter(|file| !file.exists()) else {
            return Self::open(location, lock_timeout).await;
        };
        let database = Self::connect(location, lock_timeout, sqlite::Access::FirstFill).await?;
        Ok(Self { first_fill: Some(file.to_owned()), ..database })
    }

    /// Connects for a transaction that will be rolled back, and leaves the database's settings as they are.
    pub(crate) async fn open_for_trial(location: &Location, lock_timeout: Duration) -> Result<Self> {
        Self::connect(location, lock_timeout, sqlite::Access::Trial).await
    }

    /// Connects to a database that must exist, and changes nothing about it.
    pub(crate) async fn open_read_only(location: &Location, lock_timeout: Duration) -> Result<Self> {
        let mut database = Self::connect(location, lock_timeout, sqlite::Access::ReadOnly).await?;
        database.begin_read_only().await?;
        Ok(database)
    }

    async fn connect(location: &Location, lock_timeout: Duration, access: sqlite::Access) -> Result<Self> {
        let connected = match location {
            Location::Sqlite(path) => sqlite::connect(path, lock_timeout, access).await.map(Backend::Sqlite),
            Location::Postgres(url) => postgres::connect(url, lock_timeout).await.map(Backend::Postgres),
        };
        let backend = connected.map_err(|error| error.during(format_args!("cannot open {location}")))?;
        Ok(Self { backend, first_fill: None })
    }

    pub(crate) fn dialect(&self) -> Dialect {
        if self.is_postgres() { Dialect::Postgres } else { Dialect::Sqlite }
    }

    /// Runs one statement and returns how many rows it changed.
    pub async fn execute(&mut self, sql: &str, parameters: &[Value]) -> Result<u64> {
        on_backend!(self, |connection, driver| Ok(connection
            .execute(driver::bind(sql, parameters))
            .await?
            .rows_affected()))
    }

    /// Runs one statement and returns its rows.
    pub async fn query(&mut self, sql: &str, parameters: &[Value]) -> Result<Vec<Vec<Value>>> {
        on_backend!(self, |connection, driver| {
            connection.fetch_all(driver::bind(sql, parameters)).await?.iter().map(driver::decode).collect()
        })
    }

    /// Like [`query`](Self::query), for a statement with `N` columns, so that a pattern can name them.
    pub(crate) async fn query_columns<const N: usize>(
        &mut self,
        sql: &str,
        parameters: &[Value],
    ) -> Result<Vec<[Value; N]>> {
        let rows = self.query(sql, parameters).await?;
        Ok(rows.into_iter().map(|row| row.try_into().expect("the statement selects N columns")).collect())
    }

    /// Runs one statement with each list of parameters, and returns the rows of each run.
    pub(crate) async fn query_each(&mut self, sql: &str, runs: &[Vec<Value>]) -> Result<Vec<Vec<Vec<Value>>>> {
        if !self.is_postgres() {
            return self.with_sqlite(|raw| sqlite::scan::query_each(raw, sql, runs)).await;
        }
        let mut results = Vec::new();
        for parameters in runs {
            results.push(self.query(sql, parameters).await?);
        }
        Ok(results)
    }

    /// The first value of the first row, or NULL.
    pub(crate) async fn scalar(&mut self, sql: &str, parameters: &[Value]) -> Result<Value> {
        Ok(self.query(sql, parameters).await?.into_iter().flatten().next().unwrap_or(Value::Null))
    }

    /// Runs any number of statements that take no parameters.
    pub(crate) async fn batch(&mut self, sql: &str) -> Result<()> {
        let script = sqlx::raw_sql(AssertSqlSafe(sql));
        match &mut self.backend {
            Backend::Sqlite(connection) => _ = connection.execute(script).await?,
            Backend::Postgres(connection) => _ = connection.execute(script).await?,
        }
        Ok(())
    }

    /// Runs a statement that the user wrote. It keeps the first `limit` rows, and calls `each` with every row.
    pub(crate) async fn run(
        &mut self,
        statement: &Statement,
        value_of: &(dyn Fn(&str) -> Value + Sync),
        limit: usize,
        mut each: impl FnMut(&[String], &[Value]),
    ) -> Result<QueryResult> {
        let mut rows = QueryResult::default();
        let keep = |columns: &[String], row: Vec<Value>| {
            each(columns, &row);
            if rows.total == 0 {
                rows.columns = columns.to_vec();
            }
            rows.total += 1;
            if rows.first.len() < limit {
                rows.first.push(row);
            }
            Ok::<_, DatabaseError>(())
        };
        let changed = self.for_each_row(statement, value_of, keep).await?;
        // After a statement that only reads, SQLite reports the count of the last one that wrote.
        let only_read = !statement.changes_rows() || (statement.verb() == "with" && rows.total > 0);
        Ok(QueryResult { changed: if only_read { 0 } else { changed }, ..rows })
    }

    /// Hands each row to `take` as it comes, with the columns' names. Returns the rows affected.
    pub(crate) async fn for_each_row<E: From<DatabaseError>>(
        &mut self,
        statement: &Statement,
        value_of: &(dyn Fn(&str) -> Value + Sync),
        mut take: impl FnMut(&[String], Vec<Value>) -> std::result::Result<(), E>,
    ) -> std::result::Result<u64, E> {
        let mut affected = 0;
        let mut columns = Vec::new();
        if !self.is_postgres() {
            // Only SQLite's own handle says where an error lies, and finds parameters that would be NULL.
            self.describe_query(statement, value_of).await?;
        }
        macro_rules! read_rows {
            ($stream:expr, $sql:ident, $driver:ident) => {{
                let mut stream = $stream;
                while let Some(item) = stream.try_next().await.map_err(|error| DatabaseError::within(&$sql, error))? {
                    match item {
                        Either::Left(done) => affected += done.rows_affected(),
                        Either::Right(row) => {
                            if columns.is_empty() {
                                columns = row.columns().iter().map(|column| column.name().to_owned()).collect();
                            }
                            take(&columns, $driver::decode(&row)?)?;
                        }
                    }
                }
            }};
        }
        match &mut self.backend {
            Backend::Sqlite(connection) => {
                let (sql, parameters) = statement.with_bound_values(value_of);
                read_rows!(connection.fetch_many(sqlite::bind(&sql, &parameters)), sql, sqlite);
            }
            // Values go in as literals: with bound parameters PostgreSQL cannot define a view, and
            // answers in binary. With none, it returns every type as exact text.
            Backend::Postgres(connection) => {
                let sql = statement.with_literal_values(value_of);
                read_rows!(connection.fetch_many(sqlx::raw_sql(AssertSqlSafe(sql.as_str()))), sql, postgres);
            }
        }
        Ok(affected)
    }

    /// The columns that a statement would return. It is not run.
    pub(crate) async fn describe_query(
        &mut self,
        statement: &Statement,
        value_of: &(dyn Fn(&str) -> Value + Sync),
    ) -> Result<Schema> {
        match self.backend {
            Backend::Sqlite(_) => sqlite::catalog::describe_query(self, statement.with_bound_values(value_of)).await,
            Backend::Postgres(_) => {
                postgres::catalog::describe_query(self, &statement.with_literal_values(value_of)).await
            }
        }
    }

    /// Starts a transaction that will write. One that is never committed is rolled back.
    pub async fn begin(&mut self) -> Result<()> {
        // A deferred SQLite transaction fails at once on meeting a lock, instead of waiting.
        self.batch(if self.is_postgres() { "BEGIN" } else { "BEGIN IMMEDIATE" }).await
    }

    /// Starts a transaction in which any write is an error, and which lasts as long as the connection.
    pub(crate) async fn begin_read_only(&mut self) -> Result<()> {
        self.batch(if self.is_postgres() { "BEGIN READ ONLY" } else { "PRAGMA query_only = ON; BEGIN" }).await
    }

    /// Undoes, for the rest of the transaction, any change of role or search path that the user's SQL has made.
    pub(crate) async fn restore_session(&mut self) -> Result<()> {
        if self.is_postgres() { self.batch(postgres::RESTORE_SESSION).await } else { Ok(()) }
    }

    /// A timestamp with no zone is in UTC, unless PostgreSQL wrote it in the session's zone.
    /// Gives the earlier of those two readings.
    pub(crate) async fn earlier_reading(&mut self, timestamp: Value) -> Result<Value> {
        if self.is_postgres() { self.scalar(postgres::EARLIER_READING, &[timestamp]).await } else { Ok(timestamp) }
    }

    /// By default SQLite takes a misspelt name in double quotes for a string, and the query goes on.
    pub(crate) async fn refuse_quoted_strings(&mut self) -> Result<()> {
        if !self.is_postgres() {
            let allowed = false;
            self.with_sqlite(|raw| raw.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_DQS_DML, allowed))
                .await?;
        }
        Ok(())
    }

    /// Lends out SQLite's own handle, for what sqlx cannot do or does slowly.
    pub(crate) async fn with_sqlite<T>(
        &mut self,
        work: impl FnOnce(&rusqlite::Connection) -> rusqlite::Result<T>,
    ) -> Result<T> {
        let Backend::Sqlite(connection) = &mut self.backend else { unreachable!("the caller chose by backend") };
        let mut handle = connection.lock_handle().await?;
        // SAFETY: the lock keeps sqlx off the handle until after `raw` is dropped, which does not
        // close it, and both crates link the same SQLite.
        let raw = unsafe { rusqlite::Connection::from_handle(handle.as_raw_handle().as_ptr()) }?;
        Ok(work(&raw)?)
    }

    /// Makes the transaction's writes durable.
    pub async fn commit(&mut self) -> Result<()> {
        if !self.is_postgres() {
            self.with_sqlite(sqlite::check_room_for_checkpoint).await?;
        }
        faults::crash_point("before commit");
        self.batch("COMMIT").await?;
        faults::crash_point("after commit");
        Ok(())
    }

    pub(crate) async fn rollback(&mut self) -> Result<()> {
        self.batch("ROLLBACK").await
    }

    /// Whether this is PostgreSQL, for the rare SQL that cannot be portable.
    pub fn is_postgres(&self) -> bool {
        matches!(self.backend, Backend::Postgres(_))
    }

    /// Holds the lock called `name` until the transaction ends. On SQLite this does nothing,
    /// as a write transaction already shuts out every other writer.
    pub(crate) async fn lock(&mut self, name: &str) -> Result<()> {
        if self.is_postgres() {
            self.execute("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", &[format!("etld {name}").into()])
                .await?;
        }
        Ok(())
    }

    pub(crate) async fn has_table(&mut self, name: &TableName) -> Result<bool> {
        on_backend!(self, |driver| driver::catalog::has_table(self, name).await)
    }

    /// A table as it is now. One that does not exist has no columns.
    pub(crate) async fn describe_table(&mut self, name: &TableName) -> Result<Table> {
        on_backend!(self, |driver| driver::catalog::describe_table(self, name).await)
    }

    /// The user's tables, in name order.
    pub(crate) async fn list_tables(&mut self) -> Result<Vec<ListedTable>> {
        on_backend!(self, |driver| driver::catalog::list_tables(self).await)
    }

    pub(crate) async fn count_rows(&mut self, name: &TableName) -> Result<u64> {
        Ok(self.scalar(&format!("SELECT count(*) FROM {}", name.sql()), &[]).await?.as_integer().unwrap_or(0) as u64)
    }

    /// Gives a number type to each column of `table` that stores numbers as text, if that loses no digit.
    /// Returns their names. Call it inside a transaction.
    pub(crate) async fn convert_text_decimals(&mut self, table: &Table, key: &[String]) -> Result<Vec<String>> {
        if self.is_postgres() { Ok(Vec::new()) } else { sqlite::alter::convert_text_decimals(self, table, key).await }
    }

    /// Makes a table where a plain `CREATE TABLE` would, if it is missing. Call it inside a transaction.
    pub(crate) async fn ensure_table(&mut self, name: &str, columns: &str) -> Result<()> {
        if !self.has_table(&TableName::parse(name)).await? {
            // Two PostgreSQL sessions that create one table at once would collide.
            self.lock(name).await?;
            self.batch(&format!("CREATE TABLE IF NOT EXISTS {name} ({columns})")).await?;
        }
        Ok(())
    }

    /// What SQL calls one of the tables in which etld keeps its state, if it exists.
    pub(crate) async fn find_state_table(&mut self, name: &str) -> Result<Option<String>> {
        on_backend!(self, |driver| driver::catalog::find_state_table(self, name).await)
    }

    /// The same, after making the table if it is missing. Call it inside a transaction.
    pub(crate) async fn ensure_state_table(&mut self, name: &str, columns: &str) -> Result<String> {
        if let Some(found) = self.find_state_table(name).await? {
            return Ok(found);
        }
        self.lock(name).await?;
        on_backend!(self, |driver| driver::alter::create_state_table(self, name, columns).await)
    }

    /// Closes the connection, which lets SQLite fold its log into the main file.
    pub(crate) async fn close(mut self) {
        if let (Backend::Sqlite(connection), Some(file)) = (&mut self.backend, &self.first_fill) {
            // If it is in use, whoever opens it next does this.
            let _ = sqlite::set_journal_mode(connection, file, Duration::ZERO).await;
        }
        let _ = match self.backend {
            Backend::Sqlite(connection) => connection.close().await,
            Backend::Postgres(connection) => connection.close().await,
        };
    }
}

fn join<T>(items: impl IntoIterator<Item = T>, separator: &str, spell: impl FnMut(T) -> String) -> String {
    items.into_iter().map(spell).collect::<Vec<_>>().join(separator)
}
