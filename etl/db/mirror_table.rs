//! A table that `sync` keeps, as the target's catalog describes it.

use super::join;
use super::table::Table;
use crate::base::StepError;
use crate::data::batch::Batch;
use crate::data::quote_name;

/// A constraint that every row meets. It marks a table as made by a sync: it survives a dump and any comment,
/// and goes when the user makes the table anew.
pub(super) const MARK_NAME: &str = "made_by_etld_sync";

/// Gives batches of encoded rows until there are no more.
pub type Batches<'a> = dyn FnMut() -> Result<Option<Batch>, StepError> + Send + 'a;

/// Takes a stored row's locator, whether it is marked deleted, and the encoded row.
pub(super) type TakeStored<'a> = &'a mut (dyn FnMut(u64, bool, &[u8]) -> Result<(), StepError> + Send);

pub struct MirrorTable {
    pub table: Table,
    /// The columns of its primary key.
    pub key: Vec<String>,
    pub is_marked: bool,
    /// A write to it, or to another table, may do more than it says.
    pub has_triggers: bool,
    /// The ids of the tables that its foreign keys point to.
    pub parents: Vec<String>,
}

impl MirrorTable {
    /// Tells its stage from those of other tables.
    pub(super) fn stage_suffix(&self) -> String {
        format!("_{}", &blake3::hash(self.table.id.as_bytes()).to_hex()[..12])
    }
}

#[derive(Clone)]
pub struct MirrorColumn {
    pub name: String,
    pub declared: String,
}

impl MirrorColumn {
    pub(super) fn definition(&self) -> String {
        format!("{} {}", quote_name(&self.name), self.declared)
    }
}

pub(super) fn mark() -> String {
    format!("CONSTRAINT {MARK_NAME} CHECK (1 = 1)")
}

pub(super) fn key_constraint(key: &[String]) -> String {
    format!("PRIMARY KEY ({})", join(key, ", ", |name| quote_name(name)))
}

pub(super) fn names_of(columns: &[MirrorColumn]) -> String {
    join(columns, ", ", |column| quote_name(&column.name))
}
