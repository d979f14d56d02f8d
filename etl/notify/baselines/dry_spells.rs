//! Notices a feed that has dried up: run after run with no data, or with 0 rows.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use crate::base::clock::Timestamp;
use crate::base::text;

/// Two dry runs could be the weekend of a daily feed.
const SHORTEST_UNUSUAL_SPELL: u32 = 3;
const GAPS_REMEMBERED: TimeDelta = TimeDelta::days(45);
/// A feed of a few rows is taken to be dry by chance until that is less likely than this.
const UNLIKELY: f64 = 1e-6;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DrySpells {
    /// Dry runs in a row, up to now.
    #[serde(rename = "dry")]
    streak: u32,
    /// How many of those do not count towards a warning.
    excused: u32,
    /// When this spell was last warned of, and how many runs counted then.
    warned: Option<(Timestamp, u32)>,
    /// Earlier spells: when each ended, and its length. One is dropped when a later one is as long,
    /// so the first is the longest.
    gaps: Vec<(Timestamp, u32)>,
    runs_with_data: u64,
    /// Those of all earlier spells together.
    dry_runs: u64,
}

impl DrySpells {
    pub fn runs_with_data(&self) -> u64 {
        self.runs_with_data
    }

    pub fn record_data(&mut self, slot: Timestamp) {
        let streak = std::mem::take(&mut self.streak);
        self.gaps.retain(|(ended, length)| *length > streak && (slot - *ended).abs() < GAPS_REMEMBERED);
        if streak > 0 {
            self.gaps.push((slot, streak));
        }
        self.runs_with_data += 1;
        self.dry_runs += u64::from(streak);
        self.excused = 0;
        self.warned = None;
    }

    pub fn record_dry_run(&mut self) {
        self.streak += 1;
    }

    /// Keeps the dry run that was just recorded from counting towards a warning.
    pub fn excuse_run(&mut self) {
        self.excused += 1;
    }

    /// The length from which a spell is unusual. A holiday can make a weekend's gap twice as long.
    pub fn limit(&self) -> u32 {
        (self.longest() * 2 + 1).max(SHORTEST_UNUSUAL_SPELL)
    }

    /// The same for a feed of a few rows a run, which may have none several times over by chance.
    pub fn limit_for_small_feed(&self) -> u32 {
        let chance_of_dry_run = (self.dry_runs + 1) as f64 / (self.dry_runs + self.runs_with_data + 2) as f64;
        let unlikely_spell = UNLIKELY.log(chance_of_dry_run).ceil() as u32;
        // The ceiling is for a feed that is mostly dry by its calendar and not by chance, as a weekly one is.
        unlikely_spell.clamp(self.limit(), self.limit() * 3)
    }

    /// Warns once the spell reaches `limit`, and again each time that it has doubled, at most once a day.
    pub fn warning(&mut self, limit: u32, slot: Timestamp) -> Option<String> {
        let counted = self.streak - self.excused;
        let is_due = match self.warned {
            None => counted >= limit,
            Some((at, length)) => counted >= length * 2 && (slot - at).abs() >= TimeDelta::days(1),
        };
        if !is_due {
            return None;
        }
        self.warned = Some((slot, counted));
        let before = match self.longest() {
            0 => "it usually has some every time".to_owned(),
            longest => format!("the most before was {longest}"),
        };
        Some(format!("no data for {} in a row; {before}", text::count(self.streak, "run")))
    }

    fn longest(&self) -> u32 {
        self.gaps.first().map_or(0, |(_, length)| *length)
    }
}
