//! Sends attachments. They go only when no message waits, and their failure never holds one up.

use std::time::Duration;

use super::Outbox;
use super::sender::SenderPause;
use crate::base::clock;
use crate::base::message::Message;
use crate::db::Result;
use crate::ledger::{Lease, Ledger};
use crate::notify::channels::telegram::{TelegramChat, TelegramError};

/// A file that has not gone by then is given up, with a word to the user.
const PATIENCE: Duration = Duration::from_secs(6 * 3600);
const MIN_TRIES: u32 = 5;

impl Outbox {
    pub(super) async fn send_oldest_file(
        &self,
        telegram: &TelegramChat,
        ledger: &Ledger,
        lease: &Lease,
    ) -> Result<SenderPause> {
        let Some((id, queued_at, file)) = ledger.read().await?.oldest_attachment(self.queue).await? else {
            return Ok(SenderPause::Idle);
        };
        let (chat, is_picture) = (self.chat(telegram), file.name.ends_with(".png"));
        let mut sent = Ok(());
        if self.sender.sent_file.get() != Some(id) {
            sent = telegram.bot.send_file(&chat, &file, is_picture).await;
            if is_picture && matches!(sent, Err(TelegramError::Content(_) | TelegramError::Chat { .. })) {
                sent = telegram.bot.send_file(&chat, &file, false).await;
            }
        }
        let tries = self.sender.file_failures.replace(0) + 1;
        let notice = match sent {
            Ok(()) => None,
            Err(TelegramError::Wait(pause)) => return Ok(SenderPause::After(pause)),
            Err(TelegramError::Migrated(chat)) if self.sender.moved_to.replace(Some(chat)) != Some(chat) => {
                return Ok(SenderPause::Now);
            }
            Err(TelegramError::Transient(cause))
                if tries < MIN_TRIES || clock::between(queued_at, clock::now()) < PATIENCE =>
            {
                if tries == 1 {
                    tracing::warn!("{} stays queued: {cause}", file.name);
                }
                self.sender.file_failures.set(tries);
                return Ok(SenderPause::Rest(super::sender::backoff(tries - 1)));
            }
            Err(error) => Some(Message::alert(format!("⚠️ {} could not be sent", file.name), error.to_string())),
        };
        self.sender.sent_file.set(Some(id));
        let mut session = ledger.write_under(lease).await?;
        session.remove_attachment(id).await?;
        self.commit(session, notice.into_iter().collect()).await?;
        Ok(SenderPause::Now)
    }
}
