//! The one decision of what is new, for files, URLs, queries and pipes alike. Pure.
//!
//! | Mode | Is due |
//! |---|---|
//! | Upsert | Each input whose bytes differ from those last loaded under its name |
//! | Replace | Every input, if any differs |
//! | Append | The records that the table has not had: a new input, or the tail of one that grew |

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::memory::{Memory, ask, reset_command};
use super::record_digest::RecordDigest;
use super::settings::Load;
use super::state::{Consent, LoadedFile};
use crate::db::Mode;
use crate::formats::error::{Result, refuse};
use crate::sources::{SourceKind, is_same_file};

/// An input that the source has now.
pub struct LoadCandidate {
    /// What messages call it.
    pub name: String,
    /// As it would be remembered.
    pub file: LoadedFile,
    /// `None` unless its records had to be read to know `file.content`.
    pub records: Option<RecordDigest>,
}

impl LoadCandidate {
    fn records_begin_with(&self, content: &str) -> bool {
        self.file.content == content || self.records.as_ref().is_some_and(|records| records.begins_with(content))
    }
}

/// A candidate to load.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Due {
    pub candidate: usize,
    /// The records at its start that an earlier load took.
    pub skip: u64,
}

#[derive(Default)]
pub struct DueInputs {
    /// In the order to load them.
    pub due: Vec<Due>,
    /// What to remember once they are loaded, and the serials of what that takes the place of.
    pub remember: Vec<LoadedFile>,
    pub forget: Vec<i64>,
    /// Remembered files that have been moved or touched, as they are now.
    pub update: Vec<LoadedFile>,
    /// Each input that is skipped for having the records of another, with what it repeats.
    pub copies: Vec<(String, LoadedFile)>,
    /// The first input that is appended though it has some records of another, with that one.
    pub overlap: Option<(String, LoadedFile)>,
    /// An input that this step appended earlier is still there.
    pub meets_own_input: bool,
}

impl DueInputs {
    fn load(&mut self, candidate: usize, file: &LoadedFile, skip: u64) {
        self.due.push(Due { candidate, skip });
        self.remember.push(file.clone());
    }
}

/// `exists` says whether there is still a file at an address.
pub fn decide(
    load: &Load,
    memory: &Memory,
    candidates: &[LoadCandidate],
    exists: &dyn Fn(&str) -> bool,
) -> Result<DueInputs> {
    Ok(match load.target.mode {
        Mode::Append if load.cursor.is_some() => {
            DueInputs { due: vec![Due { candidate: 0, skip: 0 }], ..DueInputs::default() }
        }
        Mode::Append => append(load, memory, candidates, exists)?,
        Mode::Upsert if load.source_kind == SourceKind::Files => upsert_files(memory, candidates),
        Mode::Upsert | Mode::Replace => all_or_nothing(load, memory, candidates),
    })
}

/// A later file's rows win, so one that is due again keeps its place among those loaded before.
fn upsert_files(memory: &Memory, candidates: &[LoadCandidate]) -> DueInputs {
    let by_address: HashMap<&str, &LoadedFile> = memory.own_files().map(|file| (file.address.as_str(), file)).collect();
    let mut by_digest = HashMap::<&str, Vec<&LoadedFile>>::new();
    memory.own_files().for_each(|file| by_digest.entry(&file.digest).or_default().push(file));
    let mut decision = DueInputs::default();
    let mut due = Vec::new();
    for (place, LoadCandidate { file, .. }) in candidates.iter().enumerate() {
        let earlier = by_address.get(file.address.as_str()).copied();
        let moved = || {
            by_digest.get(file.digest.as_str())?.iter().copied().find(|other| is_same_file(&other.stamp, &file.stamp))
        };
        match earlier.filter(|earlier| earlier.digest == file.digest).or_else(moved) {
            Some(same) if memory.reread.is_some() => due.push((same.serial, place)),
            Some(same) => {
                decision.update.push(LoadedFile { serial: same.serial, ..file.clone() });
                decision.forget.extend(earlier.map(|earlier| earlier.serial).filter(|&serial| serial != same.serial));
            }
            None => {
                due.push((i64::MAX, place));
                decision.forget.extend(earlier.map(|earlier| earlier.serial));
            }
        }
    }
    due.sort();
    due.into_iter().for_each(|(_, place)| decision.load(place, &candidates[place].file, 0));
    if memory.reread.is_some() {
        decision.forget = memory.own_files().map(|file| file.serial).collect();
    }
    decision
}

fn all_or_nothing(load: &Load, memory: &Memory, candidates: &[LoadCandidate]) -> DueInputs {
    let old: Vec<&LoadedFile> = memory.own_files().collect();
    let new: Vec<&LoadedFile> = candidates.iter().map(|candidate| &candidate.file).collect();
    let (old_originals, originals) = (originals_of(load, &old), originals_of(load, &new));
    let is_same =
        |a: &LoadedFile, b: &LoadedFile| a.digest == b.digest || (!a.content.is_empty() && a.content == b.content);
    let distinct =
        |originals: &[usize]| (0..originals.len()).filter(|&place| originals[place] == place).collect::<Vec<_>>();
    let (read_before, to_read) = (distinct(&old_originals), distinct(&originals));
    // A URL or a query gives the present state of its rows, whatever another step has done to them.
    let is_stale = memory.reread.is_some() || (memory.own.was_overwritten && load.source_kind != SourceKind::Files);
    let is_due = is_stale
        || read_before.len() != to_read.len()
        || read_before.iter().zip(&to_read).any(|(&a, &b)| !is_same(old[a], new[b]));

    let mut decision = DueInputs::default();
    if is_due {
        decision.due = to_read.into_iter().map(|candidate| Due { candidate, skip: 0 }).collect();
    }
    for (place, &original) in originals.iter().enumerate().filter(|&(place, &original)| place != original) {
        if is_due || old.iter().all(|file| file.address != new[place].address) {
            decision.copies.push((candidates[place].name.clone(), new[original].clone()));
        }
    }
    let is_remembered = |(old, new): (&&LoadedFile, &&LoadedFile)| LoadedFile { serial: 0, ..(*old).clone() } == **new;
    if is_due || old.len() != new.len() || !old.iter().zip(&new).all(is_remembered) {
        decision.forget = old.iter().map(|file| file.serial).collect();
        decision.remember = new.into_iter().cloned().collect();
    }
    decision
}

/// For each of `files`, the place of the first with its records. With no key, a copy would double its rows.
fn originals_of<'a>(load: &Load, files: &[&'a LoadedFile]) -> Vec<usize> {
    let mut by_content = HashMap::<&str, usize>::new();
    let original = |(place, file): (usize, &&'a LoadedFile)| match load.target.key.is_empty() && file.records > 0 {
        true => *by_content.entry(&file.content).or_insert(place),
        false => place,
    };
    files.iter().enumerate().map(original).collect()
}

/// The inputs whose records an append takes to be in the table, oldest first.
struct Appended<'a> {
    all: Vec<&'a LoadedFile>,
    by_address: HashMap<&'a str, Vec<&'a LoadedFile>>,
    /// By `digest` and by `content`.
    by_hash: HashMap<&'a str, Vec<&'a LoadedFile>>,
}

impl<'a> Appended<'a> {
    fn add(&mut self, file: &'a LoadedFile) {
        self.all.push(file);
        self.by_address.entry(&file.address).or_default().push(file);
        for hash in [&file.digest, &file.content].into_iter().filter(|hash| !hash.is_empty()) {
            self.by_hash.entry(hash).or_default().push(file);
        }
    }

    fn at(&self, address: &str) -> impl DoubleEndedIterator<Item = &'a LoadedFile> {
        self.by_address.get(address).into_iter().flatten().copied()
    }

    /// Those that have the same records as `file`.
    fn twins(&self, file: &LoadedFile) -> impl Iterator<Item = &'a LoadedFile> {
        let with = |hash: &str| self.by_hash.get(hash).into_iter().flatten().copied();
        with(&file.content).chain(with(&file.digest).filter(|other| other.part == file.part))
    }
}

fn append(
    load: &Load,
    memory: &Memory,
    candidates: &[LoadCandidate],
    exists: &dyn Fn(&str) -> bool,
) -> Result<DueInputs> {
    let (own, is_file) = (&memory.own, load.source_kind == SourceKind::Files);
    let mut appended = Appended { all: Vec::new(), by_address: HashMap::new(), by_hash: HashMap::new() };
    for file in &memory.table.files {
        let may_be_same_part = file.part == load.identity.part || file.part.is_empty() || load.identity.part.is_empty();
        let is_like_own = may_be_same_part && !memory.other_projections.contains(&file.owner);
        if file.owner == own.owner || (is_like_own && file.serial > own.reset_at_serial) {
            appended.add(file);
        }
    }
    let mut decision = DueInputs::default();
    if is_file {
        let listed: HashSet<&str> = candidates.iter().map(|candidate| &*candidate.file.address).collect();
        let gone = memory
            .own_files()
            .filter(|file| !file.is_gone && !listed.contains(&*file.address) && !exists(&file.address));
        decision.update.extend(gone.map(|file| LoadedFile { is_gone: true, ..file.clone() }));
    }
    for (place, LoadCandidate { name, file, records }) in candidates.iter().enumerate() {
        // Another step's input is another supplier's, however equal, unless it is this very one or could have become it.
        let counts = |other: &&LoadedFile| {
            let was_moved = || is_file && !other.stamp.is_empty() && !exists(&other.address);
            other.owner == own.owner
                || other.owner.is_command()
                || own.owner.is_command()
                || other.address == file.address
                || was_moved()
        };
        let is_earlier_version = |other: &&LoadedFile| other.part == file.part && (is_file || other.owner == own.owner);
        let latest = appended.at(&file.address).rfind(is_earlier_version);
        let twin = match load.is_each_input_new && !is_file {
            true => latest.or(appended.at(&file.address).next_back()).filter(|other| other.content == file.content),
            false => appended.twins(file).filter(counts).max_by_key(|other| other.address == file.address),
        };
        decision.meets_own_input |= latest.or(twin).is_some_and(|other| other.owner == own.owner && other.serial > 0);
        if let (Some(conflict), true) = (&memory.conflict, decision.meets_own_input) {
            return ask(&format!("{conflict}, and {name} was loaded before that"), &own.owner, load);
        }
        if let Some(twin) = twin {
            match latest.filter(|latest| latest.digest == file.digest || latest.content == file.content) {
                Some(same) if same.owner == own.owner => {
                    // A replace did not count its records.
                    let records = if same.content.is_empty() { file.records } else { same.records };
                    decision.update.push(LoadedFile { serial: same.serial, records, ..file.clone() });
                }
                _ => {
                    let is_same_input = twin.address == file.address || is_same_file(&twin.stamp, &file.stamp);
                    let keeps_name = is_same_input || latest.is_some_and(|latest| latest.records > 0);
                    if file.records > 0 && (!is_same_input || twin.owner != own.owner) {
                        decision.copies.push((name.clone(), twin.clone()));
                    }
                    decision
                        .remember
                        .push(LoadedFile { records: if keeps_name { file.records } else { 0 }, ..file.clone() });
                }
            }
            continue;
        }
        let skip = match records {
            Some(records) if is_file || (!load.is_each_input_new && load.source_kind != SourceKind::Pipe) => {
                let starts = appended
                    .all
                    .iter()
                    .copied()
                    .filter(|other| other.records > 0 && records.begins_with(&other.content));
                let start = starts.filter(counts).max_by_key(|other| other.records);
                // Once a file has been archived or rotated away, its name is free for other rows.
                let has_left = |earlier: &LoadedFile| {
                    let is_moved_copy = |other: &LoadCandidate| {
                        let is_new_there =
                            appended.at(&other.file.address).all(|known| known.digest != other.file.digest);
                        other.file.address != file.address && is_new_there && other.records_begin_with(&earlier.content)
                    };
                    is_file && (earlier.is_gone || candidates.iter().any(is_moved_copy))
                };
                let earlier = latest.filter(|latest| latest.records > 0 || (is_file && latest.content.is_empty()));
                let earlier = earlier.filter(|earlier| !has_left(earlier) || records.overlaps(&earlier.ends));
                let skip = records_loaded(load, memory, (name, file), earlier, start, exists)?;
                if skip == 0 && is_file && !load.is_each_input_new && decision.overlap.is_none() {
                    let other =
                        appended.all.iter().copied().rfind(|other| records.overlaps(&other.ends) && counts(other));
                    decision.overlap = other.map(|other| (name.clone(), other.clone()));
                }
                skip
            }
            _ => 0,
        };
        decision.load(place, file, skip);
        appended.add(file);
    }
    Ok(decision)
}

/// How many of an input's records are in the table. `earlier` is its last version, and `start` the
/// longest input that it begins with.
fn records_loaded(
    load: &Load,
    memory: &Memory,
    (name, file): (&str, &LoadedFile),
    earlier: Option<&LoadedFile>,
    start: Option<&LoadedFile>,
    exists: &dyn Fn(&str) -> bool,
) -> Result<u64> {
    let goes_on = memory.own.consent == Some(Consent::GoOn);
    let is_file = load.source_kind == SourceKind::Files;
    let remedy = match is_file {
        true => "set a `key`, or mode = \"replace\"",
        false => "set a `key` or a `cursor`, or mode = \"replace\", or mode = \"append\" if every load is new data",
    };
    // Log rotation packs a file that may have grown since it was loaded.
    let is_same_input = |start: &LoadedFile| {
        let has_moved =
            || Path::new(&file.address).file_name() == Path::new(&start.address).file_name() && !exists(&start.address);
        file.address.strip_suffix(".gz").unwrap_or(&file.address) == start.address
            || file.address == start.address
            || (is_file && has_moved())
    };
    match (earlier, start) {
        (Some(earlier), Some(start)) if earlier.content == start.content => Ok(start.records),
        (Some(_), _) if file.records == 0 && !is_file => Ok(0),
        (Some(earlier), _) if earlier.content.is_empty() => refuse!(
            "{name} has changed since it was loaded in another mode, so appending it could double rows; \
             load it once more in that mode, or empty {} and run `{}`",
            load.target.table,
            reset_command(&memory.own.owner, load)
        ),
        (Some(_), _) => refuse!(
            "{name} was loaded before and has changed other than by new rows at its end, so appending it could double rows; {remedy}{}",
            if is_file { "; if its rows are all new, give it another name" } else { "" }
        ),
        (None, Some(start)) if is_same_input(start) || goes_on => Ok(start.records),
        (None, Some(start)) if is_file => {
            refuse!("{name} begins with all of {}, so appending it could double rows; {remedy}", start.address)
        }
        (None, _) => Ok(0),
    }
}
