//! The contract between etld and a step, built-in or the user's own.

mod context;
mod report;

use std::collections::BTreeMap;

pub use context::{Context, RunValues, Setup};
pub use report::{Event, Report, Section, Verdict};

use crate::config::{KeyError, Keys};
use crate::db::DatabaseError;
use crate::http::FetchError;
use crate::words;

/// One piece of a pipeline's work.
///
/// Each attempt runs in a process of its own, so a panic or an exit ends that attempt only.
/// A step with retries may run again after any failure, even one that followed its last write.
#[async_trait::async_trait]
pub trait Step: Send + Sync {
    /// Makes one attempt.
    async fn run(&self, context: &Context) -> Result<(), StepError>;

    /// The retries that a step of this kind has unless the config says otherwise.
    /// Only a kind that is safe to repeat should raise it.
    fn default_retries(&self) -> u32 {
        0
    }

    /// The first wait between attempts, unless the config says otherwise.
    fn default_retry_delay(&self) -> std::time::Duration {
        std::time::Duration::from_secs(10)
    }

    /// For `etld doctor`: what would stop the step on this machine, as `problem; fix`.
    /// `dir` is the config file's folder.
    fn diagnose(&self, _dir: &std::path::Path) -> Option<String> {
        None
    }
}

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

impl From<DatabaseError> for StepError {
    fn from(error: DatabaseError) -> Self {
        if error.is_transient() { Self::Retryable(error.to_string()) } else { Self::Abort(error.to_string()) }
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
        let outcome = if refused || error.is_builder() { Self::Abort } else { Self::Retryable };
        outcome(crate::http::describe(error))
    }
}

type Build = fn(&mut Keys) -> Result<Box<dyn Step>, KeyError>;

/// The kinds of step that a config may name. The default one holds the built-in kinds.
#[derive(Clone)]
pub struct Registry {
    kinds: BTreeMap<&'static str, Build>,
}

impl Registry {
    pub(crate) fn empty() -> Self {
        Self { kinds: BTreeMap::new() }
    }

    /// Adds a kind. `build` reads a step's keys: once when the config is checked, and again for
    /// each attempt. It should do no work of the step's.
    #[must_use]
    pub fn with(mut self, kind: &'static str, build: Build) -> Self {
        self.kinds.insert(kind, build);
        self
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.kinds.keys().copied()
    }

    /// Builds the step that `keys` describe.
    pub(crate) fn build(&self, keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
        let kind: String = keys.required("kind")?;
        match self.kinds.get(kind.as_str()) {
            Some(build) => build(keys),
            None => Err(keys.error(
                "kind",
                format!("`{kind}` is not known; {}", words::suggest(&kind, self.kinds.keys().copied())),
            )),
        }
    }
}
