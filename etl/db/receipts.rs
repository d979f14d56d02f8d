//! Proof, inside the user's database, that a part of a run was committed there.
//!
//! A receipt is written in the same transaction as the data. A repeated attempt that finds it
//! does not write again, and a later run that misses it knows that committed data was lost.

use std::sync::OnceLock;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Database, DatabaseError, Result};
use crate::base::clock;
use crate::base::time;
use crate::data::Value;

const TABLE: &str = "_etld_receipts";
const COLUMNS: &str = "run TEXT NOT NULL, part TEXT NOT NULL, pipeline TEXT NOT NULL, run_id BIGINT NOT NULL, \
                       written_at TEXT NOT NULL, detail TEXT NOT NULL, PRIMARY KEY (run, part)";

type Observer = Box<dyn Fn(&Receipt) + Send + Sync>;
static OBSERVER: OnceLock<Observer> = OnceLock::new();

/// Tells `observer` of each receipt that this process commits, or finds committed. A worker sets it, so that
/// the ledger learns of every commit, whichever kind of step makes it.
pub fn observe(observer: impl Fn(&Receipt) + Send + Sync + 'static) {
    let _ = OBSERVER.set(Box::new(observer));
}

/// Deletes the receipts of the runs with these random ids.
pub async fn delete_runs(database: &mut Database, runs: &[String]) -> Result<()> {
    if !runs.is_empty()
        && let Some(table) = database.find_state_table(TABLE).await?
    {
        for run in runs {
            database.execute(&format!("DELETE FROM {table} WHERE run = $1"), &[run.into()]).await?;
        }
    }
    Ok(())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub pipeline: String,
    pub run_id: i64,
    /// The run's random id, which no other ledger can repeat.
    pub run: String,
    /// A step's name, perhaps with more. The receipt that ends a run has a part that is no step's name.
    pub part: String,
}

impl Receipt {
    /// Starts the transaction that will hold this receipt. If an earlier attempt committed it,
    /// starts none and returns the detail that it stored.
    pub async fn begin<T: DeserializeOwned>(&self, database: &mut Database) -> Result<Option<T>> {
        database.begin().await?;
        // A killed attempt may have sent a COMMIT that the server is still carrying out. The lock waits for it.
        database.lock(&format!("{} {}", self.run, self.part)).await?;
        let earlier = self.find(database).await?;
        if earlier.is_some() {
            database.rollback().await?;
        }
        Ok(earlier)
    }

    /// Writes the receipt, with `detail` for a repeated attempt to find, and commits.
    pub async fn commit(&self, database: &mut Database, detail: &(impl Serialize + Sync)) -> Result<()> {
        let detail = serde_json::to_string(detail).map_err(|error| DatabaseError::permanent(error.to_string()))?;
        let table = database.ensure_state_table(TABLE, COLUMNS).await?;
        let row = [
            (&self.run).into(),
            (&self.part).into(),
            (&self.pipeline).into(),
            self.run_id.into(),
            time::rfc3339(clock::now()).into(),
            detail.into(),
        ];
        database.execute(&format!("INSERT INTO {table} VALUES ($1, $2, $3, $4, $5, $6)"), &row).await?;
        database.commit().await?;
        self.tell_observer();
        Ok(())
    }

    /// The detail that was stored with this receipt, if it has been committed.
    pub async fn find<T: DeserializeOwned>(&self, database: &mut Database) -> Result<Option<T>> {
        let Some(table) = database.find_state_table(TABLE).await? else { return Ok(None) };
        let sql = format!("SELECT detail FROM {table} WHERE run = $1 AND part = $2");
        let Value::Text(detail) = database.scalar(&sql, &[(&self.run).into(), (&self.part).into()]).await? else {
            return Ok(None);
        };
        self.tell_observer();
        serde_json::from_str(&detail)
            .map(Some)
            .map_err(|error| DatabaseError::permanent(format!("a receipt is damaged: {error}")))
    }

    /// Deletes this pipeline's receipts from before the run `oldest_id`. Only those whose `run` starts with
    /// `prefix` go, as another project that shares the database numbers its runs on its own.
    pub async fn prune(&self, database: &mut Database, prefix: &str, oldest_id: i64) -> Result<()> {
        if let Some(table) = database.find_state_table(TABLE).await? {
            let sql =
                format!("DELETE FROM {table} WHERE pipeline = $1 AND run_id < $2 AND substr(run, 1, length($3)) = $3");
            database.execute(&sql, &[(&self.pipeline).into(), oldest_id.into(), prefix.into()]).await?;
        }
        Ok(())
    }

    fn tell_observer(&self) {
        if let Some(observer) = OBSERVER.get() {
            observer(self);
        }
    }
}
