//! Shows what the user's database holds, and corrects what a load remembers of it.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::{OperationError, Result};
use crate::base::Location;
use crate::base::clock::Timestamp;
use crate::config::Keys;
use crate::data::{TableName, Value};
use crate::db::{Database, DatabaseError, Script};
use crate::load::{self, Owner, Reset};
use crate::step::pipeline::Project;
use crate::steps;
use crate::steps::load::{LoadStep, StandardInput};

const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Serialize)]
pub struct TableView {
    pub name: String,
    pub rows: u64,
    /// With its indexes.
    pub bytes: u64,
    /// The latest first.
    pub loads: Vec<LoadView>,
}

#[derive(Serialize)]
pub struct LoadView {
    /// `pipeline/step`, `etld load` or `etld sync`.
    pub by: String,
    pub last_load: Option<Timestamp>,
    /// Its highest value, for a step with no `each`.
    pub cursor: Option<String>,
    /// By item of `each`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub cursors: BTreeMap<String, String>,
}

pub async fn tables(location: &Location) -> Result<Vec<TableView>> {
    if is_missing(location) {
        return Ok(Vec::new());
    }
    let mut database = Database::open_read_only(location, LOCK_TIMEOUT).await?;
    let mut views = Vec::new();
    let mut mirrors =
        load::sync::read_mirrors(&mut database).await.map_err(|error| OperationError::Failed(error.to_string()))?;
    for table in database.list_tables().await? {
        let mut states = load::read_loads(&mut database, &table.id).await?;
        states.sort_by_key(|state| std::cmp::Reverse(state.loaded_at));
        let loads = states.into_iter().map(|state| {
            let highest = state.watermarks.into_iter().filter_map(|(item, watermark)| Some((item, watermark.highest?)));
            let mut cursors: BTreeMap<_, _> = highest.collect();
            LoadView { by: state.owner.to_string(), last_load: state.loaded_at, cursor: cursors.remove(""), cursors }
        });
        let synced = mirrors.remove(&table.id).map(|state| LoadView {
            by: state.by,
            last_load: Some(state.synced_at),
            cursor: None,
            cursors: BTreeMap::new(),
        });
        let (rows, loads) = (database.count_rows(&table.name).await?, synced.into_iter().chain(loads).collect());
        views.push(TableView { name: table.name.to_string(), rows, bytes: table.bytes, loads });
    }
    Ok(views)
}

/// Hands `take` each row of one statement, which can change nothing, and returns the columns' names.
pub async fn query(
    location: &Location,
    sql: &str,
    mut take: impl FnMut(&[String], Vec<Value>) -> Result<()>,
) -> Result<Vec<String>> {
    let script = Script::parse(sql, &[]).map_err(OperationError::Usage)?;
    let [statement] = script.0.as_slice() else {
        return Err(OperationError::Usage("give exactly one statement, in quotes".to_owned()));
    };
    if is_missing(location) {
        return Err(OperationError::Failed(format!("{location} does not exist yet; nothing has been loaded")));
    }
    let mut database = Database::open_read_only(location, LOCK_TIMEOUT).await?;
    database.refuse_quoted_strings().await?;
    let no_values = |_: &str| Value::Null;
    let rows = async {
        let schema = database.describe_query(statement, &no_values).await?;
        database.for_each_row(statement, &no_values, &mut take).await?;
        Ok(schema.into_iter().map(|(name, _)| name).collect())
    };
    rows.await.map_err(|error| match error {
        OperationError::Ledger(error) if is_about_writing(&error) => {
            OperationError::Failed(format!("{error}; `etld query` only reads, so put a change into a `sql` step"))
        }
        other => other,
    })
}

fn is_about_writing(error: &DatabaseError) -> bool {
    ["readonly", "read-only"].iter().any(|word| error.headline().contains(word))
}

fn is_missing(location: &Location) -> bool {
    location.file().is_some_and(|file| !file.exists())
}

/// Resets a pipeline's `load` step, which may go unnamed if it is the only one. Returns what was done.
pub async fn reset_step(project: &Project, pipeline: Option<&str>, step: Option<&str>, how: Reset) -> Result<String> {
    let pipeline = project.choose(pipeline)?;
    let mut loads = match step {
        Some(step) => pipeline.only(step)?.steps,
        None => pipeline.steps.clone(),
    };
    loads.retain(|step| step.keys["kind"] == steps::load::KIND.name);
    let [definition] = loads.as_slice() else {
        let names: Vec<&str> = loads.iter().map(|step| step.name.as_str()).collect();
        return Err(OperationError::Usage(match step {
            Some(step) => format!("{step} is not a `load` step, and so has nothing to forget"),
            None if names.is_empty() => format!("{} has no `load` step", pipeline.name),
            None => format!("name a step with --step: {}", names.join(", ")),
        }));
    };
    let dir = &project.settings.dir;
    let load = LoadStep::read(&mut Keys::new(&definition.keys, dir), StandardInput::Absent);
    let load = load.map_err(|error| OperationError::Usage(error.to_string()))?;
    let (owner, target) = (Owner { pipeline: pipeline.name.clone(), step: definition.name.clone() }, load.target());
    let who = owner.to_string();
    reset(&project.settings.database, &target.table, Some((owner, target.mode)), how, dir).await?;
    Ok(describe_reset(&who, &target.table, how))
}

/// Resets what `etld load` remembers of a table. Returns what was done.
pub async fn reset_table(location: &Location, table: &str, how: Reset) -> Result<String> {
    let table = TableName::parse(table);
    // The command's files are stored under their full paths, so no project folder matters.
    reset(location, &table, None, how, Path::new("/")).await?;
    Ok(describe_reset("etld load", &table, how))
}

async fn reset(
    location: &Location,
    table: &TableName,
    step: Option<(Owner, crate::db::Mode)>,
    how: Reset,
    dir: &Path,
) -> Result<()> {
    let mut database = Database::open(location, LOCK_TIMEOUT).await?;
    let done = load::reset(&mut database, table, step, how, dir).await;
    database.close().await;
    done.map_err(|error| OperationError::Failed(error.to_string()))
}

fn describe_reset(who: &str, table: &TableName, how: Reset) -> String {
    match how {
        Reset::Keep => format!("{who} keeps what it has loaded into {table}, and goes on from there."),
        _ => format!("{who} has forgotten what it loaded into {table}. Its next run reads everything again."),
    }
}
