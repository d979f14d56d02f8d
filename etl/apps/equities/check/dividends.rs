//! Checks the provider's events and `adj_close` against the prices. A wrong dividend would be counted as
//! income, and its adjustment would show as a move.

use super::{FindingKind, NOTABLE_MOVE, SeriesFinding, moves, tidy};
use crate::apps::equities::{Bar, EventKind, MarketEvent, Quotes, has_minor_unit};

/// The same event again within this many days is a repeat. Some funds do pay every seven.
const REPEAT_DAYS: i64 = 5;
/// A dividend of this part of the price cannot be paid without the price showing it.
const VISIBLE_YIELD: f64 = 0.15;
/// Where nothing is quoted in hundredths, an error of units is less likely than a price that holds up.
const IMPOSSIBLE_YIELD: f64 = 0.3;
/// A smaller part is enough for one that is `OUT_OF_HABIT` times the symbol's usual dividend.
const NOTABLE_YIELD: f64 = 0.03;
const OUT_OF_HABIT: f64 = 30.0;
/// So is this part, for one that the provider's own `adj_close` takes for a hundredth of what it states.
const CONTRADICTED_YIELD: f64 = 0.05;
/// From this part on, one that the price does not show is doubted, though it may not be an error of units.
const DOUBTFUL_YIELD: f64 = 0.1;
/// How many bars from its stated date the fall for a large dividend is looked for.
const MISDATED_BARS: usize = 10;
/// `adj_close` may move this much more than the close does, beyond what a dividend accounts for.
const ADJUSTMENT_SLACK: f64 = 0.03;

pub fn drop_repeated_events(events: &mut Vec<MarketEvent>, findings: &mut Vec<SeriesFinding>) {
    let all = events.clone();
    events.retain(|event| {
        let days_after = |other: &MarketEvent| (event.date - other.date).num_days();
        let is_alike = |other: &&MarketEvent| other.kind == event.kind && other.value == event.value;
        let twins: Vec<i64> = all.iter().filter(is_alike).map(days_after).filter(|days| days.abs() <= 14).collect();
        // More than two are the habit of a fund that pays daily.
        let is_repeat = twins.len() == 2
            && twins.iter().any(|days| *days > 0 && (*days <= REPEAT_DAYS || event.kind == EventKind::Split));
        if is_repeat {
            let detail = format!("left out a {} that was reported twice", event.kind.name());
            findings.push(SeriesFinding::on(FindingKind::Event, event.date, detail));
        }
        !is_repeat
    });
}

/// Divides by 100 a dividend that is far too large for what the price did: it is in pence, and the prices in pounds.
/// Returns the places of the bars whose dividends are only doubtful.
pub fn mend_amounts(quotes: &mut Quotes, findings: &mut Vec<SeriesFinding>) -> Vec<usize> {
    let mut doubted = Vec::new();
    let bars = &quotes.bars;
    let has_hundredths = quotes.is_quoted_in_minor_unit || quotes.currency.as_deref().is_some_and(has_minor_unit);
    let dividends = quotes.events.iter().filter(|event| event.kind == EventKind::Dividend);
    let mut amounts: Vec<f64> = dividends.map(|event| event.value).collect();
    amounts.sort_by(f64::total_cmp);
    for event in quotes.events.iter_mut().filter(|event| event.kind == EventKind::Dividend) {
        let at = bars.partition_point(|bar| bar.date < event.date);
        if at == 0 || at == bars.len() {
            continue;
        }
        let paid = event.value / bars[at - 1].close;
        let fall = |at: usize| 1.0 - bars[at].close / bars[at - 1].close;
        let fell_nearby = || {
            let mut nearby = moves::beyond(bars, NOTABLE_MOVE).filter(|other| other.abs_diff(at) <= MISDATED_BARS);
            nearby.any(|other| fall(other) > paid / 2.0)
        };
        let is_out_of_habit = event.value >= OUT_OF_HABIT * amounts[(amounts.len() - 1) / 2];
        let adjusted_by = 1.0 - (bars[at - 1].adj_close / bars[at - 1].close) / (bars[at].adj_close / bars[at].close);
        let least_yield = match has_hundredths {
            true if is_out_of_habit => NOTABLE_YIELD,
            _ if (80.0..125.0).contains(&(paid / adjusted_by)) => CONTRADICTED_YIELD,
            true => VISIBLE_YIELD,
            false => IMPOSSIBLE_YIELD,
        };
        if paid < least_yield.min(DOUBTFUL_YIELD) || fall(at) >= paid / 4.0 || fell_nearby() {
            continue;
        }
        let stated = tidy(event.value);
        if paid >= least_yield {
            event.value = tidy(stated / 100.0);
            let detail = format!("took a dividend of {stated} for {}, as the price did not fall by it", event.value);
            findings.push(SeriesFinding::on(FindingKind::Event, event.date, detail));
        } else {
            let detail =
                format!("the price did not fall by a dividend of {stated}, which counts as income but in no return");
            findings.push(SeriesFinding::on(FindingKind::Doubtful, event.date, detail));
            doubted.push(at);
        }
    }
    doubted
}

/// Works back from the latest bar. Where the provider's adjustment makes a move of its own, the dividend's is
/// used in its place, which changes `adj_close` of every earlier bar. The dividends of the `doubted` bars count as none.
pub fn mend_adjusted_closes(quotes: &mut Quotes, doubted: &[usize], findings: &mut Vec<SeriesFinding>) {
    let Quotes { bars, events, .. } = quotes;
    fill_missing(bars);
    let share_of = |bar: &Bar| bar.adj_close / bar.close;
    let last = bars.len() - 1;
    let mut later_share = share_of(&bars[last]);
    // What the provider's value is multiplied by. The latest bar has no later dividend, so its share is about 1.
    let mut correction = if (0.2..5.0).contains(&later_share) { 1.0 } else { 1.0 / later_share };
    let mut mended = Vec::new();
    for at in (0..=last).rev() {
        let share = share_of(&bars[at]);
        let step = share / later_share;
        if (step - 1.0).abs() > ADJUSTMENT_SLACK {
            let paid = moves::dividend_at(bars, events, at + 1) / bars[at].close;
            let expected = if paid < 1.0 && !doubted.contains(&(at + 1)) { 1.0 - paid } else { 1.0 };
            let price_move = moves::size(bars, at + 1);
            let is_sound = step > 0.0
                && ((step / expected).ln().abs() <= ADJUSTMENT_SLACK
                    || (price_move - step.ln()).abs() <= price_move.abs());
            if !is_sound {
                correction *= expected / step;
            }
        }
        later_share = share;
        if (correction - 1.0).abs() > 1e-4 {
            bars[at].adj_close = tidy(bars[at].adj_close * correction);
            // Of a bar whose close was mended, enough has been said.
            if bars[at].provider_close.is_none() {
                mended.push(at);
            }
        }
    }
    if let (Some(&newest), Some(&oldest)) = (mended.first(), mended.last()) {
        let detail = "mended an adjusted close that moved where the price did not";
        findings.push(SeriesFinding::over(FindingKind::Adjustment, bars, oldest..newest + 1, detail));
    }
}

/// A bar with no adjusted close is adjusted as the next one is.
fn fill_missing(bars: &mut [Bar]) {
    let mut later = (1.0, 1.0);
    for bar in bars.iter_mut().rev() {
        if !bar.adj_close.is_normal() {
            bar.adj_close = tidy(bar.close * later.0 / later.1);
        }
        later = (bar.adj_close, bar.close);
    }
}
