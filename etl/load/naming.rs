//! Decides which column of the table each header of an input goes to.
//!
//! A header goes where the same one went before. Failing that, it finds its column whatever its letter case
//! and punctuation, since people retype headers. Nobody retypes a JSON key, so two of those that differ
//! in punctuation are two columns, even if they come in separate loads.

use std::collections::BTreeMap;

use super::settings::Load;
use super::state::DeliveredColumn;
use super::survey::Survey;
use crate::base::text;
use crate::data::names::{pair, tidy};
use crate::db::{Dialect, Table};
use crate::formats::error::{Result, quote, refuse};

/// A column of an input that is to be loaded.
struct Chosen {
    column: usize,
    /// As `rename` or its header has it.
    name: String,
    is_renamed: bool,
}

/// Where one input's columns go.
#[derive(Default)]
pub struct Placement {
    /// Pairs of a column of the input, and the name of one in the table.
    pub columns: Vec<(usize, String)>,
    /// The columns that are left out for having no value and no name of their own: those that a separator at the
    /// end of each line makes, and the JSON keys whose null stands for an object.
    pub blank: Vec<usize>,
}

pub struct Namer<'a> {
    load: &'a Load,
    table: &'a Table,
    dialect: Dialect,
    /// The table's columns, then those that this load adds.
    pub names: Vec<String>,
    /// By column, the header that it last had.
    headers: BTreeMap<String, DeliveredColumn>,
    pub notes: Vec<String>,
}

impl<'a> Namer<'a> {
    pub fn new(load: &'a Load, table: &'a Table, dialect: Dialect, headers: BTreeMap<String, DeliveredColumn>) -> Self {
        let names = table.columns.iter().map(|column| column.name.clone()).collect();
        Self { load, table, dialect, names, headers, notes: Vec::new() }
    }

    /// `all` are the surveys of every input of the load.
    pub fn place(&mut self, survey: &Survey, all: &[Survey]) -> Result<Placement> {
        if survey.is_empty {
            return Ok(Placement::default());
        }
        let (chosen, blank) = self.choose(survey, all)?;
        let places = self.find_columns(survey, &chosen);
        if !self.names.is_empty() && places.iter().all(Option::is_none) {
            let (own, table) = (quote(&survey.headers.join(", ")), &self.table.name);
            refuse!(
                "{} has the columns {own}, none of which {table} has; if the file is right, use `rename`",
                survey.name
            );
        }
        let mut columns = Vec::new();
        for (Chosen { column, name, .. }, place) in chosen.into_iter().zip(places) {
            let header = &survey.headers[column];
            let name = match place {
                Some(place) => self.names[place].clone(),
                None => self.add_column(header, &name),
            };
            self.headers.insert(
                name.clone(),
                DeliveredColumn { header: header.clone(), is_json_key: survey.is_nested, ..DeliveredColumn::default() },
            );
            if !self.table.column(&name).is_some_and(|stored| stored.is_generated) {
                columns.push((column, name));
            }
        }
        Ok(Placement { columns, blank })
    }

    /// For each of `chosen`, its place in `names` if it has one.
    fn find_columns(&self, survey: &Survey, chosen: &[Chosen]) -> Vec<Option<usize>> {
        let mut places = vec![None; chosen.len()];
        let mut free: Vec<usize> = (0..self.names.len()).collect();
        let earlier = |place: usize| self.headers.get(&self.names[place]);
        let header = |at: usize| &survey.headers[chosen[at].column];
        for at in (0..chosen.len()).filter(|&at| !chosen[at].is_renamed && !header(at).is_empty()) {
            let same =
                free.iter().position(|&place| earlier(place).is_some_and(|earlier| earlier.header == *header(at)));
            places[at] = same.map(|same| free.remove(same));
        }
        // Of two headers with one name, the one that spells it exactly has the first claim.
        let mut unplaced: Vec<usize> = (0..chosen.len()).filter(|&at| places[at].is_none()).collect();
        unplaced.sort_by_key(|&at| *header(at) != chosen[at].name);
        let wanted: Vec<String> = unplaced.iter().map(|&at| self.dialect.column_name(&chosen[at].name)).collect();
        let free_names: Vec<&String> = free.iter().map(|&place| &self.names[place]).collect();
        let is_key = |place: usize| pair(&self.load.target.key, &[&self.names[place]]).contains(&Some(0));
        for (at, found) in unplaced.into_iter().zip(pair(&wanted, &free_names)) {
            let is_another_keys = |place: usize| {
                earlier(place)
                    .is_some_and(|earlier| earlier.is_json_key && !earlier.header.eq_ignore_ascii_case(header(at)))
            };
            let must_differ = survey.is_nested && !chosen[at].is_renamed;
            places[at] = found
                .map(|found| free[found])
                .filter(|&place| !(must_differ && is_another_keys(place)) || is_key(place));
        }
        places
    }

    /// A name that is taken gets a number.
    fn add_column(&mut self, header: &str, name: &str) -> String {
        let numbered = (2..).map(|number| format!("{name}_{number}"));
        let mut choices = std::iter::once(name.to_owned()).chain(numbered).map(|name| self.dialect.column_name(&name));
        let free = choices
            .find(|choice| !self.names.iter().any(|taken| taken.eq_ignore_ascii_case(choice)))
            .expect("endless choices");
        if free != name {
            self.notes.push(format!("{} goes to the column {free}", quote(header)));
        }
        self.names.push(free.clone());
        free
    }

    /// Applies `rename` and `select`. Also returns the columns that are blank.
    fn choose(&self, survey: &Survey, all: &[Survey]) -> Result<(Vec<Chosen>, Vec<usize>)> {
        let (load, input) = (self.load, &survey.name);
        let numbered = |(column, header): (usize, &String)| match tidy(header).is_empty() {
            true => format!("column_{}", column + 1),
            false => header.clone(),
        };
        let headers: Vec<_> = survey.headers.iter().enumerate().map(numbered).collect();
        let mut names: Vec<_> = headers.iter().map(|header| tidy(header)).collect();
        let mut is_renamed = vec![false; names.len()];
        let (old, new): (Vec<_>, Vec<_>) = load.rename.iter().cloned().unzip();
        let mut unmatched = Vec::new();
        for ((old, new), place) in old.iter().zip(&new).zip(pair(&old, &headers)) {
            match place {
                Some(place) => (names[place], is_renamed[place]) = (tidy(new), true),
                None => unmatched.push((old, new)),
            }
        }
        let all_names = || names.iter().map(String::as_str);
        // Any JSON record may lack a key, so one that the table has a column for is no mistake.
        let may_be_absent = |name: &str| survey.is_nested && pair(&[name], &self.names) != [None];
        // A column may have its new name already, as when files come from two versions of a program.
        if let Some((old, _)) = unmatched.iter().find(|(_, new)| pair(&[new], &names) == [None] && !may_be_absent(new))
        {
            return absent("rename", old, input, all_names());
        }
        let (mut blank, mut columns) = (Vec::new(), Vec::new());
        if load.select.is_empty() {
            (blank, columns) = (0..names.len()).partition(|&column| self.is_blank(survey, column, all));
        }
        for ((wanted, renamed), original) in
            load.select.iter().zip(pair(&load.select, &names)).zip(pair(&load.select, &headers))
        {
            let new_name = load.rename.iter().find(|(old, _)| old == wanted).map_or(wanted, |(_, new)| new);
            match renamed.or(original) {
                Some(column) if !columns.contains(&column) => columns.push(column),
                None if !may_be_absent(new_name) => return absent("select", wanted, input, all_names()),
                _ => {}
            }
        }
        for &renamed in columns.iter().filter(|&&column| is_renamed[column]) {
            if let Some(&other) = columns.iter().find(|&&other| other != renamed && names[other] == names[renamed]) {
                let (first, second) = (quote(&headers[other]), quote(&headers[renamed]));
                refuse!("{input} has two columns, {first} and {second}, for the name {}; `rename` one", names[renamed]);
            }
        }
        if columns.is_empty() {
            refuse!("{input} has no columns");
        }
        let chosen = columns.into_iter().map(|column| Chosen {
            column,
            name: names[column].clone(),
            is_renamed: is_renamed[column],
        });
        Ok((chosen.collect(), blank))
    }

    fn is_blank(&self, survey: &Survey, column: usize, all: &[Survey]) -> bool {
        let header = &survey.headers[column];
        let is_object = || {
            let remembered = self.headers.values().filter(|earlier| earlier.is_json_key).map(|earlier| &earlier.header);
            let mut keys =
                all.iter().filter(|other| other.is_nested).flat_map(|other| &other.headers).chain(remembered);
            survey.is_nested && self.table.column(&tidy(header)).is_none() && keys.any(|key| is_inside(key, header))
        };
        !survey.profiles[column].has_cells() && (header.is_empty() || is_object())
    }
}

/// Whether the JSON key at `path` lies in the object at `object`.
pub fn is_inside(path: &str, object: &str) -> bool {
    path.strip_prefix(object).is_some_and(|rest| rest.starts_with('.'))
}

pub fn absent<'a, T>(setting: &str, name: &str, input: &str, columns: impl IntoIterator<Item = &'a str>) -> Result<T> {
    refuse!("`{setting}` names {name}, but {input} has no such column; {}", text::suggest(&tidy(name), columns))
}
