//! A cursor never stands between a row and its table, without a word.

use serde_json::json;

use crate::load::{ends, load_step, rows, runs_clean, runs_with_warning};
use crate::load_sources::{api, changing, project};
use crate::support::config::daily;
use crate::support::{Backend, Sandbox, assert_contains};

/// A database with the table `src`, and a project that follows its column `at` with `comparison`.
fn following(backend: Backend, kind: &str, start: &str, comparison: &str, key: &str) -> (Sandbox, Sandbox) {
    let source = Sandbox::on(backend, "");
    source.query(&format!("CREATE TABLE src (id INTEGER, at {kind})"));
    let keys =
        format!("query = 'SELECT * FROM src WHERE {comparison}'\ncursor = {{ column = 'at', start = {start} }}\n{key}");
    let sandbox = project(backend, &source.database.url(), &keys);
    (source, sandbox)
}

fn ids(sandbox: &Sandbox) -> String {
    sandbox.query("SELECT id FROM t ORDER BY id").join(" ")
}

on_both_databases! {
    fn a_row_that_commits_late_or_ties_with_the_cursor_is_loaded(backend) {
        let (source, sandbox) = following(backend, "INTEGER", "0", "at > :cursor", "key = 'id'");
        for (added, expected) in [
            ("(2, 2)", "2"),
            ("(1, 1), (5, 5)", "1 2 5"),
            ("(3, 3), (6, 5)", "1 2 3 5 6"),
            ("", "1 2 3 5 6"),
            ("", "1 2 3 5 6"),
            ("(7, 5)", "1 2 3 5 6 7"),
        ] {
            if !added.is_empty() {
                source.query(&format!("INSERT INTO src VALUES {added}"));
            }
            ends(&sandbox, if added.is_empty() { "no_data" } else { "ok" });
            assert_eq!(ids(&sandbox), expected);
        }
    }

    fn a_row_from_the_future_is_named_once_and_holds_up_no_other(backend) {
        for (comparison, key) in [("at > :cursor", "key = 'id'"), ("at >= :cursor", "")] {
            let (source, sandbox) = following(backend, "DATE", "'2020-01-01'", comparison, key);
            source.query("INSERT INTO src VALUES (1, '2026-01-01'), (2, '2099-01-01'), (3, '2098-01-01')");
            runs_with_warning(&sandbox, "2|2099-01-01");
            for id in 4..7 {
                source.query(&format!("INSERT INTO src VALUES ({id}, '2026-01-0{id}')"));
                runs_clean(&sandbox);
            }
            assert_eq!(ids(&sandbox), "1 2 3 4 5 6");
        }
    }

    fn a_text_cursor_stays_text(backend) {
        for (start, prefix) in [("'0'", ""), ("'000000'", ""), ("'INV-0'", "INV-")] {
            let (source, sandbox) = following(backend, "TEXT", start, "at > :cursor", "");
            for id in 1..4 {
                source.query(&format!("INSERT INTO src VALUES ({id}, '{prefix}00010{id}')"));
                ends(&sandbox, "ok");
            }
            assert_eq!(ids(&sandbox), "1 2 3");
        }
    }

    fn rows_with_no_value_for_the_cursor_are_counted_and_the_advice_loads_them_once(backend) {
        for key in ["key = 'id'", ""] {
            let (source, sandbox) = following(backend, "INTEGER", "0", "at > :cursor", key);
            source.query("INSERT INTO src VALUES (1, 1), (2, NULL)");
            runs_with_warning(&sandbox, "leaves out 1 row whose at is NULL; to load those, write (at > :cursor OR at IS NULL)");
            let (source, sandbox) = following(backend, "INTEGER", "0", "(at > :cursor OR at IS NULL)", key);
            source.query("INSERT INTO src VALUES (1, 1), (2, NULL)");
            runs_clean(&sandbox);
            source.query("INSERT INTO src VALUES (3, NULL)");
            runs_clean(&sandbox);
            assert_eq!(ids(&sandbox), "1 2 3");
        }
    }

    fn the_newer_version_of_a_row_wins_wherever_it_stands(backend) {
        for more in ["", "partial = true", "columns = { id = 'uuid' }"] {
            let id = "abcdef00-0000-0000-0000-000000000000";
            let version = move |state, at| json!({"id": id, "state": state, "at": at});
            let server = api(move |_| json!([version("paid", "2026-03-02T01:00:00Z"), version("open", "2026-03-02T03:00:00+03:00")]));
            let sandbox = project(backend, &server.url(), &format!("key = 'id'\ncursor = {{ column = 'at', start = '2020-01-01' }}\n{more}"));
            runs_clean(&sandbox);
            assert_eq!(sandbox.query("SELECT state FROM t"), ["paid"], "{more}");
        }
    }

    fn pipelines_with_a_step_of_one_name_have_a_cursor_each(backend) {
        for key in ["key = 'id'", ""] {
            let source = Sandbox::on(backend, "");
            source.query("CREATE TABLE src (id INTEGER, region TEXT); INSERT INTO src VALUES (1, 'us'), (50, 'eu')");
            let keys = format!("query = 'SELECT * FROM src WHERE region = :pipeline AND id > :cursor'\ncursor = {{ column = 'id', start = 0 }}\n{key}");
            let pipelines = ["eu", "us"].map(|name| daily(&load_step("orders", &source.database.url(), &keys)).replace("daily", name));
            let sandbox = Sandbox::on(backend, &pipelines.concat());
            for pipeline in ["eu", "us", "eu", "us"] {
                sandbox.etld(&["run", pipeline]).expect_code(0);
            }
            assert_eq!(rows(&sandbox), ["1|us", "50|eu"]);
        }
    }
}

#[test]
fn a_cursor_may_be_a_time_as_http_spells_it() {
    let server = api(
        |_| json!([{"id": 1, "at": "Mon, 02 Mar 2026 10:00:00 GMT"}, {"id": 2, "at": "Sat, 28 Feb 2026 10:00:00 GMT"}]),
    );
    let cursor = "cursor = { column = 'at', start = 'Thu, 01 Jan 2026 00:00:00 GMT', look_back = '1d' }";
    let sandbox = project(Backend::Sqlite, &(server.url() + "/?since={{ cursor }}"), &format!("key = 'id'\n{cursor}"));
    runs_clean(&sandbox);
    runs_clean(&sandbox);
    assert_eq!(server.requests()[1].param("since"), Some("Sun, 01 Mar 2026 10:00:00 GMT"));
}

#[test]
fn a_query_with_a_limit_gets_further_with_each_run() {
    let (source, sandbox) =
        following(Backend::Sqlite, "INTEGER", "0", "at > :cursor ORDER BY at LIMIT 2", "key = 'id'");
    source.query("INSERT INTO src VALUES (1, 1), (2, 2), (3, 3), (4, 4)");
    runs_clean(&sandbox);
    runs_clean(&sandbox);
    assert_eq!(ids(&sandbox), "1 2 3 4");
}

#[test]
fn a_backfill_says_that_the_cursor_is_in_the_way_and_a_reset_clears_it() {
    let (source, sandbox) = following(Backend::Sqlite, "DATE", "'2020-01-01'", "at > :cursor", "key = 'at'");
    source.query("INSERT INTO src VALUES (1, '2026-11-01'), (2, '2026-12-01'), (3, '2026-12-02')");
    sandbox.set_clock("2027-01-01T12:00:00Z");
    runs_clean(&sandbox);
    runs_clean(&sandbox);
    source.query("UPDATE src SET id = 9 WHERE id = 1");
    let backfill = ["backfill", "daily", "--from", "2026-11-01", "--to", "2026-11-02"];
    sandbox.etld(&backfill).expect_stdout("the cursor is at 2026-12-02").expect_stdout("etld reset daily --step load");
    sandbox.etld(&["reset", "daily", "--step", "load"]).expect_code(0);
    runs_clean(&sandbox);
    assert_eq!(ids(&sandbox), "2 3 9");
}

#[test]
fn an_append_with_a_cursor_stops_when_it_is_renamed_or_its_source_is_edited() {
    let (server, serve) = changing(json!([{"id": 1}, {"id": 2}]));
    let step = |name, path| {
        daily(&load_step(name, &format!("{}/{path}", server.url()), "cursor = { column = 'id', start = 0 }"))
    };
    let sandbox = Sandbox::new(&step("load", "v1"));
    runs_clean(&sandbox);
    for (config, cause, last) in [
        (step("load", "v2"), "its source has changed", 3),
        (step("renamed", "v2"), "rows that daily/load has loaded", 4),
    ] {
        serve((1..=last).map(|id| json!({"id": id})).collect());
        sandbox.write_config(&config);
        assert_contains(sandbox.run().steps[0].message(), cause);
        sandbox.etld(&["reset", "--keep"]).expect_code(0);
        runs_clean(&sandbox);
    }
    assert_eq!(ids(&sandbox), "1 2 3 4");
    serve(json!([{"id": 0}, {"id": 1}, {"id": 2}, {"id": 3}, {"id": 4}]));
    runs_with_warning(&sandbox, "at least 1 row below the cursor came late");
}
