//! Carries one run from its first step to its summary.
//!
//! The ledger is written before each step starts and after it ends, so whoever next holds the
//! pipeline's lease can tell exactly how far the run got.

mod begin;
mod data_loss;
mod decide;
mod drive;
mod finish;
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
        // At error level the tags show under any log filter.
        let span = tracing::error_span!("run", pipeline = plan.run.pipeline, run = plan.run.id);
        let work = async {
            let heartbeat = plan.pipeline.heartbeat_url.clone();
            let started = heartbeat
                .clone()
                .map(|url| tokio::task::spawn_local(heartbeat::ping(url, Ping::Start).in_current_span()));
            let (ended, healthy) = tokio::select! {
                biased;
                () = lease.lost() => return Err(DatabaseError::transient("the ledger was out of reach for too long, so the run is left to whoever takes it over")),
                ended = async { finish::finish(self, drive::drive(self, plan, lease).await?, lease).await } => ended?,
            };
            if let Some((url, started)) = heartbeat.zip(started) {
                let _ = started.await;
                heartbeat::ping(url, if healthy { Ping::Success } else { Ping::Fail }).await;
            }
            Ok(ended)
        };
        work.instrument(span).await
    }

    /// Repeats a write until the ledger takes it. A step's outcome is not dropped for a full disk.
    async fn persist<T>(&self, mut write: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        loop {
            match write().await {
                Ok(written) => {
                    self.outbox.ledger_worked();
                    return Ok(written);
                }
                Err(error) if self.stop.is_cancelled() => return Err(error),
                Err(error) => self.outbox.ledger_failed(&error),
            }
            self.stop.run_until_cancelled(tokio::time::sleep(LEDGER_RETRY)).await;
        }
    }
}
