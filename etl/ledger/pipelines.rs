//! What the ledger remembers of a pipeline from run to run.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::throttle::ThrottleState;
use super::{Session, json, parse};
use crate::base::clock::Timestamp;
use crate::base::schedule::Schedule;
use crate::db::Result;
use crate::db::receipts::Receipt;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PipelineState {
    /// Every slot of this schedule up to this instant has run or is recorded as missed.
    /// There is none until a daemon has seen the pipeline.
    pub accounted: Option<(Schedule, Timestamp)>,
    pub paused_at: Option<Timestamp>,
    /// When the user was last told of the pause.
    pub reminded_at: Option<Timestamp>,
    pub last_success: Option<Timestamp>,
    /// A run that a requested stop cut short, and that the daemon resumes when it starts again.
    pub unfinished: Option<i64>,
    /// The long run that is holding up a slot, once the user has been told of it.
    pub blocked_by: Option<i64>,
    pub receipt: Option<KnownReceipt>,
    #[serde(rename = "told")]
    pub throttle: ThrottleState,
    /// The pipeline's former name, for as long as a run under that name may still be going.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renamed_from: Option<String>,
}

impl PipelineState {
    /// Takes over from the pipeline that this one was until it was renamed.
    pub fn succeed(&mut self, former_name: &str, former: &Self) {
        self.accounted = former.accounted.clone();
        self.paused_at = former.paused_at;
        self.last_success = self.last_success.max(former.last_success);
        self.renamed_from = former.renamed_from.clone().or_else(|| Some(former_name.to_owned()));
    }
}

/// The last receipt that the pipeline committed, and where.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownReceipt {
    pub receipt: Receipt,
    pub database: String,
    pub written_at: Timestamp,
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
