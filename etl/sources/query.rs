//! A query on another database as a source. Its rows are spooled with their types, so the other
//! database is held only for as long as it takes to read them.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::chain::{FetchedPage, Pages};
use super::cursor::Cursors;
use super::fetched::{Fetched, OnChange};
use super::spool::Spool;
use crate::base::progress::Ticker;
use crate::base::time::parse_iso;
use crate::base::{Location, text};
use crate::data::Value;
use crate::data::cell::Cell;
use crate::db::{Database, Statement};
use crate::formats::error::{Result, refuse, unreadable};
use crate::formats::{Format, MAX_COLUMNS, MAX_RECORD_BYTES, Records, Stream};

const LOCK_PATIENCE: Duration = Duration::from_secs(60);

pub struct Query<'a> {
    pub location: Location,
    pub statement: &'a Statement,
    pub value_of: &'a (dyn Fn(&str) -> Value + Sync),
}

impl Query<'_> {
    pub async fn fetch(&self, folder: &Path, cursors: Option<Cursors>, on_change: OnChange) -> Result<Fetched> {
        if self.location.file().is_some_and(|file| !file.exists()) {
            refuse!("{} does not exist", self.location);
        }
        let name = self.location.to_string();
        let mut database = Database::open_read_only(&self.location, LOCK_PATIENCE).await?;
        let cursor = cursors.as_ref().map(|cursors| cursors.value("")).unwrap_or_default();
        let value_of = |name: &str| match name {
            "cursor" => cursor.parse().map_or_else(|_| Value::Text(cursor.clone()), Value::Integer),
            _ => (self.value_of)(name),
        };
        let (mut spool, mut record, mut rows, mut ticker) = (Spool::new(folder)?, String::new(), 0u64, Ticker::start());
        let save = |columns: &[String], row: Vec<Value>| {
            if rows == 0 {
                write_record(&mut spool, &mut record, columns.iter().map(Value::from))?;
            }
            rows += 1;
            if rows % 10_000 == 0 {
                ticker.say(|| format!("{} read", text::count(rows, "row")));
            }
            write_record(&mut spool, &mut record, row)
        };
        database.for_each_row(self.statement, &value_of, save).await?;
        let links =
            vec![FetchedPage { page: spool.seal(name.clone(), None)?, place: String::new(), item: String::new() }];
        let pages = Pages { name, links, format: Arc::new(Spooled), item_column: None, cursors };
        Fetched::new(pages, &self.statement.with_literal_values(&value_of), spool.digest(), on_change)
    }
}

/// A record is its length and then its cells. A cell is a letter for its type, its length, a
/// colon and its text.
fn write_record(spool: &mut Spool, record: &mut String, values: impl IntoIterator<Item = Value>) -> Result<()> {
    use std::fmt::Write;
    record.clear();
    for value in values {
        let letter = match &value {
            Value::Null => 'n',
            Value::Boolean(_) => 'b',
            Value::Integer(_) => 'i',
            Value::Real(_) => 'f',
            Value::Decimal(_) => 'd',
            // SQLite has no type for dates, and PostgreSQL's plain timestamps come as text.
            Value::Date(_) | Value::Instant(_) => 's',
            Value::Text(text) if parse_iso(text).is_some() => 's',
            Value::Text(_) | Value::Bytes(_) => 't',
        };
        let text = value.to_string();
        write!(record, "{letter}{}:{text}", text.len()).expect("a string takes any text");
    }
    if record.len() > MAX_RECORD_BYTES {
        refuse!("a row of the query is larger than the limit of {} MB", MAX_RECORD_BYTES >> 20);
    }
    spool.write(&(record.len() as u32).to_le_bytes())?;
    spool.write(record.as_bytes())
}

struct Spooled;

struct Rows {
    reader: BufReader<Box<dyn Read>>,
    columns: Vec<String>,
    /// The current record's cells with bars between them, and where each is.
    text: String,
    cells: Vec<(u8, std::ops::Range<usize>)>,
    number: u64,
}

impl Format for Spooled {
    fn decode(&self, stream: &dyn Stream) -> Result<Box<dyn Records>> {
        let mut rows = Rows {
            reader: BufReader::new(stream.open()?),
            columns: Vec::new(),
            text: String::new(),
            cells: Vec::new(),
            number: 0,
        };
        if rows.advance()? {
            (rows.columns, rows.number) =
                ((0..rows.cells.len()).map(|column| rows.cell(column).to_string()).collect(), 0);
        }
        if rows.columns.len() > MAX_COLUMNS {
            refuse!("the query has more than {MAX_COLUMNS} columns");
        }
        Ok(Box::new(rows))
    }
}

impl Rows {
    fn read_record(&mut self) -> io::Result<bool> {
        if self.reader.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let (mut length, mut record) = ([0; 4], String::new());
        self.reader.read_exact(&mut length)?;
        self.reader.by_ref().take(u32::from_le_bytes(length).into()).read_to_string(&mut record)?;
        self.text.clear();
        self.cells.clear();
        let mut rest = record.as_str();
        while let Some((head, tail)) = rest.split_once(':') {
            let (text, after) = tail.split_at(head[1..].parse().map_err(io::Error::other)?);
            self.text.extend([if self.cells.is_empty() { "" } else { "|" }, text]);
            self.cells.push((head.as_bytes()[0], self.text.len() - text.len()..self.text.len()));
            rest = after;
        }
        self.number += 1;
        Ok(true)
    }
}

impl Records for Rows {
    fn advance(&mut self) -> Result<bool> {
        self.read_record().map_err(|error| unreadable("the query's saved rows", error))
    }

    fn columns(&self) -> &[String] {
        &self.columns
    }

    fn cell(&self, column: usize) -> Cell<'_> {
        let (letter, range) = &self.cells[column];
        let text = &self.text[range.clone()];
        match letter {
            b'n' => Cell::Null,
            b'b' => Cell::Boolean(text == "true"),
            b'i' => text.parse().map_or(Cell::Text(text), Cell::Integer),
            b'f' => text.parse().map_or(Cell::Text(text), Cell::Float),
            b'd' => Cell::Decimal(text),
            b's' => Cell::Untyped(text),
            _ => Cell::Text(text),
        }
    }

    fn place(&self) -> String {
        format!("row {}", self.number)
    }

    fn raw(&self) -> &str {
        &self.text
    }
}
