//! Whatever is killed, and whatever the clock does, every slot is accounted for once.

use crate::support::config::{command, daily};
use crate::support::daemon::{BLOCKS, start_at, travel};
use crate::support::process::Signal;
use crate::support::{Sandbox, assert_contains, assert_lacks};

fn three_steps(keys: &str) -> String {
    daily(
        &(command("before", "echo ran >> before")
            + &command("middle", BLOCKS)
            + keys
            + "\n"
            + &command("after", "true")),
    )
}

/// Each entry as `status date`, oldest first.
fn entries(sandbox: &Sandbox) -> Vec<String> {
    sandbox.history().iter().rev().map(|run| format!("{} {}", run.status, run.run_date)).collect()
}

fn simple(keys: &str) -> Sandbox {
    Sandbox::new(&daily(&format!("{keys}\n{}", command("a", "echo $ETLD_RUN_DATE >> dates"))))
}

fn kill_mid_step(sandbox: &Sandbox) {
    let mut daemon = start_at(sandbox, "2030-01-01T12:00:00Z");
    travel(sandbox, &daemon, "2030-01-02T00:05:00Z");
    sandbox.wait_for_file("started");
    daemon.kill();
}

on_both_databases! {
    fn a_killed_step_with_no_retries_ends_interrupted_and_resume_goes_on_from_it(backend) {
        let sandbox = Sandbox::on(backend, &three_steps(""));
        kill_mid_step(&sandbox);
        let _daemon = start_at(&sandbox, "2030-01-02T02:05:30Z");
        let notice = sandbox.telegram.wait_for_message("restarted");
        assert_contains(notice.first_line(), "down for up to 2 h");
        sandbox.telegram.wait_for_message("etld resume 1");
        assert_eq!(sandbox.wait_for_runs(1)[0].statuses(), ["ok", "interrupted", "skipped"]);

        sandbox.write("go", "");
        let resumed = crate::support::wait_for("the lease", || Some(sandbox.etld(&["resume", "--json"])).filter(|output| output.code != 3));
        assert_eq!((resumed.run().id, resumed.run().statuses()), (1, vec!["ok", "ok", "ok"]));
        assert_eq!(sandbox.read("before"), "ran\n");
    }

    fn a_killed_step_with_retries_goes_on_under_the_definition_it_began_with(backend) {
        let sandbox = Sandbox::on(backend, &three_steps("retries = 1"));
        kill_mid_step(&sandbox);
        sandbox.write("go", "");
        sandbox.write_config(&daily(&command("other", "false")));
        let _daemon = start_at(&sandbox, "2030-01-02T00:06:00Z");
        let run = &sandbox.wait_for_runs(1)[0];
        assert_eq!((run.statuses(), run.step("middle").attempts), (vec!["ok", "ok", "ok"], 2));
        assert_eq!(sandbox.read("before"), "ran\n");
        sandbox.telegram.wait_for_message("run 1 was interrupted, and goes on now");
    }

    fn downtime_is_caught_up_as_the_config_says_each_run_with_its_own_date(backend) {
        let cases = [
            ("latest", vec!["missed 2030-01-02", "ok 2030-01-04"]),
            ("all", vec!["ok 2030-01-02", "ok 2030-01-03", "ok 2030-01-04"]),
            ("none", vec!["missed 2030-01-02"]),
        ];
        for (catch_up, expected) in cases {
            let sandbox = Sandbox::on(backend, &daily(&format!("catch_up = '{catch_up}'\n{}", command("a", "true"))));
            start_at(&sandbox, "2030-01-01T12:00:00Z").stop();
            assert!(sandbox.history().is_empty(), "a first start invents no missed slot");
            let mut daemon = start_at(&sandbox, "2030-01-04T12:00:00Z");
            let runs = expected.iter().filter(|entry| entry.starts_with("ok")).count();
            sandbox.wait_for_runs(runs);
            daemon.stop();
            assert_eq!(entries(&sandbox), expected);
            let chat = sandbox.telegram.transcript();
            assert_lacks(&chat, "restarted");
            assert_eq!(chat.contains("slots from 2030-01-02 00:05:00 UTC"), catch_up != "all", "{chat}");
            assert_eq!(chat.matches("Caught up").count(), runs, "{chat}");
        }
    }

    fn a_boot_with_the_clock_in_the_future_uses_up_no_slot_and_erases_no_history(backend) {
        let sandbox = Sandbox::on(backend, &daily(&command("a", "true")));
        let mut daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
        travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
        sandbox.wait_for_runs(1);
        daemon.stop();
        let daemon = start_at(&sandbox, "2030-01-04T12:00:00Z");
        sandbox.wait_for_runs(2);

        travel(&sandbox, &daemon, "2030-01-02T09:00:00Z");
        sandbox.telegram.wait_for_message("clock was ahead");
        for (day, runs) in [(3, 3), (4, 4)] {
            travel(&sandbox, &daemon, &format!("2030-01-0{day}T00:05:00Z"));
            sandbox.wait_for_runs(runs);
        }
        assert_eq!(entries(&sandbox), ["ok 2030-01-02", "ok 2030-01-04", "ok 2030-01-03", "ok 2030-01-04"]);
    }
}

#[test]
fn one_message_says_that_etld_restarted_and_what_was_interrupted_and_missed() {
    let sandbox = Sandbox::new(&three_steps(""));
    kill_mid_step(&sandbox);
    sandbox.write("go", "");
    let mut daemon = start_at(&sandbox, "2030-01-05T12:00:00Z");
    sandbox.wait_for_runs(2);
    daemon.stop();
    let notice = sandbox.telegram.wait_for_message("restarted").text;
    for part in [
        "down for up to 3 days",
        "run 1 was interrupted at middle. To go on: etld resume 1",
        "missed 2 slots",
        "etld was not running",
    ] {
        assert_contains(&notice, part);
    }
    assert_eq!(sandbox.telegram.messages().len(), 3, "the notice, and a summary for each run");
}

#[test]
fn a_run_that_a_requested_stop_cut_short_goes_on_at_the_next_start_if_it_may_be_retried() {
    let sandbox = Sandbox::new(&three_steps("retries = 1"));
    let mut daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
    sandbox.wait_for_file("started");
    daemon.stop();
    sandbox.telegram.wait_for_message("It goes on when etld starts again");
    sandbox.write("go", "");
    let _daemon = sandbox.start_daemon();
    sandbox.telegram.wait_for_message("daily ok");
    assert_eq!(entries(&sandbox), ["ok 2030-01-02"]);
}

#[test]
fn a_live_manual_run_is_left_alone_and_a_dead_one_is_settled() {
    let sandbox = Sandbox::new(&three_steps(""));
    let mut manual = sandbox.start(&["run"]);
    sandbox.wait_for_file("started");
    let daemon = sandbox.start_daemon();
    daemon.wait_for_log("ready");
    assert_eq!(sandbox.history()[0].statuses(), ["ok", "running"]);
    manual.kill();
    sandbox.telegram.wait_for_message("daily was interrupted at middle");
}

#[test]
fn a_manual_run_whose_process_dies_is_reported_by_its_supervisor_and_settled_by_the_next() {
    let sandbox = Sandbox::new(&three_steps(""));
    let mut manual = sandbox.start(&["run"]);
    sandbox.wait_for_file("started");
    crate::support::process::send(manual.descendants()[0].pid, Signal::SIGKILL);
    manual.wait().expect_code(137);
    assert_contains(&sandbox.telegram.transcript(), "etld died in the middle of a run");
    assert!(sandbox.processes().is_empty());
    sandbox.etld(&["status"]).expect_stdout("the process of run 1 is gone");
    sandbox.write("go", "");
    sandbox.run();
    assert_eq!(sandbox.history().iter().map(|run| &*run.status).collect::<Vec<_>>(), ["ok", "interrupted"]);
}

#[test]
fn a_year_of_downtime_on_a_per_second_schedule_is_one_range_and_one_notice() {
    let sandbox = simple("schedule = '* * * * * *'");
    start_at(&sandbox, "2030-01-01T12:00:00Z").stop();
    let before = sandbox.history().len();
    let mut daemon = start_at(&sandbox, "2031-01-01T12:00:00Z");
    sandbox.telegram.wait_for_message("missed more than 10,000 slots from 2030-01-01");
    daemon.stop();
    let missed = entries(&sandbox).split_off(before).into_iter().filter(|entry| entry == "missed 2030-01-01").count();
    assert!(missed <= 1 && sandbox.history().len() < before + 60);
    assert!(sandbox.telegram.messages().len() <= 5, "{}", sandbox.telegram.transcript());
}

#[test]
fn a_suspend_is_caught_up_and_a_step_back_repeats_nothing() {
    let sandbox = simple("");
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    travel(&sandbox, &daemon, "2030-01-03T00:05:00Z");
    sandbox.wait_for_runs(1);
    sandbox.telegram.wait_for_message("daily missed a run");
    // A step of a few seconds, and then one into a time before etld existed.
    travel(&sandbox, &daemon, "2030-01-03T00:04:50Z");
    travel(&sandbox, &daemon, "2001-01-01T00:00:00Z");
    sandbox.telegram.wait_for_message("clock went back");
    crate::support::wait_until("health to say so", || {
        sandbox.etld(&["health"]).stdout.contains("the clock has gone back")
    });
    travel(&sandbox, &daemon, "2030-01-03T00:05:01Z");
    travel(&sandbox, &daemon, "2030-01-04T00:05:00Z");
    sandbox.wait_for_runs(2);
    assert_eq!(entries(&sandbox), ["missed 2030-01-02", "ok 2030-01-03", "ok 2030-01-04"]);
}

#[test]
fn an_edited_schedule_begins_at_the_edit() {
    let sandbox = simple("");
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    travel(&sandbox, &daemon, "2030-01-01T23:30:00Z");
    sandbox.write_config(&daily(&format!("schedule = '0 * * * *'\n{}", command("a", "true"))));
    daemon.wait_for_log("next run 2030-01-02T00:00:00Z");
    crate::support::wait_until("the ledger to know", || {
        sandbox.ledger.query("SELECT state FROM pipelines")[0].contains("0 * * * *\"")
    });
    travel(&sandbox, &daemon, "2030-01-02T00:00:00Z");
    sandbox.wait_for_runs(1);
    assert_eq!(entries(&sandbox), ["ok 2030-01-02"]);
}

#[test]
fn slots_that_meet_a_run_still_going_are_reported_and_the_latest_runs_after_it() {
    let sandbox = Sandbox::new(&three_steps("timeout = '100d'"));
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
    sandbox.wait_for_file("started");
    travel(&sandbox, &daemon, "2030-01-03T00:05:00Z");
    sandbox.telegram.wait_for_message("Run 1 was still going at 2030-01-03 00:05:00 UTC");
    travel(&sandbox, &daemon, "2030-01-04T00:05:00Z");
    sandbox.telegram.wait_for_message("the slot of 2030-01-03 00:05:00 UTC: an earlier run was still going");
    sandbox.write("go", "");
    sandbox.wait_for_runs(2);
    assert_eq!(entries(&sandbox), ["ok 2030-01-02", "missed 2030-01-03", "ok 2030-01-04"]);
}

#[test]
fn a_small_correction_of_the_clock_after_downtime_repeats_no_slot() {
    let sandbox = simple("");
    start_at(&sandbox, "2030-01-01T12:00:00Z").stop();
    let daemon = start_at(&sandbox, "2030-01-02T00:06:00Z");
    sandbox.wait_for_runs(1);
    travel(&sandbox, &daemon, "2030-01-02T00:01:00Z");
    sandbox.telegram.wait_for_message("clock was ahead");
    travel(&sandbox, &daemon, "2030-01-02T00:06:00Z");
    let accounted_for = r#""accounted":[["5 0 * * *","UTC"],"2030-01-02T00:05"#;
    crate::support::wait_until("the slot to pass", || sandbox.ledger.dump().contains(accounted_for));
    travel(&sandbox, &daemon, "2030-01-03T00:05:00Z");
    sandbox.wait_for_runs(2);
    assert_eq!(entries(&sandbox), ["ok 2030-01-02", "ok 2030-01-03"]);
    assert_eq!(daemon.log().matches("It had reached").count(), 1, "{}", daemon.log());
}

#[test]
fn last_success_is_never_the_epoch_once_a_run_has_succeeded() {
    let sandbox = Sandbox::new(&daily(&command("a", "echo ${ETLD_LAST_SUCCESS:0:15} >> seen")));
    start_at(&sandbox, "2030-01-01T12:00:00Z").stop();
    sandbox.set_clock("2030-01-02T08:00:00Z");
    sandbox.run();
    sandbox.etld(&["run", "--date", "2029-06-02"]);
    let _daemon = sandbox.start_daemon();
    sandbox.wait_for_runs(3);
    assert_eq!(sandbox.read("seen"), "1970-01-01T00:0\n2029-06-01T00:0\n2030-01-02T08:0\n");
}

#[test]
fn downtime_before_a_pause_is_reported_as_downtime() {
    let sandbox = simple("");
    start_at(&sandbox, "2030-01-01T12:00:00Z").stop();
    sandbox.set_clock("2030-01-03T12:00:00Z");
    sandbox.etld(&["pause"]);
    let _daemon = start_at(&sandbox, "2030-01-04T06:00:00Z");
    sandbox
        .telegram
        .wait_for_message("2 slots from 2030-01-02 00:05:00 UTC to 2030-01-03 00:05:00 UTC: etld was not running");
    assert_eq!(entries(&sandbox), ["missed 2030-01-02", "missed 2030-01-04"]);
}
