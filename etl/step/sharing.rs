//! Finds the steps of a project that write to one table.
//!
//! The load state of release 0.1.0 does not say which pipeline it belongs to. A step that takes it over must
//! know whether it may be another's.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::ConfigTable;
use crate::data::TableName;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableSharing {
    /// Another pipeline has a step of this name into this table.
    pub has_namesake: bool,
    /// Another step reads the same `from` into this table.
    pub shares_input: bool,
}

impl TableSharing {
    /// `step` and each of `all`, among which it is, are a name with that step's keys.
    pub fn of((name, keys): (&str, &ConfigTable), all: &[(&str, &ConfigTable)]) -> Self {
        let table =
            |keys: &ConfigTable| Some(TableName::parse(keys.get("into").and_then(Value::as_str)?).table.to_lowercase());
        let Some(own_table) = table(keys) else { return Self::default() };
        let sharers = || all.iter().filter(|(_, other)| table(other).as_ref() == Some(&own_table));
        Self {
            has_namesake: sharers().filter(|(other, _)| *other == name).count() > 1,
            shares_input: sharers().filter(|(_, other)| other.get("from") == keys.get("from")).count() > 1,
        }
    }
}
