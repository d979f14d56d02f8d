//! The queue of what Telegram has not accepted yet.

use serde::{Deserialize, Serialize};

use super::{JsonColumn, Session, json, stamp};
use crate::base::clock::{self, Timestamp};
use crate::base::message::{Message, Style, Weight};
use crate::db::Result;
use crate::notify::outbox::backlog::Backlog;

/// A named queue of the inbox or the outbox. Each keeps its own order, so that a reply never waits
/// behind an alert, or the reverse. The name is stored in the ledger.
#[derive(Clone, Copy, PartialEq)]
pub struct Queue(pub &'static str);

impl Queue {
    /// Summaries and alerts. Every other queue belongs to a conversation with the bot.
    pub const ALERTS: Self = Self("alerts");

    pub(super) fn name(self) -> &'static str {
        self.0
    }

    fn trouble_note(self) -> String {
        format!("trouble {}", self.name())
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutboxItem {
    Message(Message),
    Backlog(Backlog),
}

pub struct QueuedItem {
    pub id: i64,
    pub queued_at: Timestamp,
    pub letter: OutboxItem,
}

/// Why the last attempt to send failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SendTrouble {
    pub cause: String,
    /// Nothing will get through until a person acts.
    pub held: bool,
}

impl Session<'_> {
    pub async fn enqueue(&mut self, queue: Queue, mut message: Message) -> Result<()> {
        // When ledger and data are lost together, this line is the only sign.
        if self.execute("DELETE FROM notes WHERE name = 'new'", &[]).await? > 0 {
            let notice = "🆕 This is the first message from a new ledger. If etld has run here before, its data folder was lost.";
            message.push(Weight::Essential, Style::Paragraph, notice);
        }
        let row = [queue.name().into(), stamp(clock::now()).into(), json(&OutboxItem::Message(message))];
        self.execute("INSERT INTO outbox (lane, queued_at, letter) VALUES ($1, $2, $3)", &row).await.map(drop)
    }

    /// The oldest letters.
    pub async fn queued(&mut self, queue: Queue, limit: u32) -> Result<Vec<QueuedItem>> {
        let sql = "SELECT id, queued_at, letter FROM outbox WHERE lane = $1 ORDER BY id LIMIT $2";
        let rows: Vec<(i64, Timestamp, JsonColumn<OutboxItem>)> =
            self.all(sql, &[queue.name().into(), limit.into()]).await?;
        Ok(rows.into_iter().map(|(id, queued_at, letter)| QueuedItem { id, queued_at, letter: letter.0 }).collect())
    }

    /// How many letters and files wait, and since when.
    pub async fn queue_length(&mut self, queue: Queue) -> Result<(u64, Option<Timestamp>)> {
        let both =
            "SELECT queued_at FROM outbox WHERE lane = $1 UNION ALL SELECT queued_at FROM attachments WHERE lane = $1";
        Ok(self
            .first(&format!("SELECT count(*), min(queued_at) FROM ({both}) waiting"), &[queue.name().into()])
            .await?
            .unwrap_or_default())
    }

    pub async fn dequeue(&mut self, id: i64) -> Result<()> {
        self.execute("DELETE FROM outbox WHERE id = $1", &[id.into()]).await.map(drop)
    }

    pub async fn rewrite_letter(&mut self, id: i64, letter: &OutboxItem) -> Result<()> {
        self.execute("UPDATE outbox SET letter = $2 WHERE id = $1", &[id.into(), json(letter)]).await.map(drop)
    }

    pub async fn send_trouble(&mut self, queue: Queue) -> Result<Option<SendTrouble>> {
        self.read_note(&queue.trouble_note()).await
    }

    pub async fn set_send_trouble(&mut self, queue: Queue, trouble: Option<&SendTrouble>) -> Result<()> {
        match trouble {
            Some(trouble) => self.write_note(&queue.trouble_note(), trouble).await,
            None => self.delete_note(&queue.trouble_note()).await,
        }
    }
}
