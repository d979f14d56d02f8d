//! The ways in which a user reaches the engine.

pub mod bot;
pub mod cli;
pub mod metrics;
