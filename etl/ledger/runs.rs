//! Runs and their steps.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::receipts::KnownReceipt;
use super::{JsonColumn, Session, json, parse, stamp};
use crate::base::clock::Timestamp;
use crate::config::DaemonSettings;
use crate::data::Value;
use crate::db::Result;
use crate::db::receipts::Receipt;
use crate::step::pipeline::StoredPipeline;
use crate::step::{RunValues, StepReport};

#[derive(Clone, Debug)]
pub struct Run {
    pub id: i64,
    pub pipeline: String,
    pub status: RunStatus,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub detail: RunDetail,
    pub steps: Vec<StepRecord>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunDetail {
    /// Random, so that receipts from another ledger's runs cannot match.
    pub uid: String,
    pub trigger: Trigger,
    pub values: RunValues,
    /// The steps whose `last_success` is not the one in `values`, because a gate has skipped them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub held_back: BTreeMap<String, Option<Timestamp>>,
    /// Whether its `last_success` was the pipeline's. That of a run for an earlier date is not.
    #[serde(default)]
    pub follows_last_success: bool,
    /// The one step that was asked for.
    #[serde(default)]
    pub only: Option<String>,
    #[serde(default)]
    pub missed: Option<Missed>,
    /// Time spent running, over every resumption.
    #[serde(default)]
    pub elapsed: Duration,
    /// Those about the run as a whole. Each step's report has its own.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// The database no longer held what an earlier run committed. One of the warnings gives the details.
    #[serde(default)]
    pub lost_data: bool,
    /// The run's row could not be read. Its trigger and values are stand-ins, so no step may run with them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub damage: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    Schedule,
    FirstStart,
    Manual,
    Backfill,
}

/// A range of slots that did not run, from the run's own slot on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Missed {
    pub last: Timestamp,
    /// `None` when there are too many to count.
    pub count: Option<u64>,
    pub reason: MissReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MissReason {
    Down,
    Overlap,
    Paused,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    Running,
    Ok,
    NoData,
    Failed,
    Interrupted,
    Cancelled,
    Missed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepStatus {
    #[default]
    Pending,
    Running,
    /// An attempt has failed, and the delay before the next is not over.
    Waiting,
    Ok,
    NoData,
    Failed,
    Skipped,
    Interrupted,
    Cancelled,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StepRecord {
    pub name: String,
    pub status: StepStatus,
    pub attempts: u32,
    /// Attempts made before the user resumed the run, which no longer count against `retries`.
    #[serde(rename = "forgiven")]
    pub attempts_before_resume: u32,
    pub elapsed: Duration,
    pub message: Option<String>,
    pub report: StepReport,
    /// Whether its own message has been queued, so that resuming the run does not send it again.
    pub is_announced: bool,
    /// That of its last commit to the database, if it has made one since the run began or was resumed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<KnownReceipt>,
}

impl RunStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Ok => "ok",
            Self::NoData => "no_data",
            Self::Failed => "failed",
            Self::Interrupted => "interrupted",
            Self::Cancelled => "cancelled",
            Self::Missed => "missed",
        }
    }

    pub fn is_good(self) -> bool {
        matches!(self, Self::Ok | Self::NoData)
    }

    pub fn is_resumable(self) -> bool {
        matches!(self, Self::Failed | Self::Interrupted | Self::Cancelled)
    }
}

impl Run {
    /// A run that the ledger does not hold yet.
    pub fn new(pipeline: &str, trigger: Trigger, values: RunValues, now: Timestamp) -> Self {
        let uid = uuid::Uuid::new_v4().to_string();
        let detail = RunDetail {
            uid,
            trigger,
            values,
            held_back: BTreeMap::new(),
            follows_last_success: false,
            only: None,
            missed: None,
            elapsed: Duration::ZERO,
            warnings: Vec::new(),
            lost_data: false,
            damage: None,
        };
        Self {
            id: 0,
            pipeline: pipeline.to_owned(),
            status: RunStatus::Running,
            started_at: now,
            ended_at: None,
            detail,
            steps: Vec::new(),
        }
    }

    /// The slot that this run stands for; a run that was asked for has none.
    pub fn slot(&self) -> Option<Timestamp> {
        (self.detail.trigger == Trigger::Schedule).then_some(self.detail.values.slot)
    }

    /// Whether it ended well, and was of the whole pipeline and not of one step.
    pub fn is_full_success(&self) -> bool {
        self.status.is_good() && self.detail.only.is_none() && self.detail.damage.is_none()
    }

    /// The run values that the step called `name` is given.
    pub fn values_for(&self, name: &str) -> RunValues {
        let RunDetail { values, held_back, .. } = &self.detail;
        RunValues { last_success: held_back.get(name).copied().unwrap_or(values.last_success), ..values.clone() }
    }

    pub fn warnings(&self) -> impl Iterator<Item = &String> {
        self.detail.warnings.iter().chain(self.steps.iter().flat_map(|step| &step.report.warnings))
    }

    pub fn receipt(&self, part: &str) -> Receipt {
        Receipt {
            pipeline: self.pipeline.clone(),
            run_id: self.id,
            run: self.detail.uid.clone(),
            part: part.to_owned(),
        }
    }
}

impl Session<'_> {
    /// Gives `run` its id. Returns false, and stores nothing, if its slot is already claimed.
    pub async fn insert_run(&mut self, run: &mut Run, definition: Option<&StoredPipeline>) -> Result<bool> {
        let claim = if run.status == RunStatus::Missed { None } else { run.slot() };
        let sql = "INSERT INTO runs (pipeline, claim, status, started_at, ended_at, detail, definition) \
                   VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING RETURNING id";
        let row = [
            (&run.pipeline).into(),
            claim.map(stamp).into(),
            run.status.name().into(),
            stamp(run.started_at).into(),
            run.ended_at.map(stamp).into(),
            json(&run.detail),
            definition.map_or(Value::Null, json),
        ];
        let Some((id,)) = self.first(sql, &row).await? else { return Ok(false) };
        run.id = id;
        Ok(true)
    }

    /// Stores everything about `run` but its steps.
    pub async fn update_run(&mut self, run: &Run) -> Result<()> {
        let row = [run.id.into(), run.status.name().into(), run.ended_at.map(stamp).into(), json(&run.detail)];
        self.execute("UPDATE runs SET status = $2, ended_at = $3, detail = $4 WHERE id = $1", &row).await.map(drop)
    }

    /// Stores an ended run as running again, under `definition`, with only the steps that it lists.
    pub async fn reopen_run(&mut self, run: &Run, definition: &StoredPipeline) -> Result<()> {
        self.update_run(run).await?;
        self.execute("UPDATE runs SET definition = $2 WHERE id = $1", &[run.id.into(), json(definition)]).await?;
        self.execute("DELETE FROM requests WHERE run_id = $1", &[run.id.into()]).await?;
        let names: HashSet<&String> = run.steps.iter().map(|step| &step.name).collect();
        for old in self.steps(run.id).await?.iter().filter(|old| !names.contains(&old.name)) {
            self.execute("DELETE FROM steps WHERE run_id = $1 AND name = $2", &[run.id.into(), (&old.name).into()])
                .await?;
        }
        for position in 0..run.steps.len() {
            self.save_step(run, position, None).await?;
        }
        Ok(())
    }

    /// Stores the step at `position`. With no `output`, the stored output is kept.
    pub async fn save_step(&mut self, run: &Run, position: usize, output: Option<String>) -> Result<()> {
        let step = &run.steps[position];
        let sql = "INSERT INTO steps VALUES ($1, $2, $3, $4, $5) ON CONFLICT (run_id, name) DO UPDATE \
                   SET position = excluded.position, record = excluded.record, output = coalesce(excluded.output, steps.output)";
        self.execute(sql, &[run.id.into(), (position as i64).into(), (&step.name).into(), json(step), output.into()])
            .await
            .map(drop)
    }

    pub async fn run(&mut self, id: i64) -> Result<Option<Run>> {
        Ok(self.runs_with_steps("WHERE id = $1", &[id.into()]).await?.pop())
    }

    /// Newest first.
    pub async fn history(&mut self, pipeline: Option<&str>, limit: u32) -> Result<Vec<Run>> {
        match pipeline {
            Some(name) => {
                self.runs_with_steps("WHERE pipeline = $1 ORDER BY id DESC LIMIT $2", &[name.into(), limit.into()])
                    .await
            }
            None => self.runs_with_steps("ORDER BY id DESC LIMIT $1", &[limit.into()]).await,
        }
    }

    /// The newest run of any pipeline, not counting records of missed slots.
    pub async fn last_run(&mut self) -> Result<Option<Run>> {
        Ok(self.runs_with_steps("WHERE status <> 'missed' ORDER BY id DESC LIMIT 1", &[]).await?.pop())
    }

    pub async fn last_ended_run(&mut self, pipeline: &str) -> Result<Option<Run>> {
        let clause = "WHERE pipeline = $1 AND status NOT IN ('missed', 'running') ORDER BY id DESC LIMIT 1";
        Ok(self.runs_with_steps(clause, &[pipeline.into()]).await?.pop())
    }

    /// The pipeline's newest entry, without its steps.
    pub async fn newest_run(&mut self, pipeline: &str) -> Result<Option<Run>> {
        Ok(self.runs("WHERE pipeline = $1 ORDER BY id DESC LIMIT 1", &[pipeline.into()]).await?.pop())
    }

    /// Each pipeline's newest entry, without its steps.
    pub async fn newest_runs(&mut self) -> Result<Vec<Run>> {
        self.runs("WHERE id IN (SELECT (SELECT max(id) FROM runs WHERE pipeline = name) FROM pipelines)", &[]).await
    }

    /// The runs that have not ended, without their steps. Those with a free lease were abandoned.
    pub async fn running(&mut self) -> Result<Vec<Run>> {
        self.runs("WHERE status = 'running' ORDER BY id", &[]).await
    }

    pub async fn definition(&mut self, id: i64) -> Result<Option<StoredPipeline>> {
        let sql = "SELECT definition FROM runs WHERE id = $1 AND definition IS NOT NULL";
        let Some((text,)) = self.first::<(Option<String>,)>(sql, &[id.into()]).await? else { return Ok(None) };
        parse(
            text.as_deref(),
            format_args!("the definition of run {id}"),
            format_args!("DELETE FROM runs WHERE id = {id}"),
        )
    }

    /// Each step's name and stored output.
    pub async fn outputs(&mut self, id: i64) -> Result<Vec<(String, Option<String>)>> {
        self.all("SELECT name, output FROM steps WHERE run_id = $1 ORDER BY position", &[id.into()]).await
    }

    pub async fn request_cancel(&mut self, id: i64) -> Result<()> {
        self.execute("INSERT INTO requests VALUES ($1, 'cancel') ON CONFLICT DO NOTHING", &[id.into()]).await.map(drop)
    }

    pub async fn cancel_requested(&mut self, id: i64) -> Result<bool> {
        let sql = "SELECT run_id FROM requests WHERE run_id = $1 AND action = 'cancel'";
        Ok(self.first::<(i64,)>(sql, &[id.into()]).await?.is_some())
    }

    /// Deletes the runs past `keep_runs`, and the output and definition of successful runs past `keep_output`.
    /// Both go by count and not by age, so that a wrong clock cannot erase the history.
    pub async fn prune(&mut self, pipeline: &str, settings: &DaemonSettings) -> Result<()> {
        let old =
            "pipeline = $1 AND id <= (SELECT id FROM runs WHERE pipeline = $1 ORDER BY id DESC LIMIT 1 OFFSET $2)";
        let sql = format!("DELETE FROM runs WHERE {old} AND status <> 'running' RETURNING detail");
        let deleted: Vec<(String,)> = self.all(&sql, &[pipeline.into(), settings.keep_runs.into()]).await?;
        // A row that is damaged must still be able to leave.
        let details = deleted.iter().filter_map(|(detail,)| serde_json::from_str::<RunDetail>(detail).ok());
        self.add_expired_runs(pipeline, details.map(|detail| detail.uid).collect()).await?;
        let sql = format!(
            "UPDATE runs SET definition = NULL WHERE {old} AND definition IS NOT NULL AND status IN ('ok', 'no_data') RETURNING id"
        );
        for (id,) in self.all::<(i64,)>(&sql, &[pipeline.into(), settings.keep_output.into()]).await? {
            self.execute("UPDATE steps SET output = NULL WHERE run_id = $1", &[id.into()]).await?;
        }
        Ok(())
    }

    /// After the clock was set back: lets slots after `now` run again. Their earlier runs stay in the history.
    pub async fn release_claims_after(&mut self, now: Timestamp) -> Result<()> {
        self.execute("UPDATE runs SET claim = NULL WHERE claim > $1", &[stamp(now).into()]).await.map(drop)
    }

    /// After the clock was set back: slots after `now` no longer count as missed, as they are still to come.
    pub async fn erase_misses_after(&mut self, now: Timestamp) -> Result<()> {
        for mut run in self.runs("WHERE status = 'missed' AND ended_at > $1", &[stamp(now).into()]).await? {
            if run.detail.values.slot > now {
                self.execute("DELETE FROM runs WHERE id = $1", &[run.id.into()]).await?;
            } else if let Some(missed) = &mut run.detail.missed
                && missed.last > now
            {
                let state = self.pipeline(&run.pipeline).await;
                if let Some((schedule, _)) = self.unless_damaged(state)?.unwrap_or_default().accounted {
                    missed.last = schedule.at_or_before(now).unwrap_or(now);
                    missed.count = schedule.count(run.detail.values.slot, missed.last);
                }
                self.update_run(&run).await?;
            }
        }
        Ok(())
    }

    async fn runs(&mut self, clause: &str, parameters: &[Value]) -> Result<Vec<Run>> {
        let sql = format!("SELECT id, pipeline, status, started_at, ended_at, detail FROM runs {clause}");
        Ok(self.all::<RunRow>(&sql, parameters).await?.into_iter().map(RunRow::into_run).collect())
    }

    async fn runs_with_steps(&mut self, clause: &str, parameters: &[Value]) -> Result<Vec<Run>> {
        let mut runs = self.runs(clause, parameters).await?;
        for run in &mut runs {
            run.steps = self.steps(run.id).await?;
        }
        Ok(runs)
    }

    async fn steps(&mut self, id: i64) -> Result<Vec<StepRecord>> {
        let rows: Vec<(String, serde_json::Value)> =
            self.all("SELECT name, record FROM steps WHERE run_id = $1 ORDER BY position", &[id.into()]).await?;
        let read = |(name, record)| match JsonColumn::deserialize(record) {
            Ok(JsonColumn(record)) => record,
            // Whether it did its work is unknown, so it is neither taken as done nor run again unasked.
            Err(error) => StepRecord {
                name,
                status: StepStatus::Failed,
                message: Some(format!("its record is damaged in the ledger: {error}")),
                ..StepRecord::default()
            },
        };
        Ok(rows.into_iter().map(read).collect())
    }
}

/// A row of `runs`, with the columns that could be damaged still unread.
#[derive(Deserialize)]
struct RunRow {
    id: i64,
    pipeline: String,
    status: serde_json::Value,
    started_at: serde_json::Value,
    ended_at: serde_json::Value,
    detail: serde_json::Value,
}

impl RunRow {
    /// A damaged row gives a run that says so, and keeps what can be read.
    fn into_run(self) -> Run {
        let status = RunStatus::deserialize(self.status);
        let started_at = Timestamp::deserialize(self.started_at);
        let ended_at = Option::<Timestamp>::deserialize(self.ended_at);
        let detail = JsonColumn::<RunDetail>::deserialize(self.detail);
        let errors = [status.as_ref().err(), started_at.as_ref().err(), ended_at.as_ref().err(), detail.as_ref().err()];
        let damage = errors.into_iter().flatten().next();
        let damage = damage.map(|error| format!("the record of run {} is damaged in the ledger: {error}", self.id));

        let started_at = started_at.unwrap_or_default();
        let mut detail = detail.map(|detail| detail.0).unwrap_or_else(|_| {
            let slot = started_at;
            let values = RunValues { run_date: slot.date_naive(), slot, previous_slot: slot, last_success: None };
            Run::new(&self.pipeline, Trigger::Manual, values, started_at).detail
        });
        detail.warnings.extend(damage.iter().map(|damage| format!("⚠️ {damage}")));
        detail.damage = damage.or(detail.damage);
        Run {
            id: self.id,
            pipeline: self.pipeline,
            status: status.unwrap_or(RunStatus::Failed),
            started_at,
            ended_at: ended_at.unwrap_or_default(),
            detail,
            steps: Vec::new(),
        }
    }
}
