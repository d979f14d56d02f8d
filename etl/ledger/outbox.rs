//! The queue of what Telegram has not accepted yet.

use serde::{Deserialize, Serialize};

use super::{Json, Session, json, stamp};
use crate::clock::{self, Instant};
use crate::db::Result;
use crate::message::{Backlog, Message, Style, Weight};

/// Each has its own queue and order, so that a reply never waits behind an alert, or the reverse.
#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    Alerts,
    Commands,
    Journal,
}

impl Lane {
    pub(super) fn name(self) -> &'static str {
        ["alerts", "commands", "journal"][self as usize]
    }

    fn trouble_note(self) -> String {
        format!("trouble {}", self.name())
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Letter {
    Message(Message),
    Backlog(Backlog),
}

pub struct Queued {
    pub id: i64,
    pub queued_at: Instant,
    pub letter: Letter,
}

/// Why the last attempt to send failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SendTrouble {
    pub cause: String,
    /// Nothing will get through until a person acts.
    pub held: bool,
}

impl Session<'_> {
    pub async fn enqueue(&mut self, lane: Lane, mut message: Message) -> Result<()> {
        // When ledger and data are lost together, this line is the only sign.
        if self.execute("DELETE FROM notes WHERE name = 'new'", &[]).await? > 0 {
            let notice = "🆕 This is the first message from a new ledger. If etld has run here before, its data folder was lost.";
            message.push(Weight::Essential, Style::Paragraph, notice);
        }
        let row = [lane.name().into(), stamp(clock::now()).into(), json(&Letter::Message(message))];
        self.execute("INSERT INTO outbox (lane, queued_at, letter) VALUES ($1, $2, $3)", &row).await.map(drop)
    }

    /// The oldest letters.
    pub async fn queued(&mut self, lane: Lane, limit: u32) -> Result<Vec<Queued>> {
        let sql = "SELECT id, queued_at, letter FROM outbox WHERE lane = $1 ORDER BY id LIMIT $2";
        let rows: Vec<(i64, Instant, Json<Letter>)> = self.all(sql, &[lane.name().into(), limit.into()]).await?;
        Ok(rows.into_iter().map(|(id, queued_at, letter)| Queued { id, queued_at, letter: letter.0 }).collect())
    }

    /// How many letters and files wait, and since when.
    pub async fn queue_length(&mut self, lane: Lane) -> Result<(u64, Option<Instant>)> {
        let both =
            "SELECT queued_at FROM outbox WHERE lane = $1 UNION ALL SELECT queued_at FROM attachments WHERE lane = $1";
        Ok(self
            .first(&format!("SELECT count(*), min(queued_at) FROM ({both}) waiting"), &[lane.name().into()])
            .await?
            .unwrap_or_default())
    }

    pub async fn dequeue(&mut self, id: i64) -> Result<()> {
        self.execute("DELETE FROM outbox WHERE id = $1", &[id.into()]).await.map(drop)
    }

    pub async fn rewrite_letter(&mut self, id: i64, letter: &Letter) -> Result<()> {
        self.execute("UPDATE outbox SET letter = $2 WHERE id = $1", &[id.into(), json(letter)]).await.map(drop)
    }

    pub async fn send_trouble(&mut self, lane: Lane) -> Result<Option<SendTrouble>> {
        self.recall(&lane.trouble_note()).await
    }

    pub async fn set_send_trouble(&mut self, lane: Lane, trouble: Option<&SendTrouble>) -> Result<()> {
        match trouble {
            Some(trouble) => self.remember(&lane.trouble_note(), trouble).await,
            None => self.forget(&lane.trouble_note()).await,
        }
    }
}
