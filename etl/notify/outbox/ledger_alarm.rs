//! The alarm that the ledger cannot be written, and its all-clear. Both are sent from memory.
//!
//! A small write may fit where a large one does not, so the all-clear waits for every write that failed.
//! Each outage after an all-clear is told. When they come in a row it is the all-clear that is held
//! back, so the last word is never a false one.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Outbox;
use crate::base::message::{Message, Severity};
use crate::db::DatabaseError;

/// A transient ledger error, such as a lock or a database restart, raises no alert until it has lasted this long.
const LEDGER_ALERT_DELAY: Duration = Duration::from_secs(45);
/// An outage this soon after an all-clear counts as the same trouble coming back.
const RELAPSE_WITHIN: Duration = Duration::from_secs(3600);
/// How long no write may fail before the all-clear, after no relapse, one, two, and more.
const QUIET_MINUTES: [u64; 4] = [0, 1, 10, 60];

#[derive(Default)]
pub struct LedgerAlarm {
    /// The writes whose last attempt failed, by what they are for.
    failing: RefCell<BTreeMap<String, FailingWrite>>,
    last_failure_at: Cell<Option<Instant>>,
    /// Whether an alert about the ledger has been sent, and no all-clear since.
    is_raised: Cell<bool>,
    cleared_at: Cell<Option<Instant>>,
    relapses: Cell<usize>,
}

struct FailingWrite {
    since: Instant,
    cause: String,
}

/// A write that is repeated until the ledger takes it. Dropping it gives it up, which is no all-clear.
pub struct WatchedWrite<'a> {
    outbox: &'a Outbox,
    purpose: String,
}

impl Outbox {
    /// `purpose` names what waits for the write, as in "run 12 of daily".
    pub fn watch_write(&self, purpose: impl Into<String>) -> WatchedWrite<'_> {
        WatchedWrite { outbox: self, purpose: purpose.into() }
    }

    /// The purpose and the error of each write that is failing now.
    pub fn failing_writes(&self) -> Vec<(String, String)> {
        let failing = self.ledger_alarm.failing.borrow();
        failing.iter().map(|(purpose, write)| (purpose.clone(), write.cause.clone())).collect()
    }

    /// Alerts the user now that the ledger cannot be written, unless they know already.
    pub fn report_ledger_failure(&self, error: &DatabaseError) {
        let alarm = &self.ledger_alarm;
        if alarm.is_raised.replace(true) {
            return;
        }
        let is_relapse = alarm.cleared_at.get().is_some_and(|at| at.elapsed() < RELAPSE_WITHIN);
        alarm.relapses.set(if is_relapse { alarm.relapses.get() + 1 } else { 0 });
        let mut advice = format!(
            "{error}\nWork waits until this clears. Check the free space, the data folder's owner, and the database; `etld doctor` helps."
        );
        if is_relapse {
            let quiet = crate::base::text::duration(alarm.quiet_needed());
            advice +=
                &format!("\nThis has happened before, so the all-clear waits until nothing has failed for {quiet}.");
        }
        self.post_directly(Message::alarm("🚨 etld cannot write its ledger", advice));
    }
}

impl LedgerAlarm {
    fn quiet_needed(&self) -> Duration {
        Duration::from_mins(QUIET_MINUTES[self.relapses.get().min(QUIET_MINUTES.len() - 1)])
    }
}

impl WatchedWrite<'_> {
    /// Notes a failed attempt, and alerts the user if the error is permanent or has lasted.
    pub fn failed(&self, error: &DatabaseError) {
        let alarm = &self.outbox.ledger_alarm;
        let now = Instant::now();
        alarm.last_failure_at.set(Some(now));
        let mut failing = alarm.failing.borrow_mut();
        if failing.is_empty() {
            tracing::error!("the ledger cannot be written, and etld keeps trying: {error}");
        }
        let since = failing.get(&self.purpose).map_or(now, |write| write.since);
        failing.insert(self.purpose.clone(), FailingWrite { since, cause: error.to_string() });
        drop(failing);
        if !error.is_transient() || since.elapsed() > LEDGER_ALERT_DELAY {
            self.outbox.report_ledger_failure(error);
        }
    }

    /// Notes that the ledger took it, and gives the all-clear if that is due.
    pub fn worked(&self) {
        let alarm = &self.outbox.ledger_alarm;
        let had_failed = alarm.failing.borrow_mut().remove(&self.purpose).is_some();
        if !alarm.failing.borrow().is_empty() {
            return;
        }
        if had_failed {
            tracing::info!("the ledger can be written again");
        }
        let is_quiet = alarm.last_failure_at.get().is_none_or(|at| at.elapsed() >= alarm.quiet_needed());
        if is_quiet && alarm.is_raised.take() {
            alarm.cleared_at.set(Some(Instant::now()));
            let all_clear = Message::new(Severity::Info, "✅ etld can write its ledger again, and work goes on");
            self.outbox.post_directly(all_clear);
        }
    }
}

impl Drop for WatchedWrite<'_> {
    fn drop(&mut self) {
        self.outbox.ledger_alarm.failing.borrow_mut().remove(&self.purpose);
    }
}
