//! The lost-data alarm.
//!
//! Each run ends by looking in the database for the receipt of the run before and those of its own steps,
//! and writing one more. That stands for all that was committed before it, by built-in steps or by the
//! user's own commands. If it cannot be written, the next run looks for the steps' receipts instead.

use std::time::Duration;

use serde::de::IgnoredAny;

use crate::base::{Location, clock, redact};
use crate::db::receipts::{self, Receipt};
use crate::db::{Database, DatabaseError, Result};
use crate::ledger::{KnownReceipt, Run};
use crate::notify::notices;

/// Short, because another pipeline's long load must not hold up this one's summary.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(30);
/// The most receipts that are handed to the next run.
const MAX_RECEIPTS: usize = 100;

/// What a check leaves for the ledger to store.
pub struct Handover {
    /// The receipts for the next run to look for.
    pub receipts: Vec<KnownReceipt>,
    /// The expired runs whose receipts are gone from the database.
    pub deleted_runs: Vec<String>,
}

impl Handover {
    pub fn of(mut receipts: Vec<KnownReceipt>) -> Self {
        // The oldest show a rollback that has happened already, and the newest one that is to come.
        if let Some(excess) = receipts.len().checked_sub(MAX_RECEIPTS) {
            receipts.drain(MAX_RECEIPTS / 2..MAX_RECEIPTS / 2 + excess);
        }
        Self { receipts, deleted_runs: Vec::new() }
    }
}

pub enum ReceiptFinding {
    /// Every receipt is there, or there was none to look for.
    Intact,
    /// The database that the receipt was written to no longer holds it.
    Lost(KnownReceipt),
    /// The config now names another database, and that does not hold the receipt.
    OtherDatabase {
        before: String,
        now: String,
    },
    CheckFailed(DatabaseError),
}

impl ReceiptFinding {
    fn of(missing: Vec<KnownReceipt>, location: &Location) -> Self {
        let now = location.to_string();
        let (lost, elsewhere): (Vec<_>, Vec<_>) = missing.into_iter().partition(|known| known.database == now);
        match (lost.into_iter().next(), elsewhere.into_iter().next()) {
            (Some(oldest), _) => Self::Lost(oldest),
            (None, Some(known)) => Self::OtherDatabase { before: known.database, now },
            (None, None) => Self::Intact,
        }
    }

    /// Records the finding as a warning of the run, and raises the alarm if data was lost.
    pub fn add_to(self, run: &mut Run) {
        let warning = match self {
            Self::Intact => return,
            Self::Lost(receipt) => {
                run.detail.lost_data = true;
                notices::lost_data(&receipt)
            }
            Self::OtherDatabase { before, now } => {
                format!("⚠️ the database is now {now}, which does not hold what earlier runs wrote to {before}")
            }
            // The summary of a failed run most likely names the same cause already.
            Self::CheckFailed(_) if !run.status.is_good() => return,
            Self::CheckFailed(error) => format!(
                "⚠️ could not check that the database still holds earlier runs: {}",
                redact::scrub(&error.to_string())
            ),
        };
        run.detail.warnings.push(warning);
    }
}

/// Looks for the `known` receipts, writes one that ends `run`, and deletes those of the `expired` runs.
pub async fn check(
    location: &Location,
    run: &Run,
    known: &[KnownReceipt],
    expired: Vec<String>,
) -> (ReceiptFinding, Handover) {
    let error = match tokio::time::timeout(TIMEOUT, try_check(location, run, known, expired)).await {
        Ok(Ok(check)) => return check,
        Ok(Err(error)) => error,
        Err(_) => DatabaseError::transient("no answer in time"),
    };
    (ReceiptFinding::CheckFailed(error), Handover::of(known.to_vec()))
}

async fn try_check(
    location: &Location,
    run: &Run,
    known: &[KnownReceipt],
    mut expired: Vec<String>,
) -> Result<(ReceiptFinding, Handover)> {
    // Opening a missing SQLite file would create it, and a pipeline that never uses the database should get none.
    if location.file().is_some_and(|path| !path.exists()) {
        let handover = Handover { receipts: Vec::new(), deleted_runs: expired };
        return Ok((ReceiptFinding::of(known.to_vec(), location), handover));
    }
    let mut database = Database::open(location, LOCK_TIMEOUT).await?;
    let (mut found, mut missing) = (Vec::new(), Vec::new());
    for known in known.iter().cloned() {
        match known.receipt.find::<IgnoredAny>(&mut database).await? {
            Some(_) => found.push(known),
            None => missing.push(known),
        }
    }
    // If etld dies before the ledger stores the new receipt, the old ones are looked for again. So they stay.
    expired.retain(|uid| !found.iter().any(|known| known.receipt.run == *uid));
    // A run that is resumed ends more than once, and each end must stand for what came before it.
    let receipt = run.receipt(&format!("(end {})", uuid::Uuid::new_v4().simple()));
    let handover = match write_receipt(&mut database, &receipt, &expired).await {
        Ok(()) => {
            let written = KnownReceipt { receipt, database: location.to_string(), written_at: clock::now() };
            Handover { receipts: vec![written], deleted_runs: expired }
        }
        Err(error) => {
            tracing::warn!(
                "this run left no receipt, so a loss of what its commands wrote would go unnoticed: {error}"
            );
            Handover::of(found)
        }
    };
    database.close().await;
    Ok((ReceiptFinding::of(missing, location), handover))
}

async fn write_receipt(database: &mut Database, receipt: &Receipt, expired: &[String]) -> Result<()> {
    database.begin().await?;
    receipts::delete_runs(database, expired).await?;
    receipt.commit(database, &()).await
}
