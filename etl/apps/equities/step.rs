//! `bars`: keeps a table of daily stock bars up to date.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::{Months, NaiveDate};
use reqwest::header::{HeaderMap, HeaderValue};
use serde::Deserialize;
use url::Url;

use super::alpaca::Alpaca;
use super::portfolio::owned;
use super::update::BarsUpdate;
use super::yahoo::Yahoo;
use super::{EARLIEST_DATE, Provider, freshness, rates};
use crate::base::StepError;
use crate::config::values::{EnvText, Rate, Words};
use crate::config::{self, KeyError, Keys, choice_type, declare_keys};
use crate::data::TableName;
use crate::db::Database;
use crate::step::{Context, Step, StepKind};

pub const KIND: StepKind = StepKind { name: "bars", build, keys: &[key::ALL] };

declare_keys! {
    mod key {
        /// Tickers, such as AAPL, PETR4.SA
        symbols: Words;
        /// Where the bars come from
        provider: ProviderName = "yahoo";
        /// The table
        into: String = "bars";
        /// The date from which history is fetched. Default: two years back
        start: Option<EnvText>;
        /// A table of trades. A symbol's history then reaches back to its first trade
        trades: Option<String>;
        /// Also fetches the exchange rates to BASE_CURRENCY, if that is set
        exchange_rates: bool = false;
        /// A cap on requests, such as 5/s or 100/10m
        rate: Option<Rate>;
        /// Default: the provider's
        base_url: Option<Url>;
        /// Yahoo only. Default: a browser's, and another if that is refused
        user_agent: Option<EnvText>;
        /// Alpaca only
        feed: EnvText = "sip";
    }
}

choice_type!(ProviderName);

/// Enough for a 200-day average and a year's return.
const DEFAULT_HISTORY: Months = Months::new(24);

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum ProviderName {
    Yahoo,
    Alpaca,
}

struct Bars {
    provider: Arc<dyn Provider>,
    symbols: Vec<String>,
    table: TableName,
    start: Option<NaiveDate>,
    gap: Duration,
    trades: Option<TableName>,
    base_currency: Option<String>,
}

fn build(keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
    let listed = keys.get(key::symbols)?.0;
    let mut symbols: Vec<String> =
        listed.iter().flat_map(|word| word.split_whitespace()).map(str::to_uppercase).collect();
    symbols.sort();
    symbols.dedup();
    if let Some(odd) = symbols.iter().find(|symbol| !symbol.contains(char::is_alphanumeric)) {
        return Err(
            keys.error(key::symbols.name, format!("`{odd}` is not a ticker; write them like \"AAPL, PETR4.SA\""))
        );
    }
    let (provider, usual_gap): (Arc<dyn Provider>, _) = match keys.get(key::provider)? {
        ProviderName::Yahoo => {
            let user_agent = keys
                .get(key::user_agent)?
                .map(|agent| HeaderValue::try_from(agent.0))
                .transpose()
                .map_err(|_| keys.error(key::user_agent.name, "cannot be a header; keep it to one line"))?;
            (Arc::new(Yahoo::new(keys.get(key::base_url)?, user_agent)), Duration::from_millis(500))
        }
        // The free plan allows 200 calls a minute.
        ProviderName::Alpaca => (Arc::new(alpaca(keys)?), Duration::from_millis(330)),
    };
    let start = keys.get(key::start)?.map(|date| {
        date.0.parse().map_err(|_| keys.error(key::start.name, "is not a date; write one like \"2020-01-31\""))
    });
    let table = TableName::parse(&keys.get(key::into)?);
    let base_currency = if keys.get(key::exchange_rates)? { rates::base_currency(None) } else { Ok(None) };
    Ok(Box::new(Bars {
        trades: keys.get(key::trades)?.map(|name| TableName::parse(&name)),
        base_currency: base_currency.map_err(|cause| keys.error(key::exchange_rates.name, cause))?,
        provider,
        symbols,
        table,
        start: start.transpose()?,
        gap: keys.get(key::rate)?.map_or(usual_gap, |rate| rate.gap),
    }))
}

fn alpaca(keys: &mut Keys) -> Result<Alpaca, KeyError> {
    let mut headers = HeaderMap::new();
    for (header, variable) in [("apca-api-key-id", "APCA_API_KEY_ID"), ("apca-api-secret-key", "APCA_API_SECRET_KEY")] {
        let value = config::variable(variable).and_then(|value| HeaderValue::try_from(value).ok());
        headers.insert(
            header,
            value.ok_or_else(|| {
                keys.error(
                    key::provider.name,
                    format!("alpaca needs the variable {variable}; a free paper-trading account has one"),
                )
            })?,
        );
    }
    let base = keys.get(key::base_url)?.unwrap_or_else(|| Alpaca::BASE_URL.parse().expect("a valid URL"));
    Ok(Alpaca { base, headers, feed: keys.get(key::feed)?.0 })
}

impl Bars {
    async fn update(&self, context: &Context, database: &mut Database) -> Result<(), StepError> {
        let job = BarsUpdate {
            provider: self.provider.clone(),
            symbols: self.symbols.clone(),
            table: self.table.clone(),
            start: self.start.unwrap_or(context.run_date() - DEFAULT_HISTORY),
            first_trades: self.first_trades(database).await,
            gap: self.gap,
            run_date: context.run_date(),
            reads_all_history: false,
        };
        let (stored, fetched) = job.run(context, database).await?;
        // A provider that is turning requests away gets no more of them, until the next attempt.
        if let Some(base) = &self.base_currency
            && !matches!(fetched, Err(StepError::Retryable(_)))
        {
            rates::update(context, database, &self.table, &*self.provider, base, self.gap).await?;
        }
        let fresh = freshness::judge(context, database, &self.table, &self.symbols, &stored).await;
        fetched.and(fresh)
    }

    /// Trades that cannot be read must not stop the bars. The `portfolio` step says what is wrong with them.
    async fn first_trades(&self, database: &mut Database) -> HashMap<String, NaiveDate> {
        let Some(table) = &self.trades else { return HashMap::new() };
        let mut first_dates = HashMap::new();
        for (symbol, trades) in owned::read_trades(database, table).await.unwrap_or_default() {
            if let Some(first) = trades.iter().flatten().map(|trade| trade.date).min() {
                first_dates.insert(symbol, first.max(EARLIEST_DATE));
            }
        }
        first_dates
    }
}

#[async_trait::async_trait]
impl Step for Bars {
    async fn run(&self, context: &Context) -> Result<(), StepError> {
        let mut database = context.database().await?;
        let result = self.update(context, &mut database).await;
        database.close().await;
        result
    }

    /// With the delay below, the last attempt comes 45 minutes after the first, which outlasts a block.
    fn default_retries(&self) -> u32 {
        4
    }

    fn default_retry_delay(&self) -> Duration {
        Duration::from_secs(180)
    }
}
