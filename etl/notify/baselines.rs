//! What is usual for each step, so that a summary can say when a step that has not failed is
//! still not right.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use crate::base::clock::Timestamp;
use crate::base::text;
use crate::ledger::{Run, StepRecord, StepStatus, Trigger};

const DURATIONS_KEPT: usize = 15;
/// Nothing is unusual for a step with fewer successes.
const MIN_SUCCESSES: usize = 5;
const SLOWER_BY: u32 = 4;
/// A step that is slower than usual by less than this never warns.
const SLOWER_BY_AT_LEAST: Duration = Duration::from_secs(5);
const GAPS_REMEMBERED: TimeDelta = TimeDelta::days(45);

#[derive(Default, Serialize, Deserialize)]
pub struct Baselines {
    /// The id of the newest run that has been observed.
    last_run: i64,
    steps: BTreeMap<String, StepBaseline>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StepBaseline {
    /// The durations of the latest successes.
    milliseconds: Vec<u64>,
    rows: Option<u64>,
    /// Runs in a row that had no data.
    #[serde(rename = "dry")]
    no_data_streak: u32,
    /// Earlier such streaks: when each ended, and its length. One is dropped when a later one is as long,
    /// so the first is the longest.
    gaps: Vec<(Timestamp, u32)>,
}

impl Baselines {
    /// The name under which the ledger keeps a pipeline's baselines.
    pub fn note(pipeline: &str) -> String {
        format!("habits {pipeline}")
    }

    /// The row count that the step gave the last time that it gave one.
    pub fn rows(&self, step: &str) -> Option<u64> {
        self.steps.get(step)?.rows
    }

    /// Learns from an ended run, and adds a warning to each step of it that was unusual.
    pub fn observe(&mut self, run: &mut Run, now: Timestamp) {
        // A resumed run was observed when it first ended. A backfill's runs are for other dates, and not typical.
        let is_sample = run.id > self.last_run && run.detail.trigger != Trigger::Backfill;
        self.last_run = self.last_run.max(run.id);
        if run.detail.only.is_none() {
            let names: HashSet<&String> = run.steps.iter().map(|step| &step.name).collect();
            self.steps.retain(|name, _| names.contains(name));
        }
        for step in &mut run.steps {
            let baseline = self.steps.entry(step.name.clone()).or_default();
            baseline.rows = step.report.rows.or(baseline.rows);
            if is_sample {
                let warning = baseline.observe(step, now);
                step.report.warnings.extend(warning);
            }
        }
    }
}

impl StepBaseline {
    /// Learns from the step, and returns a warning if it was unusual.
    fn observe(&mut self, step: &StepRecord, now: Timestamp) -> Option<String> {
        match step.status {
            StepStatus::Ok => {
                let warning = self.slowness_warning(step.elapsed);
                self.record_success(step.elapsed, now);
                warning
            }
            StepStatus::NoData => {
                self.no_data_streak += 1;
                self.no_data_warning()
            }
            _ => None,
        }
    }

    fn record_success(&mut self, elapsed: Duration, now: Timestamp) {
        self.milliseconds.push(elapsed.as_millis() as u64);
        self.milliseconds.drain(..self.milliseconds.len().saturating_sub(DURATIONS_KEPT));
        let streak = std::mem::take(&mut self.no_data_streak);
        self.gaps.retain(|(ended, length)| *length > streak && (now - *ended).abs() < GAPS_REMEMBERED);
        if streak > 0 {
            self.gaps.push((now, streak));
        }
    }

    fn slowness_warning(&self, elapsed: Duration) -> Option<String> {
        if self.milliseconds.len() < MIN_SUCCESSES {
            return None;
        }
        let mut sorted: Vec<Duration> = self.milliseconds.iter().copied().map(Duration::from_millis).collect();
        sorted.sort();
        let median = sorted[sorted.len() / 2];
        // One slow run does not raise the limit. Two do, so a step that is slow every Monday stops warning.
        let second_slowest = sorted[sorted.len() - 2];
        let limit = (median * SLOWER_BY).max(second_slowest * 2).max(median + SLOWER_BY_AT_LEAST);
        (elapsed > limit)
            .then(|| format!("took {}, and usually takes {}", text::duration(elapsed), text::duration(median)))
    }

    fn no_data_warning(&self) -> Option<String> {
        let streak = self.no_data_streak;
        let longest = self.gaps.first().map_or(0, |(_, length)| *length);
        // A holiday can make a weekend's gap twice as long, so only a longer streak warns.
        // It warns again each time that it doubles.
        let limit = (longest * 2 + 1).max(3);
        let is_due = streak.is_multiple_of(limit) && (streak / limit).is_power_of_two();
        if !is_due || self.milliseconds.len() < MIN_SUCCESSES {
            return None;
        }
        let before = if longest == 0 {
            "it usually has some every time".to_owned()
        } else {
            format!("the most before was {longest}")
        };
        Some(format!("no data for {} in a row; {before}", text::count(streak, "run")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The days, from 0, on which a step warns. A day is its seconds, or 0 for no data.
    fn warned(days: impl IntoIterator<Item = u64>) -> Vec<usize> {
        let mut baseline = StepBaseline::default();
        let warns = |(day, seconds): &(usize, u64)| {
            let status = if *seconds == 0 { StepStatus::NoData } else { StepStatus::Ok };
            let step = StepRecord { status, elapsed: Duration::from_secs(*seconds), ..StepRecord::default() };
            baseline.observe(&step, Timestamp::UNIX_EPOCH + TimeDelta::days(*day as i64)).is_some()
        };
        days.into_iter().enumerate().filter(warns).map(|(day, _)| day).collect()
    }

    #[test]
    fn weekends_and_a_holiday_are_usual_and_a_silent_feed_is_not() {
        let week = [3, 3, 3, 3, 3, 0, 0];
        assert!(warned([&week[..], &week, &[0], &week].concat()).is_empty());
        assert_eq!(warned([&week[..], &week, &[0; 20]].concat()), [16, 21, 31]);
        assert!(warned([3, 0, 0, 0, 0, 0, 0, 0]).is_empty());
    }

    #[test]
    fn only_a_step_that_is_far_slower_than_its_history_warns() {
        assert_eq!(warned([200, 10, 10, 10, 10, 39, 10, 90, 10]), [7]);
        assert!(warned([1, 1, 1, 1, 1, 5]).is_empty());
        assert_eq!(warned([10, 10, 10, 10, 10, 10, 99].repeat(5)), [6, 13]);
    }
}
