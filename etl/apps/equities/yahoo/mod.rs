//! Asks Yahoo Finance's v8 chart: no key, worldwide, and unofficial. It tells a refusal from a bad symbol, as
//! the first stops the run and the second must not.

mod reply;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use chrono::{Days, NaiveDate, NaiveTime};
use reqwest::header::{HeaderValue, USER_AGENT};
use url::Url;

use self::reply::YahooChart;
use super::{MAX_REPLY_BYTES, Provider, ProviderError, Quotes, describe_body, endpoint};
use crate::base::http::{self, FetchError, Fetcher, Request};
use crate::base::template::percent_encode;
use crate::base::{clock, redact};

const HOSTS: [&str; 2] = ["https://query1.finance.yahoo.com", "https://query2.finance.yahoo.com"];
/// Yahoo often answers 429 to a client that does not look like a browser, and at times to one that does.
const USER_AGENTS: [&str; 2] = [
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
    "Mozilla/5.0",
];

pub struct Yahoo {
    /// Each host with each user agent, in the order in which they are tried.
    routes: Vec<(Url, HeaderValue)>,
    /// The first of them that has not been refused in this attempt.
    current: AtomicUsize,
}

impl Yahoo {
    /// A host or an agent that the user has set is the only one that is used.
    pub fn new(base: Option<Url>, user_agent: Option<HeaderValue>) -> Self {
        let hosts =
            base.map_or_else(|| HOSTS.map(|host| host.parse().expect("a valid URL")).to_vec(), |base| vec![base]);
        let agents = user_agent.map_or_else(|| USER_AGENTS.map(HeaderValue::from_static).to_vec(), |agent| vec![agent]);
        let routes = hosts.iter().flat_map(|host| agents.iter().map(|agent| (host.clone(), agent.clone()))).collect();
        Self { routes, current: AtomicUsize::new(0) }
    }

    /// The status and body of the first route that is not turned away, or else of the last.
    async fn ask(&self, fetcher: &Fetcher, symbol: &str, query: &str) -> Result<(u16, Vec<u8>), ProviderError> {
        loop {
            let place = self.current.load(Relaxed);
            let (host, user_agent) = &self.routes[place];
            let mut url = endpoint(host, ["v8", "finance", "chart"]);
            url.set_path(&format!("{}/{}", url.path(), percent_encode(symbol)));
            url.set_query(Some(query));
            let mut request = Request::get(url);
            request.headers.insert(USER_AGENT, user_agent.clone());

            let response = fetcher.send(&request).await?;
            if response.status().is_server_error() {
                return Err(ProviderError::Transient(FetchError::refused(response).await.cause));
            }
            let status = response.status().as_u16();
            let body = http::read_limited(response, MAX_REPLY_BYTES).await?;
            if !is_turned_away(status, &body) || place + 1 == self.routes.len() {
                return Ok((status, body));
            }
            self.current.fetch_max(place + 1, Relaxed);
        }
    }
}

fn is_turned_away(status: u16, body: &[u8]) -> bool {
    matches!(status, 403 | 429) || body.trim_ascii().ends_with(b"Too Many Requests")
}

#[async_trait::async_trait]
impl Provider for Yahoo {
    async fn quotes(&self, fetcher: &Fetcher, symbol: &str, from: NaiveDate) -> Result<Quotes, ProviderError> {
        let now = clock::now();
        // A day's margin each way covers every zone. `range=max` is not used, as it can give quarterly bars.
        let start = (from - Days::new(1)).and_time(NaiveTime::MIN).and_utc().timestamp();
        let end = (now + Days::new(1)).timestamp();
        let query = format!("interval=1d&period1={start}&period2={end}&events=div%2Csplits&includePrePost=false");
        let (status, body) = self.ask(fetcher, symbol, &query).await?;
        match (status, reply::parse(&body)) {
            (200, Ok(YahooChart { result: Some(mut series), .. })) if series.len() == 1 => {
                series.remove(0).read(from, now).map_err(ProviderError::Symbol)
            }
            (200 | 400 | 404, Ok(YahooChart { error: Some(error), .. })) => {
                match error.description.unwrap_or_default() {
                    // The window lies before the symbol was listed.
                    description if description.starts_with("Data doesn't exist") => Ok(Quotes::default()),
                    description => {
                        Err(ProviderError::Symbol(format!("Yahoo says {:?}", redact::excerpt(&description, 120))))
                    }
                }
            }
            // Yahoo did answer with a chart, so the other symbols may be fine.
            (200, Err(error)) if String::from_utf8_lossy(&body[..body.len().min(32)]).contains("\"chart\"") => {
                let cause = format!("Yahoo's reply cannot be read: {}", redact::excerpt(&error.to_string(), 120));
                Err(if error.is_eof() { ProviderError::Transient(cause) } else { ProviderError::Symbol(cause) })
            }
            _ => {
                let remedy = if is_turned_away(status, &body) { "; if it lasts, try another `user_agent`" } else { "" };
                Err(ProviderError::Blocked(format!(
                    "Yahoo refused, with status {status} and {}{remedy}",
                    describe_body(&body)
                )))
            }
        }
    }

    async fn rates(
        &self,
        fetcher: &Fetcher,
        currency: &str,
        base: &str,
        from: NaiveDate,
    ) -> Result<Quotes, ProviderError> {
        self.quotes(fetcher, &format!("{currency}{base}=X"), from).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_other_host_and_agent_are_tried_only_where_the_user_has_set_none() {
        let routes = |base: Option<&str>, agent: Option<&'static str>| -> Vec<String> {
            let yahoo = Yahoo::new(base.map(|url| url.parse().unwrap()), agent.map(HeaderValue::from_static));
            let spell =
                |(host, agent): &(Url, HeaderValue)| format!("{} {}", &host.as_str()[8..14], agent == USER_AGENTS[0]);
            yahoo.routes.iter().map(spell).collect()
        };
        assert_eq!(routes(None, None), ["query1 true", "query1 false", "query2 true", "query2 false"]);
        assert_eq!(routes(Some("https://mirror.invalid"), None), ["mirror true", "mirror false"]);
        assert_eq!(routes(None, Some("mine")), ["query1 false", "query2 false"]);
    }
}
