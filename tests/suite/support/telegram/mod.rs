//! A strict fake of Telegram's Bot API: it refuses what the real one refuses, and fails on cue.

mod failure;
pub mod text;
mod updates;
mod upload;

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use super::http::{Reply, Request, Server, decode_form};
use super::wait_for;
pub use failure::Failure;
use failure::{bad_request, error, migrated_to};

pub const TOKEN: &str = "5550001:invented-Secret_for_the_fake_bot_00";
/// The part of [`TOKEN`] that must never be seen, however the colon is spelt.
pub const SECRET: &str = TOKEN.split_at(8).1;
pub const CHAT_ID: i64 = 5_550_002;

/// A message that reached the chat.
#[derive(Clone, Debug)]
pub struct Message {
    pub chat_id: i64,
    /// As a reader sees it, with the markup parsed.
    pub text: String,
    pub is_html: bool,
    pub topic: Option<i64>,
    /// Each with its label and its data.
    pub buttons: Vec<(String, String)>,
}

impl Message {
    pub fn first_line(&self) -> &str {
        self.text.lines().next().unwrap()
    }
}

/// A request, whatever became of it.
#[derive(Clone, Debug)]
pub struct Call {
    /// In lower case, as Telegram ignores case.
    pub method: String,
    pub params: Map<String, Value>,
    /// 0 when there was no reply.
    pub status: u16,
    pub connection: usize,
    pub peer: IpAddr,
    pub at: Instant,
}

type Rule = Box<dyn FnMut(&Call) -> Option<Failure> + Send>;

#[derive(Default)]
struct State {
    calls: Vec<Call>,
    messages: Vec<Message>,
    files: Vec<upload::File>,
    inbound: updates::Inbound,
    script: VecDeque<Failure>,
    rule: Option<Rule>,
    migrated_to: Option<i64>,
    /// Further chats, each with the ids of its topics.
    forums: Vec<(i64, Vec<i64>)>,
}

pub struct Telegram {
    server: Server,
    state: Arc<Mutex<State>>,
}

impl Telegram {
    pub fn start() -> Self {
        Self::start_on(Ipv4Addr::LOCALHOST.into())
    }

    pub fn start_on(address: IpAddr) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let served = Arc::clone(&state);
        let server = Server::start_on(address, move |request| {
            let mut call = Call::read(request);
            let failure = served.lock().unwrap().failure_for(request, &call);
            if call.method == "getupdates" && failure.is_none() {
                let patience = Duration::from_secs(call.param("timeout").map_or(0, |seconds| seconds.parse().unwrap()));
                let began = Instant::now();
                // The offset confirms once, when the call arrives.
                let mut ready = served.lock().unwrap().inbound.confirm(&call);
                let waiting = Call { params: Map::new(), ..call.clone() };
                while !ready && began.elapsed() < patience {
                    std::thread::sleep(Duration::from_millis(10));
                    ready = served.lock().unwrap().inbound.confirm(&waiting);
                }
            }
            let mut state = served.lock().unwrap();
            let reply = match failure {
                Some(failure) => failure.reply(),
                None if call.method == "download" => {
                    state.inbound.download(request.path.splitn(4, '/').last().unwrap())
                }
                None => state.answer(&call, request).map_or_else(|refusal| refusal, success),
            };
            call.status = reply.status;
            state.calls.push(call);
            reply
        });
        Self { server, state }
    }

    pub fn url(&self) -> String {
        self.server.url()
    }

    pub fn messages(&self) -> Vec<Message> {
        self.state().messages.clone()
    }

    pub fn files(&self) -> Vec<upload::File> {
        self.state().files.clone()
    }

    /// Every message's text, oldest first.
    pub fn transcript(&self) -> String {
        self.messages().iter().map(|message| format!("{}\n\n", message.text)).collect()
    }

    /// The calls of one method, oldest first.
    pub fn calls(&self, method: &str) -> Vec<Call> {
        let mut calls = self.state().calls.clone();
        calls.retain(|call| call.method.eq_ignore_ascii_case(method));
        calls
    }

    /// The first message that contains `part`, once there is one.
    #[track_caller]
    pub fn wait_for_message(&self, part: &str) -> Message {
        wait_for(&format!("a message with {part:?}"), || {
            let mut messages = self.messages().into_iter();
            messages.find(|message| message.text.contains(part))
        })
    }

    /// The calls of `method`, once there are at least `count`.
    #[track_caller]
    pub fn wait_for_calls(&self, method: &str, count: usize) -> Vec<Call> {
        wait_for(&format!("{count} calls of {method}"), || {
            Some(self.calls(method)).filter(|calls| calls.len() >= count)
        })
    }

    /// The next calls of `send…` methods meet these failures, one each.
    pub fn fail_next(&self, failures: impl IntoIterator<Item = Failure>) {
        self.state().script.extend(failures);
    }

    /// Every call meets `failure` until [`Self::recover`].
    pub fn begin_outage(&self, failure: Failure) {
        self.fail_when(move |_| Some(failure));
    }

    /// Asks `rule` about every call until [`Self::recover`].
    pub fn fail_when(&self, rule: impl FnMut(&Call) -> Option<Failure> + Send + 'static) {
        self.state().rule = Some(Box::new(rule));
    }

    pub fn recover(&self) {
        self.state().rule = None;
    }

    /// Upgrades the chat to a supergroup with a new id.
    pub fn migrate_chat(&self, chat_id: i64) {
        self.state().migrated_to = Some(chat_id);
    }

    /// Lets the bot write to another chat, and to these topics of it.
    pub fn add_forum(&self, chat_id: i64, topics: &[i64]) {
        self.state().forums.push((chat_id, topics.to_vec()));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl State {
    fn failure_for(&mut self, request: &Request, call: &Call) -> Option<Failure> {
        let address = request.path.trim_start_matches("/file").strip_prefix("/bot");
        let Some((token, _)) = address.and_then(|rest| rest.split_once('/')) else { return Some(Failure::NotFound) };
        if token != TOKEN {
            return Some(Failure::Unauthorized);
        }
        let scripted = self.script.pop_front_if(|_| call.method.starts_with("send"));
        scripted.or_else(|| self.rule.as_mut()?(call))
    }

    fn answer(&mut self, call: &Call, request: &Request) -> Result<Value, Reply> {
        match call.method.as_str() {
            "getme" => Ok(bot()),
            "sendmessage" => self.send_message(call),
            "getupdates" => self.inbound.get_updates(),
            "getfile" => self.inbound.get_file(call),
            "setmycommands" => updates::set_my_commands(call),
            "answercallbackquery" => Ok(true.into()),
            "sendphoto" => self.send_file(call, request, "photo"),
            "senddocument" => self.send_file(call, request, "document"),
            _ => Err(error(404, "Not Found: method not found")),
        }
    }

    fn send_message(&mut self, call: &Call) -> Result<Value, Reply> {
        let parse_mode = call.param("parse_mode").filter(|mode| !mode.is_empty());
        let raw = call.param("text").unwrap_or_default();
        let text = text::visible(&raw, parse_mode.as_deref());
        let row = call.params.get("reply_markup").and_then(|markup| markup["inline_keyboard"][0].as_array());
        let label = |value: &Value| value.as_str().unwrap().to_owned();
        let message = Message {
            text: text.map_err(|cause| bad_request(&cause))?,
            chat_id: self.chat(call)?,
            is_html: parse_mode.is_some(),
            topic: call.param("message_thread_id").map(|topic| topic.parse().unwrap()),
            buttons: row
                .into_iter()
                .flatten()
                .map(|button| (label(&button["text"]), label(&button["callback_data"])))
                .collect(),
        };
        if message.buttons.iter().any(|(_, data)| !(1..=64).contains(&data.len())) {
            return Err(bad_request("BUTTON_DATA_INVALID"));
        }
        let chat_type = match self.migrated_to {
            Some(_) => "supergroup",
            None => "private",
        };
        let result = json!({
            "message_id": self.messages.len() + 1,
            "from": bot(),
            "chat": { "id": message.chat_id, "type": chat_type },
            "date": chrono::Utc::now().timestamp(),
            "text": message.text,
        });
        self.messages.push(message);
        Ok(result)
    }

    fn send_file(&mut self, call: &Call, request: &Request, field: &str) -> Result<Value, Reply> {
        let chat = self.chat(call)?;
        let sent = upload::read(request).1.filter(|(name, _)| name == field);
        let (_, file) = sent.ok_or_else(|| bad_request(&format!("there is no {field} in the request")))?;
        let file =
            upload::File { caption: call.param("caption").unwrap_or_default(), is_photo: field == "photo", ..file };
        file.refusal().map_or(Ok(()), |cause| Err(bad_request(cause)))?;
        self.files.push(file);
        Ok(json!({ "message_id": 1_000_000 + self.files.len(), "chat": { "id": chat } }))
    }

    fn chat(&self, call: &Call) -> Result<i64, Reply> {
        let asked = call.param("chat_id").filter(|id| !id.is_empty());
        let asked = asked.ok_or_else(|| bad_request("chat_id is empty"))?;
        if let Some((id, topics)) = self.forums.iter().find(|(id, _)| asked.parse() == Ok(*id)) {
            let is_known = call.param("message_thread_id").is_none_or(|topic| topics.contains(&topic.parse().unwrap()));
            return if is_known { Ok(*id) } else { Err(bad_request("message thread not found")) };
        }
        let current = self.migrated_to.unwrap_or(CHAT_ID);
        match asked.parse() {
            Ok(id) if id == current => Ok(id),
            Ok(CHAT_ID) => Err(migrated_to(current)),
            _ => Err(Failure::ChatNotFound.reply()),
        }
    }
}

impl Call {
    /// The download of a file counts as the method `download`.
    fn read(request: &Request) -> Self {
        let method =
            if request.path.starts_with("/file/") { "download" } else { request.path.rsplit('/').next().unwrap() };
        Self {
            method: method.to_lowercase(),
            params: params(request),
            status: 0,
            connection: request.connection,
            peer: request.peer,
            at: Instant::now(),
        }
    }

    /// A parameter as text: Telegram does not tell `5` from `"5"`.
    pub fn param(&self, name: &str) -> Option<String> {
        Some(match self.params.get(name)? {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        })
    }
}

fn params(request: &Request) -> Map<String, Value> {
    let content_type = request.header("Content-Type").unwrap_or_default();
    let mut pairs = request.query.clone();
    let mut params = upload::read(request).0;
    if content_type.starts_with("application/json") {
        params = serde_json::from_slice(&request.body).unwrap_or_default();
    } else if content_type.starts_with("application/x-www-form-urlencoded") {
        pairs.extend(decode_form(&request.body));
    }
    params.extend(pairs.into_iter().map(|(name, value)| (name, value.into())));
    params
}

fn success(result: Value) -> Reply {
    Reply::json(200, &json!({ "ok": true, "result": result }))
}

fn bot() -> Value {
    json!({ "id": 5_550_001, "is_bot": true, "first_name": "etld", "username": "example_bot" })
}
