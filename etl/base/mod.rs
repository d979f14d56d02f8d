//! What every other folder builds on: time, text, secrets, logging, templates, the operating system and HTTP,
//! and the few types that they all pass around: `Message`, `StepError` and `Location`.

pub mod clock;
pub mod faults;
pub mod http;
pub mod location;
mod log_queue;
pub mod logging;
pub mod message;
pub mod os;
pub mod progress;
pub mod redact;
pub mod schedule;
mod step_error;
pub mod template;
pub mod text;
pub mod time;
pub mod zone;

pub use location::{Location, SourceLocation};
pub use step_error::StepError;
