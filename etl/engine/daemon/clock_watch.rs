//! Tells a clock that was wrong and has been corrected from one that has just gone wrong.
//!
//! Both look like a step back. But only a correction lands in a stretch of time that the clock had
//! jumped over. Then the slots ahead are real and must be freed; otherwise they have run already.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use crate::base::clock::Timestamp;

/// Less than this is drift, or the difference between two replicas.
const TOLERANCE: TimeDelta = TimeDelta::minutes(2);
/// A slot that ran early runs again at its real time only after a correction this large, as in Debian
/// cron. Downtime looks like a jump too, so a small step back into it may be no correction at all.
pub const REPEATS_SLOTS: TimeDelta = TimeDelta::hours(3);
const JUMPS_KEPT: usize = 8;
/// 2026-01-01. A clock before etld existed is never a corrected one.
const EARLIEST_REAL: Timestamp = Timestamp::from_timestamp(1_767_225_600, 0).unwrap();

#[derive(Serialize, Deserialize)]
pub struct ClockWatch {
    /// The latest time that the clock has shown.
    latest: Timestamp,
    /// The stretches that it has jumped over, each from and to.
    jumps: Vec<(Timestamp, Timestamp)>,
}

#[derive(Debug, PartialEq)]
pub enum ClockVerdict {
    Plausible,
    /// It had been ahead, and had reached this instant.
    Corrected(Timestamp),
    /// It is behind this instant, for no known reason.
    Behind(Timestamp),
}

impl Default for ClockWatch {
    fn default() -> Self {
        Self { latest: EARLIEST_REAL, jumps: Vec::new() }
    }
}

impl ClockWatch {
    pub fn observe(&mut self, now: Timestamp) -> ClockVerdict {
        let latest = self.latest;
        if now > latest + TOLERANCE {
            self.jumps.push((latest, now));
            self.jumps.drain(..self.jumps.len().saturating_sub(JUMPS_KEPT));
        }
        if now >= latest - TOLERANCE {
            self.latest = latest.max(now);
            return ClockVerdict::Plausible;
        }
        let Some(jump) = self.jumps.iter().position(|(from, to)| (*from..*to - TOLERANCE).contains(&now)) else {
            return ClockVerdict::Behind(latest);
        };
        self.jumps.truncate(jump + 1);
        self.jumps[jump].1 = now;
        self.latest = now;
        ClockVerdict::Corrected(latest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_return_into_skipped_time_is_a_correction() {
        let at = |minutes: i64| EARLIEST_REAL + TimeDelta::days(400) + TimeDelta::minutes(minutes);
        let mut watch = ClockWatch::default();
        for minute in 0..60 {
            assert_eq!(watch.observe(at(minute)), ClockVerdict::Plausible);
        }
        assert_eq!(watch.observe(at(30)), ClockVerdict::Behind(at(59)));
        assert_eq!(watch.observe(Timestamp::UNIX_EPOCH), ClockVerdict::Behind(at(59)));
        assert_eq!(watch.observe(at(9000)), ClockVerdict::Plausible);
        assert_eq!(watch.observe(at(61)), ClockVerdict::Corrected(at(9000)));
        assert_eq!(watch.observe(at(62)), ClockVerdict::Plausible);
    }
}
