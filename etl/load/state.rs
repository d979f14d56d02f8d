//! What etld remembers of the loads into one table. It is stored in the user's database and committed
//! with the rows, so a database that is rolled back takes its state back with it.
//!
//! `_etld_loads` has a row for each step, and `_etld_inputs` one for each input that a step has read.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::cursor::Watermarks;
use super::identity::{Identity, Owner};
use super::spellings::Spellings;
use crate::data::Value;
use crate::db::{Database, DatabaseError, Mode, Result};

const LOADS: &str = "_etld_loads";
const LOAD_COLUMNS: &str = "target TEXT NOT NULL, pipeline TEXT NOT NULL, step TEXT NOT NULL, state TEXT NOT NULL, PRIMARY KEY (target, pipeline, step)";
const INPUTS: &str = "_etld_inputs";
const INPUT_COLUMNS: &str = "target TEXT NOT NULL, serial BIGINT NOT NULL, pipeline TEXT NOT NULL, step TEXT NOT NULL, \
    part TEXT NOT NULL, address TEXT NOT NULL, digest TEXT NOT NULL, content TEXT NOT NULL, stamp TEXT NOT NULL, \
    records BIGINT NOT NULL, ends TEXT NOT NULL, is_gone BIGINT NOT NULL, PRIMARY KEY (target, serial)";
/// How many of a table's latest inputs are remembered even when their file is gone or has changed.
const KEPT_INPUTS: usize = 20_000;
/// How many sources of `etld load` keep their settings and cursor, for one table.
const KEPT_COMMANDS: usize = 200;
const ROWS_PER_STATEMENT: usize = 100;

/// One version of an input that was loaded, or found to hold only what had been.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LoadedFile {
    /// Grows with each input of the table.
    pub serial: i64,
    pub owner: Owner,
    /// As in `Identity`.
    pub part: String,
    /// As in `SourceItem`.
    pub address: String,
    pub stamp: String,
    /// Stands for its bytes.
    pub digest: String,
    /// Stands for its records, as in `RecordDigest`. Empty where nothing had to compare them.
    pub content: String,
    /// 0 for a copy of another file, whose name stays free for other rows.
    pub records: u64,
    /// As in `RecordDigest`.
    pub ends: String,
    /// A later run found no file at its address, so one that is there now is another.
    pub is_gone: bool,
}

/// A column that a step has written to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeliveredColumn {
    /// The header, or the path of the JSON key, that it came from.
    pub header: String,
    pub is_json_key: bool,
    /// The user has been warned that it stopped coming.
    pub is_missed: bool,
    /// The name of its numbers' unit; empty if they have had none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
}

/// What `etld reset` has said to a load that would otherwise stop and ask.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Consent {
    /// Keep what is loaded, and go on from there.
    GoOn,
    StartOver,
}

/// One step's state for one table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadState {
    #[serde(skip)]
    pub owner: Owner,
    /// As of its last load. `None` before its first.
    pub identity: Option<Identity>,
    pub mode: Option<Mode>,
    pub cursor_column: Option<String>,
    pub watermarks: Watermarks,
    pub columns: BTreeMap<String, DeliveredColumn>,
    pub spellings: Spellings,
    /// When it last read any rows.
    pub loaded_at: Option<DateTime<Utc>>,
    /// The latest slot that it has run for.
    pub slot: Option<DateTime<Utc>>,
    /// The table has not been seen empty since this step put rows into it.
    pub has_rows: bool,
    /// How many rows its last replace left in the table.
    pub replaced_rows: Option<u64>,
    /// The table has been seen empty, and this step has not run since.
    pub was_emptied: bool,
    /// Another step has changed rows since this one last ran.
    pub was_overwritten: bool,
    /// Other steps' inputs up to this serial do not count, as this step was reset after them.
    pub reset_at_serial: i64,
    pub consent: Option<Consent>,
    /// The warnings that are given only once, and have been.
    pub told: BTreeSet<String>,
    /// Grows with each change of its inputs, so that comparing the states shows any.
    pub revision: u64,
}

impl LoadState {
    /// Whether the warning called `topic` is still to be given. It is then taken as given.
    pub fn is_first_time(&mut self, topic: &str) -> bool {
        self.told.insert(topic.to_owned())
    }

    pub fn forget_spellings(&mut self) {
        self.spellings.clear();
        self.columns.values_mut().for_each(|column| column.unit = None);
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TableState {
    pub loads: Vec<LoadState>,
    /// Oldest first.
    pub files: Vec<LoadedFile>,
}

impl TableState {
    /// `target` is the table's id. A file's stored path is relative to `dir`, if it lies in it.
    pub async fn read(database: &mut Database, target: &str, dir: &Path) -> Result<Self> {
        let mut state = Self { loads: read_loads(database, target).await?, files: Vec::new() };
        let Some(table) = database.find_state_table(INPUTS).await? else { return Ok(state) };
        let sql = format!(
            "SELECT serial, records, is_gone, pipeline, step, part, address, digest, content, stamp, ends \
             FROM {table} WHERE target = $1 ORDER BY serial"
        );
        for [serial, records, is_gone, texts @ ..] in database.query_columns::<11>(&sql, &[target.into()]).await? {
            let [pipeline, step, part, address, digest, content, stamp, ends] = texts.map(|text| text.to_string());
            let address = match address.strip_prefix("./") {
                Some(relative) => dir.join(relative).display().to_string(),
                None => address,
            };
            let (serial, records) = (serial.as_integer().unwrap_or(0), records.as_integer().unwrap_or(0) as u64);
            state.files.push(LoadedFile {
                serial,
                owner: Owner { pipeline, step },
                part,
                address,
                stamp,
                digest,
                content,
                records,
                ends,
                is_gone: is_gone.as_integer() == Some(1),
            });
        }
        Ok(state)
    }

    pub fn last_serial(&self) -> i64 {
        let resets = self.loads.iter().map(|load| load.reset_at_serial);
        resets.chain(self.files.last().map(|file| file.serial)).max().unwrap_or(0)
    }

    /// Adds inputs as the latest.
    pub fn add_files(&mut self, files: impl IntoIterator<Item = LoadedFile>) {
        let serials = self.last_serial() + 1..;
        self.files.extend(files.into_iter().zip(serials).map(|(file, serial)| LoadedFile { serial, ..file }));
    }

    /// Never forgets the latest version of a file that is still there: it would load again.
    pub fn prune(&mut self) {
        let mut seen = HashSet::new();
        let is_kept = self.files.iter().rev().enumerate().map(|(age, file)| {
            let is_latest = seen.insert((&file.owner.pipeline, &file.owner.step, &file.address));
            age < KEPT_INPUTS || (is_latest && Path::new(&file.address).exists())
        });
        let mut is_kept: Vec<bool> = is_kept.collect();
        self.files.retain(|_| is_kept.pop() == Some(true));
        let commands = self.loads.iter().filter(|load| load.owner.is_command() && load.watermarks.is_empty());
        if let (true, Some(oldest)) =
            (commands.clone().count() > KEPT_COMMANDS, commands.min_by_key(|load| load.loaded_at))
        {
            let owner = oldest.owner.clone();
            self.loads.retain(|load| load.owner != owner);
        }
    }

    /// Writes what differs from `stored`. Call it inside the transaction that holds the rows.
    pub async fn save(&self, database: &mut Database, stored: &Self, target: &str, dir: &Path) -> Result<()> {
        let loads = database.ensure_state_table(LOADS, LOAD_COLUMNS).await?;
        let scope = |load: &LoadState| [target, &load.owner.pipeline, &load.owner.step].map(Value::from);
        for load in stored.loads.iter().filter(|load| !self.loads.contains(load)) {
            database
                .execute(
                    &format!("DELETE FROM {loads} WHERE target = $1 AND pipeline = $2 AND step = $3"),
                    &scope(load),
                )
                .await?;
        }
        for load in self.loads.iter().filter(|load| !stored.loads.contains(load)) {
            let state = serde_json::to_string(load).expect("state has string keys");
            database
                .execute(
                    &format!("INSERT INTO {loads} VALUES ($1, $2, $3, $4)"),
                    &[&scope(load)[..], &[state.into()]].concat(),
                )
                .await?;
        }
        if self.files == stored.files {
            return Ok(());
        }
        let inputs = database.ensure_state_table(INPUTS, INPUT_COLUMNS).await?;
        for gone in stored.files_missing_from(self).chunks(ROWS_PER_STATEMENT) {
            let serials: Vec<String> = gone.iter().map(|file| file.serial.to_string()).collect();
            let sql = format!("DELETE FROM {inputs} WHERE target = $1 AND serial IN ({})", serials.join(", "));
            database.execute(&sql, &[target.into()]).await?;
        }
        for new in self.files_missing_from(stored).chunks(ROWS_PER_STATEMENT) {
            let (mut rows, mut values) = (Vec::new(), Vec::new());
            for file in new {
                let first = values.len() + 1;
                let LoadedFile { serial, owner, part, digest, content, stamp, records, ends, is_gone, .. } = file;
                values.extend([target.into(), Value::Integer(*serial)]);
                values.extend(
                    [&owner.pipeline, &owner.step, part, &stored_address(file, dir), digest, content, stamp]
                        .map(Value::from),
                );
                values.extend([Value::Integer(*records as i64), ends.into(), Value::Integer((*is_gone).into())]);
                rows.push(format!(
                    "({})",
                    (first..=values.len()).map(|number| format!("${number}")).collect::<Vec<_>>().join(", ")
                ));
            }
            database.execute(&format!("INSERT INTO {inputs} VALUES {}", rows.join(", ")), &values).await?;
        }
        Ok(())
    }

    fn files_missing_from<'a>(&'a self, other: &Self) -> Vec<&'a LoadedFile> {
        let is_in_other = |file: &LoadedFile| {
            other.files.binary_search_by_key(&file.serial, |file| file.serial).is_ok_and(|at| other.files[at] == *file)
        };
        self.files.iter().filter(|file| !is_in_other(file)).collect()
    }
}

/// A step's files move with its project. Those of `etld load` do not follow the working directory.
fn stored_address(file: &LoadedFile, dir: &Path) -> String {
    match Path::new(&file.address).strip_prefix(dir) {
        Ok(relative) if !file.owner.is_command() => format!("./{}", relative.display()),
        _ => file.address.clone(),
    }
}

pub async fn read_loads(database: &mut Database, target: &str) -> Result<Vec<LoadState>> {
    let Some(table) = database.find_state_table(LOADS).await? else { return Ok(Vec::new()) };
    let sql = format!("SELECT pipeline, step, state FROM {table} WHERE target = $1 ORDER BY pipeline, step");
    let read = |[pipeline, step, state]: [Value; 3]| {
        let owner = Owner { pipeline: pipeline.to_string(), step: step.to_string() };
        match serde_json::from_str(state.as_text().unwrap_or_default()) {
            Ok(state) => Ok(LoadState { owner, ..state }),
            Err(error) => Err(DatabaseError::permanent(format!("the state of {owner} in {LOADS} is damaged: {error}"))),
        }
    };
    database.query_columns(&sql, &[target.into()]).await?.into_iter().map(read).collect()
}

/// The other tables that `owner` has state for.
pub async fn other_targets(database: &mut Database, owner: &Owner, target: &str) -> Result<Vec<String>> {
    let Some(table) = database.find_state_table(LOADS).await? else { return Ok(Vec::new()) };
    let sql = format!("SELECT target FROM {table} WHERE pipeline = $1 AND step = $2 AND target <> $3");
    let rows = database.query(&sql, &[&owner.pipeline, &owner.step, target].map(Value::from)).await?;
    Ok(rows.into_iter().flatten().map(|target| target.to_string()).collect())
}
