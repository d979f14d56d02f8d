//! `etld history`.

use clap::Args;

use super::{Invocation, print, print_json};
use crate::message::table;
use crate::ops::Result;
use crate::ops::inspect::{self, RunView};
use crate::summary::{self, notices};
use crate::{clock, redact, words};

#[derive(Args)]
pub struct History {
    /// [default: every pipeline]
    pipeline: Option<String>,
    /// How many runs
    #[arg(long, default_value_t = 20)]
    limit: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl History {
    pub(super) async fn execute(self, invocation: &Invocation) -> Result<()> {
        let runs = inspect::history(&invocation.ledger()?, self.pipeline.as_deref(), self.limit).await?;
        if runs.is_empty() && self.pipeline.is_some() {
            invocation.project()?.choose(self.pipeline.as_deref())?;
        }
        if self.json {
            print_json(&runs.iter().map(RunView::from).collect::<Vec<_>>());
            return Ok(());
        }
        let mut rows = vec![["RUN", "PIPELINE", "DATE", "STARTED", "TOOK", "STATUS", ""].map(String::from).to_vec()];
        for run in &runs {
            let took =
                run.ended_at.filter(|_| run.detail.missed.is_none()).map(|_| words::duration(run.detail.elapsed));
            rows.push(vec![
                run.id.to_string(),
                run.pipeline.clone(),
                run.detail.values.run_date.to_string(),
                clock::readable(run.started_at),
                took.unwrap_or_default(),
                format!("{} {}", summary::mark(run.status), run.status.name()),
                redact::excerpt(&notices::cause(run), 160),
            ]);
        }
        print(if runs.is_empty() {
            "Nothing has run yet.".to_owned()
        } else {
            table::layout(&rows, &[true, false, false, false, true])
        });
        Ok(())
    }
}
