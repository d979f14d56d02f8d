//! Begins the source's snapshot, and finds the tables and columns that a sync takes from it.

use super::settings::{NamePattern, Selection};
use crate::base::text;
use crate::db::{Snapshot, SourceName, SourceTable};
use crate::formats::error::{Result, refuse};

pub struct Selected {
    /// Every table of the source, taken or not.
    pub listed: Vec<SourceName>,
    pub tables: Vec<SelectedTable>,
}

pub struct SelectedTable {
    /// Without the columns that are `excluded`.
    pub source: SourceTable,
    pub excluded: Vec<String>,
    pub has_history: bool,
}

/// `mirrors` are the names of the tables that are never taken, as they are this database's own mirrors.
pub async fn select(snapshot: &mut Snapshot, selection: &Selection, mirrors: &[String]) -> Result<Selected> {
    let takes = |name: &SourceName| selection.takes(name) && !mirrors.contains(&name.to_string());
    let listed = snapshot.freeze(&takes).await?;
    if let Some(idle) = selection.tables.iter().find(|pattern| !listed.iter().any(|name| pattern.lists(name))) {
        return matches_nothing("tables", idle, listed.iter().map(SourceName::to_string));
    }
    let (mut tables, mut excluding) = (Vec::new(), vec![false; selection.exclude.len()]);
    let mut column_names = Vec::new();
    for name in &listed {
        let is_reached = selection.exclude.iter().any(|pattern| pattern.reaches_into(name)) && !name.is_view;
        let mut source = if takes(name) || is_reached { Some(snapshot.describe_table(name).await?) } else { None };
        let mut excluded = Vec::new();
        for (pattern, is_excluding) in selection.exclude.iter().zip(&mut excluding) {
            let columns = source.iter_mut().flat_map(|source| {
                source.columns.extract_if(.., |column| pattern.matches_column(name, &column.name)).collect::<Vec<_>>()
            });
            excluded.extend(columns.map(|column| column.name));
            *is_excluding |=
                pattern.matches_table(name) || excluded.iter().any(|column| pattern.matches_column(name, column));
        }
        if is_reached {
            column_names.extend(
                source.iter().flat_map(|source| &source.columns).map(|column| format!("{name}.{}", column.name)),
            );
        }
        if let Some(source) = source.filter(|_| takes(name)) {
            check_columns(&source, &excluded)?;
            let has_history = selection.history.iter().any(|pattern| pattern.matches_table(name));
            tables.push(SelectedTable { source, excluded, has_history });
        }
    }
    if let Some((idle, _)) = selection.exclude.iter().zip(excluding).find(|(_, is_excluding)| !is_excluding) {
        return matches_nothing("exclude", idle, listed.iter().map(SourceName::to_string).chain(column_names));
    }
    let taken = || tables.iter().map(|table| &table.source.name);
    if let Some(idle) = selection.history.iter().find(|pattern| !taken().any(|name| pattern.matches_table(name))) {
        return matches_nothing("history", idle, taken().map(SourceName::to_string));
    }
    if tables.is_empty() {
        refuse!("the source has no table to take; check the URL, what its user may read, and `exclude`");
    }
    Ok(Selected { listed, tables })
}

fn check_columns(source: &SourceTable, excluded: &[String]) -> Result<()> {
    let name = &source.name;
    if let Some(column) = source.key.iter().find(|column| excluded.contains(column)) {
        refuse!(
            "`exclude` takes away {name}.{column}, which is in the primary key; exclude the whole table, or keep the column"
        );
    }
    if source.columns.is_empty() {
        refuse!("{name} has no column to take; add {name} to `exclude`");
    }
    Ok(())
}

fn matches_nothing<T>(key: &str, pattern: &NamePattern, names: impl Iterator<Item = String>) -> Result<T> {
    let (written, names): (_, Vec<String>) = (&pattern.written, names.collect());
    let advice = match text::closest(written, names.iter().map(String::as_str)) {
        Some(likely) => format!("did you mean `{likely}`?"),
        None if names.is_empty() => "the source shows no tables at all".to_owned(),
        None => format!("there are {}", text::first_of(&names, 8)),
    };
    refuse!("`{written}` in `{key}` matches nothing in the source; {advice}")
}
