//! What the ledger knows of the receipts in the user's database: which must be there, and which may go.
//!
//! Receipts are deleted by the random id of their run, once that has left the history. A pipeline's name
//! and a run's number would also match the receipts of another project that shares the database.

use serde::{Deserialize, Deserializer, Serialize};

use super::Session;
use crate::base::clock::Timestamp;
use crate::db::Result;
use crate::db::receipts::Receipt;

/// The most expired runs that wait for a database that is out of reach. Older ones keep their receipts.
const MAX_EXPIRED_RUNS: usize = 10_000;

/// A receipt that was committed, and where.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownReceipt {
    pub receipt: Receipt,
    pub database: String,
    pub written_at: Timestamp,
}

/// Reads a list of receipts, or the single optional one that format 1 stored.
pub(super) fn one_or_many<'de, D: Deserializer<'de>>(stored: D) -> std::result::Result<Vec<KnownReceipt>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Stored {
        Many(Vec<KnownReceipt>),
        One(Option<KnownReceipt>),
    }
    Ok(match Stored::deserialize(stored)? {
        Stored::Many(receipts) => receipts,
        Stored::One(receipt) => receipt.into_iter().collect(),
    })
}

fn expired_runs_note(pipeline: &str) -> String {
    format!("expired runs {pipeline}")
}

impl Session<'_> {
    /// The random ids of the runs that have left the history, and whose receipts are yet to be deleted.
    pub async fn expired_runs(&mut self, pipeline: &str) -> Result<Vec<String>> {
        Ok(self.read_note(&expired_runs_note(pipeline)).await?.unwrap_or_default())
    }

    pub(super) async fn add_expired_runs(&mut self, pipeline: &str, uids: Vec<String>) -> Result<()> {
        if uids.is_empty() {
            return Ok(());
        }
        let mut expired = self.expired_runs(pipeline).await?;
        expired.extend(uids);
        expired.drain(..expired.len().saturating_sub(MAX_EXPIRED_RUNS));
        self.write_note(&expired_runs_note(pipeline), &expired).await
    }

    /// Forgets expired runs whose receipts have been deleted.
    pub async fn forget_expired_runs(&mut self, pipeline: &str, uids: &[String]) -> Result<()> {
        if uids.is_empty() {
            return Ok(());
        }
        let deleted: std::collections::HashSet<&String> = uids.iter().collect();
        let mut expired = self.expired_runs(pipeline).await?;
        expired.retain(|uid| !deleted.contains(uid));
        self.write_note(&expired_runs_note(pipeline), &expired).await
    }
}
