//! Notices a row count that is far outside a step's habit.
//!
//! The habit is the range of its counts over some weeks, so quiet nights, weekends and a month's end
//! are all part of it. The price is that a fall to a level which the step often has goes unnoticed.

use chrono::{NaiveDate, TimeDelta};
use serde::{Deserialize, Serialize};

use crate::base::clock::Timestamp;
use crate::base::text;

const DAYS_KEPT: usize = 45;
const COUNTS_KEPT: usize = 15;
const MIN_COUNTS: usize = 4;
/// How many times below or above its range a steady step's count must be. An erratic step gets more room.
const MARGIN: f64 = 4.0;
/// Counts below this vary too much by chance to fall, and a jump is measured from here at least.
const SMALL_COUNT: u64 = 25;
const SHORTEST_INTERVAL: TimeDelta = TimeDelta::minutes(1);
/// An outlier that comes again within this time becomes part of the habit.
const OUTLIERS_REMEMBERED: TimeDelta = TimeDelta::days(45);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Volume {
    /// The slot of the last run that had rows.
    last_slot: Option<Timestamp>,
    /// The latest counts, each with the seconds since the one before.
    recent: Vec<(u64, u64)>,
    /// The lowest and the highest count of each of the latest days that had one.
    days: Vec<(NaiveDate, u64, u64)>,
    last_fall: Option<Timestamp>,
    last_jump: Option<Timestamp>,
}

/// A count that is not 0, with the time that it covers.
pub struct Count {
    rows: u64,
    slot: Timestamp,
    seconds: u64,
    /// `seconds` as a multiple of what is usual. A run after an outage may have that many times the rows,
    /// and one made by hand just after a slot only that share of them.
    stretch: f64,
}

impl Volume {
    /// Whether the step usually has only a few rows.
    pub fn is_small(&self) -> bool {
        quartiles(self.recent.iter().map(|(rows, _)| *rows)).is_some_and(|[_, median, _]| median < SMALL_COUNT)
    }

    /// Measures a run's rows against the time since the last. The very first count gives nothing,
    /// as it is often a full load that increments follow.
    pub fn measure(&mut self, rows: u64, slot: Timestamp) -> Option<Count> {
        let previous = self.last_slot.replace(slot)?;
        let seconds = (slot - previous).abs().max(SHORTEST_INTERVAL).num_seconds() as u64;
        let usual = quartiles(self.recent.iter().map(|(_, seconds)| *seconds)).map_or(seconds, |[_, median, _]| median);
        Some(Count { rows, slot, seconds, stretch: seconds as f64 / usual as f64 })
    }

    /// Returns a warning if the count is an outlier. One outlier does not change the habit. Two on the same
    /// side do, so a new level, or a peak at each month's end, warns twice.
    pub fn judge_and_learn(&mut self, count: &Count) -> Option<String> {
        let Some((floor, usual, ceiling)) = self.bounds(count.stretch) else {
            self.learn(count);
            return None;
        };
        let (last_outlier, how_many) = match count.rows as f64 {
            rows if rows < floor => (&mut self.last_fall, "far fewer"),
            rows if rows > ceiling => (&mut self.last_jump, "far more"),
            _ => {
                self.learn(count);
                return None;
            }
        };
        if last_outlier.replace(count.slot).is_some_and(|last| (count.slot - last).abs() < OUTLIERS_REMEMBERED) {
            self.learn(count);
        }
        Some(format!("{}, {how_many} than its usual {}", text::count(count.rows, "row"), text::number(usual)))
    }

    pub fn learn(&mut self, count: &Count) {
        self.recent.push((count.rows, count.seconds));
        self.recent.drain(..self.recent.len().saturating_sub(COUNTS_KEPT));
        // What a long or a short interval explains must not widen the range for weeks.
        let low = (count.rows as f64 / count.stretch.min(1.0)) as u64;
        let high = (count.rows as f64 / count.stretch.max(1.0)) as u64;
        let date = count.slot.date_naive();
        match self.days.last_mut() {
            Some((day, lowest, highest)) if *day == date => {
                (*lowest, *highest) = (low.min(*lowest), high.max(*highest))
            }
            _ => self.days.push((date, low, high)),
        }
        self.days.drain(..self.days.len().saturating_sub(DAYS_KEPT));
    }

    /// The lowest count that is no outlier, the usual one, and the highest. `None` until there is a habit.
    fn bounds(&self, stretch: f64) -> Option<(f64, u64, f64)> {
        if self.recent.len() < MIN_COUNTS {
            return None;
        }
        let recent = self.recent.iter().map(|(rows, _)| *rows);
        let [lower, usual, upper] = quartiles(recent.clone())?;
        let margin = MARGIN * upper as f64 / lower as f64;
        let lowest = self.days.iter().map(|(_, low, _)| *low).chain(recent.clone()).min()?;
        let highest = self.days.iter().map(|(_, _, high)| *high).chain(recent).max()?;
        let floor = if lowest < SMALL_COUNT { 0.0 } else { lowest as f64 * stretch.min(1.0) / margin };
        Some((floor, usual, highest.max(SMALL_COUNT) as f64 * stretch.max(1.0) * margin))
    }
}

fn quartiles(values: impl Iterator<Item = u64>) -> Option<[u64; 3]> {
    let mut sorted: Vec<u64> = values.collect();
    sorted.sort_unstable();
    let last = sorted.len().checked_sub(1)?;
    Some([sorted[last / 4], sorted[sorted.len() / 2], sorted[last - last / 4]])
}
