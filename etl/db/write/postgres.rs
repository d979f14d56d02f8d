//! Writes batches to PostgreSQL by binary COPY: straight into the table where that is enough, else
//! into a temporary one from which only the rows that differ are merged.

use chrono::{Datelike, NaiveDate, NaiveTime};

use super::table::{Table, postgres_name};
use super::{Layout, Written, join, sift};
use crate::data::batch::{Batch, Row, Stored};
use crate::data::cell::Type;
use crate::db::{Backend, Database, Result};

const STAGE: &str = "pg_temp._etld_stage";
/// Numbers rows that were not sorted, so that a key's last one can win.
const SERIAL: &str = "_etld_row";
pub const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const EPOCH: NaiveDate = NaiveDate::from_ymd_opt(2000, 1, 1).unwrap();
const SEND_BYTES: usize = 128 << 10;

/// The rows of one layout on their way in.
pub struct Copy {
    statement: String,
    /// For each field, the type that the table wants; `None` if rows go straight in.
    casts: Option<Vec<String>>,
    /// The table is new, and gets its key once these rows are in.
    builds_key: bool,
    width: usize,
    numbered: bool,
    /// Looking for unchanged rows has paid so far.
    sifts: bool,
    rows: u64,
}

/// The type that a field travels as. A decimal goes as text, and is cast.
pub fn sent_as(kind: Option<Type>) -> &'static str {
    postgres_name(kind.filter(|&kind| kind != Type::Decimal))
}

impl Copy {
    pub async fn begin(database: &mut Database, layout: &Layout, table: &Table, keyless: bool) -> Result<Self> {
        let columns = layout.fields.iter().flat_map(|field| table.column(&field.name));
        let casts: Vec<_> = columns.map(|column| column.cast.clone()).collect();
        let native = layout.fields.iter().zip(&casts).all(|(field, cast)| sent_as(field.kind) == cast);
        let numbered = layout.merges && !layout.sorts;
        let direct = native && !layout.merges;
        let statement = if direct {
            // Nobody else sees a new table yet, and frozen rows spare its first reader from rewriting it.
            let freeze = if keyless { ", FREEZE" } else { "" };
            format!("COPY {} ({}) FROM STDIN (FORMAT binary{freeze})", layout.table, layout.names())
        } else {
            if keyless {
                database.batch(&add_key(layout)).await?;
            }
            let columns = join(layout.fields.iter().enumerate(), ", ", |(place, field)| {
                format!("c{place} {}", sent_as(field.kind))
            });
            let serial = if numbered { format!(", {SERIAL} bigint") } else { String::new() };
            database.batch(&format!("CREATE TABLE {STAGE} ({columns}{serial})")).await?;
            format!("COPY {STAGE} FROM STDIN (FORMAT binary)")
        };
        let (casts, width) = ((!direct).then_some(casts), layout.fields.len() + usize::from(numbered));
        let sifts = layout.merges && layout.sorts;
        Ok(Self { statement, casts, builds_key: direct && keyless, width, numbered, sifts, rows: 0 })
    }

    /// Each batch is a COPY of its own, which leaves the connection free in between.
    pub async fn write(&mut self, database: &mut Database, layout: &Layout, batch: &Batch) -> Result<()> {
        let mut differs = vec![true; batch.rows().len()];
        // A load of less than a batch is merged quickly as it is.
        if self.sifts && (self.rows > 0 || batch.is_full()) {
            differs = sift::differing(database, layout, batch).await?;
            let unchanged = differs.iter().filter(|&&differs| !differs).count();
            self.sifts = unchanged * 3 >= differs.len();
            self.rows += unchanged as u64;
        }
        let Backend::Postgres(connection) = &mut database.backend else { unreachable!("the writer chose by backend") };
        let mut copy = connection.copy_in_raw(&self.statement).await?;
        let mut bytes = HEADER.to_vec();
        for (row, _) in batch.rows().zip(differs).filter(|&(_, differs)| differs) {
            encode_row(row, self.width, &mut bytes);
            self.rows += 1;
            if self.numbered {
                encode(Stored::Integer(self.rows as i64), &mut bytes);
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
                database.batch(&add_key(layout)).await?;
            }
            return Ok(());
        };
        let values = join(casts.iter().enumerate(), ", ", |(place, cast)| format!("c{place}::{cast} AS c{place}"));
        if layout.merges {
            // A temporary table is never analysed by itself, and compiling this query costs more than it saves.
            let key = join(&layout.key, ", ", |place| format!("c{place}"));
            let settings = "SET LOCAL default_statistics_target = 10; SET LOCAL work_mem = '64MB'; SET LOCAL jit = off";
            database.batch(&format!("{settings}; ANALYZE {STAGE} ({key})")).await?;
            let counts = database.query(&merge(layout, casts, &values, self.numbered), &[]).await?;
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

/// Merges the staged rows, and selects the counts of new, changed and repeated ones. Dropping the
/// unchanged rows by a join first is several times quicker than leaving them to ON CONFLICT.
fn merge(layout: &Layout, casts: &[String], values: &str, numbered: bool) -> String {
    let (table, names, on_conflict) = (&layout.table, layout.inserted_names(), layout.on_conflict());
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
    let (serial, is_latest) = if numbered {
        let later =
            format!("SELECT FROM _etld_staged staged WHERE {same_key} AND staged.{SERIAL} > differing.{SERIAL}");
        (format!(", {SERIAL}"), format!("NOT EXISTS ({later})"))
    } else {
        (String::new(), "true".to_owned())
    };
    let carried =
        join(layout.carried.iter().zip(casts.len()..), "", |(name, place)| format!(", old.{name} AS c{place}"));
    let columns = join(0..casts.len() + layout.carried.len(), ", ", |place| format!("c{place}"));
    format!(
        "WITH _etld_staged AS NOT MATERIALIZED (SELECT {values}{serial} FROM {STAGE}),
        _etld_differing AS (
            SELECT staged.*{carried}, {is_new} AS is_new FROM _etld_staged staged LEFT JOIN {table} old ON {stored}
            WHERE {is_new}{differs}),
        _etld_latest AS NOT MATERIALIZED (SELECT * FROM _etld_differing differing WHERE {is_latest}),
        _etld_merged AS (INSERT INTO {table} ({names}) SELECT {columns} FROM _etld_latest {on_conflict})
        SELECT count(*) FILTER (WHERE is_new), count(*) FILTER (WHERE NOT is_new),
            (SELECT count(*) FROM _etld_differing) - count(*)
        FROM _etld_latest"
    )
}

pub fn encode_row(row: Row<'_>, width: usize, bytes: &mut Vec<u8>) {
    bytes.extend_from_slice(&(width as i16).to_be_bytes());
    row.cells().for_each(|cell| encode(cell, bytes));
}

#[inline(always)]
fn encode(cell: Stored<'_>, bytes: &mut Vec<u8>) {
    #[inline(always)]
    fn put(value: &[u8], bytes: &mut Vec<u8>) {
        bytes.extend_from_slice(&(value.len() as i32).to_be_bytes());
        bytes.extend_from_slice(value);
    }
    match cell {
        Stored::Null => bytes.extend_from_slice(&(-1i32).to_be_bytes()),
        Stored::Text(text) => put(text, bytes),
        Stored::Integer(number) => put(&number.to_be_bytes(), bytes),
        Stored::Float(number) => put(&number.to_be_bytes(), bytes),
        Stored::Boolean(truth) => put(&[truth.into()], bytes),
        Stored::Date(date) => put(&(date.num_days_from_ce() - EPOCH.num_days_from_ce()).to_be_bytes(), bytes),
        Stored::Timestamp(time) | Stored::Instant(time) => {
            // Out of range for PostgreSQL too, which then refuses it.
            let micros = (time - EPOCH.and_time(NaiveTime::MIN)).num_microseconds().unwrap_or(i64::MAX - 1);
            put(&micros.to_be_bytes(), bytes);
        }
    }
}
