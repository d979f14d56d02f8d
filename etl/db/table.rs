//! A table as the database's catalog describes it.

use std::collections::BTreeSet;
use std::ops::Range;

use super::limit::Limit;
use crate::data::TableName;
use crate::data::cell::Type;

pub struct Table {
    /// With no schema, if it can be found without one.
    pub name: TableName,
    /// What etld's own tables call it. It is the same however the name is spelled.
    pub id: String,
    /// None if the table does not exist.
    pub columns: Vec<Column>,
    /// The columns of each unique index.
    pub(super) keys: Vec<BTreeSet<String>>,
    /// It has no rows, or does not exist. False if that cannot be known.
    pub is_empty: bool,
    /// Nothing stands between a write and the rows, such as a view, a trigger or a policy, that the
    /// fastest way to write would get wrong.
    pub(super) is_plain: bool,
    /// Empty on PostgreSQL.
    pub(super) schema_entry: SchemaEntry,
}

/// A SQLite table's own entry in the schema, with those of its indexes and triggers.
#[derive(Default)]
pub(super) struct SchemaEntry {
    pub name: String,
    pub sql: String,
    /// Where each column's definition lies in `sql`. Empty for a view or a virtual table.
    pub columns: Vec<Range<usize>>,
    pub is_strict: bool,
    pub has_rowid: bool,
    pub has_triggers: bool,
    /// The SQL that makes its indexes and triggers.
    pub attachments: Vec<String>,
}

#[derive(Default)]
pub struct Column {
    pub name: String,
    /// `None` if it has no type yet. Types that etld does not know take text.
    pub kind: Option<Type>,
    /// As the database spells its type.
    pub declared: String,
    /// etld made it, and nobody has changed its type since. The proof is a comment in the table's own
    /// definition, so it survives a dump, and goes when the user makes the table anew.
    pub is_made_by_etld: bool,
    /// It holds numbers as text, which sorts and compares wrongly.
    pub is_text_decimal: bool,
    pub required: bool,
    /// The database computes it, and takes no value for it.
    pub is_generated: bool,
    pub limit: Limit,
    /// It may take values that differ for equal, as a column that ignores letter case does.
    pub has_inexact_equality: bool,
    /// The expression for its default.
    pub(super) default_sql: Option<String>,
    /// It is required, and has no default.
    pub(super) must_be_given: bool,
    /// PostgreSQL: what a value must be cast to before it is stored or compared.
    pub(super) cast: String,
    /// PostgreSQL: the sequence that numbers it.
    pub(super) sequence: Option<String>,
    /// PostgreSQL: it is `GENERATED ALWAYS AS IDENTITY`, which no UPDATE may set.
    pub(super) is_fixed: bool,
}

impl Table {
    pub fn exists(&self) -> bool {
        !self.columns.is_empty()
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// A unique index that takes rows for one which differ in `key`.
    pub(super) fn narrower_key(&self, key: &BTreeSet<String>) -> Option<&BTreeSet<String>> {
        self.keys.iter().find(|other| other.is_subset(key) && *other != key)
    }

    pub fn is_in_a_key(&self, column: &str) -> bool {
        self.keys.iter().any(|key| key.contains(column))
    }
}

impl Column {
    /// A query for its default as text, if that is the same for every row of a load: a literal, or the time.
    pub fn query_for_default(&self) -> Option<String> {
        let sql = self.default_sql.as_ref().filter(|_| !self.is_generated)?;
        let words = super::tokens::words(sql);
        let is_call = |pair: &[String]| {
            pair[1] == "("
                && pair[0].ends_with(char::is_alphanumeric)
                && !matches!(&*pair[0], "now" | "datetime" | "date")
        };
        (!words.windows(2).any(is_call)).then(|| format!("SELECT CAST(({sql}) AS text)"))
    }
}

/// One line of a list of tables.
pub struct ListedTable {
    pub name: TableName,
    /// As in [`Table`].
    pub id: String,
    /// With its indexes.
    pub bytes: u64,
}

/// Groups the pairs of an index and one of its columns.
pub(super) fn keys_of(pairs: impl IntoIterator<Item = [impl ToString; 2]>) -> Vec<BTreeSet<String>> {
    let mut indexes = std::collections::BTreeMap::<_, BTreeSet<_>>::new();
    for [index, column] in pairs {
        indexes.entry(index.to_string()).or_default().insert(column.to_string());
    }
    indexes.into_values().collect()
}
