//! Draws a column's type from its profiles.

use super::amount::Unit;
use super::number::DecimalMark;
use super::profile::{Profile, Tally};
use crate::data::cell::Type;

/// The broad kind of a column's values.
#[derive(Clone, Debug, PartialEq)]
pub struct Family {
    /// `Float` stands for any number, and `Date` for any time.
    pub kind: Type,
    /// Why it is text, if most of it looks like something else.
    pub text_cause: Option<TextCause>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TextCause {
    /// The first of the cells that do not fit the others.
    OddValue(String),
    /// `None` stands for numbers with no unit.
    MixedUnits(Unit, Option<Unit>),
}

/// Which cells of another kind than most are taken for mistakes, and so make bad rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Slips {
    /// Under one in a hundred among whole numbers, which are often codes, and one in five among fractions or times.
    Rare,
    All,
}

impl Family {
    /// `None` if no cell has a value.
    pub fn of(profiles: &[&Profile], slips: Slips) -> Option<Self> {
        let sum = |count: fn(&Profile) -> u64| profiles.iter().map(|profile| count(profile)).sum::<u64>();
        let plain = |kind| Some(Self { kind, text_cause: None });
        let text = |cause| Some(Self { kind: Type::Text, text_cause: Some(cause) });
        let (values, numbers) = (sum(|p| p.filled - p.no_values), sum(|p| p.numbers.count));
        if values > 0 && sum(|p| p.formatted) * 5 >= values * 4 {
            return plain(Type::Date);
        }
        let counts = [
            (sum(|p| p.words.count + p.numeric_words), Type::Text),
            (sum(|p| p.binaries), Type::Bytes),
            (sum(|p| p.booleans.count), Type::Boolean),
            (sum(|p| p.times.count), Type::Date),
            (numbers, Type::Float),
        ];
        let (count, kind) = counts.into_iter().max_by_key(|&(count, _)| count).filter(|&(count, _)| count > 0)?;
        let odd_value = || first_odd_value(profiles, kind).map(TextCause::OddValue);
        let odd = values - count - if kind == Type::Float { sum(|p| p.numeric_words) } else { 0 };
        let has_fractions = |profile: &&Profile| {
            let signs = &profile.number_signs;
            signs.votes != [0, 0] || signs.unsure != [0, 0] || !signs.units.is_empty() || signs.needs[0].fraction
        };
        let is_measured = kind == Type::Date || (kind == Type::Float && profiles.iter().any(has_fractions));
        let one_in = if is_measured { 5 } else { 100 };
        match kind {
            Type::Text if sum(|p| p.suffixed) * 2 > values => text(odd_value()?),
            Type::Text | Type::Bytes => plain(kind),
            Type::Float if sum(|p| p.number_signs.bracketed) == numbers && numbers > 1 => plain(Type::Text),
            Type::Float if let Some(cause) = profiles.iter().find_map(|profile| mixed_units(profile)) => text(cause),
            _ if slips == Slips::Rare && odd * one_in >= values => odd_value().map_or(plain(Type::Text), text),
            _ => plain(kind),
        }
    }
}

fn first_odd_value(profiles: &[&Profile], kind: Type) -> Option<String> {
    profiles.iter().find_map(|profile| {
        let tallies: [(&Tally, bool); 4] = [
            (&profile.words, true),
            (&profile.booleans, kind != Type::Boolean),
            (&profile.times, kind != Type::Date),
            (&profile.numbers, !matches!(kind, Type::Float | Type::Text)),
        ];
        let odd = tallies.into_iter().filter(|&(_, is_odd)| is_odd).filter_map(|(tally, _)| tally.first.as_ref());
        odd.min().map(|(_, value)| value.clone())
    })
}

/// An amount may lack its currency, but `5` beside `5%` could be either 5 or 0.05.
fn mixed_units(profile: &Profile) -> Option<TextCause> {
    match profile.number_signs.units[..] {
        [first, second] => Some(TextCause::MixedUnits(first, Some(second))),
        [Unit::PERCENT] if profile.number_signs.has_bare => Some(TextCause::MixedUnits(Unit::PERCENT, None)),
        _ => None,
    }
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
            let numbers = profile.number_signs.needs[mark.unwrap_or(DecimalMark::Point) as usize];
            Self {
                fraction: all.fraction || numbers.fraction,
                precision: all.precision || numbers.precision,
                text: all.text || numbers.text,
                time_of_day: all.time_of_day || profile.date_signs.clock,
                zone: all.zone || profile.date_signs.zone,
                too_fine: all.too_fine || profile.date_signs.too_fine,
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
}
