//! Holds back repeats of a failure or warning that was sent a short while ago.
//!
//! Nothing is dropped: what is held back is counted, and the count is sent when it falls due.

use chrono::TimeDelta;

use crate::base::clock::{self, Timestamp};
use crate::base::message::{Message, Style, Weight};
use crate::base::text;
use crate::ledger::{ThrottleState, ThrottledAlert};

const FIRST_QUIET_HOURS: i64 = 1;
const LONGEST_QUIET_HOURS: i64 = 24;
/// With this many different alerts throttled at once, any other counts as a repeat of the last.
const MAX_ALERTS: usize = 10;
/// A pipeline that recovers this often within an hour is flapping, and its failures stay throttled.
const FLAPPING_RECOVERIES: usize = 3;

/// Returns a failure or warning if it is to be sent now, and counts it if it is a repeat.
pub fn admit(state: &mut ThrottleState, message: Message, now: Timestamp) -> Option<Message> {
    let is_failure = message.weight >= Weight::Failure;
    let fingerprint = fingerprint(&message);
    state.alerts.retain(|alert| alert.repeats > 0 || is_in_quiet_time(alert, now));
    let same = state.alerts.iter().position(|alert| alert.is_failure == is_failure && alert.fingerprint == fingerprint);
    let repeated = match same {
        Some(index) => &mut state.alerts[index],
        None if state.alerts.len() >= MAX_ALERTS => &mut state.alerts[MAX_ALERTS - 1],
        None => {
            state.alerts.push(ThrottledAlert {
                is_failure,
                fingerprint,
                sent_at: now,
                quiet_hours: FIRST_QUIET_HOURS,
                repeats: 0,
                latest: None,
            });
            return Some(message);
        }
    };
    repeated.repeats += 1;
    repeated.latest = Some(message);
    None
}

/// Notes a failed run. `sent` is its summary, unless that was held back.
pub fn note_failure(state: &mut ThrottleState, sent: Option<&Message>) {
    state.failures += 1;
    state.failure_announced |= sent.is_some();
}

/// Notes a run that ended well. If that is a recovery to announce, returns how many runs had failed.
pub fn note_success(state: &mut ThrottleState, now: Timestamp) -> Option<u64> {
    if !state.failure_announced {
        return None;
    }
    state.failure_announced = false;
    state.recoveries.retain(|at| (now - *at).abs() < TimeDelta::hours(1));
    state.recoveries.push(now);
    if state.recoveries.len() < FLAPPING_RECOVERIES {
        // After a recovery the same failure is news again.
        state.alerts.retain(|alert| !alert.is_failure);
    }
    Some(std::mem::take(&mut state.failures))
}

/// A reminder for each alert that has had repeats, and whose quiet time is over.
pub fn take_due(state: &mut ThrottleState, now: Timestamp) -> Vec<Message> {
    let due = state.alerts.iter_mut().filter(|alert| !is_in_quiet_time(alert, now));
    let reminders: Vec<Message> = due.filter_map(|alert| take_reminder(alert, now)).collect();
    state.failure_announced |= reminders.iter().any(|reminder| reminder.weight >= Weight::Failure);
    reminders
}

fn is_in_quiet_time(alert: &ThrottledAlert, now: Timestamp) -> bool {
    (now - alert.sent_at).abs() < TimeDelta::hours(alert.quiet_hours)
}

/// The latest repeat with the count of them all. It starts a quiet time twice as long as the last.
fn take_reminder(alert: &mut ThrottledAlert, now: Timestamp) -> Option<Message> {
    let mut reminder = alert.latest.take()?;
    let times = text::count(alert.repeats, "more time");
    reminder.headline = format!("{} · {times}", reminder.subject);
    reminder.push(
        Weight::Essential,
        Style::Paragraph,
        format!("🔁 {times} since {}; this is the latest.", clock::readable(alert.sent_at)),
    );
    alert.repeats = 0;
    alert.sent_at = now;
    alert.quiet_hours = (alert.quiet_hours * 2).min(LONGEST_QUIET_HOURS);
    Some(reminder)
}

/// A hash of what went wrong. Words with a digit are left out: times, counts and ids differ from run to run.
fn fingerprint(message: &Message) -> String {
    let causes = message.blocks.iter().filter(|block| (Weight::Warning..=Weight::Failure).contains(&block.weight));
    let lines = causes.filter_map(|block| block.text.lines().last()).chain([message.subject.as_str()]);
    let words: String =
        lines.flat_map(str::split_whitespace).filter(|word| !word.contains(|c: char| c.is_ascii_digit())).collect();
    blake3::hash(format!("{}{words}", message.subject).as_bytes()).to_hex()[..16].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The headlines that a day of per-minute runs sends, each failing where `fails` says.
    fn day(fails: impl Fn(i64) -> bool) -> Vec<String> {
        let mut state = ThrottleState::default();
        let mut sent = Vec::new();
        for minute in 0..1440 {
            let now = Timestamp::UNIX_EPOCH + TimeDelta::minutes(minute);
            if fails(minute) {
                let mut failure = Message::new(Weight::Failure, "failed");
                failure.push(Weight::Evidence, Style::Tail, format!("request {minute} was refused"));
                let admitted = admit(&mut state, failure, now);
                note_failure(&mut state, admitted.as_ref());
                sent.extend(admitted.map(|message| message.headline));
            } else {
                sent.extend(note_success(&mut state, now).map(|failures| format!("recovered after {failures}")));
            }
            sent.extend(take_due(&mut state, now).into_iter().map(|message| message.headline));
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
