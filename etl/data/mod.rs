//! Values, their types and batches of rows, and how people spell numbers and times. No I/O.

pub mod batch;
pub mod cell;
pub mod decimal;
pub mod losses;
pub mod names;
pub mod packed;
pub mod sink;
mod table_name;
pub mod types;
mod value;

pub use table_name::{TableName, quote_name};
pub use value::Value;
