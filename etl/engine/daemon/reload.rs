//! Reads the config at start, on SIGHUP and when its file changes. A bad one is reported once.
//!
//! A mistake inside one pipeline stays its own: it keeps its last good definition, or if it has none, does not run.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::{Daemon, Frontend};
use crate::base::message::{Message, Severity};
use crate::base::os::machine::FileVersion;
use crate::base::text;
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
            if let Some(settings) = Settings::with_usable_channels(&self.path) {
                outbox.set_channels(&settings);
            }
            match self.load() {
                Ok(project) => {
                    let mistakes = project.mistakes();
                    if self.problem.replace(mistakes.clone()).is_some() && mistakes.is_none() {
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
        let project = self.environment.clone().map_or_else(|| Project::load_usable(&self.path, &self.registry), Err)?;
        self.frontends.iter().try_for_each(|frontend| frontend.check(&project.settings))?;
        Ok(project)
    }

    fn is_news(&self, error: &ConfigError) -> bool {
        self.problem.replace(Some(error.clone())).as_ref() != Some(error)
    }

    /// Returns when the config should be read again: on request, when its file has changed, and all
    /// the time while it is broken, as the fix may be in a SQL file that it names.
    async fn changed(&self) -> ReloadCause {
        while timeout(POLL_INTERVAL, self.reload_requested.notified()).await.is_err() {
            let version = FileVersion::of(&self.path);
            let is_edited = version != self.version.get();
            if is_edited || self.problem.borrow().is_some() {
                sleep(SETTLE).await;
                if version == FileVersion::of(&self.path) {
                    return if is_edited { ReloadCause::Prompted } else { ReloadCause::Routine };
                }
            }
        }
        ReloadCause::Prompted
    }
}

/// Why the config is read again.
#[derive(PartialEq)]
enum ReloadCause {
    /// An edit or SIGHUP.
    Prompted,
    /// It is broken, and may have been mended elsewhere.
    Routine,
}

/// The alert about the project's broken pipelines, if it has any.
pub fn broken_pipelines_alert(project: &Project) -> Option<Message> {
    let mistakes = project.mistakes()?;
    let names = project.broken.iter().map(|broken| broken.name.as_deref());
    let stopped: Vec<_> = names.filter(|name| name.is_none_or(|name| project.find(name).is_none())).collect();
    let subject = match stopped[..] {
        [] => return Some(last_good_alert(&mistakes)),
        [Some(name)] => name.to_owned(),
        _ => text::count(stopped.len(), "pipeline"),
    };
    let names: Vec<_> = stopped.into_iter().map(|name| name.unwrap_or("one without a name")).collect();
    let advice = format!("{mistakes}\nNot running until this is fixed: {}. Other pipelines go on.", names.join(", "));
    Some(Message::alert(format!("❌ {subject} cannot run: the config is broken"), advice))
}

fn last_good_alert(error: &ConfigError) -> Message {
    let advice = format!("{error}\nThe last good config stays in use for what is broken, until etld restarts.");
    Message::alert("⚠️ etld's new config is broken", advice)
}

impl Daemon {
    pub(super) async fn reload_on_change(&self) {
        loop {
            let cause = self.config.changed().await;
            let loaded = self.config.load().and_then(|mut project| {
                project.keep_last_good(&self.project());
                let ledger = &project.settings.ledger;
                if ledger != self.ledger.location() {
                    return Err(ConfigError(format!(
                        "the ledger cannot move to {ledger} while etld runs; restart etld"
                    )));
                }
                Ok(project)
            });
            match loaded {
                Ok(project) if cause == ReloadCause::Routine && self.is_in_use(&project) => continue,
                Ok(project) => self.adopt(project).await,
                Err(error) if self.config.is_news(&error) => self.outbox.post(last_good_alert(&error)).await,
                Err(_) => continue,
            }
            self.wakeups_refreshed_at.set(None);
            self.wake.notify_one();
        }
    }

    /// Whether adopting `project` would change nothing, not even what is known to be wrong.
    fn is_in_use(&self, project: &Project) -> bool {
        *project == *self.project() && project.mistakes() == *self.config.problem.borrow()
    }

    async fn adopt(&self, project: Project) {
        let news = match project.mistakes() {
            Some(mistakes) => broken_pipelines_alert(&project).filter(|_| self.config.is_news(&mistakes)),
            None => self.config.problem.take().map(|_| Message::new(Severity::Info, "✅ etld's config is good again")),
        };
        let changed = project != *self.project();
        self.project.replace(Rc::new(project));
        self.reloaded.send_replace(());
        tracing::info!("config reloaded{}", if changed { "" } else { "; nothing has changed" });
        if changed {
            self.config_read_at.set(crate::base::clock::now());
            self.is_roster_compared.set(false);
            self.apply_settings();
            self.log_next_slots();
        }
        if let Some(news) = news {
            self.outbox.post(news).await;
        }
    }
}
