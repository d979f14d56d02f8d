//! What is usual for each step, so that a summary can say when a step that has not failed is
//! still not right.

mod dry_spells;
#[cfg(test)]
mod tests;
mod volume;

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use chrono::{Datelike, NaiveDate, Weekday};
use serde::{Deserialize, Serialize};

use self::dry_spells::DrySpells;
use self::volume::Volume;
use crate::base::text;
use crate::ledger::{Run, StepRecord, StepStatus, Trigger};
use crate::step::RunValues;

const DURATIONS_KEPT: usize = 15;
/// No duration is unusual for a step with fewer successes.
const MIN_SUCCESSES: usize = 5;
const SLOWER_BY: u32 = 4;
/// A step that is slower than usual by less than this never warns.
const SLOWER_BY_AT_LEAST: Duration = Duration::from_secs(5);
/// A step that has had data less often is no feed yet, and cannot dry up.
const MIN_RUNS_WITH_DATA: u64 = 4;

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
    /// The date of the first run that had data.
    first_date: Option<NaiveDate>,
    #[serde(flatten)]
    dry_spells: DrySpells,
    volume: Volume,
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
    pub fn observe(&mut self, run: &mut Run) {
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
                let warnings = baseline.observe(step, &run.detail.values);
                step.report.warnings.extend(warnings);
            }
        }
    }
}

impl StepBaseline {
    /// Learns from the step, and returns a warning for each way in which it was unusual.
    fn observe(&mut self, step: &StepRecord, values: &RunValues) -> Vec<String> {
        // The rows of a check or a report are what it found in the database, and no feed.
        let rows = step.report.rows.filter(|_| !step.report.is_brief);
        let warnings = match (step.status, rows) {
            (StepStatus::Ok, Some(0)) => [self.observe_duration(step.elapsed), self.observe_dry_run(step, values)],
            (StepStatus::Ok, _) => [self.observe_duration(step.elapsed), self.observe_data(rows, values)],
            (StepStatus::NoData, _) => [None, self.observe_dry_run(step, values)],
            _ => [None, None],
        };
        warnings.into_iter().flatten().collect()
    }

    fn observe_data(&mut self, rows: Option<u64>, values: &RunValues) -> Option<String> {
        self.first_date.get_or_insert(values.run_date);
        self.dry_spells.record_data(values.slot);
        let count = self.volume.measure(rows?, values.slot)?;
        if self.is_first_weekend(values.run_date) {
            self.volume.learn(&count);
            return None;
        }
        self.volume.judge_and_learn(&count)
    }

    fn observe_dry_run(&mut self, step: &StepRecord, values: &RunValues) -> Option<String> {
        self.dry_spells.record_dry_run();
        if self.is_first_weekend(values.run_date) {
            self.dry_spells.excuse_run();
        }
        // Format 1 did not count the runs with data, but kept the duration of each success.
        let successes = if step.status == StepStatus::NoData { self.milliseconds.len() as u64 } else { 0 };
        if self.dry_spells.runs_with_data().max(successes) < MIN_RUNS_WITH_DATA {
            return None;
        }
        let limit =
            if self.volume.is_small() { self.dry_spells.limit_for_small_feed() } else { self.dry_spells.limit() };
        self.dry_spells.warning(limit, values.slot)
    }

    /// Whether `date` is in the first weekend that began after the feed did. That one only teaches what
    /// its weekends are like.
    fn is_first_weekend(&self, date: NaiveDate) -> bool {
        let days_since_saturday = match date.weekday() {
            Weekday::Sat => 0,
            Weekday::Sun => 1,
            _ => return false,
        };
        self.first_date.is_some_and(|first| (1..7).contains(&((date - first).num_days() - days_since_saturday)))
    }

    fn observe_duration(&mut self, elapsed: Duration) -> Option<String> {
        let warning = self.slowness_warning(elapsed);
        self.milliseconds.push(elapsed.as_millis() as u64);
        self.milliseconds.drain(..self.milliseconds.len().saturating_sub(DURATIONS_KEPT));
        warning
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
}
