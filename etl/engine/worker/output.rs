//! What a step prints: logged line by line as it comes, with only a bounded end of it kept.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use tokio::io::{AsyncReadExt, Interest};
use tokio::net::unix::pipe;

use crate::base::message::Attachment;
use crate::base::{logging, redact, text};
use crate::db::receipts::Receipt;
use crate::step::{StepEvent, StepReport};

const MAX_LINE_BYTES: usize = 8192;
const MAX_KEPT_BYTES: usize = 64 * 1024;
const MAX_ATTACHMENTS: usize = 10;
const LAST_LINES: usize = 8;

/// What a step has said so far, over all its attempts in this process.
#[derive(Default)]
pub struct StepOutput {
    pub report: StepReport,
    /// Those that the ledger does not hold yet.
    pub attachments: Vec<Attachment>,
    /// That of its latest commit, if the ledger does not know of it yet.
    pub receipt: Option<Receipt>,
    /// The newest lines, up to `MAX_KEPT_BYTES`.
    kept: VecDeque<String>,
    kept_bytes: usize,
    dropped_lines: u64,
    /// The end of what the current attempt printed.
    last_lines: VecDeque<String>,
    private_key: redact::PrivateKeyLines,
    unsaved: bool,
}

impl StepOutput {
    /// Goes on from the output that an earlier process stored.
    pub fn continuing(stored: &str) -> Self {
        let mut output = Self::default();
        stored.lines().for_each(|line| output.keep(line.to_owned()));
        output
    }

    pub fn begin_attempt(&mut self, number: u32) {
        self.report = StepReport::default();
        self.last_lines.clear();
        self.attachments.clear();
        if number > 1 {
            self.keep(format!("— attempt {number} —"));
        }
    }

    pub fn is_unsaved(&self) -> bool {
        self.unsaved
    }

    /// Returns the output as the ledger keeps it, and counts it as saved.
    pub fn save(&mut self) -> String {
        self.unsaved = false;
        let dropped =
            (self.dropped_lines > 0).then(|| format!("… {} left out", text::count(self.dropped_lines, "earlier line")));
        dropped.iter().chain(&self.kept).flat_map(|line| [line, "\n"]).collect()
    }

    pub(super) fn last_lines(&self) -> Vec<String> {
        self.last_lines.iter().cloned().collect()
    }

    /// Logs and keeps an event, or hands it back if it is about how the attempt ended.
    pub(super) fn absorb(&mut self, event: StepEvent) -> Option<StepEvent> {
        self.unsaved = true;
        match &event {
            StepEvent::Note(line) => self.log("INFO", line),
            StepEvent::Warning(line) => self.log("WARN", line),
            StepEvent::Log { level, text } => {
                self.log(level, text);
                return None;
            }
            _ => {}
        }
        match self.report.absorb(event)? {
            StepEvent::Attachment(file) if self.attachments.len() == MAX_ATTACHMENTS => self.absorb(
                StepEvent::Warning(format!("{} is not sent: a step may attach {MAX_ATTACHMENTS} files", file.name)),
            ),
            StepEvent::Attachment(file) => {
                self.attachments.push(Attachment {
                    name: redact::excerpt(&file.name, 200),
                    caption: redact::excerpt(&file.caption, 900),
                    ..file
                });
                None
            }
            StepEvent::Committed(receipt) => {
                self.receipt = Some(receipt);
                None
            }
            other => Some(other),
        }
    }

    fn log(&mut self, level: &str, text: &str) {
        let text = printable(&redact::excerpt(text, 4 * MAX_LINE_BYTES));
        match level {
            "ERROR" => tracing::error!("{text}"),
            "WARN" => tracing::warn!("{text}"),
            "INFO" => tracing::info!("{text}"),
            _ => tracing::debug!("{text}"),
        }
        self.keep(text);
    }

    /// Takes in a printed line of `length` bytes. Of a line that is too long, `start` is only the beginning.
    fn absorb_line(&mut self, start: &[u8], length: usize) {
        let text = String::from_utf8_lossy(start);
        // A count is read before anything is masked, as its digits may happen to spell a secret.
        if text.contains("::rows ")
            && let Some(rows @ StepEvent::Rows(_)) = directive(&printable(&text))
        {
            self.absorb(rows);
            return;
        }
        let limit = if length > MAX_LINE_BYTES { MAX_LINE_BYTES } else { usize::MAX };
        let mut line = printable(&redact::scrub_start(&text, limit));
        if self.private_key.is_secret(&line) {
            line = redact::MASK.to_owned();
        } else if length > MAX_LINE_BYTES {
            line.push_str(&format!("… (cut from {})", text::count(length, "byte")));
        }
        if let Some(event) = directive(&line) {
            self.absorb(event);
        } else if !line.trim().is_empty() {
            tracing::info!("{line}");
            if self.last_lines.len() == LAST_LINES {
                self.last_lines.pop_front();
            }
            self.last_lines.push_back(line.clone());
            self.keep(line);
        }
    }

    fn keep(&mut self, line: String) {
        self.unsaved = true;
        self.kept_bytes += line.len() + 1;
        self.kept.push_back(line);
        while self.kept_bytes > MAX_KEPT_BYTES
            && let Some(oldest) = self.kept.pop_front()
        {
            self.kept_bytes -= oldest.len() + 1;
            self.dropped_lines += 1;
        }
    }
}

/// Reads a `::rows`, `::note` or `::warn` line, by which a script reports with nothing but `echo`.
fn directive(line: &str) -> Option<StepEvent> {
    let (name, value) = line.strip_prefix("::")?.split_once(' ')?;
    match name {
        "rows" => Some(
            value
                .trim()
                .parse()
                .map_or_else(|_| StepEvent::Warning(format!("`{line}` needs a whole number")), StepEvent::Rows),
        ),
        "note" => Some(StepEvent::Note(value.trim().to_owned())),
        "warn" => Some(StepEvent::Warning(value.trim().to_owned())),
        _ => None,
    }
}

/// Without colours, or anything else that a terminal would act on.
fn printable(text: &str) -> String {
    console::strip_ansi_codes(text).replace(|c: char| c.is_control() && c != '\t' && c != '\n', "\u{fffd}")
}

/// Reads until every writer has closed the pipe. A progress bar's `\r` ends a line too.
pub async fn follow(mut pipe: pipe::Receiver, output: &RefCell<StepOutput>) {
    let mut chunk = vec![0; 16 * 1024];
    let mut line = Vec::new();
    // The line's whole length, with the bytes that `line` had no room for.
    let mut length = 0;
    while let Ok(read @ 1..) = pipe.read(&mut chunk).await {
        let mut rest = &chunk[..read];
        while !rest.is_empty() {
            let end = memchr::memchr2(b'\n', b'\r', rest);
            let piece = &rest[..end.unwrap_or(rest.len())];
            let room = MAX_LINE_BYTES + redact::LOOKAHEAD_BYTES - line.len();
            line.extend_from_slice(&piece[..piece.len().min(room)]);
            length += piece.len();
            let Some(end) = end else { break };
            output.borrow_mut().absorb_line(&line, std::mem::take(&mut length));
            line.clear();
            rest = &rest[end + 1..];
        }
        give_way(&pipe).await;
    }
    output.borrow_mut().absorb_line(&line, length);
}

/// Lets other tasks run, and waits for a slow log, so that a step that never stops printing cannot starve the daemon.
/// What a step left in the pipe as it ended is read without a pause, as the time for that is limited.
async fn give_way(pipe: &pipe::Receiver) {
    while pipe.ready(Interest::READABLE).await.is_ok_and(|pipe| !pipe.is_read_closed()) {
        if !logging::is_backed_up() {
            return tokio::task::yield_now().await;
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}
