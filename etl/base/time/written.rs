//! Text in the shape of a date, before the order of its parts is known.

use chrono::format::{Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike, Weekday};
use serde::{Deserialize, Serialize};

use super::months::month_named;

/// The order of a date's parts, where its spelling does not show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

impl DateOrder {
    pub const NAMES: [(&str, DateOrder); 3] =
        [("dmy", DateOrder::Dmy), ("mdy", DateOrder::Mdy), ("ymd", DateOrder::Ymd)];
}

#[derive(Clone, Copy)]
enum Part {
    /// One or two digits.
    Short(u32),
    Year(u32),
    Month(u32),
}

/// Text in the shape of a date, with or without a time, before its order is known.
pub struct WrittenTime {
    parts: [Part; 3],
    /// What stands between the parts, if all three are numbers.
    separator: Option<u8>,
    /// It starts with two digits, as it must if the year is first.
    is_padded: bool,
    pub time: Option<NaiveTime>,
    /// Seconds east of UTC.
    pub offset: Option<i32>,
}

impl WrittenTime {
    /// PostgreSQL keeps microseconds. Anything finer is not read, and so stays text rather than be rounded.
    pub fn read(text: &str) -> Option<Self> {
        Self::read_to_nanosecond(text).filter(|written| !written.is_too_fine())
    }

    pub(super) fn is_too_fine(&self) -> bool {
        self.time.is_some_and(|time| !time.nanosecond().is_multiple_of(1000))
    }

    /// Reads `text` by a strftime format. One with no day means the first of the month, and likewise for the month.
    pub fn read_by_format(text: &str, format: &str) -> Option<Self> {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
        let (date, time, offset) = match parsed.timestamp() {
            Some(seconds) => {
                let utc = DateTime::from_timestamp(seconds, parsed.nanosecond().unwrap_or(0))?;
                (utc.date_naive(), Some(utc.time()), Some(0))
            }
            None => {
                if parsed.to_naive_date().is_err() && parsed.day().is_none() {
                    parsed.set_month(parsed.month().unwrap_or(1).into()).ok()?;
                    parsed.set_day(1).ok()?;
                }
                let has_time = parsed.hour_mod_12().is_some();
                if has_time && parsed.minute().is_none() {
                    parsed.set_minute(0).ok()?;
                }
                let time = if has_time { Some(parsed.to_naive_time().ok()?) } else { None };
                (parsed.to_naive_date().ok()?, time, parsed.offset())
            }
        };
        let year = u32::try_from(date.year()).ok()?;
        let year = if parsed.year_mod_100().is_some() { Part::Short(year % 100) } else { Part::Year(year) };
        let parts = [Part::Month(date.month()), Part::Short(date.day()), year];
        Some(Self { parts, separator: None, is_padded: false, time, offset }).filter(|written| !written.is_too_fine())
    }

    pub(super) fn read_to_nanosecond(text: &str) -> Option<Self> {
        if !(6..=60).contains(&text.len()) || !has_two_numbers(text) {
            return None;
        }
        let mut scan = Scan(text);
        if scan.word().parse::<Weekday>().is_ok() {
            scan.take(|c| b", .".contains(&c));
        } else {
            scan = Scan(text);
        }
        let is_padded = matches!(scan.0.as_bytes(), [b'0'..=b'9', b'0'..=b'9', ..]);
        let first = scan.part()?;
        let gap = scan.gap();
        let second = scan.part()?;
        let second_gap = scan.gap();
        let before_third = scan.0.len();
        let parts = [first, second, scan.part()?];
        let mut separator = None;
        if !parts.iter().any(|part| matches!(part, Part::Month(_))) {
            separator = gap.bytes().next();
            let has_year = parts.iter().any(|part| matches!(part, Part::Year(_)));
            // Without a full year, 1.2.10 is a version and 1/2/3 is anything.
            let short_year = before_third - scan.0.len() == 2 && (gap != "." || text.len() - scan.0.len() == 8);
            let separated = gap == second_gap && matches!(gap, "-" | "/" | "." | ". ");
            (separated && (has_year || short_year)).then_some(())?;
        }
        let mut written = Self { parts, separator, is_padded, time: None, offset: None };
        if !scan.0.is_empty() {
            (!scan.take(|c| b"Tt ,".contains(&c)).is_empty()).then_some(())?;
            let _joining_word = scan.eat("at ") || scan.eat("- ");
            written.time = Some(scan.time()?);
            if !scan.0.is_empty() {
                written.offset = Some(scan.offset()?);
            }
        }
        scan.0.is_empty().then_some(written)
    }

    /// Whether the century is left out, so that even `31/01/26` could be two dates.
    pub fn has_short_year(&self) -> bool {
        !self.parts.iter().any(|part| matches!(part, Part::Year(_)))
    }

    /// What stands between the parts of a date such as `01.02.2026`, whose spelling does not show their order.
    pub fn separator(&self) -> Option<u8> {
        self.separator.filter(|_| matches!(self.parts[0], Part::Short(_)))
    }

    /// The first and the last number of a date such as `26/03/01`, if the first could be the year.
    pub fn ends_if_year_may_be_first(&self) -> Option<[u32; 2]> {
        let [Part::Short(first), Part::Short(_), Part::Short(last)] = self.parts else { return None };
        self.date(DateOrder::Ymd).filter(|_| self.is_padded).map(|_| [first, last])
    }

    pub fn date(&self, order: DateOrder) -> Option<NaiveDate> {
        use Part::{Month, Short, Year};
        // POSIX's rule for two-digit years.
        let full = |year: u32| year + if year < 69 { 2000 } else { 1900 };
        let (year, month, day) = match (self.parts, order) {
            ([Year(y), Short(m) | Month(m), Short(d)], _)
            | ([Short(d), Month(m), Year(y)] | [Month(m), Short(d), Year(y)], _)
            | ([Short(d), Short(m), Year(y)], DateOrder::Dmy)
            | ([Short(m), Short(d), Year(y)], DateOrder::Mdy) => (y, m, d),
            ([Short(y), Short(m) | Month(m), Short(d)], DateOrder::Ymd)
            | ([Short(d), Month(m), Short(y)] | [Month(m), Short(d), Short(y)], _)
            | ([Short(d), Short(m), Short(y)], DateOrder::Dmy)
            | ([Short(m), Short(d), Short(y)], DateOrder::Mdy) => (full(y), m, d),
            _ => return None,
        };
        NaiveDate::from_ymd_opt(year as i32, month, day)
    }

    /// The time as written, and in UTC if it came with an offset.
    pub fn on(&self, date: NaiveDate) -> (NaiveDateTime, Option<NaiveDateTime>) {
        let local = date.and_time(self.time.unwrap_or(NaiveTime::MIN));
        (local, self.offset.map(|east| local - TimeDelta::seconds(east.into())))
    }
}

/// Most text fails this quickly, and so is spared a search among the months' names.
fn has_two_numbers(text: &str) -> bool {
    let mut numbers = text.as_bytes().split(|byte| !byte.is_ascii_digit()).filter(|digits| !digits.is_empty());
    numbers.nth(1).is_some()
}

/// The text not yet read.
struct Scan<'a>(&'a str);

impl<'a> Scan<'a> {
    /// `wanted` must accept ASCII only.
    fn take(&mut self, wanted: impl Fn(u8) -> bool) -> &'a str {
        let end = self.0.bytes().position(|byte| !wanted(byte)).unwrap_or(self.0.len());
        let (taken, rest) = self.0.split_at(end);
        self.0 = rest;
        taken
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let found = self.0.get(..prefix.len()).is_some_and(|at| at.eq_ignore_ascii_case(prefix));
        if found {
            self.0 = &self.0[prefix.len()..];
        }
        found
    }

    fn digits(&mut self) -> &'a str {
        self.take(|byte| byte.is_ascii_digit())
    }

    fn word(&mut self) -> &'a str {
        self.take(|byte| byte.is_ascii_alphabetic())
    }

    fn gap(&mut self) -> &'a str {
        let gap = self.take(|byte| b"-/., ".contains(&byte));
        // As in `15 de março de 2025`.
        let _joining_word = gap == " " && (self.eat("de ") || self.eat("of "));
        gap
    }

    fn spaces(&mut self) {
        self.0 = self.0.trim_start();
    }

    fn part(&mut self) -> Option<Part> {
        let digits = self.digits();
        match digits.len() {
            0 => {
                let (word, rest) = self.0.split_at(self.0.find(|c: char| !c.is_alphabetic()).unwrap_or(self.0.len()));
                self.0 = rest;
                month_named(word).map(Part::Month)
            }
            1 | 2 => {
                let _ordinal = ["st", "nd", "rd", "th", "er", "º"].iter().any(|suffix| self.eat(suffix));
                digits.parse().ok().map(Part::Short)
            }
            4 => digits.parse().ok().map(Part::Year),
            _ => None,
        }
    }

    fn two_digits(&mut self) -> Option<u32> {
        Some(self.digits()).filter(|digits| digits.len() == 2)?.parse().ok()
    }

    fn time(&mut self) -> Option<NaiveTime> {
        let mut hour: u32 = self.digits().parse().ok()?;
        self.eat(":").then_some(())?;
        let minute = self.two_digits()?;
        let second = if self.eat(":") { self.two_digits()? } else { 0 };
        let mut nano = 0;
        if self.eat(".") || self.eat(",") {
            let digits = self.digits().trim_end_matches('0');
            let missing = 9usize.checked_sub(digits.len())?;
            nano = digits.parse().unwrap_or(0) * 10u32.pow(missing as u32);
        }
        self.spaces();
        for (half, from) in [("am", 0), ("pm", 12), ("a.m.", 0), ("p.m.", 12)] {
            if self.eat(half) {
                hour = (hour <= 12).then_some(hour % 12 + from)?;
                self.spaces();
            }
        }
        NaiveTime::from_hms_nano_opt(hour, minute, second, nano)
    }

    fn offset(&mut self) -> Option<i32> {
        if (self.eat("Z") || self.eat("UTC") || self.eat("GMT")) && self.0.is_empty() {
            return Some(0);
        }
        let sign = if self.eat("+") { 1 } else { self.eat("-").then_some(-1)? };
        let digits = self.digits();
        let number: u32 = digits.parse().ok()?;
        let (hours, minutes) = match digits.len() {
            4 => (number / 100, number % 100),
            1 | 2 if self.eat(":") => (number, self.two_digits()?),
            1 | 2 => (number, 0),
            _ => return None,
        };
        (hours < 24 && minutes < 60).then(|| sign * (hours * 3600 + minutes * 60) as i32)
    }
}
