//! The wall clock. Everything reads it here, so that tests can move it.

use std::time::Duration;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, Utc};

pub type Timestamp = DateTime<Utc>;

pub fn now() -> Timestamp {
    Utc::now() + crate::base::faults::clock_offset()
}

/// The time from `start` to `end`, or zero if the clock went back in between.
pub fn between(start: Timestamp, end: Timestamp) -> Duration {
    (end - start).to_std().unwrap_or_default()
}

pub fn rfc3339(time: Timestamp) -> String {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

/// A time for people to read.
pub fn readable(time: Timestamp) -> String {
    time.format("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// An ISO 8601 date or time, in UTC if it has an offset.
pub fn parse_iso(text: &str) -> Option<NaiveDateTime> {
    if text.len() < 10 || text.as_bytes()[4] != b'-' {
        return None;
    }
    let text = text.replacen(' ', "T", 1);
    let date = |_| text.parse::<NaiveDate>().map(|date| date.and_time(NaiveTime::MIN));
    let zoned = |_| DateTime::parse_from_str(&text, "%Y-%m-%dT%H:%M:%S%.f%#z").map(|time| time.naive_utc());
    text.parse::<NaiveDateTime>().or_else(date).or_else(zoned).ok()
}
