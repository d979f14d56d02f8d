//! Decides, from the surveys, the table and the settings, where each column goes and how it is read. Pure.
//!
//! A file or a query writes the columns that it has. A JSON record is whole: it writes every column that
//! its step has delivered, with NULL for a key that it lacks, so the result never depends on which
//! other records came with it.

use std::collections::BTreeMap;

use super::naming::{Namer, absent, is_inside};
use super::settings::Load;
use super::state::DeliveredColumn;
use super::survey::Survey;
use super::typing::Evidence;
use crate::data::cell::Type;
use crate::data::names::pair;
use crate::data::types::{Basis, FileLocale, Needs, Profile, Reader, family};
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
    pub notes: Vec<String>,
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
    pub fn plan(&self, surveys: &[Survey]) -> Result<Plan> {
        let mut plan = Plan {
            target: Target { table: self.table.name.clone(), ..self.load.target.clone() },
            fields: Vec::new(),
            inputs: Vec::new(),
            is_final: surveys.iter().all(|survey| survey.is_complete),
            uncarried: Vec::new(),
            remedies: BTreeMap::new(),
            notes: Vec::new(),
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
        self.settle_types(&mut plan, surveys, &namer.names)?;
        plan.notes = namer.notes;
        Ok(plan)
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
            reader: Reader { kind: None, basis: Basis::Inferred, mark: None, order: None },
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

    /// `names` are all the columns that the table will have.
    fn settle_types(&self, plan: &mut Plan, surveys: &[Survey], names: &[String]) -> Result<()> {
        let evidence = self.gather_evidence(plan, surveys, names)?;
        let mut readings = vec![Vec::new(); plan.fields.len()];
        for (survey, input) in surveys.iter().zip(&mut plan.inputs) {
            let mut locale = FileLocale::new(survey.decimal_comma_likely);
            for mapping in &input.columns {
                let (kind, basis) = evidence[mapping.field].first_choice();
                mapping
                    .column
                    .iter()
                    .for_each(|&column| locale.learn(&survey.profiles[column], kind.unwrap_or(Type::Text), basis));
            }
            for mapping in &mut input.columns {
                let Some(profile) = mapping.column.map(|column| &survey.profiles[column]) else { continue };
                mapping.reader.mark = locale.mark(profile, &self.load.options);
                mapping.reader.order = locale.order(profile, &self.load.options);
                readings[mapping.field].push((profile, mapping.reader.mark));
            }
        }
        let mut bases = Vec::new();
        for (place, (field, readings)) in plan.fields.iter_mut().zip(readings).enumerate() {
            let typing = evidence[place].settle(Needs::of(readings), self.dialect);
            (field.kind, field.exact, field.widens) = (typing.kind, typing.exact, typing.widens);
            plan.remedies.extend(
                typing.denied.map(|kind| (place, (kind, self.dialect.sql_to_retype(self.table, &field.name, kind)))),
            );
            bases.push(typing.basis);
        }
        for mapping in plan.inputs.iter_mut().flat_map(|input| &mut input.columns) {
            let (field, evidence) = (&plan.fields[mapping.field], &evidence[mapping.field]);
            (mapping.reader.kind, mapping.reader.basis) = (field.kind, bases[mapping.field]);
            mapping.required |= mapping.is_key;
            // A value of the column's very type fits it, however it is spelled.
            let is_same_type = |stored: &str| {
                evidence.declared.as_ref().is_some_and(|declared| declared.exact.as_deref() == Some(stored))
            };
            if let Some(stored) = evidence.stored.filter(|stored| !field.widens && !is_same_type(&stored.declared)) {
                mapping.limit = evidence.setting.map_or(stored.limit, |setting| stored.limit.waived(setting));
            }
            // A column with a limit is of the user's own making.
            mapping.is_unsure_key = mapping.is_key
                && matches!((field.kind, mapping.limit), (Some(Type::Float | Type::Decimal), Limit::None))
                && !evidence.setting.is_some_and(Type::is_number);
        }
        Ok(())
    }

    fn gather_evidence(&self, plan: &Plan, surveys: &[Survey], names: &[String]) -> Result<Vec<Evidence<'_>>> {
        let listed: Vec<_> = self.load.columns.iter().map(|(name, _)| self.dialect.column_name(name)).collect();
        let mut settings = BTreeMap::new();
        for ((name, kind), place) in self.load.columns.iter().zip(pair(&listed, names)) {
            match place {
                Some(place) => settings.insert(&names[place], *kind),
                None => return absent("columns", name, "the input", names.iter().map(String::as_str)),
            };
        }
        let mut columns = vec![Vec::new(); plan.fields.len()];
        for (survey, input) in surveys.iter().zip(&plan.inputs) {
            for mapping in &input.columns {
                columns[mapping.field]
                    .extend(mapping.column.map(|column| (&survey.profiles[column], &survey.declared_types[column])));
            }
        }
        let evidence = plan.fields.iter().zip(columns).map(|(field, columns)| {
            let profiles = || columns.iter().map(|&(profile, _)| profile);
            // Words such as NA are text only if the whole column has nothing else.
            let only_words = plan.is_final && profiles().any(Profile::has_cells);
            // An input with neither a type nor a value for the column has no say.
            let mut types = columns
                .iter()
                .filter(|(profile, declared)| declared.is_some() || profile.has_cells())
                .map(|&(_, declared)| declared);
            let first = types.next().cloned().flatten();
            Evidence {
                stored: self.table.column(&field.name),
                is_key: plan.target.key.contains(&field.name) || self.table.is_in_a_key(&field.name),
                holds_long_integers: self.long_integers.contains(&field.name),
                setting: settings.get(&field.name).copied(),
                declared: types.fold(first, |agreed, other| match (agreed?, other.as_ref()?) {
                    (agreed, other) if agreed == *other => Some(agreed),
                    (agreed, other) => (agreed.kind == other.kind).then(|| agreed.kind.into()),
                }),
                family: family(profiles()).or(only_words.then_some(Type::Text)),
            }
        });
        Ok(evidence.collect())
    }
}
