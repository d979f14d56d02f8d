//! A cron expression and a time zone, as the instants at which a pipeline is due: its slots.
//!
//! Daylight saving follows Debian cron: a fixed time that a change skips runs when the gap ends,
//! and one that a change repeats runs once.

use chrono::{DateTime, NaiveDate, TimeDelta, Timelike};
use chrono_tz::Tz;
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use serde::{Deserialize, Serialize};

use super::clock::{self, Timestamp};

pub const DEFAULT: &str = "5 0 * * *";
/// Where [`Schedule::count`] gives up.
pub const MOST_COUNTED: usize = 10_000;
const MANUAL: &str = "manual";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "(String, Tz)", into = "(String, Tz)")]
pub struct Schedule {
    expression: String,
    cron: Option<Cron>,
    zone: Tz,
}

impl Schedule {
    pub fn parse(expression: &str, zone: Tz) -> Result<Self, String> {
        let schedule = Self::read(expression, zone)?;
        if !schedule.is_manual() && schedule.after(clock::now()).is_none() {
            return Err(format!("\"{expression}\" never comes round; check that the day exists in that month"));
        }
        Ok(schedule)
    }

    /// Checks the syntax only, so the result does not depend on the clock.
    fn read(expression: &str, zone: Tz) -> Result<Self, String> {
        let expression = expression.split_whitespace().collect::<Vec<_>>().join(" ");
        let parser = CronParser::builder()
            .seconds(Seconds::Optional)
            .year(Year::Disallowed)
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

    pub fn zone(&self) -> Tz {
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

    pub fn local(&self, instant: Timestamp) -> DateTime<Tz> {
        instant.with_timezone(&self.zone)
    }

    pub fn date_of(&self, instant: Timestamp) -> NaiveDate {
        self.local(instant).date_naive()
    }

    pub fn fires_more_than_daily(&self) -> bool {
        let dates: Vec<NaiveDate> = self.slots_after(clock::now()).take(3).map(|slot| self.date_of(slot)).collect();
        dates.windows(2).any(|pair| pair[0] == pair[1])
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

impl TryFrom<(String, Tz)> for Schedule {
    type Error = String;

    fn try_from((expression, zone): (String, Tz)) -> Result<Self, String> {
        Self::read(&expression, zone)
    }
}

impl From<Schedule> for (String, Tz) {
    fn from(schedule: Schedule) -> Self {
        (schedule.expression, schedule.zone)
    }
}

pub fn start_of_day(zone: Tz, date: NaiveDate) -> Timestamp {
    // Where the clocks change at midnight, a day may have no 00:00.
    let mut hours = (0..24).filter_map(|hour| date.and_hms_opt(hour, 0, 0)?.and_local_timezone(zone).earliest());
    hours.next().map_or(date.and_time(chrono::NaiveTime::MIN).and_utc(), |start| start.to_utc())
}

/// Reads an IANA zone name, in any letter case.
pub fn parse_zone(name: &str) -> Result<Tz, String> {
    let wanted = name.trim().replace(' ', "_");
    let zones = chrono_tz::TZ_VARIANTS;
    let known =
        wanted.parse().ok().or_else(|| zones.iter().copied().find(|zone| zone.name().eq_ignore_ascii_case(&wanted)));
    known.ok_or_else(|| {
        let mut names = zones.iter().map(|zone| zone.name());
        let city = format!("/{}", wanted.to_lowercase());
        let by_city = names.clone().find(|zone| zone.to_lowercase().ends_with(&city));
        match by_city.or_else(|| crate::base::text::closest(&wanted, &mut names)) {
            Some(likely) => format!("\"{name}\" is not a time zone; did you mean \"{likely}\"?"),
            None => format!("\"{name}\" is not a time zone; use a name such as \"America/Sao_Paulo\""),
        }
    })
}
