//! What a load remembers saves work, and never hides a change at the source or doubles a row.

use std::fs;
use std::io::Write;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::load::{config, ends, inbox, load_step, loads, rows, runs_clean, runs_with_warning};
use crate::load_formats::fixtures::{xlsx, zip};
use crate::load_sources::{api, changing, project};
use crate::support::config::daily;
use crate::support::{Backend, Sandbox, assert_contains, assert_lacks};

fn stock(level: u32) -> String {
    format!("sku,level\nA,{level}\n")
}

on_both_databases! {
    fn a_value_that_returns_is_loaded_whether_its_files_come_daily_or_at_once(backend) {
        for (settings, is_daily) in [("", true), ("", false), ("mode = 'replace'", false)] {
            let sandbox = inbox(backend, &format!("key = 'sku'\n{settings}"));
            for (day, level) in [(9, 5), (10, 0), (11, 5), (100, 7), (101, 5)] {
                sandbox.write(format!("inbox/day{day}.csv"), stock(level));
                if is_daily {
                    runs_clean(&sandbox);
                    assert_eq!(rows(&sandbox), [format!("A|{level}")]);
                }
            }
            runs_clean(&sandbox);
            assert_eq!(rows(&sandbox), ["A|5"]);
        }
    }

    fn an_emptied_or_recreated_table_is_refilled_by_each_step_that_upserts_or_replaces(backend) {
        let sandbox = Sandbox::on(backend, &daily(&(load_step("a", "a.csv", "key = 'id'") + &load_step("b", "b.csv", "key = 'id'"))));
        sandbox.write("a.csv", "id,n\n1,1\n");
        sandbox.write("b.csv", "id,n\n2,2\n");
        runs_clean(&sandbox);
        for loss in ["DELETE FROM t", "DROP TABLE t; CREATE TABLE t (id INTEGER, n INTEGER)", "DROP TABLE t"] {
            sandbox.query(loss);
            assert_contains(&runs_clean(&sandbox), "read everything again, as t had been");
            assert_eq!(rows(&sandbox), ["1|1", "2|2"]);
            assert_eq!(sandbox.run().status, "no_data");
        }
        sandbox.write_config(&config("a.csv", "mode = 'replace'"));
        runs_clean(&sandbox);
        sandbox.query("DELETE FROM t");
        assert_contains(&runs_clean(&sandbox), "t had been emptied");
        assert_eq!(rows(&sandbox), ["1|1"]);
    }

    fn an_emptied_append_takes_only_new_input_and_warns_once_until_it_is_reset(backend) {
        let sandbox = inbox(backend, "");
        loads(&sandbox, "a", "n\n1\n");
        sandbox.query("DELETE FROM t");
        runs_with_warning(&sandbox, "etld reset daily --step load");
        assert_lacks(&loads(&sandbox, "b", "n\n2\n"), "⚠️");
        assert_eq!(sandbox.query("SELECT n FROM t"), ["2"]);
        sandbox.etld(&["reset", "daily", "--step", "load"]).expect_code(1).expect_stderr("would double them");
        sandbox.query("DELETE FROM t");
        runs_clean(&sandbox);
        sandbox.etld(&["reset", "daily", "--step", "load"]).expect_code(0);
        runs_clean(&sandbox);
        assert_eq!(sandbox.query("SELECT n FROM t ORDER BY n"), ["1", "2"]);
        sandbox.etld(&["reset", "--force"]).expect_code(0);
        runs_clean(&sandbox);
        assert_eq!(sandbox.query("SELECT n FROM t ORDER BY n"), ["1", "1", "2", "2"]);
    }

    fn a_step_that_follows_a_replace_of_its_table_loads_again(backend) {
        let sandbox = Sandbox::on(backend, &daily(&(load_step("a", "a.csv", "mode = 'replace'") + &load_step("b", "b.csv", ""))));
        sandbox.write("b.csv", "id,n\n9,9\n");
        for n in [1, 2, 2] {
            sandbox.write("a.csv", format!("id,n\n1,{n}\n"));
            runs_clean(&sandbox);
            assert_eq!(rows(&sandbox), [format!("1|{n}"), "9|9".to_owned()]);
        }
    }

    fn a_table_is_one_table_however_its_name_is_spelled(backend) {
        let sandbox = Sandbox::on(backend, "");
        sandbox.write("a.csv", "n\n1\n");
        let other_case = if backend == Backend::Sqlite { "main.SALES" } else { "PUBLIC.\"Sales\"" };
        for name in ["\"Sales\"", other_case, "\"Sales\""] {
            sandbox.write_config(&config("a.csv", "").replace("'t'", &format!("'{name}'")));
            runs_clean(&sandbox);
        }
        assert_eq!(sandbox.query("SELECT n FROM \"Sales\""), ["1"]);
    }

    fn an_empty_query_empties_a_replace_and_an_empty_file_only_if_allowed(backend) {
        let source = Sandbox::on(backend, "");
        source.query("CREATE TABLE open (id INTEGER); INSERT INTO open VALUES (1), (2)");
        let sandbox = project(backend, &source.database.url(), "query = 'SELECT * FROM open'\nmode = 'replace'");
        runs_clean(&sandbox);
        source.query("DELETE FROM open");
        assert_contains(&runs_clean(&sandbox), "removed 2 rows");
        assert_eq!(sandbox.query("SELECT count(*) FROM t"), ["0"]);
        ends(&sandbox, "no_data");

        let (server, serve) = changing(json!([{"id": 1}]));
        let sandbox = project(backend, &server.url(), "mode = 'replace'");
        runs_clean(&sandbox);
        serve(json!([]));
        for _ in 0..2 {
            runs_with_warning(&sandbox, "t keeps its 1 row; to have it emptied, set allow_empty = true");
        }
        sandbox.write_config(&daily(&load_step("load", &server.url(), "mode = 'replace'\nallow_empty = true")));
        assert_contains(&runs_clean(&sandbox), "removed 1 row");
        serve(json!([{"id": 1}]));
        runs_clean(&sandbox);
        assert_eq!(sandbox.query("SELECT id FROM t"), ["1"]);
    }
}

#[test]
fn two_steps_read_two_parts_of_one_input_even_if_those_are_equal() {
    let inputs = [
        ("in.zip", "member", zip(&[("a", "id,n\n1,1\n"), ("b", "id,n\n1,1\n")])),
        ("in.xlsx", "sheet", xlsx(&[("a", "id|n\n1|1"), ("b", "id|n\n1|1")])),
        ("in.json", "records", br#"{"a": [{"id": 1, "n": 1}], "b": [{"id": 1, "n": 1}]}"#.to_vec()),
    ];
    for (file, key, bytes) in inputs {
        for (mode, expected) in [("", &["1|1", "1|1"][..]), ("key = 'id'", &["1|1"])] {
            let steps = ["a", "b"].map(|part| load_step(part, file, &format!("{key} = '{part}'\n{mode}")));
            let sandbox = Sandbox::new(&daily(&steps.concat()));
            sandbox.write(file, &bytes);
            assert_eq!(sandbox.run().statuses(), ["ok", "ok"], "{file}");
            assert_eq!(sandbox.run().status, "no_data");
            assert_eq!(rows(&sandbox), expected);
        }
    }
}

#[test]
fn a_corrected_setting_reads_again_and_an_append_stops_and_says_what_changed() {
    for mode in ["mode = 'replace'", "key = 'id'", ""] {
        let sandbox = inbox(Backend::Sqlite, &format!("{mode}\ndate_order = 'mdy'"));
        loads(&sandbox, "a", "id,day\n1,01/02/2026\n");
        sandbox.write_config(&config("inbox/*.csv", &format!("{mode}\ndate_order = 'dmy'")));
        if mode.is_empty() {
            assert_contains(&ends(&sandbox, "failed"), "`date_order` was \"mdy\", and is now \"dmy\"");
            assert_eq!(rows(&sandbox), ["1|2026-01-02"]);
            sandbox.query("DELETE FROM t");
            sandbox.etld(&["reset", "daily", "--step", "load"]).expect_code(0);
        }
        runs_clean(&sandbox);
        assert_eq!(rows(&sandbox), ["1|2026-02-01"]);
    }
}

#[test]
fn an_append_goes_on_under_a_new_setting_a_new_name_or_when_told_to() {
    let sandbox = inbox(Backend::Sqlite, "decimal = '.'");
    loads(&sandbox, "a", "id,n\n1,1\n");
    sandbox.write("inbox/b.csv", "id,n\n2,gone\n");
    sandbox.write_config(&config("inbox/*.csv", "decimal = '.'\nnulls = 'gone'"));
    runs_with_warning(&sandbox, "`nulls` applies only to new input");
    sandbox.write_config(&config("inbox/?.csv", "decimal = ','\nnulls = 'gone'"));
    ends(&sandbox, "failed");
    sandbox.etld(&["reset", "--keep"]).expect_code(0);
    sandbox.write("inbox/a.csv", "id,n\n1,1\n3,3\n");
    runs_clean(&sandbox);
    sandbox.write_config(&daily(&load_step("renamed", "inbox/*.csv", "")));
    sandbox.write("inbox/a.csv", "id,n\n1,1\n3,3\n4,4\n");
    assert_contains(&runs_clean(&sandbox), "skipped inbox/b.csv, whose rows daily/load has loaded");
    assert_eq!(rows(&sandbox), ["1|1", "2|NULL", "3|3", "4|4"]);
}

#[test]
fn a_copy_in_an_appended_folder_is_named_once_and_another_steps_equal_file_is_loaded() {
    let sandbox =
        Sandbox::new(&daily(&(load_step("load", "inbox/*.csv", "") + &load_step("other", "other/*.csv", ""))));
    for name in ["inbox/north", "inbox/south", "other/west"] {
        sandbox.write(format!("{name}.csv"), stock(5));
    }
    assert_contains(&runs_clean(&sandbox), "skipped inbox/south.csv, a copy of inbox/north.csv");
    assert_lacks(&runs_clean(&sandbox), "skipped");
    assert_eq!(rows(&sandbox), ["A|5", "A|5"]);
}

#[test]
fn moving_the_project_or_a_file_or_rotating_a_secret_loads_nothing_again() {
    let server = api(|_| json!([{"sku": "B", "level": 1}]));
    let steps = |secret: &str| {
        let url = format!("{}/?apikey={secret}&since={{{{ cursor }}}}", server.url());
        load_step("files", "in/**/*.csv", "key = 'sku'")
            + &load_step("api", &url, "cursor = { column = 'level', start = 0 }")
    };
    let sandbox = Sandbox::new("");
    sandbox.write("old/etld.toml", daily(&steps("first-long-secret")));
    sandbox.write("old/in/1.csv", stock(5));
    sandbox.write("old/in/2.csv", stock(0));
    sandbox.etld(&["-c", "old", "run"]).expect_code(0);
    fs::rename(sandbox.path("old"), sandbox.path("new")).unwrap();
    sandbox.write("new/etld.toml", daily(&steps("second-long-secret")));
    fs::create_dir(sandbox.path("new/in/archive")).unwrap();
    fs::rename(sandbox.path("new/in/1.csv"), sandbox.path("new/in/archive/1.csv")).unwrap();
    sandbox.write("new/in/2.csv", stock(0));
    assert_eq!(sandbox.etld(&["-c", "new", "run", "--json"]).run().status, "no_data");
    sandbox
        .etld(&["-c", "new", "query", "SELECT sum(level) AS total FROM t", "--json"])
        .expect_stdout(r#"{"total":1}"#);
}

#[test]
fn a_file_that_states_more_records_than_it_holds_warns() {
    let sandbox = Sandbox::new(&config("in/*.json", "records = 'data'"));
    sandbox.write("in/a.json", r#"{"total_count": 1, "data": [{"n": 1}]}"#);
    assert_contains(&runs_clean(&sandbox), "1 row, as the source states");
    sandbox.write("in/b.json", r#"{"total_count": 2300, "data": [{"n": 2}]}"#);
    runs_with_warning(&sandbox, "in/b.json states 2,300 records, and holds 1");
}

#[test]
fn a_file_that_ends_in_the_middle_of_a_line_waits_ten_times_as_long() {
    let sandbox = inbox(Backend::Sqlite, "settle = '1s'");
    let write_aged = |contents: &str| {
        sandbox.write("inbox/a.csv", "");
        let mut file = fs::File::create(sandbox.path("inbox/a.csv")).unwrap();
        file.write_all(contents.as_bytes()).unwrap();
        let modified = SystemTime::now() - Duration::from_secs(7);
        file.set_modified(modified).map(|()| modified).unwrap()
    };
    let modified = write_aged("n\n12");
    ends(&sandbox, "ok");
    assert!(modified.elapsed().unwrap() >= Duration::from_secs(10));
}

#[test]
fn a_date_in_a_pattern_takes_any_spelling_and_no_placeholder_keeps_its_braces() {
    let sandbox = Sandbox::new(&daily(&load_step("load", "stock_{{ run_date | date('%d%m%y') }}*.csv", "")));
    sandbox.write("stock_310126_v2.csv", stock(5));
    sandbox.etld(&["run", "--date", "2026-01-31"]).expect_stdout("1 row");

    let server = api(|request| json!([{"path": request.path}]));
    let sandbox =
        project(Backend::Sqlite, &(server.url() + "/{{ item }}"), "each = ['{{ env.A }}', 'b']").with_env("A", "a");
    runs_clean(&sandbox);
    assert_eq!(sandbox.query("SELECT path FROM t ORDER BY 1"), ["/a", "/b"]);
    for (from, keys, cause) in [
        ("a_{{ run_date | upper }}.csv", "", "the only filter is date"),
        ("a.xlsx", "sheet = '{{ run_date }}'", "is not filled in here"),
        ("sqlite:a.db", "query = \"SELECT '{{ run_date }}'\"", "write :run_date"),
    ] {
        Sandbox::new(&daily(&load_step("load", from, keys))).etld(&["validate"]).expect_code(2).expect_stderr(cause);
    }
}
