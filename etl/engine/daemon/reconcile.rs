//! One pass: compares the schedule with the ledger, and starts what is due.
//!
//! Claims, missed slots and the messages about them are one transaction, so a crash at any point
//! leaves each slot either accounted for or still due.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use super::Daemon;
use super::clock_watch::{ClockVerdict, ClockWatch, REPEATS_SLOTS};
use super::ledger_watch::LedgerTrouble;
use super::pass::{Pass, PassOutcome};
use crate::base::clock::{self, Timestamp};
use crate::base::message::Message;
use crate::base::os::machine::Mount;
use crate::base::text;
use crate::db::{DatabaseError, Result};
use crate::engine::runner::RunPlan;
use crate::engine::scheduler::{self, Ownership, Wakeup};
use crate::ledger::{Lease, Resource};
use crate::notify::policy;
use crate::step::pipeline::{Pipeline, Project};

/// Further pipelines wait their turn, which keeps processes and descriptors bounded.
const MOST_RUNS_AT_ONCE: usize = 100;

/// The ledger's note that holds the [`ClockWatch`].
const CLOCK_NOTE: &str = "clock";

/// The pipelines' leases that one pass has taken.
#[derive(Default)]
struct PassLeases {
    taken: HashMap<String, Lease>,
    /// The pipelines whose lease was not asked for, as no more runs may start.
    without_room: HashSet<String>,
}

impl Daemon {
    pub(super) async fn reconcile(self: &Rc<Self>) -> Result<()> {
        self.start_over_if_replaced().await?;
        if !self.registration.claim(&self.ledger).await? {
            return Err(DatabaseError::transient(
                "this daemon's lease is not free; it waits while another daemon holds it",
            ));
        }
        let project = self.project();
        self.refresh_wakeups(&project).await?;
        for name in self.ended.take() {
            self.wakeups.borrow_mut().remove(&name);
        }
        let now = clock::now();
        let due = self.due_pipelines(&project, now);

        let mut leases = PassLeases::default();
        let result = async {
            self.take_leases(&due, now, &mut leases).await?;
            for plan in self.make_pass(&project, &due, now, &leases).await? {
                let lease = leases.taken.remove(&plan.run.pipeline).expect("a plan is made under its lease");
                self.launch(plan, lease);
            }
            Ok(())
        };
        let result = result.await;
        for unused in leases.taken.into_values() {
            unused.release().await;
        }
        result
    }

    pub(super) fn until_next_wakeup(&self) -> Duration {
        if self.room() > 0 && !self.waiting_for_room.borrow().is_empty() {
            return Duration::ZERO;
        }
        let earliest = self.wakeups.borrow().values().filter_map(|wakeup| wakeup.at).min();
        earliest.map_or(Duration::MAX, |at| clock::between(clock::now(), at))
    }

    /// How many more runs may start.
    fn room(&self) -> usize {
        MOST_RUNS_AT_ONCE.saturating_sub(self.active.borrow().len())
    }

    /// The pipelines whose wakeup has come or is not known, and as many of those that wait for room as now fit.
    fn due_pipelines<'a>(&self, project: &'a Project, now: Timestamp) -> Vec<&'a Rc<Pipeline>> {
        let wakeups = self.wakeups.borrow();
        let waiting_for_room = self.waiting_for_room.borrow();
        let mut room = self.room();
        let mut due = Vec::new();
        for pipeline in &project.pipelines {
            if wakeups.get(&pipeline.name).is_none_or(|wakeup| wakeup.at.is_some_and(|at| at <= now)) {
                due.push(pipeline);
            } else if room > 0 && waiting_for_room.contains(&pipeline.name) {
                room -= 1;
                due.push(pipeline);
            }
        }
        due
    }

    /// Now and then, works the wakeups out again from the ledger. That finds what gives no other
    /// sign: an edited schedule, a digest that is due, or a change that another process made.
    async fn refresh_wakeups(&self, project: &Project) -> Result<()> {
        let pulse = project.settings.daemon.pulse();
        let age = self.wakeups_refreshed_at.get().map_or(Duration::MAX, |at| at.elapsed());
        // With many pipelines this takes a while, so it gives way to a slot that is about to be due.
        let slot_is_near = self.until_next_wakeup() < Duration::from_millis(100);
        if age < pulse * 2 || (slot_is_near && age <= pulse * 4) {
            return Ok(());
        }
        self.outbox.adopt_orphans(&project.settings).await?;
        let mut states = self.ledger.read().await?.pipelines().await?;
        let now = clock::now();
        let mut wakeups = HashMap::new();
        for pipeline in &project.pipelines {
            let Some(Ok(mut state)) = states.remove(&pipeline.name) else { continue };
            let Some((schedule, accounted)) = state.accounted.clone() else { continue };
            let needs_pass = schedule != pipeline.schedule
                || state.unfinished.is_some()
                || state.renamed_from.is_some()
                || !policy::take_due(pipeline, &mut state, now).is_empty();
            let next_slot = schedule.after(accounted);
            let at = if needs_pass { Some(Timestamp::MIN_UTC) } else { next_slot };
            let slot = if state.paused_at.is_none() { next_slot } else { None };
            wakeups.insert(pipeline.name.clone(), Wakeup { at, slot });
        }
        self.wakeups.replace(wakeups);
        self.waiting_for_room.borrow_mut().clear();
        self.wakeups_refreshed_at.set(Some(tokio::time::Instant::now()));
        Ok(())
    }

    /// Takes the lease of each pipeline that may have a run to start or to recover.
    async fn take_leases(&self, due: &[&Rc<Pipeline>], now: Timestamp, leases: &mut PassLeases) -> Result<()> {
        let mut session = self.ledger.read().await?;
        let mut wanted: Vec<String> = session.running().await?.into_iter().map(|run| run.pipeline).collect();
        for pipeline in due {
            let state = session.pipeline(&pipeline.name).await;
            if session.unless_damaged(state)?.is_ok_and(|state| scheduler::may_have_work(pipeline, &state, now)) {
                wanted.push(pipeline.name.clone());
            }
        }
        drop(session);
        for name in wanted {
            if leases.taken.contains_key(&name) || self.active.borrow().contains(&name) {
                continue;
            }
            if leases.taken.len() >= self.room() {
                leases.without_room.insert(name);
            } else if let Some(lease) = self.ledger.acquire(Resource::Pipeline(&name)).await? {
                leases.taken.insert(name, lease);
            }
        }
        Ok(())
    }

    /// Makes the pass's one transaction, and returns the runs that it has recorded.
    async fn make_pass(
        &self,
        project: &Rc<Project>,
        due: &[&Rc<Pipeline>],
        now: Timestamp,
        leases: &PassLeases,
    ) -> Result<Vec<RunPlan>> {
        let dead = self.registration.find_dead(&self.ledger).await?;
        let mut session = self.ledger.write().await?;
        if self.is_ledger_replaced() {
            return Err(DatabaseError::transient("the ledger has just been replaced"));
        }
        for lease in leases.taken.values() {
            lease.confirm(&mut session).await?;
        }
        let open_runs = session.running().await?;
        let restart = self.registration.clear_dead_daemons(&mut session, &dead).await?;
        let mut pass = Pass {
            session,
            settings: &project.settings.daemon,
            now,
            config_read_at: self.config_read_at.get().min(now),
            open_runs,
            outcome: PassOutcome::default(),
        };
        let clock_watch = self.check_clock(&mut pass).await?;
        if !self.is_roster_compared.get() {
            pass.compare_roster(project).await?;
        }
        // A run is open, and yet its lease was free: its process has died.
        for abandoned in pass.open_runs.clone().iter().filter(|run| leases.taken.contains_key(&run.pipeline)) {
            let recovered = pass.recover(abandoned.id, project.find(&abandoned.pipeline)).await;
            pass.confine(&abandoned.pipeline, recovered)?;
        }
        for pipeline in due {
            if !pass.outcome.damaged.contains_key(&pipeline.name) {
                let reconciled = pass.reconcile_pipeline(pipeline, self.ownership(&pipeline.name, leases)).await;
                pass.confine(&pipeline.name, reconciled)?;
            }
        }

        let Pass { mut session, outcome: PassOutcome { runs, mut messages, gap, mut wakeups, mut damaged }, .. } = pass;
        // A damaged pipeline that this pass did not look at is still damaged.
        let unexamined = |name: &String| project.find(name).is_some() && due.iter().all(|due| due.name != *name);
        damaged.extend(self.ledger_watch.known().damaged.into_iter().filter(|(name, _)| unexamined(name)));
        let (trouble, news) = self.ledger_trouble(damaged);
        messages.extend(news);
        messages.splice(..0, gap.into_message(restart, self.outbox.own_channels()));
        messages.extend(self.registration.take_all_clear());
        let is_first_pass = !self.registration.is_registered();
        if is_first_pass {
            messages.extend(throwaway_warning(project));
        }
        let record = self.registration.changed_record(
            self.problems(&trouble),
            self.next_due(&wakeups),
            project.settings.daemon.pulse(),
        );
        if let Some(record) = &record {
            self.registration.store(&mut session, record).await?;
            session.write_note(CLOCK_NOTE, &clock_watch).await?;
        }
        self.outbox.commit(session, messages).await?;

        self.ledger_watch.note_pass(now, trouble);
        // Another config may have been adopted meanwhile.
        self.is_roster_compared.set(Rc::ptr_eq(project, &self.project()));
        self.note_waiting_for_room(due, leases, now, &mut wakeups);
        self.wakeups.borrow_mut().extend(wakeups);
        if let Some(record) = record {
            if is_first_pass {
                tracing::info!("ready");
            }
            self.registration.mark_stored(record);
        }
        Ok(runs)
    }

    fn ownership(&self, pipeline: &str, leases: &PassLeases) -> Ownership {
        if leases.taken.contains_key(pipeline) {
            Ownership::Acquired
        } else if self.active.borrow().contains(pipeline) {
            Ownership::RunningHere
        } else {
            Ownership::NotHeld
        }
    }

    /// A pipeline that found no room is looked at again when a run ends, or at its next slot.
    /// Looking at all of them twice a second would cost more than their runs.
    fn note_waiting_for_room(
        &self,
        due: &[&Rc<Pipeline>],
        leases: &PassLeases,
        now: Timestamp,
        wakeups: &mut HashMap<String, Wakeup>,
    ) {
        let mut waiting = self.waiting_for_room.borrow_mut();
        for pipeline in due {
            if leases.without_room.contains(&pipeline.name) {
                waiting.insert(pipeline.name.clone());
                wakeups.entry(pipeline.name.clone()).and_modify(|wakeup| wakeup.at = pipeline.schedule.after(now));
            } else {
                waiting.remove(&pipeline.name);
            }
        }
    }

    fn problems(&self, trouble: &LedgerTrouble) -> Vec<String> {
        let problems = self.config.problem().into_iter().chain(self.clock_problem.borrow().clone());
        let problems = problems.chain(trouble.problems()).chain(self.stuck_writes());
        let problems = problems.chain(self.frontends.iter().flat_map(|frontend| frontend.problems()));
        problems.map(|problem| crate::base::redact::scrub(&problem).into_owned()).collect()
    }

    /// The earliest slot that is to start, and its pipeline, once `changes` are applied to the wakeups.
    fn next_due(&self, changes: &HashMap<String, Wakeup>) -> Option<(Timestamp, String)> {
        let wakeups = self.wakeups.borrow();
        let current = wakeups.iter().filter(|(name, _)| !changes.contains_key(*name)).chain(changes);
        current.filter_map(|(name, next)| Some((next.slot?, name))).min().map(|(slot, name)| (slot, name.clone()))
    }

    /// Compares the clock with the latest time that the ledger has seen, and acts on a step back.
    async fn check_clock(&self, pass: &mut Pass<'_>) -> Result<ClockWatch> {
        let mut watch: ClockWatch = pass.session.read_note_or_default(CLOCK_NOTE).await?;
        let now = pass.now;
        match watch.observe(now) {
            ClockVerdict::Plausible => drop(self.clock_problem.take()),
            ClockVerdict::Behind(latest) => {
                let problem = format!(
                    "the clock has gone back, and no slot runs twice, so nothing is due before {}",
                    clock::readable(latest)
                );
                if self.clock_problem.replace(Some(problem.clone())).is_none() {
                    let headline =
                        format!("⚠️ etld's clock went back by {}", text::duration(clock::between(now, latest)));
                    pass.outcome
                        .messages
                        .push(Message::alert(headline, format!("It says {}: {problem}.", clock::readable(now))));
                }
            }
            ClockVerdict::Corrected(reached) => {
                if reached - now >= REPEATS_SLOTS {
                    pass.session.release_claims_after(now).await?;
                }
                pass.session.erase_misses_after(now).await?;
                for (name, state) in pass.session.pipelines().await? {
                    let Ok(mut state) = state else { continue };
                    state.accounted = state.accounted.map(|(schedule, accounted)| (schedule, accounted.min(now)));
                    state.forget_successes_after(now);
                    pass.session.save_pipeline(&name, &state).await?;
                }
                let explanation = format!(
                    "It had reached {}. Slots from now on run at their real time; runs made under the wrong date stay in the history.",
                    clock::readable(reached)
                );
                pass.outcome
                    .messages
                    .push(Message::alert("⚠️ etld's clock was ahead, and has been corrected", explanation));
                // The watch is stored with the record. Unstored, it would find the same correction in the next pass.
                self.registration.forget_stored();
                self.wakeups_refreshed_at.set(None);
                self.wake.notify_one();
            }
        }
        Ok(watch)
    }

    /// Executes a run that the ledger already holds, in a task of its own.
    pub fn launch(self: &Rc<Self>, plan: RunPlan, lease: Lease) {
        struct Active {
            daemon: Rc<Daemon>,
            name: String,
        }

        // A guard, so that the pipeline is also freed after a panic. Its run is then recovered as an abandoned one.
        impl Drop for Active {
            fn drop(&mut self) {
                let Self { daemon, name } = self;
                daemon.active.borrow_mut().remove(name);
                daemon.ended.borrow_mut().push(name.clone());
                if !std::thread::panicking() {
                    daemon.wake.notify_one();
                }
            }
        }

        let active = Active { daemon: self.clone(), name: plan.run.pipeline.clone() };
        self.active.borrow_mut().insert(active.name.clone());
        let replacements = self.ledger.replacements();
        tokio::task::spawn_local(async move {
            let (id, date) = (plan.run.id, plan.run.detail.values.run_date);
            if let Err(error) = active.daemon.services().execute(plan, &lease).await {
                tracing::error!("run {id} of {} was not brought to an end: {error}", active.name);
                if active.daemon.ledger.replacements() != replacements {
                    active.daemon.outbox.post_directly(orphaned_run_alert(&active.name, date));
                }
            }
            lease.release().await;
            drop(active);
        });
    }
}

/// The new ledger may know nothing of this run, so no recovery would report it.
fn orphaned_run_alert(pipeline: &str, date: chrono::NaiveDate) -> Message {
    Message::alert(
        format!("❌ {pipeline} was stopped in the middle of a run"),
        format!("The ledger that recorded the run is gone. To run it again: etld run {pipeline} --date {date}"),
    )
}

fn throwaway_warning(project: &Project) -> Option<Message> {
    let files =
        [&project.settings.database, &project.settings.ledger].into_iter().filter_map(|location| location.file());
    let path = files.into_iter().find(|path| Mount::of(path).is_some_and(|mount| mount.is_throwaway()))?;
    let advice = format!(
        "{} is on the container's own throw-away layer, and is lost when the container is recreated. Mount a named volume on its folder.",
        path.display()
    );
    Some(Message::alert("⚠️ etld's data is not on a volume", advice))
}
