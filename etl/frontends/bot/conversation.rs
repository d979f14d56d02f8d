//! One handler's side of a chat: whom it listens to, and where its replies go.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;

use super::ChatHandler;
use super::update::{Update, UpdateContent};
use crate::base::clock::{self, Timestamp};
use crate::base::message::{Attachment, Message, Severity};
use crate::base::text;
use crate::db::Result;
use crate::engine::daemon::Daemon;
use crate::ledger::Session;
use crate::notify::channels::telegram::TelegramChat;
use crate::notify::outbox::Outbox;

/// A command that changes something is refused once it has waited this long.
const STALE_AFTER: Duration = Duration::from_secs(600);

pub struct Conversation {
    pub(super) handler: Rc<dyn ChatHandler>,
    pub replies: Outbox,
    /// What `health` should say of the handler, while something is wrong with it.
    pub problem: RefCell<Option<String>>,
    pub(super) has_updates: Notify,
    has_warned_of_stranger: Cell<bool>,
}

impl Conversation {
    pub(super) fn new(handler: Rc<dyn ChatHandler>, telegram: TelegramChat, daemon: &Daemon) -> Self {
        let settings = &daemon.project().settings.telegram;
        telegram.bot.rotate_every(settings.rotate_client);
        let chat = &telegram.chat;
        if chat.parse::<u64>().is_err() && settings.allowed_users.is_empty() {
            tracing::warn!(
                "no command is heard: {chat} is not a private chat, and allowed_users under [telegram] is empty"
            );
        } else if chat.starts_with('@') {
            tracing::warn!(
                "commands are heard only if {chat} is a group: a post in a channel does not say who wrote it"
            );
        }
        let replies = Outbox::for_replies(handler.queue(), telegram);
        replies.attach(daemon.ledger.clone());
        Self {
            handler,
            replies,
            problem: RefCell::default(),
            has_updates: Notify::new(),
            has_warned_of_stranger: Cell::default(),
        }
    }

    pub fn telegram(&self) -> &TelegramChat {
        self.replies.telegram().expect("a conversation has a bot")
    }

    /// Whether `update` comes from this chat, and from a person who is heard there.
    /// `moved_to` is the chat's new id, if it has become a supergroup.
    pub(super) fn hears(&self, update: &Update, moved_to: Option<i64>, allowed_users: &[i64]) -> bool {
        let chat = &self.telegram().chat;
        // Telegram takes `@name` for a public group or channel only, so a person of that name is a stranger.
        let is_named = |name: &String| chat.strip_prefix('@').is_some_and(|wanted| wanted.eq_ignore_ascii_case(name));
        let is_this_chat = chat.parse() == Ok(update.chat)
            || moved_to == Some(update.chat)
            || (!update.is_private && update.chat_name.as_ref().is_some_and(is_named));
        if !is_this_chat {
            return false;
        }
        if update.is_private {
            return true;
        }
        if !self.handler.hears_groups() {
            return false;
        }
        let is_allowed = update.user.is_some_and(|user| allowed_users.contains(&user));
        let is_request = matches!(update.body, UpdateContent::Command { .. } | UpdateContent::Press { .. });
        if !is_allowed && is_request && !self.has_warned_of_stranger.get() {
            self.has_warned_of_stranger.set(true);
            tracing::warn!("a command from the group is ignored, as its sender is not in allowed_users");
        }
        is_allowed
    }

    /// Returns when this process has stored more updates, or after `longest`.
    pub async fn wait_for_updates(&self, longest: Duration) {
        let _ = tokio::time::timeout(longest, self.has_updates.notified()).await;
    }

    /// Marks the update handled and commits, with the answer. Returns false, and commits nothing,
    /// if another process has handled it already.
    pub async fn commit_answer(
        &self,
        mut session: Session<'_>,
        update_id: i64,
        message: Option<Message>,
        file: Option<Attachment>,
    ) -> Result<bool> {
        if !session.mark_handled(update_id).await? {
            return Ok(false);
        }
        if let Some(file) = &file {
            session.enqueue_attachment(self.handler.queue(), file).await?;
        }
        self.replies.commit(session, message.into_iter().collect()).await?;
        Ok(true)
    }
}

pub fn reply(text: impl Into<String>) -> Message {
    Message::new(Severity::Info, text)
}

/// The reply to a command that has waited so long that it may no longer be wanted.
pub fn refusal_if_stale(command: &str, update: &Update, now: Timestamp) -> Option<Message> {
    let waited = clock::between(update.sent_at, now);
    (waited > STALE_AFTER).then(|| {
        let waited = text::duration(waited);
        reply(format!(
            "⏰ /{command} was sent {waited} ago, so I did not carry it out. Send it again if you still want it."
        ))
    })
}
