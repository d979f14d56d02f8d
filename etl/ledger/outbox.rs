//! Messages that wait to be sent. They are stored as JSON, and `notify/outbox` decides what they hold.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::queue::Queue;
use super::{Session, json, stamp};
use crate::base::clock::Timestamp;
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

    pub async fn enqueue(&mut self, queue: Queue, queued_at: Timestamp, item: &impl Serialize) -> Result<()> {
        let row = [queue.name().into(), stamp(queued_at).into(), json(item)];
        self.execute("INSERT INTO outbox (lane, queued_at, letter) VALUES ($1, $2, $3)", &row).await.map(drop)
    }

    /// Up to `limit` items with an id above `after`, oldest first. An item that does not parse is given as its error.
    pub async fn queued<T: DeserializeOwned>(
        &mut self,
        queue: Queue,
        after: i64,
        limit: u32,
    ) -> Result<Vec<QueuedItem<serde_json::Result<T>>>> {
        let sql = "SELECT id, queued_at, letter FROM outbox WHERE lane = $1 AND id > $2 ORDER BY id LIMIT $3";
        let rows: Vec<(i64, Timestamp, String)> =
            self.all(sql, &[queue.name().into(), after.into(), limit.into()]).await?;
        Ok(rows
            .into_iter()
            .map(|(id, queued_at, item)| QueuedItem { id, queued_at, item: serde_json::from_str(&item) })
            .collect())
    }

    /// The names of the `[channel.NAME]`s that messages or files wait for.
    pub async fn channels_with_queued(&mut self) -> Result<Vec<String>> {
        let sql = "SELECT lane FROM outbox UNION SELECT lane FROM attachments WHERE lane IS NOT NULL";
        let queues: Vec<(String,)> = self.all(sql, &[]).await?;
        Ok(queues.iter().filter_map(|(queue,)| Queue::channel_of(queue)).map(String::from).collect())
    }

    pub async fn has_queued_message(&mut self, queue: Queue) -> Result<bool> {
        Ok(self
            .first::<(i64,)>("SELECT id FROM outbox WHERE lane = $1 LIMIT 1", &[queue.name().into()])
            .await?
            .is_some())
    }

    /// [`queue_length`](Self::queue_length) over several queues.
    pub async fn total_queue_length(&mut self, queues: &[Queue]) -> Result<(u64, Option<Timestamp>)> {
        let mut total = 0;
        let mut oldest = Vec::new();
        for queue in queues {
            let (count, since) = self.queue_length(*queue).await?;
            total += count;
            oldest.extend(since);
        }
        Ok((total, oldest.into_iter().min()))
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
    pub async fn replace_queued(&mut self, id: i64, queued_at: Timestamp, item: &impl Serialize) -> Result<()> {
        let row = [id.into(), stamp(queued_at).into(), json(item)];
        self.execute("UPDATE outbox SET queued_at = $2, letter = $3 WHERE id = $1", &row).await.map(drop)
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
