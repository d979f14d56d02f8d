//! The applications that ship with etld. Each plugs in through `lib.rs`; no other folder names them.

pub mod equities;
pub mod journal;
