//! Notices that the ledger was deleted or replaced while this process had it open.
//!
//! SQLite would go on writing to a file that nobody else can see. Instead the connection is made
//! again, and every lease is lost: a run's id means nothing in another ledger.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::Ledger;
use crate::base::os::machine::FileIdentity;
use crate::db::Database;

/// The files of a SQLite ledger, as they were when it was last opened.
pub(super) struct OpenedFiles {
    database: FileIdentity,
    log: Option<FileIdentity>,
}

impl OpenedFiles {
    pub fn at(path: &Path) -> Option<Self> {
        Some(Self { database: FileIdentity::of(path).ok()?, log: FileIdentity::of(&beside(path, "-wal")).ok() })
    }

    fn are_replaced(&self, path: &Path) -> bool {
        FileIdentity::of(path).map_or_else(|error| error.kind() == ErrorKind::NotFound, |now| now != self.database)
    }

    /// SQLite would apply the old ledger's write-ahead log to whatever file now has its name, and corrupt that.
    fn remove_stale_log(&self, path: &Path) {
        let log = beside(path, "-wal");
        if self.log.is_some() && FileIdentity::of(&log).ok() == self.log {
            let _ = std::fs::remove_file(log);
            let _ = std::fs::remove_file(beside(path, "-shm"));
        }
    }
}

impl Ledger {
    /// How many times this process has found the ledger deleted or replaced.
    pub fn replacements(&self) -> u32 {
        self.replacements.get()
    }

    /// Drops `connection` if the file is no longer the one that was opened.
    pub(super) fn notice_replaced_file(&self, connection: &mut Option<Database>) {
        let Some(path) = self.location.file() else { return };
        let Some(old) = self.opened_files.borrow_mut().take_if(|files| files.are_replaced(path)) else { return };
        // Only while the log is held open is its inode sure not to be that of a newer one.
        if connection.is_some() {
            old.remove_stale_log(path);
        }
        *connection = None;
        self.note_replacement();
    }

    pub(super) fn note_replacement(&self) {
        self.has_connected.set(false);
        self.replacements.set(self.replacements.get() + 1);
        self.replaced.take().cancel();
    }
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
