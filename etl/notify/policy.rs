//! Decides which summaries are sent under each `notify` mode, and what is owed later.

use chrono::TimeDelta;

use super::throttle::DigestCounts;
use crate::base::clock::{self, Timestamp};
use crate::base::message::{Message, Style, Weight};
use crate::base::text;
use crate::ledger::{PipelineState, Run, RunStatus, Trigger};
use crate::step::pipeline::{CatchUp, Notify, Pipeline};

const CAUGHT_UP_SUMMARIES: usize = 5;

/// The summary, if it is to be sent now.
pub fn after_run(
    pipeline: &Pipeline,
    state: &mut PipelineState,
    run: &Run,
    mut summary: Message,
    now: Timestamp,
) -> Option<Message> {
    let scheduled = run.detail.trigger == Trigger::Schedule;
    // A newcomer should see one summary before they turn into a digest.
    let first = state.last_success.is_none();
    if let Some(tally) = tally(pipeline, state, now).filter(|_| scheduled) {
        *match run.status {
            RunStatus::Ok => &mut tally.ok,
            RunStatus::NoData => &mut tally.no_data,
            _ => &mut tally.failed,
        } += 1;
        tally.rows += run.steps.iter().filter_map(|step| step.report.rows).max().unwrap_or(0);
    }
    let whole_success = run.status.is_good() && run.detail.only.is_none();
    if whole_success && let Some(failures) = state.told.note_success(now) {
        summary.push(
            Weight::Essential,
            Style::Line,
            format!("Recovered after {}", text::count(failures, "failed run")),
        );
        return Some(summary);
    }
    if summary.weight >= Weight::Warning {
        let failed = summary.weight >= Weight::Failure;
        let told = if scheduled { fold(pipeline, state, summary, now) } else { Some(summary) };
        if failed {
            state.told.note_failure(told.is_some());
        }
        return told;
    }
    // Of a long catch-up, the last few speak for those that went well.
    let queued_behind = run.slot().and_then(|slot| pipeline.schedule.slots_after(slot).nth(CAUGHT_UP_SUMMARIES - 1));
    let more_to_come = pipeline.catch_up == CatchUp::All && queued_behind.is_some_and(|slot| slot <= run.started_at);
    let wanted = match pipeline.notify() {
        Notify::Always => !more_to_come,
        Notify::Digest => !scheduled || first,
        Notify::Failures => false,
    };
    wanted.then_some(summary)
}

/// A failure or warning, unless it repeats a recent one on a fast schedule.
pub fn fold(pipeline: &Pipeline, state: &mut PipelineState, message: Message, now: Timestamp) -> Option<Message> {
    if pipeline.schedule.fires_more_than_daily() { state.told.fold(message.scrubbed(), now) } else { Some(message) }
}

/// The counts for today's digest, if the pipeline has one.
pub fn tally<'a>(pipeline: &Pipeline, state: &'a mut PipelineState, now: Timestamp) -> Option<&'a mut DigestCounts> {
    (pipeline.notify() == Notify::Digest)
        .then(|| state.told.tally.get_or_insert(DigestCounts { since: now, ..DigestCounts::default() }))
}

/// What has fallen due with time alone: counts of repeats, the digest, the reminder of a pause.
pub fn take_due(pipeline: &Pipeline, state: &mut PipelineState, now: Timestamp) -> Vec<Message> {
    let mut due = state.told.take_due(now);
    let schedule = &pipeline.schedule;
    if let Some(tally) = state.told.tally.take_if(|tally| schedule.date_of(tally.since) != schedule.date_of(now)) {
        due.push(digest(pipeline, &tally));
    }
    if let Some(paused_at) = state.paused_at
        && (now - state.reminded_at.unwrap_or(paused_at)).abs() >= TimeDelta::days(1)
    {
        state.reminded_at = Some(now);
        let advice =
            format!("Since {}. To run on schedule again: etld unpause {}", clock::readable(paused_at), pipeline.name);
        due.push(Message::alert(format!("⏸ {} is still paused", pipeline.name), advice));
    }
    due
}

fn digest(pipeline: &Pipeline, tally: &DigestCounts) -> Message {
    let counts =
        [(tally.ok, "ok"), (tally.no_data, "with no data"), (tally.failed, "failed"), (tally.missed, "missed")];
    let counts: Vec<String> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{} {what}", text::number(count)))
        .collect();
    let (mark, weight) =
        if tally.failed + tally.missed > 0 { ("⚠️", Weight::Warning) } else { ("✅", Weight::Routine) };
    let counts = if counts.is_empty() { "no scheduled run".to_owned() } else { counts.join(", ") };
    let mut digest = Message::new(
        weight,
        format!("{mark} {} digest · {} · {counts}", pipeline.name, pipeline.schedule.date_of(tally.since)),
    );
    if tally.rows > 0 {
        digest.push(
            Weight::Routine,
            Style::Line,
            format!("{}, counting each run's largest step", text::count(tally.rows, "row")),
        );
    }
    digest
}
