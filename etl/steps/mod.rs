//! The built-in kinds of step, a file for each. They implement the same trait as a user's own.

mod check;
mod command;
pub mod export;
pub mod load;
mod report;
mod sql;
pub mod sync;

use crate::step::StepKind;

/// For the kinds that a repeat cannot harm: they only read, or their receipt stops a second write.
const SAFE_RETRIES: u32 = 3;

pub const BUILT_IN: [StepKind; 7] =
    [command::KIND, sql::KIND, load::KIND, sync::KIND, export::KIND, check::KIND, report::KIND];
