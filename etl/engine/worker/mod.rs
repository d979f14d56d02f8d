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
use crate::notify::outbox::Outbox;
use crate::step::{AttemptSetup, StepEvent, StepResult};

const MAX_CAUSE_BYTES: usize = 2000;
/// How long output is still read after the worker has ended. The pipe normally ends at once, but not if
/// the step handed it to a process outside its own tree.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

thread_local! {
    /// The live workers, which a sweep for another worker's leftover processes must spare.
    static WORKERS: RefCell<HashSet<Pid>> = RefCell::default();
}

/// All that a worker is told. It reads neither the config nor the ledger.
#[derive(Serialize, Deserialize)]
pub struct WorkerJob {
    pub dir: PathBuf,
    pub keys: ConfigTable,
    pub setup: AttemptSetup,
}

pub enum AttemptOutcome {
    Ended(StepResult),
    /// The runner asked for it to stop, and it had not finished.
    Stopped,
}

/// A worker that does nothing until it is given its job.
pub struct IdleWorker(std::io::Result<SpawnedWorker>);

struct SpawnedWorker {
    worker: Worker,
    /// Carries the job to the worker, and its events back.
    socket: UnixStream,
    /// The worker's stdout and stderr.
    pipe: pipe::Receiver,
}

impl IdleWorker {
    pub fn start(settings: &Settings, outbox: &Outbox) -> Self {
        Self(Worker::start(settings, outbox))
    }
}

/// Makes one attempt. On a timeout or `stop` it gets SIGTERM, and SIGKILL after `grace`.
pub async fn attempt(
    worker: IdleWorker,
    job: WorkerJob,
    output: &RefCell<StepOutput>,
    stop: &CancellationToken,
    grace: Duration,
) -> AttemptOutcome {
    let oom_kills_before = machine::oom_kills();
    let watched = watch(worker, &job, output, stop, grace).await;
    let mut output = output.borrow_mut();
    // A step that succeeded has committed its work, so its result outranks a stop or timeout that came too late.
    let error = match watched {
        Err(error) => StepError::Retryable(format!("its process could not be started: {error}")),
        Ok(WorkerEnd { verdict: Some(Ok(())), .. }) => return AttemptOutcome::Ended(Ok(())),
        Ok(WorkerEnd { killed_for: Some(KillReason::Stop), .. }) => return AttemptOutcome::Stopped,
        Ok(WorkerEnd { killed_for: Some(KillReason::Timeout), .. }) => {
            StepError::Retryable(format!("timed out after {}", text::duration(job.setup.timeout)))
        }
        Ok(WorkerEnd { verdict: Some(Err(error)), .. }) => error,
        Ok(WorkerEnd { panic: Some(cause), .. }) => StepError::Retryable(cause),
        Ok(_) if output.last_lines().iter().any(|line| line.contains("overflowed its stack")) => {
            StepError::Retryable("overflowed its stack".into())
        }
        Ok(WorkerEnd { status, .. }) => {
            StepError::Retryable(format!("{} before it gave a result", os::describe_end(status)))
        }
    };
    if !matches!(error, StepError::NoData(_)) {
        output.report.tail = output.last_lines();
    }
    let clean = |cause: String| redact::excerpt(&cause, MAX_CAUSE_BYTES);
    AttemptOutcome::Ended(Err(match error {
        StepError::NoData(cause) => StepError::NoData(clean(cause)),
        StepError::Abort(cause) => StepError::Abort(clean(cause)),
        StepError::Retryable(cause) if machine::oom_kills() > oom_kills_before => {
            StepError::Retryable(format!("ran out of memory: {}", clean(cause)))
        }
        StepError::Retryable(cause) => StepError::Retryable(clean(cause)),
    }))
}

/// All that is known of how a worker ended.
#[derive(Default)]
struct WorkerEnd {
    status: ExitStatus,
    killed_for: Option<KillReason>,
    /// The step's own result, if it got as far as giving one.
    verdict: Option<StepResult>,
    panic: Option<String>,
}

enum KillReason {
    Timeout,
    Stop,
}

/// Gives the worker its job, and takes in its events and output until it has ended.
async fn watch(
    worker: IdleWorker,
    job: &WorkerJob,
    output: &RefCell<StepOutput>,
    stop: &CancellationToken,
    grace: Duration,
) -> std::io::Result<WorkerEnd> {
    let SpawnedWorker { mut worker, socket, pipe } = worker.0?;
    let mut ending = WorkerEnd::default();
    let (status, killed_for) = {
        let listening =
            async { tokio::join!(exchange_events(socket, job, output, &mut ending), output::follow(pipe, output)) };
        let mut listening = std::pin::pin!(futures_util::future::maybe_done(listening));
        let mut waiting = std::pin::pin!(worker.wait(job.setup.timeout, stop, grace));
        let ended = tokio::select! {
            ended = &mut waiting => ended,
            () = &mut listening => waiting.await,
        };
        let _ = timeout(DRAIN_TIMEOUT, listening).await;
        ended?
    };
    Ok(WorkerEnd { status, killed_for, ..ending })
}

/// Sends the job, and takes in events until the worker is gone.
async fn exchange_events(
    mut socket: UnixStream,
    job: &WorkerJob,
    output: &RefCell<StepOutput>,
    ending: &mut WorkerEnd,
) {
    // A write fails if the worker has died already, and its exit status says more than that error.
    let _ = socket.write_all(&serde_json::to_vec(job).unwrap_or_default()).await;
    let _ = socket.shutdown().await;
    let mut lines = BufReader::new(socket).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        let Ok(event) = serde_json::from_str(&line) else { continue };
        match output.borrow_mut().absorb(event) {
            Some(StepEvent::Ended(verdict)) => ending.verdict = Some(verdict),
            Some(StepEvent::Panic(cause)) => ending.panic = Some(cause),
            _ => {}
        }
    }
}

struct Worker {
    child: tokio::process::Child,
    pid: Pid,
    /// Whether `pid` is still in `WORKERS`.
    is_registered: bool,
}

impl Worker {
    fn start(settings: &Settings, outbox: &Outbox) -> std::io::Result<SpawnedWorker> {
        let (socket, their_socket) = std::os::unix::net::UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let socket = UnixStream::from_std(socket)?;
        // One pipe for stdout and stderr keeps their lines in order.
        let (reader, writer) = std::io::pipe()?;
        let pipe = pipe::Receiver::from_owned_fd(reader.into())?;
        let mut command = Role::Worker.command();
        command.stdin(OwnedFd::from(their_socket)).stdout(writer.try_clone()?).stderr(writer);
        // In a process group of its own, the step gets no Ctrl-C from the terminal, and its `kill 0` spares etld.
        command.process_group(0);
        for name in &settings.private_variables {
            command.env_remove(name);
        }
        command.envs(outbox.variable_for_nested_runs(settings));
        let child = tokio::process::Command::from(command).spawn()?;
        let pid = Pid::from_raw(child.id().unwrap_or_default() as i32);
        WORKERS.with_borrow_mut(|workers| workers.insert(pid));
        Ok(SpawnedWorker { worker: Self { child, pid, is_registered: true }, socket, pipe })
    }

    async fn wait(
        &mut self,
        limit: Duration,
        stop: &CancellationToken,
        grace: Duration,
    ) -> std::io::Result<(ExitStatus, Option<KillReason>)> {
        let killed_for = tokio::select! {
            _ = self.child.wait() => None,
            () = sleep(limit) => Some(KillReason::Timeout),
            () = stop.cancelled() => Some(KillReason::Stop),
        };
        if killed_for.is_some() {
            tree::signal(self.pid, Signal::SIGTERM);
            if timeout(grace, self.child.wait()).await.is_err() {
                tracing::warn!("still running {} after SIGTERM; sending SIGKILL", text::duration(grace));
                tree::signal(self.pid, Signal::SIGKILL);
            }
        }
        let status = self.child.wait().await?;
        self.unregister();
        if status.code() != Some(child::SWEPT) {
            kill_leftovers();
        }
        Ok((status, killed_for))
    }

    fn unregister(&mut self) {
        WORKERS.with_borrow_mut(|workers| workers.remove(&self.pid));
        self.is_registered = false;
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if self.is_registered {
            self.unregister();
            kill_leftovers();
        }
    }
}

/// Kills every descendant of this process that does not belong to a live worker.
fn kill_leftovers() {
    WORKERS.with_borrow(|workers| tree::sweep(|pid| workers.contains(&pid)));
}
