//! etld runs ETL pipelines on a schedule, as a container's PID 1, and reports on Telegram.
#![allow(dead_code, unused_imports)]

mod clock;
mod config;
mod db;
mod faults;
mod http;
mod logging;
mod message;
mod process;
mod redact;
mod schedule;
mod step;
mod template;
mod words;

pub use async_trait::async_trait;
pub use config::{KeyError, Keys};
pub use db::{Database, DatabaseError, Value};
pub use step::{Context, Registry, Step, StepError};
pub use template::Template;
