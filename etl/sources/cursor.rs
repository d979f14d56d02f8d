//! The highest value of a column that has been loaded, so that the next load asks only for more.
//!
//! It is stored in the user's database with the rows, so a database that is rolled back takes its
//! cursors back with it.

use std::collections::HashMap;
use std::time::Duration;

use chrono::{NaiveDateTime, TimeDelta};

use super::chain::{PagedRecords, fingerprint};
use crate::base::text;
use crate::base::time::parse_iso;
use crate::data::Value;
use crate::data::names::pair;
use crate::db::Database;
use crate::db::write::{Table, Target};
use crate::formats::Records;
use crate::formats::error::{Result, refuse};

const TABLE: &str = "_etld_cursors";
const COLUMNS: &str = "target TEXT NOT NULL, step TEXT NOT NULL, item TEXT NOT NULL, field TEXT NOT NULL, \
                       value TEXT NOT NULL, at_value TEXT NOT NULL, PRIMARY KEY (target, step, item)";
const MAX_ROWS_AT_VALUE: usize = 500_000;

/// The `cursor` setting.
#[derive(Clone)]
pub struct Cursor {
    /// As the source calls it.
    pub column: String,
    pub start: String,
    pub look_back: Option<LookBack>,
}

#[derive(Clone, Copy)]
pub enum LookBack {
    Time(Duration),
    Count(u64),
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Position {
    /// The whole part and the fraction, so that a long id keeps every digit.
    Number(i128, f64),
    Time(NaiveDateTime),
}

impl Position {
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(whole) = text.parse() {
            return Some(Self::Number(whole, 0.0));
        }
        match text.parse::<f64>() {
            Ok(number) => number.is_finite().then_some(Self::Number(number.trunc() as i128, number.fract())),
            Err(_) => parse_iso(text).map(Self::Time),
        }
    }
}

impl LookBack {
    /// An earlier value, spelled as the source spells `value`.
    pub fn apply(self, value: &str) -> Option<String> {
        match (self, Position::parse(value)?) {
            (Self::Count(count), Position::Number(whole, _)) => Some((whole - i128::from(count)).to_string()),
            (Self::Time(length), Position::Time(_)) => {
                let (local, rest) = value.split_at_checked(value.len().min(19))?;
                let earlier = parse_iso(local)?.checked_sub_signed(TimeDelta::from_std(length).ok()?)?;
                Some(match local.get(10..11) {
                    Some(gap) => format!("{}{gap}{}{rest}", earlier.date(), earlier.format("%H:%M:%S")),
                    None => earlier.date().to_string(),
                })
            }
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Mark {
    value: String,
    position: Position,
    /// With no key: the rows loaded at exactly this value, and how often each.
    at_value: HashMap<u64, u32>,
}

/// One step's cursors for one table: one for each item, or a single one.
pub struct Cursors {
    setting: Cursor,
    scope: [Value; 2],
    pub has_key: bool,
    marks: HashMap<String, Mark>,
}

impl Cursors {
    pub async fn read(database: &mut Database, target: &Target, step: &str, setting: &Cursor) -> Result<Self> {
        let scope = [Table::identity(database, &target.table).await?.into(), step.into()];
        let mut cursors =
            Self { setting: setting.clone(), scope, has_key: !target.key.is_empty(), marks: HashMap::new() };
        // A table that was dropped is loaded from the start.
        if !database.has_table(TABLE).await? || !database.has_table(&target.table).await? {
            return Ok(cursors);
        }
        let sql = format!("SELECT step, item, field, value, at_value FROM {TABLE} WHERE target = $1");
        let rows = database.query(&sql, &cursors.scope[..1]).await?;
        for [owner, item, field, value, at_value] in
            rows.iter().map(|row| [0, 1, 2, 3, 4].map(|at| row[at].to_string()))
        {
            match Position::parse(&value).filter(|position| cursors.is_like(*position) && field == setting.column) {
                _ if owner != step => {}
                Some(position) => drop(cursors.marks.insert(
                    item,
                    Mark { value, position, at_value: serde_json::from_str(&at_value).unwrap_or_default() },
                )),
                None if cursors.has_key => {}
                None => refuse!(
                    "the cursor was on {field}, and starting again would double rows; set a `key`, or drop {}",
                    target.table
                ),
            }
        }
        Ok(cursors)
    }

    /// What `{{ cursor }}` and `:cursor` stand for.
    pub fn value(&self, item: &str) -> String {
        let Some(Mark { value, .. }) = self.marks.get(item) else { return self.setting.start.clone() };
        let earlier =
            self.setting.look_back.and_then(|look_back| look_back.apply(value)).unwrap_or_else(|| value.clone());
        if Position::parse(&earlier) < Position::parse(&self.setting.start) {
            self.setting.start.clone()
        } else {
            earlier
        }
    }

    pub fn is_like(&self, position: Position) -> bool {
        Position::parse(&self.setting.start)
            .is_some_and(|start| std::mem::discriminant(&start) == std::mem::discriminant(&position))
    }

    pub fn find_column(&self, columns: &[String]) -> Option<usize> {
        pair(&[&self.setting.column], columns)[0]
    }

    /// With no key to merge by, rows that were loaded before must be left out.
    pub fn sieve(&self) -> Option<Sieve> {
        (!self.has_key).then(|| Sieve(self.marks.clone()))
    }

    /// Where the cursors will stand once every record of `chain` is loaded.
    pub fn after(&self, mut chain: PagedRecords) -> Result<HashMap<String, Mark>> {
        let mut seen = HashMap::<String, Mark>::new();
        let mut any = false;
        while chain.advance()? {
            any = true;
            let value = chain.cursor_value();
            let Some(position) = Position::parse(&value).filter(|_| chain.flaw().is_none()) else { continue };
            if seen.get(chain.item()).is_none_or(|mark| position > mark.position) {
                seen.insert(chain.item().to_owned(), Mark { value, position, at_value: HashMap::new() });
            }
            if let Some(mark) = seen.get_mut(chain.item()).filter(|mark| !self.has_key && mark.position == position) {
                *mark.at_value.entry(fingerprint(&chain)).or_default() += 1;
                if mark.at_value.len() > MAX_ROWS_AT_VALUE {
                    refuse!(
                        "more than {} rows share the cursor's value {}; set a `key`",
                        text::number(MAX_ROWS_AT_VALUE),
                        mark.value
                    );
                }
            }
        }
        if any && !chain.has_cursor_column() {
            let (name, columns) = (&self.setting.column, chain.columns().iter().map(String::as_str));
            refuse!("`cursor` names {name}, but the source has no such column; {}", text::suggest(name, columns));
        }
        for (item, old) in &self.marks {
            let mark = seen.entry(item.clone()).or_insert_with(|| old.clone());
            if old.position > mark.position {
                *mark = old.clone();
            }
            for (row, count) in old.at_value.iter().filter(|_| old.position == mark.position) {
                mark.at_value.entry(*row).and_modify(|now| *now = (*now).max(*count)).or_insert(*count);
            }
        }
        Ok(seen)
    }

    /// Call it inside the transaction that holds the rows.
    pub async fn store(&self, database: &mut Database, marks: &HashMap<String, Mark>) -> Result<()> {
        database.ensure_table(TABLE, COLUMNS).await?;
        database.execute(&format!("DELETE FROM {TABLE} WHERE target = $1 AND step = $2"), &self.scope).await?;
        for (item, mark) in marks {
            let own = [item, &self.setting.column, &mark.value, &serde_json::json!(mark.at_value).to_string()]
                .map(Value::from);
            database
                .execute(
                    &format!("INSERT INTO {TABLE} VALUES ($1, $2, $3, $4, $5, $6)"),
                    &[&self.scope[..], &own].concat(),
                )
                .await?;
        }
        Ok(())
    }

    /// Forgets every step's cursors for a table that is being made anew.
    pub async fn forget(database: &mut Database, target: &Value) -> Result<()> {
        if database.has_table(TABLE).await? {
            database.execute(&format!("DELETE FROM {TABLE} WHERE target = $1"), std::slice::from_ref(target)).await?;
        }
        Ok(())
    }
}

/// Recognises rows from before the cursor, and those at it that were loaded already.
pub struct Sieve(HashMap<String, Mark>);

impl Sieve {
    pub fn is_old(&mut self, chain: &PagedRecords) -> bool {
        let Some((mark, position)) = self.0.get_mut(chain.item()).zip(Position::parse(&chain.cursor_value())) else {
            return false;
        };
        if position != mark.position {
            return position < mark.position && chain.flaw().is_none();
        }
        mark.at_value.get_mut(&fingerprint(chain)).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
    }
}
