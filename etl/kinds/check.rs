//! `check`: fails the run when the data is not as it should be.

use std::time::Duration;

use chrono::{DateTime, NaiveDate, NaiveDateTime};

use super::report;
use super::sql::Sql;
use crate::clock::{self, Instant};
use crate::config::{KeyError, Keys};
use crate::db::{self, Database, Value};
use crate::step::{Context, Step, StepError};
use crate::words;

const SAMPLE_ROWS: usize = 5;

enum Check {
    /// Every row that the query returns is a violation.
    Query(Sql),
    Table(TableCheck),
}

struct TableCheck {
    table: String,
    min_rows: u64,
    fresh: Option<Fresh>,
}

struct Fresh {
    column: String,
    within: Duration,
}

pub fn build(keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
    Ok(Box::new(match (Sql::optional(keys)?, keys.optional::<String>("table")?) {
        (Some(sql), None) => Check::Query(sql.single(keys)?),
        (None, Some(table)) => {
            let min_rows = keys.optional("min_rows")?.unwrap_or(1);
            Check::Table(TableCheck { table, min_rows, fresh: keys.table("fresh", Fresh::read)? })
        }
        (Some(_), Some(_)) => return Err(keys.error("table", "cannot stand beside SQL; make two steps")),
        (None, None) => return Err(keys.missing("table")),
    }))
}

#[async_trait::async_trait]
impl Step for Check {
    async fn run(&self, context: &Context) -> Result<(), StepError> {
        match self {
            Self::Table(check) => check.run(context).await,
            Self::Query(sql) => match sql.read(context, SAMPLE_ROWS).await? {
                rows if rows.total == 0 => Ok(()),
                rows => {
                    context.add_section(report::section(String::new(), &rows));
                    Err(StepError::Abort(words::count(rows.total, "violation")))
                }
            },
        }
    }

    fn default_retries(&self) -> u32 {
        super::SAFE_RETRIES
    }
}

impl TableCheck {
    async fn run(&self, context: &Context) -> Result<(), StepError> {
        let mut database = context.database().await?;
        database.begin_read_only().await?;
        let count = database.scalar(&format!("SELECT count(*) FROM {}", db::quote_table(&self.table)), &[]).await?;
        let rows = count.as_integer().unwrap_or(0) as u64;
        context.set_rows(rows);
        if rows < self.min_rows {
            let (rows, least) = (words::count(rows, "row"), words::number(self.min_rows));
            return Err(StepError::Abort(format!("{} has {rows}, and should have at least {least}", self.table)));
        }
        match &self.fresh {
            Some(fresh) => fresh.check(&self.table, &mut database, context).await,
            None => Ok(()),
        }
    }
}

impl Fresh {
    fn read(keys: &mut Keys) -> Result<Self, KeyError> {
        Ok(Self {
            column: keys.required("column")?,
            within: keys.duration("within")?.ok_or_else(|| keys.missing("within"))?,
        })
    }

    /// Ages count from the run's slot, so a late or repeated run gives the same answer.
    async fn check(&self, table: &str, database: &mut Database, context: &Context) -> Result<(), StepError> {
        // With the alias, SQLite cannot take a misspelt column for a string.
        let sql =
            format!("SELECT CAST(max(t.{}) AS TEXT) FROM {} t", db::quote_table(&self.column), db::quote_table(table));
        let name = format!("{table}.{}", self.column);
        let Value::Text(newest) = database.scalar(&sql, &[]).await? else {
            return Err(StepError::Abort(format!("{name} has no value")));
        };
        let age = match (newest.parse::<NaiveDate>(), parse_instant(&newest)) {
            (Ok(date), _) => (context.run_date() - date).to_std().unwrap_or_default(),
            (_, Some(instant)) => clock::between(instant, context.slot()),
            _ => {
                return Err(StepError::Abort(format!(
                    "{name} holds {newest:?}; `fresh` needs dates or times like 2027-01-31 23:59:00"
                )));
            }
        };
        if age > self.within {
            let (age, limit) = (words::duration(age), words::duration(self.within));
            return Err(StepError::Abort(format!(
                "{table} is stale: its newest {} is {newest}, {age} old, and the limit is {limit}",
                self.column
            )));
        }
        Ok(())
    }
}

/// A time with no zone is taken as UTC, which is what SQLite's own functions write.
fn parse_instant(text: &str) -> Option<Instant> {
    let text = text.replacen(' ', "T", 1);
    let with_zone = DateTime::parse_from_str(&text, "%Y-%m-%dT%H:%M:%S%.f%#z").map(|instant| instant.to_utc());
    with_zone.or_else(|_| text.parse::<NaiveDateTime>().map(|time| time.and_utc())).ok()
}
