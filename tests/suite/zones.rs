//! Time zones are current, and new rules for one neither repeat nor skip a slot.

use chrono::{NaiveDateTime, SecondsFormat};
use chrono_tz::Tz;

use crate::support::Sandbox;
use crate::support::config::{command, daily};
use crate::support::daemon::{start_at, travel};

fn project(schedule: &str, zone: &str) -> Sandbox {
    let keys = format!("schedule = '{schedule}'\ntimezone = '{zone}'\ncatch_up = 'all'\n");
    Sandbox::new(&daily(&(keys + &command("a", "true")))).without_telegram()
}

#[test]
fn zones_whose_rules_changed_in_2026_are_right() {
    let slots = [
        ("America/Vancouver", "2027-01-10T06:00:00-07:00"),
        ("America/Edmonton", "2027-01-10T06:00:00-06:00"),
        ("America/Winnipeg", "2027-01-10T06:00:00-05:00"),
        ("America/Havana", "2027-01-10T06:00:00-04:00"),
        ("Africa/Casablanca", "2027-01-10T06:00:00Z"),
    ];
    for (zone, slot) in slots {
        project("0 6 * * *", zone).etld(&["next", "--after", "2027-01-10", "--count", "1"]).expect_stdout(slot);
    }
}

/// The slots that run when release 0.1.0 last ran the one at the local time `last_run`, and this one
/// takes over at `upgrade` and goes on to `end`.
fn slots_after_upgrade(
    schedule: &str,
    zone: &str,
    last_run: &str,
    [upgrade, end]: [&str; 2],
    count: usize,
) -> Vec<String> {
    let old_rules: Tz = zone.parse().unwrap();
    let last_run = last_run.parse::<NaiveDateTime>().unwrap().and_local_timezone(old_rules).unwrap();
    let accounted = serde_json::json!([[schedule, zone], last_run.to_utc().to_rfc3339_opts(SecondsFormat::Secs, true)]);
    let sandbox = project(schedule, zone);
    start_at(&sandbox, upgrade).stop();
    sandbox.ledger.query(&format!("UPDATE pipelines SET state = json_set(state, '$.accounted', json('{accounted}'))"));

    let daemon = start_at(&sandbox, upgrade);
    travel(&sandbox, &daemon, end);
    let runs = sandbox.wait_for_runs(count);
    assert!(runs.iter().all(|run| run.status == "ok"), "{runs:?}");
    runs.into_iter().filter_map(|run| run.slot).collect()
}

#[test]
fn a_slot_that_new_rules_move_later_does_not_run_twice() {
    // 06:00 was 05:00 UTC, and is now 06:00 UTC.
    let period = ["2027-01-10T05:30:00Z", "2027-01-11T06:00:00Z"];
    let slots = slots_after_upgrade("0 6 * * *", "Africa/Casablanca", "2027-01-10T06:00:00", period, 1);
    assert_eq!(slots, ["2027-01-11T06:00:00Z"]);
}

#[test]
fn a_slot_that_new_rules_move_earlier_is_not_skipped() {
    // 06:00 was 14:00 UTC, and is now 13:00 UTC. The upgrade falls between the two.
    let period = ["2027-01-11T13:30:00Z", "2027-01-12T13:00:00Z"];
    let slots = slots_after_upgrade("0 6 * * *", "America/Vancouver", "2027-01-10T06:00:00", period, 2);
    assert_eq!(slots, ["2027-01-11T13:00:00Z", "2027-01-12T13:00:00Z"]);
    // By the new rules, 06:30 was over before 06:00 ran by the old.
    let period = ["2027-01-10T14:10:00Z", "2027-01-11T13:00:00Z"];
    let slots = slots_after_upgrade("0,30 6 * * *", "America/Vancouver", "2027-01-10T06:00:00", period, 2);
    assert_eq!(slots, ["2027-01-10T13:30:00Z", "2027-01-11T13:00:00Z"]);
}
