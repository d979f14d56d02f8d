//! Reads what the user owns, from the tables that their files of trades and holdings were loaded into.

use std::collections::BTreeMap;

use chrono::NaiveDate;

use super::book::Trade;
use crate::apps::equities::store::EVENTS;
use crate::apps::equities::tables::{TableShape, date_in, symbol_in};
use crate::base::StepError;
use crate::data::cell::Type;
use crate::data::{TableName, Value, quote_name};
use crate::db::Database;

/// Each row of the holdings, and the day whose shares it is counted in.
const SEEN: TableShape =
    TableShape { suffix: "_seen", columns: &[("holding", Type::Text), ("since", Type::Date)], key_length: 1 };

/// Brokers mark a sale in a column of its own, and leave its shares positive.
const SALE_WORDS: [&str; 8] = ["sell", "sale", "sold", "s", "venda", "v", "verkauf", "vente"];

/// Each symbol's trades, or what is wrong with one of its rows.
pub type TradesBySymbol = BTreeMap<String, Result<Vec<Trade>, String>>;

fn add(all: &mut TradesBySymbol, symbol: String, trade: Result<Trade, String>) {
    let symbol = if symbol.is_empty() { "a row with no symbol".to_owned() } else { symbol };
    let entry = all.entry(symbol).or_insert(Ok(Vec::new()));
    match (entry.as_mut(), trade) {
        (Ok(trades), Ok(trade)) => trades.push(trade),
        (Ok(_), Err(cause)) => *entry = Err(cause),
        (Err(_), _) => {}
    }
}

/// A number, also from a column that had no type when it was made.
fn number_in(value: &Value) -> Option<f64> {
    value.as_real().or_else(|| value.as_text()?.trim().parse().ok()).filter(|number| number.is_finite())
}

pub async fn read_trades(database: &mut Database, name: &TableName) -> Result<TradesBySymbol, StepError> {
    let mut all = TradesBySymbol::new();
    let table = database.describe_table(name).await?;
    if !table.exists() {
        return Ok(all);
    }
    let optional = |names: &[&str]| {
        names.iter().find(|name| table.column(name).is_some()).map_or("NULL".into(), |name| quote_name(name))
    };
    let (fees, side) = (optional(&["fees", "fee", "commission"]), optional(&["side", "action", "type"]));
    let sql = format!("SELECT date, symbol, shares, price, {fees}, {side} FROM {}", name.sql());
    for row in database.query_columns(&sql, &[]).await? {
        if row.iter().all(|cell| *cell == Value::Null) {
            continue;
        }
        let [date, symbol, shares, price, fees, side] = row;
        let is_sale = SALE_WORDS.contains(&side.to_string().trim().to_lowercase().as_str());
        let trade = || {
            let date = date_in(&date).ok_or("one of its trades has no date")?;
            let lacks = |what: &str| format!("the trade of {date} needs {what}");
            let fees = if fees == Value::Null { Some(0.0) } else { number_in(&fees) };
            Ok(Trade {
                date,
                shares: number_in(&shares)
                    .map(|shares| if is_sale { -shares.abs() } else { shares })
                    .ok_or_else(|| lacks("a number of shares"))?,
                price: number_in(&price).filter(|price| *price >= 0.0).ok_or_else(|| lacks("a price of 0 or more"))?,
                // Some brokers write a charge as a negative amount.
                fees: fees.ok_or_else(|| lacks("its fees as a plain number"))?.abs(),
                is_holding: false,
            })
        };
        add(&mut all, symbol_in(&symbol), trade());
    }
    Ok(all)
}

/// Each holding as a trade on the day when those shares and that cost were first seen, which `<into>_seen`
/// remembers. A user who enters a split thereby makes a new holding, to which that split is not applied again.
pub async fn read_holdings(
    database: &mut Database,
    name: &TableName,
    bars: &TableName,
    into: &TableName,
    day: NaiveDate,
) -> Result<TradesBySymbol, StepError> {
    let mut all = TradesBySymbol::new();
    if !database.has_table(name).await? {
        return Ok(all);
    }
    SEEN.ensure(database, into).await?;
    let seen = database.query_columns(&format!("SELECT holding, since FROM {}", SEEN.beside(into).sql()), &[]).await?;
    let seen: BTreeMap<_, _> = seen.iter().map(|[holding, since]| (holding.to_string(), date_in(since))).collect();
    // A run for an earlier date still reads today's file, which knows of all that is stored.
    let latest_known = format!(
        "SELECT max(date) FROM (SELECT max(date) AS date FROM {} WHERE symbol = $1 \
         UNION ALL SELECT max(date) FROM {} WHERE symbol = $1) dates",
        bars.sql(),
        EVENTS.beside(bars).sql()
    );
    let mut still_seen = BTreeMap::new();
    let select = format!("SELECT symbol, shares, cost FROM {}", name.sql());
    for [symbol, shares, cost] in database.query_columns(&select, &[]).await? {
        let symbol = symbol_in(&symbol);
        let (Some(shares), Some(price)) = (number_in(&shares), number_in(&cost)) else {
            add(&mut all, symbol, Err("it has no number of shares, or no cost".to_owned()));
            continue;
        };
        let holding = format!("{shares} {symbol} at {price}");
        let date = match seen.get(&holding) {
            Some(Some(since)) => *since,
            _ => date_in(&database.scalar(&latest_known, &[(&symbol).into()]).await?).map_or(day, |date| date.max(day)),
        };
        still_seen.insert(holding, date);
        add(&mut all, symbol, Ok(Trade { date, shares, price, fees: 0.0, is_holding: true }));
    }
    let rows: Vec<_> = still_seen.into_iter().map(|(holding, since)| vec![holding.into(), since.into()]).collect();
    SEEN.replace(database, into, &rows).await?;
    Ok(all)
}
