//! Keeps the stored bars that a provider no longer has in step with those that it has adjusted.

use chrono::NaiveDate;

use super::{Bar, Doubt};

/// How a refresh changed the bar of one date: each new price divided by the stored one.
struct Adjustment {
    date: NaiveDate,
    close: f64,
    adj_close: f64,
}

/// The stored bars that a refreshed history lacks, adjusted as their later neighbours were.
/// Left as they are, they would show a split as a crash.
pub fn carried_over(stored: &[Bar], fresh: &[Bar]) -> Vec<Bar> {
    let refreshed = |old: &Bar| fresh.binary_search_by_key(&old.date, |bar| bar.date).ok().map(|at| fresh[at]);
    let adjustments: Vec<Adjustment> = stored
        .iter()
        .filter(|old| old.close > 0.0 && old.adj_close > 0.0)
        .filter_map(|old| {
            let new = refreshed(old)?;
            Some(Adjustment { date: old.date, close: new.close / old.close, adj_close: new.adj_close / old.adj_close })
        })
        .collect();
    let adjust = |old: &Bar| {
        // Take the median of three neighbours, so that one corrected price does not count as a split.
        let next = adjustments.partition_point(|other| other.date < old.date).min(adjustments.len().saturating_sub(3));
        let mut neighbours: Vec<_> = adjustments[next..].iter().take(3).collect();
        neighbours.sort_by(|a, b| a.close.total_cmp(&b.close));
        let ratio = neighbours.get(neighbours.len() / 2).filter(|median| median.close > 0.0)?;
        let [open, high, low] = [old.open, old.high, old.low].map(|price| Some(price? * ratio.close));
        let close = old.close * ratio.close;
        let adj_close = old.adj_close * ratio.adj_close;
        let volume = (old.volume as f64 / ratio.close).round() as i64;
        // Release 0.1.0 stored closes of 0, which are no prices.
        let doubt = if close > 0.0 { old.doubt } else { Some(Doubt::Jump) };
        Some(Bar { open, high, low, close, adj_close, volume, doubt, ..*old })
    };
    stored.iter().filter(|old| refreshed(old).is_none()).filter_map(adjust).collect()
}
