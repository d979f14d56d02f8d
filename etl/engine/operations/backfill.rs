//! Runs every slot between two dates, oldest first, and sends one summary.
//!
//! It stops at the first run that does not end well, as a later day often builds on an earlier
//! one. The same request then goes on from there.

use std::rc::Rc;
use std::time::{Duration, Instant};

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::{OperationError, Result, launch};
use crate::base::message::{Message, Style, Weight};
use crate::base::schedule::Schedule;
use crate::base::text;
use crate::engine::runner::{self, NotifyOverride, RunPlan, Services};
use crate::ledger::{Lease, Run, RunStatus, Trigger};
use crate::notify::summary;
use crate::step::RunValues;
use crate::step::pipeline::Pipeline;

const MAX_RUNS: usize = 100_000;
/// A scheduled run that has taken the lease between two days is waited for.
const WAIT_FOR_OWNER: Duration = Duration::from_millis(200);

/// How far a backfill has come. It is stored in the transaction that starts each run.
#[derive(Default, Serialize, Deserialize)]
struct BackfillProgress {
    range: (NaiveDate, NaiveDate),
    /// Runs before `current` that ended well, and how many of them had no data.
    done: usize,
    no_data: usize,
    warnings: Vec<String>,
    current: Option<i64>,
}

pub struct Backfilled {
    pub complete: bool,
    pub runs: Vec<Run>,
    pub summary: Message,
}

/// `progress` is told how many of how many runs are done, and which date is next.
pub async fn run(
    services: &Services,
    pipeline: &Rc<Pipeline>,
    from: NaiveDate,
    to: NaiveDate,
    progress: impl Fn(usize, usize, NaiveDate),
) -> Result<Backfilled> {
    let slots = slots(&pipeline.schedule, from, to)?;
    let note = format!("backfill {}", pipeline.name);
    let stored: Option<BackfillProgress> = services.ledger.read().await?.read_note(&note).await?;
    let mut bookmark = stored
        .filter(|stored| stored.range == (from, to))
        .unwrap_or(BackfillProgress { range: (from, to), ..BackfillProgress::default() });
    // A backfill's own summary stands for those of its runs.
    let pipeline = &Rc::new(pipeline.without_heartbeat());
    let (began, mut runs) = (Instant::now(), Vec::new());
    while let Some(values) = slots.get(bookmark.done).filter(|_| !services.stop.is_cancelled()) {
        progress(bookmark.done, slots.len(), values.run_date);
        let attempt = async |lease: &Lease| run_one(services, pipeline, values, lease, &note, &mut bookmark).await;
        match launch::owning(services, pipeline, attempt).await {
            Err(OperationError::AlreadyRunning(_)) if !runs.is_empty() => tokio::time::sleep(WAIT_FOR_OWNER).await,
            Err(error) => return Err(error),
            Ok(run) => {
                let is_good = run.status.is_good();
                bookmark.count(&run);
                runs.push(run);
                if !is_good {
                    break;
                }
            }
        }
    }
    let complete = bookmark.done >= slots.len();
    let summary = summarise(&pipeline.name, &bookmark, slots.len(), runs.last(), began.elapsed());
    let mut session = services.ledger.write().await?;
    if complete {
        session.delete_note(&note).await?
    } else {
        session.write_note(&note, &bookmark).await?
    }
    services.outbox.commit(session, vec![summary.clone()]).await?;
    Ok(Backfilled { complete, runs, summary })
}

/// A schedule with no slots stands for one a day.
fn slots(schedule: &Schedule, from: NaiveDate, to: NaiveDate) -> Result<Vec<RunValues>> {
    if from > to {
        return Err(OperationError::Usage(format!("--from {from} is after --to {to}; swap them")));
    }
    if to > schedule.date_of(crate::base::clock::now()) {
        return Err(OperationError::Usage(format!("--to {to} is in the future; the schedule will run those days")));
    }
    let days = from.iter_days().map(|day| schedule.start_of(day)).filter(|_| schedule.is_manual());
    let all = schedule.slots_from(from).chain(days).take_while(|slot| schedule.date_of(*slot) <= to);
    match all.take(MAX_RUNS + 1).collect::<Vec<_>>() {
        slots if slots.is_empty() => Err(OperationError::Usage(format!(
            "the schedule has no slot from {from} to {to}; `etld run --date` runs any day"
        ))),
        slots if slots.len() > MAX_RUNS => Err(OperationError::Usage(format!(
            "that is more than {} runs; backfill a shorter range",
            text::number(MAX_RUNS)
        ))),
        slots => Ok(slots.into_iter().map(|slot| runner::values_at(schedule, slot)).collect()),
    }
}

async fn run_one(
    services: &Services,
    pipeline: &Rc<Pipeline>,
    values: &RunValues,
    lease: &Lease,
    note: &str,
    bookmark: &mut BackfillProgress,
) -> Result<Run> {
    let mut session = services.ledger.write_under(lease).await?;
    let earlier = match bookmark.current {
        Some(id) => session.run(id).await?,
        None => None,
    };
    let plan = match earlier {
        Some(run) if run.status.is_good() => return session.commit().await.map(|()| run).map_err(Into::into),
        Some(run) => RunPlan::resume(&mut session, run, pipeline.clone()).await?,
        None => RunPlan::begin(&mut session, pipeline.clone(), Trigger::Backfill, values.clone(), None)
            .await?
            .expect("it claims no slot"),
    };
    bookmark.current = Some(plan.run.id);
    session.write_note(note, bookmark).await?;
    session.commit().await?;
    Ok(services.execute(RunPlan { notify_override: NotifyOverride::Never, ..plan }, lease).await?.run)
}

impl BackfillProgress {
    fn count(&mut self, run: &Run) {
        const WARNINGS_KEPT: usize = 10;
        self.warnings.extend(run.warnings().map(|warning| format!("{}: {warning}", run.detail.values.run_date)));
        self.warnings.truncate(WARNINGS_KEPT);
        if run.status.is_good() {
            self.no_data += usize::from(run.status == RunStatus::NoData);
            (self.done, self.current) = (self.done + 1, None);
        }
    }
}

fn summarise(name: &str, bookmark: &BackfillProgress, total: usize, last: Option<&Run>, elapsed: Duration) -> Message {
    let BackfillProgress { range: (from, to), done, no_data, warnings, .. } = bookmark;
    let bad = last.filter(|run| !run.status.is_good());
    let (weight, verdict) = match bad {
        Some(run) => (
            Weight::Failure,
            format!("{} {name} backfill stopped at {}", summary::mark(run.status), run.detail.values.run_date),
        ),
        None if *done < total => (Weight::Failure, format!("⚠️ {name} backfill was stopped")),
        None if warnings.is_empty() => (Weight::Routine, format!("✅ {name} backfill ok")),
        None => (Weight::Warning, format!("⚠️ {name} backfill ok, with warnings")),
    };
    let mut message = Message::new(weight, format!("{verdict} · {from} to {to} · {}", text::duration(elapsed)));
    let empty = if *no_data > 0 { format!(", {} with no data", text::number(no_data)) } else { String::new() };
    message.push(
        Weight::Essential,
        Style::Line,
        format!("{} of {} done{empty}", text::number(done), text::count(total, "run")),
    );
    message.push_paragraph(Weight::Warning, warnings.clone());
    message.blocks.extend(bad.into_iter().flat_map(|run| summary::of(run).blocks));
    if *done < total {
        message.push(
            Weight::Essential,
            Style::Paragraph,
            format!("To go on: etld backfill {name} --from {from} --to {to}"),
        );
    }
    message
}
