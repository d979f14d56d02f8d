//! What a planner must know of a database, without asking it.

use super::table::Table;
use super::{postgres, sqlite};
use crate::base::Location;
use crate::data::Value;
use crate::data::cell::Type;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Sqlite,
    Postgres,
}

impl Dialect {
    pub fn of(location: &Location) -> Self {
        if location.is_postgres() { Self::Postgres } else { Self::Sqlite }
    }

    pub(super) fn is_postgres(self) -> bool {
        self == Self::Postgres
    }

    /// The same for any two spellings that the database takes for one exact name.
    pub fn fold_case(self, name: &str) -> String {
        if self == Self::Sqlite { name.to_ascii_lowercase() } else { name.to_owned() }
    }

    pub fn is_same_name(self, name: &str, other: &str) -> bool {
        name == other || (self == Self::Sqlite && name.eq_ignore_ascii_case(other))
    }

    pub fn has_schemas(self) -> bool {
        self == Self::Postgres
    }

    /// Whether a new table takes its rows much faster in key order, as its key cannot be built after them.
    pub fn prefers_key_order(self) -> bool {
        self == Self::Sqlite
    }

    /// Whether a column holds only values of its declared type.
    pub fn enforces_types(self) -> bool {
        self == Self::Postgres
    }

    /// Whether it has a number type of any precision. SQLite can keep a long decimal only as text.
    pub fn has_decimals(self) -> bool {
        self == Self::Postgres
    }

    /// Whether it can store NaN. SQLite stores NULL instead.
    pub fn has_nan(self) -> bool {
        self == Self::Postgres
    }

    /// Whether a function in a SELECT can change anything.
    pub fn has_procedures(self) -> bool {
        self == Self::Postgres
    }

    /// The name of a new column for `name`, which is the same every time.
    pub fn column_name(self, name: &str) -> String {
        match self {
            Self::Sqlite => name.to_owned(),
            Self::Postgres => postgres::types::short_name(name),
        }
    }

    /// A parameter that takes the type of whatever it is compared with.
    pub fn untyped(self, text: &str) -> Value {
        match text.parse::<i64>() {
            // SQLite converts a parameter only to suit a column. Beside an expression, text is above every number.
            Ok(number) if self == Self::Sqlite && number.to_string() == text => Value::Integer(number),
            _ => Value::Text(text.to_owned()),
        }
    }

    /// The SQL with which a user can give one of the table's columns the type `kind`.
    pub fn sql_to_retype(self, table: &Table, column: &str, kind: Type) -> String {
        match self {
            Self::Sqlite => sqlite::alter::sql_to_retype(table, column, kind),
            Self::Postgres => postgres::alter::sql_to_retype(table, column, kind),
        }
    }
}
