//! A gate, which is a step with `on_no_data = "stop"`, hides neither a window of time nor unfinished work.

use serde_json::Value;

use crate::support::config::{command, daily, sql, step};
use crate::support::process::Output;
use crate::support::{Sandbox, assert_lacks};

/// Has no data while there is a file `closed`, and fails while there is one called `gate-broken`.
fn gate() -> String {
    command("gate", "test ! -e gate-broken; test ! -e closed || exit 99") + "on_no_data = 'stop'\n"
}

/// Runs `etld ARGS` on a day of January 2030, while `files` exist.
fn on_day(sandbox: &Sandbox, day: u32, files: &[&str], args: &[&str]) -> Output {
    sandbox.set_clock(&format!("2030-01-{day:02}T12:00:00Z"));
    files.iter().for_each(|file| sandbox.write(file, ""));
    let output = sandbox.etld(args);
    files.iter().for_each(|file| std::fs::remove_file(sandbox.path(file)).unwrap());
    output
}

on_both_databases! {
    fn last_success_does_not_pass_a_skipped_step_and_moves_on_for_the_others(backend) {
        let copy = "INSERT INTO copied SELECT at FROM events WHERE at > :last_success AND at <= :slot";
        let steps = [
            gate(),
            sql("copy", "sql", copy),
            command("behind", "echo ${ETLD_LAST_SUCCESS:0:10} ${SINCE:0:10} >> behind"),
            "env = { SINCE = '{{ last_success }}' }\n".to_owned(),
            command("beside", "echo ${ETLD_LAST_SUCCESS:0:10} >> beside") + "needs = []\n",
        ];
        let sandbox = Sandbox::on(backend, &daily(&format!("parallel = 2\n{}", steps.concat())));
        sandbox.query("CREATE TABLE events (at TIMESTAMPTZ); CREATE TABLE copied (at TIMESTAMPTZ)");
        for day in 1..=5 {
            sandbox.query(&format!("INSERT INTO events VALUES ('2030-01-0{day}T06:00:00Z')"));
            on_day(&sandbox, day, if day % 2 == 1 && day < 5 { &["closed"] } else { &[] }, &["run"]).expect_code(0);
            let status: Value = sandbox.etld(&["status", "--json"]).json();
            assert!(status["pipelines"][0]["last_success"].as_str().unwrap().starts_with(&format!("2030-01-0{day}")));
        }
        assert_eq!(sandbox.query("SELECT count(*), count(DISTINCT at) FROM copied"), ["5|5"]);
        assert_eq!(sandbox.read("behind"), "1970-01-01 1970-01-01\n2030-01-02 2030-01-02\n2030-01-04 2030-01-04\n");
        assert_eq!(sandbox.read("beside"), "1970-01-01\n2030-01-01\n2030-01-02\n2030-01-03\n2030-01-04\n");
    }
}

#[test]
fn a_resumed_run_leaves_out_the_time_that_other_runs_have_covered() {
    let window = command("work", "test ! -e broken; echo ${ETLD_LAST_SUCCESS:8:2}-${ETLD_SLOT:8:2} >> windows");
    let sandbox = Sandbox::new(&daily(&(gate() + &window)));
    on_day(&sandbox, 1, &[], &["run"]);
    on_day(&sandbox, 2, &["broken"], &["run"]);
    on_day(&sandbox, 3, &[], &["run"]);
    on_day(&sandbox, 3, &[], &["resume", "2"]).expect_code(0);
    on_day(&sandbox, 4, &["broken"], &["run"]);
    on_day(&sandbox, 5, &["broken"], &["run"]);
    on_day(&sandbox, 6, &["closed"], &["run"]);
    on_day(&sandbox, 6, &[], &["resume", "4"]).expect_code(0);
    on_day(&sandbox, 6, &[], &["resume", "5"]).expect_code(0);
    on_day(&sandbox, 7, &[], &["run"]);
    // One that was asked for an earlier date keeps that date's window.
    on_day(&sandbox, 7, &["broken"], &["run", "--date", "2030-01-03"]);
    on_day(&sandbox, 7, &[], &["resume"]).expect_code(0);
    assert_eq!(sandbox.read("windows"), "01-01\n01-03\n03-02\n03-04\n04-05\n05-07\n02-03\n");
}

#[test]
fn a_run_for_an_earlier_date_is_no_recovery_from_a_later_failure() {
    let sandbox = Sandbox::new(&daily(&command("work", "test ! -e broken")));
    on_day(&sandbox, 1, &["broken"], &["run"]);
    on_day(&sandbox, 2, &["broken"], &["run"]);
    on_day(&sandbox, 2, &[], &["resume", "1"]).expect_code(0);
    on_day(&sandbox, 2, &[], &["run", "--date", "2030-01-01"]).expect_code(0);
    assert_lacks(&sandbox.telegram.transcript(), "Recovered");
    on_day(&sandbox, 3, &[], &["run"]);
    sandbox.telegram.wait_for_message("Recovered after 2 failed runs");
}

#[test]
fn after_a_failure_under_format_1_only_a_run_that_skips_nothing_is_a_recovery() {
    let sandbox = Sandbox::new(&daily(&(gate() + &command("work", "test ! -e broken"))));
    on_day(&sandbox, 1, &["broken"], &["run"]);
    sandbox.ledger.query("UPDATE pipelines SET state = json_remove(state, '$.told.failed_steps', '$.owed')");
    on_day(&sandbox, 2, &["closed"], &["run"]);
    assert_lacks(&sandbox.telegram.transcript(), "Recovered");
    on_day(&sandbox, 3, &[], &["run"]);
    sandbox.telegram.wait_for_message("Recovered");
}

#[test]
fn a_skipped_step_keeps_its_last_success_when_it_is_run_alone_or_resumed() {
    let sandbox =
        Sandbox::new(&daily(&(gate() + &command("work", "echo ${ETLD_LAST_SUCCESS:0:10} >> seen; test ! -e broken"))));
    on_day(&sandbox, 1, &[], &["run"]);
    on_day(&sandbox, 2, &["closed"], &["run"]);
    on_day(&sandbox, 3, &[], &["run", "--step", "work"]);
    on_day(&sandbox, 4, &["broken"], &["run"]);
    on_day(&sandbox, 5, &["closed"], &["run"]);
    on_day(&sandbox, 6, &[], &["resume", "4"]).expect_code(0);
    on_day(&sandbox, 7, &[], &["run"]);
    assert_eq!(sandbox.read("seen"), "1970-01-01\n2030-01-01\n2030-01-01\n2030-01-01\n2030-01-04\n");
}

#[test]
fn a_step_that_is_renamed_while_its_gate_is_closed_keeps_its_window() {
    let config = |name| daily(&(gate() + &command(name, "echo ${ETLD_LAST_SUCCESS:0:10} > seen")));
    let sandbox = Sandbox::new(&config("work"));
    on_day(&sandbox, 1, &[], &["run"]);
    on_day(&sandbox, 2, &["closed"], &["run"]);
    sandbox.write_config(&config("renamed"));
    on_day(&sandbox, 3, &[], &["run"]);
    assert_eq!(sandbox.read("seen"), "2030-01-01\n");
}

#[test]
fn work_that_a_failure_left_undone_is_named_until_it_is_done() {
    let load = step("load", "load", "from = 'a*.csv'\ninto = 't'\nsettle = '0s'\non_no_data = 'stop'");
    let steps = load + &command("transform", "test ! -e broken") + &command("publish", "touch published");
    let sandbox = Sandbox::new(&daily(&format!("notify = 'failures'\n{steps}")));
    sandbox.write("a1.csv", "n\n1\n");
    on_day(&sandbox, 1, &["broken"], &["run"]).expect_code(1);
    on_day(&sandbox, 2, &[], &["run"]).expect_stdout("⚠️ daily had no data, with a warning");
    sandbox.telegram.wait_for_message("run 1 left transform, publish undone, and this run skipped that work");

    on_day(&sandbox, 2, &[], &["run", "--step", "transform"]).expect_code(0);
    on_day(&sandbox, 2, &[], &["run", "--step", "publish", "--date", "2029-06-01"]).expect_code(0);
    on_day(&sandbox, 3, &[], &["run"]).expect_stdout("run 1 left publish undone").expect_stdout("etld resume 1");
    on_day(&sandbox, 3, &[], &["resume", "1"]).expect_code(0);
    assert_lacks(&on_day(&sandbox, 4, &[], &["run"]).stdout, "warning");
}

#[test]
fn nothing_is_owed_after_a_gate_that_failed_or_a_later_success() {
    let sandbox = Sandbox::new(&daily(&(gate() + &command("work", "test ! -e broken"))));
    on_day(&sandbox, 1, &["gate-broken"], &["run"]).expect_code(1);
    assert_lacks(&on_day(&sandbox, 2, &["closed"], &["run"]).stdout, "warning");
    on_day(&sandbox, 3, &["broken"], &["run"]).expect_code(1);
    on_day(&sandbox, 4, &[], &["run"]).expect_code(0);
    assert_lacks(&on_day(&sandbox, 5, &["closed"], &["run"]).stdout, "warning");
}

#[test]
fn owed_work_of_a_run_that_has_left_the_history_names_a_command_that_still_does_it() {
    let steps = gate() + &command("work", "test ! -e broken");
    let sandbox = Sandbox::new(&format!("[daemon]\nkeep_runs = 1\n{}", daily(&steps)));
    on_day(&sandbox, 1, &["broken"], &["run"]);
    on_day(&sandbox, 2, &["closed"], &["run"]);
    on_day(&sandbox, 3, &["closed"], &["run"]).expect_stdout("etld run daily --date 2030-01-01 --step work");
    on_day(&sandbox, 3, &[], &["run", "daily", "--date", "2030-01-01", "--step", "work"]).expect_code(0);
    assert_lacks(&on_day(&sandbox, 4, &["closed"], &["run"]).stdout, "warning");
}
