//! Every summary reaches the chat as one valid message, whatever it holds and whatever Telegram does.

use std::time::Duration;

use crate::support::config::{command, daily};
use crate::support::daemon::{Daily, Launch};
use crate::support::telegram::{CHAT_ID, Failure, Message, SECRET, TOKEN};
use crate::support::{Backend, Sandbox, assert_contains, assert_lacks};

fn project(backend: Backend) -> Sandbox {
    Sandbox::on(backend, &daily(&command("fetch", "echo '::note 1 < 2 & <b>so on</b>'")))
}

/// The only message, which Telegram must have taken at the first try.
#[track_caller]
fn the_one_valid_message(sandbox: &Sandbox) -> Message {
    let calls = sandbox.telegram.calls("sendMessage");
    assert_eq!(calls.iter().map(|call| call.status).collect::<Vec<_>>(), [200]);
    assert!(calls[0].param("text").unwrap().encode_utf16().count() <= 4000);
    sandbox.telegram.messages().remove(0)
}

#[test]
fn a_summary_says_in_its_first_line_what_happened_and_shows_markup_as_text() {
    let sandbox = project(Backend::Sqlite);
    sandbox.etld(&["run", "--date", "2028-03-01"]).expect_code(0);
    let message = the_one_valid_message(&sandbox);
    assert!(message.is_html && message.chat_id == CHAT_ID);
    assert!(message.first_line().starts_with("✅ daily") && message.first_line().contains("2028-03-01"), "{message:?}");
    assert_contains(&message.text, "1 < 2 & <b>so on</b>");
}

#[test]
fn a_huge_error_full_of_markup_and_emoji_is_one_valid_message_that_names_the_failure() {
    for piece in ["<&😀>".repeat(25), "<&😀>".repeat(24) + "<&😀\n", "<&😀>".repeat(24) + "&lt;"] {
        let sandbox = Sandbox::new(&daily(&command("fetch", "cat error >&2; exit 1")));
        sandbox.write("error", piece.repeat(100));
        sandbox.etld(&["run"]).expect_code(1);
        let message = the_one_valid_message(&sandbox);
        assert_contains(message.first_line(), "❌ daily failed at fetch");
        assert_contains(&message.text, "exited with code 1");
        assert_contains(&message.text, "<&😀><&😀>");
    }
}

#[test]
fn a_run_of_300_steps_whose_last_fails_is_one_valid_message_that_names_the_failure() {
    let successes: String = (1..300).map(|number| command(&format!("step{number}"), "true")).collect();
    let sandbox = Sandbox::new(&daily(&(successes + &command("last", "echo the disk is full; exit 1"))));
    sandbox.etld(&["run"]).expect_code(1);
    let message = the_one_valid_message(&sandbox);
    assert_contains(message.first_line(), "❌ daily failed at last");
    assert_contains(&message.text, "the disk is full");
    assert_contains(&message.text, "lines cut");
}

/// Returns how long after the failure the second try came, and whether on the same connection.
fn is_retried_after(failure: Failure) -> (Duration, bool) {
    let sandbox = project(Backend::Sqlite);
    sandbox.telegram.fail_next([failure]);
    let mut daemon = Daily::start(&sandbox, Launch::Plain);
    daemon.reach_next_slot();
    assert!(sandbox.telegram.wait_for_message("✅ daily").is_html);
    assert_lacks(&daemon.stop().stderr, SECRET);
    let [failed, accepted] = &sandbox.telegram.calls("sendMessage")[..] else { panic!("not two tries") };
    (accepted.at - failed.at, accepted.connection == failed.connection)
}

#[test]
fn a_server_error_is_retried() {
    is_retried_after(Failure::ServerError);
}

#[test]
fn a_gateways_html_page_is_retried() {
    is_retried_after(Failure::BadGateway);
}

#[test]
fn a_dropped_connection_is_retried() {
    is_retried_after(Failure::HangUp);
}

#[test]
fn a_reply_that_is_cut_off_is_not_taken_for_a_delivery() {
    is_retried_after(Failure::CutOff);
}

#[test]
fn a_request_that_gets_no_answer_is_given_up_and_sent_on_a_new_connection() {
    let (_, same_connection) = is_retried_after(Failure::Stall);
    assert!(!same_connection);
}

#[test]
fn a_rate_limit_is_waited_out() {
    let (pause, _) = is_retried_after(Failure::RetryAfter(4));
    assert!(pause >= Duration::from_secs(4), "{pause:?}");
}

#[test]
fn an_error_for_the_whole_chat_is_explained_and_holds_the_queue_until_it_is_put_right() {
    for (failure, cause) in [
        (Failure::ChatNotFound, "chat not found"),
        (Failure::NoRightToSend, "not enough rights"),
        (Failure::Unauthorized, "Unauthorized"),
        (Failure::Blocked, "bot was blocked"),
        (Failure::NotFound, "Not Found"),
        (Failure::Misdirected, "unallowed token"),
    ] {
        let sandbox = project(Backend::Sqlite);
        sandbox.telegram.begin_outage(failure);
        sandbox.etld(&["run", "--date", "2028-03-01"]).expect_code(0).expect_stderr(cause);
        assert_eq!(sandbox.telegram.calls("sendMessage").len(), 1, "{failure:?}");

        sandbox.telegram.recover();
        sandbox.etld(&["run", "--date", "2028-03-02"]).expect_code(0);
        let messages = sandbox.telegram.messages();
        assert_eq!(messages.len(), 2, "{failure:?}: {messages:#?}");
        assert!(messages[0].is_html && messages[0].text.contains("2028-03-01"), "{failure:?}: {messages:#?}");
    }
}

#[test]
fn a_message_refused_for_its_content_is_sent_again_as_plain_text() {
    for failure in [Failure::BadMarkup, Failure::TooLarge] {
        let sandbox = project(Backend::Sqlite);
        sandbox.telegram.fail_next([failure]);
        sandbox.etld(&["run"]).expect_code(0);
        let message = sandbox.telegram.wait_for_message("1 < 2 & <b>so on</b>");
        assert!(!message.is_html && message.text.starts_with("✅ daily"), "{failure:?}: {message:?}");
    }
}

#[test]
fn a_message_refused_in_every_form_is_logged_and_blocks_no_other() {
    let sandbox = project(Backend::Sqlite);
    sandbox.telegram.fail_when(|call| call.param("text")?.contains("2028-03-01").then_some(Failure::BadMarkup));
    sandbox.etld(&["run", "--date", "2028-03-01"]).expect_code(0).expect_stderr("can't parse entities");
    sandbox.etld(&["run", "--date", "2028-03-02"]).expect_code(0);
    assert!(sandbox.telegram.wait_for_message("2028-03-02").is_html);
}

#[test]
fn with_no_token_the_summary_goes_to_the_log_and_start_up_says_so_once() {
    // A blank line in .env is no token either.
    let blank = project(Backend::Sqlite).with_env("TELEGRAM_BOT_TOKEN", "").with_env("TELEGRAM_CHAT_ID", "");
    for sandbox in [project(Backend::Sqlite).without_telegram(), blank] {
        let mut daemon = Daily::start(&sandbox, Launch::Plain);
        daemon.reach_next_slot();
        daemon.process.wait_for_log("✅ daily");
        assert_eq!(daemon.stop().stderr.matches("TELEGRAM_BOT_TOKEN").count(), 1);
        drop(daemon);

        let sandbox = sandbox.with_env("TELEGRAM_BOT_TOKEN", TOKEN).with_env("TELEGRAM_CHAT_ID", CHAT_ID);
        sandbox.etld(&["run", "--date", "2028-03-01"]).expect_code(0);
        assert_contains(&the_one_valid_message(&sandbox).text, "2028-03-01");
    }
}

#[test]
fn a_token_with_no_chat_id_is_refused() {
    let sandbox = project(Backend::Sqlite).without_env("TELEGRAM_CHAT_ID");
    sandbox.etld(&["run"]).expect_code(2).expect_stderr("TELEGRAM_CHAT_ID");
}

#[test]
fn a_malformed_token_is_refused_without_being_shown() {
    let sandbox = project(Backend::Sqlite).with_env("TELEGRAM_BOT_TOKEN", SECRET);
    let output = sandbox.etld(&["run"]).expect_code(2).expect_stderr("the bot token is malformed");
    assert_lacks(&output.stderr, SECRET);
}

on_both_databases! {
    fn a_summary_survives_an_outage_and_a_kill_and_says_that_it_is_late(backend) {
        let sandbox = project(backend);
        sandbox.telegram.begin_outage(Failure::HangUp);
        let mut daemon = Daily::start(&sandbox, Launch::Plain);
        daemon.reach_next_slot();
        sandbox.telegram.wait_for_calls("sendMessage", 1);
        daemon.process.kill();

        sandbox.telegram.recover();
        sandbox.set_clock("2030-01-02T03:05:00Z");
        let mut restarted = sandbox.start_daemon();
        assert_contains(&sandbox.telegram.wait_for_message("✅ daily").text, " late: it was written 2030-01-02 00:05");
        restarted.stop().expect_code(0);

        sandbox.etld(&["run", "--date", "2028-03-01"]).expect_code(0);
        assert_lacks(&sandbox.telegram.wait_for_message("2028-03-01").text, "late");
        let summaries = sandbox.telegram.messages().into_iter().filter(|message| message.text.contains("✅ daily"));
        assert_eq!(summaries.count(), 2);
    }

    fn a_group_that_became_a_supergroup_is_followed_and_remembered(backend) {
        let (sandbox, supergroup) = (project(backend), -1_005_550_002_222);
        sandbox.telegram.migrate_chat(supergroup);
        sandbox.etld(&["run"]).expect_code(0).expect_stderr(&supergroup.to_string());
        sandbox.etld(&["run"]).expect_code(0);

        let statuses: Vec<_> = sandbox.telegram.calls("sendMessage").iter().map(|call| call.status).collect();
        assert_eq!(statuses, [400, 200, 200]);
        assert!(sandbox.telegram.messages().iter().all(|message| message.chat_id == supergroup && message.is_html));
    }

    fn the_token_is_in_no_log_output_message_or_ledger_row(backend) {
        let sandbox = Sandbox::on(backend, &daily(&command("leak", "cat token; exit 1"))).with_env("ETLD_LOG", "trace");
        sandbox.write("token", format!("calling /bot{TOKEN}/getMe and /bot{}/getMe", TOKEN.replace(':', "%3A")));
        sandbox.telegram.fail_next([Failure::HangUp, Failure::Unauthorized]);

        let mut texts = Vec::new();
        for args in [&["run"][..], &["status"], &["run", "--json"], &["history", "--json"], &["logs"], &["validate"]] {
            let output = sandbox.etld(args);
            texts.extend([output.stdout, output.stderr, sandbox.ledger.dump()]);
        }
        texts.push(sandbox.telegram.wait_for_message("calling /bot").text);
        for text in texts {
            assert_lacks(&text, SECRET);
        }
    }
}
