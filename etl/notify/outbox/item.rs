//! What one row of the outbox holds.

use serde::{Deserialize, Serialize};

use super::backlog::Backlog;
use crate::base::message::{Message, Style, Weight};
use crate::db::Result;
use crate::ledger::{Queue, Session};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutboxItem {
    Message(Message),
    Backlog(Backlog),
}

pub async fn enqueue(session: &mut Session<'_>, queue: Queue, mut message: Message) -> Result<()> {
    // When the ledger is lost together with the data, no receipt is left to raise the lost-data alarm.
    // This line is then the only sign.
    if session.take_new_ledger_mark().await? {
        let notice =
            "🆕 This is the first message from a new ledger. If etld has run here before, its data folder was lost.";
        message.push(Weight::Essential, Style::Paragraph, notice);
    }
    session.enqueue(queue, &OutboxItem::Message(message)).await
}
