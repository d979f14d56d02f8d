//! Cancelling and pausing. They reach a run's owner, whichever process that is, through the ledger.

use super::Result;
use crate::clock;
use crate::ledger::{Ledger, MissReason, Run};
use crate::runner::slots;

/// Asks the owner of the pipeline's current run to stop it. Returns that run, if there is one.
pub async fn cancel(ledger: &Ledger, pipeline: &str) -> Result<Option<Run>> {
    let mut session = ledger.write().await?;
    let run = session.running().await?.into_iter().find(|run| run.pipeline == pipeline);
    if let Some(run) = &run {
        session.request_cancel(run.id).await?;
    }
    session.commit().await?;
    Ok(run)
}

/// Returns whether that changed anything. Slots that pass during a pause are never caught up.
pub async fn set_paused(ledger: &Ledger, pipeline: &str, paused: bool) -> Result<bool> {
    let mut session = ledger.write().await?;
    let mut state = session.pipeline(pipeline).await?;
    let changes = state.paused_at.is_some() != paused;
    if changes {
        let now = clock::now();
        if !paused {
            slots::miss_until(&mut session, pipeline, &mut state, now, MissReason::Paused).await?;
        }
        (state.paused_at, state.reminded_at) = (paused.then_some(now), None);
        session.save_pipeline(pipeline, &state).await?;
    }
    session.commit().await?;
    Ok(changes)
}
