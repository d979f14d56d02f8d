//! How a run goes from step to step, and how it is read back.

use std::path::Path;

use crate::support::config::{command, daily, step};
use crate::support::process::Signal;
use crate::support::{Sandbox, assert_contains, assert_lacks};

fn three_steps(middle: &str, keys: &str) -> Sandbox {
    Sandbox::new(&daily(&(command("a", "echo first") + &command("b", middle) + keys + "\n" + &command("c", "true"))))
}

#[test]
fn each_outcome_and_policy_leads_to_its_status_and_exit_code() {
    let cases = [
        ("true", "", "ok", ["ok", "ok", "ok"], 0),
        ("exit 99", "", "ok", ["ok", "no_data", "ok"], 0),
        ("exit 99", "on_no_data = 'stop'", "no_data", ["ok", "no_data", "skipped"], 0),
        ("exit 99", "on_no_data = 'abort'\nretries = 2", "failed", ["ok", "failed", "skipped"], 1),
        ("exit 1", "", "failed", ["ok", "failed", "skipped"], 1),
        ("exit 1", "on_failure = 'continue'", "failed", ["ok", "failed", "ok"], 1),
    ];
    for (script, keys, status, steps, code) in cases {
        let run = three_steps(script, keys).etld(&["run", "--json"]).expect_code(code).run();
        assert_eq!(
            (&*run.status, run.statuses(), run.step("b").attempts),
            (status, steps.to_vec(), 1),
            "{script} {keys}"
        );
    }
}

#[test]
fn a_step_is_retried_until_it_succeeds_and_the_summary_counts_the_attempts() {
    let sandbox = three_steps("test $ETLD_ATTEMPT = 3", "retries = 5\nretry_delay = '1ms'");
    sandbox.etld(&["run"]).expect_code(0).expect_stdout("3 attempts");
    assert_eq!(sandbox.history()[0].step("b").attempts, 3);
}

#[test]
fn one_step_can_be_run_for_a_date_without_a_message() {
    let sandbox = three_steps("echo $ETLD_RUN_DATE $ETLD_SLOT > seen", "");
    let run = sandbox.etld(&["run", "--step", "b", "--date", "2026-02-28", "--no-notify", "--json"]).run();
    assert_eq!((run.steps.len(), &*run.run_date, run.slot), (1, "2026-02-28", None));
    assert_eq!(sandbox.read("seen"), "2026-02-28 2026-02-28T00:05:00Z\n");
    assert!(sandbox.telegram.messages().is_empty());
    sandbox.etld(&["run", "--step", "z"]).expect_code(2).expect_stderr("use one of: a, b, c");
    sandbox.etld(&["run", "--date", "2026-02-30"]).expect_code(2).expect_stderr("year-month-day");
}

#[test]
fn only_the_first_message_says_that_the_ledger_is_new() {
    let sandbox = three_steps("true", "");
    sandbox.run();
    sandbox.run();
    let messages = sandbox.telegram.messages();
    assert_contains(&messages[0].text, "new ledger");
    assert_lacks(&messages[1].text, "new ledger");
}

#[test]
fn a_ledger_from_a_newer_release_is_refused_untouched() {
    let sandbox = three_steps("true", "");
    sandbox.run();
    sandbox.ledger.query("INSERT INTO migrations VALUES (999)");
    sandbox.etld(&["run"]).expect_code(1).expect_stderr("a newer etld wrote it");
    assert_eq!(sandbox.ledger.query("SELECT count(*) FROM runs"), ["1"]);
}

#[test]
fn the_example_of_a_custom_step_works() {
    let example = Path::new(env!("CARGO_BIN_EXE_etld")).with_file_name("examples/custom_step");
    assert!(example.exists(), "`cargo test` builds it; with --test, run `cargo build --examples` first");
    let sandbox =
        Sandbox::new(&daily(&step("count", "count_lines", "path = '{{ run_date }}.txt'"))).with_program(example);
    sandbox.write("2027-03-04.txt", "a\nb\nc\n");
    sandbox.etld(&["run", "--date", "2027-03-04"]).expect_code(0).expect_stdout("2027-03-04.txt has 3 lines");
    assert_eq!(sandbox.query("SELECT * FROM line_counts"), ["2027-03-04|3"]);
}

on_both_databases! {
    fn status_history_and_logs_show_what_ran(backend) {
        let sandbox = Sandbox::on(backend, &daily(&(command("a", "echo first $ETLD_RUN_ID") + &command("b", "echo why >&2; exit 4"))));
        sandbox.etld(&["history"]).expect_code(0).expect_stdout("Nothing has run yet");
        sandbox.run();
        sandbox.run();
        sandbox.etld(&["status"]).expect_stdout("failed · run 2").expect_stdout("The daemon is not running");
        assert_eq!(sandbox.etld(&["status", "--json"]).json::<serde_json::Value>()["pipelines"][0]["last_run"]["id"], 2);
        let history = sandbox.etld(&["history", "daily", "--limit", "1"]).expect_stdout("b: exited with code 4");
        assert_eq!(history.stdout.lines().count(), 2);
        sandbox.etld(&["logs"]).expect_stdout("── a ──\nfirst 2").expect_stdout("── b ──\nwhy");
        assert_eq!(sandbox.etld(&["logs", "1", "--step", "a"]).stdout, "first 1\n");
        sandbox.etld(&["logs", "9"]).expect_code(2).expect_stderr("there is no run 9");
        sandbox.etld(&["history", "dialy"]).expect_code(2).expect_stderr("did you mean `daily`?");
    }

    fn a_pipeline_never_overlaps_itself_between_the_daemon_and_a_manual_run(backend) {
        let script = "mkdir only-one; touch started-$ETLD_RUN_ID; until test -e go-$ETLD_RUN_ID; do sleep 0.02; done; rmdir only-one";
        let sandbox = Sandbox::on(backend, &daily(&command("a", script)));
        sandbox.set_clock("2030-01-02T00:04:00Z");
        let daemon = sandbox.start_daemon();
        daemon.wait_for_log("ready");
        let mut manual = sandbox.start(&["run"]);
        sandbox.wait_for_file("started-1");

        sandbox.set_clock("2030-01-02T00:05:00Z");
        daemon.signal(Signal::SIGHUP);
        sandbox.telegram.wait_for_message("daily is due, and its last run is still going");
        sandbox.write("go-1", "");
        manual.wait().expect_code(0);

        sandbox.wait_for_file("started-2");
        sandbox.etld(&["run"]).expect_code(3).expect_stderr("daily is already running as run 2");
        sandbox.write("go-2", "");
        let runs = sandbox.wait_for_runs(2);
        assert_eq!((&*runs[0].status, &*runs[1].status), ("ok", "ok"));
        assert_eq!(runs[1].slot.as_deref(), Some("2030-01-02T00:05:00Z"));
    }
}

#[test]
fn a_second_daemon_on_one_sqlite_ledger_says_so_and_leaves() {
    let sandbox = three_steps("true", "");
    let first = sandbox.start_daemon();
    first.wait_for_log("ready");
    sandbox.etld(&["daemon"]).expect_code(3).expect_stderr("another daemon is already running");
}
