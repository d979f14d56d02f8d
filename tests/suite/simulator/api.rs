//! Offers sources as paged HTTP APIs, each at its own path of one server.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use chrono::DateTime;
use serde_json::json;

use super::setup::{Cursor, Paging, Setup};
use super::source::{Event, Offer, Record, time_of};
use crate::support::http::{Reply, Request, Server};

/// What an [`Event::ErrorReply`] says, and so what the failure must quote.
pub const ERROR_MESSAGE: &str = "the shard is resting";

pub struct Api {
    server: Server,
    endpoints: Arc<Mutex<HashMap<String, Endpoint>>>,
}

struct Endpoint {
    url: String,
    setup: Setup,
    paging: Paging,
    page_size: usize,
    records: Vec<Record>,
    before_shift: Option<Vec<Record>>,
    fault: Option<Event>,
}

impl Api {
    pub fn start() -> Self {
        let endpoints = Arc::new(Mutex::new(HashMap::<String, Endpoint>::new()));
        let served = Arc::clone(&endpoints);
        let server = Server::start(move |request| {
            let reply = served.lock().unwrap().get_mut(&request.path[1..]).and_then(|endpoint| endpoint.reply(request));
            reply.unwrap_or_else(|| Reply::text(400, format!("cannot understand {:?}", request.query)))
        });
        Self { server, endpoints }
    }

    pub fn step_keys(&self, name: &str, setup: &Setup, paging: Paging) -> String {
        let since = if setup.cursor.is_some() { "?since={{ cursor }}" } else { "" };
        let paginate = match paging {
            Paging::Page => "{ page = 'page' }",
            Paging::Offset => "{ offset = 'skip' }",
            Paging::LinkHeader => "'link'",
            Paging::NextUrl => "{ next = 'links.next' }",
            Paging::Token => "{ cursor = 'next_token', param = 'token' }",
        };
        format!("from = '{}/{name}{since}'\nrecords = 'data'\npaginate = {paginate}\n", self.server.url())
    }

    pub fn publish(&self, name: &str, setup: &Setup, paging: Paging, offer: &Offer) {
        let endpoint = Endpoint {
            url: format!("{}/{name}", self.server.url()),
            setup: *setup,
            paging,
            page_size: offer.page_size,
            records: offer.inputs[0].records.clone(),
            before_shift: offer.before_shift.clone(),
            fault: offer.fault,
        };
        self.endpoints.lock().unwrap().insert(name.into(), endpoint);
    }
}

impl Endpoint {
    /// `None` if a parameter is not spelled as this API spells it.
    fn reply(&mut self, request: &Request) -> Option<Reply> {
        let mut records = self.matching(request)?;
        let total = records.len();
        if self.fault == Some(Event::PagesEndEarly) {
            records.truncate(total * 2 / 3);
        }
        let start = self.start_of_page(request)?;
        let end = start + self.page_size;
        let has_next = end < records.len();

        let page: Vec<_> = records.iter().skip(start).take(self.page_size).collect();
        let mut body = json!({"data": page});
        if self.setup.states_total {
            body["total"] = json!(total);
        }
        let next_url = has_next.then(|| self.url_from(end, request));
        match self.paging {
            Paging::NextUrl => body["links"] = json!({"next": next_url}),
            Paging::Token => body["next_token"] = json!(has_next.then(|| format!("t{end}=="))),
            Paging::Page | Paging::Offset | Paging::LinkHeader => {}
        }

        let mut bytes = body.to_string().into_bytes();
        let half = bytes.len() / 2;
        let fault = self.fault.filter(|_| (start..end).contains(&(total * 2 / 3)));
        match fault {
            Some(Event::ErrorReply) => {
                return Some(Reply::json(200, &json!({"status": "error", "message": ERROR_MESSAGE, "data": []})));
            }
            Some(Event::CutOff) => bytes.truncate(half),
            _ => {}
        }
        let mut reply = Reply::new(200, "application/json", bytes);
        if let (Paging::LinkHeader, Some(url)) = (self.paging, next_url) {
            reply = reply.header("Link", format!("<{url}>; rel=\"next\""));
        }
        Some(if fault == Some(Event::ConnectionBreaks) { reply.cut_off_after(half) } else { reply })
    }

    /// The records past the request's cursor. Those with no time are always among them.
    fn matching(&mut self, request: &Request) -> Option<Vec<Record>> {
        let instant = |text| DateTime::parse_from_rfc3339(text).ok();
        let mut matching = Vec::new();
        let before_shift = self.before_shift.take();
        for record in before_shift.as_ref().unwrap_or(&self.records) {
            let order = match (self.setup.cursor, time_of(record)) {
                (Some(Cursor::Id), _) => record["id"].as_i64()?.cmp(&request.param("since")?.parse().ok()?),
                (Some(Cursor::Time), Some(time)) => instant(time)?.cmp(&instant(request.param("since")?)?),
                _ => Ordering::Greater,
            };
            if order.is_gt() || (order.is_eq() && self.setup.cursor_is_inclusive()) {
                matching.push(record.clone());
            }
        }
        if self.setup.newest_first {
            matching.reverse();
        }
        Some(matching)
    }

    fn start_of_page(&self, request: &Request) -> Option<usize> {
        match (request.param("page"), request.param("skip"), request.param("token")) {
            (Some(page), ..) => Some(page.parse::<usize>().ok()?.checked_sub(1)? * self.page_size),
            (_, Some(skip), _) => skip.parse().ok(),
            (.., Some(token)) => token.strip_prefix('t')?.strip_suffix("==")?.parse().ok(),
            _ => Some(0),
        }
    }

    fn url_from(&self, start: usize, request: &Request) -> String {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(request.param("since").map(|since| ("since", since)));
        format!("{}?{}", self.url, query.append_pair("skip", &start.to_string()).finish())
    }
}
