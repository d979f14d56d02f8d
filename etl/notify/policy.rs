//! Decides which summaries are sent under each `notify` mode, and which messages fall due later.

use chrono::TimeDelta;

use super::throttle;
use crate::base::clock::{self, Timestamp};
use crate::base::message::{Message, Style, Weight};
use crate::base::text;
use crate::ledger::{DigestCounts, PipelineState, Run, RunStatus, Trigger};
use crate::step::pipeline::{CatchUp, Notify, Pipeline};

/// In a long catch-up, the runs that go well send a summary only for this many of the last slots.
const CAUGHT_UP_SUMMARIES: usize = 5;

/// Counts an ended run for the digest and the throttle. Returns its summary, if that is to be sent now.
pub fn after_run(
    pipeline: &Pipeline,
    state: &mut PipelineState,
    run: &Run,
    mut summary: Message,
    now: Timestamp,
) -> Option<Message> {
    let is_scheduled = run.detail.trigger == Trigger::Schedule;
    if is_scheduled && let Some(counts) = digest_counts(pipeline, state, now) {
        count_run(counts, run);
    }
    if run.is_full_success()
        && let Some(failures) = throttle::note_success(&mut state.throttle, now)
    {
        summary.push(
            Weight::Essential,
            Style::Line,
            format!("Recovered after {}", text::count(failures, "failed run")),
        );
        return Some(summary);
    }
    if summary.weight >= Weight::Warning {
        let is_failure = summary.weight >= Weight::Failure;
        let sent = if is_scheduled { unless_repeat(pipeline, state, summary, now) } else { Some(summary) };
        if is_failure {
            throttle::note_failure(&mut state.throttle, sent.as_ref());
        }
        return sent;
    }
    let is_wanted = match pipeline.notify() {
        Notify::Always => !is_early_in_catch_up(pipeline, run),
        // The first success is sent, so that a new user sees one summary before the digests begin.
        Notify::Digest => !is_scheduled || state.last_success.is_none(),
        Notify::Failures => false,
    };
    is_wanted.then_some(summary)
}

fn count_run(counts: &mut DigestCounts, run: &Run) {
    match run.status {
        RunStatus::Ok => counts.ok += 1,
        RunStatus::NoData => counts.no_data += 1,
        _ => counts.failed += 1,
    }
    counts.rows += run.steps.iter().filter_map(|step| step.report.rows).max().unwrap_or(0);
}

/// Whether `CAUGHT_UP_SUMMARIES` later slots were already due when the run started.
fn is_early_in_catch_up(pipeline: &Pipeline, run: &Run) -> bool {
    let later_slot = run.slot().and_then(|slot| pipeline.schedule.slots_after(slot).nth(CAUGHT_UP_SUMMARIES - 1));
    pipeline.catch_up == CatchUp::All && later_slot.is_some_and(|slot| slot <= run.started_at)
}

/// Returns a failure or warning, unless it repeats a recent one of a pipeline that runs more than daily.
pub fn unless_repeat(
    pipeline: &Pipeline,
    state: &mut PipelineState,
    message: Message,
    now: Timestamp,
) -> Option<Message> {
    if pipeline.schedule.fires_more_than_daily() {
        throttle::admit(&mut state.throttle, message.scrubbed(), now)
    } else {
        Some(message)
    }
}

/// The counts for today's digest, if the pipeline has one.
pub fn digest_counts<'a>(
    pipeline: &Pipeline,
    state: &'a mut PipelineState,
    now: Timestamp,
) -> Option<&'a mut DigestCounts> {
    if pipeline.notify() != Notify::Digest {
        return None;
    }
    Some(state.throttle.digest.get_or_insert(DigestCounts { since: now, ..DigestCounts::default() }))
}

/// What has fallen due with time alone: counts of repeats, the digest, the reminder of a pause.
pub fn take_due(pipeline: &Pipeline, state: &mut PipelineState, now: Timestamp) -> Vec<Message> {
    let mut due = throttle::take_due(&mut state.throttle, now);
    let schedule = &pipeline.schedule;
    if let Some(counts) =
        state.throttle.digest.take_if(|counts| schedule.date_of(counts.since) != schedule.date_of(now))
    {
        due.push(digest(pipeline, &counts));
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

fn digest(pipeline: &Pipeline, counts: &DigestCounts) -> Message {
    let outcomes =
        [(counts.ok, "ok"), (counts.no_data, "with no data"), (counts.failed, "failed"), (counts.missed, "missed")];
    let outcomes: Vec<String> = outcomes
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{} {what}", text::number(count)))
        .collect();
    let (mark, weight) =
        if counts.failed + counts.missed > 0 { ("⚠️", Weight::Warning) } else { ("✅", Weight::Routine) };
    let outcomes = if outcomes.is_empty() { "no scheduled run".to_owned() } else { outcomes.join(", ") };
    let mut digest = Message::new(
        weight,
        format!("{mark} {} digest · {} · {outcomes}", pipeline.name, pipeline.schedule.date_of(counts.since)),
    );
    if counts.rows > 0 {
        digest.push(
            Weight::Routine,
            Style::Line,
            format!("{}, counting each run's largest step", text::count(counts.rows, "row")),
        );
    }
    digest
}
