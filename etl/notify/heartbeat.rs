//! Pings an outside dead-man's switch, in the protocol that its URL shows it to speak.

use std::time::Duration;

use url::Url;

use crate::base::http;

const TRIES: u32 = 3;
pub const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub enum Ping {
    Start,
    Success,
    Fail,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    /// `/start`, the plain URL, and `/fail`. Several other services have copied it.
    Healthchecks,
    /// `/api/push/TOKEN?status=up` or `down`. It knows no start, and would take one for a success.
    UptimeKuma,
    /// `/p/KEY/MONITOR?state=run`, `complete` or `fail`.
    Cronitor,
    /// Cronitor's older URLs, which end in `/run`, `/complete` or `/fail`.
    CronitorPath,
}

impl Protocol {
    /// `None` for a service that etld does not know. Such a one is pinged as healthchecks.io is.
    pub fn of(url: &Url) -> Option<Self> {
        let host = url.host_str().unwrap_or_default();
        let is_at = |domain: &str| host == domain || host.ends_with(&format!(".{domain}"));
        let segments: Vec<&str> = url.path().split('/').filter(|segment| !segment.is_empty()).collect();
        match segments[..] {
            [.., "api", "push", _] => Some(Self::UptimeKuma),
            ["p", _, _] => Some(Self::Cronitor),
            _ if is_at("cronitor.link") => Some(Self::CronitorPath),
            _ if is_at("hc-ping.com") => Some(Self::Healthchecks),
            // A healthchecks server of the user's own.
            [.., "ping", check] if uuid::Uuid::parse_str(check).is_ok() => Some(Self::Healthchecks),
            _ => None,
        }
    }

    pub fn service(self) -> &'static str {
        match self {
            Self::Healthchecks => "healthchecks.io",
            Self::UptimeKuma => "Uptime Kuma",
            Self::Cronitor | Self::CronitorPath => "Cronitor",
        }
    }
}

/// The URL that says `ping` to the service at `url`, or `None` if there is no way to say it.
fn address(url: Url, ping: Ping) -> Option<Url> {
    let cronitor_state = match ping {
        Ping::Start => "run",
        Ping::Success => "complete",
        Ping::Fail => "fail",
    };
    Some(match (Protocol::of(&url).unwrap_or(Protocol::Healthchecks), ping) {
        (Protocol::Healthchecks, Ping::Start) => with_segment(url, "start"),
        (Protocol::Healthchecks, Ping::Success) => url,
        (Protocol::Healthchecks, Ping::Fail) => with_segment(url, "fail"),
        (Protocol::UptimeKuma, Ping::Start) => return None,
        (Protocol::UptimeKuma, Ping::Success) => with_parameter(url, "status", "up"),
        // The URL that Uptime Kuma gives out has `msg=OK`, which its alert would quote.
        (Protocol::UptimeKuma, Ping::Fail) => with_parameter(with_parameter(url, "status", "down"), "msg", "failed"),
        (Protocol::Cronitor, _) => with_parameter(url, "state", cronitor_state),
        (Protocol::CronitorPath, _) => with_segment(without_cronitor_state(url), cronitor_state),
    })
}

fn with_segment(mut url: Url, segment: &str) -> Url {
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().push(segment);
    }
    url
}

/// Replaces any value that the parameter has.
fn with_parameter(mut url: Url, name: &str, value: &str) -> Url {
    let others: Vec<(String, String)> = url.query_pairs().into_owned().filter(|(other, _)| other != name).collect();
    url.query_pairs_mut().clear().extend_pairs(others).append_pair(name, value);
    url
}

fn without_cronitor_state(mut url: Url) -> Url {
    let path = url.path().trim_end_matches('/').to_owned();
    if let Some((monitor, "run" | "complete" | "fail" | "ok")) = path.rsplit_once('/') {
        url.set_path(monitor);
    }
    url
}

/// A ping that fails is only logged, because the outside service raises the alarm for a missing ping.
pub async fn ping(url: Url, ping: Ping) {
    let Some(url) = address(url, ping) else { return };
    let send = async || http::builder().timeout(TIMEOUT).build()?.get(url.clone()).send().await?.error_for_status();
    for attempt in 1..=TRIES {
        match send().await {
            Ok(_) => return,
            Err(error) if attempt == TRIES => {
                tracing::warn!("heartbeat_url was not reached: {}", http::describe(error))
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_that_is_known_by_its_host_gets_its_own_paths() {
        let paths = |url: &str| {
            let path = |ping| address(url.parse().unwrap(), ping).unwrap().path().to_owned();
            [Ping::Start, Ping::Success, Ping::Fail].map(path)
        };
        assert_eq!(paths("https://cronitor.link/d3x0c1"), ["/d3x0c1/run", "/d3x0c1/complete", "/d3x0c1/fail"]);
        assert_eq!(paths("https://cronitor.link/d3x0c1/complete"), paths("https://cronitor.link/d3x0c1"));
        assert_eq!(paths("https://hc-ping.com/key/job"), ["/key/job/start", "/key/job", "/key/job/fail"]);
    }
}
