//! No table of a user's is the ledger's, even for a role named `etld`, as in the shipped Compose file.

use std::fs;

use super::servers::Postgres;
use super::{printed, project};
use crate::support::database::postgres_rows;
use crate::support::sandbox::repository;
use crate::support::{Sandbox, assert_contains, assert_lacks};

const NAMES_OF_THE_LEDGER: [&str; 4] = ["notes", "runs", "outbox", "migrations"];
const RUNS_IN_THE_DUMP: usize = 24;

/// A server with a database `etld` and a role of that name, which may create schemas in it.
fn server() -> Postgres {
    let server = Postgres::start("");
    server.admin("CREATE ROLE etld LOGIN");
    server.admin("CREATE DATABASE etld OWNER etld");
    server
}

fn query(server: &Postgres, sql: &str) -> Vec<String> {
    server.query("etld", "etld", sql)
}

fn restore_format_1(server: &Postgres) {
    query(server, &fs::read_to_string(repository().join("tests/fixtures/format-1/postgres/dump.sql")).unwrap());
}

/// A project that replaces tables with the names of the ledger's, in the database that also holds the ledger.
fn clashing_project(server: &Postgres) -> Sandbox {
    let replace = |table| format!("DROP TABLE IF EXISTS {table}; CREATE TABLE {table} AS SELECT 'mine' AS owner;");
    let url = server.url("etld", "etld");
    project(&url, &NAMES_OF_THE_LEDGER.map(replace).concat()).with_env("ETLD_LEDGER_URL", &url)
}

fn run_count(server: &Postgres) -> usize {
    query(server, "SELECT id FROM _etld_ledger.runs").len()
}

#[test]
#[ignore = "needs PostgreSQL's server programs"]
fn a_new_ledger_is_out_of_the_way() {
    let server = server();
    let sandbox = clashing_project(&server);
    assert_eq!([sandbox.run().status, sandbox.run().status], ["ok", "ok"]);
    assert_eq!(sandbox.history().len(), 2);
    for table in NAMES_OF_THE_LEDGER {
        assert_eq!(query(&server, &format!("SELECT * FROM public.{table}")), ["mine"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL's server programs"]
fn an_old_ledger_moves_out_and_the_users_tables_stay() {
    let server = server();
    restore_format_1(&server);
    query(&server, "CREATE TABLE sales AS SELECT 7 AS amount; CREATE VIEW totals AS SELECT sum(amount) FROM sales");
    let sandbox = clashing_project(&server);
    let mut processes: Vec<_> = (0..3).map(|_| sandbox.start(&["history"])).collect();
    let logs: String = processes.iter_mut().map(|process| process.wait().expect_code(0).stderr).collect();
    assert_eq!(logs.matches("migrated the ledger").count(), 1, "{logs}");
    assert_lacks(&logs, "starts empty");
    assert_eq!(run_count(&server), RUNS_IN_THE_DUMP);
    assert_eq!(query(&server, "SELECT * FROM sales, etld.totals"), ["7|7"]);
    // The ledger's table of this name had hidden the journal's.
    assert_eq!(query(&server, "SELECT 'notes'::regclass = 'public.notes'::regclass"), ["t"]);

    // What release 0.1.0 does when it connects and finds no `migrations`, down to the statement that must fail.
    let old_start = "SET search_path = etld; BEGIN; CREATE TABLE runs (id BIGINT, pipeline TEXT, definition TEXT); \
                     CREATE INDEX runs_with_output ON runs (pipeline, id) WHERE definition IS NOT NULL; COMMIT";
    let refusal = postgres_rows(&server.url("etld", "etld"), old_start).unwrap_err();
    assert_contains(&refusal.to_string(), "\"runs_with_output\" already exists");

    assert_eq!(sandbox.run().status, "ok");
    assert_eq!(run_count(&server), RUNS_IN_THE_DUMP + 1);
    for table in NAMES_OF_THE_LEDGER {
        assert_eq!(query(&server, &format!("SELECT * FROM etld.{table}")), ["mine"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL's server programs"]
fn a_table_that_replaced_one_of_the_old_ledger_stays_the_users() {
    let server = server();
    for (table, runs_kept) in [("notes", RUNS_IN_THE_DUMP), ("migrations", RUNS_IN_THE_DUMP), ("runs", 0)] {
        query(&server, "DROP SCHEMA IF EXISTS etld, _etld_ledger, public CASCADE; CREATE SCHEMA public");
        restore_format_1(&server);
        query(&server, &format!("DROP TABLE {table} CASCADE; CREATE TABLE {table} AS SELECT 'mine' AS owner"));
        let url = server.url("etld", "etld");
        let sandbox = project(&url, "CREATE TABLE IF NOT EXISTS made (n int)").with_env("ETLD_LEDGER_URL", &url);
        sandbox.etld(&["history"]).expect_code(0).expect_stderr(&format!("table {table} starts empty"));
        assert_eq!(sandbox.run().status, "ok");
        assert_eq!(run_count(&server), runs_kept + 1);
        assert_eq!(query(&server, &format!("SELECT * FROM {table}")), ["mine"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL's server programs"]
fn a_role_that_may_not_create_the_schema_is_given_the_sql_to_run() {
    let server = server();
    restore_format_1(&server);
    server.admin("ALTER DATABASE etld OWNER TO postgres");
    let sandbox = project("sqlite:data.db", "CREATE TABLE IF NOT EXISTS made (n int)")
        .with_env("ETLD_LEDGER_URL", server.url("etld", "etld"));
    let remedy = "CREATE SCHEMA _etld_ledger AUTHORIZATION etld";
    sandbox.etld(&["history"]).expect_code(1).expect_stderr(remedy);
    assert_contains(&printed(&sandbox.etld(&["doctor"])), remedy);
    assert_eq!(query(&server, "SELECT id FROM etld.runs").len(), RUNS_IN_THE_DUMP);

    server.query("postgres", "etld", remedy);
    sandbox.etld(&["history"]).expect_code(0);
    assert_eq!(run_count(&server), RUNS_IN_THE_DUMP);
    // The ledger's schema is all that the role needs.
    server.query("postgres", "etld", "DROP SCHEMA etld CASCADE");
    assert_contains(&printed(&sandbox.etld(&["doctor"])), "/etld kept a write");
}
