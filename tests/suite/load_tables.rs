//! A load into a table of the user's own making changes no value, and no other table, in silence.

use crate::load::{config, fails, inbox, loads, rows};
use crate::support::{Backend, Sandbox, assert_contains};

/// A project with the table `t`, whose column `v` is of type `kind`.
fn with_column(backend: Backend, kind: &str, settings: &str) -> Sandbox {
    let sandbox = inbox(backend, settings);
    if backend == Backend::Postgres {
        sandbox.query("CREATE DOMAIN day AS date; CREATE DOMAIN workday AS day; CREATE DOMAIN price AS money");
    }
    sandbox.query(&format!("CREATE TABLE t (id INTEGER, v {kind})"));
    sandbox
}

/// Each case is a type, a value that it would change, the cause given, a value that fits, and how that is stored.
fn assert_kept_or_refused(backend: Backend, cases: &[[&str; 5]]) {
    for [kind, bad, cause, good, stored] in cases {
        let sandbox = with_column(backend, kind, "");
        assert_contains(&fails(&sandbox, "a", format!("id;v\n1;{bad}\n")), cause);
        loads(&sandbox, "a", format!("id;v\n1;{good}\n"));
        assert_eq!(sandbox.query("SELECT CAST(v AS TEXT) FROM t"), [*stored], "{kind}");
    }
}

on_both_databases! {
    fn a_replace_never_reaches_into_a_child_table(backend) {
        for action in ["CASCADE", "SET NULL"] {
            let sandbox = inbox(backend, "mode = 'replace'");
            sandbox.query("CREATE TABLE t (id INTEGER PRIMARY KEY, item TEXT, up INTEGER REFERENCES t ON DELETE CASCADE)");
            sandbox.query(&format!("CREATE TABLE \"Order lines\" (id INTEGER REFERENCES T ON DELETE {action})"));
            loads(&sandbox, "a", "id,item\n1,fig\n");
            sandbox.query("INSERT INTO \"Order lines\" VALUES (1)");
            assert_contains(&fails(&sandbox, "a", "id,item\n1,pear\n"), "rows of \"Order lines\"");
            assert_eq!(sandbox.query("SELECT item FROM t JOIN \"Order lines\" USING (id)"), ["fig"]);
            sandbox.query("DELETE FROM \"Order lines\"");
            loads(&sandbox, "a", "id,item\n1,pear\n");
            assert_eq!(rows(&sandbox), ["1|pear|NULL"]);
        }
    }

    fn an_upsert_may_lack_a_required_column_for_the_rows_that_are_there(backend) {
        let sandbox = inbox(backend, "key = 'id'");
        sandbox.query("CREATE TABLE t (id INTEGER PRIMARY KEY, a TEXT NOT NULL UNIQUE, b INTEGER, c INTEGER NOT NULL DEFAULT 7)");
        sandbox.query("INSERT INTO t VALUES (1, 'x', 1, 1), (2, 'y', 2, 2), (3, 'z', 3, 3)");
        assert_contains(&loads(&sandbox, "a", "b,id\n5,1\n2,2\n6,3\n"), "2 changed, 1 unchanged");
        assert_contains(&fails(&sandbox, "b", "id,b\n1,8\n4,9\n").to_lowercase(), "null constraint");
        assert_eq!(rows(&sandbox), ["1|x|5|1", "2|y|2|2", "3|z|6|3"]);
    }
}

#[test]
fn sqlite_drops_no_digit_unless_columns_allows_it() {
    let long = "12345678901234567890";
    assert_kept_or_refused(
        Backend::Sqlite,
        &[
            ["numeric", long, "rounded", "9007199254740993", "9007199254740993"],
            ["decimal(30,10)", "1234567890123456.789", "rounded", "12,50", "12.5"],
            ["real", "0.12345678901234567890123", "rounded", "0.25", "0.25"],
            ["string", "01234", "would become a number", "1234", "1234"],
            ["string", "1.10", "would become a number", "Infinity", "Infinity"],
            ["string", "1E5", "would become a number", "1.5", "1.5"],
        ],
    );
    let allowed = with_column(Backend::Sqlite, "string", "columns = { v = 'integer' }");
    loads(&allowed, "a", "id,v\n1,01234\n");
    assert_eq!(rows(&allowed), ["1|1234"]);
    let as_text = with_column(Backend::Sqlite, "string", "columns = { v = 'text' }");
    assert_contains(&fails(&as_text, "a", "id,v\n1,01234\n"), "not TEXT");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_rounds_nothing_unless_columns_allows_it() {
    let late = "2026-01-01 23:59:59.7";
    assert_kept_or_refused(
        Backend::Postgres,
        &[
            ["numeric(10,0)", "1.5", "rounded", "1.5e3", "1500"],
            ["numeric(6,2)", "0.0004", "rounded", "-9999.9900", "-9999.99"],
            ["numeric(6,2)", "10000", "too large", "0", "0.00"],
            ["real", "16777217", "rounded", "0.1", "0.1"],
            ["timestamp(0)", late, "rounded", "2026-01-01 23:59:59.0", "2026-01-01 23:59:59"],
            ["time(0)", "23:59:59.7", "rounded", "4:05 PM", "16:05:00"],
        ],
    );
    for (kind, listed, value, stored) in [
        ("numeric(10,0)", "decimal", "1.5", "2"),
        ("real", "float", "16777217", "1.6777216e+07"),
        ("timestamp(0)", "timestamp", late, "2026-01-02 00:00:00"),
        ("interval", "text", "1:30", "01:30:00"),
    ] {
        let sandbox = with_column(Backend::Postgres, kind, &format!("columns = {{ v = '{listed}' }}"));
        loads(&sandbox, "a", format!("id,v\n1,{value}\n"));
        assert_eq!(sandbox.query("SELECT v::text FROM t"), [stored]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_is_never_left_to_guess_at_a_value() {
    for kind in ["money", "price"] {
        let sandbox = with_column(Backend::Postgres, kind, "key = 'id'");
        loads(&sandbox, "a", "id;v\n1;12,50\n2;1.234,56\n");
        assert_contains(&loads(&sandbox, "a", "id,v\n1,12.5\n"), "1 unchanged");
        assert_contains(&fails(&sandbox, "a", "id,v\n1,12.505\n"), "rounded");
        assert_eq!(sandbox.query("SELECT v::numeric FROM t ORDER BY id"), ["12.50", "1234.56"]);
    }
    let (unclear, range) = ("is not written like", "[2026-01-02,2026-02-01)");
    assert_kept_or_refused(
        Backend::Postgres,
        &[
            ["workday", "01/02/2026", "date_order", "31/01/2026", "2026-01-31"],
            ["date[]", "{01/02/2026}", unclear, "{2026-02-01,NULL}", "{2026-02-01,NULL}"],
            ["daterange", "[01/02/2026,)", unclear, range, range],
            ["interval", "1:30", unclear, "90 minutes", "01:30:00"],
            ["time", "10:00+03", unclear, "10:00", "10:00:00"],
            ["timetz", "10:00", unclear, "10:00+03", "10:00:00+03"],
            ["\"char\"", "yes", "too large", "y", "y"],
        ],
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_has_one_history_and_one_cursor_with_or_without_its_schema() {
    let query = "query = 'SELECT 1 AS n UNION SELECT 2'\ncursor = { column = 'n', start = 0 }";
    for names in [["t", "public.t", "T"], ["PUBLIC.t", "t", "public.t"]] {
        for has_cursor in [false, true] {
            let sandbox = inbox(Backend::Postgres, "");
            sandbox.write("inbox/a.csv", "n\n1\n2\n");
            sandbox.query("CREATE SCHEMA other");
            let step = match has_cursor {
                true => config(&sandbox.database.url(), query).replace("settle = '0s'", ""),
                false => config("inbox/*.csv", ""),
            };
            for name in names.into_iter().chain(["other.t"]) {
                sandbox.write_config(&step.replace("into = 't'", &format!("into = '{name}'")));
                sandbox.etld(&["run"]).expect_code(0);
            }
            assert_eq!(sandbox.query("SELECT (SELECT count(*) FROM t), count(*) FROM other.t"), ["2|2"]);
        }
    }
}
