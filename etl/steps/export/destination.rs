//! A file that appears whole or not at all.
//!
//! It is written under a hidden name beside its place, and then renamed. The writer holds a lock on it, by which
//! the next export knows what a killed one has left behind.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::base::faults;

const PREFIX: &str = ".etld-export-";

pub struct AtomicFile {
    path: PathBuf,
    draft: NamedTempFile,
}

impl AtomicFile {
    /// Makes its folder if that is missing.
    pub fn create(path: &Path) -> io::Result<Self> {
        // A link stays a link, and what it points to is replaced.
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let folder = folder_of(&path);
        fs::create_dir_all(folder)?;
        // It keeps two exports from taking each other's draft for abandoned, before that has its own lock.
        let sweeping = File::open(folder)?;
        let _ = sweeping.lock();
        remove_abandoned_drafts(folder);
        let draft =
            tempfile::Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        let _ = draft.as_file().lock();
        if let Ok(earlier) = path.metadata() {
            // Some mounts have no permissions to set.
            let _ = draft.as_file().set_permissions(earlier.permissions());
        }
        Ok(Self { path, draft })
    }

    pub fn folder(&self) -> &Path {
        folder_of(&self.path)
    }

    pub fn handle(&self) -> io::Result<File> {
        self.draft.as_file().try_clone()
    }

    /// Puts it in its place, durably. Returns its size.
    pub fn publish(self) -> io::Result<u64> {
        self.draft.as_file().sync_all()?;
        faults::crash_point("before export");
        let size = self.draft.persist(&self.path)?.metadata()?.len();
        File::open(folder_of(&self.path))?.sync_all()?;
        Ok(size)
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("/"))
}

fn remove_abandoned_drafts(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_draft = entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes());
        if is_draft && File::open(entry.path()).is_ok_and(|draft| draft.try_lock().is_ok()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
