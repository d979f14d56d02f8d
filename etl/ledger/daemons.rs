//! What each daemon last said about itself.

use serde::{Deserialize, Serialize};

use super::{Ledger, Session, json};
use crate::base::clock::Timestamp;
use crate::base::os::machine;
use crate::db::Result;

/// A daemon removes its record when it stops cleanly. So a record whose lease is free means a crash.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DaemonRecord {
    pub started_at: Timestamp,
    pub alive_at: Timestamp,
    /// Unclean stops in quick succession before this start.
    pub crashes: u32,
    pub problems: Vec<String>,
    /// The earliest slot that it has to start, and of which pipeline.
    pub next_due: Option<(Timestamp, String)>,
}

impl Ledger {
    /// A SQLite ledger has one daemon. PostgreSQL has any number, each under a name of its own.
    pub fn new_daemon_name(&self) -> String {
        if self.location.is_postgres() {
            format!("{}:{:08x}", machine::hostname(), fastrand::u32(..))
        } else {
            "main".to_owned()
        }
    }

    /// Whether the daemon called `name` is, or was, on this host.
    pub fn is_local_daemon(&self, name: &str) -> bool {
        name.rsplit_once(':').is_none_or(|(host, _)| host == machine::hostname())
    }
}

impl Session<'_> {
    /// A damaged record is left out. A daemon that lives soon writes its own again.
    pub async fn daemons(&mut self) -> Result<Vec<(String, DaemonRecord)>> {
        let rows: Vec<(String, Option<String>)> = self.all("SELECT name, state FROM daemons", &[]).await?;
        Ok(rows.into_iter().filter_map(|(name, record)| Some((name, serde_json::from_str(&record?).ok()?))).collect())
    }

    pub async fn save_daemon(&mut self, name: &str, record: &DaemonRecord) -> Result<()> {
        let sql = "INSERT INTO daemons VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET state = excluded.state";
        self.execute(sql, &[name.into(), json(record)]).await.map(drop)
    }

    /// Removes the daemon's record and its lease. Returns whether the record was still there.
    pub async fn remove_daemon(&mut self, name: &str) -> Result<bool> {
        self.execute("DELETE FROM leases WHERE name = 'daemon-' || $1", &[name.into()]).await?;
        Ok(self.execute("DELETE FROM daemons WHERE name = $1", &[name.into()]).await? > 0)
    }
}
