//! Ends a run: its status, its summary and the pipeline's state go into one transaction.

use super::begin::{NotifyOverride, RunPlan};
use super::{EndedRun, Services, data_loss, decide};
use crate::base::clock::{self, Timestamp};
use crate::base::message::{Message, Style, Weight};
use crate::base::text;
use crate::db::Result;
use crate::ledger::{KnownReceipt, Lease, PipelineState, Queue, Run, RunStatus, Session, StepStatus, Trigger};
use crate::notify::baselines::Baselines;
use crate::notify::heartbeat::Ping;
use crate::notify::policy;
use crate::notify::summary::{self, Button};

pub struct RecordedRun {
    pub ended: EndedRun,
    /// What the pipeline's `heartbeat_url` is to be told.
    pub ping: Ping,
}

/// All that the run's last transaction stores. The transaction is repeated until the ledger takes it.
struct RunEnding<'a> {
    services: &'a Services,
    plan: &'a RunPlan,
    summary: &'a Message,
    /// The receipt that the next run looks for.
    receipt: Option<KnownReceipt>,
    resumes_at_start: bool,
    now: Timestamp,
}

/// What became of the summary.
struct SummaryDelivery {
    /// It was handed to the outbox, and not held back by the `notify` mode or the throttle.
    is_posted: bool,
    /// No alert gets through to the user until a person acts.
    is_channel_blocked: bool,
}

pub async fn finish(services: &Services, mut plan: RunPlan, lease: &Lease) -> Result<RecordedRun> {
    let receipt = check_for_lost_data(services, &mut plan.run).await?;

    let now = clock::now();
    plan.run.ended_at = Some(now);
    plan.baselines.observe(&mut plan.run, now);

    let resumes_at_start = services.stop.is_cancelled() && can_resume_unasked(&plan);
    let mut summary = summary::of(&plan.run);
    summary::add_footer(&mut summary, &plan.run, &plan.pipeline.schedule, resumes_at_start, now);
    if services.settings.telegram.commands && plan.run.status.is_resumable() {
        summary.buttons = vec![Button::resume(&plan.run).inline(), Button::Logs(plan.run.id).inline()];
    }

    let ending = RunEnding { services, plan: &plan, summary: &summary, receipt, resumes_at_start, now };
    let delivery = services.persist(&plan.run, async || ending.commit(lease).await).await?;
    if !delivery.is_posted && services.outbox.is_logging() {
        log_held_back(&summary);
    }

    let ping = heartbeat_ping(&plan.run, &delivery);
    Ok(RecordedRun { ended: EndedRun { run: plan.run, summary: summary.scrubbed() }, ping })
}

/// Adds what the check finds to `run`, and returns the receipt for the next run to look for.
async fn check_for_lost_data(services: &Services, run: &mut Run) -> Result<Option<KnownReceipt>> {
    let read = async || {
        let mut session = services.ledger.read().await?;
        Ok((session.pipeline(&run.pipeline).await?.receipt, session.oldest_run_id(&run.pipeline).await?))
    };
    let (known, oldest_run_id) = services.persist(run, read).await?;
    let check = data_loss::check(&services.settings.database, run, known.clone(), oldest_run_id);
    // A process that is stopping has no time to wait for the database. The next run looks for the same receipt.
    let Some(checked) = services.stop.run_until_cancelled(check).await else { return Ok(known) };
    checked.finding.add_to(run);
    Ok(checked.next_receipt)
}

/// Whether this is an interrupted run that the daemon started itself, with attempts left for each interrupted step.
fn can_resume_unasked(RunPlan { run, pipeline, .. }: &RunPlan) -> bool {
    let mut interrupted =
        pipeline.steps.iter().zip(&run.steps).filter(|(_, step)| step.status == StepStatus::Interrupted);
    run.status == RunStatus::Interrupted
        && matches!(run.detail.trigger, Trigger::Schedule | Trigger::FirstStart)
        && interrupted.all(|(definition, step)| decide::has_attempts_left(definition, step))
}

/// The outbox logs the summaries that it is given. This logs the others, so that the log shows every run.
fn log_held_back(summary: &Message) {
    match summary.weight {
        Weight::Routine => tracing::info!("{}", summary.headline),
        _ => tracing::warn!("{}", summary.to_text()),
    }
}

/// A blocked channel fails the heartbeat too, as that is then the only way left to reach the user.
fn heartbeat_ping(run: &Run, delivery: &SummaryDelivery) -> Ping {
    if run.status.is_good() && !run.detail.lost_data && !delivery.is_channel_blocked {
        Ping::Success
    } else {
        Ping::Fail
    }
}

impl RunEnding<'_> {
    async fn commit(&self, lease: &Lease) -> Result<SummaryDelivery> {
        let Services { ledger, outbox, settings, .. } = self.services;
        let pipeline = &self.plan.run.pipeline;
        let mut session = ledger.write_under(lease).await?;

        let mut state = session.pipeline(pipeline).await?;
        // The policy reads `last_success` as it was before this run, so it comes first.
        let mut message = self.message_to_send(&mut state);
        self.update_state(&mut state);
        session.save_pipeline(pipeline, &state).await?;

        self.save_run(&mut session).await?;
        self.queue_or_discard_attachments(&mut session, message.as_mut()).await?;
        session.prune(pipeline, &settings.daemon).await?;

        let trouble = session.send_trouble(Queue::ALERTS).await?;
        let delivery = SummaryDelivery {
            is_posted: message.is_some(),
            is_channel_blocked: outbox.telegram().is_some() && trouble.is_some_and(|trouble| trouble.held),
        };
        outbox.commit(session, message.into_iter().collect()).await?;
        Ok(delivery)
    }

    /// The summary, if it is to be sent. The policy also counts the run in `state`.
    fn message_to_send(&self, state: &mut PipelineState) -> Option<Message> {
        let RunPlan { run, pipeline, notify_override, .. } = self.plan;
        let mut by_policy = || policy::after_run(pipeline, state, run, self.summary.clone(), self.now);
        match notify_override {
            NotifyOverride::ByMode => by_policy(),
            NotifyOverride::Always => by_policy().or_else(|| Some(self.summary.clone())),
            NotifyOverride::Never => None,
        }
    }

    fn update_state(&self, state: &mut PipelineState) {
        let run = &self.plan.run;
        if run.is_full_success() {
            state.last_success = state.last_success.max(Some(run.detail.values.slot.min(self.now)));
        }
        state.receipt = self.receipt.clone();
        if self.resumes_at_start {
            state.unfinished = Some(run.id);
        }
    }

    async fn save_run(&self, session: &mut Session<'_>) -> Result<()> {
        let RunPlan { run, baselines, .. } = self.plan;
        session.update_run(run).await?;
        session.write_note(&Baselines::note(&run.pipeline), baselines).await?;
        // Each step was stored when it ended, but the baselines may have added a warning since.
        for (position, step) in run.steps.iter().enumerate() {
            if !step.report.warnings.is_empty() {
                session.save_step(run, position, None).await?;
            }
        }
        Ok(())
    }

    /// The run's files are sent only if its summary is. The summary says so if older files made room for them.
    async fn queue_or_discard_attachments(
        &self,
        session: &mut Session<'_>,
        message: Option<&mut Message>,
    ) -> Result<()> {
        let run_id = self.plan.run.id;
        let (Some(message), Some(_)) = (message, self.services.outbox.telegram()) else {
            return session.discard_attachments(run_id).await;
        };
        let dropped = session.enqueue_run_attachments(run_id).await?;
        if dropped > 0 {
            let files = text::count(dropped, "older file");
            message.push(
                Weight::Warning,
                Style::Line,
                format!("⚠️ {files} could not be sent, and made room for newer ones"),
            );
        }
        Ok(())
    }
}
