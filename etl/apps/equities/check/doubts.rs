//! Marks the bars that cannot be believed and cannot be mended, so that no figure uses them.

use super::{FindingKind, NOTABLE_MOVE, SeriesFinding, moves};
use crate::apps::equities::{Bar, Doubt, EventKind, Quotes};

/// A move by a larger factor, which is -78% or +350%, needs the day's trading to bear it out.
const DOUBTFUL_FACTOR: f64 = 4.5;
/// With no trade at all, a move by this factor is doubtful too.
const UNTRADED_FACTOR: f64 = 2.0;
/// On the day of a split of at least this factor, a move that is nearer to that factor than to none is doubtful too.
const VISIBLE_SPLIT: f64 = 1.5;
/// A doubtful level that holds for longer is taken as the price from then on.
const HELD_BARS: usize = 5;
/// If the price jumps back within this many bars, all those between were wrong.
const RETURN_BARS: usize = 30;
/// An auction can close a little outside the day's range.
const AUCTION_SLACK: f64 = 1.01;
/// A close that is further outside its range is doubtful.
const RANGE_SLACK: f64 = 1.25;

pub fn mark_jumps(quotes: &mut Quotes, findings: &mut Vec<SeriesFinding>) {
    let jumps: Vec<usize> = moves::beyond(&quotes.bars, NOTABLE_MOVE).collect();
    let mut judged_up_to = 0;
    for &at in &jumps {
        if at <= judged_up_to || !is_doubtful(quotes, at) {
            continue;
        }
        let bars = &mut quotes.bars;
        let size = moves::size(bars, at);
        let undoes = |later: &usize| moves::size(bars, *later) / size < -0.5;
        let back_at = jumps.iter().copied().filter(|later| (at + 1..=at + RETURN_BARS).contains(later)).find(undoes);
        let end = match back_at {
            Some(back_at) => back_at,
            None if bars.len() - at <= HELD_BARS => bars.len(),
            None => {
                let detail = "the new price has held, so returns and averages start afresh";
                findings.push(SeriesFinding::on(FindingKind::Break, bars[at].date, detail));
                at + 1
            }
        };
        let detail = format!("held out a doubtful move from {} to {}", bars[at - 1].close, bars[at].close);
        findings.push(SeriesFinding::over(FindingKind::Doubtful, bars, at..end, detail));
        bars[at..end].iter_mut().for_each(|bar| bar.doubt = Some(Doubt::Jump));
        judged_up_to = back_at.unwrap_or(at);
    }
}

fn is_doubtful(Quotes { bars, events, .. }: &Quotes, at: usize) -> bool {
    let size = moves::unexplained(bars, events, at).abs();
    let splits = events.iter().filter(|event| event.kind == EventKind::Split);
    let mut split_sizes = splits
        .filter(|split| bars[at - 1].date < split.date && split.date <= bars[at].date)
        .map(|split| split.value.ln().abs());
    if moves::was_traded_through(bars, at) {
        return false;
    }
    // An exchange rate never has a volume, and yet it has a range within the day.
    let has_no_volumes = bars[at - 1].volume == 0 && bars[at - 1].high != bars[at - 1].low;
    // A split brings a surge of its own, so on its day a surge proves nothing.
    split_sizes.any(|split| split >= VISIBLE_SPLIT.ln() && size > split / 2.0)
        || (size > UNTRADED_FACTOR.ln() && bars[at].volume == 0 && !has_no_volumes)
        || (size > DOUBTFUL_FACTOR.ln() && !moves::has_surge(bars, at))
}

pub fn mark_ranges(bars: &mut [Bar], findings: &mut Vec<SeriesFinding>) {
    for bar in bars.iter_mut().filter(|bar| bar.doubt.is_none()) {
        let (Some(low), Some(high)) = (bar.low, bar.high) else { continue };
        let is_outside = |price: f64, slack: f64| price * slack < low.min(high) || price > high.max(low) * slack;
        if is_outside(bar.close, RANGE_SLACK) {
            let detail = format!("held out a close of {} on a day that ranged from {low} to {high}", bar.close);
            findings.push(SeriesFinding::on(FindingKind::Doubtful, bar.date, detail));
            bar.doubt = Some(Doubt::Range);
        } else if low > high || [bar.close, bar.open.unwrap_or(low)].iter().any(|at| is_outside(*at, AUCTION_SLACK)) {
            findings.push(SeriesFinding::on(FindingKind::Range, bar.date, "kept a price outside its day's range"));
        }
    }
}
