//! The equity tracker: daily bars from a provider, checked and kept up to date, and a portfolio valued with them.
//!
//! `update` fetches from a provider, passes each series through `check`, and hands it to `store`.
//! `portfolio` reads what is stored. This file has the types that they share.

mod alpaca;
mod carry;
mod check;
mod freshness;
mod import;
mod portfolio;
mod rates;
mod remarks;
mod rotation;
mod step;
mod store;
mod tables;
mod template;
mod update;
mod yahoo;

use chrono::NaiveDate;
use url::Url;

pub use import::KIND as IMPORT_KIND;
pub use portfolio::step::KIND as PORTFOLIO_KIND;
pub use step::KIND as BARS_KIND;
pub use template::templates;

use crate::base::http::{FetchError, Fetcher};

/// A century of daily bars is about 4 MiB.
const MAX_REPLY_BYTES: usize = 32 << 20;
/// No history goes back further.
const EARLIEST_DATE: NaiveDate = NaiveDate::from_ymd_opt(1900, 1, 1).unwrap();
/// The minor units that shares are quoted in, the whole unit that is stored instead, and how many make one.
const MINOR_UNITS: [(&str, &str, f64); 7] = [
    ("GBp", "GBP", 100.0),
    ("GBX", "GBP", 100.0),
    ("ZAc", "ZAR", 100.0),
    ("ZAC", "ZAR", 100.0),
    ("ILA", "ILS", 100.0),
    ("USX", "USD", 100.0),
    ("KWF", "KWD", 1000.0),
];

/// The currency in which prices quoted in `quoted` are stored, and what they are divided by.
fn whole_currency(quoted: &str) -> (&str, f64) {
    MINOR_UNITS.iter().find(|(minor, ..)| *minor == quoted).map_or((quoted, 1.0), |&(_, whole, parts)| (whole, parts))
}

/// Whether shares in this currency are commonly quoted in its hundredths, so that the two get mixed up.
fn has_minor_unit(currency: &str) -> bool {
    matches!(currency, "GBP" | "ZAR" | "ILS")
}

/// One finished day. Prices and volume are adjusted for splits, and `adj_close` for dividends too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bar {
    /// The exchange's date.
    pub date: NaiveDate,
    pub open: Option<f64>,
    pub high: Option<f64>,
    pub low: Option<f64>,
    pub close: f64,
    /// NaN if the provider gave none, until the check fills it in.
    pub adj_close: f64,
    pub volume: i64,
    /// The provider's own close, where the check has mended it.
    pub provider_close: Option<f64>,
    pub doubt: Option<Doubt>,
}

impl Bar {
    /// A bar as a provider gives it.
    fn new(
        date: NaiveDate,
        [open, high, low]: [Option<f64>; 3],
        close: f64,
        adjusted: Option<f64>,
        volume: f64,
    ) -> Self {
        let adj_close = adjusted.unwrap_or(f64::NAN);
        Self {
            date,
            open,
            high,
            low,
            close,
            adj_close,
            volume: volume.round() as i64,
            provider_close: None,
            doubt: None,
        }
    }

    /// Whether either close is more than `factor` times the other.
    fn differs_by(&self, other: &Self, factor: f64) -> bool {
        self.close > other.close * factor || other.close > self.close * factor
    }
}

/// Why no figure may use a bar.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// It is too far from its neighbours.
    Jump,
    /// Its close is too far outside its own range.
    Range,
}

impl Doubt {
    fn name(self) -> &'static str {
        match self {
            Self::Jump => "jump",
            Self::Range => "range",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EventKind {
    Dividend,
    Split,
}

impl EventKind {
    fn name(self) -> &'static str {
        match self {
            Self::Dividend => "dividend",
            Self::Split => "split",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MarketEvent {
    /// The first day on which the share traded without the dividend, or as the new shares.
    pub date: NaiveDate,
    pub kind: EventKind,
    /// What one of today's shares was paid, or how many new shares an old one became.
    pub value: f64,
}

impl MarketEvent {
    /// `None` for a value that no event can have, such as the 0 that stands for none.
    fn new(date: NaiveDate, kind: EventKind, value: f64) -> Option<Self> {
        (value.is_finite() && value > 0.0).then_some(Self { date, kind, value })
    }

    /// A split as people write it, such as `4:1` or `1:10`.
    fn ratio(&self) -> String {
        let rounded = |factor: f64| (factor * 1e3).round() / 1e3;
        if self.value >= 1.0 {
            format!("{}:1", rounded(self.value))
        } else {
            format!("1:{}", rounded(1.0 / self.value))
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Quotes {
    /// Oldest first, one for each date.
    pub bars: Vec<Bar>,
    /// In order of date and kind.
    pub events: Vec<MarketEvent>,
    pub currency: Option<String>,
    /// The provider stated its prices in pence or the like, though here they are in whole units.
    pub is_quoted_in_minor_unit: bool,
}

pub enum ProviderError {
    /// This symbol is wrong; others may be fine.
    Symbol(String),
    /// This request failed, and a later one may not.
    Transient(String),
    /// The provider is turning every request away for now.
    Blocked(String),
    /// Nothing will work until the settings change.
    Settings(String),
}

impl From<FetchError> for ProviderError {
    fn from(error: FetchError) -> Self {
        // The host cannot be reached. `Blocked` stops the run, where each other symbol would time out in turn.
        Self::Blocked(error.cause)
    }
}

impl ProviderError {
    fn cause(&self) -> &str {
        let (Self::Symbol(cause) | Self::Transient(cause) | Self::Blocked(cause) | Self::Settings(cause)) = self;
        cause
    }
}

#[async_trait::async_trait]
pub trait Provider: Send + Sync {
    /// The finished bars from `from` on. Having none is `Ok`; a refusal must never look like that.
    async fn quotes(&self, fetcher: &Fetcher, symbol: &str, from: NaiveDate) -> Result<Quotes, ProviderError>;

    /// The same for the price of one unit of `currency` in `base`.
    async fn rates(
        &self,
        fetcher: &Fetcher,
        currency: &str,
        base: &str,
        from: NaiveDate,
    ) -> Result<Quotes, ProviderError>;
}

fn endpoint<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

/// A few words on an unexpected reply, for an error message.
fn describe_body(body: &[u8]) -> String {
    match String::from_utf8_lossy(&body[..body.len().min(8192)]).trim() {
        "" => "an empty reply".to_owned(),
        text if text.starts_with('<') => "a web page".to_owned(),
        text => format!("{:?}", crate::base::redact::excerpt(text, 120)),
    }
}
