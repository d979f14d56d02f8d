//! Updates from Telegram that are stored and wait to take effect.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::queue::Queue;
use super::{JsonColumn, Session, json};
use crate::db::Result;

/// The keys of handled updates are kept to recognise a repeat. Telegram repeats at most its last batch of 100.
const KEYS_KEPT: i64 = 1000;

impl Session<'_> {
    /// Stores an update, unless one with this key has been stored before.
    pub async fn receive(&mut self, queue: Queue, key: &str, update: &impl Serialize) -> Result<()> {
        let sql = "INSERT INTO inbox (lane, key, content) VALUES ($1, $2, $3) ON CONFLICT (key) DO NOTHING";
        self.execute(sql, &[queue.name().into(), key.into(), json(update)]).await.map(drop)
    }

    /// The oldest updates that have not taken effect, each with its id and key.
    pub async fn received<T: DeserializeOwned>(&mut self, queue: Queue) -> Result<Vec<(i64, String, T)>> {
        let sql = "SELECT id, key, content FROM inbox WHERE lane = $1 AND content IS NOT NULL ORDER BY id LIMIT 200";
        let rows: Vec<(i64, String, JsonColumn<T>)> = self.all(sql, &[queue.name().into()]).await?;
        Ok(rows.into_iter().map(|(id, key, update)| (id, key, update.0)).collect())
    }

    /// Erases the update's content and keeps its key. Returns false if another process has handled it already.
    pub async fn mark_handled(&mut self, id: i64) -> Result<bool> {
        self.execute("DELETE FROM inbox WHERE id < $1 AND content IS NULL", &[(id - KEYS_KEPT).into()]).await?;
        let sql = "UPDATE inbox SET content = NULL WHERE id = $1 AND content IS NOT NULL";
        Ok(self.execute(sql, &[id.into()]).await? > 0)
    }
}
