//! Declared types reach the table, and a column that etld made widens where a user's own is never altered.

use parquet::data_type::{ByteArrayType, DoubleType, Int32Type, Int64Type};

use crate::load::{config, fails, inbox, loads, rows, runs_clean, runs_with_warning};
use crate::load_changes::advised_sql;
use crate::load_formats::fixtures::{column, parquet};
use crate::load_sources::project;
use crate::support::config::sql;
use crate::support::{Backend, Sandbox, assert_contains, assert_lacks};

fn postgres_types(sandbox: &Sandbox, table: &str) -> Vec<String> {
    sandbox.query(&format!("SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0 ORDER BY attnum"))
}

on_both_databases! {
    fn a_time_window_finds_the_same_rows_however_times_are_spelled(backend) {
        let window = "CREATE TABLE found AS SELECT id FROM t WHERE at >= :previous_slot AND at < :slot \
                      UNION ALL SELECT id + 10 FROM t WHERE zoned BETWEEN :previous_slot AND :slot";
        let sandbox = Sandbox::on(backend, &(config("a.csv", "") + &sql("window", "sql", window)));
        sandbox.write("a.csv", "id,at,zoned\n1,2027-01-01 10:00:00,2027-01-01T00:05:00.5Z\n2,2027-01-01 00:05:00,2027-01-02T00:05:00.5Z\n\
                                3,2027-01-02 00:04:59.5,2027-01-02T00:05:00Z\n4,2027-01-02 00:05:00,2027-01-01T00:04:59.9Z\n");
        sandbox.etld(&["run", "--date", "2027-01-02"]).expect_code(0);
        assert_eq!(sandbox.query("SELECT id FROM found ORDER BY id"), ["1", "2", "3", "11", "13"]);
    }

    fn columns_that_etld_made_widen_and_all_that_stands_on_them_survives(backend) {
        let sandbox = inbox(backend, "key = 'id'");
        loads(&sandbox, "a", "id,price,day,later,big\n1,4,2026-01-01,,9007199254740993\n");
        sandbox.query("CREATE VIEW dear AS SELECT id, price, later FROM t WHERE price > 4; CREATE VIEW dearest AS SELECT max(price) AS top FROM dear;
                       CREATE INDEX by_price ON t (price); CREATE TABLE child (id INTEGER REFERENCES t ON DELETE CASCADE); INSERT INTO child VALUES (1)");
        let summary = loads(&sandbox, "b", "id,price,day,later,big\n2,4.75,2026-01-02 10:30,9,0.5\n3,5,2026-01-03,10,1\n");
        for note in ["widened price from integer to float", "widened day from date to timestamp", "widened big from integer to decimal"] {
            assert_contains(&summary, note);
        }
        assert_eq!(rows(&sandbox)[..2], ["1|4|2026-01-01 00:00:00|NULL|9007199254740993", "2|4.75|2026-01-02 10:30:00|9|0.5"]);
        assert_eq!(sandbox.query("SELECT top, (SELECT max(later) FROM dear), (SELECT count(*) FROM child) FROM dearest"), ["5|10|1"]);
        assert_contains(&fails(&sandbox, "c", "id,later\n4,soon\n"), "is not a number");
        sandbox.query("DROP INDEX by_price");
    }

    fn a_key_and_a_users_column_are_never_altered_and_the_advice_works(backend) {
        let sandbox = inbox(backend, "key = 'id'");
        loads(&sandbox, "a", "id,price\n1,4\n");
        assert_contains(&fails(&sandbox, "b", "id,price\n1.5,4\n"), "etld widens no key");
        sandbox.query("DROP TABLE t; CREATE TABLE t (id INTEGER, price INTEGER)");
        let error = fails(&sandbox, "b", "id,price\n2,4.75\n");
        sandbox.query(advised_sql(&error));
        runs_clean(&sandbox);
        assert_eq!(rows(&sandbox), ["1|4", "2|4.75"]);
    }

    fn a_column_turns_to_text_only_when_told_to(backend) {
        let sandbox = inbox(backend, "key = 'id'");
        loads(&sandbox, "a", "id,zip\n1,10115\n");
        fails(&sandbox, "b", "id,zip\n2,01067\n");
        sandbox.write_config(&config("inbox/*.csv", "key = 'id'\ncolumns = { zip = 'text' }"));
        runs_clean(&sandbox);
        assert_eq!(sandbox.query("SELECT zip FROM t WHERE zip < '1' OR zip = '10115' ORDER BY id"), ["10115", "01067"]);
    }

    fn parquet_columns_have_their_declared_types(backend) {
        let schema = "required int64 amount (DECIMAL(12,2)); required binary note (STRING); required binary raw;
                                  optional int32 day (DATE); required double x;";
        let file = parquet(schema, 1, |group, _| {
            column::<Int64Type>(group, &[950, 2500, 10000], &[]);
            column::<ByteArrayType>(group, &vec!["31/01/2026".into(); 3], &[]);
            column::<ByteArrayType>(group, &vec![vec![0u8, 255].into(); 3], &[]);
            column::<Int32Type>(group, &[], &[&[0; 3]]);
            column::<DoubleType>(group, &[f64::NAN, f64::INFINITY, 1.0], &[]);
        });
        let sandbox = Sandbox::on(backend, &config("a.parquet", ""));
        sandbox.write("a.parquet", file);
        let summary = runs_clean(&sandbox);
        assert_eq!(sandbox.query("SELECT note, length(raw) FROM t WHERE amount > 50"), ["31/01/2026|2"]);
        if backend == Backend::Postgres {
            assert_eq!(postgres_types(&sandbox, "t"), ["numeric(12,2)", "text", "bytea", "date", "double precision"]);
            assert_eq!(sandbox.query("SELECT x FROM t ORDER BY amount"), ["NaN", "Infinity", "1"]);
        } else {
            assert_eq!(sandbox.query("SELECT type FROM pragma_table_info('t')"), ["REAL", "TEXT", "BLOB", "DATE", "REAL"]);
            assert_eq!(sandbox.query("SELECT x FROM t ORDER BY amount"), ["NULL", "inf", "1"]);
            assert_contains(&summary, "1 NaN value stored as NULL");
        }
    }

    fn a_sqlite_sources_types_count_where_its_values_keep_to_them(backend) {
        let source = Sandbox::new("");
        source.query("CREATE TABLE src (note TEXT, day DATE, ok BOOLEAN, n INTEGER, at DATETIME, raw BLOB);
                      INSERT INTO src VALUES ('2026-01-31', NULL, 1, 4.5, 1767225600, x'00ff')");
        let sandbox = project(backend, &source.database.url(), "query = 'SELECT * FROM src'");
        let command = ["load", &source.database.url(), "--into", "t", "--set", "query=SELECT * FROM src", "--dry-run"];
        sandbox.etld(&command).expect_stdout("note text, day date, ok boolean, n float, at integer, raw bytes");
    }

    fn columns_knows_bytes_json_and_uuid(backend) {
        let sandbox = Sandbox::on(backend, &config("a.json", "key = 'id'\ncolumns = { id = 'uuid', doc = 'json', raw = 'bytes' }"));
        sandbox.write("a.json", r#"[{"id": "ABCDEF00-0000-0000-0000-000000000000", "doc": {"a": {"b": 7}}, "raw": "\\x00ff", "n": 1}]"#);
        runs_clean(&sandbox);
        assert_eq!(sandbox.query("SELECT id, doc -> 'a' ->> 'b', length(raw), n FROM t"), ["abcdef00-0000-0000-0000-000000000000|7|2|1"]);
        sandbox.write("a.json", r#"[{"id": "7"}]"#);
        assert_contains(sandbox.run().steps[0].message(), "is not a UUID");
    }

    fn each_key_has_a_column_of_its_own_however_the_keys_are_split_over_loads(backend) {
        let long = "a_rather_long_name_for_a_key".repeat(3);
        let records = [r#"{"id": 1, "+1": 5}"#.to_owned(), r#"{"id": 2, "-1": 7}"#.into(), format!(r#"{{"id": 3, "{long}": {{"x": 1}}}}"#), format!(r#"{{"id": 4, "{long}": {{"y": 2, "x": 3}}}}"#)];
        for is_split in [false, true] {
            let sandbox = Sandbox::on(backend, &config("in/*.json", "key = 'id'"));
            for (number, record) in records.iter().enumerate() {
                sandbox.write(format!("in/{number}.json"), format!("[{record}]"));
                if is_split {
                    runs_clean(&sandbox);
                }
            }
            runs_clean(&sandbox);
            assert_eq!(rows(&sandbox), ["1|5|NULL|NULL|NULL", "2|NULL|7|NULL|NULL", "3|NULL|NULL|1|NULL", "4|NULL|NULL|3|2"]);
        }
    }

    fn a_column_that_stops_coming_from_a_file_gets_one_warning(backend) {
        let sandbox = inbox(backend, "key = 'id'");
        loads(&sandbox, "a", "id,price,stock\n1,4,2\n");
        sandbox.write("inbox/b.csv", "id,price\n1,5\n");
        runs_with_warning(&sandbox, "inbox/b.csv lacks stock");
        assert_lacks(&loads(&sandbox, "c", "id,price\n2,6\n"), "⚠️");
        assert_eq!(rows(&sandbox), ["1|5|2", "2|6|NULL"]);
    }
}

#[test]
fn sqlite_keeps_a_decimal_as_text_only_where_a_number_would_lose_digits() {
    let sandbox = inbox(Backend::Sqlite, "columns = { amount = 'decimal' }");
    loads(&sandbox, "a", "amount\n9.50\n100.00\n0.30000000000000004\n");
    assert_eq!(sandbox.query("SELECT max(amount) FROM t"), ["100"]);
    sandbox.write("inbox/b.csv", "amount\n12345678901234567890.12\n");
    runs_with_warning(&sandbox, "amount has more digits than a SQLite number keeps");
    assert_eq!(sandbox.query("SELECT amount FROM t"), ["9.5", "100", "0.30000000000000004", "12345678901234567890.12"]);
}

#[test]
fn a_text_decimal_column_becomes_numbers_and_keeps_its_indexes_triggers_and_views() {
    let sandbox = inbox(Backend::Sqlite, "key = 'id'");
    sandbox.query(
        "CREATE TABLE \"t\" (\"id\" INTEGER NOT NULL, \"amount\" DECIMAL_TEXT, \"long\" DECIMAL_TEXT, PRIMARY KEY (\"id\"));
         INSERT INTO t VALUES (1, '9.50', '0.12345678901234567890123'), (2, '100.00', NULL);
         CREATE INDEX by_amount ON t (amount); CREATE VIEW large AS SELECT id FROM t WHERE amount > 50;
         CREATE TABLE audit (id); CREATE TRIGGER noted AFTER INSERT ON t BEGIN INSERT INTO audit VALUES (new.id); END",
    );
    sandbox.write("inbox/a.csv", "id,amount\n3,25.00\n");
    assert_contains(&runs_with_warning(&sandbox, "long has more digits"), "amount now stored as numbers");
    assert_eq!(sandbox.query("SELECT id FROM t INDEXED BY by_amount ORDER BY amount"), ["1", "3", "2"]);
    assert_eq!(sandbox.query("SELECT * FROM large, audit; PRAGMA integrity_check"), ["2|3", "ok"]);
    runs_clean(&sandbox);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_postgres_query_keeps_its_types_and_its_odd_values() {
    let source = Sandbox::on(Backend::Postgres, "");
    source.query(
        r#"CREATE TYPE mood AS ENUM ('calm');
         CREATE TABLE src (id uuid, doc jsonb, list integer[], raw bytea, span interval, amount numeric(12,2), never date,
             note text, x double precision, until timestamptz, since date, exact numeric, feeling mood);
         INSERT INTO src VALUES ('abcdef00-0000-0000-0000-000000000000', '{"a": 1}', '{1,2}', '\x00ff', '1 day 02:00', 9.5, NULL,
             '2026-01-31', 'NaN', 'infinity', '-infinity', 'NaN', 'calm')"#,
    );
    let keys = "query = 'SELECT * FROM src'\nkey = 'id'";
    let copy = project(Backend::Postgres, &source.database.url(), keys);
    runs_clean(&copy);
    assert_eq!(postgres_types(&copy, "t")[..12], postgres_types(&source, "src")[..12]);
    source.query("ALTER TABLE src ALTER amount TYPE numeric(14,4); UPDATE src SET amount = 1.2345");
    assert_contains(&runs_clean(&copy), "widened amount from numeric(12,2) to decimal");
    assert_eq!(copy.query("SELECT * FROM t"), source.query("SELECT * FROM src"));

    let lite = project(Backend::Sqlite, &source.database.url(), keys);
    runs_clean(&lite);
    let stored = lite.query("SELECT typeof(raw), amount > 1, note, until, since FROM t");
    assert_eq!(stored, ["blob|1|2026-01-31|infinity|-infinity"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_view_that_is_made_again_keeps_its_grants_options_and_comments() {
    let sandbox = inbox(Backend::Postgres, "key = 'id'");
    loads(&sandbox, "a", "id,price\n1,4\n");
    sandbox.query(
        "CREATE VIEW v WITH (security_barrier) AS SELECT * FROM t; GRANT SELECT (price) ON v TO PUBLIC; COMMENT ON VIEW v IS 'it''s ours';
         CREATE MATERIALIZED VIEW m AS SELECT * FROM v; CREATE UNIQUE INDEX m_id ON m (id); GRANT SELECT ON m TO PUBLIC",
    );
    loads(&sandbox, "b", "id,price\n2,4.75\n");
    let facts = "SELECT obj_description(oid), reloptions, has_column_privilege('public', 'v', 'price', 'SELECT'),
        has_column_privilege('public', 'v', 'id', 'SELECT'), has_table_privilege('public', 'm', 'SELECT') FROM pg_class WHERE relname = 'v'";
    assert_eq!(sandbox.query(facts), ["it's ours|{security_barrier=true}|t|f|t"]);
    assert_eq!(sandbox.query("REFRESH MATERIALIZED VIEW CONCURRENTLY m; SELECT sum(price) FROM m"), ["8.75"]);
}
