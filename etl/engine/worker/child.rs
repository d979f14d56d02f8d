//! The worker's own side: builds the step, runs it, and reports on the socket.

use std::io::{Read, Write};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};

use nix::sys::signal::Signal;

use super::WorkerJob;
use crate::base::os::{self, machine, tree};
use crate::base::{StepError, logging, redact, text};
use crate::config::Keys;
use crate::db::receipts;
use crate::step::{Context, Registry, StepEvent, StepResult};

/// The exit code by which a worker says that it has killed any process that the step left.
/// No step is likely to exit with it.
pub const SWEPT: i32 = 213;

pub fn main(registry: &Registry) -> ExitCode {
    let mut job = Vec::new();
    let socket = os::begin_child(c"etld-worker", Signal::SIGKILL);
    let Ok(socket) = socket.and_then(|mut socket| socket.read_to_end(&mut job).map(|_| socket)) else {
        return ExitCode::FAILURE;
    };
    machine::volunteer_for_oom_kill();
    let socket = Arc::new(Mutex::new(socket));
    let emit = move |event: StepEvent| {
        let mut line = serde_json::to_vec(&event).unwrap_or_default();
        line.push(b'\n');
        let _ = socket.lock().unwrap_or_else(PoisonError::into_inner).write_all(&line);
    };
    let emit_log = emit.clone();
    let emit_panic = emit.clone();
    let emit_receipt = emit.clone();
    logging::init_forwarding(move |level, text| emit_log(StepEvent::Log { level: level.to_string(), text }));
    logging::hook_panics(move |cause| emit_panic(StepEvent::Panic(cause)));
    receipts::observe(move |receipt| emit_receipt(StepEvent::Committed(receipt.clone())));

    let verdict = run(&job, registry, emit.clone());
    let _ = std::io::stdout().flush();
    // The verdict goes first, so that a timeout or a stop during the wait below cannot undo it.
    emit(StepEvent::Ended(verdict));
    for warning in end_background_jobs() {
        emit(StepEvent::Warning(warning));
    }
    std::process::exit(SWEPT)
}

/// Ends whatever the step left running, and returns the warnings about it. A helper that follows its parent
/// at once, as that of Python's `multiprocessing` does, earns none.
fn end_background_jobs() -> Vec<String> {
    // From 128 up, a code is a shell's way to say that the job was killed, as its script may have meant it to be.
    let failed = tree::let_children_end().into_iter().filter(|code| (1..128).contains(code)).count();
    let killed = tree::sweep(|_| false);
    let jobs = |count: usize| text::count(count, "background job");
    let faults = [
        (failed > 0).then(|| format!("{} that it left running failed", jobs(failed))),
        (killed > 0).then(|| format!("killed {} that it left running", jobs(killed))),
    ];
    faults.into_iter().flatten().map(|fault| format!("{fault}; end the script with `wait`")).collect()
}

fn run(job: &[u8], registry: &Registry, emit: impl Fn(StepEvent) + Send + Sync + 'static) -> StepResult {
    let abort = |error: &dyn std::error::Error| StepError::Abort(error.to_string());
    let job: WorkerJob = serde_json::from_slice(job).map_err(|error| abort(&error))?;
    // Not `Command::current_dir` in the parent: in a static binary that turns a cheap `posix_spawn` into a
    // `fork` of the whole daemon.
    std::env::set_current_dir(&job.dir)
        .map_err(|error| StepError::Retryable(format!("cannot enter {}: {error}", job.dir.display())))?;
    redact::register_url_passwords(&job.setup.database.url());
    // If the ledger is not in the data folder, nothing has made the folder yet. Should this fail, a step
    // that needs the folder reports its own error.
    let _ = std::fs::create_dir_all(&job.setup.data_dir);
    let step = registry.build(&mut Keys::new(&job.keys, &job.dir)).map_err(|error| abort(&error))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|error| abort(&error))?;
    let verdict = runtime.block_on(step.run(&Context::new(job.setup, emit)));
    // Waiting for a task that the step abandoned would turn its verdict into a timeout.
    runtime.shutdown_background();
    verdict
}
