//! Decides what a channel is sent next, from its queue alone. It has no clock, ledger or network.
//!
//! A channel that is well gets every message as it was written. After an outage, a long queue would be
//! a flood, so true repeats are joined and the rest is listed in digests. Alarms go whole and first,
//! reports keep their tables, and each distinct failure and warning keeps its lines.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::item::Waiting;
use crate::base::clock::{self, Timestamp};
use crate::base::message::{Message, Severity, Style, TextFormat, Weight};
use crate::base::text;

/// A message that has waited this long says so, and a channel that has held one this long has had an outage.
pub const LATE: Duration = Duration::from_secs(60);
/// An outage that has held fewer messages than this gets no digest.
const MIN_BACKLOG: u64 = 6;
/// A channel that is well, but is given messages faster than it takes them, has its true repeats
/// joined once it is this far behind.
const OVERLOADED: Duration = Duration::from_secs(15 * 60);
/// With more distinct messages than this waiting, the oldest are counted by their subject.
pub const MAX_DISTINCT: usize = 1000;

pub struct QueueFacts {
    pub now: Timestamp,
    /// The latest time at which the channel is known not to have been sending: its last failure, or this process's start.
    pub stalled_until: Timestamp,
    pub format: TextFormat,
}

pub struct Delivery {
    pub message: Message,
    /// The rows that leave the queue once it is accepted.
    pub ids: Vec<i64>,
}

/// The queue with its repeats joined, as far as its state calls for that.
pub fn join(queue: Vec<Waiting>, facts: &QueueFacts) -> Vec<Waiting> {
    let is_overloaded = queue.iter().any(|waiting| clock::between(waiting.first_at, facts.now) > OVERLOADED);
    let mut queue = if has_backlog(&queue, facts) {
        // Of a report that was made many times during an outage, the latest will do.
        let key = |waiting: &Waiting| is_held(waiting, facts).then(|| waiting.message.identity().exact);
        join_by(queue, key)
    } else if is_overloaded && queue.len() as u64 >= MIN_BACKLOG {
        let key = |Waiting { message, .. }: &Waiting| {
            Some(message.report_tables().fold(message.identity().exact, |key, table| key + table))
        };
        join_by(queue, key)
    } else {
        queue
    };
    if queue.len() > MAX_DISTINCT {
        let newest = queue.split_off(queue.len() - MAX_DISTINCT / 2);
        queue = join_by(queue, |waiting| Some(waiting.message.subject.clone()));
        queue.extend(newest);
    }
    queue
}

/// The next message for a queue that [`join`] has been through.
pub fn next(queue: &[Waiting], facts: &QueueFacts) -> Option<Delivery> {
    if let Some(alarm) = queue.iter().find(|waiting| waiting.message.severity == Severity::Alarm) {
        return Some(whole(alarm, facts.now));
    }
    if has_backlog(queue, facts)
        && let Some(digest) = digest(queue, facts)
    {
        return Some(digest);
    }
    // Bad news overtakes good, but not that of its own pipeline: an older ✅ must not arrive last.
    let worst = queue.iter().min_by_key(|waiting| Reverse(waiting.message.severity))?;
    let first_of_pipeline = queue.iter().find(|waiting| waiting.message.pipeline == worst.message.pipeline)?;
    Some(whole(first_of_pipeline, facts.now))
}

/// The message as it was written, with how late it is and how many it stands for.
pub fn whole(waiting: &Waiting, now: Timestamp) -> Delivery {
    let mut message = waiting.message.clone();
    if waiting.count > 1 {
        let since = clock::readable(waiting.first_at);
        let note = format!("🔁 {} since {since}; this is the latest.", text::count(waiting.count, "time"));
        message.push(Weight::Essential, Style::Paragraph, note);
    }
    let delay = clock::between(waiting.last_at, now);
    if delay >= LATE {
        let written = clock::readable(waiting.last_at);
        let note = format!("⏰ This message is {} late: it was written {written}", text::duration(delay));
        message.push(Weight::Essential, Style::Paragraph, note);
    }
    Delivery { message, ids: waiting.ids.clone() }
}

/// Whether the message was already waiting when the channel last failed to send.
fn is_held(waiting: &Waiting, facts: &QueueFacts) -> bool {
    waiting.first_at <= facts.stalled_until
}

fn has_backlog(queue: &[Waiting], facts: &QueueFacts) -> bool {
    let held = || queue.iter().filter(|waiting| is_held(waiting, facts));
    held().map(|waiting| waiting.count).sum::<u64>() >= MIN_BACKLOG
        && held().any(|waiting| clock::between(waiting.first_at, facts.stalled_until) >= LATE)
}

/// Joins the messages that have the same key, in the place of the latest. One with no key stays alone.
fn join_by(queue: Vec<Waiting>, key: impl Fn(&Waiting) -> Option<String>) -> Vec<Waiting> {
    let mut joined: Vec<Option<Waiting>> = Vec::new();
    let mut positions = HashMap::new();
    for mut waiting in queue {
        let earlier = key(&waiting).and_then(|key| positions.insert(key, joined.len()));
        if let Some(earlier) = earlier.and_then(|position| joined[position].take()) {
            waiting.ids.splice(..0, earlier.ids);
            waiting.count += earlier.count;
            waiting.first_at = waiting.first_at.min(earlier.first_at);
        }
        joined.push(Some(waiting));
    }
    joined.into_iter().flatten().collect()
}

/// As many of the held messages as fit one digest, from the pipelines with the worst news first. `None` if that
/// is not worth a digest.
fn digest(queue: &[Waiting], facts: &QueueFacts) -> Option<Delivery> {
    let mut worst_of_pipeline = HashMap::new();
    for Waiting { message, .. } in queue {
        let worst = worst_of_pipeline.entry(&message.pipeline).or_insert(message.severity);
        *worst = message.severity.max(*worst);
    }
    let mut candidates: Vec<&Waiting> = queue.iter().filter(|waiting| is_held(waiting, facts)).collect();
    candidates.sort_by_key(|waiting| Reverse(worst_of_pipeline[&waiting.message.pipeline]));
    let mut listed = Vec::new();
    // Their next message goes whole, and none of their later ones may overtake it.
    let mut held_up = HashSet::new();
    for candidate in candidates {
        let Message { pipeline, .. } = &candidate.message;
        if held_up.contains(pipeline) {
            continue;
        }
        if candidate.message.report_tables().next().is_some() || !digest_of(&[candidate]).fits(facts.format) {
            held_up.insert(pipeline);
            continue;
        }
        listed.push(candidate);
        if !digest_of(&listed).fits(facts.format) {
            listed.pop();
            break;
        }
    }
    let count: u64 = listed.iter().map(|waiting| waiting.count).sum();
    (count > 1).then(|| Delivery {
        message: digest_of(&listed),
        ids: listed.iter().flat_map(|waiting| waiting.ids.iter().copied()).collect(),
    })
}

fn digest_of(listed: &[&Waiting]) -> Message {
    let count_of = |severity| -> u64 {
        listed.iter().filter(|waiting| waiting.message.severity == severity).map(|waiting| waiting.count).sum()
    };
    let total: u64 = listed.iter().map(|waiting| waiting.count).sum();
    // It never says "no failure": an alarm, or a failure with a report, may have gone on its own.
    let (mark, severity, worst) = match (count_of(Severity::Failure), count_of(Severity::Warning)) {
        (0, 0) => ("📬", Severity::Info, String::new()),
        (0, warnings) => ("⚠️", Severity::Warning, format!(" · {}", text::count(warnings, "warning"))),
        (failures, _) => ("❌", Severity::Failure, format!(" · {}", text::count(failures, "failure"))),
    };
    let mut digest =
        Message::new(severity, format!("{mark} {} could not be sent on time{worst}", text::count(total, "message")));
    digest.more = Some("etld history".to_owned());
    // In the order in which they were written, so that the last word is the latest.
    let mut in_order = listed.to_vec();
    in_order.sort_by_key(|waiting| waiting.last_id());
    for Waiting { count, last_at, message, .. } in in_order {
        let times = if *count > 1 { format!("{} × ", text::number(count)) } else { String::new() };
        digest.push(Weight::Failure, Style::Paragraph, format!("{times}{}", message.headline));
        let written = if *count > 1 { "The latest was written" } else { "Written" };
        digest.push(Weight::Failure, Style::Detail, format!("{written} {}", clock::readable(*last_at)));
        for block in message.blocks.iter().filter(|block| block.weight >= Weight::Warning) {
            let style = if block.style == Style::Paragraph { Style::Line } else { block.style };
            digest.push(Weight::Failure, style, &block.text);
        }
    }
    digest
}
