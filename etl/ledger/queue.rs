//! The name of a queue, which the inbox, the outbox and the attachments share.

/// Each queue keeps its own order, so that a reply never waits behind an alert, or the reverse.
/// The name is stored in the ledger, in the column `lane`.
#[derive(Clone, Copy, PartialEq)]
pub struct Queue(pub &'static str);

impl Queue {
    /// Summaries and alerts. Every other queue belongs to a conversation with the bot.
    pub const ALERTS: Self = Self("alerts");

    pub(super) fn name(self) -> &'static str {
        self.0
    }
}
