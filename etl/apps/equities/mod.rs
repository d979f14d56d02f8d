//! Daily stock bars from a provider, kept up to date in a table.

mod alpaca;
pub mod step;
mod store;
mod template;
mod update;
mod yahoo;

use chrono::NaiveDate;
use url::Url;

pub use alpaca::Alpaca;
pub use store::StoredCounts;
pub use template::TEMPLATE;
pub use update::BarsUpdate;
pub use yahoo::Yahoo;

use crate::base::http::{FetchError, Fetcher};

/// A century of daily bars is about 4 MiB.
const MAX_REPLY_BYTES: usize = 32 << 20;

/// One finished day. Prices and volume are adjusted for splits, and `adj_close` for dividends too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bar {
    /// The exchange's date.
    pub date: NaiveDate,
    pub open: f64,
    pub high: f64,
    pub low: f64,
    pub close: f64,
    pub adj_close: f64,
    pub volume: i64,
}

#[derive(Default)]
pub struct Quotes {
    /// Oldest first, one for each date.
    pub bars: Vec<Bar>,
    pub currency: Option<String>,
    /// The date of the latest split or dividend, where the provider says.
    pub last_event: Option<NaiveDate>,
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
