//! Takes letters from the queue, oldest first, and deals with each answer that Telegram can give.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Outbox;
use super::backlog::Backlog;
use crate::base::clock::{self, Timestamp};
use crate::base::message::{Markup, Message, Style, Weight};
use crate::base::{faults, text};
use crate::db::Result;
use crate::ledger::{Lease, Ledger, OutboxItem, Queue, QueuedItem, Resource, SendTrouble};
use crate::notify::channels::telegram::{TelegramChat, TelegramError};

/// How soon a letter that another process queued is noticed.
const IDLE_LOOK: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const LATE: Duration = Duration::from_secs(60);
/// A queue is folded when it is this long and late, or very long.
const FOLD_LATE: usize = 6;
const FOLD_ANY: usize = 30;
const FOLD_AT_ONCE: u32 = 500;

#[derive(Default)]
pub struct SenderState {
    has_lease: Cell<bool>,
    failures: Cell<u32>,
    last_trouble: RefCell<Option<SendTrouble>>,
    /// Sent, but still queued because the ledger could not be written. It must not go out again.
    sent: Cell<Option<i64>>,
    /// The id that the chat was given when it became a supergroup.
    pub moved_to: Cell<Option<i64>>,
    /// As `sent`, for an attachment.
    pub sent_file: Cell<Option<i64>>,
    pub file_failures: Cell<u32>,
}

pub enum SenderPause {
    Now,
    After(Duration),
    /// The same, but a new message need not wait.
    Rest(Duration),
    Idle,
}

/// When [`Outbox::flush`] stops waiting before its time is up.
#[derive(Clone, Copy, PartialEq)]
pub enum GiveUp {
    /// Only when nothing can get through until a person acts.
    WhenBlocked,
    /// For a process that is stopping, and has no time for a retry.
    OnAnyFailure,
}

impl Outbox {
    /// Sends for ever.
    pub async fn serve(&self) {
        loop {
            faults::panic_point("sender");
            match self.advance().await {
                SenderPause::Now => {}
                SenderPause::After(pause) => sleep(pause).await,
                SenderPause::Rest(pause) => _ = timeout(pause, self.wake.notified()).await,
                SenderPause::Idle => _ = timeout(IDLE_LOOK, self.wake.notified()).await,
            }
        }
    }

    /// Waits up to `limit` for [`serve`](Self::serve) to send everything, and returns whether it did.
    pub async fn flush(&self, limit: Duration, give_up: GiveUp) -> bool {
        let ledger = self.ledger.borrow().clone();
        let drain = async {
            while self.telegram.is_some() {
                let queued = async { ledger.as_ref()?.read().await.ok()?.queue_length(self.queue).await.ok() }.await;
                if !self.sender.has_lease.get() {
                    if queued.is_none_or(|(count, _)| count == 0) && self.direct.borrow().is_empty() {
                        break;
                    }
                    let held = self.sender.last_trouble.borrow().as_ref().is_some_and(|trouble| trouble.held);
                    if held
                        || (give_up == GiveUp::OnAnyFailure
                            && self.sender.failures.get() + self.sender.file_failures.get() > 0)
                    {
                        return false;
                    }
                }
                sleep(Duration::from_millis(5)).await;
            }
            true
        };
        timeout(limit, drain).await.unwrap_or(false)
    }

    async fn advance(&self) -> SenderPause {
        let Some(telegram) = &self.telegram else { return SenderPause::Idle };
        let direct = self.direct.borrow().front().cloned();
        if let Some((made_at, message)) = direct {
            let sent = self.deliver(telegram, message, made_at).await;
            if sent.is_ok() {
                self.direct.borrow_mut().pop_front();
            }
            return self.pace(sent);
        }
        let Some(ledger) = self.ledger.borrow().clone() else { return SenderPause::Idle };
        self.advance_queue(telegram, &ledger).await.unwrap_or_else(|error| {
            tracing::debug!("the outbox waits for the ledger: {error}");
            SenderPause::After(Duration::from_secs(1))
        })
    }

    async fn advance_queue(&self, telegram: &TelegramChat, ledger: &Rc<Ledger>) -> Result<SenderPause> {
        if ledger.read().await?.queue_length(self.queue).await?.0 == 0 {
            return Ok(SenderPause::Idle);
        }
        let Some(lease) = ledger.acquire(Resource::Sender(self.queue)).await? else {
            return Ok(SenderPause::After(Duration::from_millis(200)));
        };
        self.sender.has_lease.set(true);
        let next = self.send_oldest(telegram, ledger, &lease).await;
        lease.release().await;
        self.sender.has_lease.set(false);
        next
    }

    async fn send_oldest(&self, telegram: &TelegramChat, ledger: &Ledger, lease: &Lease) -> Result<SenderPause> {
        let moved_note = moved_note(&telegram.chat);
        let mut next = SenderPause::Now;
        if self.sender.sent.get().is_none() {
            let moved_to = ledger.read().await?.read_note(&moved_note).await?;
            self.sender.moved_to.set(self.sender.moved_to.get().or(moved_to));
            let Some(QueuedItem { id, queued_at, letter }) = oldest(ledger, self.queue, lease).await? else {
                return self.send_oldest_file(telegram, ledger, lease).await;
            };
            let sent = match letter {
                OutboxItem::Message(message) => self.deliver(telegram, message, queued_at).await,
                OutboxItem::Backlog(backlog) => {
                    self.deliver(telegram, backlog.to_message(queued_at), clock::now()).await
                }
            };
            self.sender.sent.set(sent.is_ok().then_some(id));
            next = self.pace(sent);
        }
        let trouble = self.sender.last_trouble.borrow().clone();
        let record = async {
            let mut session = ledger.write_under(lease).await?;
            if let Some(id) = self.sender.sent.get() {
                session.dequeue(id).await?;
            }
            if let Some(chat) = self.sender.moved_to.get() {
                session.write_note(&moved_note, &chat).await?;
            }
            session.set_send_trouble(self.queue, trouble.as_ref()).await?;
            session.commit().await
        };
        match record.await {
            Ok(()) => self.sender.sent.set(None),
            Err(error) if matches!(next, SenderPause::Now) => return Err(error),
            Err(_) => {}
        }
        Ok(next)
    }

    /// Sends the message, in plainer and shorter forms if Telegram refuses it for its content.
    async fn deliver(
        &self,
        telegram: &TelegramChat,
        mut message: Message,
        made_at: Timestamp,
    ) -> std::result::Result<(), TelegramError> {
        let delay = clock::between(made_at, clock::now());
        if delay >= LATE {
            let note = format!(
                "⏰ This message is {} late: it was written {}",
                text::duration(delay),
                clock::readable(made_at)
            );
            message.push(Weight::Essential, Style::Paragraph, note);
        }
        let rest = "Telegram refused the rest of this message. See `etld history` and the log.";
        let forms = [
            (&message, Markup::Html),
            (&message, Markup::Plain),
            (&Message::alert(&message.headline, rest), Markup::Plain),
            (&Message::alert("etld has something to tell you", rest), Markup::Plain),
        ];
        let mut answer = String::new();
        for (form, markup) in forms {
            match telegram.bot.send(&self.chat(telegram), form, markup).await {
                Err(TelegramError::Content(refusal)) => {
                    tracing::warn!("Telegram refused a message ({refusal}); sending it in a plainer form");
                    answer = refusal;
                }
                Ok(()) => {
                    if self.queue == Queue::ALERTS {
                        tracing::info!("sent to Telegram: {}", message.headline);
                    }
                    return Ok(());
                }
                other => return other,
            }
        }
        // What refuses even fixed words is not about content.
        Err(TelegramError::Chat { answer, fix: "check TELEGRAM_CHAT_ID and the bot's rights in that chat" })
    }

    pub(super) fn chat(&self, telegram: &TelegramChat) -> String {
        self.sender.moved_to.get().map_or_else(|| telegram.chat.clone(), |chat| chat.to_string())
    }

    fn pace(&self, sent: std::result::Result<(), TelegramError>) -> SenderPause {
        let Err(error) = sent else {
            self.sender.failures.set(0);
            self.sender.last_trouble.take();
            return SenderPause::Now;
        };
        if let TelegramError::Migrated(chat) = error
            && self.sender.moved_to.replace(Some(chat)) != Some(chat)
        {
            tracing::warn!("{error}; etld writes there from now on, and you can set TELEGRAM_CHAT_ID to it");
            return SenderPause::Now;
        }
        let trouble = SendTrouble {
            cause: crate::base::redact::scrub(&error.to_string()).into_owned(),
            held: matches!(error, TelegramError::Chat { .. }),
        };
        if self.sender.last_trouble.replace(Some(trouble.clone())) != Some(trouble) {
            tracing::warn!("a message stays queued: {error}");
        }
        let failures = self.sender.failures.replace(self.sender.failures.get() + 1);
        SenderPause::After(match error {
            TelegramError::Wait(pause) => pause,
            _ => backoff(failures),
        })
    }
}

/// The name under which the ledger keeps the id that a chat has moved to.
pub fn moved_note(chat: &str) -> String {
    format!("chat {chat}")
}

pub fn backoff(earlier_failures: u32) -> Duration {
    LONGEST_PAUSE.min(Duration::from_secs(1 << earlier_failures.min(10)))
}

/// The oldest letter, after folding a backlog into it. That also bounds a queue that is held.
async fn oldest(ledger: &Ledger, queue: Queue, lease: &Lease) -> Result<Option<QueuedItem>> {
    loop {
        let queued = ledger.read().await?.queued(queue, if queue == Queue::ALERTS { FOLD_AT_ONCE } else { 1 }).await?;
        let Some(first) = queued.first() else { return Ok(None) };
        let (id, late) = (first.id, clock::between(first.queued_at, clock::now()) >= LATE);
        // A digest that is still waiting takes in whatever has come since.
        let enough = match first.letter {
            OutboxItem::Backlog(_) => 2,
            _ if late => FOLD_LATE,
            _ => FOLD_ANY,
        };
        if queued.len() < enough {
            return Ok(queued.into_iter().next());
        }
        let mut session = ledger.write_under(lease).await?;
        let mut backlog = Backlog::default();
        for letter in queued {
            backlog.append(match letter.letter {
                OutboxItem::Message(message) => message.into(),
                OutboxItem::Backlog(backlog) => backlog,
            });
            if letter.id != id {
                session.dequeue(letter.id).await?;
            }
        }
        session.rewrite_letter(id, &OutboxItem::Backlog(backlog)).await?;
        session.commit().await?;
    }
}
