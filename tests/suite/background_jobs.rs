//! What becomes of the processes that a command leaves behind.

use crate::support::config::{command, daily};
use crate::support::{Sandbox, assert_contains, assert_lacks};

/// The summary of a run of `script`, which must end well and leave no process.
fn summary(script: &str) -> String {
    let sandbox = Sandbox::new(&daily(&command("a", script)));
    let summary = sandbox.etld(&["run"]).expect_code(0).stdout;
    assert!(sandbox.processes().is_empty());
    summary
}

/// Leaves a helper that runs `ending` as soon as the script's own process is gone.
fn with_helper(ending: &str) -> String {
    format!("(while test -e /proc/$$; do :; done; {ending}) &")
}

#[test]
fn a_helper_that_ends_with_its_parent_is_no_warning_unless_it_fails() {
    assert_lacks(&summary(&with_helper("exit 0")), "background job");
    assert_contains(&summary(&with_helper("sleep 0.1; exit 3")), "1 background job that it left running failed");
}

#[test]
fn a_job_that_goes_on_is_killed_and_told_whether_it_is_idle_or_busy() {
    assert_contains(&summary("sleep 600 & (while :; do :; done) &"), "killed 2 background jobs");
}

#[test]
#[ignore = "needs Python"]
fn python_multiprocessing_is_no_warning() {
    let script = "python3 -c 'import multiprocessing; lock = multiprocessing.get_context(\"spawn\").Lock()'";
    assert_lacks(&summary(script), "background job");
}
