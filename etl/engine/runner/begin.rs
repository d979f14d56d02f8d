//! The ways into a run: new, resumed by the user, or taken up after an interruption.
//! The caller holds the pipeline's lease, and commits the session before executing the plan.

use std::collections::HashMap;
use std::rc::Rc;

use chrono::{NaiveDate, SubsecRound, TimeDelta};

use super::{decide, skipped_work};
use crate::base::clock::{self, Timestamp};
use crate::base::schedule::Schedule;
use crate::db::{DatabaseError, Result};
use crate::ledger::{Run, RunStatus, Session, StepRecord, StepStatus, Trigger};
use crate::notify::baselines::Baselines;
use crate::step::RunValues;
use crate::step::pipeline::Pipeline;

/// A run that the ledger holds as running, with a record for each step of its definition.
pub struct RunPlan {
    pub run: Run,
    pub pipeline: Rc<Pipeline>,
    pub baselines: Baselines,
    pub notify_override: NotifyOverride,
    /// No step may start, and the run is only brought to an end. That is so when the config has changed
    /// and the stored definition, with its secrets masked, cannot be run.
    pub halted: bool,
}

/// Whether a run's summary is sent.
#[derive(Clone, Copy, PartialEq)]
pub enum NotifyOverride {
    /// As the pipeline's `notify` setting says.
    ByMode,
    /// Somebody in the chat is waiting for it.
    Always,
    Never,
}

/// The values of a run for `slot`.
pub fn values_at(schedule: &Schedule, slot: Timestamp) -> RunValues {
    let slot = slot.trunc_subsecs(0);
    let previous_slot = schedule.before(slot).unwrap_or(slot - TimeDelta::days(1));
    RunValues { run_date: schedule.date_of(slot), slot, previous_slot, last_success: None }
}

/// The values of a run that is asked for by date: those of that day's first slot, or of its start.
pub fn values_on(schedule: &Schedule, date: NaiveDate) -> RunValues {
    let slot = schedule.slots_from(date).next().filter(|slot| schedule.date_of(*slot) == date);
    values_at(schedule, slot.unwrap_or_else(|| schedule.start_of(date)))
}

impl RunPlan {
    /// Records a new run. There is none if it is for a slot that has been claimed already.
    pub async fn begin(
        session: &mut Session<'_>,
        pipeline: Rc<Pipeline>,
        trigger: Trigger,
        mut values: RunValues,
        only: Option<String>,
    ) -> Result<Option<Self>> {
        let state = session.pipeline(&pipeline.name).await?;
        // For a run that is asked for an earlier date, the last success is later than its slot. It gets the
        // slot before instead, so that the range from `last_success` to `slot` is that one slot.
        let RunValues { slot, previous_slot, .. } = values;
        let is_past = |success: Timestamp| trigger != Trigger::Schedule && success > slot;
        let for_this_run = |success: Timestamp| if is_past(success) { previous_slot } else { success };
        values.last_success = state.last_success.map(for_this_run);
        let mut run = Run::new(&pipeline.name, trigger, values, clock::now());
        run.detail.held_back =
            state.held_back.iter().map(|(step, success)| (step.clone(), success.map(for_this_run))).collect();
        run.detail.follows_last_success = !state.last_success.is_some_and(is_past);
        run.detail.only = only;
        if !session.insert_run(&mut run, Some(&pipeline.stored())).await? {
            return Ok(None);
        }
        session.save_pipeline(&pipeline.name, &state).await?;
        Self::new(session, run, pipeline).await.map(Some)
    }

    /// Reopens an ended run under today's definition, as the fix for it is often in the config.
    /// Every step that did not finish gets its retries afresh.
    pub async fn resume(session: &mut Session<'_>, mut run: Run, pipeline: Rc<Pipeline>) -> Result<Self> {
        skipped_work::leave_out_covered_time(&mut run, &session.pipeline(&pipeline.name).await?);
        let mut plan = Self::new(session, run, pipeline).await?;
        for step in plan.run.steps.iter_mut().filter(|step| !matches!(step.status, StepStatus::Ok | StepStatus::NoData))
        {
            step.status = StepStatus::Pending;
            step.attempts_before_resume = step.attempts;
        }
        plan.reopen(session).await?;
        Ok(plan)
    }

    /// Takes up a run whose process died, or that a requested stop cut short, under the definition
    /// that it began with. The interruption counts as a failed attempt.
    pub async fn recover(session: &mut Session<'_>, id: i64, current: Option<&Rc<Pipeline>>) -> Result<Self> {
        let Some((run, stored)) = session.run(id).await?.zip(session.definition(id).await?) else {
            return Err(DatabaseError::permanent(format!("run {id} has no definition in the ledger")));
        };
        let mut plan = match current.filter(|current| current.stored() == stored) {
            Some(unchanged) => Self::new(session, run, unchanged.clone()).await?,
            None => {
                let mut pipeline = stored.pipeline;
                pipeline.heartbeat_url = current.and_then(|current| current.heartbeat_url.clone());
                Self { halted: stored.masked, ..Self::new(session, run, Rc::new(pipeline)).await? }
            }
        };
        for (definition, step) in plan.pipeline.steps.iter().zip(&mut plan.run.steps) {
            if step.status == StepStatus::Running {
                step.status = StepStatus::Interrupted;
                step.message = Some("etld was killed while it ran".to_owned());
            }
            let retried = matches!(step.status, StepStatus::Interrupted | StepStatus::Waiting)
                && decide::has_attempts_left(definition, step);
            if retried || step.status == StepStatus::Skipped {
                step.status = StepStatus::Pending;
            }
        }
        plan.halted |= plan.run.detail.damage.is_some();
        // Reopening clears the run's requests, but a cancel that came just before the crash must still hold.
        let cancelled = session.cancel_requested(id).await?;
        plan.reopen(session).await?;
        plan.run.detail.warnings.extend(plan.run.detail.damage.as_ref().map(|damage| format!("⚠️ {damage}")));
        if cancelled {
            session.request_cancel(id).await?;
        }
        Ok(plan)
    }

    /// The step that will stay interrupted, if there is one.
    pub fn stuck_at(&self) -> Option<&StepRecord> {
        self.run
            .steps
            .iter()
            .find(|step| step.status == StepStatus::Interrupted || (self.halted && step.status == StepStatus::Pending))
    }

    /// Gives `run` one record for each step of `pipeline`, in its order, keeping those that it has.
    async fn new(session: &mut Session<'_>, mut run: Run, pipeline: Rc<Pipeline>) -> Result<Self> {
        let baselines = session.read_note(&Baselines::note(&run.pipeline)).await;
        let baselines = session.unless_damaged(baselines)?.unwrap_or_else(|damage| {
            run.detail.warnings.push(format!("⚠️ what is usual for each step is learnt afresh: {damage}"));
            None
        });
        let baselines = baselines.unwrap_or_default();
        skipped_work::hold_back_dependents(&mut run.detail.held_back, &pipeline);
        let mut known: HashMap<_, _> = run.steps.drain(..).map(|step| (step.name.clone(), step)).collect();
        for definition in &pipeline.steps {
            let record = known.remove(&definition.name);
            run.steps
                .push(record.unwrap_or_else(|| StepRecord { name: definition.name.clone(), ..StepRecord::default() }));
        }
        Ok(Self { run, pipeline, baselines, notify_override: NotifyOverride::ByMode, halted: false })
    }

    /// The run's warnings stay, as what they tell of has still happened.
    async fn reopen(&mut self, session: &mut Session<'_>) -> Result<()> {
        self.run.status = RunStatus::Running;
        if self.run.ended_at.take().is_some() {
            // Its end has looked for these receipts, or handed them to the pipeline's next run.
            self.run.steps.iter_mut().for_each(|step| step.receipt = None);
        }
        let mut state = session.pipeline(&self.run.pipeline).await?;
        state.unfinished.take_if(|id| *id == self.run.id);
        session.save_pipeline(&self.run.pipeline, &state).await?;
        session.reopen_run(&self.run, &self.pipeline.stored()).await
    }
}
