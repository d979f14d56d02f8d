//! Decides which summaries are sent under each `notify` mode, and which messages fall due later.

use chrono::TimeDelta;

use super::throttle;
use crate::base::clock::{self, Timestamp};
use crate::base::message::{Message, Severity, Style, Weight};
use crate::base::text;
use crate::ledger::{DigestCounts, PipelineState, Run, RunStatus, StepStatus, Trigger};
use crate::step::pipeline::{CatchUp, Notify, Pipeline};

/// In a long catch-up, the runs that go well send a summary only for this many of the last slots.
const CAUGHT_UP_SUMMARIES: usize = 5;

/// Counts an ended run for the digest and the throttle. Returns what is to be sent now: its summary,
/// unless that is held back, and before it anything that the throttle owes.
pub fn after_run(
    pipeline: &Pipeline,
    state: &mut PipelineState,
    run: &Run,
    mut summary: Message,
    now: Timestamp,
) -> Vec<Message> {
    let is_scheduled = run.detail.trigger == Trigger::Schedule;
    if is_scheduled && let Some(counts) = digest_counts(pipeline, state, now) {
        count_run(counts, run);
    }
    let has_failed_steps = track_failed_steps(state, run);
    // Where each success is sent anyway, each failure after one must be too.
    let damps_flapping = is_scheduled && pipeline.notify() != Notify::Always;
    if run.is_full_success()
        && !has_failed_steps
        && !(damps_flapping && throttle::is_flapping(&state.throttle, now))
        && let Some(recovery) = throttle::recover(&mut state.throttle, now)
    {
        let failed_runs = text::count(recovery.failed_runs, "failed run");
        summary.push(Weight::Essential, Style::Line, format!("Recovered after {failed_runs}"));
        return recovery.owed.into_iter().chain([summary]).map(|message| pipeline.address(message)).collect();
    }
    if summary.is_bad_news() {
        let has_failed = matches!(run.status, RunStatus::Failed | RunStatus::Interrupted);
        // An alarm about a run that failed announces that failure too.
        state.throttle.failure_announced |= has_failed && summary.severity == Severity::Alarm;
        if has_failed {
            throttle::note_failed_run(&mut state.throttle, now);
        }
        if has_failed && damps_flapping && throttle::is_flapping(&state.throttle, now) {
            let note = "It keeps failing and recovering, so the next ✅ waits for an hour with no failure";
            summary.push(Weight::Notable, Style::Line, note);
        }
        let sent =
            if is_scheduled { unless_repeat(pipeline, state, summary, now) } else { vec![pipeline.address(summary)] };
        throttle::note_sent(&mut state.throttle, &sent);
        return sent;
    }
    let is_wanted = match pipeline.notify() {
        Notify::Always => !is_early_in_catch_up(pipeline, run),
        // The first success is sent, so that a new user sees one summary before the digests begin.
        Notify::Digest => !is_scheduled || state.last_success.is_none(),
        Notify::Failures => false,
    };
    if !is_wanted {
        return Vec::new();
    }
    let owed = throttle::forget_failures(&mut state.throttle, now);
    owed.into_iter().chain([summary]).map(|message| pipeline.address(message)).collect()
}

/// A recovery is earned by the steps that failed. One that a later run skips has not recovered, nor has
/// one that worked only for an earlier date. Returns whether any step is still waited for.
fn track_failed_steps(state: &mut PipelineState, run: &Run) -> bool {
    // After a failure under format 1, it could have been any step.
    let suspects = run.steps.iter().filter(|_| state.throttle.failure_announced).map(|step| step.name.clone());
    let mut failed = state.throttle.failed_steps.take().unwrap_or_else(|| suspects.collect());
    if run.detail.only.is_none() {
        // A step that has left the pipeline is no longer waited for.
        failed.retain(|name| run.steps.iter().any(|step| step.name == *name));
    }
    for step in &run.steps {
        match step.status {
            StepStatus::Failed | StepStatus::Interrupted => _ = failed.insert(step.name.clone()),
            StepStatus::Ok | StepStatus::NoData if !state.is_owed_for_later_run(&step.name, run) => {
                _ = failed.remove(&step.name)
            }
            _ => {}
        }
    }
    !state.throttle.failed_steps.insert(failed).is_empty()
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

/// What to send for a failure or warning. Nothing, if it repeats a recent one of a pipeline that runs more than daily.
pub fn unless_repeat(pipeline: &Pipeline, state: &mut PipelineState, message: Message, now: Timestamp) -> Vec<Message> {
    let is_throttled = pipeline.schedule.fires_more_than_daily();
    let to_send =
        if is_throttled { throttle::admit(&mut state.throttle, message.scrubbed(), now) } else { vec![message] };
    to_send.into_iter().map(|message| pipeline.address(message)).collect()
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
    due.into_iter().map(|message| pipeline.address(message)).collect()
}

fn digest(pipeline: &Pipeline, counts: &DigestCounts) -> Message {
    let outcomes =
        [(counts.ok, "ok"), (counts.no_data, "with no data"), (counts.failed, "failed"), (counts.missed, "missed")];
    let outcomes: Vec<String> = outcomes
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{} {what}", text::number(count)))
        .collect();
    let (mark, severity) =
        if counts.failed + counts.missed > 0 { ("⚠️", Severity::Warning) } else { ("✅", Severity::Info) };
    let outcomes = if outcomes.is_empty() { "no scheduled run".to_owned() } else { outcomes.join(", ") };
    let mut digest = Message::new(
        severity,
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
