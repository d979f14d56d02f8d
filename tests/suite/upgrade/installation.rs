//! Puts the saved installation of release 0.1.0 into a sandbox, as its user left it.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::daemon::{start_at, travel};
use crate::support::database::Database;
use crate::support::history::Run;
use crate::support::http::{Reply, Server};
use crate::support::process::Process;
use crate::support::sandbox::repository;
use crate::support::{Backend, Sandbox, wait_for, wait_until};

/// Six minutes after the old daemon was stopped. No slot lies in between.
pub const UPGRADED_AT: &str = "2030-01-07T08:45:00Z";

/// Where the project and its PostgreSQL database were when release 0.1.0 ran.
const OLD_FOLDER: &str = "/project/";
const OLD_POSTGRES: &str = "postgres://127.0.0.1:5433/etld";

pub fn fixture(relative: &str) -> PathBuf {
    repository().join("tests/fixtures/format-1").join(relative)
}

/// Copies every file of the fixture folder `from` to the folder `to` of the sandbox's project.
pub fn copy_folder(sandbox: &Sandbox, from: &Path, to: &Path) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if source.is_dir() {
            copy_folder(sandbox, &source, &target);
        } else {
            sandbox.write(target, fs::read(source).unwrap());
        }
    }
}

pub struct Installation {
    pub sandbox: Sandbox,
    /// The API that the project loads from. It answers with the files in the project's folder `api`.
    pub shop: Server,
    /// The fixture folder of the database in use.
    saved: PathBuf,
}

impl Installation {
    /// The binary under test has not opened anything yet when this returns.
    pub fn restore(backend: Backend) -> Self {
        let mut sandbox = Sandbox::on(backend, "");
        let saved = fixture(if backend == Backend::Sqlite { "sqlite" } else { "postgres" });
        copy_folder(&sandbox, &fixture("project"), Path::new(""));
        copy_folder(&sandbox, &saved.join("data"), Path::new("data"));
        Database::Sqlite(sandbox.path("shop.db")).query(&sandbox.read("shop.sql"));
        match backend {
            Backend::Sqlite => relocate_sqlite(&sandbox),
            Backend::Postgres => {
                load_postgres(&sandbox, &fs::read_to_string(saved.join("dump.sql")).unwrap());
                let url = sandbox.database.url();
                sandbox = sandbox.with_env("ETLD_DATABASE_URL", &url).with_env("ETLD_LEDGER_URL", &url);
            }
        }

        let replies = sandbox.path("api");
        let shop = Server::start(move |request| {
            let name = request.path.rsplit('/').next().unwrap();
            Reply::new(200, "application/json", fs::read(replies.join(format!("{name}.json"))).unwrap())
        });
        // The old daemon had received a photo with this id, and could not download it.
        assert_eq!(sandbox.telegram.host_file(b"a cup of coffee"), "file0");
        // Lets the run of `archive` end, which the old daemon was stopped in.
        sandbox.write("tape-ready", "");
        sandbox.set_clock(UPGRADED_AT);
        Self { sandbox: sandbox.with_env("SHOP_URL", shop.url()), shop, saved }
    }

    /// Adds a row to the other database that the project loads from.
    pub fn add_refund(&self, id: i64, amount: f64) {
        Database::Sqlite(self.sandbox.path("shop.db")).query(&format!("INSERT INTO refunds VALUES ({id}, {amount})"));
    }

    /// A file in which the old release's output was saved.
    pub fn saved_output(&self, name: &str) -> String {
        fs::read_to_string(self.saved.join(name)).unwrap()
    }

    /// Starts the daemon, and returns once it has finished all that the old one left undone.
    #[track_caller]
    pub fn start_daemon(&self) -> Process {
        let daemon = start_at(&self.sandbox, UPGRADED_AT);
        wait_until("the run of archive to go on and end", || self.runs_of("archive")[0].status == "ok");
        self.sandbox.telegram.wait_for_message("Saved a meal");
        self.wait_for_empty_outbox();
        daemon
    }

    #[track_caller]
    pub fn wait_for_empty_outbox(&self) {
        wait_until("every message to be sent", || self.json(&["status"])["queued_messages"] == 0);
    }

    /// Moves the clock to `slot`, and returns the pipeline's run for it once that has ended.
    #[track_caller]
    pub fn run_slot(&self, daemon: &Process, pipeline: &str, slot: &str) -> Run {
        travel(&self.sandbox, daemon, slot);
        self.wait_for_run(pipeline, slot)
    }

    #[track_caller]
    pub fn wait_for_run(&self, pipeline: &str, slot: &str) -> Run {
        wait_for(&format!("the run of {pipeline} for {slot}"), || {
            self.runs_of(pipeline).into_iter().find(|run| run.has_ended() && run.slot.as_deref() == Some(slot))
        })
    }

    /// Newest first.
    #[track_caller]
    pub fn runs_of(&self, pipeline: &str) -> Vec<Run> {
        self.sandbox.history().into_iter().filter(|run| run.pipeline == pipeline).collect()
    }

    /// What `etld ARGS --json` prints.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        self.sandbox.etld(&[args, &["--json"]].concat()).expect_code(0).json()
    }

    /// How often `part` occurs in all that the chat has received.
    pub fn times_told(&self, part: &str) -> usize {
        self.sandbox.telegram.transcript().matches(part).count()
    }
}

/// An upgrade leaves a project where it is, but a sandbox is somewhere else each time. So the paths that
/// format 1 stores are changed to those that it would have stored here. This names etld's own tables,
/// but only ever sees them in format 1.
fn relocate_sqlite(sandbox: &Sandbox) {
    let folder = sandbox.path("").display().to_string();
    sandbox.database.query(&format!("UPDATE _etld_files SET path = replace(path, '{OLD_FOLDER}', '{folder}')"));
    sandbox.ledger.query(&format!("UPDATE pipelines SET state = replace(state, '{OLD_FOLDER}', '{folder}')"));
}

/// Loads ledger and data into one database, with the paths changed as in [`relocate_sqlite`].
fn load_postgres(sandbox: &Sandbox, dump: &str) {
    let url = url::Url::parse(&sandbox.database.url()).unwrap();
    let name = format!("postgres://{}:{}{}", url.host_str().unwrap(), url.port().unwrap_or(5432), url.path());
    // The quotes pick out file lists and receipts, and leave the text of past warnings as it is.
    let dump = dump
        .replace(&format!("'{OLD_FOLDER}"), &format!("'{}", sandbox.path("").display()))
        .replace(&format!("\"{OLD_POSTGRES}\""), &format!("\"{name}\""));
    sandbox.query(&dump);
}
