//! What an existing column would round, cut or misread without an error.

use std::sync::LazyLock;

use chrono::Timelike;
use regex_lite::Regex;

use crate::data::cell::{Cell, Type};
use crate::data::decimal::Decimal;
use crate::data::types::{CastError, number_cell};

/// How a column is narrower than its `Type`.
#[derive(Clone, Copy, Debug, Default)]
pub enum Limit {
    #[default]
    None,
    Bits(u32),
    Characters(usize),
    Bytes(usize),
    /// The most digits before and after the point.
    Digits(i32, i32),
    /// A 32-bit float.
    Single,
    /// The decimal places of its seconds.
    Seconds(u32),
    /// SQLite keeps the number as an integer or a float.
    NumericAffinity,
    /// SQLite turns text that looks like a number into that number.
    NumbersFromText,
    /// SQLite stores text as text, though the column is for bytes.
    KeepsText,
    /// PostgreSQL reads the text itself, and keeps this many decimal places of seconds.
    Spelled(&'static Form, u32),
}

/// The spellings of a type that mean the same whatever the server's settings.
#[derive(Debug)]
pub struct Form {
    example: &'static str,
    pattern: LazyLock<Regex>,
}

macro_rules! form {
    ($name:ident, $example:literal, $($pattern:expr),+) => {
        pub static $name: Form = Form {
            example: $example,
            pattern: LazyLock::new(|| Regex::new(&[r"(?i)^\s*(", $($pattern),+, r")\s*$"].concat()).expect("a valid pattern")),
        };
    };
}

const CLOCK: &str = r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?";
const OFFSET: &str = r" ?(z|utc|[-+]\d\d?(:?\d\d)?)";
/// Opens a repeated group: the punctuation of arrays and ranges, or a date.
const LISTED_DAY: &str = r#"([\[\](){}",\\ ]|empty|null|-?infinity|\d{4}-\d\d-\d\d"#;

form!(TIME, "16:05:00", CLOCK);
form!(ZONED_TIME, "16:05:00+01:00", CLOCK, OFFSET);
// A bare 90 has no unit, and 1:30 may be hours or minutes.
form!(INTERVAL, "01:30:00 or 90 minutes", r".*([a-z]|:\d+:).*");
form!(DATES, "2026-01-31", LISTED_DAY, ")*");
form!(TIMESTAMPS, "2026-01-31 16:05:00", LISTED_DAY, "([ t]", CLOCK, ")?)*");
form!(INSTANTS, "2026-01-31T16:05:00Z", LISTED_DAY, "[ t]", CLOCK, OFFSET, ")*");
form!(AMOUNTS, "{12.50,3.99}", r"([{}, ]|null|-?\d+(\.\d\d?)?\b)*");

impl Limit {
    /// What is left of it when `columns` lists the column as `listed`, which allows a loss.
    pub fn waived(self, listed: Type) -> Self {
        match self {
            Limit::Digits(whole, _) if listed.is_number() => Limit::Digits(whole, i32::MAX),
            // To list a column as text is to ask for its digits as they are written.
            Limit::Single | Limit::NumericAffinity | Limit::NumbersFromText if listed.is_number() => Limit::None,
            Limit::Seconds(_) if listed.is_time() => Limit::None,
            Limit::Spelled(..) if listed == Type::Text => Limit::None,
            limit => limit,
        }
    }

    /// The cell as the column would convert it, where that is quicker done here.
    #[inline(always)]
    pub fn converted<'a>(&self, cell: Cell<'a>) -> Cell<'a> {
        match (self, cell) {
            (Limit::NumericAffinity, Cell::Decimal(digits)) if digits.len() <= f64::DIGITS as usize => {
                number_cell(digits)
            }
            _ => cell,
        }
    }

    #[inline(always)]
    pub fn cast_error(&self, cell: Cell<'_>) -> Option<CastError> {
        if matches!(self, Limit::None) { None } else { self.check(cell) }
    }

    fn check(self, cell: Cell<'_>) -> Option<CastError> {
        let (fits, cast_error) = match (self, cell) {
            (Limit::Bits(bits), Cell::Integer(number)) => (matches!(number >> (bits - 1), 0 | -1), CastError::TooLarge),
            (Limit::Characters(most), Cell::Text(text)) => {
                (text.len() <= most || text.chars().count() <= most, CastError::TooLarge)
            }
            (Limit::Bytes(most), Cell::Text(text)) => (text.len() <= most, CastError::TooLarge),
            (Limit::Digits(whole, places), Cell::Decimal(digits))
                if Decimal::parse(digits)
                    .is_some_and(|number| number.whole_digits() <= whole && number.places() <= places) =>
            {
                return None;
            }
            (Limit::Digits(whole, places), Cell::Decimal(digits)) => match extent(digits)? {
                (before, _) if before > whole => (false, CastError::TooLarge),
                (_, after) => (after <= places, CastError::Rounded),
            },
            (Limit::Single, Cell::Float(number)) => {
                let single = number as f32;
                (f64::from(single) == number || format!("{single:e}").parse() == Ok(number), CastError::Rounded)
            }
            (Limit::Seconds(places), Cell::Timestamp(time) | Cell::Instant(time)) => {
                (time.nanosecond().is_multiple_of(10u32.pow(9 - places)), CastError::Rounded)
            }
            (Limit::NumericAffinity, Cell::Decimal(digits)) => {
                (digits.parse::<i64>().is_ok() || matches!(number_cell(digits), Cell::Float(_)), CastError::Rounded)
            }
            (Limit::NumbersFromText, Cell::Text(text)) => (survives_as_number(text), CastError::Respelled),
            (Limit::Spelled(form, _), Cell::Text(text)) if !form.pattern.is_match(text) => {
                (false, CastError::NotLike(form.example))
            }
            (Limit::Spelled(_, places), Cell::Text(text)) => {
                (fraction_places(text) <= places as usize, CastError::Rounded)
            }
            _ => return None,
        };
        (!fits).then_some(cast_error)
    }
}

/// The digits that `-1.5e3` needs before and after the point. `None` for zero.
fn extent(digits: &str) -> Option<(i32, i32)> {
    let (mantissa, exponent) =
        digits.trim_start_matches('-').split_once('e').unwrap_or((digits.trim_start_matches('-'), "0"));
    let (exponent, point) = (exponent.parse::<i32>().ok()?, mantissa.find('.').unwrap_or(mantissa.len()) as i32);
    let power = |at: usize| exponent + point - at as i32 - i32::from((at as i32) < point);
    let counts = |c: char| matches!(c, '1'..='9');
    Some((power(mantissa.find(counts)?) + 1, -power(mantissa.rfind(counts)?)))
}

/// The longest fraction in `text`, without the zeros at its end.
fn fraction_places(text: &str) -> usize {
    let digits = text.split('.').skip(1).filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next());
    digits.map(|digits| digits.trim_end_matches('0').len()).max().unwrap_or(0)
}

/// Whether `text` is no number, or the very spelling that its number has.
fn survives_as_number(text: &str) -> bool {
    match (text.parse::<i64>(), text.trim().parse::<f64>()) {
        (Ok(integer), _) => integer.to_string() == text,
        (_, Ok(float)) if text.contains(|c: char| c.is_ascii_digit()) => {
            text.contains('.') && float.to_string() == text
        }
        _ => true,
    }
}
