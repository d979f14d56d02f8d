//! How far a source has been read, so that the next load asks only for more.
//!
//! A row may commit after rows with higher values were read, or tie with the highest. So an upsert
//! asks again from just below where the run before it ended, and its key takes care of the overlap.
//! An append cannot overlap: it asks from the highest value, and knows the rows that it has had at it.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{NaiveDateTime, TimeDelta};
use serde::{Deserialize, Serialize};

use crate::base::time::{self, DateOrder};
use crate::data::cell::Cell;
use crate::data::names::pair;
use crate::formats::error::quote;
use crate::formats::{Records, fingerprint};

/// The `cursor` setting.
#[derive(Clone)]
pub struct Cursor {
    /// As the source calls it.
    pub column: String,
    pub start: String,
    /// `start` is written in quotes.
    pub is_start_text: bool,
    pub look_back: Option<LookBack>,
    /// Whether to ask for the last run's rows again. A source that gives only its first rows would never get further.
    pub overlaps: bool,
    /// The `LIMIT` of its query.
    pub row_limit: Option<u64>,
    pub date_order: Option<DateOrder>,
}

#[derive(Clone, Copy)]
pub enum LookBack {
    Time(Duration),
    Count(u64),
}

/// A cursor's value, in its order.
#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub enum Position {
    /// The whole part and the fraction, so that a long id keeps every digit.
    Number(i128, f64),
    Time(NaiveDateTime),
    Text(String),
}

impl Position {
    pub fn parse(text: &str, order: Option<DateOrder>) -> Self {
        if let Ok(whole) = text.parse() {
            return Self::Number(whole, 0.0);
        }
        match (text.parse::<f64>(), text) {
            (Ok(number), _) if number.is_finite() => Self::Number(number.trunc() as i128, number.fract()),
            (_, "infinity") => Self::Time(NaiveDateTime::MAX),
            (_, "-infinity") => Self::Time(NaiveDateTime::MIN),
            _ => time::parse(text, order).map_or_else(|| Self::Text(text.to_owned()), |time| Self::Time(time.utc())),
        }
    }

    /// Appends bytes that sort as positions of one kind do.
    pub fn write_sort_key(&self, out: &mut Vec<u8>) {
        let (whole, fraction) = match self {
            Self::Number(whole, fraction) => (*whole, (fraction + 1.0).to_bits()),
            Self::Time(time) => (time.and_utc().timestamp().into(), time.and_utc().timestamp_subsec_nanos().into()),
            Self::Text(text) => return out.extend(text.bytes()),
        };
        out.extend((whole ^ i128::MIN).to_be_bytes().into_iter().chain(fraction.to_be_bytes()));
    }
}

/// How often each row, by its fingerprint, has been loaded.
pub type RowCounts = BTreeMap<u64, u32>;

/// A hash of each of a row's values, by its column's name and declared type.
pub type CellHashes = BTreeMap<String, u32>;

pub fn cell_hashes(records: &dyn Records) -> CellHashes {
    let hash = |(column, name): (usize, &String)| {
        let kind = records.declared_type(column).map_or("", |declared| declared.kind.name());
        (format!("{name} {kind}"), crc32fast::hash(records.cell(column).to_string().as_bytes()))
    };
    records.columns().iter().enumerate().filter(|&(column, _)| records.has(column)).map(hash).collect()
}

/// Each value is spelled as the source spelled it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Watermark {
    /// The highest value loaded, but for those that lie in the future.
    pub highest: Option<String>,
    /// The highest value below that. Asking for more than it gives the rows that tie with `highest`.
    pub below: Option<String>,
    /// Where an overlapping load asks from: `below` as it was one run earlier.
    pub floor: Option<String>,
    /// The source has the values as text, such as `000102`.
    pub is_text: bool,
    /// For an append: by value, the rows that may come again. Those are at `highest`, above it, or have no value.
    pub rows: BTreeMap<String, RowCounts>,
    /// The cells of the first of those, by fingerprint, so that they are known after a change of columns.
    pub cells: BTreeMap<u64, CellHashes>,
    /// For an append: how many rows it has loaded, if that is known.
    pub appended: Option<u64>,
    /// The values in the future that the user has been warned of.
    pub told: Vec<String>,
}

/// By item of `each`. With no list, the only item is empty.
pub type Watermarks = BTreeMap<String, Watermark>;

impl Cursor {
    /// What `{{ cursor }}` and `:cursor` stand for.
    pub fn offer(&self, watermark: Option<&Watermark>) -> String {
        let earlier = watermark.and_then(|watermark| match (&watermark.highest, self.look_back) {
            (None, _) => None,
            (Some(highest), Some(_)) => self.look_back_from(highest).or(watermark.floor.clone()),
            (Some(_), None) if self.overlaps => watermark.floor.clone(),
            (Some(highest), None) => Some(highest.clone()),
        });
        earlier
            .filter(|earlier| self.position(earlier) >= self.position(&self.start))
            .unwrap_or_else(|| self.start.clone())
    }

    /// The value that is `look_back` before `value`, spelled as that is.
    pub fn look_back_from(&self, value: &str) -> Option<String> {
        match (self.look_back?, Position::parse(value, self.date_order)) {
            (LookBack::Count(0), _) => Some(value.to_owned()),
            (LookBack::Count(count), Position::Number(whole, _)) => {
                let width = if value.starts_with('0') { value.len() } else { 0 };
                Some(format!("{:0width$}", whole - i128::from(count)))
            }
            (LookBack::Time(length), Position::Time(_)) => {
                time::earlier_in_same_spelling(value, self.date_order, TimeDelta::from_std(length).ok()?)
            }
            _ => None,
        }
    }

    /// `None` if `value` is of another kind than `start`.
    pub fn position(&self, value: &str) -> Option<Position> {
        like(&Position::parse(&self.start, self.date_order), value, self.date_order)
    }
}

fn like(start: &Position, value: &str, order: Option<DateOrder>) -> Option<Position> {
    match (start, Position::parse(value, order)) {
        // Some ids that mix letters and digits happen to have only digits.
        (Position::Text(_), Position::Number(..)) => Some(Position::Text(value.to_owned())),
        (_, position) => (std::mem::discriminant(start) == std::mem::discriminant(&position)).then_some(position),
    }
}

/// Follows the cursor's column through an input.
pub struct CursorReader<'a> {
    cursor: &'a Cursor,
    start: Position,
    column: Option<usize>,
    /// How many columns there were when it was last looked for.
    width: usize,
    /// The current record's value. Empty if it has none.
    pub value: String,
    /// `None` if it has no value, or one that cannot move the cursor.
    pub position: Option<Position>,
    pub is_text: bool,
}

impl<'a> CursorReader<'a> {
    pub fn new(cursor: &'a Cursor) -> Self {
        let start = Position::parse(&cursor.start, cursor.date_order);
        Self { cursor, start, column: None, width: 0, value: String::new(), position: None, is_text: false }
    }

    pub fn has_column(&self) -> bool {
        self.column.is_some()
    }

    pub fn read(&mut self, records: &dyn Records) {
        use std::fmt::Write;
        if self.width != records.columns().len() {
            self.width = records.columns().len();
            self.column = pair(&[&self.cursor.column], records.columns())[0];
        }
        let cell = self.column.map_or(Cell::Null, |column| records.cell(column));
        self.value.clear();
        match cell {
            Cell::Untyped(text) | Cell::Text(text) => self.value.push_str(text.trim()),
            _ => write!(self.value, "{cell}").expect("a string takes any text"),
        }
        self.is_text = matches!(cell, Cell::Text(_));
        self.position =
            if self.value.is_empty() { None } else { like(&self.start, &self.value, self.cursor.date_order) };
    }

    /// What makes the current record a bad row.
    pub fn flaw(&self) -> Option<String> {
        (self.position.is_none() && !self.value.is_empty()).then(|| {
            let (value, start) = (quote(&self.value), quote(&self.cursor.start));
            let hint = if time::parse(&self.value, Some(DateOrder::Dmy)).is_some()
                && matches!(self.start, Position::Time(_))
            {
                "; set `date_order`"
            } else {
                ""
            };
            format!(
                "{value} cannot move the cursor, which needs a value of the same kind as its `start`, {start}{hint}"
            )
        })
    }
}

/// For an append: recognises the rows from before the cursor, and those at it that were loaded already.
pub struct AlreadyLoadedFilter {
    items: BTreeMap<String, LoadedRows>,
    /// How many rows it has recognised.
    pub recognised: u64,
    /// It has recognised a row whose columns have changed.
    pub has_met_other_columns: bool,
}

/// One item's rows.
struct LoadedRows {
    highest: Option<Position>,
    /// Those that may still come again.
    left: RowCounts,
    /// The position, the fingerprint and the cells of some of them.
    cells: Vec<(Option<Position>, u64, CellHashes)>,
}

impl AlreadyLoadedFilter {
    pub fn new(cursor: &Cursor, watermarks: &Watermarks) -> Self {
        let items = watermarks.iter().map(|(item, watermark)| {
            let rows = || watermark.rows.iter().flat_map(|(value, rows)| rows.iter().map(move |row| (value, row)));
            let with_cells = |(value, (row, _)): (&String, (&u64, &u32))| {
                let cells = watermark.cells.get(row)?.clone();
                Some((cursor.position(value).filter(|_| !value.is_empty()), *row, cells))
            };
            let loaded = LoadedRows {
                highest: watermark.highest.as_ref().and_then(|highest| cursor.position(highest)),
                left: rows().map(|(_, (row, count))| (*row, *count)).collect(),
                cells: rows().filter_map(with_cells).collect(),
            };
            (item.clone(), loaded)
        });
        Self { items: items.collect(), recognised: 0, has_met_other_columns: false }
    }

    /// `reader` has read the current record.
    pub fn is_old(&mut self, records: &dyn Records, reader: &CursorReader<'_>) -> bool {
        let Some(loaded) = self.items.get_mut(records.item()) else { return false };
        if reader.position.is_some() && reader.position < loaded.highest {
            return true;
        }
        let mut row = fingerprint(records);
        if !loaded.left.contains_key(&row)
            && let Some(earlier) = loaded.find_with_other_columns(records, reader)
        {
            (row, self.has_met_other_columns) = (earlier, true);
        }
        let Some(left) = loaded.left.get_mut(&row).filter(|left| **left > 0) else { return false };
        *left -= 1;
        self.recognised += 1;
        true
    }
}

impl LoadedRows {
    /// The fingerprint of a row that had other columns than the current record, and agrees with it in the rest.
    fn find_with_other_columns(&self, records: &dyn Records, reader: &CursorReader<'_>) -> Option<u64> {
        let mut tied = self
            .cells
            .iter()
            .filter(|(position, row, _)| *position == reader.position && self.left[row] > 0)
            .peekable();
        tied.peek()?;
        let now = cell_hashes(records);
        let is_same_row = |before: &CellHashes| {
            let mut shared = before.iter().filter_map(|(column, hash)| Some(now.get(column)? == hash));
            // One shared column is the cursor's own.
            !before.keys().eq(now.keys()) && shared.clone().count() > 1 && shared.all(|is_equal| is_equal)
        };
        tied.find(|(.., before)| is_same_row(before)).map(|&(_, row, _)| row)
    }
}
