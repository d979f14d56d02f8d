//! The portfolio: what the user owns, and what it is worth.

mod book;
mod market;
pub mod owned;
pub mod step;
mod valuation;
