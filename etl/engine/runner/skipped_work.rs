//! Keeps account of the work that a gate, a step with `on_no_data = "stop"`, has skipped.
//!
//! Such a run ends well, and its pipeline counts as alive. But a step that it skipped keeps its own
//! `last_success`, and one that an earlier run left unfinished is named until it has succeeded.

use std::collections::BTreeMap;

use crate::base::clock::Timestamp;
use crate::db::Result;
use crate::ledger::{OwedWork, PipelineState, Run, Session, StepStatus, Trigger};
use crate::step::pipeline::{OnNoData, Pipeline};

/// Holds back each step that needs one which is held back, so that a step that is new or renamed
/// while its gate is closed misses nothing either.
pub fn hold_back_dependents(held_back: &mut BTreeMap<String, Option<Timestamp>>, pipeline: &Pipeline) {
    for step in &pipeline.steps {
        let of_needs = step.needs.iter().filter_map(|need| held_back.get(&pipeline.steps[*need].name).copied());
        if let Some(earliest) = of_needs.min() {
            held_back.entry(step.name.clone()).or_insert(earliest);
        }
    }
}

/// Moves `last_success` up to the slot of a whole run that ended well, for all but the steps that it skipped.
pub fn advance_last_success(state: &mut PipelineState, pipeline: &Pipeline, run: &Run, now: Timestamp) {
    if !run.is_full_success() {
        return;
    }
    hold_back_dependents(&mut state.held_back, pipeline);
    let reached = Some(run.detail.values.slot.min(now));
    let last_success = state.last_success.max(reached);
    let mut held_back = BTreeMap::new();
    for (definition, step) in pipeline.steps.iter().zip(&run.steps) {
        let before = state.last_success_of(&step.name);
        // A closed gate is held back too: it must judge the same window as the steps that it lets through.
        let is_closed_gate = step.status == StepStatus::NoData && definition.on_no_data == OnNoData::Stop;
        let after = if step.status == StepStatus::Skipped || is_closed_gate { before } else { before.max(reached) };
        if after != last_success {
            held_back.insert(step.name.clone(), after);
        }
    }
    state.last_success = last_success;
    state.held_back = held_back;
}

/// For a run that is resumed: moves each step's `last_success` past the time that other runs have covered
/// for it since, so that no window is processed twice. That may be past the run's slot: were it held there,
/// `DELETE … WHERE at > :last_success` would take the later runs' rows.
pub fn leave_out_covered_time(run: &mut Run, state: &PipelineState) {
    if !run.detail.follows_last_success && run.detail.trigger != Trigger::Schedule {
        return;
    }
    let last_success = run.detail.values.last_success.max(state.last_success);
    let of_step = |name: &String| (name.clone(), run.values_for(name).last_success.max(state.last_success_of(name)));
    let held_back = run.detail.held_back.keys().chain(state.held_back.keys()).map(of_step);
    run.detail.held_back = held_back.filter(|(_, success)| *success != last_success).collect();
    run.detail.values.last_success = last_success;
}

/// Notes the steps that an ended run left unfinished, and forgets those that have now ended well.
pub fn record_owed(state: &mut PipelineState, pipeline: &Pipeline, run: &Run) {
    let run_date = run.detail.values.run_date;
    let is_still_defined = |name: &String| run.detail.only.is_some() || run.steps.iter().any(|step| step.name == *name);
    state.owed.retain(|name, owed| owed.run_id != run.id && is_still_defined(name));
    // For each step so far, whether every gate on the way to it and through it had data.
    let mut is_open: Vec<bool> = Vec::new();
    for (definition, step) in pipeline.steps.iter().zip(&run.steps) {
        let was_let_through = definition.needs.iter().all(|need| is_open[*need]);
        is_open.push(was_let_through && (definition.on_no_data != OnNoData::Stop || step.status == StepStatus::Ok));
        if state.is_owed_for_later_run(&step.name, run) {
            continue;
        }
        match step.status {
            StepStatus::Ok | StepStatus::NoData => drop(state.owed.remove(&step.name)),
            StepStatus::Skipped if !was_let_through => {}
            _ => drop(state.owed.insert(step.name.clone(), OwedWork { run_id: run.id, run_date })),
        }
    }
}

/// For a run that ended well, a warning for each earlier run whose unfinished steps it skipped.
pub async fn owed_warnings(session: &mut Session<'_>, run: &Run) -> Result<Vec<String>> {
    let mut skipped = run.steps.iter().filter(|step| step.status == StepStatus::Skipped).peekable();
    // A backfill is about other dates, and would repeat the warning for each of them.
    if !run.status.is_good() || run.detail.trigger == Trigger::Backfill || skipped.peek().is_none() {
        return Ok(Vec::new());
    }
    let state = session.pipeline(&run.pipeline).await?;
    let mut by_run: BTreeMap<OwedWork, Vec<&str>> = BTreeMap::new();
    for step in skipped {
        if let Some(owed) = state.owed.get(&step.name).filter(|owed| owed.run_id != run.id) {
            by_run.entry(*owed).or_default().push(&step.name);
        }
    }
    let mut warnings = Vec::new();
    for (OwedWork { run_id, run_date }, steps) in by_run {
        let remedy = match session.run(run_id).await? {
            Some(unfinished) if unfinished.pipeline == run.pipeline => format!("etld resume {run_id}"),
            // It has left the history, or the pipeline has been renamed.
            _ => {
                let run_alone = |step| format!("etld run {} --date {run_date} --step {step}", run.pipeline);
                steps.iter().map(run_alone).collect::<Vec<_>>().join(" && ")
            }
        };
        let steps = steps.join(", ");
        warnings
            .push(format!("⚠️ run {run_id} left {steps} undone, and this run skipped that work. To do it: {remedy}"));
    }
    Ok(warnings)
}
