//! Ends a run: its status, its summary and the pipeline's state go into one transaction.

use super::{EndedRun, NotifyOverride, RunPlan, Services, data_loss, decide};
use crate::base::message::{Style, Weight};
use crate::base::{clock, text};
use crate::db::Result;
use crate::ledger::{Lease, Queue, RunStatus, StepStatus, Trigger};
use crate::notify::baselines::Baselines;
use crate::notify::policy;
use crate::notify::summary::{self, Button};

/// Also returns whether an outside watcher may be told that all is well.
pub async fn finish(services: &Services, plan: RunPlan, lease: &Lease) -> Result<(EndedRun, bool)> {
    let RunPlan { mut run, pipeline, mut baselines, notify_override, .. } = plan;
    let recall = async || {
        let mut session = services.ledger.read().await?;
        Ok((session.pipeline(&run.pipeline).await?.receipt, session.oldest_run_id(&run.pipeline).await?))
    };
    let (known, oldest_id) = services.persist(recall).await?;
    // A stop has no time to wait for the database. The next run looks for the same receipt.
    let checked = services
        .stop
        .run_until_cancelled(data_loss::check(&services.settings.database, &run, known.clone(), oldest_id))
        .await;
    let (receipt, warning) = checked.unwrap_or((known, None));
    run.detail.warnings.extend(warning);

    let now = clock::now();
    run.ended_at = Some(now);
    baselines.observe(&mut run, now);
    let mut interrupted =
        pipeline.steps.iter().zip(&run.steps).filter(|(_, step)| step.status == StepStatus::Interrupted);
    let goes_on = run.status == RunStatus::Interrupted
        && services.stop.is_cancelled()
        && matches!(run.detail.trigger, Trigger::Schedule | Trigger::FirstStart)
        && interrupted.all(|(definition, step)| decide::has_attempts_left(definition, step));
    let mut summary = summary::of(&run);
    summary::add_footer(&mut summary, &run, &pipeline.schedule, goes_on, now);
    if services.settings.telegram.commands && run.status.is_resumable() {
        summary.buttons = [Button::resume(&run), Button::Logs(run.id)].map(Button::labelled).into();
    }

    let record = async || {
        let mut session = services.ledger.write_under(lease).await?;
        let mut state = session.pipeline(&run.pipeline).await?;
        let by_mode = (notify_override != NotifyOverride::Never)
            .then(|| policy::after_run(&pipeline, &mut state, &run, summary.clone(), now))
            .flatten();
        let mut message = by_mode.or_else(|| (notify_override == NotifyOverride::Always).then(|| summary.clone()));
        if run.status.is_good() && run.detail.only.is_none() {
            state.last_success = state.last_success.max(Some(run.detail.values.slot.min(now)));
        }
        (state.receipt, state.unfinished) = (receipt.clone(), goes_on.then_some(run.id).or(state.unfinished));
        session.save_pipeline(&run.pipeline, &state).await?;
        session.update_run(&run).await?;
        session.write_note(&Baselines::note(&run.pipeline), &baselines).await?;
        for position in (0..run.steps.len()).filter(|position| !run.steps[*position].report.warnings.is_empty()) {
            session.save_step(&run, position, None).await?;
        }
        let dropped =
            session.release_attachments(run.id, message.is_some() && services.outbox.telegram().is_some()).await?;
        if let Some(message) = message.as_mut().filter(|_| dropped > 0) {
            message.push(
                Weight::Warning,
                Style::Line,
                format!("⚠️ {} could not be sent, and made room for newer ones", text::count(dropped, "older file")),
            );
        }
        session.prune(&run.pipeline, &services.settings.daemon).await?;
        let held = session.send_trouble(Queue::ALERTS).await?.is_some_and(|trouble| trouble.held)
            && services.outbox.telegram().is_some();
        let told = message.is_some();
        services.outbox.commit(session, message.into_iter().collect()).await?;
        Ok((told, held))
    };
    let (told, held) = services.persist(record).await?;
    match summary.weight {
        _ if told || !services.outbox.is_logging() => {}
        Weight::Routine => tracing::info!("{}", summary.headline),
        _ => tracing::warn!("{}", summary.to_text()),
    }
    let healthy = run.status.is_good() && !held && !crate::notify::notices::has_lost_data(&run);
    Ok((EndedRun { run, summary: summary.scrubbed() }, healthy))
}
