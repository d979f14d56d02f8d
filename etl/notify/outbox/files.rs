//! Sends one channel's attachments. A file starts only when no message waits, so it follows its summary.
//! It has a task of its own, so that no message waits for a slow upload.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::pacing::backoff;
use super::route::Route;
use super::{IDLE_POLL, Outbox};
use crate::base::clock;
use crate::base::message::Message;
use crate::db::Result;
use crate::ledger::{Lease, Ledger, QueuedAttachment, Resource};
use crate::notify::channels::{Channel, Refusal};

/// A file is given up, and the user told, once it has waited this long and been tried `MIN_TRIES` times.
const GIVE_UP_AFTER: Duration = Duration::from_secs(6 * 3600);
const MIN_TRIES: u32 = 5;

pub struct FileSender<'a> {
    outbox: &'a Outbox,
    route: &'a Route,
    channel: &'a dyn Channel,
    /// The id of a file that was sent and is still queued, as when the ledger cannot be written.
    /// It must not go out again. The id comes with the ledger's count of replacements, as it holds for one ledger only.
    unrecorded: Option<(i64, u32)>,
}

impl<'a> FileSender<'a> {
    pub fn new(outbox: &'a Outbox, route: &'a Route, channel: &'a dyn Channel) -> Self {
        Self { outbox, route, channel, unrecorded: None }
    }

    /// Sends for ever. The sender of messages wakes it each time that it finds its queue empty.
    pub async fn serve(mut self) {
        loop {
            let _ = timeout(2 * IDLE_POLL, self.route.has_files.notified()).await;
            while let Some(ledger) = self.outbox.ledger()
                && let Ok(Some(pause)) = self.attempt(&ledger).await
            {
                sleep(pause).await;
            }
        }
    }

    /// Returns the pause before the next attempt, or `None` if there is nothing to attempt.
    async fn attempt(&mut self, ledger: &Rc<Ledger>) -> Result<Option<Duration>> {
        let queue = self.route.queue;
        let mut session = ledger.read().await?;
        if session.queue_length(queue).await?.0 == 0 || session.has_queued_message(queue).await? {
            return Ok(None);
        }
        drop(session);
        let Some(lease) = ledger.acquire(Resource::FileSender(queue)).await? else {
            return Ok(Some(Duration::from_millis(200)));
        };
        let _open = self.route.begin_attempt();
        let pause = self.send_oldest(ledger, &lease).await;
        lease.release().await;
        pause
    }

    async fn send_oldest(&mut self, ledger: &Ledger, lease: &Lease) -> Result<Option<Duration>> {
        let Some(QueuedAttachment { id, queued_at, file }) =
            ledger.read().await?.oldest_attachment(self.route.queue).await?
        else {
            return Ok(None);
        };
        let mut sent = Ok(());
        let key = (id, ledger.replacements());
        if self.unrecorded != Some(key) {
            self.route.wait_for_turn().await;
            sent = self.channel.send_file(&file).await;
        }
        let failures = &self.route.progress.file_failures;
        let tries = failures.replace(0) + 1;
        let notice = match sent {
            Ok(()) => None,
            Err(Refusal::RateLimited { pause, .. }) => return Ok(Some(pause)),
            Err(Refusal::Transient(cause))
                if tries < MIN_TRIES || clock::between(queued_at, clock::now()) < GIVE_UP_AFTER =>
            {
                if tries == 1 {
                    tracing::warn!("{} stays queued: {cause}", file.name);
                }
                failures.set(tries);
                return Ok(Some(backoff(tries - 1)));
            }
            // A chat may take text and refuse every file, so even a refusal of the whole chat holds nothing up.
            Err(refusal) => Some(Message {
                send_to: [self.outbox.own_channels(), vec![self.route.name.clone()]].concat(),
                ..Message::alert(
                    format!("⚠️ {} could not be sent", file.name),
                    format!("{}: {refusal}", self.route.title()),
                )
            }),
        };
        self.unrecorded = Some(key);
        let mut session = ledger.write_under(lease).await?;
        session.remove_attachment(id).await?;
        self.outbox.commit(session, notice.into_iter().collect()).await?;
        self.unrecorded = None;
        Ok(Some(Duration::ZERO))
    }
}
