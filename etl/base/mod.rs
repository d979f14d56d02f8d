//! What every other folder builds on: time, text, secrets, logging, the operating system and HTTP.
//! Nothing here knows what a pipeline or a table is.

pub mod clock;
pub mod faults;
pub mod http;
mod location;
pub mod logging;
pub mod message;
pub mod os;
pub mod progress;
pub mod redact;
pub mod schedule;
mod step_error;
pub mod template;
pub mod text;

pub use location::Location;
pub use step_error::StepError;
