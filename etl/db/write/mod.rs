//! The one bulk writer: typed batches into a table, inside the caller's transaction.
//!
//! It creates the table, its key and any new column. After an error the caller must roll back.

mod bound;
mod limit;
mod postgres;
mod sift;
mod sqlite;
mod table;

use serde::{Deserialize, Serialize};

pub use limit::Limit;
pub use table::Table;

use super::{Database, DatabaseError, Result, quote_name, quote_table};
use crate::data::batch::Batch;
use crate::data::cell::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Adds every row. With a key, one that is there already is an error.
    Append,
    /// Adds new keys and updates changed ones. A key's last row wins.
    Upsert,
    /// Empties the table first. With a key, a key's last row wins.
    Replace,
}

/// Where rows go.
#[derive(Clone, Debug)]
pub struct Target {
    pub table: String,
    /// Names of fields. An upsert needs at least one.
    pub key: Vec<String>,
    pub mode: Mode,
}

/// A column to write, under its exact name in the table.
#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    /// `None` while it has had no value, which leaves its type for a later load to settle.
    pub kind: Option<Type>,
    /// As for `Column`.
    pub has_inexact_equality: bool,
}

/// What became of the rows written. Each is counted once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Written {
    pub new: u64,
    pub changed: u64,
    pub unchanged: u64,
    /// Overridden by a later row with the same key.
    pub repeated: u64,
    /// The columns added to a table that was there before.
    pub added: Vec<String>,
}

impl Written {
    pub fn rows(&self) -> u64 {
        self.new + self.changed + self.unchanged + self.repeated
    }
}

/// The columns of the batches now coming, and what to do with their rows.
#[derive(Clone)]
pub struct Layout {
    table: String,
    fields: Vec<Field>,
    /// Places in `fields`.
    key: Vec<usize>,
    /// A row takes the place of one with its key.
    merges: bool,
    /// Rows come in key order, and with `merges` each key comes once.
    sorts: bool,
    /// The columns that need a value and that the rows lack. Both databases check a row before they
    /// look for its key, so it must bring the stored values along.
    carried: Vec<String>,
}

impl Layout {
    /// `fields` must include the target's key.
    pub fn new(target: &Target, fields: Vec<Field>) -> Self {
        let place = |name: &String| fields.iter().position(|field| field.name == *name).expect("a field for each key");
        let key: Vec<_> = target.key.iter().map(place).collect();
        let merges = !key.is_empty() && target.mode != Mode::Append;
        // Sorting would reorder two spellings of one key, such as 1.0 and 1.00, and let the wrong one win.
        let is_exact = |field: &Field| !field.has_inexact_equality && field.kind != Some(Type::Decimal);
        let sorts = !key.is_empty() && key.iter().all(|&place| is_exact(&fields[place]));
        Self { table: quote_table(&target.table), fields, key, merges, sorts, carried: Vec::new() }
    }

    pub fn batch(&self) -> Batch {
        Batch::new(self.fields.len(), if self.sorts { self.key.clone() } else { Vec::new() })
    }

    pub fn merges(&self) -> bool {
        self.merges
    }

    pub fn sorts(&self) -> bool {
        self.sorts
    }

    fn name(&self, place: usize) -> String {
        quote_name(&self.fields[place].name)
    }

    fn names(&self) -> String {
        join(0..self.fields.len(), ", ", |place| self.name(place))
    }

    /// The fields' names, then the carried ones.
    fn inserted_names(&self) -> String {
        self.names() + &join(&self.carried, "", |name| format!(", {name}"))
    }

    fn key_names(&self) -> String {
        join(self.key.iter().copied(), ", ", |place| self.name(place))
    }

    /// The places of the fields outside the key.
    fn values(&self) -> impl Iterator<Item = usize> {
        (0..self.fields.len()).filter(|place| !self.key.contains(place))
    }

    fn on_conflict(&self) -> String {
        let set = join(self.values(), ", ", |place| format!("{0} = excluded.{0}", self.name(place)));
        let action = if set.is_empty() { "NOTHING".to_owned() } else { format!("UPDATE SET {set}") };
        format!("ON CONFLICT ({}) DO {action}", self.key_names())
    }
}

fn join<T>(items: impl IntoIterator<Item = T>, separator: &str, spell: impl FnMut(T) -> String) -> String {
    items.into_iter().map(spell).collect::<Vec<_>>().join(separator)
}

pub struct Writer {
    table: Table,
    layout: Layout,
    /// The COPY under way, on PostgreSQL.
    copy: Option<postgres::Copy>,
    /// The table is new, and its key is yet to be built.
    keyless: bool,
    began_empty: bool,
    rows: u64,
    written: Written,
}

impl Writer {
    /// Makes the table ready for batches of `fields`.
    pub async fn begin(database: &mut Database, target: &Target, fields: &[Field]) -> Result<Self> {
        let layout = Layout::new(target, fields.to_vec());
        let before = Table::read(database, &target.table).await?;
        let mut written = Written::default();
        if before.exists() {
            if target.mode == Mode::Replace {
                Table::check_no_cascade(database, &target.table).await?;
                database.batch(&format!("DELETE FROM {}", layout.table)).await?;
            }
            written.added = before.extend(database, &layout).await?;
        } else {
            Table::create(database, &layout).await?;
        }
        Ok(Self {
            table: Table::read(database, &target.table).await?,
            keyless: !before.exists() && database.is_postgres() && !layout.key.is_empty(),
            began_empty: !before.exists() || target.mode == Mode::Replace,
            layout,
            copy: None,
            rows: 0,
            written,
        })
    }

    /// The next batches have only some of the fields. An upsert leaves the others as they are.
    pub async fn switch(&mut self, database: &mut Database, layout: Layout) -> Result<()> {
        self.flush(database).await?;
        // Sorted rows have each key once, so in an empty table they meet no other.
        let meets_rows = !(self.began_empty && self.rows == 0 && layout.sorts);
        let merges = layout.merges && meets_rows;
        let lacked = self.table.columns.iter().filter(|column| {
            merges && column.must_be_given && layout.fields.iter().all(|field| field.name != column.name)
        });
        self.layout = Layout { merges, carried: lacked.map(|column| quote_name(&column.name)).collect(), ..layout };
        Ok(())
    }

    /// Takes a sorted batch. No key may be in two batches of one layout, which a `Sorter` sees to.
    pub async fn write(&mut self, database: &mut Database, batch: Batch) -> Result<()> {
        self.rows += batch.pushed() as u64;
        self.written.repeated += batch.repeated as u64;
        let done = if database.is_postgres() {
            self.copy(database, &batch).await
        } else {
            sqlite::write(database, &self.layout, &batch, &mut self.written).await
        };
        done.map_err(|error| self.explain(error))
    }

    async fn copy(&mut self, database: &mut Database, batch: &Batch) -> Result<()> {
        let copy = match self.copy.take() {
            Some(copy) => copy,
            None => {
                postgres::Copy::begin(database, &self.layout, &self.table, std::mem::take(&mut self.keyless)).await?
            }
        };
        self.copy.insert(copy).write(database, &self.layout, batch).await
    }

    async fn flush(&mut self, database: &mut Database) -> Result<()> {
        let Some(copy) = self.copy.take() else { return Ok(()) };
        copy.finish(database, &self.layout, &mut self.written).await.map_err(|error| self.explain(error))
    }

    fn explain(&self, error: DatabaseError) -> DatabaseError {
        error.during(format_args!("cannot write to {}", self.layout.table))
    }

    pub async fn finish(mut self, database: &mut Database) -> Result<Written> {
        if self.keyless {
            self.copy(database, &self.layout.batch()).await?;
        }
        self.flush(database).await?;
        let mut written = self.written;
        if self.began_empty {
            (written.changed, written.repeated) = (0, self.rows - written.new);
        }
        written.unchanged = self.rows - written.rows();
        Ok(written)
    }
}
