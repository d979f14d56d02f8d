//! Processes, signals and the machine: the Linux calls that several parts of etld share.

pub mod machine;
pub mod name_service;
pub mod signals;
pub mod tree;

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, getppid};

/// What a process of this binary is for. It is named by the first argument, not by a variable,
/// so that it is never inherited.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// What the user started.
    Entry,
    /// The user's command again, under the supervisor.
    Supervised,
    /// Makes one attempt at a step.
    Worker,
    /// Sends one message for the supervisor.
    Messenger,
}

impl Role {
    const FLAGS: [(Self, &str); 3] =
        [(Self::Supervised, "__supervised"), (Self::Worker, "__worker"), (Self::Messenger, "__messenger")];

    pub fn current() -> Self {
        let first = std::env::args_os().nth(1).unwrap_or_default();
        Self::FLAGS.iter().find(|(_, flag)| first == *flag).map_or(Self::Entry, |(role, _)| *role)
    }

    /// Starts this binary in this role, even if its file has been replaced since.
    pub fn command(self) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("etld");
        if let Some((_, flag)) = Self::FLAGS.iter().find(|(role, _)| *role == self) {
            command.args([*flag, &std::process::id().to_string()]);
        }
        command
    }
}

/// The first steps of a process started by [`Role::command`]: it gets `signal` when its parent dies,
/// adopts orphaned descendants, and takes the socket that it was given as stdin.
pub fn begin_child(name: &std::ffi::CStr, signal: Signal) -> std::io::Result<UnixStream> {
    prctl::set_name(name)?;
    prctl::set_pdeathsig(signal)?;
    if std::env::args().nth(2) != Some(getppid().to_string()) {
        return Err(std::io::Error::other("the parent process is gone"));
    }
    prctl::set_child_subreaper(true)?;
    let socket = std::io::stdin().as_fd().try_clone_to_owned()?;
    nix::unistd::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    Ok(socket.into())
}

/// Unblocks the signals that the parent had blocked. Call it once their handlers are in place.
pub fn unblock_signals() {
    let _ = SigSet::empty().thread_set_mask();
}

/// Has the kernel kill the command if the calling thread dies first.
pub fn tie_to_this_thread(command: &mut Command) {
    // SAFETY: prctl is async-signal-safe, and the closure allocates nothing.
    unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
}

/// Waits until any child has ended, and reaps it. In a process that also waits for particular
/// children, as tokio does, this would steal their exit statuses.
pub fn wait_for_any_child() -> Option<(Pid, ExitStatus)> {
    wait_pid(0)
}

/// The same, but only for a child that has ended already.
pub fn reap_ended_child() -> Option<(Pid, ExitStatus)> {
    wait_pid(nix::libc::WNOHANG)
}

fn wait_pid(options: i32) -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    loop {
        // SAFETY: `status` outlives the call. nix's wrapper would lose a death by a real-time signal.
        match unsafe { nix::libc::waitpid(-1, &mut status, options) } {
            -1 if Errno::last() == Errno::EINTR => {}
            ..=0 => return None,
            pid => return Some((Pid::from_raw(pid), ExitStatus::from_raw(status))),
        }
    }
}

/// How a process ended, to follow its name in a sentence.
pub fn describe_end(status: ExitStatus) -> String {
    match (status.code(), status.signal().map(Signal::try_from)) {
        (Some(code), _) => format!("exited with code {code}"),
        (None, Some(Ok(Signal::SIGABRT))) => "aborted (SIGABRT)".to_owned(),
        (None, Some(Ok(signal))) => format!("was killed by {signal}"),
        (None, _) => format!("was killed ({status})"),
    }
}

/// Where `PATH` leads for the program `name`.
pub fn find_program(name: &str) -> Option<std::path::PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|folder| folder.join(name)).find(|file| is_executable(file))
}

pub fn is_executable(path: &std::path::Path) -> bool {
    path.is_file() && nix::unistd::access(path, nix::unistd::AccessFlags::X_OK).is_ok()
}
