//! A SQLite ledger is copied before it is migrated, and a migration keeps the meaning of every row.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use super::RUN_WITH_ALARM;
use super::installation::Installation;
use crate::support::database::Database;
use crate::support::{Backend, Sandbox, assert_contains, assert_lacks};

const COPY: &str = "data/ledger.db.format-1";
const MIGRATED: &str = "migrated the ledger from format 1";

/// The names of the copies in the data folder, finished or not.
fn copies(sandbox: &Sandbox) -> Vec<String> {
    let names = fs::read_dir(sandbox.path("data")).unwrap().map(|entry| entry.unwrap().file_name());
    names.map(|name| name.into_string().unwrap()).filter(|name| name.contains(".format-")).collect()
}

/// Every table, index and row.
fn everything_in(ledger: &Database) -> String {
    let schema = ledger.query("SELECT name, sql FROM sqlite_schema ORDER BY name");
    format!("{}\n{}", schema.join("\n"), ledger.dump())
}

#[track_caller]
fn assert_one_whole_copy(sandbox: &Sandbox, original: &str) {
    assert_eq!(copies(sandbox), ["ledger.db.format-1"]);
    let copy = Database::Sqlite(sandbox.path(COPY));
    assert_eq!(copy.query("PRAGMA integrity_check"), ["ok"]);
    assert_eq!(copy.query("SELECT max(version) FROM migrations"), ["1"]);
    assert!(everything_in(&copy) == original, "the copy differs from the ledger as it was");
}

#[test]
fn the_first_start_leaves_a_whole_copy_and_the_second_leaves_it_alone() {
    let sandbox = &Installation::restore(Backend::Sqlite).sandbox;
    fs::set_permissions(sandbox.path("data/ledger.db"), Permissions::from_mode(0o640)).unwrap();
    // While this connection is open, its row is only in the write-ahead log, as after a crash.
    let writer = rusqlite::Connection::open(sandbox.path("data/ledger.db")).unwrap();
    writer.execute_batch("PRAGMA journal_mode = WAL; INSERT INTO notes VALUES ('latest', '1')").unwrap();
    let original = everything_in(&sandbox.ledger);

    sandbox.etld(&["history"]).expect_code(0).expect_stderr(MIGRATED).expect_stderr(COPY);
    assert_one_whole_copy(sandbox, &original);
    let first = fs::metadata(sandbox.path(COPY)).unwrap();
    assert_eq!(first.mode() & 0o777, 0o640);

    assert_lacks(&sandbox.etld(&["history"]).expect_code(0).stderr, MIGRATED);
    let second = fs::metadata(sandbox.path(COPY)).unwrap();
    assert_eq!((second.ino(), second.modified().unwrap()), (first.ino(), first.modified().unwrap()));
}

#[test]
fn a_new_ledger_is_not_copied() {
    let sandbox = Installation::restore(Backend::Sqlite).sandbox;
    fs::remove_dir_all(sandbox.path("data")).unwrap();
    assert_lacks(&sandbox.etld(&["run", "tick"]).expect_code(0).stderr, "migrated");
    assert!(sandbox.path("data/ledger.db").exists());
    assert_eq!(copies(&sandbox), [""; 0]);
}

#[test]
fn a_ledger_that_cannot_be_copied_stays_as_it_was() {
    let sandbox = &Installation::restore(Backend::Sqlite).sandbox;
    let original = everything_in(&sandbox.ledger);
    fs::create_dir(sandbox.path(COPY)).unwrap();

    let refused = sandbox.etld(&["history"]).expect_code(1);
    for part in ["was not migrated, because it could not be copied to", COPY, "Is a directory"] {
        assert_contains(&refused.stderr, part);
    }
    assert!(everything_in(&sandbox.ledger) == original, "the ledger has changed");

    fs::remove_dir(sandbox.path(COPY)).unwrap();
    assert_eq!(copies(sandbox), [""; 0]);
    sandbox.etld(&["history"]).expect_code(0);
    assert_one_whole_copy(sandbox, &original);
}

#[test]
fn processes_that_start_at_once_copy_and_migrate_once() {
    let sandbox = &Installation::restore(Backend::Sqlite).sandbox;
    let original = everything_in(&sandbox.ledger);
    let mut processes: Vec<_> = (0..4).map(|_| sandbox.start(&["history"])).collect();
    let logs: String = processes.iter_mut().map(|process| process.wait().expect_code(0).stderr).collect();
    assert_eq!(logs.matches(MIGRATED).count(), 1, "{logs}");
    assert_one_whole_copy(sandbox, &original);
}

#[test]
fn a_kill_at_any_point_of_the_migration_still_ends_in_a_whole_copy() {
    for (index, point) in ["before the ledger's copy is renamed", "before commit", "after commit"].iter().enumerate() {
        let sandbox = &Installation::restore(Backend::Sqlite).sandbox;
        let original = everything_in(&sandbox.ledger);
        let crash = format!("{}:{}", index + 1, sandbox.path("points").display());
        sandbox.spawn(sandbox.command(&[], &["history"]).env("ETLD_TEST_CRASH", crash)).wait();
        assert_eq!(sandbox.read("points").lines().last(), Some(*point));

        sandbox.etld(&["logs", RUN_WITH_ALARM]).expect_code(0).expect_stdout("the database lost data");
        assert_one_whole_copy(sandbox, &original);
    }
}

on_both_databases! {
    fn only_a_warning_that_starts_with_the_siren_becomes_an_alarm(backend) {
        let sandbox = &Installation::restore(backend).sandbox;
        let (database, runs) = match backend {
            Backend::Sqlite => (&sandbox.ledger, "runs"),
            Backend::Postgres => (&sandbox.database, "etld.runs"),
        };
        let quoting = r#"⚠️ it said "warnings":["🚨 a","🚨 b"] \"#;
        let cases = [("1", vec![quoting]), ("2", vec![quoting, "🚨 the second"])];
        for (id, warnings) in &cases {
            let list = serde_json::json!(warnings);
            database.query(&format!(
                r#"UPDATE {runs} SET detail = replace(detail, '"warnings":[]', '"warnings":{list}') WHERE id = {id}"#
            ));
        }

        let summary = |id| sandbox.etld(&["logs", id]).expect_code(0).stdout;
        assert_lacks(&summary("1"), "lost data");
        assert_contains(&summary("2"), "and the database lost data");
        for (id, _) in cases {
            assert_contains(&summary(id), quoting);
        }
    }
}
