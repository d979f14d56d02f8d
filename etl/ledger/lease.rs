//! Says which process owns a pipeline, a sender, a poller or a daemon's name.
//!
//! Beside SQLite a lease is a file lock, which the kernel frees the moment its holder dies. In
//! PostgreSQL it is a row that expires unless renewed, with an epoch that a former holder cannot match.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{Ledger, Queue, Session};
use crate::data::Value;
use crate::db::{DatabaseError, Result};

const LIFETIME_MS: i64 = 22_000;
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// Well inside the lifetime, so that a holder that is cut off has stopped before another starts.
const GIVE_UP_AFTER: Duration = Duration::from_secs(17);
/// The server's clock, so that the replicas' own need not agree.
const NOW_MS: &str = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";

#[derive(Clone, Copy)]
pub enum Resource<'a> {
    Pipeline(&'a str),
    Daemon(&'a str),
    Sender(Queue),
    /// Of the bot with this id.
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
            Self::Poller(bot) => format!("poller-{bot}"),
            Self::Named(name) => name.to_owned(),
        }
    }
}

/// Ownership until it is dropped. `release` also waits until it is free.
pub struct Lease {
    hold: Hold,
    lost: CancellationToken,
}

enum Hold {
    File(File),
    Row { key: [Value; 2], keeper: Option<JoinHandle<()>> },
}

impl Ledger {
    /// Takes the lease, unless another holds it.
    pub async fn acquire(self: &Rc<Self>, resource: Resource<'_>) -> Result<Option<Lease>> {
        let lost = CancellationToken::new();
        if let Some(path) = self.location.file() {
            let locked = lock_file(path, resource).map_err(|error| lock_error(path, error))?;
            return Ok(locked.map(|file| Lease { hold: Hold::File(file), lost }));
        }
        let asked = Instant::now();
        let sql = format!(
            "INSERT INTO leases VALUES ($1, 1, {NOW_MS} + {LIFETIME_MS}) ON CONFLICT (name) DO UPDATE \
             SET epoch = leases.epoch + 1, expires_ms = excluded.expires_ms WHERE leases.expires_ms < {NOW_MS} RETURNING epoch"
        );
        let mut session = self.write().await?;
        let epoch: Option<(i64,)> = session.first(&sql, &[resource.name().into()]).await?;
        session.commit().await?;
        let Some((epoch,)) = epoch else { return Ok(None) };
        let key = [resource.name().into(), epoch.into()];
        let (ledger, own_key, signal) = (self.clone(), key.clone(), lost.clone());
        let keeper = tokio::task::spawn_local(async move {
            let was_dropped = signal.run_until_cancelled(keep_renewed(&ledger, &own_key, asked)).await.is_none();
            signal.cancel();
            if was_dropped && let Ok(mut session) = ledger.read().await {
                // If this fails, the row expires.
                let _ =
                    session.execute("UPDATE leases SET expires_ms = 0 WHERE name = $1 AND epoch = $2", &own_key).await;
            }
        });
        Ok(Some(Lease { hold: Hold::Row { key, keeper: Some(keeper) }, lost }))
    }

    /// Whether a live process holds the lease. Asking never makes `acquire` fail.
    pub async fn is_held(&self, resource: Resource<'_>) -> Result<bool> {
        if let Some(path) = self.location.file() {
            return open_lock(path, resource)
                .and_then(|file| has_owner(&file))
                .map_err(|error| lock_error(path, error));
        }
        let sql = format!("SELECT epoch FROM leases WHERE name = $1 AND expires_ms >= {NOW_MS}");
        Ok(self.read().await?.first::<(i64,)>(&sql, &[resource.name().into()]).await?.is_some())
    }
}

impl Lease {
    /// Ends when the lease can no longer be counted on. Its work must then stop at once.
    pub async fn lost(&self) {
        self.lost.cancelled().await;
    }

    pub fn is_lost(&self) -> bool {
        self.lost.is_cancelled()
    }

    pub async fn release(mut self) {
        self.lost.cancel();
        if let Hold::Row { keeper, .. } = &mut self.hold
            && let Some(keeper) = keeper.take()
        {
            let _ = keeper.await;
        }
    }

    /// Fails if the lease has passed on. Until the transaction ends, it cannot.
    pub async fn confirm(&self, session: &mut Session<'_>) -> Result<()> {
        if let Hold::Row { key, .. } = &self.hold
            && session.first::<(i64,)>("SELECT epoch FROM leases WHERE name = $1 AND epoch = $2", key).await?.is_none()
        {
            self.lost.cancel();
            return Err(DatabaseError::transient("another process has taken over"));
        }
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.lost.cancel();
        if let Hold::File(file) = &self.hold {
            // Closing is not enough while a child that is being started shares the descriptor.
            let _ = file.unlock();
        }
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
            ledger.read().await?.execute(&sql, key).await.map(|rows| (rows, asked))
        };
        match timeout_at(renewed + GIVE_UP_AFTER, renew).await {
            Ok(Ok((1, asked))) => renewed = asked,
            Ok(Err(error)) => tracing::debug!("a lease was not renewed: {error}"),
            Ok(Ok(_)) | Err(_) => return,
        }
    }
}

fn open_lock(ledger: &Path, resource: Resource) -> std::io::Result<File> {
    let folder = ledger.with_added_extension("locks");
    std::fs::create_dir_all(&folder)?;
    let path = folder.join(resource.name());
    // Reading is enough for a lock, and works on a file that root made through `docker exec`.
    File::options()
        .create(true)
        .append(true)
        .read(true)
        .open(&path)
        .or_else(|error| File::open(&path).map_err(|_| error))
}

fn lock_file(ledger: &Path, resource: Resource) -> std::io::Result<Option<File>> {
    let file = open_lock(ledger, resource)?;
    for _ in 0..1000 {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if has_owner(&file)? => break,
            // Somebody was only asking.
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
        }
    }
    Ok(None)
}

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
