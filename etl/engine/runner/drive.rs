//! Acts on each decision until the run has no step left to start or wait for.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, interval_at, sleep};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::Services;
use super::begin::RunPlan;
use super::decide::{self, NextAction};
use crate::base::message::Attachment;
use crate::base::{clock, redact, text};
use crate::db::{DatabaseError, Fence, Result};
use crate::engine::worker::{self, AttemptOutcome, IdleWorker, StepOutput, WorkerJob};
use crate::ledger::{KnownReceipt, Lease, Run, RunStatus, StepStatus};
use crate::step::AttemptSetup;

const CANCEL_POLL: Duration = Duration::from_millis(250);
/// How often the output of a running step is stored, for `etld logs` and in case of a crash.
const SAVE_OUTPUT_EVERY: Duration = Duration::from_secs(3);
/// The share of `stop_grace` that a step gets. The rest is for recording and reporting the run.
const STEP_GRACE_SHARE: f64 = 0.6;
/// How often a transient error may keep a step's attachments out of the ledger before the run goes on without them.
const ATTACHMENT_ATTEMPTS: u32 = 3;

enum StepTaskEnd {
    Attempt { position: usize, outcome: AttemptOutcome, elapsed: Duration },
    RetryDelay { position: usize },
}

/// What to do once the decisions so far are stored.
enum NextMove {
    /// Start the steps at these positions, which may be none, and wait.
    Start(Vec<usize>),
    End(RunStatus),
}

struct Driver<'a> {
    services: &'a Services,
    lease: &'a Lease,
    plan: RunPlan,
    /// Of each step, by position.
    outputs: Vec<Rc<RefCell<StepOutput>>>,
    tasks: JoinSet<StepTaskEnd>,
    /// The positions of the steps that have changed since they were last stored.
    changed: BTreeSet<usize>,
    /// Cancelled by a stop or a cancel request.
    halt: CancellationToken,
    /// Whether the halt came from a cancel request.
    cancelled: bool,
}

/// Returns the plan with every step settled and stored, and the run's status set.
pub async fn drive(services: &Services, plan: RunPlan, lease: &Lease) -> Result<RunPlan> {
    let began = Instant::now();
    let outputs = plan.run.steps.iter().map(|_| Rc::default()).collect();
    let halt = services.stop.child_token();
    if plan.halted {
        halt.cancel();
    }
    let mut driver = Driver {
        services,
        lease,
        plan,
        outputs,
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
    /// Logs the start. For a run that is taken up again, also restores what its earlier process left.
    async fn open(&mut self) -> Result<()> {
        let run = &self.plan.run;
        if run.steps.iter().all(|step| step.attempts == 0) {
            tracing::info!("run started, for {}", run.detail.values.run_date);
            return Ok(());
        }
        tracing::info!("run taken up again, for {}", run.detail.values.run_date);
        let stored =
            self.services.persist(run, async || self.services.ledger.read().await?.outputs(run.id).await).await?;
        for (output, (_, text)) in self.outputs.iter().zip(stored) {
            output.replace(StepOutput::continuing(&text.unwrap_or_default()));
        }
        self.revoke_earlier_attempts().await;
        self.poll_for_cancel().await;
        Ok(())
    }

    /// Fences the unfinished attempts of the run's earlier process out of the database. A PostgreSQL lease
    /// can expire while its holder lives on and writes. A SQLite lease is free only once its holder is dead.
    async fn revoke_earlier_attempts(&mut self) {
        let settings = &self.services.settings;
        let run = &mut self.plan.run;
        if !(settings.ledger.is_postgres() && settings.database.is_postgres()) {
            return;
        }
        let unfinished = run
            .steps
            .iter()
            .filter(|step| step.attempts > 0 && matches!(step.status, StepStatus::Pending | StepStatus::Interrupted));
        for (name, attempt) in unfinished.map(|step| (step.name.clone(), step.attempts)).collect::<Vec<_>>() {
            if let Err(error) = Fence::new(&run.receipt(&name), attempt).revoke(&settings.database).await {
                let cause = redact::scrub(error.headline());
                run.detail
                    .warnings
                    .push(format!("⚠️ the earlier attempt at {name} could not be shut out of the database: {cause}"));
            }
        }
    }

    async fn run_steps(&mut self) -> Result<RunStatus> {
        let mut poll = interval_at(Instant::now() + CANCEL_POLL, CANCEL_POLL);
        poll.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut saved_at = Instant::now();
        loop {
            match self.decide() {
                NextMove::Start(positions) => self.save_and_start(positions).await?,
                NextMove::End(status) => {
                    self.save().await?;
                    return Ok(status);
                }
            }
            tokio::select! {
                Some(ended) = self.tasks.join_next() => {
                    self.apply(ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())));
                }
                _ = poll.tick() => {
                    self.poll_for_cancel().await;
                    if saved_at.elapsed() > SAVE_OUTPUT_EVERY {
                        saved_at = Instant::now();
                        self.note_progress();
                    }
                }
            }
        }
    }

    /// Applies decisions to the records until there is something to wait for, or the run is over.
    fn decide(&mut self) -> NextMove {
        let mut starting = Vec::new();
        loop {
            match decide::next(&self.plan.pipeline, &self.plan.run.steps) {
                NextAction::Wait => return NextMove::Start(starting),
                NextAction::End(status) => return NextMove::End(status),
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

    /// The workers' processes start up while the ledger syncs to disk. They get their jobs only after
    /// that, so no step does any work before the ledger says that it is running.
    async fn save_and_start(&mut self, positions: Vec<usize>) -> Result<()> {
        let workers: Vec<IdleWorker> =
            positions.iter().map(|_| IdleWorker::start(&self.services.settings, &self.services.outbox)).collect();
        self.save().await?;
        for (position, worker) in positions.into_iter().zip(workers) {
            self.start(position, worker);
        }
        Ok(())
    }

    fn start(&mut self, position: usize, worker: IdleWorker) {
        let settings = &self.services.settings;
        let run = &self.plan.run;
        let definition = &self.plan.pipeline.steps[position];
        let attempt = run.steps[position].attempts;
        let setup = AttemptSetup {
            receipt: run.receipt(&definition.name),
            values: run.values_for(&definition.name),
            attempt,
            previous_rows: self.plan.baselines.rows(&definition.name),
            timeout: definition.timeout,
            data_dir: settings.data_dir.clone(),
            database: settings.database.clone(),
            sharing: definition.sharing,
        };
        let job = WorkerJob { dir: settings.dir.clone(), keys: definition.keys.clone(), setup };
        let halt = self.halt.clone();
        let grace = settings.daemon.stop_grace.mul_f64(STEP_GRACE_SHARE);
        let output = self.outputs[position].clone();
        output.borrow_mut().begin_attempt(attempt);
        let task = async move {
            if attempt == 1 {
                tracing::info!("started");
            } else {
                tracing::info!("started attempt {attempt}");
            }
            let began = Instant::now();
            let outcome = worker::attempt(worker, job, &output, &halt, grace).await;
            StepTaskEnd::Attempt { position, outcome, elapsed: began.elapsed() }
        };
        self.tasks.spawn_local(task.instrument(self.span(position)));
    }

    fn apply(&mut self, ended: StepTaskEnd) {
        match ended {
            StepTaskEnd::Attempt { position, outcome, elapsed } => self.settle_attempt(position, outcome, elapsed),
            StepTaskEnd::RetryDelay { position } => self.plan.run.steps[position].status = StepStatus::Pending,
        }
    }

    fn settle_attempt(&mut self, position: usize, outcome: AttemptOutcome, elapsed: Duration) {
        let _in_span = self.span(position).entered();
        let definition = &self.plan.pipeline.steps[position];
        let step = &mut self.plan.run.steps[position];
        step.elapsed = elapsed;
        step.report = self.outputs[position].borrow().report.clone();
        let AttemptOutcome::Ended(verdict) = outcome else {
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
                let delay = decide::retry_delay(definition, step, fastrand::f64());
                let halt = self.halt.clone();
                tracing::warn!("attempt {} failed, next in {}: {cause}", step.attempts, text::duration(delay));
                self.tasks.spawn_local(async move {
                    halt.run_until_cancelled(sleep(delay)).await;
                    StepTaskEnd::RetryDelay { position }
                });
            }
            _ => tracing::error!("failed: {cause}"),
        }
        self.set(position, status, message);
    }

    fn set(&mut self, position: usize, status: StepStatus, message: Option<String>) {
        let step = &mut self.plan.run.steps[position];
        step.status = status;
        step.message = message;
        self.changed.insert(position);
    }

    fn set_halted(&mut self, position: usize, cause: String) {
        if self.cancelled {
            self.set(position, StepStatus::Cancelled, Some("cancelled on request".to_owned()));
        } else {
            self.set(position, StepStatus::Interrupted, Some(cause));
        }
    }

    /// Has the next save store each running step that has new output.
    fn note_progress(&mut self) {
        for (position, (step, output)) in self.plan.run.steps.iter_mut().zip(&self.outputs).enumerate() {
            if step.status == StepStatus::Running && output.borrow().is_unsaved() {
                step.report = output.borrow().report.clone();
                self.changed.insert(position);
            }
        }
    }

    /// Records the receipt that the step has committed since it was last stored, if any.
    fn note_receipt(&mut self, position: usize) {
        if let Some(receipt) = self.outputs[position].borrow_mut().receipt.take() {
            let database = self.services.settings.database.to_string();
            self.plan.run.steps[position].receipt = Some(KnownReceipt { receipt, database, written_at: clock::now() });
        }
    }

    async fn poll_for_cancel(&mut self) {
        self.lease.restore_lock_file();
        // A ledger that cannot be read now is reported by the next write.
        let requested = async { self.services.ledger.read().await?.cancel_requested(self.plan.run.id).await };
        if !self.cancelled && requested.await.unwrap_or(false) {
            tracing::warn!("cancelling, on request");
            self.cancelled = true;
            self.halt.cancel();
        }
    }

    /// Stores every changed step in one transaction, so the end of a step and the start of the next share a sync.
    async fn save(&mut self) -> Result<()> {
        let changed = std::mem::take(&mut self.changed);
        if changed.is_empty() {
            return Ok(());
        }
        changed.iter().for_each(|position| self.note_receipt(*position));
        // Only the attachments of ended steps are stored: a step that is tried again makes its files again.
        let ended = changed.iter().filter(|position| {
            !matches!(self.plan.run.steps[**position].status, StepStatus::Running | StepStatus::Waiting)
        });
        let take = |position: &usize| {
            let files = std::mem::take(&mut self.outputs[*position].borrow_mut().attachments);
            files.into_iter().zip(std::iter::repeat(*position))
        };
        let attachments: Vec<_> = ended.flat_map(take).collect();
        let mut attempts = 0;
        // Returns the run with its new warnings, if it had to be stored without the attachments.
        let write = async || {
            attempts += 1;
            let Err(error) = self.store(&self.plan.run, &changed, &attachments).await else { return Ok(None) };
            if attachments.is_empty() || (error.is_transient() && attempts < ATTACHMENT_ATTEMPTS) {
                return Err(error);
            }
            // If this works, the ledger is well and the attachments are at fault. They must not hold the run.
            let warned = with_warnings_of_unstored(&self.plan.run, &attachments, &error);
            self.store(&warned, &changed, &[]).await.map(|()| Some(warned))
        };
        if let Some(warned) = self.services.persist(&self.plan.run, write).await? {
            self.plan.run = warned;
        }
        Ok(())
    }

    /// Each attachment comes with the position of its step.
    async fn store(&self, run: &Run, changed: &BTreeSet<usize>, attachments: &[(Attachment, usize)]) -> Result<()> {
        let ledger = &self.services.ledger;
        let mut session = ledger.write_under(self.lease).await?;
        ledger.check_room_for_files(attachments.iter().map(|(file, _)| file.bytes.len() as u64).sum())?;
        for position in changed {
            let output = self.outputs[*position].borrow_mut().save();
            session.save_step(run, *position, Some(output)).await?;
        }
        for (attachment, position) in attachments {
            session.save_attachment(run.id, &run.steps[*position].name, attachment).await?;
        }
        session.commit().await
    }

    fn span(&self, position: usize) -> Span {
        tracing::error_span!("step", step = self.plan.run.steps[position].name)
    }
}

fn with_warnings_of_unstored(run: &Run, attachments: &[(Attachment, usize)], error: &DatabaseError) -> Run {
    let mut run = run.clone();
    let cause = redact::scrub(error.headline());
    for (file, position) in attachments {
        run.steps[*position]
            .report
            .warnings
            .push(format!("{} is not sent, as it could not be stored: {cause}", file.name));
    }
    run
}
