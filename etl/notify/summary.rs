//! A run as a message. Whether it is sent is for `policy` to decide.

use std::time::Duration;

use crate::base::clock::{self, Timestamp};
use crate::base::message::{InlineButton, Message, Severity, Style, Weight};
use crate::base::schedule::Schedule;
use crate::base::text;
use crate::ledger::{Run, RunStatus, StepRecord, StepStatus, Trigger};

/// A run that starts this long after its slot says that it was caught up.
const LATE: Duration = Duration::from_secs(60);

/// A button under a failure's summary.
#[derive(Clone, Copy, PartialEq)]
pub enum Button {
    /// The run's id, and when it ended in Unix milliseconds. Resuming changes the end, so an old button
    /// cannot resume the run a second time.
    Resume(i64, i64),
    Logs(i64),
}

impl Button {
    pub fn resume(run: &Run) -> Self {
        Self::Resume(run.id, run.ended_at.map_or(0, |end| end.timestamp_millis()))
    }

    pub fn parse(data: &str) -> Option<Self> {
        match data.split(' ').collect::<Vec<_>>()[..] {
            ["resume", id, end] => Some(Self::Resume(id.parse().ok()?, end.parse().ok()?)),
            ["logs", id] => Some(Self::Logs(id.parse().ok()?)),
            _ => None,
        }
    }

    /// The form that goes under a message. [`parse`](Self::parse) reads its data back.
    pub fn inline(self) -> InlineButton {
        match self {
            Self::Resume(id, end) => InlineButton { label: "Resume".to_owned(), data: format!("resume {id} {end}") },
            Self::Logs(id) => InlineButton { label: "Logs".to_owned(), data: format!("logs {id}") },
        }
    }
}

/// The summary of a run, without the footer.
pub fn of(run: &Run) -> Message {
    with_tables_of(run, &run.steps)
}

/// The same, with the report tables of these steps only.
pub fn with_tables_of<'a>(run: &Run, steps: impl IntoIterator<Item = &'a StepRecord>) -> Message {
    let mut message = without_tables(run);
    for step in steps.into_iter().filter(|step| step.status == StepStatus::Ok) {
        add_tables(&mut message, step);
    }
    message
}

fn without_tables(run: &Run) -> Message {
    let subject = subject(run);
    let headline = format!("{subject} · {} · {}", run.detail.values.run_date, text::duration(run.detail.elapsed));
    let severity = match run.status {
        _ if run.detail.lost_data => Severity::Alarm,
        RunStatus::Failed | RunStatus::Interrupted => Severity::Failure,
        RunStatus::Cancelled | RunStatus::Missed => Severity::Warning,
        _ if has_warnings(run) => Severity::Warning,
        _ => Severity::Info,
    };
    let more = Some(format!("etld logs {}", run.id));
    let mut message = Message { subject, more, run_id: Some(run.id), ..Message::new(severity, headline) };
    for warning in &run.detail.warnings {
        message.push(Weight::Failure, Style::Line, warning);
    }
    // A check that passed has nothing to add, and a report's table follows below, so such steps share a line.
    let is_brief =
        |step: &StepRecord| step.status == StepStatus::Ok && step.report.is_brief && step.report.warnings.is_empty();
    for (position, steps) in run.steps.chunk_by(|a, b| is_brief(a) && is_brief(b)).enumerate() {
        let style = if position == 0 { Style::Paragraph } else { Style::Line };
        match steps {
            [step] if !is_brief(step) => add_step(&mut message, step, style),
            _ => message.push(
                Weight::Routine,
                style,
                format!("✅ {}", steps.iter().map(|step| step.name.as_str()).collect::<Vec<_>>().join(", ")),
            ),
        }
    }
    message
}

/// A message of its own for a `report` step that has its own `send_to`.
pub fn of_report(run: &Run, step: &StepRecord) -> Message {
    let subject = format!("📊 {} {}", run.pipeline, step.name);
    let headline = format!("{subject} · {}", run.detail.values.run_date);
    let mut message = Message { subject, run_id: Some(run.id), ..Message::new(Severity::Info, headline) };
    add_tables(&mut message, step);
    message
}

fn add_tables(message: &mut Message, step: &StepRecord) {
    for section in &step.report.sections {
        message.push(Weight::Notable, Style::Paragraph, &section.title);
        message.push(Weight::Notable, Style::Monospace, &section.table);
    }
}

/// Adds what the user can do and expect. `resumes_at_start` is whether the daemon will resume the run itself.
pub fn add_footer(message: &mut Message, run: &Run, schedule: &Schedule, resumes_at_start: bool, now: Timestamp) {
    let late = run.slot().filter(|slot| clock::between(*slot, run.started_at) > LATE);
    let lines = [
        late.map(|slot| format!("Caught up: it was due {}", schedule.readable(slot, now))),
        (run.detail.trigger == Trigger::FirstStart).then(|| "This run was made on first start".to_owned()),
        resumes_at_start.then(|| "It goes on when etld starts again".to_owned()),
        run.status.is_resumable().then(|| format!("To go on: etld resume {}", run.id)),
        schedule.after(now).map(|slot| format!("Next run {}", schedule.readable(slot, now))),
    ];
    message.push_paragraph(Weight::Essential, lines.into_iter().flatten());
}

pub fn mark(run: &Run) -> &'static str {
    match run.status {
        _ if run.detail.lost_data => "🚨",
        RunStatus::Running => "⏳",
        RunStatus::Ok => "✅",
        RunStatus::NoData => "➖",
        RunStatus::Failed => "❌",
        RunStatus::Interrupted | RunStatus::Missed => "⚠️",
        RunStatus::Cancelled => "🛑",
    }
}

fn has_warnings(run: &Run) -> bool {
    run.warnings().next().is_some()
}

/// The first step that ended as the run did, if it ended badly.
pub fn step_at_fault(run: &Run) -> Option<&StepRecord> {
    let wanted = match run.status {
        RunStatus::Failed => StepStatus::Failed,
        RunStatus::Interrupted => StepStatus::Interrupted,
        RunStatus::Cancelled => StepStatus::Cancelled,
        _ => return None,
    };
    run.steps.iter().find(|step| step.status == wanted)
}

fn subject(run: &Run) -> String {
    let what = match run.status {
        RunStatus::Running => "is running",
        RunStatus::Ok => "ok",
        RunStatus::NoData => "had no data",
        RunStatus::Failed => "failed",
        RunStatus::Interrupted => "was interrupted",
        RunStatus::Cancelled => "was cancelled",
        RunStatus::Missed => "was missed",
    };
    let place = step_at_fault(run).map(|step| format!(" at {}", step.name)).unwrap_or_default();
    let only = run.detail.only.as_ref().map(|step| format!(" ({step} only)")).unwrap_or_default();
    let (mark, caveat) = if run.detail.lost_data {
        ("🚨", ", and the database lost data")
    } else if run.status.is_good() && has_warnings(run) {
        ("⚠️", ", with a warning")
    } else {
        (mark(run), "")
    };
    format!("{mark} {}{only} {what}{place}{caveat}", run.pipeline)
}

fn add_step(message: &mut Message, step: &StepRecord, style: Style) {
    let report = &step.report;
    let cause = step.message.as_deref().unwrap_or_default();
    let (cause, rest_of_cause) = cause.split_once('\n').unwrap_or((cause, ""));
    let rows = report.rows.map(|rows| {
        let breakdown = report.breakdown.as_ref().map(|breakdown| format!(" ({breakdown})")).unwrap_or_default();
        format!("{}{breakdown}", text::count(rows, "row"))
    });
    let attempts = (step.attempts > 1).then(|| text::count(step.attempts, "attempt"));
    let (mark, weight, facts) = match step.status {
        StepStatus::Ok => ("✅", Weight::Routine, [rows, Some(text::duration(step.elapsed)), attempts]),
        StepStatus::NoData => ("➖", Weight::Notable, [Some(format!("no data: {cause}")), None, attempts]),
        StepStatus::Failed => ("❌", Weight::Failure, [Some(cause.to_owned()), rows, attempts]),
        StepStatus::Interrupted => ("⚠️", Weight::Failure, [Some(cause.to_owned()), rows, attempts]),
        StepStatus::Cancelled => ("🛑", Weight::Failure, [Some("cancelled".to_owned()), rows, attempts]),
        StepStatus::Skipped => ("⏭", Weight::Routine, [Some("skipped".to_owned()), None, None]),
        StepStatus::Running => ("⏳", Weight::Notable, [Some("running".to_owned()), rows, attempts]),
        StepStatus::Waiting => ("⏳", Weight::Notable, [Some(format!("will try again: {cause}")), None, attempts]),
        StepStatus::Pending => return,
    };
    let failed = weight == Weight::Failure;
    // The step's line weighs as much as the notes and warnings under it, so that it is not cut before them.
    let weight = match report {
        _ if !report.warnings.is_empty() => weight.max(Weight::Warning),
        _ if !report.notes.is_empty() => weight.max(Weight::Notable),
        _ => weight,
    };
    let facts: Vec<String> = facts.into_iter().flatten().collect();
    message.push(weight, style, format!("{mark} {}  {}", step.name, facts.join(" · ")));
    message.push(weight.min(Weight::Evidence), Style::Detail, rest_of_cause);
    message.push(Weight::Notable, Style::Detail, report.notes.join("\n"));
    for warning in &report.warnings {
        message.push(Weight::Warning, Style::Detail, format!("⚠️ {warning}"));
    }
    if failed {
        for section in &report.sections {
            message.push(Weight::Evidence, Style::Monospace, &section.table);
        }
        message.push(Weight::Evidence, Style::Tail, report.tail.join("\n"));
    }
}
