//! Secrets are masked in what etld says, and the user's data is left as it is. Every secret here is invented.

use crate::support::config::{command, daily, sql, step};
use crate::support::{Sandbox, assert_contains, assert_lacks, wait_until};

fn with_settings(sandbox: Sandbox) -> Sandbox {
    sandbox.with_env("AUTH_ENABLED", "false").with_env("TOKEN_TTL", 86400).with_env("AUTH_USER", "admin")
}

/// All that a failed run of `script` leaves: its output, its message and the ledger.
fn traces(script: &str, variables: &[(&str, &str)]) -> [String; 4] {
    let sandbox = Sandbox::new(&daily(&command("leak", "bash script; exit 1")));
    let sandbox = variables.iter().fold(sandbox, |sandbox, (name, value)| sandbox.with_env(name, value));
    sandbox.write("script", script);
    let output = sandbox.etld(&["run"]).expect_code(1);
    let logs: serde_json::Value = sandbox.etld(&["logs", "--json"]).json();
    [output.stdout + &output.stderr, sandbox.telegram.transcript(), sandbox.ledger.dump(), logs.to_string()]
}

#[test]
fn a_secret_inside_a_variable_is_masked_whatever_the_variable_is_called() {
    let credentials = r#"{"type": "service_account", "client_secret": "hidden-json",
        "private_key": "-----BEGIN PRIVATE KEY-----\nhidden/first+line\nhidden/second\n-----END PRIVATE KEY-----\n"}"#;
    let variables = [
        ("SENTRY_DSN", "https://hidden0123456789abcdef@o1.ingest.invalid/42", "hidden0123456789abcdef"),
        ("SLACK_URL", "https://hooks.slack.com/services/T0/B0/hiddenWebhook", "hiddenWebhook"),
        ("CHAT", "https://chat.invalid/hooks/hidden-own-hook", "hidden-own-hook"),
        ("REPOSITORY", "https://hidden-git-token@git.invalid/a.git", "hidden-git-token"),
        ("SHOP", "app:hidden-mysql@tcp(db:3306)/shop", "hidden-mysql"),
        ("STORAGE", "AccountName=shop;AccountKey=hidden/azure+key==;EndpointSuffix=x", "hidden/azure+key=="),
        ("WAREHOUSE", "host=db password='hidden words' user=ana", "hidden words"),
        ("GCP", credentials, "hidden-json hidden/second"),
        ("GH", "ghp_hiddenhiddenhiddenhidden", "ghp_hiddenhiddenhiddenhidden"),
    ];
    // The secret alone, and then the whole value.
    let script: String = variables
        .iter()
        .map(|(name, _, secret)| format!("echo '::warn {name} has {secret}'; printenv {name}\n"))
        .collect();
    for trace in traces(&script, &variables.map(|(name, value, _)| (name, value))) {
        assert_contains(&trace, "SENTRY_DSN has ***");
        assert_lacks(&trace, "hidden");
    }
}

#[test]
fn a_secret_is_masked_however_a_step_spells_it_or_came_by_it() {
    let script = r#"
        echo 'lower hidden%2fto%2bken json hidden\/to\u002Bken'
        echo "coloured $API_TOKEN" | grep --color=always to
        echo 'fetched {"access_token": "hidden0123456789abcdef"} xoxb-1234-hiddenhiddenhidden password="hidden"'
        printf '%s\n' '-----BEGIN PRIVATE KEY-----' hiddenAAAA hidden== '-----END PRIVATE KEY-----' visible"#;
    for trace in traces(script, &[("API_TOKEN", "hidden/to+ken")]) {
        for kept in ["lower *** json ***", "coloured ***", "visible"] {
            assert_contains(&trace, kept);
        }
        assert_lacks(&trace, "hidden");
    }
}

#[test]
fn settings_are_not_secrets_and_a_count_is_read_before_masking() {
    let report = sql("orders", "report", "SELECT 'order-2864001' AS id, 'admin' AS who, 'false' AS paid");
    let count = command("count", "echo ::rows 186400; echo ::note a false alarm for admin after 86400");
    let steps = count + &command("pin", "echo ::rows 1554433") + &report + "attach = true";
    let sandbox = with_settings(Sandbox::new(&daily(&steps))).with_env("DOOR_PASSWORD", 55443);
    let run = sandbox.run();
    assert_eq!((run.step("count").rows, run.step("pin").rows), (Some(186_400), Some(1_554_433)));
    assert_contains(&sandbox.telegram.transcript(), "a false alarm for admin after 86400");
    assert_contains(&String::from_utf8_lossy(&sandbox.telegram.files()[0].bytes), r#""order-2864001","admin","false""#);
    assert_lacks(&sandbox.telegram.transcript(), "a secret");
}

#[test]
fn a_report_masks_only_a_whole_known_secret_and_warns() {
    let query = "SELECT 'is 55443' AS pin, 'order-1554431' AS id, 'https://shop.invalid/?page_token=2' AS link";
    let steps = sql("orders", "report", query) + "attach = true";
    let sandbox = Sandbox::new(&daily(&steps)).with_env("DOOR_PASSWORD", 55443);
    sandbox.etld(&["run"]).expect_code(0);
    let file = String::from_utf8(sandbox.telegram.files().remove(0).bytes).unwrap();
    assert_contains(&file, r#""is ***","order-1554431","https://shop.invalid/?page_token=2""#);
    assert_contains(&sandbox.telegram.transcript(), "a secret in `pin` is shown as ***");
    assert_lacks(&sandbox.telegram.transcript(), "is 55443");
}

#[test]
fn loaded_rows_and_rejects_keep_a_secret_as_the_source_has_it() {
    let keys = "from = 'in.csv'\ninto = 'items'\nmax_rejects = 1";
    let sandbox = Sandbox::new(&daily(&step("load", "load", keys))).with_env("API_KEY", "hidden-key");
    sandbox.query("CREATE TABLE items (name TEXT, n INTEGER)");
    sandbox.write("in.csv", "name,n\nhidden-key,1\nfig,2\nplum,hidden-key\n");
    assert_lacks(&sandbox.etld(&["run"]).expect_code(0).stderr, "hidden-key");
    assert_eq!(sandbox.query("SELECT name FROM items WHERE n = 1"), ["hidden-key"]);
    assert_eq!(sandbox.query("SELECT record FROM _etld_rejects"), ["plum,hidden-key"]);
}

#[test]
fn a_journal_entry_is_stored_and_exported_as_it_was_written() {
    let note = "false alarm, I forgot my password tulip";
    let sandbox = with_settings(Sandbox::new("[journal]")).with_env("DB_PASSWORD", "tulip");
    let _daemon = sandbox.start_daemon();
    assert_contains(&sandbox.telegram.ask(note), "Saved a note");
    assert_eq!(sandbox.query("SELECT note FROM notes"), [note]);
    sandbox.telegram.user_says("/export");
    wait_until("the export", || !sandbox.telegram.files().is_empty());
    assert_contains(&String::from_utf8_lossy(&sandbox.telegram.files()[0].bytes), note);
}
