//! The daemon's own record in the ledger, and what it makes of a record that a dead one left.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::base::clock::{self, Timestamp};
use crate::base::message::{Message, Weight};
use crate::base::text;
use crate::db::Result;
use crate::engine::supervisor::{self, STABLE_AFTER};
use crate::ledger::{DaemonRecord, Lease, Ledger, Resource, Session};

/// How long the other replicas get to come back from an outage that this one has come back from.
const REJOINING: Duration = Duration::from_secs(60);

pub struct Registration {
    name: String,
    started_at: Timestamp,
    lease: RefCell<Option<Lease>>,
    /// When the lease was last taken again, after it had been lost.
    rejoined_at: Cell<Option<tokio::time::Instant>>,
    crashes: Cell<u32>,
    saved: RefCell<Option<DaemonRecord>>,
    arrived: CancellationToken,
}

impl Registration {
    pub fn new(ledger: &Ledger) -> Self {
        Self {
            name: ledger.new_daemon_name(),
            started_at: clock::now(),
            lease: RefCell::default(),
            rejoined_at: Cell::default(),
            crashes: Cell::default(),
            saved: RefCell::default(),
            arrived: CancellationToken::new(),
        }
    }

    /// Makes sure of this daemon's lease. Returns false if another has it.
    pub async fn claim(&self, ledger: &Rc<Ledger>) -> Result<bool> {
        if !self.has_lease() {
            let lease = ledger.acquire(Resource::Daemon(&self.name)).await?;
            self.lease.replace(lease);
            // Another replica may have cleared the record meanwhile.
            self.saved.take();
            self.rejoined_at.set(self.has_arrived().then(tokio::time::Instant::now));
        }
        Ok(self.lease.borrow().is_some())
    }

    pub fn has_lease(&self) -> bool {
        self.lease.borrow().as_ref().is_some_and(|lease| !lease.is_lost())
    }

    pub fn has_arrived(&self) -> bool {
        self.arrived.is_cancelled()
    }

    /// Ends once the ledger holds this daemon's record.
    pub async fn arrived(&self) {
        self.arrived.cancelled().await;
    }

    /// The daemons that ended without a clean stop.
    pub async fn find_dead(&self, ledger: &Ledger) -> Result<Vec<(String, DaemonRecord)>> {
        if self.rejoined_at.get().is_some_and(|at| at.elapsed() < REJOINING) {
            return Ok(Vec::new());
        }
        let recorded = ledger.read().await?.daemons().await?;
        let mut dead = Vec::new();
        for (name, record) in recorded {
            if if name == self.name { !self.has_arrived() } else { !ledger.is_held(Resource::Daemon(&name)).await? } {
                dead.push((name, record));
            }
        }
        Ok(dead)
    }

    /// Clears the records of the dead, and words the notice that is owed for them.
    /// A crash loop gets one, not one per crash.
    pub async fn clear_dead_daemons(
        &self,
        session: &mut Session<'_>,
        dead: &[(String, DaemonRecord)],
    ) -> Result<Option<Message>> {
        let mut last = None;
        for (name, record) in dead {
            if session.remove_daemon(name).await? {
                last = last
                    .filter(|(_, later): &(_, &DaemonRecord)| later.alive_at > record.alive_at)
                    .or(Some((name, record)));
            }
        }
        let Some((name, record)) = last else { return Ok(None) };
        let last_seen = format!("Last seen alive {}.", clock::readable(record.alive_at));
        if record.alive_at > self.started_at && *name != self.name {
            return Ok(Some(Message::alert(
                format!("⚠️ the etld replica {name} is gone"),
                format!("{last_seen} The others take over its work."),
            )));
        }
        let short_lived = clock::between(record.started_at, record.alive_at) < STABLE_AFTER;
        self.crashes.set(if short_lived { record.crashes + 1 } else { 1 });
        let down = text::duration(clock::between(record.alive_at, self.started_at));
        let told = supervisor::restart_cause();
        let cause = told
            .as_ref()
            .map_or("It was killed, or its machine went down.".to_owned(), |cause| format!("The daemon {cause}."));
        Ok(match self.crashes.get() {
            1 => Some(Message::alert(
                format!("⚠️ etld restarted after an unclean stop · down for up to {down}"),
                format!("{cause} {last_seen}"),
            )),
            // A supervisor that has seen both crashes has said so itself.
            2 if !supervisor::has_reported_loop() => Some(supervisor::crash_loop_alert(&cause)),
            _ => None,
        })
    }

    /// The record to store, unless the stored one is as good. Passing it to `saved` makes it so.
    pub fn update(
        &self,
        problems: Vec<String>,
        next_due: Option<(Timestamp, String)>,
        pulse: Duration,
    ) -> Option<DaemonRecord> {
        let record = DaemonRecord {
            started_at: self.started_at,
            alive_at: clock::now(),
            crashes: self.crashes.get(),
            problems,
            next_due,
        };
        let fresh = self.saved.borrow().as_ref().is_some_and(|saved| {
            let age = (record.alive_at - saved.alive_at).abs().to_std().unwrap_or_default();
            age < pulse.mul_f64(0.9) && (&saved.problems, &saved.next_due) == (&record.problems, &record.next_due)
        });
        (!fresh).then_some(record)
    }

    pub async fn store(&self, session: &mut Session<'_>, record: &DaemonRecord) -> Result<()> {
        session.save_daemon(&self.name, record).await
    }

    pub fn saved(&self, record: DaemonRecord) {
        self.saved.replace(Some(record));
        self.arrived.cancel();
    }

    /// The all-clear after a crash loop, once.
    pub fn take_all_clear(&self) -> Option<Message> {
        let stable = clock::between(self.started_at, clock::now()) >= STABLE_AFTER;
        let crashes = if stable { self.crashes.take() } else { 0 };
        (crashes > 1)
            .then(|| Message::new(Weight::Notable, format!("✅ etld is stable again, after {crashes} crashes")))
    }

    pub async fn leave(&self, ledger: &Ledger) -> Result<()> {
        if !self.has_arrived() {
            return Ok(());
        }
        let mut session = ledger.write().await?;
        session.remove_daemon(&self.name).await?;
        session.commit().await
    }
}
