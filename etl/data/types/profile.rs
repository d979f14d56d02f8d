//! Counts what a column's cells could be.

use std::net::Ipv4Addr;

use super::amount::{Amount, Unit};
use super::number::{self, DecimalMark, Number};
use super::options::{ParseOptions, means_no_value};
use crate::base::time::{DateOrder, WrittenTime, is_too_fine, iso_date};
use crate::data::cell::Cell;

/// What follows a number that is rounded to thousands or more, or that is a credit or a debit.
const SUFFIXES: [&str; 12] = ["k", "m", "b", "t", "bn", "mn", "mi", "mil", "c", "d", "cr", "dr"];

/// The cells of one broad kind.
#[derive(Clone, Default)]
pub(super) struct Tally {
    pub count: u64,
    /// The first of them, and how many filled cells came before it.
    pub first: Option<(u64, String)>,
}

/// What numbers need of their type, if read with one decimal mark.
#[derive(Clone, Copy, Default)]
pub(super) struct NumberNeeds {
    pub fraction: bool,
    pub precision: bool,
    pub text: bool,
}

impl NumberNeeds {
    fn add(&mut self, number: &Number<'_>) {
        self.fraction |= !number.whole;
        self.precision = self.precision || !number.fits_float();
        self.text |= number.is_code();
    }
}

/// How a column's numbers are written.
#[derive(Clone, Default)]
pub(super) struct NumberSigns {
    /// By `DecimalMark`: the numbers that only this mark can read.
    pub votes: [u64; 2],
    pub needs: [NumberNeeds; 2],
    /// By the mark in them: the numbers such as `1.234`, which read both ways.
    pub unsure: [u64; 2],
    /// One of those ends in a zero.
    pub has_unsure_zero: bool,
    /// The numbers such as `1.234.567`, which may as well be codes.
    pub dotted: u64,
    /// Whether there is a number with no separator from 1 to 999, and one above that.
    pub has_whole: [bool; 2],
    /// The first two units.
    pub units: Vec<Unit>,
    /// A number other than zero is written with no unit.
    pub has_bare: bool,
    /// Those such as `(1)`, which may be labels.
    pub bracketed: u64,
}

/// How a column's dates are written.
#[derive(Clone, Default)]
pub(super) struct DateSigns {
    /// The dates that read only day first, and only month first.
    pub votes: [u64; 2],
    /// Those whose spelling does not show the order of their parts, and of them those with dots and with dashes.
    pub numeric: u64,
    pub dotted: u64,
    pub dashed: u64,
    /// Those such as `26/03/01`, and the least and the greatest of their first and of their last numbers.
    pub year_may_be_first: u64,
    pub ranges: [(u32, u32); 2],
    /// Those that can only have the year first.
    pub year_is_first: u64,
    pub has_short_year: bool,
    pub clock: bool,
    pub zone: bool,
    pub too_fine: bool,
}

/// What was seen in one column of one input.
#[derive(Clone, Default)]
pub struct Profile {
    pub(super) filled: u64,
    pub(super) words: Tally,
    pub(super) booleans: Tally,
    pub(super) numbers: Tally,
    pub(super) times: Tally,
    pub(super) binaries: u64,
    pub(super) no_values: u64,
    /// Words that a column of numbers would take: a string such as `"2"`, `inf`, or `1.234.123.200`.
    pub(super) numeric_words: u64,
    /// Words such as `3,31B`.
    pub(super) suffixed: u64,
    /// The cells that fit a `date_format` with a month in it. They count as whatever else they are, too.
    pub(super) formatted: u64,
    pub(super) number_signs: NumberSigns,
    pub(super) date_signs: DateSigns,
}

impl Profile {
    pub fn add(&mut self, cell: Cell<'_>, options: &ParseOptions, scratch: &mut String) {
        let tally = match cell {
            Cell::Null => return,
            Cell::Untyped(text) if options.is_null(text.trim()) => return,
            Cell::Untyped(text) => self.add_untyped(text.trim(), options, scratch),
            Cell::Text(text) if options.is_null(text) || means_no_value(text) => self.add_no_value(),
            Cell::Text(text) => {
                // It stays text, but if the column turns out to hold numbers, its spelling counts.
                self.add_formatted(text, options);
                match self.add_number(text.trim(), scratch) {
                    true => self.add_numeric_word(),
                    false => self.add_word(text),
                }
            }
            Cell::Boolean(_) => Some(CellKind::Boolean),
            Cell::Bytes(_) => {
                self.binaries += 1;
                None
            }
            Cell::Integer(_) | Cell::Float(_) => {
                if !options.date_formats.is_empty() {
                    self.add_formatted(&cell.to_string(), options);
                }
                for needs in &mut self.number_signs.needs {
                    needs.fraction |= matches!(cell, Cell::Float(_));
                    needs.precision |= matches!(cell, Cell::Integer(n) if n.unsigned_abs() >= 1 << 53);
                }
                Some(CellKind::Number)
            }
            Cell::Decimal(digits) => {
                let number = Number::read(digits, DecimalMark::Point, scratch);
                for needs in &mut self.number_signs.needs {
                    match &number {
                        Some(number) => needs.add(number),
                        // NaN or an infinity.
                        None => needs.fraction = true,
                    }
                }
                Some(CellKind::Number)
            }
            Cell::Date(_) | Cell::Timestamp(_) | Cell::Instant(_) => {
                self.date_signs.clock |= !matches!(cell, Cell::Date(_));
                self.date_signs.zone |= matches!(cell, Cell::Instant(_));
                Some(CellKind::Time)
            }
        };
        self.filled += 1;
        let tally = match tally {
            Some(CellKind::Word) => &mut self.words,
            Some(CellKind::Boolean) => &mut self.booleans,
            Some(CellKind::Number) => &mut self.numbers,
            Some(CellKind::Time) => &mut self.times,
            None => return,
        };
        tally.count += 1;
        tally.first.get_or_insert_with(|| (self.filled, cell.to_string().chars().take(200).collect()));
    }

    fn add_untyped(&mut self, text: &str, options: &ParseOptions, scratch: &mut String) -> Option<CellKind> {
        let is_formatted = self.add_formatted(text, options);
        // The common numbers, quickly. With three places, the point could be grouping thousands.
        if let Some((digits, places @ (0..=2 | 4..))) = number::simple(text, Some(DecimalMark::Point)) {
            let signs = &mut self.number_signs;
            signs.needs[DecimalMark::Point as usize].fraction |= places > 0;
            signs.has_bare |= digits != 0;
            signs.has_whole[usize::from(digits.abs() > 999)] |= places == 0 && digits != 0;
            vote(&mut signs.votes, [true, places == 0]);
            Some(CellKind::Number)
        } else if means_no_value(text) {
            self.add_no_value()
        } else if iso_date(text).is_some() {
            Some(CellKind::Time)
        } else if text.parse::<Ipv4Addr>().is_ok() {
            let could_be_number = Number::read(text, DecimalMark::Comma, scratch).is_some();
            if could_be_number { self.add_numeric_word() } else { Some(CellKind::Word) }
        } else if self.add_number(text, scratch) {
            Some(CellKind::Number)
        } else if is_formatted || self.add_time(text) {
            Some(CellKind::Time)
        } else if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            Some(CellKind::Boolean)
        } else if number::infinity(text).is_some() {
            self.number_signs.needs.iter_mut().for_each(|needs| needs.fraction = true);
            self.add_numeric_word()
        } else {
            self.add_suffixed(text, scratch);
            self.add_word(text)
        }
    }

    fn add_no_value(&mut self) -> Option<CellKind> {
        self.no_values += 1;
        None
    }

    fn add_numeric_word(&mut self) -> Option<CellKind> {
        self.numeric_words += 1;
        None
    }

    fn add_word(&mut self, text: &str) -> Option<CellKind> {
        self.date_signs.too_fine = self.date_signs.too_fine || is_too_fine(text);
        Some(CellKind::Word)
    }

    fn add_number(&mut self, text: &str, scratch: &mut String) -> bool {
        let Some(amount) = Amount::split(text) else { return false };
        let (signs, bare) = (&mut self.number_signs, amount.bare);
        let readable = DecimalMark::BOTH.map(|mark| {
            let Some(number) = Number::of_amount(&amount, mark, scratch) else { return false };
            signs.needs[mark as usize].add(&number);
            true
        });
        let mark = DecimalMark::BOTH.into_iter().find(|mark| bare.contains(mark.character()));
        match (readable, mark) {
            ([false, false], _) => return false,
            ([true, true], Some(mark)) => {
                signs.unsure[mark as usize] += 1;
                signs.has_unsure_zero |= bare.ends_with('0');
            }
            ([true, true], None) => signs.has_whole[usize::from(bare.len() > 3)] |= !number::is_zero(bare),
            ([false, true], _) if !bare.contains(',') && amount.unit.is_none() => signs.dotted += 1,
            _ => drop(vote(&mut signs.votes, readable)),
        }
        match amount.unit {
            Some(unit) if signs.units.len() < 2 && !signs.units.contains(&unit) => signs.units.push(unit),
            Some(_) => {}
            None => signs.has_bare |= !number::is_zero(bare),
        }
        signs.bracketed += u64::from(amount.is_in_parentheses && amount.unit.is_none() && mark.is_none());
        true
    }

    fn add_suffixed(&mut self, text: &str, scratch: &mut String) {
        let bare = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        if SUFFIXES.iter().any(|suffix| suffix.eq_ignore_ascii_case(&text[bare.len()..])) {
            let readable = DecimalMark::BOTH.map(|mark| Number::read(bare.trim_end(), mark, scratch).is_some());
            self.suffixed += u64::from(vote(&mut self.number_signs.votes, readable));
        }
    }

    #[inline]
    fn add_formatted(&mut self, text: &str, options: &ParseOptions) -> bool {
        let Some((written, format)) = options.formatted(text) else { return false };
        // Any number may be a year or a count of seconds.
        let fits_any_number = matches!(format, "%Y" | "%y" | "%s" | "%s%.f");
        self.formatted += u64::from(!fits_any_number);
        self.date_signs.clock |= written.time.is_some();
        self.date_signs.zone |= written.offset.is_some();
        true
    }

    fn add_time(&mut self, text: &str) -> bool {
        let Some(written) = WrittenTime::read(text) else { return false };
        let signs = &mut self.date_signs;
        let readable = [DateOrder::Dmy, DateOrder::Mdy].map(|order| written.date(order).is_some());
        let ends = written.ends_if_year_may_be_first();
        if !vote(&mut signs.votes, readable) {
            if ends.is_none() {
                return false;
            }
            signs.year_is_first += 1;
        }
        if let Some(ends) = ends {
            for (range, end) in signs.ranges.iter_mut().zip(ends) {
                *range = if signs.year_may_be_first == 0 { (end, end) } else { (range.0.min(end), range.1.max(end)) };
            }
            signs.year_may_be_first += 1;
        }
        signs.numeric += u64::from(written.separator().is_some());
        signs.dotted += u64::from(written.separator() == Some(b'.'));
        signs.dashed += u64::from(written.separator() == Some(b'-'));
        signs.has_short_year |= written.has_short_year();
        signs.clock |= written.time.is_some();
        signs.zone |= written.offset.is_some();
        true
    }

    /// Whether any cell was filled.
    pub fn has_cells(&self) -> bool {
        self.filled > 0
    }

    /// The unit of the first number that has one.
    pub fn unit(&self) -> Option<Unit> {
        self.number_signs.units.first().copied()
    }

    /// Whether a number other than zero is written with no unit.
    pub fn has_bare_numbers(&self) -> bool {
        self.number_signs.has_bare
    }

    /// Whether every date is written as `20-11-14` is, which is also how some codes are.
    pub fn has_only_dashed_pairs(&self) -> bool {
        self.date_signs.has_short_year && self.date_signs.dashed == self.times.count
    }

    pub fn has_short_years(&self) -> bool {
        self.date_signs.has_short_year
    }
}

enum CellKind {
    Word,
    Boolean,
    Number,
    Time,
}

/// Counts a vote if just one of two readings works, and says whether any does.
fn vote(votes: &mut [u64; 2], readable: [bool; 2]) -> bool {
    if readable[0] != readable[1] {
        votes[usize::from(readable[1])] += 1;
    }
    readable[0] || readable[1]
}
