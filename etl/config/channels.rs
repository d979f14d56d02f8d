//! The `[channel.NAME]` tables: the ways out for messages, besides the chat in `TELEGRAM_CHAT_ID`.

use std::time::Duration;

use lettre::message::Mailbox;
use serde::Deserialize;
use url::Url;

use super::declaration::{KeyValue, declare_keys};
use super::keys::{KeyError, Keys};
use super::values::{EnvAddress, EnvText, choice_type, key_type};
use crate::base::redact;

/// The name of the chat in `TELEGRAM_CHAT_ID`.
pub const DEFAULT_CHANNEL: &str = "telegram";

declare_keys! {
    pub mod key {
        /// The service
        r#type: ChannelType;
        /// Where to post, or for email the server: smtp://USER:PASSWORD@HOST:587 or smtps://…
        url: Option<EnvAddress>;
        /// email: the sender's address
        from: Option<EnvText>;
        /// email: the recipients' addresses
        to: Option<Vec<EnvText>>;
        /// telegram: the chat's id. Default: TELEGRAM_CHAT_ID
        chat: Option<NumberOrText>;
        /// telegram: the id of a forum's topic
        topic: Option<NumberOrText>;
        /// Also gets the failures, alarms and warnings that another channel refuses, or holds too long
        fallback: bool = false;
        /// How long another channel may hold such a message
        fallback_after: Duration = "5m";
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum ChannelType {
    Telegram,
    Email,
    Ntfy,
    Slack,
    Discord,
    Webhook,
}

choice_type!(ChannelType);

struct NumberOrText(String);

key_type!(NumberOrText, {"type": ["integer", "string"]}, |value| match value.as_i64() {
    Some(number) => Ok(Self(number.to_string())),
    None => super::values::expand_text(value).map(|text| Self(text.trim().to_owned())),
});

#[derive(Clone, Debug, PartialEq)]
pub struct ChannelSettings {
    pub name: String,
    pub service: ChannelService,
    /// Set for a fallback: how long another channel may hold bad news before this one gets it too.
    pub fallback_after: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ChannelService {
    Telegram { chat: String, topic: Option<i64> },
    Email { server: Url, from: Mailbox, to: Vec<Mailbox> },
    Ntfy(Url),
    Slack(Url),
    Discord(Url),
    Webhook(Url),
}

impl ChannelSettings {
    pub(super) fn read(name: &str, keys: &mut Keys) -> Result<Self, KeyError> {
        // The name is part of a lock file's name.
        if name.is_empty() || name.len() > 60 || !name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c)) {
            return Err(keys.error(name, "cannot be a channel's name; use up to 60 letters, digits, `_` and `-`"));
        }
        if name == DEFAULT_CHANNEL {
            return Err(keys.error(name, "is the name of the chat in TELEGRAM_CHAT_ID; give this channel another"));
        }
        let service = match keys.get(key::r#type)? {
            ChannelType::Telegram => read_telegram(keys)?,
            ChannelType::Email => read_email(keys)?,
            ChannelType::Ntfy => ChannelService::Ntfy(read_web_url(keys)?),
            ChannelType::Slack => ChannelService::Slack(read_web_url(keys)?),
            ChannelType::Discord => ChannelService::Discord(read_web_url(keys)?),
            ChannelType::Webhook => ChannelService::Webhook(read_web_url(keys)?),
        };
        let is_fallback = keys.get(key::fallback)?;
        let after = keys.get(key::fallback_after)?;
        if !is_fallback && keys.raw(key::fallback_after.name).is_some() {
            return Err(keys.error(key::fallback_after.name, "does nothing alone; add `fallback = true`"));
        }
        Ok(Self { name: name.to_owned(), service, fallback_after: is_fallback.then_some(after) })
    }
}

/// Reads the id of a forum's topic, from a key or from `TELEGRAM_TOPIC_ID`.
pub fn parse_topic(text: &str) -> Result<Option<i64>, String> {
    match text.parse() {
        // Topic 1 is "General", which Telegram refuses by its id and uses when none is given.
        Ok(1) => Ok(None),
        Ok(topic @ 2..) => Ok(Some(topic)),
        _ => Err(format!("`{text}` is not a topic's id; use the last number in the link to the topic")),
    }
}

fn read_telegram(keys: &mut Keys) -> Result<ChannelService, KeyError> {
    let chat = keys.get(key::chat)?.map(|chat| chat.0).filter(|chat| !chat.is_empty());
    let chat = chat.or_else(|| super::variable("TELEGRAM_CHAT_ID")).ok_or_else(|| keys.missing(key::chat.name))?;
    let topic = match keys.get(key::topic)? {
        Some(NumberOrText(topic)) => parse_topic(&topic).map_err(|cause| keys.error(key::topic.name, cause))?,
        None => None,
    };
    Ok(ChannelService::Telegram { chat, topic })
}

fn read_email(keys: &mut Keys) -> Result<ChannelService, KeyError> {
    let text = keys.require(key::url)?.0;
    redact::register_url_passwords(&text);
    let server = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "smtp" | "smtps") && url.has_host());
    let server = server.ok_or_else(|| {
        keys.error(
            key::url.name,
            "is not a mail server; write smtp://USER:PASSWORD@HOST:587, with the password percent-encoded",
        )
    })?;
    if server.query().is_some_and(|query| query != "tls=off") {
        return Err(keys.error(key::url.name, "has a parameter that etld does not know; the only one is ?tls=off"));
    }
    let mailbox = |keys: &Keys, key: &str, address: &str| {
        let parsed = address.trim().parse::<Mailbox>();
        parsed
            .map_err(|_| keys.error(key, format!("{address:?} is not one address; write it like \"ana@example.com\"")))
    };
    let from = keys.require(key::from)?.0;
    let from = mailbox(keys, key::from.name, &from)?;
    let to = keys.require(key::to)?;
    let to = to.iter().map(|address| mailbox(keys, key::to.name, &address.0)).collect::<Result<Vec<_>, _>>()?;
    if to.is_empty() {
        return Err(keys.error(key::to.name, "is empty; list at least one address"));
    }
    Ok(ChannelService::Email { server, from, to })
}

/// Whoever has such a URL can post to it, so it is a secret.
fn read_web_url(keys: &mut Keys) -> Result<Url, KeyError> {
    let value = keys.raw(key::url.name).ok_or_else(|| keys.missing(key::url.name))?;
    if !value.is_string() {
        // The usual error would quote the value.
        return Err(keys.error(key::url.name, "must be one URL, in quotes"));
    }
    let url = Url::read(keys, key::url.name, value)?;
    redact::register_url_passwords(url.as_str());
    if url.path() != "/" {
        redact::register(url.as_str());
    }
    Ok(url)
}
