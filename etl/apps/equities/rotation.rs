//! When each symbol's whole history is read again, so that a provider's late corrections arrive. The symbols
//! take turns, as reading all on one day could get the client blocked.

use chrono::{Days, NaiveDate};

use super::{EventKind, Quotes};

const PERIOD_DAYS: u64 = 29;
/// A history that has just been read waits at least this long for its first turn.
const REST_DAYS: u64 = 8;
/// For so many bars after a split, or a jump that may be an unreported one, the history is read every day.
const WATCHED_BARS: usize = 20;
const WATCHED_JUMP: f64 = 1.4;

/// A day within the period that depends on the symbol's name, which spreads the turns.
pub fn first_turn(symbol: &str, today: NaiveDate) -> NaiveDate {
    let [a, b, ..] = *blake3::hash(symbol.as_bytes()).as_bytes();
    today + Days::new(REST_DAYS + u64::from(u16::from_le_bytes([a, b])) % (PERIOD_DAYS - REST_DAYS + 1))
}

/// The turn after a reading today that gave `history`. `planned` is the turn that the symbol had, if any.
pub fn next_turn(symbol: &str, history: &Quotes, planned: Option<NaiveDate>, today: NaiveDate) -> NaiveDate {
    let latest = &history.bars[history.bars.len().saturating_sub(WATCHED_BARS)..];
    let has_split = history.events.iter().any(|event| event.kind == EventKind::Split && event.date >= latest[0].date);
    if has_split || latest.windows(2).any(|pair| pair[0].differs_by(&pair[1], WATCHED_JUMP)) {
        today + Days::new(1)
    } else if planned.is_some() {
        today + Days::new(PERIOD_DAYS)
    } else {
        first_turn(symbol, today)
    }
}
