//! `sql`: runs a script as one transaction. `check` and `report` read their SQL the same way.

use std::path::PathBuf;

use crate::base::StepError;
use crate::base::template::{self, RUN_NAMES};
use crate::config::{self, KeyError, Keys};
use crate::data::Value;
use crate::db::{Database, QueryResult, Script, Statement};
use crate::step::{Context, Step};

/// The user's SQL, from the key `sql` or `file`.
pub struct Sql {
    script: Script,
    file: Option<PathBuf>,
}

impl Sql {
    pub fn optional(keys: &mut Keys) -> Result<Option<Self>, KeyError> {
        let (key, text, file) = match (keys.optional::<String>("sql")?, keys.optional::<PathBuf>("file")?) {
            (None, None) => return Ok(None),
            (Some(_), Some(_)) => return Err(keys.error("file", "cannot stand beside `sql`; keep one")),
            (Some(text), None) => ("sql", text, None),
            (None, Some(file)) => {
                let text = config::read_text(&keys.dir().join(&file));
                (
                    "file",
                    text.map_err(|error| {
                        keys.error(
                            "file",
                            format!("cannot read {}: {error}; paths start at the config's folder", file.display()),
                        )
                    })?,
                    Some(file),
                )
            }
        };
        let prefix = file.as_ref().map(|file| format!("{}, ", file.display())).unwrap_or_default();
        let script = parse(&text).map_err(|cause| keys.error(key, format!("{prefix}{cause}")))?;
        Ok(Some(Self { script, file }))
    }

    pub fn required(keys: &mut Keys) -> Result<Self, KeyError> {
        Self::optional(keys)?.ok_or_else(|| keys.missing("sql"))
    }

    /// The same, for a kind that shows the rows of one query.
    pub fn single(self, keys: &Keys) -> Result<Self, KeyError> {
        match self.script.0.len() {
            1 => Ok(self),
            count => Err(keys.error(
                if self.file.is_some() { "file" } else { "sql" },
                format!("has {count} statements; give each its own step"),
            )),
        }
    }

    /// Runs the query where it can change nothing. Keeps the first `limit` rows, and shows `each` them all.
    pub async fn read(
        &self,
        context: &Context,
        limit: usize,
        each: impl FnMut(&[String], &[Value]) + Send,
    ) -> Result<QueryResult, StepError> {
        let mut database = context.database().await?;
        database.refuse_quoted_strings().await?;
        database.begin_read_only().await?;
        self.run(&self.script.0[0], &mut database, context, limit, each).await
    }

    async fn run(
        &self,
        statement: &Statement,
        database: &mut Database,
        context: &Context,
        limit: usize,
        each: impl FnMut(&[String], &[Value]) + Send,
    ) -> Result<QueryResult, StepError> {
        let rows = database.run(statement, &|name| context.value(name), limit, each).await;
        Ok(rows.map_err(|error| match &self.file {
            Some(file) => error.during(format_args!("{}:{}", file.display(), statement.line)),
            None if self.script.0.len() > 1 => error.during(format_args!("line {}", statement.line)),
            None => error,
        })?)
    }
}

fn parse(text: &str) -> Result<Script, String> {
    if let Some(name) = template::first_known_placeholder(text) {
        let advice = if RUN_NAMES.contains(&name) {
            format!("write :{name}, without quotes")
        } else {
            "load the value into a table".into()
        };
        return Err(format!("{{{{ {name} }}}} is not filled in inside SQL; {advice}"));
    }
    let mut script = Script::parse(text, &RUN_NAMES)?;
    // A script that wraps itself in a transaction asks for what it gets anyway.
    if let [first, .., last] = script.0.as_slice()
        && matches!((first.verb(), last.verb()), ("begin" | "start", "commit" | "end"))
    {
        script.0.pop();
        script.0.remove(0);
    }
    match script.0.iter().find(|statement| statement.controls_transaction()) {
        Some(statement) => Err(format!(
            "line {}: a step is one transaction; remove {}, or make two steps",
            statement.line,
            statement.verb().to_uppercase()
        )),
        None if script.0.is_empty() => Err("holds no statement; write one".to_owned()),
        None => Ok(script),
    }
}

pub fn build(keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
    Ok(Box::new(Sql::required(keys)?))
}

#[async_trait::async_trait]
impl Step for Sql {
    async fn run(&self, context: &Context) -> Result<(), StepError> {
        let mut database = context.database().await?;
        // Neither database can do this inside a transaction, and a repeat does no harm.
        if let [only] = self.script.0.as_slice()
            && only.verb() == "vacuum"
        {
            return Sql::run(self, only, &mut database, context, 0, |_, _| {}).await.map(drop);
        }
        let changed = match context.receipt().begin::<u64>(&mut database).await? {
            Some(changed) => {
                tracing::info!("an earlier attempt committed this; nothing is run again");
                changed
            }
            None => {
                let mut changed = 0;
                for statement in &self.script.0 {
                    changed += Sql::run(self, statement, &mut database, context, 0, |_, _| {}).await?.changed;
                }
                context.receipt().commit(&mut database, &changed).await?;
                changed
            }
        };
        if self.script.0.iter().any(Statement::changes_rows) {
            context.set_rows(changed);
        }
        database.close().await;
        Ok(())
    }

    fn default_retries(&self) -> u32 {
        super::SAFE_RETRIES
    }
}
