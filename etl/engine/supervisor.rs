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

use crate::base::message::{Message, Weight};
use crate::base::os::{self, Role, tree};
use crate::base::text;
use crate::config::DaemonSettings;

/// A daemon that lives this long is not in a crash loop.
pub const STABLE_AFTER: Duration = Duration::from_secs(300);
const LONGEST_RESTART_DELAY: Duration = Duration::from_secs(300);
const CAUSE_VARIABLE: &str = "ETLD_RESTART_CAUSE";
const LOOP_VARIABLE: &str = "ETLD_RESTART_LOOP";
const ALREADY_RUNNING: i32 = 3;
/// How long a single command's last words are tried.
const LAST_WORDS: Duration = Duration::from_secs(15);

/// A beat: the watchdog, the restart delay and the stop grace, as the config has them now.
type Limits = [Duration; 3];

fn limits(settings: &DaemonSettings) -> Limits {
    [settings.watchdog, settings.restart_delay, settings.stop_grace]
}

/// The supervised process's line to the supervisor.
pub struct SupervisorLink(UnixStream);

impl SupervisorLink {
    pub fn open() -> std::io::Result<Self> {
        let socket = os::begin_child(c"etld", Signal::SIGTERM)?;
        socket.set_nonblocking(true)?;
        Ok(Self(socket))
    }

    /// Says that the loop is alive.
    pub fn beat(&self, settings: &DaemonSettings) {
        let _ = (&self.0).write_all(format!("{}\n", serde_json::json!(limits(settings))).as_bytes());
    }
}

/// How the daemon before this one ended, if the same supervisor saw it.
pub fn restart_cause() -> Option<String> {
    std::env::var(CAUSE_VARIABLE).ok()
}

pub fn has_reported_loop() -> bool {
    std::env::var_os(LOOP_VARIABLE).is_some()
}

pub fn crash_loop_alert(cause: &str) -> Message {
    let advice =
        format!("{cause} etld goes on restarting, and says nothing more of crashes until it is stable. See the log.");
    Message { weight: Weight::Failure, ..Message::alert("🚨 etld keeps crashing", advice) }
}

#[derive(Clone, Copy)]
pub enum Supervised {
    Daemon,
    /// A command that runs steps and ends, and whether it may send messages.
    Command {
        notifies: bool,
    },
}

struct Supervisor {
    signals: SignalFd,
    limits: Limits,
    stopping_since: Option<Instant>,
    messenger: Option<Pid>,
}

/// Runs this process's own command line in a child, for as long as it takes.
pub fn main(charge: Supervised) -> std::io::Result<ExitCode> {
    let caught = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGHUP]);
    caught.thread_block()?;
    nix::sys::prctl::set_child_subreaper(true)?;
    let signals = SignalFd::with_flags(&caught, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let mut supervisor =
        Supervisor { signals, limits: limits(&DaemonSettings::default()), stopping_since: None, messenger: None };
    match charge {
        Supervised::Daemon => Ok(supervisor.keep_daemon()),
        Supervised::Command { notifies } => supervisor.see_through(notifies),
    }
}

impl Supervisor {
    fn keep_daemon(&mut self) -> ExitCode {
        let mut crashes = 0u32;
        let mut variables = Vec::new();
        loop {
            let started = Instant::now();
            let ended = self.supervise(&variables, true);
            let cause = match ended {
                _ if self.stopping_since.is_some() => return ExitCode::SUCCESS,
                Ok(Some(status)) if let Some(code @ (0 | ALREADY_RUNNING)) = status.code() => {
                    return ExitCode::from(code as u8);
                }
                Ok(Some(status)) => os::describe_end(status),
                Ok(None) => format!("was stuck for {}, and the watchdog killed it", text::duration(self.limits[0])),
                Err(error) => format!("could not be started: {error}"),
            };
            crashes = if started.elapsed() < STABLE_AFTER { crashes + 1 } else { 1 };
            let delay = (self.limits[1].max(Duration::from_millis(50)) * (1 << (crashes - 1).min(16)))
                .min(LONGEST_RESTART_DELAY.max(self.limits[1]));
            tracing::error!("the daemon {cause}; restarting it in {}", text::duration(delay));
            if crashes == 2 {
                self.send(&crash_loop_alert(&format!("The daemon {cause}.")));
            }
            variables = [(CAUSE_VARIABLE, cause)]
                .into_iter()
                .chain((crashes > 1).then(|| (LOOP_VARIABLE, crashes.to_string())))
                .collect();
            self.idle(delay, |_| false);
            if self.stopping_since.is_some() {
                return ExitCode::SUCCESS;
            }
        }
    }

    fn see_through(&mut self, notifies: bool) -> std::io::Result<ExitCode> {
        let status = self.supervise(&[], false)?.unwrap_or_default();
        if let Some(code @ 0..=ALREADY_RUNNING) = status.code() {
            return Ok(ExitCode::from(code as u8));
        }
        let cause = format!("It {}. `etld resume` goes on with its run.", os::describe_end(status));
        tracing::error!("etld did not finish. {cause}");
        if notifies && self.stopping_since.is_none() {
            self.send(&Message::alert("🚨 etld died in the middle of a run", cause));
            self.idle(LAST_WORDS, |supervisor| supervisor.messenger.is_none());
        }
        Ok(ExitCode::from(status.signal().map_or(1, |signal| 128 + signal as u8)))
    }

    /// Runs the child to its end, and clears what it left. There is no status if it was stuck.
    fn supervise(&mut self, variables: &[(&str, String)], watched: bool) -> std::io::Result<Option<ExitStatus>> {
        let (socket, their_socket) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let mut command = Role::Supervised.command();
        command.args(std::env::args_os().skip(1)).envs(variables.iter().cloned()).stdin(OwnedFd::from(their_socket));
        let child = Pid::from_raw(command.spawn()?.id() as i32);
        drop(command);

        let mut socket = Some(socket);
        let (mut silence, mut stuck) = (Duration::ZERO, false);
        let status = loop {
            let [watchdog, _, stop_grace] = self.limits;
            let grace_left = self.stopping_since.map(|since| stop_grace.mul_f64(0.97).saturating_sub(since.elapsed()));
            let tick = grace_left.filter(|left| !left.is_zero()).unwrap_or(watchdog).min(watchdog / 8);
            let before = Instant::now();
            self.wait(socket.as_ref(), tick);
            // A longer wait means that this process was frozen too, which is not the daemon's fault.
            silence += before.elapsed().min(tick);
            if self.read_beats(&mut socket) {
                silence = Duration::ZERO;
            }
            let insists = self.forward_signals(Some(child));
            if let Some(status) = self.reap(Some(child)) {
                break status;
            }
            stuck |= watched && silence > self.limits[0];
            let overstays = self.stopping_since.is_some_and(|since| since.elapsed() >= stop_grace.mul_f64(0.97));
            if stuck || insists || overstays {
                let _ = kill(child, Signal::SIGKILL);
            }
        };
        match tree::sweep(|pid| Some(pid) == self.messenger) {
            0 => {}
            left => tracing::warn!("killed {left} of its processes that were still running"),
        }
        Ok((!stuck).then_some(status))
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

    fn wait(&self, socket: Option<&UnixStream>, limit: Duration) {
        let sources = [Some(self.signals.as_fd()), socket.map(AsFd::as_fd)];
        let mut sources: Vec<PollFd> =
            sources.into_iter().flatten().map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
        let _ = poll(&mut sources, PollTimeout::try_from(limit + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX));
    }

    /// Returns whether there was a beat. A socket that has ended is taken away.
    fn read_beats(&mut self, socket: &mut Option<UnixStream>) -> bool {
        let mut beats = Vec::new();
        if socket.as_mut().is_some_and(|socket| socket.read_to_end(&mut beats).is_ok()) {
            *socket = None;
        }
        let latest = beats.rsplit(|byte| *byte == b'\n').find_map(|beat| serde_json::from_slice(beat).ok());
        latest.map(|limits| self.limits = limits).is_some()
    }

    /// Returns whether the user has pressed Ctrl-C a second time.
    fn forward_signals(&mut self, child: Option<Pid>) -> bool {
        let mut insists = false;
        while let Ok(Some(caught)) = self.signals.read_signal() {
            let Ok(signal) = Signal::try_from(caught.ssi_signo as i32) else { continue };
            if matches!(signal, Signal::SIGTERM | Signal::SIGINT | Signal::SIGQUIT) {
                insists |= signal == Signal::SIGINT
                    && self.stopping_since.is_some_and(|since| since.elapsed() > Duration::from_millis(100));
                self.stopping_since.get_or_insert_with(Instant::now);
            }
            if let Some(child) = child.filter(|_| signal != Signal::SIGCHLD) {
                let _ = kill(child, signal);
            }
        }
        insists
    }

    /// Reaps every child that has ended, and returns the status of `child` if it is among them.
    fn reap(&mut self, child: Option<Pid>) -> Option<ExitStatus> {
        let mut found = None;
        while let Some((pid, status)) = os::reap_ended_child() {
            self.messenger.take_if(|messenger| *messenger == pid);
            found = found.or((Some(pid) == child).then_some(status));
        }
        found
    }

    /// Has a process of its own send `message`, as the daemon cannot be counted on.
    fn send(&mut self, message: &Message) {
        let mut command = Role::Messenger.command();
        match command.arg(serde_json::json!(message).to_string()).stdin(Stdio::null()).spawn() {
            Ok(child) => self.messenger = Some(Pid::from_raw(child.id() as i32)),
            Err(error) => tracing::error!("could not send \"{}\": {error}", message.headline),
        }
    }
}
