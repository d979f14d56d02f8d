//! Where a database is, and how it is opened safely.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Executor};

use super::{Backend, DatabaseError, Result};
use crate::process::machine::Mount;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(String),
}

impl Location {
    /// Reads `sqlite:PATH`, with PATH relative to `dir`, or `postgres://…`.
    pub fn parse(url: &str, dir: &Path) -> std::result::Result<Self, String> {
        let url = url.trim();
        match url.split_once(':').map(|(scheme, rest)| (scheme.to_ascii_lowercase(), rest)) {
            Some((scheme, path)) if scheme == "sqlite" => match path.strip_prefix("//").unwrap_or(path) {
                "" | ":memory:" => Err("needs a file, as each step has its own connection; write sqlite:PATH".into()),
                path => Ok(Self::Sqlite(dir.join(path).components().collect())),
            },
            Some((scheme, _)) if scheme == "postgres" || scheme == "postgresql" => {
                match PgConnectOptions::from_str(url) {
                    Ok(_) => Ok(Self::Postgres(url.to_owned())),
                    Err(error) => Err(format!(
                        "is not a valid URL ({error}); write postgres://USER:PASSWORD@HOST/DATABASE, with the password percent-encoded"
                    )),
                }
            }
            _ => Err("is not a database URL; write sqlite:PATH or postgres://USER:PASSWORD@HOST/DATABASE".into()),
        }
    }

    /// The URL, password included.
    pub fn url(&self) -> String {
        match self {
            Self::Sqlite(path) => format!("sqlite:{}", path.display()),
            Self::Postgres(url) => url.clone(),
        }
    }

    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::Sqlite(path) => Some(path),
            Self::Postgres(_) => None,
        }
    }

    pub(super) async fn connect(&self, patience: Duration, writes: bool) -> Result<Backend> {
        let connected = match self {
            Self::Sqlite(path) if writes => connect_sqlite(path, patience).await,
            Self::Sqlite(path) => {
                let options = SqliteConnectOptions::new().filename(path).read_only(true).busy_timeout(patience);
                options.disable_statement_logging().connect().await.map(Backend::Sqlite).map_err(Into::into)
            }
            Self::Postgres(url) => tokio::time::timeout(CONNECT_TIMEOUT, connect_postgres(url, patience))
                .await
                .unwrap_or_else(|_| Err(DatabaseError::transient("no answer in time"))),
        };
        connected.map_err(|error| error.during(format_args!("cannot open {self}")))
    }
}

async fn connect_sqlite(path: &Path, patience: Duration) -> Result<Backend> {
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder).map_err(|error| DatabaseError::permanent(error.to_string()))?;
    }
    let options = SqliteConnectOptions::new().filename(path).create_if_missing(true).busy_timeout(patience);
    let mut connection = options.synchronous(SqliteSynchronous::Full).disable_statement_logging().connect().await?;
    // WAL relies on shared memory, which a shared mount does not keep coherent.
    let journal = match Mount::of(path) {
        Some(mount) if mount.is_shared() => "PRAGMA journal_mode = DELETE; PRAGMA synchronous = EXTRA",
        _ => "PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 8000000",
    };
    // A change of mode does not wait for a lock, as when two processes meet on a new file.
    let deadline = tokio::time::Instant::now() + patience;
    loop {
        match connection.execute(journal).await.map_err(DatabaseError::from) {
            Ok(_) => return Ok(Backend::Sqlite(connection)),
            Err(error) if !error.is_transient() || tokio::time::Instant::now() > deadline => return Err(error),
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

async fn connect_postgres(url: &str, patience: Duration) -> Result<Backend> {
    let options = PgConnectOptions::from_str(url)?.application_name("etld").disable_statement_logging();
    let mut connection = options.connect().await?;
    // The second setting ends the query of a step that was killed. It exists from PostgreSQL 14 on.
    let settings = format!(
        "SET lock_timeout = {}; SELECT set_config('client_connection_check_interval', '1000', false) \
         WHERE current_setting('client_connection_check_interval', true) IS NOT NULL",
        patience.as_millis().min(i32::MAX as u128)
    );
    connection.execute(sqlx::raw_sql(sqlx::AssertSqlSafe(settings))).await?;
    Ok(Backend::Postgres(connection))
}

/// Names the database without its credentials.
impl std::fmt::Display for Location {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self::Postgres(url) = self else { return formatter.write_str(&self.url()) };
        let options = PgConnectOptions::from_str(url).map_err(|_| std::fmt::Error)?;
        let database = options.get_database().unwrap_or(options.get_username());
        write!(formatter, "postgres://{}:{}/{database}", options.get_host(), options.get_port())
    }
}

impl std::fmt::Debug for Location {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, formatter)
    }
}
