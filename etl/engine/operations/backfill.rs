//! Runs every slot between two dates, oldest first, and sends one summary.
//!
//! It stops at the first run that does not end well, as a later day often builds on an earlier
//! one. The same request then goes on from there.

use std::rc::Rc;
use std::time::{Duration, Instant};

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::{OperationError, Result, launch};
use crate::base::clock::{self, Timestamp};
use crate::base::message::{Message, Severity, Style, Weight};
use crate::base::schedule::Schedule;
use crate::base::text;
use crate::engine::runner::{self, NotifyOverride, RunPlan, Services};
use crate::ledger::{Lease, Run, RunStatus, Trigger};
use crate::notify::summary;
use crate::step::RunValues;
use crate::step::pipeline::Pipeline;

const MAX_RUNS: usize = 100_000;
/// How often to try for the lease, when a scheduled run has taken it between two runs of the backfill.
const LEASE_RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// How far a backfill has come. It is stored in the transaction that starts each run.
#[derive(Default, Serialize, Deserialize)]
struct BackfillProgress {
    range: (NaiveDate, NaiveDate),
    /// Runs before `current` that ended well, and how many of them had no data.
    done: usize,
    no_data: usize,
    warnings: Vec<String>,
    /// Warnings past `WARNINGS_KEPT`, which are only counted.
    #[serde(default)]
    more_warnings: usize,
    #[serde(default)]
    lost_data: bool,
    /// The run that has begun and not yet ended well.
    current: Option<i64>,
}

pub struct Backfilled {
    pub complete: bool,
    pub runs: Vec<Run>,
    pub summary: Message,
}

/// `on_progress` is told how many of how many runs are done, and which date is next.
pub async fn run(
    services: &Services,
    pipeline: &Rc<Pipeline>,
    from: NaiveDate,
    to: NaiveDate,
    on_progress: impl Fn(usize, usize, NaiveDate),
) -> Result<Backfilled> {
    let slots = slots(&pipeline.schedule, from, to)?;
    let note = format!("backfill {}", pipeline.name);
    let stored: Option<BackfillProgress> = services.ledger.read().await?.read_note(&note).await?;
    let mut progress = stored
        .filter(|stored| stored.range == (from, to))
        .unwrap_or(BackfillProgress { range: (from, to), ..BackfillProgress::default() });
    // A backfill reports once, at its end, so its runs neither ping the heartbeat nor send summaries.
    let pipeline = &Rc::new(pipeline.without_heartbeat());
    let began = Instant::now();
    let mut runs = Vec::new();
    while !services.stop.is_cancelled()
        && let Some(values) = slots.get(progress.done)
    {
        on_progress(progress.done, slots.len(), values.run_date);
        let attempt = async |lease: &Lease| run_one(services, pipeline, values, lease, &note, &mut progress).await;
        match launch::with_lease(services, pipeline, attempt).await {
            Err(OperationError::AlreadyRunning(_)) if !runs.is_empty() => {
                tokio::time::sleep(LEASE_RETRY_INTERVAL).await
            }
            Err(error) => return Err(error),
            Ok(run) => {
                let is_good = run.status.is_good();
                progress.record(&run);
                runs.push(run);
                if !is_good {
                    break;
                }
            }
        }
    }
    let complete = progress.done >= slots.len();
    let summary = summarise(&pipeline.name, &progress, slots.len(), runs.last(), began.elapsed());
    let mut session = services.ledger.write().await?;
    if complete {
        session.delete_note(&note).await?
    } else {
        session.write_note(&note, &progress).await?
    }
    services.outbox.commit(session, vec![pipeline.address(summary.clone())]).await?;
    Ok(Backfilled { complete, runs, summary })
}

/// The values of each run from `from` to `to`. A manual schedule has no slots, and gets one run a day.
fn slots(schedule: &Schedule, from: NaiveDate, to: NaiveDate) -> Result<Vec<RunValues>> {
    if from > to {
        return Err(OperationError::Usage(format!("--from {from} is after --to {to}; swap them")));
    }
    if to > schedule.date_of(clock::now()) {
        return Err(OperationError::Usage(format!("--to {to} is in the future; the schedule will run those days")));
    }
    let endless: Box<dyn Iterator<Item = Timestamp>> = if schedule.is_manual() {
        Box::new(from.iter_days().map(|day| schedule.start_of(day)))
    } else {
        Box::new(schedule.slots_from(from))
    };
    match endless.take_while(|slot| schedule.date_of(*slot) <= to).take(MAX_RUNS + 1).collect::<Vec<_>>() {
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

/// Runs one slot. If an earlier backfill began that run, it is resumed, or just returned if it ended well.
async fn run_one(
    services: &Services,
    pipeline: &Rc<Pipeline>,
    values: &RunValues,
    lease: &Lease,
    note: &str,
    progress: &mut BackfillProgress,
) -> Result<Run> {
    let mut session = services.ledger.write_under(lease).await?;
    let earlier = match progress.current {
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
    progress.current = Some(plan.run.id);
    session.write_note(note, progress).await?;
    session.commit().await?;
    Ok(services.execute(RunPlan { notify_override: NotifyOverride::Never, ..plan }, lease).await?.run)
}

impl BackfillProgress {
    fn record(&mut self, run: &Run) {
        const WARNINGS_KEPT: usize = 10;
        self.warnings.extend(run.warnings().map(|warning| format!("{}: {warning}", run.detail.values.run_date)));
        // An alarm has a place of its own, whatever came before it.
        if run.detail.lost_data && !self.lost_data {
            self.lost_data = true;
            let own = run.warnings().count();
            self.warnings.rotate_right(own);
        }
        self.more_warnings += self.warnings.len().saturating_sub(WARNINGS_KEPT);
        self.warnings.truncate(WARNINGS_KEPT);
        if run.status.is_good() {
            self.no_data += usize::from(run.status == RunStatus::NoData);
            self.done += 1;
            self.current = None;
        }
    }
}

fn summarise(name: &str, progress: &BackfillProgress, total: usize, last: Option<&Run>, elapsed: Duration) -> Message {
    let BackfillProgress { range: (from, to), done, no_data, warnings, .. } = progress;
    let failed = last.filter(|run| !run.status.is_good());
    let (severity, verdict) = match failed {
        Some(run) => (
            Severity::Failure,
            format!("{} {name} backfill stopped at {}", summary::mark(run), run.detail.values.run_date),
        ),
        None if *done < total => (Severity::Failure, format!("⚠️ {name} backfill was stopped")),
        None if warnings.is_empty() => (Severity::Info, format!("✅ {name} backfill ok")),
        None => (Severity::Warning, format!("⚠️ {name} backfill ok, with warnings")),
    };
    let (severity, verdict) = if progress.lost_data {
        (Severity::Alarm, format!("🚨 the database lost data · {verdict}"))
    } else {
        (severity, verdict)
    };
    let mut message = Message::new(severity, format!("{verdict} · {from} to {to} · {}", text::duration(elapsed)));
    let empty = if *no_data > 0 { format!(", {} with no data", text::number(no_data)) } else { String::new() };
    message.push(
        Weight::Essential,
        Style::Line,
        format!("{} of {} done{empty}", text::number(done), text::count(total, "run")),
    );
    message.push_paragraph(Weight::Warning, warnings.clone());
    if progress.more_warnings > 0 {
        let more = text::count(progress.more_warnings, "more warning");
        message.push(Weight::Warning, Style::Line, format!("… and {more}; see etld history {name} --json"));
    }
    message.blocks.extend(failed.into_iter().flat_map(|run| summary::of(run).blocks));
    if *done < total {
        message.push(
            Weight::Essential,
            Style::Paragraph,
            format!("To go on: etld backfill {name} --from {from} --to {to}"),
        );
    }
    message
}
