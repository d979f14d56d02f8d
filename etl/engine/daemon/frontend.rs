//! How a frontend, such as the bot or the metrics server, runs inside the daemon without the daemon naming it.

use std::rc::Rc;
use std::time::Duration;

use super::Daemon;
use crate::config::{ConfigError, Settings};
use crate::ledger::Queue;

/// A task that the daemon keeps running beside its scheduler. `lib.rs` lists them.
#[async_trait::async_trait(?Send)]
pub trait Frontend {
    /// What the log calls it.
    fn name(&self) -> &'static str;

    /// Does its work for ever. It may be dropped at any point, and is called again after a panic.
    async fn serve(&self, daemon: &Rc<Daemon>);

    /// Whether [`serve`](Self::serve) must start again when a reload changes the settings so.
    fn needs_restart(&self, old: &Settings, new: &Settings) -> bool;

    /// Refuses settings that it cannot work with.
    fn check(&self, _settings: &Settings) -> Result<(), ConfigError> {
        Ok(())
    }

    /// What is wrong with it now, for `health`. Call [`Daemon::wake`] when this changes.
    fn problems(&self) -> Vec<String> {
        Vec::new()
    }

    /// The outbox queues that it sends from under these settings, which `health` watches.
    fn queues(&self, _settings: &Settings) -> Vec<Queue> {
        Vec::new()
    }

    /// At a stop, finishes what it has in flight, for no longer than `limit`.
    async fn drain(&self, _limit: Duration) {}
}
