//! What a URL and the `PG…` variables ask of a connection, under libpq's names.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

use crate::base::location;
use crate::db::{DatabaseError, Result};

/// The value of `sslrootcert` that stands for the machine's own roots.
pub const SYSTEM_ROOTS: &str = "system";

pub struct ConnectParameters {
    /// The host, port, user and database, as sqlx has read them.
    pub options: PgConnectOptions,
    /// From the URL, `PGPASSWORD` or the password file; else empty.
    pub password: String,
    /// Where to connect in place of the host, which then only names the server.
    pub hostaddr: Option<String>,
    pub sslmode: PgSslMode,
    pub sslrootcert: Option<String>,
    pub sslcert: Option<String>,
    pub sslkey: Option<String>,
    pub channel_binding: BindingMode,
}

#[derive(Clone, Copy, PartialEq)]
pub enum BindingMode {
    Disable,
    Prefer,
    Require,
}

impl ConnectParameters {
    pub fn read(url: &str) -> Result<Self> {
        let options = location::postgres_options(url)?;
        let url = Url::parse(url).map_err(|error| DatabaseError::permanent(error.to_string()))?;
        // The names after the first are sqlx's own spellings.
        let setting = |names: &[&str], variable: &str| {
            let in_url = url.query_pairs().filter(|(name, _)| names.contains(&name.as_ref())).last();
            in_url
                .map(|(_, value)| value.into_owned())
                .or_else(|| environment(variable))
                .filter(|value| !value.is_empty())
        };
        let sslrootcert = setting(&["sslrootcert", "ssl-root-cert", "ssl-ca"], "PGSSLROOTCERT");
        Ok(Self {
            password: password_in(&options),
            hostaddr: setting(&["hostaddr"], "PGHOSTADDR"),
            sslmode: ssl_mode(setting(&["sslmode", "ssl-mode"], "PGSSLMODE").as_deref(), sslrootcert.as_deref())?,
            sslrootcert,
            sslcert: setting(&["sslcert", "ssl-cert"], "PGSSLCERT"),
            sslkey: setting(&["sslkey", "ssl-key"], "PGSSLKEY"),
            channel_binding: binding_mode(setting(&["channel_binding"], "PGCHANNELBINDING").as_deref())?,
            options,
        })
    }

    /// Without the brackets of an IPv6 address.
    pub fn host(&self) -> &str {
        let host = self.options.get_host();
        // With `hostaddr` alone, sqlx's default host may be the folder of a socket.
        self.hostaddr.as_deref().filter(|_| host.starts_with('/')).unwrap_or(host).trim_matches(['[', ']'])
    }

    /// The server's Unix socket, if the host is a folder.
    pub fn socket_path(&self) -> Option<PathBuf> {
        let host_folder = self.host().starts_with('/').then(|| PathBuf::from(self.host()));
        let folder = self.options.get_socket().cloned().or(host_folder)?;
        Some(folder.join(format!(".s.PGSQL.{}", self.options.get_port())))
    }

    /// The settings of the start-up packet. Any that is left out is the role's, the database's or the server's.
    pub fn startup_settings(&self) -> Vec<(&'static str, String)> {
        let unless_default = |variable| environment(variable).filter(|value| !value.eq_ignore_ascii_case("default"));
        let settings = [
            ("user", Some(self.options.get_username().to_owned())),
            ("database", self.options.get_database().map(String::from)),
            ("options", self.options.get_options().map(String::from)),
            ("client_encoding", Some("UTF8".to_owned())),
            ("TimeZone", unless_default("PGTZ")),
            ("DateStyle", unless_default("PGDATESTYLE")),
        ];
        settings
            .into_iter()
            .filter_map(|(name, value)| Some((name, value.filter(|value| !value.is_empty())?)))
            .collect()
    }
}

fn environment(variable: &str) -> Option<String> {
    std::env::var(variable).ok()
}

/// sqlx shows a password only inside a URL, and panics if the user or host does not fit in one.
fn password_in(options: &PgConnectOptions) -> String {
    let url = options.clone().username("user").host("host").to_url_lossy();
    percent_decode_str(url.password().unwrap_or_default()).decode_utf8_lossy().into_owned()
}

fn ssl_mode(written: Option<&str>, sslrootcert: Option<&str>) -> Result<PgSslMode> {
    let mode = written.map(str::parse).transpose()?;
    match mode {
        _ if sslrootcert != Some(SYSTEM_ROOTS) => Ok(mode.unwrap_or(PgSslMode::Prefer)),
        None | Some(PgSslMode::VerifyFull) => Ok(PgSslMode::VerifyFull),
        // Anyone can get a certificate from a public root, so it proves nothing unless the name is checked.
        Some(_) => Err(DatabaseError::permanent("sslrootcert=system cannot be used with a weak sslmode")
            .with_remedy("set sslmode=verify-full")),
    }
}

fn binding_mode(written: Option<&str>) -> Result<BindingMode> {
    match written {
        Some("disable") => Ok(BindingMode::Disable),
        Some("prefer") | None => Ok(BindingMode::Prefer),
        Some("require") => Ok(BindingMode::Require),
        Some(other) => Err(DatabaseError::permanent(format!("channel_binding cannot be {other:?}"))
            .with_remedy("write disable, prefer or require")),
    }
}
