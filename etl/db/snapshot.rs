//! Reads a database as it stood at one moment, and can change nothing in it.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sqlx::{Connection, MySqlConnection};

use super::dialect::Dialect;
use super::script::Statement;
use super::source_table::{SourceName, SourceTable};
use super::{Database, DatabaseError, Schema, mysql, postgres, sqlite};
use crate::base::{SourceLocation, StepError};
use crate::data::Value;
use crate::data::sink::{RowSink, TakeRow};

const LOCK_PATIENCE: Duration = Duration::from_secs(60);

type Result<T> = std::result::Result<T, StepError>;
type ValueOf<'a> = &'a (dyn Fn(&str) -> Value + Sync);

pub struct Snapshot {
    engine: SourceEngine,
    /// A SQLite file that is read with no lock, and its size and time before that began.
    unlocked: Option<(PathBuf, Option<(u64, SystemTime)>)>,
}

enum SourceEngine {
    Sqlite(Database),
    Postgres(Database),
    Mysql(MySqlConnection),
}

impl Snapshot {
    pub async fn open(location: &SourceLocation) -> Result<Self> {
        let own = match location {
            SourceLocation::Database(own) => own,
            SourceLocation::Mysql(url) => {
                let connected = mysql::connect(url, LOCK_PATIENCE).await;
                let connection = connected.map_err(|error| error.during(format_args!("cannot open {location}")))?;
                return Ok(Self { engine: SourceEngine::Mysql(connection), unlocked: None });
            }
        };
        if own.file().is_some_and(|file| !file.exists()) {
            return Err(StepError::Abort(format!("{location} does not exist")));
        }
        let unlocked = own.file().filter(|file| may_be_read_unlocked(file)).map(|file| (file.into(), stamp_of(file)));
        let mut database = Database::open_read_only(own, LOCK_PATIENCE).await?;
        let engine = if own.is_postgres() {
            database.batch(postgres::source::READING_SETTINGS).await?;
            SourceEngine::Postgres(database)
        } else {
            SourceEngine::Sqlite(database)
        };
        Ok(Self { engine, unlocked })
    }

    /// `None` for MySQL and MariaDB, to which etld never writes.
    pub fn dialect(&self) -> Option<Dialect> {
        match self.engine {
            SourceEngine::Sqlite(_) => Some(Dialect::Sqlite),
            SourceEngine::Postgres(_) => Some(Dialect::Postgres),
            SourceEngine::Mysql(_) => None,
        }
    }

    /// As for [`Database::refuse_quoted_strings`].
    pub async fn refuse_quoted_strings(&mut self) -> Result<()> {
        if let SourceEngine::Sqlite(database) = &mut self.engine {
            database.refuse_quoted_strings().await?;
        }
        Ok(())
    }

    /// Fixes the moment for all that is read from now on, and lists the tables. Those that are `wanted` are
    /// kept from being truncated or altered meanwhile, where the database would let that show.
    pub async fn freeze(&mut self, wanted: &(dyn Fn(&SourceName) -> bool + Sync)) -> Result<Vec<SourceName>> {
        Ok(match &mut self.engine {
            SourceEngine::Sqlite(database) => sqlite::source::list_tables(database).await,
            SourceEngine::Postgres(database) => postgres::source::freeze(database, wanted).await,
            SourceEngine::Mysql(connection) => mysql::source::freeze(connection).await,
        }?)
    }

    pub async fn describe_table(&mut self, name: &SourceName) -> Result<SourceTable> {
        let described = match &mut self.engine {
            SourceEngine::Sqlite(database) => sqlite::source::describe_table(database, name).await,
            SourceEngine::Postgres(database) => postgres::source::describe_table(database, name).await,
            SourceEngine::Mysql(connection) => mysql::source::describe_table(connection, name).await,
        };
        Ok(described.map_err(|error| error.during(format_args!("cannot read {name}")))?)
    }

    /// Where a declared type binds no value, gives the columns at `places` the type that holds all of theirs.
    /// Returns the places of those for which that is not the declared one. Of the others, integers may widen.
    pub async fn settle_types(&mut self, table: &mut SourceTable, places: &[usize]) -> Result<Vec<usize>> {
        let SourceEngine::Sqlite(database) = &mut self.engine else { return Ok(Vec::new()) };
        let differing =
            if places.is_empty() { Vec::new() } else { sqlite::source::settle_types(database, table, places).await? };
        if places.len() < table.columns.len() {
            sqlite::source::widen_integers(database, table).await?;
        }
        Ok(differing)
    }

    pub async fn scan_table(&mut self, table: &SourceTable, sink: &mut dyn RowSink) -> Result<()> {
        let sql = table.query();
        match &mut self.engine {
            SourceEngine::Sqlite(database) => sqlite::scan::scan(database, &sql, &[], sink).await,
            SourceEngine::Postgres(database) => postgres::scan::scan(database, &sql, sink).await,
            SourceEngine::Mysql(connection) => mysql::scan(connection, &sql, &[], sink).await,
        }
    }

    /// The same, with each row as its own database encodes it. Only PostgreSQL gives that.
    pub(super) async fn scan_encoded(&mut self, table: &SourceTable, take: TakeRow<'_>) -> Result<()> {
        let SourceEngine::Postgres(database) = &mut self.engine else { unreachable!("the caller chose by dialect") };
        postgres::scan::scan_encoded(database, &table.query(), take).await
    }

    /// The columns that a statement would return. It is not run.
    pub async fn describe_query(
        &mut self,
        statement: &Statement,
        value_of: ValueOf<'_>,
    ) -> std::result::Result<Schema, DatabaseError> {
        match &mut self.engine {
            SourceEngine::Sqlite(database) | SourceEngine::Postgres(database) => {
                database.describe_query(statement, value_of).await
            }
            SourceEngine::Mysql(connection) => {
                mysql::describe_query(connection, &statement.with_unnumbered_values(value_of).0).await
            }
        }
    }

    pub async fn scan_query(
        &mut self,
        statement: &Statement,
        value_of: ValueOf<'_>,
        sink: &mut dyn RowSink,
    ) -> Result<()> {
        match &mut self.engine {
            SourceEngine::Sqlite(database) => {
                let (sql, parameters) = statement.with_bound_values(value_of);
                sqlite::scan::scan(database, &sql, &parameters, sink).await
            }
            SourceEngine::Postgres(database) => {
                postgres::scan::scan(database, &statement.with_literal_values(value_of), sink).await
            }
            SourceEngine::Mysql(connection) => {
                let (sql, parameters) = statement.with_unnumbered_values(value_of);
                mysql::scan(connection, &sql, &parameters, sink).await
            }
        }
    }

    /// An exact name as this database's SQL.
    pub fn quote_name(&self, name: &str) -> String {
        match self.engine {
            SourceEngine::Mysql(_) => mysql::quote_name(name),
            _ => crate::data::quote_name(name),
        }
    }

    /// Fails if what was read may not be from one moment after all.
    pub async fn close(self) -> Result<()> {
        match self.engine {
            SourceEngine::Sqlite(database) | SourceEngine::Postgres(database) => database.close().await,
            SourceEngine::Mysql(connection) => drop(connection.close().await),
        }
        match self.unlocked {
            Some((file, before)) if stamp_of(&file) != before => {
                Err(StepError::Retryable(format!("sqlite:{} changed while it was being read", file.display())))
            }
            _ => Ok(()),
        }
    }
}

/// A SQLite file on a read-only mount may have to be read with no lock, and then must not change meanwhile.
fn may_be_read_unlocked(file: &Path) -> bool {
    let is_writable = file.parent().is_some_and(|dir| nix::unistd::access(dir, nix::unistd::AccessFlags::W_OK).is_ok());
    !is_writable && !Path::new(&format!("{}-wal", file.display())).exists()
}

fn stamp_of(file: &Path) -> Option<(u64, SystemTime)> {
    let metadata = file.metadata().ok()?;
    Some((metadata.len(), metadata.modified().ok()?))
}
