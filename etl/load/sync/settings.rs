//! What a sync is told: its source, which tables it takes, where they go, and what it may delete.

use glob::{MatchOptions, Pattern};

use crate::base::{SourceLocation, text};
use crate::data::TableName;
use crate::db::{Dialect, Keeps, SourceName};
use crate::formats::error::{Result, refuse};

/// A table with no more rows than this may lose any share of them, short of all.
const SMALL_TABLE_ROWS: u64 = 100;

pub struct Mirror {
    pub from: SourceLocation,
    pub selection: Selection,
    /// `None` leaves each table its name.
    pub into: Option<TargetNames>,
    pub keeps: Keeps,
    pub max_deletes: MaxDeletes,
}

#[derive(Clone, Default)]
pub struct Selection {
    /// None stands for all.
    pub tables: Vec<NamePattern>,
    pub exclude: Vec<NamePattern>,
    pub history: Vec<NamePattern>,
}

impl Selection {
    /// A view is taken only if it is named outright.
    pub fn takes(&self, name: &SourceName) -> bool {
        let is_listed = match self.tables.as_slice() {
            [] => !name.is_view,
            patterns => patterns.iter().any(|pattern| pattern.lists(name)),
        };
        is_listed && !self.exclude.iter().any(|pattern| pattern.matches_table(name))
    }
}

/// `orders`, `order_*`, `audit.*` or `users.password_hash`, in any letter case. A wildcard never spans a dot.
#[derive(Clone)]
pub struct NamePattern {
    pub written: String,
    parts: Vec<Pattern>,
}

impl NamePattern {
    pub fn parse(written: &str) -> std::result::Result<Self, String> {
        let parts = written.split('.').map(|part| Pattern::new(part.trim().trim_matches('"')));
        let parts = parts.collect::<std::result::Result<_, _>>();
        Ok(Self { written: written.to_owned(), parts: parts.map_err(|error| format!("`{written}`: {}", error.msg))? })
    }

    pub fn matches_table(&self, name: &SourceName) -> bool {
        names_table(&self.parts, name) || self.written == name.to_string()
    }

    /// Whether, in `tables`, it takes this one.
    pub fn lists(&self, name: &SourceName) -> bool {
        self.matches_table(name) && !(name.is_view && self.written.contains(['*', '?']))
    }

    /// Whether its last part could be a column of this table.
    pub fn reaches_into(&self, name: &SourceName) -> bool {
        self.parts.split_last().is_some_and(|(_, table)| names_table(table, name))
    }

    pub fn matches_column(&self, name: &SourceName, column: &str) -> bool {
        self.reaches_into(name) && self.parts.last().is_some_and(|last| matches(last, column))
    }
}

fn names_table(parts: &[Pattern], name: &SourceName) -> bool {
    match parts {
        [table] => name.is_in_default_schema && matches(table, &name.table),
        [schema, table] => matches(schema, &name.schema) && matches(table, &name.table),
        _ => false,
    }
}

fn matches(pattern: &Pattern, name: &str) -> bool {
    pattern.matches_with(name, MatchOptions { case_sensitive: false, ..MatchOptions::new() })
}

/// The key `into`, with [`PLACEHOLDER`](Self::PLACEHOLDER) where the source's name goes.
pub struct TargetNames(pub TableName);

impl TargetNames {
    /// A plain word, so that the name around it is read as it would be with any other.
    pub const PLACEHOLDER: &str = "etld0table0name";
}

impl Mirror {
    /// A table from another schema keeps it where it can, and else is called `schema_table`.
    pub fn target_of(&self, source: &SourceName, dialect: Dialect) -> TableName {
        let flat = match source.is_in_default_schema {
            true => source.table.clone(),
            false => format!("{}_{}", source.schema, source.table),
        };
        let fill = |part: &str| part.replace(TargetNames::PLACEHOLDER, &flat);
        match &self.into {
            Some(TargetNames(name)) => TableName { schema: name.schema.as_deref().map(fill), table: fill(&name.table) },
            None if dialect.has_schemas() && !source.is_in_default_schema => {
                TableName { schema: Some(source.schema.clone()), table: source.table.clone() }
            }
            None => TableName { schema: None, table: flat },
        }
    }
}

/// The share of a table's rows that one run may delete.
#[derive(Clone, Copy)]
pub struct MaxDeletes {
    pub percent: f64,
}

impl MaxDeletes {
    /// Fails if a run may not delete so many of the rows that `table` had `before`, and leave it `after`.
    pub fn check(self, table: &TableName, before: u64, deleted: u64, after: u64) -> Result<()> {
        const ADVICE: &str = "check the source, and if that is right, run once with max_deletes = \"100%\"";
        let is_guarded = before > SMALL_TABLE_ROWS || self.percent == 0.0;
        if self.percent < 100.0 && before > 0 && after == 0 {
            refuse!(
                "this would empty {table}, which has {}, so nothing was changed; {ADVICE}",
                text::count(before, "row")
            );
        }
        if is_guarded && deleted as f64 * 100.0 > before as f64 * self.percent {
            refuse!(
                "this would delete {} of the {} of {table}, more than max_deletes = \"{}%\", so nothing was changed; {ADVICE}",
                text::number(deleted),
                text::count(before, "row"),
                self.percent
            );
        }
        Ok(())
    }
}
