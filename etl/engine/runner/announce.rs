//! What an ended run sends, and to which channels: its summary, the reports that have channels of
//! their own, and the files that go with each.

use super::begin::{NotifyOverride, RunPlan};
use crate::base::clock::Timestamp;
use crate::base::message::{Message, Style, Weight};
use crate::base::text;
use crate::db::Result;
use crate::ledger::{PipelineState, Queue, RunAttachment, Session, StepRecord, StepStatus};
use crate::notify::outbox::Outbox;
use crate::notify::policy;
use crate::notify::summary::{self, Button};

/// The run's summary for its pipeline's channels. It leaves out the tables that go elsewhere.
pub fn summary_to_send(plan: &RunPlan) -> Message {
    let steps = plan.pipeline.steps.iter().zip(&plan.run.steps);
    summary::with_tables_of(
        &plan.run,
        steps.filter(|(definition, _)| definition.send_to.is_empty()).map(|(_, step)| step),
    )
}

pub fn add_buttons(summary: &mut Message, plan: &RunPlan) {
    if plan.run.status.is_resumable() {
        summary.buttons = vec![Button::resume(&plan.run).inline(), Button::Logs(plan.run.id).inline()];
    }
}

pub struct Announcement {
    pub messages: Vec<Message>,
    /// Whether the summary is among them, and not held back by the `notify` mode or the throttle.
    pub has_summary: bool,
}

/// Decides what is sent, and queues the files for it. The policy also counts the run in `state`.
pub async fn prepare(
    session: &mut Session<'_>,
    outbox: &Outbox,
    plan: &RunPlan,
    state: &mut PipelineState,
    summary: &Message,
    now: Timestamp,
) -> Result<Announcement> {
    let RunPlan { run, pipeline, notify_override, .. } = plan;
    let mut messages = match notify_override {
        NotifyOverride::Never => Vec::new(),
        NotifyOverride::ByMode | NotifyOverride::Always => {
            policy::after_run(pipeline, state, run, summary.clone(), now)
        }
    };
    // The throttle's counts of earlier runs have headlines of their own.
    let mut own = messages.pop_if(|last| last.headline == summary.headline);
    if own.is_none() && *notify_override == NotifyOverride::Always {
        own = Some(pipeline.address(summary.clone()));
    }
    let has_summary = own.is_some();

    let mut files = session.run_attachments(run.id).await?;
    let mut reports = Vec::new();
    for (position, (definition, step)) in pipeline.steps.iter().zip(&run.steps).enumerate() {
        if definition.send_to.is_empty() || *notify_override == NotifyOverride::Never {
            continue;
        }
        let of_step: Vec<_> = files.extract_if(.., |file| file.step.as_ref() == Some(&step.name)).collect();
        let has_content = !step.report.sections.is_empty() || !of_step.is_empty();
        let is_due = step.status == StepStatus::Ok && has_content && !step.is_announced;
        let report = Message { send_to: definition.send_to.clone(), ..pipeline.address(summary::of_report(run, step)) };
        reports.extend(queue_files(session, outbox, is_due.then_some(report), &of_step).await?);
        if is_due {
            let mut announced = run.clone();
            announced.steps[position] = StepRecord { is_announced: true, ..step.clone() };
            session.save_step(&announced, position, None).await?;
        }
    }
    messages.extend(queue_files(session, outbox, own, &files).await?);
    messages.extend(reports);
    Ok(Announcement { messages, has_summary })
}

/// Queues `files` for each of the message's channels that takes files, or drops them if there is no
/// message. Returns the message, which says what will not arrive.
async fn queue_files(
    session: &mut Session<'_>,
    outbox: &Outbox,
    message: Option<Message>,
    files: &[RunAttachment],
) -> Result<Option<Message>> {
    let channels = message.as_ref().map(|message| outbox.queues_of(&message.send_to)).unwrap_or_default();
    let queues: Vec<Queue> =
        channels.iter().filter(|channel| channel.takes_files).map(|channel| channel.queue).collect();
    for file in files {
        session.enqueue_run_attachment(file.id, &queues).await?;
    }
    if files.is_empty() {
        return Ok(message);
    }
    let Some(mut message) = message else { return Ok(None) };
    for channel in channels {
        if !channel.takes_files {
            let names: Vec<&str> = files.iter().map(|file| file.name.as_str()).collect();
            message.push(
                Weight::Notable,
                Style::Paragraph,
                format!("📎 {} takes no files: {}", channel.name, names.join(", ")),
            );
        } else if let dropped @ 1.. = session.trim_attachments(channel.queue).await? {
            let files = text::count(dropped, "older file");
            message.push(
                Weight::Warning,
                Style::Line,
                format!("⚠️ {files} could not be sent, and made room for newer ones"),
            );
        }
    }
    Ok(Some(message))
}
