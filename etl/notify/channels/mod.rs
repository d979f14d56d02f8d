//! The services that messages are sent to, a file for each.

pub mod telegram;
