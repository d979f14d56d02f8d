//! Keeps the bad rows that `max_rejects` allows, in the same transaction as the good ones.

use crate::base::{clock, redact, time};
use crate::db::{Database, Result};

pub const TABLE: &str = "_etld_rejects";
const COLUMNS: &str = "target TEXT NOT NULL, serial BIGINT NOT NULL, rejected_at TEXT NOT NULL, place TEXT NOT NULL, \
                       reason TEXT NOT NULL, record TEXT NOT NULL, PRIMARY KEY (target, serial)";
/// The rejects kept for each table, and so the most that one load may have.
pub const MAX_REJECTS: u64 = 100_000;

pub struct Reject {
    /// The input, the line and perhaps the column.
    pub place: String,
    pub reason: String,
    pub record: String,
}

/// One load's rejects.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Rejects {
    pub count: u64,
    /// The place and reason of the first.
    pub first: String,
    /// What SQL calls the table that they are kept in.
    #[serde(skip)]
    table: String,
}

impl Rejects {
    pub async fn keep(&mut self, database: &mut Database, table: &str, reject: Reject) -> Result<()> {
        let [place, reason] = [reject.place, reject.reason].map(|text| redact::scrub(&text).into_owned());
        if self.count == 0 {
            self.table = database.ensure_state_table(TABLE, COLUMNS).await?;
            self.first = format!("{place}: {reason}");
        }
        self.count += 1;
        let sql = format!("INSERT INTO {} VALUES ($1, {} + 1, $2, $3, $4, $5)", self.table, self.last_serial());
        let row = [table.into(), time::rfc3339(clock::now()).into(), place.into(), reason.into(), reject.record.into()];
        database.execute(&sql, &row).await.map(drop)
    }

    /// Drops the table's oldest rejects, if this load took them past the ceiling.
    pub async fn prune(&self, database: &mut Database, table: &str) -> Result<()> {
        if self.count > 0 {
            let sql = format!(
                "DELETE FROM {} WHERE target = $1 AND serial <= {} - {MAX_REJECTS}",
                self.table,
                self.last_serial()
            );
            database.execute(&sql, &[table.into()]).await?;
        }
        Ok(())
    }

    fn last_serial(&self) -> String {
        format!("coalesce((SELECT serial FROM {} WHERE target = $1 ORDER BY serial DESC LIMIT 1), 0)", self.table)
    }
}
