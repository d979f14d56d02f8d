//! What people do to their files, tables and settings between runs leaves the table right, or is told.

use std::fs;

use serde_json::json;

use crate::load::{config, ends, fails, inbox, load_step, loads, rows, runs_clean, runs_with_warning};
use crate::load_sources::{api, changing, project};
use crate::support::config::{daily, step};
use crate::support::{Backend, Sandbox, assert_contains, assert_lacks};

on_both_databases! {
    fn a_renamed_table_is_not_appended_to_twice(backend) {
        let sandbox = inbox(backend, "");
        loads(&sandbox, "a", "id,n\n1,1\n");
        sandbox.query("ALTER TABLE t RENAME TO t2");
        sandbox.write_config(&config("inbox/*.csv", "").replace("'t'", "'t2'"));
        sandbox.write("inbox/b.csv", "id,n\n2,2\n");
        assert_contains(&ends(&sandbox, "failed"), "this step has loaded into t, whose rows t2 may have");
        sandbox.etld(&["reset", "daily", "--step", "load", "--keep"]).expect_code(0);
        runs_clean(&sandbox);
        assert_eq!(sandbox.query("SELECT id FROM t2 ORDER BY id"), ["1", "2"]);
    }

    fn a_record_that_lacks_a_key_gets_the_columns_default_whatever_comes_with_it(backend) {
        for settings in ["", "key = 'id'", "key = 'id'\npartial = true"] {
            let sandbox = Sandbox::on(backend, &config("a.ndjson", settings));
            sandbox.query("CREATE TABLE t (id INTEGER, state TEXT NOT NULL DEFAULT 'new', n INTEGER DEFAULT 7)");
            sandbox.write("a.ndjson", "{\"id\": 1, \"state\": \"old\", \"n\": null}\n{\"id\": 2}\n");
            runs_clean(&sandbox);
            assert_eq!(rows(&sandbox), ["1|old|NULL", "2|new|7"], "{settings}");
        }
    }

    fn a_replace_puts_right_a_table_that_was_changed_by_hand(backend) {
        let sandbox = inbox(backend, "mode = 'replace'");
        loads(&sandbox, "a", "id,n\n1,1\n2,2\n");
        sandbox.query("DELETE FROM t WHERE id = 1");
        assert_contains(&runs_clean(&sandbox), "rows had been added to t or deleted from it");
        assert_eq!(rows(&sandbox), ["1|1", "2|2"]);
        ends(&sandbox, "no_data");
    }

    fn a_wider_key_loads_until_the_old_key_is_in_the_way(backend) {
        let sandbox = inbox(backend, "key = 'id'");
        loads(&sandbox, "a", "id,shop\n1,a\n");
        sandbox.write_config(&config("inbox/*.csv", "key = ['shop', 'id']"));
        loads(&sandbox, "b", "id,shop\n2,b\n");
        assert_contains(&fails(&sandbox, "c", "id,shop\n1,b\n"), "the table also has the key (id)");
    }

    fn a_key_that_is_to_be_text_gets_sql_that_keeps_the_rows(backend) {
        let sandbox = inbox(backend, "key = 'id'");
        loads(&sandbox, "a", "id,n\n1,1\n");
        fs::remove_file(sandbox.path("inbox/a.csv")).unwrap();
        sandbox.write_config(&config("inbox/*.csv", "key = 'id'\ncolumns = { id = 'text' }"));
        sandbox.query(advised_sql(&fails(&sandbox, "b", "id,n\nA2,2\n")));
        runs_clean(&sandbox);
        assert_eq!(rows(&sandbox), ["1|1", "A2|2"]);
    }
}

pub fn advised_sql(error: &str) -> &str {
    error.split_once("so run: ").unwrap().1.split_once(" (`max_rejects`").unwrap().0
}

#[test]
fn the_sql_that_widens_a_users_column_on_sqlite_keeps_its_constraints_indexes_and_views() {
    let sandbox = inbox(Backend::Sqlite, "");
    sandbox.query(
        "CREATE TABLE t (p integer NOT NULL DEFAULT 0 CHECK (p >= 0), id integer); INSERT INTO t VALUES (4, 1);
         CREATE INDEX by_p ON t (p); CREATE VIEW v AS SELECT p FROM t",
    );
    sandbox.query(advised_sql(&fails(&sandbox, "a", "id,p\n2,4.5\n")));
    runs_clean(&sandbox);
    assert_eq!(sandbox.query("SELECT p = 4 OR p = 4.5 FROM v"), ["1", "1"]);
    let schema = sandbox.query("SELECT sql FROM sqlite_schema WHERE tbl_name = 't' ORDER BY type DESC");
    assert_contains(&schema[0], "p REAL NOT NULL DEFAULT 0 CHECK (p >= 0), id integer");
    assert_contains(&schema[1], "by_p");
}

#[test]
fn a_file_that_a_replace_loaded_is_not_appended_again() {
    let sandbox = inbox(Backend::Sqlite, "mode = 'replace'");
    loads(&sandbox, "a", "id,n\n1,1\n");
    sandbox.write_config(&config("inbox/*.csv", ""));
    assert_contains(&fails(&sandbox, "a", "id,n\n1,1\n2,2\n"), "load it once more in that mode");
    sandbox.write_config(&config("inbox/*.csv", "mode = 'replace'"));
    runs_clean(&sandbox);
    sandbox.write_config(&config("inbox/*.csv", ""));
    ends(&sandbox, "no_data");
    loads(&sandbox, "a", "id,n\n1,1\n2,2\n3,3\n");
    assert_eq!(rows(&sandbox), ["1|1", "2|2", "3|3"]);
}

#[test]
fn two_appends_take_different_columns_of_one_file() {
    let step =
        |column| load_step(column, "a.csv", &format!("select = ['day', 'amount']\nrename = {{ {column} = 'amount' }}"));
    let sandbox = Sandbox::new(&daily(&(step("debit") + &step("credit"))));
    sandbox.write("a.csv", "day,debit,credit\nx,1,2\n");
    runs_clean(&sandbox);
    assert_eq!(sandbox.query("SELECT amount FROM t ORDER BY 1"), ["1", "2"]);
}

#[test]
fn the_name_of_a_rotated_or_archived_file_is_free_and_a_moved_file_may_grow() {
    let sandbox = inbox(Backend::Sqlite, "");
    loads(&sandbox, "log", "id,n\n1,1\n");
    fs::remove_file(sandbox.path("inbox/log.csv")).unwrap();
    sandbox.write("inbox/log-1.csv", "id,n\n1,1\n");
    loads(&sandbox, "log", "id,n\n2,2\n");
    fs::remove_file(sandbox.path("inbox/log.csv")).unwrap();
    ends(&sandbox, "no_data");
    loads(&sandbox, "log", "id,n\n3,3\n");
    fs::rename(sandbox.path("inbox"), sandbox.path("moved")).unwrap();
    sandbox.write_config(&config("moved/*.csv", ""));
    sandbox.write("moved/log.csv", "id,n\n3,3\n4,4\n");
    runs_clean(&sandbox);
    assert_eq!(rows(&sandbox), ["1|1", "2|2", "3|3", "4|4"]);
}

#[test]
fn an_export_that_overlaps_an_earlier_one_is_told_unless_each_file_is_said_to_be_new() {
    for later in ["id,n\n4,4\n1,1\n2,2\n3,3\n", "id,n\n2,2\n3,3\n4,4\n"] {
        let sandbox = inbox(Backend::Sqlite, "");
        loads(&sandbox, "a", "id,n\n1,1\n2,2\n3,3\n");
        sandbox.write("inbox/b.csv", later);
        runs_with_warning(&sandbox, "inbox/b.csv repeats rows of inbox/a.csv");
        sandbox.write_config(&config("inbox/*.csv", "mode = 'append'"));
        sandbox.write("inbox/c.csv", "id,n\n3,3\n4,4\n5,5\n");
        runs_clean(&sandbox);
    }
}

#[test]
fn a_null_object_clears_its_columns_after_the_step_is_renamed() {
    let sandbox = Sandbox::new(&daily(&load_step("old", "a.ndjson", "key = 'id'")));
    sandbox.write("a.ndjson", r#"{"id": 1, "at": {"x": 1}}"#);
    runs_clean(&sandbox);
    sandbox.write_config(&daily(&load_step("new", "a.ndjson", "key = 'id'")));
    sandbox.write("a.ndjson", r#"{"id": 1, "at": null}"#);
    runs_clean(&sandbox);
    assert_eq!(rows(&sandbox), ["1|NULL"]);
}

#[test]
fn a_replace_warns_of_a_file_or_an_item_that_gives_no_rows_beside_others() {
    let sandbox = inbox(Backend::Sqlite, "mode = 'replace'");
    sandbox.write("inbox/b.csv", "id,n\n2,2\n");
    loads(&sandbox, "a", "id,n\n1,1\n");
    sandbox.write("inbox/b.csv", "");
    runs_with_warning(&sandbox, "inbox/b.csv gave no rows");

    let server = api(|request| if request.path.ends_with("/b") { json!([]) } else { json!([{"id": 1}]) });
    let sandbox =
        project(Backend::Sqlite, &format!("{}/{{{{ item }}}}", server.url()), "each = ['a', 'b']\nmode = 'replace'");
    sandbox.query("CREATE TABLE t (id INTEGER); INSERT INTO t VALUES (9)");
    runs_with_warning(&sandbox, "b gave no rows");
}

#[test]
fn items_that_share_a_key_are_told() {
    let server = api(|_| json!([{"id": 1}]));
    let settings = "each = ['a', 'b']\neach_column = 'shop'\nkey = 'id'";
    let sandbox = project(Backend::Sqlite, &format!("{}/{{{{ item }}}}", server.url()), settings);
    runs_with_warning(&sandbox, "add shop to `key`");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replace_fails_where_its_delete_leaves_rows() {
    let sandbox = inbox(Backend::Postgres, "mode = 'replace'");
    sandbox.query("CREATE TABLE t (id bigint, n bigint); INSERT INTO t VALUES (1, 1); CREATE RULE keep AS ON DELETE TO t DO INSTEAD NOTHING");
    assert_contains(&fails(&sandbox, "a", "id,n\n1,1\n"), "still has rows after a DELETE");
}

#[test]
fn an_earlier_start_reads_again_and_a_limit_that_cuts_a_tie_is_told() {
    let source = Sandbox::new("");
    source.query("CREATE TABLE o (id INTEGER, u INTEGER); INSERT INTO o VALUES (1, 1), (2, 7), (3, 7), (4, 7)");
    let settings = |start, limit| {
        format!(
            "query = 'SELECT * FROM o WHERE u > :cursor ORDER BY u {limit}'\nkey = 'id'\ncursor = {{ column = 'u', start = {start} }}"
        )
    };
    let query_config =
        |keys: &str| daily(&step("load", "load", &format!("from = '{}'\ninto = 't'\n{keys}", source.database.url())));
    let sandbox = project(Backend::Sqlite, &source.database.url(), &settings(5, ""));
    runs_clean(&sandbox);
    sandbox.write_config(&query_config(&settings(0, "")));
    assert_contains(&runs_clean(&sandbox), "`cursor.start` changed");
    assert_eq!(rows(&sandbox).len(), 4);
    sandbox.write_config(&query_config(&settings(0, "LIMIT 3")));
    runs_with_warning(&sandbox, "LIMIT 3 ends among rows that share the u \"7\"");
}

#[test]
fn a_quiet_day_is_no_data_and_a_complaint_beside_no_records_is_a_failure() {
    for (reply, status) in [
        (json!({"success": true, "in": {"data": null}}), "no_data"),
        (json!({"in": {}}), "no_data"),
        (json!({"code": 0, "msg": "fine", "in": {"data": []}}), "no_data"),
        (json!({"code": 50011, "msg": "Slow down", "in": {"data": []}}), "failed"),
        (json!({"retCode": 10006, "retMsg": "Later", "in": {"data": []}}), "failed"),
        (json!({"detail": "Throttled", "in": {"data": []}}), "failed"),
        (json!({"timed_out": true, "in": {"data": [{"id": 1}]}}), "failed"),
    ] {
        let (server, _) = changing(reply);
        ends(&project(Backend::Sqlite, &server.url(), "records = 'in.data'"), status);
    }
}

#[test]
fn pages_that_count_from_zero_are_not_begun_at_one() {
    let (server, _) = changing(json!({"first": false, "last": true, "content": [{"id": 3}]}));
    let sandbox = project(Backend::Sqlite, &server.url(), "records = 'content'\npaginate = { page = 'page' }");
    assert_contains(&ends(&sandbox, "failed"), "add start = 0");
}

#[test]
fn a_secret_in_a_urls_path_is_not_kept_with_a_bad_row() {
    let server = api(|_| json!([{"id": 1}, {"id": null}]));
    let from = format!("{}/{{{{ env.BOT_TOKEN }}}}/x", server.url());
    let sandbox =
        project(Backend::Sqlite, &from, "key = 'id'\nmax_rejects = 1").with_env("BOT_TOKEN", "a1b2c3d4e5f6g7h8");
    runs_with_warning(&sandbox, "1 bad row");
    let kept = sandbox.query("SELECT place FROM _etld_rejects UNION ALL SELECT detail FROM _etld_receipts");
    assert_contains(&kept[0], "/***/x");
    assert_lacks(&kept.concat(), "a1b2c3d4e5f6g7h8");
}
