//! The fake's other direction: what users send, `getUpdates`, and files to download.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::failure::{bad_request, error};
use super::{CHAT_ID, Call, Telegram};
use crate::support::http::Reply;

pub const USER_ID: i64 = CHAT_ID;

#[derive(Default)]
pub struct Inbound {
    queue: Vec<Value>,
    issued: i64,
    messages: i64,
    /// Seconds added to the date of what is sent.
    clock_offset: i64,
    files: HashMap<String, Vec<u8>>,
    pub has_webhook: bool,
}

impl Inbound {
    /// Confirms what the offset covers, and returns whether there is anything to deliver.
    pub fn confirm(&mut self, call: &Call) -> bool {
        let offset = call.param("offset").map_or(0, |offset| offset.parse().unwrap());
        // An offset far ahead of the queue is ignored, as after the ids have started again.
        if offset <= self.issued + 11 {
            self.queue.retain(|update| update["update_id"].as_i64().unwrap() >= offset);
        }
        !self.queue.is_empty() || self.has_webhook
    }

    pub fn get_updates(&self) -> Result<Value, Reply> {
        if self.has_webhook {
            return Err(error(
                409,
                "Conflict: can't use getUpdates method while webhook is active; use deleteWebhook to delete the webhook first",
            ));
        }
        Ok(self.queue.iter().take(100).cloned().collect())
    }

    pub fn get_file(&self, call: &Call) -> Result<Value, Reply> {
        let id = call.param("file_id").unwrap();
        match self.files.get(&id).map(Vec::len) {
            None => Err(bad_request("invalid file_id")),
            Some(20_971_521..) => Err(bad_request("file is too big")),
            Some(size) => {
                Ok(json!({"file_id": id, "file_unique_id": id, "file_size": size, "file_path": format!("photos/{id}")}))
            }
        }
    }

    pub fn download(&self, path: &str) -> Reply {
        let file = path.strip_prefix("photos/").and_then(|id| self.files.get(id));
        file.map_or_else(|| error(404, "Not Found"), |bytes| Reply::new(200, "application/octet-stream", bytes.clone()))
    }
}

pub fn set_my_commands(call: &Call) -> Result<Value, Reply> {
    let is_valid = |entry: &Value| {
        let (name, does) = (entry["command"].as_str().unwrap(), entry["description"].as_str().unwrap());
        (1..=32).contains(&name.len())
            && name.bytes().all(|c| c.is_ascii_lowercase() || c == b'_')
            && (1..=256).contains(&does.len())
    };
    call.params["commands"]
        .as_array()
        .unwrap()
        .iter()
        .all(is_valid)
        .then(|| true.into())
        .ok_or_else(|| bad_request("BOT_COMMAND_INVALID"))
}

impl Telegram {
    /// The user sends a message with these fields, over the usual ones. Returns it, to be edited.
    pub fn user_sends(&self, fields: Value) -> Value {
        let mut state = self.state();
        state.inbound.messages += 1;
        let mut message = json!({"message_id": state.inbound.messages, "from": {"id": USER_ID, "is_bot": false, "first_name": "Ana"},
            "chat": {"id": CHAT_ID, "type": "private"}, "date": chrono::Utc::now().timestamp() + state.inbound.clock_offset});
        message.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        drop(state);
        self.push_update("message", message.clone());
        message
    }

    pub fn user_says(&self, text: &str) -> Value {
        self.user_sends(json!({"text": text}))
    }

    /// A photo in two sizes, of which `bytes` is the larger.
    pub fn user_sends_photo(&self, bytes: &[u8], mut fields: Value) -> Value {
        let size = |id: String, side: u32| json!({"file_id": id, "file_unique_id": id, "width": side, "height": side});
        fields["photo"] = json!([size(self.host_file(b"thumbnail"), 90), size(self.host_file(bytes), 1280)]);
        self.user_sends(fields)
    }

    pub fn user_edits(&self, message: &Value, field: &str, text: &str) {
        let mut edited = message.clone();
        (edited[field], edited["edit_date"]) = (text.into(), chrono::Utc::now().timestamp().into());
        self.push_update("edited_message", edited);
    }

    pub fn user_presses(&self, data: &str) {
        let message = json!({"message_id": 1, "date": 0, "chat": {"id": CHAT_ID, "type": "private"}});
        self.push_update(
            "callback_query",
            json!({"id": fastrand::u64(..).to_string(), "from": {"id": USER_ID}, "message": message, "data": data}),
        );
    }

    /// Returns the file's id.
    pub fn host_file(&self, bytes: &[u8]) -> String {
        let files = &mut self.state().inbound.files;
        let id = format!("file{}", files.len());
        files.insert(id.clone(), bytes.to_vec());
        id
    }

    pub fn set_user_clock_offset(&self, seconds: i64) {
        self.state().inbound.clock_offset = seconds;
    }

    pub fn set_next_update_id(&self, id: i64) {
        self.state().inbound.issued = id - 1;
    }

    pub fn set_webhook(&self, is_set: bool) {
        self.state().inbound.has_webhook = is_set;
    }

    pub fn unconfirmed_updates(&self) -> usize {
        self.state().inbound.queue.len()
    }

    /// Sends `text`, and returns the next message from the bot.
    #[track_caller]
    pub fn ask(&self, text: &str) -> String {
        self.reply_to(|| drop(self.user_says(text)))
    }

    #[track_caller]
    pub fn reply_to(&self, action: impl FnOnce()) -> String {
        let before = self.messages().len();
        action();
        crate::support::wait_for("a reply", || self.messages().into_iter().nth(before)).text
    }

    fn push_update(&self, kind: &str, payload: Value) {
        let inbound = &mut self.state().inbound;
        inbound.issued += 1;
        inbound.queue.push(json!({"update_id": inbound.issued, kind: payload}));
    }
}
