//! `portfolio`: works out each position from the trades or holdings and the stored bars, for the reports to read.
//!
//! It starts from nothing in every run, so an edited trade or a corrected price takes effect. Whatever it cannot
//! value, it names.

use std::collections::{BTreeMap, HashMap};

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::book::{Book, Trade};
use super::market::{MarketDay, Security};
use super::owned;
use super::valuation::{self, OwnedSymbol, POSITIONS, VALUES};
use crate::apps::equities::{EventKind, rates};
use crate::base::StepError;
use crate::config::values::EnvText;
use crate::config::{KeyError, Keys, declare_keys};
use crate::data::TableName;
use crate::db::Database;
use crate::step::{Context, Step, StepKind};

pub const KIND: StepKind = StepKind { name: "portfolio", build, keys: &[key::ALL] };

declare_keys! {
    mod key {
        /// The table of trades: date, symbol, shares, price, and optionally fees
        trades: String = "trades";
        /// The table of holdings: symbol, shares, cost
        holdings: String = "holdings";
        /// The table of bars
        bars: String = "bars";
        /// The table of positions
        into: String = "positions";
        /// The currency of the one total, unless BASE_CURRENCY is set
        base_currency: Option<EnvText>;
    }
}

/// More than a year has, also for what trades on every day.
const CHARTED_CLOSES: u32 = 370;

struct Portfolio {
    trades: TableName,
    holdings: TableName,
    bars: TableName,
    into: TableName,
    base_currency: Option<String>,
}

/// What the summary says. It is kept in the receipt, so that a repeated attempt says it too.
#[derive(Default, Serialize, Deserialize)]
struct PortfolioOutcome {
    positions: u64,
    notes: Vec<String>,
    warnings: Vec<String>,
    /// What is wrong with the trades.
    errors: Vec<String>,
}

fn build(keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
    let base_currency = rates::base_currency(keys.get(key::base_currency)?.map(|code| code.0));
    Ok(Box::new(Portfolio {
        trades: TableName::parse(&keys.get(key::trades)?),
        holdings: TableName::parse(&keys.get(key::holdings)?),
        bars: TableName::parse(&keys.get(key::bars)?),
        into: TableName::parse(&keys.get(key::into)?),
        base_currency: base_currency.map_err(|cause| keys.error(key::base_currency.name, cause))?,
    }))
}

#[async_trait::async_trait]
impl Step for Portfolio {
    async fn run(&self, context: &Context) -> Result<(), StepError> {
        let day = context.previous_date();
        let write = async |database: &mut Database| self.write(database, day).await;
        let outcome = context.write_with_receipt(context.receipt(), write).await?;
        context.set_rows(outcome.positions);
        if outcome.notes.is_empty() {
            context.be_brief();
        }
        outcome.notes.into_iter().for_each(|line| context.note(line));
        outcome.warnings.into_iter().for_each(|line| context.warn(line));
        if outcome.errors.is_empty() { Ok(()) } else { Err(StepError::Abort(outcome.errors.join("\n"))) }
    }

    fn default_retries(&self) -> u32 {
        2
    }
}

impl Portfolio {
    async fn write(&self, database: &mut Database, day: NaiveDate) -> Result<PortfolioOutcome, StepError> {
        let mut outcome = PortfolioOutcome::default();
        database.lock(&format!("load {}", self.into.sql())).await?;
        POSITIONS.ensure(database, &self.into).await?;
        let select = format!("SELECT symbol, split_factor FROM {}", self.into.sql());
        let said = database.query_columns(&select, &[]).await?;
        let said_factors: HashMap<_, _> =
            said.iter().map(|[symbol, factor]| (symbol.to_string(), factor.as_real())).collect();

        let market = MarketDay::read(database, &self.bars, self.base_currency.as_deref(), day).await?;
        let traded = owned::read_trades(database, &self.trades).await?;
        let mut all = owned::read_holdings(database, &self.holdings, &self.bars, &self.into, day).await?;
        let in_both: Vec<&str> = traded.keys().filter(|symbol| all.contains_key(*symbol)).map(String::as_str).collect();
        if !in_both.is_empty() {
            outcome.notes.push(format!("counted from the trades, and not the holdings too: {}", in_both.join(", ")));
        }
        all.extend(traded.clone());

        let mut positions = Vec::new();
        for (symbol, trades) in all {
            let is_traded = traded.contains_key(&symbol);
            // A trade's price is compared with the close of its day.
            let closes = if is_traded { u32::MAX } else { market.base.map_or(2, |_| CHARTED_CLOSES) };
            let state = match (trades, market.security(database, &symbol, closes).await?) {
                (Err(cause), _) if is_traded => Err(outcome.fail(&symbol, cause)),
                (Err(cause), _) => Err(cause),
                (Ok(_), None) => Err("it is not among the symbols that are followed".to_owned()),
                (Ok(trades), Some(security)) => {
                    let said_factor = said_factors.get(&symbol).copied().flatten();
                    outcome.book(&symbol, trades, &security, said_factor, day).map(|book| (book, security))
                }
            };
            positions.push(OwnedSymbol { symbol, state });
        }
        outcome.name_omissions(&positions, &market);
        let rows: Vec<_> = positions.iter().map(|position| position.row(&market)).collect();
        POSITIONS.replace(database, &self.into, &rows).await?;
        VALUES.replace(database, &self.into, &valuation::history(&positions, &market)).await?;
        Ok(PortfolioOutcome { positions: rows.len() as u64, ..outcome })
    }
}

impl PortfolioOutcome {
    /// Records an error in a symbol's trades, and returns why the symbol is left out.
    fn fail(&mut self, symbol: &str, cause: String) -> String {
        self.errors.push(format!("{symbol}: {cause}; correct the file of trades"));
        "its trades have an error".to_owned()
    }

    /// Makes a symbol's book, and notes what was assumed. `said_factor` is the split factor of the last run.
    fn book(
        &mut self,
        symbol: &str,
        mut trades: Vec<Trade>,
        security: &Security,
        said_factor: Option<f64>,
        day: NaiveDate,
    ) -> Result<Book, String> {
        let dates = || trades.iter().filter(|trade| !trade.is_holding).map(|trade| trade.date);
        if let Some(first) = dates().min()
            && security.events_from.is_none_or(|from| from > first)
        {
            return Err(format!("its splits since {first} have not been fetched"));
        }
        if let Some(date) = dates().filter(|date| *date > day).min() {
            self.notes.push(format!("{symbol}: the trade of {date} counts once that day is over"));
        }
        if valuation::convert_minor_units(&mut trades, security) {
            self.notes.push(format!("{symbol}: took prices of 100 times the day's close for pence or cents"));
        }
        match valuation::first_odd_price(&trades, security) {
            Some(Trade { is_holding: true, price, .. }) => {
                self.warnings.push(format!(
                    "{symbol}: its cost of {price} looks like pence or cents; write it in the whole unit"
                ));
            }
            Some(Trade { date, price, .. }) => {
                self.notes.push(format!(
                    "{symbol}: the price of {price} on {date} is far from that day's close; write it as it was then"
                ));
            }
            None => {}
        }
        let book = Book::of(&trades, &security.events, day).map_err(|cause| self.fail(symbol, cause))?;
        let is_news = (book.split_factor / said_factor.unwrap_or(1.0) - 1.0).abs() > 1e-9 && book.split_factor != 1.0;
        if let Some(split) = security.events.iter().rfind(|event| event.kind == EventKind::Split)
            && is_news
        {
            let shares = (book.shares * 1e4).round() / 1e4;
            self.notes.push(format!("{symbol} split {} on {}; you hold {shares}", split.ratio(), split.date));
        }
        Ok(book)
    }

    /// Warns of every symbol that a total lacks, with a line for each reason.
    fn name_omissions(&mut self, positions: &[OwnedSymbol], market: &MarketDay) {
        let mut groups = BTreeMap::<(String, String), Vec<&str>>::new();
        for position in positions {
            let group = match (position.left_out(), position.unconverted_currency(market).zip(market.base)) {
                (Some(cause), _) => ("the totals leave".to_owned(), cause),
                (None, Some((currency, base))) => (
                    format!("the total in {base} leaves"),
                    format!("no rate from {currency} for {}", market.last_traded),
                ),
                (None, None) => continue,
            };
            groups.entry(group).or_default().push(&position.symbol);
        }
        for ((totals, cause), symbols) in groups {
            self.warnings.push(format!("{totals} out {}: {cause}", symbols.join(", ")));
        }
    }
}
