//! The contract between etld and a step, built-in or the user's own.

mod context;
pub mod pipeline;
mod report;

use std::collections::BTreeMap;

pub use context::{AttemptSetup, Context, RunValues};
pub use report::{ReportTable, StepEvent, StepReport, StepResult};

use crate::base::{StepError, text};
use crate::config::{AppConfig, KeyError, Keys};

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

type Build = fn(&mut Keys) -> Result<Box<dyn Step>, KeyError>;

/// The kinds of step that a config may name. The default one holds the built-in kinds.
#[derive(Clone)]
pub struct Registry {
    kinds: BTreeMap<&'static str, Build>,
    apps: Vec<AppConfig>,
}

impl Registry {
    pub(crate) fn empty() -> Self {
        Self { kinds: BTreeMap::new(), apps: Vec::new() }
    }

    /// Adds a kind. `build` reads a step's keys: once when the config is checked, and again for
    /// each attempt. It should do no work of the step's.
    #[must_use]
    pub fn with(mut self, kind: &'static str, build: Build) -> Self {
        self.kinds.insert(kind, build);
        self
    }

    pub(crate) fn with_app(mut self, app: AppConfig) -> Self {
        self.apps.push(app);
        self
    }

    pub(crate) fn apps(&self) -> &[AppConfig] {
        &self.apps
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.kinds.keys().copied()
    }

    /// Builds the step that `keys` describe.
    pub(crate) fn build(&self, keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
        let kind: String = keys.required("kind")?;
        match self.kinds.get(kind.as_str()) {
            Some(build) => build(keys),
            None => Err(keys
                .error("kind", format!("`{kind}` is not known; {}", text::suggest(&kind, self.kinds.keys().copied())))),
        }
    }
}
