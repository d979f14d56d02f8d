//! Reads a reply of Yahoo's v8 chart. Any cell may be null or junk, and that costs only the cell or its bar.

use std::collections::HashMap;

use chrono::{DateTime, Days, NaiveDate, TimeDelta, Timelike};
use serde::Deserialize;
use serde::de::{Deserializer, Visitor};

use crate::apps::equities::{Bar, EventKind, MarketEvent, Quotes, whole_currency};
use crate::base::clock::Timestamp;
use crate::base::zone::Zone;

/// How long after a session's stated end its bar is final. That end leaves out closing auctions, such as B3's.
const SETTLING: TimeDelta = TimeDelta::hours(1);

#[derive(Deserialize)]
struct YahooReply {
    chart: YahooChart,
}

#[derive(Deserialize)]
pub struct YahooChart {
    pub result: Option<Vec<Series>>,
    pub error: Option<YahooError>,
}

#[derive(Deserialize)]
pub struct YahooError {
    pub description: Option<String>,
}

#[derive(Deserialize)]
pub struct Series {
    meta: SeriesMeta,
    #[serde(default)]
    timestamp: Vec<i64>,
    events: Option<YahooEvents>,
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

#[derive(Default, Deserialize)]
#[serde(default)]
struct YahooEvents {
    dividends: HashMap<String, CorporateAction>,
    splits: HashMap<String, CorporateAction>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CorporateAction {
    date: Figure,
    amount: Figure,
    numerator: Figure,
    denominator: Figure,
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
    open: Vec<Figure>,
    high: Vec<Figure>,
    low: Vec<Figure>,
    close: Vec<Figure>,
    volume: Vec<Figure>,
    adjclose: Vec<Figure>,
}

/// A number, or nothing for a null or for text such as `"-Infinity"`.
#[derive(Clone, Copy, Default)]
struct Figure(Option<f64>);

impl<'de> Deserialize<'de> for Figure {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(None))
    }
}

impl Visitor<'_> for Figure {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a number")
    }

    fn visit_f64<E>(self, number: f64) -> Result<Self, E> {
        Ok(Self(Some(number)))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self, E> {
        Ok(Self(Some(number as f64)))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self, E> {
        Ok(Self(Some(number as f64)))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(text.parse().ok().filter(|number: &f64| number.is_finite())))
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(Self(None))
    }
}

pub fn parse(body: &[u8]) -> serde_json::Result<YahooChart> {
    let reply = serde_json::from_slice::<YahooReply>(body).or_else(|_| {
        // Without quotes these words are no JSON at all.
        let words = regex_lite::Regex::new(r"([\[,:]\s*)(-?Infinity|NaN)").expect("a valid pattern");
        serde_json::from_str(&words.replace_all(&String::from_utf8_lossy(body), "${1}null"))
    });
    reply.map(|reply| reply.chart)
}

impl Series {
    pub fn read(self, from: NaiveDate, now: Timestamp) -> Result<Quotes, String> {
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
        let adjusted = indicators.adjclose.first().map(|columns| &columns.adjclose);
        let adjusted = adjusted.filter(|column| !column.is_empty()).unwrap_or(&quote.close);
        let columns = [&quote.open, &quote.high, &quote.low, &quote.close, adjusted, &quote.volume];
        if columns.iter().any(|column| column.len() != timestamp.len()) {
            return Err("Yahoo sent columns of different lengths".to_owned());
        }

        let first_unfinished = meta.first_unfinished_date(zone, now);
        let (currency, divisor) = whole_currency(meta.currency.as_deref().unwrap_or_default());
        let price = Rounding::new(meta.price_hint.unwrap_or(2), divisor);
        let mut bars = Vec::<Bar>::with_capacity(timestamp.len());
        let mut unfinished = None;
        for (index, stamp) in timestamp.iter().enumerate() {
            let (Some(date), [open, high, low, Some(close), adj_close, Some(volume)]) =
                (date_of(*stamp, zone), columns.map(|column| column[index].0))
            else {
                continue;
            };
            let clean = |raw: Option<f64>| raw.map(|raw| price.clean(raw));
            let bar = Bar::new(date, [open, high, low].map(clean), price.clean(close), clean(adj_close), volume);
            if date >= first_unfinished {
                unfinished = Some(bar);
            } else if date >= from {
                // The last date can come twice, and the later row is the right one.
                bars.pop_if(|last| last.date == date);
                bars.push(bar);
            }
        }
        if !bars.is_sorted_by_key(|bar| bar.date) {
            return Err("Yahoo sent its bars out of order".to_owned());
        }
        let mut events = events.unwrap_or_default().read(zone, divisor);
        events.retain(|event| event.date >= from && is_in_force(event, bars.last(), unfinished.as_ref()));
        let currency = meta.currency.is_some().then(|| currency.to_owned());
        Ok(Quotes { bars, events, currency, is_quoted_in_minor_unit: divisor > 1.0 })
    }
}

impl YahooEvents {
    fn read(&self, zone: Zone, divisor: f64) -> Vec<MarketEvent> {
        let event = |action: &CorporateAction, kind, value: Option<f64>| {
            MarketEvent::new(date_of(action.date.0? as i64, zone)?, kind, value?)
        };
        let dividends = self
            .dividends
            .values()
            .filter_map(|paid| event(paid, EventKind::Dividend, paid.amount.0.map(|amount| amount / divisor)));
        let splits = self.splits.values().filter_map(|split| {
            event(split, EventKind::Split, split.numerator.0.zip(split.denominator.0).map(|(new, old)| new / old))
        });
        let mut events: Vec<MarketEvent> = dividends.chain(splits).collect();
        events.sort_by(|a, b| (a.date, a.kind).cmp(&(b.date, b.kind)).then(b.value.total_cmp(&a.value)));
        // A special dividend beside the regular one is added to it. Any other second event of a day is a repeat.
        events.dedup();
        events.dedup_by(|second, first| {
            let is_same_day = (first.date, first.kind) == (second.date, second.kind);
            if is_same_day && first.kind == EventKind::Dividend {
                first.value += second.value;
            }
            is_same_day
        });
        events
    }
}

/// Whether the finished bars are already in the terms of `event`. A split on a day that is still open counts if
/// they have been adjusted for it, which shows in the last of them being near that day's price.
fn is_in_force(event: &MarketEvent, last: Option<&Bar>, unfinished: Option<&Bar>) -> bool {
    match (last, unfinished) {
        (Some(last), _) if event.date <= last.date => true,
        (Some(last), Some(open_day)) if event.kind == EventKind::Split && event.date <= open_day.date => {
            !last.differs_by(open_day, event.value.max(1.0 / event.value).sqrt())
        }
        _ => false,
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
    /// 100 for a currency that is quoted in hundredths, and 1 for whole units.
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
