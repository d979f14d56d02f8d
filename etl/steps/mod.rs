//! The built-in kinds of step. They use the same trait and registry as a user's own.

mod check;
mod command;
pub mod load;
mod report;
mod sql;

use crate::step::Registry;

/// For the kinds that a repeat cannot harm: they only read, or their receipt stops a second write.
const SAFE_RETRIES: u32 = 3;

/// Adds the built-in kinds.
pub fn register(registry: Registry) -> Registry {
    registry
        .with("command", command::build)
        .with("sql", sql::build)
        .with("load", load::build)
        .with("check", check::build)
        .with("report", report::build)
}
