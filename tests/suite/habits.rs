//! A feed that dries up, falls or jumps is warned of. The unit tests of `notify/baselines` hold many more series.

use crate::support::config::{command, daily};
use crate::support::{Sandbox, assert_contains};

/// Runs a script a day from Monday 2030-01-07 on, and returns the messages that are sent.
fn messages(days: &[&[&str]]) -> Vec<String> {
    let sandbox = Sandbox::new(&daily(&format!("notify = 'failures'\n{}", command("feed", "source ./today"))));
    for (day, script) in (7..).zip(days.concat()) {
        sandbox.write("today", script);
        sandbox.set_clock(&format!("2030-01-{day:02}T00:05:00Z"));
        sandbox.run();
    }
    sandbox.telegram.messages().into_iter().map(|message| message.text).collect()
}

const USUAL: &str = "echo ::rows 500";

#[test]
fn a_feed_that_turns_to_0_rows_or_no_data_after_four_good_runs_warns() {
    for dry in ["echo ::rows 0", "exit 99"] {
        let messages = messages(&[&[USUAL; 4], &[dry; 5]]);
        assert_eq!(messages.len(), 1, "{messages:?}");
        assert_contains(&messages[0], "no data for 5 runs in a row");
    }
}

#[test]
fn a_fall_and_a_jump_warn_and_a_full_first_load_and_a_long_weekend_do_not() {
    let first_week: &[&str] = &["echo ::rows 900000", USUAL, USUAL, USUAL, USUAL, "exit 99", "echo ::rows 0"];
    let messages = messages(&[first_week, &["exit 99", USUAL, "echo ::rows 12", USUAL, "echo ::rows 40000"]]);
    assert_eq!(messages.len(), 2, "{messages:?}");
    assert_contains(&messages[0], "12 rows, far fewer than its usual 500");
    assert_contains(&messages[1], "40,000 rows, far more than its usual 500");
}
