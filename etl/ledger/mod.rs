//! etld's own database: what is due, what ran, who owns what, and what is still to be said.
//!
//! Writers take turns, on PostgreSQL as on SQLite, so a transaction may read, decide and write.

mod attachments;
mod daemons;
mod inbox;
mod lease;
mod outbox;
mod pipelines;
mod runs;
mod schema;

use std::cell::RefCell;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard};

pub use daemons::DaemonRecord;
pub use lease::{Lease, Resource};
pub use outbox::{OutboxItem, Queue, QueuedItem, SendTrouble};
pub use pipelines::{KnownReceipt, PipelineState};
pub use runs::{MissReason, Missed, Run, RunStatus, StepRecord, StepStatus, Trigger};

use crate::base::Location;
use crate::base::clock::Timestamp;
use crate::data::Value;
use crate::db::{Database, DatabaseError, Result};

const LOCK_PATIENCE: Duration = Duration::from_secs(10);
/// A connection that is cut off gives no error of its own.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

/// Connects on first use, and again after any error.
pub struct Ledger {
    location: Location,
    connection: Mutex<Option<Database>>,
    /// The last failure to connect, and when it came.
    refusal: RefCell<Option<(tokio::time::Instant, DatabaseError)>>,
}

/// The use of the ledger's connection. Hold it only while using it: everything else waits.
pub struct Session<'a> {
    connection: MutexGuard<'a, Option<Database>>,
    in_transaction: bool,
    /// Stays set when a statement fails or is abandoned.
    in_statement: bool,
}

impl Ledger {
    pub fn new(location: Location) -> Self {
        Self { location, connection: Mutex::default(), refusal: RefCell::default() }
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Whether there can be anything to read, so that looking does not make an empty ledger.
    pub fn exists(&self) -> bool {
        self.location.file().is_none_or(std::path::Path::exists)
    }

    pub async fn read(&self) -> Result<Session<'_>> {
        let asked = tokio::time::Instant::now();
        let mut connection = self.connection.lock().await;
        if connection.is_none() {
            // All who waited for one try share its failure. Timeouts in turn would hold up the alert.
            if let Some((_, error)) = self.refusal.borrow().as_ref().filter(|(at, _)| *at > asked) {
                return Err(error.clone());
            }
            let note =
                |error: &DatabaseError| _ = self.refusal.replace(Some((tokio::time::Instant::now(), error.clone())));
            *connection = Some(self.connect().await.inspect_err(note)?);
        }
        Ok(Session { connection, in_transaction: false, in_statement: false })
    }

    async fn connect(&self) -> Result<Database> {
        let mut database = Database::open(&self.location, LOCK_PATIENCE).await?;
        let prepared = in_time(schema::prepare(&mut database)).await;
        prepared.map_err(|error| error.during(format_args!("cannot open {}", self.location)))?;
        Ok(database)
    }

    /// Starts a transaction, which is rolled back unless it is committed.
    pub async fn write(&self) -> Result<Session<'_>> {
        let mut session = self.read().await?;
        session.in_transaction = true;
        session.with(async |database| schema::begin_turn(database).await).await?;
        Ok(session)
    }

    /// Starts a transaction that only the holder of `lease` can commit.
    pub async fn write_under(&self, lease: &Lease) -> Result<Session<'_>> {
        let mut session = self.write().await?;
        lease.confirm(&mut session).await?;
        Ok(session)
    }

    pub async fn close(&self) {
        let database = self.connection.lock().await.take();
        if let Some(database) = database {
            database.close().await;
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
        Ok(self
            .first::<(JsonColumn<T>,)>("SELECT value FROM notes WHERE name = $1", &[name.into()])
            .await?
            .map(|(value,)| value.0))
    }

    pub async fn write_note(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        let sql = "INSERT INTO notes VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = excluded.value";
        self.execute(sql, &[name.into(), json(value)]).await.map(drop)
    }

    pub async fn delete_note(&mut self, name: &str) -> Result<()> {
        self.execute("DELETE FROM notes WHERE name = $1", &[name.into()]).await.map(drop)
    }

    async fn with<T>(&mut self, action: impl AsyncFnOnce(&mut Database) -> Result<T>) -> Result<T> {
        self.in_statement = true;
        let result = in_time(action(self.connection.as_mut().expect("a session is connected"))).await?;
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

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(ANSWER_TIMEOUT, work).await;
    answer.unwrap_or_else(|_| Err(DatabaseError::transient("the ledger's database does not answer")))
}

/// A column that holds JSON.
struct JsonColumn<T>(T);

impl<'de, T: DeserializeOwned> Deserialize<'de> for JsonColumn<T> {
    fn deserialize<D: serde::Deserializer<'de>>(column: D) -> std::result::Result<Self, D::Error> {
        serde_json::from_str(&String::deserialize(column)?).map(Self).map_err(serde::de::Error::custom)
    }
}

fn json(value: &impl Serialize) -> Value {
    serde_json::to_string(value).expect("ledger values have string keys").into()
}

/// An instant as text of a fixed width, which sorts as time does.
fn stamp(instant: Timestamp) -> String {
    instant.to_rfc3339_opts(chrono::SecondsFormat::Millis, true)
}
