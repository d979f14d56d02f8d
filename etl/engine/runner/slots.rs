//! Records slots that did not run, as entries of the history.

use super::values_at;
use crate::base::clock;
use crate::db::Result;
use crate::engine::scheduler::MissedSlots;
use crate::ledger::{Missed, Run, RunStatus, Session, Trigger};

pub async fn record_missed(session: &mut Session<'_>, pipeline: &str, slots: &MissedSlots) -> Result<()> {
    let now = clock::now();
    // A range that continues the newest entry extends it, so that a pause on a fast schedule is one entry.
    if let Some(mut run) = session.newest_run(pipeline).await?
        && let Some(earlier) = run.detail.missed
        && earlier.reason == slots.range.reason
        && earlier.last == slots.after
    {
        let count = earlier.count.zip(slots.range.count).map(|(earlier, later)| earlier + later);
        run.detail.missed = Some(Missed { count, ..slots.range });
        run.ended_at = Some(now);
        return session.update_run(&run).await;
    }
    let mut run = Run::new(pipeline, Trigger::Schedule, values_at(&slots.schedule, slots.first), now);
    run.status = RunStatus::Missed;
    run.ended_at = Some(now);
    run.detail.missed = Some(slots.range);
    session.insert_run(&mut run, None).await.map(drop)
}
