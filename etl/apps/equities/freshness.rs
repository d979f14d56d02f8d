//! Tells a holiday from a feed that has stopped, for the whole step and for each symbol.

use chrono::{Datelike, NaiveDate};

use super::remarks;
use super::store::{SYMBOLS, StoredCounts};
use super::tables::date_in;
use crate::base::StepError;
use crate::data::TableName;
use crate::db::Database;
use crate::step::Context;

/// Few markets close for this many weekdays in a row.
const STALE_WEEKDAYS: usize = 3;
/// So many bars with one close and no volume are a provider's filler.
const FROZEN_BARS: usize = 20;

/// Warns of each of `symbols` that is stale or frozen. If nothing was stored and none has a bar for the day
/// that the run is about, that is no data, until it has gone on for too long.
pub async fn judge(
    context: &Context,
    database: &mut Database,
    table: &TableName,
    symbols: &[String],
    stored: &StoredCounts,
) -> Result<(), StepError> {
    let day = context.previous_date();
    let (bars, list) = (table.sql(), SYMBOLS.beside(table).sql());
    let of_symbol = format!("FROM {bars} b WHERE b.symbol = s.symbol");
    let sql = format!(
        "SELECT symbol, (SELECT max(date) {of_symbol}), (SELECT 1 {of_symbol} AND date = $1), \
           (SELECT count(*) = {FROZEN_BARS} AND min(close) = max(close) AND max(volume) = 0 \
            FROM (SELECT close, volume {of_symbol} ORDER BY date DESC LIMIT {FROZEN_BARS}) latest) \
         FROM {list} s ORDER BY symbol"
    );
    let (mut stale, mut frozen) = (Vec::new(), Vec::new());
    let mut newest = None;
    let mut has_traded = false;
    for [symbol, last, has_day, is_frozen] in database.query_columns(&sql, &[day.into()]).await? {
        let Some(last) = date_in(&last).filter(|_| symbols.contains(&symbol.to_string())) else { continue };
        newest = newest.max(Some(last));
        has_traded |= has_day.is_true();
        if weekdays_after(last, day) >= STALE_WEEKDAYS {
            stale.push(format!("{symbol} since {last}"));
        } else if is_frozen.is_true() {
            frozen.push(symbol.to_string());
        }
    }
    let is_idle = stored.new + stored.changed == 0 && !has_traded;
    if let Some(newest) = newest
        && is_idle
        && weekdays_after(newest, day) >= STALE_WEEKDAYS
    {
        let weekdays = weekdays_after(newest, day);
        return Err(StepError::Abort(format!("the feed is stale: no bar for {weekdays} weekdays, since {newest}")));
    }
    if !stale.is_empty() {
        context.warn(format!("stale: no bar for {}", remarks::list(&stale)));
    }
    if !frozen.is_empty() {
        context
            .warn(format!("stale: one price and no volume for {FROZEN_BARS} bars or more: {}", remarks::list(&frozen)));
    }
    if is_idle { Err(StepError::NoData(format!("no trading on {}", day.format("%a %Y-%m-%d")))) } else { Ok(()) }
}

/// How many weekdays follow `last`, up to and with `day`.
fn weekdays_after(last: NaiveDate, day: NaiveDate) -> usize {
    last.iter_days()
        .skip(1)
        .take_while(|date| *date <= day)
        .filter(|date| date.weekday().number_from_monday() <= 5)
        .count()
}
