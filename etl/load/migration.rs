//! Takes over the state that release 0.1.0 stored, when a step first runs.
//!
//! That release kept `_etld_files` by table, and `_etld_cursors` by table and step name, so a row does not
//! say whose it is. The rows stay, for steps that have yet to run, until their table loses its contents.

use std::collections::{BTreeMap, HashSet};

use super::cursor::Watermark;
use super::due::LoadCandidate;
use super::memory::Memory;
use super::settings::{Load, LoadRun};
use super::state::LoadedFile;
use crate::data::Value;
use crate::db::{Database, Mode, Table};
use crate::formats::error::{Result, refuse};
use crate::sources::{Listing, SourceKind};

const FILES: &str = "_etld_files";
const CURSORS: &str = "_etld_cursors";
const OF_TABLE: &str = "target IN ($1, $2)";

fn names_of(table: &Table) -> [Value; 2] {
    [(&table.id).into(), table.name.to_string().into()]
}

/// Gives a new step its cursors, and returns the inputs that may be its own.
pub async fn adopt(
    database: &mut Database,
    table: &Table,
    load: &Load,
    run: &LoadRun<'_>,
    memory: &mut Memory,
) -> Result<Vec<LoadedFile>> {
    let appends = load.target.mode == Mode::Append;
    if let (Some(cursor), Some(cursors)) = (&load.cursor, database.find_state_table(CURSORS).await?) {
        let sql = format!("SELECT item, field, value, at_value FROM {cursors} WHERE {OF_TABLE} AND step = $3");
        let step = if run.owner.is_command() { "" } else { &run.owner.step };
        for row in database.query_columns(&sql, &[&names_of(table)[..], &[step.into()]].concat()).await? {
            let [item, field, value, at_value] = row.map(|value| value.to_string());
            let is_same_cursor = field == cursor.column && cursor.position(&value).is_some();
            if appends && !is_same_cursor {
                refuse!(
                    "the cursor was on {field}, and starting again would double rows; set a `key`, or drop {}",
                    table.name
                );
            }
            // The value may be the other pipeline's, and then rows below it were never loaded.
            if !appends && (run.has_namesake || !is_same_cursor) {
                memory.reread = Some("its cursor may have been another pipeline's".to_owned());
                continue;
            }
            if run.has_namesake && memory.own.is_first_time("shared cursor") {
                memory.warnings.push(
                    "this step shared its cursor with another pipeline's, so earlier rows may be missing".to_owned(),
                );
            }
            let rows = BTreeMap::from([(value.clone(), serde_json::from_str(&at_value).unwrap_or_default())]);
            let at = Some(value);
            memory.own.watermarks.insert(
                item,
                Watermark { highest: at.clone(), below: at.clone(), floor: at, rows, ..Watermark::default() },
            );
        }
    }
    let mut files = Vec::new();
    // Of two steps that read different parts of one input, only the first was ever loaded.
    let is_part_unsure = run.shares_input && !load.identity.part.is_empty();
    if let Some(old_files) = database.find_state_table(FILES).await?.filter(|_| appends || !is_part_unsure) {
        let sql =
            format!("SELECT records, path, digest, stamp, recipe FROM {old_files} WHERE {OF_TABLE} ORDER BY serial");
        let own_hash = settings_hash(load);
        for [records, texts @ ..] in database.query_columns::<5>(&sql, &names_of(table)).await? {
            let [address, hashes, stamp, hash] = texts.map(|text| text.to_string());
            let (digest, content) = hashes.split_once(' ').unwrap_or((&hashes, ""));
            if appends || hash == own_hash {
                files.push(LoadedFile {
                    serial: 0,
                    owner: run.owner.clone(),
                    part: if is_part_unsure { String::new() } else { load.identity.part.clone() },
                    digest: digest.to_owned(),
                    content: content.to_owned(),
                    records: records.as_integer().unwrap_or(0) as u64,
                    address,
                    stamp,
                    ..LoadedFile::default()
                });
            }
        }
    }
    if !files.is_empty() || !memory.own.watermarks.is_empty() {
        memory.own.has_rows = !table.is_empty;
        memory.own.was_emptied = table.is_empty;
    }
    Ok(files)
}

/// As release 0.1.0 stored it with each file.
fn settings_hash(load: &Load) -> String {
    let settings = serde_json::json!([load.target.key, load.target.mode == Mode::Replace, load.select, load.rename]);
    blake3::hash(settings.to_string().as_bytes()).to_hex()[..16].to_owned()
}

/// Adds those of `files` that the step needs, now that its inputs are known.
pub fn adopt_files(mut files: Vec<LoadedFile>, load: &Load, listing: &Listing, memory: &mut Memory) {
    if load.source_kind != SourceKind::Files && load.target.mode != Mode::Append {
        // Only the table's last input says what it holds now.
        files.drain(..files.len().saturating_sub(1));
    } else if memory.table.loads.iter().any(|other| other.mode == Some(load.target.mode)) {
        // An earlier step has taken over those that are gone.
        let listed: HashSet<&str> = listing.items.iter().map(|item| item.address.as_str()).collect();
        files.retain(|file| listed.contains(file.address.as_str()));
    }
    if load.target.mode == Mode::Upsert {
        let mut seen = HashSet::new();
        files.reverse();
        files.retain(|file| seen.insert(file.address.clone()));
        files.reverse();
    }
    memory.table.add_files(files);
}

/// An upsert of release 0.1.0 passed over a file that had the bytes of an earlier one. That file is due now,
/// and so are those after it, whose rows must still win over its own.
pub fn forget_files_after_a_skipped_one(candidates: &[LoadCandidate], memory: &mut Memory) {
    let addresses: HashSet<&str> = memory.own_files().map(|file| file.address.as_str()).collect();
    let digests: HashSet<&str> = memory.own_files().map(|file| file.digest.as_str()).collect();
    let was_skipped = |candidate: &&LoadCandidate| {
        !addresses.contains(&*candidate.file.address) && digests.contains(&*candidate.file.digest)
    };
    let later: HashSet<&str> = candidates
        .iter()
        .skip_while(|candidate| !was_skipped(candidate))
        .map(|candidate| &*candidate.file.address)
        .collect();
    let owner = &memory.own.owner;
    memory.table.files.retain(|file| file.owner != *owner || !later.contains(&*file.address));
}

/// Deletes the rows that no longer tell what the table holds. Those of an append stay if `keeps_appends`.
pub async fn forget(database: &mut Database, table: &Table, keeps_appends: bool) -> Result<()> {
    // Only an append stored a digest of its records, or its rows at the cursor.
    for (name, is_keyed) in [(FILES, "digest LIKE '% '"), (CURSORS, "at_value = '{}'")] {
        if let Some(old) = database.find_state_table(name).await? {
            let which = if keeps_appends { is_keyed } else { "true" };
            database.execute(&format!("DELETE FROM {old} WHERE {OF_TABLE} AND {which}"), &names_of(table)).await?;
        }
    }
    Ok(())
}
