//! The kinds `sql`, `check` and `report`.

use crate::support::config::{command, daily, sql, step};
use crate::support::{Backend, Sandbox, assert_contains};

const PRICES: &str = "CREATE TABLE prices (symbol TEXT, day DATE, seen TIMESTAMPTZ, close DOUBLE PRECISION);
    INSERT INTO prices VALUES ('A;A', '2027-01-08', '2027-01-08T22:00:00Z', 1.5), ('<b>', '2027-01-07', NULL, -2)";

fn after_prices(backend: Backend, last: &str) -> Sandbox {
    Sandbox::on(backend, &daily(&(sql("prices", "sql", PRICES) + last)))
}

on_both_databases! {
    fn a_script_gets_the_runs_values_and_counts_the_rows_that_it_changed(backend) {
        let sandbox = Sandbox::on(backend, &daily(&step("a", "sql", "file = 'a.sql'")));
        let script = "BEGIN; CREATE TABLE t (day DATE, note TEXT); -- a comment; with :words\n\
                      INSERT INTO t VALUES (:run_date, :pipeline), (:previous_date, ':run_date;');\n\
                      SELECT 1; UPDATE t SET note = note || '!' WHERE day = :run_date; COMMIT;";
        sandbox.write("a.sql", script);
        let run = sandbox.etld(&["run", "--date", "2027-03-01", "--json"]).expect_code(0).run();
        assert_eq!(run.step("a").rows, Some(3));
        assert_eq!(sandbox.query("SELECT * FROM t ORDER BY day"), ["2027-02-28|:run_date;", "2027-03-01|daily!"]);
    }

    fn a_failing_statement_undoes_the_script_names_its_line_and_is_not_retried(backend) {
        let sandbox = after_prices(backend, &step("bad", "sql", "file = 'bad.sql'"));
        sandbox.write("bad.sql", "DELETE FROM prices;\n\nSELECT * FROM absent;");
        let run = sandbox.run();
        assert_contains(run.step("bad").message(), "bad.sql:3: ");
        assert_contains(run.step("bad").message(), "absent");
        assert_eq!(run.step("bad").attempts, 1);
        assert_eq!(sandbox.query("SELECT count(*) FROM prices"), ["2"]);
    }

    fn a_step_killed_just_after_its_commit_does_not_write_twice(backend) {
        let insert = sql("insert", "sql", "INSERT INTO t VALUES (1)") + "retry_delay = '1ms'";
        let sandbox = Sandbox::on(backend, &daily(&insert));
        std::fs::create_dir_all(sandbox.path("data")).unwrap();
        sandbox.query("CREATE TABLE t (n INTEGER)");
        sandbox.run();
        // The run is claimed, the step is started, and the third commit is the step's own.
        let point = if backend == Backend::Postgres { 8 } else { 6 };
        let crash = format!("{point}:{}", sandbox.path("points").display());
        let sandbox = sandbox.with_env("ETLD_TEST_CRASH", crash);
        let output = sandbox.etld(&["run", "--json"]).expect_stderr("an earlier attempt committed this");
        assert_eq!((output.run().step("insert").attempts, output.run().step("insert").rows), (2, Some(1)));
        assert_eq!(sandbox.query("SELECT count(*) FROM t"), ["2"]);
    }

    fn a_query_that_times_out_is_stopped_and_frees_its_locks(backend) {
        let endless = "DELETE FROM prices; WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n";
        let slow = sql("slow", "sql", endless) + "timeout = '1s'\nretries = 0\non_failure = 'continue'\n";
        let run = after_prices(backend, &(slow + &sql("next", "sql", "DELETE FROM prices"))).run();
        assert_eq!(run.step("slow").message(), "timed out after 1 s");
        assert_eq!(run.step("next").rows, Some(2));
    }

    fn a_violation_fails_the_run_with_sample_rows(backend) {
        let sandbox = after_prices(backend, &(sql("positive", "check", "SELECT symbol, close FROM prices WHERE close < 0") + &command("z", "true")));
        let run = sandbox.run();
        assert_eq!((run.statuses(), run.step("positive").attempts), (vec!["ok", "failed", "skipped"], 1));
        assert_contains(&sandbox.telegram.messages()[0].text, "❌ positive  1 violation\nsymbol  close\n<b>        -2");
    }

    fn a_table_must_have_its_rows_and_be_fresh_at_the_runs_date(backend) {
        let check = |name, keys| step(name, "check", &format!("table = 'prices'\non_failure = 'continue'\n{keys}"));
        let checks = [
            check("enough", "min_rows = 2"),
            check("too_few", "min_rows = 3"),
            check("fresh_day", "fresh = { column = 'day', within = '2d' }"),
            check("stale_day", "fresh = { column = 'day', within = '1d' }"),
            check("fresh_time", "fresh = { column = 'seen', within = '27h' }"),
            check("stale_time", "fresh = { column = 'seen', within = '26h' }"),
            check("misspelt", "fresh = { column = 'dya', within = '2d' }"),
        ];
        let run = after_prices(backend, &checks.concat()).etld(&["run", "--date", "2027-01-10", "--json"]).run();
        assert_eq!(run.statuses()[1..], ["ok", "failed", "ok", "failed", "ok", "failed", "failed"]);
        assert_eq!(run.step("too_few").message(), "prices has 2 rows, and should have at least 3");
        assert_contains(run.step("stale_day").message(), "its newest day is 2027-01-08, 2 days old");
        assert_contains(run.step("misspelt").message(), "dya");
    }

    fn a_report_adds_its_table_to_the_summary(backend) {
        let report = sql("list", "report", "SELECT symbol, day, close FROM prices WHERE day < :run_date ORDER BY day DESC");
        let sandbox = after_prices(backend, &(report + "title = 'Before {{ run_date }}'"));
        sandbox.etld(&["run", "--date", "2027-01-08"]).expect_code(0);
        assert_contains(&sandbox.telegram.messages()[0].text, "Before 2027-01-08\nsymbol  day         close\n<b>     2027-01-07     -2");
    }

    fn neither_a_misspelt_column_nor_a_stray_future_date_makes_a_check_pass(backend) {
        let stray = sql("stray", "sql", "INSERT INTO prices (day) VALUES ('9999-12-31')");
        let misspelt = sql("misspelt", "check", "SELECT * FROM prices WHERE \"clsoe\" < 0") + "on_failure = 'continue'\n";
        let fresh = step("fresh", "check", "table = 'prices'\nfresh = { column = 'day', within = '2d' }");
        let run = after_prices(backend, &[stray, misspelt, fresh].concat()).etld(&["run", "--date", "2028-01-01", "--json"]).run();
        assert_contains(run.step("misspelt").message(), "clsoe");
        assert_contains(run.step("fresh").message(), "its newest day is 2027-01-08");
    }

    fn a_large_table_is_fresh_by_its_last_row_too(backend) {
        let fill = "CREATE TABLE t (day TEXT); INSERT INTO t WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 30000) \
                    SELECT '01/02/2020' FROM s; INSERT INTO t VALUES ('2027-01-08')";
        let check = |within| step(within, "check", &format!("table = 't'\nfresh = {{ column = 'day', within = '{within}' }}"));
        let run = after_prices(backend, &[sql("fill", "sql", fill), check("2d"), check("1d")].concat()).etld(&["run", "--date", "2027-01-10", "--json"]).run();
        assert_eq!(run.statuses()[2..], ["ok", "failed"]);
        assert_contains(run.step("1d").message(), "its newest day is 2027-01-08");
    }

    fn a_report_or_a_check_cannot_change_data(backend) {
        let sandbox = after_prices(backend, &sql("sneaky", "report", "DELETE FROM prices RETURNING symbol"));
        assert_eq!(sandbox.run().statuses(), ["ok", "failed"]);
        assert_eq!(sandbox.query("SELECT count(*) FROM prices"), ["2"]);
    }
}

#[test]
fn a_database_that_is_down_is_retried_and_its_password_is_not_shown() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let steps = sql("a", "sql", "DELETE FROM t") + "retry_delay = '1ms'";
    let sandbox = Sandbox::new(&format!("database = 'postgres://ana:s3cret-word@{closed}/db'\n{}", daily(&steps)));
    let output = sandbox
        .etld(&["run"])
        .expect_stdout(&format!("cannot open postgres://{closed}/db"))
        .expect_stdout("4 attempts");
    assert!(!(output.stdout + &output.stderr + &sandbox.ledger.dump()).contains("s3cret"));
}
