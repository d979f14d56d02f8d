//! `check`: fails the run when the data is not as it should be.

use std::time::Duration;

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime};

use super::report;
use super::sql::{self, Sql};
use crate::base::{StepError, clock, text, time};
use crate::config::{KeyError, Keys, declare_keys};
use crate::data::{TableName, Value};
use crate::db::{self, Database};
use crate::step::{Context, Step, StepKind};

pub const KIND: StepKind = StepKind { name: "check", build, keys: &[sql::key::ALL, key::ALL] };

declare_keys! {
    mod key {
        /// The table to check, in place of SQL
        table: Option<String>;
        /// The fewest rows that it may have
        min_rows: Option<u64>;
        /// The most rows that it may have
        max_rows: Option<u64>;
        /// It may not have fewer rows than at the last run
        never_shrinks: bool = false;
        /// Its newest row must be recent
        fresh: Option<fresh_key::InlineTable>;
        /// A violation is a warning, and the run goes on
        warn: bool = false;
    }
}

declare_keys! {
    mod fresh_key {
        /// A column of dates or times
        column: String;
        /// How old its newest value may be
        within: Duration;
        /// Saturdays and Sundays do not count
        weekdays: bool = false;
    }
}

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
    table: TableName,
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

fn build(keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
    let test = match (Sql::optional(keys)?, keys.get(key::table)?) {
        (Some(sql), None) => Test::Query(sql.single(keys)?),
        (None, Some(table)) => Test::Table(TableCheck::read(keys, TableName::parse(&table))?),
        (Some(_), Some(_)) => return Err(keys.error(key::table.name, "cannot stand beside SQL; make two steps")),
        (None, None) => return Err(keys.missing(key::table.name)),
    };
    Ok(Box::new(Check { test, only_warns: keys.get(key::warn)? }))
}

#[async_trait::async_trait]
impl Step for Check {
    async fn run(&self, context: &Context) -> Result<(), StepError> {
        context.be_brief();
        let finding = match &self.test {
            Test::Table(check) => check.run(context).await?,
            Test::Query(sql) => check_query(sql, context).await?,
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

async fn check_query(sql: &Sql, context: &Context) -> Violation {
    let rows = sql.read(context, SAMPLE_ROWS, |_, _| {}).await?;
    if rows.total == 0 {
        return Ok(None);
    }
    context.add_section(report::table_of(context.step_name().to_owned(), &rows, report::Digits::All));
    Ok(Some(text::count(rows.total, "violation")))
}

impl TableCheck {
    fn read(keys: &mut Keys, table: TableName) -> Result<Self, KeyError> {
        let max_rows = keys.get(key::max_rows)?;
        // An empty table fails, unless the check is about an upper limit.
        let min_rows = keys.get(key::min_rows)?.unwrap_or(if max_rows.is_none() { 1 } else { 0 });
        if max_rows.is_some_and(|most| most < min_rows) {
            return Err(
                keys.error(key::max_rows.name, "is below `min_rows`, so the check could never pass; change one")
            );
        }
        let never_shrinks = keys.get(key::never_shrinks)?;
        Ok(Self { table, min_rows, max_rows, never_shrinks, fresh: keys.get_table(key::fresh, Fresh::read)? })
    }

    async fn run(&self, context: &Context) -> Violation {
        let mut database = context.database().await?;
        database.begin_read_only().await?;
        let rows = database.count_rows(&self.table).await?;
        context.set_rows(rows);
        let has = format!("{} has {}", self.table, text::count(rows, "row"));
        if let Some(before) = context.setup().previous_rows
            && self.never_shrinks
            && rows < before
        {
            return Ok(Some(format!("{has}, and had {} at the last run", text::number(before))));
        }
        if let Some(most) = self.max_rows
            && rows > most
        {
            return Ok(Some(format!("{has}, and should have at most {}", text::number(most))));
        }
        if rows < self.min_rows {
            return Ok(Some(format!("{has}, and should have at least {}", text::number(self.min_rows))));
        }
        match &self.fresh {
            Some(fresh) => fresh.check(&self.table, &mut database, context).await,
            None => Ok(None),
        }
    }
}

impl Fresh {
    fn read(keys: &mut Keys) -> Result<Self, KeyError> {
        Ok(Self {
            column: keys.get(fresh_key::column)?,
            weekdays: keys.get(fresh_key::weekdays)?,
            within: keys.get(fresh_key::within)?,
        })
    }

    /// A column's name is quoted, or ignores letter case, as a table's does.
    fn column_sql(&self) -> String {
        TableName::parse(&self.column).sql()
    }

    /// One fresh row is enough, so the table's first rows are tried before all of them are read.
    async fn check(&self, table: &TableName, database: &mut Database, context: &Context) -> Violation {
        let column = self.column_sql();
        let whole = table.sql();
        let start = format!("(SELECT t.{column} FROM {whole} t LIMIT {FIRST_LOOK_ROWS})");
        match self.judge(table, self.newest(&start, database, context).await?, context) {
            Ok(None) => Ok(None),
            _ => self.judge(table, self.newest(&whole, database, context).await?, context),
        }
    }

    async fn newest(&self, rows: &str, database: &mut Database, context: &Context) -> db::Result<Value> {
        // With the alias, SQLite cannot take a misspelt column for a string.
        let sql = format!("SELECT CAST(max(t.{}) AS TEXT) FROM {rows} t", self.column_sql());
        let mut newest = database.scalar(&sql, &[]).await?;
        // One stray 9999-12-31 must not keep a table fresh for ever.
        let horizon = (clock::now().date_naive().max(context.run_date()) + chrono::Days::new(2)).to_string();
        if newest.as_text().is_some_and(|text| time::parse_iso(text).is_some() && *text >= *horizon) {
            let earlier = format!("{sql} WHERE CAST(t.{} AS TEXT) < $1", self.column_sql());
            newest = database.scalar(&earlier, &[horizon.into()]).await?;
        }
        if newest.as_text().is_some_and(|text| NaiveDateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S%.f").is_ok()) {
            // Taking it for older than it is can only raise an alarm, and never hide one.
            newest = database.earlier_reading(newest).await?;
        }
        Ok(newest)
    }

    /// Ages count from the run's slot, so a late or repeated run gives the same answer.
    fn judge(&self, table: &TableName, newest: Value, context: &Context) -> Violation {
        let name = format!("{table}.{}", self.column);
        let Value::Text(newest) = newest else {
            return Ok(Some(format!("{name} has no value up to today")));
        };
        let Some(time) = time::parse_iso(&newest) else {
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
        if age <= self.within {
            return Ok(None);
        }
        let counting = if self.weekdays { " without weekends" } else { "" };
        Ok(Some(format!(
            "{table} is stale: its newest {} is {newest}, {} old{counting}, and the limit is {}",
            self.column,
            text::duration(age),
            text::duration(self.within)
        )))
    }
}

/// The seconds on a clock that stands still on Saturdays and Sundays.
fn weekday_time(time: NaiveDateTime) -> i64 {
    const DAY: i64 = 86_400;
    // Day 1 of the era was a Monday.
    let seconds = i64::from(time.num_days_from_ce() - 1) * DAY + (time.time() - NaiveTime::MIN).num_seconds();
    seconds.div_euclid(7 * DAY) * 5 * DAY + seconds.rem_euclid(7 * DAY).min(5 * DAY)
}
