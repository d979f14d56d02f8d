//! `bars`: keeps a table of daily stock bars up to date.

use std::sync::Arc;
use std::time::Duration;

use chrono::{Months, NaiveDate};
use reqwest::header::{HeaderMap, HeaderValue};
use serde::Deserialize;
use url::Url;

use super::{Alpaca, BarsUpdate, Provider, StoredCounts, Yahoo};
use crate::base::{StepError, text};
use crate::config::{self, KeyError, Keys};
use crate::step::{Context, Step};

/// Enough for a 200-day average and a year's return.
const DEFAULT_HISTORY: Months = Months::new(24);

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ProviderName {
    #[default]
    Yahoo,
    Alpaca,
}

struct Bars {
    provider: Arc<dyn Provider>,
    symbols: Vec<String>,
    table: String,
    start: Option<NaiveDate>,
    gap: Duration,
}

pub fn build(keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
    let listed = keys.words("symbols")?.ok_or_else(|| keys.missing("symbols"))?;
    let mut symbols: Vec<String> =
        listed.iter().flat_map(|word| word.split_whitespace()).map(str::to_uppercase).collect();
    symbols.sort();
    symbols.dedup();
    if let Some(odd) = symbols.iter().find(|symbol| !symbol.contains(char::is_alphanumeric)) {
        return Err(keys.error("symbols", format!("`{odd}` is not a ticker; write them like \"AAPL, PETR4.SA\"")));
    }
    let (provider, usual_gap): (Arc<dyn Provider>, _) = match keys.optional("provider")?.unwrap_or_default() {
        ProviderName::Yahoo => {
            let user_agent = keys.text("user_agent")?.unwrap_or_else(|| Yahoo::USER_AGENT.to_owned());
            let user_agent = HeaderValue::try_from(user_agent)
                .map_err(|_| keys.error("user_agent", "cannot be a header; keep it to one line"))?;
            (Arc::new(Yahoo { base: base_url(keys, Yahoo::BASE_URL)?, user_agent }), Duration::from_millis(500))
        }
        // The free plan allows 200 calls a minute.
        ProviderName::Alpaca => (Arc::new(alpaca(keys)?), Duration::from_millis(330)),
    };
    let start = keys
        .text("start")?
        .map(|date| date.parse().map_err(|_| keys.error("start", "is not a date; write one like \"2020-01-31\"")));
    let table = keys.optional("into")?.unwrap_or_else(|| "bars".to_owned());
    Ok(Box::new(Bars {
        provider,
        symbols,
        table,
        start: start.transpose()?,
        gap: keys.rate("rate")?.unwrap_or(usual_gap),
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
                    "provider",
                    format!("alpaca needs the variable {variable}; a free paper-trading account has one"),
                )
            })?,
        );
    }
    Ok(Alpaca {
        base: base_url(keys, Alpaca::BASE_URL)?,
        headers,
        feed: keys.text("feed")?.unwrap_or_else(|| "sip".to_owned()),
    })
}

fn base_url(keys: &mut Keys, usual: &str) -> Result<Url, KeyError> {
    Ok(keys.url("base_url")?.unwrap_or_else(|| usual.parse().expect("a valid URL")))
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
        let (mut refreshed, mut blank) = (String::new(), String::new());
        let progress = |stored: &StoredCounts| {
            let changed =
                if stored.changed > 0 { format!(", {} changed", text::number(stored.changed)) } else { String::new() };
            context.set_rows(stored.rows);
            context.set_breakdown(format!("{} new{changed}", text::number(stored.new)));
            (refreshed, blank) = (stored.refreshed.join(", "), stored.blank.join(", "));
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
