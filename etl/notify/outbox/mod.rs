//! Gets every message to Telegram.
//!
//! A message is stored in the transaction that it is about, and leaves the queue only after
//! Telegram has accepted it. A crash in between repeats it; that is the price of never losing one.

mod backlog;
mod files;
mod item;
mod ledger_alarm;
mod sender;
mod state;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use tokio::sync::Notify;

pub use ledger_alarm::WatchedWrite;
pub use sender::{GiveUp, moved_note};
pub use state::backoff;

use super::channels::telegram::TelegramChat;
use crate::base::clock;
use crate::base::message::{Message, Weight};
use crate::db::Result;
use crate::ledger::{Ledger, Queue, Session};

const MAX_DIRECT: usize = 20;

pub struct Outbox {
    /// There is none while the config cannot be read.
    ledger: RefCell<Option<Rc<Ledger>>>,
    queue: Queue,
    telegram: Option<TelegramChat>,
    /// Whether messages are logged as well. A command prints its own.
    logs: bool,
    /// Messages that are sent from memory, without the ledger, each with when it was made.
    direct: RefCell<VecDeque<(clock::Timestamp, Message)>>,
    wake: Notify,
    sender: state::SenderState,
    ledger_alarm: ledger_alarm::LedgerAlarm,
}

impl Outbox {
    /// For a command, which prints its own summary.
    pub fn new(telegram: Option<TelegramChat>) -> Self {
        Self {
            ledger: RefCell::default(),
            queue: Queue::ALERTS,
            telegram,
            logs: false,
            direct: RefCell::default(),
            wake: Notify::new(),
            sender: state::SenderState::default(),
            ledger_alarm: Default::default(),
        }
    }

    /// For the daemon, whose log shows each message too.
    pub fn with_logging(telegram: Option<TelegramChat>) -> Self {
        Self { logs: true, ..Self::new(telegram) }
    }

    /// For a queue of replies, which are never logged and never folded.
    pub fn for_replies(queue: Queue, telegram: TelegramChat) -> Self {
        Self { queue, ..Self::new(Some(telegram)) }
    }

    pub fn attach(&self, ledger: Rc<Ledger>) {
        self.ledger.replace(Some(ledger));
    }

    pub fn telegram(&self) -> Option<&TelegramChat> {
        self.telegram.as_ref()
    }

    /// Commits the transaction with `messages` in it. With no token nothing is queued.
    pub async fn commit(&self, mut session: Session<'_>, messages: Vec<Message>) -> Result<()> {
        let messages: Vec<Message> = messages.into_iter().map(Message::scrubbed).collect();
        if self.telegram.is_some() {
            for message in &messages {
                item::enqueue(&mut session, self.queue, message.clone()).await?;
            }
        }
        session.commit().await?;
        messages.iter().for_each(|message| self.log(message));
        // A reply may be only a file, which the caller has queued in this session.
        if !messages.is_empty() || self.queue != Queue::ALERTS {
            self.wake.notify_one();
        }
        Ok(())
    }

    /// Queues a message on its own, or failing that sends it directly.
    pub async fn post(&self, message: Message) {
        let ledger = self.ledger.borrow().clone();
        if let Some(ledger) = ledger
            && let Ok(session) = ledger.write().await
            && self.commit(session, vec![message.clone()]).await.is_ok()
        {
            return;
        }
        self.post_directly(message);
    }

    /// Sends without the ledger. The message is tried for as long as this process lives.
    pub fn post_directly(&self, message: Message) {
        let message = message.scrubbed();
        self.log(&message);
        let mut direct = self.direct.borrow_mut();
        if self.telegram.is_some() && direct.len() < MAX_DIRECT {
            direct.push_back((clock::now(), message));
            self.wake.notify_one();
        }
    }

    fn log(&self, message: &Message) {
        if !self.logs {
            return;
        }
        match message.weight {
            Weight::Routine | Weight::Notable => tracing::info!("{}", message.to_text()),
            _ => tracing::warn!("{}", message.to_text()),
        }
    }

    pub fn is_logging(&self) -> bool {
        self.logs
    }
}
