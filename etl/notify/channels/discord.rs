//! A Discord webhook.

use std::time::Duration;

use reqwest::multipart::{Form, Part};
use serde_json::json;
use url::Url;

use super::{Channel, RateLimit, Refusal, UPLOAD_TIMEOUT, web};
use crate::base::message::{Attachment, LengthUnit, Markup, Message, TextFormat};

/// Without this, Discord answers before it has stored the message, and keeps an error to itself.
const CONFIRM: [(&str, &str); 1] = [("wait", "true")];
/// The flag that keeps a link in the text from being fetched for a preview.
const SUPPRESS_EMBEDS: u32 = 1 << 2;

pub struct Discord(pub Url);

#[async_trait::async_trait(?Send)]
impl Channel for Discord {
    fn format(&self) -> TextFormat {
        TextFormat { markup: Markup::Discord, limit: 2000, unit: LengthUnit::Utf16 }
    }

    fn rate_limit(&self) -> RateLimit {
        // Discord allows a webhook five requests in two seconds, and a channel 30 messages a minute.
        web::rate_limit(&self.0, 3, Duration::from_millis(2300))
    }

    async fn send(&self, message: &Message) -> Result<(), Refusal> {
        let body = payload(&message.render(self.format()));
        web::post_to_api(&self.0, web::TIMEOUT, |request| request.query(&CONFIRM).json(&body)).await
    }

    fn takes_files(&self) -> bool {
        true
    }

    async fn send_file(&self, file: &Attachment) -> Result<(), Refusal> {
        let form = Form::new()
            .text("payload_json", payload(&self.format().caption(&file.caption)).to_string())
            .part("files[0]", Part::bytes(file.bytes.clone()).file_name(file.name.clone()));
        web::post_to_api(&self.0, UPLOAD_TIMEOUT, |request| request.query(&CONFIRM).multipart(form)).await
    }
}

/// With an empty `allowed_mentions`, no text can notify a user, a role or everyone.
fn payload(content: &str) -> serde_json::Value {
    json!({"content": content, "allowed_mentions": {"parse": []}, "flags": SUPPRESS_EMBEDS})
}
