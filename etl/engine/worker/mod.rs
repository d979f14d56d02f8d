//! One attempt at a step, in a process of its own.
//!
//! The runner's side starts the worker, logs what it prints, and turns every way that it can end
//! into an outcome. When an attempt returns, or is dropped, none of its processes is left.

mod child;
mod output;

use std::cell::RefCell;
use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use child::main;
pub use output::StepOutput;

use crate::base::os::{self, Role, machine, tree};
use crate::base::{StepError, redact, text};
use crate::config::{ConfigTable, Settings};
use crate::step::{AttemptSetup, StepEvent, StepResult};

const MAX_CAUSE_BYTES: usize = 2000;
/// With its writers dead a pipe ends at once, unless it was handed to some other process.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

thread_local! {
    static WORKERS: RefCell<HashSet<Pid>> = RefCell::default();
}

/// All that a worker knows.
#[derive(Serialize, Deserialize)]
pub struct WorkerJob {
    pub dir: PathBuf,
    pub keys: ConfigTable,
    pub setup: AttemptSetup,
}

pub enum Outcome {
    Ended(StepResult),
    /// The runner asked for it to stop, and it had not finished.
    Stopped,
}

/// A worker that does nothing until it is given its job.
pub struct IdleWorker(std::io::Result<(Worker, UnixStream, pipe::Receiver)>);

impl IdleWorker {
    pub fn start(settings: &Settings) -> Self {
        Self(Worker::start(settings))
    }
}

/// Makes one attempt. On a timeout or `stop` it gets SIGTERM, and SIGKILL after `grace`.
pub async fn attempt(
    worker: IdleWorker,
    job: WorkerJob,
    progress: &RefCell<StepOutput>,
    stop: &CancellationToken,
    grace: Duration,
) -> Outcome {
    let oom_kills = machine::oom_kills();
    let watched = watch(worker, &job, progress, stop, grace).await;
    let mut progress = progress.borrow_mut();
    let error = match watched {
        Err(error) => StepError::Retryable(format!("its process could not be started: {error}")),
        Ok(Ending { verdict: Some(Ok(())), .. }) => return Outcome::Ended(Ok(())),
        Ok(Ending { cut: Some(Cut::Stop), .. }) => return Outcome::Stopped,
        Ok(Ending { cut: Some(Cut::Timeout), .. }) => {
            StepError::Retryable(format!("timed out after {}", text::duration(job.setup.timeout)))
        }
        Ok(Ending { verdict: Some(Err(error)), .. }) => error,
        Ok(Ending { panic: Some(cause), .. }) => StepError::Retryable(cause),
        Ok(_) if progress.last_lines().iter().any(|line| line.contains("overflowed its stack")) => {
            StepError::Retryable("overflowed its stack".into())
        }
        Ok(Ending { status, .. }) => {
            StepError::Retryable(format!("{} before it gave a result", os::describe_end(status)))
        }
    };
    let clean = |cause: String| redact::excerpt(&cause, MAX_CAUSE_BYTES);
    if !matches!(error, StepError::NoData(_)) {
        progress.report.tail = progress.last_lines();
    }
    Outcome::Ended(Err(match error {
        StepError::NoData(cause) => StepError::NoData(clean(cause)),
        StepError::Abort(cause) => StepError::Abort(clean(cause)),
        StepError::Retryable(cause) if machine::oom_kills() > oom_kills => {
            StepError::Retryable(format!("ran out of memory: {}", clean(cause)))
        }
        StepError::Retryable(cause) => StepError::Retryable(clean(cause)),
    }))
}

#[derive(Default)]
struct Ending {
    status: ExitStatus,
    cut: Option<Cut>,
    verdict: Option<StepResult>,
    panic: Option<String>,
}

enum Cut {
    Timeout,
    Stop,
}

async fn watch(
    worker: IdleWorker,
    job: &WorkerJob,
    progress: &RefCell<StepOutput>,
    stop: &CancellationToken,
    grace: Duration,
) -> std::io::Result<Ending> {
    let (mut worker, socket, output) = worker.0?;
    let mut ending = Ending::default();
    let (status, cut) = {
        let listening =
            async { tokio::join!(converse(socket, job, progress, &mut ending), output::follow(output, progress)) };
        let mut listening = std::pin::pin!(futures_util::future::maybe_done(listening));
        let mut waiting = std::pin::pin!(worker.wait(job.setup.timeout, stop, grace));
        let ended = tokio::select! {
            ended = &mut waiting => ended,
            () = &mut listening => waiting.await,
        };
        let _ = timeout(DRAIN_TIMEOUT, listening).await;
        ended?
    };
    Ok(Ending { status, cut, ..ending })
}

/// Sends the job, and takes in events until the worker is gone.
async fn converse(mut socket: UnixStream, job: &WorkerJob, progress: &RefCell<StepOutput>, ending: &mut Ending) {
    // A worker that has died already is described by how it ended.
    let _ = socket.write_all(&serde_json::to_vec(job).unwrap_or_default()).await;
    let _ = socket.shutdown().await;
    let mut lines = BufReader::new(socket).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        let Ok(event) = serde_json::from_str(&line) else { continue };
        match progress.borrow_mut().absorb(event) {
            Some(StepEvent::Ended(verdict)) => ending.verdict = Some(verdict),
            Some(StepEvent::Panic(cause)) => ending.panic = Some(cause),
            _ => {}
        }
    }
}

struct Worker {
    child: tokio::process::Child,
    pid: Pid,
    cleared: bool,
}

impl Worker {
    fn start(settings: &Settings) -> std::io::Result<(Self, UnixStream, pipe::Receiver)> {
        let (socket, their_socket) = std::os::unix::net::UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        // One pipe for stdout and stderr keeps their lines in order.
        let (output, their_output) = std::io::pipe()?;
        let (socket, output) = (UnixStream::from_std(socket)?, pipe::Receiver::from_owned_fd(output.into())?);
        let mut command = Role::Worker.command();
        command.stdin(OwnedFd::from(their_socket)).stdout(their_output.try_clone()?).stderr(their_output);
        // Its own group keeps a terminal's Ctrl-C, and a script's `kill 0`, on the right side.
        command.process_group(0);
        for name in &settings.private_variables {
            command.env_remove(name);
        }
        let child = tokio::process::Command::from(command).spawn()?;
        let pid = Pid::from_raw(child.id().unwrap_or_default() as i32);
        WORKERS.with_borrow_mut(|workers| workers.insert(pid));
        Ok((Self { child, pid, cleared: false }, socket, output))
    }

    async fn wait(
        &mut self,
        limit: Duration,
        stop: &CancellationToken,
        grace: Duration,
    ) -> std::io::Result<(ExitStatus, Option<Cut>)> {
        let cut = tokio::select! {
            _ = self.child.wait() => None,
            () = sleep(limit) => Some(Cut::Timeout),
            () = stop.cancelled() => Some(Cut::Stop),
        };
        if cut.is_some() {
            tree::signal(self.pid, Signal::SIGTERM);
            if timeout(grace, self.child.wait()).await.is_err() {
                tracing::warn!("still running {} after SIGTERM; sending SIGKILL", text::duration(grace));
                tree::signal(self.pid, Signal::SIGKILL);
            }
        }
        let status = self.child.wait().await?;
        self.clear(status.code() == Some(child::SWEPT));
        Ok((status, cut))
    }

    /// Ends whatever is left of the attempt, unless the worker saw to that itself.
    fn clear(&mut self, swept: bool) {
        if !std::mem::replace(&mut self.cleared, true) {
            WORKERS.with_borrow_mut(|workers| {
                workers.remove(&self.pid);
                if !swept {
                    tree::sweep(|pid| workers.contains(&pid));
                }
            });
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.clear(false);
    }
}
