//! One API over SQLite and PostgreSQL: connections, the user's SQL, receipts, and in `write` the bulk writer.
//!
//! `sqlite` and `postgres` connect and convert values. Where the SQL itself differs, the method that
//! runs it branches on the backend.

mod error;
mod fence;
mod postgres;
pub mod receipts;
mod script;
mod sqlite;
pub mod write;

use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::sqlite::SqliteConnection;
use sqlx::{AssertSqlSafe, Column, Connection, Either, Executor, Row as _};

pub use error::DatabaseError;
pub use fence::Fence;
pub use script::{Script, Statement};

use crate::base::{Location, faults};
use crate::data::Value;

pub(crate) type Result<T> = std::result::Result<T, DatabaseError>;

/// A connection to the user's database. Parameters are `$1`, `$2`, … on SQLite and PostgreSQL alike.
pub struct Database {
    pub(crate) backend: Backend,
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

/// Runs the same code on whichever backend is open, with `$driver` as the module that converts its values.
macro_rules! on_backend {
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

impl Database {
    /// Connects, making a SQLite file if there is none. A lock is waited for up to `lock_timeout`.
    pub(crate) async fn open(location: &Location, lock_timeout: Duration) -> Result<Self> {
        let connected = match location {
            Location::Sqlite(path) => sqlite::connect(path, lock_timeout).await.map(Backend::Sqlite),
            Location::Postgres(url) => postgres::connect(url, lock_timeout).await.map(Backend::Postgres),
        };
        let backend = connected.map_err(|error| error.during(format_args!("cannot open {location}")))?;
        let mut database = Self { backend };
        if !database.is_postgres() {
            database.with_sqlite(sqlite::avoid_hopeless_checkpoint).await?;
        }
        Ok(database)
    }

    /// Connects to somebody else's database, and changes nothing about it.
    pub(crate) async fn open_read_only(location: &Location, lock_timeout: Duration) -> Result<Self> {
        let connected = match location {
            Location::Sqlite(path) => sqlite::connect_read_only(path, lock_timeout).await.map(Backend::Sqlite),
            Location::Postgres(url) => postgres::connect(url, lock_timeout).await.map(Backend::Postgres),
        };
        let backend = connected.map_err(|error| error.during(format_args!("cannot open {location}")))?;
        let mut database = Self { backend };
        database.begin_read_only().await?;
        Ok(database)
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
        macro_rules! read_rows {
            ($stream:expr, $driver:ident) => {{
                let mut stream = $stream;
                while let Some(item) = stream.try_next().await.map_err(DatabaseError::from)? {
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
                read_rows!(connection.fetch_many(sqlite::bind(&sql, &parameters)), sqlite);
            }
            // Values go in as literals: with bound parameters PostgreSQL cannot define a view, and
            // answers in binary. With none, it returns every type as exact text.
            Backend::Postgres(connection) => {
                let sql = statement.with_literal_values(value_of);
                read_rows!(connection.fetch_many(sqlx::raw_sql(AssertSqlSafe(sql))), postgres);
            }
        }
        Ok(affected)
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

    pub(crate) async fn has_table(&mut self, name: &str) -> Result<bool> {
        let found = if self.is_postgres() {
            self.scalar("SELECT to_regclass($1)::text", &[quote_table(name).into()]).await?
        } else {
            self.scalar("SELECT name FROM pragma_table_info($1)", &[name.into()]).await?
        };
        Ok(found != Value::Null)
    }

    /// Makes one of etld's own tables if it is missing. Call it inside a transaction.
    pub(crate) async fn ensure_table(&mut self, name: &str, columns: &str) -> Result<()> {
        if !self.has_table(name).await? {
            // Two PostgreSQL sessions that create one table at once would collide.
            self.lock(name).await?;
            self.batch(&format!("CREATE TABLE IF NOT EXISTS {name} ({columns})")).await?;
        }
        Ok(())
    }

    /// Closes the connection, which lets SQLite fold its log into the main file.
    pub(crate) async fn close(self) {
        let _ = match self.backend {
            Backend::Sqlite(connection) => connection.close().await,
            Backend::Postgres(connection) => connection.close().await,
        };
    }
}

/// A column's name as SQL.
pub(crate) fn quote_name(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// `table` or `schema.table` as SQL. A plain name ignores letter case, as it does in a query.
pub(crate) fn quote_table(name: &str) -> String {
    let quote = |part: &str| {
        let is_plain = part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if is_plain { quote_name(&part.to_ascii_lowercase()) } else { quote_name(part.trim_matches('"')) }
    };
    name.split('.').map(quote).collect::<Vec<_>>().join(".")
}
