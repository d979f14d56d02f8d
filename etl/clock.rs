//! The wall clock. Everything reads it here, so that tests can move it.

use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};

pub type Instant = DateTime<Utc>;

pub fn now() -> Instant {
    Utc::now() + crate::faults::clock_offset()
}

/// The time from `start` to `end`, or zero if the clock went back in between.
pub fn between(start: Instant, end: Instant) -> Duration {
    (end - start).to_std().unwrap_or_default()
}

pub fn rfc3339(instant: Instant) -> String {
    instant.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

/// An instant for people to read.
pub fn readable(instant: Instant) -> String {
    instant.format("%Y-%m-%d %H:%M:%S UTC").to_string()
}
