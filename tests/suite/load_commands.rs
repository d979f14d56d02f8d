//! `etld tables`, `etld query` and `etld reset`, and that looking at a database changes nothing about it.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::load::{inbox, load_step, loads, rows, runs_clean};
use crate::load_sources::{api, project};
use crate::support::config::{daily, sql};
use crate::support::database::Database;
use crate::support::{Backend, Sandbox, assert_contains, assert_lacks};

on_both_databases! {
    fn tables_shows_rows_size_last_load_and_cursor(backend) {
        let server = api(|_| json!([{"id": 1}, {"id": 41}]));
        let sandbox = project(backend, &server.url(), "key = 'id'\ncursor = { column = 'id', start = 0 }");
        sandbox.etld(&["tables"]).expect_code(0).expect_stdout("no tables yet");
        sandbox.set_clock("2030-01-07T08:00:00Z");
        runs_clean(&sandbox);
        sandbox.query("CREATE TABLE \"Mine\" (n INTEGER)");
        let shown = sandbox.etld(&["tables"]).expect_code(0).stdout;
        let line = shown.lines().find(|line| line.starts_with("t ")).unwrap();
        for part in [" 2 ", "kB", "2030-01-07 08:0", "daily/load", "41"] {
            assert_contains(line, part);
        }
        assert_lacks(&shown, "_etld");
        let listed: Value = sandbox.etld(&["tables", "--json"]).json();
        assert_eq!((&listed[0]["name"], &listed[0]["rows"]), (&json!("Mine"), &json!(0)));
        assert_eq!(listed[1]["loads"][0]["cursor"], "41");
    }

    fn query_prints_rows_and_cannot_write(backend) {
        let sandbox = inbox(backend, "");
        loads(&sandbox, "a", "item,n,x\n\"a\nb\",9007199254740993,1.5\nfig,,\n");
        let shown = sandbox.etld(&["query", "SELECT item, n FROM t ORDER BY item"]).expect_code(0).stdout;
        assert_eq!(shown, "item                 n\na\\nb  9007199254740993\nfig               NULL\n(2 rows)\n");
        let rows: Value = sandbox.etld(&["query", "--json", "SELECT * FROM t ORDER BY item"]).json();
        assert_eq!(rows, json!([{"item": "a\nb", "n": 9_007_199_254_740_993u64, "x": 1.5}, {"item": "fig", "n": null, "x": null}]));
        assert_eq!(sandbox.etld(&["query", "--json", "SELECT * FROM t WHERE n = 0"]).json::<Value>(), json!([]));
        sandbox.etld(&["query", "DELETE FROM t"]).expect_code(1).expect_stderr("only reads");
        sandbox.etld(&["query", "COMMIT; DELETE FROM t"]).expect_code(2);
        sandbox.etld(&["query", "SELECT \"itme\" FROM t"]).expect_code(1);
        assert_eq!(sandbox.query("SELECT count(*) FROM t"), ["2"]);
    }

    fn a_sql_error_names_its_own_line(backend) {
        for mistake in ["WHERE nope = 1", "JOIN missing ON true", "WHERE n = = 1"] {
            let sandbox = Sandbox::on(backend, &daily(&crate::support::config::step("a", "sql", "file = 'a.sql'")));
            sandbox.write("a.sql", format!("CREATE TABLE t (n INTEGER);\nCREATE TABLE u AS\nSELECT n, 'é', :slot\nFROM t\n{mistake};"));
            assert_contains(sandbox.run().steps[0].message(), "a.sql:5: ");
        }
    }
}

#[test]
fn sql_that_would_do_nothing_is_refused_with_what_was_meant() {
    for (kind, text, cause) in [
        ("sql", "SELECT count(*) FROM t WHERE n IN (1, 2)", "kind = \"report\""),
        ("sql", "WITH few AS (SELECT 1) SELECT * FROM few", "kind = \"check\""),
        ("check", "SELECT * FROM t WHERE day < ?", "? has no value; name a run's value like :run_date"),
    ] {
        Sandbox::new(&daily(&sql("a", kind, text))).etld(&["validate"]).expect_code(2).expect_stderr(cause);
    }
    for (kind, text, cause) in
        [("sql", "SELECT typeof(1)", "only selects rows"), ("check", "SELECT 1 WHERE 1 = @day", "@day has no value")]
    {
        assert_contains(Sandbox::new(&daily(&sql("a", kind, text))).run().steps[0].message(), cause);
    }
    for text in ["SELECT refresh_totals()", "SELECT * INTO copy FROM t WHERE doc ? 'a'"] {
        Sandbox::new(&daily(&sql("a", "sql", text))).etld(&["validate"]).expect_code(0);
    }
}

#[test]
fn reset_also_serves_the_command_and_says_what_it_cannot_find() {
    let sandbox = Sandbox::new(&daily(
        &(load_step("a", "a.csv", "") + &load_step("b", "b.csv", "") + &sql("c", "sql", "DELETE FROM t")),
    ));
    sandbox.write("x.csv", "id,n\n1,1\n2,2\n");
    let load = ["load", "x.csv", "--into", "t", "--key", "id"];
    sandbox.etld(&load).expect_code(0);
    sandbox.query("UPDATE t SET n = 9 WHERE id = 1");
    sandbox.etld(&load).expect_stdout("nothing new");
    sandbox.etld(&["reset", "--table", "T"]).expect_code(0);
    sandbox.etld(&load).expect_stdout("1 changed");
    sandbox.etld(&["reset"]).expect_code(2).expect_stderr("--step: a, b");
    sandbox.etld(&["reset", "daily", "--step", "c"]).expect_code(2).expect_stderr("not a `load` step");
    sandbox.etld(&["reset", "--table", "other"]).expect_code(1).expect_stderr("has loaded nothing");
}

#[test]
fn a_dry_run_leaves_a_sqlite_file_as_it_was() {
    let sandbox = Sandbox::new("");
    Database::Sqlite(sandbox.path("mine.db")).query("CREATE TABLE t (id INTEGER)");
    sandbox.write("a.csv", "id,n\n1,1\n");
    let before = fs::read(sandbox.path("mine.db")).unwrap();
    sandbox.etld(&["load", "a.csv", "--into", "t", "--database", "mine.db", "--dry-run"]).expect_stdout("1 new");
    assert!(fs::read(sandbox.path("mine.db")).unwrap() == before);
}

#[test]
#[ignore = "needs root"]
fn a_closed_wal_database_is_read_from_a_read_only_mount() {
    let sandbox = project(Backend::Sqlite, "sqlite:shop/shop.db", "query = 'SELECT * FROM src'");
    Database::Sqlite(sandbox.path("shop/shop.db"))
        .query("PRAGMA journal_mode = WAL; CREATE TABLE src (id, n); INSERT INTO src VALUES (1, 2)");
    let mounted = ["unshare", "--mount", "sh", "-c", "mount --bind -o ro shop shop && exec \"$@\"", "sh"];
    let mut command: Command = sandbox.command(&mounted, &["run"]);
    sandbox.spawn(&mut command).wait().expect_code(0);
    assert_eq!(rows(&sandbox), ["1|2"]);
}
