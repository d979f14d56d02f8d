//! `export`: a file with every value and type, whole or not at all.

use std::process::Command;

use crate::docker::execute;
use crate::support::config::{daily, step};
use crate::support::sandbox::repository;
use crate::support::{Backend, Sandbox, assert_contains};

/// `tests/readers/read_back.py` has the same rows.
const ORDERS: &str = "
    CREATE TABLE orders (id BIGINT, note TEXT, price NUMERIC(12,2), ratio FLOAT, paid BOOLEAN, day DATE, seen TIMESTAMP, sent TIMESTAMPTZ);
    INSERT INTO orders VALUES
        (1, 'São \"Paulo\", a;b\nline 😀', -1234.50, 0.1, true, '2027-01-31', '2027-01-31 16:05:00.25', '2027-01-31T16:05:00-03:00'),
        (2, '007', 0.05, 1e-7, false, '1970-01-01', '1999-12-31 23:59:59', NULL),
        (3, '+55 11 5555-0100', NULL, NULL, NULL, NULL, NULL, NULL),
        (4, NULL, 9999999999.99, -2.5e20, NULL, NULL, NULL, NULL)";

fn with_orders(backend: Backend) -> Sandbox {
    let sandbox = Sandbox::on(backend, "").without_telegram();
    sandbox.query(ORDERS);
    sandbox
}

#[track_caller]
fn export(sandbox: &Sandbox, subject: &str, to: &str) -> String {
    sandbox.etld(&["export", subject, "--to", to]).expect_code(0).stdout
}

fn files_in(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let entries = std::fs::read_dir(sandbox.path(folder)).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
#[ignore = "needs PostgreSQL, and Python with DuckDB, pyarrow and openpyxl"]
fn duckdb_pyarrow_and_openpyxl_read_every_format_back_equal() {
    let python = std::env::var("ETLD_TEST_PYTHON").expect("ETLD_TEST_PYTHON should name a Python that has the readers");
    for backend in [Backend::Sqlite, Backend::Postgres] {
        let sandbox = with_orders(backend);
        for ending in ["csv", "csv.gz", "ndjson", "ndjson.gz", "parquet", "xlsx"] {
            export(&sandbox, "orders", &format!("out.{ending}"));
            export(&sandbox, "SELECT * FROM orders WHERE id < 0", &format!("empty.{ending}"));
        }
        export(
            &sandbox,
            "SELECT '=1+1' AS a, '{=A1}' AS b, 'https://example.com' AS c, 9007199254740993 AS d",
            "texts.xlsx",
        );
        let script = repository().join("tests/readers/read_back.py");
        execute(Command::new(&python).arg(script).arg(format!("{backend:?}")).current_dir(sandbox.path("")))
            .expect_code(0);
    }
}

on_both_databases! {
    fn a_step_writes_a_dated_file_that_loads_back_as_the_same_table(backend) {
        let sandbox = with_orders(backend);
        let keys = "sql = 'SELECT * FROM orders WHERE day <= :run_date OR day IS NULL'\nto = '{{ data_dir }}/out/orders-{{ run_date }}.parquet'";
        sandbox.write_config(&daily(&step("out", "export", keys)));
        sandbox.set_clock("2030-01-01T12:00:00Z");
        sandbox.etld(&["run"]).expect_code(0).expect_stdout("out  4 rows (orders-2030-01-01.parquet, ");
        assert_eq!(files_in(&sandbox, "data/out"), ["orders-2030-01-01.parquet"]);
        sandbox.etld(&["load", "data/out/orders-2030-01-01.parquet", "--into", "back"]).expect_code(0);
        let select = |table| sandbox.query(&format!("SELECT id, note, price, ratio, paid, day FROM {table} ORDER BY id"));
        assert_eq!(select("back"), select("orders"));
    }

    fn text_formats_spell_each_value_and_an_empty_result_has_its_header(backend) {
        let sandbox = with_orders(backend);
        let query = "SELECT id, note, paid, seen, sent, '' AS id, CAST(NULL AS TEXT) AS nothing_at_all FROM orders WHERE id < 3 ORDER BY 1";
        export(&sandbox, query, "out.csv");
        assert_eq!(
            sandbox.read("out.csv"),
            "id,note,paid,seen,sent,id_2,nothing_at_all\n\
             1,\"São \"\"Paulo\"\", a;b\nline 😀\",true,2027-01-31 16:05:00.250,2027-01-31T19:05:00Z,\"\",\n\
             2,007,false,1999-12-31 23:59:59,,\"\",\n"
        );
        export(&sandbox, "SELECT id, note, price, paid, day, sent FROM orders WHERE id = 2", "out.ndjson");
        assert_eq!(sandbox.read("out.ndjson"), "{\"id\":2,\"note\":\"007\",\"price\":0.05,\"paid\":false,\"day\":\"1970-01-01\",\"sent\":null}\n");
        assert_contains(&export(&sandbox, "SELECT id, note FROM orders WHERE id < 0", "out.csv"), "0 rows");
        assert_eq!(sandbox.read("out.csv"), "id,note\n");
    }

    fn a_table_is_found_in_its_own_letter_case_and_no_two_columns_share_a_name(backend) {
        let sandbox = with_orders(backend);
        sandbox.query("CREATE TABLE \"User\" AS SELECT 1 AS n");
        assert_contains(&export(&sandbox, "User", "out.csv"), "1 row");
        export(&sandbox, "SELECT 1 AS a, 2 AS a, 3 AS a_2", "out.ndjson");
        assert_eq!(sandbox.read("out.ndjson"), "{\"a\":1,\"a_3\":2,\"a_2\":3}\n");
    }

    fn a_computed_decimal_keeps_every_place_in_parquet(backend) {
        let sandbox = with_orders(backend);
        export(&sandbox, "SELECT sum(price) AS total FROM orders WHERE id = 2 UNION ALL SELECT 12345.125", "out.parquet");
        sandbox.etld(&["load", "out.parquet", "--into", "back"]).expect_code(0);
        assert_eq!(sandbox.query("SELECT CAST(total AS FLOAT) FROM back ORDER BY total"), ["0.05", "12345.125"]);
    }

    fn a_failure_or_a_kill_leaves_the_earlier_file_and_the_next_export_leaves_no_draft(backend) {
        let sandbox = with_orders(backend);
        sandbox.write("out/orders.csv", "yesterday");
        let overflows = "SELECT abs(-9223372036854775804 - id) FROM orders";
        for (subject, cause) in [(overflows, "Nothing was written"), ("DELETE FROM orders RETURNING id", "read"), ("ordrs", "ordrs")] {
            sandbox.etld(&["export", subject, "--to", "out/orders.csv"]).expect_code(1).expect_stderr(cause);
        }
        assert_eq!(files_in(&sandbox, "out"), ["orders.csv"]);
        let mut command = sandbox.command(&[], &["export", "orders", "--to", "out/orders.csv"]);
        assert_ne!(sandbox.spawn(command.env("ETLD_TEST_CRASH", format!("1:{}", sandbox.path("points").display()))).wait().code, 0);
        assert_eq!((sandbox.read("out/orders.csv"), files_in(&sandbox, "out").len()), ("yesterday".to_owned(), 2));

        assert_contains(&export(&sandbox, "orders", "out/orders.csv"), "4 rows");
        assert_eq!(files_in(&sandbox, "out"), ["orders.csv"]);
    }
}

#[test]
fn csv_escapes_only_what_a_spreadsheet_would_run_and_says_so() {
    let sandbox = with_orders(Backend::Sqlite);
    let (runs, harmless) =
        (["=1+1", "@SUM(A1)", "-2+cmd|x", "+Sheet2!A1"], ["+1 (555) 0100", "@ana", "-", "- a list!", "a=b"]);
    let query = format!("VALUES ('{}')", [&runs[..], &harmless].concat().join("'), ('"));
    assert_contains(&export(&sandbox, &query, "out.csv"), "4 values written with ' in front");
    assert_eq!(sandbox.read("out.csv"), format!("column1\n'{}\n{}\n", runs.join("\n'"), harmless.join("\n")));
    sandbox.etld(&["export", &query, "--to", "out.csv", "--set", "escape_formulas=false"]).expect_code(0);
    assert_eq!(sandbox.read("out.csv"), format!("column1\n{}\n{}\n", runs.join("\n"), harmless.join("\n")));
}

#[test]
fn what_a_sheet_cannot_hold_is_told_and_an_unknown_ending_is_refused() {
    let sandbox = with_orders(Backend::Sqlite);
    assert_contains(
        &export(&sandbox, "SELECT printf('%40000s', 'x') AS long", "out.xlsx"),
        "warning: long: 1 value cut to the 32,767",
    );
    let too_many =
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1048576) SELECT NULL FROM n";
    sandbox
        .etld(&["export", too_many, "--to", "many.xlsx"])
        .expect_code(1)
        .expect_stderr("no more than 1,048,575 rows");
    assert!(!sandbox.path("many.xlsx").exists());
    sandbox.etld(&["export", "orders", "--to", "out.json"]).expect_code(2).expect_stderr("must end in .csv, .ndjson");
}
