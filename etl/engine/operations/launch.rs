//! Runs that a user asks for. They take the same lease as the daemon's, so none overlaps another.

use std::rc::Rc;

use chrono::NaiveDate;

use super::{OperationError, Result, inspect};
use crate::base::clock;
use crate::engine::runner::{self, EndedRun, NotifyOverride, RunPlan, Services};
use crate::ledger::{Lease, Ledger, Resource, Run, Session, Trigger};
use crate::step::pipeline::{Pipeline, Project};

pub enum Start {
    /// One run now. It claims no slot, so the scheduled run still comes.
    New { pipeline: Rc<Pipeline>, date: Option<NaiveDate>, only: Option<String> },
    /// An ended run again, from the steps that did not finish.
    Again { pipeline: Rc<Pipeline>, id: i64 },
}

impl Start {
    pub fn pipeline(&self) -> &Rc<Pipeline> {
        let (Self::New { pipeline, .. } | Self::Again { pipeline, .. }) = self;
        pipeline
    }

    /// Records the run. The caller holds the pipeline's lease, and commits.
    pub async fn begin(self, session: &mut Session<'_>) -> Result<RunPlan> {
        let select_steps = |pipeline: Rc<Pipeline>, only: &Option<String>| match only {
            Some(step) => pipeline.only(step).map(Rc::new),
            None => Ok(pipeline),
        };
        match self {
            Self::New { pipeline, date, only } => {
                let values = date.map_or_else(
                    || runner::values_at(&pipeline.schedule, clock::now()),
                    |date| runner::values_on(&pipeline.schedule, date),
                );
                Ok(RunPlan::begin(session, select_steps(pipeline, &only)?, Trigger::Manual, values, only)
                    .await?
                    .expect("it claims no slot"))
            }
            Self::Again { pipeline, id } => match session.run(id).await? {
                Some(run) if run.status.is_resumable() => {
                    if let Some(damage) = &run.detail.damage {
                        return Err(OperationError::Usage(format!("{damage}; start a new one with `etld run`")));
                    }
                    let chosen = select_steps(pipeline, &run.detail.only)?;
                    Ok(RunPlan::resume(session, run, chosen).await?)
                }
                run => Err(OperationError::Usage(format!(
                    "run {id} is {}, so there is nothing to resume",
                    run.map_or("gone", |run| run.status.name())
                ))),
            },
        }
    }

    /// Carries it out in this process.
    pub async fn execute(self, services: &Services, notify_override: NotifyOverride) -> Result<EndedRun> {
        let pipeline = self.pipeline().clone();
        let work = async |lease: &Lease| {
            let mut session = services.ledger.write_under(lease).await?;
            let plan = self.begin(&mut session).await?;
            session.commit().await?;
            Ok(services.execute(RunPlan { notify_override, ..plan }, lease).await?)
        };
        with_lease(services, &pipeline, work).await
    }
}

/// The run with this id, or else the latest that failed.
pub async fn to_resume(ledger: &Ledger, project: &Project, id: Option<i64>) -> Result<Start> {
    let run = match id {
        Some(_) => inspect::find_run(ledger, id).await?,
        None => latest_failed_run(ledger, project).await?,
    };
    Ok(Start::Again { pipeline: project.choose(Some(&run.pipeline))?.clone(), id: run.id })
}

/// Of each pipeline's last run, the newest that did not end well.
async fn latest_failed_run(ledger: &Ledger, project: &Project) -> Result<Run> {
    // A missed slot is no run. A successful `--step` run is skipped too: the failed run before it is still unfinished.
    let counts = |run: &Run| run.detail.missed.is_none() && (run.detail.only.is_none() || !run.status.is_good());
    let mut session = ledger.read().await?;
    let mut failed = Vec::new();
    for pipeline in &project.pipelines {
        let recent = session.history(Some(&pipeline.name), 20).await?;
        failed.extend(recent.into_iter().find(counts).filter(|run| !run.status.is_good()));
    }
    failed.into_iter().max_by_key(|run| run.id).ok_or_else(|| {
        OperationError::Usage(
            "there is nothing to resume: no pipeline's last run failed; `etld history` lists older runs".into(),
        )
    })
}

/// Takes the pipeline's lease, or says which run has it.
pub async fn acquire(ledger: &Rc<Ledger>, pipeline: &str) -> Result<Lease> {
    let former_name = ledger.read().await?.pipeline(pipeline).await?.renamed_from;
    if let Some(former) = former_name
        && ledger.is_held(Resource::Pipeline(&former)).await?
    {
        return Err(OperationError::AlreadyRunning(format!(
            "{pipeline} is already running under its former name; wait for it, or: etld cancel {former}"
        )));
    }
    if let Some(lease) = ledger.acquire(Resource::Pipeline(pipeline)).await? {
        return Ok(lease);
    }
    let which = open_run(ledger, pipeline).await?.map(|run| format!(" as run {}", run.id)).unwrap_or_default();
    Err(OperationError::AlreadyRunning(format!(
        "{pipeline} is already running{which}; wait for it, or: etld cancel {pipeline}"
    )))
}

pub async fn open_run(ledger: &Ledger, pipeline: &str) -> Result<Option<Run>> {
    Ok(ledger.read().await?.running().await?.into_iter().find(|run| run.pipeline == pipeline))
}

/// Does `work` under the pipeline's lease, after ending any run that a dead process left open.
pub(super) async fn with_lease<T>(
    services: &Services,
    pipeline: &Rc<Pipeline>,
    work: impl AsyncFnOnce(&Lease) -> Result<T>,
) -> Result<T> {
    let ledger = &services.ledger;
    let lease = acquire(ledger, &pipeline.name).await?;
    let result = async {
        if let Some(abandoned) = open_run(ledger, &pipeline.name).await? {
            let mut session = ledger.write_under(&lease).await?;
            let plan = RunPlan::recover(&mut session, abandoned.id, Some(pipeline)).await?;
            session.commit().await?;
            services.execute(RunPlan { halted: true, ..plan }, &lease).await?;
        }
        work(&lease).await
    };
    let result = result.await;
    lease.release().await;
    result
}
