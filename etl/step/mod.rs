//! The contract between etld and a step, built-in or the user's own.

mod context;
pub mod pipeline;
mod report;
pub(crate) mod sharing;

use std::collections::BTreeMap;

pub use context::{AttemptSetup, Context, RunValues};
pub use report::{ReportTable, StepEvent, StepReport, StepResult};

use crate::base::StepError;
use crate::config::declaration::KeySpec;
use crate::config::{self, AppConfig, KeyError, Keys, declare_keys};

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

    /// The channels that get the step's tables and files, in a message of their own. By default
    /// there are none, and they go with the pipeline's summary.
    fn send_to(&self) -> &[String] {
        &[]
    }

    /// For `etld doctor`: what would stop the step on this machine, as `problem; fix`.
    /// `dir` is the config file's folder.
    fn diagnose(&self, _dir: &std::path::Path) -> Option<String> {
        None
    }
}

type Build = fn(&mut Keys) -> Result<Box<dyn Step>, KeyError>;

declare_keys! {
    pub mod kind_key {
        /// What the step does
        kind: String;
    }
}

/// A kind of step, as it is registered.
#[derive(Clone, Copy)]
pub(crate) struct StepKind {
    pub name: &'static str,
    pub build: Build,
    /// The groups of keys that `build` reads. A user's own kind declares none, and the schema lets it have any.
    pub keys: &'static [&'static [KeySpec]],
}

/// The kinds of step that a config may name. The default one holds the built-in kinds.
#[derive(Clone)]
pub struct Registry {
    kinds: BTreeMap<&'static str, StepKind>,
    apps: Vec<AppConfig>,
}

impl Registry {
    pub(crate) fn new(kinds: impl IntoIterator<Item = StepKind>, apps: Vec<AppConfig>) -> Self {
        Self { kinds: kinds.into_iter().map(|kind| (kind.name, kind)).collect(), apps }
    }

    /// Adds a kind. `build` reads a step's keys: once when the config is checked, and again for
    /// each attempt. It should do no work of the step's.
    #[must_use]
    pub fn with(mut self, kind: &'static str, build: Build) -> Self {
        self.kinds.insert(kind, StepKind { name: kind, build, keys: &[] });
        self
    }

    pub(crate) fn kinds(&self) -> impl Iterator<Item = &StepKind> {
        self.kinds.values()
    }

    pub(crate) fn apps(&self) -> &[AppConfig] {
        &self.apps
    }

    /// Builds the step that `keys` describe.
    pub(crate) fn build(&self, keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
        let name = keys.get(kind_key::kind)?;
        match self.kinds.get(name.as_str()) {
            Some(kind) => (kind.build)(keys),
            None => Err(keys.error(kind_key::kind.name, config::not_a_choice(&name, self.kinds.keys().copied()))),
        }
    }
}
