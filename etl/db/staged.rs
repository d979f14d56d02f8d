//! Makes the changes that a sync has staged for a mirror, in an order that the user's own constraints allow.

use super::mirror::{DELETED_AT, Keeps, MirrorRows, VALID_FROM, VALID_TO};
use super::mirror_table::names_of;
use super::{Database, DatabaseError, Result, join, on_backend};
use crate::base::clock::Timestamp;
use crate::data::{Value, quote_name};

/// How many rows of each kind are staged.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct StagedRows {
    pub inserts: u64,
    pub updates: u64,
    pub deletes: u64,
}

/// One statement, and the number of rows that it must change.
struct ChangeStatement {
    rows: u64,
    sql: String,
    parameters: Vec<Value>,
}

pub struct StagedChanges {
    table: String,
    stage: String,
    /// The statements for [`write`](Self::write), and then those for [`finish`](Self::finish).
    first: Vec<ChangeStatement>,
    last: Vec<ChangeStatement>,
    /// A trigger or a cascade may do some of a statement's work, so its count proves nothing.
    checks_counts: bool,
    /// The SQL that makes again each unique index that had to be dropped.
    set_aside: Vec<String>,
}

impl StagedChanges {
    /// `is_parent` says that a foreign key of some mirror points to this one.
    pub fn new(
        rows: &MirrorRows<'_>,
        database: &Database,
        stage: String,
        StagedRows { inserts, updates, deletes }: StagedRows,
        is_parent: bool,
        now: Timestamp,
    ) -> Result<Self> {
        let (table, locator, names) = (rows.mirror.table.name.sql(), rows.locator(database)?, names_of(rows.columns));
        let timeless = |rows, sql| ChangeStatement { rows, sql, parameters: Vec::new() };
        let timed = |rows, sql| ChangeStatement { rows, sql, parameters: vec![now.into()] };
        let values = join(0..rows.columns.len(), ", ", |place| format!("c{place}"));
        let among =
            |condition: &str| format!("{locator} IN (SELECT staged.locator FROM {stage} staged WHERE {condition})");
        let set = join(rows.columns.iter().enumerate(), ", ", |(place, column)| {
            format!("{} = staged.c{place}", quote_name(&column.name))
        });
        let revive = if rows.marks_deleted { format!(", {DELETED_AT} = NULL") } else { String::new() };
        let update = format!(
            "UPDATE {table} AS stored SET {set}{revive} FROM {stage} staged
            WHERE staged.is_present AND stored.{locator} = staged.locator"
        );
        let insert = format!("INSERT INTO {table} ({names}) SELECT {values} FROM {stage} WHERE locator IS NULL");
        let (update, insert, gone) =
            (timeless(updates, update), timeless(inserts, insert), among("NOT staged.is_present"));
        let delete = match rows.keeps {
            Keeps::DeletedRows => timed(deletes, format!("UPDATE {table} SET {DELETED_AT} = $1 WHERE {gone}")),
            _ => timeless(deletes, format!("DELETE FROM {table} WHERE {gone}")),
        };
        let (first, last) = match rows.keeps {
            Keeps::Versions => {
                let end = format!("UPDATE {table} SET {VALID_TO} = $1 WHERE {}", among("staged.locator IS NOT NULL"));
                let begin = format!(
                    "INSERT INTO {table} ({names}, {VALID_FROM}) SELECT {values}, $1 FROM {stage} WHERE is_present"
                );
                (vec![timed(deletes + updates, end), timed(updates + inserts, begin)], Vec::new())
            }
            // A parent's new rows come before anything points to them, and its old ones go once nothing does.
            _ if is_parent => (vec![insert, update], vec![delete]),
            _ => (vec![delete, update, insert], Vec::new()),
        };
        Ok(Self { table, stage, first, last, checks_counts: !rows.mirror.has_triggers, set_aside: Vec::new() })
    }

    /// Makes all changes but a parent's deletes.
    ///
    /// A unique index is checked row by row, and so refuses two rows that swap values. If the table has such an
    /// index and refuses a change, the index is dropped until [`finish`](Self::finish).
    pub async fn write(&mut self, database: &mut Database) -> Result<()> {
        let sql = on_backend!(database, |driver| driver::mirror::UNIQUE_INDEXES);
        let indexes = database.query_columns(sql, &[(&self.table).into()]).await?;
        if indexes.is_empty() {
            return self.run(database, &self.first).await;
        }
        database.batch("SAVEPOINT etld_changes").await?;
        match self.run(database, &self.first).await {
            Err(error) if !error.is_transient() => {
                database.batch("ROLLBACK TO etld_changes").await?;
                for [drop, create] in indexes {
                    database.batch(&drop.to_string()).await?;
                    self.set_aside.push(create.to_string());
                }
                self.run(database, &self.first).await?;
            }
            outcome => outcome?,
        }
        database.batch("RELEASE etld_changes").await
    }

    /// Whether `finish` must wait until the tables that point to this one have been written.
    pub fn waits_for_children(&self) -> bool {
        !self.last.is_empty()
    }

    pub async fn finish(self, database: &mut Database) -> Result<()> {
        self.run(database, &self.last).await?;
        for create in &self.set_aside {
            database.batch(create).await.map_err(|error| error.with_remedy("drop that unique index"))?;
        }
        database.batch(&format!("DROP TABLE {}", self.stage)).await
    }

    async fn run(&self, database: &mut Database, statements: &[ChangeStatement]) -> Result<()> {
        on_backend!(database, |driver| database.batch(driver::mirror::BEFORE_CHANGES).await)?;
        for ChangeStatement { rows, sql, parameters } in statements.iter().filter(|statement| statement.rows > 0) {
            if database.execute(sql, parameters).await? != *rows && self.checks_counts {
                let error = DatabaseError::permanent("it did not take every change");
                return Err(error.with_remedy("drop the policy that stands in the way"));
            }
        }
        on_backend!(database, |driver| database.batch(driver::mirror::AFTER_CHANGES).await)
    }
}
