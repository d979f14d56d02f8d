//! Decides when pipelines run, and runs them.
//!
//! The `supervisor` is PID 1 and keeps the `daemon` alive. The daemon starts what the `scheduler`
//! says is due, the
//! `runner` takes a run through its steps, and a `worker` makes one attempt at one step.
//! `operations` are what a user can ask for, through any frontend.

pub mod daemon;
pub mod operations;
pub mod runner;
mod scheduler;
pub mod supervisor;
pub mod worker;
