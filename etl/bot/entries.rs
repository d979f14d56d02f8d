//! The journal's desk. "Saved" is said only of a row that a fresh connection has read back.
//!
//! Nothing that the user wrote is logged here, not even inside a database's error.

use std::collections::HashMap;
use std::time::Duration;

use chrono_tz::Tz;
use tokio::time::Instant;

use super::update::{Body, Image, Update};
use super::{Bot, Desk, LOOK_AGAIN, reply, too_old};
use crate::config::Settings;
use crate::db::receipts::Receipt;
use crate::db::{DatabaseError, Result};
use crate::journal::audit::Watch;
use crate::journal::reading::{self, Parsed};
use crate::journal::{Change, Content, Entry, Journal, Origin, photo};
use crate::ledger::{Lane, Lease, Resource};
use crate::message::{Attachment, Message, Style, Weight};
use crate::outbox::backoff;
use crate::telegram::{MAX_DOWNLOAD_BYTES, TelegramError};
use crate::{clock, words};

pub const COMMANDS: [(&str, &str); 4] = [
    ("today", "today's entries"),
    ("undo", "remove the last entry"),
    ("chart", "a chart of your readings"),
    ("export", "every entry, as a CSV file"),
];
pub const HELP: &str = "Send a reading, such as 120/80 72 or 12 por 8, or a photo of a meal. Other text is kept as a note. Edit a message to correct its entry.";
const AUDIT_EVERY: Duration = Duration::from_secs(3600);
/// After this long, the user is told that an entry is waiting.
const EXPLAIN_DELAY_AFTER: Duration = Duration::from_secs(20);
/// Telegram calls a file "temporarily unavailable" also when it is gone for good.
const MAX_REFUSALS: u32 = 12;
const EXPLAIN_AFTER_FAILURES: u32 = 4;

struct Clerk<'a> {
    bot: &'a Bot,
    desk: &'a Desk,
    /// Updates that failed for a reason of their own: how often, and when to try again.
    deferred: HashMap<i64, (u32, Instant)>,
    audited_at: Option<Instant>,
}

#[derive(Default)]
struct Answer {
    message: Option<Message>,
    file: Option<Attachment>,
    /// Whether the database now holds this update's receipt.
    wrote: bool,
}

pub async fn serve(bot: &Bot, desk: &Desk) {
    let mut clerk = Clerk { bot, desk, deferred: HashMap::new(), audited_at: None };
    let (mut failing_since, mut explained) = (None::<Instant>, false);
    loop {
        match clerk.take_turn().await {
            Ok(more) => {
                (failing_since, explained) = (None, false);
                if clerk.deferred.is_empty() && desk.problem.take().is_some() {
                    bot.host.health_changed();
                }
                if !more {
                    desk.rest(if clerk.deferred.is_empty() { LOOK_AGAIN } else { Duration::from_millis(250) }).await;
                }
            }
            Err(error) => {
                let cause = error.headline();
                if failing_since.is_none() {
                    tracing::warn!("the journal waits for its database: {cause}");
                }
                let lasting = failing_since.get_or_insert_with(Instant::now).elapsed() > EXPLAIN_DELAY_AFTER;
                if (lasting || !error.is_transient()) && !std::mem::replace(&mut explained, true) {
                    clerk.explain_delay(cause).await;
                }
                if !error.is_transient() {
                    clerk.fail_health(cause);
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

impl Clerk<'_> {
    async fn explain_delay(&self, cause: &str) {
        let advice = format!("{cause}\nWhat you sent is kept, and goes in when this clears.");
        self.desk.replies.post(Message::alert("⏳ the journal cannot save that just now", advice)).await;
    }

    fn fail_health(&self, cause: &str) {
        if self.desk.problem.replace(Some(format!("the journal cannot be written: {cause}"))).is_none() {
            self.bot.host.health_changed();
        }
    }

    /// Sets one update aside, so that it does not hold up those after it.
    async fn defer(&mut self, id: i64, cause: &str, pause: Option<Duration>) {
        let failures = self.deferred.get(&id).map_or(0, |(failures, _)| *failures);
        self.deferred.insert(id, (failures + 1, Instant::now() + pause.unwrap_or(backoff(failures))));
        if failures == 0 {
            tracing::warn!("a journal entry will be tried again: {cause}");
        }
        if failures + 1 == EXPLAIN_AFTER_FAILURES {
            self.explain_delay(cause).await;
            self.fail_health(cause);
        }
    }

    /// Returns whether it got anything done, in which case there may be more.
    async fn take_turn(&mut self) -> Result<bool> {
        let ledger = &self.bot.ledger;
        // The daemon reports a ledger that fails.
        let waiting = async { ledger.read().await?.received::<Update>(Lane::Journal).await };
        let is_audit_due = self.audited_at.is_none_or(|at| at.elapsed() > AUDIT_EVERY);
        let Some(waiting) = waiting.await.ok().filter(|waiting| is_audit_due || !waiting.is_empty()) else {
            return Ok(false);
        };
        let Ok(Some(lease)) = ledger.acquire(Resource::Journal).await else { return Ok(false) };
        let result = self.work_through(&lease, waiting, is_audit_due).await;
        lease.release().await;
        result
    }

    async fn work_through(
        &mut self,
        lease: &Lease,
        waiting: Vec<(i64, String, Update)>,
        with_photos: bool,
    ) -> Result<bool> {
        let project = self.bot.host.project();
        let (settings, ledger) = (&project.settings, &self.bot.ledger);
        let mut journal = Journal::open(&settings.database).await?;
        let known: Watch = ledger.read().await?.recall(Watch::NOTE).await?.unwrap_or_default();
        let mut watch = known.clone();
        let alarm = watch.audit(&mut journal, with_photos.then_some(&settings.data_dir)).await?;
        if watch != known {
            let mut session = ledger.write_under(lease).await?;
            session.remember(Watch::NOTE, &watch).await?;
            self.desk.replies.commit(session, alarm.iter().cloned().collect()).await?;
            alarm.iter().for_each(|alarm| tracing::error!("{}", alarm.to_text()));
        }
        if with_photos {
            self.audited_at = Some(Instant::now());
        }

        // An entry that waits holds up only its own edits, and an /undo that may mean it.
        let (mut held, mut progressed) = (Vec::new(), false);
        for (id, key, update) in waiting {
            let is_undo = matches!(&update.body, Body::Command { name, .. } if name == "undo");
            let must_wait = held.contains(&update.message_id)
                || (is_undo && !held.is_empty())
                || self.deferred.get(&id).is_some_and(|(_, at)| *at > Instant::now());
            let receipt = Receipt { pipeline: "_journal".to_owned(), run_id: id, run: key, part: String::new() };
            let answer = match must_wait {
                true => {
                    too_old("undo", &update, clock::now()).filter(|_| is_undo).map(|refusal| said(refusal.headline))
                }
                false => match self.answer(&mut journal, settings, &update, &receipt).await {
                    Err(error) if !error.is_transient() => {
                        self.defer(id, error.headline(), None).await;
                        // Closing rolls back whatever it had begun.
                        journal.close().await;
                        journal = Journal::open(&settings.database).await?;
                        None
                    }
                    answer => answer?,
                },
            };
            let Some(Answer { message, file, wrote }) = answer else {
                held.push(update.message_id);
                continue;
            };
            let mut session = ledger.write_under(lease).await?;
            if wrote {
                watch.last = Some((receipt, clock::now()));
                session.remember(Watch::NOTE, &watch).await?;
            }
            self.desk.settle(session, id, message, file).await?;
            self.deferred.remove(&id);
            progressed = true;
        }
        journal.close().await;
        Ok(progressed)
    }

    /// `None` if it must be tried again later.
    async fn answer(
        &mut self,
        journal: &mut Journal,
        settings: &Settings,
        update: &Update,
        receipt: &Receipt,
    ) -> Result<Option<Answer>> {
        let zone = settings.journal.as_ref().map_or(chrono_tz::UTC, |journal| journal.zone);
        let key = format!("{}:{}:{}", self.desk.telegram().bot.id(), update.chat, update.message_id);
        let origin = Origin { key, sent_at: update.sent_at, message_id: update.message_id };
        let digest_of =
            |content: serde_json::Value| blake3::hash(content.to_string().as_bytes()).to_hex()[..16].to_owned();
        let (digest, content, doubt) = match &update.body {
            Body::Command { name, .. } if name == "undo" => {
                return undo(journal, settings, update, &origin, receipt, zone).await.map(Some);
            }
            Body::Command { name, .. } => {
                let failed = |error: DatabaseError| said(format!("❌ /{name} failed: {}", error.headline()));
                return Ok(Some(self.view(journal, name, zone).await.unwrap_or_else(failed)));
            }
            Body::Text(text) => match reading::parse(text) {
                Parsed::Reading(reading) => (digest_of(text.as_str().into()), Content::Reading(reading), None),
                Parsed::Unsure(doubt) => (digest_of(text.as_str().into()), Content::Note(text.clone()), Some(doubt)),
                Parsed::Other => (digest_of(text.as_str().into()), Content::Note(text.clone()), None),
            },
            Body::Image(image) => {
                let digest = digest_of(serde_json::json!([image.unique_id, image.caption]));
                if update.is_edit && journal.is_undone(&origin.key).await? {
                    return Ok(Some(Answer::default()));
                }
                let bytes = match self.download(receipt.run_id, image).await {
                    Ok(bytes) => bytes,
                    Err(None) => return Ok(None),
                    Err(Some(why)) => return Ok(Some(said(format!("❌ That photo is not kept: {why}")))),
                };
                let (data_dir, sent_at, message_id) = (settings.data_dir.clone(), update.sent_at, update.message_id);
                let stored = tokio::task::spawn_blocking(move || photo::store(&data_dir, sent_at, message_id, &bytes))
                    .await
                    .map_err(std::io::Error::other);
                let photo = stored
                    .and_then(|stored| stored)
                    .map_err(|error| DatabaseError::permanent(format!("cannot write a photo: {error}")))?;
                (digest, Content::Meal { caption: image.caption.clone(), album: image.album.clone(), photo }, None)
            }
            Body::Unsupported | Body::Press { .. } => {
                return Ok(Some(said("❌ That is not kept: the journal takes text and photos only")));
            }
        };
        let entry = Entry { origin, taken_at: update.written_at.unwrap_or(update.sent_at), digest, content };
        let verb = match journal.save(&entry, receipt).await? {
            Change::Saved => "Saved",
            Change::Corrected { photo } => {
                discard(settings, photo);
                "Corrected"
            }
            Change::WasUndone => {
                return Ok(Some(Answer {
                    wrote: true,
                    ..said("That entry was undone, so the edit changes nothing; send it as a new message")
                }));
            }
            _ => return Ok(Some(Answer { wrote: true, ..Answer::default() })),
        };
        let mut fresh = Journal::open(&settings.database).await?;
        let count = fresh.confirm(&entry).await?;
        fresh.close().await;

        let (count, time) = (words::count(count, entry.content.kind().noun()), local_time(entry.taken_at, zone));
        let mut message = reply(match (&entry.content, doubt) {
            (_, Some(doubt)) => format!("❓ Is that a reading? I have not taken it as one: {doubt}."),
            (Content::Reading(reading), _) => format!("✅ {verb} {reading} · {time} · {count}"),
            (content, _) => format!("✅ {verb} a {} · {time} · {count}", content.kind().noun()),
        });
        if doubt.is_some() {
            message.push(
                Weight::Routine,
                Style::Line,
                "If it is, edit your message to read like 120/80 or 120/80 72. Until then it is kept as a note.",
            );
        }
        if matches!(&entry.content, Content::Meal { caption: Some(text), .. } if matches!(reading::parse(text), Parsed::Reading(_)))
        {
            message.push(
                Weight::Routine,
                Style::Line,
                "If its caption is a reading, send that as a message of its own.",
            );
        }
        Ok(Some(Answer { message: Some(message), file: None, wrote: true }))
    }

    /// The error is the reason to give up, or `None` to try again later.
    async fn download(&mut self, id: i64, image: &Image) -> std::result::Result<Vec<u8>, Option<String>> {
        let too_big = || Some("Telegram lets a bot fetch 20 MB at most. Send it as a photo, not as a file.".to_owned());
        if image.size.is_some_and(|size| size > MAX_DOWNLOAD_BYTES as u64) {
            return Err(too_big());
        }
        let failures = self.deferred.get(&id).map_or(0, |(failures, _)| *failures);
        match self.desk.telegram().bot.download(&image.file_id).await {
            Ok(bytes) => return Ok(bytes),
            Err(TelegramError::Content(answer)) if answer.contains("too big") => return Err(too_big()),
            Err(error @ TelegramError::Content(_)) if failures >= MAX_REFUSALS => {
                return Err(Some(format!("{error}. Please send it again.")));
            }
            Err(error @ TelegramError::Wait(pause)) => self.defer(id, &error.to_string(), Some(pause)).await,
            Err(error) => self.defer(id, &error.to_string(), None).await,
        }
        Err(None)
    }

    async fn view(&self, journal: &mut Journal, name: &str, zone: Tz) -> Result<Answer> {
        let file = match name {
            "today" => {
                return Ok(Answer { message: Some(journal.today(zone, clock::now()).await?), ..Answer::default() });
            }
            "chart" => journal.chart(zone, clock::now()).await?,
            "export" => journal.export(zone, clock::now()).await?,
            _ => return Ok(Answer { message: Some(self.bot.help(self.desk, name)), ..Answer::default() }),
        };
        Ok(if file.is_some() {
            Answer { file, ..Answer::default() }
        } else {
            said(format!("There is nothing to {name} yet"))
        })
    }
}

async fn undo(
    journal: &mut Journal,
    settings: &Settings,
    update: &Update,
    origin: &Origin,
    receipt: &Receipt,
    zone: Tz,
) -> Result<Answer> {
    // A wait behind a locked database does not count: it takes its turn after the entry that it means.
    if let Some(refusal) = too_old("undo", update, update.received_at) {
        return Ok(Answer { message: Some(refusal), ..Answer::default() });
    }
    let text = match journal.undo(origin, receipt).await? {
        Change::Removed { what, sent_at, photo } => {
            discard(settings, photo);
            format!("↩️ Removed the {what} of {}", local_time(sent_at, zone))
        }
        _ => "There is nothing to undo".to_owned(),
    };
    Ok(Answer { wrote: true, ..said(text) })
}

/// A file that stays behind costs space, and nothing else.
fn discard(settings: &Settings, photo: Option<String>) {
    photo.iter().for_each(|photo| drop(std::fs::remove_file(settings.data_dir.join(photo))));
}

fn said(text: impl Into<String>) -> Answer {
    Answer { message: Some(reply(text)), ..Answer::default() }
}

fn local_time(instant: clock::Instant, zone: Tz) -> String {
    instant.with_timezone(&zone).format("%a %-d %b %H:%M").to_string()
}
