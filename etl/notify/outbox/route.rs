//! One channel as the outbox sees it: its queue, and what its sender remembers between attempts.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;

use super::pacing::Pacer;
use crate::base::clock::{self, Timestamp};
use crate::base::message::Message;
use crate::config::{ChannelSettings, DEFAULT_CHANNEL};
use crate::ledger::{Queue, SendTrouble};
use crate::notify::channels::Channel;

pub struct Route {
    pub name: String,
    pub queue: Queue,
    /// `None` for the default chat, and for a conversation's replies.
    pub settings: Option<ChannelSettings>,
    /// `None` in a nested run, which has no bot token. It only queues, and the etld around it sends.
    pub channel: Option<Rc<dyn Channel>>,
    /// `None` for a conversation's replies, which are sent in order as they come, and never joined.
    pub pacer: Option<Rc<Pacer>>,
    /// Messages that are sent from memory, because the ledger cannot take them.
    pub direct: RefCell<VecDeque<DirectMessage>>,
    pub has_messages: Notify,
    pub has_files: Notify,
    pub progress: SendProgress,
}

pub struct DirectMessage {
    pub made_at: Timestamp,
    pub message: Message,
    /// The fallback channels that have been given it too.
    pub relayed_to: Vec<String>,
}

#[derive(Default)]
pub struct SendProgress {
    /// Attempts, at a message or a file, whose outcome is not recorded yet.
    pub attempts_open: Cell<u32>,
    /// Failed attempts in a row.
    pub message_failures: Cell<u32>,
    pub file_failures: Cell<u32>,
    pub last_trouble: RefCell<Option<SendTrouble>>,
    /// The latest time at which the channel is known not to have been sending.
    pub stalled_until: Cell<Timestamp>,
}

/// Counts an attempt as open until it is dropped, also by a panic.
pub struct OpenAttempt<'a>(&'a Cell<u32>);

impl Drop for OpenAttempt<'_> {
    fn drop(&mut self) {
        self.0.update(|open| open - 1);
    }
}

impl Route {
    pub fn new(name: &str, queue: Queue, channel: Option<Rc<dyn Channel>>) -> Self {
        Self {
            name: name.to_owned(),
            queue,
            settings: None,
            channel,
            pacer: None,
            direct: RefCell::default(),
            has_messages: Notify::new(),
            has_files: Notify::new(),
            progress: SendProgress { stalled_until: Cell::new(clock::now()), ..SendProgress::default() },
        }
    }

    /// What the log calls it.
    pub fn title(&self) -> &str {
        if self.name == DEFAULT_CHANNEL { "Telegram" } else { &self.name }
    }

    pub fn fallback_after(&self) -> Option<Duration> {
        self.settings.as_ref()?.fallback_after
    }

    pub fn takes_files(&self) -> bool {
        self.channel.as_ref().is_none_or(|channel| channel.takes_files())
    }

    pub fn begin_attempt(&self) -> OpenAttempt<'_> {
        self.progress.attempts_open.update(|open| open + 1);
        OpenAttempt(&self.progress.attempts_open)
    }

    pub async fn wait_for_turn(&self) {
        if let Some(pacer) = &self.pacer {
            pacer.wait_for_turn().await;
        }
    }

    /// Whether nothing will get through until a person acts.
    pub fn is_blocked(&self) -> bool {
        self.progress.last_trouble.borrow().as_ref().is_some_and(|trouble| trouble.held)
    }

    pub fn is_failing(&self) -> bool {
        self.progress.message_failures.get() > 0 || self.progress.file_failures.get() > 0
    }

    /// Queues a message in memory, unless the last one there says the same.
    pub fn push_direct(&self, made_at: Timestamp, message: Message) {
        /// Only etld's own trouble is sent this way, so there are few.
        const MAX_DIRECT: usize = 100;
        let mut direct = self.direct.borrow_mut();
        if direct.back().is_some_and(|last| last.message.identity() == message.identity()) {
            return;
        }
        if direct.len() == MAX_DIRECT {
            // The first may be in flight, and the newest say how things stand.
            direct.remove(1);
        }
        direct.push_back(DirectMessage { made_at, message, relayed_to: Vec::new() });
        self.has_messages.notify_one();
    }
}
