//! Sends attachments. They go only when no message waits, and their failure never holds one up.

use std::time::Duration;

use super::Outbox;
use super::state::{NextSend, backoff};
use crate::base::clock;
use crate::base::message::{Attachment, Message};
use crate::db::Result;
use crate::ledger::{Lease, Ledger, QueuedAttachment};
use crate::notify::channels::telegram::{TelegramChat, TelegramError, UploadKind};

/// A file is given up, and the user told, once it has waited this long and been tried `MIN_TRIES` times.
const GIVE_UP_AFTER: Duration = Duration::from_secs(6 * 3600);
const MIN_TRIES: u32 = 5;

impl Outbox {
    pub(super) async fn send_oldest_file(
        &self,
        telegram: &TelegramChat,
        ledger: &Ledger,
        lease: &Lease,
    ) -> Result<NextSend> {
        let Some(QueuedAttachment { id, queued_at, file }) = ledger.read().await?.oldest_attachment(self.queue).await?
        else {
            return Ok(NextSend::Idle);
        };
        let is_already_sent = self.sender.sent_file.get() == Some(id);
        let sent = if is_already_sent { Ok(()) } else { self.upload(telegram, &file).await };
        let tries = self.sender.file_failures.replace(0) + 1;
        let notice = match sent {
            Ok(()) => None,
            Err(TelegramError::Wait(pause)) => return Ok(NextSend::After(pause)),
            Err(TelegramError::Migrated(chat)) if self.sender.follow_move(chat) => return Ok(NextSend::Now),
            Err(TelegramError::Transient(cause))
                if tries < MIN_TRIES || clock::between(queued_at, clock::now()) < GIVE_UP_AFTER =>
            {
                if tries == 1 {
                    tracing::warn!("{} stays queued: {cause}", file.name);
                }
                self.sender.file_failures.set(tries);
                return Ok(NextSend::AfterOrOnMessage(backoff(tries - 1)));
            }
            Err(error) => Some(Message::alert(format!("⚠️ {} could not be sent", file.name), error.to_string())),
        };
        self.sender.sent_file.set(Some(id));
        let mut session = ledger.write_under(lease).await?;
        session.remove_attachment(id).await?;
        self.commit(session, notice.into_iter().collect()).await?;
        Ok(NextSend::Now)
    }

    /// Sends a PNG as a photo. Any other file, and a photo that Telegram refuses, goes as a document.
    async fn upload(&self, telegram: &TelegramChat, file: &Attachment) -> std::result::Result<(), TelegramError> {
        let chat = self.sender.chat(telegram);
        if file.name.ends_with(".png") {
            let sent = telegram.bot.send_file(&chat, file, UploadKind::Photo).await;
            if !matches!(sent, Err(TelegramError::Content(_) | TelegramError::Chat { .. })) {
                return sent;
            }
        }
        telegram.bot.send_file(&chat, file, UploadKind::Document).await
    }
}
