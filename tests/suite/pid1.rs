//! However a step goes wrong, it is an outcome with a cause, and the daemon carries on.

use chrono::{DateTime, Utc};

use crate::support::config::{command, daily};
use crate::support::daemon::{Daily, Launch};
use crate::support::{Sandbox, assert_contains};

/// Runs `step` in two slots, and returns the sandbox and the log for further claims.
fn survives(launch: Launch, step: &str, status: &str, causes: &[&str]) -> (Sandbox, String) {
    let sandbox = Sandbox::new(&format!("[daemon]\nstop_grace = \"2s\"\n{}", daily(step))).with_faulty_steps();
    let mut daemon = Daily::start(&sandbox, launch);
    let at_rest = daemon.family();

    for day in 0..2 {
        let slot = daemon.reach_next_slot();
        let run = &sandbox.wait_for_runs(day + 1)[day];
        assert_eq!(run.slot.as_ref().unwrap().parse::<DateTime<Utc>>().unwrap(), slot);
        assert_eq!((&*run.status, run.statuses()), (status, vec![status]), "{run:#?}");
        assert_eq!(daemon.family(), at_rest, "the same daemon, and nothing of the step");

        let summary = sandbox.telegram.wait_for_message(&run.run_date);
        let log = daemon.process.log();
        let step_log: String =
            log.split(" [daily #").filter(|line| line.starts_with(&format!("{} work]", run.id))).collect();
        for cause in causes {
            assert_contains(&summary.text, cause);
            assert_contains(&step_log, cause);
        }
    }
    let log = daemon.stop().expect_code(0).stderr;
    drop(daemon);
    (sandbox, log)
}

fn faulty(fault: &str) -> String {
    format!("[[pipeline.step]]\nname = \"work\"\nkind = \"faulty\"\nfault = \"{fault}\"\n")
}

fn work(script: &str) -> String {
    command("work", script)
}

const TIMEOUT: &str = "timeout = \"1s\"";

with_and_without_pid_1! {
    fn a_panic_is_reported_with_its_place_and_what_the_step_had_done(launch) {
        let causes = ["panicked at tests/faulty.rs:", "the books do not balance"];
        let (sandbox, log) = survives(launch, &faulty("panic"), "failed", &causes);
        assert_contains(&log, "backtrace");
        assert_eq!(sandbox.history()[0].step("work").rows, Some(7));
    }

    fn a_rust_step_that_exits_with_0_has_failed(launch) {
        survives(launch, &faulty("exit"), "failed", &["exited with code 0"]);
    }

    fn a_library_whose_argument_parser_exits_fails_only_its_step(launch) {
        survives(launch, &faulty("clap"), "failed", &["exited with code 2", "unexpected argument"]);
    }

    fn an_abort_is_reported(launch) {
        survives(launch, &faulty("abort"), "failed", &["SIGABRT"]);
    }

    fn a_stack_overflow_is_reported(launch) {
        survives(launch, &faulty("overflow"), "failed", &["stack overflow"]);
    }

    fn a_step_that_never_yields_times_out(launch) {
        survives(launch, &(faulty("spin") + TIMEOUT), "failed", &["timed out after 1 s"]);
    }

    fn exit_code_1_is_a_failure(launch) {
        survives(launch, &work("echo no such ticker >&2; exit 1"), "failed", &["exited with code 1", "no such ticker"]);
    }

    fn exit_code_99_is_no_data(launch) {
        survives(launch, &work("exit 99"), "no_data", &["no data"]);
    }

    fn a_killed_command_is_reported_with_its_signal(launch) {
        survives(launch, &work("kill -KILL $$"), "failed", &["killed by SIGKILL"]);
    }

    fn a_command_that_the_shell_cannot_find_is_named(launch) {
        survives(launch, &work("no-such-program"), "failed", &["no-such-program", "not found"]);
    }

    fn a_program_that_does_not_exist_is_named(launch) {
        let step = "[[pipeline.step]]\nname = \"work\"\nkind = \"command\"\nrun = [\"no-such-program\"]";
        survives(launch, step, "failed", &["no-such-program"]);
    }

    fn a_command_that_hangs_times_out(launch) {
        survives(launch, &(work("sleep 600") + TIMEOUT), "failed", &["timed out after 1 s"]);
    }

    fn a_command_that_ignores_sigterm_is_killed(launch) {
        let step = work("trap '' TERM; setsid sleep 600 & sleep 600") + TIMEOUT;
        survives(launch, &step, "failed", &["timed out after 1 s"]);
    }

    fn a_command_that_exits_with_0_once_its_time_is_up_has_failed(launch) {
        let step = work("trap 'exit 0' TERM; sleep 600 & wait") + TIMEOUT;
        survives(launch, &step, "failed", &["timed out after 1 s"]);
    }

    fn fifty_megabytes_without_a_newline_flood_nothing(launch) {
        let step = work("head -c 50000000 /dev/zero | tr '\\0' x; exit 3");
        let (sandbox, log) = survives(launch, &step, "failed", &["exited with code 3", "xxxxxxxx"]);
        assert!(log.len() < 1_000_000, "{} bytes of log", log.len());
        assert!(sandbox.ledger.dump().len() < 1_000_000);
    }

    fn output_that_is_not_utf8_is_shown_as_far_as_it_can_be(launch) {
        let step = work(r"printf 'caf\351 \377\000 closed\n'; exit 3");
        survives(launch, &step, "failed", &["exited with code 3", "caf\u{fffd}", "closed"]);
    }

    fn a_background_child_that_holds_the_pipes_ends_with_its_step(launch) {
        survives(launch, &work("sleep 600 &"), "ok", &[]);
    }

    fn a_setsid_child_that_holds_the_pipes_ends_with_its_step(launch) {
        let escape = "rm -f free; setsid sh -c 'sleep 600 & touch free; wait' & until [ -e free ]; do sleep 0.01; done";
        survives(launch, &work(&format!("{escape}; exit 3")), "failed", &["exited with code 3"]);
    }

    fn a_killed_worker_leaves_nothing_behind(launch) {
        let step = work("setsid sleep 600 & kill -KILL $PPID; sleep 600");
        survives(launch, &step, "failed", &["killed by SIGKILL"]);
    }

    fn a_command_that_signals_its_process_group_reaches_only_itself(launch) {
        survives(launch, &work("sleep 600 & kill -TERM 0"), "failed", &["stopped by SIGTERM"]);
    }

    fn five_hundred_steps_that_leave_orphans_each_get_their_own_exit_code(launch) {
        let codes = || (0..500).map(|index| (index, index % 7));
        let steps = codes().map(|(index, code)| {
            let script = format!("( (exit 42) &); (sleep 600 &); exit {code}");
            command(&format!("s{index}"), &script) + "on_failure = \"continue\"\n"
        });
        let sandbox = Sandbox::new(&daily(&steps.collect::<String>()));
        let mut daemon = Daily::start(&sandbox, launch);
        let at_rest = daemon.family();

        daemon.reach_next_slot();
        // In stages, so that a slow disk is not taken for a hang.
        for index in (0..500).step_by(100) {
            daemon.process.wait_for_log(&format!(" s{index}]"));
        }
        sandbox.telegram.wait_for_message("daily failed");

        let run = &sandbox.history()[0];
        for (index, code) in codes() {
            let step = &run.steps[index];
            match code {
                0 => assert_eq!(step.status, "ok", "{step:?}"),
                _ => assert_eq!(step.message(), format!("exited with code {code}"), "{step:?}"),
            }
        }
        assert_eq!(daemon.family(), at_rest);
    }
}
