//! Writes batches to PostgreSQL by binary COPY: straight into the table where that is enough, else
//! into a temporary one from which only the rows that differ are merged.

use chrono::{NaiveDate, NaiveTime};

use super::table::{Table, postgres_name};
use super::{Layout, Written, join};
use crate::db::{Backend, Database, Result};
use crate::load::batch::Batch;
use crate::load::cell::{Cell, Type};

const STAGE: &str = "pg_temp._etld_stage";
/// Numbers the rows as they come, so that a key's last one can win.
const SERIAL: &str = "_etld_row";
const EPOCH: NaiveDate = NaiveDate::from_ymd_opt(2000, 1, 1).unwrap();
const SEND_BYTES: usize = 128 << 10;

/// The rows of one layout on their way in.
pub struct Copy {
    statement: String,
    /// For each field, the type that the table wants; `None` if rows go straight in.
    casts: Option<Vec<String>>,
    /// The table is new, and gets its key once these rows are in.
    builds_key: bool,
    numbered: bool,
    rows: u64,
}

/// The type that a field travels as. A decimal goes as text, and is cast.
fn sent_as(kind: Option<Type>) -> &'static str {
    postgres_name(kind.filter(|&kind| kind != Type::Decimal))
}

impl Copy {
    pub async fn begin(database: &mut Database, layout: &Layout, table: &Table, keyless: bool) -> Result<Self> {
        let columns = layout.fields.iter().flat_map(|field| table.column(&field.name));
        let casts: Vec<_> = columns.map(|column| column.cast.clone()).collect();
        let native = layout.fields.iter().zip(&casts).all(|(field, cast)| sent_as(field.kind) == cast);
        let direct = native && (keyless || !layout.merges);
        let numbered = !direct || layout.merges;
        let destination = if direct {
            if numbered {
                database.batch(&format!("ALTER TABLE {} ADD COLUMN {SERIAL} bigint", layout.table)).await?;
            }
            format!(
                "{} ({}{})",
                layout.table,
                layout.names(),
                if numbered { format!(", {SERIAL}") } else { String::new() }
            )
        } else {
            if keyless {
                database.batch(&add_key(layout)).await?;
            }
            let columns = join(layout.fields.iter().enumerate(), ", ", |(place, field)| {
                format!("c{place} {}", sent_as(field.kind))
            });
            database.batch(&format!("CREATE TABLE {STAGE} ({columns}, {SERIAL} bigint)")).await?;
            STAGE.to_owned()
        };
        let statement = format!("COPY {destination} FROM STDIN (FORMAT binary)");
        Ok(Self { statement, casts: (!direct).then_some(casts), builds_key: direct && keyless, numbered, rows: 0 })
    }

    /// Each batch is a COPY of its own, which leaves the connection free in between.
    pub async fn write(&mut self, database: &mut Database, batch: &Batch) -> Result<()> {
        let Backend::Postgres(connection) = &mut database.backend else { unreachable!("the writer chose by backend") };
        let mut copy = connection.copy_in_raw(&self.statement).await?;
        let mut bytes = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0".to_vec();
        for &row in batch.rows() {
            bytes.extend((batch.width() as i16 + i16::from(self.numbered)).to_be_bytes());
            (0..batch.width()).for_each(|column| encode(batch.cell(row, column), &mut bytes));
            self.rows += 1;
            if self.numbered {
                encode(Cell::Integer(self.rows as i64), &mut bytes);
            }
            if bytes.len() >= SEND_BYTES {
                copy.send(&bytes[..]).await?;
                bytes.clear();
            }
        }
        bytes.extend((-1i16).to_be_bytes());
        copy.send(&bytes[..]).await?;
        copy.finish().await?;
        Ok(())
    }

    pub async fn finish(self, database: &mut Database, layout: &Layout, written: &mut Written) -> Result<()> {
        let Some(casts) = &self.casts else {
            written.new += self.rows;
            if self.builds_key {
                written.new -= build_key(database, layout).await?;
            }
            return Ok(());
        };
        let values = join(casts.iter().enumerate(), ", ", |(place, cast)| format!("c{place}::{cast} AS c{place}"));
        if layout.merges {
            // A temporary table is never analysed by itself, and compiling this query costs more than it saves.
            database.batch(&format!("ANALYZE {STAGE}; SET LOCAL work_mem = '64MB'; SET LOCAL jit = off")).await?;
            let counts = database.query(&merge(layout, casts, &values), &[]).await?;
            let count = |place: usize| counts[0][place].as_integer().unwrap_or(0) as u64;
            written.new += count(0);
            written.changed += count(1);
            written.repeated += count(2);
        } else {
            database
                .batch(&format!("INSERT INTO {} ({}) SELECT {values} FROM {STAGE}", layout.table, layout.names()))
                .await?;
            written.new += self.rows;
        }
        database.batch(&format!("DROP TABLE {STAGE}")).await
    }
}

fn add_key(layout: &Layout) -> String {
    format!("ALTER TABLE {} ADD PRIMARY KEY ({})", layout.table, layout.key_names())
}

/// Gives a new table its key. Returns how many rows made way for a later one with the same key.
async fn build_key(database: &mut Database, layout: &Layout) -> Result<u64> {
    let table = &layout.table;
    let mut repeated = 0;
    if let Err(error) = database.batch(&format!("SAVEPOINT keyless; {}", add_key(layout))).await {
        if !layout.merges || error.is_transient() {
            return Err(error);
        }
        database.batch("ROLLBACK TO keyless").await?;
        let ranked = format!(
            "SELECT {SERIAL}, row_number() OVER (PARTITION BY {} ORDER BY {SERIAL} DESC) AS age FROM {table}",
            layout.key_names()
        );
        let delete =
            format!("DELETE FROM {table} WHERE {SERIAL} IN (SELECT {SERIAL} FROM ({ranked}) ranked WHERE age > 1)");
        repeated = database.execute(&delete, &[]).await?;
        database.batch(&add_key(layout)).await?;
    }
    if layout.merges {
        database.batch(&format!("ALTER TABLE {table} DROP COLUMN {SERIAL}")).await?;
    }
    Ok(repeated)
}

/// Merges the staged rows, and selects the counts of new, changed and repeated ones. Dropping the
/// unchanged rows by a join first is several times quicker than leaving them to ON CONFLICT.
fn merge(layout: &Layout, casts: &[String], values: &str) -> String {
    let (table, names, on_conflict) = (&layout.table, layout.names(), layout.on_conflict());
    let key = || layout.key.iter().copied();
    let stored = join(key(), " AND ", |place| format!("old.{} = staged.c{place}", layout.name(place)));
    let is_new = format!("old.{} IS NULL", layout.name(layout.key[0]));
    let differs = join(layout.values(), "", |place| {
        // Some of the types that are loaded as text, such as json, have no equality.
        let as_text =
            if layout.fields[place].kind == Some(Type::Text) && casts[place] != "text" { "::text" } else { "" };
        format!(" OR old.{}{as_text} IS DISTINCT FROM staged.c{place}{as_text}", layout.name(place))
    });
    let same_key = join(key(), " AND ", |place| format!("staged.c{place} = differing.c{place}"));
    let columns = join(0..casts.len(), ", ", |place| format!("c{place}"));
    format!(
        "WITH _etld_staged AS NOT MATERIALIZED (SELECT {values}, {SERIAL} FROM {STAGE}),
        _etld_differing AS (
            SELECT staged.*, {is_new} AS is_new FROM _etld_staged staged LEFT JOIN {table} old ON {stored}
            WHERE {is_new}{differs}),
        _etld_latest AS (
            SELECT * FROM _etld_differing differing WHERE NOT EXISTS (
                SELECT FROM _etld_staged staged WHERE {same_key} AND staged.{SERIAL} > differing.{SERIAL})),
        _etld_merged AS (INSERT INTO {table} ({names}) SELECT {columns} FROM _etld_latest {on_conflict})
        SELECT count(*) FILTER (WHERE is_new), count(*) FILTER (WHERE NOT is_new),
            (SELECT count(*) FROM _etld_differing) - count(*)
        FROM _etld_latest"
    )
}

#[inline]
fn encode(cell: Cell<'_>, bytes: &mut Vec<u8>) {
    let mut put = |value: &[u8]| {
        bytes.extend((value.len() as i32).to_be_bytes());
        bytes.extend_from_slice(value);
    };
    match cell {
        Cell::Null => bytes.extend((-1i32).to_be_bytes()),
        Cell::Spelled(text) | Cell::Text(text) | Cell::Decimal(text) => put(text.as_bytes()),
        Cell::Integer(number) => put(&number.to_be_bytes()),
        Cell::Float(number) => put(&number.to_be_bytes()),
        Cell::Boolean(truth) => put(&[truth.into()]),
        Cell::Date(date) => put(&((date - EPOCH).num_days() as i32).to_be_bytes()),
        Cell::Timestamp(time) | Cell::Instant(time) => {
            // Out of range for PostgreSQL too, which then refuses it.
            let micros = (time - EPOCH.and_time(NaiveTime::MIN)).num_microseconds().unwrap_or(i64::MAX - 1);
            put(&micros.to_be_bytes());
        }
    }
}
