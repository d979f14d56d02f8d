//! A daemon whose one pipeline runs at 00:05 UTC, and whose days pass when the test says so.

use chrono::{DateTime, Days, Utc};

use super::process::{Entry, Output, Process, Signal, send};
use super::{Sandbox, assert_contains};

/// Makes each function two tests: `NAME::unprivileged` and `NAME::as_pid_1`.
#[macro_export]
macro_rules! with_and_without_pid_1 {
    ($(fn $name:ident($launch:ident) $body:block)+) => {$(
        fn $name($launch: $crate::support::daemon::Launch) $body

        mod $name {
            #[test]
            fn unprivileged() {
                super::$name($crate::support::daemon::Launch::Plain);
            }

            #[test]
            #[ignore = "needs root"]
            fn as_pid_1() {
                super::$name($crate::support::daemon::Launch::Pid1);
            }
        }
    )+};
}

#[derive(Clone, Copy, PartialEq)]
pub enum Launch {
    Plain,
    /// As the first process of a PID namespace, which is what a container gives it.
    Pid1,
}

pub struct Daily<'a> {
    pub process: Process,
    sandbox: &'a Sandbox,
    supervisor: i32,
    next_slot: DateTime<Utc>,
}

impl<'a> Daily<'a> {
    /// Starts at noon on 2030-01-01, and returns once the daemon is ready.
    #[track_caller]
    pub fn start(sandbox: &'a Sandbox, launch: Launch) -> Self {
        sandbox.set_clock("2030-01-01T12:00:00Z");
        let launcher: &[&str] = match launch {
            Launch::Plain => &[],
            Launch::Pid1 => &["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"],
        };
        let process = sandbox.spawn(&mut sandbox.command(launcher, &["daemon"]));
        process.wait_for_log("INFO ready");
        let mut supervisor = process.pid();
        if launch == Launch::Pid1 {
            supervisor = process.descendants()[0].pid;
            let status = std::fs::read_to_string(format!("/proc/{supervisor}/status")).unwrap();
            assert_contains(&status, &format!("NSpid:\t{supervisor}\t1\n"));
        }
        Self { process, sandbox, supervisor, next_slot: "2030-01-02T00:05:00Z".parse().unwrap() }
    }

    /// Moves the clock on to the next slot, which it returns.
    pub fn reach_next_slot(&mut self) -> DateTime<Utc> {
        let slot = self.next_slot;
        self.next_slot = slot + Days::new(1);
        self.sandbox.set_clock(&slot.to_rfc3339());
        self.signal(Signal::SIGHUP);
        slot
    }

    /// Signals the supervisor, as Docker would.
    pub fn signal(&self, signal: Signal) {
        send(self.supervisor, signal);
    }

    #[track_caller]
    pub fn stop(&mut self) -> Output {
        self.signal(Signal::SIGTERM);
        self.process.wait()
    }

    /// The zombies and live processes below it, and any process that has slipped away from it.
    pub fn family(&self) -> Vec<Entry> {
        let mut family = [self.process.descendants(), self.sandbox.processes()].concat();
        family.sort_by_key(|entry| entry.pid);
        family.dedup_by_key(|entry| entry.pid);
        family
    }
}

/// A script that makes the file `started`, and ends once there is a file `go`.
pub const BLOCKS: &str = "touch started; until test -e go; do sleep 0.02; done";

/// Starts a daemon with its clock at `instant`, and returns once it has made its first pass.
#[track_caller]
pub fn start_at(sandbox: &Sandbox, instant: &str) -> Process {
    sandbox.set_clock(instant);
    let daemon = sandbox.start_daemon();
    daemon.wait_for_log("INFO ready");
    daemon
}

/// Moves the clock, and returns once the daemon has woken to it.
#[track_caller]
pub fn travel(sandbox: &Sandbox, daemon: &Process, instant: &str) {
    let wakings = || daemon.log().matches("config reloaded").count();
    let before = wakings();
    sandbox.set_clock(instant);
    daemon.signal(Signal::SIGHUP);
    super::wait_until("the daemon to wake", || wakings() > before);
}
