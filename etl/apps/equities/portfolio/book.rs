//! The arithmetic of one symbol's position, from its trades and its splits and dividends. It is pure.
//!
//! Prices and dividends are stored in today's shares, so each trade is first put in those too.

use chrono::NaiveDate;

use crate::apps::equities::{EventKind, MarketEvent};

/// A reverse split leaves fractions that a broker's file rounds.
const SHARE_TOLERANCE: f64 = 1e-3;

#[derive(Clone, Copy, Debug)]
pub struct Trade {
    pub date: NaiveDate,
    /// Negative for a sale.
    pub shares: f64,
    pub price: f64,
    pub fees: f64,
    /// It is a row of the holdings: bought at some time before `date`, in the shares of that date.
    pub is_holding: bool,
}

impl Trade {
    /// How many of today's shares one share of this trade has become. A trade on a split's day is in the new ones.
    pub fn split_factor(&self, events: &[MarketEvent]) -> f64 {
        let later = events.iter().filter(|event| event.kind == EventKind::Split && event.date > self.date);
        later.map(|split| split.value).product()
    }
}

#[derive(Debug, Default)]
pub struct Book {
    /// In today's shares, oldest first.
    trades: Vec<Trade>,
    pub shares: f64,
    /// What the shares that are still held cost, with the fees of buying them.
    pub cost: f64,
    pub realised: f64,
    pub dividends: f64,
    pub fees: f64,
    /// That of the oldest trade.
    pub split_factor: f64,
}

impl Book {
    /// The position at the end of `day`, by the average cost method. The error describes a sale of more than was held.
    pub fn of(trades: &[Trade], events: &[MarketEvent], day: NaiveDate) -> Result<Self, String> {
        let mut trades: Vec<Trade> =
            trades.iter().filter(|trade| trade.is_holding || trade.date <= day).copied().collect();
        // A file has no times and may list its newest trade first, so within a day purchases come first.
        trades.sort_by_key(|trade| (trade.date, trade.shares < 0.0));
        let split_factor = trades.first().map_or(1.0, |trade| trade.split_factor(events));
        let mut book = Self { split_factor, ..Self::default() };
        for written in trades {
            let factor = written.split_factor(events);
            let trade = Trade { shares: written.shares * factor, price: written.price / factor, ..written };
            book.fees += trade.fees;
            if trade.shares >= 0.0 || trade.is_holding {
                book.shares += trade.shares;
                book.cost += trade.shares * trade.price + trade.fees;
                book.trades.push(trade);
                continue;
            }
            let left = (book.shares + trade.shares) / factor;
            let is_all = left.abs() <= SHARE_TOLERANCE * written.shares.abs().min(1.0);
            if left < 0.0 && !is_all {
                let held = (book.shares / factor * 1e6).round() / 1e6;
                return Err(format!("the trade of {} sells {}, and only {held} are held", trade.date, -written.shares));
            }
            let sold = if is_all { book.shares } else { -trade.shares };
            let cost_of_sold = if is_all { book.cost } else { book.cost * sold / book.shares };
            book.realised += -trade.shares * trade.price - trade.fees - cost_of_sold;
            book.cost -= cost_of_sold;
            book.shares -= sold;
            book.trades.push(Trade { shares: -sold, ..trade });
        }
        for dividend in events.iter().filter(|event| event.kind == EventKind::Dividend && event.date <= day) {
            // It goes to whoever held the share the evening before its ex-date.
            let earlier = book.trades.iter().filter(|trade| trade.date < dividend.date);
            book.dividends += dividend.value * earlier.map(|trade| trade.shares).sum::<f64>();
        }
        Ok(book)
    }

    /// The shares at the end of `day`. A holding counts on every day, as nothing says when it was bought.
    pub fn shares_on(&self, day: NaiveDate) -> f64 {
        let earlier = self.trades.iter().filter(|trade| trade.is_holding || trade.date <= day);
        let shares: f64 = earlier.map(|trade| trade.shares).sum();
        if shares.abs() < 1e-9 { 0.0 } else { shares }
    }

    /// What was gained on `day`, before fees. Shares that were traded on it count from or up to their price.
    pub fn gain_on(&self, day: NaiveDate, previous_close: f64, close: f64) -> f64 {
        let gain = |trade: &Trade| match trade.date {
            date if trade.is_holding || date < day => trade.shares * (close - previous_close),
            date if date == day => trade.shares * (close - trade.price),
            _ => 0.0,
        };
        self.trades.iter().map(gain).sum()
    }
}
