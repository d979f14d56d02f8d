//! Sends one channel's messages, and deals with each answer that the channel can give.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::item::{self, Waiting};
use super::pacing::backoff;
use super::plan::{self, Delivery, QueueFacts};
use super::route::Route;
use super::{IDLE_POLL, Outbox, fallback};
use crate::base::message::Message;
use crate::base::{clock, faults, redact};
use crate::db::Result;
use crate::ledger::{Lease, Ledger, Resource, SendTrouble};
use crate::notify::channels::{Channel, Refusal};

/// The most rows that one attempt reads.
const MAX_READ: u32 = 2 * plan::MAX_DISTINCT as u32;
/// Joined repeats are written back once that saves this many rows, which keeps a held queue small.
const WORTH_STORING: usize = 20;

pub struct Sender<'a> {
    outbox: &'a Outbox,
    route: &'a Route,
    channel: &'a dyn Channel,
    /// A message that the channel has accepted and that is still queued, as when the ledger cannot be
    /// written. It must not go out again.
    unrecorded: Option<(Delivery, Accepted)>,
    /// The ledger's count of replacements when that message was read. In another ledger, its ids are other messages'.
    replacements: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Accepted {
    Whole,
    /// The channel refused its content, and took only a notice that there was a message.
    Shortened,
}

/// When the next attempt is made.
enum NextSend {
    Now,
    After(Duration),
    /// Nothing waits to be sent.
    Idle,
}

impl<'a> Sender<'a> {
    pub fn new(outbox: &'a Outbox, route: &'a Route, channel: &'a dyn Channel) -> Self {
        Self { outbox, route, channel, unrecorded: None, replacements: 0 }
    }

    /// Sends for ever.
    pub async fn serve(mut self) {
        loop {
            faults::panic_point("sender");
            match self.attempt().await {
                NextSend::Now => {}
                NextSend::After(pause) => sleep(pause).await,
                NextSend::Idle => _ = timeout(IDLE_POLL, self.route.has_messages.notified()).await,
            }
        }
    }

    /// Direct messages go before those in the ledger.
    async fn attempt(&mut self) -> NextSend {
        let direct =
            self.route.direct.borrow().front().map(|direct| Waiting::single(0, direct.made_at, direct.message.clone()));
        if let Some(direct) = direct {
            let sent = self.deliver(&plan::whole(&direct, clock::now()).message).await;
            if sent.is_ok() {
                self.route.direct.borrow_mut().pop_front();
            }
            return self.note_attempt(sent.err());
        }
        let Some(ledger) = self.outbox.ledger() else { return NextSend::Idle };
        self.attempt_from_queue(&ledger).await.unwrap_or_else(|error| {
            tracing::debug!("the outbox waits for the ledger: {error}");
            NextSend::After(Duration::from_secs(1))
        })
    }

    async fn attempt_from_queue(&mut self, ledger: &Rc<Ledger>) -> Result<NextSend> {
        if !ledger.read().await?.has_queued_message(self.route.queue).await? {
            self.unrecorded = None;
            self.route.has_files.notify_one();
            return Ok(NextSend::Idle);
        }
        let Some(lease) = ledger.acquire(Resource::Sender(self.route.queue)).await? else {
            return Ok(NextSend::After(Duration::from_millis(200)));
        };
        let _open = self.route.begin_attempt();
        let next = self.send_and_record(ledger, &lease).await;
        lease.release().await;
        next
    }

    async fn send_and_record(&mut self, ledger: &Ledger, lease: &Lease) -> Result<NextSend> {
        if std::mem::replace(&mut self.replacements, ledger.replacements()) != self.replacements {
            self.unrecorded = None;
        }
        let mut next = NextSend::Now;
        if self.unrecorded.is_none() {
            if let Some(forwarding) = self.channel.forwarding().filter(|forwarding| forwarding.new_id.get().is_none()) {
                forwarding.new_id.set(ledger.read().await?.read_note(&forwarding.note).await?);
            }
            let Some(delivery) = self.choose(ledger, lease).await? else { return Ok(NextSend::Now) };
            let sent = self.deliver(&delivery.message).await;
            self.unrecorded = sent.as_ref().ok().map(|accepted| (delivery, *accepted));
            next = self.note_attempt(sent.err());
        }
        match self.record(ledger, lease).await {
            Ok(()) => self.unrecorded = None,
            Err(error) if matches!(next, NextSend::Now) => return Err(error),
            // The pause after a refusal holds, whether or not the ledger took note of it.
            Err(_) => {}
        }
        self.outbox.look_for_held_messages.notify_one();
        Ok(next)
    }

    /// What to send next. `None` if the queue has changed, and is to be read again.
    async fn choose(&self, ledger: &Ledger, lease: &Lease) -> Result<Option<Delivery>> {
        let queue = self.route.queue;
        let is_conversation = self.route.pacer.is_none();
        let rows = item::read(&mut ledger.read().await?, queue, 0, if is_conversation { 1 } else { MAX_READ }).await?;
        if is_conversation {
            return Ok(rows.first().map(|reply| plan::whole(reply, clock::now())));
        }
        if let Some(backlog) = rows.chunk_by(|a, b| a.ids == b.ids).find(|same_row| same_row.len() > 1) {
            let mut session = ledger.write_under(lease).await?;
            for waiting in backlog {
                waiting.enqueue(&mut session, queue).await?;
            }
            session.dequeue(backlog[0].last_id()).await?;
            return session.commit().await.map(|()| None);
        }
        let stalled_until = self.route.progress.stalled_until.get();
        let facts = QueueFacts { now: clock::now(), stalled_until, format: self.channel.format() };
        let joined = plan::join(rows, &facts);
        let delivery = plan::next(&joined, &facts);
        self.store_joined(ledger, lease, &joined).await?;
        Ok(delivery)
    }

    async fn store_joined(&self, ledger: &Ledger, lease: &Lease, joined: &[Waiting]) -> Result<()> {
        if joined.iter().map(|waiting| waiting.ids.len() - 1).sum::<usize>() < WORTH_STORING {
            return Ok(());
        }
        let mut session = ledger.write_under(lease).await?;
        for waiting in joined.iter().filter(|waiting| waiting.ids.len() > 1) {
            waiting.store_joined(&mut session).await?;
        }
        session.commit().await
    }

    /// Dequeues what was sent, and stores the chat's new id and the last trouble.
    async fn record(&self, ledger: &Ledger, lease: &Lease) -> Result<()> {
        let trouble = self.route.progress.last_trouble.borrow().clone();
        let mut session = ledger.write_under(lease).await?;
        if let Some((delivery, accepted)) = &self.unrecorded {
            for id in &delivery.ids {
                session.dequeue(*id).await?;
            }
            if *accepted == Accepted::Shortened {
                fallback::relay_refused(self.outbox, &mut session, self.route, &delivery.message).await?;
            }
        }
        if let Some(forwarding) = self.channel.forwarding()
            && let Some(new_id) = forwarding.new_id.get()
        {
            session.write_note(&forwarding.note, &new_id).await?;
        }
        session.set_send_trouble(self.route.queue, trouble.as_ref()).await?;
        session.commit().await
    }

    /// Sends the message, or failing that less and less of it, so that one whose content is refused blocks no other.
    async fn deliver(&self, message: &Message) -> std::result::Result<Accepted, Refusal> {
        let title = self.route.title();
        let notice = |headline: &str| Message {
            severity: message.severity,
            pipeline: message.pipeline.clone(),
            run_id: message.run_id,
            ..Message::alert(
                headline,
                format!("{title} refused the rest of this message. See `etld history` and the log."),
            )
        };
        let forms = [
            (message, Accepted::Whole),
            (&notice(&message.headline), Accepted::Shortened),
            (&notice("etld has something to tell you"), Accepted::Shortened),
        ];
        let mut cause = String::new();
        for (form, accepted) in forms {
            self.route.wait_for_turn().await;
            match self.channel.send(form).await {
                Ok(()) => {
                    if self.route.pacer.is_some() {
                        tracing::info!("sent to {title}: {}", message.headline);
                    }
                    return Ok(accepted);
                }
                Err(Refusal::Content(answer)) => {
                    tracing::warn!("{title} refused a message ({answer}); sending less of it");
                    cause = answer;
                }
                Err(refusal) => return Err(refusal),
            }
        }
        // Even the fixed text was refused, so the fault is with the channel and not with the message.
        Err(Refusal::Blocked { cause, fix: "check the channel's address, and the right to post there" })
    }

    /// Keeps how an attempt went, and decides when the next is made.
    fn note_attempt(&self, refusal: Option<Refusal>) -> NextSend {
        let progress = &self.route.progress;
        let Some(refusal) = refusal else {
            progress.message_failures.set(0);
            progress.last_trouble.take();
            return NextSend::Now;
        };
        let channel =
            self.route.settings.as_ref().map(|settings| format!("channel {}: ", settings.name)).unwrap_or_default();
        let trouble = SendTrouble {
            cause: redact::scrub(&format!("{channel}{refusal}")).into_owned(),
            held: matches!(refusal, Refusal::Blocked { .. }),
        };
        if progress.last_trouble.replace(Some(trouble.clone())).as_ref() != Some(&trouble) {
            tracing::warn!("a message stays queued: {}", trouble.cause);
        }
        let failures = progress.message_failures.replace(progress.message_failures.get() + 1);
        let pause = match refusal {
            // A short pause that the service asks for is pacing, and no outage.
            Refusal::RateLimited { pause, .. } if pause < plan::LATE => return NextSend::After(pause),
            Refusal::RateLimited { pause, .. } => pause,
            _ => backoff(failures),
        };
        progress.stalled_until.set(clock::now() + pause);
        NextSend::After(pause)
    }
}
