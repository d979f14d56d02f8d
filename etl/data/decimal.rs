//! The digits of a decimal number, for the formats that store one in binary.

use super::cell::Cell;

/// A number written as `-12.50` or `1.5e3`.
pub struct Decimal<'a> {
    pub is_negative: bool,
    /// Without leading zeros.
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i32,
}

impl<'a> Decimal<'a> {
    /// `None` for anything else, `NaN` and `Infinity` included.
    #[inline]
    pub fn parse(text: &'a str) -> Option<Self> {
        fn leading_digits(bytes: &[u8]) -> (&[u8], &[u8]) {
            bytes.split_at(bytes.iter().take_while(|byte| byte.is_ascii_digit()).count())
        }
        let (whole, rest) = leading_digits(text.strip_prefix(['-', '+']).unwrap_or(text).as_bytes());
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), leading_digits);
        let exponent = match rest {
            _ if whole.is_empty() && fraction.is_empty() => return None,
            [] => 0,
            [b'e' | b'E', exponent @ ..] => str::from_utf8(exponent).ok()?.parse::<i16>().ok()?.into(),
            _ => return None,
        };
        let zeros = whole.iter().take_while(|&&digit| digit == b'0').count();
        Some(Self { is_negative: text.starts_with('-'), whole: &whole[zeros..], fraction, exponent })
    }

    /// Lends `work` the digits of any kind of number. `None` for a cell that has none.
    #[inline]
    pub fn with_cell<T>(cell: Cell<'_>, work: impl FnOnce(Decimal<'_>) -> T) -> Option<T> {
        match cell {
            Cell::Decimal(digits) => Decimal::parse(digits).map(work),
            Cell::Integer(number) => Decimal::parse(itoa::Buffer::new().format(number)).map(work),
            Cell::Float(number) => Decimal::parse(zmij::Buffer::new().format(number)).map(work),
            _ => None,
        }
    }

    /// How many digits are written before the point, once the exponent is applied.
    pub fn whole_digits(&self) -> i32 {
        (self.whole.len() as i32 + self.exponent).max(0)
    }

    /// How many are written after it.
    pub fn places(&self) -> i32 {
        (self.fraction.len() as i32 - self.exponent).max(0)
    }

    /// The digit that counts ten to the `power`.
    #[inline]
    pub fn digit(&self, power: i32) -> u8 {
        let written = match power - self.exponent {
            power @ 0.. => self.whole.len().checked_sub(power as usize + 1).map(|at| &self.whole[at]),
            power => self.fraction.get((-power - 1) as usize),
        };
        written.map_or(0, |digit| digit - b'0')
    }

    /// The number times ten to the `scale`, if that is whole and fits.
    #[inline]
    pub fn scaled(&self, scale: i32) -> Option<i128> {
        if self.whole_digits() + scale > 38 || (-self.places()..-scale).any(|power| self.digit(power) != 0) {
            return None;
        }
        let size = (-scale..self.whole_digits()).rev().fold(0, |sum, power| sum * 10 + i128::from(self.digit(power)));
        Some(if self.is_negative { -size } else { size })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_scales_exactly_or_not_at_all() {
        let scaled = |text, scale| Decimal::parse(text).and_then(|number| number.scaled(scale));
        assert_eq!(scaled("-0012.50", 3), Some(-12_500));
        assert_eq!(scaled("1.5e3", 0), Some(1_500));
        assert_eq!(scaled("15e-4", 4), Some(15));
        assert_eq!(scaled(".50", 1), Some(5));
        for text in ["1.25", "1e38", "NaN", "", "-", "1e", "1.2.3"] {
            assert_eq!(scaled(text, 1), None, "{text}");
        }
    }
}
