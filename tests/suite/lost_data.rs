//! A database that no longer holds what was committed to it is reported at the next run.

use crate::support::config::{command, daily, sql, step};
use crate::support::{Sandbox, assert_contains, assert_lacks};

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
fn a_pipeline_that_never_uses_the_database_gets_none() {
    let sandbox = Sandbox::new(&daily(&command("a", "true")));
    sandbox.run();
    assert!(!sandbox.path("data/etl.db").exists());
}

#[test]
fn a_database_that_the_user_changed_on_purpose_is_a_warning_and_no_alarm() {
    let steps = daily(&sql("a", "sql", "SELECT 1"));
    let sandbox = Sandbox::new(&steps);
    sandbox.run();
    sandbox.write_config(&format!("database = 'sqlite:other.db'\n{steps}"));
    assert_lacks(&sandbox.etld(&["run"]).expect_stdout("the database is now").stdout, ALARM);
}

on_both_databases! {
    fn a_replaced_database_raises_the_alarm(backend) {
        let sandbox = Sandbox::on(backend, &daily(&sql("a", "sql", "SELECT 1")));
        sandbox.run();
        assert_lacks(&sandbox.etld(&["run"]).stdout, ALARM);
        sandbox.query("DROP TABLE _etld_receipts");
        sandbox.etld(&["run"]).expect_stdout(ALARM);
    }
}
