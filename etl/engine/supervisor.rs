//! PID 1: reaps, forwards signals, and restarts a daemon that has crashed or is stuck.
//!
//! It is synchronous and runs none of the user's work, so that nothing can end it but a stop.

use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::base::message::Message;
use crate::base::os::{self, Role, tree};
use crate::base::{logging, text};
use crate::config::DaemonSettings;

/// A daemon that lives this long is not in a crash loop.
pub const STABLE_AFTER: Duration = Duration::from_secs(300);
const LONGEST_RESTART_DELAY: Duration = Duration::from_secs(300);
const CAUSE_VARIABLE: &str = "ETLD_RESTART_CAUSE";
const LOOP_VARIABLE: &str = "ETLD_RESTART_LOOP";
/// The highest of etld's own exit codes.
const ALREADY_RUNNING: i32 = 3;
/// How long the supervisor waits for the alert about a command that died to be sent.
const DEATH_ALERT_TIMEOUT: Duration = Duration::from_secs(15);
/// The share of `stop_grace` after which the child is killed. The rest is for cleaning up after it.
const CHILD_GRACE_SHARE: f64 = 0.97;

/// The supervisor does not read the config, so each beat brings it the settings that it needs.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct SupervisorSettings {
    watchdog: Duration,
    restart_delay: Duration,
    stop_grace: Duration,
}

impl SupervisorSettings {
    fn of(settings: &DaemonSettings) -> Self {
        Self { watchdog: settings.watchdog, restart_delay: settings.restart_delay, stop_grace: settings.stop_grace }
    }

    /// Doubles with each crash in a row.
    fn delay_after(&self, crashes: u32) -> Duration {
        let first = self.restart_delay.max(Duration::from_millis(50));
        let doublings = (crashes - 1).min(16);
        (first * (1 << doublings)).min(LONGEST_RESTART_DELAY.max(self.restart_delay))
    }
}

/// The supervised process's socket to the supervisor.
pub struct SupervisorLink(UnixStream);

impl SupervisorLink {
    pub fn open() -> std::io::Result<Self> {
        let socket = os::begin_child(c"etld", Signal::SIGTERM)?;
        socket.set_nonblocking(true)?;
        Ok(Self(socket))
    }

    /// Tells the watchdog that the daemon's loop is alive.
    pub fn beat(&self, settings: &DaemonSettings) {
        let _ = (&self.0).write_all(format!("{}\n", serde_json::json!(SupervisorSettings::of(settings))).as_bytes());
    }
}

/// How the daemon before this one ended, if the same supervisor saw it.
pub fn restart_cause() -> Option<String> {
    std::env::var(CAUSE_VARIABLE).ok()
}

/// Whether the supervisor has already sent the crash-loop alert.
pub fn has_reported_loop() -> bool {
    std::env::var_os(LOOP_VARIABLE).is_some()
}

pub fn crash_loop_alert(cause: &str) -> Message {
    let advice =
        format!("{cause} etld goes on restarting, and says nothing more of crashes until it is stable. See the log.");
    Message::alarm("🚨 etld keeps crashing", advice)
}

#[derive(Clone, Copy)]
pub enum Supervised {
    Daemon,
    /// A command that runs steps and ends, and whether it may send messages.
    Command {
        notifies: bool,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Watchdog {
    On,
    Off,
}

enum ChildEnd {
    Exited(ExitStatus),
    /// It stopped beating, and the watchdog killed it.
    Stuck,
}

struct Supervisor {
    signals: SignalFd,
    settings: SupervisorSettings,
    stopping_since: Option<Instant>,
    /// The process that is sending an alert for the supervisor.
    messenger: Option<Pid>,
}

/// Runs this process's own command line in a child. A daemon is restarted until it is asked to stop.
pub fn main(supervised: Supervised) -> std::io::Result<ExitCode> {
    let caught = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGHUP]);
    caught.thread_block()?;
    logging::write_in_background();
    nix::sys::prctl::set_child_subreaper(true)?;
    let signals = SignalFd::with_flags(&caught, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let mut supervisor = Supervisor {
        signals,
        settings: SupervisorSettings::of(&DaemonSettings::default()),
        stopping_since: None,
        messenger: None,
    };
    match supervised {
        Supervised::Daemon => Ok(supervisor.keep_daemon_running()),
        Supervised::Command { notifies } => supervisor.run_command(notifies),
    }
}

impl Supervisor {
    fn keep_daemon_running(&mut self) -> ExitCode {
        let mut crashes = 0u32;
        let mut variables = Vec::new();
        loop {
            let started = Instant::now();
            let ended = self.supervise(&variables, Watchdog::On);
            if self.stopping_since.is_some() {
                return ExitCode::SUCCESS;
            }
            let cause = match ended {
                Ok(ChildEnd::Exited(status)) => match status.code() {
                    Some(code @ (0 | ALREADY_RUNNING)) => return ExitCode::from(code as u8),
                    _ => os::describe_end(status),
                },
                Ok(ChildEnd::Stuck) => {
                    format!("was stuck for {}, and the watchdog killed it", text::duration(self.settings.watchdog))
                }
                Err(error) => format!("could not be started: {error}"),
            };
            crashes = if started.elapsed() < STABLE_AFTER { crashes + 1 } else { 1 };
            let delay = self.settings.delay_after(crashes);
            tracing::error!("the daemon {cause}; restarting it in {}", text::duration(delay));
            if crashes == 2 {
                self.send(&crash_loop_alert(&format!("The daemon {cause}.")));
            }
            variables = vec![(CAUSE_VARIABLE, cause)];
            if crashes > 1 {
                variables.push((LOOP_VARIABLE, crashes.to_string()));
            }
            self.idle(delay, |_| false);
            if self.stopping_since.is_some() {
                return ExitCode::SUCCESS;
            }
        }
    }

    fn run_command(&mut self, notifies: bool) -> std::io::Result<ExitCode> {
        let ChildEnd::Exited(status) = self.supervise(&[], Watchdog::Off)? else {
            unreachable!("only the watchdog finds a child stuck")
        };
        if let Some(code @ 0..=ALREADY_RUNNING) = status.code() {
            return Ok(ExitCode::from(code as u8));
        }
        let cause = format!("It {}. `etld resume` goes on with its run.", os::describe_end(status));
        tracing::error!("etld did not finish. {cause}");
        if notifies && self.stopping_since.is_none() {
            self.send(&Message::alarm("🚨 etld died in the middle of a run", cause));
            self.idle(DEATH_ALERT_TIMEOUT, |supervisor| supervisor.messenger.is_none());
        }
        Ok(ExitCode::from(status.signal().map_or(1, |signal| 128 + signal as u8)))
    }

    /// Runs the child to its end, and kills any process that it left.
    fn supervise(&mut self, variables: &[(&str, String)], watchdog: Watchdog) -> std::io::Result<ChildEnd> {
        let (socket, their_socket) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let mut command = Role::Supervised.command();
        command.args(std::env::args_os().skip(1)).envs(variables.iter().cloned()).stdin(OwnedFd::from(their_socket));
        let child = Pid::from_raw(command.spawn()?.id() as i32);
        // `command` holds the child's end of the socket, which would otherwise stay open after the child's death.
        drop(command);

        let mut socket = Some(socket);
        let mut silence = Duration::ZERO;
        let mut is_stuck = false;
        let status = loop {
            let tick = self.next_tick();
            let before = Instant::now();
            self.wait(socket.as_ref(), tick);
            // A wait longer than the tick means that this process was frozen too, which is not the daemon's fault.
            silence += before.elapsed().min(tick);
            if self.read_beats(&mut socket) {
                silence = Duration::ZERO;
            }
            let is_second_ctrl_c = self.forward_signals(Some(child));
            if let Some(status) = self.reap(Some(child)) {
                break status;
            }
            is_stuck |= watchdog == Watchdog::On && silence > self.settings.watchdog;
            if is_stuck || is_second_ctrl_c || self.grace_left() == Some(Duration::ZERO) {
                let _ = kill(child, Signal::SIGKILL);
            }
        };
        match tree::sweep(|pid| Some(pid) == self.messenger) {
            0 => {}
            left => tracing::warn!("killed {left} of its processes that were still running"),
        }
        Ok(if is_stuck { ChildEnd::Stuck } else { ChildEnd::Exited(status) })
    }

    /// How long the child still has to stop. `None` if no stop was asked for.
    fn grace_left(&self) -> Option<Duration> {
        let grace = self.settings.stop_grace.mul_f64(CHILD_GRACE_SHARE);
        Some(grace.saturating_sub(self.stopping_since?.elapsed()))
    }

    /// How long to wait for a signal or a beat before checking the watchdog and the grace again.
    fn next_tick(&self) -> Duration {
        let tick = self.settings.watchdog / 8;
        match self.grace_left() {
            Some(left) if !left.is_zero() => tick.min(left),
            _ => tick,
        }
    }

    /// Goes on reaping for `length`, or until a stop or `done`.
    fn idle(&mut self, length: Duration, done: impl Fn(&Self) -> bool) {
        let began = Instant::now();
        while began.elapsed() < length && self.stopping_since.is_none() && !done(self) {
            self.wait(None, length.saturating_sub(began.elapsed()));
            self.forward_signals(None);
            self.reap(None);
        }
    }

    /// Sleeps until there is a signal or something on `socket`, for at most `limit`.
    fn wait(&self, socket: Option<&UnixStream>, limit: Duration) {
        let sources = [Some(self.signals.as_fd()), socket.map(AsFd::as_fd)];
        let mut sources: Vec<PollFd> =
            sources.into_iter().flatten().map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
        let _ = poll(&mut sources, PollTimeout::try_from(limit + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX));
    }

    /// Returns whether there was a beat. Once the child has closed the socket, it is set to `None`.
    fn read_beats(&mut self, socket: &mut Option<UnixStream>) -> bool {
        let mut beats = Vec::new();
        if socket.as_mut().is_some_and(|socket| socket.read_to_end(&mut beats).is_ok()) {
            *socket = None;
        }
        let latest = beats.rsplit(|byte| *byte == b'\n').find_map(|beat| serde_json::from_slice(beat).ok());
        if let Some(settings) = latest {
            self.settings = settings;
        }
        latest.is_some()
    }

    /// Passes pending signals on to `child`, and notes a stop.
    /// Returns whether the user has pressed Ctrl-C a second time.
    fn forward_signals(&mut self, child: Option<Pid>) -> bool {
        let mut is_second_ctrl_c = false;
        while let Ok(Some(caught)) = self.signals.read_signal() {
            let Ok(signal) = Signal::try_from(caught.ssi_signo as i32) else { continue };
            if matches!(signal, Signal::SIGTERM | Signal::SIGINT | Signal::SIGQUIT) {
                is_second_ctrl_c |= signal == Signal::SIGINT
                    && self.stopping_since.is_some_and(|since| since.elapsed() > Duration::from_millis(100));
                self.stopping_since.get_or_insert_with(Instant::now);
            }
            if let Some(child) = child
                && signal != Signal::SIGCHLD
            {
                let _ = kill(child, signal);
            }
        }
        is_second_ctrl_c
    }

    /// Reaps every child that has ended, and returns the status of `child` if it is among them.
    fn reap(&mut self, child: Option<Pid>) -> Option<ExitStatus> {
        let mut found = None;
        while let Some((pid, status)) = os::reap_ended_child() {
            self.messenger.take_if(|messenger| *messenger == pid);
            if Some(pid) == child {
                found = Some(status);
            }
        }
        found
    }

    /// Starts a process that sends `message`. The daemon is down, and the supervisor does no network I/O.
    fn send(&mut self, message: &Message) {
        let mut command = Role::Messenger.command();
        match command
            .arg(serde_json::json!(message).to_string())
            .args(std::env::args_os().skip(1))
            .stdin(Stdio::null())
            .spawn()
        {
            Ok(child) => self.messenger = Some(Pid::from_raw(child.id() as i32)),
            Err(error) => tracing::error!("could not send \"{}\": {error}", message.headline),
        }
    }
}
