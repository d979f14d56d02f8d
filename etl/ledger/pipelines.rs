//! What the ledger remembers of a pipeline from run to run.

use std::collections::{BTreeMap, HashMap};

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::receipts::{self, KnownReceipt};
use super::runs::{Run, Trigger};
use super::throttle::ThrottleState;
use super::{Session, json, parse};
use crate::base::clock::Timestamp;
use crate::base::schedule::Schedule;
use crate::db::Result;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PipelineState {
    /// Every slot of this schedule up to this instant has run or is recorded as missed.
    /// There is none until a daemon has seen the pipeline.
    pub accounted: Option<(Schedule, Timestamp)>,
    pub paused_at: Option<Timestamp>,
    /// When the user was last told of the pause.
    pub reminded_at: Option<Timestamp>,
    /// The slot of the last whole run that ended well, even if a gate stopped it.
    pub last_success: Option<Timestamp>,
    /// The steps that such runs have skipped, each with its own, earlier `last_success`.
    pub held_back: BTreeMap<String, Option<Timestamp>>,
    /// The steps that a run left unfinished, and that have not ended well since.
    pub owed: BTreeMap<String, OwedWork>,
    /// A run that a requested stop cut short, and that the daemon resumes when it starts again.
    pub unfinished: Option<i64>,
    /// The long run that is holding up a slot, once the user has been told of it.
    pub blocked_by: Option<i64>,
    /// What the next run looks for in the database, oldest first. Usually only the receipt that ended the last.
    #[serde(alias = "receipt", deserialize_with = "receipts::one_or_many")]
    pub receipts: Vec<KnownReceipt>,
    #[serde(rename = "told")]
    pub throttle: ThrottleState,
    /// The pipeline's former name, for as long as a run under that name may still be going.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renamed_from: Option<String>,
}

/// The run that left a step unfinished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OwedWork {
    pub run_id: i64,
    pub run_date: NaiveDate,
}

impl PipelineState {
    /// Takes over from the pipeline that this one was until it was renamed.
    pub fn succeed(&mut self, former_name: &str, former: &Self) {
        self.accounted = former.accounted.clone();
        self.paused_at = former.paused_at;
        self.last_success = self.last_success.max(former.last_success);
        self.held_back = former.held_back.clone();
        self.owed = former.owed.clone();
        self.receipts.extend(former.receipts.iter().cloned());
        self.renamed_from = former.renamed_from.clone().or_else(|| Some(former_name.to_owned()));
    }

    /// The step's own `last_success`, which is the pipeline's unless a gate has held it back.
    pub fn last_success_of(&self, step: &str) -> Option<Timestamp> {
        self.held_back.get(step).copied().unwrap_or(self.last_success)
    }

    /// Whether `step` was left unfinished by a run that is later than `run`, whose work `run` does not do.
    pub fn is_owed_for_later_run(&self, step: &str, run: &Run) -> bool {
        self.owed.get(step).is_some_and(|owed| {
            let is_for_earlier_date =
                run.detail.trigger != Trigger::Schedule && run.detail.values.run_date < owed.run_date;
            run.id < owed.run_id || (run.id > owed.run_id && is_for_earlier_date)
        })
    }

    /// After the clock was set back: a success after `now` would hide the rows that are still to come.
    pub fn forget_successes_after(&mut self, now: Timestamp) {
        for success in self.held_back.values_mut().chain([&mut self.last_success]) {
            success.take_if(|slot| *slot > now);
        }
    }
}

impl Session<'_> {
    pub async fn pipeline(&mut self, name: &str) -> Result<PipelineState> {
        let row: Option<(Option<String>,)> =
            self.first("SELECT state FROM pipelines WHERE name = $1", &[name.into()]).await?;
        row.map_or_else(|| Ok(PipelineState::default()), |(state,)| parse_state(name, state.as_deref()))
    }

    /// Each pipeline's state, or what is wrong with it.
    pub async fn pipelines(&mut self) -> Result<HashMap<String, Result<PipelineState>>> {
        let rows: Vec<(String, Option<String>)> = self.all("SELECT name, state FROM pipelines", &[]).await?;
        Ok(rows.into_iter().map(|(name, state)| (name.clone(), parse_state(&name, state.as_deref()))).collect())
    }

    pub async fn save_pipeline(&mut self, name: &str, state: &PipelineState) -> Result<()> {
        let sql = "INSERT INTO pipelines VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET state = excluded.state";
        self.execute(sql, &[name.into(), json(state)]).await.map(drop)
    }
}

/// A damaged state is not reset unasked: that would end a pause, and load everything since 1970 again.
fn parse_state(name: &str, text: Option<&str>) -> Result<PipelineState> {
    parse(
        text,
        format_args!("the state of {name}, with its last_success and any pause,"),
        format_args!("DELETE FROM pipelines WHERE name = '{name}'"),
    )
}
