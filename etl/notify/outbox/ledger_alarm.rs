//! The alarm that the ledger cannot be written, and its all-clear. Both are sent from memory.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::Outbox;
use crate::base::message::{Message, Severity};
use crate::db::DatabaseError;

/// A transient ledger error, such as a lock or a database restart, raises no alert until it has lasted this long.
const LEDGER_ALERT_DELAY: Duration = Duration::from_secs(45);
/// The least time between two alerts about the ledger. On a nearly full disk, writes fail and succeed by turns.
const LEDGER_ALERT_GAP: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct LedgerAlarm {
    failing_since: Cell<Option<Instant>>,
    alerted_at: Cell<Option<Instant>>,
    /// Whether an alert about the ledger has been sent, and no recovery since.
    failure_announced: Cell<bool>,
}

impl Outbox {
    /// Notes that the ledger cannot be written, and alerts the user if the error is permanent or has lasted.
    pub fn ledger_failed(&self, error: &DatabaseError) {
        let since = self.ledger_alarm.failing_since.get().unwrap_or_else(|| {
            tracing::error!("the ledger cannot be written, and etld keeps trying: {error}");
            Instant::now()
        });
        self.ledger_alarm.failing_since.set(Some(since));
        if !error.is_transient() || since.elapsed() > LEDGER_ALERT_DELAY {
            self.report_ledger_failure(error);
        }
    }

    /// Alerts the user now that the ledger cannot be written, unless they know already.
    pub fn report_ledger_failure(&self, error: &DatabaseError) {
        let alerted_lately = self.ledger_alarm.alerted_at.get().is_some_and(|at| at.elapsed() <= LEDGER_ALERT_GAP);
        if !alerted_lately && !self.ledger_alarm.failure_announced.get() {
            self.ledger_alarm.alerted_at.set(Some(Instant::now()));
            self.ledger_alarm.failure_announced.set(true);
            let advice = format!(
                "{error}\nNo step starts until this clears. Check the free space, the data folder's owner, and the database; `etld doctor` helps."
            );
            self.post_directly(Message::alarm("🚨 etld cannot write its ledger", advice));
        }
    }

    pub fn ledger_worked(&self) {
        if self.ledger_alarm.failing_since.take().is_some() {
            tracing::info!("the ledger can be written again");
        }
        if self.ledger_alarm.failure_announced.take() {
            self.post_directly(Message::new(Severity::Info, "✅ etld can write its ledger again, and work goes on"));
        }
    }
}
