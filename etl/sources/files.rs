//! A file, or the files that match a pattern. A file is offered only when it is whole.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{Input, Listing, SourceItem, SourceKind};
use crate::base::StepError;
use crate::formats::error::{Result, refuse, unreadable};
use crate::formats::{self, Format, Records, Stream};

/// The endings that browsers, editors and upload tools give a file until it is whole.
const UNFINISHED: [&str; 6] = ["tmp", "part", "partial", "filepart", "crdownload", "swp"];
/// The most that a file waits beyond `settle` for ending in the middle of a line.
const LONGEST_EXTRA_WAIT: Duration = Duration::from_secs(30);

/// Finds the files at `pattern`, relative to `dir`. One that changed less than `settle` ago is
/// watched until it is that old, and left for a later load if it changes again.
pub async fn list_files(dir: &Path, pattern: &str, settle: Duration, format: Arc<dyn Format>) -> Result<Listing> {
    // An upload that pauses nearly always does so inside a line, where a number may be cut short.
    let long_settle = settle + (settle * 9).min(LONGEST_EXTRA_WAIT);
    let mut found = Vec::new();
    let mut wait = Duration::ZERO;
    for path in matching(dir, pattern)? {
        let name = path.strip_prefix(dir).unwrap_or(&path).display().to_string();
        let metadata = fs::metadata(&path).map_err(|error| unreadable(&name, error))?;
        if !metadata.is_file() {
            refuse!("{name} is not a file; for the files in a folder, write a pattern such as {name}/*.csv");
        }
        let age = metadata.modified().ok().and_then(|modified| modified.elapsed().ok()).unwrap_or_default();
        let needs_longer = age < long_settle && ends_mid_line(&path, metadata.len()).unwrap_or(false);
        wait = wait.max(if needs_longer { long_settle } else { settle }.saturating_sub(age));
        found.push(FoundFile { path, name, stamp: stamp(&metadata), format: format.clone() });
    }
    tokio::time::sleep(wait).await;
    let open = if settle.is_zero() { HashSet::new() } else { open_for_writing() };
    let (ready, waiting): (Vec<_>, Vec<_>) = found.into_iter().partition(|file| {
        fs::metadata(&file.path).is_ok_and(|now| stamp(&now) == file.stamp)
            && fs::canonicalize(&file.path).is_ok_and(|path| !open.contains(&path))
    });
    let item = |file: FoundFile| SourceItem {
        address: file.path.display().to_string(),
        stamp: file.stamp.clone(),
        input: Arc::new(file),
    };
    let waiting: Vec<_> = waiting.into_iter().map(|file| file.name).collect();
    let notes = waiting.iter().map(|name| format!("{name} is still being written, and waits")).collect();
    Ok(Listing { waiting, notes, ..Listing::new(SourceKind::Files, pattern, ready.into_iter().map(item).collect()) })
}

fn ends_mid_line(path: &Path, length: u64) -> io::Result<bool> {
    let (file, mut start, mut last) = (File::open(path)?, [0; 5], [0]);
    file.read_at(&mut start, 0)?;
    file.read_exact_at(&mut last, length.saturating_sub(1))?;
    Ok(!b"\n\r".contains(&last[0]) && !formats::shows_its_end(&start))
}

struct FoundFile {
    path: PathBuf,
    name: String,
    stamp: String,
    format: Arc<dyn Format>,
}

impl Input for FoundFile {
    fn name(&self) -> &str {
        &self.name
    }

    fn digest(&self) -> Result<String> {
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(Stream::open(self)?).map_err(|error| unreadable(&self.name, error))?;
        Ok(hasher.finalize().to_string())
    }

    fn open(&self) -> Result<Box<dyn Records>> {
        self.format.decode(self)
    }
}

impl Stream for FoundFile {
    fn name(&self) -> &str {
        &self.name
    }

    fn open(&self) -> Result<Box<dyn Read>> {
        let file = File::open(&self.path).map_err(|error| unreadable(&self.name, error))?;
        Ok(Box::new(UnchangedFileReader { file, stamp: self.stamp.clone(), position: 0 }))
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
pub(super) fn stamp(file: &Metadata) -> String {
    let (modified, changed) = ((file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec()));
    format!("{} {} {modified:?} {changed:?}", file.ino(), file.len())
}

/// Whether two stamps are of one file that has at most been moved, which sets only its change time.
pub fn is_same_file(stamp: &str, other: &str) -> bool {
    let [first, second] = [stamp, other].map(|stamp| stamp.rsplit_once(" (").map(|(lasting, _)| lasting));
    first.is_some() && first == second
}

/// Puts `day9` before `day10`: each run of digits counts as one number.
fn name_order(path: &Path) -> Vec<(usize, Vec<u8>)> {
    let runs = path.as_os_str().as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    let place = |run: &[u8]| match run[0] {
        b'0'..=b'9' => {
            let digits: Vec<u8> = run.iter().copied().skip_while(|&digit| digit == b'0').collect();
            (usize::from(b'0'), [&[digits.len() as u8], &digits[..]].concat())
        }
        b'/' => (0, Vec::new()),
        byte => (usize::from(byte), Vec::new()),
    };
    runs.map(place).collect()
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
    files.sort_by_cached_key(|path| name_order(path));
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
