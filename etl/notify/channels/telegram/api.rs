//! A client for Telegram's Bot API. Its errors are classified by what the caller can do about them.
//!
//! A pooled connection can die without an error, so the HTTP client is rebuilt after a transport
//! error and on a timer. A request in flight keeps the client that it began with.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use reqwest::multipart::Form;
use reqwest::{Client, ClientBuilder, Response, StatusCode};
use serde_json::{Value, json};

use crate::base::{http, redact};
use crate::config::{self, ConfigError, TelegramSettings};
use crate::notify::channels::UPLOAD_TIMEOUT;

pub const MAX_DOWNLOAD_BYTES: usize = 20 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum TelegramError {
    #[error("Telegram asks for a pause of {} s", .0.as_secs())]
    Wait(Duration),
    #[error("the group has become a supergroup, with the id {0}")]
    Migrated(i64),
    /// Nothing gets through until a person acts.
    #[error("Telegram answers \"{answer}\"; {fix}")]
    Chat { answer: String, fix: &'static str },
    /// Other content may get through.
    #[error("Telegram answers \"{0}\"")]
    Content(String),
    /// Another program is taking this bot's updates.
    #[error("Telegram answers \"{0}\"")]
    Conflict(String),
    #[error("Telegram cannot be reached: {0}")]
    Transient(String),
}

#[derive(Clone)]
pub struct BotApi {
    api: String,
    token: String,
    /// The HTTP client, and when it was built.
    client: RefCell<Option<(Client, Instant)>>,
    client_lifetime: Cell<Duration>,
}

impl BotApi {
    pub fn from_environment() -> Result<Option<Self>, ConfigError> {
        Self::from_variables(config::TOKEN_VARIABLES)
    }

    /// `names` are two variables: one that holds the token, and one that names a file with it.
    pub fn from_variables(names: [&str; 2]) -> Result<Option<Self>, ConfigError> {
        let token = match names.map(config::variable) {
            [Some(token), _] => token,
            [None, Some(path)] => config::read_text(path.as_ref())
                .map_err(|error| ConfigError(format!("cannot read {} {path}: {error}", names[1])))?,
            [None, None] => return Ok(None),
        };
        let token = token.trim().to_owned();
        redact::register(&token);
        let is_url_safe = |secret: &str| secret.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        let Some((_, secret)) = token.split_once(':').filter(|(id, secret)| is_url_safe(id) && is_url_safe(secret))
        else {
            return Err(ConfigError(
                "the bot token is malformed; copy all of it from @BotFather, as in 123456:ABC-def".into(),
            ));
        };
        redact::register(secret);
        let api = config::variable("TELEGRAM_API_URL").unwrap_or_else(|| "https://api.telegram.org".into());
        if !url::Url::parse(&api).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            return Err(ConfigError("TELEGRAM_API_URL is not a URL; unset it, or start it with https://".into()));
        }
        let client_lifetime = Cell::new(TelegramSettings::default().rotate_client);
        Ok(Some(Self { api: api.trim_end_matches('/').to_owned(), token, client: RefCell::default(), client_lifetime }))
    }

    /// The bot's id: the part of the token before the colon, which is no secret.
    pub fn id(&self) -> &str {
        self.token.split(':').next().unwrap_or_default()
    }

    pub fn rotate_every(&self, period: Duration) {
        self.client_lifetime.set(period);
    }

    /// Calls a method that takes a file. It has a client of its own, as the usual one gives up on a
    /// request that is not answered within a minute, however steadily the file is going out.
    pub async fn upload(&self, method: &str, form: Form) -> Result<(), TelegramError> {
        let client = Self::client_builder().read_timeout(UPLOAD_TIMEOUT).timeout(UPLOAD_TIMEOUT).build();
        let request = client.map_err(|error| self.transport_failed(error))?.post(self.url_of(method));
        let response = request.multipart(form).send().await.map_err(|error| self.transport_failed(error))?;
        // A Bot API server of the user's own may sit behind a proxy that does not pass this method on.
        if response.status() == StatusCode::NOT_FOUND {
            return Err(TelegramError::Content(format!("{} for {method}", response.status())));
        }
        self.read_reply(response).await.map(drop)
    }

    /// A file that a user sent, whole.
    pub async fn download(&self, file_id: &str) -> Result<Vec<u8>, TelegramError> {
        let file = self.call("getFile", &json!({"file_id": file_id})).await?;
        let path =
            file["file_path"].as_str().ok_or_else(|| TelegramError::Content("the file has no path".to_owned()))?;
        let request = self.client()?.get(format!("{}/file/bot{}/{path}", self.api, self.token)).timeout(TIMEOUT * 4);
        let response = request.send().await.map_err(|error| self.transport_failed(error))?;
        if response.status() == StatusCode::NOT_FOUND {
            let hint = "for the file. A Bot API server that runs with --local does not serve files";
            return Err(TelegramError::Content(format!("{} {hint}", response.status())));
        }
        let response = response.error_for_status().map_err(|error| self.transport_failed(error))?;
        let bytes = http::read_limited(response, MAX_DOWNLOAD_BYTES).await.map_err(|error| {
            self.client.take();
            if error.transient {
                TelegramError::Transient("the download broke off".to_owned())
            } else {
                TelegramError::Content("the file is too big".to_owned())
            }
        })?;
        if bytes.is_empty() || file["file_size"].as_u64().is_some_and(|size| size != bytes.len() as u64) {
            return Err(TelegramError::Transient("the download has the wrong size".to_owned()));
        }
        Ok(bytes)
    }

    /// Calls a method and returns its result.
    pub async fn call(&self, method: &str, parameters: &Value) -> Result<Value, TelegramError> {
        let request = self.client()?.post(self.url_of(method)).timeout(TIMEOUT).json(parameters);
        self.read_reply(request.send().await.map_err(|error| self.transport_failed(error))?).await
    }

    fn url_of(&self, method: &str) -> String {
        format!("{}/bot{}/{method}", self.api, self.token)
    }

    async fn read_reply(&self, response: Response) -> Result<Value, TelegramError> {
        let status = response.status();
        let body = response.bytes().await.map_err(|error| self.transport_failed(error))?;
        match serde_json::from_slice::<Value>(&body) {
            Ok(mut reply) if reply["ok"] == true => Ok(reply["result"].take()),
            Ok(reply) if reply["ok"] == false => Err(classify(status.as_u16(), &reply)),
            _ if status == 413 => Err(TelegramError::Content(status.to_string())),
            // A proxy's page, whatever its status, says nothing about the chat or the message.
            _ => Err(TelegramError::Transient(format!("a reply that is not the Bot API's, with status {status}"))),
        }
    }

    fn transport_failed(&self, error: reqwest::Error) -> TelegramError {
        self.client.take();
        TelegramError::Transient(http::describe(error))
    }

    fn client_builder() -> ClientBuilder {
        http::builder().redirect(reqwest::redirect::Policy::none())
    }

    fn client(&self) -> Result<Client, TelegramError> {
        if let Some((client, built)) = &*self.client.borrow()
            && built.elapsed() < self.client_lifetime.get()
        {
            return Ok(client.clone());
        }
        let client = Self::client_builder().build().map_err(|error| self.transport_failed(error))?;
        tracing::debug!("built a new Telegram client");
        self.client.replace(Some((client.clone(), Instant::now())));
        Ok(client)
    }
}

/// Telegram changes the wording of its descriptions, so the HTTP status decides wherever it can.
fn classify(status: u16, reply: &Value) -> TelegramError {
    let answer = redact::excerpt(reply["description"].as_str().unwrap_or("no reason"), 300);
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| answer.to_lowercase().contains(phrase));
    if let Some(chat) = reply["parameters"]["migrate_to_chat_id"].as_i64() {
        return TelegramError::Migrated(chat);
    }
    let fix = match status {
        429 => {
            let seconds = reply["parameters"]["retry_after"].as_u64().unwrap_or(5);
            return TelegramError::Wait(Duration::from_secs(seconds.clamp(1, 86_400)));
        }
        401 | 404 | 421 => "check the bot token",
        403 => "unblock the bot and send it /start, or add it to the group again",
        400 if says(&["chat not found", "chat_id is empty"]) => "check TELEGRAM_CHAT_ID, and send the bot /start",
        400 if says(&["thread not found", "topic_deleted"]) => {
            "check the topic's id, in TELEGRAM_TOPIC_ID or the channel's `topic`"
        }
        400 if says(&["rights", "topic_closed"]) => "ask an admin of the chat to let the bot post",
        409 => return TelegramError::Conflict(answer),
        400 | 413 => return TelegramError::Content(answer),
        _ => return TelegramError::Transient(answer),
    };
    TelegramError::Chat { answer, fix }
}
