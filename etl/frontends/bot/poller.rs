//! Long-polls one bot, and stores its updates in the ledger's inbox.
//!
//! Sending an offset makes Telegram forget the updates before it. So an offset is sent only after
//! its batch has been stored, and only until Telegram has answered that call. It is never saved, so
//! update ids that start again, or a new token, need no special handling.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use chrono::TimeDelta;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::update::Update;
use super::{Bot, LOOK_AGAIN};
use crate::base::clock::{self, Timestamp};
use crate::base::message::Message;
use crate::base::text;
use crate::db::Result;
use crate::ledger::{Lease, Resource, Session};
use crate::notify::channels::telegram::{BotApi, TelegramError};
use crate::notify::outbox::{WatchedWrite, backoff};

/// Shorter than the HTTP client's timeout, so that a timeout means a dead connection and not a quiet chat.
const POLL_SECONDS: u64 = 20;
/// `health` reports a poller that has had no answer for this long.
const SILENCE_LIMIT: Duration = Duration::from_secs(180);
/// Telegram drops a message that nobody has fetched for this long.
const RETENTION: TimeDelta = TimeDelta::hours(24);
/// How often the time of the last poll is written to the ledger.
const NOTE_EVERY: TimeDelta = TimeDelta::minutes(5);
/// For a server that answers an empty poll at once, instead of holding it.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(15);

pub struct Poller {
    api: BotApi,
    /// When Telegram last answered, or polling began. `None` while another replica polls.
    heard_at: Cell<Option<Timestamp>>,
    /// Why the last poll failed, if it did.
    failure: RefCell<Option<PollFailure>>,
}

#[derive(PartialEq)]
struct PollFailure {
    cause: String,
    /// Retrying will not help, so `health` reports it at once.
    needs_person: bool,
}

/// What one poll hands on to the next.
#[derive(Default)]
struct PollState {
    /// The bot's own, once Telegram has told it.
    username: Option<String>,
    offset: Option<i64>,
    failures_in_a_row: u32,
}

impl Poller {
    pub fn new(api: BotApi) -> Self {
        Self { api, heard_at: Cell::default(), failure: RefCell::default() }
    }

    pub fn id(&self) -> &str {
        self.api.id()
    }

    pub fn problem(&self) -> Option<String> {
        let silence = clock::between(self.heard_at.get()?, clock::now());
        let failure = self.failure.borrow();
        let needs_person = failure.as_ref().is_some_and(|failure| failure.needs_person);
        if silence <= SILENCE_LIMIT && !needs_person {
            return None;
        }
        let cause = failure.as_ref().map(|failure| format!(": {}", failure.cause)).unwrap_or_default();
        Some(format!("the bot is not receiving messages{cause}"))
    }

    /// Polls whenever this replica can get the bot's lease.
    pub async fn serve(&self, owner: &Bot) {
        loop {
            if let Ok(Some(lease)) = owner.daemon.ledger.acquire(Resource::Poller(self.id())).await {
                self.heard_at.set(Some(clock::now()));
                tokio::select! {
                    () = lease.lost() => {}
                    () = self.poll(owner, &lease) => {}
                }
                self.heard_at.set(None);
            }
            sleep(LOOK_AGAIN).await;
        }
    }

    async fn poll(&self, owner: &Bot, lease: &Lease) {
        let mut state = PollState::default();
        let write = owner.daemon.outbox.watch_write("the chat");
        loop {
            sleep(self.poll_once(owner, lease, &write, &mut state).await).await;
        }
    }

    /// Fetches and stores one batch. Returns how long to pause before the next.
    async fn poll_once(&self, owner: &Bot, lease: &Lease, write: &WatchedWrite<'_>, state: &mut PollState) -> Duration {
        let began = tokio::time::Instant::now();
        let batch = match self.fetch(owner, state).await {
            Ok(batch) => batch,
            Err(error) => {
                state.failures_in_a_row += 1;
                return self.handle_failure(owner, error, state.failures_in_a_row).await;
            }
        };
        if let Err(error) = self.store(owner, lease, &batch, state.username.as_deref().unwrap_or_default()).await {
            // With no offset, Telegram delivers the same batch again.
            state.offset = None;
            write.failed(&error);
            return LOOK_AGAIN;
        }
        write.worked();
        state.offset = batch.last().and_then(|last| last["update_id"].as_i64()).map(|last| last + 1);
        state.failures_in_a_row = 0;
        self.record_outcome(owner, None);
        if batch.is_empty() { MIN_POLL_INTERVAL.saturating_sub(began.elapsed()) } else { Duration::ZERO }
    }

    async fn fetch(&self, owner: &Bot, state: &mut PollState) -> std::result::Result<Vec<Value>, TelegramError> {
        if state.username.is_none() {
            state.username = Some(self.introduce(owner).await?);
        }
        // Telegram remembers `allowed_updates`, also from another program that used this token. So it is always sent.
        let kinds = ["message", "edited_message", "callback_query"];
        let mut parameters = json!({"timeout": POLL_SECONDS, "allowed_updates": kinds});
        if let Some(offset) = state.offset {
            parameters["offset"] = json!(offset);
        }
        match self.api.call("getUpdates", &parameters).await? {
            Value::Array(batch) => Ok(batch),
            _ => Ok(Vec::new()),
        }
    }

    /// Returns how long to pause before the next poll.
    async fn handle_failure(&self, owner: &Bot, error: TelegramError, failures_in_a_row: u32) -> Duration {
        let needs_person = matches!(error, TelegramError::Chat { .. } | TelegramError::Conflict(_));
        self.record_outcome(owner, Some(PollFailure { cause: error.to_string(), needs_person }));
        match error {
            TelegramError::Wait(pause) => pause,
            TelegramError::Conflict(answer) => {
                let _ = self.explain_conflict(owner, &answer).await;
                backoff(failures_in_a_row + 1)
            }
            _ => backoff(failures_in_a_row - 1).min(MAX_BACKOFF),
        }
    }

    /// Registers the command menu, and returns the bot's username.
    async fn introduce(&self, owner: &Bot) -> std::result::Result<String, TelegramError> {
        let username = self.api.call("getMe", &json!({})).await?["username"].as_str().unwrap_or_default().to_owned();
        let menu = super::menu(owner.conversations_of(self.id()));
        let commands: Vec<Value> =
            menu.iter().map(|(name, description)| json!({"command": name, "description": description})).collect();
        match self.api.call("setMyCommands", &json!({"commands": commands})).await {
            Err(error @ (TelegramError::Transient(_) | TelegramError::Wait(_))) => return Err(error),
            Err(error) => tracing::warn!("the command menu was not set: {error}"),
            Ok(_) => {}
        }
        tracing::info!("listening as @{username}");
        Ok(username)
    }

    /// Keeps how a poll went. A change is logged, and wakes the daemon if `health` is affected.
    fn record_outcome(&self, owner: &Bot, failure: Option<PollFailure>) {
        let problem_before = self.problem();
        if *self.failure.borrow() != failure {
            match &failure {
                Some(failure) => tracing::warn!("polling failed, and goes on: {}", failure.cause),
                None => tracing::info!("polling works again"),
            }
        }
        if failure.is_none() {
            self.heard_at.set(Some(clock::now()));
        }
        self.failure.replace(failure);
        if self.problem() != problem_before {
            owner.daemon.wake();
        }
    }

    /// Commits a batch to the inbox, and wakes the handlers.
    async fn store(&self, owner: &Bot, lease: &Lease, batch: &[Value], username: &str) -> Result<()> {
        let mut session = owner.daemon.ledger.write_under(lease).await?;
        self.enqueue(owner, &mut session, batch, username).await?;
        let warning = self.record_poll_time(&mut session).await?;
        let conversation = owner.conversations_of(self.id()).last().expect("a poller has a conversation");
        conversation.replies.commit(session, warning.into_iter().collect()).await?;
        if !batch.is_empty() {
            owner.conversations.iter().for_each(|conversation| conversation.has_updates.notify_one());
        }
        Ok(())
    }

    /// Puts each update in the queue of the handler that it is for, and drops those that are for none.
    async fn enqueue(&self, owner: &Bot, session: &mut Session<'_>, batch: &[Value], username: &str) -> Result<()> {
        let mut chats = Vec::new();
        for conversation in owner.conversations_of(self.id()) {
            let moved_to = session.read_note(&conversation.telegram().supergroup.note).await?;
            chats.push((conversation, moved_to));
        }
        let allowed_users = &owner.daemon.project().settings.telegram.allowed_users;
        for raw in batch {
            let Some((update, id)) = Update::read(raw, username).zip(raw["update_id"].as_i64()) else { continue };
            let listeners =
                chats.iter().filter(|(conversation, moved_to)| conversation.hears(&update, *moved_to, allowed_users));
            let listeners: Vec<_> = listeners.map(|(conversation, _)| *conversation).collect();
            if let Some(conversation) = Bot::route(&listeners, &update) {
                session.receive(conversation.handler.queue(), &update.key(self.id(), id), &update).await?;
            }
        }
        Ok(())
    }

    /// Returns a warning if the previous poll was so long ago that Telegram may have dropped messages.
    async fn record_poll_time(&self, session: &mut Session<'_>) -> Result<Option<Message>> {
        let note = format!("polled {}", self.id());
        let now = clock::now();
        let last: Option<Timestamp> = session.read_note(&note).await?;
        if last.is_none_or(|last| (now - last).abs() > NOTE_EVERY) {
            session.write_note(&note, &now).await?;
        }
        let Some(last) = last.filter(|last| now - *last > RETENTION) else { return Ok(None) };
        let silence = text::duration(clock::between(last, now));
        let headline = format!("⚠️ the bot heard nothing for {silence}, and Telegram keeps messages for 24 h");
        let advice = format!(
            "Anything that you sent it between {} and {} is lost; please send it again.",
            clock::readable(last),
            clock::readable(now - RETENTION)
        );
        Ok(Some(Message::alert(headline, advice)))
    }

    /// Tells the chat, once a week at most, that another program is using the bot. If that program
    /// has set a webhook, etld leaves it in place: deleting it would break the program.
    async fn explain_conflict(&self, owner: &Bot, answer: &str) -> Result<()> {
        let note = format!("conflict {}", self.id());
        let now = clock::now();
        let mut session = owner.daemon.ledger.write().await?;
        if session.read_note::<Timestamp>(&note).await?.is_some_and(|told| (now - told).abs() < TimeDelta::weeks(1)) {
            return session.commit().await;
        }
        session.write_note(&note, &now).await?;
        let cause = if answer.to_lowercase().contains("webhook") {
            "Another program has set a webhook for it, so etld gets none of your messages"
        } else {
            "Another program polls it too, so each gets only some of your messages"
        };
        let advice = format!("{cause}. Stop that program, or give etld a bot of its own from @BotFather.");
        let conversation = owner.conversations_of(self.id()).next().expect("a poller has a conversation");
        conversation.replies.commit(session, vec![Message::alert("⚠️ something else is using this bot", advice)]).await
    }
}
