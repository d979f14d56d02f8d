//! What `doctor` can tell of each `heartbeat_url` without pinging it.
//!
//! Any ping would count: a failure would wake somebody, and a success would hide a pipeline that is late.

use url::Url;

use crate::base::http;
use crate::notify::heartbeat::{Protocol, TIMEOUT};
use crate::step::pipeline::Project;

pub enum HeartbeatCheck {
    Understood(String),
    UnknownService(Remark),
    Unreachable(Remark),
}

pub struct Remark {
    pub text: String,
    pub fix: &'static str,
}

/// Each check, with the subject that it is listed under.
pub async fn check_all(project: &Project) -> Vec<(String, HeartbeatCheck)> {
    let of_daemon = project.settings.daemon.heartbeat_url.iter().map(|url| ("heartbeat".to_owned(), url));
    let of_pipelines = project
        .pipelines
        .iter()
        .filter_map(|pipeline| Some((format!("heartbeat of {}", pipeline.name), pipeline.heartbeat_url.as_ref()?)));
    let checks = of_daemon.chain(of_pipelines).map(async |(subject, url)| (subject, check(url).await));
    futures_util::future::join_all(checks).await
}

async fn check(url: &Url) -> HeartbeatCheck {
    let server = url.origin().ascii_serialization();
    // With no path, a request for the server's front page would be a ping.
    if url.path() != "/"
        && let Err(error) = reach(&server).await
    {
        return HeartbeatCheck::Unreachable(Remark {
            text: format!("{server} does not answer: {}", http::describe(error)),
            fix: "check heartbeat_url, this machine's network and any proxy",
        });
    }
    match Protocol::of(url) {
        Some(protocol) => {
            HeartbeatCheck::Understood(format!("{server} is told of failures as {} expects", protocol.service()))
        }
        None => HeartbeatCheck::UnknownService(Remark {
            text: format!(
                "{server} is pinged at /start and /fail, as healthchecks.io is; \
                 a service without those loses a failure, or takes it for a success"
            ),
            fix: "check that its manual has both, or use healthchecks.io, Uptime Kuma or Cronitor",
        }),
    }
}

/// Any answer will do, even an error page.
async fn reach(server: &str) -> reqwest::Result<()> {
    http::builder().timeout(TIMEOUT).build()?.head(server).send().await.map(drop)
}
