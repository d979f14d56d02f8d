//! Tests the real binary as a user sees it. Each module holds the claims about one subject.
//!
//! `cargo test` needs only Rust and a C compiler. `cargo test -- --ignored` runs what needs
//! PostgreSQL (`ETLD_TEST_POSTGRES_URL`), Docker or root.

#[macro_use]
pub mod support;

mod architecture;
mod background_jobs;
mod channels;
mod chat;
mod commands;
mod config;
mod crashes;
mod crontab;
mod custom_steps;
mod delivery;
mod demo;
mod docker;
mod docs;
mod equities;
mod export;
mod gates;
mod habits;
mod heartbeats;
mod init;
mod journal;
mod load;
mod load_changes;
mod load_commands;
mod load_cursors;
mod load_formats;
mod load_layouts;
mod load_memory;
mod load_paging;
mod load_reading;
mod load_sources;
mod load_spellings;
mod load_tables;
mod load_types;
mod load_upserts;
mod lost_data;
mod metrics;
mod operating;
mod pid1;
mod postgres;
mod proxies;
mod recovery;
mod replicas;
mod reports;
mod runs;
mod schedule;
mod schema;
mod secrets;
mod simulator;
mod sql;
mod staying_up;
mod stopping;
mod supervision;
mod sync;
mod telegram;
mod upgrade;
mod zones;
