//! What the bulk writer is asked to write, and what it reports.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::join;
use crate::data::batch::{Batch, RowOrder};
use crate::data::cell::Type;
use crate::data::{TableName, quote_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Adds every row. With a key, one that is there already is an error.
    Append,
    /// Adds new keys and updates changed ones. A key's last row wins.
    Upsert,
    /// Empties the table first. With a key, a key's last row wins.
    Replace,
}

/// Where rows go.
#[derive(Clone, Debug)]
pub struct Target {
    pub table: TableName,
    /// Names of fields. An upsert needs at least one.
    pub key: Vec<String>,
    pub mode: Mode,
}

/// A column to write, under its exact name in the table.
#[derive(Clone, Debug, Default)]
pub struct Field {
    pub name: String,
    /// `None` while it has had no value, which leaves its type for a later load to settle.
    pub kind: Option<Type>,
    /// As in `DeclaredType`. A database that has the type uses it.
    pub exact: Option<String>,
    /// The table has the column with a narrower type, or with none, and it is to get this one.
    pub widens: bool,
    /// As for `Column`.
    pub has_inexact_equality: bool,
}

/// What became of the rows written. Each is counted once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Written {
    pub new: u64,
    pub changed: u64,
    pub unchanged: u64,
    /// Overridden by a later row with the same key.
    pub repeated: u64,
    /// Dropped by the table's own triggers, rules or conflict clauses.
    pub ignored: u64,
    /// The columns added to a table that was there before.
    pub added: Vec<String>,
    /// A changed row had a value in one of the layout's `watched` fields.
    #[serde(skip)]
    pub has_overwritten_watched: bool,
}

impl Written {
    pub fn rows(&self) -> u64 {
        self.new + self.changed + self.unchanged + self.repeated + self.ignored
    }
}

/// The columns of the batches now coming, and what to do with their rows.
#[derive(Clone)]
pub struct Layout {
    /// As SQL.
    pub(super) table: String,
    pub(super) fields: Vec<Field>,
    /// Places in `fields`.
    pub(super) key: Vec<usize>,
    /// A row takes the place of one with its key.
    pub(super) merges: bool,
    /// Each row ends in one more cell: a text with a `1` for each field that the row sets, and a `0`
    /// for each that it leaves as it is.
    pub is_patch: bool,
    /// As in `RowOrder`.
    pub is_versioned: bool,
    /// Places in `fields`; see `Written::has_overwritten_watched`.
    pub watched: Vec<usize>,
}

impl Layout {
    /// `fields` must include the target's key.
    pub fn new(target: &Target, fields: Vec<Field>) -> Self {
        let place = |name: &String| fields.iter().position(|field| field.name == *name).expect("a field for each key");
        let key: Vec<_> = target.key.iter().map(place).collect();
        let merges = !key.is_empty() && target.mode != Mode::Append;
        let table = target.table.sql();
        Self { table, fields, key, merges, is_patch: false, is_versioned: false, watched: Vec::new() }
    }

    pub fn batch(&self) -> Batch {
        Batch::new(self.width(), self.order())
    }

    pub fn order(&self) -> RowOrder {
        let key = if self.is_in_key_order() { self.key.clone() } else { Vec::new() };
        RowOrder { last_wins: self.merges && !key.is_empty(), key, is_versioned: self.is_versioned }
    }

    /// Whether rows are sorted by key, so that with `merges` each key comes once. Otherwise the database
    /// applies them in their order.
    pub(super) fn is_in_key_order(&self) -> bool {
        // Sorting would reorder two spellings of one key, such as 1.0 and 1.00, and let the wrong one win.
        let is_exact = |field: &Field| !field.has_inexact_equality && field.kind != Some(Type::Decimal);
        !self.key.is_empty() && !self.is_patch && self.key.iter().all(|&place| is_exact(&self.fields[place]))
    }

    pub fn width(&self) -> usize {
        self.fields.len() + usize::from(self.is_patch)
    }

    pub(super) fn name(&self, place: usize) -> String {
        quote_name(&self.fields[place].name)
    }

    pub(super) fn names(&self) -> String {
        join(0..self.fields.len(), ", ", |place| self.name(place))
    }

    pub(super) fn key_set(&self) -> BTreeSet<String> {
        self.key.iter().map(|&place| self.fields[place].name.clone()).collect()
    }

    pub(super) fn key_names(&self) -> String {
        join(self.key.iter().copied(), ", ", |place| self.name(place))
    }

    /// The places of the fields outside the key.
    pub(super) fn values(&self) -> impl Iterator<Item = usize> {
        (0..self.fields.len()).filter(|place| !self.key.contains(place))
    }

    /// A condition on the stored row that `alias` names: it has a value in a watched field.
    pub(super) fn has_watched_value(&self, alias: &str) -> String {
        // A CASE is flat, where a chain of ORs would pass SQLite's limit on the depth of an expression.
        let cases =
            join(&self.watched, "", |&place| format!(" WHEN {alias}.{} IS NOT NULL THEN true", self.name(place)));
        if cases.is_empty() { "false".to_owned() } else { format!("CASE{cases} ELSE false END") }
    }
}
