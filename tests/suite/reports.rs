//! Tables, charts and files in the summary, the finer checks, and warnings about a step's habits.

use crate::support::config::{command, daily, sql, step};
use crate::support::telegram::Failure;
use crate::support::{Backend, Sandbox, assert_contains};

const SERIES: &str = "SELECT '2027-01-01' AS day, 1.5 AS price UNION ALL SELECT '2027-01-02', 2.5";

fn table_of(query: &str) -> String {
    let summary = Sandbox::new(&daily(&sql("r", "report", query))).etld(&["run", "--no-notify"]).expect_code(0).stdout;
    summary.split("\n\n").nth(2).unwrap().strip_prefix("r\n").unwrap().to_owned()
}

#[test]
fn numbers_are_written_as_people_write_them() {
    let table = table_of(
        "SELECT 2027 AS year, 1234567 AS sold, 1.0/3 AS share, -3.0 AS move UNION ALL SELECT 2026, 12, 0.02, 0.5",
    );
    assert_eq!(table, "year       sold  share  move\n2027  1,234,567  0.333  -3.0\n2026         12  0.020  +0.5");
    assert_eq!(
        table_of("SELECT 9007199254740993 AS n, -0.00001 * 7 / 3 AS tiny"),
        "                    n        tiny\n9,007,199,254,740,993  -0.0000233"
    );
}

#[test]
fn a_value_that_is_not_zero_never_looks_it() {
    let table = table_of("SELECT 65000.123456 AS n UNION ALL SELECT -0.004 UNION ALL SELECT 1e-12");
    assert_eq!(table.split_whitespace().collect::<Vec<_>>(), ["n", "+65,000.12", "-0.0040", "1.00e-12"]);
}

#[test]
fn a_table_too_wide_for_a_phone_is_written_row_by_row() {
    let table = table_of(
        "SELECT 'Anvil Works Incorporated' AS name, 1234.5 AS revenue, 'São Paulo' AS city, NULL AS note, 12 AS staff",
    );
    assert_eq!(table, "Anvil Works Incorporated\n  revenue 1,234.5 · city São Paulo\n  staff 12");
}

#[test]
fn any_numbers_make_a_chart_and_what_cannot_be_drawn_is_a_warning_with_the_table() {
    let drawable = [
        SERIES,
        "SELECT 'only', 0",
        "SELECT 'a', 1e15 UNION ALL SELECT 'b', NULL UNION ALL SELECT '😀', -1e-9",
        "SELECT 1, 'x', 2 UNION ALL SELECT 1, 'y', 2",
    ];
    let steps = drawable.iter().enumerate().flat_map(|(number, query)| {
        ["line", "bar"].map(|kind| sql(&format!("{kind}{number}"), "report", query) + &format!("chart = '{kind}'\n"))
    });
    let sandbox = Sandbox::new(&daily(
        &(steps.collect::<String>() + &sql("words", "report", "SELECT 'a' AS x, 'b' AS y") + "chart = 'line'"),
    ));
    sandbox
        .etld(&["run"])
        .expect_code(0)
        .expect_stdout("no chart: a chart needs numbers in `y`")
        .expect_stdout("x  y\na  b");
    assert_eq!(sandbox.telegram.files().iter().filter(|file| file.is_photo).count(), 8);
    assert_eq!(sandbox.telegram.files()[0].bytes, std::fs::read(sandbox.path("data/reports/daily-line0.png")).unwrap());
}

#[test]
fn a_file_that_telegram_will_not_take_never_costs_a_summary() {
    let sandbox = Sandbox::new(&daily(&(sql("trend", "report", SERIES) + "chart = 'line'")));
    sandbox.telegram.fail_when(|call| (call.method == "sendphoto").then_some(Failure::NoRightToSend));
    sandbox.run();
    assert!(!sandbox.telegram.files()[0].is_photo, "a refused photo goes as a document");

    sandbox.telegram.fail_when(|call| (call.method != "sendmessage").then_some(Failure::TooLarge));
    sandbox.run();
    assert_contains(&sandbox.telegram.messages()[2].text, ".png could not be sent");

    sandbox.telegram.fail_when(|call| (call.method != "sendmessage").then_some(Failure::BadGateway));
    let _daemon = sandbox.start_daemon();
    let runs = ["2026-01-01", "2026-01-02"].map(|date| {
        let run = sandbox.start(&["run", "--date", date]);
        sandbox.telegram.wait_for_message(date);
        run
    });
    sandbox.telegram.recover();
    crate::support::wait_until("both charts", || sandbox.telegram.files().len() == 3);
    drop(runs);
}

on_both_databases! {
    fn an_attached_file_has_every_row_and_no_cell_that_a_spreadsheet_would_run(backend) {
        let query = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100) \
                     SELECT -i AS \"=n\", '=1+1' AS a, ' @x;-y' AS b, 'say \"hi\"' AS c, NULL AS d FROM n";
        let sandbox = Sandbox::on(backend, &daily(&(sql("all", "report", query) + "attach = true\ntitle = 'All <rows>'")));
        sandbox.etld(&["run", "--date", "2027-01-02"]).expect_stdout("… and 70 more rows");
        let file = sandbox.telegram.files().remove(0);
        assert_eq!((&*file.name, &*file.caption, file.is_photo), ("all-2027-01-02.csv", "All <rows>", false));
        let text = String::from_utf8(file.bytes).unwrap();
        let lines: Vec<&str> = text.lines().collect();
        assert_eq!(lines[..2], ["\u{feff}\"'=n\",\"a\",\"b\",\"c\",\"d\"", r#"-1,"'=1+1","' @x;'-y","say ""hi""","#]);
        assert_eq!(lines.len(), 101);
    }

    fn a_table_can_be_bounded_kept_from_shrinking_and_fresh_by_weekdays(backend) {
        let check = |name, keys| step(name, "check", &format!("table = 't'\non_failure = 'continue'\n{keys}"));
        let checks = [check("most", "max_rows = 1"), check("grows", "never_shrinks = true"), check("fresh", "fresh = { column = 'day', within = '1d', weekdays = true }")];
        let sandbox = Sandbox::on(backend, &daily(&checks.concat()));
        sandbox.write("data/.keep", "");
        sandbox.query("CREATE TABLE t (day DATE); INSERT INTO t VALUES ('2027-01-07'), ('2027-01-08')");
        let monday = sandbox.etld(&["run", "--date", "2027-01-11", "--json"]).run();
        assert_eq!(monday.statuses(), ["failed", "ok", "ok"]);
        sandbox.query("DELETE FROM t WHERE day = '2027-01-07'");
        let tuesday = sandbox.etld(&["run", "--date", "2027-01-12", "--json"]).run();
        assert_eq!(tuesday.statuses(), ["ok", "failed", "failed"]);
        assert_eq!(tuesday.step("grows").message(), "t has 1 row, and had 2 at the last run");
        assert_contains(tuesday.step("fresh").message(), "2 days old without weekends");
    }
}

#[test]
fn a_step_that_is_unusually_slow_or_dry_is_reported_even_under_notify_failures() {
    let sandbox =
        Sandbox::on(Backend::Sqlite, &daily(&format!("notify = 'failures'\n{}", command("a", "source ./today"))));
    for script in [["true"; 5].as_slice(), &["sleep 8"], &["exit 99"; 3]].concat() {
        sandbox.write("today", script);
        sandbox.run();
    }
    let messages = sandbox.telegram.messages();
    assert_eq!(messages.len(), 2);
    assert_contains(&messages[0].text, ", and usually takes ");
    assert_contains(&messages[1].text, "no data for 3 runs in a row");
}
