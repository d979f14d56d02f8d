//! Loads records into a table, all or nothing, in bounded memory, and never by a silent guess.
//!
//! `sources` find the inputs and `formats` make records of them. A `survey` of each leads to a
//! `plan`, by which `feed` reads cells as `data::types` into batches for `db::write`.
//!
//! The first plan comes from a sample, which is nearly always enough. When a record does not fit
//! it, the load is rolled back and planned again from every record. So a value late in a file
//! counts as much as an early one, at the price of reading that file up to three times.

mod feed;
mod plan;
mod rejects;
mod sort;
mod survey;

use std::path::Path;

use serde::{Deserialize, Serialize};

pub use rejects::{MAX_REJECTS, TABLE as REJECTS_TABLE};

use self::feed::{Feed, FeedStop, Part};
use self::plan::Plan;
use self::rejects::Rejects;
use self::survey::Survey;
use crate::base::progress;
use crate::base::{StepError, text};
use crate::data::cell::Type;
use crate::data::types::ParseOptions;
use crate::db::Database;
use crate::db::receipts::Receipt;
use crate::db::write::{Field, Mode, Table, Target, Writer, Written};
use crate::formats::error::{Result, refuse};
use crate::sources::{History, Memo, Pending, Source};

const SAMPLE_RECORDS: u64 = 2_000;

/// What to do with a source's records, whatever their origin and format.
#[derive(Clone, Debug)]
pub struct Load {
    pub target: Target,
    /// Types by column name.
    pub columns: Vec<(String, Type)>,
    /// Empty for every column.
    pub select: Vec<String>,
    /// Pairs of a header and its column name.
    pub rename: Vec<(String, String)>,
    pub options: ParseOptions,
    pub max_rejects: u64,
}

/// What a load did. It is kept in the receipt.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Loaded {
    pub written: Written,
    pub rejects: Rejects,
    pub remarks: Vec<String>,
    /// Each column's name and type.
    #[serde(skip)]
    pub columns: Vec<String>,
}

/// How a load's transaction ends.
#[derive(Clone, Copy)]
pub enum Commit<'a> {
    /// Once only, however often it is attempted.
    With(&'a Receipt),
    Plain,
    Never,
}

impl Load {
    /// Loads what is due from `source`, with any temporary file in `folder`.
    pub async fn run(
        &self,
        source: &dyn Source,
        database: &mut Database,
        folder: &Path,
        commit: Commit<'_>,
    ) -> Result<Loaded> {
        let mut sample = SAMPLE_RECORDS;
        loop {
            match commit {
                Commit::With(receipt) if let Some(earlier) = receipt.begin(database).await? => return Ok(earlier),
                Commit::With(_) => {}
                Commit::Plain | Commit::Never => database.begin().await?,
            }
            match self.attempt(source, database, folder, sample).await {
                Ok(Some(loaded)) => {
                    match commit {
                        Commit::With(receipt) => receipt.commit(database, &loaded).await?,
                        Commit::Plain => database.commit().await?,
                        Commit::Never => database.rollback().await?,
                    }
                    return Ok(loaded);
                }
                Ok(None) => database.rollback().await?,
                Err(error) => {
                    // If this fails too, the connection is lost, and the transaction with it.
                    let _ = database.rollback().await;
                    return Err(error);
                }
            }
            sample = u64::MAX;
        }
    }

    /// Writes inside the open transaction. `None` if a plan from `sample` records proved wrong.
    async fn attempt(
        &self,
        source: &dyn Source,
        database: &mut Database,
        folder: &Path,
        sample: u64,
    ) -> Result<Option<Loaded>> {
        let name = Table::identity(database, &self.target.table).await?;
        database.lock(&format!("load {name}")).await?;
        let table = Table::read(database, &self.target.table).await?;
        let mut history = History::read(database, &self.target, &name, self.recipe(), table.exists()).await?;
        let pending = source.pending(&mut history)?;
        let survey = |pending| Survey::of(pending, &self.options, sample).map(|survey| (pending.input.name(), survey));
        let mut surveys = pending.iter().map(survey).collect::<Result<Vec<_>>>()?;
        let spread = surveys.iter_mut().fold(false, |any, (_, survey)| survey.spread_null_objects(&table) | any);
        let is_partial = surveys.iter().any(|(_, survey)| !survey.is_complete);
        if spread && is_partial {
            return Ok(None);
        }
        if surveys.iter().all(|(_, survey)| survey.is_empty) {
            let names: Vec<_> = surveys.iter().map(|&(name, _)| name).collect();
            return Err(StepError::NoData(format!("no new rows in {}", names.join(", "))));
        }
        let plan = match Plan::new(self, &table, &surveys) {
            // A column that a setting names may first appear after the sample.
            Err(_) if is_partial => return Ok(None),
            plan => plan?,
        };
        let remarks = surveys.into_iter().filter_map(|(_, survey)| survey.remark).collect();
        let mut loaded = Loaded { remarks, columns: plan.fields.iter().map(describe).collect(), ..Loaded::default() };
        let Some(memos) = self.transfer(database, &name, folder, plan, pending, &mut loaded).await? else {
            return Ok(None);
        };
        if loaded.written.rows() == 0 && (self.target.mode == Mode::Replace || !table.exists()) {
            refuse!("every row is bad, starting with {}", loaded.rejects.first);
        }
        history.record(database, memos).await?;
        source.conclude(database).await?;
        loaded.rejects.prune(database, &name).await?;
        Ok(Some(loaded))
    }

    /// Runs the feed and the writer side by side. `None` if the plan proved wrong.
    async fn transfer(
        &self,
        database: &mut Database,
        table: &str,
        folder: &Path,
        plan: Plan,
        inputs: Vec<Pending>,
        loaded: &mut Loaded,
    ) -> Result<Option<Vec<Memo>>> {
        let mut writer = Writer::begin(database, &plan.target, &plan.fields).await?;
        let (parts, mut incoming) = tokio::sync::mpsc::channel(1);
        let feed =
            Feed { plan, options: self.options.clone(), max_rejects: self.max_rejects, folder: folder.into(), parts };
        let feeding = tokio::task::spawn_blocking(move || feed.run(inputs));
        let (mut rows, mut ticker) = (0, progress::Ticker::start());
        while let Some(part) = incoming.recv().await {
            match part {
                Part::Layout(layout) => writer.switch(database, layout).await?,
                Part::Reject(reject) => loaded.rejects.keep(database, table, reject).await?,
                Part::Rows(batch) => {
                    rows += batch.pushed();
                    writer.write(database, batch).await?;
                }
            }
            ticker.say(|| text::count(rows, "row"));
        }
        match feeding.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) {
            Ok(memos) => {
                loaded.written = writer.finish(database).await?;
                Ok(Some(memos))
            }
            Err(FeedStop::NeedsFullScan) => Ok(None),
            Err(FeedStop::Failed(error)) => Err(error),
            Err(FeedStop::Abandoned) => unreachable!("every part was taken"),
        }
    }

    /// Stands for the settings that decide which of a file's values reach which column.
    fn recipe(&self) -> String {
        let (key, replaces) = (&self.target.key, self.target.mode == Mode::Replace);
        let settings = serde_json::json!([key, replaces, self.select, self.rename]).to_string();
        blake3::hash(settings.as_bytes()).to_hex()[..16].to_owned()
    }
}

fn describe(field: &Field) -> String {
    let kind = Type::NAMES.iter().find(|(_, kind)| Some(*kind) == field.kind);
    format!("{} {}", field.name, kind.map_or("(no value yet)", |(name, _)| name))
}
