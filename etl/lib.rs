//! etld runs ETL pipelines on a schedule, as a container's PID 1, and reports on Telegram.
//!
//! This library is for adding kinds of step in Rust: implement [`Step`], add it to the
//! [`Registry`], and call [`main`]. The result is a whole etld binary.
//! `examples/custom_step.rs` shows all of it.
#![warn(missing_docs)]

// Each group uses only those above it. See docs/architecture.md.
mod clock;
mod faults;
mod message;
mod redact;
mod schedule;
mod template;
mod words;

mod config;
mod db;
mod http;
mod logging;
mod process;

mod heartbeat;
mod signals;
mod step;
mod telegram;

mod chart;
mod load;
mod sheet;

mod ledger;
mod market;
mod pipeline;

mod journal;
mod kinds;
mod outbox;
mod summary;
mod worker;

mod runner;

mod ops;

mod bot;

mod daemon;
mod supervisor;

mod cli;

pub use async_trait::async_trait;
pub use config::{KeyError, Keys};
pub use db::{Database, DatabaseError, Value};
pub use step::{Context, Registry, Step, StepError};
pub use template::Template;

/// Runs etld with the kinds of step in `registry`.
///
/// Call it first thing in `main`: etld starts the same binary again for the daemon and for each
/// attempt, so whatever comes before it runs in all of them.
pub fn main(registry: Registry) -> std::process::ExitCode {
    redact::register_environment();
    let role = process::Role::current();
    if role == process::Role::Worker {
        return worker::main(&registry);
    }
    logging::init();
    logging::hook_panics(drop);
    if role == process::Role::Messenger { cli::send_for_supervisor() } else { cli::main(role, registry) }
}
