//! Random sequences of outcomes, outages and restarts, against a simple model of what the user must hear.
//!
//! The policy, the throttle, the plan and the fallback's rules are the real ones. The ledger is a list.

use std::collections::BTreeSet;
use std::time::Duration;

use chrono::TimeDelta;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::fallback;
use super::item::Waiting;
use super::plan::{self, QueueFacts};
use crate::base::clock::Timestamp;
use crate::base::message::{LengthUnit, Markup, Message, TextFormat};
use crate::ledger::{PipelineState, Run, RunStatus, SendTrouble, StepRecord, StepStatus, Trigger};
use crate::notify::{policy, summary};
use crate::step::pipeline::Pipeline;
use crate::step::{ReportTable, RunValues};

/// The tightest of the channels.
const FORMAT: TextFormat = TextFormat { markup: Markup::Discord, limit: 2000, unit: LengthUnit::Utf16 };
const FALLBACK_AFTER: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug)]
enum Outcome {
    Ok,
    Report,
    /// The first step finds no data, and the second is skipped.
    Gated,
    Warning(u8),
    Failure(u8),
    Alarm(u8),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum ChannelState {
    Well,
    Unreachable,
    Refusing,
}

#[derive(Clone, Copy, Debug)]
enum Event {
    Run { pipeline: usize, outcome: Outcome },
    Channel(ChannelState),
    Restart,
    Wait { minutes: i64 },
}

fn outcome() -> impl Strategy<Value = Outcome> {
    prop_oneof![
        2 => Just(Outcome::Ok),
        1 => Just(Outcome::Report),
        1 => Just(Outcome::Gated),
        4 => (0..40u8).prop_map(Outcome::Warning),
        4 => (0..40u8).prop_map(Outcome::Failure),
        3 => Just(Outcome::Failure(0)),
        1 => (0..4u8).prop_map(Outcome::Alarm),
    ]
}

fn run() -> impl Strategy<Value = Event> {
    (0..2usize, outcome()).prop_map(|(pipeline, outcome)| Event::Run { pipeline, outcome })
}

fn any_event() -> impl Strategy<Value = Event> {
    let states = [ChannelState::Well, ChannelState::Unreachable, ChannelState::Refusing];
    prop_oneof![
        30 => run(),
        2 => prop::sample::select(states.to_vec()).prop_map(Event::Channel),
        1 => Just(Event::Restart),
        2 => (1..200i64).prop_map(|minutes| Event::Wait { minutes }),
    ]
}

/// What tells a fault from every other: for some a word, for some an error's code, for the rest only a number.
fn fault(kind: &str, number: u8) -> String {
    match number {
        0..12 => format!("{kind} about {}.", char::from(b'a' + number).to_string().repeat(5)),
        12..16 => format!("{kind} with HTTP {}.", 400 + u32::from(number)),
        _ => format!("{kind} in shard {number}."),
    }
}

struct World {
    now: Timestamp,
    /// One that runs each minute, and one that runs daily.
    pipelines: [(Pipeline, PipelineState); 2],
    channel: ChannelState,
    stalled_until: Timestamp,
    queue: Vec<Waiting>,
    relayed_until: i64,
    /// Every message that was ever queued. Its id is its position, from 1.
    queued: Vec<Message>,
    delivered: Vec<String>,
    relayed: Vec<String>,
    model: Model,
}

#[derive(Default)]
struct Model {
    /// Each distinct fault, with its pipeline.
    faults: BTreeSet<String>,
    second_step_is_broken: [bool; 2],
    /// Bad news that the channel refused, or held for too long.
    owed_to_fallback: BTreeSet<String>,
}

impl World {
    fn after(events: &[Event]) -> Self {
        let pipeline = |name, schedule| {
            let definition = json!({
                "name": name, "schedule": [schedule, "UTC"], "catch_up": "latest",
                "run_on_first_start": false, "notify": "always", "parallel": 1, "steps": [],
            });
            (serde_json::from_value(definition).unwrap(), PipelineState::default())
        };
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        let mut world = Self {
            now,
            pipelines: [pipeline("fast", "* * * * *"), pipeline("daily", "5 0 * * *")],
            channel: ChannelState::Well,
            stalled_until: now,
            queue: Vec::new(),
            relayed_until: 0,
            queued: Vec::new(),
            delivered: Vec::new(),
            relayed: Vec::new(),
            model: Model::default(),
        };
        // At the end the channel is well for longer than the longest quiet time.
        let ending = [Event::Channel(ChannelState::Well), Event::Wait { minutes: 25 * 60 }];
        events.iter().chain(&ending).for_each(|event| world.apply(*event));
        world
    }

    fn apply(&mut self, event: Event) {
        self.now += TimeDelta::seconds(20);
        match event {
            Event::Run { pipeline, outcome } => self.run(pipeline, outcome),
            Event::Channel(state) => self.channel = state,
            Event::Wait { minutes } => self.now += TimeDelta::minutes(minutes),
            Event::Restart => {
                self.stalled_until = self.now;
                for (_, state) in &mut self.pipelines {
                    *state = serde_json::from_value(json!(state)).unwrap();
                }
            }
        }
        for index in 0..self.pipelines.len() {
            let (pipeline, state) = &mut self.pipelines[index];
            let due = policy::take_due(pipeline, state, self.now);
            self.enqueue(due);
        }
        self.send();
        self.relay();
    }

    fn run(&mut self, index: usize, outcome: Outcome) {
        let (pipeline, state) = &mut self.pipelines[index];
        let values =
            RunValues { run_date: self.now.date_naive(), slot: self.now, previous_slot: self.now, last_success: None };
        let mut run = Run::new(&pipeline.name, Trigger::Schedule, values, self.now);
        let [mut first, mut second] = ["fetch", "build"].map(|name| StepRecord {
            name: name.into(),
            status: StepStatus::Ok,
            ..StepRecord::default()
        });
        let mut happens = |kind, number| {
            let fault = format!("{} had {}", pipeline.name, fault(kind, number));
            self.model.faults.insert(fault.clone());
            fault
        };
        run.status = RunStatus::Ok;
        match outcome {
            Outcome::Ok => {}
            Outcome::Report => {
                second.report.sections.push(ReportTable { title: "Sales".into(), table: format!("sold {}", self.now) })
            }
            Outcome::Gated => {
                first.status = StepStatus::NoData;
                second.status = StepStatus::Skipped;
                run.status = RunStatus::NoData;
            }
            Outcome::Warning(number) => second.report.warnings.push(happens("a warning", number)),
            Outcome::Failure(number) => {
                second.status = StepStatus::Failed;
                second.message = Some("exited with code 1".into());
                second.report.tail =
                    vec![format!("{} started", self.now.to_rfc3339()), happens("an error", number), "Done".into()];
                run.status = RunStatus::Failed;
            }
            Outcome::Alarm(number) => {
                run.detail.lost_data = true;
                run.detail.warnings.push(happens("a loss", number));
            }
        }
        if second.status != StepStatus::Skipped {
            self.model.second_step_is_broken[index] = second.status == StepStatus::Failed;
        }
        run.steps = vec![first, second];
        let sent = policy::after_run(pipeline, state, &run, summary::of(&run), self.now);
        let says_recovered = sent.iter().any(|message| message.to_text().contains("Recovered"));
        assert!(!(says_recovered && self.model.second_step_is_broken[index]), "an all-clear that was not earned");
        self.enqueue(sent);
    }

    fn enqueue(&mut self, messages: Vec<Message>) {
        for message in messages {
            self.queued.push(message.clone());
            self.queue.push(Waiting::single(self.queued.len() as i64, self.now, message));
        }
    }

    fn send(&mut self) {
        if self.channel != ChannelState::Well && !self.queue.is_empty() {
            self.stalled_until = self.now;
        }
        let facts = QueueFacts { now: self.now, stalled_until: self.stalled_until, format: FORMAT };
        self.queue = plan::join(std::mem::take(&mut self.queue), &facts);
        while self.channel == ChannelState::Well
            && let Some(delivery) = plan::next(&self.queue, &facts)
        {
            self.delivered.push(delivery.message.render(FORMAT));
            self.queue.retain(|waiting| !delivery.ids.contains(&waiting.last_id()));
        }
    }

    fn relay(&mut self) {
        let is_refusing = self.channel == ChannelState::Refusing;
        for waiting in &self.queue {
            if is_refusing || self.now - waiting.first_at >= TimeDelta::from_std(FALLBACK_AFTER).unwrap() {
                let text = waiting.message.to_text();
                self.model
                    .owed_to_fallback
                    .extend(self.model.faults.iter().filter(|fault| text.contains(*fault)).cloned());
            }
        }
        let unseen: Vec<Waiting> =
            self.queue.iter().filter(|waiting| waiting.last_id() > self.relayed_until).cloned().collect();
        let trouble = SendTrouble { cause: "down".into(), held: is_refusing };
        for waiting in &unseen[..fallback::count_due(&unseen, Some(&trouble), FALLBACK_AFTER, self.now)] {
            self.relayed.extend(fallback::copy_for("mail", &waiting.message, "held").map(|copy| copy.render(FORMAT)));
            self.relayed_until = waiting.last_id();
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_distinct_fault_arrives_whatever_the_outages(events in prop::collection::vec(any_event(), 1..150)) {
        let world = World::after(&events);
        prop_assert!(world.queue.is_empty());
        for fault in &world.model.faults {
            prop_assert!(world.delivered.iter().any(|text| text.contains(fault)), "{fault} never arrived");
        }
        for text in world.delivered.iter().filter(|text| text.contains("a loss")) {
            prop_assert!(text.starts_with("**🚨"), "an alarm was folded into:\n{text}");
        }
        for fault in &world.model.owed_to_fallback {
            prop_assert!(world.relayed.iter().any(|text| text.contains(fault)), "the fallback never got {fault}");
        }
        prop_assert!(world.relayed.iter().all(|text| !text.starts_with("**✅") && !text.contains("sold")));
    }

    #[test]
    fn a_channel_that_is_well_gets_every_message_whole_and_once(events in prop::collection::vec(run(), 1..100)) {
        let world = World::after(&events);
        let sorted = |mut texts: Vec<String>| {
            texts.sort();
            texts
        };
        prop_assert_eq!(sorted(world.delivered), sorted(world.queued.iter().map(|message| message.render(FORMAT)).collect()));
        prop_assert!(world.relayed.is_empty());
    }

    #[test]
    fn true_repeats_are_no_flood(faults in prop::collection::vec(0..3u8, 100), outage in any::<bool>()) {
        let channel = Event::Channel(if outage { ChannelState::Unreachable } else { ChannelState::Well });
        let runs = faults.iter().map(|number| Event::Run { pipeline: 0, outcome: Outcome::Failure(*number) });
        let world = World::after(&[channel].into_iter().chain(runs).collect::<Vec<_>>());
        // Each of the three faults once, and then its count.
        prop_assert!(world.delivered.len() <= 6, "{:#?}", world.delivered);
    }
}

#[test]
fn a_queue_of_ever_different_failures_is_bounded_and_counts_them_by_name() {
    let now = "2030-01-01T00:00:00Z".parse().unwrap();
    let failure =
        |id| Waiting::single(id, now, Message::alert("❌ fast failed at build", format!("shard {id} is empty")));
    let facts = QueueFacts { now, stalled_until: now + TimeDelta::hours(1), format: FORMAT };
    let queue = plan::join((1..=1500).map(failure).collect(), &facts);
    assert!(queue.len() <= plan::MAX_DISTINCT, "{}", queue.len());
    assert_eq!(queue.iter().map(|waiting| waiting.count).sum::<u64>(), 1500);
    assert!(plan::next(&queue, &facts).unwrap().message.to_text().contains(" × ❌ fast failed at build"));
}
