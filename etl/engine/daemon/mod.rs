//! Runs the schedule for ever.
//!
//! The ledger decides what is due. Timers, signals and the wall clock only wake the loop that asks it.

mod clock_watch;
mod frontend;
mod ledger_watch;
mod pass;
mod reconcile;
mod registration;
mod reload;
mod roster;
mod tasks;

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

pub use self::frontend::Frontend;
use super::operations::OperationError;
use super::runner::Services;
use super::supervisor::SupervisorLink;
use crate::base::os::machine::Mount;
use crate::base::os::signals::Signals;
use crate::base::{clock, faults, logging, text};
use crate::ledger::Ledger;
use crate::notify::channels::telegram::TelegramChat;
use crate::notify::outbox::{GiveUp, Outbox};
use crate::step::Registry;
use crate::step::pipeline::{Pipeline, Project};

/// How soon a ledger that failed is tried again.
const RETRY: Duration = Duration::from_secs(1);
/// The share of `stop_grace` that the daemon takes, so that it has exited before the supervisor sends SIGKILL.
const OWN_GRACE: f64 = 0.9;

/// What the daemon's tasks and its frontends share.
pub struct Daemon {
    project: RefCell<Rc<Project>>,
    /// When the project was read. A new schedule begins then, and not at the next pass, so that the
    /// slot which the log announced as the next one does run.
    config_read_at: Cell<clock::Timestamp>,
    config: reload::ConfigWatcher,
    /// Whether a pass has looked for pipelines that this project removes or renames.
    is_roster_compared: Cell<bool>,
    pub ledger: Rc<Ledger>,
    ledger_watch: ledger_watch::LedgerWatch,
    pub outbox: Rc<Outbox>,
    link: SupervisorLink,
    /// Cancelled when the process has been asked to stop.
    pub stop: CancellationToken,
    wake: Notify,
    registration: registration::Registration,
    /// When each pipeline next needs looking at. One that is not listed needs it now.
    wakeups: RefCell<HashMap<String, super::scheduler::Wakeup>>,
    /// The pipelines that are due, and wait because `MOST_RUNS_AT_ONCE` are running.
    waiting_for_room: RefCell<HashSet<String>>,
    /// When the wakeups were last worked out from the ledger. `None` has the next pass do that.
    wakeups_refreshed_at: Cell<Option<Instant>>,
    /// The pipelines that this process is running.
    active: RefCell<HashSet<String>>,
    /// Those whose run has ended since the last pass began.
    ended: RefCell<Vec<String>>,
    clock_problem: RefCell<Option<String>>,
    frontends: Vec<Rc<dyn Frontend>>,
    /// Tells the tasks that run the frontends of each config that is adopted.
    reloaded: watch::Sender<()>,
}

pub async fn main(
    path: PathBuf,
    registry: Registry,
    frontends: Vec<Rc<dyn Frontend>>,
    link: SupervisorLink,
    signals: Signals,
) -> Result<(), OperationError> {
    let stop = signals.stop;
    tracing::info!("etld {} is starting", env!("CARGO_PKG_VERSION"));
    let telegram = TelegramChat::from_environment();
    let config =
        reload::ConfigWatcher::new(path, registry, frontends.clone(), signals.reload, telegram.as_ref().err().cloned());
    let outbox = Rc::new(Outbox::with_logging(telegram.unwrap_or(None)));
    tasks::keep_alive("sender", outbox.clone(), async |outbox| outbox.serve().await);

    let Some(project) = stop.run_until_cancelled(config.wait_for_good(&outbox, &link)).await else { return Ok(()) };
    let ledger = Rc::new(Ledger::new(project.settings.ledger.clone()));
    outbox.attach(ledger.clone());
    let daemon = Rc::new(Daemon {
        project: RefCell::new(Rc::new(project)),
        config_read_at: Cell::new(clock::now()),
        config,
        is_roster_compared: Cell::default(),
        ledger_watch: ledger_watch::LedgerWatch::default(),
        registration: registration::Registration::new(&ledger),
        ledger,
        outbox,
        link,
        stop,
        wake: Notify::new(),
        wakeups: RefCell::default(),
        waiting_for_room: RefCell::default(),
        wakeups_refreshed_at: Cell::default(),
        active: RefCell::default(),
        ended: RefCell::default(),
        clock_problem: RefCell::default(),
        frontends,
        reloaded: watch::Sender::new(()),
    });
    // Only a ledger that answers can refuse this daemon. One that does not is reported, and waited for, by the loop.
    if let Some(Ok(false)) = daemon.stop.run_until_cancelled(daemon.registration.claim(&daemon.ledger)).await {
        return Err(OperationError::AlreadyRunning(format!(
            "another daemon is already running on {}",
            daemon.ledger.location()
        )));
    }
    daemon.apply_settings();
    daemon.introduce();
    if let Some(alert) = reload::broken_pipelines_alert(&daemon.project()) {
        daemon.stop.run_until_cancelled(daemon.outbox.post(alert)).await;
    }
    let reconciling =
        tasks::keep_alive("reconcile", daemon.clone(), async |daemon| daemon.reconcile_until_stopped().await);
    tasks::start_helpers(&daemon);

    daemon.stop.cancelled().await;
    let deadline = Instant::now() + daemon.project().settings.daemon.stop_grace.mul_f64(OWN_GRACE);
    let wind_down = async {
        let _ = reconciling.await;
        daemon.wind_down(deadline).await;
    };
    if timeout_at(deadline, wind_down).await.is_err() {
        tracing::warn!("stop_grace is over; what is left is taken up at the next start");
    }
    tracing::info!("stopped");
    Ok(())
}

impl Daemon {
    /// Has the reconcile loop make a pass now, which also stores the frontends' problems.
    pub fn wake(&self) {
        self.wake.notify_one();
    }

    /// Ends once the ledger holds this daemon's record.
    pub async fn ready(&self) {
        self.registration.registered().await;
    }

    pub fn project(&self) -> Rc<Project> {
        self.project.borrow().clone()
    }

    fn services(&self) -> Services {
        Services {
            settings: self.project().settings.clone(),
            ledger: self.ledger.clone(),
            outbox: self.outbox.clone(),
            stop: self.stop.clone(),
        }
    }

    fn apply_settings(&self) {
        let settings = &self.project().settings;
        self.link.beat(&settings.daemon);
        if let Err(error) = logging::set_file(settings.daemon.log_file.as_deref()) {
            tracing::error!("log_file cannot be written: {error}");
        }
        self.outbox.set_channels(settings);
        if let Some(telegram) = self.outbox.telegram() {
            telegram.bot.rotate_every(settings.telegram.rotate_client);
        }
    }

    /// Logs what a user checks first: where the data goes, and who is told.
    fn introduce(&self) {
        let settings = &self.project().settings;
        tracing::info!("database {}, ledger {}", settings.database, settings.ledger);
        match self.outbox.telegram() {
            Some(telegram) => tracing::info!("summaries go to Telegram chat {}", telegram.chat),
            None if settings.channels.is_empty() => {
                tracing::info!("there is no TELEGRAM_BOT_TOKEN, so summaries go to this log only")
            }
            None => tracing::info!("there is no TELEGRAM_BOT_TOKEN, so summaries for Telegram go to this log only"),
        }
        for channel in &settings.channels {
            let role = if channel.fallback_after.is_some() { ", as a fallback too" } else { "" };
            tracing::info!("channel {} is set up{role}", channel.name);
        }
        for path in [&settings.database, &settings.ledger].into_iter().filter_map(|location| location.file()) {
            if let Some(mount) = Mount::of(path).filter(Mount::is_shared) {
                tracing::warn!(
                    "{} is on a shared mount ({}), so it uses SQLite's slower, safe journal; a named volume is better",
                    path.display(),
                    mount.kind
                );
            }
        }
        self.log_next_slots();
    }

    fn log_next_slots(&self) {
        let now = clock::now();
        for pipeline in &self.project().pipelines {
            let Pipeline { name, schedule, .. } = &**pipeline;
            let steps = text::count(pipeline.steps.len(), "step");
            match schedule.after(now) {
                Some(slot) => {
                    tracing::info!("pipeline {name}: {steps}, schedule {schedule}, next run {}", schedule.rfc3339(slot))
                }
                None => tracing::info!("pipeline {name}: {steps}, runs only on request"),
            }
        }
    }

    async fn reconcile_until_stopped(self: &Rc<Self>) {
        let write = self.outbox.watch_write(ledger_watch::SCHEDULE);
        while !self.stop.is_cancelled() {
            faults::panic_point("reconcile");
            let settings = &self.project().settings.daemon;
            self.link.beat(settings);
            let pause = match self.reconcile().await {
                Ok(()) => {
                    write.worked();
                    self.until_next_wakeup()
                }
                Err(error) => {
                    write.failed(&error);
                    // So that the next pass has something to write, and its success shows that writing works.
                    self.registration.forget_stored();
                    RETRY
                }
            };
            self.stop.run_until_cancelled(timeout(pause.min(settings.pulse()), self.wake.notified())).await;
        }
    }

    async fn wind_down(&self, deadline: Instant) {
        while !self.active.borrow().is_empty() {
            sleep(Duration::from_millis(5)).await;
        }
        if let Err(error) = self.registration.leave(&self.ledger).await {
            tracing::warn!("the ledger did not take note of this stop: {error}");
        }
        if !self.outbox.flush(deadline - Instant::now(), GiveUp::OnAnyFailure).await {
            tracing::warn!("messages stay queued until the next start");
        }
        for frontend in &self.frontends {
            frontend.drain(deadline - Instant::now()).await;
        }
        self.ledger.close().await;
    }
}
