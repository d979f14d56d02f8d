//! Alpaca's Market Data v2: official, keyed, and for US stocks only.

use std::collections::{HashMap, HashSet};

use chrono::{NaiveDate, NaiveTime, TimeDelta};
use reqwest::header::HeaderMap;
use serde::Deserialize;
use url::Url;

use super::{Bar, MAX_REPLY_BYTES, Provider, ProviderError, Quotes, describe_body, endpoint};
use crate::base::clock::{self, Timestamp};
use crate::base::http::{self, Fetcher, Request};
use crate::base::zone::Zone;

/// When a day's bar is final, in New York: an hour after the close, as the free plan lags by 15 minutes.
const FINAL_AT: NaiveTime = NaiveTime::from_hms_opt(17, 0, 0).unwrap();

pub struct Alpaca {
    pub base: Url,
    /// The key's id and secret.
    pub headers: HeaderMap,
    pub feed: String,
}

#[derive(Deserialize)]
struct BarsPage {
    /// Must be there, though it may be null: without it the reply is not a page.
    #[serde(deserialize_with = "Option::deserialize")]
    bars: Option<HashMap<String, Vec<AlpacaBar>>>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
struct AlpacaBar {
    t: Timestamp,
    o: Option<f64>,
    h: Option<f64>,
    l: Option<f64>,
    c: Option<f64>,
    v: Option<f64>,
}

impl Alpaca {
    pub const BASE_URL: &str = "https://data.alpaca.markets";

    async fn rows(
        &self,
        fetcher: &Fetcher,
        symbol: &str,
        from: NaiveDate,
        adjustment: &str,
    ) -> Result<Vec<AlpacaBar>, ProviderError> {
        let mut rows = Vec::new();
        let mut seen_tokens = HashSet::new();
        let mut token: Option<String> = None;
        loop {
            let mut url = endpoint(&self.base, ["v2", "stocks", "bars"]);
            // `end` is left out, because the free plan refuses today's date there.
            let query = [
                ("symbols", symbol),
                ("timeframe", "1Day"),
                ("start", &from.to_string()),
                ("limit", "10000"),
                ("adjustment", adjustment),
                ("feed", &self.feed),
            ];
            url.query_pairs_mut().extend_pairs(query).extend_pairs(token.iter().map(|token| ("page_token", token)));
            let response = fetcher.send(&Request { headers: self.headers.clone(), ..Request::get(url) }).await?;
            let status = response.status().as_u16();
            let body = http::read_limited(response, MAX_REPLY_BYTES).await?;
            let page = match serde_json::from_slice::<BarsPage>(&body) {
                Ok(page) if status == 200 => page,
                _ => return Err(refusal(status, &body)),
            };
            rows.extend(page.bars.into_iter().flat_map(HashMap::into_values).flatten());
            // A short page is not the end; only a missing token is.
            token = page.next_page_token.filter(|token| !token.is_empty());
            match &token {
                None => return Ok(rows),
                Some(token) if !seen_tokens.insert(token.clone()) || seen_tokens.len() > 10_000 => {
                    return Err(ProviderError::Transient("Alpaca's pages never end".into()));
                }
                Some(_) => {}
            }
        }
    }
}

fn refusal(status: u16, body: &[u8]) -> ProviderError {
    let reply: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    let message = reply["message"].as_str().map_or(body, str::as_bytes);
    let cause = format!("Alpaca answered {status} with {}", describe_body(message));
    match status {
        400 | 422 => ProviderError::Symbol(cause),
        401 | 403 => ProviderError::Settings(format!("{cause}; check APCA_API_KEY_ID, APCA_API_SECRET_KEY and `feed`")),
        500.. => ProviderError::Transient(cause),
        _ => ProviderError::Blocked(cause),
    }
}

#[async_trait::async_trait]
impl Provider for Alpaca {
    async fn quotes(&self, fetcher: &Fetcher, symbol: &str, from: NaiveDate) -> Result<Quotes, ProviderError> {
        let new_york = Zone::parse("America/New_York").map_err(ProviderError::Settings)?;
        let now = clock::now().with_timezone(&new_york).naive_local();
        let last_finished = now.date() - TimeDelta::days(i64::from(now.time() < FINAL_AT));
        let rows = self.rows(fetcher, symbol, from, "split").await?;
        // `adj_close` is adjusted for dividends too, and a request takes only one adjustment.
        let adjusted = if rows.is_empty() { Vec::new() } else { self.rows(fetcher, symbol, from, "all").await? };
        let adjusted: HashMap<Timestamp, Option<f64>> = adjusted.into_iter().map(|row| (row.t, row.c)).collect();
        let bars = rows.iter().filter_map(|row| {
            let date = row.t.with_timezone(&new_york).date_naive();
            if !(from..=last_finished).contains(&date) {
                return None;
            }
            Some(Bar {
                date,
                open: row.o?,
                high: row.h?,
                low: row.l?,
                close: row.c?,
                adj_close: (*adjusted.get(&row.t)?)?,
                volume: row.v?.round() as i64,
            })
        });
        Ok(Quotes { bars: bars.collect(), currency: Some("USD".to_owned()), last_event: None })
    }
}
