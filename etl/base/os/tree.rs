//! Finds and ends whole process trees, `setsid` escapees included.
//!
//! Every etld process adopts its orphaned descendants. So a child that this process did not start
//! itself was left behind by one that has died, and nothing else will ever clear it.

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid, waitpid};
use nix::unistd::Pid;

/// How long killed processes are waited for. One stuck in the kernel, as on a dead mount, outlives SIGKILL.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);

struct Process {
    pid: Pid,
    parent: Pid,
    is_zombie: bool,
}

fn all_processes() -> Vec<Process> {
    let read = |entry: std::fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The line is `PID (NAME) STATE PARENT …`, and NAME may hold spaces and parentheses.
        let mut fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?.split_whitespace();
        let is_zombie = fields.next()? == "Z";
        Some(Process { pid, is_zombie, parent: Pid::from_raw(fields.next()?.parse().ok()?) })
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
