//! A ledger that is replaced, damaged, refuses a write, or goes silent on one connection.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::{count_messages, pipeline, wait_for_health};
use crate::support::config::{daily, sql};
use crate::support::daemon::{BLOCKS, start_at, travel};
use crate::support::{Backend, Sandbox, assert_contains, wait_until};

/// Each run as `pipeline status date`, sorted.
fn entries(sandbox: &Sandbox) -> Vec<String> {
    let runs = sandbox.history().into_iter();
    let mut entries: Vec<_> = runs.map(|run| format!("{} {} {}", run.pipeline, run.status, run.run_date)).collect();
    entries.sort();
    entries
}

#[test]
fn an_emptied_data_folder_is_alerted_and_the_new_ledger_has_one_owner_and_a_history() {
    let sandbox = Sandbox::new(&pipeline("daily", BLOCKS));
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
    sandbox.wait_for_file("started");
    std::fs::rename(sandbox.path("data"), sandbox.path("gone")).unwrap();
    std::fs::remove_dir_all(sandbox.path("gone")).unwrap();

    sandbox.telegram.wait_for_message("ledger was deleted or replaced");
    sandbox.telegram.wait_for_message("etld run daily --date 2030-01-02");
    wait_for_health(&sandbox, 0, "healthy");
    sandbox.etld(&["daemon"]).expect_code(3);
    sandbox.write("go", "");
    travel(&sandbox, &daemon, "2030-01-03T00:05:00Z");
    sandbox.wait_for_runs(1);
    assert_eq!(entries(&sandbox), ["daily ok 2030-01-03"]);
    assert_eq!(count_messages(&sandbox, "deleted or replaced"), 1);
}

#[test]
fn a_backup_moved_over_the_ledger_is_alerted_and_used_without_the_old_write_ahead_log() {
    let sandbox = Sandbox::new(&pipeline("daily", "true"));
    sandbox.set_clock("2030-01-01T11:00:00Z");
    sandbox.run();
    sandbox.ledger.query(&format!("VACUUM INTO '{}'", sandbox.path("backup.db").display()));
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
    sandbox.wait_for_runs(2);
    wait_until("its summary", || count_messages(&sandbox, "daily ok") == 2);
    std::fs::rename(sandbox.path("backup.db"), sandbox.path("data/ledger.db")).unwrap();

    sandbox.telegram.wait_for_message("ledger was deleted or replaced");
    travel(&sandbox, &daemon, "2030-01-03T00:05:00Z");
    sandbox.wait_for_runs(2);
    assert_eq!(entries(&sandbox), ["daily ok 2030-01-01", "daily ok 2030-01-03"]);
    assert_eq!(sandbox.ledger.query("PRAGMA integrity_check"), ["ok"]);
}

#[test]
fn deleted_lock_files_are_locked_again_and_the_run_goes_on() {
    let sandbox = Sandbox::new(&pipeline("daily", BLOCKS));
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
    sandbox.wait_for_file("started");
    std::fs::rename(sandbox.path("data/ledger.db.locks"), sandbox.path("gone")).unwrap();
    sandbox.wait_for_file("data/ledger.db.locks/pipeline-daily");
    wait_for_health(&sandbox, 0, "healthy");
    sandbox.etld(&["run"]).expect_code(3);
    sandbox.write("go", "");
    sandbox.telegram.wait_for_message("daily ok");
}

#[test]
fn a_damaged_state_stops_only_its_pipeline_until_it_is_mended() {
    let sandbox = Sandbox::new(&(pipeline("bad", "true") + &pipeline("good", "true")));
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    sandbox.ledger.query("UPDATE pipelines SET state = '{oops' WHERE name = 'bad'");
    travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
    let remedy = "DELETE FROM pipelines WHERE name = 'bad'";
    assert_contains(&sandbox.telegram.wait_for_message("bad cannot run").text, remedy);
    sandbox.wait_for_runs(1);
    assert_eq!(entries(&sandbox), ["good ok 2030-01-02"]);
    sandbox.etld(&["status"]).expect_code(0).expect_stdout("the state of bad");
    sandbox.etld(&["run", "good"]).expect_code(0);
    wait_for_health(&sandbox, 1, "the state of bad");

    sandbox.ledger.query(remedy);
    travel(&sandbox, &daemon, "2030-01-03T00:05:00Z");
    sandbox.telegram.wait_for_message("bad ok");
    wait_for_health(&sandbox, 0, "healthy");
    assert_eq!((count_messages(&sandbox, "cannot run"), count_messages(&sandbox, "its ledger")), (1, 0));
}

#[test]
fn a_damaged_run_step_or_note_is_told_and_no_step_is_repeated_on_a_guess() {
    let script = "echo ran >> $ETLD_PIPELINE.runs";
    let names = ["detail", "record", "habits", "definition", "good"];
    let sandbox = Sandbox::new(&names.map(|name| pipeline(name, script)).concat());
    let mut daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
    sandbox.wait_for_runs(5);
    daemon.stop();
    sandbox.ledger.query(
        "UPDATE runs SET status = 'running' WHERE pipeline IN ('detail', 'record', 'definition');
         UPDATE runs SET detail = '[' WHERE pipeline = 'detail';
         UPDATE steps SET record = json_object('name', 'a') WHERE run_id = 1;
         UPDATE runs SET definition = '[' WHERE pipeline = 'definition';
         UPDATE steps SET record = x'00' WHERE run_id IN (SELECT id FROM runs WHERE pipeline = 'record');
         UPDATE notes SET value = '[' WHERE name IN ('habits habits', 'clock', 'pipelines');
         INSERT INTO daemons VALUES ('main', '[')",
    );
    assert_eq!(sandbox.history().len(), 5);
    sandbox.etld(&["status"]).expect_code(0).expect_stdout("is damaged in the ledger");

    let daemon = start_at(&sandbox, "2030-01-02T12:00:00Z");
    for part in ["the record of run 1 is damaged", "its record is damaged", "definition cannot run"] {
        sandbox.telegram.wait_for_message(part);
    }
    wait_until("a refusal", || sandbox.etld(&["resume", "1"]).stderr.contains("start a new one"));
    travel(&sandbox, &daemon, "2030-01-03T00:05:00Z");
    sandbox.telegram.wait_for_message("is learnt afresh");
    sandbox.wait_for_runs(8);
    assert_eq!(names.map(|name| sandbox.read(&format!("{name}.runs")).lines().count()), [2, 2, 2, 1, 2]);
}

/// Has the ledger refuse one kind of write, as a disk does that has room for small ones only.
fn refuse(sandbox: &Sandbox, write: &str) {
    sandbox.ledger.query(&format!("CREATE TRIGGER refuse BEFORE {write} BEGIN SELECT RAISE(ABORT, 'no room'); END"));
}

#[test]
fn the_all_clear_waits_for_the_write_that_failed_and_a_second_outage_is_told() {
    let sandbox = Sandbox::new(&pipeline("daily", "true"));
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    let told = || (count_messages(&sandbox, "cannot write its ledger"), count_messages(&sandbox, "its ledger again"));
    // The third outage comes while the second's all-clear is held back.
    for (day, during) in [(2, (1, 0)), (3, (2, 1)), (4, (2, 1))] {
        refuse(&sandbox, "INSERT ON steps");
        travel(&sandbox, &daemon, &format!("2030-01-0{day}T00:05:00Z"));
        // To learn this, the daemon has made a write that worked.
        wait_for_health(&sandbox, 1, "of daily is stuck");
        wait_until("the alerts", || told() == during);
        sandbox.ledger.query("DROP TRIGGER refuse");
        wait_until("the summary", || count_messages(&sandbox, "daily ok") == day - 1);
    }
    wait_for_health(&sandbox, 0, "healthy");
    assert_eq!(told(), (2, 1));
}

#[test]
fn an_attachment_that_the_ledger_refuses_is_named_and_does_not_hold_the_run() {
    let sandbox = Sandbox::new(&daily(&(sql("sheet", "report", "SELECT 1 AS n") + "attach = true")));
    sandbox.etld(&["pause"]);
    refuse(&sandbox, "INSERT ON attachments");
    sandbox.etld(&["run"]).expect_code(0);
    sandbox.telegram.wait_for_message("is not sent, as it could not be stored: no room");
    assert_eq!(count_messages(&sandbox, "its ledger"), 0);
}

/// Relays connections to `server`. Raising the counter silences those that are open, as a NAT does that forgets them.
fn start_relay(server: String) -> (u16, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, silencings) = (listener.local_addr().unwrap().port(), Arc::new(AtomicUsize::new(0)));
    let counter = silencings.clone();
    let pump = move |mut from: TcpStream, mut to: TcpStream| {
        let (counter, at_start) = (counter.clone(), counter.load(SeqCst));
        to.set_nodelay(true).unwrap();
        std::thread::spawn(move || {
            let mut bytes = [0; 8192];
            while let Ok(read @ 1..) = from.read(&mut bytes) {
                if counter.load(SeqCst) == at_start {
                    let _ = to.write_all(&bytes[..read]);
                }
            }
            if counter.load(SeqCst) == at_start {
                let _ = to.shutdown(Shutdown::Both);
            }
        });
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&server).unwrap();
            pump(client.try_clone().unwrap(), server.try_clone().unwrap());
            pump(server, client);
        }
    });
    (port, silencings)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_connection_that_goes_silent_costs_no_lease_and_no_step() {
    let sandbox = Sandbox::on(Backend::Postgres, &pipeline("daily", BLOCKS));
    let mut url = url::Url::parse(&sandbox.ledger.url()).unwrap();
    let (port, silencings) = start_relay(format!("{}:{}", url.host_str().unwrap(), url.port().unwrap_or(5432)));
    url.set_host(Some("127.0.0.1")).unwrap();
    url.set_port(Some(port)).unwrap();
    let sandbox = sandbox.with_env("ETLD_LEDGER_URL", url);
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
    sandbox.wait_for_file("started");
    let leases = sandbox.ledger.tables().into_iter().find(|table| table.ends_with("leases")).unwrap();
    let expiry = || -> i64 {
        sandbox.ledger.query(&format!("SELECT expires_ms FROM {leases} WHERE name = 'pipeline-daily'"))[0]
            .parse()
            .unwrap()
    };
    let first = expiry();
    wait_until("a renewal", || expiry() > first);

    silencings.fetch_add(1, SeqCst);
    let last = expiry();
    wait_until("the lease to outlive its time", || expiry() > last + 18_000);
    sandbox.write("go", "");
    sandbox.telegram.wait_for_message("daily ok");
    assert_eq!((sandbox.history()[0].step("a").attempts, sandbox.telegram.messages().len()), (1, 1));
}
