//! What one row of the outbox holds, and reading a queue.

use serde::{Deserialize, Serialize};

use crate::base::clock::{self, Timestamp};
use crate::base::message::Message;
use crate::db::Result;
use crate::ledger::{Queue, QueuedItem, Session};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum OutboxItem {
    Message(Message),
    /// Repeats that were joined while they waited.
    Repeats {
        count: u64,
        last_at: Timestamp,
        latest: Message,
    },
    /// Format 1 folded a whole queue into one row. It is split up again when it is read.
    Backlog {
        groups: Vec<BacklogGroup>,
    },
}

#[derive(Serialize, Deserialize)]
struct BacklogGroup {
    count: u64,
    latest: Message,
}

/// A message that waits, with any repeats that it stands for.
#[derive(Clone, Debug, PartialEq)]
pub struct Waiting {
    /// The rows that it stands for, oldest first.
    pub ids: Vec<i64>,
    pub count: u64,
    pub first_at: Timestamp,
    pub last_at: Timestamp,
    /// The latest of them.
    pub message: Message,
}

impl Waiting {
    pub fn single(id: i64, queued_at: Timestamp, message: Message) -> Self {
        Self { ids: vec![id], count: 1, first_at: queued_at, last_at: queued_at, message }
    }

    pub fn last_id(&self) -> i64 {
        self.ids[self.ids.len() - 1]
    }

    fn item(&self) -> OutboxItem {
        OutboxItem::Repeats { count: self.count, last_at: self.last_at, latest: self.message.clone() }
    }

    /// Stores it as one row, in the place of the latest that it stands for.
    pub async fn store_joined(&self, session: &mut Session<'_>) -> Result<()> {
        for id in &self.ids[..self.ids.len() - 1] {
            session.dequeue(*id).await?;
        }
        session.replace_queued(self.last_id(), self.first_at, &self.item()).await
    }

    /// Adds it to the end of `queue` as a new row, with its age and count.
    pub async fn enqueue(&self, session: &mut Session<'_>, queue: Queue) -> Result<()> {
        session.enqueue(queue, self.first_at, &self.item()).await
    }
}

pub async fn enqueue(session: &mut Session<'_>, queue: Queue, message: Message) -> Result<()> {
    session.enqueue(queue, clock::now(), &OutboxItem::Message(message)).await
}

/// The messages of up to `limit` rows with an id above `after`, oldest first. Only those of a
/// format-1 backlog share an id.
pub async fn read(session: &mut Session<'_>, queue: Queue, after: i64, limit: u32) -> Result<Vec<Waiting>> {
    let mut waiting = Vec::new();
    for QueuedItem { id, queued_at, item } in session.queued(queue, after, limit).await? {
        let single = |message| Waiting::single(id, queued_at, message);
        match item {
            Ok(OutboxItem::Message(message)) => waiting.push(single(message)),
            Ok(OutboxItem::Repeats { count, last_at, latest }) => {
                waiting.push(Waiting { count, last_at, ..single(latest) })
            }
            Ok(OutboxItem::Backlog { groups }) => {
                waiting.extend(groups.into_iter().map(|group| Waiting { count: group.count, ..single(group.latest) }));
            }
            // One damaged row must not hold up the rest.
            Err(error) => {
                let cause =
                    format!("Its row in the ledger is damaged: {error}. `etld history` shows how each run ended.");
                waiting.push(single(Message::alert("⚠️ a waiting message could not be read", cause)));
            }
        }
    }
    Ok(waiting)
}
