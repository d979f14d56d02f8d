//! Cancelling and pausing. They reach a run's owner, whichever process that is, through the ledger.
//! The caller commits.

use super::Result;
use crate::base::clock;
use crate::engine::runner::slots;
use crate::engine::scheduler;
use crate::ledger::{MissReason, Run, Session};
use crate::notify::notices;

/// Asks the owner of the pipeline's current run to stop it. Returns that run, if there is one.
pub async fn cancel(session: &mut Session<'_>, pipeline: &str) -> Result<Option<Run>> {
    let run = session.running().await?.into_iter().find(|run| run.pipeline == pipeline);
    if let Some(run) = &run {
        session.request_cancel(run.id).await?;
    }
    Ok(run)
}

/// Skips the pipeline's slots from now on. Returns what to tell the user.
pub async fn pause(session: &mut Session<'_>, name: &str) -> Result<String> {
    let mut state = session.pipeline(name).await?;
    if state.paused_at.is_some() {
        return Ok(format!("{name} was already paused"));
    }
    state.paused_at = Some(clock::now());
    state.reminded_at = None;
    session.save_pipeline(name, &state).await?;
    Ok(format!("{name} is paused: its slots are skipped until `etld unpause {name}`"))
}

/// Returns what to tell the user. Slots that passed during the pause are never caught up.
pub async fn unpause(session: &mut Session<'_>, name: &str) -> Result<String> {
    let mut state = session.pipeline(name).await?;
    if state.paused_at.is_none() {
        return Ok(format!("{name} was not paused"));
    }
    let mut answer = format!("{name} runs on schedule again");
    for missed in scheduler::end_pause(&mut state, clock::now()) {
        slots::record_missed(session, name, &missed).await?;
        if missed.range.reason != MissReason::Paused {
            answer += &format!("\nBefore the pause it missed {}", notices::missed(missed.first, &missed.range));
        }
    }
    state.reminded_at = None;
    session.save_pipeline(name, &state).await?;
    Ok(answer)
}
