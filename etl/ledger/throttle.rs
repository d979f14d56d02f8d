//! What a pipeline's state holds for the alert throttle and the daily digest.
//!
//! This is only the stored form. The rules are in `notify/throttle.rs` and `notify/policy.rs`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::base::clock::Timestamp;
use crate::base::message::Message;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThrottleState {
    #[serde(rename = "troubles")]
    pub alerts: Vec<ThrottledAlert>,
    /// When recoveries were announced lately. Many of them mean that the pipeline is flapping.
    pub recoveries: Vec<Timestamp>,
    /// Failed runs since the last recovery that was announced.
    pub failures: u64,
    pub last_failed_at: Option<Timestamp>,
    /// Whether a failure has been sent, and no recovery since.
    #[serde(rename = "believed_failing")]
    pub failure_announced: bool,
    /// The steps that have failed, and have not ended well since. Format 1 did not keep them.
    pub failed_steps: Option<BTreeSet<String>>,
    #[serde(rename = "tally")]
    pub digest: Option<DigestCounts>,
}

/// A failure or warning that was sent, and whose repeats are being held back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThrottledAlert {
    /// False for a warning.
    #[serde(default)]
    pub is_failure: bool,
    /// The [identity](crate::base::message::MessageIdentity) of the message, and below that of its family.
    /// One entry may also stand for the rest of a large family.
    pub fingerprint: String,
    #[serde(default)]
    pub family: String,
    /// In that entry, what tells apart each different message that it has held back.
    #[serde(default)]
    pub variants: Vec<String>,
    #[serde(rename = "told_at")]
    pub sent_at: Timestamp,
    /// How long after `sent_at` repeats are held back.
    pub quiet_hours: i64,
    /// How many have been held back since `sent_at`.
    #[serde(rename = "untold")]
    pub repeats: u64,
    /// The latest of those repeats.
    pub latest: Option<Message>,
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
