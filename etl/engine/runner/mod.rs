//! Carries one run from its first step to its summary.
//!
//! The ledger is written before each step starts and after it ends, so whoever next holds the
//! pipeline's lease can tell exactly how far the run got.
//!
//! `begin` makes a plan, `drive` runs its steps as `decide` says, and `finish` records and reports the end.

mod announce;
mod begin;
mod data_loss;
mod decide;
mod drive;
mod finish;
mod skipped_work;
pub mod slots;

use std::rc::Rc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tracing::Instrument;

pub use begin::{NotifyOverride, RunPlan, values_at, values_on};

use crate::base::message::Message;
use crate::config::Settings;
use crate::db::{DatabaseError, Result};
use crate::ledger::{Lease, Ledger, Run};
use crate::notify::heartbeat::{self, Ping};
use crate::notify::outbox::Outbox;

const LEDGER_RETRY: Duration = Duration::from_secs(1);

/// What every run in this process shares.
#[derive(Clone)]
pub struct Services {
    pub settings: Settings,
    pub ledger: Rc<Ledger>,
    pub outbox: Rc<Outbox>,
    /// Cancelled when the process has been asked to stop.
    pub stop: CancellationToken,
}

pub struct EndedRun {
    pub run: Run,
    pub summary: Message,
}

impl Services {
    /// Carries out `plan`, under its pipeline's lease, and records and reports how it ended.
    /// After an error the run is still `running` in the ledger, for the lease's next holder.
    pub async fn execute(&self, plan: RunPlan, lease: &Lease) -> Result<EndedRun> {
        // The span is at error level so that its fields are on every log line, whatever the filter.
        let span = tracing::error_span!("run", pipeline = plan.run.pipeline, run = plan.run.id);
        let work = async {
            let heartbeat_url = plan.pipeline.heartbeat_url.clone();
            let start_ping = heartbeat_url
                .clone()
                .map(|url| tokio::task::spawn_local(heartbeat::ping(url, Ping::Start).in_current_span()));
            let run_to_end = async {
                let plan = drive::drive(self, plan, lease).await?;
                finish::finish(self, plan, lease).await
            };
            let replacements = self.ledger.replacements();
            let recorded = tokio::select! {
                biased;
                () = lease.lost() => return Err(self.lost_lease_error(replacements)),
                recorded = run_to_end => recorded?,
            };
            if let Some((url, start_ping)) = heartbeat_url.zip(start_ping) {
                // The two pings must arrive in order.
                let _ = start_ping.await;
                heartbeat::ping(url, recorded.ping).await;
            }
            Ok(recorded.ended)
        };
        work.instrument(span).await
    }

    /// Why a run lost its lease. `replacements` is the ledger's count of them from when the run began.
    fn lost_lease_error(&self, replacements: u32) -> DatabaseError {
        DatabaseError::transient(if self.ledger.replacements() == replacements {
            "the ledger was out of reach for too long, so the run is left to whoever takes it over"
        } else {
            "the ledger was deleted or replaced, so the run was stopped"
        })
    }

    /// Repeats `write` until the ledger takes it or the process is stopping, so that a full disk loses no outcome.
    async fn persist<T>(&self, run: &Run, mut write: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let watched = self.outbox.watch_write(format!("run {} of {}", run.id, run.pipeline));
        loop {
            match write().await {
                Ok(written) => {
                    watched.worked();
                    return Ok(written);
                }
                Err(error) if self.stop.is_cancelled() => return Err(error),
                Err(error) => watched.failed(&error),
            }
            self.stop.run_until_cancelled(tokio::time::sleep(LEDGER_RETRY)).await;
        }
    }
}
