//! What a step says while it runs. It is sent piece by piece, so a step that dies still shows
//! what it had done.

use serde::{Deserialize, Serialize};

use crate::base::message::Attachment;
use crate::base::{StepError, redact};
use crate::db::receipts::Receipt;

const MAX_LINES: usize = 40;
const MAX_LINE_BYTES: usize = 1000;
const MAX_SECTIONS: usize = 10;
const MAX_SECTION_BYTES: usize = 12_000;

pub type StepResult = Result<(), StepError>;

/// One line on the pipe from a worker.
#[derive(Debug, Serialize, Deserialize)]
pub enum StepEvent {
    Rows(u64),
    Breakdown(String),
    Note(String),
    Warning(String),
    Table(ReportTable),
    Attachment(Attachment),
    Brief,
    /// The database holds this receipt.
    Committed(Receipt),
    Log {
        level: String,
        text: String,
    },
    Panic(String),
    Ended(StepResult),
}

/// A table in the summary.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReportTable {
    pub title: String,
    pub table: String,
}

/// The bounded, scrubbed sum of an attempt's events.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepReport {
    pub rows: Option<u64>,
    pub breakdown: Option<String>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    pub sections: Vec<ReportTable>,
    pub is_brief: bool,
    /// The last lines of output, kept when the attempt fails.
    pub tail: Vec<String>,
}

impl StepReport {
    /// Takes in an event that is meant for the summary, and hands any other back.
    pub fn absorb(&mut self, event: StepEvent) -> Option<StepEvent> {
        match event {
            StepEvent::Rows(rows) => self.rows = Some(rows),
            StepEvent::Breakdown(text) => self.breakdown = Some(redact::excerpt(&text, MAX_LINE_BYTES)),
            StepEvent::Brief => self.is_brief = true,
            StepEvent::Note(line) => push_line(&mut self.notes, &line),
            StepEvent::Warning(line) => push_line(&mut self.warnings, &line),
            StepEvent::Table(ReportTable { title, table }) if self.sections.len() < MAX_SECTIONS => {
                let mut table = redact::scrub_data(&table).into_owned();
                if table.len() > MAX_SECTION_BYTES {
                    table.replace_range(table.floor_char_boundary(MAX_SECTION_BYTES).., "…");
                }
                self.sections.push(ReportTable { title: redact::excerpt(&title, MAX_LINE_BYTES), table });
            }
            StepEvent::Table(_) => {}
            other => return Some(other),
        }
        None
    }
}

fn push_line(lines: &mut Vec<String>, line: &str) {
    match lines.len() {
        ..MAX_LINES => lines.push(redact::excerpt(line, MAX_LINE_BYTES)),
        MAX_LINES => lines.push("… and more, in the log".to_owned()),
        _ => {}
    }
}
