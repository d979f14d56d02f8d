//! The wall clock. Everything reads it here, so that tests can move it.

use std::time::Duration;

use chrono::{DateTime, Utc};

pub type Timestamp = DateTime<Utc>;

pub fn now() -> Timestamp {
    Utc::now() + crate::base::faults::clock_offset()
}

/// The time from `start` to `end`, or zero if the clock went back in between.
pub fn between(start: Timestamp, end: Timestamp) -> Duration {
    (end - start).to_std().unwrap_or_default()
}

/// A time for people to read.
pub fn readable(time: Timestamp) -> String {
    time.format("%Y-%m-%d %H:%M:%S UTC").to_string()
}
