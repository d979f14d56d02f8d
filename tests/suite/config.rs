//! A mistake in the config names its file, line, cause and fix.

use crate::support::config::{command, daily, step};
use crate::support::{Sandbox, assert_contains, assert_lacks};

/// The mistake is on the line marked `#!`.
#[track_caller]
fn refused(config: &str, explanation: &str) {
    let line = config.lines().position(|line| line.contains("#!")).expect("a marked line") + 1;
    let output = Sandbox::new(config).etld(&["validate"]).expect_code(2);
    assert_contains(&output.stderr, &format!("etld.toml:{line}: "));
    assert_contains(&output.stderr, explanation);
}

fn with_step_keys(keys: &str) -> String {
    daily(&(command("first", "true") + &command("second", "true") + keys))
}

fn with_pipeline_keys(keys: &str) -> String {
    daily(&format!("{keys}\n{}", command("only", "true")))
}

#[test]
fn an_unknown_key_gets_a_suggestion_at_every_level() {
    refused(&format!("datadir = 'x' #!\n{}", with_step_keys("")), "unknown key `datadir`; did you mean `data_dir`?");
    refused(&format!("[daemon]\nwatchdg = '1m' #!\n{}", with_step_keys("")), "did you mean `watchdog`?");
    refused(&with_pipeline_keys("shedule = '@daily' #!"), "did you mean `schedule`?");
    refused(&with_step_keys("timeuot = '1m' #!"), "did you mean `timeout`?");
    refused(&with_step_keys("produce = 'x' #!"), "did you mean `produces`?");
    refused(&with_step_keys("into = 'x' #!"), "unknown key `into`; use one of: name, needs");
    refused(&daily(&step("a", "command", "runn = 'true' #!")), "unknown key `runn`; did you mean `run`?");
    refused("[[pipeline]]\nname = 'a'\n[[pipeline.steps]] #!\nname = 'b'", "did you mean `step`?");
}

#[test]
fn a_wrong_value_says_what_would_be_right() {
    refused(&with_step_keys("timeout = 30 #!"), "30 has no unit; add one, as in \"30s\"");
    refused(&with_step_keys("timeout = '5M' #!"), "minutes or months");
    refused(&with_step_keys("retries = '3' #!"), "a whole number from 0 up, without quotes");
    refused(&with_step_keys("on_failure = 'contine' #!"), "did you mean `continue`?");
    refused(&with_step_keys("needs = ['frist'] #!"), "did you mean `first`?");
    refused(&with_pipeline_keys("timezone = 'Sao Paulo' #!"), "did you mean \"America/Sao_Paulo\"?");
    refused(&with_pipeline_keys("schedule = 'daily' #!"), "as in \"5 0 * * *\"");
    refused(&with_pipeline_keys("schedule = '0 0 30 2 *' #!"), "never comes round");
    refused(&daily("[[pipeline.step]]\nname = 'a'\nkind = 'comand' #!"), "did you mean `command`?");
    refused(&format!("database = 'mysql://x' #!\n{}", with_step_keys("")), "write sqlite:PATH or postgres://");
}

#[test]
fn a_mistake_in_the_shape_of_the_file_is_placed() {
    refused(&daily("[[pipeline.step]] #!\nname = 'a'\nkind = 'command'"), "`run` is missing");
    refused("[pipeline] #!\nname = 'a'", "write [[pipeline]]");
    refused("[[pipeline]]\nname = daily #!", "quotes around text");
    refused(&daily(&(command("a", "true") + "[[pipeline.step]]\nname = 'a' #!")), "already has a step `a`");
}

#[test]
fn a_value_is_never_pasted_into_a_shell_or_sql() {
    refused(&daily(&step("a", "command", "run = 'echo {{ run_date }}' #!")), "write \"$ETLD_RUN_DATE\" instead");
    refused(&daily(&step("a", "sql", "sql = 'SELECT {{ run_date }}' #!")), "write :run_date");
    refused(&daily(&step("a", "sql", "sql = 'SELECT :rundate' #!")), "did you mean `run_date`?");
    refused(&with_step_keys("dir = '{{ env.NOWHERE }}' #!"), "the variable NOWHERE is not set");
    refused(&daily(&step("a", "sql", "file = 'absent.sql' #!")), "cannot read absent.sql");
}

#[test]
fn a_config_saved_on_windows_reads_the_same() {
    let config = daily("[[pipeline.step]]\nname = 'a'\nkind = 'command'\nrun = '''\necho ::rows 7\ntrue\n'''");
    let text = format!("\u{feff}{}", config.replace('\n', "\r\n"));
    for bytes in [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        let sandbox = Sandbox::new("");
        sandbox.write("etld.toml", bytes);
        assert_eq!(sandbox.run().step("a").rows, Some(7));
    }
}

#[test]
fn validate_runs_nothing_and_finds_the_config_by_file_folder_or_variable() {
    let sandbox = Sandbox::new("");
    sandbox.write("other/etld.toml", daily(&command("a", "touch ran")));
    sandbox.etld(&["-c", "other", "validate"]).expect_code(0).expect_stdout("daily: 1 step, next run");
    sandbox.etld(&["validate", "-c", "other/etld.toml"]).expect_code(0);
    sandbox.etld(&["-c", "absent", "validate"]).expect_code(2).expect_stderr("cannot read absent");
    let sandbox = sandbox.with_env("ETLD_CONFIG", "other");
    sandbox.etld(&["validate"]).expect_code(0);
    assert!(!sandbox.path("other/ran").exists() && !sandbox.path("other/data").exists());
}

#[test]
fn the_database_and_ledger_variables_win_over_the_file() {
    let config =
        format!("database = '{{{{ env.UNSET }}}}'\nledger = 'sqlite:file.db'\n{}", daily(&command("a", "true")));
    let sandbox = Sandbox::new(&config)
        .with_env("ETLD_DATABASE_URL", "sqlite:rows.db")
        .with_env("ETLD_LEDGER_URL", "sqlite:runs.db");
    sandbox.etld(&["run"]).expect_code(0);
    assert!(sandbox.path("runs.db").exists() && !sandbox.path("file.db").exists());

    std::fs::remove_file(sandbox.path("etld.toml")).unwrap();
    sandbox.write("rows.csv", "a,b\n1,2\n");
    sandbox.etld(&["load", "rows.csv", "--into", "t"]).expect_code(0).expect_stdout("rows.db");

    sandbox.write_config(&daily(&command("a", "true")));
    let sandbox = sandbox.with_env("ETLD_LEDGER_URL", "runs.db");
    sandbox.etld(&["validate"]).expect_code(2).expect_stderr("comes from ETLD_LEDGER_URL, which is not a database URL");
}

#[test]
fn a_secret_typed_into_the_config_is_not_stored() {
    let keys = "env = { API_KEY = 'typed-in-secret', URL = 'https://ana:other-secret@example.com' }";
    let sandbox = Sandbox::new(&daily(&(command("a", "echo $API_KEY $URL; exit 1") + keys)));
    let output = sandbox.etld(&["run"]).expect_code(1);
    for text in [output.stdout, output.stderr, sandbox.ledger.dump()] {
        assert_lacks(&text, "-secret");
    }
}

#[test]
fn a_config_past_the_limits_is_refused() {
    let sandbox = Sandbox::new(&"# padding\n".repeat(2_000_000));
    sandbox.etld(&["validate"]).expect_code(2).expect_stderr("limit of 16 MiB");
    sandbox.write_config(&format!("a = {}", "[".repeat(100_000)));
    sandbox.etld(&["validate"]).expect_code(2).expect_stderr("etld.toml:1: ");
}
