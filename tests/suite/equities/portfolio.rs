//! The portfolio, from trades and from holdings, in one currency and in several.

use super::*;
use crate::support::sandbox::repository;

const TRADES: &str = "date,symbol,shares,price\n";

fn figures(sandbox: &Sandbox, sql: &str) -> Vec<f64> {
    sandbox.query(sql)[0].split('|').map(|cell| cell.parse().unwrap()).collect()
}

#[track_caller]
fn assert_near(found: &[f64], expected: &[f64]) {
    let is_near = found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-3);
    assert!(is_near, "{found:?} is not {expected:?}");
}

on_both_databases! {
    /// The account is kept as a broker would: day by day, in the shares and prices of each day.
    fn the_figures_agree_with_an_account_that_is_kept_day_by_day(backend) {
        let market = Market::start();
        // The first trades are older than the two years that are fetched by default.
        let days = history(700, "2030-03-04", |day| 40.0 + (day * day % 23) as f64 / 8.0 + day as f64 / 16.0);
        let splits = [(100, 3.0), (450, 0.5)];
        let (mut shares, mut cost, mut realised, mut dividends, mut fees) = (0.0, 0.0, 0.0, 0.0, 0.0);
        let mut lines = Vec::new();
        let mut values = Vec::new();
        for (day, &(date, close, _)) in days.iter().enumerate() {
            let to_come: f64 = splits.iter().filter(|split| split.0 > day).map(|split| split.1).product();
            if let Some((_, ratio)) = splits.iter().find(|split| split.0 == day) {
                market.announce("AAA.SA", date, json!({"numerator": ratio, "denominator": 1}));
                shares *= ratio;
            }
            if day % 60 == 30 {
                market.announce("AAA.SA", date, json!({"amount": 0.25}));
                dividends += shares * 0.25 * to_come;
            }
            if day % 50 == 0 || day == 699 {
                let (traded, price) = (if day % 150 == 100 { -24.0 } else { 20.0 }, close * to_come + 0.5);
                if traded > 0.0 {
                    cost += traded * price + 1.5;
                } else {
                    realised += -traded * (price - cost / shares) - 1.5;
                    cost += traded * cost / shares;
                }
                shares += traded;
                fees += 1.5;
                lines.push(format!("{}; aaa.sa;{traded};{price};1.5\r\n", date.format("%d/%m/%Y")).replace('.', ",").replace("aaa,sa", "aaa.sa"));
            }
            values.push(shares * close * to_come);
        }
        market.set("AAA.SA", days.clone());
        market.set("BRLUSD=X", history(700, "2030-03-04", |day| if day == 699 { 0.25 } else { 0.1875 }));
        let sandbox = example(backend, &market, "AAA.SA").with_env("BASE_CURRENCY", "usd");
        lines.reverse();
        sandbox.write("trades.csv", format!("\u{feff}Date;Symbol;Shares;Price;Fees\r\n{}", lines.concat()));
        let summary = sandbox.etld(&["run"]).expect_code(0).stdout;

        let day_gain = values[699] - values[698] - 20.0 * (days[699].1 + 0.5);
        let found = figures(&sandbox, "SELECT shares, average_cost, value, day_gain, unrealised, realised, dividends, fees FROM positions");
        assert_near(&found, &[shares, cost / shares, values[699], day_gain, values[699] - cost, realised, dividends, fees]);
        for (day, rate) in [(449, 0.1875), (600, 0.1875), (699, 0.25)] {
            let value = figures(&sandbox, &format!("SELECT value FROM positions_history WHERE date = '{}'", days[day].0));
            assert_near(&value, &[values[day] * rate]);
        }
        assert_contains(&words(&summary).replace(',', ""), &format!("all USD {:.0} ", values[699] * 0.25));
        assert_eq!(sandbox.telegram.files().len(), 2);
    }

    fn selling_more_than_is_held_fails_and_an_edited_or_removed_trade_takes_effect(backend) {
        let market = Market::start();
        ["A", "B"].into_iter().for_each(|symbol| market.set(symbol, history(30, "2030-03-04", |_| 10.0)));
        let sandbox = example(backend, &market, "A B");
        sandbox.write("trades-b.csv", format!("{TRADES}2030-02-05,B,-1,9\n2030-02-05,B,4,8\n"));
        sandbox.write("trades-a.csv", format!("{TRADES}2030-02-01,A,10,8\n2030-02-05,A,-15,9\n"));
        let summary = sandbox.etld(&["run"]).expect_code(1).stdout;
        assert_contains(&summary, "A: the trade of 2030-02-05 sells 15, and only 10 are held");
        assert_contains(&summary, "the totals leave out A");
        assert_contains(&words(&summary), "USD 30 0 +6");

        let positions = "SELECT symbol, shares, realised FROM positions ORDER BY 1";
        sandbox.write("trades-a.csv", format!("{TRADES}2030-02-01,A,10,8\n2030-02-05,A,-10,9\n"));
        sandbox.etld(&["run"]).expect_code(0);
        assert_eq!(sandbox.query(positions), ["A|0|10", "B|3|1"]);
        std::fs::remove_file(sandbox.path("trades-b.csv")).unwrap();
        sandbox.etld(&["run"]).expect_code(0);
        assert_eq!(sandbox.query(positions), ["A|0|10"]);
        sandbox.write("trades-a.csv", TRADES);
        assert_lacks(&sandbox.etld(&["run"]).expect_code(0).stdout, "Sales");
    }

    fn a_holding_follows_a_split_by_itself_and_one_that_the_user_enters_is_not_applied_twice(backend) {
        let market = Market::start();
        market.set("X", history(30, "2030-03-04", |_| 80.0));
        let sandbox = example(backend, &market, "X");
        sandbox.write("holdings.csv", "symbol,shares,cost\nX,10,60\n");
        let run = |count, last: &str| {
            market.set("X", history(count, last, |_| if count == 30 { 80.0 } else { 20.0 }));
            let summary = morning_after(&sandbox, date(last)).expect_code(0).stdout;
            assert_contains(&words(&summary), "USD 800 0 +200");
            summary
        };
        run(30, "2030-03-04");
        market.announce("X", date("2030-03-05"), json!({"numerator": 4, "denominator": 1}));
        assert_contains(&run(31, "2030-03-05"), "X split 4:1 on 2030-03-05; you hold 40");
        assert_lacks(&run(32, "2030-03-06"), "split");
        sandbox.write("holdings.csv", "symbol,shares,cost\nX,40,15\n");
        assert_lacks(&run(33, "2030-03-07"), "split");
    }

    fn pence_are_converted_as_pounds_and_a_missing_rate_is_said_and_never_taken_as_one(backend) {
        let market = Market::start();
        for (symbol, close) in [("UK.L", 700.0), ("BR.SA", 30.0), ("US", 10.0), ("GBPUSD=X", 1.25)] {
            market.set(symbol, history(30, "2030-03-04", |_| close));
        }
        market.announce("UK.L", date("2030-02-20"), json!({"amount": 10}));
        let sandbox = example(backend, &market, "UK.L BR.SA US").with_env("BASE_CURRENCY", "USD");
        sandbox.write("trades.csv", format!("{TRADES}2030-02-01,UK.L,50,600\n2030-02-04,UK.L,50,6\n"));
        sandbox.write("holdings.csv", "symbol,shares,cost\nBR.SA,10,30\nUS,5,10\n");
        let summary = words(&sandbox.etld(&["run"]).expect_code(0).stdout);
        for part in ["the total in USD leaves out BR.SA: no rate from BRL", "GBP 700 0 +100", "part USD 925 0 +125", "GBP 0 10 0"] {
            assert_contains(&summary, part);
        }
        assert_eq!(sandbox.query("SELECT DISTINCT series FROM positions_history"), ["USD, without BR.SA"]);

        market.set("BRLUSD=X", history(20, "2030-02-15", |_| 0.25));
        sandbox.etld(&["run"]).expect_stdout("no rate from BRL for 2030-03-04");
        market.set("BRLUSD=X", history(30, "2030-03-01", |_| 0.25));
        assert_contains(&words(&sandbox.etld(&["run"]).stdout), "all USD 1,000 0 +125");
    }

    fn the_first_releases_project_still_runs_and_todays_takes_over_its_tables(backend) {
        let market = Market::start();
        market.set("X", history(300, "2030-03-04", |day| if day == 299 { 0.2 } else { 20.0 }));
        let sandbox = Sandbox::on(backend, "");
        let copy_in = |folder: &str| {
            let folder = repository().join(folder);
            for file in glob::glob(&format!("{}/sql/*", folder.display())).unwrap().map(Result::unwrap) {
                sandbox.write(file.strip_prefix(&folder).unwrap(), std::fs::read(&file).unwrap());
            }
            let config = std::fs::read_to_string(folder.join("etld.toml")).unwrap();
            sandbox.write_config(&pointed_at(&market, &config));
        };
        sandbox.write("holdings.csv", "symbol,shares,cost\nX,10,15\n");
        sandbox.set_clock("2030-03-05T00:05:00Z");
        for folder in ["tests/fixtures/format-1/configs/example-equities", "examples/equities"] {
            copy_in(folder);
            let run = sandbox.spawn(sandbox.command(&[], &["run"]).env("TICKERS", "X")).wait().expect_code(0);
            assert_contains(&words(&run.stdout), "USD 200 0 +50");
        }
    }
}

#[test]
fn trades_in_a_symbol_whose_history_is_stored_without_events_have_it_read_again_at_once() {
    let market = Market::start();
    market.set("X", history(30, "2030-03-04", |_| 20.0));
    market.announce("X", date("2030-02-11"), json!({"numerator": 2, "denominator": 1}));
    let sandbox = example(Backend::Sqlite, &market, "X");
    sandbox.etld(&["run"]).expect_code(0);
    sandbox.query("DROP TABLE bars_events; ALTER TABLE bars_symbols DROP COLUMN last_read");
    sandbox.write("trades.csv", format!("{TRADES}2030-02-01,X,10,30\n2030-02-12,X,-15,20\n"));
    sandbox.etld(&["run"]).expect_code(0);
    assert_eq!(sandbox.query("SELECT shares, average_cost, realised FROM positions"), ["5|15|75"]);
}

#[test]
fn a_history_that_is_adjusted_before_its_split_is_reported_leaves_the_holding_out_until_then() {
    let market = Market::start();
    market.set("A", history(30, "2030-03-01", |_| 100.0));
    let sandbox = example(Backend::Sqlite, &market, "A");
    sandbox.write("trades.csv", "date,symbol,side,shares,price\n2030-02-05,A,BUY,12,100\n2030-02-06,A,Sell,2,100\n");
    sandbox.etld(&["run"]).expect_code(0);
    assert_eq!(figures(&sandbox, "SELECT shares, value FROM positions"), [10.0, 1000.0]);

    let days = history(31, "2030-03-04", |_| 10.0);
    market.set("A", days.clone());
    for _ in 0..2 {
        assert_contains(
            &sandbox.etld(&["run"]).expect_code(0).stdout,
            "the totals leave out A: its prices were rescaled",
        );
    }
    market.announce("A", days[30].0, json!({"numerator": 10, "denominator": 1}));
    sandbox.etld(&["run"]).expect_code(0);
    assert_eq!(figures(&sandbox, "SELECT shares, value FROM positions"), [100.0, 1000.0]);
}
