//! The scheduler's decision, as a table of cases. The schedule is hourly, and all times are on one day.

use serde_json::json;

use super::*;
use crate::base::zone::Zone;

fn at(time: &str) -> Timestamp {
    format!("2030-01-01T{time}:00Z").parse().unwrap()
}

fn schedule(expression: &str) -> Schedule {
    Schedule::parse(expression, Zone::utc()).unwrap()
}

struct Case {
    pipeline: Pipeline,
    state: PipelineState,
    facts: Facts,
}

/// The slot of 09:00 has run, the config was read at 08:30, and this daemon has taken the lease.
fn given(now: &str) -> Case {
    let pipeline = json!({
        "name": "hourly", "schedule": ["0 * * * *", "UTC"], "catch_up": "latest",
        "run_on_first_start": false, "notify": null, "parallel": 1, "steps": [],
    });
    Case {
        pipeline: serde_json::from_value(pipeline).unwrap(),
        state: PipelineState { accounted: Some((schedule("0 * * * *"), at("09:00"))), ..PipelineState::default() },
        facts: Facts { now: at(now), config_read_at: at("08:30"), ownership: Ownership::Acquired, open_run: None },
    }
}

impl Case {
    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn catch_up(self, catch_up: CatchUp) -> Self {
        self.with(|case| case.pipeline.catch_up = catch_up)
    }

    fn lease(self, ownership: Ownership) -> Self {
        self.with(|case| case.facts.ownership = ownership)
    }

    fn open_run_since(self, time: &str) -> Self {
        self.with(|case| case.facts.open_run = Some(OpenRun { id: 7, started_at: at(time) }))
    }

    fn never_seen(self) -> Self {
        self.with(|case| case.state.accounted = None)
    }

    fn run_on_first_start(self) -> Self {
        self.never_seen().with(|case| case.pipeline.run_on_first_start = true)
    }

    fn paused_at(self, time: &str) -> Self {
        self.with(|case| case.state.paused_at = Some(at(time)))
    }

    /// The decision in a line.
    fn decided(&self) -> String {
        let time = |time: Timestamp| {
            if time == self.facts.now + LOOK_AGAIN { "soon".to_owned() } else { time.format("%H:%M").to_string() }
        };
        let Decision { missed, start, accounted, overlap, wakeup } = decide(&self.pipeline, &self.state, &self.facts);
        let describe = |slots: &MissedSlots| {
            format!("miss {}-{} {:?}", time(slots.first), time(slots.range.last), slots.range.reason)
        };
        let mut parts: Vec<String> = missed.iter().map(describe).collect();
        parts.extend(start.map(|start| match start {
            RunToStart::Slot(slot) => format!("start {}", time(slot)),
            other => format!("start {other:?}"),
        }));
        parts
            .extend(overlap.map(|overlap| {
                format!("{} waits{}", time(overlap.slot), if overlap.is_news { " (tell)" } else { "" })
            }));
        parts.extend(accounted.map(|(_, until)| format!("done to {}", time(until))));
        parts.extend(wakeup.at.map(|at| format!("wake {}", time(at))));
        parts.extend(wakeup.slot.map(|slot| format!("watch {}", time(slot))));
        parts.join(", ")
    }
}

#[track_caller]
fn check<const N: usize>(cases: [(Case, &str); N]) {
    for (row, (case, expected)) in cases.iter().enumerate() {
        assert_eq!(case.decided(), *expected, "row {}", row + 1);
    }
}

#[test]
#[rustfmt::skip]
fn slots_run_or_are_missed_as_catch_up_says() {
    check([
        (given("09:59"), "done to 09:00, wake 10:00, watch 10:00"),
        (given("10:00"), "start 10:00, done to 10:00, wake 11:00"),
        (given("12:30"), "miss 10:00-11:00 Down, start 12:00, done to 12:00, wake 13:00"),
        (given("12:30").catch_up(CatchUp::All), "start 10:00, done to 10:00, wake 13:00"),
        (given("12:01").catch_up(CatchUp::None), "miss 10:00-11:00 Down, start 12:00, done to 12:00, wake 13:00"),
        (given("12:02").catch_up(CatchUp::None), "miss 10:00-12:00 Down, done to 12:00, wake 13:00, watch 13:00"),
        // A clock that has gone back repeats nothing.
        (given("08:00"), "done to 09:00, wake 10:00, watch 10:00"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_pipeline_never_overlaps_itself() {
    let here = |now| given(now).lease(Ownership::RunningHere).open_run_since("09:00");
    let told = |case: &mut Case| case.state.blocked_by = Some(7);
    check([
        (here("10:00"), "10:00 waits (tell), done to 09:00, wake 11:00"),
        (here("11:00").with(told), "miss 10:00-10:00 Overlap, 11:00 waits, done to 10:00, wake 12:00"),
        (here("10:00").catch_up(CatchUp::None), "miss 10:00-10:00 Overlap, done to 10:00, wake 11:00"),
        (here("10:00").lease(Ownership::NotHeld), "10:00 waits (tell), done to 09:00, wake soon"),
        // The slow run has ended, and is still the reason for what was missed.
        (given("11:30").with(told), "miss 10:00-10:00 Overlap, start 11:00, done to 11:00, wake 12:00"),
        // The next slot of a catch-up waits its turn.
        (here("10:40").open_run_since("10:30").catch_up(CatchUp::All), "done to 09:00, wake 11:00"),
        // Another process has the lease, and has not claimed the slot yet.
        (given("10:00").lease(Ownership::NotHeld), "done to 09:00, wake soon, watch 10:00"),
    ]);
}

#[test]
#[rustfmt::skip]
fn an_interrupted_run_goes_before_the_next_slot() {
    let stopped = |case: &mut Case| case.state.unfinished = Some(7);
    check([
        (given("10:30").with(stopped), "start Unfinished(7), done to 09:00, wake 11:00"),
        (given("09:30").with(stopped).lease(Ownership::NotHeld), "done to 09:00, wake 10:00, watch 10:00"),
        (given("11:30").open_run_since("09:00"), "miss 10:00-10:00 Down, 11:00 waits, done to 10:00, wake 12:00"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_new_or_edited_schedule_begins_when_it_was_read() {
    let edited = |case: &mut Case| {
        case.pipeline.schedule = schedule("15 * * * *");
        case.facts.config_read_at = at("11:10");
    };
    check([
        (given("08:31").never_seen(), "done to 08:30, wake 09:00, watch 09:00"),
        (given("09:00").never_seen(), "start 09:00, done to 09:00, wake 10:00"),
        (given("08:31").run_on_first_start(), "start FirstStart, done to 08:30, wake 09:00"),
        (given("08:31").run_on_first_start().lease(Ownership::NotHeld), "wake soon"),
        (given("11:10").with(edited), "miss 10:00-11:00 Down, done to 11:10, wake 11:15, watch 11:15"),
        (given("08:31").never_seen().with(|case| case.pipeline.schedule = schedule("manual")), "done to 08:30"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_pause_skips_only_the_slots_after_it() {
    check([
        (given("10:00").paused_at("09:30"), "miss 10:00-10:00 Paused, done to 10:00, wake 11:00"),
        (given("12:00").paused_at("10:30"), "miss 10:00-10:00 Down, miss 11:00-12:00 Paused, done to 12:00, wake 13:00"),
        (given("08:31").run_on_first_start().paused_at("08:00"), "done to 08:30, wake 09:00"),
    ]);
}

#[test]
fn a_long_catch_up_runs_only_the_newest_hundred() {
    let mut case = given("12:00").catch_up(CatchUp::All);
    case.pipeline.schedule = schedule("* * * * *");
    case.state.accounted = Some((schedule("* * * * *"), at("09:00")));
    check([(case, "miss 09:01-10:20 Down, start 10:21, done to 10:21, wake 12:01")]);
}
