//! What the ledger remembers of a pipeline from run to run.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{Json, Session, json};
use crate::clock::Instant;
use crate::db::Result;
use crate::db::receipts::Receipt;
use crate::message::Memory;
use crate::schedule::Schedule;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PipelineState {
    /// Every slot of this schedule up to this instant has run or is recorded as missed.
    /// There is none until a daemon has seen the pipeline.
    pub accounted: Option<(Schedule, Instant)>,
    pub paused_at: Option<Instant>,
    /// When the user was last told of the pause.
    pub reminded_at: Option<Instant>,
    pub last_success: Option<Instant>,
    /// A run that a requested stop cut short, and that may go on at the next start.
    pub unfinished: Option<i64>,
    /// The run that the user knows to be in the way of a slot.
    pub blocked_by: Option<i64>,
    pub receipt: Option<KnownReceipt>,
    pub told: Memory,
}

/// The last receipt that the pipeline committed, and where.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownReceipt {
    pub receipt: Receipt,
    pub database: String,
    pub written_at: Instant,
}

impl Session<'_> {
    pub async fn pipeline(&mut self, name: &str) -> Result<PipelineState> {
        let row: Option<(Json<PipelineState>,)> =
            self.first("SELECT state FROM pipelines WHERE name = $1", &[name.into()]).await?;
        Ok(row.map(|(state,)| state.0).unwrap_or_default())
    }

    pub async fn pipelines(&mut self) -> Result<HashMap<String, PipelineState>> {
        let rows: Vec<(String, Json<PipelineState>)> = self.all("SELECT name, state FROM pipelines", &[]).await?;
        Ok(rows.into_iter().map(|(name, state)| (name, state.0)).collect())
    }

    pub async fn save_pipeline(&mut self, name: &str, state: &PipelineState) -> Result<()> {
        let sql = "INSERT INTO pipelines VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET state = excluded.state";
        self.execute(sql, &[name.into(), json(state)]).await.map(drop)
    }
}
