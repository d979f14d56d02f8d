//! One scrubbed line per event, on stderr and in the optional log file, and the panic hook.
//!
//! `ETLD_LOG` chooses the events; see [`LogFilter`]. A failed write is ignored, as a closed console
//! must not end the process. The supervisor and what it runs write through a [`LogQueue`], so that a
//! console that is not read does not stop them either.

use std::fmt::Write as _;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use file_rotate::compression::Compression;
use file_rotate::suffix::AppendCount;
use file_rotate::{ContentLimit, FileRotate};
use indicatif::ProgressBar;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber, span};
use tracing_subscriber::filter::{LevelFilter, Targets, filter_fn};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use super::log_queue::LogQueue;
use super::{clock, redact, text};

const FILE_BYTES: usize = 5_000_000;
const FILE_BACKUPS: usize = 3;

static CONSOLE: OnceLock<LogQueue> = OnceLock::new();

static FILE: Mutex<Option<LogQueue>> = Mutex::new(None);

static IS_JSON: OnceLock<bool> = OnceLock::new();

static BAR: OnceLock<ProgressBar> = OnceLock::new();

type Fields = Map<String, Value>;

/// Logs to stderr as `ETLD_LOG` and `ETLD_LOG_FORMAT` say.
pub fn init() {
    let format = std::env::var("ETLD_LOG_FORMAT").unwrap_or_default().to_lowercase();
    let _ = IS_JSON.set(format == "json");
    install(|level, fields| {
        let line = line(level, fields);
        to_console(&line);
        if let Some(file) = &*file_queue() {
            file.push(&line);
        }
    });
    if !matches!(format.as_str(), "" | "text" | "json") {
        tracing::warn!("ETLD_LOG_FORMAT={format} is ignored; use text or json");
    }
}

/// From here on a thread writes to the console. Call [`flush`] before the process exits.
pub fn write_in_background() {
    match LogQueue::start(write_console, gap_line) {
        Ok(queue) => _ = CONSOLE.set(queue),
        Err(error) => tracing::warn!("a log that is not read will hold etld up, as no thread could start: {error}"),
    }
}

/// Writes whole lines to stderr, after all that was logged before.
pub fn to_console(lines: &str) {
    CONSOLE.get().map_or_else(|| write_console(lines), |queue| queue.push(lines));
}

/// Waits until what has been logged is written, except where it is stuck.
pub fn flush() {
    CONSOLE.get().into_iter().chain(&*file_queue()).for_each(LogQueue::flush);
}

/// Whether the console or the file is slow and behind. Whoever logs in bulk should then wait.
pub fn is_backed_up() -> bool {
    CONSOLE.get().into_iter().chain(&*file_queue()).any(LogQueue::is_backed_up)
}

fn write_console(lines: &str) {
    let write = || {
        let mut rest = lines.as_bytes();
        while !rest.is_empty() {
            match std::io::stderr().write(rest) {
                Ok(written @ 1..) => rest = &rest[written..],
                // Another program that shares the console may have made it non-blocking.
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    std::thread::sleep(Duration::from_millis(5));
                }
                _ => return,
            }
        }
    };
    match BAR.get() {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Hands each event's text to `forward`, for a process whose parent does the logging.
pub fn init_forwarding(forward: impl Fn(Level, String) + Send + Sync + 'static) {
    install(move |level, fields| forward(level, message_of(fields)));
}

/// Has log lines printed above this progress bar, and not through it.
pub fn keep_below(bar: &ProgressBar) {
    let _ = BAR.set(bar.clone());
}

/// The progress bar, if one is on a terminal.
pub fn visible_bar() -> Option<&'static ProgressBar> {
    BAR.get().filter(|bar| !bar.is_hidden())
}

/// Also logs to `path` from here on, or stops doing so.
pub fn set_file(path: Option<&Path>) -> std::io::Result<()> {
    let start = |path: &Path| {
        let path = path.to_owned();
        let mut file = None;
        // Opening can hang as a write can, so it is left to the queue's thread too.
        let write = move |lines: &str| {
            if let Some(file) = file.get_or_insert_with(|| open_file(&path)) {
                let _ = file.write_all(lines.as_bytes());
            }
        };
        LogQueue::start(write, gap_line)
    };
    *file_queue() = path.map(start).transpose()?;
    Ok(())
}

/// Says on the console why, if the file cannot be opened.
fn open_file(path: &Path) -> Option<FileRotate<AppendCount>> {
    // If the folder or the file cannot be made, `FileRotate` panics or drops the lines. So try both first.
    let tried = std::fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| std::fs::File::options().create(true).append(true).open(path));
    if let Err(error) = &tried {
        to_console(&own_line(Level::ERROR, format!("log_file cannot be written: {error}")));
        return None;
    }
    let limit = ContentLimit::BytesSurpassed(FILE_BYTES);
    Some(FileRotate::new(path, AppendCount::new(FILE_BACKUPS), limit, Compression::None, None))
}

fn file_queue() -> MutexGuard<'static, Option<LogQueue>> {
    FILE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Logs each panic with its place and backtrace, then tells `observe` about it in a line.
pub fn hook_panics(observe: impl Fn(String) + Send + Sync + 'static) {
    std::panic::set_hook(Box::new(move |panic| {
        let place = panic.location().map_or("an unknown place".to_owned(), ToString::to_string);
        let cause = format!("panicked at {place}: {}", panic.payload_as_str().unwrap_or("no message"));
        tracing::error!("{cause}\nbacktrace:\n{}", std::backtrace::Backtrace::force_capture());
        // The panic may be about to end the process.
        flush();
        observe(cause);
    }));
}

fn install(emit: impl Fn(Level, Fields) + Send + Sync + 'static) {
    let setting = std::env::var("ETLD_LOG").unwrap_or_default();
    let asked = if setting.is_empty() { Ok(Targets::new()) } else { setting.parse() };
    let filter = LogFilter::new(asked.as_ref().unwrap_or(&Targets::new()));
    let most_verbose = filter.most_verbose();
    let filter = filter_fn(move |site| filter.enables(site.target(), *site.level())).with_max_level_hint(most_verbose);
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(filter).with(LogLayer(emit)));
    if let Err(error) = asked {
        tracing::warn!("ETLD_LOG is ignored: {error}");
    }
}

/// The directives of `ETLD_LOG`. `etld::NAME` selects the module NAME wherever it lies in the tree,
/// so `etld::outbox` and `etld::notify::outbox` are the same. Other targets are prefixes, as usual.
struct LogFilter(Targets);

impl LogFilter {
    fn new(asked: &Targets) -> Self {
        let defaults = Targets::new()
            .with_default(asked.default_level().unwrap_or(LevelFilter::INFO))
            .with_target("sqlx", Level::ERROR);
        Self(defaults.with_targets(asked.clone()))
    }

    fn most_verbose(&self) -> LevelFilter {
        self.0.iter().map(|(_, level)| level).chain(self.0.default_level()).max().unwrap_or(LevelFilter::INFO)
    }

    fn enables(&self, target: &str, level: Level) -> bool {
        let matching = self.0.iter().filter_map(|(directive, limit)| Some((specificity(directive, target)?, limit)));
        match matching.max_by_key(|(specificity, _)| *specificity) {
            Some((_, limit)) => level <= limit,
            None => self.0.would_enable(target, &level),
        }
    }
}

/// If `directive` names a module on the path `target`: how deep that module is, and then how much
/// of its path the directive spells out. The greater pair is the more specific.
fn specificity(directive: &str, target: &str) -> Option<(usize, usize)> {
    let wanted: Vec<&str> = directive.strip_prefix("etld::")?.split("::").collect();
    let path: Vec<&str> = target.strip_prefix("etld::")?.split("::").collect();
    let start = path.windows(wanted.len()).rposition(|modules| modules == wanted)?;
    Some((start + wanted.len(), wanted.len()))
}

/// Gathers the fields of an event and of the spans around it.
struct LogLayer<F>(F);

impl<S, F> Layer<S> for LogLayer<F>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    F: Fn(Level, Fields) + 'static,
{
    fn on_new_span(&self, attributes: &span::Attributes<'_>, id: &span::Id, context: Context<'_, S>) {
        let mut fields = ScrubbedFields::default();
        attributes.record(&mut fields);
        if let Some(span) = context.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let mut fields = ScrubbedFields::default();
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            fields.0.extend(span.extensions().get::<ScrubbedFields>().into_iter().flat_map(|own| own.0.clone()));
        }
        event.record(&mut fields);
        (self.0)(*event.metadata().level(), fields.0);
    }
}

#[derive(Default)]
struct ScrubbedFields(Fields);

impl Visit for ScrubbedFields {
    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.insert(field.name().to_owned(), value.into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().to_owned(), redact::scrub(value).into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

fn timestamp() -> String {
    clock::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true)
}

fn line(level: Level, fields: Fields) -> String {
    if IS_JSON.get() == Some(&true) { json_line(level, fields) } else { text_line(level, fields) }
}

/// A line about the log itself, which is no event.
fn own_line(level: Level, message: String) -> String {
    line(level, Fields::from_iter([("message".into(), message.into())]))
}

fn gap_line(dropped: u64) -> String {
    own_line(Level::WARN, format!("dropped {} here, as this log was not being read", text::count(dropped, "line")))
}

fn json_line(level: Level, fields: Fields) -> String {
    let mut line = Fields::from_iter([("time".into(), timestamp().into()), ("level".into(), level.as_str().into())]);
    line.extend(fields);
    format!("{}\n", Value::Object(line))
}

/// `2027-01-02T00:05:00.012Z  INFO [daily #212 fetch] text`, with further lines indented.
fn text_line(level: Level, mut fields: Fields) -> String {
    let tags = [("pipeline", ""), ("run", "#"), ("step", "")];
    let tags: Vec<String> =
        tags.iter().filter_map(|(name, sign)| Some(format!("{sign}{}", plain(fields.shift_remove(*name)?)))).collect();
    let tags = if tags.is_empty() { String::new() } else { format!("[{}] ", tags.join(" ")) };
    format!("{} {level:>5} {tags}{}\n", timestamp(), message_of(fields).trim_end().replace('\n', "\n    "))
}

fn message_of(mut fields: Fields) -> String {
    let mut text = fields.shift_remove("message").map(plain).unwrap_or_default();
    for (name, value) in fields {
        let _ = write!(text, " {name}={}", plain(value));
    }
    text
}

fn plain(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directive_selects_its_module_wherever_it_lies_and_the_most_specific_wins() {
        let sender = "etld::notify::outbox::sender";
        let cases = [
            ("warn,etld::outbox=debug", sender, Level::DEBUG),
            ("warn,etld::outbox::sender=debug", sender, Level::DEBUG),
            ("warn,etld::notify::outbox=debug", sender, Level::DEBUG),
            ("warn,etld=debug", sender, Level::DEBUG),
            ("warn,etld::outbox=debug", "etld::engine::daemon", Level::WARN),
            ("warn,etld::box=debug", sender, Level::WARN),
            ("warn,etld::outbox=debug", "other::outbox", Level::WARN),
            ("etld=trace,etld::outbox=error", sender, Level::ERROR),
            ("etld::sender=error,etld::notify::outbox=debug", sender, Level::ERROR),
            ("etld::notify::outbox=debug,etld::outbox=error", sender, Level::DEBUG),
            ("etld::outbox=debug", "etld::engine", Level::INFO),
            ("debug", "sqlx::query", Level::ERROR),
            ("sqlx=debug", "sqlx::query", Level::DEBUG),
        ];
        for (setting, target, expected) in cases {
            let filter = LogFilter::new(&setting.parse().unwrap());
            let levels = [Level::TRACE, Level::DEBUG, Level::INFO, Level::WARN, Level::ERROR];
            let most_verbose = levels.into_iter().find(|level| filter.enables(target, *level));
            assert_eq!(most_verbose, Some(expected), "{target} with {setting}");
            assert!(expected <= filter.most_verbose(), "{setting}");
        }
    }
}
