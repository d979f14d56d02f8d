//! Keeps room for a SQLite ledger on a disk that something else fills.
//!
//! The daemon holds the room as a file beside the ledger. Before any process writes to the ledger on a
//! full disk, it cuts a slice off that file. A slice at a time, since whatever filled the disk may take it.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::Ledger;
use crate::base::os::machine::free_bytes;
use crate::db::{DatabaseError, Result};

const RESERVE_BYTES: u64 = 4 << 20;
/// Enough for any transaction that holds no attachment.
const SLICE_BYTES: u64 = 512 << 10;
/// The write-ahead log starts over at half a slice. By default it would grow to the size of the reserve.
pub const SHORT_LOG: &str = "PRAGMA wal_autocheckpoint = 64";

impl Ledger {
    /// Makes the reserve, or makes it whole again, if that leaves as much again free.
    pub fn fill_reserve(&self) {
        let Some(path) = self.reserve_path() else { return };
        let held = length(&path);
        let missing = RESERVE_BYTES.saturating_sub(held.unwrap_or(0));
        if missing == 0 || free_bytes(&path).is_none_or(|free| free < missing + RESERVE_BYTES) {
            return;
        }
        let allocated = File::options()
            .create(true)
            .write(true)
            .truncate(false)
            .open(&path)
            .and_then(|file| Ok(nix::fcntl::posix_fallocate(&file, 0, RESERVE_BYTES as _)?));
        if let Err(error) = allocated {
            tracing::debug!("no room is kept for the ledger: {error}");
            // A short file would say that the disk is full.
            let _ = std::fs::remove_file(&path);
        }
    }

    /// Whether the disk has been full, and has not had room for the whole reserve since.
    pub fn is_on_reserve(&self) -> bool {
        self.reserve_path().and_then(|path| length(&path)).is_some_and(|held| held < RESERVE_BYTES)
    }

    /// Fails unless files of this size can be stored, and later moved and deleted. Each of these
    /// passes through the write-ahead log.
    pub fn check_room_for_files(&self, bytes: u64) -> Result<()> {
        match self.location.file().and_then(free_bytes) {
            Some(free) if free < bytes * 3 => Err(DatabaseError::permanent("the ledger's disk has no room for it")),
            _ => Ok(()),
        }
    }

    /// Frees enough of the reserve for one transaction, if the disk is full.
    pub(super) fn draw_on_reserve(&self) {
        if let Some(path) = self.reserve_path()
            && let Some(free) = free_bytes(&path).filter(|free| *free < SLICE_BYTES)
            && let Some(held) = length(&path)
        {
            let left = held.saturating_sub(SLICE_BYTES - free);
            let _ = File::options().write(true).open(&path).and_then(|file| file.set_len(left));
        }
    }

    fn reserve_path(&self) -> Option<PathBuf> {
        Some(self.location.file()?.with_added_extension("reserve"))
    }
}

fn length(path: &Path) -> Option<u64> {
    Some(path.metadata().ok()?.len())
}
