//! What the user has been told about a pipeline, so that repeats become a count.
//!
//! Nothing is dropped: what is held back is counted, and the count is sent when it falls due.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use crate::base::clock::{self, Timestamp};
use crate::base::message::{Message, Style, Weight};
use crate::base::text;

const FIRST_QUIET_HOURS: i64 = 1;
const LONGEST_QUIET_HOURS: i64 = 24;
/// Past this many different troubles at once, the rest are counted with the last.
const MAX_TROUBLES: usize = 10;
/// A pipeline that recovers this often within an hour is flapping, and its failures stay folded.
const FLAPS: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AlertThrottle {
    troubles: Vec<ThrottledAlert>,
    recoveries: Vec<Timestamp>,
    /// Failed runs since the last recovery that the user heard of.
    failures: u64,
    /// Whether the last thing that the user heard was a failure.
    believed_failing: bool,
    pub tally: Option<DigestCounts>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct ThrottledAlert {
    fingerprint: String,
    told_at: Timestamp,
    quiet_hours: i64,
    untold: u64,
    latest: Option<Message>,
}

/// The counts for a daily digest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DigestCounts {
    pub since: Timestamp,
    pub ok: u64,
    pub no_data: u64,
    pub failed: u64,
    pub missed: u64,
    pub rows: u64,
}

impl AlertThrottle {
    /// Passes a failure or warning through, unless the same one was told a short while ago.
    pub fn fold(&mut self, message: Message, now: Timestamp) -> Option<Message> {
        let fingerprint = fingerprint(&message);
        self.troubles.retain(|trouble| trouble.untold > 0 || trouble.is_quiet(now));
        let known = self.troubles.iter().position(|trouble| trouble.fingerprint == fingerprint);
        let Some(index) = known.or((self.troubles.len() >= MAX_TROUBLES).then_some(MAX_TROUBLES - 1)) else {
            self.troubles.push(ThrottledAlert {
                fingerprint,
                told_at: now,
                quiet_hours: FIRST_QUIET_HOURS,
                untold: 0,
                latest: None,
            });
            return Some(message);
        };
        self.troubles[index].untold += 1;
        self.troubles[index].latest = Some(message);
        None
    }

    pub fn note_failure(&mut self, told: bool) {
        self.failures += 1;
        self.believed_failing |= told;
    }

    /// Notes a run that ended well. If that is news, returns how many runs had failed.
    pub fn note_success(&mut self, now: Timestamp) -> Option<u64> {
        if !std::mem::take(&mut self.believed_failing) {
            return None;
        }
        self.recoveries.retain(|at| (now - *at).abs() < TimeDelta::hours(1));
        self.recoveries.push(now);
        if self.recoveries.len() < FLAPS {
            self.troubles.retain(|trouble| !trouble.fingerprint.starts_with('!'));
        }
        Some(std::mem::take(&mut self.failures))
    }

    /// The counts of held-back repeats whose quiet time is over. Each doubles the next quiet time.
    pub fn take_due(&mut self, now: Timestamp) -> Vec<Message> {
        let due = self.troubles.iter_mut().filter(|trouble| !trouble.is_quiet(now));
        let reminders: Vec<Message> = due.filter_map(|trouble| trouble.remind(now)).collect();
        self.believed_failing |= reminders.iter().any(|reminder| reminder.weight >= Weight::Failure);
        reminders
    }
}

impl ThrottledAlert {
    fn is_quiet(&self, now: Timestamp) -> bool {
        (now - self.told_at).abs() < TimeDelta::hours(self.quiet_hours)
    }

    fn remind(&mut self, now: Timestamp) -> Option<Message> {
        let mut reminder = self.latest.take()?;
        let times = text::count(std::mem::take(&mut self.untold), "more time");
        reminder.headline = format!("{} · {times}", reminder.subject);
        reminder.push(
            Weight::Essential,
            Style::Paragraph,
            format!("🔁 {times} since {}; this is the latest.", clock::readable(self.told_at)),
        );
        (self.told_at, self.quiet_hours) = (now, (self.quiet_hours * 2).min(LONGEST_QUIET_HOURS));
        Some(reminder)
    }
}

/// What went wrong, without the times, counts and ids that differ from run to run.
/// That of a failure starts with `!`.
fn fingerprint(message: &Message) -> String {
    let causes = message.blocks.iter().filter(|block| (Weight::Warning..=Weight::Failure).contains(&block.weight));
    let lines = causes.filter_map(|block| block.text.lines().last()).chain([message.subject.as_str()]);
    let steady: String =
        lines.flat_map(str::split_whitespace).filter(|word| !word.contains(|c: char| c.is_ascii_digit())).collect();
    let mark = if message.weight >= Weight::Failure { "!" } else { "" };
    format!("{mark}{}", &blake3::hash(format!("{}{steady}", message.subject).as_bytes()).to_hex()[..16])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The headlines that a day of per-minute runs sends, each failing where `fails` says.
    fn day(fails: impl Fn(i64) -> bool) -> Vec<String> {
        let mut memory = AlertThrottle::default();
        let mut sent = Vec::new();
        for minute in 0..1440 {
            let now = Timestamp::UNIX_EPOCH + TimeDelta::minutes(minute);
            if fails(minute) {
                let mut failure = Message::new(Weight::Failure, "failed");
                failure.push(Weight::Evidence, Style::Tail, format!("request {minute} was refused"));
                let told = memory.fold(failure, now);
                memory.note_failure(told.is_some());
                sent.extend(told.map(|message| message.headline));
            } else {
                sent.extend(memory.note_success(now).map(|failures| format!("recovered after {failures}")));
            }
            sent.extend(memory.take_due(now).into_iter().map(|message| message.headline));
        }
        sent
    }

    #[test]
    fn a_long_outage_is_a_few_counts_and_a_recovery() {
        let counts = ["failed · 60 more times", "failed · 120 more times", "failed · 240 more times"];
        assert_eq!(day(|minute| minute < 720), [&["failed"], &counts[..], &["recovered after 720"]].concat());
    }

    #[test]
    fn a_failure_after_a_recovery_is_news_unless_the_pipeline_flaps() {
        assert_eq!(
            day(|minute| minute == 0 || minute == 5),
            ["failed", "recovered after 1", "failed", "recovered after 1"]
        );
        assert!(day(|minute| minute % 2 == 0).len() < 200);
    }
}
