//! What `etld load`, `etld sync` and `etld export` share: a step that runs in this process, with no config file.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::{failed, print};
use crate::base::schedule::{self, Schedule};
use crate::base::zone::Zone;
use crate::base::{Location, StepError, clock, logging, text};
use crate::config::{self, ConfigTable, KeyError, Keys};
use crate::db::receipts::Receipt;
use crate::engine::operations::{OperationError, Result};
use crate::engine::runner;
use crate::step::{AttemptSetup, Context, StepReport};

/// Builds the step that has `keys` and the `settings` of `--set`.
pub fn read_step<T>(
    mut keys: ConfigTable,
    settings: &[String],
    read: impl FnOnce(&mut Keys) -> std::result::Result<T, KeyError>,
) -> Result<T> {
    for setting in settings {
        let (key, value) = setting
            .split_once('=')
            .ok_or_else(|| OperationError::Usage(format!("--set {setting} has no value; write KEY=VALUE")))?;
        let value = config::parse_value(value);
        match key.trim().split_once('.') {
            None => drop(keys.insert(key.trim().to_owned(), value)),
            Some((outer, inner)) => {
                let table = keys.entry(outer).or_insert_with(|| ConfigTable::new().into()).as_object_mut();
                table
                    .ok_or_else(|| OperationError::Usage(format!("--set {outer} is not a table")))?
                    .insert(inner.to_owned(), value);
            }
        }
    }
    let dir = std::env::current_dir().map_err(failed)?;
    Keys::new(&keys, &dir).read_all(read).map_err(|error| OperationError::Usage(error.to_string()))
}

/// What a step said, and how long it took.
pub struct StepAccount {
    pub report: StepReport,
    elapsed: Duration,
}

impl StepAccount {
    /// Runs `work` on `database`, under a progress bar that is drawn as `bar_template` says.
    pub async fn of<T>(database: Location, bar_template: &str, work: impl AsyncFnOnce(&Context) -> T) -> (T, Self) {
        let report = Arc::new(Mutex::new(StepReport::default()));
        let collected = report.clone();
        let context = Context::new(setup(database), move |event| {
            drop(collected.lock().unwrap_or_else(PoisonError::into_inner).absorb(event))
        });
        let bar =
            ProgressBar::no_length().with_style(ProgressStyle::with_template(bar_template).expect("a valid template"));
        let began = Instant::now();
        logging::keep_below(&bar);
        let outcome = work(&context).await;
        bar.finish_and_clear();
        let report = std::mem::take(&mut *report.lock().unwrap_or_else(PoisonError::into_inner));
        (outcome, Self { report, elapsed: began.elapsed() })
    }

    /// As in `orders: 5 rows (5 new) · 12 ms · sqlite:etl.db`, and then the remarks.
    pub fn print(&self, subject: &str, database: &Location) {
        let rows = text::count(self.report.rows.unwrap_or(0), "row");
        let breakdown = self.report.breakdown.as_deref().unwrap_or_default();
        print(format!("{subject}: {rows} ({breakdown}) · {} · {database}", text::duration(self.elapsed)));
        self.print_remarks();
    }

    pub fn print_remarks(&self) {
        self.report.notes.iter().for_each(print);
        self.report.warnings.iter().for_each(|warning| print(format!("warning: {warning}")));
    }
}

pub fn nothing_written(error: StepError) -> OperationError {
    OperationError::Failed(format!("{error}\nNothing was written. To give a setting here: --set KEY=VALUE"))
}

/// A stand-in for a run, as these commands have none.
fn setup(database: Location) -> AttemptSetup {
    let daily = Schedule::parse(schedule::DEFAULT, Zone::utc()).expect("the default schedule");
    AttemptSetup {
        receipt: Receipt { pipeline: String::new(), run_id: 0, run: String::new(), part: String::new() },
        values: runner::values_at(&daily, clock::now()),
        attempt: 1,
        previous_rows: None,
        timeout: Duration::from_secs(600),
        data_dir: std::env::temp_dir(),
        database,
        sharing: Default::default(),
    }
}
