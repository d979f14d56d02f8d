//! Ends a run: its status, its summary and the pipeline's state go into one transaction.

use super::begin::{NotifyOverride, RunPlan};
use super::data_loss::{self, Handover, ReceiptFinding};
use super::{EndedRun, Services, announce, decide, skipped_work};
use crate::base::clock::{self, Timestamp};
use crate::base::message::Message;
use crate::db::Result;
use crate::ledger::{Lease, PipelineState, Run, RunStatus, Session, StepStatus, Trigger};
use crate::notify::baselines::Baselines;
use crate::notify::heartbeat::Ping;
use crate::notify::summary;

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
    handover: Handover,
    resumes_at_start: bool,
    now: Timestamp,
}

/// What became of the summary.
struct SummaryDelivery {
    /// It was handed to the outbox, and not held back by the `notify` mode or the throttle.
    is_posted: bool,
    /// One of the pipeline's channels takes nothing until a person acts.
    is_channel_blocked: bool,
}

pub async fn finish(services: &Services, mut plan: RunPlan, lease: &Lease) -> Result<RecordedRun> {
    let handover = check_for_lost_data(services, &mut plan).await?;
    let read_owed = async || skipped_work::owed_warnings(&mut services.ledger.read().await?, &plan.run).await;
    let owed = services.persist(&plan.run, read_owed).await?;
    plan.run.detail.warnings.extend(owed);

    let now = clock::now();
    plan.run.ended_at = Some(now);
    plan.baselines.observe(&mut plan.run);

    let resumes_at_start = services.stop.is_cancelled() && can_resume_unasked(&plan);
    let finished = |mut summary: Message| {
        summary::add_footer(&mut summary, &plan.run, &plan.pipeline.schedule, resumes_at_start, now);
        summary
    };
    let summary = finished(summary::of(&plan.run));
    let mut to_send = finished(announce::summary_to_send(&plan));
    if services.settings.telegram.commands {
        announce::add_buttons(&mut to_send, &plan);
    }

    let ending = RunEnding { services, plan: &plan, summary: &to_send, handover, resumes_at_start, now };
    let delivery = services.persist(&plan.run, async || ending.commit(lease).await).await?;
    if !delivery.is_posted && services.outbox.is_logging() {
        log_held_back(&summary);
    }

    let ping = heartbeat_ping(&plan.run, &delivery);
    Ok(RecordedRun { ended: EndedRun { run: plan.run, summary: summary.scrubbed() }, ping })
}

/// Adds what the check finds to `run`, and returns what the next run needs for its own.
async fn check_for_lost_data(services: &Services, plan: &mut RunPlan) -> Result<Handover> {
    let run = &mut plan.run;
    let read = async || {
        let mut session = services.ledger.read().await?;
        Ok((session.pipeline(&run.pipeline).await?.receipts, session.expired_runs(&run.pipeline).await?))
    };
    let (mut known, expired) = services.persist(run, read).await?;
    known.extend(run.steps.iter().filter_map(|step| step.receipt.clone()));
    let check = data_loss::check(&services.settings.database, run, &known, expired);
    // A process that is stopping has no time to wait for the database. The next run looks for the same receipts.
    let Some((finding, mut handover)) = services.stop.run_until_cancelled(check).await else {
        return Ok(Handover::of(known));
    };
    // Under `--no-notify` the alarm is only printed, so the next run must find the loss too. A backfill sends its own.
    if let ReceiptFinding::Lost(receipt) = &finding
        && plan.notify_override == NotifyOverride::Never
        && run.detail.trigger != Trigger::Backfill
    {
        handover.receipts.insert(0, receipt.clone());
    }
    finding.add_to(run);
    Ok(handover)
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
    if summary.is_bad_news() { tracing::warn!("{}", summary.to_text()) } else { tracing::info!("{}", summary.headline) }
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
        self.save_run(&mut session).await?;
        // The policy reads `last_success` as it was before this run, so it comes first.
        let announcement =
            announce::prepare(&mut session, outbox, self.plan, &mut state, self.summary, self.now).await?;
        self.update_state(&mut state);
        session.save_pipeline(pipeline, &state).await?;
        session.prune(pipeline, &settings.daemon).await?;

        let mut delivery = SummaryDelivery { is_posted: announcement.has_summary, is_channel_blocked: false };
        for channel in outbox.queues_of(&self.plan.pipeline.send_to) {
            delivery.is_channel_blocked |=
                session.send_trouble(channel.queue).await?.is_some_and(|trouble| trouble.held);
        }
        outbox.commit(session, announcement.messages).await?;
        Ok(delivery)
    }

    fn update_state(&self, state: &mut PipelineState) {
        let RunPlan { run, pipeline, .. } = self.plan;
        skipped_work::advance_last_success(state, pipeline, run, self.now);
        skipped_work::record_owed(state, pipeline, run);
        state.receipts = self.handover.receipts.clone();
        if self.resumes_at_start {
            state.unfinished = Some(run.id);
        }
    }

    async fn save_run(&self, session: &mut Session<'_>) -> Result<()> {
        let RunPlan { run, baselines, .. } = self.plan;
        session.update_run(run).await?;
        session.forget_expired_runs(&run.pipeline, &self.handover.deleted_runs).await?;
        session.write_note(&Baselines::note(&run.pipeline), baselines).await?;
        // Each step was stored when it ended, but the baselines may have added a warning since.
        for (position, step) in run.steps.iter().enumerate() {
            if !step.report.warnings.is_empty() {
                session.save_step(run, position, None).await?;
            }
        }
        Ok(())
    }
}
