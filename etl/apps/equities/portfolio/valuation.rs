//! Values a position on the run's day and over the past year, and says why one cannot be valued. It is pure.

use std::collections::BTreeSet;

use chrono::{Months, NaiveDate};

use super::book::{Book, Trade};
use super::market::{MarketDay, Security};
use crate::apps::equities::tables::TableShape;
use crate::apps::equities::{has_minor_unit, remarks};
use crate::data::Value;
use crate::data::cell::Type;

pub const POSITIONS: TableShape = TableShape {
    suffix: "",
    columns: &[
        ("symbol", Type::Text),
        ("currency", Type::Text),
        ("shares", Type::Float),
        ("average_cost", Type::Float),
        ("close", Type::Float),
        ("value", Type::Float),
        ("day_gain", Type::Float),
        ("unrealised", Type::Float),
        ("realised", Type::Float),
        ("dividends", Type::Float),
        ("fees", Type::Float),
        ("split_factor", Type::Float),
        ("base", Type::Text),
        ("rate", Type::Float),
        ("left_out", Type::Text),
    ],
    key_length: 1,
};
pub const VALUES: TableShape = TableShape {
    suffix: "_history",
    columns: &[("date", Type::Date), ("series", Type::Text), ("value", Type::Float)],
    key_length: 1,
};

pub struct OwnedSymbol {
    pub symbol: String,
    /// Its book and its prices, or why it has none.
    pub state: Result<(Book, Security), String>,
}

impl OwnedSymbol {
    /// Why no total has its value.
    pub fn left_out(&self) -> Option<String> {
        match &self.state {
            Err(cause) => Some(cause.clone()),
            Ok((book, _)) if book.shares == 0.0 => None,
            Ok((_, Security { doubtful_on: Some(date), .. })) => Some(format!("its price of {date} is doubtful")),
            Ok((_, Security { rescaled_on: Some(date), .. })) => {
                Some(format!("its prices were rescaled after {date}, with no split"))
            }
            Ok((_, security)) if security.closes.0.is_empty() => Some("it has no price yet".to_owned()),
            Ok(_) => None,
        }
    }

    /// Its currency, if there is a base currency and no rate to it.
    pub fn unconverted_currency(&self, market: &MarketDay) -> Option<&str> {
        let currency = self.state.as_ref().ok()?.1.currency.as_deref();
        let lacks_rate = market.base.is_some() && market.rate(currency, market.last_traded).is_none();
        lacks_rate.then(|| currency.unwrap_or("an unknown currency"))
    }

    /// Its row of [`POSITIONS`].
    pub fn row(&self, market: &MarketDay) -> Vec<Value> {
        let left_out = self.left_out();
        let mut row = vec![(&self.symbol).into()];
        if let Ok((book, security)) = &self.state {
            let latest = security.closes.0.last().filter(|_| left_out.is_none());
            let value = latest.map(|(_, close)| book.shares * close);
            let day_gain = latest.map(|&(date, close)| match security.closes.0[..] {
                [.., (_, previous), _] if date == market.last_traded => book.gain_on(date, previous, close),
                // Its market was closed on the last day.
                _ => 0.0,
            });
            row.extend([
                security.currency.clone().into(),
                book.shares.into(),
                (book.shares != 0.0).then(|| book.cost / book.shares).into(),
                latest.map(|(_, close)| *close).into(),
                value.into(),
                day_gain.into(),
                value.map(|value| value - book.cost).into(),
                book.realised.into(),
                book.dividends.into(),
                book.fees.into(),
                book.split_factor.into(),
            ]);
        }
        let currency = self.state.as_ref().ok().and_then(|(_, security)| security.currency.as_deref());
        let ending = [market.base.into(), market.rate(currency, market.last_traded).into(), left_out.into()];
        row.resize(POSITIONS.columns.len() - ending.len(), Value::Null);
        row.extend(ending);
        row
    }
}

/// Puts in pounds the price of each trade that is plainly in pence, being about 100 times that day's close.
/// Returns whether there was any.
pub fn convert_minor_units(trades: &mut [Trade], security: &Security) -> bool {
    let mut has_converted = false;
    if security.currency.as_deref().is_some_and(has_minor_unit) {
        for trade in trades.iter_mut().filter(|trade| !trade.is_holding) {
            let Some((_, close)) = security.closes.as_of(trade.date) else { continue };
            if (50.0..200.0).contains(&(trade.price / trade.split_factor(&security.events) / close)) {
                trade.price /= 100.0;
                has_converted = true;
            }
        }
    }
    has_converted
}

/// The first trade whose price is nowhere near the close of its day, or holding whose cost may be in pence.
pub fn first_odd_price<'a>(trades: &'a [Trade], security: &Security) -> Option<&'a Trade> {
    trades.iter().find(|trade| {
        let Some((_, close)) = security.closes.as_of(trade.date).or(security.closes.0.first().copied()) else {
            return false;
        };
        let ratio = trade.price / trade.split_factor(&security.events) / close;
        match trade.is_holding {
            true => ratio > 30.0 && security.currency.as_deref().is_some_and(has_minor_unit),
            false => trade.price > 0.0 && !(1.0 / 1.9..1.9).contains(&ratio),
        }
    })
}

/// The rows of [`VALUES`]: the whole portfolio in the base currency, on each trading day of the past year on
/// which all that it then held has a price and a rate. The series' name says what is left out of every day.
pub fn history(owned: &[OwnedSymbol], market: &MarketDay) -> Vec<Vec<Value>> {
    let Some(base) = market.base else { return Vec::new() };
    let (counted, omitted): (Vec<_>, Vec<_>) =
        owned.iter().partition(|one| one.left_out().is_none() && one.unconverted_currency(market).is_none());
    let omitted: Vec<String> = omitted.iter().map(|one| one.symbol.clone()).collect();
    let series =
        if omitted.is_empty() { base.to_owned() } else { format!("{base}, without {}", remarks::list(&omitted)) };
    let counted: Vec<_> = counted.iter().filter_map(|one| one.state.as_ref().ok()).collect();
    let dates = counted.iter().flat_map(|(_, security)| &security.closes.0).map(|(date, _)| *date);
    let days: BTreeSet<NaiveDate> = dates.filter(|date| *date >= market.last_traded - Months::new(12)).collect();
    let value_on = |day: NaiveDate| -> Option<f64> {
        let held = counted.iter().filter(|(book, _)| book.shares_on(day) != 0.0);
        held.map(|(book, security)| {
            Some(book.shares_on(day) * security.closes.as_of(day)?.1 * market.rate(security.currency.as_deref(), day)?)
        })
        .sum()
    };
    let values = days.into_iter().filter_map(|day| Some((day, value_on(day)?))).skip_while(|(_, value)| *value == 0.0);
    values.map(|(day, value)| vec![day.into(), (&series).into(), value.into()]).collect()
}
