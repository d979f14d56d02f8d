//! What people write round a number: `$9.50`, `12,50 €`, `1.5%`, `(42.10)`, `42.10-`.

/// Each unit's spellings, of which the first is its name. A spelling in letters needs a space beside the number.
const UNITS: [&[&str]; 50] = [
    &["%"],
    &["$"],
    &["€", "EUR"],
    &["£", "GBP"],
    &["R$", "BRL"],
    &["US$", "USD", "U$S"],
    &["A$", "AU$", "AUD"],
    &["C$", "CA$", "CAD"],
    &["NZ$", "NZD"],
    &["HK$", "HKD"],
    &["S$", "SGD"],
    &["MX$", "MXN"],
    &["NT$", "TWD"],
    &["¥", "￥"],
    &["₹", "INR", "Rs", "Rs."],
    &["₩", "KRW"],
    &["₽", "RUB"],
    &["₺", "TRY", "TL"],
    &["₪", "ILS"],
    &["₫", "VND"],
    &["฿", "THB"],
    &["₱", "PHP"],
    &["₦", "NGN"],
    &["₴", "UAH"],
    &["zł", "PLN"],
    &["Kč", "CZK"],
    &["kr", "kr."],
    &["CHF", "Fr."],
    &["HUF"],
    &["RON", "lei"],
    &["IDR", "Rp"],
    &["CNY", "RMB"],
    &["JPY"],
    &["SEK"],
    &["NOK"],
    &["DKK"],
    &["ISK"],
    &["BGN"],
    &["ZAR"],
    &["ARS"],
    &["CLP"],
    &["COP"],
    &["UYU"],
    &["MYR"],
    &["AED"],
    &["SAR"],
    &["EGP"],
    &["KES"],
    &["PKR"],
    &["GBX", "GBp"],
];

/// Per cent, or a currency.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit(u8);

impl Unit {
    pub const PERCENT: Self = Self(0);

    pub fn named(spelling: &str) -> Option<Self> {
        UNITS.iter().position(|spellings| spellings.contains(&spelling)).map(|place| Self(place as u8))
    }

    /// The unit that `spelling` names, where `side` is all that stands on its side of the number.
    fn written_in(side: &str, spelling: &str) -> Option<Self> {
        // `USD100` and `EUR-7` may be codes.
        let may_be_code =
            spelling.bytes().all(|byte| byte.is_ascii_alphabetic()) && !side.contains(char::is_whitespace);
        if may_be_code { None } else { Self::named(spelling) }
    }

    pub fn name(self) -> &'static str {
        UNITS[usize::from(self.0)][0]
    }
}

/// A number's digits and separators, apart from what stands round them.
pub struct Amount<'a> {
    /// It may have a sign of its own.
    pub bare: &'a str,
    /// A minus sign or parentheses stand outside `bare`.
    pub is_negated: bool,
    pub is_in_parentheses: bool,
    pub unit: Option<Unit>,
}

impl<'a> Amount<'a> {
    /// `None` if anything but one unit and one sign stands round the digits.
    pub fn split(text: &'a str) -> Option<Self> {
        let mut amount = Self { bare: text, is_negated: false, is_in_parentheses: false, unit: None };
        let Some(first) = text.find(|c: char| c.is_ascii_digit()) else { return amount.accounting_zero() };
        let end = text.rfind(|c: char| c.is_ascii_digit())? + 1;
        // A fraction may have no digit before its mark, but the dot of `Rs.500` is no mark.
        let before_mark = text[..first].strip_suffix(['.', ',']).filter(|rest| !rest.ends_with(char::is_alphabetic));
        let start = before_mark.map_or(first, str::len);
        let (before, after) = (&text[..start], &text[end..]);
        if matches!(before, "" | "-" | "−" | "+") && matches!(after, "" | "." | ",") {
            return Some(amount);
        }
        let prefix = before.trim_matches(|c: char| c.is_whitespace() || matches!(c, '(' | '-' | '−' | '+'));
        let suffix = after.trim_matches(|c: char| c.is_whitespace() || matches!(c, ')' | '-' | '−'));
        // Most text with a digit in it ends here.
        amount.unit = match (prefix, suffix) {
            ("", "") => None,
            (_, "") => Some(Unit::written_in(before, prefix)?),
            ("", _) => Some(Unit::written_in(after, suffix)?),
            _ => return None,
        };
        amount.bare = &text[start..end];
        let count = |side: &str, sign: char| side.matches(sign).count();
        let (opened, closed) = (count(before, '('), count(after, ')'));
        let minuses: usize = [before, after].iter().map(|side| count(side, '-') + count(side, '−')).sum();
        let pluses = count(before, '+');
        (before.len() + after.len() <= 16 && opened == closed && opened + minuses + pluses <= 1).then_some(())?;
        (amount.is_negated, amount.is_in_parentheses) = (opened + minuses == 1, opened == 1);
        (amount.is_negated || amount.unit.is_some()).then_some(amount)
    }

    /// A spreadsheet's accounting format shows zero as `$ -`.
    fn accounting_zero(self) -> Option<Self> {
        let rest = self.bare.strip_suffix('-').or(self.bare.strip_prefix('-'))?;
        let unit = Unit::named(rest.trim()).filter(|&unit| unit != Unit::PERCENT)?;
        Some(Self { bare: "0", unit: Some(unit), ..self })
    }
}
