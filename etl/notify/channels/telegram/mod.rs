//! A Telegram chat, or one topic of it, as a channel.

mod api;

use std::cell::Cell;
use std::time::Duration;

use reqwest::multipart::{Form, Part};
use serde_json::{Value, json};

pub use self::api::{BotApi, MAX_DOWNLOAD_BYTES, TelegramError};
use super::{Channel, Forwarding, RateLimit, Refusal};
use crate::base::message::{Attachment, LengthUnit, Markup, Message, TextFormat};
use crate::config::{self, ConfigError};

/// A bot and the chat that it writes to.
#[derive(Clone)]
pub struct TelegramChat {
    pub bot: BotApi,
    /// As configured: an id, or `@name`.
    pub chat: String,
    topic: Option<i64>,
    shows_buttons: bool,
    /// A group gets a new id when it becomes a supergroup.
    pub supergroup: Forwarding,
}

impl TelegramChat {
    pub fn new(bot: BotApi, chat: String, topic: Option<i64>) -> Self {
        let supergroup = Forwarding { note: format!("chat {chat}"), new_id: Cell::default() };
        Self { bot, chat, topic, shows_buttons: true, supergroup }
    }

    /// For a chat in which the bot does not listen, so that a press would do nothing.
    pub(super) fn without_buttons(self) -> Self {
        Self { shows_buttons: false, ..self }
    }

    /// `None` when there is no token.
    pub fn from_environment() -> Result<Option<Self>, ConfigError> {
        let Some(bot) = BotApi::from_environment()? else { return Ok(None) };
        let missing =
            "there is a bot token but no TELEGRAM_CHAT_ID; send the bot a message, and `etld doctor` shows the id";
        let chat = config::variable("TELEGRAM_CHAT_ID").ok_or_else(|| ConfigError(missing.into()))?;
        let topic = config::variable("TELEGRAM_TOPIC_ID").map_or(Ok(None), |topic| config::parse_topic(&topic));
        Ok(Some(Self::new(bot, chat, topic.map_err(|cause| ConfigError(format!("TELEGRAM_TOPIC_ID: {cause}")))?)))
    }

    fn current_id(&self) -> String {
        self.supergroup.new_id.get().map_or_else(|| self.chat.clone(), |id| id.to_string())
    }

    /// Makes a call, and makes it again if the answer is that the chat has a new id.
    async fn following_moves(&self, call: impl AsyncFn() -> Result<(), TelegramError>) -> Result<(), TelegramError> {
        match call().await {
            Err(moved @ TelegramError::Migrated(id)) => {
                tracing::warn!("{moved}; etld writes there from now on, and you can set TELEGRAM_CHAT_ID to it");
                self.supergroup.new_id.set(Some(id));
                call().await
            }
            other => other,
        }
    }

    async fn send_text(&self, message: &Message, markup: Markup) -> Result<(), TelegramError> {
        let text = message.render(TextFormat { markup, ..self.format() });
        let mut parameters =
            json!({"chat_id": self.current_id(), "text": text, "link_preview_options": {"is_disabled": true}});
        if let Some(topic) = self.topic {
            parameters["message_thread_id"] = topic.into();
        }
        if markup == Markup::Html {
            parameters["parse_mode"] = "HTML".into();
        }
        if markup == Markup::Html && self.shows_buttons && !message.buttons.is_empty() {
            let row: Vec<Value> = message
                .buttons
                .iter()
                .map(|button| json!({"text": button.label, "callback_data": button.data}))
                .collect();
            parameters["reply_markup"] = json!({"inline_keyboard": [row]});
        }
        self.bot.call("sendMessage", &parameters).await.map(drop)
    }

    /// `field` is the parameter of `method` that takes the file. The caption is plain text.
    async fn upload(&self, method: &str, field: &'static str, file: &Attachment) -> Result<(), TelegramError> {
        let mut form = Form::new()
            .text("chat_id", self.current_id())
            .text("caption", file.caption.clone())
            .text("disable_notification", "true");
        if let Some(topic) = self.topic {
            form = form.text("message_thread_id", topic.to_string());
        }
        self.bot.upload(method, form.part(field, Part::bytes(file.bytes.clone()).file_name(file.name.clone()))).await
    }
}

#[async_trait::async_trait(?Send)]
impl Channel for TelegramChat {
    fn format(&self) -> TextFormat {
        // Telegram takes 4,096 code points, not counting markup. This is stricter on both points.
        TextFormat { markup: Markup::Html, limit: 4000, unit: LengthUnit::Utf16 }
    }

    fn rate_limit(&self) -> RateLimit {
        // One a second to a person, with short bursts, and 20 a minute to a group. Only a person has a positive id.
        let is_private = self.chat.parse::<u64>().is_ok();
        let interval = if is_private { Duration::from_secs(1) } else { Duration::from_millis(3600) };
        RateLimit { key: format!("telegram {}", self.chat), burst: 3, interval }
    }

    async fn send(&self, message: &Message) -> Result<(), Refusal> {
        let sent = match self.following_moves(async || self.send_text(message, Markup::Html).await).await {
            Err(TelegramError::Content(answer)) => {
                tracing::warn!("Telegram refused a message ({answer}); sending it as plain text");
                self.send_text(message, Markup::Plain).await
            }
            other => other,
        };
        Ok(sent?)
    }

    fn takes_files(&self) -> bool {
        true
    }

    /// A PNG goes as a photo. Any other file, and a photo that Telegram refuses, goes as a document.
    async fn send_file(&self, file: &Attachment) -> Result<(), Refusal> {
        if file.name.ends_with(".png") {
            let sent = self.following_moves(async || self.upload("sendPhoto", "photo", file).await).await;
            if !matches!(sent, Err(TelegramError::Content(_) | TelegramError::Chat { .. })) {
                return Ok(sent?);
            }
        }
        Ok(self.following_moves(async || self.upload("sendDocument", "document", file).await).await?)
    }

    fn forwarding(&self) -> Option<&Forwarding> {
        Some(&self.supergroup)
    }
}

impl From<TelegramError> for Refusal {
    fn from(error: TelegramError) -> Self {
        let cause = error.to_string();
        match error {
            TelegramError::Wait(pause) => Self::RateLimited { cause, pause },
            TelegramError::Chat { answer, fix } => {
                Self::Blocked { cause: TelegramError::Content(answer).to_string(), fix }
            }
            TelegramError::Content(_) => Self::Content(cause),
            TelegramError::Migrated(_) | TelegramError::Conflict(_) | TelegramError::Transient(_) => {
                Self::Transient(cause)
            }
        }
    }
}
