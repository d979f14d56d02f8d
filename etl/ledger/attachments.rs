//! Files that wait to be sent. A step's file is stored when the step ends, and queued with its run's summary.

use super::queue::Queue;
use super::{JsonColumn, Session, json, stamp};
use crate::base::clock::{self, Timestamp};
use crate::base::message::Attachment;
use crate::data::Value;
use crate::db::Result;

/// The most files in the alerts' queue. Older ones are dropped, so that an outage cannot fill the disk.
const MAX_QUEUED: u32 = 30;

pub struct QueuedAttachment {
    pub id: i64,
    pub queued_at: Timestamp,
    pub file: Attachment,
}

impl Session<'_> {
    pub async fn save_attachment(&mut self, run_id: i64, attachment: &Attachment) -> Result<()> {
        let row = [run_id.into(), label(attachment), attachment.bytes.clone().into()];
        self.execute("INSERT INTO attachments (run_id, label, content) VALUES ($1, $2, $3)", &row).await.map(drop)
    }

    /// Queues a file that belongs to no run.
    pub async fn enqueue_attachment(&mut self, queue: Queue, attachment: &Attachment) -> Result<()> {
        let row = [queue.name().into(), stamp(clock::now()).into(), label(attachment), attachment.bytes.clone().into()];
        self.execute("INSERT INTO attachments (lane, queued_at, label, content) VALUES ($1, $2, $3, $4)", &row)
            .await
            .map(drop)
    }

    /// Deletes the run's files, for a run whose summary is not sent.
    pub async fn discard_attachments(&mut self, run_id: i64) -> Result<()> {
        self.execute("DELETE FROM attachments WHERE run_id = $1", &[run_id.into()]).await.map(drop)
    }

    /// Queues the run's files. Returns how many older ones were dropped to make room.
    pub async fn enqueue_run_attachments(&mut self, run_id: i64) -> Result<u64> {
        self.execute(
            "UPDATE attachments SET run_id = NULL, lane = 'alerts', queued_at = $2 WHERE run_id = $1",
            &[run_id.into(), stamp(clock::now()).into()],
        )
        .await?;
        let newest_dropped = "SELECT id FROM attachments WHERE lane = 'alerts' ORDER BY id DESC LIMIT 1 OFFSET $1";
        self.execute(
            &format!("DELETE FROM attachments WHERE lane = 'alerts' AND id <= ({newest_dropped})"),
            &[MAX_QUEUED.into()],
        )
        .await
    }

    pub async fn oldest_attachment(&mut self, queue: Queue) -> Result<Option<QueuedAttachment>> {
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
        Ok(Some(QueuedAttachment { id, queued_at, file: Attachment { name, caption, bytes } }))
    }

    pub async fn remove_attachment(&mut self, id: i64) -> Result<()> {
        self.execute("DELETE FROM attachments WHERE id = $1", &[id.into()]).await.map(drop)
    }
}

/// The column `label`: the name and the caption, as a JSON pair.
fn label(attachment: &Attachment) -> Value {
    json(&(&attachment.name, &attachment.caption))
}
