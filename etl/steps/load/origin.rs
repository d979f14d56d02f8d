//! Where a `load` step's records come from: the key `from`, and those that go with it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use url::Url;

use super::api::Api;
use crate::base::template::{RUN_NAMES, Template};
use crate::base::{SourceLocation, StepError, redact, time};
use crate::config::{self, KeyError, Keys, declare_keys, key_type};
use crate::data::Value;
use crate::db::{self, Dialect, Mode, Statement};
use crate::formats::Format;
use crate::load::{Cursor, Load, LookBack, Position, Recalled};
use crate::sources::{Listing, Query, SourceKind, list_files, read_standard_input};
use crate::step::Context;
use crate::steps::sql;

declare_keys! {
    pub mod key {
        /// A file, a pattern, a URL or another database
        from: String;
        /// Files: how long one must be unchanged before it is read
        settle: Duration = "1s";
        /// A database: the SELECT whose rows are loaded
        query: Option<String>;
        /// Loads only what is new
        cursor: Option<cursor_key::InlineTable>;
    }
}

declare_keys! {
    mod cursor_key {
        /// The column whose highest value is remembered
        column: String;
        /// The value to begin at
        start: CursorStart;
        /// How far back to ask again, for late changes
        look_back: Option<LookBack>;
    }
}

struct CursorStart {
    value: String,
    is_text: bool,
}

key_type!(CursorStart, {"type": ["string", "number"]}, |value| match value {
    serde_json::Value::String(_) | serde_json::Value::Number(_) => Ok(Self { value: config::as_text(value), is_text: value.is_string() }),
    _ => Err(START_FORMS.to_owned()),
});

const START_FORMS: &str =
    "needs the value to begin at: a number, a date like \"2020-01-01\", or an id as the source writes them";

key_type!(LookBack, {"anyOf": [Duration::schema(), u64::schema()]}, |value| match value.as_u64() {
    Some(count) => Ok(Self::Count(count)),
    None => config::parse_duration(value).map(Self::Time),
});

/// Refuses a step with no `from`, which is the first thing to tell of one that lacks several keys.
pub fn check_present(keys: &mut Keys) -> Result<(), KeyError> {
    keys.get(key::from).map(drop)
}

/// Whether `from = "-"` has anything to read: `etld load` has a standard input, and a step has none.
#[derive(Clone, Copy, PartialEq)]
pub enum StandardInput {
    Readable,
    Absent,
}

pub enum Origin {
    Files { pattern: Template, settle: Duration, format: Arc<dyn Format> },
    Pipe(Arc<dyn Format>),
    Api(Box<Api>),
    Query { location: SourceLocation, statement: Statement },
}

impl Origin {
    /// Also gives `load` its kind of source and its cursor.
    pub fn read(keys: &mut Keys, load: &mut Load, stdin: StandardInput) -> Result<Self, KeyError> {
        let from = keys.get(key::from)?;
        let all_names = [&RUN_NAMES[..], &["item", "cursor"]].concat();
        let template = |keys: &Keys, names: &[&str]| {
            Template::parse(&from, names).map_err(|cause| keys.error(key::from.name, cause))
        };
        let outline = template(keys, &all_names)?.render_url(&|_| String::new());
        redact::register_url_passwords(&outline);
        let scheme = outline.split_once(':').map(|(scheme, _)| scheme.to_lowercase()).unwrap_or_default();
        let read_url = |keys: &Keys, names: &[&str]| {
            let url = template(keys, names)?;
            match Url::parse(&url.render_url(&|_| "0".to_owned())) {
                Ok(_) => Ok(url),
                Err(error) => Err(keys.error(key::from.name, format!("is not a valid URL: {error}"))),
            }
        };
        let origin = match scheme.as_str() {
            "http" | "https" => {
                load.cursor = read_cursor(keys, load)?;
                Self::Api(Box::new(Api::read(keys, load, read_url)?))
            }
            scheme if SourceLocation::SCHEMES.contains(&scheme) => {
                load.cursor = read_cursor(keys, load)?;
                let url = template(keys, &[])?.render_url(&|_| String::new());
                let location =
                    SourceLocation::parse(&url, keys.dir()).map_err(|cause| keys.error(key::from.name, cause))?;
                Self::Query { statement: read_query(keys, load, &location)?, location }
            }
            _ if outline.contains("://") => {
                return Err(keys.error(
                    key::from.name,
                    format!("etld cannot read from {scheme}; fetch the file with a `command` step first"),
                ));
            }
            _ if keys.rest().contains_key(key::cursor.name) => {
                return Err(keys.error(
                    key::cursor.name,
                    "is for an API or a query; remove it, as each file's content loads only once anyway",
                ));
            }
            _ if from == "-" && stdin == StandardInput::Readable => Self::Pipe(super::format::read(keys, load)?),
            _ if from == "-" => {
                return Err(keys.error(
                    key::from.name,
                    "a step has no standard input; name a file, or pipe into `etld load -` in a command",
                ));
            }
            _ => Self::Files {
                pattern: template(keys, &RUN_NAMES)?,
                settle: keys.get(key::settle)?,
                format: super::format::read(keys, load)?,
            },
        };
        let gives_only_first_rows = match &origin {
            Self::Query { statement, .. } => statement.has_limit(),
            Self::Api(api) => api.reads_first_page_only(),
            Self::Files { .. } | Self::Pipe(_) => false,
        };
        if let Some(cursor) = &mut load.cursor {
            cursor.overlaps = load.target.mode == Mode::Upsert && !gives_only_first_rows;
            if let Self::Query { statement, .. } = &origin {
                cursor.row_limit = statement.row_limit();
            }
        }
        if let Self::Api(api) = &origin {
            load.item_column = api.item_column.clone();
        }
        load.source_kind = match origin {
            Self::Files { .. } => SourceKind::Files,
            Self::Pipe(_) => SourceKind::Pipe,
            Self::Api(_) => SourceKind::Url,
            Self::Query { .. } => SourceKind::Query,
        };
        Ok(origin)
    }

    /// Finds or downloads the input, before any transaction starts.
    pub async fn list(
        &self,
        dir: &Path,
        load: &Load,
        recalled: &Recalled,
        context: &Context,
    ) -> Result<Listing, StepError> {
        let folder = context.data_dir();
        match self {
            Self::Files { pattern, settle, format } => {
                list_files(dir, &context.render(pattern), *settle, format.clone()).await
            }
            Self::Pipe(format) => read_standard_input(folder, format.clone()),
            Self::Api(api) => api.fetch(context, &|item| recalled.cursor_value(load, item).unwrap_or_default().0).await,
            Self::Query { location, statement } => {
                let value_of = |name: &str| match (name, &load.cursor, recalled.cursor_value(load, "")) {
                    ("cursor", _, Some((value, true))) => Value::Text(value),
                    ("cursor", Some(cursor), Some((value, false)))
                        if cursor.is_start_text
                            && value == cursor.start
                            && let SourceLocation::Database(own) = location =>
                    {
                        Dialect::of(own).untyped(&value)
                    }
                    // MySQL does not read a time that ends in Z.
                    ("cursor", _, Some((value, false)))
                        if matches!(location, SourceLocation::Mysql(_))
                            && let Some(time) = time::parse_iso(&value) =>
                    {
                        Value::Instant(time.and_utc())
                    }
                    ("cursor", _, Some((value, false))) => value.parse().map_or(Value::Text(value), Value::Integer),
                    _ => context.value(name),
                };
                let cursor_column = load.cursor.as_ref().map(|cursor| cursor.column.as_str());
                Query { location, statement, value_of: &value_of, cursor_column }.fetch(folder).await
            }
        }
    }
}

fn read_query(keys: &mut Keys, load: &Load, source: &SourceLocation) -> Result<Statement, KeyError> {
    let names = [&RUN_NAMES[..], if load.cursor.is_some() { &["cursor"] } else { &[] }].concat();
    let mut query = keys.require(key::query)?;
    if matches!(source, SourceLocation::Mysql(_)) {
        query = db::to_standard_sql(&query);
    }
    let script = sql::parse_with(&query, &names).map_err(|cause| keys.error(key::query.name, cause))?;
    match <[Statement; 1]>::try_from(script.0) {
        Ok([statement]) => Ok(statement),
        Err(_) => Err(keys.error(key::query.name, "needs exactly one statement, such as SELECT * FROM orders")),
    }
}

fn read_cursor(keys: &mut Keys, load: &Load) -> Result<Option<Cursor>, KeyError> {
    let cursor = keys.get_table(key::cursor, |keys| {
        let column = load.header_of(&keys.get(cursor_key::column)?).to_owned();
        let CursorStart { value: start, is_text: is_start_text } = keys.get(cursor_key::start)?;
        let date_order = load.options.date_order;
        // With no letter in it, text that is neither a number nor a time is a date with a slip.
        if matches!(Position::parse(&start, date_order), Position::Text(_))
            && !start.is_empty()
            && !start.contains(char::is_alphabetic)
        {
            return Err(keys.error(cursor_key::start.name, START_FORMS));
        }
        let look_back = keys.get(cursor_key::look_back)?;
        let cursor = Cursor { column, start, is_start_text, look_back, overlaps: false, row_limit: None, date_order };
        match look_back {
            Some(_) if load.target.mode != Mode::Upsert => Err(keys.error(
                cursor_key::look_back.name,
                "reads rows again, which would double them; set a `key` to upsert by",
            )),
            Some(_) if cursor.look_back_from(&cursor.start).is_none() => Err(keys.error(
                cursor_key::look_back.name,
                "must fit `start`: a time like \"3d\" for dates, a count for numbers",
            )),
            _ => Ok(cursor),
        }
    })?;
    if cursor.is_some() && load.target.mode == Mode::Replace {
        return Err(
            keys.error(key::cursor.name, "with mode = \"replace\" would drop every earlier row; remove one of them")
        );
    }
    Ok(cursor)
}
