//! Which instants a schedule stands for, and that the daemon runs each once.

use crate::support::config::{command, daily};
use crate::support::process::Signal;
use crate::support::{Sandbox, assert_contains, wait_until};

fn project(schedule: &str, zone: &str) -> Sandbox {
    Sandbox::new(&daily(&format!("schedule = '{schedule}'\ntimezone = '{zone}'\n{}", command("a", "true"))))
}

fn slots(schedule: &str, zone: &str, after: &str, count: usize) -> Vec<String> {
    let output = project(schedule, zone).etld(&["next", "--after", after, "--count", &count.to_string()]);
    output.expect_code(0).stdout.lines().map(|line| line.split(' ').next().unwrap().to_owned()).collect()
}

#[test]
fn the_default_is_five_past_midnight_utc() {
    let sandbox = Sandbox::new(&daily(&command("a", "true")));
    sandbox.etld(&["next", "--after", "2027-01-02T00:05:00Z", "--count", "1"]).expect_stdout("2027-01-03T00:05:00Z ");
}

#[test]
fn five_fields_are_crontabs_and_a_sixth_is_seconds() {
    assert_eq!(slots("0 1 * * *", "UTC", "2027-01-01", 2), ["2027-01-01T01:00:00Z", "2027-01-02T01:00:00Z"]);
    assert_eq!(slots("30 0 1 * * *", "UTC", "2027-01-01", 1), ["2027-01-01T01:00:30Z"]);
    assert_eq!(slots("@daily", "asia/tokyo", "2027-01-01", 1), ["2027-01-02T00:00:00+09:00"]);
}

#[test]
fn zero_seven_and_sun_are_sunday() {
    for sunday in ["0", "7", "SUN", "sun"] {
        let found = slots(&format!("0 0 * * {sunday}"), "UTC", "2027-01-01", 2);
        assert_eq!(found, ["2027-01-03T00:00:00Z", "2027-01-10T00:00:00Z"], "{sunday}");
    }
}

#[test]
fn the_two_day_fields_are_ored() {
    let found = slots("0 0 13 * FRI", "UTC", "2027-01-02", 3);
    assert_eq!(found, ["2027-01-08T00:00:00Z", "2027-01-13T00:00:00Z", "2027-01-15T00:00:00Z"]);
}

#[test]
fn a_list_of_fixed_times_keeps_each_through_both_changes() {
    let spring = slots("30 2,14 * * *", "Europe/Madrid", "2027-03-28", 2);
    assert_eq!(spring, ["2027-03-28T03:00:00+02:00", "2027-03-28T14:30:00+02:00"]);
    let autumn = slots("30 2,14 * * *", "Europe/Madrid", "2027-10-31", 2);
    assert_eq!(autumn, ["2027-10-31T02:30:00+02:00", "2027-10-31T14:30:00+01:00"]);
}

#[test]
fn a_daily_time_in_a_gap_or_an_overlap_runs_once_for_a_daemon_started_months_earlier() {
    let sandbox = project("30 2 * * *", "Europe/Madrid");
    sandbox.set_clock("2030-01-01T12:00:00Z");
    let daemon = sandbox.start_daemon();
    daemon.wait_for_log("ready");
    // The day of each change, with both of its 02:30s in autumn, between the days around it.
    let visits = [
        ("2030-03-30T01:30:00Z", 1),
        ("2030-03-31T01:00:00Z", 2),
        ("2030-03-31T01:30:00Z", 2),
        ("2030-04-01T00:30:00Z", 3),
        ("2030-10-26T00:30:00Z", 4),
        ("2030-10-27T00:30:00Z", 5),
        ("2030-10-27T01:30:00Z", 5),
        ("2030-10-28T01:30:00Z", 6),
    ];
    for (instant, runs) in visits {
        sandbox.set_clock(instant);
        daemon.signal(Signal::SIGHUP);
        daemon.wait_for_log(&instant[..16]);
        sandbox.wait_for_runs(runs);
    }
    let mut expected = visits.to_vec();
    expected.dedup_by_key(|(_, runs)| *runs);
    let ran: Vec<String> = sandbox.wait_for_runs(6).into_iter().filter_map(|run| run.slot).collect();
    assert_eq!(ran, expected.iter().map(|(instant, _)| *instant).collect::<Vec<_>>());
}

#[test]
fn each_pipeline_runs_at_its_slot_with_its_own_dates() {
    let dates = command("a", "echo $ETLD_RUN_DATE $ETLD_PREVIOUS_DATE $ETLD_SLOT $ETLD_PREVIOUS_SLOT > $ETLD_PIPELINE");
    let west = format!("[[pipeline]]\nname = 'west'\nschedule = '5 21 * * *'\ntimezone = 'America/Sao_Paulo'\n{dates}");
    let sandbox = Sandbox::new(&(daily(&dates) + &west));
    sandbox.set_clock("2030-01-02T00:04:55Z");
    let daemon = sandbox.start_daemon();
    sandbox.wait_for_runs(2);
    let slots = "2030-01-02T00:05:00Z 2030-01-01T00:05:00Z\n";
    assert_eq!(sandbox.read("daily"), format!("2030-01-02 2030-01-01 {slots}"));
    assert_eq!(sandbox.read("west"), format!("2030-01-01 2029-12-31 {slots}"));
    assert_contains(&daemon.log(), "next run 2030-01-01T21:05:00-03:00");
    assert_contains(&daemon.log(), &format!("database sqlite:{}", sandbox.path("data/etl.db").display()));
    sandbox.etld(&["run"]).expect_code(2).expect_stderr("name a pipeline: daily, west");
}

#[test]
fn more_pipelines_than_may_run_at_once_take_turns_and_each_runs_once() {
    let step = command("a", "echo $ETLD_PIPELINE >> ran");
    let config: String =
        (0..130).map(|number| format!("[[pipeline]]\nname = 'p{number}'\nrun_on_first_start = true\n{step}")).collect();
    let sandbox = Sandbox::new(&config).without_telegram();
    sandbox.write("ran", "");
    let _daemon = sandbox.start_daemon();
    wait_until("every pipeline has run", || sandbox.read("ran").lines().count() >= 130);
    assert_eq!(sandbox.read("ran").lines().collect::<std::collections::HashSet<_>>().len(), 130);
}

#[test]
fn a_step_may_start_from_a_number() {
    let found = slots("5/15 * * * *", "UTC", "2027-01-01T00:30:00Z", 3);
    assert_eq!(found, ["2027-01-01T00:35:00Z", "2027-01-01T00:50:00Z", "2027-01-01T01:05:00Z"]);
}

#[test]
fn a_schedule_on_which_crons_disagree_keeps_its_slots_and_validate_notes_it() {
    let days = |schedule| slots(schedule, "UTC", "2027-01-04", 3).into_iter().map(|slot| slot[5..10].to_owned());
    assert!(days("0 6 */2 * 3").eq(["01-05", "01-06", "01-07"]));
    assert!(days("0 6 */2 * +3").eq(["01-13", "01-27", "02-03"]));

    let validate = |schedule| project(schedule, "UTC").etld(&["validate"]).expect_code(0).stdout;
    assert_contains(&validate("0 6 */2 * 3"), "need both here, which etld writes as +3");
    assert_contains(&validate("5/15 * * * *"), "5/15 is every 15 from 5 on");
    assert_contains(&validate("0 0 6 * * *"), "the first of six fields is the second");
    for plain in ["0 6 */2 * +3", "*/15 6-18/2 1 * 3", "@daily", "manual"] {
        assert!(!validate(plain).contains("note on"), "{plain}");
    }
}
