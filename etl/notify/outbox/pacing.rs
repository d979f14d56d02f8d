//! How long a sender waits: between messages, to stay within a rate limit, and after a failure.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::notify::channels::RateLimit;

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// One second, doubled for each earlier failure, up to a minute.
pub fn backoff(earlier_failures: u32) -> Duration {
    LONGEST_BACKOFF.min(Duration::from_secs(1 << earlier_failures.min(10)))
}

/// A token bucket.
pub struct Pacer {
    pub limit: RateLimit,
    /// When the bucket will be full again.
    full_at: Cell<Instant>,
}

impl Pacer {
    pub fn new(limit: RateLimit) -> Self {
        Self { limit, full_at: Cell::new(Instant::now()) }
    }

    /// Returns when one more request may be made.
    pub async fn wait_for_turn(&self) {
        let RateLimit { burst, interval, .. } = self.limit;
        let now = Instant::now();
        let full_at = self.full_at.get().max(now) + interval;
        self.full_at.set(full_at);
        if full_at > now + interval * burst {
            sleep_until(full_at - interval * burst).await;
        }
    }
}
