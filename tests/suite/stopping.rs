//! A requested stop reaches the step, is recorded and reported, and is over in time.

use std::time::{Duration, Instant};

use crate::support::config::{command, daily};
use crate::support::daemon::{Daily, Launch};
use crate::support::process::Signal;
use crate::support::telegram::Failure;
use crate::support::{Sandbox, assert_contains};

const STOP_GRACE: Duration = Duration::from_secs(6);
/// The test polls for the exit, on a machine that may be busy.
const TIME_TO_NOTICE: Duration = Duration::from_secs(1);
const POLITE: &str = "trap 'echo tidied up; touch tidied; exit 1' TERM; touch started; sleep 600 & wait";
const STUBBORN: &str = "trap '' TERM INT; setsid sleep 600 & touch started; sleep 600";

fn project(script: &str) -> Sandbox {
    let steps = command("first", "true") + &command("long", script) + &command("last", "touch too-far");
    Sandbox::new(&format!("[daemon]\nstop_grace = \"{}s\"\n{}", STOP_GRACE.as_secs(), daily(&steps)))
}

fn stop_mid_step(sandbox: &Sandbox, launch: Launch) {
    let mut daemon = Daily::start(sandbox, launch);
    daemon.reach_next_slot();
    sandbox.wait_for_file("started");

    let asked = Instant::now();
    daemon.stop().expect_code(0);
    assert!(asked.elapsed() < STOP_GRACE + TIME_TO_NOTICE, "stopping took {:?}", asked.elapsed());
    assert_interrupted(sandbox);
}

#[track_caller]
fn assert_interrupted(sandbox: &Sandbox) {
    assert_eq!(sandbox.processes(), []);
    let run = &sandbox.history()[0];
    assert_eq!(run.status, "interrupted");
    assert_eq!(run.statuses()[..2], ["ok", "interrupted"]);
    assert!(!sandbox.path("too-far").exists());
}

#[track_caller]
fn assert_reported(sandbox: &Sandbox) {
    let messages = sandbox.telegram.messages();
    assert_eq!(messages.len(), 1, "{messages:#?}");
    assert_contains(messages[0].first_line(), "interrupted at long");
}

with_and_without_pid_1! {
    fn sigterm_reaches_the_step_and_the_run_is_reported_before_the_exit(launch) {
        let sandbox = project(POLITE);
        stop_mid_step(&sandbox, launch);
        assert!(sandbox.path("tidied").exists());
        assert_reported(&sandbox);
    }

    fn a_step_that_ignores_sigterm_is_killed_in_time_to_report_it(launch) {
        let sandbox = project(STUBBORN);
        stop_mid_step(&sandbox, launch);
        assert_reported(&sandbox);
    }

    fn an_idle_daemon_stops_on_sigterm_and_on_sigint(launch) {
        for signal in [Signal::SIGTERM, Signal::SIGINT] {
            let sandbox = project(POLITE);
            let mut daemon = Daily::start(&sandbox, launch);
            daemon.signal(signal);
            daemon.process.wait().expect_code(0);
            assert_eq!(sandbox.processes(), []);
        }
    }
}

#[test]
fn a_silent_telegram_does_not_hold_up_a_stop_and_hears_of_it_after_the_next_start() {
    let sandbox = project(STUBBORN);
    sandbox.telegram.begin_outage(Failure::Stall);
    stop_mid_step(&sandbox, Launch::Plain);

    sandbox.telegram.recover();
    let _restarted = sandbox.start_daemon();
    sandbox.telegram.wait_for_message("interrupted at long");
}

#[test]
fn a_stop_does_not_wait_for_a_retry() {
    let step = command("flaky", "exit 1") + "retries = 1\nretry_delay = \"1h\"";
    let sandbox = Sandbox::new(&daily(&step));
    let mut daemon = Daily::start(&sandbox, Launch::Plain);
    daemon.reach_next_slot();
    daemon.process.wait_for_log("exited with code 1");

    daemon.stop().expect_code(0);
    let run = &sandbox.history()[0];
    assert_eq!((&*run.status, run.step("flaky").attempts), ("interrupted", 1));
}

#[test]
fn a_manual_run_that_is_stopped_is_reported_and_exits_with_1() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let sandbox = project(POLITE);
        let mut run = sandbox.start(&["run"]);
        sandbox.wait_for_file("started");

        run.signal(signal);
        run.wait().expect_code(1).expect_stdout("interrupted at long");
        assert!(sandbox.path("tidied").exists());
        assert_interrupted(&sandbox);
        assert_reported(&sandbox);
    }
}
