//! Under any volume or outage, each distinct failure and alarm arrives, and a channel that is well gets everything.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};

use crate::support::config::{command, daily, sql};
use crate::support::daemon::{start_at, travel};
use crate::support::http::{Reply, Server};
use crate::support::process::Process;
use crate::support::telegram::Failure;
use crate::support::{Sandbox, assert_contains, assert_lacks, wait_until};

/// A pipeline that runs each minute, and whose step `a` runs the script that `run_minutes` is given.
fn each_minute(keys: &str) -> Sandbox {
    Sandbox::new(&daily(&format!("schedule = '* * * * *'\n{keys}\n{}", command("a", "source ./script"))))
}

fn start(sandbox: &Sandbox) -> Process {
    start_at(sandbox, "2030-01-01T11:59:01Z")
}

/// Runs one slot for each script, going on from the last run.
fn run_minutes(sandbox: &Sandbox, daemon: &Process, scripts: &[impl AsRef<str>]) {
    let noon: DateTime<Utc> = "2030-01-01T12:00:00Z".parse().unwrap();
    for (minute, script) in (sandbox.history().len()..).zip(scripts) {
        sandbox.write("script", script.as_ref());
        travel(sandbox, daemon, &(noon + TimeDelta::minutes(minute as i64)).to_rfc3339());
        sandbox.wait_for_runs(minute + 1);
    }
}

#[track_caller]
fn wait_for_empty_outbox(sandbox: &Sandbox) {
    let queued = || sandbox.etld(&["status", "--json"]).json::<serde_json::Value>()["queued_messages"].clone();
    wait_until("every message to be sent", || queued() == 0);
}

#[test]
fn a_failure_and_an_alarm_arrive_behind_any_number_of_different_warnings() {
    let sandbox = each_minute("");
    sandbox.query("CREATE TABLE t (n INTEGER)");
    let daemon = start(&sandbox);
    let warnings: Vec<String> = ('a'..='l').map(|letter| format!("echo ::warn feed-{letter} is late")).collect();
    run_minutes(&sandbox, &daemon, &warnings);
    run_minutes(&sandbox, &daemon, &["echo the disk is full; exit 1", "rm data/etl.db*"]);

    sandbox.telegram.wait_for_message("the disk is full");
    sandbox.telegram.wait_for_message("the database lost data");
    ('a'..='l').for_each(|letter| drop(sandbox.telegram.wait_for_message(&format!("feed-{letter} is late"))));
}

#[test]
fn a_failure_that_was_not_sent_does_not_make_the_next_one_a_repeat() {
    let sandbox = each_minute("");
    sandbox.write("script", "exit 3");
    sandbox.etld(&["run", "--no-notify"]).expect_code(1);
    let daemon = start(&sandbox);
    run_minutes(&sandbox, &daemon, &["exit 3"]);
    sandbox.telegram.wait_for_message("exited with code 3");
}

#[test]
fn after_an_outage_a_failure_does_not_overtake_its_pipelines_older_reports() {
    let steps = command("a", "source ./script") + &sql("stock", "report", "SELECT 'rope' AS item");
    let sandbox = Sandbox::new(&daily(&format!("schedule = '* * * * *'\nnotify = 'always'\n{steps}")));
    sandbox.telegram.begin_outage(Failure::BadGateway);
    let mut daemon = start(&sandbox);
    run_minutes(&sandbox, &daemon, &["true", "true", "true", "true", "exit 3", "exit 4"]);
    daemon.stop();
    sandbox.telegram.recover();
    let _daemon = sandbox.start_daemon();
    wait_for_empty_outbox(&sandbox);
    assert_contains(&sandbox.telegram.messages().last().unwrap().text, "exited with code 4");
}

#[test]
fn after_any_good_summary_the_same_failure_is_news_again() {
    let sandbox = each_minute(&command("first", "true"));
    let daemon = start(&sandbox);
    run_minutes(&sandbox, &daemon, &["exit 3"]);
    sandbox.etld(&["run", "--step", "first"]).expect_code(0);
    run_minutes(&sandbox, &daemon, &["exit 3"]);
    wait_until("the second failure", || sandbox.telegram.transcript().matches("exited with code 3").count() == 2);
}

#[test]
fn another_status_or_exit_code_is_another_failure_and_another_time_or_id_is_not() {
    let sandbox = each_minute("notify = 'failures'");
    let daemon = start(&sandbox);
    let failing =
        |status, code| format!("echo $ETLD_SLOT request $RANDOM: HTTP {status} after $RANDOM ms; exit {code}");
    run_minutes(
        &sandbox,
        &daemon,
        &[failing(503, 1), failing(503, 1), failing(401, 1), failing(401, 22), "true".into()],
    );

    sandbox.telegram.wait_for_message("Recovered after 4 failed runs");
    let messages = sandbox.telegram.messages();
    assert_eq!(messages.len(), 4, "{messages:#?}");
    for (message, parts) in
        messages.iter().zip([["HTTP 503", "code 1"], ["HTTP 401", "code 1"], ["HTTP 401", "code 22"]])
    {
        parts.iter().for_each(|part| assert_contains(&message.text, part));
    }
}

#[test]
fn recovered_is_said_only_once_the_step_that_failed_has_worked() {
    let steps = command("gate", "source ./script") + "on_no_data = 'stop'\n" + &command("build", "test -e mended");
    let sandbox = Sandbox::new(&daily(&steps));
    for script in ["true", "exit 99"] {
        sandbox.write("script", script);
        sandbox.etld(&["run"]);
    }
    assert_lacks(&sandbox.telegram.transcript(), "Recovered");

    sandbox.write("script", "true");
    sandbox.write("mended", "");
    sandbox.etld(&["run"]).expect_code(0);
    assert_contains(&sandbox.telegram.messages().pop().unwrap().text, "Recovered after");
}

#[test]
fn forty_reports_at_once_all_arrive_within_telegrams_limit() {
    let pipeline = |number| {
        format!(
            "[[pipeline]]\nname = 'shop{number}'\n{}",
            sql("sales", "report", &format!("SELECT 'total-{number}.' AS sold"))
        )
    };
    let sandbox = Sandbox::new(&(1..=40).map(pipeline).collect::<String>());
    sandbox.query("CREATE TABLE t (n INTEGER)");
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
    sandbox.wait_for_runs(40);
    // Messages that are late only because they are paced are no backlog.
    travel(&sandbox, &daemon, "2030-01-02T00:08:00Z");

    let calls = sandbox.telegram.wait_for_calls("sendMessage", 40);
    (1..=40).for_each(|number| assert_contains(&sandbox.telegram.transcript(), &format!("total-{number}.")));
    assert!(calls.windows(10).all(|ten| ten[9].at - ten[0].at > Duration::from_secs(5)), "over one a second");
}

#[test]
fn after_an_outage_alarms_go_whole_and_first_and_the_digest_keeps_each_warning() {
    let sandbox = each_minute("notify = 'always'");
    sandbox.query("CREATE TABLE t (n INTEGER)");
    sandbox.telegram.begin_outage(Failure::BadGateway);
    let mut daemon = start(&sandbox);
    let scripts = ["true", "true", "echo ::warn apples are late", "true", "echo ::warn pears are late", "true", "true"];
    run_minutes(&sandbox, &daemon, &scripts);
    run_minutes(&sandbox, &daemon, &["rm data/etl.db*"]);
    daemon.stop();

    sandbox.telegram.recover();
    let _daemon = sandbox.start_daemon();
    wait_for_empty_outbox(&sandbox);
    let [alarm, digest] = &sandbox.telegram.messages()[..] else { panic!("{}", sandbox.telegram.transcript()) };
    assert!(alarm.first_line().starts_with("🚨 daily ok, and the database lost data"), "{}", alarm.text);
    assert_eq!(digest.first_line(), "⚠️ 7 messages could not be sent on time · 2 warnings");
    for part in ["apples are late", "pears are late", "4 × ✅ daily ok", "first message from a new ledger"] {
        assert_contains(&digest.text, part);
    }
}

#[test]
fn a_damaged_row_of_the_outbox_holds_up_no_other() {
    let sandbox = Sandbox::new(&daily(&command("a", "true")));
    sandbox.run();
    sandbox
        .ledger
        .query("INSERT INTO outbox (lane, queued_at, letter) VALUES ('alerts', '2030-01-01T00:00:00.000Z', '{')");
    sandbox.etld(&["run", "--date", "2028-03-01"]).expect_code(0);
    sandbox.telegram.wait_for_message("a waiting message could not be read");
    sandbox.telegram.wait_for_message("2028-03-01");
}

#[test]
fn the_warnings_and_reports_of_a_run_inside_a_step_are_sent() {
    let etld = env!("CARGO_BIN_EXE_etld");
    let child = |name| {
        let steps = command("count", &format!("echo ::warn {name} is short of stock"))
            + &sql("stock", "report", "SELECT 'rope' AS item");
        format!("[[pipeline]]\nname = '{name}'\nschedule = 'manual'\n{steps}attach = true\n")
    };
    let script = format!("{etld} run child >/dev/null 2>&1; ETLD_DATA_DIR=other/data {etld} -c other run");
    let sandbox = Sandbox::new(&(daily(&command("a", &script)) + &child("child")));
    sandbox.write("other/etld.toml", child("stranger"));
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");

    let summary = sandbox.telegram.wait_for_message("child ok, with a warning").text;
    ["child is short of stock", "rope"].iter().for_each(|part| assert_contains(&summary, part));
    // A project with a ledger of its own reports through the step that runs it.
    assert_contains(&sandbox.telegram.wait_for_message("daily ok, with a warning").text, "stranger is short of stock");
    wait_until("the child's file", || sandbox.telegram.files().len() == 1);
}

fn with_chart() -> Sandbox {
    Sandbox::new(&daily(&(sql("sales", "report", "SELECT 'a' AS day, 1 AS sold") + "chart = 'bar'")))
}

#[test]
fn a_file_that_a_bot_api_server_answers_404_for_is_given_up_with_the_reason() {
    let api = Server::start(|request| match request.path.rsplit('/').next().unwrap() {
        "sendMessage" => Reply::json(200, &serde_json::json!({"ok": true, "result": {}})),
        _ => Reply::new(404, "text/html", "<h1>Not Found</h1>"),
    });
    with_chart().with_env("TELEGRAM_API_URL", api.url()).etld(&["run"]).expect_code(0);
    let last = String::from_utf8(api.requests().pop().unwrap().body).unwrap();
    ["png could not be sent", "404 Not Found"].iter().for_each(|part| assert_contains(&last, part));
}

#[test]
#[ignore = "takes over a minute"]
fn an_upload_that_takes_over_a_minute_is_sent_once_and_delays_no_message() {
    let api = Server::start(|request| {
        if request.path.ends_with("sendPhoto") {
            std::thread::sleep(Duration::from_secs(63));
        }
        Reply::json(200, &serde_json::json!({"ok": true, "result": {}}))
    });
    let sandbox = with_chart().with_env("TELEGRAM_API_URL", api.url());
    let calls = |method| api.requests().iter().filter(|request| request.path.ends_with(method)).count();
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
    wait_until("the summary", || calls("sendMessage") == 1);
    let began = std::time::Instant::now();

    sandbox.write_config(&daily(&command("a", "exit 1")));
    travel(&sandbox, &daemon, "2030-01-03T00:04:00Z");
    travel(&sandbox, &daemon, "2030-01-03T00:05:00Z");
    wait_until("the failure", || calls("sendMessage") >= 2);
    assert!(began.elapsed() < Duration::from_secs(60), "the failure waited for the upload");
    wait_for_empty_outbox(&sandbox);
    assert_eq!(calls("sendPhoto"), 1);
}
