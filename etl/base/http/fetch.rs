//! Sends requests with a rate limit, retries and `Retry-After`. It follows redirects itself, so
//! that credentials go to their own origin only.

use std::time::Duration;

use reqwest::header::{ACCEPT_ENCODING, CONTENT_TYPE, HeaderMap, LOCATION, RETRY_AFTER};
use reqwest::{Client, Method, Response, StatusCode};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use url::{Origin, Url};

use super::{MAX_REDIRECTS, describe};
use crate::base::{clock, text};

/// The pauses before a request is retried here. Failing the step instead would fetch every page again.
const QUICK_RETRIES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
/// How many times one request obeys `Retry-After`.
const MAX_WAITS: usize = 10;
const LONGEST_WAIT: Duration = Duration::from_secs(20 * 60);

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    /// The only origin that is sent `headers` and `body`, either of which may hold a secret.
    pub trusted: Origin,
    pub headers: HeaderMap,
    /// The media type, and the content.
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
    min_interval: Duration,
    /// The earliest time at which the next request may start.
    next_start: Mutex<Instant>,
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
}

impl Fetcher {
    /// Requests start at least `min_interval` apart, and fail after `read_timeout` with no byte.
    pub fn new(min_interval: Duration, read_timeout: Duration) -> Result<Self, FetchError> {
        // `ReplyBody` unpacks gzip instead of reqwest.
        let builder = super::builder().no_gzip().redirect(reqwest::redirect::Policy::none());
        let client = builder
            .read_timeout(read_timeout)
            .build()
            .map_err(|error| FetchError { cause: describe(error), transient: false })?;
        Ok(Self { client, min_interval, next_start: Mutex::new(Instant::now()) })
    }

    /// The final reply, whatever its status. Its body may be packed, so read it through `ReplyBody` or `read_limited`.
    pub async fn send(&self, request: &Request) -> Result<Response, FetchError> {
        let mut retries = QUICK_RETRIES.into_iter();
        let mut waits = 0;
        loop {
            let reply = self.follow_redirects(request.clone()).await;
            let asked = reply.as_ref().ok().and_then(requested_pause);
            let pause = match (&reply, asked) {
                (_, Some(wait)) if wait > LONGEST_WAIT => {
                    let cause = format!(
                        "{} asks for a pause of {}, which is too long to wait",
                        label(&request.url),
                        text::duration(wait)
                    );
                    return Err(FetchError { cause, transient: false });
                }
                (_, Some(wait)) if waits < MAX_WAITS => {
                    waits += 1;
                    Some(wait)
                }
                // A 429 with no `Retry-After` is not retried here: a quick retry would only hit the limit again.
                (Ok(response), None) if response.status().is_server_error() => retries.next(),
                (Err(error), None) if error.transient => retries.next(),
                _ => None,
            };
            let Some(pause) = pause else { return reply };
            let cause = reply.map_or_else(
                |error| error.cause,
                |response| format!("{} answered {}", label(response.url()), response.status()),
            );
            tracing::info!("{cause}; asking again in {}", text::duration(pause));
            // The pause also holds back the other requests that share this fetcher.
            let mut next_start = self.next_start.lock().await;
            *next_start = (*next_start).max(Instant::now() + pause);
            drop(next_start);
            sleep(pause).await;
        }
    }

    async fn follow_redirects(&self, mut request: Request) -> Result<Response, FetchError> {
        let refuse = |cause| Err(FetchError { cause, transient: false });
        for _ in 0..=MAX_REDIRECTS {
            let mut builder = self.client.request(request.method.clone(), request.url.clone());
            builder = builder.header(ACCEPT_ENCODING, "gzip");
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
            self.wait_for_rate_limit().await;
            let response = builder.send().await.map_err(|error| FetchError::broken(&request.url, error))?;
            let Some(location) = redirect_target(&request.url, &response) else { return Ok(response) };
            if !matches!(response.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT) {
                request.method = Method::GET;
                request.body = None;
            }
            request.url = location;
        }
        refuse(format!("{} is still redirecting after {MAX_REDIRECTS} redirects", label(&request.url)))
    }

    async fn wait_for_rate_limit(&self) {
        let mut next_start = self.next_start.lock().await;
        // Sleeping until a time that has passed would still wait for the timer's next tick.
        if *next_start > Instant::now() {
            sleep_until(*next_start).await;
        }
        *next_start = Instant::now() + self.min_interval;
    }
}

/// A URL for a message: without its query and credentials, where secrets live.
pub fn label(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

fn redirect_target(from: &Url, response: &Response) -> Option<Url> {
    if !response.status().is_redirection() {
        return None;
    }
    from.join(str::from_utf8(response.headers().get(LOCATION)?.as_bytes()).ok()?).ok()
}

fn is_transient(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
}

/// Whether the same request may succeed later.
pub(super) fn may_pass(response: &Response) -> bool {
    is_transient(response.status()) || requested_pause(response).is_some()
}

/// How long a refusal asks the client to wait. Some servers, such as GitHub, report a rate limit as 403.
fn requested_pause(response: &Response) -> Option<Duration> {
    match response.status() {
        StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS => {
            retry_after(response).or_else(|| rate_limit_reset(response))
        }
        status if is_transient(status) => retry_after(response),
        _ => None,
    }
}

/// The time until a rate limit that is used up starts afresh.
fn rate_limit_reset(response: &Response) -> Option<Duration> {
    let number = |suffix: &str| -> Option<f64> {
        let header = |prefix: &&str| response.headers().get(format!("{prefix}-{suffix}"));
        ["x-ratelimit", "x-rate-limit", "ratelimit"].iter().find_map(header)?.to_str().ok()?.trim().parse().ok()
    };
    if number("remaining")? > 0.0 {
        return None;
    }
    let now = clock::now().timestamp() as f64;
    // Servers give a Unix time in milliseconds or in seconds, or else the seconds to wait.
    let seconds = match number("reset")? {
        time if time > 1e12 => time / 1000.0 - now,
        time if time > 1e9 => time - now,
        seconds => seconds,
    };
    // The server's clock may be behind this one, and asking again at once would use up the waits.
    Duration::try_from_secs_f64(seconds.max(1.0)).ok()
}

/// `Retry-After` is a number of seconds or a date.
pub fn retry_after(response: &Response) -> Option<Duration> {
    let value = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until = |date: chrono::DateTime<_>| clock::between(clock::now(), date.to_utc());
    value
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .or_else(|| chrono::DateTime::parse_from_rfc2822(value).ok().map(until))
}
