//! Messages that wait to be sent. They are stored as JSON, and `notify/outbox` decides what they hold.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::queue::Queue;
use super::{JsonColumn, Session, json, stamp};
use crate::base::clock::{self, Timestamp};
use crate::db::Result;

pub struct QueuedItem<T> {
    pub id: i64,
    pub queued_at: Timestamp,
    pub item: T,
}

/// Why the last attempt to send failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SendTrouble {
    pub cause: String,
    /// Nothing will get through until a person acts.
    pub held: bool,
}

impl Session<'_> {
    /// Clears the mark that a ledger is created with, and returns whether it was still there.
    pub async fn take_new_ledger_mark(&mut self) -> Result<bool> {
        Ok(self.execute("DELETE FROM notes WHERE name = 'new'", &[]).await? > 0)
    }

    pub async fn enqueue(&mut self, queue: Queue, item: &impl Serialize) -> Result<()> {
        let row = [queue.name().into(), stamp(clock::now()).into(), json(item)];
        self.execute("INSERT INTO outbox (lane, queued_at, letter) VALUES ($1, $2, $3)", &row).await.map(drop)
    }

    /// Up to `limit` items, oldest first.
    pub async fn queued<T: DeserializeOwned>(&mut self, queue: Queue, limit: u32) -> Result<Vec<QueuedItem<T>>> {
        let sql = "SELECT id, queued_at, letter FROM outbox WHERE lane = $1 ORDER BY id LIMIT $2";
        let rows: Vec<(i64, Timestamp, JsonColumn<T>)> = self.all(sql, &[queue.name().into(), limit.into()]).await?;
        Ok(rows.into_iter().map(|(id, queued_at, item)| QueuedItem { id, queued_at, item: item.0 }).collect())
    }

    /// How many items and attachments wait, and when the oldest was queued.
    pub async fn queue_length(&mut self, queue: Queue) -> Result<(u64, Option<Timestamp>)> {
        let both =
            "SELECT queued_at FROM outbox WHERE lane = $1 UNION ALL SELECT queued_at FROM attachments WHERE lane = $1";
        let sql = format!("SELECT count(*), min(queued_at) FROM ({both}) waiting");
        Ok(self.first(&sql, &[queue.name().into()]).await?.unwrap_or_default())
    }

    pub async fn dequeue(&mut self, id: i64) -> Result<()> {
        self.execute("DELETE FROM outbox WHERE id = $1", &[id.into()]).await.map(drop)
    }

    /// Stores another item under `id`, which keeps its place in the queue.
    pub async fn replace_queued(&mut self, id: i64, item: &impl Serialize) -> Result<()> {
        self.execute("UPDATE outbox SET letter = $2 WHERE id = $1", &[id.into(), json(item)]).await.map(drop)
    }

    pub async fn send_trouble(&mut self, queue: Queue) -> Result<Option<SendTrouble>> {
        self.read_note(&trouble_note(queue)).await
    }

    pub async fn set_send_trouble(&mut self, queue: Queue, trouble: Option<&SendTrouble>) -> Result<()> {
        match trouble {
            Some(trouble) => self.write_note(&trouble_note(queue), trouble).await,
            None => self.delete_note(&trouble_note(queue)).await,
        }
    }
}

fn trouble_note(queue: Queue) -> String {
    format!("trouble {}", queue.name())
}
