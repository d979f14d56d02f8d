//! What a step is given: the run's dates, the database, HTTP, and a way to report as it goes.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use chrono::{DateTime, NaiveDate, Utc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OnceCell};

use super::sharing::TableSharing;
use super::{ReportTable, StepEvent};
use crate::base::message::Attachment;
use crate::base::template::Template;
use crate::base::{Location, StepError};
use crate::data::Value;
use crate::db::receipts::Receipt;
use crate::db::{Database, Fence};

/// The values of a run. They are fixed when it starts, and the same when it is resumed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunValues {
    pub run_date: NaiveDate,
    pub slot: DateTime<Utc>,
    pub previous_slot: DateTime<Utc>,
    pub last_success: Option<DateTime<Utc>>,
}

/// Everything about an attempt that does not depend on its kind.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttemptSetup {
    /// Names the pipeline, the run and the step.
    pub receipt: Receipt,
    pub values: RunValues,
    pub attempt: u32,
    /// The row count that this step gave in an earlier run.
    pub previous_rows: Option<u64>,
    pub timeout: Duration,
    pub data_dir: PathBuf,
    pub database: Location,
    pub sharing: TableSharing,
}

/// The surroundings of one attempt. The working directory is the config file's folder.
pub struct Context {
    setup: AttemptSetup,
    http: OnceCell<reqwest::Client>,
    /// The names that `write_once` has been given in this attempt, but for those of failed writes.
    write_names: Mutex<HashSet<String>>,
    emit: Box<dyn Fn(StepEvent) + Send + Sync>,
}

impl Context {
    pub(crate) fn new(setup: AttemptSetup, emit: impl Fn(StepEvent) + Send + Sync + 'static) -> Self {
        Self { setup, http: OnceCell::new(), write_names: Mutex::default(), emit: Box::new(emit) }
    }

    /// The slot's date in the pipeline's time zone.
    pub fn run_date(&self) -> NaiveDate {
        self.setup.values.run_date
    }

    /// The day before [`run_date`](Self::run_date): the one that a run at 00:05 is about.
    pub fn previous_date(&self) -> NaiveDate {
        self.run_date() - chrono::Days::new(1)
    }

    /// When the run was due.
    pub fn slot(&self) -> DateTime<Utc> {
        self.setup.values.slot
    }

    /// The slot before this one.
    pub fn previous_slot(&self) -> DateTime<Utc> {
        self.setup.values.previous_slot
    }

    /// The slot of the last run that ended well and did not skip this step, if one has.
    pub fn last_success(&self) -> Option<DateTime<Utc>> {
        self.setup.values.last_success
    }

    /// The folder for files that must outlive the container.
    pub fn data_dir(&self) -> &Path {
        &self.setup.data_dir
    }

    /// Fills in a config string's `{{ placeholders }}`.
    pub fn render(&self, template: &Template) -> String {
        template.render(&|name| self.value(name).to_string())
    }

    /// Fills in a URL's `{{ placeholders }}`, percent-encoded.
    pub fn render_url(&self, template: &Template) -> String {
        template.render_url(&|name| self.value(name).to_string())
    }

    /// Opens a connection to the configured database.
    pub async fn database(&self) -> Result<Database, StepError> {
        self.fence(Database::open(&self.setup.database, self.lock_timeout()).await?).await
    }

    /// The same, as [`Database::open_for_bulk`] does it.
    pub(crate) async fn database_for_bulk(&self) -> Result<Database, StepError> {
        self.fence(Database::open_for_bulk(&self.setup.database, self.lock_timeout()).await?).await
    }

    /// Half the step's, so that a lock that never clears is reported as a lock and not as a timeout.
    pub(crate) fn lock_timeout(&self) -> Duration {
        self.setup.timeout / 2
    }

    async fn fence(&self, mut database: Database) -> Result<Database, StepError> {
        Fence::new(&self.setup.receipt, self.setup.attempt).enter(&mut database).await?;
        Ok(database)
    }

    /// Runs `write` in a transaction that is committed once in this run, however often the step is
    /// attempted. If an earlier attempt committed it, `write` is not called, and what it returned
    /// then is returned again. If `write` fails, nothing that it did is kept.
    ///
    /// `name` tells a step's writes apart, and must be the same in each attempt. `write` must not
    /// begin or commit a transaction itself.
    pub async fn write_once<T: Serialize + DeserializeOwned + Sync>(
        &self,
        name: &str,
        write: impl AsyncFnOnce(&mut Database) -> Result<T, StepError>,
    ) -> Result<T, StepError> {
        // The second write would find the first one's receipt, and be skipped without a word.
        if !self.write_names.lock().await.insert(name.to_owned()) {
            return Err(StepError::Abort(format!(
                "the step makes two writes called {name:?}; give each a name of its own"
            )));
        }
        let receipt = Receipt { part: format!("{}: {name}", self.step_name()), ..self.receipt().clone() };
        let written = self.write_with_receipt(&receipt, write).await;
        if written.is_err() {
            self.write_names.lock().await.remove(name);
        }
        written
    }

    pub(crate) async fn write_with_receipt<T: Serialize + DeserializeOwned + Sync>(
        &self,
        receipt: &Receipt,
        write: impl AsyncFnOnce(&mut Database) -> Result<T, StepError>,
    ) -> Result<T, StepError> {
        let mut database = self.database().await?;
        let written = match receipt.begin(&mut database).await? {
            Some(earlier) => {
                tracing::info!("an earlier attempt committed this; nothing is run again");
                earlier
            }
            None => {
                let written = write(&mut database).await?;
                // The receipt must go where it will be looked for.
                database.restore_session().await?;
                receipt.commit(&mut database, &written).await?;
                written
            }
        };
        database.close().await;
        Ok(written)
    }

    /// An HTTP client with timeouts, which follows redirects within one origin only.
    pub async fn http(&self) -> Result<&reqwest::Client, StepError> {
        Ok(self.http.get_or_try_init(async || crate::base::http::builder().build()).await?)
    }

    /// Sets the row count that the summary shows.
    pub fn set_rows(&self, rows: u64) {
        (self.emit)(StepEvent::Rows(rows));
    }

    /// Adds a line under the step in the summary.
    pub fn note(&self, line: impl Into<String>) {
        (self.emit)(StepEvent::Note(line.into()));
    }

    /// Adds a warning to the summary, which is then sent under every `notify` mode.
    pub fn warn(&self, line: impl Into<String>) {
        (self.emit)(StepEvent::Warning(line.into()));
    }

    /// Sends a file of up to 10 MB after the summary: as a photo if `name` ends in `.png`.
    pub fn attach(&self, name: impl Into<String>, caption: impl Into<String>, bytes: Vec<u8>) {
        match name.into() {
            name if bytes.len() > Attachment::MAX_BYTES => {
                self.warn(format!("{name} is not sent: it is larger than the limit of 10 MB"))
            }
            name => (self.emit)(StepEvent::Attachment(Attachment { name, caption: caption.into(), bytes })),
        }
    }

    /// Lets the step share a line of the summary with others, if it ends well.
    pub(crate) fn be_brief(&self) {
        (self.emit)(StepEvent::Brief);
    }

    /// Sets what the summary shows in brackets after the row count, such as `5 new`.
    pub(crate) fn set_breakdown(&self, breakdown: impl Into<String>) {
        (self.emit)(StepEvent::Breakdown(breakdown.into()));
    }

    pub(crate) fn add_section(&self, section: ReportTable) {
        (self.emit)(StepEvent::Table(section));
    }

    pub(crate) fn setup(&self) -> &AttemptSetup {
        &self.setup
    }

    pub(crate) fn step_name(&self) -> &str {
        &self.setup.receipt.part
    }

    /// The receipt for this step's write in this run.
    pub(crate) fn receipt(&self) -> &Receipt {
        &self.setup.receipt
    }

    /// The value of one of [`RUN_NAMES`](crate::base::template::RUN_NAMES).
    pub(crate) fn value(&self, name: &str) -> Value {
        match name {
            "pipeline" => (&self.setup.receipt.pipeline).into(),
            "run_id" => self.setup.receipt.run_id.into(),
            "run_date" => self.run_date().into(),
            "previous_date" => self.previous_date().into(),
            "slot" => self.slot().into(),
            "previous_slot" => self.previous_slot().into(),
            // Not NULL: `updated_at > :last_success` must match everything on the first run.
            "last_success" => self.last_success().unwrap_or(DateTime::UNIX_EPOCH).into(),
            "data_dir" => self.data_dir().display().to_string().into(),
            _ => Value::Null,
        }
    }
}
