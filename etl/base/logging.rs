//! One scrubbed line per event, on stderr and in the optional log file, and the panic hook.
//!
//! `ETLD_LOG` chooses the events; see [`LogFilter`]. A failed write is ignored, as a closed console
//! must not end the process.

use std::fmt::Write as _;
use std::io::Write;
use std::path::Path;
use std::sync::{Mutex, OnceLock, PoisonError};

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

use super::{clock, redact};

const FILE_BYTES: usize = 5_000_000;
const FILE_BACKUPS: usize = 3;

static FILE: Mutex<Option<FileRotate<AppendCount>>> = Mutex::new(None);

static BAR: OnceLock<ProgressBar> = OnceLock::new();

type Fields = Map<String, Value>;

/// Logs to stderr as `ETLD_LOG` and `ETLD_LOG_FORMAT` say.
pub fn init() {
    let format = std::env::var("ETLD_LOG_FORMAT").unwrap_or_default().to_lowercase();
    let json = format == "json";
    install(move |level, fields| {
        let line = if json { json_line(level, fields) } else { text_line(level, fields) };
        let write = || drop(std::io::stderr().write_all(line.as_bytes()));
        BAR.get().map_or_else(write, |bar| bar.suspend(write));
        if let Some(file) = FILE.lock().unwrap_or_else(PoisonError::into_inner).as_mut() {
            let _ = file.write_all(line.as_bytes());
        }
    });
    if !matches!(format.as_str(), "" | "text" | "json") {
        tracing::warn!("ETLD_LOG_FORMAT={format} is ignored; use text or json");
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
    if let Some(path) = path {
        // If the folder or the file cannot be made, `FileRotate` panics or drops the lines. So try both first.
        std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        std::fs::File::options().create(true).append(true).open(path)?;
    }
    let limit = ContentLimit::BytesSurpassed(FILE_BYTES);
    let file = path.map(|path| FileRotate::new(path, AppendCount::new(FILE_BACKUPS), limit, Compression::None, None));
    *FILE.lock().unwrap_or_else(PoisonError::into_inner) = file;
    Ok(())
}

/// Logs each panic with its place and backtrace, then tells `observe` about it in a line.
pub fn hook_panics(observe: impl Fn(String) + Send + Sync + 'static) {
    std::panic::set_hook(Box::new(move |panic| {
        let place = panic.location().map_or("an unknown place".to_owned(), ToString::to_string);
        let cause = format!("panicked at {place}: {}", panic.payload_as_str().unwrap_or("no message"));
        tracing::error!("{cause}\nbacktrace:\n{}", std::backtrace::Backtrace::force_capture());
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
