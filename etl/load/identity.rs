//! What makes a load the same load from one run to the next, and what has changed if it is not.
//!
//! State belongs to a table, a pipeline and a step. It holds for as long as the step's source and
//! settings stay as they are written, so neither a rotated secret nor a moved folder disturbs it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The step whose state something is. `etld load` has no pipeline, and each of its sources counts as a step.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Owner {
    pub pipeline: String,
    pub step: String,
}

impl Owner {
    pub fn is_command(&self) -> bool {
        self.pipeline.is_empty()
    }
}

impl std::fmt::Display for Owner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_command() { f.write_str("etld load") } else { write!(f, "{}/{}", self.pipeline, self.step) }
    }
}

/// What a load reads, and how, as its step is written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// Stands for `from`, `query` and `body`, without their secrets.
    pub source: String,
    /// Which zip member, sheet or array of each input it reads. Empty if no setting says.
    pub part: String,
    /// The other keys that shape its rows, with their values.
    pub settings: BTreeMap<String, Value>,
}

impl Identity {
    /// The settings that decide what value a cell is. The others decide only which column it goes to.
    pub const DECODING_KEYS: [&str; 13] = [
        "format",
        "encoding",
        "delimiter",
        "header_line",
        "header_rows",
        "keep_totals",
        "date_format",
        "latest_year",
        "names",
        "nulls",
        "decimal",
        "date_order",
        "timezone",
    ];

    /// The owner for `etld load`.
    pub fn command_owner(&self) -> Owner {
        Owner { pipeline: String::new(), step: format!("{} {}", self.source, self.part).trim().to_owned() }
    }

    /// The settings that differ from those of `earlier`.
    pub fn changed_settings<'a>(&'a self, earlier: &'a Self) -> Vec<&'a str> {
        let added = self.settings.keys().filter(|key| !earlier.settings.contains_key(*key));
        let changed = earlier.settings.iter().filter(|(key, value)| self.settings.get(*key) != Some(value));
        changed.map(|(key, _)| key).chain(added).map(String::as_str).collect()
    }

    /// Whether the same headers lead to other columns.
    pub fn has_other_columns_than(&self, other: &Self) -> bool {
        self.changed_settings(other).iter().any(|key| ["rename", "select"].contains(key))
    }

    /// The changes to decoding settings since `earlier`: first those that take back what it said, as in
    /// ``date_order` was "mdy"``, then the names of those that only say more.
    pub fn changes_of_decoding<'a>(&'a self, earlier: &'a Self) -> (Vec<String>, Vec<&'a str>) {
        let (mut taken_back, mut added) = (Vec::new(), Vec::new());
        for key in self.changed_settings(earlier) {
            match (earlier.settings.get(key), self.settings.get(key)) {
                // Rows that were not asked for before may lie behind the cursor.
                _ if ["paginate", "cursor.start"].contains(&key) && self.settings.contains_key("cursor") => {
                    added.push(key)
                }
                _ if !Self::DECODING_KEYS.contains(&key) => {}
                (None, _) => added.push(key),
                (Some(Value::Array(old)), Some(Value::Array(new)))
                    if key == "nulls" && old.iter().all(|word| new.contains(word)) =>
                {
                    added.push(key)
                }
                (Some(old), new) => {
                    let new = new.map_or("not set".to_owned(), Value::to_string);
                    taken_back.push(format!("`{key}` was {old}, and is now {new}"));
                }
            }
        }
        (taken_back, added)
    }
}
