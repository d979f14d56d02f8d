//! The ledger's tables. Each migration runs once, in order, and is never changed once released.
//!
//! A ledger's format is the number of migrations that it has had.

use super::backup;
use super::postgres_schema::{self, POSTGRES_SCHEMA};
use crate::base::Location;
use crate::data::TableName;
use crate::db::{Database, DatabaseError, Result};

const MIGRATIONS: [&str; 2] = [CREATE_TABLES, FLAG_ALARMS_AND_FAILURES];

/// `{id}` and `{bytes}` stand for the two types that the databases spell differently.
const CREATE_TABLES: &str = "
    CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE pipelines (name TEXT PRIMARY KEY, state TEXT NOT NULL);
    CREATE TABLE daemons (name TEXT PRIMARY KEY, state TEXT NOT NULL);
    CREATE TABLE leases (name TEXT PRIMARY KEY, epoch BIGINT NOT NULL, expires_ms BIGINT NOT NULL);
    CREATE TABLE runs (
        id {id},
        pipeline TEXT NOT NULL,
        claim TEXT,
        status TEXT NOT NULL,
        started_at TEXT NOT NULL,
        ended_at TEXT,
        detail TEXT NOT NULL,
        definition TEXT,
        UNIQUE (pipeline, claim)
    );
    CREATE INDEX runs_by_pipeline ON runs (pipeline, id);
    CREATE INDEX runs_going ON runs (id) WHERE status = 'running';
    CREATE INDEX runs_with_output ON runs (pipeline, id) WHERE definition IS NOT NULL;
    CREATE TABLE steps (
        run_id BIGINT NOT NULL REFERENCES runs ON DELETE CASCADE,
        position BIGINT NOT NULL,
        name TEXT NOT NULL,
        record TEXT NOT NULL,
        output TEXT,
        PRIMARY KEY (run_id, name)
    );
    CREATE TABLE requests (
        run_id BIGINT NOT NULL REFERENCES runs ON DELETE CASCADE,
        action TEXT NOT NULL,
        PRIMARY KEY (run_id, action)
    );
    CREATE TABLE outbox (id {id}, lane TEXT NOT NULL, queued_at TEXT NOT NULL, letter TEXT NOT NULL);
    CREATE TABLE attachments (
        id {id},
        run_id BIGINT REFERENCES runs ON DELETE CASCADE,
        lane TEXT,
        queued_at TEXT,
        label TEXT NOT NULL,
        content {bytes} NOT NULL
    );
    CREATE TABLE inbox (id {id}, lane TEXT NOT NULL, key TEXT NOT NULL UNIQUE, content TEXT);
    CREATE INDEX inbox_waiting ON inbox (id) WHERE content IS NOT NULL;
    INSERT INTO notes VALUES ('new', 'true');
";

/// Format 1 marked a lost-data alarm by a warning that starts with 🚨, and a throttled failure by a
/// fingerprint that starts with `!`. Both become fields, and a waiting message whose subject starts
/// with 🚨 gets the severity of an alarm. A file now names its step, which may have its own channels.
///
/// No pattern can match inside a JSON string, where every quote has a backslash before it.
const FLAG_ALARMS_AND_FAILURES: &str = r#"
    UPDATE runs SET detail = replace(detail, '"warnings":[', '"lost_data":true,"warnings":[')
        WHERE detail LIKE '%"warnings":["🚨%' OR detail LIKE '%"warnings":[%,"🚨%';
    UPDATE pipelines SET state = replace(state, '{"fingerprint":"!', '{"is_failure":true,"fingerprint":"');
    UPDATE outbox SET letter = replace(letter, '"weight":"warning","subject":"🚨', '"weight":"alarm","subject":"🚨');
    UPDATE outbox SET letter = replace(letter, '"weight":"failure","subject":"🚨', '"weight":"alarm","subject":"🚨');
    ALTER TABLE attachments ADD COLUMN step TEXT;
"#;

/// The timeout takes the write lock away from a process that froze inside a transaction.
const POSTGRES_SESSION: &str = "SET idle_in_transaction_session_timeout = '8s'";
/// A private message that has left the inbox must not stay readable in SQLite's free pages.
const SQLITE_SESSION: &str = "PRAGMA secure_delete = ON";

/// Applies the settings that every connection to the ledger needs.
pub async fn configure(database: &mut Database) -> Result<()> {
    if database.is_postgres() {
        database.batch(&format!("SET search_path = {POSTGRES_SCHEMA}; {POSTGRES_SESSION}")).await
    } else {
        database.batch(SQLITE_SESSION).await
    }
}

/// Starts a transaction that holds the ledger's one write lock.
pub async fn begin_write(database: &mut Database) -> Result<()> {
    database.begin().await?;
    database.lock("ledger").await
}

pub async fn is_current(database: &mut Database) -> Result<bool> {
    Ok(stored_format(database).await? == MIGRATIONS.len())
}

/// Brings the ledger to the current format in one transaction. An existing SQLite ledger is copied first.
pub async fn migrate(database: &mut Database, location: &Location) -> Result<()> {
    begin_write(database).await?;
    if database.is_postgres() {
        // This reads the catalog, which also makes the session see tables that were made while it waited.
        postgres_schema::create(database).await?;
    }
    // Read under the lock: another process may have migrated while this one waited for it.
    let mut format = stored_format(database).await?;
    if format == MIGRATIONS.len() {
        return database.rollback().await;
    }
    if format == 0 && database.is_postgres() {
        postgres_schema::move_from_old_schema(database, &in_dialect(CREATE_TABLES, database)).await?;
        format = stored_format(database).await?;
    }
    let copy = match location.file() {
        Some(path) if format > 0 => Some(backup::copy_before_migration(path, format).await?),
        _ => None,
    };
    apply_migrations(database, format).await?;
    database.commit().await?;
    if format > 0 {
        let kept = copy.map(|copy| format!("; {} is a copy of it from before", copy.display())).unwrap_or_default();
        tracing::info!("migrated the ledger from format {format} to {}{kept}", MIGRATIONS.len());
    }
    Ok(())
}

async fn apply_migrations(database: &mut Database, from_format: usize) -> Result<()> {
    database.ensure_table("migrations", "version BIGINT PRIMARY KEY").await?;
    for (format, migration) in (1i64..).zip(MIGRATIONS).skip(from_format) {
        database.batch(&in_dialect(migration, database)).await?;
        database.execute("INSERT INTO migrations VALUES ($1)", &[format.into()]).await?;
    }
    Ok(())
}

fn in_dialect(migration: &str, database: &Database) -> String {
    let (id_type, bytes_type) = if database.is_postgres() {
        ("BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY", "BYTEA")
    } else {
        ("INTEGER PRIMARY KEY AUTOINCREMENT", "BLOB")
    };
    migration.replace("{id}", id_type).replace("{bytes}", bytes_type)
}

/// 0 for a ledger that has no tables yet. A format that this release does not know is an error.
async fn stored_format(database: &mut Database) -> Result<usize> {
    if !database.has_table(&TableName::parse("migrations")).await? {
        return Ok(0);
    }
    let format = database.scalar("SELECT max(version) FROM migrations", &[]).await?.as_integer().unwrap_or(0) as usize;
    if format > MIGRATIONS.len() {
        return Err(DatabaseError::permanent(format!("a newer etld wrote it (format {format}); upgrade etld")));
    }
    Ok(format)
}
