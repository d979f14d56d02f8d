//! Files that wait to be sent. A step's file is stored when the step ends, and queued with its run's summary.

use super::queue::Queue;
use super::{JsonColumn, Session, json, stamp};
use crate::base::clock::{self, Timestamp};
use crate::base::message::Attachment;
use crate::data::Value;
use crate::db::Result;

/// While a channel is down, only this many of its newest files are kept, so that its return is no flood.
const MAX_QUEUED_IN_OUTAGE: usize = 30;
/// At any time, so that a queue cannot fill the disk.
const MAX_QUEUED_BYTES: u64 = 300_000_000;

/// A file that a step has made, and that waits for the end of its run.
pub struct RunAttachment {
    pub id: i64,
    /// `None` for a file that format 1 stored.
    pub step: Option<String>,
    pub name: String,
}

pub struct QueuedAttachment {
    pub id: i64,
    pub queued_at: Timestamp,
    pub file: Attachment,
}

impl Session<'_> {
    pub async fn save_attachment(&mut self, run_id: i64, step: &str, attachment: &Attachment) -> Result<()> {
        let row = [run_id.into(), step.into(), label(attachment), attachment.bytes.clone().into()];
        self.execute("INSERT INTO attachments (run_id, step, label, content) VALUES ($1, $2, $3, $4)", &row)
            .await
            .map(drop)
    }

    /// Queues a file that belongs to no run.
    pub async fn enqueue_attachment(&mut self, queue: Queue, attachment: &Attachment) -> Result<()> {
        let row = [queue.name().into(), stamp(clock::now()).into(), label(attachment), attachment.bytes.clone().into()];
        self.execute("INSERT INTO attachments (lane, queued_at, label, content) VALUES ($1, $2, $3, $4)", &row)
            .await
            .map(drop)
    }

    pub async fn run_attachments(&mut self, run_id: i64) -> Result<Vec<RunAttachment>> {
        let sql = "SELECT id, step, label FROM attachments WHERE run_id = $1 ORDER BY id";
        type NameAndCaption = JsonColumn<(String, String)>;
        let rows: Vec<(i64, Option<String>, NameAndCaption)> = self.all(sql, &[run_id.into()]).await?;
        Ok(rows.into_iter().map(|(id, step, JsonColumn((name, _)))| RunAttachment { id, step, name }).collect())
    }

    /// Puts a run's file in each of `queues`, which may be none.
    pub async fn enqueue_run_attachment(&mut self, id: i64, queues: &[Queue]) -> Result<()> {
        let Some((last, others)) = queues.split_last() else { return self.remove_attachment(id).await };
        let row = |queue: &Queue| [id.into(), queue.name().into(), stamp(clock::now()).into()];
        for queue in others {
            let sql = "INSERT INTO attachments (lane, queued_at, label, content) SELECT $2, $3, label, content FROM attachments WHERE id = $1";
            self.execute(sql, &row(queue)).await?;
        }
        self.execute("UPDATE attachments SET run_id = NULL, lane = $2, queued_at = $3 WHERE id = $1", &row(last))
            .await
            .map(drop)
    }

    /// Drops the queue's oldest files if it is past its limits, and returns how many.
    pub async fn trim_attachments(&mut self, queue: Queue) -> Result<u64> {
        let most = if self.send_trouble(queue).await?.is_some() { MAX_QUEUED_IN_OUTAGE } else { usize::MAX };
        let sql = "SELECT id, length(content) FROM attachments WHERE lane = $1 ORDER BY id DESC";
        let newest_first: Vec<(i64, u64)> = self.all(sql, &[queue.name().into()]).await?;
        let mut bytes = 0;
        for (kept, (id, size)) in newest_first.into_iter().enumerate() {
            bytes += size;
            if kept == most || bytes > MAX_QUEUED_BYTES {
                return self
                    .execute("DELETE FROM attachments WHERE lane = $1 AND id <= $2", &[queue.name().into(), id.into()])
                    .await;
            }
        }
        Ok(0)
    }

    /// Deletes every file in the queue, and returns how many.
    pub async fn clear_attachments(&mut self, queue: Queue) -> Result<u64> {
        self.execute("DELETE FROM attachments WHERE lane = $1", &[queue.name().into()]).await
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
