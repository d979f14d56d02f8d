//! The project that a newcomer meets first.

use crate::support::{Backend, Sandbox, assert_contains};

/// Each symbol with its last close and that day's change in percent, the largest rise first.
fn movers_in(csv: &str) -> Vec<(&str, f64, f64)> {
    let bars: Vec<Vec<&str>> = csv.lines().skip(1).map(|line| line.split(',').collect()).collect();
    let by_symbol = bars.chunk_by(|a, b| a[0] == b[0]).map(|bars| {
        let close = |back: usize| bars[bars.len() - back][5].parse::<f64>().unwrap();
        (bars[0][0], close(1), 100.0 * (close(1) / close(2) - 1.0))
    });
    let mut movers: Vec<_> = by_symbol.collect();
    movers.sort_by(|a, b| b.2.total_cmp(&a.2));
    movers
}

on_both_databases! {
    fn the_demo_reports_the_true_movers_and_can_run_again(backend) {
        let sandbox = Sandbox::example(backend, "demo").without_telegram();
        let csv = sandbox.read("invented-bars.csv");
        for _ in 0..2 {
            let summary = sandbox.etld(&["run"]).expect_code(0).expect_stdout("invented").stdout;
            assert!(summary.starts_with("✅ demo"), "{summary}");
            let table: Vec<_> = summary.lines().skip_while(|line| !line.starts_with("Movers")).skip(2).collect();
            for (index, (symbol, close, change)) in movers_in(&csv)[..5].iter().enumerate() {
                let cells: Vec<_> = table[index].split_whitespace().collect();
                assert_eq!((cells[0], cells[1].parse(), cells[2].parse()), (*symbol, Ok(*close), format!("{change:.1}").parse::<f64>()));
            }
            assert_eq!(sandbox.query("SELECT (SELECT COUNT(*) FROM bars), COUNT(average_200) FROM indicators"), ["1510|5"]);
        }
    }

    fn the_demo_fails_at_an_impossible_price(backend) {
        let sandbox = Sandbox::example(backend, "demo");
        sandbox.write("invented-bars.csv", sandbox.read("invented-bars.csv") + "ANVILS,2026-12-30,5.00,6.00,4.00,60.00,60.00,100\n");
        assert_eq!(sandbox.run().step("prices").status, "failed");
        assert_contains(&sandbox.telegram.wait_for_message("demo failed at prices").text, "2026-12-30");
    }
}

#[test]
fn the_demo_runs_on_its_first_start_only() {
    let sandbox = Sandbox::example(Backend::Sqlite, "demo");
    sandbox.set_clock("2030-01-01T12:00:00Z");
    let mut first = sandbox.start_daemon();
    sandbox.telegram.wait_for_message("Movers (invented prices)");
    first.stop().expect_code(0);

    sandbox.set_clock("2030-01-02T00:05:00Z");
    let _second = sandbox.start_daemon();
    sandbox.telegram.wait_for_message("2030-01-02 ·");
    let dates: Vec<_> = sandbox.history().into_iter().map(|run| run.run_date).collect();
    assert_eq!(dates, ["2030-01-02", "2030-01-01"]);
}

#[test]
fn the_demo_has_the_same_sql_as_the_equity_tracker() {
    // Copies, because each project is mounted alone and Windows checks links out as text.
    let files = |project: &str| {
        let paths =
            glob::glob(&format!("{}/examples/{project}/sql/*", crate::support::sandbox::repository().display()))
                .unwrap();
        paths.map(|path| std::fs::read_to_string(path.unwrap()).unwrap()).collect::<Vec<_>>()
    };
    assert!(files("demo").len() > 5 && files("demo") == files("equities"));
}
