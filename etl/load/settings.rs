//! A load as its step describes it, and the run that it is made in.

use std::path::Path;

use chrono::{DateTime, Utc};

use super::cursor::Cursor;
use super::identity::{Identity, Owner};
use crate::data::cell::Type;
use crate::data::types::ParseOptions;
use crate::db::Target;
use crate::sources::SourceKind;

/// What to do with a source's records, whatever their format.
#[derive(Clone)]
pub struct Load {
    pub identity: Identity,
    pub source_kind: SourceKind,
    pub target: Target,
    pub cursor: Option<Cursor>,
    /// Types by column name.
    pub columns: Vec<(String, Type)>,
    /// Empty for every column.
    pub select: Vec<String>,
    /// Pairs of a header and its column name.
    pub rename: Vec<(String, String)>,
    /// The column that is given each record's item of `each`.
    pub item_column: Option<String>,
    pub options: ParseOptions,
    pub max_rejects: u64,
    /// A JSON record sets only the keys that it has.
    pub is_partial: bool,
    /// An input with no rows may empty the table in a replace.
    pub allows_empty: bool,
    /// The user has said, by writing `mode = "append"`, that whatever differs from the last answer is new.
    pub is_each_input_new: bool,
}

impl Load {
    /// What the source calls a column that the settings name.
    pub fn header_of<'a>(&'a self, column: &'a str) -> &'a str {
        self.rename.iter().find(|(_, new)| new == column).map_or(column, |(old, _)| old)
    }
}

pub struct LoadRun<'a> {
    pub owner: Owner,
    pub slot: DateTime<Utc>,
    /// The project's folder.
    pub dir: &'a Path,
    /// For temporary files.
    pub scratch_dir: &'a Path,
    /// Another pipeline has a step of this name into this table.
    pub has_namesake: bool,
    /// Another step reads the same `from` into this table.
    pub shares_input: bool,
}
