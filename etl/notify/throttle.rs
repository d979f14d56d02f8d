//! Holds back true repeats of a failure or warning that was sent a short while ago.
//!
//! Nothing is dropped: a repeat is counted, and the count is sent when it falls due. A message with
//! another [identity](MessageIdentity) is sent at once, and an alarm always is.

use chrono::TimeDelta;

use crate::base::clock::{self, Timestamp};
use crate::base::message::{Message, MessageIdentity, Severity, Style, Weight};
use crate::base::text;
use crate::ledger::{ThrottleState, ThrottledAlert};

const FIRST_QUIET_HOURS: i64 = 1;
const LONGEST_QUIET_HOURS: i64 = 24;
/// Past this many alerts the oldest is forgotten, after its count is sent. Its next repeat is then news again.
const MAX_ALERTS: usize = 100;
/// After this many that differ only in a number, that number is likely a counter. Further ones are
/// not sent one by one, but named in a list when their count is sent.
const MAX_SENT_OF_FAMILY: usize = 5;
/// The list is sent early when it is this long, so that it fits a message on every channel.
const MAX_LISTED: usize = 8;
const MAX_NAME_BYTES: usize = 150;
/// A pipeline that fails again after this many recoveries within `FLAPPING_WINDOW` is flapping.
const FLAPPING_RECOVERIES: usize = 2;
const FLAPPING_WINDOW: TimeDelta = TimeDelta::hours(1);

/// Takes in a failure or warning, and returns what is to be sent now.
pub fn admit(state: &mut ThrottleState, message: Message, now: Timestamp) -> Vec<Message> {
    if message.severity == Severity::Alarm {
        return vec![message];
    }
    state.alerts.retain(|alert| alert.repeats > 0 || is_in_quiet_time(alert, now));
    let identity = message.identity();
    let is_same = |alert: &ThrottledAlert| {
        alert.fingerprint == identity.exact
            || (alert.variants.is_empty()
                && alert.latest.as_ref().is_some_and(|latest| latest.identity().exact == identity.exact))
    };
    if let Some(alert) = state.alerts.iter_mut().find(|alert| is_same(alert)) {
        alert.repeats += 1;
        alert.latest = Some(message);
        return Vec::new();
    }
    let mut to_send = Vec::new();
    if state.alerts.len() >= MAX_ALERTS {
        to_send.extend(take_reminder(&mut state.alerts.remove(0), now));
    }
    if state.alerts.iter().filter(|alert| alert.family == identity.family).count() >= MAX_SENT_OF_FAMILY {
        to_send.extend(hold_variant(state, message, &identity, now));
    } else {
        state.alerts.push(new_alert(&message, identity.exact.clone(), &identity, now));
        to_send.push(message);
    }
    to_send
}

/// Counts the message under its family's entry, and returns that entry's list if it is full.
fn hold_variant(
    state: &mut ThrottleState,
    message: Message,
    identity: &MessageIdentity,
    now: Timestamp,
) -> Option<Message> {
    let fingerprint = format!("rest of {}", identity.family);
    let position = state.alerts.iter().position(|alert| alert.fingerprint == fingerprint).unwrap_or_else(|| {
        state.alerts.push(new_alert(&message, fingerprint, identity, now));
        state.alerts.len() - 1
    });
    let alert = &mut state.alerts[position];
    let name = identity.telling_lines.join(" / ");
    // One whose name would be cut short is sent whole instead.
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        return Some(message);
    }
    if !alert.variants.contains(&name) {
        alert.variants.push(name);
    }
    alert.repeats += 1;
    alert.latest = Some(message);
    if alert.variants.len() >= MAX_LISTED { take_reminder(alert, now) } else { None }
}

fn new_alert(message: &Message, fingerprint: String, identity: &MessageIdentity, now: Timestamp) -> ThrottledAlert {
    ThrottledAlert {
        is_failure: message.severity >= Severity::Failure,
        fingerprint,
        family: identity.family.clone(),
        variants: Vec::new(),
        sent_at: now,
        quiet_hours: FIRST_QUIET_HOURS,
        repeats: 0,
        latest: None,
    }
}

/// A pipeline's return to work after failures that the user has heard of.
pub struct Recovery {
    pub failed_runs: u64,
    /// Lists of held-back failures, which must arrive before the good news.
    pub owed: Vec<Message>,
}

pub fn note_failed_run(state: &mut ThrottleState, now: Timestamp) {
    if state.failures == 0 {
        state.recoveries.retain(|at| (now - *at).abs() < FLAPPING_WINDOW);
    }
    state.failures += 1;
    state.last_failed_at = Some(now);
}

/// While a pipeline flaps it is the recovery that is held back, so the last word is never a false ✅.
pub fn is_flapping(state: &ThrottleState, now: Timestamp) -> bool {
    state.recoveries.len() >= FLAPPING_RECOVERIES
        && state.last_failed_at.is_some_and(|at| (now - at).abs() < FLAPPING_WINDOW)
}

/// Notes that every step that had failed works again. Returns that, if it is to be announced.
pub fn recover(state: &mut ThrottleState, now: Timestamp) -> Option<Recovery> {
    if !state.failure_announced {
        return None;
    }
    state.failure_announced = false;
    state.recoveries.push(now);
    Some(Recovery { owed: forget_failures(state, now), failed_runs: std::mem::take(&mut state.failures) })
}

/// After a ✅, the same failure is news again. Returns the lists of held-back failures, which must arrive
/// before it. True repeats need none, as the recovery counts the failed runs.
pub fn forget_failures(state: &mut ThrottleState, now: Timestamp) -> Vec<Message> {
    let failures = state.alerts.extract_if(.., |alert| alert.is_failure);
    failures.filter(|alert| !alert.variants.is_empty()).filter_map(|mut alert| take_reminder(&mut alert, now)).collect()
}

/// A reminder for each alert that has had repeats, and whose quiet time is over.
pub fn take_due(state: &mut ThrottleState, now: Timestamp) -> Vec<Message> {
    let due = state.alerts.iter_mut().filter(|alert| !is_in_quiet_time(alert, now));
    let reminders: Vec<Message> = due.filter_map(|alert| take_reminder(alert, now)).collect();
    note_sent(state, &reminders);
    reminders
}

/// Once a failure has been sent, a recovery is owed.
pub fn note_sent(state: &mut ThrottleState, sent: &[Message]) {
    state.failure_announced |= sent.iter().any(|message| message.severity == Severity::Failure);
}

fn is_in_quiet_time(alert: &ThrottledAlert, now: Timestamp) -> bool {
    (now - alert.sent_at).abs() < TimeDelta::hours(alert.quiet_hours)
}

/// The latest repeat with the count of them all. It starts a quiet time twice as long as the last.
fn take_reminder(alert: &mut ThrottledAlert, now: Timestamp) -> Option<Message> {
    let mut reminder = alert.latest.take()?;
    let times = text::count(alert.repeats, "more time");
    reminder.headline = format!("{} · {times}", reminder.subject);
    let since = clock::readable(alert.sent_at);
    reminder.push(Weight::Essential, Style::Paragraph, format!("🔁 {times} since {since}; this is the latest."));
    if alert.variants.len() > 1 {
        reminder.push(Weight::Failure, Style::Line, "They differed in their numbers:");
        reminder.push(Weight::Failure, Style::Detail, alert.variants.join("\n"));
    }
    alert.variants.clear();
    alert.repeats = 0;
    alert.sent_at = now;
    alert.quiet_hours = (alert.quiet_hours * 2).min(LONGEST_QUIET_HOURS);
    Some(reminder)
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
                let mut failure = Message::new(Severity::Failure, "failed");
                failure.push(Weight::Evidence, Style::Tail, format!("request {minute} was refused"));
                let admitted = admit(&mut state, failure, now);
                note_failed_run(&mut state, now);
                note_sent(&mut state, &admitted);
                sent.extend(admitted.into_iter().map(|message| message.headline));
            } else if !is_flapping(&state, now) {
                sent.extend(
                    recover(&mut state, now).map(|recovery| format!("recovered after {}", recovery.failed_runs)),
                );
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
        let flapping = day(|minute| minute < 100 && minute % 2 == 0);
        let twice = ["failed", "recovered after 1", "failed", "recovered after 1"];
        assert_eq!(flapping, [&twice[..], &["failed", "failed · 30 more times", "recovered after 48"]].concat());
    }
}
