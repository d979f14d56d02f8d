//! The name of a queue, which the inbox, the outbox and the attachments share.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use crate::config::{DEFAULT_CHANNEL, Settings};

const CHANNEL_PREFIX: &str = "channel-";

/// Each channel has a queue, so that one that is down delays no other. So has each conversation with
/// the bot, so that a reply never waits behind an alert. The name is stored in the column `lane`.
#[derive(Clone, Copy, PartialEq)]
pub struct Queue(pub &'static str);

impl Queue {
    /// That of the chat in `TELEGRAM_CHAT_ID`.
    pub const ALERTS: Self = Self("alerts");

    pub fn of_channel(channel: &str) -> Self {
        // Each name is allocated once for the life of the process, which keeps a queue `Copy`.
        static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        if channel == DEFAULT_CHANNEL {
            return Self::ALERTS;
        }
        let name = format!("{CHANNEL_PREFIX}{channel}");
        let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
        let name = names.get(name.as_str()).copied().unwrap_or_else(|| name.leak());
        names.insert(name);
        Self(name)
    }

    pub fn of_all_channels(settings: &Settings) -> Vec<Self> {
        settings.channel_names().map(Self::of_channel).collect()
    }

    /// The name of the `[channel.NAME]` that the queue called `name` belongs to, if it belongs to one.
    pub(super) fn channel_of(name: &str) -> Option<&str> {
        name.strip_prefix(CHANNEL_PREFIX)
    }

    pub(super) fn name(self) -> &'static str {
        self.0
    }
}
