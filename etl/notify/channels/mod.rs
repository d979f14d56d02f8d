//! The services that messages are sent to, a file for each.
//!
//! A channel knows its service's format, limits and answers. Queueing, retrying and pacing are the outbox's job.

mod discord;
mod email;
mod ntfy;
mod slack;
pub mod telegram;
mod web;
mod webhook;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use self::telegram::{BotApi, TelegramChat};
use crate::base::message::{Attachment, Message, TextFormat};
use crate::config::ChannelService;

/// A file that is given up half way is sent again, so this is enough for 10 MB on a very slow line.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[async_trait::async_trait(?Send)]
pub trait Channel {
    fn format(&self) -> TextFormat;

    fn rate_limit(&self) -> RateLimit;

    /// Returns once the service has accepted the message.
    async fn send(&self, message: &Message) -> Result<(), Refusal>;

    fn takes_files(&self) -> bool {
        false
    }

    async fn send_file(&self, _file: &Attachment) -> Result<(), Refusal> {
        Err(Refusal::Content("this channel takes no files".to_owned()))
    }

    /// For a service that can give the destination a new address, which must outlive this process.
    fn forwarding(&self) -> Option<&Forwarding> {
        None
    }
}

/// Why a channel did not take something, by what can be done about it.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// A later try may succeed.
    #[error("{0}")]
    Transient(String),
    #[error("{cause}")]
    RateLimited { cause: String, pause: Duration },
    /// Nothing gets through until a person acts.
    #[error("{cause}; {fix}")]
    Blocked { cause: String, fix: &'static str },
    /// Other content may get through.
    #[error("{0}")]
    Content(String),
}

/// After `burst` messages in quick succession, one each `interval`.
#[derive(Clone, PartialEq)]
pub struct RateLimit {
    /// Channels with the same key share the limit, as two topics of one chat do.
    pub key: String,
    pub burst: u32,
    pub interval: Duration,
}

#[derive(Clone)]
pub struct Forwarding {
    /// The ledger's note that keeps the new address.
    pub note: String,
    pub new_id: Cell<Option<i64>>,
}

/// `None` for a Telegram channel when there is no `bot`.
pub fn open(service: &ChannelService, bot: Option<&BotApi>) -> Option<Rc<dyn Channel>> {
    Some(match service.clone() {
        ChannelService::Telegram { chat, topic } => {
            Rc::new(TelegramChat::new(bot?.clone(), chat, topic).without_buttons())
        }
        ChannelService::Email { server, from, to } => Rc::new(email::Email { server, from, to }),
        ChannelService::Ntfy(url) => Rc::new(ntfy::Ntfy(url)),
        ChannelService::Slack(url) => Rc::new(slack::Slack(url)),
        ChannelService::Discord(url) => Rc::new(discord::Discord(url)),
        ChannelService::Webhook(url) => Rc::new(webhook::Webhook(url)),
    })
}
