//! A Slack incoming webhook. It takes no files.

use std::time::Duration;

use serde_json::json;
use url::Url;

use super::{Channel, RateLimit, Refusal, web};
use crate::base::message::{LengthUnit, Markup, Message, TextFormat};

pub struct Slack(pub Url);

#[async_trait::async_trait(?Send)]
impl Channel for Slack {
    fn format(&self) -> TextFormat {
        // Slack splits a text of over 4,000 characters, which would break the code block.
        TextFormat { markup: Markup::Slack, limit: 3900, unit: LengthUnit::Utf16 }
    }

    fn rate_limit(&self) -> RateLimit {
        // Slack allows one a second, and short bursts.
        web::rate_limit(&self.0, 1, Duration::from_secs(1))
    }

    async fn send(&self, message: &Message) -> Result<(), Refusal> {
        let body = json!({"text": message.render(self.format()), "unfurl_links": false, "unfurl_media": false});
        web::post_to_api(&self.0, web::TIMEOUT, |request| request.json(&body)).await
    }
}
