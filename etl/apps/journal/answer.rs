//! What one update does to the journal, and the reply to it.
//!
//! "Saved" is said only of a row that a fresh connection has read back.

use std::time::Duration;

use super::photo::{self, Photo};
use super::reading::{self, Parsed};
use super::{Change, EntryContent, Journal, JournalEntry, SourceMessage, settings};
use crate::base::clock::{self, Timestamp};
use crate::base::message::{Attachment, Message, Style, Weight};
use crate::base::text;
use crate::config::Settings;
use crate::db::receipts::Receipt;
use crate::db::{DatabaseError, Result};
use crate::frontends::bot::update::{Image, Update, UpdateContent};
use crate::frontends::bot::{Bot, Conversation, refusal_if_stale, reply};
use crate::notify::channels::telegram::{MAX_DOWNLOAD_BYTES, TelegramError};

/// Telegram calls a file "temporarily unavailable" also when it is gone for good, so its refusals are counted.
const MAX_REFUSALS: u32 = 12;

pub enum Handling {
    Done(Box<Answer>),
    /// `pause` is the wait that Telegram asked for, if it did.
    TryLater {
        cause: String,
        pause: Option<Duration>,
    },
}

#[derive(Default)]
pub struct Answer {
    pub message: Option<Message>,
    pub file: Option<Attachment>,
    /// Whether the database now holds this update's receipt.
    pub wrote_receipt: bool,
}

impl Answer {
    pub fn saying(message: Message) -> Self {
        Self { message: Some(message), ..Self::default() }
    }

    fn text(text: impl Into<String>) -> Self {
        Self::saying(reply(text))
    }

    fn with_receipt(self) -> Self {
        Self { wrote_receipt: true, ..self }
    }
}

/// One try at one update.
pub struct JournalRequest<'a> {
    pub bot: &'a Bot,
    pub conversation: &'a Conversation,
    pub settings: &'a Settings,
    pub update: &'a Update,
    pub receipt: &'a Receipt,
    pub earlier_failures: u32,
}

impl JournalRequest<'_> {
    pub async fn handle(&self, journal: &mut Journal) -> Result<Handling> {
        let answer = match &self.update.body {
            UpdateContent::Command { name, .. } if name == "undo" => self.undo(journal).await?,
            UpdateContent::Command { name, .. } => match self.view(journal, name).await {
                Ok(answer) => answer,
                Err(error) => Answer::text(format!("❌ /{name} failed: {}", error.headline())),
            },
            UpdateContent::Text(text) => self.save_text(journal, text).await?,
            UpdateContent::Image(image) => return self.save_image(journal, image).await,
            UpdateContent::Unsupported | UpdateContent::Press { .. } => {
                Answer::text("❌ That is not kept: the journal takes text and photos only")
            }
        };
        Ok(Handling::Done(answer.into()))
    }

    async fn save_text(&self, journal: &mut Journal, text: &str) -> Result<Answer> {
        let (content, doubt) = match reading::parse(text) {
            Parsed::Reading(reading) => (EntryContent::Reading(reading), None),
            Parsed::Unsure(doubt) => (EntryContent::Note(text.to_owned()), Some(doubt)),
            Parsed::Other => (EntryContent::Note(text.to_owned()), None),
        };
        self.save(journal, &self.entry(content, &text.into()), doubt).await
    }

    async fn save_image(&self, journal: &mut Journal, image: &Image) -> Result<Handling> {
        if self.update.is_edit && journal.is_undone(&self.source_message().key).await? {
            return Ok(Handling::Done(Box::default()));
        }
        let not_kept = |why: &str| Ok(Handling::Done(Answer::text(format!("❌ That photo is not kept: {why}")).into()));
        let too_big = "Telegram lets a bot fetch 20 MB at most. Send it as a photo, not as a file.";
        if image.size.is_some_and(|size| size > MAX_DOWNLOAD_BYTES as u64) {
            return not_kept(too_big);
        }
        let bytes = match self.conversation.telegram().bot.download(&image.file_id).await {
            Ok(bytes) => bytes,
            Err(TelegramError::Content(answer)) if answer.contains("too big") => return not_kept(too_big),
            Err(error @ TelegramError::Content(_)) if self.earlier_failures >= MAX_REFUSALS => {
                return not_kept(&format!("{error}. Please send it again."));
            }
            Err(error @ TelegramError::Wait(pause)) => {
                return Ok(Handling::TryLater { cause: error.to_string(), pause: Some(pause) });
            }
            Err(error) => return Ok(Handling::TryLater { cause: error.to_string(), pause: None }),
        };
        let photo = self.store_photo(bytes).await?;
        let meal = EntryContent::Meal { caption: image.caption.clone(), album: image.album.clone(), photo };
        let entry = self.entry(meal, &serde_json::json!([image.unique_id, image.caption]));
        self.save(journal, &entry, None).await.map(Box::new).map(Handling::Done)
    }

    async fn store_photo(&self, bytes: Vec<u8>) -> Result<Photo> {
        let data_dir = self.settings.data_dir.clone();
        let Update { sent_at, message_id, .. } = *self.update;
        let stored = tokio::task::spawn_blocking(move || photo::store(&data_dir, sent_at, message_id, &bytes)).await;
        let stored = stored.map_err(std::io::Error::other).flatten();
        stored.map_err(|error| DatabaseError::permanent(format!("cannot write a photo: {error}")))
    }

    /// `doubt` is why a note that looks like a reading was not taken as one.
    async fn save(&self, journal: &mut Journal, entry: &JournalEntry, doubt: Option<&str>) -> Result<Answer> {
        let verb = match journal.save(entry, self.receipt).await? {
            Change::Saved => "Saved",
            Change::Corrected { photo } => {
                self.delete_photo(photo);
                "Corrected"
            }
            Change::WasUndone => {
                let text = "That entry was undone, so the edit changes nothing; send it as a new message";
                return Ok(Answer::text(text).with_receipt());
            }
            Change::Removed { .. } | Change::Nothing => return Ok(Answer::default().with_receipt()),
        };
        let mut fresh = Journal::open(&self.settings.database).await?;
        let count = fresh.confirm(entry).await?;
        fresh.close().await;
        let message = match doubt {
            Some(doubt) => question(doubt),
            None => self.confirmation(verb, entry, count),
        };
        Ok(Answer::saying(message).with_receipt())
    }

    /// `count` is how many entries of this kind the journal now has.
    fn confirmation(&self, verb: &str, entry: &JournalEntry, count: i64) -> Message {
        let noun = entry.content.kind().noun();
        let what = match &entry.content {
            EntryContent::Reading(reading) => reading.to_string(),
            _ => format!("a {noun}"),
        };
        let mut message =
            reply(format!("✅ {verb} {what} · {} · {}", self.local_time(entry.taken_at), text::count(count, noun)));
        if let EntryContent::Meal { caption: Some(caption), .. } = &entry.content
            && matches!(reading::parse(caption), Parsed::Reading(_))
        {
            message.push(
                Weight::Routine,
                Style::Line,
                "If its caption is a reading, send that as a message of its own.",
            );
        }
        message
    }

    async fn undo(&self, journal: &mut Journal) -> Result<Answer> {
        // Its age is taken at its arrival. Time spent behind a locked database does no harm, as it
        // still comes right after the entry that it is meant for.
        if let Some(refusal) = refusal_if_stale("undo", self.update, self.update.received_at) {
            return Ok(Answer::saying(refusal));
        }
        let text = match journal.undo(&self.source_message(), self.receipt).await? {
            Change::Removed { what, sent_at, photo } => {
                self.delete_photo(photo);
                format!("↩️ Removed the {what} of {}", self.local_time(sent_at))
            }
            _ => "There is nothing to undo".to_owned(),
        };
        Ok(Answer::text(text).with_receipt())
    }

    async fn view(&self, journal: &mut Journal, command: &str) -> Result<Answer> {
        let zone = settings::zone(self.settings);
        let file = match command {
            "today" => return Ok(Answer::saying(journal.today(zone, clock::now()).await?)),
            "chart" => journal.chart(zone, clock::now()).await?,
            "export" => journal.export(zone, clock::now()).await?,
            _ => return Ok(Answer::saying(self.bot.help(self.conversation, command))),
        };
        Ok(match file {
            Some(_) => Answer { file, ..Answer::default() },
            None => Answer::text(format!("There is nothing to {command} yet")),
        })
    }

    /// `as_sent` is what the user sent. An edit that leaves it the same changes nothing.
    fn entry(&self, content: EntryContent, as_sent: &serde_json::Value) -> JournalEntry {
        JournalEntry {
            origin: self.source_message(),
            taken_at: self.update.written_at.unwrap_or(self.update.sent_at),
            digest: blake3::hash(as_sent.to_string().as_bytes()).to_hex()[..16].to_owned(),
            content,
        }
    }

    fn source_message(&self) -> SourceMessage {
        let Update { chat, message_id, sent_at, .. } = *self.update;
        let key = format!("{}:{chat}:{message_id}", self.conversation.telegram().bot.id());
        SourceMessage { key, sent_at, message_id }
    }

    /// A failure is ignored: a file that stays behind costs space, and nothing else.
    fn delete_photo(&self, photo: Option<String>) {
        if let Some(photo) = photo {
            let _ = std::fs::remove_file(self.settings.data_dir.join(photo));
        }
    }

    fn local_time(&self, time: Timestamp) -> String {
        time.with_timezone(&settings::zone(self.settings)).format("%a %-d %b %H:%M").to_string()
    }
}

fn question(doubt: &str) -> Message {
    let mut message = reply(format!("❓ Is that a reading? I have not taken it as one: {doubt}."));
    let advice = "If it is, edit your message to read like 120/80 or 120/80 72. Until then it is kept as a note.";
    message.push(Weight::Routine, Style::Line, advice);
    message
}
