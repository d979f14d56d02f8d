//! Makes a request as a guest should: at a capped rate, waiting when told to, and with its
//! credentials shown to their own origin only.

use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap, LOCATION, RETRY_AFTER};
use reqwest::{Client, Method, Response, StatusCode};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use url::{Origin, Url};

use super::{MAX_REDIRECTS, describe};
use crate::base::{clock, redact, text};

/// A blip is ridden out here, as a new attempt at the step would fetch every page again.
const QUICK_RETRIES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
const MAX_WAITS: usize = 10;
const LONGEST_WAIT: Duration = Duration::from_secs(20 * 60);

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    /// The only origin that is sent `headers` and `body`, either of which may hold a secret.
    pub trusted: Origin,
    pub headers: HeaderMap,
    /// With its media type.
    pub body: Option<(&'static str, String)>,
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct FetchError {
    pub cause: String,
    /// Whether a later attempt may succeed.
    pub transient: bool,
}

pub struct Fetcher {
    client: Client,
    gap: Duration,
    next_turn: Mutex<Instant>,
}

impl Request {
    pub fn get(url: Url) -> Self {
        Self { method: Method::GET, trusted: url.origin(), url, headers: HeaderMap::new(), body: None }
    }
}

impl FetchError {
    /// For a request that broke off, also in the middle of its reply.
    pub fn broken(url: &Url, error: reqwest::Error) -> Self {
        Self { transient: !error.is_builder(), cause: format!("{}: {}", label(url), describe(error)) }
    }

    /// For a reply whose status is not the wanted one. It quotes the start of the body.
    pub async fn refused(mut response: Response) -> Self {
        const QUOTED_BYTES: usize = 300;
        let mut body = Vec::new();
        while body.len() < QUOTED_BYTES + redact::LOOKAHEAD_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend(chunk);
        }
        let text = redact::scrub_start(&String::from_utf8_lossy(&body), QUOTED_BYTES)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        let says = if text.is_empty() || text.starts_with('<') { String::new() } else { format!(": {text}") };
        let status = response.status();
        Self { cause: format!("{} answered {status}{says}", label(response.url())), transient: may_pass(status) }
    }
}

impl Fetcher {
    /// Requests start at least `gap` apart, and fail after `silence` with no byte.
    pub fn new(gap: Duration, silence: Duration) -> Result<Self, FetchError> {
        let client = super::builder().redirect(reqwest::redirect::Policy::none()).read_timeout(silence).build();
        let client = client.map_err(|error| FetchError { cause: describe(error), transient: false })?;
        Ok(Self { client, gap, next_turn: Mutex::new(Instant::now()) })
    }

    /// The final reply, whatever its status.
    pub async fn send(&self, request: &Request) -> Result<Response, FetchError> {
        let (mut retries, mut waits) = (QUICK_RETRIES.into_iter(), 0..MAX_WAITS);
        loop {
            let reply = self.follow(request.clone()).await;
            let asked = reply.as_ref().ok().filter(|response| may_pass(response.status())).and_then(retry_after);
            let pause = match (&reply, asked) {
                (_, Some(wait)) if wait > LONGEST_WAIT => {
                    let cause = format!(
                        "{} asks for a pause of {}, which is too long to wait",
                        label(&request.url),
                        text::duration(wait)
                    );
                    return Err(FetchError { cause, transient: false });
                }
                (_, Some(wait)) => waits.next().map(|_| wait),
                // Asking again at once is what a rate limit forbids.
                (Ok(response), None) => retries.next().filter(|_| response.status().is_server_error()),
                (Err(error), None) => retries.next().filter(|_| error.transient),
            };
            let Some(pause) = pause else { return reply };
            let cause = reply.map_or_else(
                |error| error.cause,
                |response| format!("{} answered {}", label(response.url()), response.status()),
            );
            tracing::info!("{cause}; asking again in {}", text::duration(pause));
            // Requests that go side by side wait too.
            let mut next_turn = self.next_turn.lock().await;
            *next_turn = (*next_turn).max(Instant::now() + pause);
            drop(next_turn);
            sleep(pause).await;
        }
    }

    async fn follow(&self, mut request: Request) -> Result<Response, FetchError> {
        let refuse = |cause| Err(FetchError { cause, transient: false });
        for _ in 0..=MAX_REDIRECTS {
            let mut builder = self.client.request(request.method.clone(), request.url.clone());
            if request.url.origin() == request.trusted {
                if let Some((media_type, body)) = &request.body {
                    builder = builder.header(CONTENT_TYPE, *media_type).body(body.clone());
                }
                builder = builder.headers(request.headers.clone());
            } else if request.body.is_some() {
                return refuse(format!(
                    "the request leads on to {}, and its body is not sent to another origin",
                    label(&request.url)
                ));
            }
            self.take_turn().await;
            let response = builder.send().await.map_err(|error| FetchError::broken(&request.url, error))?;
            let location = response
                .headers()
                .get(LOCATION)
                .and_then(|value| request.url.join(str::from_utf8(value.as_bytes()).ok()?).ok());
            let Some(location) = location.filter(|_| response.status().is_redirection()) else { return Ok(response) };
            if !matches!(response.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT) {
                (request.method, request.body) = (Method::GET, None);
            }
            request.url = location;
        }
        refuse(format!("{} is still redirecting after {MAX_REDIRECTS} redirects", label(&request.url)))
    }

    async fn take_turn(&self) {
        let mut next_turn = self.next_turn.lock().await;
        // Even a timer that is due costs a tick.
        if *next_turn > Instant::now() {
            sleep_until(*next_turn).await;
        }
        *next_turn = Instant::now() + self.gap;
    }
}

/// A URL for a message: without its query and credentials, where secrets live.
pub fn label(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

fn may_pass(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
}

/// `Retry-After` is a number of seconds or a date.
fn retry_after(response: &Response) -> Option<Duration> {
    let value = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until = |date: chrono::DateTime<_>| clock::between(clock::now(), date.to_utc());
    value
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .or_else(|| chrono::DateTime::parse_from_rfc2822(value).ok().map(until))
}
