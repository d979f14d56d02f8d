//! etld works with PostgreSQL as people have set it up, and a URL means what it means to psql.

mod ledger_schema;
mod pgbouncer;
mod servers;
mod settings;
mod tls;

use std::process::Command;

use crate::support::Sandbox;
use crate::support::config::{daily, sql};
use crate::support::process::Output;

/// A project whose data is at `url`, and whose one step runs `statement` once.
fn project(url: &str, statement: &str) -> Sandbox {
    let config = daily(&(sql("work", "sql", statement) + "retries = 0"));
    Sandbox::new(&config).without_telegram().with_env("ETLD_DATABASE_URL", url)
}

/// All that the process printed.
fn printed(output: &Output) -> String {
    format!("{}{}", output.stdout, output.stderr)
}

/// The rows that psql prints, or its error. It has no variables but `PATH` and `variables`.
fn psql(url: &str, variables: &[(&str, &str)], query: &str) -> Result<String, String> {
    let mut command = Command::new(servers::program("psql"));
    command.env_clear().env("PATH", std::env::var("PATH").unwrap()).envs(variables.iter().copied());
    let output = command.args(["-XAtqw", "-c", query, url]).output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}
