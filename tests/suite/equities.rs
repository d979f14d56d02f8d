//! The kind `bars` against fakes with each provider's traps, and `examples/equities` on top of it.

mod faults;
mod portfolio;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use chrono::{Datelike, Days, NaiveDate, TimeZone};
use chrono_tz::America::{New_York, Sao_Paulo};
use serde_json::{Value, json};

use crate::support::config::{daily, step};
use crate::support::http::{Reply, Request, Server};
use crate::support::process::Output;
use crate::support::{Backend, Sandbox, assert_contains, assert_lacks};

/// A date, a close, and an adjusted close.
type Day = (NaiveDate, f64, f64);

fn date(text: &str) -> NaiveDate {
    text.parse().unwrap()
}

/// The weekdays up to `last`, with a close for each that `price` works out from its number.
fn history(count: usize, last: &str, price: impl Fn(usize) -> f64) -> Vec<Day> {
    let weekdays = std::iter::successors(Some(date(last)), NaiveDate::pred_opt)
        .filter(|day| day.weekday().number_from_monday() <= 5)
        .take(count);
    let days: Vec<NaiveDate> = weekdays.collect();
    days.into_iter().rev().enumerate().map(|(number, day)| (day, price(number), price(number))).collect()
}

/// Yahoo's reply, with the single-precision noise that it has.
fn chart(symbol: &str, days: &[Day]) -> Value {
    let (zone, currency) = if symbol.ends_with(".SA") { (Sao_Paulo, "BRL") } else { (New_York, "USD") };
    let currency = if symbol.ends_with(".L") { "GBp" } else { currency };
    let at =
        |day: NaiveDate, hour| zone.from_local_datetime(&day.and_hms_opt(hour, 0, 0).unwrap()).unwrap().timestamp();
    let column = |value: fn(&Day) -> f64| days.iter().map(|day| f64::from(value(day) as f32)).collect::<Vec<_>>();
    let meta = json!({"symbol": symbol, "currency": currency, "exchangeTimezoneName": zone.name(), "priceHint": 2, "dataGranularity": "1d"});
    let Some((last, ..)) = days.last() else {
        return json!({"chart": {"result": [{"meta": meta, "indicators": {"quote": [{}], "adjclose": [{}]}}], "error": null}});
    };
    let quote = json!({"open": column(|day| day.1), "high": column(|day| day.1 * 1.25), "low": column(|day| day.1 * 0.75),
        "close": column(|day| day.1), "volume": vec![1000; days.len()]});
    let mut series = json!({"meta": meta, "timestamp": days.iter().map(|day| at(day.0, 10)).collect::<Vec<_>>(),
        "indicators": {"quote": [quote], "adjclose": [{"adjclose": column(|day| day.2)}]}});
    series["meta"]["currentTradingPeriod"] = json!({"regular": {"start": at(*last, 10), "end": at(*last, 16)}});
    json!({"chart": {"result": [series], "error": null}})
}

fn complaint(status: u16, code: &str, description: &str) -> Reply {
    Reply::json(status, &json!({"chart": {"result": null, "error": {"code": code, "description": description}}}))
}

struct Market {
    server: Server,
    symbols: Arc<Mutex<HashMap<String, Vec<Day>>>>,
    /// Each with its symbol and date.
    events: Arc<Mutex<Vec<(String, NaiveDate, Value)>>>,
}

impl Market {
    fn start() -> Self {
        Self::with(|_| None)
    }

    /// `intercept` may answer a request in the market's place.
    fn with(intercept: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) -> Self {
        let symbols = Arc::<Mutex<HashMap<String, Vec<Day>>>>::default();
        let served = symbols.clone();
        let events = Arc::<Mutex<Vec<(String, NaiveDate, Value)>>>::default();
        let announced = events.clone();
        let server = Server::start(move |request| {
            if !request.header("user-agent").unwrap().starts_with("Mozilla/") {
                return Reply::text(429, "Edge: Too Many Requests");
            }
            assert_eq!((request.param("interval"), request.param("range")), (Some("1d"), None));
            let symbol =
                request.path.strip_prefix("/v8/finance/chart/").unwrap().replace("%5E", "^").replace("%3D", "=");
            intercept(request).unwrap_or_else(|| match served.lock().unwrap().get(&symbol) {
                Some(days) => {
                    let mut reply = chart(&symbol, &days[days.partition_point(|day| day.0 < first_day(request))..]);
                    for (of, day, event) in announced.lock().unwrap().iter() {
                        if *of == symbol && *day >= first_day(request) {
                            let kind = if event["amount"].is_null() { "splits" } else { "dividends" };
                            reply["chart"]["result"][0]["events"][kind][event["date"].to_string()] = event.clone();
                        }
                    }
                    Reply::json(200, &reply)
                }
                None => complaint(404, "Not Found", "No data found, symbol may be delisted"),
            })
        });
        Self { server, symbols, events }
    }

    /// Adds a split or a dividend, given as Yahoo gives it.
    fn announce(&self, symbol: &str, day: NaiveDate, mut event: Value) {
        event["date"] = day.and_hms_opt(15, 0, 0).unwrap().and_utc().timestamp().into();
        self.events.lock().unwrap().push((symbol.to_owned(), day, event));
    }

    fn set(&self, symbol: &str, days: Vec<Day>) {
        self.symbols.lock().unwrap().insert(symbol.to_owned(), days);
    }
}

fn first_day(request: &Request) -> NaiveDate {
    chrono::DateTime::from_timestamp(request.param("period1").unwrap().parse().unwrap(), 0).unwrap().date_naive()
}

/// 2030-03-05 is a Tuesday.
fn project(backend: Backend, server: &Server, keys: &str) -> Sandbox {
    let keys =
        format!("base_url = '{}'\nstart = 2029-01-01\nrate = '1000/s'\nretry_delay = '1ms'\n{keys}", server.url());
    let sandbox = Sandbox::on(backend, &daily(&step("bars", "bars", &keys)));
    sandbox.set_clock("2030-03-05T00:05:00Z");
    sandbox
}

fn morning_after(sandbox: &Sandbox, day: NaiveDate) -> Output {
    sandbox.set_clock(&format!("{}T00:05:00Z", day + Days::new(1)));
    sandbox.etld(&["run"])
}

/// A summary without its layout.
fn words(summary: &str) -> String {
    summary.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The rows that one reply for the symbol X leads to, after `change` to it.
fn stored_from(now: &str, change: impl Fn(&mut Value)) -> Vec<String> {
    let mut reply = chart("X", &history(3, "2030-03-04", |day| 50.1 + day as f64));
    change(&mut reply["chart"]["result"][0]);
    let server = Server::start(move |_| Reply::json(200, &reply));
    let sandbox = project(Backend::Sqlite, &server, "symbols = 'x'");
    sandbox.set_clock(now);
    sandbox.etld(&["run"]).expect_code(0);
    sandbox.query("SELECT date, close FROM bars ORDER BY date")
}

#[test]
fn yahoos_cells_are_read_with_care() {
    const NIGHT: &str = "2030-03-05T00:05:00Z";
    let all = ["2030-02-28|50.1", "2030-03-01|51.1", "2030-03-04|52.1"];
    assert_eq!(stored_from(NIGHT, |_| {}), all);
    for unfinished in ["2030-03-04T18:00:00Z", "2030-03-04T21:20:00Z"] {
        assert_eq!(stored_from(unfinished, |_| {}), all[..2]);
    }
    assert_eq!(
        stored_from(NIGHT, |series| series["indicators"]["quote"][0]["close"][1] = Value::Null),
        [all[0], all[2]]
    );
    let repeats_its_last_date =
        |series: &mut Value| series["timestamp"][1] = (series["timestamp"][2].as_i64().unwrap() - 60).into();
    assert_eq!(stored_from(NIGHT, repeats_its_last_date), [all[0], all[2]]);
    let stamp = |series: &mut Value, zone: &str, time: &str| {
        series["meta"]["exchangeTimezoneName"] = zone.into();
        series["timestamp"][1] = chrono::DateTime::parse_from_rfc3339(time).unwrap().timestamp().into();
    };
    assert_eq!(stored_from(NIGHT, |series| stamp(series, "America/Sao_Paulo", "2030-02-28T23:00:00-03:00")), all);
    assert_eq!(stored_from(NIGHT, |series| stamp(series, "America/Los_Angeles", "2030-03-01T17:00:00-08:00")), all);
    assert_eq!(stored_from(NIGHT, |series| series["meta"]["currency"] = "GBp".into())[0], "2030-02-28|0.501");
    let adjusted_long_ago =
        |series: &mut Value| series["indicators"]["quote"][0]["close"][0] = f64::from(0.128348_f32).into();
    assert_eq!(stored_from(NIGHT, adjusted_long_ago)[0], "2030-02-28|0.128348");
}

#[test]
fn a_refusal_or_a_symbol_that_never_had_a_bar_is_never_no_data() {
    let mut quarterly = chart("X", &history(3, "2030-03-04", |_| 1.0));
    quarterly["chart"]["result"][0]["meta"]["dataGranularity"] = "3mo".into();
    let replies = [
        (Reply::text(429, "Too Many Requests"), 5, "status 429"),
        (Reply::text(200, "Edge: Too Many Requests"), 5, "Too Many Requests"),
        (Reply::text(200, ""), 5, "an empty reply"),
        (Reply::new(200, "text/html", "<html>Will be right back</html>"), 5, "a web page"),
        (Reply::json(200, &quarterly), 1, "bars of 3mo"),
        (Reply::json(200, &chart("X", &[])), 1, "has had no bar"),
        (complaint(400, "Bad Request", "Data doesn't exist for startDate = 1000, endDate = 2000"), 1, "has had no bar"),
    ];
    for (reply, attempts, cause) in replies {
        let run = project(Backend::Sqlite, &Server::start(move |_| reply.clone()), "symbols = 'X'").run();
        assert_eq!((&*run.status, run.step("bars").attempts), ("failed", attempts), "{cause}");
        assert_contains(run.step("bars").message(), cause);
    }
}

#[test]
fn after_a_block_only_the_symbols_that_are_left_are_asked_for_and_the_default_wait_is_minutes() {
    let blocked = Arc::new(Mutex::new(true));
    let state = blocked.clone();
    let market = Market::with(move |request| {
        (request.path.ends_with("/C") && std::mem::take(&mut *state.lock().unwrap()))
            .then(|| Reply::new(200, "text/html", "<html>Will be right back</html>"))
    });
    ["A", "B", "C"].into_iter().for_each(|symbol| market.set(symbol, history(9, "2030-03-04", |_| 1.0)));
    let sandbox = project(Backend::Sqlite, &market.server, "symbols = 'A B C'");
    sandbox.etld(&["run"]).expect_code(0).expect_stdout("27 rows (27 new)").expect_stdout("2 attempts");
    assert_eq!(market.server.requests().len(), 4);

    *blocked.lock().unwrap() = true;
    sandbox.write_config(&daily(&step(
        "bars",
        "bars",
        &format!("symbols = 'C'\nbase_url = '{}'", market.server.url()),
    )));
    sandbox.start(&["run"]).wait_for_log("attempt 1 failed, next in 3 min");
}

#[test]
fn two_steps_share_a_table_and_a_known_symbol_that_comes_back_empty_is_named() {
    let market = Market::start();
    ["A", "B"].into_iter().for_each(|symbol| market.set(symbol, history(20, "2030-03-04", |_| 1.0)));
    let second = step("second", "bars", &format!("symbols = 'B'\nbase_url = '{}'", market.server.url()));
    let sandbox = project(Backend::Sqlite, &market.server, &format!("symbols = 'A'\n{second}"));
    sandbox.run();
    market.set("B", Vec::new());
    sandbox.etld(&["run"]).expect_stdout("7 rows (0 new)").expect_stdout("no bars at all, not even old ones, for B");
    assert_eq!(sandbox.query("SELECT symbol FROM bars_symbols ORDER BY 1"), ["A", "B"]);
}

on_both_databases! {
    fn history_comes_once_then_recent_days_with_their_corrections_and_a_weekend_is_no_data(backend) {
        let market = Market::start();
        let mut days = history(100, "2030-03-07", |day| 100.0 + day as f64);
        let late = days.remove(97);
        market.set("^GSPC", days);
        let sandbox = project(backend, &market.server, "symbols = ['^GSPC']");
        sandbox.set_clock("2030-03-08T00:05:00Z");
        sandbox.etld(&["run"]).expect_stdout("99 rows (99 new)");

        market.set("^GSPC", history(101, "2030-03-08", |day| 100.0 + day as f64));
        sandbox.set_clock("2030-03-09T00:05:00Z");
        sandbox.etld(&["run"]).expect_stdout("9 rows (2 new)");
        assert!(first_day(&market.server.requests()[1]) > late.0 - Days::new(14));
        assert_eq!(sandbox.run().status, "ok");
        sandbox.set_clock("2030-03-10T00:05:00Z");
        sandbox.etld(&["run"]).expect_code(0).expect_stdout("no data: no trading on Sat 2030-03-09");
        assert_eq!(sandbox.query("SELECT count(*), max(close) FROM bars"), ["101|200"]);
    }

    fn a_split_or_a_dividend_refreshes_the_whole_history_even_what_the_provider_has_dropped(backend) {
        let market = Market::start();
        market.set("X", history(60, "2030-03-04", |_| 400.0));
        let sandbox = project(backend, &market.server, "symbols = 'X'");
        sandbox.run();
        market.set("X", history(50, "2030-03-05", |_| 100.0));
        sandbox.set_clock("2030-03-06T00:05:00Z");
        sandbox.etld(&["run"]).expect_stdout("(1 new, 60 changed)").expect_stdout("history read again: X");
        assert_eq!(sandbox.query("SELECT count(*), min(close), max(close), max(high) FROM bars"), ["61|100|100|125"]);

        let mut days = history(51, "2030-03-06", |_| 100.0);
        days[..50].iter_mut().for_each(|day| day.2 = 99.0);
        market.set("X", days);
        sandbox.set_clock("2030-03-07T00:05:00Z");
        sandbox.run();
        assert_eq!(sandbox.query("SELECT adj_close, count(*) FROM bars GROUP BY 1 ORDER BY 1"), ["99|61", "100|1"]);
    }

    fn the_example_reports_the_good_tickers_names_the_bad_one_and_never_looks_ahead(backend) {
        let market = Market::start();
        let price = |day: usize| 100.0 + (day * day % 37) as f64 + day as f64 / 4.0;
        market.set("AAA", history(300, "2030-03-04", price));
        market.set("BBB.SA", history(300, "2030-03-04", |day| if day == 299 { 15.0 } else { 20.0 }));
        let sandbox = example(backend, &market, "aaa, BBB.SA,NOPE");
        sandbox.write("holdings.csv", "Symbol;Shares;Cost\naaa;10;100\nBBB.SA;1000;10,50\n");
        let run = sandbox.run();
        assert_eq!(run.steps.iter().filter(|step| step.status != "ok" && step.name != "trades").map(|step| &*step.name).collect::<Vec<_>>(), ["bars"]);
        let message = sandbox.telegram.messages().remove(0).text;
        assert_contains(&message, "❌ bars  1 of 3 symbols not stored: NOPE");
        for part in ["BRL 15,000 -5,000 +4,500", "BBB.SA 15.00 -25.0 -25", "BBB.SA fell below 200-day", "BBB.SA 52-week low"] {
            assert_contains(&words(&message), part);
        }
        assert!(sandbox.telegram.files()[0].bytes.starts_with(b"\x89PNG"));

        sandbox.etld(&["run", "--date", "2030-03-01"]);
        for (day, last) in [("2030-03-04", 299), ("2030-02-28", 297)] {
            let mean = |count: usize, last: usize| (last + 1 - count..=last).map(price).sum::<f64>() / count as f64;
            let change = |back: usize| 100.0 * (price(last) / price(last - back) - 1.0);
            let year = || (last - 251..=last).map(price);
            let expected = [change(1), change(21), change(252), mean(20, last), mean(50, last), mean(200, last), mean(200, last - 1),
                year().fold(0.0, f64::max) * 1.25, year().fold(f64::MAX, f64::min) * 0.75];
            let columns = "return_day, return_month, return_year, average_20, average_50, average_200, previous_200, high_52w, low_52w";
            let row = sandbox.query(&format!("SELECT {columns} FROM indicators WHERE symbol = 'AAA' AND date = '{day}'")).remove(0);
            for (found, expected) in row.split('|').zip(expected) {
                assert!((found.parse::<f64>().unwrap() - expected).abs() < 1e-4, "{row} on {day}: expected {expected}");
            }
        }
        assert_eq!(sandbox.query("SELECT max(date) FROM today"), ["2030-02-28"]);
    }

    fn the_example_warns_of_stale_symbols_gaps_and_unpriced_holdings_and_forgets_a_dropped_ticker(backend) {
        let market = Market::start();
        let mut gappy = history(30, "2030-03-04", |_| 10.0);
        gappy.remove(28);
        market.set("GAPPY", gappy);
        market.set("FINE", history(30, "2030-03-04", |_| 10.0));
        market.set("STALE.SA", history(30, "2030-02-20", |_| 10.0));
        let sandbox = example(backend, &market, "FINE,GAPPY,STALE.SA");
        sandbox.write("holdings.csv", "symbol,shares,cost\nOTHER,1,1\n");
        let summary = sandbox.etld(&["run"]).expect_code(0).stdout;
        for part in ["ok, with a warning", "STALE.SA since 2030-02-20", "GAPPY   2030-03-01", "leave out OTHER"] {
            assert_contains(&summary, part);
        }
        assert_lacks(&sandbox.with_env("TICKERS", "FINE").etld(&["run"]).stdout, "STALE");
    }
}

fn example(backend: Backend, market: &Market, tickers: &str) -> Sandbox {
    in_market(Sandbox::example(backend, "equities"), market, tickers)
}

#[test]
fn the_equities_template_reports_its_movers() {
    let (sandbox, market) = (Sandbox::new(""), Market::start());
    market.set("RISER", history(300, "2030-03-04", |day| 100.0 + day as f64));
    sandbox.init(&["--template", "equities"]);
    let sandbox = in_market(sandbox, &market, "RISER");
    sandbox.etld(&["run"]).expect_code(0).expect_stdout("Movers").expect_stdout("399");
    assert!(sandbox.telegram.files()[0].is_photo);
}

fn pointed_at(market: &Market, config: &str) -> String {
    assert_eq!(config.matches("symbols =").count(), 1);
    config.replace("symbols =", &format!("base_url = '{}'\nrate = '1000/s'\nsymbols =", market.server.url()))
}

fn in_market(sandbox: Sandbox, market: &Market, tickers: &str) -> Sandbox {
    let sandbox = sandbox.with_env("TICKERS", tickers);
    sandbox.write("etld.toml", pointed_at(market, &sandbox.read("etld.toml")));
    sandbox.set_clock("2030-03-05T00:05:00Z");
    sandbox
}

/// Alpaca, in pages of two, whose tokens need encoding.
fn alpaca(request: &Request) -> Reply {
    if request.header("APCA-API-SECRET-KEY") != Some("invented-secret") {
        return Reply::new(403, "text/html", "<html>Forbidden</html>");
    }
    assert_eq!((&*request.path, request.param("feed"), request.param("end")), ("/v2/stocks/bars", Some("sip"), None));
    let symbol = request.param("symbols").unwrap();
    // The first day lies before a 3:2 split and a dividend.
    let factor = |day: &str| match (request.param("adjustment").unwrap(), day.starts_with("2029")) {
        ("all", true) => 0.49,
        ("all", false) => 0.5,
        ("raw", true) => 1.5,
        _ => 1.0,
    };
    let days = ["2029-07-02T04", "2030-03-01T05", "2030-03-04T05", "2030-03-05T05"];
    let bars: Vec<Value> = days
        .iter()
        .map(|day| json!({"t": format!("{day}:00:00Z"), "o": 9, "h": 11, "l": 8, "c": 10.0 * factor(day), "v": 500}))
        .collect();
    Reply::json(
        if symbol == "A$B" { 400 } else { 200 },
        &match (symbol, request.param("page_token")) {
            ("A$B", _) => json!({"message": "invalid symbol: A$B"}),
            ("GHOST", _) => json!({"bars": {}, "next_page_token": null}),
            (_, None) => json!({"bars": {symbol: bars[..1]}, "next_page_token": "b3+h/Q=="}),
            (_, Some("b3+h/Q==")) => json!({"bars": null, "next_page_token": "last"}),
            _ => json!({"bars": {symbol: bars[1..]}, "next_page_token": null}),
        },
    )
}

#[test]
fn alpaca_gives_both_adjustments_across_short_pages_without_the_unfinished_day() {
    let server = Server::start(alpaca);
    let sandbox = project(Backend::Sqlite, &server, "provider = 'alpaca'\nsymbols = 'EXMP, GHOST, A$B'");
    sandbox.etld(&["validate"]).expect_code(2).expect_stderr("alpaca needs the variable APCA_API_KEY_ID");
    let sandbox = sandbox.with_env("APCA_API_KEY_ID", "invented-id").with_env("APCA_API_SECRET_KEY", "wrong-secret");
    let refused = sandbox.run();
    assert_contains(refused.step("bars").message(), "check APCA_API_KEY_ID");
    assert_eq!(refused.step("bars").attempts, 1);

    let sandbox = sandbox.with_env("APCA_API_SECRET_KEY", "invented-secret");
    sandbox.set_clock("2030-03-05T18:00:00Z");
    assert_contains(sandbox.run().step("bars").message(), "2 of 3 symbols not stored: A$B, GHOST");
    let rows = sandbox.query("SELECT * FROM bars ORDER BY date");
    let days = [("2029-07-02", 4.9), ("2030-03-01", 5.0), ("2030-03-04", 5.0)];
    assert_eq!(rows, days.map(|(day, adjusted)| format!("EXMP|{day}|9|11|8|10|{adjusted}|500|NULL|NULL")));
    let events = sandbox.query("SELECT * FROM bars_events ORDER BY kind");
    assert_eq!(events, ["EXMP|2030-03-01|dividend|0.2", "EXMP|2030-03-01|split|1.5"]);
}
