//! etld runs ETL pipelines on a schedule, as a container's PID 1, and reports on Telegram.
//!
//! This library is for adding kinds of step in Rust: implement [`Step`], add it to the
//! [`Registry`], and call [`main`]. The result is a whole etld binary.
//! `examples/custom_step.rs` shows all of it.
#![warn(missing_docs)]

// Each folder uses only those above it. See docs/architecture.md.
mod base;
mod config;
mod data;
mod db;

mod formats;
mod sources;

mod load;
mod step;
mod steps;

mod ledger;
mod notify;

mod engine;
mod frontends;

mod apps;

use std::rc::Rc;

pub use async_trait::async_trait;
pub use base::StepError;
pub use base::template::Template;
pub use config::{KeyError, Keys};
pub use data::Value;
pub use db::{Database, DatabaseError};
pub use step::{Context, Registry, Step};

use self::base::{http, logging, os, redact};
use self::engine::worker;
use self::frontends::bot::BotFrontend;
use self::frontends::cli::{self, Plugins};
use self::frontends::metrics::MetricsFrontend;

impl Default for Registry {
    fn default() -> Self {
        let app_kinds = [apps::equities::BARS_KIND, apps::equities::IMPORT_KIND, apps::equities::PORTFOLIO_KIND];
        Self::new(steps::BUILT_IN.into_iter().chain(app_kinds), vec![apps::journal::CONFIG])
    }
}

/// Adds the frontends, and what the applications bring to them.
fn plugins(registry: Registry) -> Plugins {
    let bot = BotFrontend::new(vec![Rc::new(apps::journal::JournalHandler)]);
    let app_templates = apps::equities::templates().into_iter().chain([apps::journal::TEMPLATE]);
    Plugins {
        registry,
        frontends: vec![Rc::new(bot), Rc::new(MetricsFrontend)],
        templates: cli::BUILT_IN_TEMPLATES.into_iter().chain(app_templates).collect(),
    }
}

/// Runs etld with the kinds of step in `registry`.
///
/// Call it first thing in `main`: etld starts the same binary again for the daemon and for each
/// attempt, so whatever comes before it runs in all of them.
pub fn main(registry: Registry) -> std::process::ExitCode {
    os::name_service::keep_to_built_in_sources();
    redact::register_environment();
    let role = os::Role::current();
    if role == os::Role::Worker {
        return worker::main(&registry);
    }
    logging::init();
    logging::hook_panics(drop);
    if role != os::Role::Entry {
        logging::write_in_background();
    }
    if role == os::Role::Supervised {
        http::proxy::problems().iter().for_each(|problem| tracing::warn!("{problem}"));
    }
    let code =
        if role == os::Role::Messenger { cli::send_for_supervisor() } else { cli::main(role, plugins(registry)) };
    logging::flush();
    code
}
