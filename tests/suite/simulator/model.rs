//! What the manual promises of a run: the table's rows, and whether it fails or warns.
//!
//! The model has no pages and no cursor. It takes all that the source has, so a row that etld's memory hides
//! shows as a difference.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::setup::{Cursor, Mode, Setup, Via};
use super::source::{Event, FUTURE_YEAR, GOING_COLUMN, Input, Offer, Record, time_of};

/// A row's cells that are not NULL.
pub type Row = BTreeMap<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Warning {
    /// A JSON record cleared a column that no record has.
    ClearedByOmission,
    /// A replace kept its rows, as a file or an API had none.
    EmptyAnswer,
    EmptiedAppend,
    FutureRow,
    ColumnStopped,
    NullCursor,
}

impl Warning {
    /// Each with what it must name. The first that a text has decides.
    pub const ALL: [(Self, &str); 6] = [
        (Self::ClearedByOmission, "partial"),
        (Self::EmptyAnswer, "allow_empty"),
        (Self::FutureRow, "future"),
        (Self::EmptiedAppend, "etld reset"),
        (Self::ColumnStopped, GOING_COLUMN),
        (Self::NullCursor, "updated_at"),
    ];

    pub fn of(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|(_, sign)| text.contains(sign)).map(|(warning, _)| warning)
    }
}

#[derive(Debug, Default)]
pub struct Expected {
    pub failure: Option<Event>,
    pub changes_rows: bool,
    pub required: BTreeSet<Warning>,
    /// The required warnings, and those that the manual leaves open.
    pub allowed: BTreeSet<Warning>,
}

impl Expected {
    fn allow(&mut self, warning: Warning, is_required: bool) {
        self.allowed.insert(warning);
        self.required.extend(is_required.then_some(warning));
    }
}

/// What one step has seen since the table was last dropped or, unless it appends, emptied.
#[derive(Clone, Default)]
struct Seen {
    last_inputs: Vec<Input>,
    appended_ids: BTreeSet<i64>,
    warnings: BTreeSet<Warning>,
    table_was_emptied: bool,
}

pub struct Model {
    setup: Setup,
    rows: BTreeMap<i64, Row>,
    steps: [Seen; 2],
    /// By step. The manual does not say whether a warning that comes once comes again for a table that starts anew.
    warnings_ever: BTreeSet<(usize, Warning)>,
}

impl Model {
    pub fn new(setup: Setup) -> Self {
        Self { setup, rows: BTreeMap::new(), steps: Default::default(), warnings_ever: BTreeSet::new() }
    }

    pub fn rows(&self) -> Vec<Row> {
        self.rows.values().cloned().collect()
    }

    pub fn drop_table(&mut self) {
        self.rows.clear();
        self.steps = Default::default();
    }

    pub fn empty_table(&mut self) {
        if self.setup.mode != Mode::Append {
            return self.drop_table();
        }
        self.rows.clear();
        self.steps.iter_mut().for_each(|seen| seen.table_was_emptied = true);
    }

    /// Some warnings are given once, at a moment that the manual leaves open.
    pub fn note_warning(&mut self, step: usize, warning: Warning) {
        self.steps[step].warnings.insert(warning);
        self.warnings_ever.insert((step, warning));
    }

    pub fn run(&mut self, step: usize, offer: &Offer) -> Expected {
        let mut expected = Expected { failure: offer.fault, ..Expected::default() };
        let is_new = |input: &&Input| !self.steps[step].last_inputs.contains(input);
        let new_inputs: Vec<&Input> = offer.inputs.iter().filter(is_new).collect();
        self.expect_warnings_about_source(step, offer, &new_inputs, &mut expected);
        if expected.failure.is_some() {
            expected.required.clear();
            return expected;
        }

        let before = self.rows.clone();
        match self.setup.mode {
            Mode::Upsert => self.upsert(&self.records(new_inputs), &mut expected),
            Mode::Append => self.append(step, &self.records(&offer.inputs)),
            Mode::Replace => self.replace(&self.records(&offer.inputs), !new_inputs.is_empty(), &mut expected),
        }
        expected
            .required
            .retain(|warning| *warning == Warning::EmptyAnswer || !self.warnings_ever.contains(&(step, *warning)));
        expected.changes_rows = self.rows != before;
        self.steps[step].last_inputs = offer.inputs.clone();
        self.steps[step].table_was_emptied = false;
        expected
    }

    /// In SQL, a comparison with the cursor never gives a row that has no time.
    fn is_out_of_reach(&self, record: &Record) -> bool {
        matches!(self.setup.via, Via::Query(_)) && self.setup.cursor == Some(Cursor::Time) && time_of(record).is_none()
    }

    fn records<'a>(&self, inputs: impl IntoIterator<Item = &'a Input>) -> Vec<&'a Record> {
        inputs.into_iter().flat_map(|input| &input.records).filter(|record| !self.is_out_of_reach(record)).collect()
    }

    fn upsert(&mut self, records: &[&Record], expected: &mut Expected) {
        let is_whole = !self.setup.is_tabular() && !self.setup.partial;
        let before = self.rows.clone();
        for record in records {
            let row = self.rows.entry(id_of(record)).or_default();
            write(row, record);
            if is_whole {
                let whole = row_of(record);
                if *row != whole {
                    expected.allow(Warning::ClearedByOmission, false);
                }
                *row = whole;
            }
        }
        let no_record_has = |column: &str| {
            let key = column.split('_').next().unwrap();
            records.iter().all(|record| !record.contains_key(column) && !record.contains_key(key))
        };
        let was_cleared = |(id, row): (&i64, &Row)| {
            row.keys().any(|column| !self.rows[id].contains_key(column) && no_record_has(column))
        };
        if before.iter().any(was_cleared) {
            expected.allow(Warning::ClearedByOmission, true);
        }
    }

    fn append(&mut self, step: usize, records: &[&Record]) {
        for record in records {
            if self.steps[step].appended_ids.insert(id_of(record)) {
                self.rows.insert(id_of(record), row_of(record));
            }
        }
    }

    fn replace(&mut self, records: &[&Record], is_new: bool, expected: &mut Expected) {
        let is_certain = matches!(self.setup.via, Via::Query(_)) || self.setup.allow_empty;
        if is_certain || !records.is_empty() {
            self.rows = records.iter().map(|record| (id_of(record), row_of(record))).collect();
        } else if !self.rows.is_empty() {
            expected.allow(Warning::EmptyAnswer, is_new);
        }
    }

    fn expect_warnings_about_source(&self, step: usize, offer: &Offer, new_inputs: &[&Input], expected: &mut Expected) {
        let seen = &self.steps[step];
        let is_first = |warning| !seen.warnings.contains(&warning);
        let records = || offer.inputs.iter().flat_map(|input| &input.records);

        if seen.table_was_emptied && is_first(Warning::EmptiedAppend) {
            // Of two steps, it is enough that one says so.
            expected.allow(Warning::EmptiedAppend, !self.setup.two_steps);
        }
        if records().any(|record| self.is_out_of_reach(record)) {
            expected.allow(Warning::NullCursor, true);
        }
        if is_first(Warning::FutureRow) && records().filter_map(time_of).any(|time| time.starts_with(FUTURE_YEAR)) {
            expected.allow(Warning::FutureRow, true);
        }
        let lacks_column = |input: &Input| !input.columns.contains(&GOING_COLUMN);
        if self.setup.is_tabular() && is_first(Warning::ColumnStopped) && new_inputs.iter().copied().any(lacks_column) {
            // An input with no rows gives a table no column.
            let came_before = seen.last_inputs.iter().any(|input| !lacks_column(input) && !input.records.is_empty());
            let shows_now = new_inputs.iter().all(|input| lacks_column(input) && !input.records.is_empty());
            expected.allow(Warning::ColumnStopped, came_before && shows_now);
        }
    }
}

fn id_of(record: &Record) -> i64 {
    record["id"].as_i64().unwrap()
}

fn row_of(record: &Record) -> Row {
    let mut row = Row::new();
    write(&mut row, record);
    row
}

/// Sets the columns that the record has, with objects flattened. A null clears a column, or all of an object's.
fn write(row: &mut Row, record: &Record) {
    for (key, value) in record {
        match value {
            Value::Null => row.retain(|column, _| column != key && !column.starts_with(&format!("{key}_"))),
            Value::Object(object) => {
                row.extend(object.iter().map(|(inner, value)| (format!("{key}_{inner}"), value.clone())));
            }
            _ => row.extend([(key.clone(), value.clone())]),
        }
    }
}
