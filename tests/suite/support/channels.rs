//! Strict fakes of the services that take a message as one JSON request. Each refuses what its
//! documentation says that the real one refuses.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::http::{Reply, Request, Server};
use super::wait_for;

/// The part of each fake's URL that lets its holder post.
pub const HOOK_SECRET: &str = "invented-hook-secret-0001";

#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    Webhook,
    Slack,
    Discord,
}

#[derive(Default)]
struct State {
    accepted: Vec<(Instant, Value)>,
    outage: Option<u16>,
}

pub struct FakeChannel {
    service: Service,
    server: Server,
    state: Arc<Mutex<State>>,
}

impl FakeChannel {
    pub fn start(service: Service) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let served = Arc::clone(&state);
        let server = Server::start(move |request| {
            let mut state = served.lock().unwrap();
            match state.outage.map_or_else(|| service.check(request, &state), |status| Err(Reply::text(status, "down")))
            {
                Ok(body) => {
                    state.accepted.push((Instant::now(), body));
                    Reply::text(200, "ok")
                }
                Err(refusal) => refusal,
            }
        });
        Self { service, server, state }
    }

    /// The table `[channel.NAME]` for it. Further keys may be appended.
    pub fn config(&self, name: &str) -> String {
        let kind = match self.service {
            Service::Webhook => "webhook",
            Service::Slack => "slack",
            Service::Discord => "discord",
        };
        format!("[channel.{name}]\ntype = '{kind}'\nurl = '{}/hooks/{HOOK_SECRET}'\n", self.server.url())
    }

    /// Every request gets this status, or with `None` the service works again.
    pub fn set_outage(&self, status: Option<u16>) {
        self.state.lock().unwrap().outage = status;
    }

    /// Those that were refused too.
    pub fn requests(&self) -> Vec<Request> {
        self.server.requests()
    }

    /// The JSON of each accepted request. An upload has its whole body under `upload`.
    pub fn bodies(&self) -> Vec<Value> {
        self.state.lock().unwrap().accepted.iter().map(|(_, body)| body.clone()).collect()
    }

    pub fn texts(&self) -> Vec<String> {
        self.bodies()
            .iter()
            .filter_map(|body| body["text"].as_str().or(body["content"].as_str()).map(String::from))
            .collect()
    }

    #[track_caller]
    pub fn wait_for_text(&self, part: &str) -> String {
        wait_for(&format!("a message with {part:?}"), || self.texts().into_iter().find(|text| text.contains(part)))
    }
}

impl Service {
    fn check(self, request: &Request, state: &State) -> Result<Value, Reply> {
        if request.method != "POST" || !request.path.ends_with(HOOK_SECRET) {
            return Err(Reply::text(404, "no_service"));
        }
        let recent = |window| state.accepted.iter().filter(|(at, _)| at.elapsed() < window).count();
        let is_too_fast = match self {
            Self::Webhook => false,
            // One a second, and a short burst.
            Self::Slack => recent(Duration::from_secs(2)) >= 4,
            Self::Discord => recent(Duration::from_secs(2)) >= 5,
        };
        if is_too_fast {
            return Err(Reply::json(429, &json!({"retry_after": 1.0})).header("Retry-After", 1));
        }
        let content_type = request.header("Content-Type").unwrap_or_default();
        if self == Self::Discord && content_type.starts_with("multipart/form-data") {
            return Ok(json!({"upload": String::from_utf8_lossy(&request.body)}));
        }
        let body: Value = serde_json::from_slice(&request.body).map_err(|_| Reply::text(400, "invalid_payload"))?;
        let (field, limit) = match self {
            Self::Webhook => ("text", usize::MAX),
            Self::Slack => ("text", 4000),
            Self::Discord => ("content", 2000),
        };
        let length = body[field].as_str().unwrap_or_default().chars().count();
        if content_type != "application/json" || !(1..=limit).contains(&length) {
            return Err(Reply::text(400, "Invalid Form Body"));
        }
        Ok(body)
    }
}
