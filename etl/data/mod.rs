//! Values, their types and batches of rows, and how people spell numbers and times. No I/O.

pub mod batch;
pub mod cell;
pub mod names;
pub mod types;
mod value;

pub use value::Value;
