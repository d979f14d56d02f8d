//! A database that no longer holds what was committed to it is reported at the next run.

use crate::support::config::{command, daily, sql, step};
use crate::support::daemon::BLOCKS;
use crate::support::process::Signal;
use crate::support::{Backend, Sandbox, assert_contains, assert_lacks};

const ALARM: &str = "and the database lost data";

#[test]
fn a_rolled_back_database_raises_the_alarm_once_and_its_files_are_loaded_again() {
    let load = step("load", "load", "from = 'a*.csv'\ninto = 't'\nsettle = '0s'");
    let sandbox = Sandbox::new(&daily(&format!("notify = 'failures'\n{load}")));
    let (database, backup) = (sandbox.path("data/etl.db"), sandbox.path("backup.db"));
    sandbox.write("a1.csv", "n\n1\n");
    sandbox.run();
    std::fs::copy(&database, &backup).unwrap();
    sandbox.write("a2.csv", "n\n2\n");
    sandbox.run();
    std::fs::copy(&backup, &database).unwrap();
    sandbox.run();
    sandbox.run();
    let messages = sandbox.telegram.messages();
    assert_eq!(messages.len(), 1);
    assert_contains(messages[0].first_line(), ALARM);
    assert_contains(&messages[0].text, "no longer holds what run 2 committed");
    assert_eq!(sandbox.query("SELECT n FROM t ORDER BY n"), ["1", "2"]);
}

#[test]
fn a_database_that_only_the_users_commands_write_is_watched_too() {
    let sandbox = Sandbox::new(&daily(&command("a", "test -e skip || touch $ETLD_DATABASE_PATH")));
    assert_lacks(&sandbox.etld(&["run"]).stdout, ALARM);
    std::fs::remove_file(sandbox.path("data/etl.db")).unwrap();
    sandbox.etld(&["run"]).expect_stdout(ALARM);
    // As when its volume is not mounted.
    std::fs::remove_file(sandbox.path("data/etl.db")).unwrap();
    sandbox.write("skip", "");
    sandbox.etld(&["run"]).expect_stdout(ALARM);
}

#[test]
fn a_run_that_sends_nothing_leaves_the_alarm_for_the_next() {
    let sandbox = Sandbox::new(&daily(&command("a", "touch $ETLD_DATABASE_PATH")));
    sandbox.run();
    std::fs::remove_file(sandbox.path("data/etl.db")).unwrap();
    sandbox.etld(&["run", "--no-notify"]).expect_stdout(ALARM);
    for command in ["history", "status"] {
        sandbox.etld(&[command]).expect_stdout("🚨 ok");
    }
    sandbox.run();
    sandbox.run();
    assert_eq!(sandbox.telegram.transcript().matches(ALARM).count(), 1);
}

#[test]
fn a_pipeline_that_never_uses_the_database_gets_none() {
    let sandbox = Sandbox::new(&daily(&command("a", "true")));
    sandbox.run();
    assert!(!sandbox.path("data/etl.db").exists());
}

#[test]
fn a_database_that_the_user_changed_on_purpose_is_a_warning_and_no_alarm() {
    let steps = daily(&sql("a", "sql", "DROP TABLE IF EXISTS absent"));
    let sandbox = Sandbox::new(&steps);
    sandbox.run();
    sandbox.write_config(&format!("database = 'sqlite:other.db'\n{steps}"));
    assert_lacks(&sandbox.etld(&["run"]).expect_stdout("the database is now").stdout, ALARM);
}

const INSERT: &str = "CREATE TABLE IF NOT EXISTS t (run BIGINT); INSERT INTO t VALUES (:run_id)";

fn back_up(sandbox: &Sandbox) {
    sandbox.query(&format!("VACUUM INTO '{}'", sandbox.path("backup.db").display()));
}

fn roll_back(sandbox: &Sandbox) {
    for log in ["data/etl.db-wal", "data/etl.db-shm"] {
        let _ = std::fs::remove_file(sandbox.path(log));
    }
    std::fs::copy(sandbox.path("backup.db"), sandbox.path("data/etl.db")).unwrap();
}

#[test]
fn what_a_resumed_run_committed_is_covered() {
    let steps = sql("first", "sql", INSERT) + &command("fixed", "test -e fixed") + &sql("last", "sql", INSERT);
    let sandbox = Sandbox::new(&daily(&steps));
    sandbox.run();
    back_up(&sandbox);
    sandbox.write("fixed", "");
    assert_lacks(&sandbox.etld(&["resume"]).expect_code(0).stdout, ALARM);
    roll_back(&sandbox);
    sandbox.etld(&["run"]).expect_stdout(ALARM).expect_stdout("what run 1 committed");
}

#[test]
fn a_commit_is_covered_when_a_lock_a_stop_or_a_kill_keeps_its_run_from_leaving_a_receipt() {
    for obstacle in ["lock", "stop", "kill"] {
        let sandbox = Sandbox::new(&daily(&(sql("write", "sql", INSERT) + &command("wait", BLOCKS))));
        back_up(&sandbox);
        let mut run = sandbox.start(&["run"]);
        sandbox.wait_for_file("started");
        let other_writer = rusqlite::Connection::open(sandbox.path("data/etl.db")).unwrap();
        match obstacle {
            "lock" => {
                other_writer.execute_batch("BEGIN IMMEDIATE").unwrap();
                sandbox.write("go", "");
            }
            "stop" => run.signal(Signal::SIGTERM),
            _ => run.signal(Signal::SIGKILL),
        }
        assert_lacks(&run.wait().stdout, ALARM);
        crate::support::wait_until("its processes to end", || sandbox.processes().is_empty());
        drop(other_writer);
        roll_back(&sandbox);
        sandbox.write("go", "");
        sandbox.run();
        sandbox.run();
        let told = sandbox.telegram.transcript();
        assert_eq!(told.matches("no longer holds what run 1 committed").count(), 1, "{obstacle}: {told}");
    }
}

#[test]
fn a_resume_keeps_the_alarm_in_the_history_and_raises_no_other() {
    let sandbox = Sandbox::new(&daily(&(sql("write", "sql", INSERT) + &command("fixed", "test -e fixed"))));
    back_up(&sandbox);
    sandbox.run();
    roll_back(&sandbox);
    sandbox.etld(&["run"]).expect_code(1).expect_stdout(ALARM);
    sandbox.write("fixed", "");
    sandbox.etld(&["resume", "2"]).expect_code(0);
    let summary = sandbox.etld(&["logs", "2"]).expect_stdout(ALARM).stdout;
    assert_eq!(summary.matches("no longer holds").count(), 1);
    assert_lacks(&sandbox.etld(&["run"]).stdout, ALARM);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_script_that_sets_its_search_path_raises_no_alarm() {
    let script = format!("CREATE SCHEMA IF NOT EXISTS mart; SET search_path = mart; {INSERT}");
    let sandbox = Sandbox::on(Backend::Postgres, &daily(&sql("a", "sql", &script)));
    assert_lacks(&sandbox.etld(&["run"]).expect_code(0).stdout, ALARM);
    assert_eq!(sandbox.database.tables(), ["_etld_receipts", "mart.t"]);
}

on_both_databases! {
    fn two_projects_with_a_pipeline_of_one_name_share_a_database_and_each_prunes_only_its_own(backend) {
        let config = format!("[daemon]\nkeep_runs = 1\n{}", daily(&sql("a", "sql", "DROP TABLE IF EXISTS absent")));
        let busy = Sandbox::on(backend, &config);
        let quiet = Sandbox::new(&config).with_env("ETLD_DATABASE_URL", busy.database.url());
        quiet.run();
        (0..5).for_each(|_| assert_lacks(&busy.etld(&["run"]).expect_code(0).stdout, ALARM));
        assert_lacks(&quiet.etld(&["run"]).expect_code(0).stdout, ALARM);
        assert_eq!(busy.query("SELECT DISTINCT run_id FROM _etld_receipts ORDER BY 1"), ["1", "2", "4", "5"]);
    }

    fn the_journal_prunes_its_own_old_receipts_and_not_those_of_another_bot(backend) {
        let sandbox = Sandbox::on(backend, "[journal]\ntimezone = 'UTC'\n");
        let _daemon = sandbox.start_daemon();
        assert_contains(&sandbox.telegram.ask("120/80"), "Saved");
        sandbox.query("INSERT INTO _etld_receipts SELECT '42 1 1 1', part, pipeline, run_id, written_at, detail FROM _etld_receipts");
        sandbox.query("UPDATE _etld_receipts SET run_id = -5000");
        assert_contains(&sandbox.telegram.ask("121/81"), "Saved");
        assert_eq!(sandbox.query("SELECT run FROM _etld_receipts WHERE run_id = -5000"), ["42 1 1 1"]);
    }

    fn a_replaced_database_raises_the_alarm(backend) {
        let sandbox = Sandbox::on(backend, &daily(&sql("a", "sql", "DROP TABLE IF EXISTS absent")));
        sandbox.run();
        assert_lacks(&sandbox.etld(&["run"]).stdout, ALARM);
        sandbox.query("DROP TABLE _etld_receipts");
        sandbox.etld(&["run"]).expect_stdout(ALARM);
    }
}
