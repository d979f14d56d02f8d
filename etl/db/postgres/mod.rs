//! Connects to PostgreSQL as psql does, and converts values to and from it.
//!
//! sqlx runs the queries, but does not open the connection. It would force the session to UTC and
//! month-first dates, and the server's own settings cannot be read back after that. It also trusts
//! public roots beside a named one, and has no channel binding. So `login` opens the session, and
//! `relay` lends it to sqlx. The price is that every byte is copied through a local socket, but for
//! the rows that `scan` reads.

pub(super) mod alter;
mod authentication;
pub(super) mod binary;
pub(super) mod catalog;
mod certificate;
mod login;
mod merge;
pub(super) mod mirror;
mod numeric;
mod parameters;
mod pooler;
mod relay;
pub(super) mod scan;
mod skip_unchanged;
pub(super) mod source;
mod tls;
pub(super) mod types;
mod values;
mod verifier;
mod views;
mod wire;
pub(super) mod write;

use std::time::Duration;

use sqlx::{AssertSqlSafe, Executor};

pub use relay::RelayedConnection;
pub use values::{bind, decode, literal};

use super::{DatabaseError, Result};
use parameters::ConnectParameters;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// With this, the server ends the query of a step that was killed. It exists from PostgreSQL 14 on,
/// and a server on Windows refuses it.
const OPTIONAL_SETTING: &str = "SELECT set_config('client_connection_check_interval', '1000', false) \
                                WHERE current_setting('client_connection_check_interval', true) IS NOT NULL";

/// Deferred triggers fire first, so that they still see the settings of the SQL that caused them.
pub const RESTORE_SESSION: &str =
    "SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL role TO DEFAULT; SET LOCAL search_path TO DEFAULT";
pub const EARLIER_READING: &str =
    "SELECT CAST(least($1::text::timestamp, $1::text::timestamp::timestamptz AT TIME ZONE 'UTC') AS TEXT)";

pub async fn connect(url: &str, lock_timeout: Duration) -> Result<RelayedConnection> {
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, start_session(url, lock_timeout)).await;
    connected.unwrap_or_else(|_| Err(DatabaseError::transient("no answer in time")))
}

async fn start_session(url: &str, lock_timeout: Duration) -> Result<RelayedConnection> {
    let parameters = ConnectParameters::read(url)?;
    let mut connection = RelayedConnection::open(&parameters).await?;
    // Before any setting is made, even the name, as such a pool would pass it on to its other clients.
    pooler::refuse_shared_session(&mut connection, &parameters).await?;
    // Results are read from their text, so dates must be written in ISO 8601 and floats with every digit.
    // `ISO` alone leaves the order in which the server reads a date such as 01/02/2026.
    let settings = format!(
        "SET application_name = etld; SET DateStyle = ISO; SET extra_float_digits = 2; SET lock_timeout = {}",
        lock_timeout.as_millis().min(i32::MAX as u128)
    );
    connection.execute(sqlx::raw_sql(AssertSqlSafe(settings))).await?;
    match connection.execute(sqlx::raw_sql(OPTIONAL_SETTING)).await.map_err(DatabaseError::from) {
        Err(error) if error.is_transient() => return Err(error),
        Err(refusal) => tracing::debug!("the server refused an optional setting: {refusal}"),
        Ok(_) => {}
    }
    Ok(connection)
}
