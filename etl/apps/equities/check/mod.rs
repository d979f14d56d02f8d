//! Checks a symbol's bars against their neighbours and the provider's own events, before any figure uses them.
//!
//! It is a pure function of the provider's series, so the result cannot depend on the days on which the bars
//! arrived. A plain error is mended; what may be either an error or a real move is marked as doubtful.

mod dividends;
mod doubts;
mod levels;
mod moves;
#[cfg(test)]
mod tests;

use std::ops::Range;

use chrono::NaiveDate;

use super::{Bar, EventKind, Quotes};

/// A smaller move from one close to the next changes nothing in how the bars before it are judged.
pub const NOTABLE_MOVE: f64 = 1.15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FindingKind {
    /// Prices were 100 times too large or too small.
    Unit,
    /// Prices lacked a split's adjustment, or had it twice.
    Split,
    Doubtful,
    /// A doubtful move that lasted. The bars before it cannot be compared with those after.
    Break,
    /// The provider changed the latest stored prices by a large factor, and reported no split.
    Rescaled,
    /// An event was reported twice, or a dividend in the wrong unit.
    Event,
    /// `adj_close` moved where the price did not.
    Adjustment,
    /// The open or the close lies outside the day's range.
    Range,
    /// The close was zero or less, so the bar is left out.
    NoPrice,
}

impl FindingKind {
    /// As it is stored.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unit => "unit",
            Self::Split => "split",
            Self::Doubtful => "doubtful",
            Self::Break => "break",
            Self::Rescaled => "rescaled",
            Self::Event => "event",
            Self::Adjustment => "adjustment",
            Self::Range => "range",
            Self::NoPrice => "no price",
        }
    }

    /// Whether the reports lack a price because of it, or may show a wrong one.
    pub fn is_warning(self) -> bool {
        matches!(self, Self::Doubtful | Self::Break | Self::Rescaled)
    }
}

/// Something that was wrong with the bars from `first` to `last`, and what was done about it.
#[derive(Clone, Debug, PartialEq)]
pub struct SeriesFinding {
    pub kind: FindingKind,
    pub first: NaiveDate,
    pub last: NaiveDate,
    pub detail: String,
}

impl SeriesFinding {
    fn on(kind: FindingKind, date: NaiveDate, detail: impl Into<String>) -> Self {
        Self { kind, first: date, last: date, detail: detail.into() }
    }

    fn over(kind: FindingKind, bars: &[Bar], span: Range<usize>, detail: impl Into<String>) -> Self {
        Self { kind, first: bars[span.start].date, last: bars[span.end - 1].date, detail: detail.into() }
    }
}

/// Mends and marks `quotes` in place, and returns what it found, by kind and then by date.
pub fn check(quotes: &mut Quotes) -> Vec<SeriesFinding> {
    let mut findings = Vec::new();
    forget_zeroes(&mut quotes.bars, &mut findings);
    if quotes.bars.is_empty() {
        return findings;
    }
    dividends::drop_repeated_events(&mut quotes.events, &mut findings);
    // Splits come first, as a jump of 100 beside a 1:100 split is no error of units.
    levels::mend_splits(quotes, &mut findings);
    levels::mend_units(quotes, &mut findings);
    let doubted = dividends::mend_amounts(quotes, &mut findings);
    dividends::mend_adjusted_closes(quotes, &doubted, &mut findings);
    doubts::mark_jumps(quotes, &mut findings);
    doubts::mark_ranges(&mut quotes.bars, &mut findings);
    findings.sort_by_key(|finding| (finding.kind, finding.first));
    findings.dedup_by_key(|finding| (finding.kind, finding.first));
    findings
}

/// Finds a history that has been rescaled as a whole, which no look at its own bars can show. `stored` are the latest
/// bars of an earlier reading.
pub fn rescaling(stored: &[Bar], fresh: &Quotes) -> Option<SeriesFinding> {
    const LARGE_FACTOR: f64 = 1.4;
    const COMPARED_BARS: usize = 3;
    let latest = stored.last_chunk::<COMPARED_BARS>()?;
    let again = |old: &Bar| {
        fresh.bars.iter().rfind(|new| new.date == old.date && old.doubt.is_none() && new.differs_by(old, LARGE_FACTOR))
    };
    let ratio = latest.iter().map(|old| Some(again(old)?.close / old.close)).collect::<Option<Vec<f64>>>()?[0];
    let has_split = fresh.events.iter().any(|event| event.kind == EventKind::Split && event.date >= stored[0].date);
    let detail =
        format!("its history came back at {} times the stored prices, with no split", (ratio * 1e3).round() / 1e3);
    (!has_split).then(|| SeriesFinding::on(FindingKind::Rescaled, latest[COMPARED_BARS - 1].date, detail))
}

/// A provider writes 0 for a price that it does not have.
fn forget_zeroes(bars: &mut Vec<Bar>, findings: &mut Vec<SeriesFinding>) {
    bars.retain_mut(|bar| {
        for cell in [&mut bar.open, &mut bar.high, &mut bar.low] {
            cell.take_if(|price| *price <= 0.0);
        }
        if bar.close <= 0.0 {
            findings.push(SeriesFinding::on(
                FindingKind::NoPrice,
                bar.date,
                format!("left out a close of {}", bar.close),
            ));
        }
        bar.close > 0.0
    });
}

/// Takes the noise of a multiplication off a mended price.
fn tidy(price: f64) -> f64 {
    format!("{price:.11e}").parse().unwrap_or(price)
}
