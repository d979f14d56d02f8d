//! Accounts for slots: which to run, and which to record as missed.

use chrono::TimeDelta;

use super::values_at;
use crate::base::clock::{self, Timestamp};
use crate::base::schedule::Schedule;
use crate::db::Result;
use crate::ledger::{MissReason, Missed, PipelineState, Run, RunStatus, Session, Trigger};
use crate::step::pipeline::CatchUp;

/// `catch_up = "all"` runs at most this many, so that a long stop on a fast schedule ends.
const MOST_CAUGHT_UP: usize = 100;
/// Under `catch_up = "none"`, a slot still runs when it is noticed this late.
const ON_TIME: TimeDelta = TimeDelta::seconds(60);

/// The oldest slot after `accounted` that is still to run at `now`. Those before it are missed.
pub fn to_run(schedule: &Schedule, catch_up: CatchUp, accounted: Timestamp, now: Timestamp) -> Option<Timestamp> {
    let newest_first = std::iter::successors(schedule.at_or_before(now), |slot| schedule.before(*slot));
    let mut due = newest_first.take_while(|slot| *slot > accounted);
    match catch_up {
        CatchUp::Latest => due.next(),
        CatchUp::All => due.take(MOST_CAUGHT_UP).last(),
        CatchUp::None => due.next().filter(|slot| now - *slot <= ON_TIME),
    }
}

/// Records the slots that are not accounted for, up to and with `until`, as missed.
/// Returns the first of them and their range.
pub async fn miss_until(
    session: &mut Session<'_>,
    name: &str,
    state: &mut PipelineState,
    until: Timestamp,
    reason: MissReason,
) -> Result<Option<(Timestamp, Missed)>> {
    let Some((schedule, accounted)) = &mut state.accounted else { return Ok(None) };
    let Some((first, last)) =
        schedule.after(*accounted).zip(schedule.at_or_before(until)).filter(|(first, last)| first <= last)
    else {
        return Ok(None);
    };
    let missed = Missed { last, count: schedule.count(first, last), reason };
    let now = clock::now();
    match session.newest_run(name).await? {
        // A range grows in place, so that a pause on a fast schedule is one row.
        Some(mut run)
            if let Some(earlier) =
                run.detail.missed.filter(|earlier| earlier.reason == reason && earlier.last == *accounted) =>
        {
            run.detail.missed = Some(Missed { count: earlier.count.zip(missed.count).map(|(a, b)| a + b), ..missed });
            run.ended_at = Some(now);
            session.update_run(&run).await?;
        }
        _ => {
            let mut run = Run::new(name, Trigger::Schedule, values_at(schedule, first), now);
            (run.status, run.ended_at, run.detail.missed) = (RunStatus::Missed, Some(now), Some(missed));
            session.insert_run(&mut run, None).await?;
        }
    }
    *accounted = last;
    Ok(Some((first, missed)))
}
