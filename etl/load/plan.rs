//! Decides, from the surveys, the table and the settings, where each column goes and how it is read.

use super::Load;
use super::survey::Survey;
use crate::base::text;
use crate::data::cell::Type;
use crate::data::names::{pair, tidy};
use crate::data::types::{Basis, FileLocale, Profile, Reader, family, infer};
use crate::db::write::{Field, Limit, Table, Target};
use crate::formats::error::{Result, quote, refuse};

pub struct Plan {
    /// With its key as the table spells it.
    pub target: Target,
    pub fields: Vec<Field>,
    /// One for each input.
    pub routes: Vec<InputMapping>,
    /// Made from every record, so that a cell that does not fit is at fault, and not the plan.
    pub is_final: bool,
}

/// How one input's columns reach the table.
pub struct InputMapping {
    /// The number of columns that the survey met.
    pub width: usize,
    /// In the order of their fields.
    pub lanes: Vec<ColumnMapping>,
    /// Columns with neither a name nor a value, as a separator at the end of each line makes.
    pub blank: Vec<usize>,
}

pub struct ColumnMapping {
    pub column: usize,
    pub field: usize,
    pub reader: Reader,
    pub required: bool,
    pub limit: Limit,
    /// Part of the key, and taken for a fraction without the user's word.
    pub is_unsure_key: bool,
}

/// An input's chosen columns: each one's place and its name for the table.
type Chosen = Vec<(usize, String)>;

impl Plan {
    /// `inputs` are names with their surveys.
    pub fn new(load: &Load, table: &Table, inputs: &[(&str, Survey)]) -> Result<Self> {
        let mut known: Vec<_> = table.columns.iter().map(|column| column.name.clone()).collect();
        let mut fields = Vec::<Field>::new();
        let mut routes = Vec::new();
        for (input, survey) in inputs {
            let (chosen, blank) = choose(load, input, survey)?;
            let names: Vec<_> = chosen.iter().map(|(_, name)| name).collect();
            let places = pair(&names, &known);
            if !survey.is_empty && !known.is_empty() && places.iter().all(Option::is_none) {
                let (own, table) = (quote(&survey.headers.join(", ")), &load.target.table);
                refuse!("{input} has the columns {own}, none of which {table} has; if the file is right, use `rename`");
            }
            let mut lanes = Vec::new();
            for ((column, name), place) in chosen.into_iter().zip(places) {
                known.extend(place.is_none().then(|| name.clone()));
                let name = place.map_or(name, |place| known[place].clone());
                let field = fields.iter().position(|field| field.name == name).unwrap_or_else(|| {
                    let has_inexact_equality = table.column(&name).is_some_and(|column| column.has_inexact_equality);
                    fields.push(Field { name, kind: None, has_inexact_equality });
                    fields.len() - 1
                });
                let reader = Reader { kind: None, basis: Basis::Inferred, mark: None, order: None };
                lanes.push(ColumnMapping {
                    column,
                    field,
                    reader,
                    required: false,
                    limit: Limit::None,
                    is_unsure_key: false,
                });
            }
            lanes.sort_by_key(|lane| lane.field);
            routes.push(InputMapping { width: survey.headers.len(), lanes, blank });
        }
        let is_final = inputs.iter().all(|(_, survey)| survey.is_complete);
        let mut plan = Self { target: load.target.clone(), fields, routes, is_final };
        plan.settle_key(inputs)?;
        let bases = plan.settle_families(load, table, inputs, &known)?;
        plan.settle_readers(load, table, inputs, &bases);
        Ok(plan)
    }

    fn settle_key(&mut self, inputs: &[(&str, Survey)]) -> Result<()> {
        let names: Vec<_> = self.fields.iter().map(|field| field.name.as_str()).collect();
        let places = pair(&self.target.key, &names);
        for (key, place) in self.target.key.iter_mut().zip(places) {
            for ((input, survey), route) in inputs.iter().zip(&mut self.routes) {
                match route.lanes.iter_mut().find(|lane| Some(lane.field) == place) {
                    Some(lane) => lane.required = true,
                    None if survey.is_empty => {}
                    None => return absent("key", key, input, route.lanes.iter().map(|lane| names[lane.field])),
                }
            }
            *key = place.map_or_else(String::new, |place| names[place].to_owned());
        }
        Ok(())
    }

    /// Gives each field the table's type, else the declared one, else the broad kind of its cells.
    /// Returns where each type came from, and the declared one.
    fn settle_families(
        &mut self,
        load: &Load,
        table: &Table,
        inputs: &[(&str, Survey)],
        known: &[String],
    ) -> Result<Vec<(Basis, Option<Type>)>> {
        let (names, kinds): (Vec<_>, Vec<Type>) = load.columns.iter().cloned().unzip();
        let mut declared = Vec::new();
        for ((name, kind), place) in names.iter().zip(kinds).zip(pair(&names, known)) {
            match place {
                Some(place) => declared.push((&known[place], kind)),
                None => return absent("columns", name, "the input", known.iter().map(String::as_str)),
            }
        }
        let mut profiles = vec![Vec::<&Profile>::new(); self.fields.len()];
        for ((_, survey), route) in inputs.iter().zip(&self.routes) {
            route.lanes.iter().for_each(|lane| profiles[lane.field].push(&survey.profiles[lane.column]));
        }
        let settle = |(field, profiles): (&mut Field, Vec<&Profile>)| {
            let stored = table.column(&field.name).and_then(|column| column.kind);
            let declared = declared.iter().find(|(name, _)| **name == field.name).map(|&(_, kind)| kind);
            // Words such as NA are text only if the whole column has nothing else.
            let only_words = self.is_final && profiles.iter().any(|profile| profile.has_cells());
            field.kind = stored.or(declared).or_else(|| family(profiles)).or(only_words.then_some(Type::Text));
            let basis = match (stored, declared) {
                (None, None) => Basis::Inferred,
                _ if field.kind == declared => Basis::Declared,
                _ => Basis::Table,
            };
            (basis, declared)
        };
        Ok(self.fields.iter_mut().zip(profiles).map(settle).collect())
    }

    /// Finds each input's spelling, and with it the exact type of each inferred field.
    fn settle_readers(
        &mut self,
        load: &Load,
        table: &Table,
        inputs: &[(&str, Survey)],
        bases: &[(Basis, Option<Type>)],
    ) {
        let mut readings = vec![Vec::new(); self.fields.len()];
        for ((_, survey), route) in inputs.iter().zip(&mut self.routes) {
            let mut locale = FileLocale::new(survey.decimal_comma_likely);
            for lane in &route.lanes {
                locale.learn(
                    &survey.profiles[lane.column],
                    self.fields[lane.field].kind.unwrap_or(Type::Text),
                    bases[lane.field].0,
                );
            }
            for lane in &mut route.lanes {
                let profile = &survey.profiles[lane.column];
                lane.reader.mark = locale.mark(profile, &load.options);
                lane.reader.order = locale.order(profile, &load.options);
                readings[lane.field].push((profile, lane.reader.mark));
            }
        }
        for ((field, readings), &(basis, _)) in self.fields.iter_mut().zip(readings).zip(bases) {
            if basis == Basis::Inferred {
                field.kind = field.kind.map(|family| infer(family, readings));
            }
        }
        for lane in self.routes.iter_mut().flat_map(|route| &mut route.lanes) {
            let field = &self.fields[lane.field];
            let (basis, declared) = bases[lane.field];
            (lane.reader.kind, lane.reader.basis) = (field.kind, basis);
            if let Some(column) = table.column(&field.name) {
                lane.required |= column.required;
                lane.limit = declared.map_or(column.limit, |declared| column.limit.waived(declared));
            }
            // A column with a limit is of the user's own making.
            lane.is_unsure_key = matches!((field.kind, lane.limit), (Some(Type::Float | Type::Decimal), Limit::None))
                && !declared.is_some_and(Type::is_number)
                && self.target.key.contains(&field.name);
        }
    }
}

fn absent<'a, T>(setting: &str, name: &str, input: &str, columns: impl IntoIterator<Item = &'a str>) -> Result<T> {
    refuse!("`{setting}` names {name}, but {input} has no such column; {}", text::suggest(&tidy(name), columns))
}

/// Applies `rename` and `select`. Also returns the columns that are blank.
fn choose(load: &Load, input: &str, survey: &Survey) -> Result<(Chosen, Vec<usize>)> {
    if survey.is_empty {
        return Ok(Default::default());
    }
    let numbered = |(column, header): (usize, &String)| match tidy(header).is_empty() {
        true => format!("column_{}", column + 1),
        false => header.clone(),
    };
    let headers: Vec<_> = survey.headers.iter().enumerate().map(numbered).collect();
    let mut names: Vec<_> = headers.iter().map(|header| tidy(header)).collect();
    let (old, new): (Vec<_>, Vec<_>) = load.rename.iter().cloned().unzip();
    let mut unmatched = Vec::new();
    for ((old, new), place) in old.iter().zip(&new).zip(pair(&old, &headers)) {
        match place {
            Some(place) => names[place] = tidy(new),
            None => unmatched.push((old, new)),
        }
    }
    let all_names = || names.iter().map(String::as_str);
    // A column may have its new name already, as when files come from two versions of a program.
    if let Some((old, _)) = unmatched.iter().find(|(_, new)| pair(&[new], &names) == [None]) {
        return absent("rename", old, input, all_names());
    }
    let is_blank = |&column: &usize| survey.headers[column].is_empty() && !survey.profiles[column].has_cells();
    let (blank, mut columns): (Vec<_>, Vec<_>) =
        (0..names.len()).filter(|_| load.select.is_empty()).partition(is_blank);
    for ((wanted, renamed), original) in
        load.select.iter().zip(pair(&load.select, &names)).zip(pair(&load.select, &headers))
    {
        match renamed.or(original) {
            Some(column) => columns.push(column),
            None => return absent("select", wanted, input, all_names()),
        }
    }
    let mut taken = std::collections::HashMap::new();
    for &column in &columns {
        if let Some(other) = taken.insert(&names[column], column) {
            let (first, second) = (quote(&headers[other]), quote(&headers[column]));
            refuse!("{input} has two columns, {first} and {second}, for the name {}; `rename` one", names[column]);
        }
    }
    if columns.is_empty() {
        refuse!("{input} has no columns");
    }
    Ok((columns.into_iter().map(|column| (column, names[column].clone())).collect(), blank))
}
