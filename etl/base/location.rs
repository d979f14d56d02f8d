//! Where a database is.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sqlx::ConnectOptions;
use sqlx::mysql::MySqlConnectOptions;
use sqlx::postgres::PgConnectOptions;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(String),
}

impl Location {
    /// Reads `sqlite:PATH`, with PATH relative to `dir`, or `postgres://…`.
    pub fn parse(url: &str, dir: &Path) -> Result<Self, String> {
        let url = url.trim();
        match url.split_once(':').map(|(scheme, rest)| (scheme.to_ascii_lowercase(), rest)) {
            Some((scheme, path)) if scheme == "sqlite" => match path.strip_prefix("//").unwrap_or(path) {
                "" | ":memory:" => Err("needs a file, as each step has its own connection; write sqlite:PATH".into()),
                path => Ok(Self::Sqlite(dir.join(path).components().collect())),
            },
            Some((scheme, _)) if scheme == "postgres" || scheme == "postgresql" => match postgres_options(url) {
                Ok(_) => Ok(Self::Postgres(url.to_owned())),
                Err(error) => Err(format!(
                    "is not a valid URL ({error}); write postgres://USER:PASSWORD@HOST/DATABASE, with the password percent-encoded"
                )),
            },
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

    pub fn is_postgres(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    /// The path of a SQLite database.
    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::Sqlite(path) => Some(path),
            Self::Postgres(_) => None,
        }
    }
}

/// Reads a PostgreSQL URL, with the `PG…` variables and the password file for what it leaves out.
pub fn postgres_options(url: &str) -> Result<PgConnectOptions, sqlx::Error> {
    let mut url = url::Url::parse(url).map_err(sqlx::Error::config)?;
    // etld follows this one itself. sqlx would warn that it is ignored.
    let pairs: Vec<_> = url.query_pairs().into_owned().filter(|(name, _)| name != "channel_binding").collect();
    url.query_pairs_mut().clear().extend_pairs(pairs);
    PgConnectOptions::from_url(&url)
}

/// Names the database without its credentials.
impl std::fmt::Display for Location {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self::Postgres(url) = self else { return formatter.write_str(&self.url()) };
        let options = postgres_options(url).map_err(|_| std::fmt::Error)?;
        let database = options.get_database().unwrap_or(options.get_username());
        write!(formatter, "postgres://{}:{}/{database}", options.get_host(), options.get_port())
    }
}

impl std::fmt::Debug for Location {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, formatter)
    }
}

/// Where a database is that etld only reads.
#[derive(Clone, PartialEq)]
pub enum SourceLocation {
    Database(Location),
    /// MySQL or MariaDB.
    Mysql(String),
}

impl SourceLocation {
    pub const SCHEMES: [&str; 5] = ["sqlite", "postgres", "postgresql", "mysql", "mariadb"];

    /// As [`Location::parse`], and also `mysql://…` or `mariadb://…`.
    pub fn parse(url: &str, dir: &Path) -> Result<Self, String> {
        let url = url.trim();
        match url.split_once(':').map(|(scheme, _)| scheme.to_ascii_lowercase()).as_deref() {
            // Part of the password would be taken for the host, and shown.
            Some("mysql" | "mariadb" | "postgres" | "postgresql") if has_host_after_its_host(url) => {
                Err("has an @ after its host; percent-encode the password, as in %40 for @ and %2F for /".into())
            }
            Some("mysql" | "mariadb") => mysql_options(url).map(|_| Self::Mysql(url.to_owned())).map_err(|error| {
                format!(
                    "is not a valid URL ({error}); write mysql://USER:PASSWORD@HOST/DATABASE, with the password percent-encoded"
                )
            }),
            Some(scheme) if Self::SCHEMES.contains(&scheme) => Location::parse(url, dir).map(Self::Database),
            _ => Err("is not a database URL; write postgres://…, mysql://… or sqlite:PATH".into()),
        }
    }
}

fn has_host_after_its_host(url: &str) -> bool {
    let looks_like_host = |part: &str| part.split_once('@').is_some_and(|(_, rest)| rest.contains('/'));
    url::Url::parse(url)
        .is_ok_and(|url| looks_like_host(url.path()) || url.fragment().is_some_and(|rest| rest.contains('@')))
}

pub fn mysql_options(url: &str) -> Result<MySqlConnectOptions, sqlx::Error> {
    MySqlConnectOptions::from_url(&url::Url::parse(url).map_err(sqlx::Error::config)?)
}

/// Names the database without its credentials.
impl std::fmt::Display for SourceLocation {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let options = match self {
            Self::Database(location) => return location.fmt(formatter),
            Self::Mysql(url) => mysql_options(url).map_err(|_| std::fmt::Error)?,
        };
        let database = options.get_database().unwrap_or_default();
        write!(formatter, "mysql://{}:{}/{database}", options.get_host(), options.get_port())
    }
}
