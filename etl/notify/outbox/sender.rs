//! Takes messages from the queue, oldest first, and deals with each answer that Telegram can give.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Outbox;
use super::backlog::Backlog;
use super::item::OutboxItem;
use super::state::{NextSend, backoff};
use crate::base::clock::{self, Timestamp};
use crate::base::message::{Markup, Message, Style, Weight};
use crate::base::{faults, redact, text};
use crate::db::Result;
use crate::ledger::{Lease, Ledger, Queue, QueuedItem, Resource, SendTrouble};
use crate::notify::channels::telegram::{TelegramChat, TelegramError};

/// How soon a message that another process queued is noticed.
const IDLE_POLL: Duration = Duration::from_secs(5);
/// A message that has waited this long says so.
const LATE: Duration = Duration::from_secs(60);
/// A queue of this length is folded into a backlog if its oldest message is late.
const FOLD_LENGTH_IF_LATE: usize = 6;
/// A queue of this length is always folded.
const FOLD_LENGTH: usize = 30;
/// The most items that one transaction folds.
const FOLD_BATCH: u32 = 500;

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
            match self.send_next().await {
                NextSend::Now => {}
                NextSend::After(pause) => sleep(pause).await,
                NextSend::AfterOrOnMessage(pause) => _ = timeout(pause, self.wake.notified()).await,
                NextSend::Idle => _ = timeout(IDLE_POLL, self.wake.notified()).await,
            }
        }
    }

    /// Waits up to `limit` for [`serve`](Self::serve) to send everything, and returns whether it did.
    pub async fn flush(&self, limit: Duration, give_up: GiveUp) -> bool {
        let drain = async {
            while self.telegram.is_some() {
                let queued = self.queued_count().await;
                // While the sender holds its lease, the outcome of its attempt is not recorded yet.
                if !self.sender.has_lease.get() {
                    if queued.unwrap_or(0) == 0 && self.direct.borrow().is_empty() {
                        break;
                    }
                    if self.sender.is_blocked() || (give_up == GiveUp::OnAnyFailure && self.sender.is_failing()) {
                        return false;
                    }
                }
                sleep(Duration::from_millis(5)).await;
            }
            true
        };
        timeout(limit, drain).await.unwrap_or(false)
    }

    /// `None` when there is no ledger, or it cannot be read.
    async fn queued_count(&self) -> Option<u64> {
        let ledger = self.ledger.borrow().clone()?;
        let (count, _) = ledger.read().await.ok()?.queue_length(self.queue).await.ok()?;
        Some(count)
    }

    /// Makes one attempt to send. Direct messages go before those in the ledger.
    async fn send_next(&self) -> NextSend {
        let Some(telegram) = &self.telegram else { return NextSend::Idle };
        let direct = self.direct.borrow().front().cloned();
        if let Some((made_at, message)) = direct {
            let sent = self.deliver(telegram, message, made_at).await;
            if sent.is_ok() {
                self.direct.borrow_mut().pop_front();
            }
            return self.note_attempt(sent);
        }
        let Some(ledger) = self.ledger.borrow().clone() else { return NextSend::Idle };
        self.send_from_queue(telegram, &ledger).await.unwrap_or_else(|error| {
            tracing::debug!("the outbox waits for the ledger: {error}");
            NextSend::After(Duration::from_secs(1))
        })
    }

    async fn send_from_queue(&self, telegram: &TelegramChat, ledger: &Rc<Ledger>) -> Result<NextSend> {
        let (count, _) = ledger.read().await?.queue_length(self.queue).await?;
        if count == 0 {
            return Ok(NextSend::Idle);
        }
        let Some(lease) = ledger.acquire(Resource::Sender(self.queue)).await? else {
            return Ok(NextSend::After(Duration::from_millis(200)));
        };
        self.sender.has_lease.set(true);
        let next = self.send_oldest(telegram, ledger, &lease).await;
        lease.release().await;
        self.sender.has_lease.set(false);
        next
    }

    async fn send_oldest(&self, telegram: &TelegramChat, ledger: &Ledger, lease: &Lease) -> Result<NextSend> {
        let mut next = NextSend::Now;
        // If the last message was sent and could not be dequeued, only the write below is repeated.
        if self.sender.sent_message.get().is_none() {
            let stored_move = ledger.read().await?.read_note(&moved_note(&telegram.chat)).await?;
            self.sender.moved_to.set(self.sender.moved_to.get().or(stored_move));
            let Some(QueuedItem { id, queued_at, item }) = fold_and_peek(ledger, self.queue, lease).await? else {
                return self.send_oldest_file(telegram, ledger, lease).await;
            };
            let sent = match item {
                OutboxItem::Message(message) => self.deliver(telegram, message, queued_at).await,
                OutboxItem::Backlog(backlog) => {
                    self.deliver(telegram, backlog.to_message(queued_at), clock::now()).await
                }
            };
            if sent.is_ok() {
                self.sender.sent_message.set(Some(id));
            }
            next = self.note_attempt(sent);
        }
        match self.store_attempt(telegram, ledger, lease).await {
            Ok(()) => self.sender.sent_message.set(None),
            Err(error) if matches!(next, NextSend::Now) => return Err(error),
            // The pause after Telegram's refusal holds, whether or not the ledger took note of it.
            Err(_) => {}
        }
        Ok(next)
    }

    /// Dequeues the message if it was sent, and stores the chat's new id and the last trouble.
    async fn store_attempt(&self, telegram: &TelegramChat, ledger: &Ledger, lease: &Lease) -> Result<()> {
        let trouble = self.sender.last_trouble.borrow().clone();
        let mut session = ledger.write_under(lease).await?;
        if let Some(id) = self.sender.sent_message.get() {
            session.dequeue(id).await?;
        }
        if let Some(chat) = self.sender.moved_to.get() {
            session.write_note(&moved_note(&telegram.chat), &chat).await?;
        }
        session.set_send_trouble(self.queue, trouble.as_ref()).await?;
        session.commit().await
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
            match telegram.bot.send(&self.sender.chat(telegram), form, markup).await {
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
        // Even the fixed text was refused, so the fault is with the chat and not with the message.
        Err(TelegramError::Chat { answer, fix: "check TELEGRAM_CHAT_ID and the bot's rights in that chat" })
    }

    /// Updates the sender's state after an attempt at a message, and decides when the next is made.
    fn note_attempt(&self, sent: std::result::Result<(), TelegramError>) -> NextSend {
        let Err(error) = sent else {
            self.sender.message_failures.set(0);
            self.sender.last_trouble.take();
            return NextSend::Now;
        };
        if let TelegramError::Migrated(chat) = error
            && self.sender.follow_move(chat)
        {
            tracing::warn!("{error}; etld writes there from now on, and you can set TELEGRAM_CHAT_ID to it");
            return NextSend::Now;
        }
        let trouble = SendTrouble {
            cause: redact::scrub(&error.to_string()).into_owned(),
            held: matches!(error, TelegramError::Chat { .. }),
        };
        if self.sender.last_trouble.replace(Some(trouble.clone())) != Some(trouble) {
            tracing::warn!("a message stays queued: {error}");
        }
        let failures = self.sender.message_failures.replace(self.sender.message_failures.get() + 1);
        NextSend::After(match error {
            TelegramError::Wait(pause) => pause,
            _ => backoff(failures),
        })
    }
}

/// The name under which the ledger keeps the id that a chat has moved to.
pub fn moved_note(chat: &str) -> String {
    format!("chat {chat}")
}

/// The oldest item. A long queue of alerts is first folded into one backlog, which also keeps it from
/// growing without end while nothing can be sent.
async fn fold_and_peek(ledger: &Ledger, queue: Queue, lease: &Lease) -> Result<Option<QueuedItem<OutboxItem>>> {
    if queue != Queue::ALERTS {
        return Ok(ledger.read().await?.queued(queue, 1).await?.pop());
    }
    loop {
        let queued = ledger.read().await?.queued(queue, FOLD_BATCH).await?;
        let Some(oldest) = queued.first() else { return Ok(None) };
        let fold_length = match oldest.item {
            // A backlog that is still waiting takes in whatever has come since.
            OutboxItem::Backlog(_) => 2,
            OutboxItem::Message(_) if clock::between(oldest.queued_at, clock::now()) >= LATE => FOLD_LENGTH_IF_LATE,
            OutboxItem::Message(_) => FOLD_LENGTH,
        };
        if queued.len() < fold_length {
            return Ok(queued.into_iter().next());
        }
        let oldest_id = oldest.id;
        let mut session = ledger.write_under(lease).await?;
        let mut backlog = Backlog::default();
        for QueuedItem { id, item, .. } in queued {
            backlog.append(match item {
                OutboxItem::Message(message) => message.into(),
                OutboxItem::Backlog(backlog) => backlog,
            });
            if id != oldest_id {
                session.dequeue(id).await?;
            }
        }
        session.replace_queued(oldest_id, &OutboxItem::Backlog(backlog)).await?;
        session.commit().await?;
    }
}
