//! Throw-away servers on loopback, for tests that need roles, settings or certificates of their own.

use std::fs;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{Uid, User};
use tempfile::TempDir;

use crate::support::database::postgres_rows;
use crate::support::process::{Process, Signal};

/// One of PostgreSQL's programs: the newest that Debian's packages have installed, else the one in `PATH`.
pub fn program(name: &str) -> PathBuf {
    let installed = glob::glob(&format!("/usr/lib/postgresql/*/bin/{name}")).unwrap().flatten();
    installed.last().unwrap_or_else(|| name.into())
}

/// A folder that belongs to the user who runs the servers, none of which will run as root.
pub struct Folder {
    root: TempDir,
    owner: User,
}

impl Folder {
    fn new() -> Self {
        let user =
            if Uid::effective().is_root() { User::from_name("postgres") } else { User::from_uid(Uid::effective()) };
        let folder = Self { root: TempDir::with_prefix("etld-server-").unwrap(), owner: user.unwrap().unwrap() };
        nix::unistd::chown(folder.root.path(), Some(folder.owner.uid), None).unwrap();
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn spawn(&self, program: impl AsRef<Path>, args: &[&str]) -> Process {
        let mut command = Command::new(program.as_ref());
        command.args(args).current_dir(self.root.path()).uid(self.owner.uid.as_raw()).gid(self.owner.gid.as_raw());
        Process::spawn(&mut command, &self.path("").join(program.as_ref().file_name().unwrap()))
    }

    #[track_caller]
    pub fn shell(&self, script: &str) {
        self.spawn("sh", &["-ec", script]).wait().expect_code(0);
    }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub struct Postgres {
    process: Option<Process>,
    pub folder: Folder,
    pub port: u16,
}

impl Postgres {
    /// `settings` are lines of `postgresql.conf`. Every role is trusted, until `pg_hba.conf` is replaced.
    pub fn start(settings: &str) -> Self {
        let folder = Folder::new();
        let args = ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"];
        folder.spawn(program("initdb"), &args).wait().expect_code(0);
        let mut server = Self { process: None, folder, port: free_port() };
        server.restart(settings);
        server
    }

    pub fn restart(&mut self, settings: &str) {
        self.stop();
        let (port, sockets) = (self.port, self.folder.path(""));
        let own =
            format!("listen_addresses = '127.0.0.1'\nport = {port}\nunix_socket_directories = '{}'", sockets.display());
        fs::write(self.folder.path("data/postgresql.conf"), format!("{own}\nfsync = off\n{settings}\n")).unwrap();
        let process = self.process.insert(self.folder.spawn(program("postgres"), &["-D", "data"]));
        process.wait_for_log("ready to accept connections");
    }

    fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.signal(Signal::SIGINT);
            process.wait();
        }
    }

    /// `login` is `USER` or `USER:PASSWORD`.
    pub fn url(&self, login: &str, database: &str) -> String {
        format!("postgres://{login}@127.0.0.1:{}/{database}", self.port)
    }

    /// Runs statements as `role`, in UTC and without TLS.
    #[track_caller]
    pub fn query(&self, role: &str, database: &str, sql: &str) -> Vec<String> {
        postgres_rows(&format!("{}?sslmode=disable", self.url(role, database)), sql).unwrap()
    }

    /// Runs statements as the superuser, in the database `postgres`.
    #[track_caller]
    pub fn admin(&self, sql: &str) -> Vec<String> {
        self.query("postgres", "postgres", sql)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

/// PgBouncer with its default settings, but for those given.
pub struct PgBouncer {
    _process: Process,
    _folder: Folder,
    /// The test server's database, through the pool.
    pub url: String,
}

impl PgBouncer {
    pub fn start(database_url: &str, settings: &str) -> Self {
        let (folder, port, server) = (Folder::new(), free_port(), url::Url::parse(database_url).unwrap());
        let password = server.password().map(|password| format!("password={password}")).unwrap_or_default();
        let config = format!(
            "[databases]\npooled = host={} port={} dbname={} user={} {password}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = md5\nauth_file = users.txt\n{settings}\n",
            server.host_str().unwrap(),
            server.port().unwrap_or(5432),
            &server.path()[1..],
            server.username(),
        );
        fs::write(folder.path("pgbouncer.ini"), config).unwrap();
        fs::write(folder.path("users.txt"), "\"client\" \"sesame\"\n").unwrap();
        let debian = Path::new("/usr/sbin/pgbouncer");
        let process = folder.spawn(if debian.exists() { debian } else { Path::new("pgbouncer") }, &["pgbouncer.ini"]);
        process.wait_for_log("process up");
        Self { _process: process, _folder: folder, url: format!("postgres://client:sesame@127.0.0.1:{port}/pooled") }
    }
}
