//! One pass of the reconcile loop, inside its transaction: carries out the scheduler's decision
//! for each pipeline, and gathers what the user is to be told of it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use chrono::TimeDelta;

use crate::base::clock::{self, Timestamp};
use crate::base::message::{Message, Severity, Style, Weight};
use crate::base::schedule::MOST_COUNTED;
use crate::config::DaemonSettings;
use crate::db::Result;
use crate::engine::runner::{self, RunPlan, slots};
use crate::engine::scheduler::{self, Facts, MissedSlots, OpenRun, Overlap, Ownership, RunToStart, Wakeup};
use crate::ledger::{MissReason, PipelineState, Run, Session, Trigger};
use crate::notify::{notices, policy};
use crate::step::pipeline::Pipeline;

/// A slot that starts later than this is reported as caught up.
const CAUGHT_UP_AFTER: TimeDelta = TimeDelta::minutes(1);

/// How soon a pipeline with a damaged row is tried again, as mending it gives no sign.
const RETRY_DAMAGED: TimeDelta = TimeDelta::seconds(5);

pub struct Pass<'a> {
    pub session: Session<'a>,
    pub settings: &'a DaemonSettings,
    pub now: Timestamp,
    pub config_read_at: Timestamp,
    /// The runs that the ledger held as running when the pass began.
    pub open_runs: Vec<Run>,
    pub outcome: PassOutcome,
}

/// What is to happen once the pass is committed.
#[derive(Default)]
pub struct PassOutcome {
    pub runs: Vec<RunPlan>,
    pub messages: Vec<Message>,
    pub gap: GapNotice,
    pub wakeups: HashMap<String, Wakeup>,
    /// The pipelines that were left as they are because a row of theirs is damaged, each with the cause.
    pub damaged: BTreeMap<String, String>,
}

/// The one message about a gap in the daemon's work, whichever pipelines it touched.
#[derive(Default)]
pub struct GapNotice {
    /// What was interrupted, missed or caught up.
    lines: Vec<String>,
    /// Set once a slot has been missed, which is worth a message even without a restart.
    headline: Option<String>,
    /// Those of the pipelines that missed a slot.
    channels: BTreeSet<String>,
}

impl GapNotice {
    /// The lines go under the notice of a `restart`, if there is one.
    /// That is about etld itself, so it also goes to `own_channels`.
    pub fn into_message(mut self, restart: Option<Message>, own_channels: Vec<String>) -> Option<Message> {
        if restart.is_some() {
            self.channels.extend(own_channels);
        }
        let mut notice = restart.or_else(|| Some(Message::new(Severity::Warning, self.headline?)))?;
        notice.push(Weight::Failure, Style::Paragraph, self.lines.join("\n"));
        notice.more = Some("etld history".to_owned());
        notice.send_to = self.channels.into_iter().collect();
        Some(notice)
    }
}

impl Pass<'_> {
    /// Takes the result of the work on one pipeline. A damaged row stops that pipeline, and not the pass.
    pub fn confine(&mut self, pipeline: &str, result: Result<()>) -> Result<()> {
        if let Err(damage) = self.session.unless_damaged(result)? {
            self.outcome.damaged.insert(pipeline.to_owned(), damage.to_string());
            self.outcome.wakeups.insert(pipeline.to_owned(), Wakeup { at: Some(self.now + RETRY_DAMAGED), slot: None });
        }
        Ok(())
    }

    /// Takes up a run that was interrupted. `current` is its pipeline, if the config still has it.
    pub async fn recover(&mut self, id: i64, current: Option<&Rc<Pipeline>>) -> Result<()> {
        let plan = RunPlan::recover(&mut self.session, id, current).await?;
        let name = &plan.run.pipeline;
        self.outcome.gap.lines.push(match plan.stuck_at() {
            Some(step) => format!("{name}: run {id} was interrupted at {}. To go on: etld resume {id}", step.name),
            None => format!("{name}: run {id} was interrupted, and goes on now"),
        });
        self.outcome.runs.push(plan);
        Ok(())
    }

    /// Brings one pipeline up to now: starts at most one run, and records the slots that will not run as missed.
    pub async fn reconcile_pipeline(&mut self, pipeline: &Rc<Pipeline>, ownership: Ownership) -> Result<()> {
        let name = &pipeline.name;
        let stored = self.session.pipeline(name).await?;
        let mut state = stored.clone();
        if let Some(id) = state.unfinished
            && self.session.definition(id).await?.is_none()
        {
            // The run has been pruned from the history, so it cannot go on.
            state.unfinished = None;
        }
        let former_run = self.run_under_former_name(&mut state).await?;
        // That run counts as this pipeline's own, held by another process.
        let ownership =
            if former_run.is_some() && ownership == Ownership::Acquired { Ownership::NotHeld } else { ownership };
        let open_run = self.open_runs.iter().find(|run| run.pipeline == *name).or(former_run.as_ref());
        let running_as = open_run.map_or(name, |run| &run.pipeline).clone();
        let open_run = open_run.map(|run| OpenRun { id: run.id, started_at: run.started_at });
        let facts = Facts { now: self.now, config_read_at: self.config_read_at, ownership, open_run };

        let decision = scheduler::decide(pipeline, &state, &facts);

        state.accounted = decision.accounted;
        state.blocked_by = decision.overlap.map(|overlap| overlap.run_id);
        for missed in &decision.missed {
            slots::record_missed(&mut self.session, name, missed).await?;
            self.report_missed(pipeline, &mut state, missed);
        }
        if let Some(overlap) = decision.overlap.filter(|overlap| overlap.is_news) {
            self.outcome.messages.extend(policy::unless_repeat(
                pipeline,
                &mut state,
                overlap_alert(name, &running_as, overlap),
                self.now,
            ));
        }
        self.outcome.messages.extend(policy::take_due(pipeline, &mut state, self.now));
        if state != stored {
            self.session.save_pipeline(name, &state).await?;
        }
        match decision.start {
            Some(start) => self.start(pipeline, start).await?,
            // The history is pruned when a run ends, and a pipeline that only misses slots has no run.
            None if !decision.missed.is_empty() => self.session.prune(name, self.settings).await?,
            None => {}
        }
        self.outcome.wakeups.insert(name.clone(), decision.wakeup);
        Ok(())
    }

    /// For a renamed pipeline, the run that is still going under its former name. Once there is none,
    /// `state` takes over what that run achieved, and forgets the name.
    async fn run_under_former_name(&mut self, state: &mut PipelineState) -> Result<Option<Run>> {
        let Some(former_name) = &state.renamed_from else { return Ok(None) };
        let run = self.open_runs.iter().find(|run| run.pipeline == *former_name).cloned();
        if run.is_none() {
            state.last_success = state.last_success.max(self.session.pipeline(former_name).await?.last_success);
            state.renamed_from = None;
        }
        Ok(run)
    }

    async fn start(&mut self, pipeline: &Rc<Pipeline>, start: RunToStart) -> Result<()> {
        let (trigger, slot) = match start {
            RunToStart::Unfinished(id) => return self.recover(id, Some(pipeline)).await,
            RunToStart::Slot(slot) => (Trigger::Schedule, slot),
            RunToStart::FirstStart => (Trigger::FirstStart, self.now),
        };
        if self.now - slot > CAUGHT_UP_AFTER {
            self.outcome.gap.lines.push(format!(
                "{}: catching up, from the slot of {}",
                pipeline.name,
                clock::readable(slot)
            ));
        }
        let values = runner::values_at(&pipeline.schedule, slot);
        self.outcome.runs.extend(RunPlan::begin(&mut self.session, pipeline.clone(), trigger, values, None).await?);
        Ok(())
    }

    fn report_missed(&mut self, pipeline: &Pipeline, state: &mut PipelineState, missed: &MissedSlots) {
        if missed.range.reason == MissReason::Paused {
            return;
        }
        if let Some(counts) = policy::digest_counts(pipeline, state, self.now) {
            counts.missed += missed.range.count.unwrap_or(MOST_COUNTED as u64);
        }
        let name = &pipeline.name;
        let line = format!("{name}: missed {}", notices::missed(missed.first, &missed.range));
        tracing::warn!("{line}");
        let gap = &mut self.outcome.gap;
        let missed_one = format!("⚠️ {name} missed a run");
        let (news, reminders): (Vec<_>, Vec<_>) =
            policy::unless_repeat(pipeline, state, Message::alert(&missed_one, &line), self.now)
                .into_iter()
                .partition(|message| message.headline == missed_one);
        self.outcome.messages.extend(reminders);
        if !news.is_empty() {
            gap.channels.extend(pipeline.send_to.iter().cloned());
            gap.headline = Some(match (&gap.headline, missed.range.count) {
                (None, Some(1)) => missed_one,
                (None, _) => format!("⚠️ {name} missed runs"),
                (Some(_), _) => "⚠️ several pipelines missed runs".to_owned(),
            });
        }
        gap.lines.push(line);
    }
}

fn overlap_alert(pipeline: &str, running_as: &str, Overlap { run_id, slot, .. }: Overlap) -> Message {
    let slot = clock::readable(slot);
    Message::alert(
        format!("⚠️ {pipeline} is due, and its last run is still going"),
        format!("Run {run_id} was still going at {slot}. That slot waits for it. To stop it: etld cancel {running_as}"),
    )
}
