//! Wording that summaries, commands and the daemon share: lost data, missed slots, and why a run failed.

use super::summary;
use crate::base::clock::{self, Timestamp};
use crate::base::schedule::MOST_COUNTED;
use crate::base::text;
use crate::ledger::{KnownReceipt, MissReason, Missed, Run};

/// The warning of a run that did not find the `known` receipt in the database.
pub fn lost_data(known: &KnownReceipt) -> String {
    format!(
        "🚨 {} no longer holds what run {} committed on {}. It was rolled back, replaced, or its volume is not mounted. \
         Files and cursors follow the database, so load steps read again what they still can. \
         last_success does not: redo other steps for each lost date, with `etld run {} --date D --step S`.",
        known.database,
        known.receipt.run_id,
        clock::readable(known.written_at),
        known.receipt.pipeline
    )
}

/// A range of missed slots, such as `3 slots from … to …, while etld was not running`.
pub fn missed(first: Timestamp, missed: &Missed) -> String {
    let range = format!("from {} to {}", clock::readable(first), clock::readable(missed.last));
    let slots = match missed.count {
        Some(1) => format!("the slot of {}", clock::readable(first)),
        Some(count) => format!("{} {range}", text::count(count, "slot")),
        None => format!("more than {} {range}", text::count(MOST_COUNTED, "slot")),
    };
    let reason = match missed.reason {
        MissReason::Down => "etld was not running, its config was broken, or the machine was asleep",
        MissReason::Overlap => "an earlier run was still going",
        MissReason::Paused => "the pipeline was paused",
    };
    format!("{slots}: {reason}")
}

/// Why a run did not end well, in a line.
pub fn cause(run: &Run) -> String {
    match (&run.detail.missed, summary::step_at_fault(run)) {
        (Some(range), _) => missed(run.detail.values.slot, range),
        (None, Some(step)) => format!(
            "{}: {}",
            step.name,
            step.message.as_deref().and_then(|text| text.lines().next()).unwrap_or_default()
        ),
        (None, None) => run.detail.damage.clone().unwrap_or_default(),
    }
}
