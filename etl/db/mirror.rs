//! What `sync` does to a table of the target, inside the caller's transaction. After an error the caller must roll back.
//!
//! Rows come and go encoded, as `encoder.rs` has it. A stored row is known by its locator: PostgreSQL's ctid or
//! SQLite's rowid. So a table needs no key. Changes are staged first, and `staged.rs` then makes them.

use super::dialect::Dialect;
use super::mirror_table::{Batches, MirrorColumn, MirrorTable, names_of};
use super::{Database, Result, join, on_backend, postgres, sqlite};
use crate::base::StepError;
use crate::data::cell::{Cell, Type};
use crate::data::{TableName, quote_name};

pub const DELETED_AT: &str = "_deleted_at";
pub const VALID_FROM: &str = "_valid_from";
pub const VALID_TO: &str = "_valid_to";

/// What a table keeps of a row that the source no longer has as it is.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keeps {
    Nothing,
    /// A deleted row stays, with its `_deleted_at`.
    DeletedRows,
    /// Every version stays, with its `_valid_from` and `_valid_to`.
    Versions,
}

impl Keeps {
    /// The columns that this adds to the source's.
    pub fn columns(self, dialect: Dialect) -> Vec<MirrorColumn> {
        let names: &[&str] = match self {
            Self::Nothing => &[],
            Self::DeletedRows => &[DELETED_AT],
            Self::Versions => &[VALID_FROM, VALID_TO],
        };
        let declared = match dialect {
            Dialect::Postgres => postgres::types::name_of(Some(Type::Instant)),
            Dialect::Sqlite => sqlite::types::mirrored_name(Type::Instant, Default::default()),
        };
        names.iter().map(|&name| MirrorColumn { name: name.to_owned(), declared: declared.to_owned() }).collect()
    }
}

impl MirrorTable {
    /// Call it once, before any other of these.
    pub async fn prepare_transaction(database: &mut Database) -> Result<()> {
        on_backend!(database, |driver| database.batch(driver::mirror::SETTINGS).await)
    }

    /// One that does not exist has no columns.
    pub async fn describe(database: &mut Database, name: &TableName) -> Result<Self> {
        on_backend!(database, |driver| driver::mirror::describe(database, name).await)
    }

    /// What the target can call a source's column.
    pub fn column_name(database: &Database, name: &str) -> String {
        match on_backend!(database, |driver| driver::mirror::is_reserved(name)) {
            true => format!("{name}_"),
            false => database.dialect().column_name(name),
        }
    }

    /// The table may be made without its key, if that is quicker to add after its rows.
    pub async fn create(&mut self, database: &mut Database, columns: &[MirrorColumn], key: &[String]) -> Result<()> {
        on_backend!(database, |driver| driver::mirror::create(database, &self.table.name, columns, key).await)?;
        self.refresh(database).await
    }

    /// Call it for a new table, once its rows are in.
    pub async fn mark(&self, database: &mut Database) -> Result<()> {
        on_backend!(database, |driver| driver::mirror::mark(database, self).await)
    }

    pub async fn add_column(&mut self, database: &mut Database, column: &MirrorColumn) -> Result<()> {
        database.batch(&format!("ALTER TABLE {} ADD COLUMN {}", self.table.name.sql(), column.definition())).await?;
        self.refresh(database).await
    }

    pub async fn has_values_in(&self, database: &mut Database, column: &str) -> Result<bool> {
        let sql = format!("SELECT 1 FROM {} WHERE {} IS NOT NULL LIMIT 1", self.table.name.sql(), quote_name(column));
        Ok(!database.query(&sql, &[]).await?.is_empty())
    }

    /// Adds the column `copy`, with the values of `original`.
    pub async fn copy_column(&mut self, database: &mut Database, original: &str, copy: &MirrorColumn) -> Result<()> {
        self.add_column(database, copy).await?;
        let (table, original, copy) = (self.table.name.sql(), quote_name(original), quote_name(&copy.name));
        database.batch(&format!("UPDATE {table} SET {copy} = {original} WHERE {original} IS NOT NULL")).await
    }

    /// With `may_clear`, values that the new type refuses may become NULL. Views on the column survive.
    pub async fn change_type(&mut self, database: &mut Database, column: &MirrorColumn, may_clear: bool) -> Result<()> {
        on_backend!(database, |driver| driver::mirror::change_type(database, self, column, may_clear).await)?;
        self.refresh(database).await
    }

    /// Whether its rows, kept ones included, could have this primary key.
    pub async fn fits_key(&self, database: &mut Database, key: &[String]) -> Result<bool> {
        let (names, nulls) = (
            join(key, ", ", |name| quote_name(name)),
            join(key, "", |name| format!(" OR {} IS NULL", quote_name(name))),
        );
        let sql =
            format!("SELECT 1 FROM {} GROUP BY {names} HAVING count(*) > 1{nulls} LIMIT 1", self.table.name.sql());
        Ok(database.query(&sql, &[]).await?.is_empty())
    }

    pub fn has_key(&self, dialect: Dialect, key: &[String]) -> bool {
        self.key.len() == key.len() && self.key.iter().zip(key).all(|(own, name)| dialect.is_same_name(own, name))
    }

    /// An empty `key` leaves it with none.
    pub async fn set_key(&mut self, database: &mut Database, key: &[String]) -> Result<()> {
        on_backend!(database, |driver| driver::mirror::set_key(database, self, key).await)?;
        self.refresh(database).await
    }

    async fn refresh(&mut self, database: &mut Database) -> Result<()> {
        *self = Self::describe(database, &self.table.name).await?;
        Ok(())
    }
}

/// The rows of a mirror, in the columns that the source has now.
pub struct MirrorRows<'a> {
    pub mirror: &'a MirrorTable,
    pub columns: &'a [MirrorColumn],
    pub keeps: Keeps,
    /// It has a `_deleted_at`, as it keeps deleted rows or once did.
    pub marks_deleted: bool,
}

/// A row of a mirror.
pub struct StoredRow<'a> {
    pub locator: u64,
    pub is_deleted: bool,
    pub encoded: &'a [u8],
}

impl MirrorRows<'_> {
    /// Adds rows to a table that has none, and that keeps no versions. Returns how many it took.
    pub async fn fill(
        &self,
        database: &mut Database,
        is_new: bool,
        batches: &mut Batches<'_>,
    ) -> std::result::Result<u64, StepError> {
        let into = format!("{} ({})", self.mirror.table.name.sql(), names_of(self.columns));
        on_backend!(database, |driver| driver::mirror::copy_in(database, &into, self.columns.len(), is_new, batches)
            .await)
    }

    /// Gives `take` every row in the order in which they are stored, but for versions that have ended.
    pub async fn scan(
        &self,
        database: &mut Database,
        mut take: impl FnMut(StoredRow<'_>) -> std::result::Result<(), StepError> + Send,
    ) -> std::result::Result<(), StepError> {
        let is_deleted = if self.marks_deleted { format!("{DELETED_AT} IS NOT NULL") } else { "NULL".to_owned() };
        let current = if self.keeps == Keeps::Versions { format!(" WHERE {VALID_TO} IS NULL") } else { String::new() };
        let (locator, table) = (self.locator(database)?, self.mirror.table.name.sql());
        let sql = format!("SELECT {locator}, {is_deleted}, {} FROM {table}{current}", names_of(self.columns));
        let mut take = |locator, is_deleted, encoded: &[u8]| take(StoredRow { locator, is_deleted, encoded });
        on_backend!(database, |driver| driver::mirror::scan(database, &sql, &mut take).await)
    }

    pub(super) fn locator(&self, database: &Database) -> Result<&'static str> {
        on_backend!(database, |driver| driver::mirror::locator_column(self.mirror))
    }

    /// Encodes a change for [`stage`](Self::stage): an insert has only a `row`, and a delete only a `locator`.
    pub fn encode_change(&self, dialect: Dialect, locator: Option<u64>, row: Option<&[u8]>, change: &mut Vec<u8>) {
        on_backend!(dialect, |driver| {
            driver::mirror::encode_locator(locator, change);
            driver::mirror::encode(Cell::Boolean(row.is_some()), change);
            match row {
                Some(row) => change.extend_from_slice(row),
                None => self.columns.iter().for_each(|_| driver::mirror::encode(Cell::Null, change)),
            }
        });
    }

    /// Saves changes for [`StagedChanges`](super::StagedChanges), and returns the name of the table that holds them.
    pub async fn stage(
        &self,
        database: &mut Database,
        changes: &mut Batches<'_>,
    ) -> std::result::Result<String, StepError> {
        on_backend!(database, |driver| {
            let stage = driver::mirror::create_stage(database, self.mirror, self.columns).await?;
            let (width, is_new) = (self.columns.len() + 2, true);
            driver::mirror::copy_in(database, &stage, width, is_new, changes).await.map(|_| stage)
        })
    }
}
