//! The daemon's own record in the ledger. A clean stop removes it, so a record whose lease is free
//! was left by a daemon that died, and the user is told.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::base::clock::{self, Timestamp};
use crate::base::message::{Message, Severity};
use crate::base::text;
use crate::db::Result;
use crate::engine::supervisor::{self, STABLE_AFTER};
use crate::ledger::{DaemonRecord, Lease, Ledger, Resource, Session};

/// After an outage of the ledger every replica has lost its lease. The first to take its own again
/// waits this long before it takes the others for dead.
const REJOIN_GRACE: Duration = Duration::from_secs(60);

pub struct Registration {
    name: String,
    started_at: Timestamp,
    lease: RefCell<Option<Lease>>,
    /// When the lease was last taken again, after it had been lost.
    rejoined_at: Cell<Option<tokio::time::Instant>>,
    /// Unclean stops in quick succession before this start.
    crashes: Cell<u32>,
    /// What the ledger holds.
    saved: RefCell<Option<DaemonRecord>>,
    /// Cancelled, as a signal to those who wait, once the ledger has held the record.
    registered: CancellationToken,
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
            registered: CancellationToken::new(),
        }
    }

    /// Makes sure of this daemon's lease. Returns false if another has it.
    pub async fn claim(&self, ledger: &Rc<Ledger>) -> Result<bool> {
        if !self.has_lease() {
            // Its lock file may be the very one to lock again.
            self.lease.take();
            let lease = ledger.acquire(Resource::Daemon(&self.name)).await?;
            self.lease.replace(lease);
            // Another replica may have cleared the record meanwhile.
            self.forget_stored();
            self.rejoined_at.set(self.is_registered().then(tokio::time::Instant::now));
        }
        Ok(self.lease.borrow().is_some())
    }

    pub fn has_lease(&self) -> bool {
        self.lease.borrow().as_ref().inspect(|lease| lease.restore_lock_file()).is_some_and(|lease| !lease.is_lost())
    }

    pub fn is_registered(&self) -> bool {
        self.registered.is_cancelled()
    }

    /// Ends once the ledger holds this daemon's record.
    pub async fn registered(&self) {
        self.registered.cancelled().await;
    }

    /// The daemons that ended without a clean stop.
    pub async fn find_dead(&self, ledger: &Ledger) -> Result<Vec<(String, DaemonRecord)>> {
        if self.rejoined_at.get().is_some_and(|at| at.elapsed() < REJOIN_GRACE) {
            return Ok(Vec::new());
        }
        let recorded = ledger.read().await?.daemons().await?;
        let mut dead = Vec::new();
        for (name, record) in recorded {
            // On SQLite every daemon has the same name, so a record under it from before this one registered is its predecessor's.
            let is_alive =
                if name == self.name { self.is_registered() } else { ledger.is_held(Resource::Daemon(&name)).await? };
            if !is_alive {
                dead.push((name, record));
            }
        }
        Ok(dead)
    }

    /// Removes the records of dead daemons, and returns the notice about the one that was last alive.
    /// A crash loop gets one notice, not one per crash.
    pub async fn clear_dead_daemons(
        &self,
        session: &mut Session<'_>,
        dead: &[(String, DaemonRecord)],
    ) -> Result<Option<Message>> {
        let mut removed = Vec::new();
        for (name, record) in dead {
            // Of several replicas that find the same dead one, only the first removes it and reports it.
            if session.remove_daemon(name).await? {
                removed.push((name, record));
            }
        }
        let Some((name, record)) = removed.into_iter().max_by_key(|(_, record)| record.alive_at) else {
            return Ok(None);
        };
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
        let seen_by_supervisor = supervisor::restart_cause();
        let cause = seen_by_supervisor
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

    /// The record to store, or `None` if the stored one is recent and says the same.
    /// Once it is committed, pass it to [`mark_stored`](Self::mark_stored).
    pub fn changed_record(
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
            age < pulse.mul_f64(0.9) && saved.problems == record.problems && saved.next_due == record.next_due
        });
        (!fresh).then_some(record)
    }

    pub async fn store(&self, session: &mut Session<'_>, record: &DaemonRecord) -> Result<()> {
        session.save_daemon(&self.name, record).await
    }

    pub fn mark_stored(&self, record: DaemonRecord) {
        self.saved.replace(Some(record));
        self.registered.cancel();
    }

    /// Has the next pass store the record, changed or not.
    pub fn forget_stored(&self) {
        self.saved.take();
    }

    /// The all-clear after a crash loop, once.
    pub fn take_all_clear(&self) -> Option<Message> {
        let stable = clock::between(self.started_at, clock::now()) >= STABLE_AFTER;
        let crashes = if stable { self.crashes.take() } else { 0 };
        (crashes > 1).then(|| Message::new(Severity::Info, format!("✅ etld is stable again, after {crashes} crashes")))
    }

    pub async fn leave(&self, ledger: &Ledger) -> Result<()> {
        // On SQLite the record is another daemon's once that has the lease.
        if !self.is_registered() || !(ledger.location().is_postgres() || self.has_lease()) {
            return Ok(());
        }
        let mut session = ledger.write().await?;
        session.remove_daemon(&self.name).await?;
        session.commit().await
    }
}
