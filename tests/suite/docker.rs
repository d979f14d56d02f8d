//! The shipped Dockerfile and compose file, in a real engine.
//!
//! With `ETLD_TEST_NO_REGISTRY=1` the base images are local stand-ins, and nothing is pulled.

mod init;
mod machines;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::support::config::{command, daily};
use crate::support::history::Run;
use crate::support::process::Output;
use crate::support::sandbox::repository;
use crate::support::telegram::{CHAT_ID, SECRET, TOKEN, Telegram};
use crate::support::{assert_contains, assert_lacks, tail, wait_until};

const IMAGE: &str = "etld-test";

/// Compose v2 where it is installed, else the older tool.
static COMPOSE: LazyLock<&[&str]> =
    LazyLock::new(|| match execute(Command::new("docker").args(["compose", "version"])).code {
        0 => &["docker", "compose"],
        _ => &["docker-compose"],
    });

pub static BASE_IMAGE: LazyLock<&str> = LazyLock::new(|| {
    if has_registry() {
        return "debian:bookworm-slim";
    }
    build_stand_ins(&["base"]);
    "etld-stand-in-base"
});

/// Builds the image for all the tests, and tells how that went.
static BUILD: LazyLock<Output> = LazyLock::new(|| {
    // The light profile: an optimised build would take most of the suite's time.
    let mut args = vec!["build", "--build-arg", "CARGO_PROFILE=dev"];
    if !has_registry() {
        LazyLock::force(&BASE_IMAGE);
        build_stand_ins(&[]);
        args.extend(["--build-arg", "BUILD_IMAGE=etld-stand-in-build", "--build-arg", "BASE_IMAGE=etld-stand-in-base"]);
    }
    Checkout::copy().try_compose(&args)
});

fn has_registry() -> bool {
    !std::env::var("ETLD_TEST_NO_REGISTRY").is_ok_and(|switch| switch == "1")
}

fn build_stand_ins(args: &[&str]) {
    execute(Command::new("bash").arg(repository().join("docker/stand-ins.sh")).args(args)).expect_code(0);
}

pub fn execute(command: &mut Command) -> Output {
    let output = command.output().unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Output { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

#[track_caller]
pub fn docker(args: &[&str]) -> Output {
    execute(Command::new("docker").args(args)).expect_code(0)
}

/// A copy of the repository, so that a developer's own `.env` and volume are out of reach.
pub struct Checkout(TempDir);

impl Checkout {
    fn built() -> Self {
        assert_eq!(BUILD.code, 0, "the build failed:\n{}\n{}", tail(&BUILD.stdout), tail(&BUILD.stderr));
        Self::copy()
    }

    pub fn copy() -> Self {
        let checkout = Self(TempDir::with_prefix(format!("etld-test-{:x}-", fastrand::u32(..))).unwrap());
        let files = "Cargo.toml Cargo.lock LICENSE LICENSE-DejaVu etl examples/demo examples/equities examples/journal \
                     docker docker-compose.yml .dockerignore .env.example";
        let mut copy = Command::new("cp");
        execute(copy.current_dir(repository()).args(["-r", "--parents"]).args(files.split(' ')).arg(checkout.0.path()))
            .expect_code(0);
        checkout.set_service("mem_limit: 200m, memswap_limit: 200m");
        checkout
    }

    /// Has Compose use the test's image, with these further settings of the service.
    fn set_service(&self, settings: &str) {
        // The host's network, because the fake Telegram listens on the loopback address.
        let service = format!("image: {IMAGE}, network_mode: host, {settings}");
        self.write("docker-compose.override.yml", &format!("services: {{ etld: {{ {service} }} }}"));
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    pub fn write(&self, relative: &str, contents: &str) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// Makes `.env` from `.env.example`, as an editor on Windows would save it.
    pub fn configure(&self, telegram: &Telegram, more: &str) {
        let env = fs::read_to_string(self.0.path().join(".env.example")).unwrap();
        let env = env
            .replace("#TELEGRAM_BOT_TOKEN=", &format!("TELEGRAM_BOT_TOKEN={TOKEN}"))
            .replace("#TELEGRAM_CHAT_ID=", &format!("TELEGRAM_CHAT_ID={CHAT_ID}"));
        self.write(".env", &format!("{env}TELEGRAM_API_URL={}\n{more}\n", telegram.url()).replace('\n', "\r\n"));
    }

    fn try_compose(&self, args: &[&str]) -> Output {
        let mut compose = Command::new(COMPOSE[0]);
        let inherited =
            std::env::vars().filter(|(name, _)| name == "PATH" || name == "HOME" || name.starts_with("DOCKER_"));
        execute(compose.args(&COMPOSE[1..]).args(args).current_dir(self.0.path()).env_clear().envs(inherited))
    }

    #[track_caller]
    pub fn compose(&self, args: &[&str]) -> Output {
        self.try_compose(args).expect_code(0)
    }

    /// Returns the container's id.
    fn up(&self) -> String {
        self.compose(&["up", "--detach", "--no-build"]);
        self.compose(&["ps", "-q"]).stdout.trim().to_owned()
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the container's log\n{}", tail(&self.try_compose(&["logs", "--no-color"]).stdout));
        }
        self.try_compose(&["down", "--volumes"]);
    }
}

pub fn inspect(container: &str, format: &str) -> String {
    docker(&["inspect", "--format", format, container]).stdout.trim().to_owned()
}

pub fn log_of(container: &str) -> String {
    docker(&["logs", container]).stderr
}

fn history_of(container: &str) -> Vec<Run> {
    docker(&["exec", container, "etld", "history", "--json"]).json()
}

#[test]
#[ignore = "needs Docker"]
fn with_no_env_file_the_demo_runs_as_an_unprivileged_pid_1_and_logs_its_summary() {
    let checkout = Checkout::built();
    let container = &checkout.up();
    wait_until("the summary in the log", || log_of(container).contains("Movers (invented prices)"));

    let log = log_of(container);
    for part in ["/data/etl.db", "00:05", "[demo #1 bars] ", "✅ demo"] {
        assert_contains(&log, part);
    }
    for noise in ["\x1b", "ERROR"] {
        assert_lacks(&log, noise);
    }
    let first = docker(&["exec", container, "cat", "/proc/1/status"]).stdout;
    assert_contains(&first, "Name:\tetld\n");
    assert_contains(&first, "Uid:\t10001\t");
    let settings = "{{.HostConfig.RestartPolicy.Name}} {{.HostConfig.LogConfig.Config}}";
    assert_eq!(inspect(container, settings), "unless-stopped map[max-file:3 max-size:5m]");
    let mounts = inspect(container, "{{range .Mounts}}{{.Destination}} {{.Type}} {{.RW}};{{end}}");
    assert!(mounts.contains("/project bind false;") && mounts.contains("/data volume true;"), "{mounts}");
    assert_contains(&docker(&["exec", container, "ldd", "/usr/local/bin/etld"]).stdout, "statically linked");
    wait_until("Docker to find it healthy", || inspect(container, "{{.State.Health.Status}}") == "healthy");
}

#[test]
#[ignore = "needs Docker"]
fn the_summary_arrives_a_stop_is_prompt_and_history_survives_down_and_up() {
    let (checkout, telegram) = (Checkout::built(), Telegram::start());
    checkout.configure(&telegram, "");
    let container = &checkout.up();
    assert_contains(telegram.wait_for_message("Movers (invented prices)").first_line(), "✅ demo");

    let asked = Instant::now();
    docker(&["stop", container]);
    assert!(asked.elapsed() < Duration::from_secs(8), "stopping took {:?}", asked.elapsed());
    assert_eq!(inspect(container, "{{.State.ExitCode}}"), "0");
    assert_lacks(&log_of(container), SECRET);

    checkout.compose(&["down"]);
    let container = &checkout.up();
    wait_until("the daemon to be ready", || log_of(container).contains("INFO ready"));
    let second = docker(&["exec", container, "etld", "run", "--json"]).run();
    let history = history_of(container);
    assert_eq!((history[0].id, &*history[0].status), (second.id, "ok"));
    assert_eq!(history.last().unwrap().step("bars").rows, Some(1510));
    assert_eq!(second.step("prices").status, "no_data", "the bars are still there");
}

#[test]
#[ignore = "needs Docker"]
fn a_step_that_exceeds_the_memory_limit_is_reported_and_the_container_stays_up() {
    let (checkout, telegram) = (Checkout::built(), Telegram::start());
    let steps = command("greet", "[[ -n $BASH_VERSION ]]; echo \"::note $GREETING\"")
        + &command("hog", "head -c 1G /dev/zero | tail -n 1 > /dev/null");
    checkout.write("mine/etld.toml", &daily(&format!("run_on_first_start = true\n{steps}")));
    checkout.configure(&telegram, "ETLD_PROJECT=./mine\nGREETING=from-the-env-file");
    let container = &checkout.up();

    let summary = telegram.wait_for_message("daily failed at hog").text;
    assert_contains(&summary, "memory");
    assert_contains(&summary, "from-the-env-file");
    assert_eq!(inspect(container, "{{.RestartCount}} {{.State.Status}}"), "0 running");
    assert_eq!(history_of(container).last().unwrap().statuses(), ["ok", "failed"]);
}
