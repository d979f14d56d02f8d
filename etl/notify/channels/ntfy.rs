//! A topic on an ntfy server. A user and password in the URL, or an access token as its password, sign in.

use std::time::Duration;

use url::Url;

use super::{Channel, RateLimit, Refusal, web};
use crate::base::message::{LengthUnit, Markup, Message, Severity, TextFormat};

pub struct Ntfy(pub Url);

#[async_trait::async_trait(?Send)]
impl Channel for Ntfy {
    fn format(&self) -> TextFormat {
        // A body of 4,096 bytes or more is turned into an attachment, or refused.
        TextFormat { markup: Markup::Plain, limit: 4000, unit: LengthUnit::Bytes }
    }

    fn rate_limit(&self) -> RateLimit {
        // By default a server gives each client 60 requests, and one more every five seconds.
        web::rate_limit(&self.0, 50, Duration::from_secs(5))
    }

    async fn send(&self, message: &Message) -> Result<(), Refusal> {
        let priority = match message.severity {
            Severity::Info | Severity::Warning => "default",
            Severity::Failure => "high",
            Severity::Alarm => "urgent",
        };
        // All text goes in the body, so none can add a header.
        let text = message.render(self.format());
        web::post_to_api(&self.0, web::TIMEOUT, |request| request.header("Priority", priority).body(text)).await
    }
}
