//! What a load did, and what the user is told of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::feed::Fed;
use super::plan::Plan;
use super::rejects::Rejects;
use super::state::{DeliveredColumn, LoadState};
use super::survey::Survey;
use crate::base::{redact, text};
use crate::data::Value;
use crate::data::cell::Type;
use crate::db::{Dialect, Mode, Table, Written};
use crate::formats::error::quote;

/// It is kept in the receipt, so that a repeated attempt tells the same.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Loaded {
    pub written: Written,
    pub rejects: Rejects,
    #[serde(rename = "remarks")]
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    /// Why no row was new or changed, if the step is to end with no data.
    pub no_data: Option<String>,
    /// Each column's name and type.
    #[serde(skip)]
    pub columns: Vec<(String, &'static str)>,
    /// For a dry run: the first rows, as they would be stored in `columns`.
    #[serde(skip)]
    pub preview: Vec<Vec<Value>>,
}

impl Loaded {
    /// An input's name may hold a secret, as a URL's path does.
    pub(super) fn scrub(&mut self) {
        let texts = self.notes.iter_mut().chain(&mut self.warnings).chain(&mut self.no_data);
        texts.for_each(|text| *text = redact::scrub(text).into_owned());
    }

    /// Tells what was assumed or passed over, once for each topic.
    pub(super) fn tell_of_reading(&mut self, plan: &Plan, fed: &mut Fed) {
        for (remark, others) in &fed.remarks {
            let likewise = if *others > 0 {
                format!("; likewise in {}", text::count(*others, "more file"))
            } else {
                String::new()
            };
            (if remark.is_warning { &mut self.warnings } else { &mut self.notes })
                .push(format!("{}{likewise}", remark.words));
        }
        self.notes.extend(plan.notes.iter().cloned());
        self.warnings.extend(plan.warnings.iter().cloned());
        if let Some(first) = &fed.first_no_value {
            let columns: Vec<&String> = fed.no_values.keys().map(|&field| &plan.fields[field].name).collect();
            let cells = text::count(fed.no_values.values().sum::<u64>(), "cell");
            self.notes.push(format!("read {cells} such as {} as NULL, in {}", quote(first), text::few(&columns)));
        }
        self.preview = std::mem::take(&mut fed.preview);
    }

    /// Tells of the types that the plan gives to columns of `table`.
    pub(super) fn tell_of_types(&mut self, plan: &Plan, table: &Table, dialect: Dialect) {
        for field in &plan.fields {
            let (name, before) = (&field.name, table.column(&field.name));
            self.columns.push((name.clone(), field.kind.map_or("(no value yet)", Type::name)));
            if let (true, Some(from), Some(to)) = (field.widens, before.and_then(|column| column.kind), field.kind) {
                let from = if from == to { before.map_or("", |column| &column.declared) } else { from.name() };
                self.notes.push(format!("widened {name} from {from} to {}", to.name()));
            }
            if field.kind == Some(Type::Decimal) && !dialect.has_decimals() && (before.is_none() || field.widens) {
                self.warnings.push(text_decimal_warning(name));
            }
        }
    }

    /// Compares the counts that files state with the records that they had.
    pub(super) fn tell_of_stated_counts(&mut self, fed: &Fed) {
        // Saved pages each state the count of them all.
        let is_met = |&(_, stated, had): &(String, u64, u64)| stated <= had || stated <= fed.records;
        match fed.stated_counts.iter().find(|count| !is_met(count)) {
            Some((name, stated, had)) => {
                self.warnings.push(format!(
                    "{name} states {}, and holds {}",
                    text::count(stated, "record"),
                    text::number(had)
                ));
            }
            None if fed.stated_counts.iter().map(|(_, stated, _)| stated).sum::<u64>() == fed.records
                && fed.records > 0 =>
            {
                self.notes.push(stated_count_note(fed.records));
            }
            None => {}
        }
    }

    /// In a replace, an input with no rows takes its earlier ones out of the table.
    pub(super) fn tell_of_empty_inputs(&mut self, surveys: &[Survey]) {
        let empty: Vec<&str> = surveys.iter().filter(|survey| survey.is_empty).map(|survey| &*survey.name).collect();
        self.warnings.extend(empty_parts_warning(&empty));
    }

    /// Adds the plan's columns to those that the step has delivered, and warns once of any that stop coming.
    /// Where old inputs `are_read_again`, only the last one shows what comes now.
    pub(super) fn track_columns(
        &mut self,
        state: &mut LoadState,
        plan: &Plan,
        surveys: &[Survey],
        table: &Table,
        are_read_again: bool,
    ) {
        state.columns.retain(|name, _| table.column(name).is_some());
        let mut missing = BTreeMap::<String, &str>::new();
        for (input, survey) in plan.inputs.iter().zip(surveys).filter(|(_, survey)| !survey.is_empty) {
            let present =
                input.columns.iter().filter_map(|mapping| Some((&plan.fields[mapping.field].name, mapping.column?)));
            let present: BTreeMap<&String, usize> = present.collect();
            if are_read_again {
                missing.clear();
            }
            for (name, _) in state.columns.iter().filter(|(name, _)| !survey.is_nested && !present.contains_key(name)) {
                missing.entry(name.clone()).or_insert(&survey.name);
            }
            for (name, column) in present {
                let delivered: &mut DeliveredColumn = state.columns.entry(name.clone()).or_default();
                delivered.header = survey.headers[column].clone();
                delivered.is_json_key = survey.is_nested;
            }
        }
        state.spellings.clone_from(&plan.spellings);
        for (&field, unit) in &plan.units {
            state
                .columns
                .get_mut(&plan.fields[field].name)
                .into_iter()
                .for_each(|column| column.unit = Some(unit.clone()));
        }
        let mut untold = BTreeMap::<&str, Vec<&str>>::new();
        for (name, column) in state.columns.iter_mut().filter(|(_, column)| !column.is_json_key) {
            if let (Some(input), false) = (missing.get(name), column.is_missed) {
                untold.entry(input).or_default().push(name);
            }
            column.is_missed = missing.contains_key(name);
        }
        for (input, names) in untold {
            let effect = match plan.target.mode {
                Mode::Replace => "its rows have no values there",
                Mode::Append | Mode::Upsert => "stored rows keep their values there, and new rows get none",
            };
            self.warnings.push(format!("{input} lacks {}, which earlier input had; {effect}", names.join(", ")));
        }
        if self.written.has_overwritten_watched {
            let mut names = Vec::new();
            for name in plan.uncarried.iter().map(|&field| &plan.fields[field].name) {
                if let Some(column) = state.columns.get_mut(name).filter(|column| !column.is_missed) {
                    column.is_missed = true;
                    names.push(name.as_str());
                }
            }
            self.warnings.push(format!(
                "no record had {}, so stored values were cleared; if records hold only what changed, set partial = true",
                names.join(", ")
            ));
        }
    }
}

/// `parts` are the files, or the items of `each`, that gave a replace no rows while others gave some.
pub fn empty_parts_warning(parts: &[&str]) -> Option<String> {
    parts.first()?;
    Some(format!(
        "{} gave no rows, which may be an outage, and the table now has none from there; \
         if that is expected, set allow_empty = true",
        text::few(parts)
    ))
}

pub fn stated_count_note(count: u64) -> String {
    format!("{}, as the source states", text::count(count, "row"))
}

pub fn text_decimal_warning(column: &str) -> String {
    format!(
        "{column} has more digits than a SQLite number keeps, so it is stored as text, and sorts and compares as text; \
         in SQL, write CAST({column} AS REAL)"
    )
}
