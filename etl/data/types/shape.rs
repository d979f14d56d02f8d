//! What one cell looks like, which is how a table's header, body and footer are told apart.

use super::amount::Amount;
use super::number::{self, DecimalMark, Number};
use super::options::means_no_value;
use crate::base::time::{DateOrder, WrittenTime, iso_date};

/// No value of a type is longer.
const LONGEST_VALUE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Also a word such as `N/A`.
    Empty,
    Word,
    Number,
    Time,
    /// Text that no column is named like: `true`, `16:05`, an e-mail address or a URL.
    Pattern,
}

impl Shape {
    pub fn of(text: &str) -> Self {
        let text = text.trim();
        if number::simple(text, Some(DecimalMark::Point)).is_some() {
            Self::Number
        } else if text.is_empty() || means_no_value(text) {
            Self::Empty
        } else if text.len() > LONGEST_VALUE {
            Self::Word
        } else if iso_date(text).is_some() {
            Self::Time
        } else if Amount::split(text).is_some_and(|amount| is_number(&amount)) {
            Self::Number
        } else if WrittenTime::read(text).is_some_and(is_date) {
            Self::Time
        } else if is_pattern(text) {
            Self::Pattern
        } else {
            Self::Word
        }
    }

    /// Whether it is a value that a header seldom has.
    pub fn is_typed(self) -> bool {
        !matches!(self, Self::Empty | Self::Word)
    }
}

fn is_number(amount: &Amount<'_>) -> bool {
    DecimalMark::BOTH.into_iter().any(|mark| Number::of_amount(amount, mark, &mut String::new()).is_some())
}

fn is_date(written: WrittenTime) -> bool {
    DateOrder::NAMES.iter().any(|&(_, order)| written.date(order).is_some())
}

fn is_pattern(text: &str) -> bool {
    let is_clock = || text.contains(':') && text.bytes().all(|byte| byte.is_ascii_digit() || b":.".contains(&byte));
    let is_address = || text.split_once('@').is_some_and(|(user, host)| !user.is_empty() && host.contains('.'));
    let is_link = || {
        (is_address() || text.starts_with("http://") || text.starts_with("https://"))
            && !text.contains([' ', ',', ';', '|', '\t'])
    };
    text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") || is_clock() || is_link()
}
