//! What a sync did, and what it has to tell. It is kept in the receipt, for a repeated attempt to report.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::{redact, text};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Synced {
    /// Without the tables of history.
    pub tables: Vec<SyncedTable>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncedTable {
    pub name: String,
    pub is_new: bool,
    #[serde(flatten)]
    pub counts: SyncCounts,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncCounts {
    /// The source's.
    pub rows: u64,
    pub new: u64,
    pub changed: u64,
    pub deleted: u64,
}

impl SyncCounts {
    /// As in `5 new, 1 deleted`. `None` if nothing changed.
    pub fn changes(self) -> Option<String> {
        let counts = [(self.new, "new"), (self.changed, "changed"), (self.deleted, "deleted")];
        let counts = counts.iter().filter(|(count, _)| *count > 0);
        let counts: Vec<_> = counts.map(|(count, what)| format!("{} {what}", text::number(count))).collect();
        (!counts.is_empty()).then(|| counts.join(", "))
    }
}

impl Synced {
    pub fn total(&self) -> SyncCounts {
        self.tables.iter().fold(SyncCounts::default(), |sum, SyncedTable { counts, .. }| SyncCounts {
            rows: sum.rows + counts.rows,
            new: sum.new + counts.new,
            changed: sum.changed + counts.changed,
            deleted: sum.deleted + counts.deleted,
        })
    }

    /// The notes, and then a line for each table that changed.
    pub fn all_notes(&self) -> impl Iterator<Item = String> {
        let changes = self.tables.iter().filter_map(|SyncedTable { name, is_new, counts }| match is_new {
            true => Some(format!("{name}: new table, {}", text::count(counts.rows, "row"))),
            false => Some(format!("{name}: {}", counts.changes()?)),
        });
        self.notes.iter().cloned().chain(changes)
    }

    pub(super) fn note(&mut self, line: String) {
        self.notes.push(redact::scrub(&line).into_owned());
    }

    pub(super) fn warn(&mut self, line: String) {
        self.warnings.push(redact::scrub(&line).into_owned());
    }
}

/// Tells of the ways in which one table is not equal to its source, for as long as each lasts.
pub struct Telling<'a> {
    pub synced: &'a mut Synced,
    pub told_before: &'a BTreeMap<String, u64>,
    pub told: &'a mut BTreeMap<String, u64>,
}

impl Telling<'_> {
    /// A warning while `topic` is new or its `count` grows, and after that a note.
    pub fn lasting(&mut self, topic: String, count: u64, line: String) {
        match self.told_before.get(&topic) {
            Some(&before) if before >= count => self.synced.note(line),
            _ => self.synced.warn(line),
        }
        self.told.insert(topic, count);
    }
}
