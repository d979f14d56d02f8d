//! `check`: fails the run when the data is not as it should be.

use std::time::Duration;

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime};

use super::report;
use super::sql::Sql;
use crate::base::{StepError, clock, text};
use crate::config::{KeyError, Keys};
use crate::data::Value;
use crate::db::{self, Database};
use crate::step::{Context, Step};

const SAMPLE_ROWS: usize = 5;
const FIRST_LOOK_ROWS: usize = 20_000;

struct Check {
    test: Test,
    /// A violation is a warning, and the run goes on.
    only_warns: bool,
}

enum Test {
    /// Every row that the query returns is a violation.
    Query(Sql),
    Table(TableCheck),
}

struct TableCheck {
    table: String,
    min_rows: u64,
    max_rows: Option<u64>,
    never_shrinks: bool,
    fresh: Option<Fresh>,
}

struct Fresh {
    column: String,
    within: Duration,
    weekdays: bool,
}

/// What is wrong with the data, if anything. An error means that it could not be checked.
type Violation = Result<Option<String>, StepError>;

pub fn build(keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
    let test = match (Sql::optional(keys)?, keys.optional::<String>("table")?) {
        (Some(sql), None) => Test::Query(sql.single(keys)?),
        (None, Some(table)) => {
            let max_rows: Option<u64> = keys.optional("max_rows")?;
            let min_rows = keys.optional("min_rows")?.unwrap_or(u64::from(max_rows.is_none()));
            if max_rows.is_some_and(|most| most < min_rows) {
                return Err(keys.error("max_rows", "is below `min_rows`, so the check could never pass; change one"));
            }
            let never_shrinks = keys.optional("never_shrinks")?.unwrap_or(false);
            Test::Table(TableCheck {
                table,
                min_rows,
                max_rows,
                never_shrinks,
                fresh: keys.table("fresh", Fresh::read)?,
            })
        }
        (Some(_), Some(_)) => return Err(keys.error("table", "cannot stand beside SQL; make two steps")),
        (None, None) => return Err(keys.missing("table")),
    };
    Ok(Box::new(Check { test, only_warns: keys.optional("warn")?.unwrap_or(false) }))
}

#[async_trait::async_trait]
impl Step for Check {
    async fn run(&self, context: &Context) -> Result<(), StepError> {
        context.be_brief();
        let finding = match &self.test {
            Test::Table(check) => check.run(context).await?,
            Test::Query(sql) => {
                Some(sql.read(context, SAMPLE_ROWS, |_, _| {}).await?).filter(|rows| rows.total > 0).map(|rows| {
                    context.add_section(report::section(context.receipt().part.clone(), &rows, false));
                    text::count(rows.total, "violation")
                })
            }
        };
        match finding {
            Some(violation) if self.only_warns => context.warn(violation),
            Some(violation) => return Err(StepError::Abort(violation)),
            None => {}
        }
        Ok(())
    }

    fn default_retries(&self) -> u32 {
        super::SAFE_RETRIES
    }
}

impl TableCheck {
    async fn run(&self, context: &Context) -> Violation {
        let mut database = context.database().await?;
        database.begin_read_only().await?;
        let count = database.scalar(&format!("SELECT count(*) FROM {}", db::quote_table(&self.table)), &[]).await?;
        let rows = count.as_integer().unwrap_or(0) as u64;
        context.set_rows(rows);
        let has = format!("{} has {}", self.table, text::count(rows, "row"));
        let before = context.setup().previous_rows.filter(|before| self.never_shrinks && rows < *before);
        Ok(match (before, self.max_rows.filter(|most| rows > *most), &self.fresh) {
            (Some(before), ..) => Some(format!("{has}, and had {} at the last run", text::number(before))),
            (_, Some(most), _) => Some(format!("{has}, and should have at most {}", text::number(most))),
            _ if rows < self.min_rows => {
                Some(format!("{has}, and should have at least {}", text::number(self.min_rows)))
            }
            (.., Some(fresh)) => fresh.check(&self.table, &mut database, context).await?,
            _ => None,
        })
    }
}

impl Fresh {
    fn read(keys: &mut Keys) -> Result<Self, KeyError> {
        let (column, weekdays) = (keys.required("column")?, keys.optional("weekdays")?.unwrap_or(false));
        Ok(Self { column, weekdays, within: keys.duration("within")?.ok_or_else(|| keys.missing("within"))? })
    }

    /// One fresh row is enough, and finding it early spares a read of every row.
    async fn check(&self, table: &str, database: &mut Database, context: &Context) -> Violation {
        let (column, whole) = (db::quote_table(&self.column), db::quote_table(table));
        let start = format!("(SELECT t.{column} FROM {whole} t LIMIT {FIRST_LOOK_ROWS})");
        match self.judge(table, self.newest(&start, database, context).await?, context) {
            Ok(None) => Ok(None),
            _ => self.judge(table, self.newest(&whole, database, context).await?, context),
        }
    }

    async fn newest(&self, rows: &str, database: &mut Database, context: &Context) -> db::Result<Value> {
        // With the alias, SQLite cannot take a misspelt column for a string.
        let sql = format!("SELECT CAST(max(t.{}) AS TEXT) FROM {rows} t", db::quote_table(&self.column));
        let mut newest = database.scalar(&sql, &[]).await?;
        // One stray 9999-12-31 must not keep a table fresh for ever.
        let horizon = (clock::now().date_naive().max(context.run_date()) + chrono::Days::new(2)).to_string();
        if newest.as_text().is_some_and(|text| clock::parse_iso(text).is_some() && *text >= *horizon) {
            let earlier = format!("{sql} WHERE CAST(t.{} AS TEXT) < $1", db::quote_table(&self.column));
            newest = database.scalar(&earlier, &[horizon.into()]).await?;
        }
        Ok(newest)
    }

    /// Ages count from the run's slot, so a late or repeated run gives the same answer.
    fn judge(&self, table: &str, newest: Value, context: &Context) -> Violation {
        let name = format!("{table}.{}", self.column);
        let Value::Text(newest) = newest else {
            return Ok(Some(format!("{name} has no value up to today")));
        };
        let Some(time) = clock::parse_iso(&newest) else {
            return Err(StepError::Abort(format!(
                "{name} holds {newest:?}; `fresh` needs dates or times like 2027-01-31 23:59:00"
            )));
        };
        let now = if newest.parse::<NaiveDate>().is_ok() {
            context.run_date().and_time(NaiveTime::MIN)
        } else {
            context.slot().naive_utc()
        };
        let age = if self.weekdays { weekday_time(now) - weekday_time(time) } else { (now - time).num_seconds() };
        let age = Duration::from_secs(age.max(0) as u64);
        Ok((age > self.within).then(|| {
            let (age, limit, counting) = (
                text::duration(age),
                text::duration(self.within),
                if self.weekdays { " without weekends" } else { "" },
            );
            format!(
                "{table} is stale: its newest {} is {newest}, {age} old{counting}, and the limit is {limit}",
                self.column
            )
        }))
    }
}

/// The seconds on a clock that stands still on Saturdays and Sundays.
fn weekday_time(time: NaiveDateTime) -> i64 {
    const DAY: i64 = 86_400;
    // Day 1 of the era was a Monday.
    let seconds = i64::from(time.num_days_from_ce() - 1) * DAY + (time.time() - NaiveTime::MIN).num_seconds();
    seconds.div_euclid(7 * DAY) * 5 * DAY + seconds.rem_euclid(7 * DAY).min(5 * DAY)
}
