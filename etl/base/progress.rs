//! Shows that a long load is alive: a bar on a terminal, and otherwise a log line now and then.

use std::time::{Duration, Instant};

use super::logging;

const LOG_EVERY: Duration = Duration::from_secs(10);

/// Moves the bar, if there is one, to a place in the input that is being read.
pub fn reached(bytes: u64, total: u64) {
    if let Some(bar) = logging::visible_bar() {
        bar.set_length(total);
        bar.set_position(bytes);
    }
}

/// Holds when progress was last logged.
pub struct Ticker(Instant);

impl Ticker {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    /// Shows how much is `done` on the bar. With no bar, logs it at most every `LOG_EVERY`.
    pub fn say(&mut self, done: impl FnOnce() -> String) {
        if let Some(bar) = logging::visible_bar() {
            bar.set_message(done());
        } else if self.0.elapsed() >= LOG_EVERY {
            tracing::info!("{} so far", done());
            self.0 = Instant::now();
        }
    }
}
