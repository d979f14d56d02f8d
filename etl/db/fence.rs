//! Shuts an attempt out of a PostgreSQL database, for when its replica may be frozen and not dead.
//!
//! An attempt names its connections, and then looks for a marker. Whoever revokes it writes the
//! marker, and then ends the connections of that name. So none of them can commit afterwards.

use std::time::Duration;

use super::receipts::Receipt;
use super::{Database, DatabaseError, Result};
use crate::base::Location;

const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Fence {
    marker: Receipt,
    connection_name: String,
}

impl Fence {
    /// For one attempt at the step that `receipt` is for.
    pub fn new(receipt: &Receipt, attempt: u32) -> Self {
        let marker = Receipt { part: format!("{} revoked {attempt}", receipt.part), ..receipt.clone() };
        let hash = blake3::hash(format!("{} {}", marker.run, marker.part).as_bytes());
        Self { connection_name: format!("etld run {} {}", receipt.run_id, &hash.to_hex()[..16]), marker }
    }

    /// Names the attempt's connection, and fails if the attempt has been revoked.
    pub async fn enter(&self, database: &mut Database) -> Result<()> {
        if database.is_postgres() {
            database
                .execute("SELECT set_config('application_name', $1, false)", &[(&self.connection_name).into()])
                .await?;
            if self.marker.find::<()>(database).await?.is_some() {
                return Err(DatabaseError::permanent("another process has taken this run over"));
            }
        }
        Ok(())
    }

    /// Once this returns, the attempt can commit nothing more.
    pub async fn revoke(&self, location: &Location) -> Result<()> {
        let mut database = Database::open(location, LOCK_TIMEOUT).await?;
        let terminate = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1";
        // A frozen attempt may hold the lock that writing the marker needs, so its connections are ended first too.
        database.execute(terminate, &[(&self.connection_name).into()]).await?;
        if self.marker.begin::<()>(&mut database).await?.is_none() {
            self.marker.commit(&mut database, &()).await?;
        }
        database.execute(terminate, &[(&self.connection_name).into()]).await?;
        database.close().await;
        Ok(())
    }
}
