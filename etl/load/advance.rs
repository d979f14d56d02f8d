//! Works out where a step's watermarks will stand once an input is loaded.
//!
//! A row that is dated in the future is loaded, but does not move the cursor, or no other row would
//! ever be asked for again.

use std::collections::BTreeMap;

use chrono::{DateTime, NaiveDateTime, TimeDelta, Utc};

use super::cursor::{AlreadyLoadedFilter, Cursor, CursorReader, Position, Watermark, Watermarks, cell_hashes};
use crate::base::{text, time};
use crate::data::names::tidy;
use crate::formats::error::{Result, quote, refuse};
use crate::formats::{Records, fingerprint};
use crate::sources::Input;

const MAX_REMEMBERED_ROWS: usize = 500_000;
const MAX_ROWS_WITH_CELLS: usize = 500;
/// How many values in the future are remembered as told.
const MAX_TOLD: usize = 100;
/// A time with no offset may be that of any zone.
const ZONE_SLACK: TimeDelta = TimeDelta::hours(14);
const CLOCK_SLACK: TimeDelta = TimeDelta::minutes(10);
/// A value that is less far ahead is not worth a warning.
const WARNING_SLACK: TimeDelta = TimeDelta::days(2);
/// How far ahead a feed may lie whose every row is in the future, as forecasts are.
pub const FORECAST_SLACK: TimeDelta = TimeDelta::days(366);

pub struct Advance {
    pub watermarks: Watermarks,
    pub warnings: Vec<String>,
}

pub struct Advancer<'a> {
    pub cursor: &'a Cursor,
    pub appends: bool,
    pub now: DateTime<Utc>,
}

/// One item's watermark on its way up.
#[derive(Default)]
struct Climb {
    watermark: Watermark,
    highest: Option<Position>,
    below: Option<Position>,
    /// The rows that an append left out for lying below the cursor.
    passed_over: u64,
}

impl Climb {
    fn reach(&mut self, position: &Position, value: &str) {
        if Some(position) > self.highest.as_ref() {
            self.below = self.highest.replace(position.clone());
            self.watermark.below = self.watermark.highest.replace(value.to_owned());
        } else if Some(position) < self.highest.as_ref() && Some(position) > self.below.as_ref() {
            self.below = Some(position.clone());
            self.watermark.below = Some(value.to_owned());
        }
    }
}

impl Advancer<'_> {
    pub fn advance(&self, input: &dyn Input, old: &Watermarks) -> Result<Advance> {
        let mut advance = self.scan(input, old, self.now)?;
        let is_past = |value: &String| !self.is_after(self.now, value);
        let has_past = advance.watermarks.values().any(|watermark| watermark.highest.as_ref().is_some_and(is_past));
        if !has_past && !advance.watermarks.is_empty() {
            advance = self.scan(input, old, self.now + FORECAST_SLACK)?;
        }
        if self.appends {
            self.remember_cells(input, &mut advance.watermarks)?;
        }
        Ok(advance)
    }

    /// Notes the cells of the rows that may come again. Which those are is known only once the input has been scanned.
    fn remember_cells(&self, input: &dyn Input, watermarks: &mut Watermarks) -> Result<()> {
        let (mut records, mut reader) = (input.open()?, CursorReader::new(self.cursor));
        while records.advance()? {
            reader.read(&*records);
            if let Some(watermark) = watermarks.get_mut(records.item())
                && watermark.cells.len() < MAX_ROWS_WITH_CELLS
                && let Some(rows) = watermark.rows.get(&reader.value)
                && let Some((&row, _)) = rows.get_key_value(&fingerprint(&*records))
            {
                watermark.cells.insert(row, cell_hashes(&*records));
            }
        }
        Ok(())
    }

    /// Whether `value` stands for a time after `instant`, however its clock was set.
    pub fn is_after(&self, instant: DateTime<Utc>, value: &str) -> bool {
        self.cursor
            .position(value)
            .is_some_and(|position| self.lies_after(instant, &position, value, self.counts_time()))
    }

    fn lies_after(&self, instant: DateTime<Utc>, position: &Position, value: &str, counts_time: bool) -> bool {
        let time = match *position {
            Position::Time(time) => Some(time),
            Position::Number(count, _) if counts_time => unix_time(count),
            _ => None,
        };
        time.is_some_and(|time| {
            let is_local = || time::parse(value, self.cursor.date_order).is_some_and(|parsed| parsed.offset.is_none());
            time > instant.naive_utc() + CLOCK_SLACK && (time > instant.naive_utc() + ZONE_SLACK || !is_local())
        })
    }

    /// Whether the column's name says that a number in it is a Unix time.
    fn counts_time(&self) -> bool {
        let name = tidy(&self.cursor.column);
        ["_at", "dat", "time", "stamp", "date", "_ts", "updated", "created", "modified"]
            .iter()
            .any(|ending| name.ends_with(ending))
            || name == "ts"
    }

    fn scan(&self, input: &dyn Input, old: &Watermarks, horizon: DateTime<Utc>) -> Result<Advance> {
        let mut climbs: BTreeMap<String, Climb> =
            old.iter().map(|(item, old)| (item.clone(), self.begin(old))).collect();
        let (mut records, mut reader) = (input.open()?, CursorReader::new(self.cursor));
        let mut filter = self.appends.then(|| AlreadyLoadedFilter::new(self.cursor, old));
        let (mut untold, mut first_untold, mut has_rows) = (0, None, false);
        let counts_time = self.counts_time();
        // All the rows, and those at the end that share a value.
        let (mut rows, mut tied, mut last_value) = (0, 0, String::new());
        while records.advance()? {
            has_rows = true;
            reader.read(&*records);
            rows += 1;
            tied = if reader.value == last_value { tied + 1 } else { 1 };
            last_value.clone_from(&reader.value);
            if records.flaw().is_some() || reader.flaw().is_some() {
                continue;
            }
            if !climbs.contains_key(records.item()) {
                climbs.insert(
                    records.item().to_owned(),
                    self.begin(&Watermark { appended: Some(0), ..Watermark::default() }),
                );
            }
            let climb = climbs.get_mut(records.item()).expect("it was just added");
            let is_old = filter.as_mut().is_some_and(|filter| filter.is_old(&*records, &reader));
            let value = &reader.value;
            match &reader.position {
                Some(position) if self.lies_after(horizon, position, value, counts_time) => {
                    let told = &mut climb.watermark.told;
                    if self.lies_after(horizon + WARNING_SLACK, position, value, counts_time)
                        && !told.contains(value)
                        && told.len() < MAX_TOLD
                    {
                        told.push(value.clone());
                        untold += 1;
                        first_untold.get_or_insert_with(|| {
                            format!("{} {} ({})", input.name(), records.place(), quote(records.raw()))
                        });
                    }
                }
                Some(position) => {
                    let left_behind = climb
                        .watermark
                        .highest
                        .clone()
                        .filter(|_| self.appends && Some(position) > climb.highest.as_ref());
                    left_behind.and_then(|highest| climb.watermark.rows.remove(&highest));
                    climb.reach(position, value);
                    climb.watermark.is_text = reader.is_text;
                }
                None => {}
            }
            if is_old {
                climb.passed_over += 1;
            } else if self.appends {
                self.remember(climb, &reader, &*records)?;
            }
        }
        if has_rows && !reader.has_column() && old.is_empty() {
            let (name, columns) = (&self.cursor.column, records.columns().iter().map(String::as_str));
            refuse!("`cursor` names {name}, but the source has no such column; {}", text::suggest(name, columns));
        }
        let mut warnings = Vec::new();
        if let Some(row) = first_untold {
            let others = if untold > 1 {
                format!(", and so do {}", text::count(untold - 1, "other value"))
            } else {
                String::new()
            };
            warnings.push(format!(
                "{} lies in the future in {row}{others}; such a row is loaded, and does not move the cursor",
                self.cursor.column
            ));
        }
        if has_rows && !reader.has_column() {
            warnings.push(format!("no row has {}, so the cursor stays where it is", self.cursor.column));
        }
        if self.cursor.row_limit == Some(rows) && tied > 1 {
            warnings.push(format!(
                "LIMIT {rows} ends among rows that share the {} {}, so others with that value may never load; \
                 raise the limit, or use a cursor column whose values are unique",
                self.cursor.column,
                quote(&last_value)
            ));
        }
        let lacks_cells = |watermark: &Watermark| watermark.cells.len() >= MAX_ROWS_WITH_CELLS;
        if filter.is_some_and(|filter| filter.has_met_other_columns) && old.values().any(lacks_cells) {
            warnings.push(
                "the source's columns have changed, so some of the many rows at the cursor may have been added twice; set a `key`".to_owned(),
            );
        }
        let lost: u64 =
            climbs.iter().filter_map(|(item, climb)| climb.passed_over.checked_sub(old.get(item)?.appended?)).sum();
        if lost > 0 {
            warnings.push(format!(
                "at least {} below the cursor came late or changed, which an append leaves out; set a `key`",
                text::count(lost, "row")
            ));
        }
        Ok(Advance { watermarks: climbs.into_iter().map(|(item, climb)| (item, self.end(climb))).collect(), warnings })
    }

    fn begin(&self, old: &Watermark) -> Climb {
        let position = |value: &Option<String>| self.cursor.position(value.as_ref()?);
        let watermark = Watermark { floor: old.below.clone(), ..old.clone() };
        Climb { highest: position(&old.highest), below: position(&old.below), watermark, passed_over: 0 }
    }

    /// Notes a row that an append is about to load, if it may come again.
    fn remember(&self, climb: &mut Climb, reader: &CursorReader<'_>, records: &dyn Records) -> Result<()> {
        climb.watermark.appended = climb.watermark.appended.map(|count| count + 1);
        if reader.position.is_some() && reader.position < climb.highest {
            return Ok(());
        }
        let row = fingerprint(records);
        let rows = climb.watermark.rows.entry(reader.value.clone()).or_default();
        *rows.entry(row).or_default() += 1;
        if rows.len() > MAX_REMEMBERED_ROWS || climb.watermark.rows.len() > MAX_REMEMBERED_ROWS / 10 {
            refuse!(
                "too many rows share the cursor's value {}, or lie in the future; set a `key`",
                quote(&reader.value)
            );
        }
        Ok(())
    }

    fn end(&self, mut climb: Climb) -> Watermark {
        let is_ahead = |value: &String| value.is_empty() || self.cursor.position(value) >= climb.highest;
        climb.watermark.rows.retain(|value, _| is_ahead(value));
        let Watermark { rows, cells, .. } = &mut climb.watermark;
        cells.retain(|row, _| rows.values().any(|rows| rows.contains_key(row)));
        climb.watermark.told.retain(is_ahead);
        climb.watermark
    }
}

/// In seconds or milliseconds, if it lies between 2001 and the year 5000.
fn unix_time(count: i128) -> Option<NaiveDateTime> {
    let seconds = match count {
        1_000_000_000..100_000_000_000 => count,
        1_000_000_000_000..100_000_000_000_000 => count / 1000,
        _ => return None,
    };
    DateTime::from_timestamp(seconds as i64, 0).map(|time| time.naive_utc())
}

/// Whether `input` has a row that was loaded under `watermarks`.
pub fn repeats_rows(cursor: &Cursor, input: &dyn Input, watermarks: &Watermarks) -> Result<bool> {
    let (mut records, mut reader) = (input.open()?, CursorReader::new(cursor));
    let mut filter = AlreadyLoadedFilter::new(cursor, watermarks);
    while filter.recognised == 0 && records.advance()? {
        reader.read(&*records);
        filter.is_old(&*records, &reader);
    }
    Ok(filter.recognised > 0)
}
