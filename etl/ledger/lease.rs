//! Says which process owns a pipeline, a sender, a poller or a daemon's name.
//!
//! With a SQLite ledger a lease is a file lock, which the kernel frees the moment its holder dies.
//! In PostgreSQL it is a row that expires unless renewed. Its epoch rises with each new holder, and is
//! the fencing token that refuses a former holder's writes.

use std::cell::RefCell;
use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::queue::Queue;
use super::{ANSWER_TIMEOUT, LOCK_TIMEOUT, Ledger, Session, schema, within};
use crate::data::Value;
use crate::db::{Database, DatabaseError, Result};

const LIFETIME_MS: i64 = 22_000;
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// Well inside the lifetime, so that a holder that is cut off has stopped before another starts.
const GIVE_UP_AFTER: Duration = Duration::from_secs(17);
/// A connection that worked before and is silent this long is given up, in time to renew on a new one.
const SILENT_AFTER: Duration = Duration::from_secs(4);
/// The server's clock, so that the replicas' own need not agree.
const NOW_MS: &str = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";

#[derive(Clone, Copy)]
pub enum Resource<'a> {
    Pipeline(&'a str),
    Daemon(&'a str),
    /// Sending the messages of a queue, and its files.
    Sender(Queue),
    FileSender(Queue),
    /// Fetching the updates of the bot with this id.
    Poller(&'a str),
    /// Whatever an application wants one process at a time to do.
    Named(&'static str),
}

impl Resource<'_> {
    fn name(self) -> String {
        match self {
            Self::Pipeline(name) => format!("pipeline-{name}"),
            Self::Daemon(name) => format!("daemon-{name}"),
            Self::Sender(queue) => format!("sender-{}", queue.name()),
            Self::FileSender(queue) => format!("files-{}", queue.name()),
            Self::Poller(bot) => format!("poller-{bot}"),
            Self::Named(name) => name.to_owned(),
        }
    }
}

/// Held until it is dropped, which frees a PostgreSQL row in the background. `release` waits for that.
pub struct Lease {
    hold: LeaseHold,
    lost: CancellationToken,
}

enum LeaseHold {
    File {
        locked: RefCell<File>,
        path: PathBuf,
    },
    /// `key` is the row's name and epoch.
    Row {
        key: [Value; 2],
        renewer: Option<JoinHandle<()>>,
    },
}

impl Ledger {
    /// Takes the lease, unless another holds it.
    pub async fn acquire(self: &Rc<Self>, resource: Resource<'_>) -> Result<Option<Lease>> {
        if let Some(ledger) = self.location.file() {
            let path = lock_path(ledger, resource);
            let Some(file) = lock_file(&path).map_err(|error| lock_error(ledger, error))? else { return Ok(None) };
            let hold = LeaseHold::File { locked: RefCell::new(file), path };
            return Ok(Some(Lease { hold, lost: self.replaced.borrow().child_token() }));
        }
        let sql = format!(
            "INSERT INTO leases VALUES ($1, 1, {NOW_MS} + {LIFETIME_MS}) ON CONFLICT (name) DO UPDATE \
             SET epoch = leases.epoch + 1, expires_ms = excluded.expires_ms WHERE leases.expires_ms < {NOW_MS} RETURNING epoch"
        );
        let mut session = self.write().await?;
        let asked = Instant::now();
        let lost = self.replaced.borrow().child_token();
        let epoch: Option<(i64,)> = session.first(&sql, &[resource.name().into()]).await?;
        session.commit().await?;
        let Some((epoch,)) = epoch else { return Ok(None) };
        let key = [resource.name().into(), epoch.into()];
        let renewer = tokio::task::spawn_local(renew_then_free(self.clone(), key.clone(), lost.clone(), asked));
        Ok(Some(Lease { hold: LeaseHold::Row { key, renewer: Some(renewer) }, lost }))
    }

    /// Whether a live process holds the lease. Asking does not make another process's `acquire` fail.
    pub async fn is_held(&self, resource: Resource<'_>) -> Result<bool> {
        if let Some(path) = self.location.file() {
            return open_lock(&lock_path(path, resource))
                .and_then(|file| has_owner(&file))
                .map_err(|error| lock_error(path, error));
        }
        let sql = format!("SELECT epoch FROM leases WHERE name = $1 AND expires_ms >= {NOW_MS}");
        Ok(self.read().await?.first::<(i64,)>(&sql, &[resource.name().into()]).await?.is_some())
    }

    /// Runs a renewal's statement, and returns how many rows it changed.
    async fn execute_renewal(&self, sql: &str, key: &[Value]) -> Result<u64> {
        let mut connection = self.renewal_connection.lock().await;
        // It is put back only after an answer. A new one gets longer, so that a server that is only slow costs no lease.
        let (mut database, limit) = match connection.take() {
            Some(database) => (database, SILENT_AFTER),
            None => {
                let mut database = Database::open(&self.location, LOCK_TIMEOUT).await?;
                within(ANSWER_TIMEOUT, schema::configure(&mut database)).await?;
                (database, ANSWER_TIMEOUT)
            }
        };
        let rows = within(limit, database.execute(sql, key)).await?;
        *connection = Some(database);
        Ok(rows)
    }
}

impl Lease {
    /// Returns when another process may hold the lease. The work done under it must then stop at once.
    pub async fn lost(&self) {
        self.lost.cancelled().await;
    }

    pub fn is_lost(&self) -> bool {
        self.lost.is_cancelled()
    }

    /// A lock on a file that has been deleted keeps nobody out. This locks a new file in its place,
    /// and loses the lease if another process was first.
    pub fn restore_lock_file(&self) {
        if let LeaseHold::File { locked, path } = &self.hold
            && !self.is_lost()
            && !is_at(&locked.borrow(), path)
        {
            match lock_file(path) {
                Ok(Some(file)) => drop(locked.replace(file)),
                Ok(None) => self.lost.cancel(),
                Err(error) => tracing::debug!("{} was not made again: {error}", path.display()),
            }
        }
    }

    pub async fn release(mut self) {
        self.lost.cancel();
        if let LeaseHold::Row { renewer, .. } = &mut self.hold
            && let Some(renewer) = renewer.take()
        {
            let _ = renewer.await;
        }
    }

    /// Fails if another process has taken the lease. None can take it before the session's transaction ends.
    pub async fn confirm(&self, session: &mut Session<'_>) -> Result<()> {
        if let LeaseHold::Row { key, .. } = &self.hold
            && session.first::<(i64,)>("SELECT epoch FROM leases WHERE name = $1 AND epoch = $2", key).await?.is_none()
        {
            self.lost.cancel();
        }
        self.restore_lock_file();
        if self.is_lost() {
            return Err(DatabaseError::transient("another process has taken over, or the ledger was replaced"));
        }
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.lost.cancel();
        if let LeaseHold::File { locked, .. } = &self.hold {
            // A child between fork and exec shares the descriptor, so closing it here might not free the lock.
            let _ = locked.borrow().unlock();
        }
    }
}

/// Renews the row until its holder cancels `lost`, and then frees it. If renewing fails first, this cancels `lost`.
async fn renew_then_free(ledger: Rc<Ledger>, key: [Value; 2], lost: CancellationToken, acquired: Instant) {
    let was_released = lost.run_until_cancelled(keep_renewed(&ledger, &key, acquired)).await.is_none();
    lost.cancel();
    if was_released && let Ok(mut session) = ledger.read().await {
        // If this fails, the row expires by itself.
        let _ = session.execute("UPDATE leases SET expires_ms = 0 WHERE name = $1 AND epoch = $2", &key).await;
    }
}

/// Returns once the lease is lost.
async fn keep_renewed(ledger: &Ledger, key: &[Value; 2], mut renewed: Instant) {
    let sql = format!(
        "UPDATE leases SET expires_ms = {NOW_MS} + {LIFETIME_MS} WHERE name = $1 AND epoch = $2 AND expires_ms >= {NOW_MS}"
    );
    loop {
        let renew = async {
            sleep(RENEW_EVERY).await;
            let asked = Instant::now();
            ledger.execute_renewal(&sql, key).await.map(|rows| (rows, asked))
        };
        match timeout_at(renewed + GIVE_UP_AFTER, renew).await {
            Ok(Ok((1, asked))) => renewed = asked,
            Ok(Err(error)) => tracing::debug!("a lease was not renewed: {error}"),
            // The row has expired or has another holder, or no renewal got through in time.
            Ok(Ok(_)) | Err(_) => return,
        }
    }
}

fn lock_path(ledger: &Path, resource: Resource) -> PathBuf {
    ledger.with_added_extension("locks").join(resource.name())
}

fn is_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), path.metadata()), (Ok(open), Ok(named)) if open.ino() == named.ino())
}

fn open_lock(path: &Path) -> std::io::Result<File> {
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    // A file that root made through `docker exec` cannot be opened for writing, but reading is enough for a lock.
    File::options().create(true).append(true).read(true).open(path).or_else(|error| File::open(path).map_err(|_| error))
}

fn lock_file(path: &Path) -> std::io::Result<Option<File>> {
    let file = open_lock(path)?;
    for _ in 0..1000 {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if has_owner(&file)? => break,
            // `has_owner` in another process held its shared lock for a moment.
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
        }
    }
    Ok(None)
}

/// An owner's lock is exclusive, so a shared lock can be had only when there is no owner.
fn has_owner(file: &File) -> std::io::Result<bool> {
    match file.try_lock_shared() {
        Ok(()) => file.unlock().map(|()| false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn lock_error(ledger: &Path, error: std::io::Error) -> DatabaseError {
    DatabaseError::permanent(format!("cannot lock a file beside {}: {error}", ledger.display()))
}
