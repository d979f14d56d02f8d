//! Reads the config at start, on SIGHUP and when its file changes. A bad one is reported once.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::Daemon;
use crate::config::{ConfigError, DaemonSettings};
use crate::message::{Message, Weight};
use crate::outbox::Outbox;
use crate::pipeline::Project;
use crate::process::machine::FileVersion;
use crate::step::Registry;
use crate::supervisor::Link;

/// Polling works on every kind of mount, which change notifications do not.
const LOOK: Duration = Duration::from_secs(1);
/// An editor may take a moment to write the whole file.
const SETTLE: Duration = Duration::from_millis(200);

pub struct Source {
    path: PathBuf,
    registry: Registry,
    asked: Rc<Notify>,
    /// A mistake in the environment, which no edit can mend.
    environment: Option<ConfigError>,
    version: Cell<Option<FileVersion>>,
    problem: RefCell<Option<ConfigError>>,
}

impl Source {
    pub fn new(path: PathBuf, registry: Registry, asked: Rc<Notify>, environment: Option<ConfigError>) -> Self {
        Self { path, registry, asked, environment, version: Cell::default(), problem: RefCell::default() }
    }

    pub fn problem(&self) -> Option<String> {
        self.problem.borrow().as_ref().map(|problem| format!("the config is broken: {problem}"))
    }

    /// Exiting would only make Docker restart the container, for ever and in silence.
    pub async fn wait_for_good(&self, outbox: &Outbox, link: &Link) -> Project {
        loop {
            link.beat(&DaemonSettings::default());
            match self.load() {
                Ok(project) => {
                    if self.problem.take().is_some() {
                        outbox
                            .post_directly(Message::new(Weight::Notable, "✅ etld has a good config, and is running"));
                    }
                    return project;
                }
                Err(error) if self.is_news(&error) => {
                    outbox.post_directly(Message::alert(
                        "❌ etld cannot start: its config is broken",
                        format!("{error}\nNothing runs until this is fixed."),
                    ));
                }
                Err(_) => {}
            }
            self.changed().await;
        }
    }

    fn load(&self) -> Result<Project, ConfigError> {
        self.version.set(FileVersion::of(&self.path));
        let project = self.environment.clone().map_or_else(|| Project::load(&self.path, &self.registry), Err)?;
        crate::bot::lines(&project.settings).map(|_| project)
    }

    fn is_news(&self, error: &ConfigError) -> bool {
        self.problem.replace(Some(error.clone())).as_ref() != Some(error)
    }

    /// Returns when there is reason to read again. The fix for a mistake may be in another file.
    async fn changed(&self) {
        while timeout(LOOK, self.asked.notified()).await.is_err() {
            let version = FileVersion::of(&self.path);
            if version != self.version.get() || self.problem.borrow().is_some() {
                sleep(SETTLE).await;
                if version == FileVersion::of(&self.path) {
                    return;
                }
            }
        }
    }
}

impl Daemon {
    pub(super) async fn reload_on_change(&self) {
        loop {
            self.source.changed().await;
            let loaded =
                self.source.load().and_then(|project| match project.settings.ledger == *self.ledger.location() {
                    true => Ok(project),
                    false => Err(ConfigError(format!(
                        "the ledger cannot move to {} while etld runs; restart etld",
                        project.settings.ledger
                    ))),
                });
            match loaded {
                Ok(project) => self.adopt(project).await,
                Err(error) if self.source.is_news(&error) => {
                    let advice = format!("{error}\nThe last good config stays in use until etld restarts.");
                    self.outbox.post(Message::alert("⚠️ etld's new config is broken", advice)).await;
                }
                Err(_) => continue,
            }
            self.reviewed_at.set(None);
            self.wake.notify_one();
        }
    }

    async fn adopt(&self, project: Project) {
        let (old, new) = (self.project.replace(Rc::new(project)), self.project());
        let changed = *old != *new;
        if old.settings.daemon.metrics != new.settings.daemon.metrics {
            self.metrics_outdated.notify_one();
        }
        if (&old.settings.telegram, &old.settings.journal) != (&new.settings.telegram, &new.settings.journal) {
            self.bot_outdated.notify_one();
        }
        tracing::info!("config reloaded{}", if changed { "" } else { "; nothing has changed" });
        if changed {
            self.loaded_at.set(crate::clock::now());
            self.apply_settings();
            self.log_next_slots();
        }
        if self.source.problem.take().is_some() {
            self.outbox.post(Message::new(Weight::Notable, "✅ etld's config is good again")).await;
        }
    }
}
