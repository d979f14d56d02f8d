//! `resume`, `backfill`, `cancel`, `pause`, `doctor`, parallel steps, `notify` and retention.

use crate::support::config::{command, daily, sql};
use crate::support::daemon::{BLOCKS, start_at, travel};
use crate::support::telegram::Failure;
use crate::support::{Sandbox, assert_contains, assert_lacks, wait_until};

const BACKFILL: [&str; 5] = ["backfill", "--from", "2026-02-27", "--to", "2026-03-02"];

fn headlines(sandbox: &Sandbox) -> Vec<String> {
    sandbox
        .telegram
        .messages()
        .iter()
        .map(|message| message.first_line().split(" · ").next().unwrap().to_owned())
        .collect()
}

on_both_databases! {
    fn resume_keeps_the_date_and_finished_steps_and_uses_the_mended_config(backend) {
        let steps = |script| daily(&(command("a", "echo a >> ran") + &command("b", script)));
        let sandbox = Sandbox::on(backend, &steps("false"));
        sandbox.etld(&["run", "--date", "2026-05-06"]).expect_code(1).expect_stdout("To go on: etld resume 1");
        sandbox.write_config(&steps("echo $ETLD_RUN_DATE >> ran"));
        sandbox.etld(&["run", "--step", "b", "--date", "2026-01-01"]).expect_code(0);
        sandbox.etld(&["resume"]).expect_code(0).expect_stdout("daily ok · 2026-05-06");
        assert_eq!(sandbox.read("ran"), "a\n2026-01-01\n2026-05-06\n");
        sandbox.etld(&["resume", "1"]).expect_code(2).expect_stderr("run 1 is ok");
        sandbox.etld(&["resume"]).expect_code(2).expect_stderr("nothing to resume");
    }

    fn a_backfill_stops_at_a_failure_and_the_same_command_goes_on_from_there(backend) {
        let steps = command("a", "echo $ETLD_RUN_DATE >> ran") + &command("b", "test $ETLD_RUN_DATE != 2026-03-01 -o -e mended");
        let sandbox = Sandbox::on(backend, &daily(&steps));
        let _daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
        sandbox.etld(&BACKFILL).expect_code(1).expect_stdout("2 of 4 runs done").expect_stdout("❌ b  exited with code 1");
        sandbox.write("mended", "");
        sandbox.etld(&BACKFILL).expect_code(0).expect_stdout("4 of 4 runs done");
        assert_eq!(sandbox.read("ran"), "2026-02-27\n2026-02-28\n2026-03-01\n2026-03-02\n");
        assert_eq!(headlines(&sandbox), ["❌ daily backfill stopped at 2026-03-01", "✅ daily backfill ok"]);
    }

    fn cancel_stops_the_daemons_run_and_it_is_not_retried(backend) {
        let sandbox = Sandbox::on(backend, &daily(&(command("a", BLOCKS) + "retries = 3\n" + &command("b", "true"))));
        sandbox.etld(&["cancel"]).expect_code(0).expect_stdout("daily is not running");
        let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
        travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
        sandbox.wait_for_file("started");
        if backend == crate::support::Backend::Sqlite {
            sandbox.write_config("a config that is half edited");
        }
        sandbox.etld(&["cancel"]).expect_code(0).expect_stdout("run 1 of daily is cancelled");
        let run = &sandbox.history()[0];
        assert_eq!((run.statuses(), run.step("a").attempts), (vec!["cancelled", "skipped"], 1));
        sandbox.telegram.wait_for_message("daily was cancelled at a");
    }

    fn a_paused_pipeline_runs_nothing_reminds_once_a_day_and_catches_nothing_up(backend) {
        let sandbox = Sandbox::on(backend, &daily(&command("a", "true")));
        let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
        sandbox.etld(&["pause"]).expect_code(0);
        sandbox.etld(&["status"]).expect_stdout("paused");
        for (instant, reminders) in [("02T00:05", 0), ("02T12:01", 1), ("03T00:05", 1), ("03T12:02", 2)] {
            travel(&sandbox, &daemon, &format!("2030-01-{instant}:00Z"));
            wait_until("a reminder", || sandbox.telegram.messages().len() == reminders);
        }
        sandbox.etld(&["unpause"]).expect_code(0);
        travel(&sandbox, &daemon, "2030-01-04T00:05:00Z");
        sandbox.telegram.wait_for_message("daily ok");
        assert_eq!(headlines(&sandbox), ["⏸ daily is still paused", "⏸ daily is still paused", "✅ daily ok"]);
        sandbox.etld(&["history"]).expect_stdout("2 slots from 2030-01-02 00:05:00 UTC to 2030-01-03 00:05:00 UTC: the pipeline was paused");
    }

    fn history_output_and_receipts_are_kept_by_count(backend) {
        let steps = sql("s", "sql", "DROP TABLE IF EXISTS absent") + &command("a", "echo output $ETLD_RUN_ID; test $ETLD_RUN_ID != 4");
        let sandbox = Sandbox::on(backend, &format!("[daemon]\nkeep_runs = 4\nkeep_output = 1\n{}", daily(&steps)));
        (0..7).for_each(|_| drop(sandbox.etld(&["run", "--no-notify"])));
        assert_eq!(sandbox.history().iter().map(|run| run.id).collect::<Vec<_>>(), [7, 6, 5, 4]);
        for (run, says) in [("7", "output 7"), ("6", "no longer kept"), ("4", "output 4")] {
            sandbox.etld(&["logs", run]).expect_stdout(says);
        }
        assert_eq!(sandbox.query("SELECT min(run_id) FROM _etld_receipts"), ["3"]);
    }

    fn doctor_passes_a_sound_set_up_and_leaves_nothing_behind(backend) {
        let sandbox = Sandbox::on(backend, &daily(&(sql("s", "sql", "DROP TABLE IF EXISTS absent") + &command("a", "cd /; true"))));
        sandbox.etld(&["run", "--no-notify"]);
        let report = sandbox.etld(&["doctor"]).expect_code(0).stdout;
        assert_eq!(report.matches("a fresh process read it back").count(), 2, "{report}");
        assert_eq!(headlines(&sandbox), ["✅ etld doctor: messages reach this chat"]);
        assert_eq!(sandbox.database.tables(), ["_etld_receipts"]);
    }
}

#[test]
fn a_killed_backfill_goes_on_from_the_day_that_it_was_at() {
    let steps =
        command("a", &format!("echo $ETLD_RUN_DATE >> ran; if test $ETLD_RUN_DATE = 2026-02-28; then {BLOCKS}; fi"));
    let sandbox = Sandbox::new(&daily(&steps));
    let mut backfill = sandbox.start(&BACKFILL);
    sandbox.wait_for_file("started");
    backfill.kill();
    sandbox.write("go", "");
    sandbox.etld(&BACKFILL).expect_code(0);
    assert_eq!(sandbox.read("ran"), "2026-02-27\n2026-02-28\n2026-02-28\n2026-03-01\n2026-03-02\n");
    sandbox.etld(&["backfill", "--from", "2026-03-02", "--to", "2026-03-01"]).expect_code(2).expect_stderr("swap them");
}

#[test]
fn independent_steps_run_side_by_side_and_a_failure_skips_only_what_needs_it() {
    let meets = |own: &str, other: &str| format!("touch {own}; until test -e {other}; do sleep 0.01; done");
    let steps = [
        command("left", &(meets("l", "r") + "; false")),
        command("right", &meets("r", "l")) + "needs = []\n",
        command("after_left", "true") + "needs = ['left']\n",
        command("after_right", "true") + "needs = ['right']\n",
        command("after_both", "true") + "needs = ['after_left', 'after_right']\n",
    ];
    let run = Sandbox::new(&daily(&format!("parallel = 2\n{}", steps.concat()))).run();
    assert_eq!((&*run.status, run.statuses()), ("failed", vec!["failed", "ok", "skipped", "ok", "skipped"]));
}

#[test]
fn no_more_steps_run_at_once_than_parallel_allows() {
    let script = "touch busy.$ETLD_STEP; sleep 0.05; set -- busy.*; echo $# >> counts; rm busy.$ETLD_STEP";
    let steps: String = (0..8).map(|step| command(&format!("s{step}"), script) + "needs = []\n").collect();
    let sandbox = Sandbox::new(&daily(&format!("parallel = 3\n{steps}")));
    assert_eq!(sandbox.run().status, "ok");
    assert!(sandbox.read("counts").lines().all(|count| count.parse::<u32>().unwrap() <= 3));
}

/// Runs the slot of each minute, with that minute's exit code, from 23:50 on.
fn minutes(sandbox: &Sandbox, codes: &[u8]) -> crate::support::process::Process {
    let daemon = start_at(sandbox, "2030-01-01T23:49:10Z");
    let first: chrono::DateTime<chrono::Utc> = "2030-01-01T23:50:00Z".parse().unwrap();
    for (minute, code) in codes.iter().enumerate() {
        sandbox.write("code", code.to_string());
        travel(sandbox, &daemon, &(first + chrono::TimeDelta::minutes(minute as i64)).to_rfc3339());
        sandbox.wait_for_runs(minute + 1);
    }
    daemon
}

fn per_minute(keys: &str) -> Sandbox {
    Sandbox::new(&daily(&format!("schedule = '* * * * *'\n{keys}\n{}", command("a", "exit $(cat code)"))))
}

#[test]
fn notify_failures_sends_failures_and_recoveries_and_folds_repeats() {
    let sandbox = per_minute("notify = 'failures'");
    minutes(&sandbox, &[0, 1, 1, 1, 0, 0]).stop();
    assert_eq!(headlines(&sandbox), ["❌ daily failed at a", "✅ daily ok"]);
    assert_contains(&sandbox.telegram.messages()[1].text, "Recovered after 3 failed runs");
}

#[test]
fn a_failure_that_goes_on_is_sent_again_as_a_count() {
    let sandbox = per_minute("notify = 'failures'");
    let daemon = minutes(&sandbox, &[1, 1, 1]);
    sandbox.etld(&["pause"]);
    travel(&sandbox, &daemon, "2030-01-02T00:51:00Z");
    sandbox.telegram.wait_for_message("❌ daily failed at a · 2 more times");
}

#[test]
fn a_fast_schedule_sends_one_digest_a_day_by_default() {
    let sandbox = per_minute("");
    minutes(&sandbox, &[0, 0, 99, 0, 0, 0, 0, 0, 0, 0, 0, 0]).stop();
    assert_eq!(headlines(&sandbox), ["✅ daily ok", "✅ daily digest"]);
    assert_contains(&sandbox.telegram.transcript(), "digest · 2030-01-01 · 9 ok, 1 with no data");
}

#[test]
fn the_backlog_of_an_outage_is_one_digest_that_keeps_the_failures() {
    let sandbox = per_minute("notify = 'always'");
    sandbox.telegram.begin_outage(Failure::BadGateway);
    let mut codes = [0; 40];
    codes[3] = 7;
    minutes(&sandbox, &codes).stop();
    assert!(sandbox.ledger.query("SELECT id FROM outbox").len() <= 40);
    sandbox.telegram.recover();
    let _daemon = sandbox.start_daemon();
    let digest = sandbox.telegram.wait_for_message("40 messages could not be sent on time · 1 failure");
    assert_contains(&digest.text, "❌ a  exited with code 7");
    // The first success has more to say than the others, so it is no repeat of them.
    assert_contains(&digest.text, "first message from a new ledger");
    assert_contains(&digest.text, "38 × ✅ daily ok");
    assert_eq!(sandbox.telegram.messages().len(), 1);
}

#[test]
fn doctor_gives_each_problem_its_fix() {
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let steps = command("a", "no-such-program --flag") + &command("b", "bash absent.sh");
    let sandbox = Sandbox::new(&format!("database = 'postgres://ana:s3cret-word@{closed}/db'\n{}", daily(&steps)));
    sandbox.telegram.begin_outage(Failure::Blocked);
    let report = sandbox.etld(&["doctor"]).expect_code(1).stdout;
    for part in [
        "❌ database: cannot open",
        "no-such-program is not on PATH\n   Fix: install it",
        "absent.sh is not in",
        "Fix: unblock the bot",
    ] {
        assert_contains(&report, part);
    }
    assert_lacks(&report, "s3cret");
}

#[test]
fn doctor_helps_to_find_the_chat_id() {
    use crate::support::http::{Reply, Server};
    let api = Server::start(|request| {
        let update = serde_json::json!([{"update_id": 1, "message": {"chat": {"id": 4242, "first_name": "Ana"}}}]);
        let result =
            if request.path.ends_with("getMe") { serde_json::json!({"username": "example_bot"}) } else { update };
        Reply::json(200, &serde_json::json!({"ok": true, "result": result}))
    });
    let sandbox = Sandbox::new(&daily(&command("a", "true")))
        .without_env("TELEGRAM_CHAT_ID")
        .with_env("TELEGRAM_API_URL", api.url());
    sandbox
        .etld(&["doctor"])
        .expect_code(1)
        .expect_stdout("written to @example_bot; set one: TELEGRAM_CHAT_ID=4242 (Ana)");
}
