//! Three containers that share one PostgreSQL. Each test has a cluster of its own, so they run side by side.

mod cluster;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::docker::{docker, inspect, log_of};
use crate::support::config::{command, sql};
use crate::support::{assert_contains, assert_lacks, wait_for, wait_until};
use cluster::{Cluster, address_of, etld};

const TAKEOVER: Duration = Duration::from_secs(30);
/// Less than it takes a lease to expire.
const HANDOVER: Duration = Duration::from_secs(18);
const TICK_SECONDS: usize = 5;

const SCHEMA: &str = "
    CREATE TABLE ticks (slot timestamptz);
    CREATE TABLE counter AS SELECT 0 AS n, '' AS writer;
    CREATE TABLE gate ();
    CREATE FUNCTION wait_at_gate() RETURNS void LANGUAGE plpgsql AS
        'BEGIN WHILE NOT EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.1); END LOOP; END'";

/// A cluster whose pipeline `tick` notes each of its slots. `job`, if any, is a step that starts at once.
fn start(notify: &str, job: Option<String>) -> Cluster {
    let mut config = format!(
        "[telegram]\ncommands = true\n[[pipeline]]\nname = 'tick'\nschedule = '*/{TICK_SECONDS} * * * * *'\n\
         catch_up = 'all'\nnotify = '{notify}'\n{}retry_delay = '2s'\n",
        sql("note", "sql", "INSERT INTO ticks VALUES (CAST(:slot AS timestamptz))")
    );
    if let Some(step) = job {
        config += &format!("[[pipeline]]\nname = 'job'\nschedule = 'manual'\nrun_on_first_start = true\n{step}");
    }
    Cluster::start(Some(&config), SCHEMA)
}

/// A command that writes down where it runs, five times a second, until the mark `done` is set.
fn beating(retries: u32) -> Option<String> {
    let script = r#"until [[ -e /marks/done ]]; do echo "$HOSTNAME" >> /marks/beats; sleep 0.2; done"#;
    Some(format!("{}retries = {retries}\n", command("beat", script)))
}

impl Cluster {
    /// The hosts that the beating step has run on, in turn. Two at once would alternate.
    fn turns(&self) -> Vec<String> {
        let mut hosts: Vec<String> = self.read_mark("beats").lines().map(Into::into).collect();
        hosts.dedup();
        hosts
    }

    /// The replica that has this turn at the beating step, counted from 1.
    #[track_caller]
    fn wait_for_turn(&self, turn: usize) -> &str {
        self.replica(&wait_for("the step to start", || self.turns().into_iter().nth(turn - 1)))
    }

    #[track_caller]
    fn finish_job(&self, turns: usize) {
        self.set_mark("done");
        self.telegram.wait_for_message("✅ job");
        assert_eq!(self.turns().len(), turns, "{:?}", self.turns());
        assert_eq!(self.number("SELECT count(*) FROM _etld_ledger.runs WHERE pipeline = 'job'"), 1);
    }

    /// Waits for a slot that is still to come, and checks all those up to it.
    #[track_caller]
    fn assert_each_slot_ran_once(&self) {
        let later = format!("SELECT count(*) FROM ticks WHERE slot > '{}'", self.query("SELECT now()")[0]);
        wait_until("the next slot to run", || self.number(&later) > 0);
        let gaps = self.query("SELECT extract(epoch FROM slot - lag(slot) OVER (ORDER BY slot))::int FROM ticks");
        assert!(gaps[1..].iter().all(|gap| *gap == TICK_SECONDS.to_string()), "seconds between slots: {gaps:?}");
    }

    #[track_caller]
    fn assert_the_chat_is_answered(&self) {
        let before = self.count_messages("/status");
        self.telegram.user_says("/help");
        wait_until("an answer", || self.count_messages("/status") > before);
    }

    #[track_caller]
    fn assert_nobody_was_taken_for_dead(&self) {
        for alarm in ["is gone", "unclean stop"] {
            assert_lacks(&self.telegram.transcript(), alarm);
        }
    }
}

#[track_caller]
fn assert_taken_over_within(limit: Duration, what: &str, since: Instant) {
    println!("{what}: taken over after {:.1?}", since.elapsed());
    assert!(since.elapsed() < limit, "{what}: taken over after {:?}", since.elapsed());
}

#[test]
#[ignore = "needs Docker"]
fn the_demo_runs_once_on_three_replicas_under_the_compose_override() {
    let cluster = Cluster::start(None, "SELECT 1");
    assert_contains(cluster.telegram.wait_for_message("Movers (invented prices)").first_line(), "✅ demo");
    assert_eq!(cluster.number("SELECT count(*) FROM bars"), 1510);
    assert_eq!(cluster.number("SELECT count(*) FROM _etld_ledger.runs"), 1);
    for replica in &cluster.replicas {
        assert_contains(&etld(replica, "history"), "demo");
        assert_lacks(&log_of(replica), "ERROR");
    }
}

#[test]
#[ignore = "needs Docker"]
fn each_slot_runs_once_and_one_replica_at_a_time_sends_and_polls() {
    let cluster = start("always", None);
    for _ in 0..3 {
        cluster.assert_the_chat_is_answered();
        cluster.assert_each_slot_ran_once();
    }
    etld(&cluster.replicas[0], "pause");
    let unsettled =
        "SELECT (SELECT count(*) FROM _etld_ledger.outbox) + count(*) FROM _etld_ledger.runs WHERE status = 'running'";
    wait_until("the last summary to be sent", || cluster.number(unsettled) == 0);

    let ever_queued = cluster.number("SELECT last_value FROM _etld_ledger.outbox_id_seq");
    assert_eq!(cluster.telegram.messages().len(), ever_queued);
    assert!(cluster.count_messages("✅ tick") >= 3);
    assert_eq!(cluster.count_messages("/status"), 3);
    let pollers: HashSet<_> = cluster.telegram.calls("getUpdates").iter().map(|call| call.peer).collect();
    assert_eq!(pollers.len(), 1, "{pollers:?}");
    assert_eq!(cluster.telegram.calls("getMe").len(), 1, "each replica that starts to poll asks who it is");
}

#[test]
#[ignore = "needs Docker"]
fn a_killed_replicas_run_and_polling_are_taken_over_within_30_seconds() {
    let cluster = start("failures", beating(1));
    let owner = cluster.wait_for_turn(1);
    cluster.assert_the_chat_is_answered();
    let poller = cluster.replica(&cluster.telegram.calls("getUpdates")[0].peer.to_string());
    cluster.assert_each_slot_ran_once();

    let killed = Instant::now();
    for victim in HashSet::from([owner, poller]) {
        docker(&["kill", victim]);
    }
    assert_ne!(cluster.wait_for_turn(2), owner);
    assert_taken_over_within(TAKEOVER, "kill", killed);
    cluster.assert_the_chat_is_answered();
    cluster.finish_job(2);
    cluster.telegram.wait_for_message("is gone");
    cluster.assert_each_slot_ran_once();
}

#[test]
#[ignore = "needs Docker"]
fn a_frozen_replicas_locks_hold_nothing_up_and_on_waking_it_commits_nothing() {
    let script = "UPDATE counter SET n = n + 1, writer = host(inet_client_addr()); SELECT wait_at_gate()";
    let cluster = start("failures", Some(sql("count", "sql", script)));
    let waiting = "SELECT host(client_addr) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    let frozen = cluster.replica(&wait_for("the step to hold its lock", || cluster.query(waiting).pop()));

    let paused = Instant::now();
    docker(&["pause", frozen]);
    // All that the frozen step has left to do is to commit.
    cluster.query("INSERT INTO gate DEFAULT VALUES");
    wait_until("another replica to commit", || cluster.number("SELECT n FROM counter") > 0);
    assert_taken_over_within(TAKEOVER, "pause", paused);
    cluster.telegram.wait_for_message("✅ job");
    // A row's xmin changes with any write, even of the same values.
    let records = "SELECT runs.xmin, steps.xmin, * FROM _etld_ledger.runs JOIN _etld_ledger.steps ON run_id = id WHERE pipeline = 'job'";
    let before = cluster.query(records);

    docker(&["unpause", frozen]);
    wait_until("it to let go of the run", || log_of(frozen).contains("of job was not brought to an end"));
    cluster.wait_for_everyone();
    cluster.assert_each_slot_ran_once();
    assert_eq!(cluster.query(records), before);
    assert_eq!(cluster.number("SELECT n FROM counter"), 1);
    assert_ne!(cluster.query("SELECT writer FROM counter"), [address_of(frozen)]);
    assert_eq!(inspect(frozen, "{{.RestartCount}}"), "0");
}

#[test]
#[ignore = "needs Docker"]
fn a_replica_that_is_cut_off_stops_its_step_before_another_starts_it() {
    let cluster = start("failures", beating(1));
    let owner = cluster.wait_for_turn(1);

    let cut = Instant::now();
    docker(&["network", "disconnect", &cluster.network, owner]);
    wait_until("it to let go of the run", || log_of(owner).contains("of job was not brought to an end"));
    println!("partition: stopped after {:.1?}", cut.elapsed());
    assert_ne!(cluster.wait_for_turn(2), owner);
    assert_taken_over_within(TAKEOVER, "partition", cut);

    docker(&["network", "connect", &cluster.network, owner]);
    cluster.wait_for_everyone();
    cluster.assert_each_slot_ran_once();
    cluster.finish_job(2);
}

#[test]
#[ignore = "needs Docker"]
fn a_rolling_restart_hands_the_run_on_and_misses_no_slot() {
    let cluster = start("failures", beating(3));
    let mut turn = 1;
    for replica in &cluster.replicas {
        let is_owner = cluster.wait_for_turn(turn) == replica;
        let stopped = Instant::now();
        docker(&["stop", replica]);
        assert_eq!(inspect(replica, "{{.State.ExitCode}}"), "0");
        if is_owner {
            turn += 1;
            cluster.wait_for_turn(turn);
            assert_taken_over_within(HANDOVER, "stop", stopped);
        }
        cluster.assert_the_chat_is_answered();
        docker(&["start", replica]);
        cluster.wait_for_everyone();
    }
    assert!(turn > 1);
    cluster.finish_job(turn);
    cluster.assert_each_slot_ran_once();
    cluster.assert_nobody_was_taken_for_dead();
}

#[test]
#[ignore = "needs Docker"]
fn a_database_restart_is_ridden_out() {
    let cluster = start("failures", beating(0));
    cluster.wait_for_turn(1);
    docker(&["restart", &cluster.postgres]);

    cluster.assert_each_slot_ran_once();
    cluster.assert_the_chat_is_answered();
    cluster.wait_for_everyone();
    cluster.finish_job(1);
    assert_lacks(&cluster.telegram.transcript(), "its ledger");
    cluster.assert_nobody_was_taken_for_dead();
}

#[test]
#[ignore = "needs Docker"]
fn a_long_outage_is_alerted_directly_and_work_goes_on_after_it() {
    let cluster = start("failures", None);
    cluster.assert_each_slot_ran_once();
    let stopped = Instant::now();
    docker(&["stop", &cluster.postgres]);
    wait_until("each replica's alert", || cluster.count_messages("cannot write its ledger") == 3);
    println!("outage: alerted after {:.1?}", stopped.elapsed());

    docker(&["start", &cluster.postgres]);
    wait_until("each replica's all-clear", || cluster.count_messages("can write its ledger again") == 3);
    cluster.assert_each_slot_ran_once();
    cluster.assert_the_chat_is_answered();
    cluster.wait_for_everyone();
    assert_eq!(cluster.count_messages("cannot write its ledger"), 3);
    cluster.assert_nobody_was_taken_for_dead();
}
