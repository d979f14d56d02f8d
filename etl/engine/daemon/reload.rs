//! Reads the config at start, on SIGHUP and when its file changes. A bad one is reported once.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::{Daemon, Frontend};
use crate::base::message::{Message, Severity};
use crate::base::os::machine::FileVersion;
use crate::config::{ConfigError, DaemonSettings, Settings};
use crate::engine::supervisor::SupervisorLink;
use crate::notify::outbox::Outbox;
use crate::step::Registry;
use crate::step::pipeline::Project;

/// Polling works on every kind of mount, which change notifications do not.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// An editor may take a moment to write the whole file.
const SETTLE: Duration = Duration::from_millis(200);

pub struct ConfigWatcher {
    path: PathBuf,
    registry: Registry,
    frontends: Vec<Rc<dyn Frontend>>,
    reload_requested: Rc<Notify>,
    /// A mistake in the environment, which no edit can mend.
    environment: Option<ConfigError>,
    version: Cell<Option<FileVersion>>,
    problem: RefCell<Option<ConfigError>>,
}

impl ConfigWatcher {
    pub fn new(
        path: PathBuf,
        registry: Registry,
        frontends: Vec<Rc<dyn Frontend>>,
        reload_requested: Rc<Notify>,
        environment: Option<ConfigError>,
    ) -> Self {
        Self {
            path,
            registry,
            frontends,
            reload_requested,
            environment,
            version: Cell::default(),
            problem: RefCell::default(),
        }
    }

    pub fn problem(&self) -> Option<String> {
        self.problem.borrow().as_ref().map(|problem| format!("the config is broken: {problem}"))
    }

    /// Waits until the config can be read. Exiting would only make Docker restart the container, for ever and in silence.
    pub async fn wait_for_good(&self, outbox: &Outbox, link: &SupervisorLink) -> Project {
        loop {
            link.beat(&DaemonSettings::default());
            // If the mistake is in a pipeline, the channels can still be read, and can carry the news of it.
            if let Ok(settings) = Settings::load(&self.path, self.registry.apps()) {
                outbox.set_channels(&settings);
            }
            match self.load() {
                Ok(project) => {
                    if self.problem.take().is_some() {
                        outbox.post_directly(Message::new(Severity::Info, "✅ etld has a good config, and is running"));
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
        self.frontends.iter().try_for_each(|frontend| frontend.check(&project.settings))?;
        Ok(project)
    }

    fn is_news(&self, error: &ConfigError) -> bool {
        self.problem.replace(Some(error.clone())).as_ref() != Some(error)
    }

    /// Returns when the config should be read again: on request, when its file has changed, and all
    /// the time while it is broken, as the fix may be in a SQL file that it names.
    async fn changed(&self) {
        while timeout(POLL_INTERVAL, self.reload_requested.notified()).await.is_err() {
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
            self.config.changed().await;
            let loaded = self.config.load().and_then(|project| {
                let ledger = &project.settings.ledger;
                if ledger != self.ledger.location() {
                    return Err(ConfigError(format!(
                        "the ledger cannot move to {ledger} while etld runs; restart etld"
                    )));
                }
                Ok(project)
            });
            match loaded {
                Ok(project) => self.adopt(project).await,
                Err(error) if self.config.is_news(&error) => {
                    let advice = format!("{error}\nThe last good config stays in use until etld restarts.");
                    self.outbox.post(Message::alert("⚠️ etld's new config is broken", advice)).await;
                }
                Err(_) => continue,
            }
            self.wakeups_refreshed_at.set(None);
            self.wake.notify_one();
        }
    }

    async fn adopt(&self, project: Project) {
        let changed = project != *self.project();
        self.project.replace(Rc::new(project));
        self.reloaded.send_replace(());
        tracing::info!("config reloaded{}", if changed { "" } else { "; nothing has changed" });
        if changed {
            self.config_read_at.set(crate::base::clock::now());
            self.apply_settings();
            self.log_next_slots();
        }
        if self.config.problem.take().is_some() {
            self.outbox.post(Message::new(Severity::Info, "✅ etld's config is good again")).await;
        }
    }
}
