//! The command line: a file per command, which renders what `ops` returns.

mod backfill;
mod completions;
mod control;
mod doctor;
mod health;
mod history;
mod init;
mod load;
mod logs;
mod next;
mod run;
mod schema;
mod status;
mod validate;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};
use nix::sys::signal::Signal;

use crate::config::{ConfigFile, Settings};
use crate::ledger::Ledger;
use crate::ops::{OpError, Result};
use crate::outbox::Outbox;
use crate::pipeline::Project;
use crate::process::{self, Role};
use crate::signals::Signals;
use crate::step::Registry;
use crate::supervisor::{self, Charge, Link};
use crate::telegram::Telegram;
use crate::{daemon, redact};

/// The end of a command's `--help`.
macro_rules! examples {
    ($($line:literal),+) => { concat!("Examples:", $("\n  ", $line),+) };
}

/// Runs ETL pipelines on a schedule, and reports on Telegram.
#[derive(Parser)]
#[command(
    name = "etld",
    version,
    after_help = concat!(
        examples!("etld init my-project", "etld -c my-project run", "etld help run"),
        "\n\nExit codes: 0 ok or no data, 1 failed or unhealthy, 2 bad usage or config, 3 already running."
    )
)]
struct Arguments {
    /// The config file, or a folder with etld.toml [default: ./etld.toml]
    #[arg(short, long, global = true, env = "ETLD_CONFIG", value_name = "PATH")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a working project: config, compose file and .env.example
    #[command(after_help = examples!(
        "etld init my-project",
        "etld init shop --template api",
        "crontab -l | etld init jobs --from-crontab -"
    ))]
    Init(init::Init),
    /// Run the schedule for ever
    #[command(after_help = examples!("etld daemon", "etld -c my-project daemon"))]
    Daemon,
    /// Run a pipeline once, now
    #[command(after_help = examples!(
        "etld run",
        "etld run daily --date 2027-01-31",
        "etld run daily --step fetch --no-notify"
    ))]
    Run(run::Run),
    /// Check the config, and run nothing
    #[command(after_help = examples!("etld validate", "etld -c my-project validate"))]
    Validate,
    /// List the coming slots
    #[command(after_help = examples!("etld next", "etld next daily --count 3 --after 2027-03-13T00:00:00Z"))]
    Next(next::Next),
    /// Show each pipeline's last and next run
    #[command(after_help = examples!("etld status", "etld status --json"))]
    Status(status::Status),
    /// List runs, newest first
    #[command(after_help = examples!("etld history", "etld history daily --limit 100 --json"))]
    History(history::History),
    /// Show what a run's steps printed
    #[command(after_help = examples!("etld logs", "etld logs 212 --step fetch"))]
    Logs(logs::Logs),
    /// Go on with a run that failed, from the steps that did not finish
    #[command(after_help = examples!("etld resume", "etld resume 212"))]
    Resume(run::Resume),
    /// Run every slot between two dates, and send one summary
    #[command(after_help = examples!("etld backfill daily --from 2027-01-01 --to 2027-01-31"))]
    Backfill(backfill::Backfill),
    /// Stop a pipeline's current run
    #[command(after_help = examples!("etld cancel daily"))]
    Cancel(control::Target),
    /// Skip a pipeline's slots until it is unpaused
    #[command(after_help = examples!("etld pause daily"))]
    Pause(control::Target),
    /// Run a paused pipeline on schedule again
    #[command(after_help = examples!("etld unpause daily"))]
    Unpause(control::Target),
    /// Say whether the daemon is doing its job; Docker's health check
    #[command(after_help = examples!("etld health"))]
    Health,
    /// Test the whole set-up, and say how to fix what is wrong
    #[command(after_help = examples!("etld doctor", "docker compose run --rm etld doctor"))]
    Doctor(doctor::Doctor),
    /// Load a file or a URL into a table, with no config file
    #[command(after_help = examples!(
        "etld load prices.csv --into prices --key symbol,date",
        "etld load 'inbox/*.xlsx' --into sales --set sheet=March --dry-run",
        "cat orders.json | etld load - --into orders --mode replace"
    ))]
    Load(load::Load),
    /// Print the JSON Schema of etld.toml, for an editor
    #[command(after_help = examples!("etld schema > etld.schema.json"))]
    Schema,
    /// Print a script that completes etld's commands in a shell
    #[command(after_help = examples!(
        "etld completions bash > ~/.local/share/bash-completion/completions/etld",
        "etld completions fish > ~/.config/fish/completions/etld.fish"
    ))]
    Completions(completions::Completions),
}

/// What every command starts from.
struct Invocation {
    path: PathBuf,
    /// Whether the user named the config.
    is_named: bool,
    registry: Registry,
}

impl Invocation {
    fn project(&self) -> Result<Project> {
        Ok(Project::load(&self.path, &self.registry)?)
    }

    /// The ledger, also while the config has a mistake in it: the daemon may be running on the last good one.
    fn ledger(&self) -> Result<Ledger> {
        Settings::load(&self.path).map(|settings| Ledger::new(settings.ledger)).or_else(|error| {
            let usual = Ledger::new(Settings::without_file(&self.path.with_file_name(""))?.ledger);
            if !usual.exists() {
                return Err(error.into());
            }
            tracing::warn!("using {}, as the config is broken: {error}", usual.location());
            Ok(usual)
        })
    }
}

pub fn main(role: Role, registry: Registry) -> ExitCode {
    let mut words: Vec<_> = std::env::args_os().collect();
    if role == Role::Supervised {
        words.drain(1..3);
    }
    let Arguments { config, command } = Arguments::parse_from(words);
    let invocation = Invocation { path: ConfigFile::locate(config.as_deref()), is_named: config.is_some(), registry };
    let result = match command.charge().filter(|_| role == Role::Entry) {
        Some(charge) => supervisor::main(charge).map_err(failed),
        None => block_on(command.execute(invocation)),
    };
    result.unwrap_or_else(|error| {
        let _ = writeln!(std::io::stderr(), "error: {}", redact::scrub(&error.to_string()));
        ExitCode::from(match error {
            OpError::Ledger(_) | OpError::Failed(_) => 1,
            OpError::Usage(_) => 2,
            OpError::AlreadyRunning(_) => 3,
        })
    })
}

/// Sends the message that the supervisor passed as an argument.
pub fn send_for_supervisor() -> ExitCode {
    const PATIENCE: Duration = Duration::from_secs(24 * 3600);
    let sent = block_on(async {
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL).map_err(failed)?;
        process::unblock_signals();
        let outbox = Outbox::new(Telegram::from_environment()?, true);
        outbox.post_directly(serde_json::from_str(&std::env::args().nth(3).unwrap_or_default()).map_err(failed)?);
        tokio::select! {
            () = outbox.serve() => Ok(false),
            sent = outbox.drained(PATIENCE, true) => Ok(sent),
        }
    });
    exit_code(sent.unwrap_or(false))
}

impl Command {
    /// Commands that run steps do so under the supervisor.
    fn charge(&self) -> Option<Charge> {
        match self {
            Self::Daemon => Some(Charge::Daemon),
            Self::Run(run::Run { output, .. })
            | Self::Resume(run::Resume { output, .. })
            | Self::Backfill(backfill::Backfill { output, .. }) => {
                Some(Charge::Command { notifies: !output.no_notify })
            }
            _ => None,
        }
    }

    async fn execute(self, invocation: Invocation) -> Result<ExitCode> {
        match self {
            Self::Daemon => {
                let (link, signals) = (Link::open().map_err(failed)?, Signals::listen().map_err(failed)?);
                daemon::main(invocation.path, invocation.registry, link, signals).await?;
            }
            Self::Run(command) => return command.execute(&invocation).await,
            Self::Resume(command) => return command.execute(&invocation).await,
            Self::Backfill(command) => return command.execute(&invocation).await,
            Self::Doctor(command) => return command.execute(&invocation).await,
            Self::Health => return Ok(health::execute(&invocation).await),
            Self::Load(command) => command.execute(&invocation).await?,
            Self::Init(command) => command.execute(&invocation)?,
            Self::Schema => print_json(&schema::of(&invocation.registry)),
            Self::Completions(command) => command.execute(),
            Self::Validate => validate::execute(&invocation)?,
            Self::Next(command) => command.execute(&invocation)?,
            Self::Status(command) => command.execute(&invocation).await?,
            Self::History(command) => command.execute(&invocation).await?,
            Self::Logs(command) => command.execute(&invocation).await?,
            Self::Cancel(target) => target.cancel(&invocation).await?,
            Self::Pause(target) => target.set_paused(&invocation, true).await?,
            Self::Unpause(target) => target.set_paused(&invocation, false).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    let result = tokio::task::LocalSet::new().block_on(&runtime, work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

fn failed(error: impl std::fmt::Display) -> OpError {
    OpError::Failed(error.to_string())
}

fn exit_code(good: bool) -> ExitCode {
    if good { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Prints a result. A reader that has gone, such as `head`, is no error.
fn print(text: impl AsRef<str>) {
    let _ = writeln!(std::io::stdout(), "{}", redact::scrub(text.as_ref()));
}

fn print_json(value: &impl serde::Serialize) {
    let _ = writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(value).expect("results have string keys"));
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_has_examples_and_takes_them() {
        for command in Arguments::command().get_subcommands() {
            let examples = command.get_after_help().unwrap_or_else(|| panic!("{command} has none")).to_string();
            for example in examples.lines().skip(1) {
                let words = example.split(' ').skip_while(|word| *word != "etld").take_while(|word| *word != ">");
                let matches = Arguments::command().try_get_matches_from(words).unwrap();
                assert_eq!(matches.subcommand_name(), Some(command.get_name()), "{example}");
            }
        }
    }
}
