//! How an attempt at a step fails, and whether another attempt is worth making.

use super::http::{self, FetchError};

/// Why an attempt did not succeed. The text goes into the log and the summary.
#[derive(Clone, Debug, PartialEq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum StepError {
    /// There was nothing to do, as on a market holiday. Not a failure.
    #[error("no data: {0}")]
    NoData(String),
    /// Another attempt may succeed.
    #[error("{0}")]
    Retryable(String),
    /// Another attempt would fail the same way, so none is made.
    #[error("{0}")]
    Abort(String),
}

impl StepError {
    /// The same error, with what was being done in front of it.
    #[cold]
    pub(crate) fn during(self, activity: impl std::fmt::Display) -> Self {
        match self {
            Self::NoData(_) => self,
            Self::Retryable(cause) => Self::Retryable(format!("{activity}: {cause}")),
            Self::Abort(cause) => Self::Abort(format!("{activity}: {cause}")),
        }
    }
}

impl From<FetchError> for StepError {
    fn from(error: FetchError) -> Self {
        if error.transient { Self::Retryable(error.cause) } else { Self::Abort(error.cause) }
    }
}

impl From<reqwest::Error> for StepError {
    fn from(error: reqwest::Error) -> Self {
        let refused =
            error.status().is_some_and(|status| status.is_client_error() && !matches!(status.as_u16(), 408 | 429));
        let is_permanent = refused || error.is_builder();
        let cause = http::describe(error);
        if is_permanent { Self::Abort(cause) } else { Self::Retryable(cause) }
    }
}
