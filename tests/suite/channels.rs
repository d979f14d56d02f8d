//! Other ways out than the default chat: each has its own queue and limits, and a fallback gets held-up bad news.

mod servers;

use serde_json::json;

use crate::support::channels::{FakeChannel, HOOK_SECRET, Service};
use crate::support::config::{command, daily, sql};
use crate::support::daemon::{start_at, travel};
use crate::support::http::{Reply, Request, Server};
use crate::support::telegram::{CHAT_ID, Failure};
use crate::support::{Sandbox, assert_contains, assert_lacks, wait_until};

const FORUM: i64 = -1_005_550_003;

/// A step that fails with a long output full of markup, mentions and header lines.
fn awkward_failure(sandbox: &Sandbox) {
    let line = "``` @everyone <!channel> <@U1> *bold* & <b> é😀\r\nBcc: eve@example.invalid ";
    sandbox.write("output", format!("{}\n", line.replace("\r\n", " ").repeat(30)).repeat(20) + line);
}

const FAILS: &str = "cat output; exit 1";

fn stock_report(keys: &str) -> String {
    sql("stock", "report", "SELECT 'rope' AS item") + "attach = true\n" + keys + "\n"
}

#[test]
fn a_webhook_gets_the_severity_the_pipeline_the_run_and_the_text() {
    let hook = FakeChannel::start(Service::Webhook);
    let sandbox = Sandbox::new(
        &(hook.config("hook") + &daily(&format!("send_to = ['hook']\n{}", command("a", "source ./script")))),
    );
    sandbox.query("CREATE TABLE t (n INTEGER)");
    for script in ["true", "echo ::warn late", "exit 1", "rm data/etl.db*"] {
        sandbox.write("script", script);
        sandbox.etld(&["run"]);
    }
    let bodies = hook.bodies();
    assert_eq!(
        bodies.iter().map(|body| &body["severity"]).collect::<Vec<_>>(),
        ["info", "warning", "failure", "alarm"]
    );
    assert_eq!(bodies[2], json!({"severity": "failure", "pipeline": "daily", "run_id": 3, "text": hook.texts()[2]}));
    assert!(hook.texts()[2].starts_with("❌ daily failed at a"));
    assert!(sandbox.telegram.messages().is_empty());
}

#[test]
fn slack_and_discord_get_one_message_within_their_limits_in_which_no_text_mentions_anyone() {
    let (slack, discord) = (FakeChannel::start(Service::Slack), FakeChannel::start(Service::Discord));
    let pipeline = daily(&format!("send_to = ['slack', 'discord']\n{}", command("a_b", FAILS)));
    let sandbox = Sandbox::new(&(slack.config("slack") + &discord.config("discord") + &pipeline));
    awkward_failure(&sandbox);
    sandbox.etld(&["run"]).expect_code(1);

    for (service, headline) in [(&slack, "*❌ daily failed at a_b"), (&discord, "**❌ daily failed at a\\_b")] {
        assert_eq!(service.requests().len(), 1);
        let text = &service.texts()[0];
        assert!(
            text.starts_with(headline) && text.contains("exited with code 1") && text.contains("everyone"),
            "{text}"
        );
        assert_eq!(text.matches("```").count(), 2, "{text}");
        assert_lacks(text, "@everyone");
    }
    assert_lacks(&slack.texts()[0], "<");
    assert_eq!(discord.bodies()[0]["allowed_mentions"], json!({"parse": []}));
}

#[test]
fn a_burst_is_paced_so_that_no_request_is_refused() {
    let (slack, discord) = (FakeChannel::start(Service::Slack), FakeChannel::start(Service::Discord));
    let pipeline =
        |number| format!("[[pipeline]]\nname = 'p{number}'\nsend_to = ['slack', 'discord']\n{}", command("a", "true"));
    let sandbox =
        Sandbox::new(&(slack.config("slack") + &discord.config("discord") + &(0..7).map(pipeline).collect::<String>()));
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
    for service in [slack, discord] {
        wait_until("every summary", || service.texts().len() == 7);
        assert_eq!(service.requests().len(), 7);
    }
}

#[test]
fn a_report_with_its_own_channels_goes_there_alone_and_once() {
    let (slack, discord) = (FakeChannel::start(Service::Slack), FakeChannel::start(Service::Discord));
    let steps = stock_report("send_to = ['discord', 'slack']") + &command("last", "test -e mended");
    let sandbox = Sandbox::new(
        &(slack.config("slack") + &discord.config("discord") + &daily(&format!("notify = 'failures'\n{steps}"))),
    );
    sandbox.etld(&["run"]).expect_code(1).expect_stdout("rope");
    sandbox.write("mended", "");
    sandbox.etld(&["resume"]).expect_code(0);

    assert_eq!((slack.texts().len(), discord.bodies().len()), (1, 2));
    ["daily stock", "rope", "slack takes no files: stock-"]
        .iter()
        .for_each(|part| assert_contains(&slack.texts()[0], part));
    assert_contains(discord.bodies()[1]["upload"].as_str().unwrap(), "\"rope\"\r\n");
    assert_lacks(&discord.texts()[0], "failed");
    assert_lacks(&sandbox.telegram.transcript(), "rope");
    assert!(sandbox.telegram.files().is_empty());

    // It is sent under every `notify` mode.
    sandbox.etld(&["run"]).expect_code(0);
    assert_eq!((slack.texts().len(), sandbox.telegram.messages().len()), (2, 2));
}

#[test]
fn a_topic_and_another_chat_get_their_messages_and_files() {
    let channel = format!("[channel.team]\ntype = 'telegram'\nchat = {FORUM}\ntopic = 9\n");
    let sandbox = Sandbox::new(&(channel + &daily(&stock_report("send_to = 'team'"))))
        .with_env("TELEGRAM_CHAT_ID", FORUM)
        .with_env("TELEGRAM_TOPIC_ID", 7);
    sandbox.telegram.add_forum(FORUM, &[7, 9]);
    sandbox.etld(&["run"]).expect_code(0);
    assert_eq!(sandbox.telegram.wait_for_message("daily ok").topic, Some(7));
    assert_eq!(sandbox.telegram.wait_for_message("rope").topic, Some(9));
    assert_eq!(sandbox.telegram.calls("sendDocument")[0].param("message_thread_id").unwrap(), "9");

    let sandbox = sandbox.with_env("TELEGRAM_TOPIC_ID", 8);
    sandbox.etld(&["doctor"]).expect_code(1).expect_stdout("Fix: check the topic's id");
    sandbox
        .with_env("TELEGRAM_TOPIC_ID", "general")
        .etld(&["validate"])
        .expect_code(2)
        .expect_stderr("is not a topic's id");
}

#[test]
fn commands_are_heard_in_a_group_that_is_configured_by_its_name() {
    let config = format!("[telegram]\ncommands = true\nallowed_users = [{CHAT_ID}]\n{}", daily(&command("a", "true")));
    let sandbox = Sandbox::new(&config).with_env("TELEGRAM_CHAT_ID", "@Our_Shop");
    let daemon = sandbox.start_daemon();
    daemon.wait_for_log("commands are heard only if @Our_Shop is a group");
    sandbox
        .telegram
        .user_sends(json!({"text": "/pause", "chat": {"id": FORUM, "type": "supergroup", "username": "our_shop"}}));
    wait_until("the pause", || sandbox.etld(&["status"]).stdout.contains("paused"));
}

#[test]
fn a_mistake_in_a_channel_names_its_line_and_the_fix() {
    let mail = "[channel.mail]\ntype = 'email'\nurl = 'smtp://a.invalid'\nfrom = 'etld@example.com'\n";
    let cases = [
        (
            format!("{mail}to = 'ana@example.com'\n"),
            "send_to = 'mial'",
            ":8: send_to: there is no [channel.mial]; did you mean `mail`?",
        ),
        (format!("{mail}to = \"a@example.com\\nBcc: b@example.com\"\n"), "", ":5: to: "),
        (mail.to_owned(), "", "`to` is missing"),
        ("[channel]\ntype = 'slack'\n".to_owned(), "", "write [channel.NAME]"),
        ("[channel.a]\ntype = 'slak'\n".to_owned(), "", ":2: type: `slak` is not known; did you mean `slack`?"),
        (
            "[channel.a]\ntype = 'ntfy'\nurl = 'https://a.invalid/t'\nfallback_after = '1m'\n".to_owned(),
            "",
            "add `fallback = true`",
        ),
        ("[channel.telegram]\ntype = 'telegram'\n".to_owned(), "", "give this channel another"),
        (String::new(), "send_to = []", "no failure would be heard of"),
    ];
    for (channel, send_to, error) in cases {
        let config = channel + &daily(&format!("{send_to}\n{}", command("a", "true")));
        Sandbox::new(&config).etld(&["validate"]).expect_code(2).expect_stderr(error);
    }
}

#[test]
fn doctor_tries_each_channel_and_shows_no_url() {
    let (good, bad) = (FakeChannel::start(Service::Slack), FakeChannel::start(Service::Discord));
    bad.set_outage(Some(404));
    let sandbox = Sandbox::new(&(good.config("good") + &bad.config("bad") + &daily(&command("a", "true"))));
    let report = sandbox.etld(&["doctor"]).expect_code(1).stdout;
    for part in [
        "✅ channel good: a test message was accepted",
        "❌ channel bad: 127.0.0.1 answered 404",
        "Fix: check the channel's `url`",
    ] {
        assert_contains(&report, part);
    }
    assert_lacks(&report, HOOK_SECRET);
    good.wait_for_text("etld doctor");
}

fn with_fallback(backend: crate::support::Backend, hook: &FakeChannel) -> Sandbox {
    let steps = stock_report("") + &command("a", "source ./script");
    Sandbox::on(backend, &(hook.config("hook") + "fallback = true\n" + &daily(&steps)))
}

#[test]
fn a_fallback_gets_what_has_been_held_for_five_minutes_and_word_of_a_long_outage() {
    let hook = FakeChannel::start(Service::Webhook);
    let sandbox = with_fallback(crate::support::Backend::Sqlite, &hook);
    sandbox.write("script", "exit 1");
    sandbox.telegram.begin_outage(Failure::BadGateway);
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
    sandbox.telegram.wait_for_calls("sendMessage", 2);
    assert!(hook.requests().is_empty());

    travel(&sandbox, &daemon, "2030-01-02T00:11:00Z");
    assert_contains(&hook.wait_for_text("daily failed at a"), "Telegram has not taken this message");
    travel(&sandbox, &daemon, "2030-01-02T00:25:00Z");
    hook.wait_for_text("Telegram is not taking etld's messages");
    sandbox.telegram.recover();
    sandbox.telegram.wait_for_message("daily failed at a");
    hook.wait_for_text("Telegram takes etld's messages again");
    assert_eq!(hook.texts().len(), 3);
}

#[test]
fn with_no_token_or_a_broken_pipeline_the_fallback_still_hears() {
    let hook = FakeChannel::start(Service::Webhook);
    let sandbox = with_fallback(crate::support::Backend::Sqlite, &hook).without_telegram();
    for script in ["true", "exit 1"] {
        sandbox.write("script", script);
        sandbox.etld(&["run"]);
    }
    assert_eq!(hook.bodies().iter().map(|body| &body["severity"]).collect::<Vec<_>>(), ["failure"]);

    sandbox.write_config(&(hook.config("hook") + "fallback = true\n" + &daily("retrys = 1")));
    let _daemon = sandbox.start_daemon();
    hook.wait_for_text("etld.toml:");
}

#[test]
fn the_news_of_a_broken_config_goes_through_each_channel_that_can_still_be_read() {
    for mistake in ["[daemon]\nwatchdg = '2m'", "[channel.other]\ntype = 'slak'", "[daemon]\nwatchdog = “2m”"] {
        let hook = FakeChannel::start(Service::Webhook);
        let config = format!("{mistake}\n{}{}", hook.config("hook"), daily(&command("a", "true")));
        let sandbox = Sandbox::new(&config).without_telegram();
        let _daemon = sandbox.start(&["daemon"]);
        assert_contains(&hook.wait_for_text("etld cannot start"), "etld.toml:2");
    }
}

#[test]
fn a_config_that_is_not_utf_8_is_told_through_its_channels() {
    let hook = FakeChannel::start(Service::Webhook);
    let sandbox = Sandbox::new("").without_telegram();
    sandbox.write("etld.toml", [b"# relat\xf3rio\n", hook.config("hook").as_bytes()].concat());
    let _daemon = sandbox.start(&["daemon"]);
    hook.wait_for_text("it is not UTF-8 text");
}

#[test]
fn a_failure_whose_channel_is_not_set_up_goes_to_one_that_is() {
    let hook = FakeChannel::start(Service::Webhook);
    let sandbox = Sandbox::new(&(hook.config("hook") + &daily(&command("a", "exit 1")))).without_telegram();
    sandbox.etld(&["run"]).expect_code(1);
    assert_contains(&hook.wait_for_text("daily failed at a"), "the channel telegram, which is not set up");
}

/// A project whose report goes to a Slack URL at `server`.
fn reporting_to(server: &Server) -> Sandbox {
    let channel = format!("[channel.team]\ntype = 'slack'\nurl = '{}/hooks/{HOOK_SECRET}'\n", server.url());
    Sandbox::new(&(channel + &daily(&stock_report("send_to = 'team'"))))
}

#[test]
fn a_web_page_is_no_delivery_and_an_answer_that_quotes_the_url_is_masked() {
    let portal = Server::start(|_| Reply::text(200, "<html>Welcome</html>"));
    reporting_to(&portal).etld(&["doctor"]).expect_code(1).expect_stdout("answered with a web page");
    let quoting = Server::start(|_| Reply::text(403, format!("no such hook: /hooks/{HOOK_SECRET}")));
    let report = reporting_to(&quoting).etld(&["doctor"]).expect_code(1).expect_stdout("no such hook").stdout;
    assert_lacks(&report, HOOK_SECRET);
}

#[test]
fn a_report_that_its_channel_refuses_is_told_on_telegram() {
    let has_table = |request: &Request| String::from_utf8_lossy(&request.body).contains("rope");
    let picky = Server::start(move |request| Reply::text(if has_table(request) { 400 } else { 200 }, "ok"));
    let sandbox = reporting_to(&picky);
    sandbox.run();
    sandbox.telegram.wait_for_message("team refused a message");
}

#[test]
fn a_name_in_a_steps_output_is_no_mention_on_telegram() {
    let sandbox = Sandbox::new(&daily(&command("a", "echo ask @bob or ana@example.com; exit 1")));
    sandbox.etld(&["run"]).expect_code(1);
    let sent = sandbox.telegram.wait_for_calls("sendMessage", 1);
    assert_contains(&sent[0].param("text").unwrap(), "ask <code>@bob</code> or ana@example.com");
}

#[test]
fn bad_news_that_waits_for_a_removed_channel_is_sent_on() {
    let hook = FakeChannel::start(Service::Webhook);
    hook.set_outage(Some(410));
    let steps = command("a", "echo the till is jammed; exit 1");
    let sandbox = Sandbox::new(&(hook.config("hook") + &daily(&format!("send_to = 'hook'\n{steps}"))));
    sandbox.etld(&["run"]).expect_code(1);
    sandbox.write_config(&daily(&steps));
    let _daemon = sandbox.start_daemon();
    sandbox.telegram.wait_for_message("the channel hook has left the config");
    sandbox.telegram.wait_for_message("the till is jammed");
}

on_both_databases! {
    fn a_fallback_gets_the_bad_news_that_telegram_refuses_once_and_never_a_report(backend) {
        let hook = FakeChannel::start(Service::Webhook);
        let sandbox = with_fallback(backend, &hook);
        sandbox.telegram.begin_outage(Failure::Unauthorized);
        for script in ["true", "echo the till is jammed; exit 1", "true", "echo ::warn low on rope-ends"] {
            sandbox.write("script", script);
            sandbox.etld(&["run"]);
        }
        let [failure, warning] = &hook.texts()[..] else { panic!("{:#?}", hook.texts()) };
        ["the till is jammed", "Unauthorized"].iter().for_each(|part| assert_contains(failure, part));
        assert_contains(warning, "low on rope-ends");
        assert_lacks(failure, "rope");

        sandbox.telegram.recover();
        sandbox.write("script", "true");
        sandbox.etld(&["run"]).expect_code(0);
        assert_eq!((sandbox.telegram.messages().len(), sandbox.telegram.files().len(), hook.texts().len()), (5, 5, 2));
    }

    fn a_channel_that_is_down_delays_no_other_fails_health_and_catches_up_after_a_kill(backend) {
        let hook = FakeChannel::start(Service::Webhook);
        hook.set_outage(Some(403));
        let pipeline = daily(&format!("send_to = ['hook', 'telegram']\n{}", command("a", "true")));
        let sandbox = Sandbox::on(backend, &(hook.config("hook") + &pipeline));
        let mut daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
        travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
        sandbox.telegram.wait_for_message("✅ daily ok");
        wait_until("health to fail", || sandbox.etld(&["health"]).stdout.contains("channel hook: 127.0.0.1 answered 403"));
        travel(&sandbox, &daemon, "2030-01-02T00:25:00Z");
        sandbox.telegram.wait_for_message("hook is not taking etld's messages");
        assert_lacks(&(daemon.log() + &sandbox.ledger.dump() + &sandbox.telegram.transcript()), HOOK_SECRET);
        daemon.kill();

        hook.set_outage(None);
        let _restarted = sandbox.start_daemon();
        assert_contains(&hook.wait_for_text("✅ daily ok"), "late");
        assert_eq!(sandbox.telegram.transcript().matches("✅ daily ok").count(), 1);
    }
}
