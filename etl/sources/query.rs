//! A query on another database as a source. Its rows are spooled with their schema, so the other
//! database is held only for as long as it takes to read them.

use std::cell::OnceCell;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::pages::Pages;
use super::spool::Spool;
use super::{Listing, SourceKind};
use crate::base::progress::Ticker;
use crate::base::{SourceLocation, text, time};
use crate::data::Value;
use crate::data::cell::{Cell, DeclaredType, TimeRoom, Type};
use crate::data::losses::{Loss, Losses};
use crate::data::names::pair;
use crate::data::packed::{self, PackedCells};
use crate::data::sink::{Packer, RowSink};
use crate::db::{Dialect, Schema, Snapshot, Statement};
use crate::formats::error::{Result, refuse, unreadable};
use crate::formats::{Format, MAX_COLUMNS, MAX_RECORD_BYTES, Records, Stream};

pub struct Query<'a> {
    pub location: &'a SourceLocation,
    pub statement: &'a Statement,
    pub value_of: &'a (dyn Fn(&str) -> Value + Sync),
    /// The column that `:cursor` follows.
    pub cursor_column: Option<&'a str>,
}

impl Query<'_> {
    pub async fn fetch(&self, folder: &Path) -> Result<Listing> {
        let name = self.location.to_string();
        let mut source = Snapshot::open(self.location).await?;
        let schema = source.describe_query(self.statement, self.value_of).await?;
        if schema.len() > MAX_COLUMNS {
            refuse!("the query has more than {MAX_COLUMNS} columns");
        }
        let names: Vec<String> = schema.iter().map(|(name, _)| name.clone()).collect();
        let mut saver = RowSaver {
            spool: Spool::new(folder)?,
            schema,
            may_break_types: source.dialect() == Some(Dialect::Sqlite),
            cursor_place: self.cursor_column.and_then(|column| pair(&[column], &names)[0]),
            unsaved: vec![0; LENGTH_BYTES],
            row_start: 0,
            rows: 0,
            without_cursor: 0,
            losses: Losses::default(),
            ticker: Ticker::start(),
        };
        // The names count in the digest.
        saver.spool.write(names.join("\0").as_bytes())?;
        saver.spool.seal(name.clone(), None)?;
        source.scan_query(self.statement, self.value_of, &mut saver).await?;
        saver.spool.write(&saver.unsaved[..saver.row_start])?;
        let RowSaver { mut spool, schema, cursor_place, without_cursor, losses, .. } = saver;
        let mut warnings: Vec<_> =
            losses.into_list().map(|loss| format!("{}: {}", names[loss.column], loss.sentence)).collect();
        if let Some(place) = cursor_place {
            warnings.extend(self.rows_out_of_reach(&mut source, &names[place], without_cursor).await);
        }
        source.close().await?;
        let pages =
            Pages::single(spool.seal(name.clone(), None)?, &name, spool.digest(), Arc::new(SpooledRows(schema)));
        let listing = pages.into_listing(SourceKind::Query, &self.statement.with_literal_values(self.value_of));
        Ok(Listing { warnings, ..listing })
    }

    /// NULL is greater than nothing, so `> :cursor` never gives a row that has it. `given` such rows came all the same.
    async fn rows_out_of_reach(&self, source: &mut Snapshot, column: &str, given: u64) -> Option<String> {
        let (count, mut counted) = (self.statement.count_of_nulls("cursor", &source.quote_name(column))?, 0);
        let mut take = |row: &[u8]| {
            counted = PackedCells(row).next().map(Value::of_cell).and_then(|count| count.as_integer()).unwrap_or(0);
            Ok(())
        };
        // The rewritten query may not be valid, and then there is no telling.
        source.scan_query(&count, self.value_of, &mut Packer::new(&mut take)).await.ok()?;
        let missed = (counted as u64).checked_sub(given).filter(|&missed| missed > 0)?;
        Some(format!(
            "the query leaves out {} whose {column} is NULL; to load those, write ({column} > :cursor OR {column} IS NULL)",
            text::count(missed, "row")
        ))
    }
}

const LENGTH_BYTES: usize = size_of::<u32>();
/// The spool's digest is several times quicker over large pieces.
const SAVE_BYTES: usize = 256 << 10;

struct RowSaver {
    spool: Spool,
    /// A type that a value breaks is taken out.
    schema: Schema,
    may_break_types: bool,
    cursor_place: Option<usize>,
    /// Whole rows, and from `row_start` on the current one, after room for its length.
    unsaved: Vec<u8>,
    row_start: usize,
    rows: u64,
    without_cursor: u64,
    losses: Losses,
    ticker: Ticker,
}

impl RowSink for RowSaver {
    fn cell(&mut self, column: usize, cell: Cell<'_>) -> Result<()> {
        let declared = &mut self.schema[column].1;
        if self.may_break_types {
            declared.take_if(|declared| !is_of_type(cell, declared.kind));
        }
        self.without_cursor += u64::from(matches!(cell, Cell::Null) && self.cursor_place == Some(column));
        let mut room = TimeRoom::default();
        // SQLite's times and any timestamp with no zone go as the database spells them, for the cursor.
        let saved = match (cell, declared.as_ref().map(|declared| declared.kind)) {
            (Cell::Text(digits), Some(Type::Decimal)) => Cell::Decimal(digits),
            (Cell::Text(text), Some(kind)) if kind.is_time() => Cell::Untyped(text),
            (Cell::Text(text), None) if time::parse_iso(text).is_some() => Cell::Untyped(text),
            (Cell::Timestamp(_), _) if let Some(text) = cell.spell_time(&mut room) => {
                Cell::Untyped(if text.contains('.') { text.trim_end_matches('0') } else { text })
            }
            // One of MySQL's dates that is none.
            (Cell::Untyped(_), _) => {
                self.losses.count(column, Loss::Nulled, cell);
                Cell::Null
            }
            _ => cell,
        };
        packed::pack(saved, &mut self.unsaved);
        Ok(())
    }

    fn end_row(&mut self) -> Result<()> {
        let length = self.unsaved.len() - self.row_start - LENGTH_BYTES;
        if length > MAX_RECORD_BYTES {
            refuse!("a row of the query is larger than the limit of {} MB", MAX_RECORD_BYTES >> 20);
        }
        self.rows += 1;
        if self.rows.is_multiple_of(10_000) {
            self.ticker.say(|| format!("{} read", text::count(self.rows, "row")));
        }
        self.unsaved[self.row_start..][..LENGTH_BYTES].copy_from_slice(&(length as u32).to_le_bytes());
        if self.unsaved.len() >= SAVE_BYTES {
            self.spool.write(&self.unsaved)?;
            self.unsaved.clear();
        }
        self.row_start = self.unsaved.len();
        self.unsaved.extend([0; LENGTH_BYTES]);
        Ok(())
    }
}

/// Whether a value that SQLite holds in a column of type `kind` is of that type.
fn is_of_type(cell: Cell<'_>, kind: Type) -> bool {
    match (cell, kind) {
        (Cell::Null, _)
        | (Cell::Integer(_), Type::Integer | Type::Float | Type::Decimal)
        | (Cell::Integer(0 | 1), Type::Boolean)
        | (Cell::Float(_), Type::Float | Type::Decimal)
        | (Cell::Text(_), Type::Text)
        | (Cell::Bytes(_), Type::Bytes) => true,
        (Cell::Text(digits), Type::Decimal) => digits.parse::<f64>().is_ok(),
        (Cell::Text(text), Type::Date | Type::Timestamp | Type::Instant)
            if let Some(time) = time::parse_iso_with_offset(text) =>
        {
            time.offset.is_some() == (kind == Type::Instant) && (kind != Type::Date || time::iso_date(text).is_some())
        }
        _ => false,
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
