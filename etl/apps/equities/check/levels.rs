//! Mends stretches of bars that are off by a known factor: 100 for a currency's unit, or a reported split's.
//!
//! Jumps by that factor cut the series into levels. One level is chosen as right, and the others are brought to it.

use std::collections::BTreeMap;

use super::{FindingKind, SeriesFinding, moves, tidy};
use crate::apps::equities::{Bar, EventKind, MarketEvent, Quotes, has_minor_unit};

const UNIT: f64 = 100.0;
/// A jump is plainly by a factor if it is within a tenth of it.
const PLAIN: f64 = 0.9;
/// A jump that undoes a plain one may be off by this much, as the price also moves by itself.
const ROUGH: f64 = 2.2;
/// The error of a smaller split cannot be told from an ordinary day.
const SMALLEST_SPLIT: f64 = 1.2;
/// A new level that has held for this many bars is no slip of a day or two.
const LASTING_BARS: usize = 5;

/// A jump by the factor, into the bar at `at`.
#[derive(Clone, Copy)]
struct LevelJump {
    at: usize,
    /// 1 for a rise, and -1 for a fall.
    direction: i32,
    is_plain: bool,
}

/// The jumps by `factor`. `size_at` gives a move's size, or nothing where no jump is looked for, and
/// `may_be_real` says of a jump that it counts only if a neighbouring one undoes it.
fn jumps_by(
    bars: &[Bar],
    factor: f64,
    size_at: impl Fn(usize) -> Option<f64>,
    may_be_real: impl Fn(usize) -> bool,
) -> Vec<LevelJump> {
    let rough = (factor.ln() / 4.0).min(ROUGH.ln());
    let plain = rough.min(-PLAIN.ln());
    let candidate = |at: usize| {
        let size = size_at(at)?;
        let error = |size: f64| (size.abs() - factor.ln()).abs();
        // The open is nearer in time to the last close, and a bar with no volume may hold a price that nobody paid.
        let traded = bars[..at].iter().rev().take(LASTING_BARS).find(|bar| bar.volume > 0).unwrap_or(&bars[at - 1]);
        let open = bars[at].open.unwrap_or(bars[at].close);
        let others = [open / bars[at - 1].close, open / traded.close, bars[at].close / traded.close].map(f64::ln);
        let is_plain = others.into_iter().chain([size]).any(|size| error(size) <= plain);
        (error(size) <= rough).then(|| LevelJump { at, direction: size.signum() as i32, is_plain })
    };
    let candidates: Vec<LevelJump> = moves::beyond(bars, factor / rough.exp()).filter_map(candidate).collect();
    let counts = |&(place, jump): &(usize, &LevelJump)| {
        let neighbours = &candidates[place.saturating_sub(1)..candidates.len().min(place + 2)];
        let undoes = |other: &LevelJump| other.direction != jump.direction && (other.is_plain || jump.is_plain);
        (jump.is_plain && !may_be_real(jump.at)) || neighbours.iter().any(undoes)
    };
    candidates.iter().enumerate().filter(counts).map(|(_, jump)| *jump).collect()
}

/// For each bar, how many times the factor it stands above the first.
fn levels_of(bars: &[Bar], jumps: &[LevelJump]) -> Vec<i32> {
    let mut levels = vec![0; bars.len()];
    for jump in jumps {
        levels[jump.at..].iter_mut().for_each(|level| *level += jump.direction);
    }
    levels
}

/// Each stretch of bars that is not on the level `right`, and what its prices must be multiplied by.
fn wrong_stretches(levels: &[i32], right: i32, factor: f64) -> Vec<(std::ops::Range<usize>, f64)> {
    let mut stretches = Vec::new();
    let mut start = 0;
    for stretch in levels.chunk_by(|a, b| a == b) {
        if stretch[0] != right {
            stretches.push((start..start + stretch.len(), factor.powi(right - stretch[0])));
        }
        start += stretch.len();
    }
    stretches
}

fn scale(bar: &mut Bar, by: f64) {
    bar.provider_close.get_or_insert(bar.close);
    let cells = [&mut bar.open, &mut bar.high, &mut bar.low].into_iter().flatten();
    cells.chain([&mut bar.close, &mut bar.adj_close]).for_each(|price| *price = tidy(*price * by));
}

/// How many bars from a split's date its error is looked for. The smaller the factor, the likelier a real move by it.
fn reach(factor: f64) -> usize {
    match factor {
        ..1.5 => 0,
        ..4.5 => 10,
        _ => 60,
    }
}

pub fn mend_splits(quotes: &mut Quotes, findings: &mut Vec<SeriesFinding>) {
    let Quotes { bars, events, .. } = quotes;
    let splits: Vec<MarketEvent> = events.iter().filter(|event| event.kind == EventKind::Split).copied().collect();
    for split in splits.iter().rev() {
        let factor = split.value.max(1.0 / split.value);
        if factor < SMALLEST_SPLIT {
            continue;
        }
        let split_at = bars.partition_point(|bar| bar.date < split.date);
        let size_at =
            |at: usize| (at.abs_diff(split_at) <= reach(factor)).then(|| moves::unexplained(bars, events, at));
        let may_be_real = |at| match at == split_at {
            true => factor < 4.5 && moves::has_rush(bars, at),
            false => moves::has_surge(bars, at) || moves::was_traded_through(bars, at),
        };
        let jumps = jumps_by(bars, factor, size_at, may_be_real);
        let Some(last_jump) = jumps.last() else { continue };
        let levels = levels_of(bars, &jumps);

        // The latest bars are in today's shares, unless they are a few strays: they moved against the split's
        // direction, and did so after its date or with no trade.
        let latest = levels[bars.len() - 1];
        let tail = &bars[last_jump.at..];
        let is_against_split = latest != 0 && (latest > 0) == (split.value > 1.0);
        let is_unproven = last_jump.at > split_at || tail.iter().all(|bar| bar.volume == 0);
        let is_stray = is_against_split && is_unproven && tail.len() < LASTING_BARS;
        let right = if is_stray { levels[last_jump.at - 1] } else { latest };

        for (span, by) in wrong_stretches(&levels, right, factor) {
            let detail = format!("mended for the {} split of {}", split.ratio(), split.date);
            let finding = SeriesFinding::over(FindingKind::Split, bars, span.clone(), detail);
            for bar in &mut bars[span] {
                scale(bar, by);
                bar.volume = (bar.volume as f64 / by).round() as i64;
            }
            // A dividend is counted in the same shares as the prices around it.
            let is_within = |event: &MarketEvent| (finding.first..=finding.last).contains(&event.date);
            for event in events.iter_mut().filter(|event| event.kind == EventKind::Dividend && is_within(event)) {
                event.value = tidy(event.value * by);
            }
            findings.push(finding);
        }
    }
}

pub fn mend_units(quotes: &mut Quotes, findings: &mut Vec<SeriesFinding>) {
    // Where shares are not quoted in hundredths, a day that trades its way through such a move may be real.
    let has_one_unit = !quotes.currency.as_deref().is_some_and(has_minor_unit) && !quotes.is_quoted_in_minor_unit;
    let may_be_real = |bars: &[Bar], at: usize| {
        has_one_unit && at > 0 && moves::opened_near_last_close(bars, at) && moves::has_rush(bars, at)
    };
    let jumps =
        jumps_by(&quotes.bars, UNIT, |at| Some(moves::size(&quotes.bars, at)), |at| may_be_real(&quotes.bars, at));
    if !jumps.is_empty() {
        let levels = levels_of(&quotes.bars, &jumps);
        let right = right_unit_level(quotes, &levels);
        for (span, by) in wrong_stretches(&levels, right, UNIT) {
            let detail = format!("mended prices 100 times too {}", if by > 1.0 { "low" } else { "high" });
            findings.push(SeriesFinding::over(FindingKind::Unit, &quotes.bars, span.clone(), detail));
            quotes.bars[span].iter_mut().for_each(|bar| scale(bar, by));
        }
    }
    for at in 0..quotes.bars.len() {
        let mut bar = quotes.bars[at];
        if !mend_cells(&mut bar) || may_be_real(&quotes.bars, at) {
            continue;
        }
        quotes.bars[at] = bar;
        if bar.provider_close.is_none() {
            findings.push(SeriesFinding::on(FindingKind::Unit, bar.date, "mended an open, high or low 100 times off"));
        }
    }
}

/// The level of most bars that had trades, unless the series begins or ends on one that fits its currency better.
fn right_unit_level(quotes: &Quotes, levels: &[i32]) -> i32 {
    let mut votes = BTreeMap::<i32, (usize, usize)>::new();
    for (bar, level) in quotes.bars.iter().zip(levels) {
        let (traded, all) = votes.entry(*level).or_default();
        *traded += usize::from(bar.volume > 0);
        *all += 1;
    }
    // A tie goes to the level that came first.
    let usual = votes.into_iter().max_by_key(|&(level, votes)| (votes, level == 0)).map_or(0, |(level, _)| level);
    let mut stretches = levels.chunk_by(|a, b| a == b);
    let ends = [stretches.next(), stretches.next_back()].into_iter().flatten();
    let lasting_ends = ends.filter(|stretch| stretch.len() >= LASTING_BARS).map(|stretch| stretch[0]);
    // Pounds get among pence, and pence among pounds. So of two levels, pence are the higher and pounds the lower.
    if quotes.is_quoted_in_minor_unit {
        lasting_ends.fold(usual, i32::max)
    } else if quotes.currency.as_deref().is_some_and(has_minor_unit) {
        // A provider that turns to pounds states them for the whole history from the first day.
        lasting_ends.chain(levels.last().copied()).fold(usual, i32::min)
    } else {
        usual
    }
}

/// Brings a cell that is in another unit than its bar's close to that one. Returns whether there was any.
fn mend_cells(bar: &mut Bar) -> bool {
    let is_a_unit_above = |a: f64, b: f64| (b * UNIT / 2.0..b * UNIT * 2.0).contains(&a);
    let mut is_mended = false;
    for price in [&mut bar.open, &mut bar.high, &mut bar.low].into_iter().flatten() {
        if is_a_unit_above(*price, bar.close) || is_a_unit_above(bar.close, *price) {
            *price = tidy(if *price > bar.close { *price / UNIT } else { *price * UNIT });
            is_mended = true;
        }
    }
    is_mended
}
