//! `sql`: runs a script as one transaction. `check` and `report` read their SQL the same way.

use std::path::{Path, PathBuf};

use crate::base::StepError;
use crate::base::template::{self, RUN_NAMES};
use crate::config::{self, KeyError, Keys, declare_keys};
use crate::data::{TableName, Value};
use crate::db::{Database, DatabaseError, QueryResult, Script, Statement};
use crate::step::{Context, Step, StepKind};

pub const KIND: StepKind = StepKind { name: "sql", build, keys: &[key::ALL] };

const ONLY_READS: &str = "only selects rows, which a `sql` step throws away; to send them use kind = \"report\", \
                          to test them kind = \"check\", and to keep them CREATE TABLE … AS SELECT";

declare_keys! {
    pub(super) mod key {
        /// SQL, which may use :run_date and the like
        sql: Option<String>;
        /// A file with the SQL
        file: Option<PathBuf>;
    }
}

/// The user's SQL, from the key `sql` or `file`.
pub struct Sql {
    script: Script,
    file: Option<PathBuf>,
}

impl Sql {
    pub fn optional(keys: &mut Keys) -> Result<Option<Self>, KeyError> {
        match (keys.get(key::sql)?, keys.get(key::file)?) {
            (None, None) => Ok(None),
            (Some(_), Some(_)) => Err(keys.error(key::file.name, "cannot stand beside `sql`; keep one")),
            (Some(text), None) => {
                let script = parse(&text).map_err(|cause| keys.error(key::sql.name, cause))?;
                Ok(Some(Self { script, file: None }))
            }
            (None, Some(file)) => {
                let script = read_file(keys.dir(), &file).map_err(|cause| keys.error(key::file.name, cause))?;
                Ok(Some(Self { script, file: Some(file) }))
            }
        }
    }

    pub fn required(keys: &mut Keys) -> Result<Self, KeyError> {
        Self::optional(keys)?.ok_or_else(|| keys.missing(key::sql.name))
    }

    /// Refuses a script of several statements, for a kind that shows the rows of one query.
    pub fn single(self, keys: &Keys) -> Result<Self, KeyError> {
        match self.script.0.len() {
            1 => Ok(self),
            count => Err(keys.error(self.key_name(), format!("has {count} statements; give each its own step"))),
        }
    }

    /// The query for all of a table.
    pub fn whole_table(table: &TableName) -> Self {
        let script = Script::parse(&format!("SELECT * FROM {}", table.sql()), &[]).expect("the name is quoted");
        Self { script, file: None }
    }

    /// The only one, after [`single`](Self::single).
    pub fn statement(&self) -> &Statement {
        &self.script.0[0]
    }

    fn key_name(&self) -> &'static str {
        if self.file.is_some() { key::file.name } else { key::sql.name }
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
        self.run_statement(self.statement(), &mut database, context, limit, each).await
    }

    /// Returns how many rows the statement changed.
    async fn execute(
        &self,
        statement: &Statement,
        database: &mut Database,
        context: &Context,
    ) -> Result<u64, StepError> {
        Ok(self.run_statement(statement, database, context, 0, |_, _| {}).await?.changed)
    }

    async fn run_statement(
        &self,
        statement: &Statement,
        database: &mut Database,
        context: &Context,
        limit: usize,
        each: impl FnMut(&[String], &[Value]) + Send,
    ) -> Result<QueryResult, StepError> {
        let rows = database.run(statement, &|name| context.value(name), limit, each).await;
        Ok(rows.map_err(|error| self.place(statement, error))?)
    }

    /// Gives an error of one of its statements the file and the line.
    pub fn place(&self, statement: &Statement, error: DatabaseError) -> DatabaseError {
        match (&self.file, statement.line + error.lines_down()) {
            (Some(file), line) => error.during(format_args!("{}:{line}", file.display())),
            (None, line) if line > 1 || self.script.0.len() > 1 => error.during(format_args!("line {line}")),
            (None, _) => error,
        }
    }
}

fn read_file(dir: &Path, file: &Path) -> Result<Script, String> {
    let name = file.display();
    let text = config::read_text(&dir.join(file));
    let text = text.map_err(|error| format!("cannot read {name}: {error}; paths start at the config's folder"))?;
    parse(&text).map_err(|cause| format!("{name}, {cause}"))
}

/// Parses SQL that may use the parameters `names`, and no placeholder.
pub fn parse_with(text: &str, names: &[&str]) -> Result<Script, String> {
    if let Some(name) = template::first_known_placeholder(text, names) {
        let advice = if names.contains(&name) {
            format!("write :{name}, without quotes")
        } else {
            "load the value into a table".into()
        };
        return Err(format!("{{{{ {name} }}}} is not filled in inside SQL; {advice}"));
    }
    Script::parse(text, names)
}

fn parse(text: &str) -> Result<Script, String> {
    let mut script = parse_with(text, &RUN_NAMES)?;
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

fn build(keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
    let sql = Sql::required(keys)?;
    if sql.script.0.iter().all(|statement| statement.is_query() && !statement.may_call_procedure()) {
        return Err(keys.error(sql.key_name(), ONLY_READS));
    }
    Ok(Box::new(sql))
}

#[async_trait::async_trait]
impl Step for Sql {
    async fn run(&self, context: &Context) -> Result<(), StepError> {
        // Neither database can vacuum inside a transaction, and a repeat does no harm.
        if let [only] = self.script.0.as_slice()
            && only.verb() == "vacuum"
        {
            return self.execute(only, &mut context.database().await?, context).await.map(drop);
        }
        let run_script = async |database: &mut Database| {
            if !database.dialect().has_procedures() && self.script.0.iter().all(Statement::is_query) {
                return Err(StepError::Abort(format!("the SQL {ONLY_READS}")));
            }
            let mut changed = 0;
            for statement in &self.script.0 {
                changed += self.execute(statement, database, context).await?;
            }
            Ok(changed)
        };
        let changed = context.write_with_receipt(context.receipt(), run_script).await?;
        if self.script.0.iter().any(Statement::changes_rows) {
            context.set_rows(changed);
        }
        Ok(())
    }

    fn default_retries(&self) -> u32 {
        super::SAFE_RETRIES
    }
}
