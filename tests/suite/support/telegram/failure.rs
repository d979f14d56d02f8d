//! The ways in which the Bot API turns a caller down.

use serde_json::{Value, json};

use crate::support::http::Reply;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    ChatNotFound,
    NoRightToSend,
    /// A 400 for the payload itself.
    BadMarkup,
    Unauthorized,
    Blocked,
    NotFound,
    TooLarge,
    Misdirected,
    RetryAfter(u32),
    ServerError,
    /// A 502 with nginx's HTML page.
    BadGateway,
    /// The connection closes with no reply.
    HangUp,
    /// The connection stays open with no reply.
    Stall,
    /// A 200 that ends in the middle of its body.
    CutOff,
}

impl Failure {
    pub(super) fn reply(self) -> Reply {
        match self {
            Self::ChatNotFound => bad_request("chat not found"),
            Self::NoRightToSend => bad_request("not enough rights to send text messages to the chat"),
            Self::BadMarkup => bad_request("can't parse entities: Unexpected end tag at byte offset 0"),
            Self::Unauthorized => error(401, "Unauthorized"),
            Self::Blocked => error(403, "Forbidden: bot was blocked by the user"),
            Self::NotFound => error(404, "Not Found"),
            Self::TooLarge => error(413, "Request Entity Too Large"),
            Self::Misdirected => error(421, "Misdirected Request: unallowed token specified"),
            Self::RetryAfter(seconds) => {
                let description = format!("Too Many Requests: retry after {seconds}");
                error_with(429, &description, json!({ "retry_after": seconds })).header("Retry-After", seconds)
            }
            Self::ServerError => error(500, "Internal Server Error: restart"),
            Self::BadGateway => {
                Reply::new(502, "text/html", "<html><body><h1>502 Bad Gateway</h1><hr>nginx</body></html>")
            }
            Self::HangUp => Reply::hang_up(),
            Self::Stall => Reply::stall(),
            Self::CutOff => super::success(json!({ "message_id": 1 })).cut_off_after(5),
        }
    }
}

pub(super) fn bad_request(cause: &str) -> Reply {
    error(400, &format!("Bad Request: {cause}"))
}

pub(super) fn migrated_to(chat_id: i64) -> Reply {
    let description = "Bad Request: group chat was upgraded to a supergroup chat";
    error_with(400, description, json!({ "migrate_to_chat_id": chat_id }))
}

pub(super) fn error(status: u16, description: &str) -> Reply {
    Reply::json(status, &envelope(status, description))
}

fn error_with(status: u16, description: &str, parameters: Value) -> Reply {
    let mut body = envelope(status, description);
    body["parameters"] = parameters;
    Reply::json(status, &body)
}

fn envelope(status: u16, description: &str) -> Value {
    json!({ "ok": false, "error_code": status, "description": description })
}
