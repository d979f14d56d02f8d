//! Acts on each decision until the run has no step left to start or wait for.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, interval_at, sleep};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::decide::{self, NextAction};
use super::{RunPlan, Services};
use crate::base::text;
use crate::db::{Fence, Result};
use crate::engine::worker::{self, IdleWorker, Outcome, StepOutput, WorkerJob};
use crate::ledger::{Lease, RunStatus, StepStatus};
use crate::step::AttemptSetup;

const LOOK_FOR_CANCEL: Duration = Duration::from_millis(250);
/// How often the output of a running step is stored, for `etld logs` and in case of a crash.
const SAVE_OUTPUT: Duration = Duration::from_secs(3);
/// The share of `stop_grace` that a step gets. The rest is for recording and reporting the run.
const STEP_GRACE: f64 = 0.6;

enum StepTaskEnd {
    Attempted(usize, Outcome, Duration),
    Waited(usize),
}

struct Driver<'a> {
    services: &'a Services,
    lease: &'a Lease,
    plan: RunPlan,
    progress: Vec<Rc<RefCell<StepOutput>>>,
    tasks: JoinSet<StepTaskEnd>,
    /// Steps that the ledger has an older state of.
    changed: BTreeSet<usize>,
    /// Cancelled by a stop or a cancel request.
    halt: CancellationToken,
    cancelled: bool,
}

/// Returns the plan with every step settled and stored, and the run's status set.
pub async fn drive(services: &Services, plan: RunPlan, lease: &Lease) -> Result<RunPlan> {
    let began = Instant::now();
    let progress = plan.run.steps.iter().map(|_| Rc::default()).collect();
    let halt = services.stop.child_token();
    if plan.halted {
        halt.cancel();
    }
    let mut driver = Driver {
        services,
        lease,
        plan,
        progress,
        tasks: JoinSet::new(),
        changed: BTreeSet::new(),
        halt,
        cancelled: false,
    };
    driver.open().await?;
    driver.plan.run.status = driver.run_steps().await?;
    driver.plan.run.detail.elapsed += began.elapsed();
    Ok(driver.plan)
}

impl Driver<'_> {
    async fn open(&mut self) -> Result<()> {
        let run = &self.plan.run;
        if run.steps.iter().all(|step| step.attempts == 0) {
            tracing::info!("run started, for {}", run.detail.values.run_date);
            return Ok(());
        }
        tracing::info!("run taken up again, for {}", run.detail.values.run_date);
        let outputs = self.services.persist(async || self.services.ledger.read().await?.outputs(run.id).await).await?;
        for (progress, (_, output)) in self.progress.iter().zip(outputs) {
            progress.replace(StepOutput::after(&output.unwrap_or_default()));
        }
        self.revoke_earlier_attempts().await;
        self.look_for_cancel().await;
        Ok(())
    }

    /// Only a PostgreSQL lease can pass on while its holder lives.
    async fn revoke_earlier_attempts(&mut self) {
        let (settings, run) = (&self.services.settings, &mut self.plan.run);
        if settings.ledger.file().is_some() || settings.database.file().is_some() {
            return;
        }
        let unfinished = run
            .steps
            .iter()
            .filter(|step| step.attempts > 0 && matches!(step.status, StepStatus::Pending | StepStatus::Interrupted));
        for (name, attempt) in unfinished.map(|step| (step.name.clone(), step.attempts)).collect::<Vec<_>>() {
            if let Err(error) = Fence::new(&run.receipt(&name), attempt).revoke(&settings.database).await {
                let cause = crate::base::redact::scrub(error.headline());
                run.detail
                    .warnings
                    .push(format!("⚠️ the earlier attempt at {name} could not be shut out of the database: {cause}"));
            }
        }
    }

    async fn run_steps(&mut self) -> Result<RunStatus> {
        let mut look = interval_at(Instant::now() + LOOK_FOR_CANCEL, LOOK_FOR_CANCEL);
        look.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut saved_at = Instant::now();
        loop {
            let (starting, end) = self.decide();
            // They get ready while the ledger syncs, and learn their jobs only after it has.
            let workers: Vec<IdleWorker> =
                starting.iter().map(|_| IdleWorker::start(&self.services.settings)).collect();
            self.save().await?;
            if let Some(status) = end {
                return Ok(status);
            }
            starting.into_iter().zip(workers).for_each(|(position, worker)| self.start(position, worker));
            tokio::select! {
                Some(happening) = self.tasks.join_next() => {
                    self.apply(happening.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())));
                }
                _ = look.tick() => {
                    self.look_for_cancel().await;
                    if saved_at.elapsed() > SAVE_OUTPUT {
                        saved_at = Instant::now();
                        self.note_progress();
                    }
                }
            }
        }
    }

    /// Applies decisions to the records until there is something to wait for, or the run is over.
    fn decide(&mut self) -> (Vec<usize>, Option<RunStatus>) {
        let mut starting = Vec::new();
        loop {
            match decide::next(&self.plan.pipeline, &self.plan.run.steps) {
                NextAction::Wait => return (starting, None),
                NextAction::End(status) => return (starting, Some(status)),
                NextAction::Skip(position) => self.set(position, StepStatus::Skipped, None),
                NextAction::Start(position) if self.halt.is_cancelled() => {
                    let earlier = self.plan.run.steps[position].message.as_ref();
                    let cause = earlier.map_or("etld stopped before it started".to_owned(), |cause| {
                        format!("etld stopped before it could try again after: {cause}")
                    });
                    self.set_halted(position, cause);
                }
                NextAction::Start(position) => {
                    self.plan.run.steps[position].attempts += 1;
                    self.plan.run.steps[position].report = Default::default();
                    self.set(position, StepStatus::Running, None);
                    starting.push(position);
                }
            }
        }
    }

    fn start(&mut self, position: usize, worker: IdleWorker) {
        let (settings, run, definition) =
            (&self.services.settings, &self.plan.run, &self.plan.pipeline.steps[position]);
        let attempt = run.steps[position].attempts;
        let setup = AttemptSetup {
            receipt: run.receipt(&definition.name),
            values: run.detail.values.clone(),
            attempt,
            previous_rows: self.plan.baselines.rows(&definition.name),
            timeout: definition.timeout,
            data_dir: settings.data_dir.clone(),
            database: settings.database.clone(),
        };
        let job = WorkerJob { dir: settings.dir.clone(), keys: definition.keys.clone(), setup };
        let (progress, halt, grace) =
            (self.progress[position].clone(), self.halt.clone(), settings.daemon.stop_grace.mul_f64(STEP_GRACE));
        progress.borrow_mut().begin_attempt(attempt);
        let task = async move {
            tracing::info!(
                "{}",
                if attempt == 1 { "started".to_owned() } else { format!("started attempt {attempt}") }
            );
            let began = Instant::now();
            let outcome = worker::attempt(worker, job, &progress, &halt, grace).await;
            StepTaskEnd::Attempted(position, outcome, began.elapsed())
        };
        self.tasks.spawn_local(task.instrument(self.span(position)));
    }

    fn apply(&mut self, happening: StepTaskEnd) {
        let (position, outcome, elapsed) = match happening {
            StepTaskEnd::Attempted(position, outcome, elapsed) => (position, outcome, elapsed),
            StepTaskEnd::Waited(position) => return self.plan.run.steps[position].status = StepStatus::Pending,
        };
        let _tagged = self.span(position).entered();
        let (definition, step) = (&self.plan.pipeline.steps[position], &mut self.plan.run.steps[position]);
        (step.elapsed, step.report) = (elapsed, self.progress[position].borrow().report.clone());
        let Outcome::Ended(verdict) = outcome else {
            tracing::warn!("stopped before it had finished");
            return self.set_halted(position, "etld was stopped while it ran".to_owned());
        };
        let (status, message) = decide::settle(definition, step, verdict);
        let cause = message.as_deref().unwrap_or_default();
        match status {
            StepStatus::Ok => {
                let rows = step.report.rows.map(|rows| format!(", {}", text::count(rows, "row"))).unwrap_or_default();
                tracing::info!("ok in {}{rows}", text::duration(elapsed));
            }
            StepStatus::NoData => tracing::info!("no data: {cause}"),
            StepStatus::Waiting => {
                let (delay, halt) = (decide::retry_delay(definition, step, fastrand::f64()), self.halt.clone());
                tracing::warn!("attempt {} failed, next in {}: {cause}", step.attempts, text::duration(delay));
                self.tasks.spawn_local(async move {
                    halt.run_until_cancelled(sleep(delay)).await;
                    StepTaskEnd::Waited(position)
                });
            }
            _ => tracing::error!("failed: {cause}"),
        }
        self.set(position, status, message);
    }

    fn set(&mut self, position: usize, status: StepStatus, message: Option<String>) {
        let step = &mut self.plan.run.steps[position];
        (step.status, step.message) = (status, message);
        self.changed.insert(position);
    }

    fn set_halted(&mut self, position: usize, cause: String) {
        match self.cancelled {
            true => self.set(position, StepStatus::Cancelled, Some("cancelled on request".to_owned())),
            false => self.set(position, StepStatus::Interrupted, Some(cause)),
        }
    }

    fn note_progress(&mut self) {
        for (position, (step, progress)) in self.plan.run.steps.iter_mut().zip(&self.progress).enumerate() {
            if step.status == StepStatus::Running && progress.borrow().is_unsaved() {
                step.report = progress.borrow().report.clone();
                self.changed.insert(position);
            }
        }
    }

    async fn look_for_cancel(&mut self) {
        // A ledger that cannot be read now is reported by the next write.
        let requested = async { self.services.ledger.read().await?.cancel_requested(self.plan.run.id).await };
        if !self.cancelled && requested.await.unwrap_or(false) {
            tracing::warn!("cancelling, on request");
            self.cancelled = true;
            self.halt.cancel();
        }
    }

    /// One transaction holds the end of a step and the start of the next.
    async fn save(&mut self) -> Result<()> {
        let changed = std::mem::take(&mut self.changed);
        if changed.is_empty() {
            return Ok(());
        }
        // A step that will try again makes its files again.
        let ended = changed.iter().filter(|position| {
            !matches!(self.plan.run.steps[**position].status, StepStatus::Running | StepStatus::Waiting)
        });
        let attachments: Vec<_> =
            ended.flat_map(|position| std::mem::take(&mut self.progress[*position].borrow_mut().attachments)).collect();
        let write = async || {
            let mut session = self.services.ledger.write_under(self.lease).await?;
            for position in &changed {
                let output = self.progress[*position].borrow_mut().save();
                session.save_step(&self.plan.run, *position, Some(output)).await?;
            }
            for attachment in &attachments {
                session.save_attachment(self.plan.run.id, attachment).await?;
            }
            session.commit().await
        };
        self.services.persist(write).await
    }

    fn span(&self, position: usize) -> Span {
        tracing::error_span!("step", step = self.plan.run.steps[position].name)
    }
}
