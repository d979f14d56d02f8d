//! A cron expression and a time zone, as the instants at which a pipeline is due: its slots.
//!
//! Daylight saving follows Debian cron: a fixed time that a change skips runs when the gap ends,
//! and one that a change repeats runs once.

use chrono::{DateTime, NaiveDate, TimeDelta, Timelike};
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use serde::{Deserialize, Serialize};

use super::clock::{self, Timestamp};
use super::zone::Zone;

pub const DEFAULT: &str = "5 0 * * *";
/// Where [`Schedule::count`] gives up.
pub const MOST_COUNTED: usize = 10_000;
const MANUAL: &str = "manual";
/// By how many minutes new rules for a zone may have moved a slot. Where two fit, the earlier comes
/// first, as a slot that runs twice is better than one that never runs.
const RULE_SHIFTS: [i64; 7] = [0, -60, 60, -30, 30, -120, 120];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "(String, Zone)", into = "(String, Zone)")]
pub struct Schedule {
    expression: String,
    cron: Option<Cron>,
    zone: Zone,
}

impl Schedule {
    pub fn parse(expression: &str, zone: Zone) -> Result<Self, String> {
        let schedule = Self::read(expression, zone)?;
        if !schedule.is_manual() && schedule.after(clock::now()).is_none() {
            return Err(format!("\"{expression}\" never comes round; check that the day exists in that month"));
        }
        Ok(schedule)
    }

    /// Checks the syntax only, so the result does not depend on the clock.
    fn read(expression: &str, zone: Zone) -> Result<Self, String> {
        let expression = expression.split_whitespace().collect::<Vec<_>>().join(" ");
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .year(Year::Disallowed)
            // Accepts `5/15` for `5-59/15`.
            .sloppy_ranges(true)
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        let cron = match expression.to_lowercase().as_str() {
            MANUAL => None,
            "@midnight" => parser.parse("@daily").ok(),
            _ => Some(parser.parse(&expression).map_err(|error| {
                let error = error.to_string();
                format!(
                    "\"{expression}\" is not a schedule ({}); write minute, hour, day, month and weekday, \
                     as in \"{DEFAULT}\" for 00:05 daily, or \"@daily\", or \"{MANUAL}\"",
                    error.trim_end_matches('.')
                )
            })?),
        };
        Ok(Self { expression, cron, zone })
    }

    pub fn is_manual(&self) -> bool {
        self.cron.is_none()
    }

    pub fn zone(&self) -> Zone {
        self.zone
    }

    /// The first slot later than `instant`.
    pub fn after(&self, instant: Timestamp) -> Option<Timestamp> {
        let start = instant.with_nanosecond(0)?.with_timezone(&self.zone);
        let inclusive = false;
        self.cron.as_ref()?.find_next_occurrence(&start, inclusive).ok().map(|slot| slot.to_utc())
    }

    /// The last slot that is not later than `instant`.
    pub fn at_or_before(&self, instant: Timestamp) -> Option<Timestamp> {
        let start = instant.with_nanosecond(0)?.with_timezone(&self.zone);
        let inclusive = true;
        self.cron.as_ref()?.find_previous_occurrence(&start, inclusive).ok().map(|slot| slot.to_utc())
    }

    pub fn before(&self, instant: Timestamp) -> Option<Timestamp> {
        self.at_or_before(instant - TimeDelta::nanoseconds(1))
    }

    /// Where a stored `instant` lies under today's rules for the zone.
    ///
    /// A release with other rules may have stored a slot that is now an hour off. Taken as it is, it
    /// would have the same local time run again, or another one left out. Only a slot is a whole
    /// second: any other instant was read from the clock, and stays as it is.
    pub fn under_current_rules(&self, instant: Timestamp) -> Timestamp {
        if instant.nanosecond() != 0 {
            return instant;
        }
        let mut candidates = RULE_SHIFTS.into_iter().map(|minutes| instant + TimeDelta::minutes(minutes));
        candidates.find(|candidate| self.at_or_before(*candidate) == Some(*candidate)).unwrap_or(instant)
    }

    pub fn slots_after(&self, instant: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.after(instant), |slot| self.after(*slot))
    }

    /// How many slots there are from `first` to `last`, or `None` if more than `MOST_COUNTED`.
    pub fn count(&self, first: Timestamp, last: Timestamp) -> Option<u64> {
        let count = 1 + self.slots_after(first).take_while(|slot| *slot <= last).take(MOST_COUNTED).count();
        (count <= MOST_COUNTED).then_some(count as u64)
    }

    /// The slots from the start of `date` on.
    pub fn slots_from(&self, date: NaiveDate) -> impl Iterator<Item = Timestamp> {
        self.slots_after(self.start_of(date) - TimeDelta::seconds(1))
    }

    pub fn start_of(&self, date: NaiveDate) -> Timestamp {
        start_of_day(self.zone, date)
    }

    pub fn local(&self, instant: Timestamp) -> DateTime<Zone> {
        instant.with_timezone(&self.zone)
    }

    pub fn date_of(&self, instant: Timestamp) -> NaiveDate {
        self.local(instant).date_naive()
    }

    pub fn fires_more_than_daily(&self) -> bool {
        let dates: Vec<NaiveDate> = self.slots_after(clock::now()).take(3).map(|slot| self.date_of(slot)).collect();
        dates.windows(2).any(|pair| pair[0] == pair[1])
    }

    /// Where another cron would read the expression differently: how etld reads it, and how to say the other.
    pub fn ambiguities(&self) -> Vec<String> {
        let fields: Vec<&str> = self.expression.split(' ').collect();
        let [.., day, _month, weekday] = fields[..] else { return Vec::new() };
        let mut notes = Vec::new();
        if fields.len() == 6 {
            notes.push("the first of six fields is the second; some crons take the last for a year instead".to_owned());
        }
        if cron_needs_both_days(day, weekday) {
            notes.push(format!(
                "it runs when either the day ({day}) or the weekday ({weekday}) matches; \
                 Debian's cron and cronie need both here, which etld writes as +{weekday}"
            ));
        }
        let mut steps = fields.iter().flat_map(|field| field.split(',')).filter_map(|part| part.split_once('/'));
        if let Some((start, step)) = steps.find(|(start, _)| !start.is_empty() && !start.contains(['*', '-'])) {
            notes.push(format!(
                "{start}/{step} is every {step} from {start} on; some crons refuse it, or take it for {start} alone"
            ));
        }
        notes
    }

    /// A slot with the offset of the schedule's zone.
    pub fn rfc3339(&self, slot: Timestamp) -> String {
        self.local(slot).to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
    }

    /// A slot such as `Sun 00:05 UTC`, with a date for the weekday if it is six days or more from `now`.
    pub fn readable(&self, slot: Timestamp, now: Timestamp) -> String {
        let day = if (slot - now).abs() < TimeDelta::days(6) { "%a" } else { "%Y-%m-%d" };
        let time = if slot.second() == 0 { "%H:%M" } else { "%H:%M:%S" };
        self.local(slot).format(&format!("{day} {time} %Z")).to_string()
    }
}

impl PartialEq for Schedule {
    fn eq(&self, other: &Self) -> bool {
        (&self.expression, self.zone) == (&other.expression, other.zone)
    }
}

impl std::fmt::Display for Schedule {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.cron {
            Some(_) => write!(formatter, "{} {}", self.expression, self.zone),
            None => formatter.write_str(MANUAL),
        }
    }
}

impl TryFrom<(String, Zone)> for Schedule {
    type Error = String;

    fn try_from((expression, zone): (String, Zone)) -> Result<Self, String> {
        Self::read(&expression, zone)
    }
}

impl From<Schedule> for (String, Zone) {
    fn from(schedule: Schedule) -> Self {
        (schedule.expression, schedule.zone)
    }
}

/// Whether Debian's cron and cronie need the day and the weekday both to match, where etld needs one of them.
/// They do if either field starts with a star, as `*/2` does; etld does if the weekday starts with a `+`.
pub fn cron_needs_both_days(day: &str, weekday: &str) -> bool {
    let is_restricted = |field| !["*", "?"].contains(&field);
    is_restricted(day)
        && is_restricted(weekday)
        && !weekday.starts_with('+')
        && (day.starts_with('*') || weekday.starts_with('*'))
}

pub fn start_of_day(zone: Zone, date: NaiveDate) -> Timestamp {
    // Where the clocks change at midnight, a day may have no 00:00.
    let mut hours = (0..24).filter_map(|hour| date.and_hms_opt(hour, 0, 0)?.and_local_timezone(zone).earliest());
    hours.next().map_or(date.and_time(chrono::NaiveTime::MIN).and_utc(), |start| start.to_utc())
}
