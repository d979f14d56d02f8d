//! Tests the real binary as a user sees it. Each module holds the claims about one subject.
//!
//! `cargo test` needs only Rust and a C compiler. `cargo test -- --ignored` runs what needs
//! PostgreSQL (`ETLD_TEST_POSTGRES_URL`), Docker or root.

#[macro_use]
pub mod support;

mod architecture;
mod chat;
mod commands;
mod config;
mod crashes;
mod crontab;
mod custom_steps;
mod demo;
mod docker;
mod docs;
mod equities;
mod init;
mod journal;
mod load;
mod load_formats;
mod load_reading;
mod load_sources;
mod load_tables;
mod lost_data;
mod metrics;
mod operating;
mod pid1;
mod recovery;
mod replicas;
mod reports;
mod runs;
mod schedule;
mod schema;
mod sql;
mod staying_up;
mod stopping;
mod supervision;
mod telegram;
mod upgrade;
