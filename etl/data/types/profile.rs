//! Counts what a column's cells could be, and draws its type and spelling from the counts.

use std::net::Ipv4Addr;

use super::number::{self, DecimalMark, Number};
use super::{Basis, ParseOptions};
use crate::base::time::{DateOrder, WrittenTime, is_too_fine, iso_date};
use crate::data::cell::{Cell, Type};

/// Words that often stand in for a missing number, and so are no sign of a text column.
const PLACEHOLDERS: [&str; 12] = ["na", "n/a", "#n/a", "n.a.", "nan", "null", "none", "nil", "-", "--", ".", "\\n"];

pub(super) fn is_placeholder(text: &str) -> bool {
    PLACEHOLDERS.iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Whether `text` reads as a number or a date, as a header seldom does.
pub fn is_value(text: &str) -> bool {
    let mut profile = Profile::default();
    profile.add(Cell::Untyped(text), &ParseOptions::default(), &mut String::new());
    profile.numbers + profile.times > 0
}

/// What a column's values need of its type.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// A number is not whole.
    pub fraction: bool,
    /// A number has more digits than a float keeps.
    pub precision: bool,
    /// A number is a code, such as `007`, or too long for an integer.
    pub text: bool,
    pub time_of_day: bool,
    pub zone: bool,
    /// A time is finer than a microsecond, which only text keeps.
    pub too_fine: bool,
}

impl Needs {
    /// Those of a column in all its inputs, each read with its own decimal mark.
    pub fn of<'a>(inputs: impl IntoIterator<Item = (&'a Profile, Option<DecimalMark>)>) -> Self {
        inputs.into_iter().fold(Self::default(), |all, (profile, mark)| {
            let numbers = profile.needs[mark.unwrap_or(DecimalMark::Point) as usize];
            Self {
                fraction: all.fraction || numbers.fraction,
                precision: all.precision || numbers.precision,
                text: all.text || numbers.text,
                time_of_day: all.time_of_day || profile.clock,
                zone: all.zone || profile.zone,
                too_fine: all.too_fine || profile.too_fine,
            }
        })
    }

    /// The narrowest type of `family` that meets them.
    pub fn narrowest(self, family: Type) -> Type {
        match family {
            Type::Float if self.text => Type::Text,
            Type::Float if !self.fraction => Type::Integer,
            Type::Float if self.precision => Type::Decimal,
            Type::Date if self.too_fine => Type::Text,
            Type::Date if self.zone => Type::Instant,
            Type::Date if self.time_of_day => Type::Timestamp,
            other => other,
        }
    }

    fn add_number(&mut self, number: &Number<'_>) {
        self.fraction |= !number.whole;
        self.precision = self.precision || !number.fits_float();
        self.text |= number.is_code();
    }
}

/// What was seen in one column of one input.
#[derive(Clone, Default)]
pub struct Profile {
    words: u64,
    placeholders: u64,
    booleans: u64,
    binaries: u64,
    numbers: u64,
    times: u64,
    /// By `DecimalMark`: the numbers that only this mark can read.
    mark_votes: [u64; 2],
    needs: [Needs; 2],
    /// A number such as `1.234` was seen.
    unsure_point: bool,
    /// The numbers such as `1.234.567`, which may as well be codes, and so have no vote.
    dotted: u64,
    /// The dates that read only day first, and only month first.
    order_votes: [u64; 2],
    clock: bool,
    zone: bool,
    too_fine: bool,
}

impl Profile {
    pub fn add(&mut self, cell: Cell<'_>, options: &ParseOptions, scratch: &mut String) {
        match cell {
            Cell::Null => {}
            Cell::Untyped(text) => self.add_untyped(text.trim(), options, scratch),
            Cell::Text(text) if options.is_null(text) || is_placeholder(text) => self.placeholders += 1,
            Cell::Text(text) => {
                // It stays text, but if the column turns out to hold numbers, its spelling counts.
                self.add_number(text.trim(), scratch);
                self.add_word(text);
            }
            Cell::Boolean(_) => self.booleans += 1,
            Cell::Bytes(_) => self.binaries += 1,
            Cell::Integer(_) | Cell::Float(_) => {
                self.numbers += 1;
                for needs in &mut self.needs {
                    needs.fraction |= matches!(cell, Cell::Float(_));
                    needs.precision |= matches!(cell, Cell::Integer(n) if n.unsigned_abs() >= 1 << 53);
                }
            }
            Cell::Decimal(digits) => {
                self.numbers += 1;
                let number = Number::read(digits, DecimalMark::Point, scratch);
                for needs in &mut self.needs {
                    match &number {
                        Some(number) => needs.add_number(number),
                        // NaN or an infinity.
                        None => needs.fraction = true,
                    }
                }
            }
            Cell::Date(_) | Cell::Timestamp(_) | Cell::Instant(_) => {
                self.times += 1;
                self.clock |= !matches!(cell, Cell::Date(_));
                self.zone |= matches!(cell, Cell::Instant(_));
            }
        }
    }

    fn add_untyped(&mut self, text: &str, options: &ParseOptions, scratch: &mut String) {
        if options.is_null(text) {
            return;
        }
        // The common numbers, quickly. With three places, the point could be grouping thousands.
        if let Some((_, places @ (0..=2 | 4..))) = number::simple(text, Some(DecimalMark::Point)) {
            self.numbers += 1;
            self.needs[DecimalMark::Point as usize].fraction |= places > 0;
            vote(&mut self.mark_votes, [true, places == 0]);
        } else if is_placeholder(text) {
            self.placeholders += 1;
        } else if iso_date(text).is_some() {
            self.times += 1;
        } else if self.add_number(text, scratch) {
            self.numbers += 1;
        } else if self.add_time(text) {
            self.times += 1;
        } else if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            self.booleans += 1;
        } else {
            self.add_word(text);
        }
    }

    fn add_word(&mut self, text: &str) {
        self.words += 1;
        self.too_fine = self.too_fine || is_too_fine(text);
    }

    fn add_number(&mut self, text: &str, scratch: &mut String) -> bool {
        if text.parse::<Ipv4Addr>().is_ok() {
            return false;
        }
        let readable = DecimalMark::BOTH.map(|mark| {
            let Some(number) = Number::read(text, mark, scratch) else { return false };
            self.needs[mark as usize].add_number(&number);
            true
        });
        self.unsure_point |= readable == [true, true] && text.contains('.');
        let is_dotted = readable == [false, true] && !text.contains(',');
        self.dotted += u64::from(is_dotted);
        is_dotted || vote(&mut self.mark_votes, readable)
    }

    fn add_time(&mut self, text: &str) -> bool {
        let Some(written) = WrittenTime::read(text) else { return false };
        let readable = [DateOrder::Dmy, DateOrder::Mdy].map(|order| written.date(order).is_some());
        let is_time = vote(&mut self.order_votes, readable) || written.date(DateOrder::Ymd).is_some();
        self.clock |= is_time && written.time.is_some();
        self.zone |= is_time && written.offset.is_some();
        is_time
    }

    /// Whether any cell was filled.
    pub fn has_cells(&self) -> bool {
        self.words + self.placeholders + self.booleans + self.binaries + self.numbers + self.times > 0
    }
}

/// Counts a vote if just one of two readings works, and says whether any does.
fn vote(votes: &mut [u64; 2], readable: [bool; 2]) -> bool {
    if readable[0] != readable[1] {
        votes[usize::from(readable[1])] += 1;
    }
    readable[0] || readable[1]
}

fn majority<T: Copy>(votes: [u64; 2], choices: [T; 2]) -> Option<T> {
    (votes != [0, 0]).then(|| choices[usize::from(votes[1] > votes[0])])
}

fn unanimous<T: Copy>(votes: [u64; 2], choices: [T; 2]) -> Option<T> {
    majority(votes, choices).filter(|_| votes.contains(&0))
}

const ORDERS: [DateOrder; 2] = [DateOrder::Dmy, DateOrder::Mdy];

/// How one input spells numbers and dates, for its columns that cannot show it themselves.
#[derive(Default)]
pub struct FileLocale {
    mark_votes: [u64; 2],
    order_votes: [u64; 2],
    /// The format suggests decimal commas, as semicolons between fields do.
    comma_likely: bool,
}

impl FileLocale {
    pub fn new(comma_likely: bool) -> Self {
        Self { comma_likely, ..Self::default() }
    }

    /// Learns from a column that holds `kind`.
    pub fn learn(&mut self, profile: &Profile, kind: Type, basis: Basis) {
        if kind.is_number() && basis != Basis::Inferred {
            self.mark_votes[DecimalMark::Comma as usize] += profile.dotted;
        }
        for side in 0..2 {
            self.mark_votes[side] += profile.mark_votes[side] * u64::from(kind.is_number());
            self.order_votes[side] += profile.order_votes[side] * u64::from(kind.is_time());
        }
    }

    pub fn mark(&self, column: &Profile, options: &ParseOptions) -> Option<DecimalMark> {
        options.decimal.or(majority(column.mark_votes, DecimalMark::BOTH)).or_else(|| {
            let others = unanimous(self.mark_votes, DecimalMark::BOTH);
            if column.dotted > 0 {
                others.filter(|&mark| mark == DecimalMark::Comma)
            } else if self.comma_likely {
                others
            } else if !column.unsure_point {
                others.filter(|&mark| mark == DecimalMark::Point)
            } else {
                // Here `1.234` is what nearly every program writes, unless commas were seen.
                (self.mark_votes[DecimalMark::Comma as usize] == 0).then_some(DecimalMark::Point)
            }
        })
    }

    pub fn order(&self, column: &Profile, options: &ParseOptions) -> Option<DateOrder> {
        let own = majority(column.order_votes, ORDERS);
        options.date_order.or(own).or(unanimous(self.order_votes, ORDERS))
    }
}

/// The broad kind that most of a column's cells have: `Float` for any number, `Date` for any
/// time. Cells of another kind are bad rows, so a stray word never turns numbers into text.
pub fn family<'a>(profiles: impl IntoIterator<Item = &'a Profile>) -> Option<Type> {
    let mut counts = [(0, Type::Text), (0, Type::Bytes), (0, Type::Boolean), (0, Type::Date), (0, Type::Float)];
    for profile in profiles {
        let seen = [profile.words, profile.binaries, profile.booleans, profile.times, profile.numbers];
        counts.iter_mut().zip(seen).for_each(|((count, _), seen)| *count += seen);
    }
    let (count, kind) = counts.into_iter().max_by_key(|&(count, _)| count)?;
    (count > 0).then_some(kind)
}
