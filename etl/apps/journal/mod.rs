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
use crate::data::TableName;
use crate::data::Value;
use crate::db::receipts::Receipt;
use crate::db::{Database, DatabaseError, Result};

/// Short, so that the user can be told when the database stays locked. The entry is then tried again.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);
const RECEIPTS_KEPT: i64 = 1000;
/// Lists every entry. Its `kind` is the table that holds the row, or NULL once the entry is undone.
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
    /// A hash of the message's content, by which an edit that changes nothing is recognised.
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
        match self {
            Self::Reading => "blood_pressure",
            Self::Meal => "meals",
            Self::Note => "notes",
        }
    }

    fn of_table(name: &Value) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| name.as_text() == Some(kind.table()))
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Reading => "reading",
            Self::Meal => "meal",
            Self::Note => "note",
        }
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

    fn album(&self) -> Option<&str> {
        match self {
            Self::Meal { album, .. } => album.as_deref(),
            _ => None,
        }
    }

    fn photo(&self) -> Option<&Photo> {
        match self {
            Self::Meal { photo, .. } => Some(photo),
            _ => None,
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
        let mut database = Database::open(location, LOCK_TIMEOUT).await?;
        for (table, columns) in SCHEMA {
            if !database.has_table(&TableName::parse(table)).await? {
                database.begin().await?;
                database.ensure_table(table, columns).await?;
                database.commit().await?;
            }
        }
        Ok(Self { database })
    }

    /// Starts afresh after an error. Closing the connection rolls back whatever it had begun.
    pub async fn reconnect(&mut self, location: &Location) -> Result<()> {
        let fresh = Database::open(location, LOCK_TIMEOUT).await?;
        std::mem::replace(&mut self.database, fresh).close().await;
        Ok(())
    }

    pub async fn close(self) {
        self.database.close().await;
    }

    pub async fn is_undone(&mut self, key: &str) -> Result<bool> {
        let sql = format!("SELECT 1 FROM {ENTRIES} WHERE entry = $1 AND kind IS NULL");
        Ok(self.database.scalar(&sql, &[key.into()]).await? != Value::Null)
    }

    /// Adds the entry, or corrects it if its message was kept before.
    pub async fn save(&mut self, entry: &JournalEntry, receipt: &Receipt) -> Result<Change> {
        if let Some(earlier) = receipt.begin(&mut self.database).await? {
            return Ok(earlier);
        }
        let key = entry.origin.key.as_str();
        let sql = format!("SELECT digest, kind, photo FROM {ENTRIES} WHERE entry = $1");
        let change = match self.database.query_columns(&sql, &[key.into()]).await?.pop() {
            None => {
                self.insert(entry).await?;
                Change::Saved
            }
            Some([digest, _, _]) if digest.as_text() == Some(&entry.digest) => Change::Nothing,
            Some([_, Value::Null, _]) => Change::WasUndone,
            Some([_, old_kind, old_photo]) => {
                self.delete(key, EntryKind::of_table(&old_kind)).await?;
                self.insert(entry).await?;
                let new_photo = entry.content.photo().map(|photo| photo.path.as_str());
                let unused_photo = old_photo.as_text().filter(|old| Some(*old) != new_photo);
                Change::Corrected { photo: unused_photo.map(str::to_owned) }
            }
        };
        self.commit(receipt, change).await
    }

    /// Deletes an entry's row and its listing in `_etld_entries`, to make way for a correction.
    async fn delete(&mut self, key: &str, kind: Option<EntryKind>) -> Result<()> {
        let key = [Value::from(key)];
        // The other photos of its album have copies of its caption. Clear those, for `insert` to fill again.
        let album = format!("SELECT entry FROM {ENTRIES} WHERE album = (SELECT album FROM {ENTRIES} WHERE entry = $1)");
        let sql = format!(
            "UPDATE meals SET caption = NULL WHERE entry IN ({album}) AND caption = (SELECT caption FROM meals WHERE entry = $1)"
        );
        self.database.execute(&sql, &key).await?;
        self.database.execute(&format!("DELETE FROM {ENTRIES} WHERE entry = $1"), &key).await?;
        if let Some(kind) = kind {
            self.database.execute(&format!("DELETE FROM {} WHERE entry = $1", kind.table()), &key).await?;
        }
        Ok(())
    }

    /// Inserts an entry's row, and its listing in `_etld_entries`.
    async fn insert(&mut self, entry: &JournalEntry) -> Result<()> {
        let JournalEntry { origin, taken_at, digest, content } = entry;
        let table = content.kind().table();
        let (columns, values) = content.row();
        let row = [vec![(&origin.key).into(), (*taken_at).into()], values].concat();
        let placeholders: Vec<String> = (1..=row.len()).map(|number| format!("${number}")).collect();
        let sql = format!("INSERT INTO {table} (entry, taken_at, {columns}) VALUES ({})", placeholders.join(", "));
        self.database.execute(&sql, &row).await?;

        let listing = [
            (&origin.key).into(),
            origin.sent_at.timestamp().into(),
            origin.message_id.into(),
            table.into(),
            digest.into(),
            content.album().into(),
            content.photo().map(|photo| &photo.path).into(),
            content.photo().map(|photo| photo.bytes as i64).into(),
        ];
        self.database
            .execute(&format!("INSERT INTO {ENTRIES} VALUES ($1, $2, $3, $4, $5, $6, $7, $8)"), &listing)
            .await?;
        if let Some(album) = content.album() {
            self.share_caption(album).await?;
        }
        Ok(())
    }

    /// Telegram puts an album's caption on only one of its photos. This copies it to those that have none.
    async fn share_caption(&mut self, album: &str) -> Result<()> {
        let members = format!("entry IN (SELECT entry FROM {ENTRIES} WHERE album = $1)");
        let sql = format!(
            "UPDATE meals SET caption = (SELECT max(caption) FROM meals WHERE {members}) WHERE {members} AND caption IS NULL"
        );
        self.database.execute(&sql, &[album.into()]).await.map(drop)
    }

    /// Removes the last entry that was sent before the message `before`.
    pub async fn undo(&mut self, before: &SourceMessage, receipt: &Receipt) -> Result<Change> {
        if let Some(earlier) = receipt.begin(&mut self.database).await? {
            return Ok(earlier);
        }
        let sql = format!(
            "SELECT entry, kind, sent, photo FROM {ENTRIES} WHERE kind IS NOT NULL AND (sent, message) < ($1, $2) ORDER BY sent DESC, message DESC LIMIT 1"
        );
        let position = [before.sent_at.timestamp().into(), before.message_id.into()];
        let Some([key, table, sent, photo]) = self.database.query_columns(&sql, &position).await?.pop() else {
            return self.commit(receipt, Change::Nothing).await;
        };
        let Some(kind) = EntryKind::of_table(&table) else { return self.commit(receipt, Change::Nothing).await };
        let key = [key];
        // For a meal or a note this finds NULL, which prints as nothing.
        let numbers = "SELECT ' ' || systolic || '/' || diastolic FROM blood_pressure WHERE entry = $1";
        let what = format!("{}{}", kind.noun(), self.database.scalar(numbers, &key).await?);
        self.database.execute(&format!("DELETE FROM {} WHERE entry = $1", kind.table()), &key).await?;
        // The listing stays, so that a later edit of the message does not bring the entry back.
        self.database
            .execute(&format!("UPDATE {ENTRIES} SET kind = NULL, photo = NULL WHERE entry = $1"), &key)
            .await?;
        let sent_at = Timestamp::from_timestamp(sent.as_integer().unwrap_or(0), 0).unwrap_or_default();
        self.commit(receipt, Change::Removed { what, sent_at, photo: photo.as_text().map(str::to_owned) }).await
    }

    /// Reads the entry's row back and checks it. Returns how many rows of its kind there are.
    pub async fn confirm(&mut self, entry: &JournalEntry) -> Result<i64> {
        let table = entry.content.kind().table();
        let (columns, values) = entry.content.row();
        let sql = format!("SELECT {columns} FROM {table} WHERE entry = $1");
        let found = self.database.query(&sql, &[(&entry.origin.key).into()]).await?;
        // A caption that was written as NULL may since have been filled in from the album.
        let is_same =
            |row: &Vec<Value>| values.iter().zip(row).all(|(written, read)| *written == Value::Null || written == read);
        if !found.iter().any(is_same) {
            return Err(DatabaseError::permanent(format!("{table} does not hold what was just committed to it")));
        }
        Ok(self.database.scalar(&format!("SELECT count(*) FROM {table}"), &[]).await?.as_integer().unwrap_or(0))
    }

    async fn commit(&mut self, receipt: &Receipt, change: Change) -> Result<Change> {
        // An update's key starts with its bot's id and a space, and no two projects can poll one bot.
        let bot = receipt.run.split_inclusive(' ').next().unwrap_or_default();
        receipt.prune(&mut self.database, bot, receipt.run_id - RECEIPTS_KEPT).await?;
        receipt.commit(&mut self.database, &change).await.map(|()| change)
    }
}
