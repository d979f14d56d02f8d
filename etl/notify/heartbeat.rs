//! Pings an outside dead-man's switch, in the protocol of healthchecks.io.

use std::time::Duration;

use url::Url;

use crate::base::http;

const TRIES: u32 = 3;

#[derive(Clone, Copy)]
pub enum Ping {
    Start,
    Success,
    Fail,
}

/// A ping that fails is only logged, because the outside service raises the alarm for a missing ping.
pub async fn ping(mut url: Url, ping: Ping) {
    let suffix = match ping {
        Ping::Start => Some("start"),
        Ping::Success => None,
        Ping::Fail => Some("fail"),
    };
    if let (Some(suffix), Ok(mut path)) = (suffix, url.path_segments_mut()) {
        path.pop_if_empty().push(suffix);
    }
    let send = async || {
        http::builder().timeout(Duration::from_secs(5)).build()?.get(url.clone()).send().await?.error_for_status()
    };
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
