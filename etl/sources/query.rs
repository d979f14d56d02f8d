//! A query on another database as a source. Its rows are spooled with their schema, so the other
//! database is held only for as long as it takes to read them.

use std::cell::OnceCell;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::pages::Pages;
use super::spool::Spool;
use super::{Listing, SourceKind, files};
use crate::base::progress::Ticker;
use crate::base::{Location, StepError, text, time};
use crate::data::Value;
use crate::data::cell::{Cell, DeclaredType, Type};
use crate::data::names::pair;
use crate::data::packed::{self, PackedCells};
use crate::db::{Database, Schema, Statement};
use crate::formats::error::{Result, refuse, unreadable};
use crate::formats::{Format, MAX_COLUMNS, MAX_RECORD_BYTES, Records, Stream};

const LOCK_PATIENCE: Duration = Duration::from_secs(60);

pub struct Query<'a> {
    pub location: &'a Location,
    pub statement: &'a Statement,
    pub value_of: &'a (dyn Fn(&str) -> Value + Sync),
    /// The column that `:cursor` follows.
    pub cursor_column: Option<&'a str>,
}

impl Query<'_> {
    pub async fn fetch(&self, folder: &Path) -> Result<Listing> {
        if self.location.file().is_some_and(|file| !file.exists()) {
            refuse!("{} does not exist", self.location);
        }
        let name = self.location.to_string();
        let stamp_before = self.stamp_if_unlocked();
        let mut database = Database::open_read_only(self.location, LOCK_PATIENCE).await?;
        let mut schema = database.describe_query(self.statement, self.value_of).await?;
        if schema.len() > MAX_COLUMNS {
            refuse!("the query has more than {MAX_COLUMNS} columns");
        }
        let names: Vec<String> = schema.iter().map(|(name, _)| name.clone()).collect();
        let cursor_place = self.cursor_column.and_then(|column| pair(&[column], &names)[0]);
        let may_break_types = !database.dialect().enforces_types();
        let (mut spool, mut record, mut ticker) = (Spool::new(folder)?, Vec::new(), Ticker::start());
        let (mut rows, mut without_cursor) = (0u64, 0u64);
        // The names count in the digest.
        spool.write(names.join("\0").as_bytes())?;
        spool.seal(name.clone(), None)?;
        let save = |_: &[String], row: Vec<Value>| {
            record.clear();
            for (value, (_, declared)) in row.iter().zip(&mut schema) {
                if may_break_types {
                    declared.take_if(|declared| !is_of_type(value, declared.kind));
                }
                packed::pack(cell_of(value, declared.as_ref()), &mut record);
            }
            if record.len() > MAX_RECORD_BYTES {
                refuse!("a row of the query is larger than the limit of {} MB", MAX_RECORD_BYTES >> 20);
            }
            rows += 1;
            without_cursor += u64::from(cursor_place.is_some_and(|place| row[place] == Value::Null));
            if rows % 10_000 == 0 {
                ticker.say(|| format!("{} read", text::count(rows, "row")));
            }
            spool.write(&(record.len() as u32).to_le_bytes())?;
            spool.write(&record)
        };
        database.for_each_row(self.statement, self.value_of, save).await?;
        if stamp_before.is_some() && stamp_before != self.location.file().and_then(stamp_of) {
            return Err(StepError::Retryable(format!("{name} changed while it was being read")));
        }
        let warning = match cursor_place {
            Some(place) => self.rows_out_of_reach(&mut database, &names[place], without_cursor).await,
            None => None,
        };
        let pages =
            Pages::single(spool.seal(name.clone(), None)?, &name, spool.digest(), Arc::new(SpooledRows(schema)));
        let listing = pages.into_listing(SourceKind::Query, &self.statement.with_literal_values(self.value_of));
        Ok(Listing { warnings: Vec::from_iter(warning), ..listing })
    }

    /// A SQLite file on a read-only mount may have to be read with no lock, and then must not change meanwhile.
    fn stamp_if_unlocked(&self) -> Option<String> {
        let file = self.location.file()?;
        let is_writable = nix::unistd::access(file.parent()?, nix::unistd::AccessFlags::W_OK).is_ok();
        let has_log = Path::new(&format!("{}-wal", file.display())).exists();
        if is_writable || has_log { None } else { stamp_of(file) }
    }

    /// NULL is greater than nothing, so `> :cursor` never gives a row that has it. `given` such rows came all the same.
    async fn rows_out_of_reach(&self, database: &mut Database, column: &str, given: u64) -> Option<String> {
        let count = self.statement.count_of_nulls("cursor", column)?;
        // The rewritten query may not be valid, and then there is no telling.
        let counted = database.run(&count, self.value_of, 1, |_, _| {}).await.ok()?;
        let missed =
            (counted.first.first()?[0].as_integer()? as u64).checked_sub(given).filter(|&missed| missed > 0)?;
        Some(format!(
            "the query leaves out {} whose {column} is NULL; to load those, write ({column} > :cursor OR {column} IS NULL)",
            text::count(missed, "row")
        ))
    }
}

fn stamp_of(file: &Path) -> Option<String> {
    file.metadata().ok().as_ref().map(files::stamp)
}

/// Whether a value that SQLite holds in a column of type `kind` is of that type.
fn is_of_type(value: &Value, kind: Type) -> bool {
    match (value, kind) {
        (Value::Null, _)
        | (Value::Integer(_), Type::Integer | Type::Float | Type::Decimal)
        | (Value::Integer(0 | 1), Type::Boolean)
        | (Value::Real(_), Type::Float | Type::Decimal)
        | (Value::Text(_), Type::Text)
        | (Value::Bytes(_), Type::Bytes) => true,
        (Value::Text(digits), Type::Decimal) => digits.parse::<f64>().is_ok(),
        (Value::Text(text), Type::Date | Type::Timestamp | Type::Instant) if time::parse_iso(text).is_some() => {
            let has_offset = time::parse(text, None).is_some_and(|time| time.offset.is_some());
            has_offset == (kind == Type::Instant) && (kind != Type::Date || time::iso_date(text).is_some())
        }
        _ => false,
    }
}

/// SQLite's times and PostgreSQL's plain timestamps come as text. They stay as they are spelled, for the cursor.
fn cell_of<'a>(value: &'a Value, declared: Option<&DeclaredType>) -> Cell<'a> {
    match (value, declared.map(|declared| declared.kind)) {
        (Value::Text(digits), Some(Type::Decimal)) => Cell::Decimal(digits),
        (Value::Text(text), Some(kind)) if kind.is_time() => Cell::Untyped(text),
        (Value::Text(text), None) if time::parse_iso(text).is_some() => Cell::Untyped(text),
        _ => value.as_cell(),
    }
}

/// Each row is its length, and then its packed cells.
struct SpooledRows(Schema);

struct QueryRecords {
    reader: BufReader<Box<dyn Read>>,
    columns: Vec<String>,
    types: Vec<Option<DeclaredType>>,
    record: Vec<u8>,
    cells: Vec<Range<usize>>,
    number: u64,
    raw: OnceCell<String>,
}

impl Format for SpooledRows {
    fn decode(&self, stream: &dyn Stream) -> Result<Box<dyn Records>> {
        let (columns, types) = self.0.iter().cloned().unzip();
        let reader = BufReader::with_capacity(1 << 16, stream.open()?);
        Ok(Box::new(QueryRecords {
            reader,
            columns,
            types,
            record: Vec::new(),
            cells: Vec::new(),
            number: 0,
            raw: OnceCell::new(),
        }))
    }
}

impl QueryRecords {
    fn read_record(&mut self) -> io::Result<bool> {
        if self.reader.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let mut length = [0; 4];
        self.reader.read_exact(&mut length)?;
        self.record.resize(u32::from_le_bytes(length) as usize, 0);
        self.reader.read_exact(&mut self.record)?;
        self.cells.clear();
        let mut start = 0;
        while start < self.record.len() {
            let end = start + packed::length_of_first(&self.record[start..]);
            self.cells.push(start..end);
            start = end;
        }
        self.number += 1;
        self.raw.take();
        Ok(true)
    }
}

impl Records for QueryRecords {
    fn advance(&mut self) -> Result<bool> {
        self.read_record().map_err(|error| unreadable("the query's saved rows", error))
    }

    fn columns(&self) -> &[String] {
        &self.columns
    }

    fn cell(&self, column: usize) -> Cell<'_> {
        PackedCells(&self.record[self.cells[column].clone()]).next().unwrap_or(Cell::Null)
    }

    fn declared_type(&self, column: usize) -> Option<DeclaredType> {
        self.types[column].clone()
    }

    fn place(&self) -> String {
        format!("row {}", self.number)
    }

    fn raw(&self) -> &str {
        self.raw.get_or_init(|| PackedCells(&self.record).map(|cell| cell.to_string()).collect::<Vec<_>>().join("|"))
    }
}
