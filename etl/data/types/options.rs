//! What the user has said about how values are written, and the words for "no value" that need no saying.

use chrono::NaiveDate;

use super::number::DecimalMark;
use crate::base::time::{DateOrder, WrittenTime};
use crate::base::zone::Zone;

const NO_VALUE: [&str; 31] = [
    "na",
    "n/a",
    "#n/a",
    "n.a.",
    "n.a",
    "<na>",
    "nan",
    "nat",
    "null",
    "(null)",
    "none",
    "nil",
    "\\n",
    "-",
    "--",
    "---",
    "–",
    "—",
    ".",
    "..",
    "...",
    "…",
    ":",
    "?",
    "n/d",
    "n.d.",
    "k.a.",
    "missing",
    "unknown",
    "undefined",
    "not available",
];

/// Whether `text` is one of the usual words for "no value".
pub fn means_no_value(text: &str) -> bool {
    NO_VALUE.iter().any(|word| word.eq_ignore_ascii_case(text))
}

#[derive(Clone, Debug, Default)]
pub struct ParseOptions {
    pub decimal: Option<DecimalMark>,
    pub date_order: Option<DateOrder>,
    /// With strftime's codes.
    pub date_formats: Vec<String>,
    /// A two-digit year lies in the hundred years that end with this one.
    pub latest_year: Option<i32>,
    /// With no `latest_year`: a two-digit year that would put a date after this may be of the century before.
    pub horizon: Option<NaiveDate>,
    /// The zone of times written without one.
    pub timezone: Option<Zone>,
    /// Words that mean "no value" in any column but text.
    pub nulls: Vec<String>,
}

impl ParseOptions {
    #[inline]
    pub fn is_null(&self, text: &str) -> bool {
        text.is_empty() || self.nulls.iter().any(|null| null == text)
    }

    /// What the first of `date_formats` that fits makes of `text`, with that format.
    #[inline]
    pub(super) fn formatted(&self, text: &str) -> Option<(WrittenTime, &str)> {
        self.date_formats.iter().find_map(|format| Some((WrittenTime::read_by_format(text, format)?, &**format)))
    }
}
