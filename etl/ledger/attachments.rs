//! Files for Telegram. One is stored with its step, and queued with its run's summary.

use super::{JsonColumn, Queue, Session, json, stamp};
use crate::base::clock::{self, Timestamp};
use crate::base::message::Attachment;
use crate::data::Value;
use crate::db::Result;

/// Older ones are dropped, so that an outage cannot fill the disk.
const MAX_QUEUED: u32 = 30;

impl Session<'_> {
    pub async fn save_attachment(&mut self, run_id: i64, attachment: &Attachment) -> Result<()> {
        let row = [run_id.into(), json(&(&attachment.name, &attachment.caption)), attachment.bytes.clone().into()];
        self.execute("INSERT INTO attachments (run_id, label, content) VALUES ($1, $2, $3)", &row).await.map(drop)
    }

    /// Queues a file that belongs to no run.
    pub async fn enqueue_attachment(&mut self, queue: Queue, attachment: &Attachment) -> Result<()> {
        let row = [
            queue.name().into(),
            stamp(clock::now()).into(),
            json(&(&attachment.name, &attachment.caption)),
            attachment.bytes.clone().into(),
        ];
        self.execute("INSERT INTO attachments (lane, queued_at, label, content) VALUES ($1, $2, $3, $4)", &row)
            .await
            .map(drop)
    }

    /// Queues the run's files if its summary is sent, and else drops them.
    /// Returns how many older ones had to make room.
    pub async fn release_attachments(&mut self, run_id: i64, sent: bool) -> Result<u64> {
        if !sent {
            return self.execute("DELETE FROM attachments WHERE run_id = $1", &[run_id.into()]).await.map(|_| 0);
        }
        self.execute(
            "UPDATE attachments SET run_id = NULL, lane = 'alerts', queued_at = $2 WHERE run_id = $1",
            &[run_id.into(), stamp(clock::now()).into()],
        )
        .await?;
        let oldest_kept = "SELECT id FROM attachments WHERE lane = 'alerts' ORDER BY id DESC LIMIT 1 OFFSET $1";
        self.execute(
            &format!("DELETE FROM attachments WHERE lane = 'alerts' AND id <= ({oldest_kept})"),
            &[MAX_QUEUED.into()],
        )
        .await
    }

    pub async fn oldest_attachment(&mut self, queue: Queue) -> Result<Option<(i64, Timestamp, Attachment)>> {
        let sql = "SELECT id, queued_at, label FROM attachments WHERE lane = $1 ORDER BY id LIMIT 1";
        let Some((id, queued_at, JsonColumn((name, caption)))) =
            self.first::<(i64, _, _)>(sql, &[queue.name().into()]).await?
        else {
            return Ok(None);
        };
        let content = self
            .with(async |database| database.scalar("SELECT content FROM attachments WHERE id = $1", &[id.into()]).await)
            .await?;
        let bytes = if let Value::Bytes(bytes) = content { bytes } else { Vec::new() };
        Ok(Some((id, queued_at, Attachment { name, caption, bytes })))
    }

    pub async fn remove_attachment(&mut self, id: i64) -> Result<()> {
        self.execute("DELETE FROM attachments WHERE id = $1", &[id.into()]).await.map(drop)
    }
}
