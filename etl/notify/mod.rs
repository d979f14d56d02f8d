//! What the user is told, and how it gets to them.
//!
//! An ended run becomes a `summary`. The `policy` decides whether it is sent, with the `throttle`
//! holding repeats back. The `outbox` stores it in the ledger and hands it to one of the `channels`.

pub mod baselines;
pub mod channels;
pub mod heartbeat;
pub mod notices;
pub mod outbox;
pub mod policy;
pub mod summary;
pub mod throttle;
