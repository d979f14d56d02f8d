//! Which decimal mark and date order a column has, and on what ground.

use serde::{Deserialize, Serialize};

use super::number::DecimalMark::{self, Comma, Point};
use super::profile::Profile;
use super::reader::Basis;
use crate::base::time::DateOrder::{self, Dmy, Mdy, Ymd};
use crate::data::cell::Type;

/// So many numbers such as `1,644`, and no fraction of another length, are no chance.
const ENOUGH_GROUPS: u64 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spelling {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mark: Option<DecimalMark>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<DateOrder>,
}

impl Spelling {
    /// With what it leaves open taken from `other`.
    pub fn or(self, other: Self) -> Self {
        Self { mark: self.mark.or(other.mark), order: self.order.or(other.order) }
    }
}

/// What settles a spelling that a column's own values leave open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ground {
    OtherFiles,
    OtherColumns,
    /// It is the usual one for such values.
    Custom,
}

impl Profile {
    /// What the column's own values show, if it is to hold `kind`.
    pub fn spelling(&self, kind: Type, basis: Basis) -> Spelling {
        // A text column may still have amounts, such as `3,31B`, which show how its input writes numbers.
        let has_amounts = self.unit().is_some() || self.suffixed * 2 > self.filled;
        let is_known_number = kind.is_number() && basis != Basis::Inferred;
        Spelling {
            mark: (kind.is_number() || has_amounts).then(|| self.own_mark(is_known_number)).flatten(),
            order: kind.is_time().then(|| self.own_order()).flatten(),
        }
    }

    fn own_mark(&self, is_known_number: bool) -> Option<DecimalMark> {
        let signs = &self.number_signs;
        let [has_small, has_large] = signs.has_whole;
        // Numbers under a thousand have no separator and all others have one, so it groups thousands.
        let groups = |mark: DecimalMark| has_small && !has_large && signs.unsure[mark as usize] >= ENOUGH_GROUPS;
        majority(signs.votes, DecimalMark::BOTH).or(match signs.dotted {
            // Codes such as 123.456.789 are all of one length.
            1.. => (is_known_number || has_small || signs.unsure[Point as usize] > 0).then_some(Comma),
            // A program that writes `3` for 3.000 would not write `1.230`.
            0 if groups(Point) && signs.has_unsure_zero => Some(Comma),
            0 => groups(Comma).then_some(Point),
        })
    }

    fn own_order(&self) -> Option<DateOrder> {
        let signs = &self.date_signs;
        if signs.numeric > 0 && signs.year_may_be_first == signs.numeric {
            if signs.year_is_first > 0 {
                return Some(Ymd);
            }
            // Days vary more than years. Hardly anyone puts a short year first but with dashes.
            let [first, last] = signs.ranges.map(|(least, greatest)| greatest - least);
            if signs.dotted == 0 && (last > first || (last == first && signs.dashed > 0)) {
                return None;
            }
        }
        majority(signs.votes, [Dmy, Mdy])
    }

    /// Whether some number reads one way with each decimal mark.
    pub fn needs_mark(&self) -> bool {
        self.number_signs.unsure != [0, 0] || self.number_signs.dotted > 0
    }

    /// Whether some number such as `1,234` has a comma that reads either way.
    pub fn has_unsure_comma(&self) -> bool {
        self.number_signs.unsure[Comma as usize] > 0
    }

    /// Whether the spelling of some date does not show the order of its parts.
    pub fn needs_order(&self) -> bool {
        self.date_signs.numeric > 0
    }
}

fn majority<T: Copy>(votes: [u64; 2], choices: [T; 2]) -> Option<T> {
    (votes != [0, 0]).then(|| choices[usize::from(votes[1] > votes[0])])
}

/// How one input spells numbers and dates, for its columns that cannot show it themselves.
#[derive(Default)]
pub struct FileLocale {
    marks: Vec<DecimalMark>,
    orders: Vec<DateOrder>,
    /// The input suggests decimal commas, as semicolons between fields and dots in dates do.
    comma_likely: bool,
}

impl FileLocale {
    pub fn new(delimiter: Option<u8>) -> Self {
        Self { comma_likely: delimiter == Some(b';'), ..Self::default() }
    }

    /// Learns from a column whose spelling is known.
    pub fn learn(&mut self, profile: &Profile, spelling: Spelling) {
        self.marks.extend(spelling.mark.filter(|mark| !self.marks.contains(mark)));
        self.orders.extend(spelling.order.filter(|order| !self.orders.contains(order)));
        self.comma_likely |= profile.date_signs.dotted > 0;
    }

    /// For a column whose values do not show their mark.
    pub fn mark(&self, column: &Profile) -> Option<(DecimalMark, Ground)> {
        let signs = &column.number_signs;
        let unit = column.unit().map(|unit| unit.name());
        let usual = match (&self.marks[..], unit) {
            ([Point], _) if signs.dotted > 0 => return None,
            (&[mark], _) => return Some((mark, Ground::OtherColumns)),
            ([], Some("R$")) => Comma,
            _ if !self.marks.is_empty() || self.comma_likely || signs.dotted > 0 => return None,
            (_, Some("$" | "US$" | "£" | "¥" | "₹")) => Point,
            (_, Some("€")) => return None,
            // `1.234` is what nearly every program writes.
            _ if signs.unsure[Comma as usize] == 0 && column.needs_mark() => Point,
            _ => return None,
        };
        Some((usual, Ground::Custom))
    }

    /// For a column whose values do not show their order.
    pub fn order(&self, column: &Profile) -> Option<(DateOrder, Ground)> {
        let signs = &column.date_signs;
        match self.orders[..] {
            [Ymd] if signs.year_may_be_first == 0 => None,
            [order] => Some((order, Ground::OtherColumns)),
            _ => (signs.dotted > 0 && signs.dotted == signs.numeric).then_some((Dmy, Ground::Custom)),
        }
    }
}
