//! What comes next in a run, from its graph and its recorded states alone. A first run, a resumed
//! one and a recovered one all ask here.

use std::time::Duration;

use crate::base::StepError;
use crate::ledger::{RunStatus, StepRecord, StepStatus};
use crate::step::StepResult;
use crate::step::pipeline::{OnFailure, OnNoData, Pipeline, StepDefinition};

const LONGEST_DOUBLED_DELAY: Duration = Duration::from_secs(3600);

#[derive(Debug, PartialEq)]
pub enum NextAction {
    /// Start the step at this position.
    Start(usize),
    Skip(usize),
    Wait,
    End(RunStatus),
}

pub fn next(pipeline: &Pipeline, steps: &[StepRecord]) -> NextAction {
    let count = |status| steps.iter().filter(|step| step.status == status).count();
    let has_room = count(StepStatus::Running) < pipeline.parallel;
    for (position, _) in steps.iter().enumerate().filter(|(_, step)| step.status == StepStatus::Pending) {
        let mut needs = pipeline.steps[position]
            .needs
            .iter()
            .map(|need| allows_dependents(&pipeline.steps[*need], steps[*need].status));
        if needs.clone().any(|allows| allows == Some(false)) {
            return NextAction::Skip(position);
        }
        if has_room && needs.all(|allows| allows.is_some()) {
            return NextAction::Start(position);
        }
    }
    if count(StepStatus::Running) + count(StepStatus::Waiting) > 0 {
        return NextAction::Wait;
    }
    let stops_the_run = |(definition, step): (&StepDefinition, &StepRecord)| {
        step.status == StepStatus::NoData && definition.on_no_data == OnNoData::Stop
    };
    NextAction::End(if count(StepStatus::Failed) > 0 {
        RunStatus::Failed
    } else if count(StepStatus::Cancelled) > 0 {
        RunStatus::Cancelled
    } else if count(StepStatus::Interrupted) > 0 {
        RunStatus::Interrupted
    } else if count(StepStatus::Ok) == 0 || pipeline.steps.iter().zip(steps).any(stops_the_run) {
        RunStatus::NoData
    } else {
        RunStatus::Ok
    })
}

/// Whether the steps that need this one may run. `None` until it has ended.
fn allows_dependents(definition: &StepDefinition, status: StepStatus) -> Option<bool> {
    match status {
        StepStatus::Pending | StepStatus::Running | StepStatus::Waiting => None,
        StepStatus::Ok => Some(true),
        StepStatus::NoData => Some(definition.on_no_data == OnNoData::Continue),
        StepStatus::Failed => Some(definition.on_failure == OnFailure::Continue),
        StepStatus::Skipped | StepStatus::Interrupted | StepStatus::Cancelled => Some(false),
    }
}

/// A step's status and message after an attempt.
pub fn settle(definition: &StepDefinition, step: &StepRecord, verdict: StepResult) -> (StepStatus, Option<String>) {
    match verdict {
        Ok(()) => (StepStatus::Ok, None),
        Err(error @ StepError::NoData(_)) if definition.on_no_data == OnNoData::Abort => {
            (StepStatus::Failed, Some(error.to_string()))
        }
        Err(StepError::NoData(cause)) => (StepStatus::NoData, Some(cause)),
        Err(StepError::Retryable(cause)) if has_attempts_left(definition, step) => (StepStatus::Waiting, Some(cause)),
        Err(StepError::Retryable(cause) | StepError::Abort(cause)) => (StepStatus::Failed, Some(cause)),
    }
}

pub fn has_attempts_left(definition: &StepDefinition, step: &StepRecord) -> bool {
    step.attempts - step.attempts_before_resume <= definition.retries
}

/// Doubles with each attempt. `jitter`, from 0 to 1, adds up to a quarter.
pub fn retry_delay(definition: &StepDefinition, step: &StepRecord, jitter: f64) -> Duration {
    let doublings = (step.attempts - step.attempts_before_resume).saturating_sub(1).min(20);
    let doubled = (definition.retry_delay * (1 << doublings)).min(LONGEST_DOUBLED_DELAY.max(definition.retry_delay));
    doubled.mul_f64(1.0 + jitter / 4.0)
}
