//! The one place where dates and times are parsed from text, and spelled as text.
//!
//! It reads them as people write them: `2026-01-31`, `31/01/2026`, `Jan 31, 2026 4:05 PM`.

mod months;
mod written;

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, SecondsFormat, TimeDelta, Timelike, Utc};

pub use self::written::{DateOrder, WrittenTime};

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

/// Writes `2027-01-31` at the start of `room`, and returns its length. `None` for a year that needs a sign.
#[inline]
pub fn spell_date(date: NaiveDate, room: &mut [u8]) -> Option<usize> {
    let year = u32::try_from(date.year()).ok().filter(|&year| year <= 9999)?;
    room[..10].copy_from_slice(b"0000-00-00");
    put_digits(year, &mut room[..4]);
    put_digits(date.month(), &mut room[5..7]);
    put_digits(date.day(), &mut room[8..10]);
    Some(10)
}

/// The same with the time of day, whose fraction has three, six or nine places if it has any. `None` in a leap second.
#[inline]
pub fn spell_date_and_time(time: NaiveDateTime, separator: u8, room: &mut [u8]) -> Option<usize> {
    spell_date(time.date(), room)?;
    room[10..20].copy_from_slice(b" 00:00:00.");
    room[10] = separator;
    put_digits(time.hour(), &mut room[11..13]);
    put_digits(time.minute(), &mut room[14..16]);
    put_digits(time.second(), &mut room[17..19]);
    let (fraction, places) = match time.nanosecond() {
        0 => return Some(19),
        1_000_000_000.. => return None,
        nanos if nanos % 1_000_000 == 0 => (nanos / 1_000_000, 3),
        nanos if nanos % 1_000 == 0 => (nanos / 1_000, 6),
        nanos => (nanos, 9),
    };
    put_digits(fraction, &mut room[20..20 + places]);
    Some(20 + places)
}

#[inline(always)]
fn put_digits(mut number: u32, digits: &mut [u8]) {
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
}

/// A date or a time, as the clock read where it was written.
#[derive(Clone, Copy)]
pub struct ParsedTime {
    pub local: NaiveDateTime,
    /// Seconds east of UTC.
    pub offset: Option<i32>,
}

impl ParsedTime {
    fn of(written: &WrittenTime, order: DateOrder) -> Option<Self> {
        Some(Self { local: written.on(written.date(order)?).0, offset: written.offset })
    }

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

/// Whether a date can be read back from what `format` makes of it.
pub fn is_date_format(format: &str) -> bool {
    let spelled = ParsedTime { local: NaiveDateTime::default(), offset: None }.format(format);
    spelled.is_some_and(|text| WrittenTime::read_by_format(&text, format).is_some())
}

/// An ISO 8601 date or time, in UTC if it has an offset.
pub fn parse_iso(text: &str) -> Option<NaiveDateTime> {
    parse_iso_with_offset(text).map(ParsedTime::utc)
}

/// The same, as it is written.
pub fn parse_iso_with_offset(text: &str) -> Option<ParsedTime> {
    if text.len() < 10 || text.as_bytes()[4] != b'-' {
        return None;
    }
    parse_as_stored(text).or_else(|| parse_any_iso(text))
}

fn parse_any_iso(text: &str) -> Option<ParsedTime> {
    WrittenTime::read_to_nanosecond(text).and_then(|written| ParsedTime::of(&written, DateOrder::Ymd))
}

/// The common case, quickly: `2027-01-31 16:05:00.25`, perhaps with a `T`, and perhaps in UTC.
#[inline]
fn parse_as_stored(text: &str) -> Option<ParsedTime> {
    let (date, rest) = text.split_at_checked(10)?;
    let (&[b' ' | b'T', h1, h2, b':', m1, m2, b':', s1, s2], rest) = rest.as_bytes().split_first_chunk()? else {
        return None;
    };
    let in_utc = [&b"Z"[..], b"+00:00", b"+00"].into_iter().find_map(|zone| rest.strip_suffix(zone));
    let number =
        |digits: &[u8]| digits.iter().try_fold(0, |sum, &digit| Some(sum * 10 + char::from(digit).to_digit(10)?));
    let nanos = match in_utc.unwrap_or(rest) {
        [] => 0,
        [b'.', fraction @ ..] if (1..=9).contains(&fraction.len()) => {
            number(fraction)? * 10u32.pow(9 - fraction.len() as u32)
        }
        _ => return None,
    };
    let local = iso_date(date)?.and_hms_nano_opt(number(&[h1, h2])?, number(&[m1, m2])?, number(&[s1, s2])?, nanos)?;
    Some(ParsedTime { local, offset: in_utc.map(|_| 0) })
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
        return ParsedTime::of(&written, order);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_way_reads_a_time_as_the_general_one_does() {
        let parts = |time: Option<ParsedTime>| time.map(|time| (time.local, time.offset));
        for ending in ["", "Z", ".5", ".120Z", ".000000001+00:00", "+00"] {
            let text = format!("2027-01-31T16:05:09{ending}");
            assert!(parse_as_stored(&text).is_some(), "{text}");
            assert_eq!(parts(parse_as_stored(&text)), parts(parse_any_iso(&text)), "{text}");
        }
    }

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
