//! What the tracker makes of a provider's faults, as they arrive day by day.

use super::*;

/// Serves `days` for X.L beside a sound symbol, and runs on the morning after the last of them.
fn run_after(sandbox: &Sandbox, market: &Market, days: &[Day]) -> String {
    let last = days.last().unwrap().0;
    market.set("X.L", days.to_vec());
    market.set("FINE.L", history(40, &last.to_string(), |_| 500.0));
    morning_after(sandbox, last).expect_code(0).stdout
}

fn tables(sandbox: &Sandbox) -> [Vec<String>; 3] {
    ["bars", "bars_events", "bars_findings"]
        .map(|table| sandbox.query(&format!("SELECT * FROM {table} WHERE symbol = 'X.L' ORDER BY 2, 3")))
}

on_both_databases! {
    fn a_unit_error_is_mended_and_said_once_and_day_by_day_gives_the_same_tables_as_all_at_once(backend) {
        let market = Market::start();
        let days = history(30, "2030-03-15", |day| if day == 20 || day >= 27 { 7.0 } else { 700.0 });
        let sandbox = project(backend, &market.server, "symbols = 'X.L'");
        let summaries: Vec<String> = (20..=30).map(|count| run_after(&sandbox, &market, &days[..count])).collect();
        let said: Vec<usize> = (0..summaries.len()).filter(|run| summaries[*run].contains("100 times too low")).collect();
        assert_eq!(said, [1, 8]);
        assert_eq!(sandbox.query("SELECT close, provider_close, count(*) FROM bars GROUP BY 1, 2 ORDER BY 3"), ["7|0.07|4", "7|NULL|26"]);

        let at_once = project(backend, &market.server, "symbols = 'X.L'");
        run_after(&at_once, &market, &days);
        assert_eq!(tables(&sandbox), tables(&at_once));
    }

    fn a_doubtful_bar_is_held_out_of_movers_crossings_and_profit_and_the_total_names_it(backend) {
        let market = Market::start();
        let days = history(260, "2030-03-05", |day| if day == 258 { 14.0 } else { 700.0 });
        let sandbox = example(backend, &market, "X.L FINE.L").with_env("BASE_CURRENCY", "GBP");
        sandbox.write("holdings.csv", "symbol,shares,cost\nX.L,100,6\nFINE.L,10,4\n");
        let summary = run_after(&sandbox, &market, &days[..259]);
        assert_contains(&summary, "X.L 2030-03-04: held out a doubtful move from 7 to 0.14");
        assert_contains(&summary, "the totals leave out X.L: its price of 2030-03-04 is doubtful");
        let reports = words(summary.split_once("Portfolio").unwrap().1);
        assert_contains(&reports, "part GBP 50 0 +10");
        assert_lacks(&reports, "X.L");

        let summary = run_after(&sandbox, &market, &days);
        assert_contains(&words(&summary), "all GBP 750 0 +110");
        assert_lacks(&summary, "doubtful");
        assert_eq!(sandbox.query("SELECT return_day, average_20, low_52w FROM today WHERE symbol = 'X.L'"), ["0|7|5.25"]);
    }

    fn no_figure_reaches_back_across_a_doubtful_move_that_lasted(backend) {
        let market = Market::start();
        let sandbox = example(backend, &market, "X.L");
        let days = history(60, "2030-03-04", |day| if day < 50 { 8000.0 } else { 400.0 });
        assert_contains(&run_after(&sandbox, &market, &days), "start afresh");
        assert_eq!(sandbox.query("SELECT close, return_month, average_20, high_52w FROM today"), ["4|NULL|NULL|5"]);
    }
}

#[test]
fn a_split_that_the_provider_adjusts_late_is_mended_until_it_does() {
    let market = Market::start();
    let sandbox = project(Backend::Sqlite, &market.server, "symbols = 'X.L'");
    let days = history(30, "2030-03-15", |day| if day < 20 { 8000.0 } else { 2000.0 });
    run_after(&sandbox, &market, &days[..20]);
    market.announce("X.L", days[20].0, json!({"numerator": 4, "denominator": 1}));
    assert_contains(&run_after(&sandbox, &market, &days[..21]), "mended for the 4:1 split of 2030-03-04");
    assert_lacks(&run_after(&sandbox, &market, &days[..29]), "mended");
    let closes = "SELECT min(close), max(close), count(provider_close) FROM bars";
    assert_eq!(sandbox.query(closes), ["20|20|20"]);
    run_after(&sandbox, &market, &history(30, "2030-03-15", |_| 2000.0));
    assert_eq!(sandbox.query(closes), ["20|20|0"]);
    assert_eq!(sandbox.query("SELECT * FROM bars_events"), ["X.L|2030-03-04|split|4"]);
}

#[test]
fn a_late_correction_arrives_within_30_days_and_the_symbols_take_turns() {
    let market = Market::start();
    let symbols = ["A", "B", "C", "D", "E", "F"];
    let sandbox = project(Backend::Sqlite, &market.server, &format!("symbols = {symbols:?}"));
    let mut histories_read = Vec::new();
    for (count, last) in
        [(40, "2030-03-04"), (45, "2030-03-11"), (50, "2030-03-18"), (55, "2030-03-25"), (62, "2030-04-03")]
    {
        let days = history(count, last, |day| if day == 3 && count == 40 { 11.0 } else { 10.0 });
        symbols.iter().for_each(|symbol| market.set(symbol, days.clone()));
        let before = market.server.requests().len();
        morning_after(&sandbox, date(last)).expect_code(0);
        let requests = market.server.requests();
        histories_read.push(requests[before..].iter().filter(|request| first_day(request).year() < 2030).count());
    }
    assert_eq!(sandbox.query("SELECT max(close) FROM bars"), ["10"]);
    assert_eq!(histories_read[1..].iter().sum::<usize>(), 6);
    assert!(histories_read[1..].iter().all(|count| *count < 6), "{histories_read:?}");
}

#[test]
fn a_crash_and_a_fall_by_a_special_dividend_are_shown_as_they_are() {
    let market = Market::start();
    market.set("CRASH", history(30, "2030-03-04", |day| if day < 29 { 50.0 } else { 20.0 }));
    market.set("PAYER", history(30, "2030-03-04", |day| if day < 29 { 50.0 } else { 25.0 }));
    market.announce("PAYER", date("2030-03-04"), json!({"amount": 25}));
    market.announce("PAYER", date("2030-03-04"), json!({"numerator": 1, "denominator": 2}));
    let sandbox = example(Backend::Sqlite, &market, "CRASH PAYER");
    let summary = sandbox.etld(&["run"]).expect_stdout("✅ equities ok").stdout;
    assert_contains(&words(&summary), "PAYER 25 -50 CRASH 20 -60");
    assert_eq!(sandbox.query("SELECT count(*) FROM bars_findings"), ["0"]);
}

#[test]
fn a_feed_that_stops_is_a_holiday_for_two_weekdays_and_fails_on_the_third() {
    let market = Market::start();
    market.set("X", history(30, "2030-03-07", |_| 10.0));
    let sandbox = example(Backend::Sqlite, &market, "X");
    morning_after(&sandbox, date("2030-03-07")).expect_code(0);
    morning_after(&sandbox, date("2030-03-11")).expect_code(0).expect_stdout("no trading");
    let failed = morning_after(&sandbox, date("2030-03-12")).expect_code(1);
    assert_lacks(&failed.expect_stdout("no bar for 3 weekdays, since 2030-03-07").stdout, "Movers");
}

#[test]
fn zeroes_junk_filler_and_a_close_outside_its_range_affect_only_themselves() {
    let market = Market::with(|request| {
        let symbol = request.path.rsplit('/').next().unwrap();
        let mut reply = chart(symbol, &history(40, "2030-03-04", |_| 8.0));
        let columns = &mut reply["chart"]["result"][0]["indicators"];
        match symbol {
            "BROKEN" => columns["quote"] = 5.into(),
            "FILLER" => columns["quote"][0]["volume"] = vec![0; 40].into(),
            "JUNK" => columns["adjclose"][0]["adjclose"][9] = "-Infinity".into(),
            "RANGE" => columns["quote"][0]["high"][30] = 7.5.into(),
            _ => ["open", "high", "low"].iter().for_each(|name| columns["quote"][0][name][35] = 0.into()),
        }
        Some(Reply::json(200, &reply))
    });
    let sandbox = example(Backend::Sqlite, &market, "BROKEN FILLER JUNK RANGE ZERO");
    let first = sandbox.etld(&["run"]).expect_stdout("1 of 5 symbols not stored: BROKEN").stdout;
    assert_contains(&first, "RANGE 2030-02-19: kept a price outside its day's range");
    assert_contains(&first, "one price and no volume for 20 bars or more: FILLER");
    assert_eq!(sandbox.query("SELECT count(*), min(adj_close), count(low) FROM bars"), ["160|8|159"]);
    assert_eq!(sandbox.query("SELECT low_52w FROM today WHERE symbol = 'ZERO'"), ["6"]);
    let sandbox = sandbox.with_env("TICKERS", "JUNK RANGE ZERO");
    assert_lacks(&sandbox.etld(&["run"]).expect_code(0).stdout, "outside");
}

#[test]
fn a_refused_user_agent_gives_way_to_another_unless_the_user_chose_it() {
    let market = Market::with(|request| {
        (request.header("user-agent") != Some("Mozilla/5.0")).then(|| Reply::text(429, "Too Many Requests"))
    });
    market.set("X", history(9, "2030-03-04", |_| 1.0));
    let run = project(Backend::Sqlite, &market.server, "symbols = 'X'").run();
    assert_eq!((&*run.status, run.step("bars").attempts), ("ok", 1));
    let chosen = project(Backend::Sqlite, &market.server, "symbols = 'X'\nuser_agent = 'Mozilla/4.0'\nretries = 0");
    chosen.etld(&["run"]).expect_code(1).expect_stdout("try another `user_agent`");
}

#[test]
fn a_split_on_a_day_that_is_still_open_counts_only_if_the_history_has_been_adjusted_for_it() {
    for (earlier_close, splits) in [(20.0, "1"), (80.0, "0")] {
        let market = Market::start();
        market.set("X", history(9, "2030-03-04", |day| if day < 8 { earlier_close } else { 20.0 }));
        market.announce("X", date("2030-03-04"), json!({"numerator": 4, "denominator": 1}));
        let sandbox = project(Backend::Sqlite, &market.server, "symbols = 'X'");
        sandbox.set_clock("2030-03-04T18:00:00Z");
        sandbox.etld(&["run"]).expect_stdout("8 new");
        assert_eq!(sandbox.query("SELECT count(*) FROM bars_events"), [splits]);
    }
}
