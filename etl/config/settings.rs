//! The settings outside the pipelines: the top level of `etld.toml`, `[daemon]` and `[telegram]`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use url::Url;

use super::channels::{self, ChannelSettings, DEFAULT_CHANNEL};
use super::declaration::{Key, KeySpec, declare_keys};
use super::environment::variable;
use super::file::{self, ConfigError, ConfigFile};
use super::keys::{ConfigTable, KeyError, Keys};
use super::values::{AtLeast, EnvAddress, EnvText, Named, TableArray};
use crate::base::{Location, redact};

/// The variables that hold the bot's token, and the path of a file with it.
pub const TOKEN_VARIABLES: [&str; 2] = ["TELEGRAM_BOT_TOKEN", "TELEGRAM_BOT_TOKEN_FILE"];

pub const TOP_LEVEL_KEYS: &[KeySpec] = key::ALL;

declare_keys! {
    mod key {
        /// Folder for the databases and your own files
        data_dir: EnvAddress = "data";
        /// Your data: sqlite:PATH or postgres://…. Default: <data_dir>/etl.db
        database: Option<EnvAddress>;
        /// etld's record of runs and messages. Default: <data_dir>/ledger.db
        ledger: Option<EnvAddress>;
        /// How the daemon stops, restarts and keeps house
        daemon: Option<daemon_key::InlineTable>;
        /// The bot. Its token and chat come from the environment
        telegram: Option<telegram_key::InlineTable>;
        /// Other ways out for messages, by name: email, ntfy, Slack, Discord, a webhook or another Telegram chat
        channel: Option<Named<channels::key::InlineTable>>;
        /// Steps that run on a schedule
        pipeline: Option<TableArray>;
    }
}

declare_keys! {
    mod daemon_key {
        /// Time from SIGTERM to exit
        stop_grace: AtLeast<1000> = "8s";
        /// Wait after a crash of the daemon
        restart_delay: Duration = "10s";
        /// A daemon that is silent this long is restarted
        watchdog: AtLeast<1000> = "2m";
        /// Pinged every minute while etld is healthy
        heartbeat_url: Option<Url>;
        /// Serve Prometheus metrics at this address, such as 0.0.0.0:9464
        metrics: Option<EnvText>;
        /// Also log to this file, relative to data_dir
        log_file: Option<EnvAddress>;
        /// Runs kept in each pipeline's history
        keep_runs: u32 = 1000;
        /// Runs per pipeline whose step output is kept
        keep_output: u32 = 30;
    }
}

declare_keys! {
    mod telegram_key {
        /// Take commands from the chat
        commands: bool = false;
        /// The ids of the users who are heard in a group chat
        allowed_users: Option<Vec<i64>>;
        /// How often the HTTP client is rebuilt
        rotate_client: Duration = "12h";
    }
}

/// What an application adds to the config: a top-level table, whose presence switches it on.
#[derive(Clone, Copy)]
pub struct AppConfig {
    /// The declaration of the table's key.
    pub table: &'static KeySpec,
    pub check: fn(&mut Keys) -> Result<(), KeyError>,
    /// Variables of the application that no step may inherit.
    pub private_variables: &'static [&'static str],
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The folder of the config file.
    pub dir: PathBuf,
    pub data_dir: PathBuf,
    pub database: Location,
    pub ledger: Location,
    pub daemon: DaemonSettings,
    pub telegram: TelegramSettings,
    pub channels: Vec<ChannelSettings>,
    /// The checked table of each application that is switched on, by its name.
    pub app_tables: ConfigTable,
    /// Variables that no step may inherit.
    pub private_variables: Vec<&'static str>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DaemonSettings {
    pub stop_grace: Duration,
    pub restart_delay: Duration,
    pub watchdog: Duration,
    pub heartbeat_url: Option<Url>,
    pub log_file: Option<PathBuf>,
    pub metrics: Option<SocketAddr>,
    pub keep_runs: u32,
    pub keep_output: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TelegramSettings {
    pub commands: bool,
    pub allowed_users: Vec<i64>,
    pub rotate_client: Duration,
}

impl Settings {
    /// The key of the pipelines, which `Project` reads.
    pub const PIPELINES_KEY: &str = key::pipeline.name;

    pub fn read(keys: &mut Keys, apps: &[AppConfig]) -> Result<Self, KeyError> {
        let dir = keys.dir().to_owned();
        let in_file = dir.join(keys.get(key::data_dir)?.0);
        let data_dir = data_dir_from_environment().unwrap_or(in_file);
        let in_data_dir = |file| Location::Sqlite(data_dir.join(file));
        let database = location(keys, key::database, "ETLD_DATABASE_URL")?.unwrap_or_else(|| in_data_dir("etl.db"));
        let ledger = location(keys, key::ledger, "ETLD_LEDGER_URL")?.unwrap_or_else(|| in_data_dir("ledger.db"));
        if !ledger.is_postgres() && ledger == database {
            let cause = "is the same file as `database`, where a long load would block it; name another";
            return Err(keys.error(key::ledger.name, cause));
        }
        let daemon = keys.get_table(key::daemon, |keys| DaemonSettings::read(keys, &data_dir))?.unwrap_or_default();
        let telegram = keys.get_table(key::telegram, TelegramSettings::read)?.unwrap_or_default();
        let channels = keys.named_tables(key::channel.name, ChannelSettings::read)?;
        let mut app_tables = ConfigTable::new();
        let mut private_variables = TOKEN_VARIABLES.to_vec();
        for app in apps {
            keys.table(app.table.name, app.check)?;
            if let Some(table) = keys.raw(app.table.name) {
                app_tables.insert(app.table.name.to_owned(), table.clone());
            }
            private_variables.extend(app.private_variables);
        }
        Ok(Self { dir, data_dir, database, ledger, daemon, telegram, channels, app_tables, private_variables })
    }

    /// What `send_to` may name.
    pub fn channel_names(&self) -> impl Iterator<Item = &str> + Clone {
        [DEFAULT_CHANNEL].into_iter().chain(self.channels.iter().map(|channel| channel.name.as_str()))
    }

    /// The defaults and the environment alone, for a project in `dir`.
    pub fn without_file(dir: &Path) -> Result<Self, ConfigError> {
        Self::read(&mut Keys::new(&ConfigTable::new(), dir), &[]).map_err(|error| ConfigError(error.to_string()))
    }

    /// The defaults, with each channel of the config that can be read, whatever else is wrong in it.
    /// This is how the news of a broken config gets out.
    pub fn with_usable_channels(path: &Path) -> Option<Self> {
        let (root, dir) = (file::read_despite_errors(path)?, file::folder_of(path));
        let tables = root.get(key::channel.name)?.as_object()?.iter();
        let channels = tables
            .filter_map(|(name, table)| ChannelSettings::read(name, &mut Keys::new(table.as_object()?, &dir)).ok());
        Some(Self { channels: channels.collect(), ..Self::without_file(&dir).ok()? })
    }

    /// The settings alone, so that the ledger can be read while a pipeline has a mistake in it.
    pub fn load(path: &Path, apps: &[AppConfig]) -> Result<Self, ConfigError> {
        ConfigFile::read(path)?.interpret(|keys| {
            keys.skip(Self::PIPELINES_KEY);
            Self::read(keys, apps)
        })
    }
}

impl DaemonSettings {
    /// How often the daemon shows that it is alive, to the supervisor and in the ledger.
    pub fn pulse(&self) -> Duration {
        (self.watchdog / 4).min(Duration::from_secs(30))
    }

    fn read(keys: &mut Keys, data_dir: &Path) -> Result<Self, KeyError> {
        let metrics = keys.get(daemon_key::metrics)?.map(|address| address.0.parse()).transpose();
        let metrics = metrics
            .map_err(|_| keys.error(daemon_key::metrics.name, "is not an address; write one like \"0.0.0.0:9464\""))?;
        let keep_runs = keys.get(daemon_key::keep_runs)?;
        if keep_runs == 0 {
            return Err(keys.error(daemon_key::keep_runs.name, "the latest run is always kept; use 1 or more"));
        }
        Ok(Self {
            stop_grace: keys.get(daemon_key::stop_grace)?.0,
            restart_delay: keys.get(daemon_key::restart_delay)?,
            watchdog: keys.get(daemon_key::watchdog)?.0,
            heartbeat_url: keys.get(daemon_key::heartbeat_url)?,
            log_file: keys.get(daemon_key::log_file)?.map(|path| data_dir.join(path.0)),
            metrics,
            keep_runs,
            keep_output: keys.get(daemon_key::keep_output)?,
        })
    }
}

impl TelegramSettings {
    fn read(keys: &mut Keys) -> Result<Self, KeyError> {
        Ok(Self {
            commands: keys.get(telegram_key::commands)?,
            allowed_users: keys.get(telegram_key::allowed_users)?.unwrap_or_default(),
            rotate_client: keys.get(telegram_key::rotate_client)?,
        })
    }
}

impl Default for DaemonSettings {
    fn default() -> Self {
        read_empty_table(|keys| Self::read(keys, Path::new("")))
    }
}

impl Default for TelegramSettings {
    fn default() -> Self {
        read_empty_table(Self::read)
    }
}

fn read_empty_table<T>(read: impl FnOnce(&mut Keys) -> Result<T, KeyError>) -> T {
    read(&mut Keys::new(&ConfigTable::new(), Path::new("")))
        .expect("every key of the table is optional or has a default")
}

fn data_dir_from_environment() -> Option<PathBuf> {
    std::path::absolute(variable("ETLD_DATA_DIR")?).ok()
}

/// A database's address, from the variable `overriding` if that is set, and else from `key`.
fn location(keys: &mut Keys, key: Key<Option<EnvAddress>>, overriding: &str) -> Result<Option<Location>, KeyError> {
    let name = key.name;
    let (url, origin) = if let Some(url) = variable(overriding) {
        // The key is not even read, as it may name a variable that is not set on this machine.
        keys.skip(name);
        (url, format!("comes from {overriding}, which "))
    } else if let Some(EnvAddress(url)) = keys.get(key)? {
        (url, String::new())
    } else {
        return Ok(None);
    };
    redact::register_url_passwords(&url);
    Location::parse(&url, keys.dir()).map(Some).map_err(|cause| keys.error(name, format!("{origin}{cause}")))
}
