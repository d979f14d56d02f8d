//! The lost-data alarm.
//!
//! Each run ends by looking for the receipt of the run before, and leaving its own. That covers
//! whatever was committed before it, by built-in steps or by the user's own commands.

use std::time::Duration;

use crate::base::{Location, clock, redact};
use crate::db::{Database, DatabaseError, Result};
use crate::ledger::{KnownReceipt, Run};
use crate::notify::notices;

/// Another pipeline's long load must not hold up this one's summary.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(30);

/// Returns the receipt for the next run to look for, and any warning for the summary.
pub async fn check(
    location: &Location,
    run: &Run,
    known: Option<KnownReceipt>,
    oldest_id: i64,
) -> (Option<KnownReceipt>, Option<String>) {
    let compared = tokio::time::timeout(TIMEOUT, compare(location, run, known.clone(), oldest_id)).await;
    compared.unwrap_or_else(|_| Err(DatabaseError::transient("no answer in time"))).unwrap_or_else(|error| {
        let warning = format!(
            "⚠️ could not check that the database still holds earlier runs: {}",
            redact::scrub(&error.to_string())
        );
        // A failed run has most likely named the same cause.
        (known, run.status.is_good().then_some(warning))
    })
}

async fn compare(
    location: &Location,
    run: &Run,
    mut known: Option<KnownReceipt>,
    oldest_id: i64,
) -> Result<(Option<KnownReceipt>, Option<String>)> {
    let name = location.to_string();
    let warning = |lost: KnownReceipt| match lost.database == name {
        true => notices::lost_data(&lost),
        false => {
            format!("⚠️ the database is now {name}, which does not hold what earlier runs wrote to {}", lost.database)
        }
    };
    // Pipelines that never use the database get no file for it.
    if location.file().is_some_and(|path| !path.exists()) {
        return Ok((None, known.map(warning)));
    }
    let mut database = Database::open(location, LOCK_PATIENCE).await?;
    let found = match &known {
        Some(known) => known.receipt.find::<()>(&mut database).await?.is_some(),
        None => true,
    };
    let lost = known.take_if(|_| !found);
    let receipt = run.receipt("");
    // Until the ledger knows the new receipt, the old one is still the one that is looked for.
    let keep_from = known.as_ref().map_or(oldest_id, |known| known.receipt.run_id.min(oldest_id));
    let write = async {
        if receipt.begin::<()>(&mut database).await?.is_none() {
            receipt.prune(&mut database, keep_from).await?;
            receipt.commit(&mut database, &()).await?;
        }
        Ok::<_, DatabaseError>(())
    };
    match write.await {
        Ok(()) => known = Some(KnownReceipt { receipt, database: name.clone(), written_at: clock::now() }),
        Err(error) => tracing::warn!("this run left no receipt, so a loss of its data would go unnoticed: {error}"),
    }
    database.close().await;
    Ok((known, lost.map(warning)))
}
