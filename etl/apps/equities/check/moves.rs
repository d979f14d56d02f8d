//! Measures the move from one close to the next, and says whether the day's trading bears it out.
//!
//! Sizes are logarithms, so that a rise and the fall that undoes it are equally large.

use crate::apps::equities::{Bar, EventKind, MarketEvent};

/// How many earlier bars say what volume is usual.
const USUAL_BARS: usize = 20;
/// News brings at least this many times the usual trading.
const SURGE: f64 = 2.0;
/// More than a split of under 4.5 or its news would bring.
const RUSH: f64 = 9.0;
/// No volume makes a move by a larger factor believable.
const LARGEST_REAL_FACTOR: f64 = 30.0;

/// The places of the bars whose close is over `factor` times the one before, or under one `factor`th of it.
pub fn beyond(bars: &[Bar], factor: f64) -> impl Iterator<Item = usize> {
    (1..bars.len()).filter(move |&at| bars[at - 1].differs_by(&bars[at], factor))
}

pub fn size(bars: &[Bar], at: usize) -> f64 {
    (bars[at].close / bars[at - 1].close).ln()
}

/// What a share paid out between the bar before `at` and that one.
pub fn dividend_at(bars: &[Bar], events: &[MarketEvent], at: usize) -> f64 {
    let is_between = |event: &&MarketEvent| bars[at - 1].date < event.date && event.date <= bars[at].date;
    events.iter().filter(|event| event.kind == EventKind::Dividend).filter(is_between).map(|event| event.value).sum()
}

/// The part of the move that the day's dividend does not account for.
pub fn unexplained(bars: &[Bar], events: &[MarketEvent], at: usize) -> f64 {
    let whole = size(bars, at);
    let rest = ((bars[at].close + dividend_at(bars, events, at)) / bars[at - 1].close).ln();
    if rest.abs() < whole.abs() { rest } else { whole }
}

/// Whether far more was traded than usual and than the day before, both in shares and in money.
/// An error of units leaves the shares as they were, and a missed split leaves the money.
pub fn has_surge(bars: &[Bar], at: usize) -> bool {
    let surges = |amount: fn(&Bar) -> f64| amount(&bars[at]) > SURGE * usual(bars, at, amount);
    is_believable(bars, at) && surges(|bar| bar.volume as f64) && surges(|bar| bar.volume as f64 * bar.close)
}

/// Whether so many more shares were traded than usual that no error of the price explains the day.
pub fn has_rush(bars: &[Bar], at: usize) -> bool {
    bars[at].volume as f64 > RUSH * usual(bars, at, |bar| bar.volume as f64)
}

/// The median before the bar at `at`, or that of the day before if it is more.
fn usual(bars: &[Bar], at: usize, amount: fn(&Bar) -> f64) -> f64 {
    let mut earlier: Vec<f64> = bars[at.saturating_sub(USUAL_BARS)..at].iter().map(amount).collect();
    earlier.sort_by(f64::total_cmp);
    earlier[earlier.len() / 2].max(amount(&bars[at - 1]))
}

pub fn opened_near_last_close(bars: &[Bar], at: usize) -> bool {
    bars[at].open.is_some_and(|open| (open / bars[at - 1].close).ln().abs() < size(bars, at).abs() / 2.0)
}

/// Whether the day opened near the last close and traded its way to its own. An error moves the whole bar.
pub fn was_traded_through(bars: &[Bar], at: usize) -> bool {
    let Bar { high: Some(high), low: Some(low), close, volume, .. } = bars[at] else { return false };
    is_believable(bars, at) && volume > 0 && opened_near_last_close(bars, at) && (low..=high).contains(&close)
}

fn is_believable(bars: &[Bar], at: usize) -> bool {
    size(bars, at).abs() < LARGEST_REAL_FACTOR.ln()
}
