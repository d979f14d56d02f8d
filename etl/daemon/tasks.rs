//! The daemon's background tasks. One that panics is started again.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::Notify;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::sleep;
use tokio_cron_scheduler::{Job, JobScheduler, JobSchedulerError};

use super::Daemon;
use crate::bot::{Bot, Host};
use crate::heartbeat::{self, Ping};
use crate::ledger::Lease;
use crate::ops::health;
use crate::pipeline::Project;
use crate::runner::Plan;

/// How soon a run whose process has died is noticed.
const LOOK_FOR_ABANDONED: Duration = Duration::from_secs(2);

pub fn keep_alive<T: 'static>(name: &'static str, shared: T, task: impl AsyncFn(&T) + 'static) -> JoinHandle<()> {
    spawn_local(async move {
        while AssertUnwindSafe(task(&shared)).catch_unwind().await.is_err() {
            tracing::error!("the {name} task panicked, and starts again");
            sleep(Duration::from_secs(1)).await;
        }
    })
}

pub fn start_helpers(daemon: &Rc<Daemon>) {
    keep_alive("alarm", daemon.clone(), async |daemon| {
        if let Err(error) = daemon.sound_alarm().await {
            tracing::warn!("the wall-clock alarm did not start, so a slot can be late after a suspend: {error}");
        }
    });
    keep_alive("bot", daemon.clone(), async |daemon| daemon.keep_bot().await);
    keep_alive("metrics", daemon.clone(), async |daemon| daemon.serve_metrics().await);
    keep_alive("reload", daemon.clone(), async |daemon| daemon.reload_on_change().await);
    keep_alive("lookout", daemon.clone(), async |daemon| daemon.look_for_abandoned_runs().await);
    if daemon.ledger.location().file().is_none() {
        keep_alive("replicas", daemon.clone(), async |daemon| daemon.watch_replicas().await);
    }
    keep_alive("heartbeat", daemon.clone(), async |daemon| daemon.send_heartbeats().await);
}

impl Host for Daemon {
    fn project(&self) -> Rc<Project> {
        Daemon::project(self)
    }

    fn launch(self: Rc<Self>, plan: Plan, lease: Lease) {
        Daemon::launch(&self, plan, lease);
    }

    fn health_changed(&self) {
        self.wake.notify_one();
    }
}

impl Daemon {
    /// Stopping the bot at any point is as safe as a crash there.
    async fn keep_bot(self: &Rc<Self>) {
        self.presence.arrived().await;
        while !self.stop.is_cancelled() {
            let bot = Rc::new(Bot::new(self.clone(), self.ledger.clone(), self.outbox.clone()));
            self.bot.replace(Some(bot.clone()));
            tokio::select! {
                () = bot.serve(&self.stop) => {}
                () = self.bot_outdated.notified() => {}
            }
        }
    }

    /// The loop's timer is monotonic, so it cannot see a suspend or a step of the clock. This can.
    async fn sound_alarm(&self) -> Result<(), JobSchedulerError> {
        let rang = Arc::new(Notify::new());
        let bell = rang.clone();
        let scheduler = JobScheduler::new().await?;
        scheduler.add(Job::new("0 * * * * *", move |_, _| bell.notify_one())?).await?;
        scheduler.start().await?;
        loop {
            rang.notified().await;
            self.wake.notify_one();
        }
    }

    async fn look_for_abandoned_runs(&self) {
        loop {
            sleep(LOOK_FOR_ABANDONED).await;
            let running = async { self.ledger.read().await?.running().await }.await;
            if running.unwrap_or_default().iter().any(|run| !self.active.borrow().contains(&run.pipeline)) {
                self.wake.notify_one();
            }
        }
    }

    /// Wakes the loop for what gives it no other sign: a replica that has stopped, and may have left
    /// a run to go on with, and an outage, which is to be reported and rejoined from.
    async fn watch_replicas(&self) {
        let mut known = HashSet::new();
        loop {
            let recorded = async { self.ledger.read().await?.daemons().await }.await;
            if recorded.is_err() || !self.presence.has_lease() {
                self.wake.notify_one();
            }
            if let Ok(recorded) = recorded {
                let present: HashSet<String> = recorded.into_iter().map(|(name, _)| name).collect();
                if !known.is_subset(&present) {
                    self.reviewed_at.set(None);
                    self.wake.notify_one();
                }
                known = present;
            }
            sleep(LOOK_FOR_ABANDONED).await;
        }
    }

    async fn send_heartbeats(&self) {
        self.presence.arrived().await;
        loop {
            let project = self.project();
            if let Some(url) = project.settings.daemon.heartbeat_url.clone() {
                let problems =
                    health::problems(&project.settings, &self.ledger, self.outbox.telegram().is_some()).await;
                if !self.stop.is_cancelled() {
                    heartbeat::ping(url, if problems.is_empty() { Ping::Success } else { Ping::Fail }).await;
                }
            }
            sleep(project.settings.daemon.pulse() * 2).await;
        }
    }
}
