//! A file, or the files that match a pattern. Each content loads once, and only when it is whole.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::tally::Tally;
use super::{Decoded, History, Input, Memo, Pending, Source};
use crate::base::StepError;
use crate::db::write::Mode;
use crate::formats::error::{Result, refuse, unreadable};
use crate::formats::{Format, Stream};

/// The endings that browsers, editors and upload tools give a file until it is whole.
const UNFINISHED: [&str; 6] = ["tmp", "part", "partial", "filepart", "crdownload", "swp"];

pub struct Files {
    pattern: String,
    ready: Vec<Found>,
    /// The files that are still being written.
    pub waiting: Vec<String>,
    format: Arc<dyn Format>,
}

impl Files {
    /// Finds the files at `pattern`, relative to `dir`. One that changed less than `settle` ago is
    /// watched until it is that old, and left for a later load if it changes again.
    pub async fn gather(dir: &Path, pattern: &str, settle: Duration, format: Arc<dyn Format>) -> Result<Self> {
        let mut found = Vec::new();
        let mut wait = Duration::ZERO;
        for path in matching(dir, pattern)? {
            let name = path.strip_prefix(dir).unwrap_or(&path).display().to_string();
            let metadata = fs::metadata(&path).map_err(|error| unreadable(&name, error))?;
            if !metadata.is_file() {
                refuse!("{name} is not a file; for the files in a folder, write a pattern such as {name}/*.csv");
            }
            let age = metadata.modified().ok().and_then(|modified| modified.elapsed().ok());
            wait = wait.max(settle.saturating_sub(age.unwrap_or_default()));
            found.push(Found { path, name, stamp: stamp(&metadata), bytes: metadata.len() });
        }
        tokio::time::sleep(wait).await;
        let open = if settle.is_zero() { HashSet::new() } else { open_for_writing() };
        let (ready, waiting): (Vec<_>, Vec<_>) = found.into_iter().partition(|file| {
            fs::metadata(&file.path).is_ok_and(|now| stamp(&now) == file.stamp)
                && fs::canonicalize(&file.path).is_ok_and(|path| !open.contains(&path))
        });
        let waiting = waiting.into_iter().map(|file| file.name).collect();
        Ok(Self { pattern: pattern.to_owned(), ready, waiting, format })
    }

    fn nothing_due(&self) -> StepError {
        StepError::NoData(match (self.waiting.first(), self.ready.is_empty()) {
            (Some(name), _) => format!("{name} is still being written"),
            (None, true) => format!("no file matches {}", self.pattern),
            (None, false) => format!("nothing new in {}", self.pattern),
        })
    }
}

impl Source for Files {
    fn pending(&self, history: &mut History) -> Result<Vec<Pending>> {
        let (appends, replaces) = (history.mode == Mode::Append, history.mode == Mode::Replace);
        if replaces && !self.waiting.is_empty() {
            return Err(self.nothing_due());
        }
        let latest: HashMap<_, _> = history.memos.iter().map(|memo| (memo.path.as_str(), memo)).collect();
        let loaded: HashMap<_, _> = history.memos.iter().map(|memo| (memo.digest.as_str(), memo)).collect();
        let mut known: Vec<_> = history.memos.iter().filter(|_| appends).cloned().collect();
        let mut contents: HashSet<_> = known.iter().map(|memo| memo.content.clone()).collect();
        let mut digests = HashSet::new();
        let mut pending = Vec::new();
        for file in &self.ready {
            let path = file.path.display().to_string();
            let earlier = latest.get(path.as_str()).copied();
            let digest = match earlier {
                Some(memo) if memo.stamp == file.stamp => memo.digest.clone(),
                _ => file.digest().map_err(|error| unreadable(&file.name, error))?,
            };
            let is_due = match (history.mode, earlier) {
                (Mode::Replace, _) => true,
                // Going back to an older version is a change too.
                (Mode::Upsert, Some(memo)) => memo.digest != digest,
                _ => !loaded.contains_key(digest.as_str()),
            };
            if !is_due || !digests.insert(digest.clone()) {
                continue;
            }
            let input = Box::new(Decoded { stream: Box::new(file.clone()), format: self.format.clone() });
            let stamp = file.stamp.clone();
            let mut memo = Memo { path, digest, content: String::new(), stamp, bytes: file.bytes, records: 0 };
            let mut skip = 0;
            if appends || !history.has_key {
                // Only a replace gets here with bytes that it has had.
                let same = loaded.get(memo.digest.as_str());
                let tally = same.is_none().then(|| Tally::of(&mut *input.open()?, &known)).transpose()?;
                memo.content =
                    tally.iter().map(|tally| &tally.content).chain(same.map(|same| &same.content)).cloned().collect();
                if !memo.content.is_empty() && !contents.insert(memo.content.clone()) {
                    // A mere copy's name stays free for other rows; that of a file saved again does not.
                    memo.records =
                        tally.filter(|_| earlier.is_some_and(|memo| memo.records > 0)).map_or(0, |tally| tally.records);
                    history.copies.extend(appends.then_some(memo));
                    continue;
                }
                if let Some(tally) = tally.filter(|_| appends) {
                    skip = file.records_loaded(&tally, &known)?;
                    known.push(Memo { records: tally.records, ..memo.clone() });
                }
            }
            pending.push(Pending { input, skip, memo: Some(memo) });
        }
        let now = pending.iter().flat_map(|pending| &pending.memo).map(|memo| &memo.digest);
        if pending.is_empty() || (replaces && now.eq(history.memos.iter().map(|memo| &memo.digest))) {
            return Err(self.nothing_due());
        }
        Ok(pending)
    }
}

#[derive(Clone)]
struct Found {
    path: PathBuf,
    name: String,
    stamp: String,
    bytes: u64,
}

impl Found {
    fn digest(&self) -> io::Result<String> {
        Ok(blake3::Hasher::new().update_reader(self.steady()?)?.finalize().to_string())
    }

    /// For an append: how many of its records came with the `known` files.
    fn records_loaded(&self, tally: &Tally, known: &[Memo]) -> Result<u64> {
        const REMEDY: &str = "so appending it could double rows; set a `key`, or mode = \"replace\"";
        let (name, path) = (&self.name, self.path.display().to_string());
        let earlier = known.iter().rfind(|memo| memo.path == path).filter(|memo| memo.records > 0);
        let start = known.iter().filter(|memo| tally.begins_with(memo)).max_by_key(|memo| memo.records);
        match (earlier, start) {
            (None, None) => Ok(0),
            (Some(earlier), Some(start)) if earlier.content == start.content => Ok(start.records),
            // Log rotation packs a file that may have grown since it was loaded.
            (None, Some(start)) if path.strip_suffix(".gz") == Some(&start.path) => Ok(start.records),
            (Some(_), _) => {
                refuse!("{name} was loaded before and has changed other than by new rows at its end, {REMEDY}")
            }
            (None, Some(start)) => refuse!("{name} begins with all of {}, {REMEDY}", start.path),
        }
    }

    fn steady(&self) -> io::Result<UnchangedFileReader> {
        Ok(UnchangedFileReader { file: File::open(&self.path)?, stamp: self.stamp.clone(), position: 0 })
    }
}

impl Stream for Found {
    fn name(&self) -> &str {
        &self.name
    }

    fn open(&self) -> Result<Box<dyn Read>> {
        Ok(Box::new(self.steady().map_err(|error| unreadable(&self.name, error))?))
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.path)
    }
}

/// A file that fails to read once it is no longer the one that was found.
struct UnchangedFileReader {
    file: File,
    stamp: String,
    position: u64,
}

impl Read for UnchangedFileReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read(buffer)?;
        let metadata = self.file.metadata()?;
        self.position += read as u64;
        crate::base::progress::reached(self.position, metadata.len());
        if stamp(&metadata) != self.stamp {
            return Err(io::Error::other("it changed while it was being read"));
        }
        Ok(read)
    }
}

/// The change time is in it because a copy can set the modification time back.
fn stamp(file: &Metadata) -> String {
    let (modified, changed) = ((file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec()));
    format!("{} {} {modified:?} {changed:?}", file.ino(), file.len())
}

/// In name order. A path with no wildcard is returned whether it exists or not.
fn matching(dir: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    let literal = dir.join(pattern);
    let Some(wildcard) = pattern.find(['*', '?', '[']).filter(|_| !literal.exists()) else { return Ok(vec![literal]) };
    let (folder, rest) = pattern.split_at(pattern[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
    let base = dir.join(folder).join("");
    fs::read_dir(&base).map_err(|error| unreadable(format_args!("the folder of {pattern}"), error))?;
    let full = glob::Pattern::escape(&base.to_string_lossy()) + rest;
    let options = glob::MatchOptions { case_sensitive: false, require_literal_leading_dot: true, ..Default::default() };
    let paths = glob::glob_with(&full, options)
        .map_err(|error| StepError::Abort(format!("{pattern} is not a valid pattern: {}", error.msg)))?;
    let mut files = Vec::new();
    for path in paths {
        let path = path.map_err(|error| unreadable(pattern, error.into()))?;
        let unfinished = path.extension().is_some_and(|ending| UNFINISHED.iter().any(|known| ending == *known));
        let office_lock = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"~$"));
        if !path.is_dir() && !unfinished && !office_lock {
            files.push(path);
        }
    }
    Ok(files)
}

/// The files that a process in sight has open for writing. A writer that pauses is caught by this
/// alone; one outside the container, by its changes alone.
fn open_for_writing() -> HashSet<PathBuf> {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let descriptors = entries("/proc".into()).flat_map(|process| entries(process.path().join("fd")));
    // A descriptor's link has the owner's write bit if it was opened for writing.
    let writing = descriptors.filter(|link| link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0));
    writing.filter_map(|link| fs::read_link(link.path()).ok()).collect()
}
