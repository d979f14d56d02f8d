//! `bars`: keeps a table of daily stock bars up to date.

use std::sync::Arc;
use std::time::Duration;

use chrono::{Months, NaiveDate};
use reqwest::header::{HeaderMap, HeaderValue};
use serde::Deserialize;
use url::Url;

use super::{Alpaca, BarsUpdate, Provider, StoredCounts, Yahoo};
use crate::base::{StepError, text};
use crate::config::values::{EnvText, Rate, Words};
use crate::config::{self, KeyError, Keys, choice_type, declare_keys};
use crate::data::TableName;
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
        /// A cap on requests, such as 5/s or 100/10m
        rate: Option<Rate>;
        /// Default: the provider's
        base_url: Option<Url>;
        /// Yahoo only
        user_agent: EnvText = Yahoo::USER_AGENT;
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
            let user_agent = keys.get(key::user_agent)?.0;
            let user_agent = HeaderValue::try_from(user_agent)
                .map_err(|_| keys.error(key::user_agent.name, "cannot be a header; keep it to one line"))?;
            (Arc::new(Yahoo { base: base_url(keys, Yahoo::BASE_URL)?, user_agent }), Duration::from_millis(500))
        }
        // The free plan allows 200 calls a minute.
        ProviderName::Alpaca => (Arc::new(alpaca(keys)?), Duration::from_millis(330)),
    };
    let start = keys.get(key::start)?.map(|date| {
        date.0.parse().map_err(|_| keys.error(key::start.name, "is not a date; write one like \"2020-01-31\""))
    });
    let table = TableName::parse(&keys.get(key::into)?);
    Ok(Box::new(Bars {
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
    Ok(Alpaca { base: base_url(keys, Alpaca::BASE_URL)?, headers, feed: keys.get(key::feed)?.0 })
}

fn base_url(keys: &mut Keys, usual: &str) -> Result<Url, KeyError> {
    Ok(keys.get(key::base_url)?.unwrap_or_else(|| usual.parse().expect("a valid URL")))
}

#[async_trait::async_trait]
impl Step for Bars {
    async fn run(&self, context: &Context) -> Result<(), StepError> {
        let start = self.start.unwrap_or(context.run_date() - DEFAULT_HISTORY);
        let job = BarsUpdate {
            provider: self.provider.clone(),
            symbols: self.symbols.clone(),
            table: self.table.clone(),
            start,
            gap: self.gap,
        };
        let mut refreshed = String::new();
        let mut blank = String::new();
        let progress = |stored: &StoredCounts| {
            let changed =
                if stored.changed > 0 { format!(", {} changed", text::number(stored.changed)) } else { String::new() };
            context.set_rows(stored.rows);
            context.set_breakdown(format!("{} new{changed}", text::number(stored.new)));
            refreshed = stored.refreshed.join(", ");
            blank = stored.blank.join(", ");
        };
        let mut database = context.database().await?;
        let result = job.run(&mut database, context.receipt(), context.previous_date(), progress).await;
        database.close().await;
        if !blank.is_empty() {
            context.warn(format!("the provider gave no bars at all, not even old ones, for {blank}"));
        }
        if !refreshed.is_empty() {
            context.note(format!("history read again: {refreshed}"));
        }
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
