//! The journal's lost-data alarm.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Change, ENTRIES, EntryKind, Journal};
use crate::base::clock::{self, Timestamp};
use crate::base::message::Message;
use crate::base::text;
use crate::db::receipts::Receipt;
use crate::db::{Database, Result};

/// What the ledger knows of the journal. Losses are remembered, so that each is reported once.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AuditState {
    /// The receipt of the latest change, and when it was written.
    pub last: Option<(Receipt, Timestamp)>,
    missing_rows: i64,
    missing_photos: usize,
}

impl AuditState {
    pub const NOTE: &str = "journal";

    /// Looks for the last receipt and every row, and with a `data_dir` for every photo.
    pub async fn audit(&mut self, journal: &mut Journal, data_dir: Option<&Path>) -> Result<Option<Message>> {
        let database = &mut journal.database;
        let mut losses = Vec::new();
        losses.extend(self.check_receipt(database).await?);
        losses.extend(self.check_rows(database).await?);
        if let Some(data_dir) = data_dir {
            losses.extend(self.check_photos(database, data_dir).await?);
        }
        if losses.is_empty() {
            return Ok(None);
        }
        let advice =
            format!("{}\nRestore a backup, or send them again: they are still in the chat.", losses.join("\n"));
        Ok(Some(Message::alarm("🚨 the journal lost data", advice)))
    }

    async fn check_receipt(&mut self, database: &mut Database) -> Result<Option<String>> {
        let Some((receipt, written_at)) = &self.last else { return Ok(None) };
        if receipt.find::<Change>(database).await?.is_some() {
            return Ok(None);
        }
        let loss = format!(
            "The database no longer holds what was saved on {}. \
             It was rolled back, replaced, or its volume is not mounted.",
            clock::readable(*written_at)
        );
        self.last = None;
        Ok(Some(loss))
    }

    async fn check_rows(&mut self, database: &mut Database) -> Result<Option<String>> {
        let mut missing = 0;
        for table in EntryKind::ALL.map(EntryKind::table) {
            let sql = format!(
                "SELECT count(*) FROM {ENTRIES} e WHERE kind = '{table}' AND NOT EXISTS (SELECT 1 FROM {table} t WHERE t.entry = e.entry)"
            );
            missing += database.scalar(&sql, &[]).await?.as_integer().unwrap_or(0);
        }
        let has_grown = missing > self.missing_rows;
        self.missing_rows = missing;
        Ok(has_grown.then(|| format!("Gone from its tables: {} that had been saved.", text::count(missing, "row"))))
    }

    async fn check_photos(&mut self, database: &mut Database, data_dir: &Path) -> Result<Option<String>> {
        let sql = format!("SELECT photo, bytes FROM {ENTRIES} WHERE photo IS NOT NULL");
        let mut missing = Vec::new();
        for [path, bytes] in database.query_columns(&sql, &[]).await? {
            let size = data_dir.join(path.to_string()).metadata().ok().map(|file| file.len() as i64);
            if size != bytes.as_integer() {
                missing.push(path);
            }
        }
        let has_grown = missing.len() > self.missing_photos;
        self.missing_photos = missing.len();
        Ok(has_grown
            .then(|| format!("Missing or damaged: {}, such as {}.", text::count(missing.len(), "photo"), missing[0])))
    }
}
