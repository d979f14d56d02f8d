//! Long-polls one bot, and stores what it hears.
//!
//! The offset is only ever the end of the batch that was just stored, and is used until it has
//! been confirmed. None is kept, so ids that start again, or another token, need no care.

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
use crate::ledger::{Lease, Resource};
use crate::notify::channels::telegram::{self, TelegramError};
use crate::notify::outbox::{self, backoff};

/// Below the client's own timeout, which is what finds a half-open socket.
const POLL_SECONDS: u64 = 20;
const SILENCE_LIMIT: Duration = Duration::from_secs(180);
/// Telegram drops a message that nobody has fetched for this long.
const RETENTION: TimeDelta = TimeDelta::hours(24);
const NOTE_EVERY: TimeDelta = TimeDelta::minutes(5);

pub struct Poller {
    bot: telegram::BotApi,
    /// The last answer, or the start; `None` while another replica polls.
    heard_at: Cell<Option<Timestamp>>,
    /// The last error, and whether it needs a person.
    trouble: RefCell<Option<(String, bool)>>,
}

impl Poller {
    pub fn new(bot: telegram::BotApi) -> Self {
        Self { bot, heard_at: Cell::default(), trouble: RefCell::default() }
    }

    pub fn id(&self) -> &str {
        self.bot.id()
    }

    pub fn problem(&self) -> Option<String> {
        let (silence, trouble) = (clock::between(self.heard_at.get()?, clock::now()), self.trouble.borrow());
        let cause = trouble.as_ref().map(|(cause, _)| format!(": {cause}")).unwrap_or_default();
        (silence > SILENCE_LIMIT || matches!(*trouble, Some((_, true))))
            .then(|| format!("the bot is not receiving messages{cause}"))
    }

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
        let (mut username, mut offset, mut failures) = (None::<String>, None, 0);
        loop {
            let began = tokio::time::Instant::now();
            let fetched = async {
                if username.is_none() {
                    username = Some(self.introduce(owner).await?);
                }
                // The list of kinds sticks on the server, also one that another program left there.
                let mut parameters = json!({"timeout": POLL_SECONDS, "allowed_updates": ["message", "edited_message", "callback_query"]});
                if let Some(offset) = offset {
                    parameters["offset"] = json!(offset);
                }
                self.bot.call("getUpdates", &parameters).await
            };
            let pause = match fetched.await {
                Ok(batch) => {
                    let batch = batch.as_array().map(Vec::as_slice).unwrap_or_default();
                    let stored = self.store(owner, lease, batch, username.as_deref().unwrap_or_default()).await;
                    offset = batch
                        .last()
                        .and_then(|last| last["update_id"].as_i64())
                        .filter(|_| stored.is_ok())
                        .map(|last| last + 1);
                    match stored {
                        Ok(()) => {
                            self.note(owner, None);
                            failures = 0;
                            // A server that does not hold the poll must not be hammered.
                            if batch.is_empty() {
                                Duration::from_millis(500).saturating_sub(began.elapsed())
                            } else {
                                Duration::ZERO
                            }
                        }
                        Err(error) => {
                            owner.daemon.outbox.ledger_failed(&error);
                            LOOK_AGAIN
                        }
                    }
                }
                Err(error) => {
                    failures += 1;
                    self.note(owner, Some(&error));
                    match error {
                        TelegramError::Wait(pause) => pause,
                        TelegramError::Conflict(answer) => {
                            let _ = self.explain_conflict(owner, &answer).await;
                            backoff(failures + 1)
                        }
                        _ => backoff(failures - 1).min(Duration::from_secs(15)),
                    }
                }
            };
            sleep(pause).await;
        }
    }

    /// Registers the command menu, and returns the bot's username.
    async fn introduce(&self, owner: &Bot) -> std::result::Result<String, TelegramError> {
        let username = self.bot.call("getMe", &json!({})).await?["username"].as_str().unwrap_or_default().to_owned();
        let menu = super::menu(owner.conversations_of(self.id()));
        let commands: Vec<Value> =
            menu.iter().map(|(name, does)| json!({"command": name, "description": does})).collect();
        match self.bot.call("setMyCommands", &json!({"commands": commands})).await {
            Err(error @ (TelegramError::Transient(_) | TelegramError::Wait(_))) => return Err(error),
            Err(error) => tracing::warn!("the command menu was not set: {error}"),
            Ok(_) => {}
        }
        tracing::info!("listening as @{username}");
        Ok(username)
    }

    fn note(&self, owner: &Bot, error: Option<&TelegramError>) {
        let before = self.problem();
        let trouble = error
            .map(|error| (error.to_string(), matches!(error, TelegramError::Chat { .. } | TelegramError::Conflict(_))));
        match (self.trouble.replace(trouble.clone()), trouble) {
            (Some(_), None) => tracing::info!("polling works again"),
            (before, Some(now)) if before.as_ref() != Some(&now) => {
                tracing::warn!("polling failed, and goes on: {}", now.0)
            }
            _ => {}
        }
        if error.is_none() {
            self.heard_at.set(Some(clock::now()));
        }
        if self.problem() != before {
            owner.daemon.wake();
        }
    }

    async fn store(&self, owner: &Bot, lease: &Lease, batch: &[Value], username: &str) -> Result<()> {
        let (note, now) = (format!("polled {}", self.id()), clock::now());
        let mut session = owner.daemon.ledger.write_under(lease).await?;
        let mut chats = Vec::new();
        for conversation in owner.conversations_of(self.id()) {
            let moved_to = session.read_note(&outbox::moved_note(&conversation.telegram().chat)).await?;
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
        let last: Option<Timestamp> = session.read_note(&note).await?;
        if last.is_none_or(|last| (now - last).abs() > NOTE_EVERY) {
            session.write_note(&note, &now).await?;
        }
        let gap = last.filter(|last| now - *last > RETENTION).map(|last| {
            let period = format!(
                "Anything that you sent it between {} and {} is lost; please send it again.",
                clock::readable(last),
                clock::readable(now - RETENTION)
            );
            Message::alert(
                format!(
                    "⚠️ the bot heard nothing for {}, and Telegram keeps messages for 24 h",
                    text::duration(clock::between(last, now))
                ),
                period,
            )
        });
        let conversation = owner.conversations_of(self.id()).last().expect("a poller has a conversation");
        conversation.replies.commit(session, gap.into_iter().collect()).await?;
        if !batch.is_empty() {
            owner.conversations.iter().for_each(|conversation| conversation.has_updates.notify_one());
        }
        Ok(())
    }

    /// Says once a week at most what a 409 means. The webhook is not etld's to delete.
    async fn explain_conflict(&self, owner: &Bot, answer: &str) -> Result<()> {
        let (note, now) = (format!("conflict {}", self.id()), clock::now());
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
