//! The command line: a file per command, which renders what `engine::operations` return.

mod backfill;
mod completions;
mod control;
mod doctor;
mod export;
mod health;
mod history;
mod init;
mod load;
mod logs;
mod next;
mod query;
mod reset;
mod run;
mod schema;
mod standalone;
mod status;
mod sync;
mod tables;
mod validate;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use nix::sys::signal::Signal;

pub use self::init::{BUILT_IN_TEMPLATES, ProjectTemplate};
use crate::base::os::signals::Signals;
use crate::base::os::{self, Role};
use crate::base::{Location, logging, redact};
use crate::config::{ConfigError, ConfigFile, Settings};
use crate::engine::daemon;
use crate::engine::daemon::Frontend;
use crate::engine::operations::{self, OperationError, Result};
use crate::engine::supervisor::{self, Supervised, SupervisorLink};
use crate::ledger::Ledger;
use crate::notify::channels::telegram::TelegramChat;
use crate::notify::outbox::{GiveUp, Outbox};
use crate::step::Registry;
use crate::step::pipeline::Project;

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
    Init(init::InitArgs),
    /// Run the schedule for ever
    #[command(after_help = examples!("etld daemon", "etld -c my-project daemon"))]
    Daemon,
    /// Run a pipeline once, now
    #[command(after_help = examples!(
        "etld run",
        "etld run daily --date 2027-01-31",
        "etld run daily --step fetch --no-notify"
    ))]
    Run(run::RunArgs),
    /// Check the config, and run nothing
    #[command(after_help = examples!("etld validate", "etld -c my-project validate"))]
    Validate,
    /// List the coming slots
    #[command(after_help = examples!("etld next", "etld next daily --count 3 --after 2027-03-13T00:00:00Z"))]
    Next(next::NextArgs),
    /// Show each pipeline's last and next run
    #[command(after_help = examples!("etld status", "etld status --json"))]
    Status(status::StatusArgs),
    /// List runs, newest first
    #[command(after_help = examples!("etld history", "etld history daily --limit 100 --json"))]
    History(history::HistoryArgs),
    /// Show what a run's steps printed
    #[command(after_help = examples!("etld logs", "etld logs 212 --step fetch"))]
    Logs(logs::LogsArgs),
    /// Go on with a run that failed, from the steps that did not finish
    #[command(after_help = examples!("etld resume", "etld resume 212"))]
    Resume(run::ResumeArgs),
    /// Run every slot between two dates, and send one summary
    #[command(after_help = examples!("etld backfill daily --from 2027-01-01 --to 2027-01-31"))]
    Backfill(backfill::BackfillArgs),
    /// Stop a pipeline's current run
    #[command(after_help = examples!("etld cancel daily"))]
    Cancel(control::PipelineArgs),
    /// Skip a pipeline's slots until it is unpaused
    #[command(after_help = examples!("etld pause daily"))]
    Pause(control::PipelineArgs),
    /// Run a paused pipeline on schedule again
    #[command(after_help = examples!("etld unpause daily"))]
    Unpause(control::PipelineArgs),
    /// Say whether the daemon is doing its job; Docker's health check
    #[command(after_help = examples!("etld health"))]
    Health,
    /// Test the whole set-up, and say how to fix what is wrong
    #[command(after_help = examples!("etld doctor", "docker compose run --rm etld doctor"))]
    Doctor(doctor::DoctorArgs),
    /// Load a file or a URL into a table, with no config file
    #[command(after_help = examples!(
        "etld load prices.csv --into prices --key symbol,date",
        "etld load 'inbox/*.xlsx' --into sales --set sheet=March --dry-run",
        "cat orders.json | etld load - --into orders --mode replace"
    ))]
    Load(load::LoadArgs),
    /// Mirror the tables of another database, with no config file
    #[command(after_help = examples!(
        "etld sync postgres://reader@db/shop",
        "etld sync mysql://reader@db/shop --tables 'orders,order_*' --set deletes=keep"
    ))]
    Sync(sync::SyncArgs),
    /// Write a table or a query to a file, with no config file
    #[command(after_help = examples!(
        "etld export orders --to orders.parquet",
        "etld export 'SELECT * FROM orders WHERE total > 100' --to large.xlsx"
    ))]
    Export(export::ExportArgs),
    /// List the tables, with their rows, size, last load and cursor
    #[command(after_help = examples!("etld tables", "etld tables --json"))]
    Tables(tables::TablesArgs),
    /// Run a query that only reads, and print its rows
    #[command(after_help = examples!("etld query 'SELECT * FROM orders LIMIT 5'", "etld query --json 'SELECT count(*) AS n FROM orders'"))]
    Query(query::QueryArgs),
    /// Forget a load's cursor and the files that it has read
    #[command(after_help = examples!("etld reset daily --step orders", "etld reset daily --step visits --keep", "etld reset --table prices"))]
    Reset(reset::ResetArgs),
    /// Print the JSON Schema of etld.toml, for an editor
    #[command(after_help = examples!("etld schema > etld.schema.json"))]
    Schema,
    /// Print a script that completes etld's commands in a shell
    #[command(after_help = examples!(
        "etld completions bash > ~/.local/share/bash-completion/completions/etld",
        "etld completions fish > ~/.config/fish/completions/etld.fish"
    ))]
    Completions(completions::CompletionsArgs),
}

/// The parts of etld that register themselves, as `lib.rs` has put them together.
pub struct Plugins {
    pub registry: Registry,
    pub frontends: Vec<Rc<dyn Frontend>>,
    pub templates: Vec<ProjectTemplate<'static>>,
}

fn parser(templates: &[ProjectTemplate]) -> clap::Command {
    let init_only = |command: clap::Command| match command.get_name() {
        "init" => init::offer_templates(command, templates),
        _ => command,
    };
    // `mut_subcommand` would move `init` to the end of the help.
    Arguments::command().mut_subcommands(init_only)
}

/// What every command starts from.
struct Invocation {
    /// Of the config file.
    path: PathBuf,
    /// Whether the path came from `--config` or `ETLD_CONFIG`.
    is_config_given: bool,
    plugins: Plugins,
}

impl Invocation {
    /// A mistake in one pipeline is an error only for a command that chooses that pipeline.
    fn project(&self) -> Result<Project> {
        Ok(Project::load_usable(&self.path, &self.plugins.registry)?)
    }

    fn settings(&self) -> std::result::Result<Settings, ConfigError> {
        Settings::load(&self.path, self.plugins.registry.apps())
    }

    /// The database that `--database` names, else the config's, else the default one.
    fn database(&self, given: Option<&str>) -> Result<Location> {
        let dir = std::env::current_dir().map_err(failed)?;
        match given {
            Some(path) if !path.contains(':') => Ok(Location::Sqlite(dir.join(path))),
            Some(url) => {
                redact::register_url_passwords(url);
                Location::parse(url, &dir).map_err(|cause| OperationError::Usage(format!("--database {cause}")))
            }
            None if self.is_config_given || self.path.exists() => Ok(self.settings()?.database),
            None => Ok(Settings::without_file(&dir)?.database),
        }
    }

    /// The config's ledger. If the config is broken, the ledger in the default place is used if there is one,
    /// as the daemon may still be running on the last good config.
    fn ledger(&self) -> Result<Ledger> {
        self.settings().map(|settings| Ledger::new(settings.ledger)).or_else(|error| {
            let default_ledger = Ledger::new(Settings::without_file(&self.path.with_file_name(""))?.ledger);
            if !default_ledger.exists() {
                return Err(error.into());
            }
            tracing::warn!("using {}, as the config is broken: {error}", default_ledger.location());
            Ok(default_ledger)
        })
    }
}

pub fn main(role: Role, plugins: Plugins) -> ExitCode {
    let mut words: Vec<_> = std::env::args_os().collect();
    if role == Role::Supervised {
        // `Role::command` put the role's flag and the parent's pid before the user's arguments.
        words.drain(1..3);
    }
    let matches = parser(&plugins.templates).get_matches_from(words);
    let Arguments { config, command } = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let invocation =
        Invocation { path: ConfigFile::locate(config.as_deref()), is_config_given: config.is_some(), plugins };
    let result = match command.supervision() {
        Some(supervised) if role == Role::Entry => supervisor::main(supervised).map_err(failed),
        _ => block_on(command.execute(invocation)),
    };
    result.unwrap_or_else(|error| {
        logging::to_console(&format!("error: {}\n", redact::scrub(&error.to_string())));
        ExitCode::from(match error {
            OperationError::Ledger(_) | OperationError::Failed(_) => 1,
            OperationError::Usage(_) => 2,
            OperationError::AlreadyRunning(_) => 3,
        })
    })
}

/// Sends the message that the supervisor passed as an argument.
/// After it come the supervisor's own arguments, which say where the config is.
pub fn send_for_supervisor() -> ExitCode {
    const SEND_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
    let sent = block_on(async {
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL).map_err(failed)?;
        os::unblock_signals();
        let outbox = Outbox::with_logging(TelegramChat::from_environment()?);
        let words = std::env::args_os().take(1).chain(std::env::args_os().skip(4));
        let config = Arguments::try_parse_from(words).ok().and_then(|arguments| arguments.config);
        if let Some(settings) = Settings::with_usable_channels(&ConfigFile::locate(config.as_deref())) {
            outbox.set_channels(&settings);
        }
        outbox.post_directly(serde_json::from_str(&std::env::args().nth(3).unwrap_or_default()).map_err(failed)?);
        tokio::select! {
            () = outbox.serve() => Ok(false),
            sent = outbox.flush(SEND_TIMEOUT, GiveUp::WhenBlocked) => Ok(sent),
        }
    });
    exit_code(sent.unwrap_or(false))
}

impl Command {
    /// Commands that run steps do so under the supervisor.
    fn supervision(&self) -> Option<Supervised> {
        match self {
            Self::Daemon => Some(Supervised::Daemon),
            Self::Run(run::RunArgs { output, .. })
            | Self::Resume(run::ResumeArgs { output, .. })
            | Self::Backfill(backfill::BackfillArgs { output, .. }) => {
                Some(Supervised::Command { notifies: !output.no_notify })
            }
            _ => None,
        }
    }

    async fn execute(self, invocation: Invocation) -> Result<ExitCode> {
        match self {
            Self::Daemon => {
                let link = SupervisorLink::open().map_err(failed)?;
                let signals = Signals::listen().map_err(failed)?;
                let Plugins { registry, frontends, .. } = invocation.plugins;
                daemon::main(invocation.path, registry, frontends, link, signals).await?;
            }
            Self::Run(command) => return command.execute(&invocation).await,
            Self::Resume(command) => return command.execute(&invocation).await,
            Self::Backfill(command) => return command.execute(&invocation).await,
            Self::Doctor(command) => return command.execute(&invocation).await,
            Self::Health => return Ok(health::execute(&invocation).await),
            Self::Load(command) => command.execute(&invocation).await?,
            Self::Sync(command) => command.execute(&invocation).await?,
            Self::Export(command) => command.execute(&invocation).await?,
            Self::Tables(command) => command.execute(&invocation).await?,
            Self::Query(command) => command.execute(&invocation).await?,
            Self::Reset(command) => command.execute(&invocation).await?,
            Self::Init(command) => command.execute(&invocation)?,
            Self::Schema => print_json(&schema::of(&invocation.plugins.registry)),
            Self::Completions(command) => command.execute(&invocation),
            Self::Validate => validate::execute(&invocation)?,
            Self::Next(command) => command.execute(&invocation)?,
            Self::Status(command) => command.execute(&invocation).await?,
            Self::History(command) => command.execute(&invocation).await?,
            Self::Logs(command) => command.execute(&invocation).await?,
            Self::Cancel(target) => target.cancel(&invocation).await?,
            Self::Pause(target) => target.apply(&invocation, operations::control::pause).await?,
            Self::Unpause(target) => target.apply(&invocation, operations::control::unpause).await?,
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

fn failed(error: impl std::fmt::Display) -> OperationError {
    OperationError::Failed(error.to_string())
}

fn exit_code(good: bool) -> ExitCode {
    if good { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Prints a result. A reader that has gone, such as `head`, is no error.
fn print(text: impl AsRef<str>) {
    // On a terminal, it comes after the log lines that led to it.
    logging::flush();
    let _ = writeln!(std::io::stdout(), "{}", redact::scrub(text.as_ref()));
}

fn print_json(value: &impl serde::Serialize) {
    logging::flush();
    let _ = writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(value).expect("results have string keys"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_and_takes_them() {
        for command in Arguments::command().get_subcommands() {
            let examples = command.get_after_help().unwrap_or_else(|| panic!("{command} has none")).to_string();
            for example in examples.lines().skip(1) {
                let mut in_quotes = false;
                let words = example.split(|character| {
                    in_quotes ^= character == '\'';
                    character == ' ' && !in_quotes
                });
                let words = words.skip_while(|word| *word != "etld").take_while(|word| *word != ">");
                let matches = Arguments::command().try_get_matches_from(words).unwrap();
                assert_eq!(matches.subcommand_name(), Some(command.get_name()), "{example}");
            }
        }
    }
}
