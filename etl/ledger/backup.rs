//! Copies a SQLite ledger before it is migrated, so that the user can go back to the older release.
//!
//! The copy is written under a temporary name and renamed once it is on disk, so a file with the
//! final name is always whole.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::base::{Location, faults};
use crate::db::{Database, DatabaseError, Result};

/// Copies the ledger at `ledger`, which is in `format`, and returns the path of the copy.
///
/// The caller holds the ledger's write lock and has written nothing yet. That keeps other processes
/// from changing the ledger, and from making a copy at the same time. An existing copy of this format
/// is replaced: the older release may have run again since it was made.
pub async fn copy_before_migration(ledger: &Path, format: usize) -> Result<PathBuf> {
    let copy = ledger.with_added_extension(format!("format-{format}"));
    let partial = copy.with_added_extension("partial");
    if let Err(error) = write_copy(ledger, &partial, &copy).await {
        let _ = fs::remove_file(&partial);
        return Err(DatabaseError::permanent(format!(
            "it is in format {format} and was not migrated, because it could not be copied to {} first: {error}",
            copy.display()
        )));
    }
    Ok(copy)
}

async fn write_copy(ledger: &Path, partial: &Path, copy: &Path) -> io::Result<()> {
    let file = create_empty(partial)?;
    vacuum_into(ledger, partial).await.map_err(io::Error::other)?;
    faults::crash_point("before the ledger's copy is renamed");

    let original = fs::metadata(ledger)?;
    // When root migrates through `docker exec`, the daemon's user should still own the copy.
    // Other users may not give a file away, and keep it.
    let _ = fchown(&file, Some(original.uid()), Some(original.gid()));
    if file.metadata()?.permissions() != original.permissions() {
        file.set_permissions(original.permissions())?;
    }
    tokio::task::spawn_blocking(move || file.sync_all()).await??;

    fs::rename(partial, copy)?;
    // The new name must be on disk before the migration is.
    File::open(copy.with_file_name("."))?.sync_all()
}

/// Makes a file that only its owner can read, in place of any that a killed process left.
fn create_empty(path: &Path) -> io::Result<File> {
    if let Err(error) = fs::remove_file(path)
        && error.kind() != io::ErrorKind::NotFound
    {
        return Err(error);
    }
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

/// Uses a connection of its own, because `VACUUM` cannot run inside the caller's transaction.
async fn vacuum_into(ledger: &Path, target: &Path) -> Result<()> {
    const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
    let mut reader = Database::open(&Location::Sqlite(ledger.to_owned()), LOCK_TIMEOUT).await?;
    let copied = reader.execute("VACUUM INTO $1", &[target.display().to_string().into()]).await;
    reader.close().await;
    copied.map(drop)
}
