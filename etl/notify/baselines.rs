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
const ENOUGH: usize = 5;
const SLOWER_BY: u32 = 4;
/// Less than this is never worth a message.
const SLOWER_BY_AT_LEAST: Duration = Duration::from_secs(5);
const GAPS_REMEMBERED: TimeDelta = TimeDelta::days(45);

#[derive(Default, Serialize, Deserialize)]
pub struct Baselines {
    last_run: i64,
    steps: BTreeMap<String, StepBaseline>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StepBaseline {
    /// Of the latest successes.
    milliseconds: Vec<u64>,
    rows: Option<u64>,
    /// Runs in a row that had no data.
    dry: u32,
    /// Earlier dry spells, with when each ended. None is kept that a later one matches.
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
        // A resumed run has been counted, and other days' runs say nothing about today's.
        let counts = run.id > self.last_run && run.detail.trigger != Trigger::Backfill;
        self.last_run = self.last_run.max(run.id);
        if run.detail.only.is_none() {
            let names: HashSet<&String> = run.steps.iter().map(|step| &step.name).collect();
            self.steps.retain(|name, _| names.contains(name));
        }
        for step in &mut run.steps {
            let habit = self.steps.entry(step.name.clone()).or_default();
            habit.rows = step.report.rows.or(habit.rows);
            if counts {
                let warning = habit.observe(step, now);
                step.report.warnings.extend(warning);
            }
        }
    }
}

impl StepBaseline {
    fn observe(&mut self, step: &StepRecord, now: Timestamp) -> Option<String> {
        let is_known = self.milliseconds.len() >= ENOUGH;
        match step.status {
            StepStatus::Ok => {
                let mut sorted: Vec<Duration> = self.milliseconds.iter().copied().map(Duration::from_millis).collect();
                sorted.sort();
                self.milliseconds.push(step.elapsed.as_millis() as u64);
                self.milliseconds.drain(..self.milliseconds.len().saturating_sub(DURATIONS_KEPT));
                let dry = std::mem::take(&mut self.dry);
                self.gaps.retain(|(ended, length)| *length > dry && (now - *ended).abs() < GAPS_REMEMBERED);
                self.gaps.extend((dry > 0).then_some((now, dry)));

                // A step that is slow every Monday has a second-slowest time to match.
                let (usual, slow) = (*sorted.get(sorted.len() / 2)?, *sorted.get(sorted.len().checked_sub(2)?)?);
                let is_slow = step.elapsed > (usual * SLOWER_BY).max(slow * 2).max(usual + SLOWER_BY_AT_LEAST);
                (is_known && is_slow).then(|| {
                    format!("took {}, and usually takes {}", text::duration(step.elapsed), text::duration(usual))
                })
            }
            StepStatus::NoData => {
                self.dry += 1;
                let longest = self.gaps.first().map_or(0, |(_, length)| *length);
                // A holiday can make a weekend twice as long. After that, each doubling is news again.
                let limit = (longest * 2 + 1).max(3);
                let is_news = self.dry.is_multiple_of(limit) && (self.dry / limit).is_power_of_two();
                let before = if longest == 0 {
                    "it usually has some every time".to_owned()
                } else {
                    format!("the most before was {longest}")
                };
                (is_known && is_news)
                    .then(|| format!("no data for {} in a row; {before}", text::count(self.dry, "run")))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The days, from 0, on which a step warns. A day is its seconds, or 0 for no data.
    fn warned(days: impl IntoIterator<Item = u64>) -> Vec<usize> {
        let mut habit = StepBaseline::default();
        let warns = |(day, seconds): &(usize, u64)| {
            let status = if *seconds == 0 { StepStatus::NoData } else { StepStatus::Ok };
            let step = StepRecord { status, elapsed: Duration::from_secs(*seconds), ..StepRecord::default() };
            habit.observe(&step, Timestamp::UNIX_EPOCH + TimeDelta::days(*day as i64)).is_some()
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
