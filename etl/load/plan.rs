//! Decides, from the surveys, the table and the settings, where each column goes. Pure.
//!
//! A file or a query writes the columns that it has. A JSON record is whole: it writes every column that
//! its step has delivered, with NULL for a key that it lacks, so the result never depends on which
//! other records came with it.

use std::collections::BTreeMap;

use super::naming::{Namer, absent, is_inside};
use super::settings::Load;
use super::spellings::Spellings;
use super::state::DeliveredColumn;
use super::survey::Survey;
use crate::data::cell::Type;
use crate::data::names::pair;
use crate::data::types::Reader;
use crate::db::{Dialect, Field, Limit, Mode, Table, Target};
use crate::formats::error::Result;

/// What a plan is made from, besides the surveys.
pub struct Planner<'a> {
    pub load: &'a Load,
    pub table: &'a Table,
    pub dialect: Dialect,
    /// The columns that this step has written to.
    pub delivered: &'a BTreeMap<String, DeliveredColumn>,
    /// Those, and for `etld load` the columns of its other sources too.
    pub headers: &'a BTreeMap<String, DeliveredColumn>,
    /// The stored columns that have an integer which a float would round.
    pub long_integers: &'a [String],
    /// How this step's inputs have been spelled, and for `etld load` those of its other sources.
    pub spellings: &'a Spellings,
    pub other_spellings: &'a [&'a Spellings],
    pub reset_command: &'a str,
}

pub struct Plan {
    /// With its key as the table spells it.
    pub target: Target,
    pub fields: Vec<Field>,
    /// One for each input.
    pub inputs: Vec<InputMapping>,
    /// Made from every record, so that a cell that does not fit is at fault, and not the plan.
    pub is_final: bool,
    /// The fields that no record carries, and that an upsert therefore clears.
    pub uncarried: Vec<usize>,
    /// By field: the type that would hold the values which it cannot, and the SQL that gives it that type.
    pub remedies: BTreeMap<usize, (Type, String)>,
    /// What the step is to remember: the spellings, and by field the names of units.
    pub spellings: Spellings,
    pub units: BTreeMap<usize, String>,
    /// A column is text for the share of its odd cells, which a sample may get wrong.
    pub rests_on_shares: bool,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

/// How one input's columns reach the table.
pub struct InputMapping {
    /// The number of columns that the survey met.
    pub width: usize,
    /// In the order of their fields.
    pub columns: Vec<ColumnMapping>,
    /// As in `Placement`.
    pub blank: Vec<usize>,
    /// Each record sets only the columns that it has.
    pub is_patch: bool,
}

pub struct ColumnMapping {
    /// `None` for a JSON key that the input lacks.
    pub column: Option<usize>,
    /// The input's columns for the objects that this one's key lies in. A null there clears it.
    pub parents: Vec<usize>,
    pub field: usize,
    pub reader: Reader,
    pub is_key: bool,
    pub required: bool,
    pub limit: Limit,
    /// Part of the key, and taken for a fraction without the user's word.
    pub is_unsure_key: bool,
}

impl Planner<'_> {
    /// The plan with no types yet, and all the columns that the table will have.
    pub fn place(&self, surveys: &[Survey]) -> Result<(Plan, Vec<String>)> {
        let mut plan = Plan {
            target: Target { table: self.table.name.clone(), ..self.load.target.clone() },
            fields: Vec::new(),
            inputs: Vec::new(),
            is_final: surveys.iter().all(|survey| survey.is_complete),
            uncarried: Vec::new(),
            remedies: BTreeMap::new(),
            spellings: Spellings::new(),
            units: BTreeMap::new(),
            rests_on_shares: false,
            notes: Vec::new(),
            warnings: Vec::new(),
        };
        let mut namer = Namer::new(self.load, self.table, self.dialect, self.headers.clone());
        let mut json_keys = self.delivered_json_keys(surveys);
        for survey in surveys {
            let placement = namer.place(survey, surveys)?;
            let mut columns = Vec::new();
            for (column, name) in placement.columns {
                columns.push(self.map(&mut plan.fields, &name, Some(column)));
                json_keys.extend(survey.is_nested.then(|| (name, survey.headers[column].clone())));
            }
            let is_patch = self.load.is_partial && survey.is_nested;
            plan.inputs.push(InputMapping { width: survey.headers.len(), columns, blank: placement.blank, is_patch });
        }
        self.settle_key(&mut plan, surveys)?;
        if self.load.target.mode == Mode::Upsert {
            self.complete_json_records(&mut plan, surveys, &json_keys);
        }
        plan.inputs.iter_mut().for_each(|input| input.columns.sort_by_key(|mapping| mapping.field));
        plan.notes = namer.notes;
        Ok((plan, namer.names))
    }

    /// A mapping to the field called `name`, which is added if it is new. Its reader is settled later.
    fn map(&self, fields: &mut Vec<Field>, name: &str, column: Option<usize>) -> ColumnMapping {
        let stored = self.table.column(name);
        let field = fields.iter().position(|field| field.name == name).unwrap_or_else(|| {
            let has_inexact_equality = stored.is_some_and(|stored| stored.has_inexact_equality);
            fields.push(Field { name: name.to_owned(), has_inexact_equality, ..Field::default() });
            fields.len() - 1
        });
        ColumnMapping {
            column,
            parents: Vec::new(),
            field,
            reader: Reader::default(),
            is_key: false,
            required: stored.is_some_and(|stored| stored.required),
            limit: Limit::None,
            is_unsure_key: false,
        }
    }

    /// By column, the path of each JSON key that the step has delivered, or whose object an input says is null.
    fn delivered_json_keys(&self, surveys: &[Survey]) -> BTreeMap<String, String> {
        let is_spoken_of =
            |path: &str| surveys.iter().flat_map(|survey| &survey.headers).any(|header| is_inside(path, header));
        let keys = self.headers.iter().filter(|(name, column)| {
            let is_writable = self.table.column(name).is_some_and(|stored| !stored.is_generated);
            column.is_json_key && is_writable && (self.delivered.contains_key(*name) || is_spoken_of(&column.header))
        });
        keys.map(|(name, column)| (name.clone(), column.header.clone())).collect()
    }

    fn settle_key(&self, plan: &mut Plan, surveys: &[Survey]) -> Result<()> {
        let names: Vec<_> = plan.fields.iter().map(|field| field.name.as_str()).collect();
        let wanted: Vec<_> = plan.target.key.iter().map(|key| self.dialect.column_name(key)).collect();
        for (key, place) in plan.target.key.iter_mut().zip(pair(&wanted, &names)) {
            for (survey, input) in surveys.iter().zip(&mut plan.inputs) {
                match input.columns.iter_mut().find(|mapping| Some(mapping.field) == place) {
                    Some(mapping) => mapping.is_key = true,
                    None if survey.is_empty => {}
                    None => {
                        return absent(
                            "key",
                            key,
                            &survey.name,
                            input.columns.iter().map(|mapping| names[mapping.field]),
                        );
                    }
                }
            }
            *key = place.map_or_else(String::new, |place| names[place].to_owned());
        }
        Ok(())
    }

    /// Gives each JSON input a mapping for each of `json_keys`, which are paths by column.
    fn complete_json_records(&self, plan: &mut Plan, surveys: &[Survey], json_keys: &BTreeMap<String, String>) {
        let carried = plan.fields.len();
        for (survey, input) in
            surveys.iter().zip(&mut plan.inputs).filter(|(survey, _)| survey.is_nested && !survey.is_empty)
        {
            for (name, path) in json_keys {
                let parents: Vec<usize> =
                    (0..survey.headers.len()).filter(|&column| is_inside(path, &survey.headers[column])).collect();
                let mapping = match input.columns.iter().position(|mapping| plan.fields[mapping.field].name == *name) {
                    Some(place) => &mut input.columns[place],
                    None if input.is_patch && parents.is_empty() => continue,
                    None => input.columns.push_mut(self.map(&mut plan.fields, name, None)),
                };
                if mapping.field >= carried && parents.is_empty() && !plan.uncarried.contains(&mapping.field) {
                    plan.uncarried.push(mapping.field);
                }
                mapping.parents = parents;
            }
        }
    }
}
