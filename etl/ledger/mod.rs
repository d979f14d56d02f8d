//! etld's own database: what is due, what ran, which process owns what, and which messages wait.
//!
//! There is one writer at a time, on PostgreSQL as on SQLite, so a transaction may read, decide and write.

mod attachments;
mod backup;
mod daemons;
mod inbox;
mod lease;
mod outbox;
mod pipelines;
mod postgres_schema;
mod queue;
mod receipts;
mod replacement;
mod reserve;
mod runs;
mod schema;
mod throttle;

use std::cell::{Cell, RefCell};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use attachments::{QueuedAttachment, RunAttachment};
pub use daemons::DaemonRecord;
pub use lease::{Lease, Resource};
pub use outbox::{QueuedItem, SendTrouble};
pub use pipelines::{OwedWork, PipelineState};
pub use postgres_schema::POSTGRES_SCHEMA;
pub use queue::Queue;
pub use receipts::KnownReceipt;
pub use runs::{MissReason, Missed, Run, RunStatus, StepRecord, StepStatus, Trigger};
pub use throttle::{DigestCounts, ThrottleState, ThrottledAlert};

use crate::base::Location;
use crate::base::clock::Timestamp;
use crate::data::Value;
use crate::db::{Database, DatabaseError, Result};

const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that the network has cut off gives no error, so every statement has this limit.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
/// The same for a whole migration on PostgreSQL, which may have to read every row.
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(600);

/// Connects on first use, and again after any error.
pub struct Ledger {
    location: Location,
    connection: Mutex<Option<Database>>,
    /// PostgreSQL leases are renewed on a connection of their own, so that no stuck statement can cost one.
    renewal_connection: Mutex<Option<Database>>,
    last_failure: RefCell<Option<ConnectFailure>>,
    has_connected: Cell<bool>,
    opened_files: RefCell<Option<replacement::OpenedFiles>>,
    replacements: Cell<u32>,
    /// Cancelled when the ledger is found to be another one. Every lease is lost with it.
    replaced: RefCell<CancellationToken>,
}

struct ConnectFailure {
    at: Instant,
    error: DatabaseError,
}

/// Exclusive use of the ledger's connection. Drop it soon: every other task of this process waits for it.
pub struct Session<'a> {
    connection: MutexGuard<'a, Option<Database>>,
    in_transaction: bool,
    /// Stays set when a statement fails or its future is dropped, so that the connection is not used again.
    in_statement: bool,
}

impl Ledger {
    pub fn new(location: Location) -> Self {
        Self {
            location,
            connection: Mutex::default(),
            renewal_connection: Mutex::default(),
            last_failure: RefCell::default(),
            has_connected: Cell::default(),
            opened_files: RefCell::default(),
            replacements: Cell::default(),
            replaced: RefCell::default(),
        }
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// False if the SQLite file is missing. Commands that only read ask first, as connecting would create it.
    pub fn exists(&self) -> bool {
        self.location.file().is_none_or(std::path::Path::exists)
    }

    /// Takes the connection, without starting a transaction.
    pub async fn read(&self) -> Result<Session<'_>> {
        let waiting_since = Instant::now();
        let mut connection = self.connection.lock().await;
        self.notice_replaced_file(&mut connection);
        if connection.is_none() {
            // Tasks that queued behind a failed attempt to connect get its error. If each made an attempt of
            // its own, their timeouts would add up and delay the alert about the ledger.
            if let Some(failure) = &*self.last_failure.borrow()
                && failure.at > waiting_since
            {
                return Err(failure.error.clone());
            }
            let database = self.connect().await.inspect_err(|error| {
                self.last_failure.replace(Some(ConnectFailure { at: Instant::now(), error: error.clone() }));
            })?;
            *connection = Some(database);
        }
        Ok(Session { connection, in_transaction: false, in_statement: false })
    }

    async fn connect(&self) -> Result<Database> {
        self.draw_on_reserve();
        let mut database = Database::open(&self.location, LOCK_TIMEOUT).await?;
        let prepared = self.prepare(&mut database).await;
        prepared.map_err(|error| error.during(format_args!("cannot open {}", self.location)))?;
        self.has_connected.set(true);
        self.opened_files.replace(self.location.file().and_then(replacement::OpenedFiles::at));
        Ok(database)
    }

    /// Sets up a new connection, and migrates the ledger if it is new or in an older format.
    async fn prepare(&self, database: &mut Database) -> Result<()> {
        let check_format = async {
            schema::configure(database).await?;
            if !database.is_postgres() {
                database.batch(reserve::SHORT_LOG).await?;
            }
            schema::is_current(database).await
        };
        if within(ANSWER_TIMEOUT, check_format).await? {
            return Ok(());
        }
        if self.has_connected.get() {
            // It was in the current format before, so this is another one.
            self.note_replacement();
        }
        let migration = schema::migrate(database, &self.location);
        // SQLite has no network to be cut off from, and under any limit a big enough ledger could never be copied.
        if self.location.is_postgres() { within(MIGRATION_TIMEOUT, migration).await } else { migration.await }
    }

    /// Starts a transaction, which is rolled back unless it is committed.
    pub async fn write(&self) -> Result<Session<'_>> {
        let mut session = self.read().await?;
        self.draw_on_reserve();
        session.in_transaction = true;
        session.with(async |database| schema::begin_write(database).await).await?;
        Ok(session)
    }

    /// Starts a transaction that only the holder of `lease` can commit.
    pub async fn write_under(&self, lease: &Lease) -> Result<Session<'_>> {
        let mut session = self.write().await?;
        lease.confirm(&mut session).await?;
        Ok(session)
    }

    pub async fn close(&self) {
        for connection in [&self.connection, &self.renewal_connection] {
            let database = connection.lock().await.take();
            if let Some(database) = database {
                database.close().await;
            }
        }
    }
}

impl Session<'_> {
    pub async fn commit(mut self) -> Result<()> {
        self.with(async |database| database.commit().await).await?;
        self.in_transaction = false;
        Ok(())
    }

    /// A small value that the ledger keeps under a name.
    pub async fn read_note<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        let row: Option<(JsonColumn<T>,)> =
            self.first("SELECT value FROM notes WHERE name = $1", &[name.into()]).await?;
        Ok(row.map(|(value,)| value.0))
    }

    /// For a note that can be done without: one that is missing or damaged starts afresh.
    pub async fn read_note_or_default<T: DeserializeOwned + Default>(&mut self, name: &str) -> Result<T> {
        let note = self.read_note(name).await;
        let note = self.unless_damaged(note)?;
        Ok(note
            .inspect_err(|damage| tracing::warn!("the note `{name}` starts afresh: {damage}"))
            .ok()
            .flatten()
            .unwrap_or_default())
    }

    /// Sorts the errors of work done in this session. The outer one is the database's, and ends the session.
    /// The inner one is about a row that was read: the session goes on, so that work on other rows can.
    pub fn unless_damaged<T>(&self, result: Result<T>) -> Result<Result<T>> {
        if self.in_statement { result.map(Ok) } else { Ok(result) }
    }

    pub async fn write_note(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        let sql = "INSERT INTO notes VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = excluded.value";
        self.execute(sql, &[name.into(), json(value)]).await.map(drop)
    }

    pub async fn delete_note(&mut self, name: &str) -> Result<()> {
        self.execute("DELETE FROM notes WHERE name = $1", &[name.into()]).await.map(drop)
    }

    /// Runs `action` on the connection, under the answer timeout.
    async fn with<T>(&mut self, action: impl AsyncFnOnce(&mut Database) -> Result<T>) -> Result<T> {
        self.in_statement = true;
        let result = within(ANSWER_TIMEOUT, action(self.connection.as_mut().expect("a session is connected"))).await?;
        self.in_statement = false;
        Ok(result)
    }

    async fn execute(&mut self, sql: &str, parameters: &[Value]) -> Result<u64> {
        self.with(async |database| database.execute(sql, parameters).await).await
    }

    /// Reads each row into a tuple, or into a struct with its fields in the columns' order.
    async fn all<T: DeserializeOwned>(&mut self, sql: &str, parameters: &[Value]) -> Result<Vec<T>> {
        let cell = |value| match value {
            Value::Integer(number) => number.into(),
            Value::Text(text) => text.into(),
            _ => serde_json::Value::Null,
        };
        let rows = self.with(async |database| database.query(sql, parameters).await).await?;
        let read = rows.into_iter().map(|row| serde_json::from_value(row.into_iter().map(cell).collect()));
        read.collect::<std::result::Result<_, _>>()
            .map_err(|error| DatabaseError::permanent(format!("a row of the ledger is damaged: {error}")))
    }

    async fn first<T: DeserializeOwned>(&mut self, sql: &str, parameters: &[Value]) -> Result<Option<T>> {
        Ok(self.all(sql, parameters).await?.into_iter().next())
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        // Closing the connection is the one rollback that works whatever state it is in.
        if self.in_transaction || self.in_statement {
            *self.connection = None;
        }
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(limit, work).await;
    answer.unwrap_or_else(|_| Err(DatabaseError::transient("the ledger's database does not answer")))
}

/// A column that holds JSON.
struct JsonColumn<T>(T);

impl<'de, T: DeserializeOwned> Deserialize<'de> for JsonColumn<T> {
    fn deserialize<D: serde::Deserializer<'de>>(column: D) -> std::result::Result<Self, D::Error> {
        serde_json::from_str(&String::deserialize(column)?).map(Self).map_err(serde::de::Error::custom)
    }
}

/// Reads the JSON that the ledger holds for `subject`. If that fails, the error offers the statement `remedy`.
fn parse<T: DeserializeOwned>(
    text: Option<&str>,
    subject: std::fmt::Arguments,
    remedy: std::fmt::Arguments,
) -> Result<T> {
    serde_json::from_str(text.unwrap_or_default()).map_err(|error| {
        DatabaseError::permanent(format!("{subject} is damaged in the ledger: {error}"))
            .with_detail(format!("mend the row, or give it up with: {remedy}"))
    })
}

fn json(value: &impl Serialize) -> Value {
    serde_json::to_string(value).expect("ledger values have string keys").into()
}

/// A timestamp as text of a fixed width, so that SQL can compare and sort it.
fn stamp(instant: Timestamp) -> String {
    instant.to_rfc3339_opts(chrono::SecondsFormat::Millis, true)
}
