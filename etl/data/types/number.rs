//! Numbers as people spell them: `1234.5`, `1,234.5`, `1.234,5`, `1'234.5`, `1.2e3`.

use serde::{Deserialize, Serialize};

use super::amount::{Amount, Unit};

/// The character before a number's fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    pub const BOTH: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];

    pub fn character(self) -> char {
        match self {
            DecimalMark::Point => '.',
            DecimalMark::Comma => ',',
        }
    }
}

/// A float holds any decimal of this many digits.
const SAFE_DIGITS: usize = 15;

/// The common case, quickly: a short, ungrouped, unpadded number as (digits, decimal places).
#[inline]
pub fn simple(text: &str, mark: Option<DecimalMark>) -> Option<(i64, usize)> {
    let (sign, bytes) = match text.as_bytes() {
        [b'-', rest @ ..] => (-1, rest),
        bytes => (1, bytes),
    };
    if bytes.len() > SAFE_DIGITS || matches!(bytes, [] | [b'0', b'0'..=b'9', ..]) {
        return None;
    }
    let mark = mark.map(|mark| mark.character() as u8);
    let (mut digits, mut places) = (0, 0);
    for (at, &byte) in bytes.iter().enumerate() {
        if byte.is_ascii_digit() {
            digits = digits * 10 + i64::from(byte - b'0');
        } else if Some(byte) == mark && places == 0 && at + 1 < bytes.len() {
            places = bytes.len() - at - 1;
        } else {
            return None;
        }
    }
    Some((sign * digits, places))
}

/// The float nearest to a `simple` number: both operands are exact, so the division rounds once.
#[inline]
pub fn simple_float((digits, places): (i64, usize)) -> f64 {
    const TENS: [f64; SAFE_DIGITS] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
    digits as f64 / TENS[places]
}

/// A number respelled as `-1234.5e6`.
pub struct Number<'a> {
    pub digits: &'a str,
    /// Written with neither a fraction nor an exponent.
    pub whole: bool,
    /// Starts like a code or a phone number, in a way that a number would lose: `007`, `+3460…`.
    pub padded: bool,
}

impl<'a> Number<'a> {
    pub fn read(text: &str, mark: DecimalMark, digits: &'a mut String) -> Option<Self> {
        digits.clear();
        let unsigned = text.strip_prefix(['-', '−', '+']).unwrap_or(text);
        if text.starts_with(['-', '−']) {
            digits.push('-');
        }
        let (mantissa, exponent) = split(unsigned, ['e', 'E']);
        let (integer, fraction) = split(mantissa, [mark.character(); 2]);
        let fraction_digits = fraction.unwrap_or("");
        if !all_digits(fraction_digits) || integer.len() + fraction_digits.len() == 0 {
            return None;
        }
        push_ungrouped(integer, digits)?;
        if !fraction_digits.is_empty() {
            digits.push('.');
            digits.push_str(fraction_digits);
        }
        if let Some(exponent) = exponent {
            exponent.parse::<i16>().ok().filter(|power| (-330..=308).contains(power))?;
            digits.push('e');
            digits.push_str(exponent);
        }
        let whole = fraction.is_none() && exponent.is_none();
        let zero_led = integer.len() > 1 && integer.starts_with('0');
        let dialled = text.starts_with('+') && integer.len() >= 8;
        Some(Self { digits, whole, padded: fraction.is_none() && (zero_led || dialled) })
    }

    /// With the amount's sign, and as a fraction if it is in per cent.
    pub fn of_amount(amount: &Amount<'_>, mark: DecimalMark, digits: &'a mut String) -> Option<Self> {
        let Number { mut whole, padded, .. } = Number::read(amount.bare, mark, digits)?;
        if amount.is_negated && !is_zero(digits) {
            digits.insert(0, '-');
        }
        if amount.unit == Some(Unit::PERCENT) {
            (!digits.contains('e')).then(|| digits.push_str("e-2"))?;
            whole = false;
        }
        Some(Self { digits, whole, padded: padded && amount.unit.is_none() })
    }

    /// The value, if it has no fraction and fits.
    pub fn integer(&self) -> Option<i64> {
        let (integer, fraction) = split(self.digits, ['.'; 2]);
        let no_fraction = fraction.unwrap_or("").bytes().all(|digit| digit == b'0');
        integer.parse().ok().filter(|_| no_fraction)
    }

    pub fn float(&self) -> Option<f64> {
        self.digits.parse().ok().filter(|float: &f64| float.is_finite())
    }

    /// An identifier rather than an amount: only text keeps it as written.
    pub fn is_code(&self) -> bool {
        self.padded || (self.whole && self.integer().is_none())
    }

    /// Whether a float gives back every digit written.
    pub fn fits_float(&self) -> bool {
        if self.digits.len() <= SAFE_DIGITS && !self.digits.contains('e') {
            return true;
        }
        let Some(float) = self.float() else { return false };
        if self.whole {
            return float.abs() < (1u64 << f64::MANTISSA_DIGITS) as f64;
        }
        let written = significant(self.digits);
        let places = written.len().saturating_sub(1);
        // Some programs cut a float's digits off where others round them. No amount of money has so many places.
        let has_many_places = split(self.digits, ['.'; 2]).1.is_some_and(|fraction| fraction.len() >= 12);
        written == significant(&format!("{float:e}"))
            || (has_many_places && places < 17 && significant(&format!("{float:.40e}")).starts_with(&written))
            || (places < 40 && written == significant(&format!("{float:.places$e}")))
    }
}

fn split(text: &str, at: [char; 2]) -> (&str, Option<&str>) {
    text.split_once(at).map_or((text, None), |(before, after)| (before, Some(after)))
}

pub fn is_zero(digits: &str) -> bool {
    !digits.contains(|digit| matches!(digit, '1'..='9'))
}

/// `inf`, as programs write it.
pub fn infinity(text: &str) -> Option<f64> {
    text.parse().ok().filter(|float: &f64| float.is_infinite() && text.ends_with(char::is_alphabetic))
}

fn all_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn significant(number: &str) -> String {
    split(number, ['e'; 2]).0.replace(['-', '.'], "").trim_matches('0').to_owned()
}

/// Copies the digits before the decimal mark, if any separators between them group thousands.
fn push_ungrouped(integer: &str, digits: &mut String) -> Option<()> {
    let Some(separator) = integer.chars().find(|c| !c.is_ascii_digit()) else {
        digits.push_str(if integer.is_empty() { "0" } else { integer });
        return Some(());
    };
    if !".,'’ \u{a0}\u{202f}".contains(separator) || integer.starts_with('0') {
        return None;
    }
    let last = integer.matches(separator).count();
    for (place, group) in integer.split(separator).enumerate() {
        let fits = match group.len() {
            3 => true,
            1 => place == 0,
            // India groups by hundreds above the first thousand: 12,34,567.
            2 => place == 0 || (separator == ',' && place < last),
            _ => false,
        };
        (fits && all_digits(group)).then(|| digits.push_str(group))?;
    }
    Some(())
}
