//! Reads a cell as its column's type, exactly or not at all.

use std::fmt::Write;

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeZone};

use super::amount::{Amount, Unit};
use super::number::{self, DecimalMark, Number};
use super::options::{ParseOptions, means_no_value};
use crate::base::time::{self, DateOrder, WrittenTime};
use crate::data::cell::{Cell, Type};

/// Where a column's type came from. The surer the source, the more spellings it takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Basis {
    /// From the cells. One that would have led to another type does not fit.
    #[default]
    Inferred,
    /// From the source's schema, or from the table, which etld may have inferred from an earlier input.
    Table,
    /// From the `columns` setting.
    Declared,
}

/// Why a cell does not fit its column. Each reads on from the value: `"x" is not a number`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CastError {
    #[error("could have a decimal point or a decimal comma; set decimal = \".\" or \",\"")]
    UnsureMark,
    #[error(
        "could be a code, or have dots between thousands; list the column as text in `columns`, or set decimal = \",\""
    )]
    UnsureGroups,
    #[error(
        "could be a code, which as a number would be one key with others, as 1.10 with 1.1; list its type in `columns`"
    )]
    UnsureKey,
    #[error("could have the day or the month first; set date_order = \"dmy\" or \"mdy\"")]
    UnsureOrder,
    #[error("could have the day, the month or the year first; set date_order = \"dmy\", \"mdy\" or \"ymd\"")]
    UnsureYear,
    #[error(
        "could be in {0} or in {earlier}; set latest_year = {this_year} if no date lies ahead, or else to the latest year that can occur",
        earlier = .0 - 100,
        this_year = crate::base::clock::now().year()
    )]
    UnsureCentury(i32),
    #[error("is not a {0}; if the column is text, say so in `columns`, or if it means no value, list it in `nulls`")]
    Not(&'static str),
    #[error(
        "is not a date; if the column is text, say so in `columns`, or if it means no value, list it in `nulls`, or give its spelling in `date_format`"
    )]
    NotDate,
    #[error(
        "is not in the unit of this column; to keep each value as it is written, list the column as text in `columns`"
    )]
    OtherUnit,
    #[error("does not have the decimal mark of this column (see `decimal`)")]
    OtherMark,
    #[error("is no date in the day and month order of this column (see `date_order`)")]
    OtherOrder,
    #[error("is not a whole number that this integer column can hold")]
    NotInteger,
    #[error("would lose digits in this float column")]
    LosesDigits,
    #[error("would be rounded by this column; to allow that, list its type in `columns`")]
    Rounded,
    #[error(
        "would become a number in this column, as its type is not TEXT; to allow that, list it as a number in `columns`"
    )]
    Respelled,
    #[error("is not written like {0}; to let PostgreSQL guess, list the column as text in `columns`")]
    NotLike(&'static str),
    #[error("would lose its start in this number column; to allow that, list its type in `columns`")]
    Padded,
    #[error("has a time of day, which this date column would lose")]
    HasTime,
    #[error("has an offset, which this column would lose; set `timezone` to convert it")]
    HasZone,
    #[error("has no offset, unlike this column; set `timezone` to give it one")]
    NoZone,
    #[error("is skipped or repeated by the clocks of `timezone`")]
    ClockChange,
    #[error("is empty, but the column needs a value")]
    Missing,
    #[error("is too large for this column")]
    TooLarge,
}

impl CastError {
    /// The cell may be right, and a setting must say how to read it: no reason to reject a row.
    pub fn needs_setting(self) -> bool {
        use CastError::*;
        matches!(self, UnsureMark | UnsureGroups | UnsureKey | UnsureOrder | UnsureYear | UnsureCentury(_))
    }

    /// The cell is sound, and a wider column would take it.
    pub fn needs_wider_column(self) -> bool {
        use CastError::*;
        matches!(self, NotInteger | LosesDigits | Rounded | HasTime)
    }
}

type Read<'a> = Result<Cell<'a>, CastError>;

/// Room for a value that is not the very text of its cell.
#[derive(Default)]
pub struct Scratch {
    text: String,
    bytes: Vec<u8>,
}

/// How to read one column of one input.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reader {
    /// `None` for a column in which no value was seen.
    pub kind: Option<Type>,
    pub basis: Basis,
    pub mark: Option<DecimalMark>,
    pub order: Option<DateOrder>,
    pub unit: Option<Unit>,
}

impl Reader {
    #[inline(always)]
    pub fn read<'a>(&self, cell: Cell<'a>, options: &ParseOptions, scratch: &'a mut Scratch) -> Read<'a> {
        match self.read_plain(cell, options) {
            Some(cell) => Ok(cell),
            None => self.read_any(cell, options, scratch),
        }
    }

    /// Reads a column's default, as the database spells it.
    pub fn read_default<'a>(&self, text: &'a str, scratch: &'a mut Scratch) -> Read<'a> {
        let reader = Self { basis: Basis::Declared, mark: Some(DecimalMark::Point), unit: None, ..*self };
        reader.read_any(Cell::Text(text), &ParseOptions::default(), scratch)
    }

    /// The commonest cells, at a fraction of the cost of `read_any`, which would give the same.
    #[inline(always)]
    fn read_plain<'a>(&self, cell: Cell<'a>, options: &ParseOptions) -> Option<Cell<'a>> {
        match (cell, self.kind?) {
            (Cell::Integer(_) | Cell::Float(_), _) if !options.nulls.is_empty() => None,
            (Cell::Integer(_), Type::Integer) => Some(cell),
            (Cell::Float(_), Type::Float)
            | (Cell::Boolean(_), Type::Boolean)
            | (Cell::Date(_), Type::Date)
            | (Cell::Instant(_), Type::Instant) => Some(cell),
            (Cell::Untyped(text) | Cell::Text(text), kind) => match kind {
                Type::Text if !text.is_empty() => Some(Cell::Text(text)),
                _ if options.is_null(text) || self.unit == Some(Unit::PERCENT) => None,
                Type::Integer => number::simple(text, None).map(|(digits, _)| Cell::Integer(digits)),
                Type::Float => number::simple(text, self.mark).map(|simple| Cell::Float(number::simple_float(simple))),
                Type::Decimal if self.basis != Basis::Inferred && self.mark == Some(DecimalMark::Point) => {
                    let starts_with_digit =
                        text.trim_start_matches('-').starts_with(|first: char| first.is_ascii_digit());
                    number::simple(text, self.mark).filter(|_| starts_with_digit).map(|_| Cell::Decimal(text))
                }
                Type::Date if options.date_formats.is_empty() => time::iso_date(text).map(Cell::Date),
                _ => None,
            },
            _ => None,
        }
    }

    #[inline(never)]
    fn read_any<'a>(&self, cell: Cell<'a>, options: &ParseOptions, scratch: &'a mut Scratch) -> Read<'a> {
        match (cell, self.kind) {
            (Cell::Null | Cell::Untyped(""), _) => Ok(Cell::Null),
            (Cell::Untyped(text) | Cell::Text(text), Some(Type::Text)) => Ok(Cell::Text(text)),
            (Cell::Untyped(text) | Cell::Text(text), Some(Type::Bytes)) => {
                Ok(Cell::Bytes(bytes_of(text, &mut scratch.bytes)))
            }
            (Cell::Untyped(text) | Cell::Text(text), Some(Type::Json)) if !options.is_null(text) => {
                let parsed = serde_json::from_str::<serde::de::IgnoredAny>(text);
                parsed.map(|_| Cell::Text(text)).map_err(|_| CastError::Not("JSON value"))
            }
            (Cell::Untyped(text) | Cell::Text(text), _) => self.parse_text(text, options, scratch),
            _ => self.typed(cell, options, scratch),
        }
    }

    /// A cell that came with a type. If it is not the column's, its plain spelling decides.
    fn typed<'a>(&self, cell: Cell<'a>, options: &ParseOptions, scratch: &'a mut Scratch) -> Read<'a> {
        match (cell, self.kind) {
            (Cell::Integer(_) | Cell::Float(_), kind)
                if kind != Some(Type::Text) && !options.nulls.is_empty() && options.is_null(&cell.to_string()) =>
            {
                Ok(Cell::Null)
            }
            (Cell::Integer(number), Some(Type::Float)) if number.unsigned_abs() < 1 << 53 => {
                Ok(Cell::Float(number as f64))
            }
            (Cell::Integer(_), Some(Type::Integer))
            | (Cell::Boolean(_), Some(Type::Boolean))
            | (Cell::Date(_), Some(Type::Date))
            | (Cell::Timestamp(_), Some(Type::Timestamp))
            | (Cell::Instant(_), Some(Type::Instant))
            | (Cell::Bytes(_), Some(Type::Bytes))
            | (Cell::Float(_), Some(Type::Float))
            | (Cell::Decimal("NaN" | "Infinity" | "-Infinity"), Some(Type::Decimal)) => Ok(cell),
            (Cell::Decimal(word @ ("NaN" | "Infinity" | "-Infinity")), Some(Type::Float)) => {
                Ok(Cell::Float(word.parse().expect("a word for a float")))
            }
            (Cell::Float(float), Some(Type::Decimal)) if !float.is_finite() => Ok(Cell::Decimal(match float {
                f64::INFINITY => "Infinity",
                f64::NEG_INFINITY => "-Infinity",
                _ => "NaN",
            })),
            (_, Some(Type::Text))
            | (Cell::Integer(_) | Cell::Float(_) | Cell::Decimal(_) | Cell::Boolean(_), Some(Type::Json)) => {
                scratch.text.clear();
                write!(scratch.text, "{cell}").expect("a string takes any text");
                Ok(Cell::Text(&scratch.text))
            }
            (Cell::Decimal(digits), _) => {
                let reader = Self { mark: Some(DecimalMark::Point), unit: None, ..*self };
                reader
                    .read_plain(Cell::Text(digits), options)
                    .map_or_else(|| reader.parse_text(digits, options, scratch), Ok)
            }
            _ => Self { mark: Some(DecimalMark::Point), unit: None, ..*self }.parse_text(
                &cell.to_string(),
                options,
                scratch,
            ),
        }
    }

    #[inline]
    fn parse_text<'a>(&self, text: &str, options: &ParseOptions, scratch: &'a mut Scratch) -> Read<'a> {
        let text = text.trim();
        if options.is_null(text) {
            return Ok(Cell::Null);
        }
        let read = match self.kind {
            Some(kind) if kind.is_number() => self.number(text, kind, &mut scratch.text),
            Some(kind) if kind.is_time() => self.time(text, kind, options),
            Some(Type::Boolean) => self.boolean(text),
            Some(Type::Uuid) => {
                let uuid = uuid::Uuid::try_parse(text).map_err(|_| CastError::Not("UUID"));
                uuid.map(|uuid| {
                    scratch.text.clear();
                    scratch.text.push_str(uuid.hyphenated().encode_lower(&mut [0; 36]));
                    Cell::Text(&scratch.text)
                })
            }
            _ => Err(CastError::Not(self.kind.map_or("blank", Type::name))),
        };
        match read {
            Err(CastError::Not(_) | CastError::NotDate) if self.kind.is_some() && means_no_value(text) => {
                let keeps_nan = self.kind == Some(Type::Float) && self.basis == Basis::Declared;
                Ok(if keeps_nan && text.eq_ignore_ascii_case("nan") { Cell::Float(f64::NAN) } else { Cell::Null })
            }
            read => read,
        }
    }

    #[inline]
    fn number<'a>(&self, text: &str, kind: Type, scratch: &'a mut String) -> Read<'a> {
        let Some(amount) = Amount::split(text) else {
            return match number::infinity(text) {
                Some(float) if kind == Type::Float => Ok(Cell::Float(float)),
                Some(float) if kind == Type::Decimal => {
                    Ok(Cell::Decimal(if float > 0.0 { "Infinity" } else { "-Infinity" }))
                }
                Some(_) => Err(CastError::NotInteger),
                None => Err(CastError::Not("number")),
            };
        };
        let mark = self.mark.or((!amount.bare.contains(['.', ','])).then_some(DecimalMark::Point));
        let Some(number) = mark.and_then(|mark| Number::of_amount(&amount, mark, scratch)) else {
            let reads = |mark| Number::of_amount(&amount, mark, &mut String::new()).is_some();
            return Err(match (DecimalMark::BOTH.into_iter().any(reads), mark) {
                (false, _) => CastError::Not("number"),
                (true, None) if text.matches('.').count() > 1 => CastError::UnsureGroups,
                (true, None) => CastError::UnsureMark,
                (true, Some(_)) => CastError::OtherMark,
            });
        };
        let may_lack_unit = self.unit != Some(Unit::PERCENT) || number::is_zero(amount.bare);
        if amount.unit != self.unit && !(amount.unit.is_none() && may_lack_unit) {
            return Err(CastError::OtherUnit);
        }
        let inferred = self.basis == Basis::Inferred;
        if (number.padded && self.basis != Basis::Declared) || (inferred && number.is_code()) {
            return Err(CastError::Padded);
        }
        match kind {
            Type::Integer => {
                let integer = number.integer().filter(|_| number.whole || !inferred);
                integer.map(Cell::Integer).ok_or(CastError::NotInteger)
            }
            Type::Float if (inferred || number.whole) && !number.fits_float() => Err(CastError::LosesDigits),
            Type::Float if self.basis == Basis::Table && !number.fits_float() => Err(CastError::Rounded),
            Type::Float => number.float().map(Cell::Float).ok_or(CastError::TooLarge),
            _ => Ok(Cell::Decimal(number.digits)),
        }
    }

    fn boolean(&self, text: &str) -> Read<'static> {
        const WORDS: [[&str; 2]; 5] = [["false", "true"], ["no", "yes"], ["0", "1"], ["f", "t"], ["n", "y"]];
        let words = if self.basis == Basis::Inferred { &WORDS[..1] } else { &WORDS[..] };
        let place = words.as_flattened().iter().position(|word| word.eq_ignore_ascii_case(text));
        place.map(|place| Cell::Boolean(place % 2 == 1)).ok_or(CastError::Not("boolean"))
    }

    #[inline]
    fn time(&self, text: &str, kind: Type, options: &ParseOptions) -> Read<'static> {
        let inferred = self.basis == Basis::Inferred;
        let formatted = options.formatted(text).map(|(written, _)| written);
        if kind == Type::Date && formatted.is_none() {
            let compact = || time::compact_date(text.as_bytes()).filter(|_| !inferred);
            if let Some(date) = time::iso_date(text).or_else(compact) {
                return Ok(Cell::Date(date));
            }
        }
        let Some(written) = formatted.or_else(|| WrittenTime::read(text)) else {
            let endless = match text {
                "infinity" if !inferred => NaiveDateTime::MAX,
                "-infinity" if !inferred => NaiveDateTime::MIN,
                _ => return Err(CastError::NotDate),
            };
            return Ok(match kind {
                Type::Date => Cell::Date(endless.date()),
                Type::Timestamp => Cell::Timestamp(endless),
                _ => Cell::Instant(endless),
            });
        };
        let (local, utc) = written.on(self.date(&written, options)?);
        match (kind, utc, options.timezone) {
            (Type::Date, ..) => match written.time {
                Some(time) if inferred || time != NaiveTime::MIN => Err(CastError::HasTime),
                _ => Ok(Cell::Date(local.date())),
            },
            (Type::Timestamp, None, _) => Ok(Cell::Timestamp(local)),
            (Type::Timestamp, Some(utc), Some(zone)) if !inferred => {
                Ok(Cell::Timestamp(zone.from_utc_datetime(&utc).naive_local()))
            }
            (Type::Timestamp, ..) => Err(CastError::HasZone),
            (_, Some(utc), _) => Ok(Cell::Instant(utc)),
            (_, None, Some(zone)) => {
                let instant = zone.from_local_datetime(&local).single();
                instant.map(|at| Cell::Instant(at.naive_utc())).ok_or(CastError::ClockChange)
            }
            (_, None, None) => Err(CastError::NoZone),
        }
    }

    fn date(&self, written: &WrittenTime, options: &ParseOptions) -> Result<NaiveDate, CastError> {
        let [dmy, mdy, ymd] = DateOrder::NAMES.map(|(_, order)| written.date(order));
        if dmy.or(mdy).or(ymd).is_none() {
            return Err(CastError::NotDate);
        }
        let date = match self.order {
            Some(order) => written.date(order).ok_or(CastError::OtherOrder)?,
            None if let Some(date) = dmy.filter(|_| dmy == mdy) => date,
            None if written.ends_if_year_may_be_first().is_some() => return Err(CastError::UnsureYear),
            None => return Err(CastError::UnsureOrder),
        };
        match options.latest_year {
            _ if !written.has_short_year() => Ok(date),
            Some(latest) => date.with_year(latest - (latest - date.year()).rem_euclid(100)).ok_or(CastError::NotDate),
            None if options.horizon.is_some_and(|horizon| date > horizon) => Err(CastError::UnsureCentury(date.year())),
            None => Ok(date),
        }
    }
}

/// The bytes that `\x00ff` spells, as PostgreSQL writes them. Any other text stands for its own bytes.
fn bytes_of<'a>(text: &'a str, decoded: &'a mut Vec<u8>) -> &'a [u8] {
    let is_hex =
        |digits: &&str| digits.len().is_multiple_of(2) && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    let Some(digits) = text.strip_prefix("\\x").filter(is_hex) else { return text.as_bytes() };
    decoded.clear();
    decoded.extend((0..digits.len()).step_by(2).filter_map(|at| u8::from_str_radix(&digits[at..at + 2], 16).ok()));
    decoded
}
