//! Kills at every commit in turn, kills at random, and a soak. After each, the books must balance.
//!
//! `ETLD_TEST_KILLS` and `ETLD_TEST_SOAK_RUNS` set the length of the last two.

use std::collections::BTreeSet;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde_json::Value;

use crate::support::config::{command, daily, sql, step};
use crate::support::daemon::start_at;
use crate::support::process::{Process, Signal, send};
use crate::support::{Backend, Sandbox, wait_until};

const RETRIED: &str = "retries = 1000\nretry_delay = '1ms'\n";

/// Each run adds its slot to `marks` by SQL, and to `loaded` through a file. A repeat would show. It also mirrors
/// a table that has one row, which the first step has set to that slot.
fn project(backend: Backend, keys: &str) -> Sandbox {
    let steps = [
        command(
            "file",
            &format!(
                "printf 'slot\\ns%s\\n' $ETLD_SLOT > draft; mv draft $ETLD_RUN_ID.csv; echo ::note slot $ETLD_SLOT
                env -u ETLD_TEST_CRASH {} load $ETLD_RUN_ID.csv --into latest --mode replace --database source.db",
                env!("CARGO_BIN_EXE_etld")
            ),
        ),
        step("load", "load", "from = '{{ run_id }}.csv'\ninto = 'loaded'\nsettle = '0s'"),
        step("mirror", "sync", "from = 'sqlite:source.db'\nhistory = 'latest'"),
        sql("mark", "sql", "CREATE TABLE IF NOT EXISTS marks (run BIGINT); INSERT INTO marks VALUES (:run_id)"),
    ];
    let steps: String = steps.map(|step| step + RETRIED).concat();
    Sandbox::on(
        backend,
        &format!("[daemon]\nrestart_delay = '1ms'\n{}", daily(&format!("notify = 'always'\n{keys}\n{steps}"))),
    )
}

fn length(variable: &str, short: usize) -> usize {
    std::env::var(variable).map_or(short, |length| length.parse().unwrap())
}

fn is_settled(sandbox: &Sandbox) -> bool {
    sandbox.etld(&["status", "--json"]).json::<Value>()["queued_messages"] == 0
        && sandbox.history().iter().all(|run| run.status != "running")
}

/// Slots `seconds` apart follow one another with no gap or repeat, and each run wrote and reported.
#[track_caller]
fn assert_books_balance(sandbox: &Sandbox, seconds: i64) {
    let history: Vec<Value> = sandbox.etld(&["history", "--json", "--limit", "100000"]).json();
    let instant = |value: &Value| value.as_str().map(|text| text.parse::<DateTime<Utc>>().unwrap().timestamp());
    let range = |run: &Value| {
        instant(&run["slot"]).map(|first| (first, instant(&run["missed"]["last"]).unwrap_or(first))).unwrap()
    };
    let mut ranges: Vec<(i64, i64)> = history.iter().map(range).collect();
    ranges.sort_unstable();
    assert!(ranges.windows(2).all(|pair| pair[0].1 + seconds == pair[1].0), "{ranges:?}");

    let runs: Vec<_> = sandbox.history().into_iter().rev().filter(|run| run.status != "missed").collect();
    assert!(!runs.is_empty() && runs.iter().all(|run| run.status == "ok"), "{runs:#?}");
    assert_eq!(
        sandbox.query("SELECT run FROM marks ORDER BY run"),
        runs.iter().map(|run| run.id.to_string()).collect::<Vec<_>>()
    );
    let slots: Vec<&str> = runs.iter().filter_map(|run| run.slot.as_deref()).collect();
    assert_eq!(sandbox.query("SELECT substr(slot, 2) FROM loaded ORDER BY slot"), slots);
    assert_eq!(sandbox.query("SELECT substr(slot, 2) FROM latest_history ORDER BY slot"), slots);
    assert_eq!(sandbox.query("SELECT substr(slot, 2) FROM latest"), slots[slots.len() - 1..]);
    let chat = sandbox.telegram.transcript();
    let unreported: BTreeSet<_> = slots.iter().filter(|slot| !chat.contains(&format!("slot {slot}"))).collect();
    assert!(unreported.is_empty(), "{unreported:?}");
    assert!(!chat.contains("lost data"));
}

/// Returns whether the run had as many crash points as `point`.
fn crash_at(backend: Backend, point: usize) -> bool {
    let sandbox = project(backend, "");
    start_at(&sandbox, "2030-01-01T12:00:00Z").stop();
    sandbox.set_clock("2030-01-03T00:05:00Z");
    let points = format!("{point}:{}", sandbox.path("points").display());
    let mut daemon = sandbox.spawn(sandbox.command(&[], &["daemon"]).env("ETLD_TEST_CRASH", points));
    sandbox.telegram.wait_for_message("daily ok");
    wait_until("the outbox to empty", || is_settled(&sandbox));
    let reached = sandbox.read("points").lines().count() >= point;
    daemon.stop().expect_code(0);
    assert_books_balance(&sandbox, 86_400);
    sandbox.telegram.wait_for_message("missed the slot of 2030-01-02");
    reached
}

on_both_databases! {
    fn a_kill_before_or_after_any_commit_loses_and_doubles_nothing(backend) {
        // On PostgreSQL each crash waits for a lease to expire, so the walks go side by side.
        let lanes = if backend == Backend::Postgres { 24 } else { 2 };
        let walk = |lane: usize| (1 + lane..).step_by(lanes).take_while(|point| crash_at(backend, *point)).count();
        let crashes: usize = std::thread::scope(|scope| {
            let walks: Vec<_> = (0..lanes).map(|lane| scope.spawn(move || walk(lane))).collect();
            walks.into_iter().map(|walk| walk.join().unwrap()).sum()
        });
        assert!(crashes >= 20, "only {crashes} crash points were reached");
    }
}

#[test]
fn random_kills_of_worker_daemon_or_everything_leave_the_books_balanced() {
    let sandbox = project(Backend::Sqlite, "schedule = '* * * * * *'");
    let mut random = fastrand::Rng::with_seed(2027);
    let mut daemon = sandbox.start_daemon();
    for kill in 0..length("ETLD_TEST_KILLS", 20) {
        let worker = |daemon: &Process| daemon.descendants().into_iter().find(|entry| entry.name == "etld-worker");
        // Most kills are aimed into a run; the pause, which is the input here, spreads them over it.
        if random.u8(..4) > 0 {
            wait_until("a worker", || worker(&daemon).is_some());
        }
        std::thread::sleep(Duration::from_millis(random.u64(..60)));
        // Killing everything now and then also keeps the supervisor's back-off short.
        match if kill % 5 == 4 { 2 } else { random.u8(..3) } {
            0 => worker(&daemon).into_iter().for_each(|worker| send(worker.pid, Signal::SIGKILL)),
            1 => daemon.descendants().iter().take(1).for_each(|child| send(child.pid, Signal::SIGKILL)),
            _ => {
                daemon.kill();
                // The supervisor may just have started another daemon, which holds the lease until it is gone.
                wait_until("no process", || sandbox.processes().is_empty());
                daemon = sandbox.start_daemon();
            }
        }
    }
    sandbox.wait_for_runs(1);
    sandbox.etld(&["pause"]).expect_code(0);
    wait_until("the last run and message", || is_settled(&sandbox));
    daemon.stop();
    assert_books_balance(&sandbox, 1);
}

#[test]
#[ignore = "takes minutes"]
fn ten_thousand_runs_leave_memory_descriptors_and_disk_flat() {
    const PIPELINES: usize = 50;
    let runs = length("ETLD_TEST_SOAK_RUNS", 10_000);
    let pipeline =
        |number| format!("[[pipeline]]\nname = 'p{number}'\nschedule = '* * * * * *'\n{}", command("a", "echo a line"));
    let sandbox =
        Sandbox::new(&format!("[daemon]\nkeep_runs = 20\n{}", (0..PIPELINES).map(pipeline).collect::<String>()));
    // With a database there, each run also leaves a receipt.
    sandbox.write("data/etl.db", "");
    let supervisor = sandbox.start_daemon();
    let set_paused = |action: &str| {
        (0..PIPELINES).for_each(|number| drop(sandbox.etld(&[action, &format!("p{number}")]).expect_code(0)))
    };
    let measure_after = |count: usize| {
        let done = || supervisor.log().matches("run started").count() >= count;
        assert!(crate::support::poll(Duration::from_secs(3000), || done().then_some(())).is_some());
        set_paused("pause");
        wait_until("quiet", || is_settled(&sandbox));
        let pid = supervisor.descendants()[0].pid;
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let memory: u64 = status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
        let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64;
        let files = std::fs::read_dir(sandbox.path("data")).unwrap();
        let disk: u64 = files.map(|file| file.unwrap().metadata().unwrap().len() / 1024).sum();
        set_paused("unpause");
        [memory, descriptors, disk]
    };
    let (early, late) = (measure_after(runs / 2), measure_after(runs));
    eprintln!("KiB of memory, descriptors, KiB of disk: {early:?} after {} runs, {late:?} after {runs}", runs / 2);
    assert!(
        late[0] < early[0] + 2048 && late[1] <= early[1] + 2 && late[2] < early[2] + 512,
        "{early:?} grew to {late:?}"
    );
}
