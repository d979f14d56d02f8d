//! The one place where dates and times are parsed from text, and spelled as text.
//!
//! It reads them as people write them: `2026-01-31`, `31/01/2026`, `Jan 31, 2026 4:05 PM`.

use chrono::{DateTime, Month, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, TimeDelta, Timelike, Utc, Weekday};

/// Spellings with the year after the time, or with no separators, which `WrittenTime` does not read.
const PROTOCOL_FORMATS: [&str; 5] = [
    "%a %b %e %H:%M:%S %Y",
    "%a %b %d %H:%M:%S +0000 %Y",
    "%A, %d-%b-%y %H:%M:%S GMT",
    "%Y%m%dT%H%M%SZ",
    "%Y%m%dT%H%M%S",
];

/// An instant as etld stores and shows it: `2026-01-31T15:05:00Z`.
pub fn rfc3339(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

/// A date or a time, as the clock read where it was written.
#[derive(Clone, Copy)]
pub struct ParsedTime {
    pub local: NaiveDateTime,
    /// Seconds east of UTC.
    pub offset: Option<i32>,
}

impl ParsedTime {
    /// One with no offset is taken to be in UTC.
    pub fn utc(self) -> NaiveDateTime {
        self.local - TimeDelta::seconds(self.offset.unwrap_or(0).into())
    }

    /// `format` has strftime's codes.
    pub fn format(self, format: &str) -> Option<String> {
        use std::fmt::Write;
        let offset = chrono::FixedOffset::east_opt(self.offset.unwrap_or(0))?;
        let mut text = String::new();
        write!(text, "{}", self.utc().and_utc().with_timezone(&offset).format(format)).ok().map(|()| text)
    }
}

pub fn is_format(format: &str) -> bool {
    ParsedTime { local: NaiveDateTime::default(), offset: None }.format(format).is_some()
}

/// An ISO 8601 date or time, in UTC if it has an offset.
pub fn parse_iso(text: &str) -> Option<NaiveDateTime> {
    if text.len() < 10 || text.as_bytes()[4] != b'-' {
        return None;
    }
    WrittenTime::read_to_nanosecond(text)?.in_order(DateOrder::Ymd).map(ParsedTime::utc)
}

/// A date or time in any usual spelling, those of HTTP and e-mail too. `01/02/2026` needs an `order`.
pub fn parse(text: &str, order: Option<DateOrder>) -> Option<ParsedTime> {
    if let Some(written) = WrittenTime::read_to_nanosecond(text).filter(|written| !written.has_short_year()) {
        let [day_first, month_first] = [DateOrder::Dmy, DateOrder::Mdy].map(|order| written.date(order));
        let order = match (order, day_first, month_first) {
            (Some(order), ..) => order,
            (None, Some(first), Some(second)) if first != second => return None,
            (None, Some(_), _) => DateOrder::Dmy,
            (None, None, _) => DateOrder::Mdy,
        };
        return written.in_order(order);
    }
    if let Ok(time) = DateTime::parse_from_rfc2822(text) {
        return Some(ParsedTime { local: time.naive_local(), offset: Some(time.offset().local_minus_utc()) });
    }
    let local = PROTOCOL_FORMATS.iter().find_map(|format| NaiveDateTime::parse_from_str(text, format).ok())?;
    Some(ParsedTime { local, offset: None })
}

/// The time that is `length` before `text`, spelled as `text` is. `None` if that spelling is not known.
pub fn earlier_in_same_spelling(text: &str, order: Option<DateOrder>, length: TimeDelta) -> Option<String> {
    const DATES: [&str; 9] = [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%a, %d %b %Y",
        "%a, %-d %b %Y",
        "%d %b %Y",
        "%-d %b %Y",
        "%d-%b-%Y",
        "%b %-d, %Y",
        "%B %-d, %Y",
    ];
    const TIMES: [&str; 5] = ["T%H:%M:%S", " %H:%M:%S", "T%H:%M", " %H:%M", ""];
    let numeric_dates = match order {
        Some(DateOrder::Dmy) => &["%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%-d/%-m/%Y"][..],
        Some(DateOrder::Mdy) => &["%m/%d/%Y", "%m-%d-%Y", "%-m/%-d/%Y"],
        _ => &[],
    };
    let local = parse(text, order)?.local;
    let earlier = local.checked_sub_signed(length)?;
    let combined = DATES.iter().chain(numeric_dates).flat_map(|date| TIMES.map(|time| format!("{date}{time}")));
    PROTOCOL_FORMATS.map(String::from).into_iter().chain(combined).find_map(|format| {
        // What follows the format, such as a fraction of a second or an offset, is kept as it is.
        let rest = text.strip_prefix(&local.format(&format).to_string())?;
        let respelled = format!("{}{rest}", earlier.format(&format));
        (parse(&respelled, order)?.local <= earlier).then_some(respelled)
    })
}

/// The order of a date's parts, where its spelling does not show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

impl DateOrder {
    pub const NAMES: [(&str, DateOrder); 3] =
        [("dmy", DateOrder::Dmy), ("mdy", DateOrder::Mdy), ("ymd", DateOrder::Ymd)];
}

/// The common case, quickly: `2026-01-31`.
#[inline]
pub fn iso_date(text: &str) -> Option<NaiveDate> {
    let &[a, b, c, d, b'-', e, f, b'-', g, h] = text.as_bytes() else { return None };
    compact_date(&[a, b, c, d, e, f, g, h])
}

/// `20260131`, which is a date only in a column known to hold dates.
#[inline]
pub fn compact_date(digits: &[u8]) -> Option<NaiveDate> {
    if digits.len() != 8 || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let number = digits.iter().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'));
    NaiveDate::from_ymd_opt((number / 10_000) as i32, number / 100 % 100, number % 100)
}

/// Whether `text` is a time but for having more decimal places than a timestamp keeps.
pub fn is_too_fine(text: &str) -> bool {
    text.len() >= 24 && WrittenTime::read_to_nanosecond(text).is_some_and(|written| written.is_too_fine())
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
    pub time: Option<NaiveTime>,
    /// Seconds east of UTC.
    pub offset: Option<i32>,
}

impl WrittenTime {
    /// PostgreSQL keeps microseconds. Anything finer is not read, and so stays text rather than be rounded.
    pub fn read(text: &str) -> Option<Self> {
        Self::read_to_nanosecond(text).filter(|written| !written.is_too_fine())
    }

    fn is_too_fine(&self) -> bool {
        self.time.is_some_and(|time| !time.nanosecond().is_multiple_of(1000))
    }

    fn read_to_nanosecond(text: &str) -> Option<Self> {
        if !(6..=60).contains(&text.len()) {
            return None;
        }
        let mut scan = Scan(text);
        if scan.word().parse::<Weekday>().is_ok() {
            scan.take(|c| b", .".contains(&c));
        } else {
            scan = Scan(text);
        }
        let first = scan.part()?;
        let gap = scan.gap();
        let second = scan.part()?;
        let second_gap = scan.gap();
        let before_third = scan.0.len();
        let parts = [first, second, scan.part()?];
        if !parts.iter().any(|part| matches!(part, Part::Month(_))) {
            let has_year = parts.iter().any(|part| matches!(part, Part::Year(_)));
            // Without a full year, 1.2.10 is a version and 1/2/3 is anything.
            let short_year = before_third - scan.0.len() == 2 && (gap != "." || text.len() - scan.0.len() == 8);
            let separated = gap == second_gap && matches!(gap, "-" | "/" | "." | ". ");
            (separated && (has_year || short_year)).then_some(())?;
        }
        let mut written = Self { parts, time: None, offset: None };
        if !scan.0.is_empty() {
            (!scan.take(|c| b"Tt ,".contains(&c)).is_empty()).then_some(())?;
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

    fn in_order(&self, order: DateOrder) -> Option<ParsedTime> {
        Some(ParsedTime { local: self.on(self.date(order)?).0, offset: self.offset })
    }

    /// The time as written, and in UTC if it came with an offset.
    pub fn on(&self, date: NaiveDate) -> (NaiveDateTime, Option<NaiveDateTime>) {
        let local = date.and_time(self.time.unwrap_or(NaiveTime::MIN));
        (local, self.offset.map(|east| local - TimeDelta::seconds(east.into())))
    }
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
        self.take(|byte| b"-/., ".contains(&byte))
    }

    fn spaces(&mut self) {
        self.0 = self.0.trim_start();
    }

    fn part(&mut self) -> Option<Part> {
        let digits = self.digits();
        match digits.len() {
            0 if self.eat("september") || self.eat("sept") => Some(Part::Month(9)),
            0 => Some(Part::Month(self.word().parse::<Month>().ok()?.number_from_month())),
            1 | 2 => {
                let _ordinal = ["st", "nd", "rd", "th"].iter().any(|suffix| self.eat(suffix));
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
        for (half, from) in [("am", 0), ("pm", 12)] {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_time_keeps_the_spelling() {
        for (text, hours, earlier) in [
            ("2027-03-01", 48, "2027-02-27"),
            ("2027-03-01", 1, "2027-02-28"),
            ("2027-03-01T00:30:00.25Z", 1, "2027-02-28T23:30:00.25Z"),
            ("2027-03-01 00:30:00.123456789-03", 1, "2027-02-28 23:30:00.123456789-03"),
            ("Mon, 01 Mar 2027 00:30:00 GMT", 1, "Sun, 28 Feb 2027 23:30:00 GMT"),
            ("Mon, 1 Mar 2027 00:30:00 EST", 1, "Sun, 28 Feb 2027 23:30:00 EST"),
            ("Mon Mar 01 00:30:00 +0000 2027", 1, "Sun Feb 28 23:30:00 +0000 2027"),
            ("01/03/2027 00:30", 1, "28/02/2027 23:30"),
        ] {
            let respelled = earlier_in_same_spelling(text, Some(DateOrder::Dmy), TimeDelta::hours(hours));
            assert_eq!(respelled.as_deref(), Some(earlier));
        }
    }

    #[test]
    fn a_date_that_reads_two_ways_needs_an_order() {
        let utc = |text, order| parse(text, order).map(|time| time.utc().to_string());
        assert_eq!(utc("01/02/2027", None), None);
        assert_eq!(utc("01/02/2027", Some(DateOrder::Mdy)).unwrap(), "2027-01-02 00:00:00");
        assert_eq!(utc("Tue, 2 Mar 2027 10:00:00 -0300 (BRT)", None).unwrap(), "2027-03-02 13:00:00");
    }
}
