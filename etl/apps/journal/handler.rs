//! Works through the journal's inbox in order, and keeps one bad update from holding up the rest.
//!
//! Nothing that the user wrote is logged here, not even inside a database's error.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use tokio::time::Instant;

use super::answer::{Answer, Handling, JournalRequest};
use super::audit::AuditState;
use super::{Journal, settings};
use crate::base::clock;
use crate::base::message::Message;
use crate::config::{ConfigError, Settings};
use crate::db::Result;
use crate::db::receipts::Receipt;
use crate::frontends::bot::update::{Update, UpdateContent};
use crate::frontends::bot::{Bot, ChatHandler, Conversation, LOOK_AGAIN, MenuItem, refusal_if_stale};
use crate::ledger::{Lease, Queue, Resource};
use crate::notify::channels::telegram::TelegramChat;
use crate::notify::outbox::backoff;

const QUEUE: Queue = Queue("journal");
const LEASE: Resource = Resource::Named("journal");
const COMMANDS: [MenuItem; 4] = [
    ("today", "today's entries"),
    ("undo", "remove the last entry"),
    ("chart", "a chart of your readings"),
    ("export", "every entry, as a CSV file"),
];
const AUDIT_PHOTOS_EVERY: Duration = Duration::from_secs(3600);
/// After the database has been out of reach for this long, the user is told that an entry is waiting.
const EXPLAIN_DELAY_AFTER: Duration = Duration::from_secs(20);
/// The same, for an update that fails on its own this often.
const EXPLAIN_AFTER_FAILURES: u32 = 4;
const LOOK_FOR_RETRIES: Duration = Duration::from_millis(250);

pub struct JournalHandler;

#[async_trait::async_trait(?Send)]
impl ChatHandler for JournalHandler {
    fn queue(&self) -> Queue {
        QUEUE
    }

    fn chat(&self, settings: &Settings) -> std::result::Result<Option<TelegramChat>, ConfigError> {
        settings::chat(settings)
    }

    fn commands(&self) -> &'static [MenuItem] {
        &COMMANDS
    }

    fn introduction(&self) -> Option<&'static str> {
        Some(
            "Send a reading, such as 120/80 72 or 12 por 8, or a photo of a meal. Other text is kept as a note. \
             Edit a message to correct its entry.",
        )
    }

    fn takes(&self, content: &UpdateContent) -> bool {
        !matches!(content, UpdateContent::Press { .. })
    }

    fn hears_groups(&self) -> bool {
        false
    }

    async fn serve(&self, bot: &Bot, conversation: &Conversation) {
        InboxWorker { bot, conversation, retries: HashMap::new(), photos_audited_at: None }.run().await;
    }
}

struct InboxWorker<'a> {
    bot: &'a Bot,
    conversation: &'a Conversation,
    /// The updates that have failed for a reason of their own, by their id in the inbox.
    retries: HashMap<i64, Retry>,
    photos_audited_at: Option<Instant>,
}

struct Retry {
    failures: u32,
    not_before: Instant,
}

impl InboxWorker<'_> {
    async fn run(&mut self) {
        let mut failing_since = None::<Instant>;
        let mut has_explained = false;
        loop {
            match self.handle_waiting().await {
                Ok(handled) => {
                    failing_since = None;
                    has_explained = false;
                    if self.retries.is_empty() && self.conversation.problem.take().is_some() {
                        self.bot.daemon.wake();
                    }
                    if handled == 0 {
                        let longest = if self.retries.is_empty() { LOOK_AGAIN } else { LOOK_FOR_RETRIES };
                        self.conversation.wait_for_updates(longest).await;
                    }
                }
                Err(error) => {
                    let cause = error.headline();
                    if failing_since.is_none() {
                        tracing::warn!("the journal waits for its database: {cause}");
                    }
                    let is_lasting = failing_since.get_or_insert_with(Instant::now).elapsed() > EXPLAIN_DELAY_AFTER;
                    if (is_lasting || !error.is_transient()) && !has_explained {
                        has_explained = true;
                        self.explain_delay(cause).await;
                    }
                    if !error.is_transient() {
                        self.fail_health(cause);
                    }
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    /// Makes one pass over the inbox, under the journal's lease. Returns how many updates it handled.
    async fn handle_waiting(&mut self) -> Result<usize> {
        let ledger = &self.bot.daemon.ledger;
        // A ledger that fails is the daemon's to report, not the journal's.
        let Ok(waiting) = async { ledger.read().await?.received::<Update>(QUEUE).await }.await else { return Ok(0) };
        if waiting.is_empty() && !self.is_photo_audit_due() {
            return Ok(0);
        }
        let Ok(Some(lease)) = ledger.acquire(LEASE).await else { return Ok(0) };
        let handled = self.handle_in_order(&lease, waiting).await;
        lease.release().await;
        handled
    }

    async fn handle_in_order(&mut self, lease: &Lease, waiting: Vec<(i64, String, Update)>) -> Result<usize> {
        let project = self.bot.daemon.project();
        let settings = &project.settings;
        let mut journal = Journal::open(&settings.database).await?;
        let mut audit_state = self.audit(&mut journal, &settings.data_dir, lease).await?;

        let mut postponed_messages = Vec::new();
        let mut handled = 0;
        for (id, key, update) in waiting {
            let receipt = Receipt { pipeline: "_journal".to_owned(), run_id: id, run: key, part: String::new() };
            let answer = if self.must_wait(id, &update, &postponed_messages) {
                refuse_stale_undo(&update)
            } else {
                self.try_update(&mut journal, settings, &update, &receipt).await?
            };
            let Some(Answer { message, file, wrote_receipt }) = answer else {
                postponed_messages.push(update.message_id);
                continue;
            };
            let mut session = self.bot.daemon.ledger.write_under(lease).await?;
            if wrote_receipt {
                audit_state.last = Some((receipt, clock::now()));
                session.write_note(AuditState::NOTE, &audit_state).await?;
            }
            self.conversation.commit_answer(session, id, message, file).await?;
            self.retries.remove(&id);
            handled += 1;
        }
        journal.close().await;
        Ok(handled)
    }

    /// An entry that is postponed holds up only its own edits, and an /undo, which may be meant for it.
    fn must_wait(&self, id: i64, update: &Update, postponed_messages: &[i64]) -> bool {
        postponed_messages.contains(&update.message_id)
            || (is_undo(update) && !postponed_messages.is_empty())
            || self.retries.get(&id).is_some_and(|retry| retry.not_before > Instant::now())
    }

    /// The answer, or `None` if the update is postponed. An error holds up every update.
    async fn try_update(
        &mut self,
        journal: &mut Journal,
        settings: &Settings,
        update: &Update,
        receipt: &Receipt,
    ) -> Result<Option<Answer>> {
        let id = receipt.run_id;
        let request = JournalRequest {
            bot: self.bot,
            conversation: self.conversation,
            settings,
            update,
            receipt,
            earlier_failures: self.failures(id),
        };
        match request.handle(journal).await {
            Ok(Handling::Done(answer)) => return Ok(Some(*answer)),
            Ok(Handling::TryLater { cause, pause }) => self.postpone(id, &cause, pause).await,
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => {
                self.postpone(id, error.headline(), None).await;
                journal.reconnect(&settings.database).await?;
            }
        }
        Ok(None)
    }

    /// Raises the lost-data alarm if it is due, and returns what the ledger then knows of the journal.
    async fn audit(&mut self, journal: &mut Journal, data_dir: &Path, lease: &Lease) -> Result<AuditState> {
        let ledger = &self.bot.daemon.ledger;
        let stored: AuditState = ledger.read().await?.read_note(AuditState::NOTE).await?.unwrap_or_default();
        let mut state = stored.clone();
        let photos_in = self.is_photo_audit_due().then_some(data_dir);
        let alarm = state.audit(journal, photos_in).await?;
        if state != stored {
            let mut session = ledger.write_under(lease).await?;
            session.write_note(AuditState::NOTE, &state).await?;
            self.conversation.replies.commit(session, alarm.iter().cloned().collect()).await?;
            if let Some(alarm) = alarm {
                tracing::error!("{}", alarm.to_text());
            }
        }
        if photos_in.is_some() {
            self.photos_audited_at = Some(Instant::now());
        }
        Ok(state)
    }

    fn is_photo_audit_due(&self) -> bool {
        self.photos_audited_at.is_none_or(|at| at.elapsed() > AUDIT_PHOTOS_EVERY)
    }

    fn failures(&self, id: i64) -> u32 {
        self.retries.get(&id).map_or(0, |retry| retry.failures)
    }

    /// Sets one update aside for `pause`, or else for longer with each failure.
    async fn postpone(&mut self, id: i64, cause: &str, pause: Option<Duration>) {
        let failures = self.failures(id) + 1;
        let not_before = Instant::now() + pause.unwrap_or(backoff(failures - 1));
        self.retries.insert(id, Retry { failures, not_before });
        if failures == 1 {
            tracing::warn!("a journal entry will be tried again: {cause}");
        }
        if failures == EXPLAIN_AFTER_FAILURES {
            self.explain_delay(cause).await;
            self.fail_health(cause);
        }
    }

    async fn explain_delay(&self, cause: &str) {
        let advice = format!("{cause}\nWhat you sent is kept, and goes in when this clears.");
        self.conversation.replies.post(Message::alert("⏳ the journal cannot save that just now", advice)).await;
    }

    fn fail_health(&self, cause: &str) {
        if self.conversation.problem.replace(Some(format!("the journal cannot be written: {cause}"))).is_none() {
            self.bot.daemon.wake();
        }
    }
}

fn is_undo(update: &Update) -> bool {
    matches!(&update.body, UpdateContent::Command { name, .. } if name == "undo")
}

/// An /undo does not wait for ever behind a postponed entry.
fn refuse_stale_undo(update: &Update) -> Option<Answer> {
    if is_undo(update) { refusal_if_stale("undo", update, clock::now()).map(Answer::saying) } else { None }
}
