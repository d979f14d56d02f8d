//! Reads the ledger: status, history and stored output.

use std::collections::HashMap;
use std::time::Duration;

use chrono::NaiveDate;
use serde::Serialize;

use super::{OperationError, Result, health};
use crate::base::clock::{self, Timestamp};
use crate::base::schedule::Schedule;
use crate::base::text;
use crate::ledger::{Ledger, Queue, Resource, Run, RunStatus, StepStatus, Trigger};
use crate::notify::summary;
use crate::step::pipeline::Project;

/// A run as `--json` shows it.
#[derive(Serialize)]
pub struct RunView<'a> {
    id: i64,
    pipeline: &'a str,
    slot: Option<Timestamp>,
    run_date: NaiveDate,
    status: RunStatus,
    trigger: Trigger,
    started_at: Timestamp,
    ended_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    missed: Option<crate::ledger::Missed>,
    warnings: Vec<&'a String>,
    steps: Vec<StepView<'a>>,
}

#[derive(Serialize)]
struct StepView<'a> {
    name: &'a str,
    status: StepStatus,
    attempts: u32,
    rows: Option<u64>,
    message: Option<&'a str>,
    seconds: f64,
}

impl<'a> From<&'a Run> for RunView<'a> {
    fn from(run: &'a Run) -> Self {
        let begun = run.steps.iter().filter(|step| step.status != StepStatus::Pending || step.attempts > 0);
        let steps = begun.map(|step| StepView {
            name: &step.name,
            status: if matches!(step.status, StepStatus::Waiting | StepStatus::Pending) {
                StepStatus::Running
            } else {
                step.status
            },
            attempts: step.attempts,
            rows: step.report.rows,
            message: step.message.as_deref(),
            seconds: step.elapsed.as_millis() as f64 / 1000.0,
        });
        Self {
            id: run.id,
            pipeline: &run.pipeline,
            slot: run.slot(),
            run_date: run.detail.values.run_date,
            status: run.status,
            trigger: run.detail.trigger,
            started_at: run.started_at,
            ended_at: run.ended_at,
            missed: run.detail.missed,
            warnings: run.warnings().collect(),
            steps: steps.collect(),
        }
    }
}

#[derive(Serialize)]
pub struct Status {
    /// How many daemons are running on this ledger.
    pub daemons: usize,
    pub queued_messages: u64,
    pub problems: Vec<String>,
    pub pipelines: Vec<PipelineStatus>,
}

#[derive(Serialize)]
pub struct PipelineStatus {
    pub name: String,
    pub schedule: String,
    pub paused: bool,
    pub next_slot: Option<Timestamp>,
    pub last_success: Option<Timestamp>,
    pub last_run: Option<LastRun>,
}

#[derive(Serialize)]
pub struct LastRun {
    #[serde(skip)]
    mark: &'static str,
    pub id: i64,
    pub status: RunStatus,
    pub run_date: NaiveDate,
    pub started_at: Timestamp,
}

impl Status {
    /// Adds a problem, unless a daemon has reported the same.
    fn note_problem(&mut self, problem: Option<String>) {
        self.problems.extend(problem.filter(|problem| !self.problems.contains(problem)));
    }
}

impl PipelineStatus {
    pub fn describe_last_run(&self, now: Timestamp) -> String {
        self.last_run.as_ref().map_or("none".to_owned(), |run| {
            let age = text::duration(Duration::from_secs(clock::between(run.started_at, now).as_secs().max(1)));
            format!("{} {} · run {} · {age} ago", run.mark, run.status.name(), run.id)
        })
    }

    pub fn describe_next_run(&self, schedule: &Schedule, now: Timestamp) -> String {
        let never = if self.paused { "paused" } else { "on request" };
        self.next_slot.map_or(never.to_owned(), |slot| schedule.readable(slot, now))
    }
}

pub async fn status(project: &Project, ledger: &Ledger) -> Result<Status> {
    let mut status = Status { daemons: 0, queued_messages: 0, problems: Vec::new(), pipelines: Vec::new() };
    let mut states = HashMap::new();
    let mut newest = HashMap::new();
    if ledger.exists() {
        let daemons = health::live_daemons(ledger).await?;
        status.daemons = daemons.len();
        status.problems.extend(daemons.into_iter().flat_map(|(_, daemon)| daemon.problems));
        let mut session = ledger.read().await?;
        let queues = Queue::of_all_channels(&project.settings);
        status.queued_messages = session.total_queue_length(&queues).await?.0;
        for queue in queues {
            status.problems.extend(session.send_trouble(queue).await?.map(|trouble| trouble.cause));
        }
        states = session.pipelines().await?;
        newest.extend(session.newest_runs().await?.into_iter().map(|run| (run.pipeline.clone(), run)));
    }
    status.note_problem(project.mistakes().map(|mistakes| format!("the config is broken: {mistakes}")));
    let now = clock::now();
    for pipeline in &project.pipelines {
        let state = states.remove(&pipeline.name).transpose();
        let damage = state.as_ref().err().map(ToString::to_string);
        let is_damaged = damage.is_some();
        status.note_problem(damage);
        let state = state.ok().flatten().unwrap_or_default();
        let paused = state.paused_at.is_some();
        let run = newest.get(&pipeline.name);
        status.note_problem(run.and_then(|run| run.detail.damage.clone()));
        if let Some(run) = run.filter(|run| run.status == RunStatus::Running)
            && !ledger.is_held(Resource::Pipeline(&run.pipeline)).await?
        {
            status
                .problems
                .push(format!("the process of run {0} is gone; the daemon takes it up, or: etld resume {0}", run.id));
        }
        status.pipelines.push(PipelineStatus {
            name: pipeline.name.clone(),
            schedule: pipeline.schedule.to_string(),
            paused,
            next_slot: if paused || is_damaged { None } else { pipeline.schedule.after(now) },
            last_success: state.last_success,
            last_run: run.map(|run| LastRun {
                mark: summary::mark(run),
                id: run.id,
                status: run.status,
                run_date: run.detail.values.run_date,
                started_at: run.started_at,
            }),
        });
    }
    Ok(status)
}

/// Newest first. A pipeline that has left the config still has its history.
pub async fn history(ledger: &Ledger, pipeline: Option<&str>, limit: u32) -> Result<Vec<Run>> {
    Ok(if ledger.exists() { ledger.read().await?.history(pipeline, limit).await? } else { Vec::new() })
}

/// The run with this id, or else the latest.
pub async fn find_run(ledger: &Ledger, id: Option<i64>) -> Result<Run> {
    let found = match id {
        _ if !ledger.exists() => None,
        Some(id) => ledger.read().await?.run(id).await?,
        None => ledger.read().await?.last_run().await?,
    };
    found.ok_or_else(|| {
        OperationError::Usage(
            id.map_or("nothing has run yet".into(), |id| format!("there is no run {id}; `etld history` lists them")),
        )
    })
}

#[derive(Serialize)]
pub struct StepLog {
    pub name: String,
    pub status: StepStatus,
    pub message: Option<String>,
    /// `None` once it is past `keep_output`.
    pub output: Option<String>,
}

/// The stored output of a run's steps, or of one.
pub async fn logs(ledger: &Ledger, run: &Run, only: Option<&str>) -> Result<Vec<StepLog>> {
    let names = run.steps.iter().map(|step| step.name.as_str());
    if let Some(name) = only.filter(|name| names.clone().all(|known| known != *name)) {
        return Err(OperationError::Usage(format!(
            "run {} has no step `{name}`; {}",
            run.id,
            text::suggest(name, names)
        )));
    }
    let mut outputs: HashMap<_, _> = ledger.read().await?.outputs(run.id).await?.into_iter().collect();
    let wanted = run.steps.iter().filter(|step| only.is_none_or(|name| name == step.name));
    let logs = wanted.map(|step| StepLog {
        name: step.name.clone(),
        status: step.status,
        message: step.message.clone(),
        output: outputs.remove(&step.name).flatten(),
    });
    Ok(logs.collect())
}
