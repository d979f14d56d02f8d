//! The daemon outlives crashes, hangs, bad configs, a closed console and a full disk.

use std::process::{Command, Stdio};

use crate::support::config::{command, daily};
use crate::support::daemon::{BLOCKS, start_at, travel};
use crate::support::disk::Mounted;
use crate::support::http::{Reply, Server};
use crate::support::process::{Process, Signal, send};
use crate::support::{Sandbox, assert_contains, assert_lacks, wait_for, wait_until};

fn project(settings: &str, script: &str) -> String {
    format!("[daemon]\n{settings}\n{}", daily(&command("a", script)))
}

fn daemon_pid(supervisor: &Process) -> i32 {
    let is_daemon =
        |pid: i32| std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.ends_with(b"daemon\0"));
    wait_for("a daemon", || {
        supervisor.descendants().into_iter().find(|entry| entry.parent == supervisor.pid() && is_daemon(entry.pid))
    })
    .pid
}

fn wait_for_starts(supervisor: &Process, count: usize) {
    wait_until("a start", || supervisor.log().matches("INFO ready").count() >= count);
}

#[track_caller]
fn wait_for_health(sandbox: &Sandbox, code: i32, says: &str) {
    wait_until(says, || {
        Some(sandbox.etld(&["health"])).is_some_and(|health| health.code == code && health.stdout.contains(says))
    });
}

#[test]
fn a_crashed_daemon_is_restarted_and_what_it_left_running_is_cleared() {
    let sandbox = Sandbox::new(&project("restart_delay = '50ms'", "setsid sleep 600 & touch started; wait"));
    let supervisor = start_at(&sandbox, "2030-01-01T12:00:00Z");
    travel(&sandbox, &supervisor, "2030-01-02T00:05:00Z");
    sandbox.wait_for_file("started");
    send(daemon_pid(&supervisor), Signal::SIGKILL);
    assert_contains(&sandbox.telegram.wait_for_message("etld restarted").text, "The daemon was killed by SIGKILL");
    assert_eq!(sandbox.wait_for_runs(1)[0].status, "interrupted");
    assert!(sandbox.processes().iter().all(|entry| entry.name.starts_with("etld")));
}

#[test]
fn a_stuck_daemon_fails_health_and_is_restarted_by_the_watchdog() {
    let sandbox = Sandbox::new(&project("restart_delay = '50ms'\nwatchdog = '12s'", "true"));
    let supervisor = start_at(&sandbox, "2030-01-01T12:00:00Z");
    wait_for_health(&sandbox, 0, "healthy");
    send(daemon_pid(&supervisor), Signal::SIGSTOP);
    sandbox.set_clock("2030-01-02T00:10:00Z");
    sandbox.etld(&["health"]).expect_code(1).expect_stdout("loop is stuck").expect_stdout("daily is overdue");
    sandbox.telegram.wait_for_message("was stuck for 12 s, and the watchdog killed it");
    wait_for_health(&sandbox, 0, "healthy");
}

#[test]
fn time_spent_frozen_does_not_count_against_the_watchdog() {
    let sandbox = Sandbox::new(&project("watchdog = '4s'", "true"));
    let supervisor = start_at(&sandbox, "2030-01-01T12:00:00Z");
    let daemon = daemon_pid(&supervisor);
    [supervisor.pid(), daemon].into_iter().for_each(|pid| send(pid, Signal::SIGSTOP));
    // The length of the freeze is the input here, not a wait for something.
    std::thread::sleep(std::time::Duration::from_secs(5));
    [supervisor.pid(), daemon].into_iter().for_each(|pid| send(pid, Signal::SIGCONT));
    travel(&sandbox, &supervisor, "2030-01-02T00:05:00Z");
    sandbox.wait_for_runs(1);
    assert_eq!(daemon_pid(&supervisor), daemon);
}

#[test]
fn a_crash_loop_backs_off_and_alerts_once_and_a_stop_cuts_the_wait_short() {
    let sandbox = Sandbox::new(&project("restart_delay = '100ms'", "true"));
    let mut supervisor = start_at(&sandbox, "2030-01-01T12:00:00Z");
    for crash in 1..=5 {
        wait_for_starts(&supervisor, crash);
        if crash == 2 {
            supervisor.wait_for_log("sent to Telegram");
            wait_until("an empty outbox", || sandbox.ledger.query("SELECT id FROM outbox").is_empty());
        }
        send(daemon_pid(&supervisor), Signal::SIGKILL);
    }
    supervisor.wait_for_log("restarting it in 1.6 s");
    sandbox.telegram.wait_for_message("keeps crashing");
    supervisor.stop().expect_code(0);
    assert_eq!(sandbox.telegram.messages().len(), 2, "{}", sandbox.telegram.transcript());

    let supervisor = sandbox.start_daemon();
    wait_for_starts(&supervisor, 1);
    travel(&sandbox, &supervisor, "2030-01-01T13:00:00Z");
    sandbox.telegram.wait_for_message("stable again, after 5 crashes");
}

#[test]
fn a_panic_in_a_daemon_task_is_logged_and_the_task_starts_again() {
    for task in ["reconcile", "sender"] {
        let sandbox = Sandbox::new(&project("", "true"));
        let switch = format!("{task}:{}", sandbox.path("panic").display());
        let sandbox = sandbox.with_env("ETLD_TEST_PANIC", switch);
        let supervisor = start_at(&sandbox, "2030-01-01T12:00:00Z");
        let daemon = daemon_pid(&supervisor);
        sandbox.write("panic", "");
        travel(&sandbox, &supervisor, "2030-01-02T00:05:00Z");
        sandbox.telegram.wait_for_message("daily ok");
        supervisor.wait_for_log(&format!("the {task} task panicked"));
        assert_contains(&supervisor.log(), "backtrace:");
        assert_eq!(daemon_pid(&supervisor), daemon);
    }
}

#[test]
fn a_broken_config_at_start_alerts_once_stays_up_unhealthy_and_waits_for_a_good_one() {
    let sandbox = Sandbox::new(&project("watchdg = '1m'", "true"));
    let supervisor = sandbox.start_daemon();
    assert_contains(&sandbox.telegram.wait_for_message("config is broken").text, "etld.toml:2: unknown key `watchdg`");
    let daemon = daemon_pid(&supervisor);
    supervisor.signal(Signal::SIGHUP);
    sandbox.etld(&["health"]).expect_code(1).expect_stdout("the config is broken");
    sandbox.write_config(&project("", "true"));
    sandbox.telegram.wait_for_message("has a good config");
    wait_for_health(&sandbox, 0, "healthy");
    assert_eq!((sandbox.telegram.messages().len(), daemon_pid(&supervisor)), (2, daemon));
}

#[test]
fn a_changed_file_is_reloaded_a_bad_one_keeps_the_old_and_a_run_keeps_its_definition() {
    let steps = |last: &str| daily(&(command("a", BLOCKS) + &command(last, "true")));
    let sandbox = Sandbox::new(&steps("old"));
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
    sandbox.wait_for_file("started");
    sandbox.write_config(&steps("new"));
    daemon.wait_for_log("config reloaded\n");
    sandbox.write_config("[[pipeline");
    sandbox.telegram.wait_for_message("new config is broken");
    sandbox.write("go", "");
    sandbox.telegram.wait_for_message("✅ old");
    sandbox.set_clock("2030-01-03T00:05:00Z");
    daemon.signal(Signal::SIGHUP);
    sandbox.telegram.wait_for_message("✅ new");
    assert_eq!(sandbox.telegram.transcript().matches("config is broken").count(), 1);
}

#[test]
fn a_closed_console_kills_nothing() {
    let sandbox = Sandbox::new(&daily(&format!(
        "schedule = '* * * * * *'\nnotify = 'always'\n{}",
        command("a", "echo to nobody")
    )));
    let mut child = sandbox.command(&[], &["daemon"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop((child.stdout.take(), child.stderr.take()));
    sandbox.wait_for_runs(1);
    send(child.id() as i32, Signal::SIGHUP);
    assert!(sandbox.wait_for_runs(3).iter().all(|run| run.status == "ok"));
    send(child.id() as i32, Signal::SIGTERM);
    assert!(child.wait().unwrap().success());
}

#[test]
fn the_telegram_client_is_rebuilt_on_a_timer_with_no_message_lost() {
    let config = format!("[telegram]\nrotate_client = '1ms'\n{}", project("", "true"));
    let sandbox = Sandbox::new(&config).with_env("ETLD_LOG", "etld::telegram=debug");
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    for day in 2..=4 {
        travel(&sandbox, &daemon, &format!("2030-01-0{day}T00:05:00Z"));
        sandbox.telegram.wait_for_message(&format!("daily ok · 2030-01-0{day}"));
    }
    assert_eq!(daemon.log().matches("built a new Telegram client").count(), 3);
}

#[test]
fn the_log_file_rotates_at_5_mb_and_keeps_3_backups() {
    let script = "head -c 30000000 /dev/zero | tr '\\0' x | fold -w 8000";
    let sandbox = Sandbox::new(&project("log_file = 'logs/etld.log'", script));
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
    sandbox.telegram.wait_for_message("daily ok");
    let sizes: Vec<u64> = std::fs::read_dir(sandbox.path("data/logs"))
        .unwrap()
        .map(|file| file.unwrap().metadata().unwrap().len())
        .collect();
    assert!(sizes.len() == 4 && sizes.iter().all(|size| *size < 5_020_000), "{sizes:?}");
}

#[test]
fn heartbeats_say_start_success_and_fail_and_a_refused_chat_fails_them_and_health() {
    let server = Server::start(|_| Reply::text(200, "OK"));
    let url = server.url();
    let steps = command("a", "test $ETLD_RUN_DATE != 2030-01-03");
    let config = format!(
        "[daemon]\nwatchdog = '8s'\nheartbeat_url = '{url}/alive'\n{}",
        daily(&format!("heartbeat_url = '{url}/run/'\n{steps}"))
    );
    let sandbox = Sandbox::new(&config);
    let pings = |prefix: &str| {
        server
            .requests()
            .into_iter()
            .map(|request| request.path)
            .filter(|path| path.starts_with(prefix))
            .collect::<Vec<_>>()
    };
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    wait_until("a sign of life", || pings("/alive").contains(&"/alive".to_owned()));
    for (day, count) in [(2, 2), (3, 4)] {
        travel(&sandbox, &daemon, &format!("2030-01-0{day}T00:05:00Z"));
        wait_until("the run's pings", || pings("/run").len() == count);
    }
    assert_eq!(pings("/run"), ["/run/start", "/run/", "/run/start", "/run/fail"]);
    assert_lacks(&daemon.log(), "/alive");

    sandbox.telegram.begin_outage(crate::support::telegram::Failure::Blocked);
    travel(&sandbox, &daemon, "2030-01-04T00:05:00Z");
    wait_for_health(&sandbox, 1, "messages are not getting out");
    wait_until("a failed heartbeat", || pings("/alive").last().is_some_and(|last| last == "/alive/fail"));
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_is_alerted_directly_and_the_run_goes_on_when_it_clears() {
    let steps = command("fill", "cat /dev/zero > data/filler || true; seq 20000") + &command("after", "true");
    let sandbox = Sandbox::new(&daily(&steps));
    let _disk =
        Mounted::by(Command::new("mount").args(["-t", "tmpfs", "-o", "size=4m", "tmpfs"]), sandbox.path("data"));
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
    assert_contains(&sandbox.telegram.wait_for_message("cannot write its ledger").text, "disk is full");
    sandbox.etld(&["health"]).expect_code(1).expect_stdout("ledger cannot be written");
    sandbox.etld(&["doctor"]).expect_code(1).expect_stdout("❌ space");

    std::fs::remove_file(sandbox.path("data/filler")).unwrap();
    sandbox.telegram.wait_for_message("can write its ledger again");
    let run = &sandbox.wait_for_runs(1)[0];
    assert_eq!((run.statuses(), run.step("fill").attempts), (vec!["ok", "ok"], 1));
    assert_eq!(sandbox.telegram.transcript().matches("cannot write").count(), 1);
}

#[test]
fn a_ledger_that_cannot_be_opened_at_start_is_alerted_and_waited_for() {
    let sandbox = Sandbox::new(&project("", "true"));
    sandbox.write("data", "a file where the folder should be");
    let daemon = sandbox.start_daemon();
    sandbox.telegram.wait_for_message("cannot write its ledger");
    std::fs::remove_file(sandbox.path("data")).unwrap();
    daemon.wait_for_log("INFO ready");
    sandbox.telegram.wait_for_message("can write its ledger again");
}

#[test]
#[ignore = "needs root"]
fn on_a_shared_mount_sqlite_uses_the_safe_journal() {
    let sandbox = Sandbox::new(&daily(&crate::support::config::sql("a", "sql", "CREATE TABLE t (n)")));
    sandbox.write("host/.keep", "");
    let _share = Mounted::by(Command::new("bindfs").arg(sandbox.path("host")), sandbox.path("data"));
    assert_eq!(sandbox.run().status, "ok");
    for database in [&sandbox.database, &sandbox.ledger] {
        assert_eq!(database.query("PRAGMA journal_mode"), ["delete"]);
    }
    sandbox.etld(&["doctor"]).expect_stdout("is a shared mount (fuse");
}
