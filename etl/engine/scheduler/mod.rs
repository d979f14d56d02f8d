//! Decides what one pipeline's schedule calls for now: which slots were missed, which run starts,
//! and when to look again. It has no clock, ledger or log; `daemon::pass` acts on the answer.
//!
//! A pipeline's state says up to which instant its slots are accounted for. A decision moves
//! that instant on only over slots that are either recorded as missed or claimed by the run that starts.

#[cfg(test)]
mod tests;

use chrono::TimeDelta;

use crate::base::clock::Timestamp;
use crate::base::schedule::Schedule;
use crate::ledger::{MissReason, Missed, PipelineState};
use crate::step::pipeline::{CatchUp, Pipeline};

/// `catch_up = "all"` runs at most this many, so that catching up on a fast schedule comes to an end.
const MOST_CAUGHT_UP: usize = 100;
/// Under `catch_up = "none"`, a slot still runs when it is noticed this late.
const ON_TIME: TimeDelta = TimeDelta::seconds(60);
/// How soon a pipeline that another process owns is looked at again, as the end of its run gives no sign.
const LOOK_AGAIN: TimeDelta = TimeDelta::milliseconds(500);

/// What is known of the moment, besides the pipeline's stored state.
pub struct Facts {
    pub now: Timestamp,
    /// When the config was read. A new or edited schedule begins then.
    pub config_read_at: Timestamp,
    pub ownership: Ownership,
    /// The pipeline's run that the ledger holds as running.
    pub open_run: Option<OpenRun>,
}

/// How this daemon stands to the pipeline's lease.
#[derive(Clone, Copy, PartialEq)]
pub enum Ownership {
    /// It has just taken the lease, so it may start a run. An open run was abandoned, and is being recovered.
    Acquired,
    /// It holds the lease for a run that is going.
    RunningHere,
    /// Another process holds the lease, or this one did not ask: nothing seemed due, or too many runs are going.
    NotHeld,
}

#[derive(Clone, Copy)]
pub struct OpenRun {
    pub id: i64,
    pub started_at: Timestamp,
}

pub struct Decision {
    /// To be recorded as missed, oldest first.
    pub missed: Vec<MissedSlots>,
    pub start: Option<RunToStart>,
    /// The new value of [`PipelineState::accounted`].
    pub accounted: Option<(Schedule, Timestamp)>,
    pub overlap: Option<Overlap>,
    pub wakeup: Wakeup,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunToStart {
    Slot(Timestamp),
    /// For `run_on_first_start`.
    FirstStart,
    /// The run with this id, which ended as interrupted when etld was asked to stop, and is to go on.
    Unfinished(i64),
}

/// A slot that has come due while an earlier run is still going, and waits for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overlap {
    pub run_id: i64,
    pub slot: Timestamp,
    /// Whether the user is still to be told.
    pub is_news: bool,
}

/// When the pipeline next needs a decision.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wakeup {
    pub at: Option<Timestamp>,
    /// The slot that is to start next, which `health` watches. None while a run or a pause is in its way.
    pub slot: Option<Timestamp>,
}

/// A range of slots that did not run.
pub struct MissedSlots {
    pub schedule: Schedule,
    /// Up to when the slots before them were accounted for.
    pub after: Timestamp,
    pub first: Timestamp,
    pub range: Missed,
}

pub fn decide(pipeline: &Pipeline, state: &PipelineState, facts: &Facts) -> Decision {
    let may_start = facts.ownership == Ownership::Acquired && facts.open_run.is_none();
    let is_paused = state.paused_at.is_some();
    let is_first_start = state.accounted.is_none() && pipeline.run_on_first_start && !is_paused;
    if is_first_start && !may_start {
        // Once `accounted` is set, no daemon takes this for a first start. So it stays unset until one can make the run.
        let wakeup = Wakeup { at: Some(facts.now + LOOK_AGAIN), slot: None };
        return Decision { missed: Vec::new(), start: None, accounted: None, overlap: None, wakeup };
    }

    let reason = miss_reason(state, facts);
    let mut slots = adopt_schedule(&pipeline.schedule, state, facts.config_read_at, reason);
    let skips_slots = is_paused || (facts.open_run.is_some() && pipeline.catch_up == CatchUp::None);
    let due = if skips_slots { None } else { oldest_to_run(pipeline, slots.accounted_until, facts.now) };
    slots.miss_until(due.map_or(facts.now, |slot| slot - TimeDelta::seconds(1)), reason);

    let start = match (state.unfinished, due) {
        _ if !may_start => None,
        (Some(id), _) => Some(RunToStart::Unfinished(id)),
        (None, Some(slot)) => Some(RunToStart::Slot(slot)),
        (None, None) => is_first_start.then_some(RunToStart::FirstStart),
    };
    if let Some(RunToStart::Slot(slot)) = start {
        slots.accounted_until = slot;
    }
    Decision {
        overlap: due.and_then(|slot| overlap(&pipeline.schedule, state, facts, slot)),
        wakeup: wakeup(&slots, state, facts, start),
        start,
        accounted: Some((slots.schedule, slots.accounted_until)),
        missed: slots.missed,
    }
}

/// Accounts for a pause that ends at `now`, and returns the slots that were missed before and during it.
pub fn end_pause(state: &mut PipelineState, now: Timestamp) -> Vec<MissedSlots> {
    let Some(paused_at) = state.paused_at.take() else { return Vec::new() };
    let Some(mut slots) = SlotAccount::of(state) else { return Vec::new() };
    slots.miss_until(paused_at, MissReason::Down);
    slots.miss_until(now, MissReason::Paused);
    state.accounted = Some((slots.schedule, slots.accounted_until));
    slots.missed
}

/// Whether a decision at `now` could start a run, so that the pipeline's lease is worth taking first.
pub fn may_have_work(pipeline: &Pipeline, state: &PipelineState, now: Timestamp) -> bool {
    match SlotAccount::of(state) {
        _ if state.paused_at.is_some() => false,
        Some(slots) => {
            state.unfinished.is_some() || slots.schedule.after(slots.accounted_until).is_some_and(|slot| slot <= now)
        }
        None => pipeline.run_on_first_start,
    }
}

/// A schedule's slots, as a decision accounts for them.
struct SlotAccount {
    schedule: Schedule,
    accounted_until: Timestamp,
    missed: Vec<MissedSlots>,
}

impl SlotAccount {
    fn of(state: &PipelineState) -> Option<Self> {
        let (schedule, stored) = state.accounted.clone()?;
        let accounted_until = schedule.under_current_rules(stored);
        Some(Self { schedule, accounted_until, missed: Vec::new() })
    }

    /// Counts the slots that are not accounted for, up to and including `until`, as missed.
    fn miss_until(&mut self, until: Timestamp, reason: MissReason) {
        if let Some(first) = self.schedule.after(self.accounted_until)
            && let Some(last) = self.schedule.at_or_before(until)
            && first <= last
        {
            let range = Missed { last, count: self.schedule.count(first, last), reason };
            self.missed.push(MissedSlots {
                schedule: self.schedule.clone(),
                after: self.accounted_until,
                first,
                range,
            });
            self.accounted_until = last;
        }
    }
}

/// The account under today's schedule. What an earlier schedule still owed is missed, for `reason`.
fn adopt_schedule(
    schedule: &Schedule,
    state: &PipelineState,
    config_read_at: Timestamp,
    reason: MissReason,
) -> SlotAccount {
    let Some(mut slots) = SlotAccount::of(state) else {
        return SlotAccount { schedule: schedule.clone(), accounted_until: config_read_at, missed: Vec::new() };
    };
    if let Some(paused_at) = state.paused_at {
        // The pause is no excuse for the slots before it.
        slots.miss_until(paused_at, MissReason::Down);
    }
    if slots.schedule != *schedule {
        slots.miss_until(config_read_at, reason);
        slots.schedule = schedule.clone();
        slots.accounted_until = slots.accounted_until.max(config_read_at);
    }
    slots
}

fn miss_reason(state: &PipelineState, facts: &Facts) -> MissReason {
    let is_running = match facts.ownership {
        Ownership::RunningHere => true,
        Ownership::NotHeld => facts.open_run.is_some(),
        Ownership::Acquired => false,
    };
    if state.paused_at.is_some() {
        MissReason::Paused
    } else if is_running || state.blocked_by.is_some() {
        MissReason::Overlap
    } else {
        MissReason::Down
    }
}

/// The oldest slot after `accounted_until` that `catch_up` still wants run.
fn oldest_to_run(pipeline: &Pipeline, accounted_until: Timestamp, now: Timestamp) -> Option<Timestamp> {
    let schedule = &pipeline.schedule;
    let newest_first = std::iter::successors(schedule.at_or_before(now), |slot| schedule.before(*slot));
    let mut due = newest_first.take_while(|slot| *slot > accounted_until);
    match pipeline.catch_up {
        CatchUp::Latest => due.next(),
        CatchUp::All => due.take(MOST_CAUGHT_UP).last(),
        CatchUp::None => due.next().filter(|slot| now - *slot <= ON_TIME),
    }
}

fn overlap(schedule: &Schedule, state: &PipelineState, facts: &Facts, slot: Timestamp) -> Option<Overlap> {
    let run = facts.open_run?;
    // Slots that were all due before the run began are a catch-up waiting its turn, not an overlap.
    if schedule.at_or_before(facts.now)? <= run.started_at {
        return None;
    }
    // A run that is being recovered was not slow: etld was down, and the restart's notice says so.
    let is_news = state.blocked_by != Some(run.id) && facts.ownership != Ownership::Acquired;
    Some(Overlap { run_id: run.id, slot, is_news })
}

fn wakeup(slots: &SlotAccount, state: &PipelineState, facts: &Facts, start: Option<RunToStart>) -> Wakeup {
    let runs_here = match facts.ownership {
        Ownership::RunningHere => true,
        Ownership::Acquired => start.is_some() || facts.open_run.is_some(),
        Ownership::NotHeld => false,
    };
    let next_slot = slots.schedule.after(slots.accounted_until);
    let at = match next_slot {
        // The end of this daemon's own run wakes it for the slot that waits.
        Some(waiting) if waiting <= facts.now && runs_here => slots.schedule.after(facts.now),
        Some(waiting) if waiting <= facts.now => Some(facts.now + LOOK_AGAIN),
        coming => coming,
    };
    let is_obstructed = runs_here || facts.open_run.is_some() || state.paused_at.is_some();
    Wakeup { at, slot: if is_obstructed { None } else { next_slot } }
}
