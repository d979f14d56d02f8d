use chrono::{TimeDelta, Timelike};
use fastrand::Rng;

use super::*;
use crate::base::clock::Timestamp;
use crate::step::StepReport;

const DAY: TimeDelta = TimeDelta::days(1);
const HOUR: TimeDelta = TimeDelta::hours(1);
const MINUTE: TimeDelta = TimeDelta::minutes(1);

fn monday() -> Timestamp {
    "2030-01-07T00:00:00Z".parse().unwrap()
}

/// The positions of the runs that warn.
fn warned(runs: impl IntoIterator<Item = (Timestamp, StepRecord)>) -> Vec<usize> {
    let mut baseline = StepBaseline::default();
    let warns = |(_, (slot, step)): &(usize, (Timestamp, StepRecord))| {
        let values = RunValues { run_date: slot.date_naive(), slot: *slot, previous_slot: *slot, last_success: None };
        !baseline.observe(step, &values).is_empty()
    };
    runs.into_iter().enumerate().filter(warns).map(|(position, _)| position).collect()
}

fn slots(first: Timestamp, interval: TimeDelta) -> impl Iterator<Item = Timestamp> {
    (0..).map(move |run| first + interval * run)
}

/// For a daily step that starts on a Monday. A day is its seconds, or 0 for no data.
fn warned_by_seconds(days: impl IntoIterator<Item = u64>) -> Vec<usize> {
    let step = |seconds| {
        let status = if seconds == 0 { StepStatus::NoData } else { StepStatus::Ok };
        StepRecord { status, elapsed: Duration::from_secs(seconds), ..StepRecord::default() }
    };
    warned(slots(monday(), DAY).zip(days.into_iter().map(step)))
}

fn with_rows(rows: u64) -> StepRecord {
    let report = StepReport { rows: Some(rows), ..StepReport::default() };
    StepRecord { status: StepStatus::Ok, report, ..StepRecord::default() }
}

fn warned_by_rows(interval: TimeDelta, parts: &[&[u64]]) -> Vec<usize> {
    warned(slots(monday(), interval).zip(parts.concat().into_iter().map(with_rows)))
}

/// Within 30% of `mean`.
fn about(random: &mut Rng, mean: f64) -> u64 {
    (mean * (0.7 + 0.6 * random.f64())) as u64
}

/// How many of 100 independent events happen, if `mean` of them do on average.
fn arrivals(random: &mut Rng, mean: f64) -> u64 {
    (0..100).filter(|_| random.f64() < mean / 100.0).count() as u64
}

fn is_weekend(slot: Timestamp) -> bool {
    slot.weekday().number_from_monday() > 5
}

/// Weekends, and from the second week on a holiday every 37 days, which so falls on each day of the week.
fn is_day_off(slot: Timestamp) -> bool {
    is_weekend(slot) || (slot - monday()).num_days() % 37 == 14
}

/// Of 200 seeded series of 200 daily runs, which start on any day of the week, how many ever warn.
fn series_that_warn(rows: impl Fn(&mut Rng, usize, Timestamp) -> u64) -> usize {
    let warns = |seed: &u64| {
        let mut random = Rng::with_seed(*seed);
        let runs = slots(monday() + DAY * (seed % 7) as i32, DAY).take(200).enumerate();
        !warned(runs.map(|(run, slot)| (slot, with_rows(rows(&mut random, run, slot))))).is_empty()
    };
    (0..200).filter(warns).count()
}

#[test]
fn weekends_and_a_holiday_are_usual_and_a_silent_feed_is_not() {
    let week = [3, 3, 3, 3, 3, 0, 0];
    assert!(warned_by_seconds([&week[..], &week, &[0], &week].concat()).is_empty());
    assert_eq!(warned_by_seconds([&week[..], &week, &[0; 20]].concat()), [16, 21, 31]);
    assert!(warned_by_seconds([3, 0, 0, 0, 0, 0, 0, 0]).is_empty());
    assert!(warned_by_seconds([&week[..], &[0], &week].concat()).is_empty());
}

#[test]
fn only_a_step_that_is_far_slower_than_its_history_warns() {
    assert_eq!(warned_by_seconds([200, 10, 10, 10, 10, 39, 10, 90, 10]), [7]);
    assert!(warned_by_seconds([1, 1, 1, 1, 1, 5]).is_empty());
    assert_eq!(warned_by_seconds([10, 10, 10, 10, 10, 10, 99].repeat(5)), [6, 13]);
}

#[test]
fn a_feed_that_turns_to_0_rows_warns_and_a_step_that_never_had_any_does_not() {
    assert_eq!(warned_by_rows(DAY, &[&[500; 7], &[0; 12]]), [9, 12, 18]);
    assert_eq!(warned_by_rows(DAY, &[&[500; 4], &[0; 5]]), [8], "its first weekend does not count");
    assert_eq!(warned_by_rows(DAY, &[&[1; 30], &[0; 4]]), [33]);
    assert_eq!(warned_by_rows(MINUTE, &[&[500; 4], &[0; 1500]]), [6, 1446], "once a day at most");
    assert!(warned_by_rows(DAY, &[&[0; 50]]).is_empty());
}

#[test]
fn a_new_level_warns_twice_and_one_outlier_does_not_hide_the_next() {
    for interval in [DAY, MINUTE] {
        assert_eq!(warned_by_rows(interval, &[&[500; 10], &[40; 100]]), [10, 11]);
        assert_eq!(warned_by_rows(interval, &[&[500; 10], &[9_000; 100]]), [10, 11]);
        assert_eq!(warned_by_rows(interval, &[&[500; 10], &[90_000, 500, 3, 500, 500, 3]]), [10, 12, 15]);
    }
    let month = [&[500; 29][..], &[20_000]].concat();
    assert_eq!(warned_by_rows(DAY, &[&month.repeat(12)]), [29, 59]);
}

#[test]
fn a_tenfold_fall_or_jump_of_a_noisy_feed_is_always_noticed() {
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let usual: Vec<u64> = (0..random.usize(7..90)).map(|_| 400 + random.u64(..200)).collect();
        for outlier in [50, 5_000] {
            assert_eq!(warned_by_rows(DAY, &[&usual, &[outlier]]), [usual.len()], "seed {seed}");
        }
    }
}

#[test]
fn ordinary_daily_feeds_never_warn() {
    for quiet in [0.0, 3.0, 40.0] {
        let level = |slot| if is_day_off(slot) { quiet } else { 500.0 };
        assert_eq!(series_that_warn(|random, _, slot| about(random, level(slot))), 0, "{quiet} on days off");
        // A run just after midnight is about the day before.
        assert_eq!(series_that_warn(|random, _, slot| about(random, level(slot - DAY))), 0, "{quiet}, a day late");
    }
    assert_eq!(series_that_warn(|random, run, _| if run == 0 { 2_000_000 } else { about(random, 300.0) }), 0);
    assert_eq!(series_that_warn(|_, run, _| 100 * (run as u64 + 1)), 0, "a table that grows");
    assert_eq!(series_that_warn(|random, run, _| about(random, 50.0 * 1.05_f64.powi(run as i32))), 0);
}

#[test]
fn feeds_that_vary_by_chance_seldom_warn() {
    let small = [0.3, 1.0, 3.0, 10.0, 30.0].map(|mean| series_that_warn(|random, _, _| arrivals(random, mean)));
    let erratic = series_that_warn(|random, _, _| 10_f64.powf(1.0 + 3.0 * random.f64()) as u64);
    assert!(small.iter().chain([&erratic]).all(|series| *series <= 6), "{small:?} and {erratic} of 200");
}

#[test]
fn a_feed_of_office_hours_warns_only_in_its_first_night() {
    for (interval, seeds) in [(MINUTE, 2), (HOUR, 50)] {
        for seed in 0..seeds {
            let mut random = Rng::with_seed(seed);
            let runs = slots(monday() + HOUR * 9, interval).take_while(|slot| *slot < monday() + DAY * 23);
            let is_open = |slot: Timestamp| !is_day_off(slot) && (9..17).contains(&slot.hour());
            let mut rows = |slot| if is_open(slot) { about(&mut random, 200.0) } else { 0 };
            let warnings = warned(runs.map(|slot| (slot, with_rows(rows(slot)))));
            assert_eq!(warnings, [(8 * 60 / interval.num_minutes()) as usize + 2], "seed {seed}");
        }
    }
}

#[test]
fn a_run_after_an_outage_or_just_after_a_slot_is_judged_by_the_time_that_it_covers() {
    let after = |pause: TimeDelta, rows| {
        let usual = slots(monday(), HOUR).take(20).map(|slot| (slot, with_rows(600)));
        warned(usual.chain([(monday() + HOUR * 19 + pause, with_rows(rows))]))
    };
    assert!(after(DAY, 600 * 24).is_empty() && after(DAY, 600).is_empty() && after(MINUTE * 2, 20).is_empty());
    assert_eq!(after(DAY, 20), [20]);
}

#[test]
fn the_rows_of_checks_and_reports_are_not_judged() {
    let brief = |rows| {
        let mut step = with_rows(rows);
        step.report.is_brief = true;
        step
    };
    let rows = [&[500; 10][..], &[3, 90_000], &[0; 10]].concat();
    assert!(warned(slots(monday(), DAY).zip(rows.into_iter().map(brief))).is_empty());
}
