//! The `load` kind: what reaches the table, and that nothing is doubled or dropped.

use std::fmt::Write as _;
use std::io::Write as _;

use crate::support::config::step;
use crate::support::{Backend, Sandbox, assert_contains, assert_lacks};

pub fn config(from: &str, settings: &str) -> String {
    let settle = if settings.contains("settle") { "" } else { "settle = '0s'" };
    format!(
        "[[pipeline]]\nname = 'daily'\n[[pipeline.step]]\nname = 'load'\nkind = 'load'\n\
         from = '{from}'\ninto = 't'\nretries = 0\n{settle}\n{settings}\n"
    )
}

/// A project that loads `inbox/*.csv` into the table `t`.
pub fn inbox(backend: Backend, settings: &str) -> Sandbox {
    Sandbox::on(backend, &config("inbox/*.csv", settings))
}

/// Writes a file to the inbox, runs, and returns the summary of a run that did not fail.
#[track_caller]
pub fn loads(sandbox: &Sandbox, name: &str, contents: impl AsRef<[u8]>) -> String {
    sandbox.write(format!("inbox/{name}.csv"), contents);
    sandbox.etld(&["run"]).expect_code(0).stdout
}

/// Writes a file to the inbox, runs, and returns why the run failed.
#[track_caller]
pub fn fails(sandbox: &Sandbox, name: &str, contents: impl AsRef<[u8]>) -> String {
    sandbox.write(format!("inbox/{name}.csv"), contents);
    ends(sandbox, "failed")
}

/// A `load` step into the table `t`.
pub fn load_step(name: &str, from: &str, settings: &str) -> String {
    let settle = if from.contains(':') { "" } else { "settle = '0s'" };
    step(name, "load", &format!("from = \"{from}\"\ninto = 't'\nretries = 0\n{settle}\n{settings}"))
}

/// Runs, and returns the summary of a run that neither failed nor warned.
#[track_caller]
pub fn runs_clean(sandbox: &Sandbox) -> String {
    let summary = sandbox.etld(&["run"]).expect_code(0).stdout;
    assert_lacks(&summary, "⚠️");
    summary
}

/// Runs, and expects a warning with `words` in it.
#[track_caller]
pub fn runs_with_warning(sandbox: &Sandbox, words: &str) -> String {
    let summary = sandbox.etld(&["run"]).expect_code(0).stdout;
    assert!(
        summary.lines().any(|line| line.contains("⚠️") && line.contains(words)),
        "no warning {words:?} in:\n{summary}"
    );
    summary
}

#[track_caller]
pub fn ends(sandbox: &Sandbox, status: &str) -> String {
    let run = sandbox.run();
    assert_eq!(run.step("load").status, status, "{run:#?}");
    run.step("load").message().to_owned()
}

pub fn rows(sandbox: &Sandbox) -> Vec<String> {
    sandbox.query("SELECT * FROM t ORDER BY 1, 2")
}

/// `header`, then a line for each number below `count`.
pub fn lines(header: &str, count: u32, line: impl Fn(u32) -> String) -> String {
    (0..count).fold(format!("{header}\n"), |mut text, number| {
        writeln!(text, "{}", line(number)).unwrap();
        text
    })
}

on_both_databases! {
    fn an_upsert_counts_its_rows_and_a_keys_last_row_wins(backend) {
        let sandbox = inbox(backend, "key = ['Symbol', 'date']");
        let first = "symbol,date,close\nB,2026-01-02,9.5\nA,2026-01-02,1.5\nB,2026-01-02,2.5\nC,2026-01-02,\n";
        assert_contains(&loads(&sandbox, "a", first), "4 rows (3 new, 1 repeated)");
        let second = "symbol,date,close\nA,2026-01-02,1.5\nB,2026-01-02,3.5\nC,2026-01-02,\nD,2026-01-02,4.5\n";
        assert_contains(&loads(&sandbox, "a", second), "4 rows (1 new, 1 changed, 2 unchanged)");
        assert_eq!(rows(&sandbox), ["A|2026-01-02|1.5", "B|2026-01-02|3.5", "C|2026-01-02|NULL", "D|2026-01-02|4.5"]);
        assert_contains(&ends(&sandbox, "no_data"), "nothing new");
        assert_contains(&loads(&sandbox, "a", first), "1 changed");
    }

    fn a_key_repeated_megabytes_apart_counts_once_and_its_last_row_wins(backend) {
        let in_order: fn(u32) -> u32 = |n| n;
        for order in [in_order, |n| n * 7 % 2500] {
            let sandbox = inbox(backend, "key = 'id'");
            let filler = "x".repeat(4000);
            let file = |last| lines("id,n,filler", 2500, |n| format!("{},1,{filler}", order(n))) + last;
            assert_contains(&loads(&sandbox, "a", file("0,2,y\n")), "2,501 rows (2,500 new, 1 repeated)");
            let summary = loads(&sandbox, "a", file("0,2,y\n1,4,z\n1,3,z\n"));
            assert_contains(&summary, "(0 new, 1 changed, 2,499 unchanged, 3 repeated)");
            assert_eq!(sandbox.query("SELECT id, n, filler FROM t WHERE n > 1 ORDER BY id"), ["0|2|y", "1|3|z"]);
            assert_eq!(sandbox.query("SELECT count(*) FROM t"), ["2500"]);
        }
    }

    fn a_large_reload_changes_just_the_rows_that_differ_whatever_the_order_of_the_index(backend) {
        for index in ["name, day", "day, name"] {
            let sandbox = inbox(backend, "key = ['name', 'day']");
            sandbox.query(&format!("CREATE TABLE t (name TEXT, day DATE, n INTEGER, filler TEXT, UNIQUE ({index}))"));
            let filler = "x".repeat(4000);
            let row = |n: u32, value: &str| format!("o'\\{n:04},2026-01-02,{value},{filler}");
            let file = |count, value: fn(u32) -> &'static str| lines("name,day,n,filler", count, |n| row(n, value(n)));
            loads(&sandbox, "a", file(2500, |_| "0"));
            let summary = loads(&sandbox, "a", file(2510, |n| if n % 100 == 50 { "" } else { "0" }));
            assert_contains(&summary, "(10 new, 25 changed, 2,475 unchanged)");
            assert_eq!(sandbox.query("SELECT count(*), count(n) FROM t"), ["2510|2485"]);
        }
    }

    fn a_large_file_that_leaves_key_order_halfway_loads_whole(backend) {
        for mode in ["upsert", "append"] {
            let sandbox = inbox(backend, &format!("key = 'id'\nmode = '{mode}'"));
            let filler = "x".repeat(4000);
            let file = lines("id,filler", 3000, |n| format!("{},{filler}", n % 1500 * 2 + n / 1500));
            assert_contains(&loads(&sandbox, "a", file), "3,000 rows (3,000 new)");
            assert_eq!(sandbox.query("SELECT count(*), min(id), max(id) FROM t"), ["3000|0|2999"]);
        }
    }

    fn the_last_row_wins_among_spellings_that_the_table_takes_for_one_key(backend) {
        let sandbox = inbox(backend, "key = 'id'");
        let kind = if backend == Backend::Sqlite { "TEXT COLLATE NOCASE" } else { "uuid" };
        sandbox.query(&format!("CREATE TABLE t (id {kind} PRIMARY KEY, n INTEGER)"));
        let id = "abcdef00-0000-0000-0000-000000000000";
        loads(&sandbox, "a", format!("id,n\n{id},1\n{},2\n", id.to_uppercase()));
        assert_eq!(sandbox.query("SELECT n FROM t"), ["2"]);
    }

    fn an_append_takes_each_content_once_and_only_a_files_new_tail(backend) {
        let sandbox = inbox(backend, "");
        sandbox.write("inbox/twin.csv", "item,n\nfig,1\nfig,1");
        loads(&sandbox, "a", "item,n\nfig,1\nfig,1");
        assert_contains(&loads(&sandbox, "copy", "item,n\nfig,1\nfig,1"), "nothing new");
        assert_contains(&fails(&sandbox, "a", "item,n\nfig,1\nfig,15\n"), "set a `key`");
        assert_contains(&loads(&sandbox, "a", "item,n\nfig,1\nfig,1\npear,2\n"), "1 row (1 new)");
        assert_contains(&fails(&sandbox, "z", "item,n\nfig,1\nfig,1\npear,2\nplum,3\n"), "begins with all of");
        assert_contains(&fails(&sandbox, "a", "item,n\nfig,7\nfig,1\npear,2\n"), "has changed");
        assert_eq!(rows(&sandbox), ["fig|1", "fig|1", "pear|2"]);
    }

    fn an_append_with_a_key_refuses_a_key_that_is_there(backend) {
        let sandbox = inbox(backend, "key = 'id'\nmode = 'append'");
        loads(&sandbox, "a", "id,item\n1,fig\n");
        assert_contains(&fails(&sandbox, "b", "id,item\n0,pear\n1,plum\n").to_lowercase(), "unique");
        assert_eq!(rows(&sandbox), ["1|fig"]);
    }

    fn a_replace_reads_every_file_and_an_empty_or_failed_one_keeps_the_old_rows(backend) {
        let sandbox = inbox(backend, "mode = 'replace'");
        loads(&sandbox, "a", "item,n\nfig,1\n");
        loads(&sandbox, "b", "item,n\npear,2\n");
        ends(&sandbox, "no_data");
        fails(&sandbox, "b", "item,n\npear,two\n");
        assert_eq!(rows(&sandbox), ["fig|1", "pear|2"]);
        assert_contains(&loads(&sandbox, "b", ""), "1 row");
        assert_contains(&loads(&sandbox, "a", "item,n\n"), "no data");
        assert_eq!(rows(&sandbox), ["fig|1"]);
    }

    fn a_new_column_is_added_and_a_missing_one_keeps_its_values(backend) {
        let sandbox = inbox(backend, "key = 'id'");
        sandbox.write("inbox/a.csv", "id,Unit Price\n1,2.5\n2,3.5\n");
        loads(&sandbox, "b", "id,item\n1,fig\n");
        assert_contains(&loads(&sandbox, "c", "Stock,UNITPRICE,ID\n7,4.5,2\n"), "added 1 column: stock");
        assert_eq!(sandbox.query("SELECT id, unit_price, item, stock FROM t ORDER BY id"), ["1|2.5|fig|NULL", "2|4.5|NULL|7"]);
    }

    fn a_column_that_starts_empty_takes_the_type_of_its_first_values(backend) {
        let sandbox = inbox(backend, "");
        loads(&sandbox, "a", "item,n\nfig,\n");
        loads(&sandbox, "b", "item,n\npear,9\nplum,10\n");
        assert_eq!(sandbox.query("SELECT max(n) FROM t"), ["10"]);
    }

    fn columns_are_selected_and_renamed_and_their_names_stay_text(backend) {
        let sandbox = inbox(backend, "select = ['order', 'Größe', 'change %']\nrename = { 'a\"); --' = 'order' }");
        loads(&sandbox, "a", "Change,Change %,GRÖßE,a\"); --\n1,2,3,x'); DROP TABLE t\n");
        assert_eq!(sandbox.query("SELECT \"order\", größe, change_pct FROM t"), ["x'); DROP TABLE t|3|2"]);
        assert_contains(&fails(&sandbox, "b", "order,größe\nx,1\n"), "`select` names change %");
    }

    fn an_existing_tables_types_win_and_it_gains_the_key(backend) {
        let sandbox = inbox(backend, "key = 'id'\ncolumns = { code = 'integer' }");
        sandbox.query("CREATE TABLE t (id INTEGER, code VARCHAR(4), \"Net Price\" NUMERIC(8,2), day DATE, sold BOOLEAN)");
        loads(&sandbox, "a", "id,code,net price,day,sold\n1.0,007,\"1,25\",20260131,yes\n");
        let again = "id,code,net price,day,sold\n1,007,\"1,250\",31 Jan 2026,true\n";
        assert_contains(&loads(&sandbox, "a", again), "1 unchanged");
        assert_eq!(sandbox.query("SELECT id, code, \"Net Price\", day FROM t WHERE sold"), ["1|007|1.25|2026-01-31"]);
        assert_contains(&fails(&sandbox, "b", "id,code\n1.5,x\n"), "line 2, column id: \"1.5\" is not a whole number");
        assert_contains(&fails(&sandbox, "b", "id,code\n,x\n"), "needs a value");
    }

    fn every_type_survives_a_second_load_unchanged(backend) {
        let sandbox = inbox(backend, "key = 'at'\ntimezone = 'Asia/Tokyo'");
        let file = "at,local,exact,ok\n2026-01-31T10:00:00+01:00,31.01.2026 08:30,0.12345678901234567890123,true\n";
        loads(&sandbox, "a", file);
        assert_contains(&loads(&sandbox, "a", file.replace("10:00:00+01:00", "18:00")), "1 unchanged");
        let found = sandbox.query("SELECT local, exact FROM t WHERE ok AND at = '2026-01-31T09:00:00Z'");
        assert_eq!(found, ["2026-01-31 08:30:00|0.12345678901234567890123"]);
    }

    fn bad_rows_are_kept_aside_up_to_max_rejects(backend) {
        let sandbox = inbox(backend, "max_rejects = 2");
        let summary = loads(&sandbox, "a", "item,n\nfig,1\npear,lots\nplum\nlime,4\n");
        assert_contains(&summary, "4 rows (2 new, 2 rejected)");
        assert_contains(&fails(&sandbox, "b", "item,n\nfig,5\na,x\nb,y\nc,z\n"), "max_rejects = 2");
        assert_eq!(rows(&sandbox), ["fig|1", "lime|4"]);
        let kept = sandbox.query("SELECT place, record FROM _etld_rejects ORDER BY serial");
        assert_eq!(kept, ["inbox/a.csv line 3, column n|pear,lots", "inbox/a.csv line 4|plum"]);
    }

    fn a_dropped_table_is_loaded_again(backend) {
        let sandbox = inbox(backend, "");
        loads(&sandbox, "a", "item,n\nfig,1\n");
        sandbox.query("DROP TABLE t");
        ends(&sandbox, "ok");
        assert_eq!(rows(&sandbox), ["fig|1"]);
    }

    fn a_kill_at_any_commit_and_a_rerun_doubles_nothing(backend) {
        for point in 1.. {
            let sandbox = inbox(backend, "");
            sandbox.write("inbox/a.csv", "item,n\nfig,1\n");
            // The ledger stays on SQLite, where a killed run's lease is free at once.
            let database = format!("database = '{}'\n", sandbox.database.url());
            sandbox.write("etld.toml", database + &config("inbox/*.csv", ""));
            let crash = format!("{point}:{}", sandbox.path("points").display());
            sandbox.spawn(sandbox.command(&[], &["run", "--no-notify"]).env("ETLD_TEST_CRASH", crash)).wait();
            sandbox.etld(&["run", "--no-notify"]).expect_code(0);
            assert_eq!(rows(&sandbox), ["fig|1"], "killed at point {point}");
            if sandbox.read("points").lines().count() < point {
                break;
            }
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_types_that_etld_does_not_make_are_cast_and_never_cut() {
    let sandbox = inbox(Backend::Postgres, "key = 'id'");
    sandbox.query("CREATE TABLE t (id uuid PRIMARY KEY, doc json, n smallint, tag char(3), x real)");
    let file = "id,doc,n,tag,x\n00000000-0000-0000-0000-00000000000A,[1],7,abc,0.1\n";
    loads(&sandbox, "a", file);
    assert_contains(&loads(&sandbox, "a", format!("{file}\n")), "1 unchanged");
    assert_eq!(sandbox.query("SELECT * FROM t"), ["00000000-0000-0000-0000-00000000000a|[1]|7|abc|0.1"]);
    assert_contains(&fails(&sandbox, "a", file.replace("abc", "abcd")), "line 2, column tag");
    assert_contains(&fails(&sandbox, "a", file.replace(",7,", ",40000,")), "too large");
}

#[test]
fn a_missing_file_or_folder_fails_and_an_empty_folder_is_no_data() {
    assert_contains(&ends(&Sandbox::new(&config("gone.csv", "")), "failed"), "cannot read gone.csv");
    let sandbox = inbox(Backend::Sqlite, "");
    assert_contains(&ends(&sandbox, "failed"), "the folder of inbox/*.csv");
    sandbox.write("inbox/.hidden.csv", "item,n\nfig,1\n");
    assert_contains(&ends(&sandbox, "no_data"), "no file matches");
}

#[test]
fn a_file_still_being_written_waits() {
    let sandbox = inbox(Backend::Sqlite, "settle = '1ms'");
    sandbox.write("inbox/a.csv", "item,n\nfig,1\n");
    let mut upload = std::fs::File::create(sandbox.path("inbox/b.csv")).unwrap();
    upload.write_all(b"item,n\npear,2").unwrap();
    assert_contains(&sandbox.etld(&["run"]).stdout, "inbox/b.csv is still being written");
    assert_eq!(rows(&sandbox), ["fig|1"]);
    upload.write_all(b"5\n").unwrap();
    drop(upload);
    ends(&sandbox, "ok");
    assert_eq!(rows(&sandbox), ["fig|1", "pear|25"]);
}

#[test]
fn a_mistake_in_the_settings_is_found_by_validate() {
    for (settings, cause) in [
        ("mode = 'upsert'", "needs a key"),
        ("key = ['id', 'id']", "twice"),
        ("columns = { n = 'intger' }", "did you mean `integer`"),
        ("encoding = 'klingon'", "windows-1252"),
        ("max_reject = 1", "did you mean `max_rejects`"),
    ] {
        inbox(Backend::Sqlite, settings).etld(&["validate"]).expect_code(2).expect_stderr(cause);
    }
}
