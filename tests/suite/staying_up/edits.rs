//! A mistake in one pipeline stays its own, and a pipeline that is removed or renamed is told of.

use super::{count_messages, pipeline, wait_for_health};
use crate::support::daemon::{BLOCKS, start_at, travel};
use crate::support::{Sandbox, assert_contains, assert_lacks};

const UNSET: &str = "dir = '{{ env.NOWHERE }}'\n";

#[test]
fn a_pipeline_with_an_unset_variable_is_alerted_and_the_others_run() {
    let good = pipeline("good", "true");
    let sandbox = Sandbox::new(&(pipeline("bad", "true") + UNSET + &good));
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    let cause = "etld.toml:7: dir: the variable NOWHERE is not set";
    assert_contains(&sandbox.telegram.wait_for_message("bad cannot run").text, cause);
    travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
    sandbox.telegram.wait_for_message("good ok");

    sandbox.etld(&["status"]).expect_code(0).expect_stdout(cause);
    sandbox.etld(&["history", "good"]).expect_code(0);
    crate::support::wait_until("the lease", || sandbox.etld(&["run", "good"]).code == 0);
    sandbox.etld(&["run", "bad"]).expect_code(2).expect_stderr(cause);
    sandbox.etld(&["validate"]).expect_code(2).expect_stderr(cause);
    assert_eq!(sandbox.etld(&["health"]).expect_code(1).stdout.matches(cause).count(), 1);

    sandbox.write_config(&(pipeline("bad", "true") + &good));
    sandbox.telegram.wait_for_message("config is good again");
    wait_for_health(&sandbox, 0, "healthy");
    assert_eq!(count_messages(&sandbox, "config is broken"), 1);
}

#[test]
fn a_reload_keeps_a_broken_pipelines_last_good_definition_and_adopts_the_rest() {
    let sandbox = Sandbox::new(&(pipeline("one", "touch old-one") + &pipeline("two", "touch old-two")));
    let mut daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    sandbox.write_config(&(pipeline("one", "touch new-one") + UNSET + &pipeline("two", "touch new-two")));
    sandbox.telegram.wait_for_message("new config is broken");
    travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
    sandbox.wait_for_file("old-one");
    sandbox.wait_for_file("new-two");
    sandbox.wait_for_runs(2);

    daemon.stop();
    start_at(&sandbox, "2030-01-02T12:00:00Z").stop();
    sandbox.telegram.wait_for_message("one cannot run");
    assert_lacks(&sandbox.telegram.transcript(), "no longer");
}

#[test]
fn a_renamed_pipeline_waits_for_its_old_self_and_keeps_its_last_success() {
    let script = format!("echo $ETLD_PIPELINE ${{ETLD_LAST_SUCCESS:0:10}} >> seen; {BLOCKS}; echo end >> seen");
    let named = |name| pipeline(name, &script) + "timeout = '100d'\n";
    let sandbox = Sandbox::new(&named("old"));
    let daemon = start_at(&sandbox, "2030-01-01T12:00:00Z");
    travel(&sandbox, &daemon, "2030-01-02T00:05:00Z");
    sandbox.wait_for_file("started");
    sandbox.write_config(&named("new"));
    assert_contains(&sandbox.telegram.wait_for_message("old is now called new").text, "Run 1 of old goes on");

    sandbox.etld(&["run", "new"]).expect_code(3).expect_stderr("etld cancel old");
    travel(&sandbox, &daemon, "2030-01-03T00:05:00Z");
    assert_contains(&sandbox.telegram.wait_for_message("new is due").text, "etld cancel old");
    sandbox.write("go", "");
    sandbox.wait_for_runs(2);
    assert_eq!(sandbox.read("seen"), "old 1970-01-01\nend\nnew 2030-01-02\nend\n");
}

on_both_databases! {
    fn an_edit_made_while_the_daemon_was_down_is_told_once(backend) {
        let kept = pipeline("kept", "true");
        let sandbox = Sandbox::on(backend, &(pipeline("old", "echo 1") + &kept));
        start_at(&sandbox, "2030-01-01T12:00:00Z").stop();
        sandbox.write_config(&(pipeline("new", "echo 2") + &kept));
        for _ in 0..2 {
            start_at(&sandbox, "2030-01-01T13:00:00Z").stop();
        }
        let notice = sandbox.telegram.wait_for_message("old no longer runs").text;
        assert_contains(&notice, "New: new. It takes over nothing, so its last_success starts afresh");
        assert_eq!(sandbox.telegram.messages().len(), 1);
    }
}
