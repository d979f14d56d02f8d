//! Gets every message to Telegram.
//!
//! A message is stored in the transaction that it is about, and leaves the queue only after
//! Telegram has accepted it. A crash in between repeats it; that is the price of never losing one.

mod backlog;
mod files;
mod item;
mod sender;
mod state;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

pub use sender::{GiveUp, moved_note};
pub use state::backoff;

use super::channels::telegram::TelegramChat;
use crate::base::clock;
use crate::base::message::{Message, Weight};
use crate::db::{DatabaseError, Result};
use crate::ledger::{Ledger, Queue, Session};

const MAX_DIRECT: usize = 20;
/// A transient ledger error, such as a lock or a database restart, raises no alert until it has lasted this long.
const LEDGER_ALERT_DELAY: Duration = Duration::from_secs(45);
/// The least time between two alerts about the ledger. On a nearly full disk, writes fail and succeed by turns.
const LEDGER_ALERT_GAP: Duration = Duration::from_secs(3600);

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
    ledger_failing_since: Cell<Option<Instant>>,
    ledger_alerted_at: Cell<Option<Instant>>,
    /// Whether an alert about the ledger has been sent, and no recovery since.
    ledger_failure_announced: Cell<bool>,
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
            ledger_failing_since: Cell::default(),
            ledger_alerted_at: Cell::default(),
            ledger_failure_announced: Cell::default(),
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

    /// Notes that the ledger cannot be written, and alerts the user if the error is permanent or has lasted.
    pub fn ledger_failed(&self, error: &DatabaseError) {
        let since = self.ledger_failing_since.get().unwrap_or_else(|| {
            tracing::error!("the ledger cannot be written, and etld keeps trying: {error}");
            Instant::now()
        });
        self.ledger_failing_since.set(Some(since));
        if !error.is_transient() || since.elapsed() > LEDGER_ALERT_DELAY {
            self.report_ledger_failure(error);
        }
    }

    /// Alerts the user now that the ledger cannot be written, unless they know already.
    pub fn report_ledger_failure(&self, error: &DatabaseError) {
        let alerted_lately = self.ledger_alerted_at.get().is_some_and(|at| at.elapsed() <= LEDGER_ALERT_GAP);
        if !alerted_lately && !self.ledger_failure_announced.get() {
            self.ledger_alerted_at.set(Some(Instant::now()));
            self.ledger_failure_announced.set(true);
            let advice = format!(
                "{error}\nNo step starts until this clears. Check the free space, the data folder's owner, and the database; `etld doctor` helps."
            );
            self.post_directly(Message {
                weight: Weight::Failure,
                ..Message::alert("🚨 etld cannot write its ledger", advice)
            });
        }
    }

    pub fn ledger_worked(&self) {
        if self.ledger_failing_since.take().is_some() {
            tracing::info!("the ledger can be written again");
        }
        if self.ledger_failure_announced.take() {
            self.post_directly(Message::new(Weight::Notable, "✅ etld can write its ledger again, and work goes on"));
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
