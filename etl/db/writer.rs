//! The one bulk writer: typed batches into a table, inside the caller's transaction.
//!
//! It creates the table, its key and any new column, and widens the columns that it is told to.
//! After an error the caller must roll back.

use super::layout::{Field, Layout, Mode, Target, Written};
use super::table::Table;
use super::{Database, DatabaseError, Result, join, on_backend, postgres, sqlite};
use crate::data::batch::Batch;
use crate::data::quote_name;

pub struct Writer {
    table: Table,
    layout: Layout,
    /// The COPY under way, on PostgreSQL.
    copy: Option<postgres::write::Copy>,
    /// The table is new, and its key is yet to be built.
    lacks_key: bool,
    began_empty: bool,
    rows: u64,
    written: Written,
}

impl Writer {
    /// Makes the table, which is now as in `before`, ready for batches of `fields`.
    pub async fn begin(database: &mut Database, before: &Table, target: &Target, fields: &[Field]) -> Result<Self> {
        let layout = Layout::new(target, fields.to_vec());
        let mut written = Written::default();
        let mut lacks_key = false;
        if before.exists() {
            if target.mode == Mode::Replace {
                Self::empty(database, before).await?;
            }
            written.added = extend(database, before, &layout).await?;
        } else {
            lacks_key = on_backend!(database, |driver| driver::alter::create_table(database, before, &layout).await)?;
        }
        Ok(Self {
            table: database.describe_table(&target.table).await?,
            began_empty: before.is_empty || target.mode == Mode::Replace,
            lacks_key,
            layout,
            copy: None,
            rows: 0,
            written,
        })
    }

    /// Deletes every row. It fails if that would reach into the rows of another table.
    pub async fn empty(database: &mut Database, table: &Table) -> Result<()> {
        for child in on_backend!(database, |driver| driver::catalog::cascades_from(database, table).await)? {
            if !database.query(&format!("SELECT 1 FROM {child} LIMIT 1"), &[]).await?.is_empty() {
                return Err(DatabaseError::permanent(format!(
                    "replacing {} would delete or change rows of {child}, through the ON DELETE of its foreign key; \
                     upsert by `key` instead, or empty {child} first",
                    table.name
                )));
            }
        }
        on_backend!(database, |driver| driver::write::delete_all(database, table).await)?;
        if !table.is_plain
            && !database.query(&format!("SELECT 1 FROM {} LIMIT 1", table.name.sql()), &[]).await?.is_empty()
        {
            let cause = format!("{} still has rows after a DELETE, as a policy or a trigger keeps them", table.name);
            return Err(DatabaseError::permanent(cause).with_remedy("allow the DELETE, or upsert by `key`"));
        }
        Ok(())
    }

    /// The next batches have only some of the fields. An upsert leaves the others as they are.
    pub async fn switch(&mut self, database: &mut Database, layout: Layout) -> Result<()> {
        self.flush(database).await?;
        // Sorted rows have each key once, so in an empty table they meet no other.
        let meets_rows = !(self.began_empty && self.rows == 0 && layout.is_in_key_order());
        self.layout = Layout { merges: layout.merges && meets_rows, ..layout };
        Ok(())
    }

    /// Takes a sorted batch. In key order, no key may be in two batches of one layout, which a `Sorter` sees to.
    pub async fn write(&mut self, database: &mut Database, batch: Batch) -> Result<()> {
        self.rows += batch.pushed() as u64;
        self.written.repeated += batch.repeated as u64;
        let done = if database.is_postgres() {
            self.copy(database, &batch).await
        } else {
            sqlite::write::write(database, &self.table, &self.layout, &batch, &mut self.written).await
        };
        done.map_err(|error| self.explain(error))
    }

    async fn copy(&mut self, database: &mut Database, batch: &Batch) -> Result<()> {
        let copy = match self.copy.take() {
            Some(copy) => copy,
            None => {
                let lacks_key = std::mem::take(&mut self.lacks_key);
                postgres::write::Copy::begin(database, &self.layout, &self.table, lacks_key).await?
            }
        };
        self.copy.insert(copy).write(database, &self.layout, batch).await
    }

    async fn flush(&mut self, database: &mut Database) -> Result<()> {
        let Some(copy) = self.copy.take() else { return Ok(()) };
        copy.finish(database, &self.table, &self.layout, &mut self.written).await.map_err(|error| self.explain(error))
    }

    fn explain(&self, error: DatabaseError) -> DatabaseError {
        let error = error.during(format_args!("cannot write to {}", self.layout.table));
        match self.table.narrower_key(&self.layout.key_set()) {
            Some(other) => error.with_remedy(format!(
                "the table also has the key ({}), which takes some rows for one that `key` tells apart; \
                 drop that key, or load into a new table",
                join(other, ", ", String::clone)
            )),
            None => error,
        }
    }

    pub async fn finish(&mut self, database: &mut Database) -> Result<Written> {
        if self.lacks_key {
            self.copy(database, &self.layout.batch()).await?;
        }
        self.flush(database).await?;
        let mut written = self.written.clone();
        if self.began_empty {
            written.changed = 0;
            written.repeated = self.rows - written.new - written.ignored;
        }
        written.unchanged = self.rows - written.rows();
        Ok(written)
    }

    /// Moves the sequence of each numbered column past the values that were written to it, so that the next
    /// plain INSERT does not collide. No rollback undoes this.
    pub async fn advance_sequences(&self, database: &mut Database, fields: &[Field]) -> Result<()> {
        for column in fields.iter().filter_map(|field| self.table.column(&field.name)) {
            if let Some(sequence) = &column.sequence {
                postgres::write::advance_sequence(database, &self.table, &column.name, sequence).await?;
            }
        }
        Ok(())
    }
}

/// Gives the table the columns, types and key that `layout` needs, and returns the new columns' names.
async fn extend(database: &mut Database, table: &Table, layout: &Layout) -> Result<Vec<String>> {
    let name = &layout.table;
    let widened: Vec<&Field> = layout.fields.iter().filter(|field| field.widens).collect();
    if !widened.is_empty() {
        let columns = join(&widened, ", ", |field| field.name.clone());
        on_backend!(database, |driver| driver::alter::retype(database, table, &widened).await)
            .map_err(|error| error.during(format_args!("cannot change the type of {columns} in {name}")))?;
    }
    let mut added = Vec::new();
    for field in layout.fields.iter().filter(|field| table.column(&field.name).is_none()) {
        on_backend!(database, |driver| driver::alter::add_column(database, table, field).await)
            .map_err(|error| error.during(format_args!("cannot add the column {} to {name}", field.name)))?;
        added.push(field.name.clone());
    }
    let key = layout.key_set();
    if !key.is_empty() && !table.keys.contains(&key) {
        let names = layout.key_names();
        let index =
            quote_name(&format!("etld_key_{}", &blake3::hash((names.clone() + name).as_bytes()).to_hex()[..12]));
        let built = database.batch(&format!("CREATE UNIQUE INDEX {index} ON {} ({names})", table.name.sql())).await;
        let key = join(&key, ", ", String::clone);
        built.map_err(|error| error.during(format_args!("cannot make {key} a key of the rows already in {name}")))?;
    }
    Ok(added)
}
