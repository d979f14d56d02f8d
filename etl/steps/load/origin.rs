//! Where a `load` step's records come from: the key `from`, and those that go with it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::api::Api;
use crate::base::template::{RUN_NAMES, Template};
use crate::base::{Location, StepError, redact};
use crate::config::{KeyError, Keys};
use crate::db::write::Mode;
use crate::db::{Database, Script};
use crate::formats::Format;
use crate::load::Load;
use crate::sources::{Cursor, Cursors, Files, LookBack, OnChange, Position, Query, Source, read_standard_input};
use crate::step::Context;

const DEFAULT_SETTLE: Duration = Duration::from_secs(1);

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
    /// `has_pipe` says whether there is a standard input to read.
    pub fn read(keys: &mut Keys, load: &Load, has_pipe: bool) -> Result<Self, KeyError> {
        let from: String = keys.required("from")?;
        let all_names = [&RUN_NAMES[..], &["item", "cursor"]].concat();
        let outline = Template::parse(&from, &all_names)
            .map_err(|cause| keys.error("from", cause))?
            .render_url(&|_| String::new());
        redact::register_url_passwords(&outline);
        let scheme = outline.split_once(':').map(|(scheme, _)| scheme.to_lowercase()).unwrap_or_default();
        let on_change = if keys.raw("mode").is_some() { OnChange::Snapshot } else { OnChange::Grown };
        let mut cursor = None;
        let kind = match scheme.as_str() {
            "http" | "https" => {
                cursor = read_cursor(keys, load)?;
                Kind::Api(Box::new(Api::read(keys, cursor.is_some())?))
            }
            "sqlite" | "postgres" | "postgresql" => {
                cursor = read_cursor(keys, load)?;
                let location = Location::parse(&keys.setting("from")?.unwrap_or_default(), keys.dir());
                let names = [&RUN_NAMES[..], if cursor.is_some() { &["cursor"] } else { &[] }].concat();
                let script = Script::parse(&keys.required::<String>("query")?, &names)
                    .map_err(|cause| keys.error("query", cause))?;
                if script.0.len() != 1 {
                    return Err(keys.error("query", "needs exactly one statement, such as SELECT * FROM orders"));
                }
                Kind::Query { location: location.map_err(|cause| keys.error("from", cause))?, script }
            }
            _ if outline.contains("://") => {
                return Err(keys.error(
                    "from",
                    format!("etld cannot read from {scheme}; fetch the file with a `command` step first"),
                ));
            }
            _ if keys.rest().contains_key("cursor") => {
                return Err(keys.error(
                    "cursor",
                    "is for an API or a query; remove it, as each file's content loads only once anyway",
                ));
            }
            _ if from == "-" && has_pipe => Kind::Pipe(super::format::read(keys)?),
            _ if from == "-" => {
                return Err(keys.error(
                    "from",
                    "a step has no standard input; name a file, or pipe into `etld load -` in a command",
                ));
            }
            _ => Kind::Files {
                pattern: keys.required("from")?,
                settle: keys.duration("settle")?.unwrap_or(DEFAULT_SETTLE),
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
            Some(cursor) => Some(Cursors::read(database, &load.target, &context.receipt().part, cursor).await?),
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
    let cursor = keys.table("cursor", |keys| {
        let column: String = keys.required("column")?;
        let column = load.rename.iter().find(|(_, new)| *new == column).map_or(column, |(old, _)| old.clone());
        let start: serde_json::Value = keys.required("start")?;
        let start = crate::config::as_text(&start);
        if Position::parse(&start).is_none() {
            return Err(keys.error("start", "needs the value to begin at: a number, or a date like \"2020-01-01\""));
        }
        let look_back = match keys.raw("look_back").and_then(serde_json::Value::as_u64) {
            Some(count) => Some(LookBack::Count(count)),
            None => keys.duration("look_back")?.map(LookBack::Time),
        };
        match look_back {
            Some(_) if load.target.mode != Mode::Upsert => {
                Err(keys.error("look_back", "reads rows again, which would double them; set a `key` to upsert by"))
            }
            Some(look_back) if look_back.apply(&start).is_none() => {
                Err(keys.error("look_back", "must fit `start`: a time like \"3d\" for dates, a count for numbers"))
            }
            _ => Ok(Cursor { column, start, look_back }),
        }
    })?;
    if cursor.is_some() && load.target.mode == Mode::Replace {
        return Err(keys.error("cursor", "with mode = \"replace\" would drop every earlier row; remove one of them"));
    }
    Ok(cursor)
}
