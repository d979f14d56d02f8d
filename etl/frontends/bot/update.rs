//! What etld keeps of an update from Telegram.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::clock::{self, Timestamp};
use crate::base::redact;

#[derive(Serialize, Deserialize)]
pub struct Update {
    pub chat: i64,
    /// The chat's public name, without its `@`.
    #[serde(default)]
    pub chat_name: Option<String>,
    pub is_private: bool,
    /// `None` for an anonymous admin or a channel, which is no person.
    pub user: Option<i64>,
    pub message_id: i64,
    /// When the user sent it; an edit keeps the first time.
    pub sent_at: Timestamp,
    /// When a forwarded message was first written.
    pub written_at: Option<Timestamp>,
    pub received_at: Timestamp,
    pub is_edit: bool,
    pub body: UpdateContent,
}

#[derive(Serialize, Deserialize)]
pub enum UpdateContent {
    Command {
        name: String,
        arguments: Vec<String>,
    },
    Text(String),
    Image(Image),
    Press {
        id: String,
        data: String,
    },
    /// A voice note, a video, a PDF and the like.
    Unsupported,
}

#[derive(Serialize, Deserialize)]
pub struct Image {
    pub file_id: String,
    pub unique_id: String,
    pub size: Option<u64>,
    pub caption: Option<String>,
    pub album: Option<String>,
}

impl Update {
    /// `None` for what is not a user's message or button press, or is meant for another bot.
    pub fn read(raw: &Value, username: &str) -> Option<Self> {
        let press = &raw["callback_query"];
        let edit = &raw["edited_message"];
        let message = [&raw["message"], edit, &press["message"]].into_iter().find(|message| message.is_object())?;
        let body = match press["id"].as_str() {
            Some(id) => UpdateContent::Press { id: id.to_owned(), data: press["data"].as_str()?.to_owned() },
            None => UpdateContent::read(message, username)?,
        };
        let user = match body {
            UpdateContent::Press { .. } => press["from"]["id"].as_i64(),
            _ if message["sender_chat"].is_null() => message["from"]["id"].as_i64(),
            _ => None,
        };
        Some(Self {
            chat: message["chat"]["id"].as_i64()?,
            chat_name: message["chat"]["username"].as_str().map(String::from),
            is_private: message["chat"]["type"] == "private",
            user,
            message_id: message["message_id"].as_i64()?,
            sent_at: Timestamp::from_timestamp(message["date"].as_i64()?, 0)?,
            written_at: message["forward_origin"]["date"].as_i64().and_then(|date| Timestamp::from_timestamp(date, 0)),
            received_at: clock::now(),
            is_edit: edit.is_object(),
            body,
        })
    }

    /// The inbox's key, which is the same each time that Telegram delivers this update. `update_id`
    /// alone is not enough, as Telegram may start its ids again.
    pub fn key(&self, bot: &str, update_id: i64) -> String {
        format!("{bot} {update_id} {} {}", self.message_id, self.sent_at.timestamp())
    }
}

impl UpdateContent {
    fn read(message: &Value, username: &str) -> Option<Self> {
        if let Some(text) = clean_text(&message["text"]) {
            return Self::read_text(text, username);
        }
        if let Some(file) = image_file(message) {
            return Some(Self::Image(Image {
                file_id: file["file_id"].as_str()?.to_owned(),
                unique_id: file["file_unique_id"].as_str()?.to_owned(),
                size: file["file_size"].as_u64(),
                caption: clean_text(&message["caption"]),
                album: clean_text(&message["media_group_id"]),
            }));
        }
        let kinds = ["document", "video", "video_note", "voice", "audio", "sticker", "location", "contact", "poll"];
        kinds.iter().any(|kind| !message[kind].is_null()).then_some(Self::Unsupported)
    }

    /// `None` for a command to another bot, as in `/status@other_bot`.
    fn read_text(text: String, username: &str) -> Option<Self> {
        let mut words = text.split_whitespace().map(|word| redact::scrub(word).into_owned());
        let first = words.next().unwrap_or_default();
        let Some(command) = first.strip_prefix('/').filter(|name| name.starts_with(char::is_alphabetic)) else {
            return Some(Self::Text(text));
        };
        let (name, addressee) = command.split_once('@').unwrap_or((command, username));
        if !addressee.eq_ignore_ascii_case(username) {
            return None;
        }
        Some(Self::Command { name: name.to_lowercase(), arguments: words.take(3).collect() })
    }
}

/// Text with no NUL, which PostgreSQL refuses. It is not masked, as it may be an entry for the user's own tables.
fn clean_text(value: &Value) -> Option<String> {
    value.as_str().map(|text| text.replace('\0', ""))
}

/// The largest size of a message's photo, or else its document if that is an image.
fn image_file(message: &Value) -> Option<&Value> {
    let pixels =
        |size: &&Value| size["width"].as_u64().unwrap_or(0).saturating_mul(size["height"].as_u64().unwrap_or(0));
    let largest = message["photo"].as_array().and_then(|sizes| sizes.iter().max_by_key(pixels));
    let document = &message["document"];
    let name = document["file_name"].as_str().unwrap_or_default().to_lowercase();
    let is_image = document["mime_type"].as_str().is_some_and(|kind| kind.starts_with("image/"))
        || [".jpg", ".jpeg", ".png", ".heic", ".webp"].iter().any(|end| name.ends_with(end));
    largest.or(is_image.then_some(document))
}
