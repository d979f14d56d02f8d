//! `etld.toml` and the environment: everything but the pipelines.

mod file;
mod keys;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use url::Url;

pub use file::{ConfigError, ConfigFile, MAX_BYTES, parse_value, read_text};
pub use keys::{ConfigTable, KeyError, Keys, as_text};

use crate::base::{Location, redact};

/// The variables that hold the bot's token, and the path of a file with it.
pub const TOKEN_VARIABLES: [&str; 2] = ["TELEGRAM_BOT_TOKEN", "TELEGRAM_BOT_TOKEN_FILE"];

/// What an application adds to the config: a top-level table, whose presence switches it on.
#[derive(Clone, Copy)]
pub struct AppConfig {
    pub table: &'static str,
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
    /// Runs kept in each pipeline's history.
    pub keep_runs: u32,
    /// Runs of each pipeline whose step output is kept.
    pub keep_output: u32,
}

impl Default for DaemonSettings {
    fn default() -> Self {
        Self {
            stop_grace: Duration::from_secs(8),
            restart_delay: Duration::from_secs(10),
            watchdog: Duration::from_secs(120),
            heartbeat_url: None,
            log_file: None,
            metrics: None,
            keep_runs: 1000,
            keep_output: 30,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TelegramSettings {
    pub commands: bool,
    pub allowed_users: Vec<i64>,
    pub rotate_client: Duration,
}

impl Default for TelegramSettings {
    fn default() -> Self {
        Self { commands: false, allowed_users: Vec::new(), rotate_client: Duration::from_secs(12 * 3600) }
    }
}

impl Settings {
    pub fn read(keys: &mut Keys, apps: &[AppConfig]) -> Result<Self, KeyError> {
        let in_file = keys.path("data_dir")?.unwrap_or_else(|| keys.dir().join("data"));
        let data_dir = data_dir_from_environment().unwrap_or(in_file);
        let in_data_dir = |file| Location::Sqlite(data_dir.join(file));
        let database = location(keys, "database", "ETLD_DATABASE_URL")?.unwrap_or_else(|| in_data_dir("etl.db"));
        let ledger = location(keys, "ledger", "ETLD_LEDGER_URL")?.unwrap_or_else(|| in_data_dir("ledger.db"));
        if matches!(ledger, Location::Sqlite(_)) && ledger == database {
            return Err(
                keys.error("ledger", "is the same file as `database`, where a long load would block it; name another")
            );
        }
        let daemon = keys.table("daemon", |keys| DaemonSettings::read(keys, &data_dir))?.unwrap_or_default();
        let telegram = keys.table("telegram", TelegramSettings::read)?.unwrap_or_default();
        let mut app_tables = ConfigTable::new();
        let mut private_variables = TOKEN_VARIABLES.to_vec();
        for app in apps {
            keys.table(app.table, app.check)?;
            app_tables.extend(keys.raw(app.table).map(|table| (app.table.to_owned(), table.clone())));
            private_variables.extend(app.private_variables);
        }
        let dir = keys.dir().to_owned();
        Ok(Self { dir, data_dir, database, ledger, daemon, telegram, app_tables, private_variables })
    }

    /// The defaults and the environment alone, for a project in `dir`.
    pub fn without_file(dir: &Path) -> Result<Self, ConfigError> {
        Self::read(&mut Keys::new(&ConfigTable::new(), dir), &[]).map_err(|error| ConfigError(error.to_string()))
    }

    /// The settings alone, so that the ledger can be read while a pipeline has a mistake in it.
    pub fn load(path: &Path, apps: &[AppConfig]) -> Result<Self, ConfigError> {
        ConfigFile::read(path)?.interpret(|keys| {
            keys.raw("pipeline");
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
        let default = Self::default();
        let second = Duration::from_secs(1);
        let metrics = keys.text("metrics")?.map(|address| address.parse());
        let keep_runs = keys.optional("keep_runs")?.unwrap_or(default.keep_runs);
        if keep_runs == 0 {
            return Err(keys.error("keep_runs", "the latest run is always kept; use 1 or more"));
        }
        Ok(Self {
            stop_grace: at_least(keys, "stop_grace", second)?.unwrap_or(default.stop_grace),
            restart_delay: keys.duration("restart_delay")?.unwrap_or(default.restart_delay),
            watchdog: at_least(keys, "watchdog", second)?.unwrap_or(default.watchdog),
            heartbeat_url: keys.url("heartbeat_url")?,
            log_file: keys.setting("log_file")?.map(|path| data_dir.join(path)),
            metrics: metrics
                .transpose()
                .map_err(|_| keys.error("metrics", "is not an address; write one like \"0.0.0.0:9464\""))?,
            keep_runs,
            keep_output: keys.optional("keep_output")?.unwrap_or(default.keep_output),
        })
    }
}

impl TelegramSettings {
    fn read(keys: &mut Keys) -> Result<Self, KeyError> {
        Ok(Self {
            commands: keys.optional("commands")?.unwrap_or(false),
            allowed_users: keys.list("allowed_users")?.unwrap_or_default(),
            rotate_client: keys.duration("rotate_client")?.unwrap_or(Self::default().rotate_client),
        })
    }
}

pub fn zone(keys: &mut Keys) -> Result<chrono_tz::Tz, KeyError> {
    let zone = keys.text("timezone")?.map_or(Ok(chrono_tz::UTC), |zone| crate::base::schedule::parse_zone(&zone));
    zone.map_err(|cause| keys.error("timezone", cause))
}

/// A duration that makes no sense below `shortest`.
pub fn at_least(keys: &mut Keys, key: &'static str, shortest: Duration) -> Result<Option<Duration>, KeyError> {
    match keys.duration(key)? {
        Some(length) if length < shortest => {
            Err(keys.error(key, format!("is too short; use {} or more", crate::base::text::duration(shortest))))
        }
        length => Ok(length),
    }
}

/// A variable's value. An empty one counts as unset, as that is what Compose passes for a blank line.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn data_dir_from_environment() -> Option<PathBuf> {
    std::path::absolute(variable("ETLD_DATA_DIR")?).ok()
}

/// The variable wins, and the key is then not read: it may name another that is not set here.
fn location(keys: &mut Keys, key: &'static str, name: &str) -> Result<Option<Location>, KeyError> {
    let (url, origin) = if let Some(url) = variable(name) {
        keys.raw(key);
        (url, format!("comes from {name}, which "))
    } else if let Some(url) = keys.setting(key)? {
        (url, String::new())
    } else {
        return Ok(None);
    };
    redact::register_url_passwords(&url);
    Location::parse(&url, keys.dir()).map(Some).map_err(|cause| keys.error(key, format!("{origin}{cause}")))
}
