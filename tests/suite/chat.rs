//! The poller, and commands and buttons in the chat.

use serde_json::json;

use crate::support::config::{command, daily};
use crate::support::daemon::{BLOCKS, start_at, travel};
use crate::support::process::Process;
use crate::support::telegram::{CHAT_ID, Failure};
use crate::support::{Backend, Sandbox, assert_contains, assert_lacks, wait_until};

fn project(backend: Backend, script: &str) -> Sandbox {
    let pipeline = daily(&format!("schedule = 'manual'\nnotify = 'failures'\n{}", command("a", script)));
    Sandbox::on(backend, &format!("[telegram]\ncommands = true\nallowed_users = [77]\n{pipeline}"))
}

fn listen(sandbox: &Sandbox) -> Process {
    let daemon = sandbox.start_daemon();
    daemon.wait_for_log("listening as @example_bot");
    daemon
}

#[test]
fn nothing_polls_unless_it_is_asked_for_and_a_reload_can_ask() {
    let steps = daily(&command("a", "true"));
    let sandbox = Sandbox::new(&steps);
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
    sandbox.telegram.wait_for_message("daily ok");
    assert!(sandbox.telegram.calls("getUpdates").is_empty());
    sandbox.write_config(&format!("[telegram]\ncommands = true\n{steps}"));
    assert_contains(&sandbox.telegram.ask("/help"), "/resume: go on with a run");
    assert_eq!(sandbox.telegram.calls("setMyCommands")[0].params["commands"].as_array().unwrap().len(), 9);
}

on_both_databases! {
    fn a_pipeline_is_operated_from_the_chat(backend) {
        let sandbox = project(backend, &format!("echo '<working>'; {BLOCKS}"));
        let (_daemon, chat) = (listen(&sandbox), &sandbox.telegram);
        assert_contains(&chat.ask("/run@Example_Bot"), "daily is running, as run 1");
        sandbox.wait_for_file("started");
        assert_eq!(chat.ask("/run"), "daily is already running as run 1; wait for it, or: /cancel daily");
        assert_contains(&chat.ask("/status"), "daily: ⏳ running · run 1");
        chat.user_says("/cancel");
        chat.wait_for_message("Stopping run 1 of daily");
        chat.wait_for_message("daily was cancelled at a");
        assert_contains(&chat.ask("/logs"), "<working>");
        assert_contains(&chat.ask("/history"), "🛑 1 daily cancelled");
        assert_contains(&chat.ask("/pause"), "skipped until /unpause daily");
        sandbox.etld(&["status"]).expect_stdout("paused");
        assert_contains(&chat.ask("/unpause daily"), "runs on schedule again");
        sandbox.write("go", "");
        chat.user_says("/resume");
        chat.wait_for_message("✅ daily ok");
    }
}

#[test]
fn a_button_on_last_nights_failure_works_and_a_double_press_acts_once() {
    let sandbox = project(Backend::Sqlite, "echo ran | tee -a runs; false");
    let (daemon, chat) = (listen(&sandbox), &sandbox.telegram);
    sandbox.run();
    let buttons = chat.wait_for_message("daily failed").buttons;
    assert_eq!(buttons.iter().map(|(label, _)| label).collect::<Vec<_>>(), ["Resume", "Logs"]);
    sandbox.set_clock_offset(8 * 3600);
    chat.user_presses(&buttons[0].1);
    chat.user_presses(&buttons[0].1);
    chat.wait_for_message("2 attempts");
    chat.wait_for_message("as run 1");
    assert_contains(&chat.reply_to(|| chat.user_presses(&buttons[1].1)), "exited with code 1");
    assert_contains(&chat.reply_to(|| chat.user_presses(&buttons[0].1)), "has been resumed since");
    chat.user_presses("resume 1; DROP TABLE runs");
    chat.wait_for_calls("answerCallbackQuery", 5);
    assert_eq!(sandbox.read("runs"), "ran\nran\n");
    assert_lacks(&daemon.log(), "panicked");
}

#[test]
fn an_old_action_is_refused_and_chat_text_is_only_ever_a_name() {
    let sandbox = project(Backend::Sqlite, "true");
    let chat = &sandbox.telegram;
    chat.set_user_clock_offset(-660);
    chat.user_says("/run");
    let _daemon = listen(&sandbox);
    chat.wait_for_message("/run was sent 11 min");
    assert_contains(&chat.ask("/status"), "daily: none");
    chat.set_user_clock_offset(0);
    assert_contains(&chat.ask("/run $(touch${IFS}x)';--"), "there is no pipeline $(touch${IFS}x)';--");
    assert_contains(&chat.ask("/logs 1=1"), "takes a run's number");
    assert_contains(&chat.ask("/nonsense"), "I do not know /nonsense");
    assert!(sandbox.history().is_empty());
}

#[test]
fn strangers_get_no_reply_and_leave_no_trace_and_a_group_hears_allowed_users_only() {
    let sandbox = project(Backend::Sqlite, "true");
    let (_daemon, chat) = (listen(&sandbox), &sandbox.telegram);
    let group = json!({"id": CHAT_ID, "type": "supergroup"});
    chat.user_sends(
        json!({"text": "/run stranger", "chat": {"id": 987_654_321, "type": "private"}, "from": {"id": 77}}),
    );
    chat.user_sends(json!({"text": "/run member", "chat": group, "from": {"id": 987_654_321}}));
    chat.user_sends(json!({"text": "/run anonymous", "chat": group, "from": {"id": 77}, "sender_chat": group}));
    chat.user_sends(json!({"text": "/run@other_bot", "chat": group, "from": {"id": 77}}));
    let allowed =
        chat.reply_to(|| drop(chat.user_sends(json!({"text": "/history", "chat": group, "from": {"id": 77}}))));
    assert_contains(&allowed, "Nothing has run yet");
    assert_eq!((chat.messages().len(), sandbox.ledger.query("SELECT id FROM inbox").len()), (1, 1));
    assert_lacks(&sandbox.ledger.dump(), "987654321");
}

#[test]
fn a_command_takes_effect_once_whichever_commit_a_crash_follows() {
    for point in 1.. {
        let sandbox = project(Backend::Sqlite, "true");
        sandbox.write_config(&format!(
            "[daemon]\nrestart_delay = '1ms'\n{}retries = 1\nretry_delay = '1ms'",
            sandbox.read("etld.toml")
        ));
        sandbox.etld(&["unpause"]);
        sandbox.telegram.user_says("/run");
        let crash = format!("{point}:{}", sandbox.path("points").display());
        let daemon = sandbox.spawn(sandbox.command(&[], &["daemon"]).env("ETLD_TEST_CRASH", crash));
        sandbox.telegram.wait_for_message("as run 1");
        sandbox.wait_for_runs(1);
        wait_until("the update to be confirmed", || sandbox.telegram.unconfirmed_updates() == 0);
        assert_eq!(sandbox.history().iter().map(|run| &*run.status).collect::<Vec<_>>(), ["ok"]);
        assert_lacks(&sandbox.telegram.transcript(), "already running");
        if !daemon.log().contains("restarting it") {
            return assert!(point > 8);
        }
    }
}

#[test]
fn polling_survives_a_gateways_page_a_half_open_socket_and_ids_that_start_again() {
    let sandbox = project(Backend::Sqlite, "true");
    let chat = &sandbox.telegram;
    let mut troubles = vec![Failure::Stall, Failure::HangUp, Failure::BadGateway];
    chat.fail_when(move |call| troubles.pop_if(|_| call.method == "getupdates"));
    chat.set_next_update_id(700_000_000);
    let _daemon = listen(&sandbox);
    assert_contains(&chat.ask("/status"), "etld is running");
    wait_until("the update to be confirmed", || chat.unconfirmed_updates() == 0);
    chat.set_next_update_id(2_000_000);
    assert_contains(&chat.ask("/history"), "Nothing has run yet");
    assert_contains(&chat.ask("/help"), "/status");
}

#[test]
fn a_conflict_is_explained_once_fails_health_and_deletes_no_webhook() {
    let sandbox = project(Backend::Sqlite, "true");
    let chat = &sandbox.telegram;
    chat.set_webhook(true);
    let mut daemon = listen(&sandbox);
    chat.wait_for_message("Another program has set a webhook");
    wait_until("health to fail", || sandbox.etld(&["health"]).stdout.contains("the bot is not receiving messages"));
    daemon.stop();
    let _daemon = listen(&sandbox);
    chat.wait_for_calls("getUpdates", chat.calls("getUpdates").len() + 1);
    chat.set_webhook(false);
    wait_until("health to pass", || sandbox.etld(&["health"]).code == 0);
    assert_eq!((chat.messages().len(), chat.calls("deleteWebhook").len()), (1, 0));
}

#[test]
fn a_poller_that_hears_nothing_fails_health_and_after_a_day_the_lost_period_is_named() {
    let sandbox = project(Backend::Sqlite, "true");
    let chat = &sandbox.telegram;
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    chat.ask("/status");
    chat.fail_when(|call| (call.method == "getupdates").then_some(Failure::BadGateway));
    chat.user_says("not for the bot, but it ends the poll");
    daemon.wait_for_log("polling failed");
    travel(&sandbox, &daemon, "2030-01-03T18:00:00Z");
    wait_until("health to fail", || sandbox.etld(&["health"]).stdout.contains("the bot is not receiving messages"));
    chat.recover();
    let notice = chat.wait_for_message("Telegram keeps messages for 24 h").text;
    assert_contains(&notice, "between 2030-01-01 12:00");
    assert_contains(&notice, "and 2030-01-02 18:00");
}
