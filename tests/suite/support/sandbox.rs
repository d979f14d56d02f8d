//! A throw-away project in which the real binary runs, with its own databases and fake Telegram.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use chrono::{DateTime, Utc};
use tempfile::TempDir;

use super::database::{Backend, Database};
use super::history::Run;
use super::process::{self, Entry, Output, Process, Signal, read_lossy};
use super::telegram::{CHAT_ID, TOKEN, Telegram};
use super::{tail, wait_for, wait_until};

/// When a test fails, its sandbox prints the latest logs and the chat.
pub struct Sandbox {
    pub telegram: Telegram,
    pub database: Database,
    pub ledger: Database,
    program: String,
    env: BTreeMap<String, String>,
    spawned: AtomicUsize,
    root: TempDir,
}

impl Sandbox {
    /// A project on SQLite whose `etld.toml` is `config`.
    pub fn new(config: &str) -> Self {
        Self::on(Backend::Sqlite, config)
    }

    /// On PostgreSQL, `database` and `ledger` are put in front of `config`.
    pub fn on(backend: Backend, config: &str) -> Self {
        let temp = std::env::temp_dir().canonicalize().unwrap();
        let root = TempDir::with_prefix_in("etld-test-", temp).unwrap();
        let database = |file| match backend {
            Backend::Sqlite => Database::Sqlite(root.path().join("project/data").join(file)),
            Backend::Postgres => Database::fresh_postgres(),
        };
        let sandbox = Self {
            telegram: Telegram::start(),
            database: database("etl.db"),
            ledger: database("ledger.db"),
            program: env!("CARGO_BIN_EXE_etld").into(),
            env: BTreeMap::new(),
            spawned: AtomicUsize::new(0),
            root,
        };
        sandbox.write_config(config);
        sandbox.set_clock_offset(0);
        let (api, clock) = (sandbox.telegram.url(), sandbox.clock_file());
        sandbox
            .with_env("PATH", std::env::var("PATH").unwrap())
            .with_env("TELEGRAM_API_URL", api)
            .with_env("TELEGRAM_BOT_TOKEN", TOKEN)
            .with_env("TELEGRAM_CHAT_ID", CHAT_ID)
            .with_env("ETLD_TEST_CLOCK", clock.display())
    }

    /// A copy of the project `examples/NAME`, less any data left by running it.
    pub fn example(backend: Backend, name: &str) -> Self {
        let source = repository().join("examples").join(name);
        let sandbox = Self::on(backend, "");
        for file in glob::glob(&format!("{}/**/*", source.display())).unwrap() {
            let file = file.unwrap();
            let relative = file.strip_prefix(&source).unwrap();
            if file.is_file() && !relative.starts_with("data") {
                sandbox.write(relative, fs::read(&file).unwrap());
            }
        }
        sandbox.write_config(&sandbox.read("etld.toml"));
        sandbox
    }

    /// Puts the project that `etld init ARGS` writes in the place of the config.
    #[track_caller]
    pub fn init(&self, args: &[&str]) -> Output {
        fs::remove_file(self.path("etld.toml")).unwrap();
        self.etld(&[&["init"], args].concat()).expect_code(0)
    }

    /// Runs the binary that also has the misbehaving kinds of `tests/faulty.rs`.
    pub fn with_faulty_steps(self) -> Self {
        self.with_program(env!("CARGO_BIN_EXE_etld-faulty"))
    }

    pub fn with_program(mut self, program: impl AsRef<Path>) -> Self {
        self.program = program.as_ref().display().to_string();
        self
    }

    /// Nothing but `PATH` is inherited from the environment of the tests.
    pub fn with_env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.insert(name.into(), value.to_string());
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.env.remove(name);
        self
    }

    pub fn without_telegram(self) -> Self {
        self.without_env("TELEGRAM_BOT_TOKEN").without_env("TELEGRAM_CHAT_ID")
    }

    /// A path in the project folder, which is also where the binary starts.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.path().join("project").join(relative)
    }

    /// Replaces the file in one move, so a running daemon never sees half of it.
    pub fn write(&self, relative: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let (path, draft) = (self.path(relative), self.root.path().join("draft"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, contents).unwrap();
        fs::rename(draft, path).unwrap();
    }

    pub fn write_config(&self, config: &str) {
        self.write("etld.toml", self.databases() + config);
    }

    fn databases(&self) -> String {
        match self.database {
            Database::Sqlite(_) => String::new(),
            Database::Postgres(_) => {
                let (database, ledger) = (self.database.url(), self.ledger.url());
                format!("database = {database:?}\nledger = {ledger:?}\n")
            }
        }
    }

    pub fn read(&self, relative: &str) -> String {
        read_lossy(&self.path(relative))
    }

    #[track_caller]
    pub fn wait_for_file(&self, relative: &str) {
        wait_until(&format!("the file {relative}"), || self.path(relative).exists());
    }

    /// Moves etld's wall clock. A sleeping daemon looks at it again on SIGHUP.
    pub fn set_clock_offset(&self, seconds: i64) {
        self.write(self.clock_file(), seconds.to_string());
    }

    /// Moves etld's wall clock to an RFC 3339 instant, or under a second past it. It runs on.
    pub fn set_clock(&self, instant: &str) {
        let instant = DateTime::parse_from_rfc3339(instant).unwrap();
        self.set_clock_offset(instant.timestamp() - Utc::now().timestamp());
    }

    fn clock_file(&self) -> PathBuf {
        self.root.path().join("clock")
    }

    /// `etld ARGS` in this sandbox, started by the command line `launcher` if that is not empty.
    pub fn command(&self, launcher: &[&str], args: &[&str]) -> Command {
        let words = [launcher, &[&self.program], args].concat();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(self.path(""));
        command.env_clear().envs(&self.env).stdin(Stdio::null());
        command
    }

    pub fn spawn(&self, command: &mut Command) -> Process {
        let number = self.spawned.fetch_add(1, Ordering::SeqCst);
        Process::spawn(command, &self.root.path().join(number.to_string()))
    }

    /// Starts `etld ARGS` and leaves it running.
    pub fn start(&self, args: &[&str]) -> Process {
        self.spawn(&mut self.command(&[], args))
    }

    pub fn start_daemon(&self) -> Process {
        self.start(&["daemon"])
    }

    /// Runs `etld ARGS` to its end.
    #[track_caller]
    pub fn etld(&self, args: &[&str]) -> Output {
        self.start(args).wait()
    }

    /// Runs the only pipeline once, whatever its outcome.
    #[track_caller]
    pub fn run(&self) -> Run {
        self.etld(&["run", "--json"]).run()
    }

    /// Newest first.
    #[track_caller]
    pub fn history(&self) -> Vec<Run> {
        let output = self.etld(&["history", "--json", "--limit", "100000"]);
        output.expect_code(0).json()
    }

    /// The runs that have ended, oldest first, once there are at least `count`.
    #[track_caller]
    pub fn wait_for_runs(&self, count: usize) -> Vec<Run> {
        wait_for(&format!("{count} runs to end"), || {
            let runs = self.history().into_iter().rev();
            let ended: Vec<_> = runs.filter(Run::has_ended).collect();
            (ended.len() >= count).then_some(ended)
        })
    }

    /// Queries the user's database; see [`Database::query`].
    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<String> {
        self.database.query(sql)
    }

    /// Every live process that works in this sandbox, even one that has left etld's tree.
    pub fn processes(&self) -> Vec<Entry> {
        let mut entries = Entry::all();
        entries.retain(|entry| entry.works_in(self.root.path()));
        entries
    }

    fn print_evidence(&self) {
        let spawned = 0..self.spawned.load(Ordering::SeqCst);
        let files = spawned.map(|number| self.root.path().join(format!("{number}.log")));
        let logs = files.rev().map(|file| read_lossy(&file));
        for log in logs.filter(|log| !log.is_empty()).take(3) {
            eprintln!("--- a log, latest first\n{}", tail(&log));
        }
        for message in self.telegram.messages().iter().rev().take(3) {
            eprintln!("--- a message, latest first\n{}", message.text);
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        for entry in self.processes() {
            process::send(entry.pid, Signal::SIGKILL);
        }
        if std::thread::panicking() {
            self.print_evidence();
        }
    }
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}
