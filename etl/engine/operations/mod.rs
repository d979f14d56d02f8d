//! What a user can ask for, as typed results that the command line and the bot render.

pub mod backfill;
pub mod control;
pub mod data;
pub mod doctor;
pub mod health;
mod heartbeat_check;
pub mod inspect;
pub mod launch;

use crate::config::ConfigError;
use crate::db::DatabaseError;

#[derive(Debug, thiserror::Error)]
pub enum OperationError {
    /// The request or the config is wrong.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    AlreadyRunning(String),
    #[error("{0}")]
    Ledger(#[from] DatabaseError),
    #[error("{0}")]
    Failed(String),
}

pub type Result<T> = std::result::Result<T, OperationError>;

impl From<ConfigError> for OperationError {
    fn from(error: ConfigError) -> Self {
        Self::Usage(error.0)
    }
}
