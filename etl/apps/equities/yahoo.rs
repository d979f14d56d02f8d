//! Yahoo Finance's v8 chart: no key, worldwide, and unofficial.

use std::collections::HashMap;

use chrono::{DateTime, Days, NaiveDate, NaiveTime, TimeDelta, Timelike};
use reqwest::header::{HeaderValue, USER_AGENT};
use serde::Deserialize;
use url::Url;

use super::{Bar, MAX_REPLY_BYTES, Provider, ProviderError, Quotes, describe_body, endpoint};
use crate::base::clock::{self, Timestamp};
use crate::base::http::{self, FetchError, Fetcher, Request};
use crate::base::template::percent_encode;
use crate::base::zone::Zone;

/// How long after a session's stated end its bar is final. That end leaves out closing auctions, such as B3's.
const SETTLING: TimeDelta = TimeDelta::hours(1);
/// Currencies that are quoted in hundredths, and the whole unit that is stored instead.
const HUNDREDTHS: [(&str, &str); 3] = [("GBp", "GBP"), ("ZAc", "ZAR"), ("ILA", "ILS")];

pub struct Yahoo {
    pub base: Url,
    pub user_agent: HeaderValue,
}

#[derive(Deserialize)]
struct YahooReply {
    chart: YahooChart,
}

#[derive(Deserialize)]
struct YahooChart {
    result: Option<Vec<Series>>,
    error: Option<YahooError>,
}

#[derive(Deserialize)]
struct YahooError {
    description: Option<String>,
}

#[derive(Deserialize)]
struct Series {
    meta: SeriesMeta,
    #[serde(default)]
    timestamp: Vec<i64>,
    #[serde(default)]
    events: HashMap<String, HashMap<String, CorporateAction>>,
    indicators: Indicators,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SeriesMeta {
    currency: Option<String>,
    exchange_timezone_name: Option<String>,
    data_granularity: Option<String>,
    price_hint: Option<i32>,
    current_trading_period: Option<TradingPeriods>,
}

#[derive(Deserialize)]
struct TradingPeriods {
    regular: TradingSession,
}

#[derive(Deserialize)]
struct TradingSession {
    end: i64,
}

#[derive(Deserialize)]
struct CorporateAction {
    date: i64,
}

#[derive(Deserialize)]
struct Indicators {
    #[serde(default)]
    quote: Vec<QuoteColumns>,
    #[serde(default)]
    adjclose: Vec<QuoteColumns>,
}

/// They line up with `timestamp` by index, and any cell may be null.
#[derive(Default, Deserialize)]
#[serde(default)]
struct QuoteColumns {
    open: Vec<Option<f64>>,
    high: Vec<Option<f64>>,
    low: Vec<Option<f64>>,
    close: Vec<Option<f64>>,
    volume: Vec<Option<f64>>,
    adjclose: Vec<Option<f64>>,
}

impl Yahoo {
    pub const BASE_URL: &str = "https://query1.finance.yahoo.com";
    /// Yahoo often answers 429 to a client that does not look like a browser.
    pub const USER_AGENT: &str = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36";
}

#[async_trait::async_trait]
impl Provider for Yahoo {
    async fn quotes(&self, fetcher: &Fetcher, symbol: &str, from: NaiveDate) -> Result<Quotes, ProviderError> {
        let now = clock::now();
        let mut url = endpoint(&self.base, ["v8", "finance", "chart"]);
        url.set_path(&format!("{}/{}", url.path(), percent_encode(symbol)));
        // A day's margin each way covers every zone. `range=max` is not used, as it can give quarterly bars.
        let start = (from - Days::new(1)).and_time(NaiveTime::MIN).and_utc();
        let end = now + Days::new(1);
        url.set_query(Some(&format!(
            "interval=1d&period1={}&period2={}&events=div%2Csplits&includePrePost=false",
            start.timestamp(),
            end.timestamp()
        )));
        let mut request = Request::get(url);
        request.headers.insert(USER_AGENT, self.user_agent.clone());

        let response = fetcher.send(&request).await?;
        let status = response.status();
        if status.is_server_error() {
            return Err(ProviderError::Transient(FetchError::refused(response).await.cause));
        }
        let body = http::read_limited(response, MAX_REPLY_BYTES).await?;
        let chart = serde_json::from_slice::<YahooReply>(&body).map(|reply| reply.chart);
        match (status.as_u16(), chart) {
            (200, Ok(YahooChart { result: Some(mut series), .. })) if series.len() == 1 => {
                series.remove(0).read(from, now).map_err(ProviderError::Symbol)
            }
            (200 | 400 | 404, Ok(YahooChart { error: Some(error), .. })) => {
                match error.description.unwrap_or_default() {
                    // The window lies before the symbol was listed.
                    description if description.starts_with("Data doesn't exist") => Ok(Quotes::default()),
                    description => Err(ProviderError::Symbol(format!(
                        "Yahoo says {:?}",
                        crate::base::redact::excerpt(&description, 120)
                    ))),
                }
            }
            _ => Err(ProviderError::Blocked(format!(
                "Yahoo refused, with status {} and {}",
                status.as_u16(),
                describe_body(&body)
            ))),
        }
    }
}

impl Series {
    fn read(self, from: NaiveDate, now: Timestamp) -> Result<Quotes, String> {
        let Self { meta, timestamp, events, indicators } = self;
        if timestamp.is_empty() {
            return Ok(Quotes::default());
        }
        if meta.data_granularity.as_deref() != Some("1d") {
            return Err(format!(
                "Yahoo sent bars of {}, not of a day",
                meta.data_granularity.as_deref().unwrap_or("an unknown length")
            ));
        }
        let zone: Zone =
            meta.exchange_timezone_name.as_deref().and_then(Zone::named).ok_or("Yahoo named no time zone for it")?;
        let quote = indicators.quote.first().ok_or("Yahoo sent dates and no prices")?;
        let adjusted = indicators.adjclose.first().map_or(&quote.close, |columns| &columns.adjclose);
        let columns = [&quote.open, &quote.high, &quote.low, &quote.close, adjusted, &quote.volume];
        if columns.iter().any(|column| column.len() != timestamp.len()) {
            return Err("Yahoo sent columns of different lengths".to_owned());
        }

        let first_unfinished = meta.first_unfinished_date(zone, now);
        let hundredths = HUNDREDTHS.iter().find(|(part, _)| meta.currency.as_deref() == Some(part));
        let whole_currency = hundredths.map(|(_, whole)| whole.to_string());
        let divisor = if whole_currency.is_some() { 100.0 } else { 1.0 };
        let price = Rounding::new(meta.price_hint.unwrap_or(2), divisor);
        let mut bars = Vec::<Bar>::with_capacity(timestamp.len());
        for (index, stamp) in timestamp.iter().enumerate() {
            let (Some(date), [Some(open), Some(high), Some(low), Some(close), Some(adj_close), Some(volume)]) =
                (date_of(*stamp, zone), columns.map(|column| column[index]))
            else {
                continue;
            };
            if (from..first_unfinished).contains(&date) {
                // The last date can come twice, and the later row is the right one.
                bars.pop_if(|last| last.date == date);
                let [open, high, low, close, adj_close] =
                    [open, high, low, close, adj_close].map(|raw| price.clean(raw));
                bars.push(Bar { date, open, high, low, close, adj_close, volume: volume as i64 });
            }
        }
        if !bars.is_sorted_by_key(|bar| bar.date) {
            return Err("Yahoo sent its bars out of order".to_owned());
        }
        let last_event = events.values().flat_map(HashMap::values).filter_map(|event| date_of(event.date, zone)).max();
        Ok(Quotes { bars, currency: whole_currency.or(meta.currency), last_event })
    }
}

impl SeriesMeta {
    /// The first date whose bar may still change. While a session is open, Yahoo includes its bar,
    /// unflagged, with the latest price as its close.
    fn first_unfinished_date(&self, zone: Zone, now: Timestamp) -> NaiveDate {
        let today = now.with_timezone(&zone).date_naive();
        let periods = self.current_trading_period.as_ref();
        let Some(end) = periods.and_then(|periods| DateTime::from_timestamp(periods.regular.end, 0)) else {
            return today;
        };
        // A session that ends at midnight belongs to the day before.
        let session_date = (end - TimeDelta::seconds(1)).with_timezone(&zone).date_naive();
        if now < end + SETTLING {
            session_date.min(today + Days::new(1))
        } else {
            today.max(session_date + Days::new(1))
        }
    }
}

/// The exchange's date for a timestamp. Some Brazilian bars are stamped 22:00 or 23:00 of the day before.
fn date_of(stamp: i64, zone: Zone) -> Option<NaiveDate> {
    let local = DateTime::from_timestamp(stamp, 0)?.with_timezone(&zone).naive_local();
    let is_early = local.hour() >= 22 && (local.minute(), local.second()) == (0, 0);
    if is_early { local.date().succ_opt() } else { Some(local.date()) }
}

/// Takes the single-precision noise off a price.
struct Rounding {
    scale: f64,
    /// 100 for a currency that is quoted in hundredths, and else 1.
    divisor: f64,
}

impl Rounding {
    fn new(decimals: i32, divisor: f64) -> Self {
        Self { scale: 10f64.powi(decimals.clamp(0, 12)), divisor }
    }

    /// Rounds to the fewest decimals, from the hinted number up, that lose only noise. An adjusted
    /// price really has more decimals than the hint says.
    fn clean(&self, raw: f64) -> f64 {
        let noise = raw.abs() * f64::from(f32::EPSILON);
        let mut scales = std::iter::successors(Some(self.scale), |scale| Some(scale * 10.0)).take(12);
        let scale = scales.find(|scale| ((raw * scale).round() / scale - raw).abs() <= noise);
        scale.map_or(raw / self.divisor, |scale| (raw * scale).round() / (scale * self.divisor))
    }
}
