//! What is remembered of each mirrored table, in the target itself, and committed with its rows.
//!
//! None of it decides which rows are written: those are always found by comparing. It says whose a table is,
//! what the source's columns were, and what the user has been told.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::StepError;
use crate::base::clock::Timestamp;
use crate::db::{ColumnTypes, Database, Keeps};
use crate::formats::error::Result;

const TABLE: &str = "_etld_syncs";
const COLUMNS: &str = "table_id TEXT NOT NULL PRIMARY KEY, state TEXT NOT NULL";

#[derive(Clone, Serialize, Deserialize)]
pub struct MirrorState {
    /// `pipeline/step`, or `etld sync`.
    pub by: String,
    /// The source's location, without its credentials.
    pub source: String,
    pub source_table: String,
    /// The mirror's name, as SQL.
    pub table: String,
    pub keeps: Keeps,
    pub synced_at: Timestamp,
    /// By name in the mirror, those that the source no longer has included.
    pub columns: BTreeMap<String, ColumnTypes>,
    /// The lasting conditions that have been told, each with how many things it was about.
    pub told: BTreeMap<String, u64>,
}

/// By the table's id.
pub type MirrorStates = BTreeMap<String, MirrorState>;

pub async fn read_mirrors(database: &mut Database) -> Result<MirrorStates> {
    let Some(table) = database.find_state_table(TABLE).await? else { return Ok(MirrorStates::new()) };
    let rows = database.query_columns(&format!("SELECT table_id, state FROM {table}"), &[]).await?;
    let states = rows.into_iter().map(|[id, state]| match serde_json::from_str(&state.to_string()) {
        Ok(state) => Ok((id.to_string(), state)),
        Err(error) => Err(StepError::Abort(format!(
            "what {TABLE} holds about {id} is damaged ({error}); delete that row, and drop or rename {id}"
        ))),
    });
    states.collect()
}

/// `None` forgets the table.
pub async fn save(database: &mut Database, id: &str, state: Option<&MirrorState>) -> Result<()> {
    let table = database.ensure_state_table(TABLE, COLUMNS).await?;
    database.execute(&format!("DELETE FROM {table} WHERE table_id = $1"), &[id.into()]).await?;
    if let Some(state) = state {
        let state = serde_json::to_string(state).expect("its keys are strings");
        database.execute(&format!("INSERT INTO {table} VALUES ($1, $2)"), &[id.into(), state.into()]).await?;
    }
    Ok(())
}
