//! What one pass decides for each pipeline, inside its transaction.

use std::collections::HashMap;
use std::rc::Rc;

use chrono::TimeDelta;

use crate::base::clock::{self, Timestamp};
use crate::base::message::{Message, Weight};
use crate::config::DaemonSettings;
use crate::db::Result;
use crate::engine::runner::{self, RunPlan, slots};
use crate::ledger::{Lease, MissReason, PipelineState, Run, Session, Trigger};
use crate::notify::{notices, policy};
use crate::step::pipeline::{CatchUp, Pipeline};

/// How soon a pipeline that another process owns is looked at again.
const LOOK_AGAIN: TimeDelta = TimeDelta::milliseconds(500);

#[derive(Clone, Copy)]
pub struct Wakeup {
    pub at: Option<Timestamp>,
    /// The slot that is to be started next; none while a run or a pause stands in its way.
    pub slot: Option<Timestamp>,
    /// It is also to be looked at as soon as another run may start.
    pub wants_room: bool,
}

impl Wakeup {
    pub fn new(at: Option<Timestamp>, slot: Option<Timestamp>) -> Self {
        Self { at, slot, wants_room: false }
    }
}

/// What one pass has decided so far.
pub struct Pass<'a> {
    pub session: Session<'a>,
    pub settings: &'a DaemonSettings,
    pub now: Timestamp,
    pub loaded_at: Timestamp,
    pub running: Vec<Run>,
    pub leases: &'a HashMap<String, Lease>,
    pub plans: Vec<RunPlan>,
    pub messages: Vec<Message>,
    /// What was interrupted, missed or caught up, for the one message about a gap.
    pub news: Vec<String>,
    /// Whether that message is owed even without a restart.
    pub missed: Option<Message>,
    pub wakeups: HashMap<String, Wakeup>,
}

impl Pass<'_> {
    pub async fn recover(&mut self, id: i64, current: Option<&Rc<Pipeline>>) -> Result<()> {
        let plan = RunPlan::recover(&mut self.session, id, current).await?;
        let name = &plan.run.pipeline;
        self.news.push(match plan.stuck_at() {
            Some(step) => format!("{name}: run {id} was interrupted at {}. To go on: etld resume {id}", step.name),
            None => format!("{name}: run {id} was interrupted, and goes on now"),
        });
        self.plans.push(plan);
        Ok(())
    }

    /// Brings one pipeline up to now: at most one run is started, and earlier slots are missed.
    pub async fn reconcile_pipeline(&mut self, pipeline: &Rc<Pipeline>, is_own: bool) -> Result<()> {
        let (name, schedule, now) = (&pipeline.name, &pipeline.schedule, self.now);
        let before = self.session.pipeline(name).await?;
        let (mut state, told_of) = (before.clone(), before.blocked_by);
        let blocker = self.running.iter().find(|run| run.pipeline == *name).map(|run| (run.id, run.started_at));
        let free = blocker.is_none() && self.leases.contains_key(name);
        let reason = match state.paused_at {
            Some(_) => MissReason::Paused,
            None if is_own || told_of.is_some() || (blocker.is_some() && !self.leases.contains_key(name)) => {
                MissReason::Overlap
            }
            None => MissReason::Down,
        };
        let first_start = state.accounted.is_none() && pipeline.run_on_first_start && state.paused_at.is_none();
        // The first start is left to whoever can make its run.
        if first_start && !free {
            self.wakeups.insert(name.clone(), Wakeup::new(Some(now + LOOK_AGAIN), None));
            return Ok(());
        }
        if let Some(paused_at) = state.paused_at {
            self.miss_until(pipeline, &mut state, paused_at, MissReason::Down).await?;
        }
        // A new or edited schedule begins when it was read; what the old one still owed is missed.
        if state.accounted.as_ref().is_none_or(|(known, _)| known != schedule) {
            self.miss_until(pipeline, &mut state, self.loaded_at, reason).await?;
            let since = state.accounted.map_or(self.loaded_at, |(_, accounted)| accounted.max(self.loaded_at));
            state.accounted = Some((schedule.clone(), since));
        }
        let accounted = state.accounted.as_ref().map_or(now, |(_, accounted)| *accounted);
        let skips = state.paused_at.is_some() || (blocker.is_some() && pipeline.catch_up == CatchUp::None);
        let slot = slots::to_run(schedule, pipeline.catch_up, accounted, now).filter(|_| !skips);
        self.miss_until(pipeline, &mut state, slot.map_or(now, |slot| slot - TimeDelta::seconds(1)), reason).await?;

        if let Some(id) = state.unfinished
            && self.session.definition(id).await?.is_none()
        {
            // It has left the history since.
            state.unfinished = None;
        }
        let unfinished = state.unfinished.filter(|_| free);
        let claimed = slot.filter(|_| free && unfinished.is_none());
        if let Some(slot) = claimed {
            state.accounted = Some((schedule.clone(), slot));
        }
        // A slot that was due before the run began is only next in line.
        let met = blocker.zip(slot).filter(|((_, started_at), _)| schedule.at_or_before(now) > Some(*started_at));
        if let Some(((id, _), slot)) =
            met.filter(|((id, _), _)| told_of != Some(*id) && !self.leases.contains_key(name))
        {
            let advice = format!(
                "Run {id} was still going at {}. That slot waits for it. To stop it: etld cancel {name}",
                clock::readable(slot)
            );
            self.messages.extend(policy::fold(
                pipeline,
                &mut state,
                Message::alert(format!("⚠️ {name} is due, and its last run is still going"), advice),
                now,
            ));
        }
        state.blocked_by = met.map(|((id, _), _)| id);
        self.messages.extend(policy::take_due(pipeline, &mut state, now));
        if state != before {
            self.session.save_pipeline(name, &state).await?;
        }

        if let Some(id) = unfinished {
            self.recover(id, Some(pipeline)).await?;
        } else if let Some(slot) = claimed {
            if now - slot > TimeDelta::minutes(1) {
                self.news.push(format!("{name}: catching up, from the slot of {}", clock::readable(slot)));
            }
            self.begin(pipeline, Trigger::Schedule, slot).await?;
        } else if first_start {
            self.begin(pipeline, Trigger::FirstStart, now).await?;
        }

        let next = state.accounted.and_then(|(_, accounted)| schedule.after(accounted));
        let own = is_own || self.plans.last().is_some_and(|plan| plan.run.pipeline == *name);
        let at = match next {
            // The end of this daemon's own run wakes it. Another process's gives no sign.
            Some(next) if next <= now && own => schedule.after(now),
            Some(next) if next <= now => Some(now + LOOK_AGAIN),
            next => next,
        };
        let slot = next.filter(|_| !own && blocker.is_none() && state.paused_at.is_none());
        self.wakeups.insert(name.clone(), Wakeup::new(at, slot));
        Ok(())
    }

    async fn begin(&mut self, pipeline: &Rc<Pipeline>, trigger: Trigger, slot: Timestamp) -> Result<()> {
        let values = runner::values_at(&pipeline.schedule, slot);
        self.plans.extend(RunPlan::begin(&mut self.session, pipeline.clone(), trigger, values, None).await?);
        Ok(())
    }

    async fn miss_until(
        &mut self,
        pipeline: &Pipeline,
        state: &mut PipelineState,
        until: Timestamp,
        reason: MissReason,
    ) -> Result<()> {
        let name = &pipeline.name;
        let Some((first, missed)) = slots::miss_until(&mut self.session, name, state, until, reason).await? else {
            return Ok(());
        };
        // Every other entry is a run, which prunes when it ends.
        self.session.prune(name, self.settings).await?;
        if reason == MissReason::Paused {
            return Ok(());
        }
        if let Some(tally) = policy::tally(pipeline, state, self.now) {
            tally.missed += missed.count.unwrap_or(crate::base::schedule::MOST_COUNTED as u64);
        }
        let news = format!("{name}: missed {}", notices::missed(first, &missed));
        tracing::warn!("{news}");
        let headline = format!("⚠️ {name} missed a run");
        if policy::fold(pipeline, state, Message::alert(&headline, &news), self.now).is_some() {
            let headline = match (&self.missed, missed.count) {
                (None, Some(1)) => headline,
                (None, _) => format!("⚠️ {name} missed runs"),
                (Some(_), _) => "⚠️ several pipelines missed runs".to_owned(),
            };
            self.missed = Some(Message::new(Weight::Warning, headline));
        }
        self.news.push(news);
        Ok(())
    }
}
