//! Plans the inputs that are due, and writes their rows, inside the load's transaction.
//!
//! The first plan comes from a sample, which is nearly always enough. When a record does not fit it, the
//! load is rolled back and planned again from every record. So a value late in a file counts as much as
//! an early one, at the price of reading that file up to three times.

use std::sync::Arc;

use super::feed::{Fed, Feed, FeedPart, FeedStop};
use super::memory::{Memory, reset_command};
use super::outcome::Loaded;
use super::pending::Pending;
use super::plan::{Plan, Planner};
use super::settings::{Load, LoadRun};
use super::survey::Survey;
use crate::base::{progress, text};
use crate::data::cell::Type;
use crate::data::names::pair;
use crate::data::quote_name;
use crate::db::{Column, Database, Mode, Table, Writer};
use crate::formats::error::{Result, refuse};

pub const SAMPLE_RECORDS: u64 = 2_000;

const PREVIEWED_ROWS: usize = 5;

pub enum Transferred {
    /// No input had a new record.
    Nothing,
    /// With the number of records read, old ones included.
    Rows(u64),
    /// The plan proved wrong, and what it wrote must be rolled back.
    NeedsFullScan,
}

pub struct Transfer<'a> {
    pub load: &'a Load,
    pub run: &'a LoadRun<'a>,
    pub table: &'a Table,
    /// How many records of each input to plan from.
    pub sample: u64,
    pub will_commit: bool,
}

impl Transfer<'_> {
    pub async fn run(
        &self,
        database: &mut Database,
        inputs: &[Pending],
        memory: &mut Memory,
        loaded: &mut Loaded,
    ) -> Result<Transferred> {
        let survey = |pending| Survey::of(pending, &self.load.options, self.sample);
        let surveys = inputs.iter().map(survey).collect::<Result<Vec<_>>>()?;
        if surveys.iter().all(|survey| survey.is_empty) {
            return Ok(Transferred::Nothing);
        }
        let plan = match self.plan(database, &surveys, memory).await {
            Ok(plan) if plan.rests_on_shares && !plan.is_final => return Ok(Transferred::NeedsFullScan),
            // A column that a setting names may first appear after the sample.
            Err(_) if surveys.iter().any(|survey| !survey.is_complete) => return Ok(Transferred::NeedsFullScan),
            plan => Arc::new(plan?),
        };
        let Some(mut fed) = self.write(database, &plan, inputs, memory, loaded).await? else {
            return Ok(Transferred::NeedsFullScan);
        };
        if loaded.written.rows() == 0 && (self.load.target.mode == Mode::Replace || !self.table.exists()) {
            refuse!("every row is bad, starting with {}", loaded.rejects.first);
        }
        loaded.rejects.prune(database, &self.table.name.to_string()).await?;
        loaded.tell_of_reading(&plan, &mut fed);
        loaded.tell_of_types(&plan, self.table, database.dialect());
        loaded.tell_of_stated_counts(&fed);
        if self.load.target.mode == Mode::Replace && !self.table.is_empty && !self.load.allows_empty {
            loaded.tell_of_empty_inputs(&surveys);
        }
        loaded.track_columns(&mut memory.own, &plan, &surveys, self.table, memory.reread.is_some());
        if fed.nans > 0 && !database.dialect().has_nan() {
            loaded.notes.push(format!("{} stored as NULL, as SQLite has no NaN", text::count(fed.nans, "NaN value")));
        }
        Ok(Transferred::Rows(fed.records))
    }

    async fn plan(&self, database: &mut Database, surveys: &[Survey], memory: &Memory) -> Result<Plan> {
        let mut commands: Vec<_> =
            memory.table.loads.iter().filter(|other| other.owner.is_command() && self.run.owner.is_command()).collect();
        commands.sort_by_key(|other| other.loaded_at);
        let other_spellings: Vec<_> = commands.iter().map(|other| &other.spellings).collect();
        let headers = commands.into_iter().chain([&memory.own]).flat_map(|state| state.columns.clone()).collect();
        let (load, table, dialect) = (self.load, self.table, database.dialect());
        let planner = Planner {
            load,
            table,
            dialect,
            delivered: &memory.own.columns,
            headers: &headers,
            long_integers: &[],
            spellings: &memory.own.spellings,
            other_spellings: &other_spellings,
            reset_command: &reset_command(&self.run.owner, load),
        };
        let plan = planner.plan(surveys)?;
        let mut long_integers = Vec::new();
        for field in plan.fields.iter().filter(|field| field.widens && field.kind == Some(Type::Float)) {
            let (column, limit) = (quote_name(&field.name), 1u64 << f64::MANTISSA_DIGITS);
            let sql =
                format!("SELECT 1 FROM {} WHERE {column} NOT BETWEEN -{limit} AND {limit} LIMIT 1", table.name.sql());
            let holds_integers = table.column(&field.name).is_some_and(|column| column.kind == Some(Type::Integer));
            if holds_integers && load.target.mode != Mode::Replace && !database.query(&sql, &[]).await?.is_empty() {
                long_integers.push(field.name.clone());
            }
        }
        if long_integers.is_empty() {
            Ok(plan)
        } else {
            Planner { long_integers: &long_integers, ..planner }.plan(surveys)
        }
    }

    /// Runs the feed and the writer side by side. `None` if the plan proved wrong.
    async fn write(
        &self,
        database: &mut Database,
        plan: &Arc<Plan>,
        inputs: &[Pending],
        memory: &Memory,
        loaded: &mut Loaded,
    ) -> Result<Option<Fed>> {
        let mut defaults = Vec::new();
        for field in &plan.fields {
            let query = self.table.column(&field.name).and_then(Column::query_for_default);
            defaults.push(match query.filter(|_| !plan.target.key.contains(&field.name)) {
                Some(query) => database.scalar(&query, &[]).await?.as_text().map(str::to_owned),
                None => None,
            });
        }
        let mut writer = Writer::begin(database, self.table, &plan.target, &plan.fields).await?;
        let (parts, mut incoming) = tokio::sync::mpsc::channel(1);
        let is_untold =
            |&field: &usize| memory.own.columns.get(&plan.fields[field].name).is_some_and(|column| !column.is_missed);
        let key_headers: Vec<&str> = self.load.target.key.iter().map(|key| self.load.header_of(key)).collect();
        // Rows with one key cannot differ in a column of that key.
        let has_versions =
            self.load.cursor.as_ref().is_some_and(|cursor| pair(&[&cursor.column], &key_headers) == [None]);
        let feed = Feed {
            plan: plan.clone(),
            options: self.load.options.clone(),
            max_rejects: self.load.max_rejects,
            is_versioned: has_versions && self.load.target.mode == Mode::Upsert,
            watched: plan.uncarried.iter().copied().filter(is_untold).collect(),
            defaults,
            previewed_rows: if self.will_commit { 0 } else { PREVIEWED_ROWS },
            folder: self.run.scratch_dir.into(),
            parts,
        };
        let inputs = inputs.to_vec();
        let feeding = tokio::task::spawn_blocking(move || feed.run(&inputs));
        let (table, mut rows, mut ticker) = (self.table.name.to_string(), 0, progress::Ticker::start());
        while let Some(part) = incoming.recv().await {
            match part {
                FeedPart::Layout(layout) => writer.switch(database, layout).await?,
                FeedPart::Reject(reject) => loaded.rejects.keep(database, &table, reject).await?,
                FeedPart::Rows(batch) => {
                    rows += batch.pushed();
                    writer.write(database, batch).await?;
                }
            }
            ticker.say(|| text::count(rows, "row"));
        }
        let fed = match feeding.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) {
            Ok(fed) => fed,
            Err(FeedStop::NeedsFullScan) => return Ok(None),
            Err(FeedStop::Failed(error)) => return Err(error),
            Err(FeedStop::Abandoned) => unreachable!("every part was taken"),
        };
        loaded.written = writer.finish(database).await?;
        if self.will_commit {
            writer.advance_sequences(database, &plan.fields).await?;
        }
        Ok(Some(fed))
    }
}
