//! The daemon's background tasks. One that panics is started again.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::sleep;

use super::{Daemon, Frontend};
use crate::engine::operations::health;
use crate::notify::heartbeat::{self, Ping};

/// How soon a run whose process has died is noticed.
const LOOK_FOR_ABANDONED: Duration = Duration::from_secs(2);
/// How late a slot can be after a suspend.
const LOOK_AT_WALL_CLOCK: Duration = Duration::from_millis(500);

pub fn keep_alive<T: 'static>(name: &'static str, shared: T, task: impl AsyncFn(&T) + 'static) -> JoinHandle<()> {
    spawn_local(async move {
        while AssertUnwindSafe(task(&shared)).catch_unwind().await.is_err() {
            tracing::error!("the {name} task panicked, and starts again");
            sleep(Duration::from_secs(1)).await;
        }
    })
}

pub fn start_helpers(daemon: &Rc<Daemon>) {
    keep_alive("wall clock", daemon.clone(), async |daemon| daemon.watch_wall_clock().await);
    for frontend in &daemon.frontends {
        let shared = (daemon.clone(), frontend.clone());
        keep_alive(frontend.name(), shared, async |(daemon, frontend)| daemon.run_frontend(&**frontend).await);
    }
    keep_alive("reload", daemon.clone(), async |daemon| daemon.reload_on_change().await);
    keep_alive("lookout", daemon.clone(), async |daemon| daemon.look_out().await);
    if daemon.ledger.location().is_postgres() {
        keep_alive("replicas", daemon.clone(), async |daemon| daemon.watch_replicas().await);
    }
    keep_alive("heartbeat", daemon.clone(), async |daemon| daemon.send_heartbeats().await);
}

impl Daemon {
    /// Runs a frontend, and starts it again when a reload changes settings that it has read.
    async fn run_frontend(self: &Rc<Self>, frontend: &dyn Frontend) {
        let mut reloaded = self.reloaded.subscribe();
        while !self.stop.is_cancelled() {
            let started_with = self.project();
            let is_outdated = |_: &()| frontend.needs_restart(&started_with.settings, &self.project().settings);
            tokio::select! {
                () = frontend.serve(self) => return,
                _ = reloaded.wait_for(is_outdated) => {}
            }
        }
    }

    /// Wakes the reconcile loop when the wall clock enters another minute. The loop's own timer is
    /// monotonic, so it cannot see a suspend or a step of the clock.
    async fn watch_wall_clock(&self) {
        let minute = || chrono::Utc::now().timestamp().div_euclid(60);
        let mut last_seen = minute();
        loop {
            sleep(LOOK_AT_WALL_CLOCK).await;
            if minute() != last_seen {
                last_seen = minute();
                self.wake();
            }
        }
    }

    /// Wakes the reconcile loop for a run whose process has died, for a ledger that was replaced, and
    /// when a write gets stuck or goes through, which `health` learns from the next pass.
    async fn look_out(&self) {
        let mut stuck_writes = Vec::new();
        loop {
            sleep(LOOK_FOR_ABANDONED).await;
            let running = async { self.ledger.read().await?.running().await }.await;
            let is_abandoned =
                running.unwrap_or_default().iter().any(|run| !self.active.borrow().contains(&run.pipeline));
            let stuck_before = std::mem::replace(&mut stuck_writes, self.stuck_writes());
            if is_abandoned || !self.registration.has_lease() || stuck_before != stuck_writes {
                self.wake.notify_one();
            }
        }
    }

    /// Wakes the reconcile loop when another replica has stopped, as it may have left a run to go on
    /// with, and while the ledger is out of reach, so that the loop reports that and takes its lease again.
    async fn watch_replicas(&self) {
        let mut known = HashSet::new();
        loop {
            let recorded = async { self.ledger.read().await?.daemons().await }.await;
            if recorded.is_err() || !self.registration.has_lease() {
                self.wake.notify_one();
            }
            if let Ok(recorded) = recorded {
                let present: HashSet<String> = recorded.into_iter().map(|(name, _)| name).collect();
                if !known.is_subset(&present) {
                    self.wakeups_refreshed_at.set(None);
                    self.wake.notify_one();
                }
                known = present;
            }
            sleep(LOOK_FOR_ABANDONED).await;
        }
    }

    async fn send_heartbeats(&self) {
        self.registration.registered().await;
        loop {
            let project = self.project();
            if let Some(url) = project.settings.daemon.heartbeat_url.clone() {
                let problems =
                    health::problems(&project.settings, &self.ledger, self.outbox.telegram(), &self.frontends).await;
                if !self.stop.is_cancelled() {
                    heartbeat::ping(url, if problems.is_empty() { Ping::Success } else { Ping::Fail }).await;
                }
            }
            sleep(project.settings.daemon.pulse() * 2).await;
        }
    }
}
