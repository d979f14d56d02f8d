//! Cancelling and pausing. They reach a run's owner, whichever process that is, through the ledger.
//! The caller commits.

use super::Result;
use crate::base::clock;
use crate::engine::runner::slots;
use crate::ledger::{MissReason, Run, Session};

/// Asks the owner of the pipeline's current run to stop it. Returns that run, if there is one.
pub async fn cancel(session: &mut Session<'_>, pipeline: &str) -> Result<Option<Run>> {
    let run = session.running().await?.into_iter().find(|run| run.pipeline == pipeline);
    if let Some(run) = &run {
        session.request_cancel(run.id).await?;
    }
    Ok(run)
}

/// Returns what to tell the user. Slots that pass during a pause are never caught up.
pub async fn set_paused(session: &mut Session<'_>, name: &str, paused: bool) -> Result<String> {
    let mut state = session.pipeline(name).await?;
    if state.paused_at.is_some() == paused {
        return Ok(format!("{name} was {} paused", if paused { "already" } else { "not" }));
    }
    let now = clock::now();
    let mut earlier = String::new();
    if let Some(paused_at) = state.paused_at {
        if let Some((first, missed)) = slots::miss_until(session, name, &mut state, paused_at, MissReason::Down).await?
        {
            earlier = format!("\nBefore the pause it missed {}", crate::notify::notices::missed(first, &missed));
        }
        slots::miss_until(session, name, &mut state, now, MissReason::Paused).await?;
    }
    (state.paused_at, state.reminded_at) = (paused.then_some(now), None);
    session.save_pipeline(name, &state).await?;
    Ok(if paused {
        format!("{name} is paused: its slots are skipped until `etld unpause {name}`")
    } else {
        format!("{name} runs on schedule again{earlier}")
    })
}
