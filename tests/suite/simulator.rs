//! Loads sources that change over many days, and compares each table with a model after every run.
//!
//! A history is one seed: a [`setup`], and five to ten days of a changing [`source`], which etld is offered as
//! [`files`], an [`api`] or a [`query`]. The [`model`] says what the manual promises for each run, and the [`driver`]
//! holds the real binary to it. Any other table, failure or warning fails the test. [`mirror`] does the same for `sync`.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `ETLD_TEST_HISTORIES` | How many histories to run, half into each database |
//! | `ETLD_TEST_SEED` | Runs that history alone, and prints each day |
//! | `ETLD_TEST_BINARY` | The `etld` to test, such as a release build |
//! | `ETLD_TEST_POSTGRES_URL` | Without it, every query reads from SQLite |

mod api;
mod driver;
mod files;
mod mirror;
mod model;
mod query;
mod setup;
mod source;
mod store;
mod totals;

use std::sync::Mutex;
use std::thread;

use self::totals::Totals;
use crate::support::Backend;

/// The default number of histories, which is enough for every set-up and event to occur.
const QUICK_SET: u64 = 200;

/// Histories share a project, and so a process for each day.
const HISTORIES_PER_PROJECT: usize = 50;

const PROJECTS_AT_ONCE: usize = 2;

fn number_in(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} should be a number")))
}

fn simulate(backend: Backend, seeds: &[u64]) -> Totals {
    let projects = Mutex::new(seeds.chunks(HISTORIES_PER_PROJECT));
    let next_project = || projects.lock().unwrap().next();
    let totals = Mutex::new(Totals::default());
    thread::scope(|scope| {
        for _ in 0..PROJECTS_AT_ONCE {
            scope.spawn(|| {
                while let Some(seeds) = next_project() {
                    driver::run_histories(backend, seeds, &totals);
                }
            });
        }
    });
    totals.into_inner().unwrap()
}

on_both_databases! {
    fn after_every_run_the_table_equals_the_model(backend) {
        let count = number_in("ETLD_TEST_HISTORIES").unwrap_or(QUICK_SET);
        let seeds: Vec<u64> = match number_in("ETLD_TEST_SEED") {
            Some(seed) => vec![seed],
            // Even seeds go into SQLite, and odd ones into PostgreSQL.
            None => (u64::from(backend == Backend::Postgres)..count).step_by(2).collect(),
        };

        let totals = simulate(backend, &seeds);

        println!("{backend:?}: {totals}");
        totals.assert_no_disagreement();
        if seeds.len() as u64 >= QUICK_SET / 2 {
            totals.assert_most_runs_changed_rows();
            totals.assert_everything_occurred();
        }
    }
}
