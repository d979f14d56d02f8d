//! Where a `load` step's records come from: the key `from`, and those that go with it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use url::Url;

use super::api::Api;
use crate::base::template::{RUN_NAMES, Template};
use crate::base::{Location, StepError, redact};
use crate::config::{self, KeyError, Keys, declare_keys, key_type};
use crate::db::write::Mode;
use crate::db::{Database, Script};
use crate::formats::Format;
use crate::load::Load;
use crate::sources::{Cursor, Cursors, Files, LookBack, OnChange, Position, Query, Source, read_standard_input};
use crate::step::Context;

declare_keys! {
    pub mod key {
        /// A file, a pattern, a URL or another database
        from: String;
        /// Files: how long one must be unchanged before it is read
        settle: Duration = "1s";
        /// A database: the SELECT whose rows are loaded
        query: Option<String>;
        /// Loads only what is new
        cursor: Option<cursor_key::Table>;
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

struct CursorStart(String);

key_type!(CursorStart, {"type": ["string", "number"]}, |value| match config::as_text(value) {
    start if Position::parse(&start).is_some() => Ok(Self(start)),
    _ => Err("needs the value to begin at: a number, or a date like \"2020-01-01\"".to_owned()),
});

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

pub struct Origin {
    kind: Kind,
    cursor: Option<Cursor>,
    on_change: OnChange,
}

enum Kind {
    Files { pattern: Template, settle: Duration, format: Arc<dyn Format> },
    Pipe(Arc<dyn Format>),
    Api(Box<Api>),
    Query { location: Location, script: Script },
}

impl Origin {
    pub fn read(keys: &mut Keys, load: &Load, on_change: OnChange, stdin: StandardInput) -> Result<Self, KeyError> {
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
        let mut cursor = None;
        let kind = match scheme.as_str() {
            "http" | "https" => {
                cursor = read_cursor(keys, load)?;
                Kind::Api(Box::new(Api::read(keys, cursor.is_some(), read_url)?))
            }
            "sqlite" | "postgres" | "postgresql" => {
                cursor = read_cursor(keys, load)?;
                let url = template(keys, &[])?.render_url(&|_| String::new());
                let location = Location::parse(&url, keys.dir());
                let names = [&RUN_NAMES[..], if cursor.is_some() { &["cursor"] } else { &[] }].concat();
                let script = Script::parse(&keys.require(key::query)?, &names)
                    .map_err(|cause| keys.error(key::query.name, cause))?;
                if script.0.len() != 1 {
                    return Err(
                        keys.error(key::query.name, "needs exactly one statement, such as SELECT * FROM orders")
                    );
                }
                Kind::Query { location: location.map_err(|cause| keys.error(key::from.name, cause))?, script }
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
            _ if from == "-" && stdin == StandardInput::Readable => Kind::Pipe(super::format::read(keys)?),
            _ if from == "-" => {
                return Err(keys.error(
                    key::from.name,
                    "a step has no standard input; name a file, or pipe into `etld load -` in a command",
                ));
            }
            _ => Kind::Files {
                pattern: template(keys, &RUN_NAMES)?,
                settle: keys.get(key::settle)?,
                format: super::format::read(keys)?,
            },
        };
        Ok(Self { kind, cursor, on_change })
    }

    /// Finds or downloads the input, before any transaction starts.
    pub async fn gather(
        &self,
        dir: &Path,
        load: &Load,
        context: &Context,
        database: &mut Database,
    ) -> Result<Box<dyn Source>, StepError> {
        let cursors = match &self.cursor {
            Some(cursor) => Some(Cursors::read(database, &load.target, context.step_name(), cursor).await?),
            None => None,
        };
        let folder = context.data_dir();
        Ok(match &self.kind {
            Kind::Files { pattern, settle, format } => {
                let files = Files::gather(dir, &context.render(pattern), *settle, format.clone()).await?;
                files.waiting.iter().for_each(|name| context.note(format!("{name} is still being written, and waits")));
                Box::new(files)
            }
            Kind::Pipe(format) => Box::new(read_standard_input(folder, format.clone(), self.on_change)?),
            Kind::Api(api) => Box::new(api.fetch(context, cursors, self.on_change).await?),
            Kind::Query { location, script } => {
                let query = Query {
                    location: location.clone(),
                    statement: &script.0[0],
                    value_of: &|name| context.value(name),
                };
                Box::new(query.fetch(folder, cursors, self.on_change).await?)
            }
        })
    }
}

fn read_cursor(keys: &mut Keys, load: &Load) -> Result<Option<Cursor>, KeyError> {
    let cursor = keys.get_table(key::cursor, |keys| {
        let column = keys.get(cursor_key::column)?;
        let column = load.rename.iter().find(|(_, new)| *new == column).map_or(column, |(old, _)| old.clone());
        let start = keys.get(cursor_key::start)?.0;
        let look_back = keys.get(cursor_key::look_back)?;
        match look_back {
            Some(_) if load.target.mode != Mode::Upsert => Err(keys.error(
                cursor_key::look_back.name,
                "reads rows again, which would double them; set a `key` to upsert by",
            )),
            Some(look_back) if look_back.apply(&start).is_none() => Err(keys.error(
                cursor_key::look_back.name,
                "must fit `start`: a time like \"3d\" for dates, a count for numbers",
            )),
            _ => Ok(Cursor { column, start, look_back }),
        }
    })?;
    if cursor.is_some() && load.target.mode == Mode::Replace {
        return Err(
            keys.error(key::cursor.name, "with mode = \"replace\" would drop every earlier row; remove one of them")
        );
    }
    Ok(cursor)
}
