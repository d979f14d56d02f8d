//! Refuses a pool that shares one server session among its clients, as PgBouncer does in transaction mode.
//!
//! etld keeps settings, prepared statements and the name by which it is fenced in its session. No pool
//! tells an ordinary client its mode, so this watches which server process answers, and changes nothing.

use std::time::Duration;

use sqlx::{Executor, Row};

use super::parameters::ConnectParameters;
use super::relay::RelayedConnection;
use crate::db::{DatabaseError, Result};

/// An idle pool gives itself away in the first round. A busy one could pass a round by chance.
const ROUNDS: usize = 6;
/// A full pool in session mode keeps the second client waiting.
const SECOND_CLIENT_PATIENCE: Duration = Duration::from_secs(2);

pub async fn refuse_shared_session(connection: &mut RelayedConnection, parameters: &ConnectParameters) -> Result<()> {
    let own = server_pid(connection).await?;
    let is_direct = connection.announced_pid == Some(own);
    if is_direct || keeps_to_itself(connection, own, parameters).await? {
        return Ok(());
    }
    Err(DatabaseError::permanent("it is behind a pool in transaction or statement mode, such as PgBouncer's")
        .with_remedy("connect to PostgreSQL directly, or set pool_mode = session for this database or user"))
}

/// Whether the server process `own` goes on answering this client, and never answers a second one.
async fn keeps_to_itself(connection: &mut RelayedConnection, own: i32, parameters: &ConnectParameters) -> Result<bool> {
    let mut second = patiently(RelayedConnection::open(parameters)).await;
    let mut is_kept = true;
    for _ in 0..ROUNDS {
        let mut other = None;
        if let Some(client) = &mut second {
            other = patiently(server_pid(client)).await;
        }
        if other.is_none() {
            second = None;
        }
        // Twice: a pool that hands out two servers in turn would give each client the same one every round.
        is_kept = other != Some(own) && server_pid(connection).await? == own && server_pid(connection).await? == own;
        if !is_kept {
            break;
        }
    }
    if let Some(client) = second {
        let _ = client.close().await;
    }
    Ok(is_kept)
}

/// `None` if the pool has no room for a second client, which is no fault of the first.
async fn patiently<T>(work: impl Future<Output = Result<T>>) -> Option<T> {
    tokio::time::timeout(SECOND_CLIENT_PATIENCE, work).await.ok()?.ok()
}

async fn server_pid(connection: &mut RelayedConnection) -> Result<i32> {
    let row = connection.fetch_one(sqlx::raw_sql("SELECT pg_backend_pid()::int4")).await?;
    Ok(row.try_get(0)?)
}
