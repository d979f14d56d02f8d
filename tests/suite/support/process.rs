//! A process that a test started, and what `/proc` says of its family.

use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

pub use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::history::Run;
use super::{assert_contains, tail, wait_for, wait_until};

/// Dropping it kills it, with all its descendants.
pub struct Process {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Process {
    /// Output goes to files named after `capture`: a pipe would fill up, or outlive the process.
    pub fn spawn(command: &mut Command, capture: &Path) -> Self {
        let (stdout, stderr) = (capture.with_extension("out"), capture.with_extension("log"));
        command.stdout(File::create(&stdout).unwrap());
        command.stderr(File::create(&stderr).unwrap());
        let child = command.process_group(0).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program())), stdout, stderr }
    }

    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        read_lossy(&self.stderr)
    }

    #[track_caller]
    pub fn wait_for_log(&self, part: &str) {
        wait_until(&format!("{part:?} in the log"), || self.log().contains(part));
    }

    pub fn signal(&self, signal: Signal) {
        send(self.pid(), signal);
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Zombies included; a parent comes before its children.
    pub fn descendants(&self) -> Vec<Entry> {
        let table = Entry::all();
        let children = |pid| table.iter().filter(move |entry| entry.parent == pid);
        let mut family: Vec<_> = children(self.pid()).cloned().collect();
        let mut next = 0;
        while let Some(entry) = family.get(next) {
            family.extend(children(entry.pid).cloned());
            next += 1;
        }
        family
    }

    #[track_caller]
    pub fn wait(&mut self) -> Output {
        let status = wait_for("the process to exit", || self.child.try_wait().unwrap());
        Output {
            code: (status.code()).unwrap_or_else(|| 128 + status.signal().unwrap()),
            stdout: read_lossy(&self.stdout),
            stderr: self.log(),
        }
    }

    /// Asks it to stop as Docker does, and waits.
    #[track_caller]
    pub fn stop(&mut self) -> Output {
        self.signal(Signal::SIGTERM);
        self.wait()
    }

    /// Kills the whole tree, parents first, as the end of a container does.
    pub fn kill(&mut self) {
        if self.is_running() {
            let family = self.descendants();
            self.signal(Signal::SIGKILL);
            for entry in family {
                send(entry.pid, Signal::SIGKILL);
            }
            self.child.wait().unwrap();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

#[derive(Debug)]
pub struct Output {
    /// 128 + n after a death by signal n.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn expect_code(self, code: i32) -> Self {
        let (stdout, stderr) = (tail(&self.stdout), tail(&self.stderr));
        assert_eq!(self.code, code, "exit code, after:\n{stdout}\n{stderr}");
        self
    }

    #[track_caller]
    pub fn expect_stdout(self, part: &str) -> Self {
        assert_contains(&self.stdout, part);
        self
    }

    #[track_caller]
    pub fn expect_stderr(self, part: &str) -> Self {
        assert_contains(&self.stderr, part);
        self
    }

    #[track_caller]
    pub fn json<T: serde::de::DeserializeOwned>(&self) -> T {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("{error} in:\n{}\n{}", self.stdout, tail(&self.stderr)),
        }
    }

    /// What `run --json` printed.
    #[track_caller]
    pub fn run(&self) -> Run {
        self.json()
    }
}

/// A row of the process table.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub pid: i32,
    pub parent: i32,
    pub name: String,
    pub is_zombie: bool,
}

impl Entry {
    pub fn all() -> Vec<Self> {
        let folders = fs::read_dir("/proc").unwrap().flatten();
        folders.filter_map(|folder| Self::of(folder.file_name().to_str()?.parse().ok()?)).collect()
    }

    pub fn of(pid: i32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let mut fields = rest.split(' ');
        Some(Self { pid, name: name.into(), is_zombie: fields.next()? == "Z", parent: fields.next()?.parse().ok()? })
    }

    pub fn works_in(&self, folder: &Path) -> bool {
        fs::read_link(format!("/proc/{}/cwd", self.pid)).is_ok_and(|cwd| cwd.starts_with(folder))
    }
}

/// A process that has just ended is no error.
pub fn send(pid: i32, signal: Signal) {
    let _ = nix::sys::signal::kill(Pid::from_raw(pid), signal);
}

pub fn read_lossy(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}
