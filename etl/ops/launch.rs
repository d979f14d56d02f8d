//! Runs that a user asks for. They take the same lease as the daemon's, so none overlaps another.

use std::rc::Rc;

use chrono::NaiveDate;

use super::{OpError, Result, inspect};
use crate::clock;
use crate::ledger::{Lease, Resource, Trigger};
use crate::pipeline::{Pipeline, Project};
use crate::runner::{self, Ended, Plan, Services};

/// One run now. It claims no slot, so the scheduled run still comes.
pub async fn run(
    services: &Services,
    pipeline: &Rc<Pipeline>,
    date: Option<NaiveDate>,
    only: Option<String>,
) -> Result<Ended> {
    let chosen = narrowed(pipeline, only.as_deref())?;
    owning(services, pipeline, async |lease| {
        let values = match date {
            Some(date) => runner::values_on(&pipeline.schedule, date),
            None => runner::values_at(&pipeline.schedule, clock::now()),
        };
        let mut session = services.ledger.write_under(lease).await?;
        let plan = Plan::begin(&mut session, chosen, Trigger::Manual, values, only).await?.expect("it claims no slot");
        session.commit().await?;
        Ok(services.execute(plan, lease).await?)
    })
    .await
}

/// Goes on with a run from the steps that did not finish. By default it is the newest one that is
/// the last of its pipeline and did not end well.
pub async fn resume(services: &Services, project: &Project, id: Option<i64>) -> Result<Ended> {
    let run = match id {
        Some(_) => inspect::find_run(&services.ledger, id).await?,
        None => {
            let mut session = services.ledger.read().await?;
            let mut unfinished = Vec::new();
            for pipeline in &project.pipelines {
                unfinished.extend(session.last_run(Some(&pipeline.name)).await?.filter(|run| !run.status.is_good()));
            }
            let none = || {
                OpError::Usage(
                    "there is nothing to resume: no pipeline's last run failed; `etld history` lists older runs".into(),
                )
            };
            unfinished.into_iter().max_by_key(|run| run.id).ok_or_else(none)?
        }
    };
    let pipeline = project.choose(Some(&run.pipeline))?;
    let chosen = narrowed(pipeline, run.detail.only.as_deref())?;
    owning(services, pipeline, async |lease| {
        let run = inspect::find_run(&services.ledger, Some(run.id)).await?;
        if !run.status.is_resumable() {
            let again = format!("etld run {} --date {}", run.pipeline, run.detail.values.run_date);
            return Err(OpError::Usage(format!(
                "run {} is {}, so there is nothing to resume; for a new run: {again}",
                run.id,
                run.status.name()
            )));
        }
        let mut session = services.ledger.write_under(lease).await?;
        let plan = Plan::resume(&mut session, run, chosen).await?;
        session.commit().await?;
        Ok(services.execute(plan, lease).await?)
    })
    .await
}

fn narrowed(pipeline: &Rc<Pipeline>, only: Option<&str>) -> Result<Rc<Pipeline>> {
    Ok(match only {
        Some(step) => Rc::new(pipeline.only(step)?),
        None => pipeline.clone(),
    })
}

/// Does `work` as the pipeline's owner, after ending any run that a dead process left open.
pub(super) async fn owning<T>(
    services: &Services,
    pipeline: &Rc<Pipeline>,
    work: impl AsyncFnOnce(&Lease) -> Result<T>,
) -> Result<T> {
    let ledger = &services.ledger;
    let lease = ledger.acquire(Resource::Pipeline(&pipeline.name)).await?;
    let open_run = async || {
        Ok::<_, OpError>(ledger.read().await?.running().await?.into_iter().find(|run| run.pipeline == pipeline.name))
    };
    let Some(lease) = lease else {
        let which = open_run().await?.map(|run| format!(" as run {}", run.id)).unwrap_or_default();
        return Err(OpError::AlreadyRunning(format!(
            "{0} is already running{which}; wait for it, or: etld cancel {0}",
            pipeline.name
        )));
    };
    let result = async {
        if let Some(abandoned) = open_run().await? {
            let mut session = ledger.write_under(&lease).await?;
            let plan = Plan::recover(&mut session, abandoned.id, Some(pipeline)).await?;
            session.commit().await?;
            services.execute(Plan { halted: true, ..plan }, &lease).await?;
        }
        work(&lease).await
    };
    let result = result.await;
    lease.release().await;
    result
}
