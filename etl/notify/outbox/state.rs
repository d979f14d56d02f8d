//! What the sender remembers from one attempt to the next, and how long it waits between them.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use crate::ledger::SendTrouble;
use crate::notify::channels::telegram::TelegramChat;

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct SenderState {
    pub has_lease: Cell<bool>,
    /// Failed attempts in a row at a message.
    pub message_failures: Cell<u32>,
    /// Failed attempts in a row at an attachment.
    pub file_failures: Cell<u32>,
    pub last_trouble: RefCell<Option<SendTrouble>>,
    /// The id of a message that was sent but is still queued, as when the ledger cannot be written.
    /// It must not go out again.
    pub sent_message: Cell<Option<i64>>,
    /// The same for an attachment.
    pub sent_file: Cell<Option<i64>>,
    /// The id that the chat was given when it became a supergroup.
    pub moved_to: Cell<Option<i64>>,
}

impl SenderState {
    /// The chat to send to: the configured one, unless it has moved.
    pub fn chat(&self, telegram: &TelegramChat) -> String {
        self.moved_to.get().map_or_else(|| telegram.chat.clone(), |chat| chat.to_string())
    }

    /// Sends to `chat` from now on. Returns false if that was so already, and trying again would not help.
    pub fn follow_move(&self, chat: i64) -> bool {
        self.moved_to.replace(Some(chat)) != Some(chat)
    }

    /// Whether nothing will get through until a person acts.
    pub fn is_blocked(&self) -> bool {
        self.last_trouble.borrow().as_ref().is_some_and(|trouble| trouble.held)
    }

    pub fn is_failing(&self) -> bool {
        self.message_failures.get() > 0 || self.file_failures.get() > 0
    }
}

/// When the sender makes its next attempt.
pub enum NextSend {
    Now,
    After(Duration),
    /// After this long, or as soon as a new message is queued.
    AfterOrOnMessage(Duration),
    /// Nothing waits to be sent.
    Idle,
}

/// One second, doubled for each earlier failure, up to a minute.
pub fn backoff(earlier_failures: u32) -> Duration {
    LONGEST_BACKOFF.min(Duration::from_secs(1 << earlier_failures.min(10)))
}
