//! The project that a newcomer meets first.

use std::fs;

use crate::support::sandbox::repository;
use crate::support::{Backend, Sandbox, assert_contains, assert_lacks};

/// Copies the files of the repository's folder `from` to the project's folder `to`.
fn copy_files(sandbox: &Sandbox, from: &str, to: &str) {
    for file in fs::read_dir(repository().join(from)).unwrap().map(Result::unwrap) {
        sandbox.write(format!("{to}/{}", file.file_name().display()), fs::read(file.path()).unwrap());
    }
}

/// The demo, with the tracker's SQL beside it as in the repository.
fn demo(backend: Backend) -> Sandbox {
    let sandbox = Sandbox::example(backend, "demo");
    copy_files(&sandbox, "examples/equities/sql", "../equities/sql");
    sandbox
}

/// Each symbol with its last close and that day's change in percent, the largest rise first.
fn movers_in(csv: &str) -> Vec<(&str, f64, f64)> {
    let bars: Vec<Vec<&str>> =
        csv.lines().skip(1).filter(|line| !line.contains("=X")).map(|line| line.split(',').collect()).collect();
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
        let sandbox = demo(backend).without_telegram();
        let csv = sandbox.read("invented-bars.csv");
        for is_first in [true, false] {
            let summary = sandbox.etld(&["run"]).expect_code(0).expect_stdout("invented").stdout;
            assert!(summary.starts_with("✅ demo"), "{summary}");
            for news in ["DYNAMO 2026-12-15: mended prices 100 times too high", "BEACON split 2:1 on 2026-08-17; you hold 30"] {
                assert_eq!(summary.contains(news), is_first, "{summary}");
            }
            let reports = summary.split_once("Portfolio").unwrap().1;
            assert_eq!(reports.matches("all USD").count(), 2, "{summary}");
            assert!(reports.lines().all(|line| line.chars().count() <= 34) && summary.len() < 2000, "{summary}");
            let table: Vec<_> = summary.lines().skip_while(|line| !line.starts_with("Movers")).skip(2).collect();
            for (index, (symbol, close, change)) in movers_in(&csv)[..5].iter().enumerate() {
                let cells: Vec<_> = table[index].split_whitespace().collect();
                assert_eq!((cells[0], cells[1].parse(), cells[2].parse()), (*symbol, Ok(*close), format!("{change:.1}").parse::<f64>()));
            }
            assert_eq!(sandbox.query("SELECT (SELECT COUNT(*) FROM bars), COUNT(average_200) FROM indicators"), ["1510|5"]);
        }
    }

    fn the_demo_holds_out_an_impossible_price(backend) {
        let sandbox = demo(backend);
        sandbox.write("invented-bars.csv", sandbox.read("invented-bars.csv") + "ANVILS,2026-12-31,5.00,6.00,4.00,60.00,60.00,100,USD,,\n");
        let summary = sandbox.etld(&["run"]).expect_code(0).stdout;
        assert_contains(&summary, "the totals leave out ANVILS: its price of 2026-12-31 is doubtful");
        assert_lacks(summary.split_once("Portfolio").unwrap().1, "ANVILS");
    }

    fn the_first_releases_demo_still_runs_and_todays_takes_over_its_tables(backend) {
        let sandbox = demo(backend);
        let (config, bars) = (sandbox.read("etld.toml"), sandbox.read("invented-bars.csv"));
        let old = "tests/fixtures/format-1/configs/example-demo";
        copy_files(&sandbox, &format!("{old}/sql"), "sql");
        sandbox.write_config(&fs::read_to_string(repository().join(old).join("etld.toml")).unwrap());
        sandbox.write("invented-symbols.csv", "symbol,currency\nFERRY4,BRL\n");
        sandbox.write("invented-bars.csv", "symbol,date,open,high,low,close,adj_close,volume\nFERRY4,2026-12-31,9.5,9.5,9.5,9.5,9.5,7\n");
        sandbox.etld(&["run"]).expect_code(0).expect_stdout("9,500");

        sandbox.write("etld.toml", config);
        sandbox.write("invented-bars.csv", bars);
        sandbox.etld(&["run"]).expect_code(0).expect_stdout("all USD");
    }
}

#[test]
fn the_demo_runs_on_its_first_start_only() {
    let sandbox = demo(Backend::Sqlite);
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
fn the_demo_template_runs_by_itself_and_sends_both_charts() {
    let sandbox = Sandbox::new("");
    sandbox.init(&["--template", "demo"]);
    sandbox.etld(&["run"]).expect_code(0).expect_stdout("all USD");
    assert_eq!(sandbox.telegram.files().iter().filter(|file| file.is_photo).count(), 2);
}
