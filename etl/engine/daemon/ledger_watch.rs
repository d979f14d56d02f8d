//! What the daemon does when the ledger is replaced, is short of room, or has a damaged row.
//! Each is told once, and the last two fail `health` while they last.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use super::Daemon;
use crate::base::clock::Timestamp;
use crate::base::message::{Message, Severity};
use crate::db::Result;

/// What waits for the reconcile loop's own writes.
pub const SCHEDULE: &str = "the schedule";

#[derive(Default)]
pub struct LedgerWatch {
    /// How many replacements of the ledger have been dealt with.
    replacements: Cell<u32>,
    /// When the last pass was made.
    reconciled_at: Cell<Option<Timestamp>>,
    /// What the user has been told.
    known: RefCell<LedgerTrouble>,
}

#[derive(Clone, Default)]
pub struct LedgerTrouble {
    is_on_reserve: bool,
    /// The pipelines that cannot run because a row of theirs is damaged, each with the cause.
    pub damaged: BTreeMap<String, String>,
}

impl LedgerWatch {
    pub fn known(&self) -> LedgerTrouble {
        self.known.borrow().clone()
    }

    /// Call it once the pass that told of `trouble` is committed.
    pub fn note_pass(&self, now: Timestamp, trouble: LedgerTrouble) {
        self.reconciled_at.set(Some(now));
        self.known.replace(trouble);
    }
}

impl LedgerTrouble {
    pub fn problems(&self) -> impl Iterator<Item = String> {
        let full = self.is_on_reserve.then(|| "the disk is full, and the ledger is using its reserve".to_owned());
        full.into_iter().chain(self.damaged.values().cloned())
    }
}

impl Daemon {
    /// Whether the ledger has been replaced since [`start_over_if_replaced`](Self::start_over_if_replaced).
    pub(super) fn is_ledger_replaced(&self) -> bool {
        self.ledger.replacements() != self.ledger_watch.replacements.get()
    }

    /// Forgets what was learnt from a ledger that is gone, and tells the user.
    pub(super) async fn start_over_if_replaced(&self) -> Result<()> {
        // Taking the connection is what looks at the file.
        drop(self.ledger.read().await?);
        if !self.is_ledger_replaced() {
            return Ok(());
        }
        self.ledger_watch.replacements.set(self.ledger.replacements());
        // In an empty ledger the schedules begin where the last pass left them, so no slot is repeated or skipped.
        if let Some(reconciled_at) = self.ledger_watch.reconciled_at.get() {
            self.config_read_at.set(reconciled_at);
        }
        self.wakeups_refreshed_at.set(None);
        self.is_roster_compared.set(false);
        // The log file may have gone with the ledger.
        self.apply_settings();
        let explanation = format!(
            "{} is no longer the one that etld was using. etld goes on with what is there now, or with a new one. \
             History, pauses, last_success and unsent messages that only the old one held are lost. \
             If the whole data folder was emptied, check your data too.",
            self.ledger.location()
        );
        let alarm = Message::alarm("🚨 etld's ledger was deleted or replaced", explanation);
        // Not through the ledger, which may be deleted again in a moment.
        self.outbox.post_directly(alarm);
        Ok(())
    }

    /// The trouble that there is now, and the messages about what has begun or ended since the last pass.
    pub(super) fn ledger_trouble(&self, damaged: BTreeMap<String, String>) -> (LedgerTrouble, Vec<Message>) {
        self.ledger.fill_reserve();
        let trouble = LedgerTrouble { is_on_reserve: self.ledger.is_on_reserve(), damaged };
        let known = self.ledger_watch.known.borrow();
        let mut messages = Vec::new();
        if trouble.is_on_reserve && !known.is_on_reserve {
            let explanation = format!(
                "{} is using the few megabytes that were kept for it. Pipelines still start, and steps that write \
                 to this disk will fail. Free some space; `etld doctor` helps.",
                self.ledger.location()
            );
            messages.push(Message::alarm("🚨 etld's disk is full", explanation));
        } else if known.is_on_reserve && !trouble.is_on_reserve {
            messages.push(Message::new(Severity::Info, "✅ etld's disk has room again"));
        }
        for (name, cause) in trouble.damaged.iter().filter(|(name, _)| !known.damaged.contains_key(*name)) {
            let alarm = Message::alarm(format!("🚨 {name} cannot run"), format!("{cause}\nOther pipelines go on."));
            messages.push(alarm);
        }
        let project = self.project();
        let mended = known.damaged.keys().filter(|name| !trouble.damaged.contains_key(*name));
        for name in mended.filter(|name| project.find(name).is_some()) {
            messages.push(Message::new(Severity::Info, format!("✅ the ledger's rows of {name} can be read again")));
        }
        (trouble, messages)
    }

    /// The runs and frontends that wait for a write. The loop's own is left out: a pass that stores this has made it.
    pub(super) fn stuck_writes(&self) -> Vec<String> {
        let writes = self.outbox.failing_writes().into_iter().filter(|(purpose, _)| purpose != SCHEDULE);
        writes.map(|(purpose, cause)| format!("{purpose} is stuck, as the ledger cannot be written: {cause}")).collect()
    }
}
