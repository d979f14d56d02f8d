//! What the ledger remembers of a pipeline from run to run.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::throttle::ThrottleState;
use super::{JsonColumn, Session, json};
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
        let row: Option<(JsonColumn<PipelineState>,)> =
            self.first("SELECT state FROM pipelines WHERE name = $1", &[name.into()]).await?;
        Ok(row.map(|(state,)| state.0).unwrap_or_default())
    }

    pub async fn pipelines(&mut self) -> Result<HashMap<String, PipelineState>> {
        let rows: Vec<(String, JsonColumn<PipelineState>)> = self.all("SELECT name, state FROM pipelines", &[]).await?;
        Ok(rows.into_iter().map(|(name, state)| (name, state.0)).collect())
    }

    pub async fn save_pipeline(&mut self, name: &str, state: &PipelineState) -> Result<()> {
        let sql = "INSERT INTO pipelines VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET state = excluded.state";
        self.execute(sql, &[name.into(), json(state)]).await.map(drop)
    }
}
