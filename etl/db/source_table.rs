//! A table of a database that is being mirrored, and the types that its columns get in the mirror.

use serde::{Deserialize, Serialize};

use super::dialect::Dialect;
use super::limit::Limit;
use super::{join, postgres, sqlite};
use crate::data::cell::Type;

/// One line of a source's list of tables.
#[derive(Clone, Debug)]
pub struct SourceName {
    pub schema: String,
    pub table: String,
    /// A query finds it without its schema.
    pub is_in_default_schema: bool,
    /// It is a view, or some other thing whose rows are not simply stored.
    pub is_view: bool,
    /// It lies outside transactions, as a MyISAM table does, and so outside a snapshot.
    pub lacks_snapshots: bool,
}

impl std::fmt::Display for SourceName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_in_default_schema { f.write_str(&self.table) } else { write!(f, "{}.{}", self.schema, self.table) }
    }
}

#[derive(Clone)]
pub struct SourceTable {
    pub name: SourceName,
    pub columns: Vec<SourceColumn>,
    /// The names of its primary key's columns.
    pub key: Vec<String>,
    /// What follows FROM in a query for its rows.
    pub(super) from_sql: String,
}

impl SourceTable {
    pub(super) fn query(&self) -> String {
        format!("SELECT {} FROM {}", join(&self.columns, ", ", |column| column.select_sql.clone()), self.from_sql)
    }
}

#[derive(Clone)]
pub struct SourceColumn {
    pub name: String,
    pub types: ColumnTypes,
    /// Its type is the source's own, such as an enum, and text stands in for it.
    pub is_stand_in: bool,
    pub(super) select_sql: String,
}

/// A column's type as each database spells it. It is stored with a mirror, to tell a change by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnTypes {
    pub source: String,
    /// As `format_type` spells it.
    pub(super) postgres: String,
    pub(super) sqlite: String,
}

impl ColumnTypes {
    /// For a source's type that is mirrored as `postgres`, from which SQLite's follows.
    pub(super) fn new(source: &str, postgres: &str) -> Self {
        let (kind, limit) = postgres::types::parse(postgres);
        let sqlite = sqlite::types::mirrored_name(kind, limit).to_owned();
        Self { source: source.to_owned(), postgres: postgres.to_owned(), sqlite }
    }

    pub fn declared(&self, dialect: Dialect) -> &str {
        match dialect {
            Dialect::Postgres => &self.postgres,
            Dialect::Sqlite => &self.sqlite,
        }
    }

    /// Whether this type holds every value of the `older` one.
    pub fn holds_all_of(&self, older: &Self) -> bool {
        use Type::*;
        match (postgres::types::parse(&older.postgres), postgres::types::parse(&self.postgres)) {
            _ if self.postgres == older.postgres => true,
            ((Integer, Limit::Bits(old)), (Integer, Limit::Bits(new))) => old <= new,
            ((Text, Limit::Characters(old)), (Text, Limit::Characters(new))) => old <= new,
            ((Text, Limit::Characters(_) | Limit::None), _) => {
                ["text", "character varying"].contains(&self.postgres.as_str())
            }
            ((Decimal, Limit::Digits(whole, places)), (Decimal, Limit::Digits(new_whole, new_places))) => {
                whole <= new_whole && places <= new_places
            }
            ((old, Limit::Seconds(places)), (new, Limit::Seconds(new_places))) => old == new && places <= new_places,
            ((old, _), (new, Limit::None)) => {
                matches!((old, new), (Integer, Decimal) | (Date, Timestamp))
                    || (old == new && !matches!(old, Text | Json))
            }
            _ => false,
        }
    }
}
