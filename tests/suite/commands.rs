//! The `command` kind: what a command is given, and what becomes of its output.

use crate::support::config::{command, daily};
use crate::support::telegram::{SECRET, TOKEN};
use crate::support::{Sandbox, assert_contains, assert_lacks};

fn project(script: &str, keys: &str) -> Sandbox {
    Sandbox::new(&daily(&(command("fetch", script) + keys)))
}

/// `script` prints `early`, and cannot end before the file `go` exists.
fn logs_before_it_ends(script: &str) {
    let sandbox = project(script, "");
    let mut run = sandbox.start(&["run"]);
    run.wait_for_log("[daily #1 fetch] early\n");
    sandbox.write("go", "");
    run.wait().expect_code(0);
}

#[test]
fn output_is_logged_as_it_is_written_with_pipeline_run_and_step() {
    logs_before_it_ends("echo early; until [ -e go ]; do sleep 0.01; done");
    logs_before_it_ends("echo early >&2; until [ -e go ]; do sleep 0.01; done");
}

#[test]
#[ignore = "needs Python"]
fn python_does_not_hold_its_output_back() {
    logs_before_it_ends(
        "python3 -c 'import os, time\nprint(\"early\")\nwhile not os.path.exists(\"go\"): time.sleep(0.01)'",
    );
}

#[test]
fn the_json_log_has_the_tags_as_fields() {
    let sandbox = project(r#"echo 'say "hi"'"#, "").with_env("ETLD_LOG_FORMAT", "json");
    let log = sandbox.etld(&["run"]).expect_code(0).stderr;
    let events: Vec<serde_json::Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let event = events.iter().find(|event| event["message"] == "say \"hi\"").expect(&log);
    assert_eq!((&event["pipeline"], &event["run"], &event["step"]), (&"daily".into(), &1.into(), &"fetch".into()));
}

#[test]
fn the_last_lines_reach_the_summary_only_when_the_command_fails() {
    let sandbox = project("seq -f 'line %g.' 500; printf 'last words' >&2; [ -e fine ]", "");
    let summary = sandbox.etld(&["run"]).expect_code(1).stdout;
    assert_contains(&summary, "line 500.\n   last words");
    assert_lacks(&summary, "line 1.");
    sandbox.etld(&["logs", "1", "--step", "fetch"]).expect_code(0).expect_stdout("line 1.").expect_stdout("last words");

    sandbox.write("fine", "");
    assert_lacks(&sandbox.etld(&["run"]).expect_code(0).stdout, "last words");
}

#[test]
fn a_command_reports_rows_and_a_note_by_printing_them() {
    let sandbox = project("echo '::rows 2515'; echo '::note the exchange closed early'", "");
    assert_eq!(sandbox.run().step("fetch").rows, Some(2515));
    let summary = sandbox.telegram.wait_for_message("2,515 rows");
    assert_contains(&summary.text, "the exchange closed early");
}

#[test]
fn a_failure_anywhere_in_a_pipe_or_a_script_is_a_failure() {
    for script in ["(echo half a dump; exit 3) | cat > dump", "(exit 3)\ntrue"] {
        let run = project(script, "").run();
        assert_eq!((&*run.status, run.step("fetch").message()), ("failed", "exited with code 3"));
    }
}

#[test]
fn a_command_inherits_the_environment_less_the_bot_token() {
    let direct = project("env > seen", "env = { REGION = \"south\" }");
    let from_file = project("env > seen", "env = { REGION = \"south\" }").without_env("TELEGRAM_BOT_TOKEN");
    from_file.write("token", format!("{TOKEN}\n"));
    let path = from_file.path("token");

    for sandbox in [direct, from_file.with_env("TELEGRAM_BOT_TOKEN_FILE", path.display())] {
        let sandbox = sandbox.with_env("MARKET", "B3");
        sandbox.etld(&["run", "--date", "2028-03-01"]).expect_code(0);
        let seen = sandbox.read("seen");
        for line in ["MARKET=B3\n", "REGION=south\n", "ETLD_RUN_DATE=2028-03-01\n", "ETLD_PREVIOUS_DATE=2028-02-29\n"] {
            assert_contains(&seen, line);
        }
        assert_lacks(&seen, SECRET);
        assert_lacks(&seen, "TELEGRAM_BOT_TOKEN");
        assert_eq!(sandbox.telegram.messages().len(), 1);
    }
}

#[test]
fn an_array_is_run_without_a_shell() {
    let step = "[[pipeline.step]]\nname = \"make\"\nkind = \"command\"\nrun = [\"touch\", \"$HOME; {{ run_date }} *\"]";
    let sandbox = Sandbox::new(&daily(step));
    sandbox.etld(&["run", "--date", "2028-03-01"]).expect_code(0);
    assert!(sandbox.path("$HOME; 2028-03-01 *").exists());
}

#[test]
fn a_command_starts_beside_the_config_or_in_its_dir() {
    let sandbox = Sandbox::new("");
    let steps = command("beside", "touch beside") + &command("within", "touch within") + "dir = \"scripts\"";
    sandbox.write("nested/etld.toml", daily(&steps));
    sandbox.write("nested/scripts/keep", "");
    sandbox.etld(&["-c", "nested", "run"]).expect_code(0);
    assert!(sandbox.path("nested/beside").exists() && sandbox.path("nested/scripts/within").exists());
}

#[test]
fn a_command_that_reads_its_input_finds_it_empty() {
    let sandbox = project("cat > input", "");
    assert_eq!(sandbox.run().status, "ok");
    assert_eq!(sandbox.read("input"), "");
}

#[test]
fn a_command_starts_with_no_signal_blocked_or_ignored() {
    let step =
        "[[pipeline.step]]\nname = \"look\"\nkind = \"command\"\nrun = [\"cp\", \"/proc/self/status\", \"status\"]";
    let sandbox = Sandbox::new(&daily(step));
    assert_eq!(sandbox.run().status, "ok");
    let status = sandbox.read("status");
    assert_contains(&status, "SigBlk:\t0000000000000000");
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:\t")).unwrap();
    // Those above 31 are the C library's own.
    assert_eq!(u64::from_str_radix(ignored, 16).unwrap() & 0x7fff_ffff, 0, "{ignored}");
}

#[test]
fn the_file_that_a_command_produces_must_be_new_and_not_empty() {
    for (script, stale, status) in [
        ("echo rows > dump", true, "ok"),
        ("true", false, "failed"),
        ("true", true, "failed"),
        (": > dump", false, "failed"),
    ] {
        let sandbox = project(script, "produces = \"dump\"");
        if stale {
            sandbox.write("dump", "yesterday");
        }
        let run = sandbox.run();
        assert_eq!(run.status, status, "{script}, stale: {stale}");
        assert_eq!(run.step("fetch").message().contains("dump"), status == "failed");
    }
}

#[test]
fn only_a_failure_that_may_pass_is_retried_and_only_on_request() {
    let retries = "retries = 2\nretry_delay = \"1ms\"";
    for (code, keys, attempts) in [(1, "", 1), (1, retries, 3), (99, retries, 1), (126, retries, 1), (127, retries, 1)]
    {
        let sandbox = project(&format!("echo >> attempts; exit {code}"), keys);
        assert_eq!(sandbox.run().step("fetch").attempts, attempts, "exit {code}");
        assert_eq!(sandbox.read("attempts").len(), attempts as usize, "exit {code}");
    }
}

#[test]
fn a_secret_that_a_command_prints_is_masked_everywhere() {
    let script = "echo \"key $VENDOR_API_KEY\"; echo \"::note $VENDOR_API_KEY\"; echo \"at $WAREHOUSE\"; exit 1";
    let sandbox = project(script, "")
        .with_env("VENDOR_API_KEY", "invented-key-123")
        .with_env("WAREHOUSE", "postgres://ana:invented-password@warehouse.invalid/sales");
    let output = sandbox.etld(&["run"]).expect_code(1);
    let summary = sandbox.telegram.wait_for_message("daily failed").text;
    for text in [output.stdout, output.stderr, summary, sandbox.ledger.dump()] {
        assert_contains(&text, "key ***");
        assert_lacks(&text, "invented-");
    }
}
