//! The project that a newcomer meets first.

use crate::support::{Backend, Sandbox, assert_contains};

/// Each symbol with its last close and that day's change in percent, the largest move first.
fn movers_in(csv: &str) -> Vec<(&str, f64, f64)> {
    let bars: Vec<Vec<&str>> = csv.lines().skip(1).map(|line| line.split(',').collect()).collect();
    let by_symbol = bars.chunk_by(|a, b| a[0] == b[0]).map(|bars| {
        let close = |back: usize| bars[bars.len() - back][5].parse::<f64>().unwrap();
        (bars[0][0], close(1), 100.0 * (close(1) / close(2) - 1.0))
    });
    let mut movers: Vec<_> = by_symbol.collect();
    movers.sort_by(|a, b| b.2.abs().total_cmp(&a.2.abs()));
    movers
}

on_both_databases! {
    fn the_demo_reports_the_true_movers_and_can_run_again(backend) {
        let sandbox = Sandbox::example(backend, "demo").without_telegram();
        let csv = sandbox.read("invented-bars.csv");
        for _ in 0..2 {
            let summary = sandbox.etld(&["run"]).expect_code(0).expect_stdout("invented").stdout;
            assert!(summary.starts_with("✅ demo"), "{summary}");
            let table: Vec<_> = summary.lines().skip_while(|line| !line.starts_with("symbol")).skip(1).collect();
            for (index, (symbol, close, change)) in movers_in(&csv)[..5].iter().enumerate() {
                let cells: Vec<_> = table[index].split_whitespace().collect();
                assert_eq!((cells[0], cells[1].parse(), cells[2].parse()), (*symbol, Ok(*close), format!("{change:.1}").parse::<f64>()));
            }
            let counts = sandbox.query("SELECT (SELECT COUNT(*) FROM bars), COUNT(*), COUNT(above_average) FROM indicators");
            assert_eq!(counts, ["150|150|36"]);
        }
    }

    fn the_demo_stops_at_an_impossible_price(backend) {
        let sandbox = Sandbox::example(backend, "demo");
        sandbox.write("invented-bars.csv", sandbox.read("invented-bars.csv") + "GHOSTS,2025-12-05,5.00,6.00,4.00,60.00,60.00,100\n");
        assert_eq!(sandbox.run().statuses(), ["ok", "failed", "skipped", "skipped"]);
        assert_contains(&sandbox.telegram.wait_for_message("demo failed at prices").text, "GHOSTS");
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
