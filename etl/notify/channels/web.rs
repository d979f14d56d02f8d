//! Posts to a URL and sorts the answer, for the channels that are a plain HTTP request.

use std::time::Duration;

use reqwest::{RequestBuilder, StatusCode};
use url::Url;

use super::{RateLimit, Refusal};
use crate::base::{http, redact};

pub const TIMEOUT: Duration = Duration::from_secs(30);
const SHORTEST_SECRET_SEGMENT: usize = 5;
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

pub fn rate_limit(url: &Url, burst: u32, interval: Duration) -> RateLimit {
    RateLimit { key: url.to_string(), burst, interval }
}

/// [`post`] for a service whose API never answers with a web page. One that does is a portal or a proxy's
/// sign-in form, and has not passed the message on.
pub async fn post_to_api(
    url: &Url,
    timeout: Duration,
    build: impl FnOnce(RequestBuilder) -> RequestBuilder,
) -> Result<(), Refusal> {
    if post(url, timeout, build).await?.starts_with('<') {
        let cause = format!("{} answered with a web page", url.host_str().unwrap_or_default());
        return Err(Refusal::Blocked { cause, fix: "check the channel's `url`, and any proxy" });
    }
    Ok(())
}

/// Sends the request that `build` completes, and returns the answer. Errors name the host only, as the rest
/// of the URL is a secret.
pub async fn post(
    url: &Url,
    timeout: Duration,
    build: impl FnOnce(RequestBuilder) -> RequestBuilder,
) -> Result<String, Refusal> {
    let host = url.host_str().unwrap_or_default();
    let unreachable = |error| Refusal::Transient(format!("{host} cannot be reached: {}", http::describe(error)));
    // A new client each time, so no pooled connection can have died. A redirect would turn the POST
    // into a GET, whose 200 says nothing about the message.
    let client = http::builder().redirect(reqwest::redirect::Policy::none()).read_timeout(timeout).timeout(timeout);
    let response = build(client.build().map_err(unreachable)?.post(url.clone())).send().await.map_err(unreachable)?;
    let status = response.status();
    let pause = http::retry_after(&response);
    let body = http::read_limited(response, 1 << 16).await.unwrap_or_default();
    let mut answer = String::from_utf8_lossy(&body).split_whitespace().collect::<Vec<_>>().join(" ");
    if status.is_success() {
        return Ok(answer);
    }
    // An error often quotes the path that was asked for.
    for segment in url.path().split('/').filter(|segment| segment.len() >= SHORTEST_SECRET_SEGMENT) {
        answer = answer.replace(segment, redact::MASK);
    }
    let says = if answer.is_empty() || answer.starts_with('<') {
        String::new()
    } else {
        format!(": {}", redact::excerpt(&answer, 200))
    };
    Err(classify(status, pause, format!("{host} answered {status}{says}")))
}

fn classify(status: StatusCode, pause: Option<Duration>, cause: String) -> Refusal {
    match (status.as_u16(), pause) {
        (429 | 503, Some(pause)) => {
            Refusal::RateLimited { cause, pause: pause.clamp(Duration::from_secs(1), LONGEST_PAUSE) }
        }
        (408 | 425 | 429 | 500.., _) => Refusal::Transient(cause),
        (400 | 413 | 422, _) => Refusal::Content(cause),
        (300..400, _) => Refusal::Blocked { cause, fix: "set the channel's `url` to the address that it redirects to" },
        _ => Refusal::Blocked { cause, fix: "check the channel's `url`, and that it has not been revoked" },
    }
}
