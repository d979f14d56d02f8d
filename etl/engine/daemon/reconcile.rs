//! One pass: compares the schedule with the ledger, and starts what is due.
//!
//! Claims, missed slots and the messages about them are one transaction, so a crash at any point
//! leaves each slot either accounted for or still due.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use super::Daemon;
use super::clock_watch::{ClockVerdict, ClockWatch, REPEATS_SLOTS};
use super::pass::{Pass, Wakeup};
use crate::base::clock::{self, Timestamp};
use crate::base::message::{Message, Style, Weight};
use crate::base::os::machine::Mount;
use crate::base::text;
use crate::db::{DatabaseError, Result};
use crate::engine::runner::RunPlan;
use crate::ledger::{Lease, Resource};
use crate::notify::policy;
use crate::step::pipeline::{Pipeline, Project};

/// Further pipelines wait their turn, which keeps processes and descriptors bounded.
const MOST_RUNS_AT_ONCE: usize = 100;

impl Daemon {
    pub(super) async fn reconcile(self: &Rc<Self>) -> Result<()> {
        if !self.registration.claim(&self.ledger).await? {
            return Err(DatabaseError::transient("this daemon's lease is not free yet"));
        }
        let project = self.project();
        self.review(&project).await?;
        for name in self.ended.take() {
            self.wakeups.borrow_mut().remove(&name);
        }
        let now = clock::now();
        let mut places = 0..self.room();
        let mut is_due = |name: &str| {
            let wakeups = self.wakeups.borrow();
            wakeups
                .get(name)
                .is_none_or(|next| next.at.is_some_and(|at| at <= now) || (next.wants_room && places.next().is_some()))
        };
        let due: Vec<&Rc<Pipeline>> = project.pipelines.iter().filter(|pipeline| is_due(&pipeline.name)).collect();

        let mut leases = HashMap::new();
        let decided = match self.take_leases(&due, now, &mut leases).await {
            Ok(crowded_out) => self.decide(&project, &due, now, &leases, &crowded_out).await,
            Err(error) => Err(error),
        };
        let result = decided.map(|plans| {
            for plan in plans {
                let lease = leases.remove(&plan.run.pipeline).expect("a plan is made under its lease");
                self.launch(plan, lease);
            }
        });
        for lease in leases.into_values() {
            lease.release().await;
        }
        result
    }

    pub(super) fn until_next_wakeup(&self) -> Duration {
        let (now, has_room) = (clock::now(), self.room() > 0);
        let wakeups = self.wakeups.borrow();
        let next = wakeups.values().filter_map(|next| if next.wants_room && has_room { Some(now) } else { next.at });
        next.min().map_or(Duration::MAX, |at| clock::between(now, at))
    }

    /// How many more runs may start.
    fn room(&self) -> usize {
        MOST_RUNS_AT_ONCE.saturating_sub(self.active.borrow().len())
    }

    /// Now and then, drops from the wakeups whatever the ledger says needs looking at: an edited
    /// schedule, a digest, or a change that another process made.
    async fn review(&self, project: &Project) -> Result<()> {
        let recent = self.reviewed_at.get().is_some_and(|at| at.elapsed() < project.settings.daemon.pulse() * 2);
        // It takes a while with many pipelines, and must not make a slot late.
        let overdue = self.reviewed_at.get().is_none_or(|at| at.elapsed() > project.settings.daemon.pulse() * 4);
        if recent || (!overdue && self.until_next_wakeup() < Duration::from_millis(100)) {
            return Ok(());
        }
        let mut states = self.ledger.read().await?.pipelines().await?;
        let now = clock::now();
        let settled = project.pipelines.iter().filter_map(|pipeline| {
            let mut state = states.remove(&pipeline.name)?;
            let (schedule, accounted) = state.accounted.clone()?;
            let quiet = schedule == pipeline.schedule
                && state.unfinished.is_none()
                && policy::take_due(pipeline, &mut state, now).is_empty();
            let at = schedule.after(accounted);
            let slot = at.filter(|_| state.paused_at.is_none());
            Some((pipeline.name.clone(), Wakeup::new(if quiet { at } else { Some(Timestamp::MIN_UTC) }, slot)))
        });
        self.wakeups.replace(settled.collect());
        self.reviewed_at.set(Some(tokio::time::Instant::now()));
        Ok(())
    }

    /// Takes the lease of each pipeline that may have something to start. Returns those that had no room.
    async fn take_leases(
        &self,
        due: &[&Rc<Pipeline>],
        now: Timestamp,
        leases: &mut HashMap<String, Lease>,
    ) -> Result<HashSet<String>> {
        let mut session = self.ledger.read().await?;
        let mut wanted: Vec<String> = session.running().await?.into_iter().map(|run| run.pipeline).collect();
        for pipeline in due {
            let state = session.pipeline(&pipeline.name).await?;
            let has_work = match &state.accounted {
                Some((schedule, accounted)) => {
                    schedule.after(*accounted).is_some_and(|slot| slot <= now) || state.unfinished.is_some()
                }
                None => pipeline.run_on_first_start,
            };
            wanted.extend((has_work && state.paused_at.is_none()).then(|| pipeline.name.clone()));
        }
        drop(session);
        let mut crowded_out = HashSet::new();
        for name in wanted {
            if leases.contains_key(&name) || self.active.borrow().contains(&name) {
                continue;
            }
            if leases.len() >= self.room() {
                crowded_out.insert(name);
            } else if let Some(lease) = self.ledger.acquire(Resource::Pipeline(&name)).await? {
                leases.insert(name, lease);
            }
        }
        Ok(crowded_out)
    }

    async fn decide(
        &self,
        project: &Project,
        due: &[&Rc<Pipeline>],
        now: Timestamp,
        leases: &HashMap<String, Lease>,
        crowded_out: &HashSet<String>,
    ) -> Result<Vec<RunPlan>> {
        let dead = self.registration.find_dead(&self.ledger).await?;
        let mut session = self.ledger.write().await?;
        for lease in leases.values() {
            lease.confirm(&mut session).await?;
        }
        let running = session.running().await?;
        let restart = self.registration.clear_dead_daemons(&mut session, &dead).await?;
        let mut pass = Pass {
            session,
            settings: &project.settings.daemon,
            now,
            loaded_at: self.loaded_at.get().min(now),
            running,
            leases,
            plans: Vec::new(),
            messages: Vec::new(),
            news: Vec::new(),
            missed: None,
            wakeups: HashMap::new(),
        };
        let watch = self.watch_clock(&mut pass).await?;
        for run in pass.running.clone().iter().filter(|run| leases.contains_key(&run.pipeline)) {
            pass.recover(run.id, project.find(&run.pipeline)).await?;
        }
        for pipeline in due {
            let is_own = self.active.borrow().contains(&pipeline.name);
            pass.reconcile_pipeline(pipeline, is_own).await?;
            // Asking again and again for all who wait would cost more than their runs.
            if let Some(next) = pass.wakeups.get_mut(&pipeline.name).filter(|_| crowded_out.contains(&pipeline.name)) {
                (next.at, next.wants_room) = (pipeline.schedule.after(now), true);
            }
        }

        let Pass { mut session, plans, mut messages, news, missed, wakeups, .. } = pass;
        if let Some(mut notice) = restart.or(missed) {
            notice.push(Weight::Failure, Style::Paragraph, news.join("\n"));
            messages.insert(0, Message { more: Some("etld history".to_owned()), ..notice });
        }
        messages.extend(self.registration.take_all_clear());
        if !self.registration.has_arrived() {
            messages.extend(throwaway_warning(project));
        }
        let record =
            self.registration.update(self.problems(), self.next_due(&wakeups), project.settings.daemon.pulse());
        if let Some(record) = &record {
            self.registration.store(&mut session, record).await?;
            session.write_note("clock", &watch).await?;
        }
        self.outbox.commit(session, messages).await?;

        self.wakeups.borrow_mut().extend(wakeups);
        if let Some(record) = record {
            if !self.registration.has_arrived() {
                tracing::info!("ready");
            }
            self.registration.saved(record);
            self.outbox.ledger_worked();
        }
        Ok(plans)
    }

    fn problems(&self) -> Vec<String> {
        let problems = self.source.problem().into_iter().chain(self.clock_problem.borrow().clone());
        let problems = problems.chain(self.frontends.iter().flat_map(|frontend| frontend.problems()));
        problems.map(|problem| crate::base::redact::scrub(&problem).into_owned()).collect()
    }

    fn next_due(&self, changes: &HashMap<String, Wakeup>) -> Option<(Timestamp, String)> {
        let wakeups = self.wakeups.borrow();
        let current = wakeups.iter().filter(|(name, _)| !changes.contains_key(*name)).chain(changes);
        current.filter_map(|(name, next)| Some((next.slot?, name))).min().map(|(slot, name)| (slot, name.clone()))
    }

    async fn watch_clock(&self, pass: &mut Pass<'_>) -> Result<ClockWatch> {
        let mut watch: ClockWatch = pass.session.read_note("clock").await?.unwrap_or_default();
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
                    pass.messages
                        .push(Message::alert(headline, format!("It says {}: {problem}.", clock::readable(now))));
                }
            }
            ClockVerdict::Corrected(reached) => {
                if reached - now >= REPEATS_SLOTS {
                    pass.session.release_claims_after(now).await?;
                }
                pass.session.erase_misses_after(now).await?;
                for (name, mut state) in pass.session.pipelines().await? {
                    state.accounted = state.accounted.map(|(schedule, accounted)| (schedule, accounted.min(now)));
                    state.last_success = state.last_success.filter(|success| *success <= now);
                    pass.session.save_pipeline(&name, &state).await?;
                }
                let explanation = format!(
                    "It had reached {}. Slots from now on run at their real time; runs made under the wrong date stay in the history.",
                    clock::readable(reached)
                );
                pass.messages.push(Message::alert("⚠️ etld's clock was ahead, and has been corrected", explanation));
                self.reviewed_at.set(None);
                self.wake.notify_one();
            }
        }
        Ok(watch)
    }

    /// Executes a run that the ledger already holds, in a task of its own.
    pub fn launch(self: &Rc<Self>, plan: RunPlan, lease: Lease) {
        struct Active(Rc<Daemon>, String);

        // Also after a panic, which leaves the run to be recovered like any other.
        impl Drop for Active {
            fn drop(&mut self) {
                let Self(daemon, name) = self;
                daemon.active.borrow_mut().remove(name);
                daemon.ended.borrow_mut().push(name.clone());
                if !std::thread::panicking() {
                    daemon.wake.notify_one();
                }
            }
        }

        let active = Active(self.clone(), plan.run.pipeline.clone());
        self.active.borrow_mut().insert(active.1.clone());
        tokio::task::spawn_local(async move {
            let id = plan.run.id;
            if let Err(error) = active.0.services().execute(plan, &lease).await {
                tracing::error!("run {id} of {} was not brought to an end: {error}", active.1);
            }
            lease.release().await;
            drop(active);
        });
    }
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
