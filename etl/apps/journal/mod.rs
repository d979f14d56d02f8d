//! The health journal: readings, meals and notes, in the user's database.
//!
//! Each change commits with a receipt, so a repeat after a crash changes nothing. `_etld_entries`
//! lists what should be there, so that a row or a photo that goes missing is noticed.

mod answer;
mod audit;
mod handler;
mod photo;
mod reading;
mod settings;
mod template;
mod views;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::handler::JournalHandler;
use self::photo::Photo;
use self::reading::Reading;
pub use self::settings::CONFIG;
pub use self::template::TEMPLATE;
use crate::base::Location;
use crate::base::clock::Timestamp;
use crate::data::Value;
use crate::db::receipts::Receipt;
use crate::db::{Database, DatabaseError, Result};

/// A lock is waited for in short turns, so that the user can be told of a long one.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);
const RECEIPTS_KEPT: i64 = 1000;
const ENTRIES: &str = "_etld_entries";
/// `entry` ties a row to its Telegram message. A row from `etld load` has none.
const SCHEMA: [(&str, &str); 4] = [
    (
        "blood_pressure",
        "taken_at TIMESTAMPTZ NOT NULL, systolic INTEGER NOT NULL, diastolic INTEGER NOT NULL, pulse INTEGER, note TEXT, entry TEXT UNIQUE",
    ),
    ("meals", "taken_at TIMESTAMPTZ NOT NULL, caption TEXT, photo TEXT, entry TEXT UNIQUE"),
    ("notes", "taken_at TIMESTAMPTZ NOT NULL, note TEXT NOT NULL, entry TEXT UNIQUE"),
    (
        ENTRIES,
        "entry TEXT PRIMARY KEY, sent BIGINT NOT NULL, message BIGINT NOT NULL, kind TEXT, digest TEXT NOT NULL, album TEXT, photo TEXT, bytes BIGINT",
    ),
];

/// One message, as it is to be kept.
pub struct JournalEntry {
    pub origin: SourceMessage,
    pub taken_at: Timestamp,
    /// Stands for the message's content, so that an edit that changes nothing is known for one.
    pub digest: String,
    pub content: EntryContent,
}

pub struct SourceMessage {
    /// The same for a message and its edits.
    pub key: String,
    pub sent_at: Timestamp,
    pub message_id: i64,
}

pub enum EntryContent {
    Reading(Reading),
    Meal { caption: Option<String>, album: Option<String>, photo: Photo },
    Note(String),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryKind {
    Reading,
    Meal,
    Note,
}

/// What a transaction did. It is kept in the receipt. Each `photo` is a file that no row names any more.
#[derive(Serialize, Deserialize)]
pub enum Change {
    Saved,
    Corrected { photo: Option<String> },
    Removed { what: String, sent_at: Timestamp, photo: Option<String> },
    WasUndone,
    Nothing,
}

impl EntryKind {
    const ALL: [Self; 3] = [Self::Reading, Self::Meal, Self::Note];

    fn table(self) -> &'static str {
        SCHEMA[self as usize].0
    }

    fn of_table(name: &Value) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| name.as_text() == Some(kind.table()))
    }

    pub fn noun(self) -> &'static str {
        ["reading", "meal", "note"][self as usize]
    }
}

impl EntryContent {
    pub fn kind(&self) -> EntryKind {
        match self {
            Self::Reading(_) => EntryKind::Reading,
            Self::Meal { .. } => EntryKind::Meal,
            Self::Note(_) => EntryKind::Note,
        }
    }

    /// The columns between `taken_at` and `entry`, and their values.
    fn row(&self) -> (&'static str, Vec<Value>) {
        match self {
            Self::Reading(reading) => (
                "systolic, diastolic, pulse, note",
                vec![
                    reading.systolic.into(),
                    reading.diastolic.into(),
                    reading.pulse.into(),
                    reading.note.clone().into(),
                ],
            ),
            Self::Meal { caption, photo, .. } => ("photo, caption", vec![(&photo.path).into(), caption.clone().into()]),
            Self::Note(note) => ("note", vec![note.into()]),
        }
    }
}

pub struct Journal {
    database: Database,
}

impl Journal {
    /// Makes any table that is missing.
    pub async fn open(location: &Location) -> Result<Self> {
        let mut database = Database::open(location, LOCK_PATIENCE).await?;
        for (table, columns) in SCHEMA {
            if !database.has_table(table).await? {
                database.begin().await?;
                database.ensure_table(table, columns).await?;
                database.commit().await?;
            }
        }
        Ok(Self { database })
    }

    /// Starts afresh after an error. Closing the connection rolls back whatever it had begun.
    pub async fn reconnect(&mut self, location: &Location) -> Result<()> {
        let fresh = Database::open(location, LOCK_PATIENCE).await?;
        std::mem::replace(&mut self.database, fresh).close().await;
        Ok(())
    }

    pub async fn close(self) {
        self.database.close().await;
    }

    pub async fn is_undone(&mut self, key: &str) -> Result<bool> {
        Ok(!self
            .database
            .query(&format!("SELECT 1 FROM {ENTRIES} WHERE entry = $1 AND kind IS NULL"), &[key.into()])
            .await?
            .is_empty())
    }

    /// Adds the entry, or corrects it if its message was kept before.
    pub async fn save(&mut self, entry: &JournalEntry, receipt: &Receipt) -> Result<Change> {
        if let Some(earlier) = receipt.begin(&mut self.database).await? {
            return Ok(earlier);
        }
        let JournalEntry { origin, taken_at, digest, content } = entry;
        let key = [Value::from(&origin.key)];
        let known = self.database.scalar(&format!("SELECT digest FROM {ENTRIES} WHERE entry = $1"), &key).await?;
        if known.as_text() == Some(digest) {
            return self.commit(receipt, Change::Nothing).await;
        }
        if self.is_undone(&origin.key).await? {
            return self.commit(receipt, Change::WasUndone).await;
        }
        let old_photo = self.database.scalar(&format!("SELECT photo FROM {ENTRIES} WHERE entry = $1"), &key).await?;
        // An album's other photos have this one's old caption, and are given its new one below.
        let siblings =
            format!("SELECT entry FROM {ENTRIES} WHERE album = (SELECT album FROM {ENTRIES} WHERE entry = $1)");
        let sql = format!(
            "UPDATE meals SET caption = NULL WHERE entry IN ({siblings}) AND caption = (SELECT caption FROM meals WHERE entry = $1)"
        );
        self.database.execute(&sql, &key).await?;
        let before =
            self.database.scalar(&format!("DELETE FROM {ENTRIES} WHERE entry = $1 RETURNING kind"), &key).await?;
        if let Some(kind) = EntryKind::of_table(&before) {
            self.database.execute(&format!("DELETE FROM {} WHERE entry = $1", kind.table()), &key).await?;
        }
        let (table, (columns, values)) = (content.kind().table(), content.row());
        let row = [&key[..], &[(*taken_at).into()], &values].concat();
        let places: Vec<String> = (1..=row.len()).map(|place| format!("${place}")).collect();
        self.database
            .execute(&format!("INSERT INTO {table} (entry, taken_at, {columns}) VALUES ({})", places.join(", ")), &row)
            .await?;

        let (album, photo) = match content {
            EntryContent::Meal { album, photo, .. } => (album.clone(), Some(photo)),
            _ => (None, None),
        };
        let listing = [
            origin.sent_at.timestamp().into(),
            origin.message_id.into(),
            table.into(),
            digest.into(),
            album.clone().into(),
            photo.map(|photo| &photo.path).into(),
            photo.map(|photo| photo.bytes as i64).into(),
        ];
        self.database
            .execute(
                &format!("INSERT INTO {ENTRIES} VALUES ($1, $2, $3, $4, $5, $6, $7, $8)"),
                &[&key[..], &listing].concat(),
            )
            .await?;
        if let Some(album) = album {
            // Telegram puts an album's caption on one of its photos.
            let members = format!("entry IN (SELECT entry FROM {ENTRIES} WHERE album = $1)");
            let sql = format!(
                "UPDATE meals SET caption = (SELECT max(caption) FROM meals WHERE {members}) WHERE {members} AND caption IS NULL"
            );
            self.database.execute(&sql, &[album.into()]).await?;
        }
        let photo = old_photo.as_text().filter(|old| photo.is_none_or(|new| new.path != *old)).map(str::to_owned);
        self.commit(receipt, if before == Value::Null { Change::Saved } else { Change::Corrected { photo } }).await
    }

    /// Removes the last entry that was sent before the message `before`.
    pub async fn undo(&mut self, before: &SourceMessage, receipt: &Receipt) -> Result<Change> {
        if let Some(earlier) = receipt.begin(&mut self.database).await? {
            return Ok(earlier);
        }
        let sql = format!(
            "SELECT entry, kind, sent, photo FROM {ENTRIES} WHERE kind IS NOT NULL AND (sent, message) < ($1, $2) ORDER BY sent DESC, message DESC LIMIT 1"
        );
        let last =
            self.database.query(&sql, &[before.sent_at.timestamp().into(), before.message_id.into()]).await?.pop();
        let Some((kind, row)) = last.and_then(|row| Some((EntryKind::of_table(&row[1])?, row))) else {
            return self.commit(receipt, Change::Nothing).await;
        };
        let numbers = "SELECT ' ' || systolic || '/' || diastolic FROM blood_pressure WHERE entry = $1";
        let what = format!("{}{}", kind.noun(), self.database.scalar(numbers, &row[..1]).await?);
        self.database.execute(&format!("DELETE FROM {} WHERE entry = $1", kind.table()), &row[..1]).await?;
        // The listing stays, so that a later edit of the message does not bring it back.
        self.database
            .execute(&format!("UPDATE {ENTRIES} SET kind = NULL, photo = NULL WHERE entry = $1"), &row[..1])
            .await?;
        let sent_at = Timestamp::from_timestamp(row[2].as_integer().unwrap_or(0), 0).unwrap_or_default();
        self.commit(receipt, Change::Removed { what, sent_at, photo: row[3].as_text().map(str::to_owned) }).await
    }

    /// Finds the entry's row as it should be, and returns how many rows of its kind there are.
    pub async fn confirm(&mut self, entry: &JournalEntry) -> Result<i64> {
        let (table, (columns, values)) = (entry.content.kind().table(), entry.content.row());
        let found = self
            .database
            .query(&format!("SELECT {columns} FROM {table} WHERE entry = $1"), &[(&entry.origin.key).into()])
            .await?;
        if !found
            .iter()
            .any(|row| values.iter().zip(row).all(|(written, read)| *written == Value::Null || written == read))
        {
            return Err(DatabaseError::permanent(format!("{table} does not hold what was just committed to it")));
        }
        Ok(self.database.scalar(&format!("SELECT count(*) FROM {table}"), &[]).await?.as_integer().unwrap_or(0))
    }

    async fn commit(&mut self, receipt: &Receipt, change: Change) -> Result<Change> {
        receipt.prune(&mut self.database, receipt.run_id - RECEIPTS_KEPT).await?;
        receipt.commit(&mut self.database, &change).await.map(|()| change)
    }
}
