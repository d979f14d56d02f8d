//! Alpaca's Market Data v2: official, keyed, and for US stocks only.

use std::collections::{HashMap, HashSet};

use chrono::{NaiveDate, NaiveTime, TimeDelta};
use reqwest::header::HeaderMap;
use serde::Deserialize;
use url::Url;

use super::{Bar, EventKind, MAX_REPLY_BYTES, MarketEvent, Provider, ProviderError, Quotes, describe_body, endpoint};
use crate::base::clock::{self, Timestamp};
use crate::base::http::{self, Fetcher, Request};
use crate::base::zone::Zone;

/// When a day's bar is final, in New York: an hour after the close, as the free plan lags by 15 minutes.
const FINAL_AT: NaiveTime = NaiveTime::from_hms_opt(17, 0, 0).unwrap();

const CENT: f64 = 0.01;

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
        if rows.is_empty() {
            return Ok(Quotes::default());
        }
        // A request takes only one adjustment. The other two give `adj_close`, and show the dividends and splits.
        let closes = async |adjustment| -> Result<HashMap<Timestamp, f64>, ProviderError> {
            let rows = self.rows(fetcher, symbol, from, adjustment).await?;
            Ok(rows.into_iter().filter_map(|row| Some((row.t, row.c?))).collect())
        };
        let adjusted = closes("all").await?;
        let unadjusted = closes("raw").await?;
        let read = |row: &AlpacaBar| {
            let date = row.t.with_timezone(&new_york).date_naive();
            let bar = Bar::new(date, [row.o, row.h, row.l], row.c?, adjusted.get(&row.t).copied(), row.v?);
            Some((bar, unadjusted.get(&row.t).copied().unwrap_or(f64::NAN)))
        };
        let days: Vec<(Bar, f64)> = rows.iter().filter_map(read).filter(|(bar, _)| bar.date >= from).collect();
        Ok(Quotes {
            events: days.windows(2).flat_map(|pair| events_between(pair[0], pair[1])).flatten().collect(),
            bars: days.into_iter().map(|(bar, _)| bar).filter(|bar| bar.date <= last_finished).collect(),
            currency: Some("USD".to_owned()),
            is_quoted_in_minor_unit: false,
        })
    }

    async fn rates(&self, _: &Fetcher, _: &str, _: &str, _: NaiveDate) -> Result<Quotes, ProviderError> {
        Err(ProviderError::Symbol("Alpaca's stock data has no exchange rates".to_owned()))
    }
}

/// The dividend and the split that a change in the adjustments shows, between two bars with their unadjusted closes.
/// Adjusted prices are rounded, so a dividend is right to about a cent, and a split is taken to a simple fraction.
fn events_between((before, raw_before): (Bar, f64), (after, raw_after): (Bar, f64)) -> [Option<MarketEvent>; 2] {
    let later_share = after.adj_close / after.close;
    let paid = before.close - before.adj_close / later_share;
    let dividend = MarketEvent::new(after.date, EventKind::Dividend, (paid * 100.0).round() / 100.0);

    let ratio = (raw_before / before.close) / (raw_after / after.close);
    let factor = ratio.max(1.0 / ratio);
    let mut fractions = (1..=20).map(|parts| (factor * f64::from(parts)).round() / f64::from(parts));
    let factor = fractions.find(|simple| (simple / factor - 1.0).abs() < 0.005).unwrap_or(factor);
    let split = MarketEvent::new(after.date, EventKind::Split, if ratio > 1.0 { factor } else { 1.0 / factor });
    let rounding = CENT / before.close + CENT / after.close;
    [dividend.filter(|_| paid * later_share > 1.5 * CENT), split.filter(|_| factor > 1.015 + rounding)]
}
