//! The journal's lost-data alarm.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Change, ENTRIES, EntryKind, Journal};
use crate::base::clock::{self, Timestamp};
use crate::base::message::{Message, Weight};
use crate::base::text;
use crate::db::Result;
use crate::db::receipts::Receipt;

/// What the ledger knows of the journal. Losses are remembered, so that each is reported once.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AuditState {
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
        if let Some((receipt, written_at)) = &self.last
            && receipt.find::<Change>(database).await?.is_none()
        {
            losses.push(format!("The database no longer holds what was saved on {}. It was rolled back, replaced, or its volume is not mounted.", clock::readable(*written_at)));
            self.last = None;
        }
        let mut missing = 0;
        for table in EntryKind::ALL.map(EntryKind::table) {
            let sql = format!(
                "SELECT count(*) FROM {ENTRIES} e WHERE kind = '{table}' AND NOT EXISTS (SELECT 1 FROM {table} t WHERE t.entry = e.entry)"
            );
            missing += database.scalar(&sql, &[]).await?.as_integer().unwrap_or(0);
        }
        if missing > std::mem::replace(&mut self.missing_rows, missing) {
            losses.push(format!("Gone from its tables: {} that had been saved.", text::count(missing, "row")));
        }
        if let Some(data_dir) = data_dir {
            let photos =
                database.query(&format!("SELECT photo, bytes FROM {ENTRIES} WHERE photo IS NOT NULL"), &[]).await?;
            let size = |path: String| data_dir.join(path).metadata().ok().map(|file| file.len() as i64);
            let gone: Vec<_> = photos.iter().filter(|row| size(row[0].to_string()) != row[1].as_integer()).collect();
            if gone.len() > std::mem::replace(&mut self.missing_photos, gone.len()) {
                losses.push(format!(
                    "Missing or damaged: {}, such as {}.",
                    text::count(gone.len(), "photo"),
                    gone[0][0]
                ));
            }
        }
        Ok((!losses.is_empty()).then(|| {
            let advice =
                format!("{}\nRestore a backup, or send them again: they are still in the chat.", losses.join("\n"));
            Message { weight: Weight::Failure, ..Message::alert("🚨 the journal lost data", advice) }
        }))
    }
}
