//! The lost-data alarm.
//!
//! Each run ends by looking in the database for the receipt of the run before, and writing its own.
//! A receipt stands for all that was committed before it, by built-in steps or by the user's own commands.

use std::time::Duration;

use crate::base::{Location, clock, redact};
use crate::db::receipts::Receipt;
use crate::db::{Database, DatabaseError, Result};
use crate::ledger::{KnownReceipt, Run};
use crate::notify::notices;

/// Short, because another pipeline's long load must not hold up this one's summary.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct ReceiptCheck {
    pub finding: ReceiptFinding,
    /// The receipt for the next run to look for.
    pub next_receipt: Option<KnownReceipt>,
}

pub enum ReceiptFinding {
    /// The receipt is there, or there was none to look for.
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
    fn missing(receipt: KnownReceipt, location: &Location) -> Self {
        let now = location.to_string();
        if receipt.database == now {
            Self::Lost(receipt)
        } else {
            Self::OtherDatabase { before: receipt.database, now }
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

/// Looks for the `known` receipt and writes that of `run`. Receipts from before `oldest_run_id` are pruned.
pub async fn check(location: &Location, run: &Run, known: Option<KnownReceipt>, oldest_run_id: i64) -> ReceiptCheck {
    let error = match tokio::time::timeout(TIMEOUT, try_check(location, run, known.clone(), oldest_run_id)).await {
        Ok(Ok(check)) => return check,
        Ok(Err(error)) => error,
        Err(_) => DatabaseError::transient("no answer in time"),
    };
    ReceiptCheck { finding: ReceiptFinding::CheckFailed(error), next_receipt: known }
}

async fn try_check(
    location: &Location,
    run: &Run,
    known: Option<KnownReceipt>,
    oldest_run_id: i64,
) -> Result<ReceiptCheck> {
    // Opening a missing SQLite file would create it, and a pipeline that never uses the database should get none.
    if location.file().is_some_and(|path| !path.exists()) {
        let finding = known.map_or(ReceiptFinding::Intact, |known| ReceiptFinding::missing(known, location));
        return Ok(ReceiptCheck { finding, next_receipt: None });
    }
    let mut database = Database::open(location, LOCK_TIMEOUT).await?;
    let mut check = match known {
        Some(known) if known.receipt.find::<()>(&mut database).await?.is_none() => {
            ReceiptCheck { finding: ReceiptFinding::missing(known, location), next_receipt: None }
        }
        found => ReceiptCheck { finding: ReceiptFinding::Intact, next_receipt: found },
    };
    // If etld dies before the ledger stores the new receipt, the next run looks for the old one. So that is not pruned.
    let keep_from = check.next_receipt.as_ref().map_or(oldest_run_id, |old| old.receipt.run_id.min(oldest_run_id));
    // The receipt of the whole run names no step.
    let receipt = run.receipt("");
    match write_receipt(&mut database, &receipt, keep_from).await {
        Ok(()) => {
            check.next_receipt =
                Some(KnownReceipt { receipt, database: location.to_string(), written_at: clock::now() });
        }
        Err(error) => tracing::warn!("this run left no receipt, so a loss of its data would go unnoticed: {error}"),
    }
    database.close().await;
    Ok(check)
}

/// Does nothing if the receipt is there already, as it is for a resumed run.
async fn write_receipt(database: &mut Database, receipt: &Receipt, keep_from: i64) -> Result<()> {
    if receipt.begin::<()>(database).await?.is_none() {
        receipt.prune(database, keep_from).await?;
        receipt.commit(database, &()).await?;
    }
    Ok(())
}
