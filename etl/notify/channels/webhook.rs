//! A JSON webhook of the user's own: `{severity, pipeline, run_id, text}`.

use std::time::Duration;

use serde_json::json;
use url::Url;

use super::{Channel, RateLimit, Refusal, web};
use crate::base::message::{LengthUnit, Markup, Message, TextFormat};

pub struct Webhook(pub Url);

#[async_trait::async_trait(?Send)]
impl Channel for Webhook {
    fn format(&self) -> TextFormat {
        TextFormat { markup: Markup::Plain, limit: 60_000, unit: LengthUnit::Bytes }
    }

    fn rate_limit(&self) -> RateLimit {
        web::rate_limit(&self.0, 10, Duration::from_millis(200))
    }

    async fn send(&self, message: &Message) -> Result<(), Refusal> {
        let text = message.render(self.format());
        let body =
            json!({"severity": message.severity, "pipeline": message.pipeline, "run_id": message.run_id, "text": text});
        web::post(&self.0, web::TIMEOUT, |request| request.json(&body)).await.map(drop)
    }
}
