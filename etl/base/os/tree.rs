//! Finds and ends whole process trees, `setsid` escapees included.
//!
//! Every etld process adopts its orphaned descendants. So a child that this process did not start
//! itself was left behind by one that has died, and nothing else will ever clear it.

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::Pid;

/// How long killed processes are waited for. One stuck in the kernel, as on a dead mount, outlives SIGKILL.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);
/// How long children get to end by themselves.
const PATIENCE: Duration = Duration::from_millis(500);
/// The same while one of them is busy: on a loaded machine, a helper may need that long just to start and end.
const PATIENCE_WHILE_BUSY: Duration = Duration::from_secs(3);

struct Process {
    pid: Pid,
    parent: Pid,
    is_zombie: bool,
    /// It is running, or waits for a processor or a disk.
    is_busy: bool,
}

fn all_processes() -> Vec<Process> {
    let read = |entry: std::fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The line is `PID (NAME) STATE PARENT …`, and NAME may hold spaces and parentheses.
        let mut fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?.split_whitespace();
        let state = fields.next()?;
        let (is_zombie, is_busy) = (state == "Z", matches!(state, "R" | "D"));
        Some(Process { pid, is_zombie, is_busy, parent: Pid::from_raw(fields.next()?.parse().ok()?) })
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect()
}

fn with_descendants(mut tree: Vec<Pid>, processes: &[Process]) -> Vec<Pid> {
    let mut next = 0;
    // /proc is not read at one instant, so a reused pid could make a loop. The bound ends it.
    while next <= processes.len()
        && let Some(&parent) = tree.get(next)
    {
        tree.extend(processes.iter().filter(|process| process.parent == parent).map(|process| process.pid));
        next += 1;
    }
    tree
}

/// Signals `root` and everything below it.
pub fn signal(root: Pid, signal: Signal) {
    for pid in with_descendants(vec![root], &all_processes()) {
        let _ = kill(pid, signal);
    }
}

/// Gives this process's children a moment to end by themselves, and returns the exit codes of those that did.
/// With no child, it returns at once.
pub fn let_children_end() -> Vec<i32> {
    let began = Instant::now();
    let mut codes = Vec::new();
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Err(nix::Error::ECHILD) => return codes,
            Ok(WaitStatus::Exited(_, code)) => codes.push(code),
            Ok(WaitStatus::StillAlive) if began.elapsed() > PATIENCE && !has_busy_descendant() => return codes,
            Ok(WaitStatus::StillAlive) => std::thread::sleep(Duration::from_millis(5)),
            _ => {}
        }
        if began.elapsed() > PATIENCE_WHILE_BUSY {
            return codes;
        }
    }
}

/// One that has only just ended counts too, as others may be about to follow it.
fn has_busy_descendant() -> bool {
    let processes = all_processes();
    let descendants = &with_descendants(vec![Pid::this()], &processes)[1..];
    let is_active = |process: &&Process| process.is_busy || (process.is_zombie && process.parent == Pid::this());
    processes.iter().filter(is_active).any(|process| descendants.contains(&process.pid))
}

/// Kills and reaps every child that is not `own`, with its descendants. Returns how many were alive.
pub fn sweep(own: impl Fn(Pid) -> bool) -> usize {
    let deadline = Instant::now() + KILL_TIMEOUT;
    let mut killed = std::collections::HashSet::new();
    // Usually there is no child at all, and `waitid` says so without a walk through /proc.
    while waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT) != Err(nix::Error::ECHILD)
    {
        let processes = all_processes();
        let children = processes.iter().filter(|process| process.parent == Pid::this());
        let strays: Vec<Pid> = children.map(|process| process.pid).filter(|pid| !own(*pid)).collect();
        if strays.is_empty() {
            break;
        }
        if Instant::now() > deadline {
            tracing::warn!("processes {strays:?} were killed but have not ended");
            break;
        }
        for pid in with_descendants(strays.clone(), &processes) {
            let _ = kill(pid, Signal::SIGKILL);
            if processes.iter().any(|process| process.pid == pid && !process.is_zombie) {
                killed.insert(pid);
            }
        }
        std::thread::sleep(Duration::from_millis(1));
        for pid in strays {
            let _ = waitpid(pid, Some(WaitPidFlag::WNOHANG));
        }
    }
    killed.len()
}
