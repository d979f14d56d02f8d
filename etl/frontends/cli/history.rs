//! `etld history`.

use clap::Args;

use super::{Invocation, print, print_json};
use crate::base::message::table::{self, Align};
use crate::base::{clock, redact, text};
use crate::engine::operations::Result;
use crate::engine::operations::inspect::{self, RunView};
use crate::notify::{notices, summary};

#[derive(Args)]
pub struct HistoryArgs {
    /// [default: every pipeline]
    pipeline: Option<String>,
    /// How many runs
    #[arg(long, default_value_t = 20)]
    limit: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl HistoryArgs {
    pub(super) async fn execute(self, invocation: &Invocation) -> Result<()> {
        let runs = inspect::history(&invocation.ledger()?, self.pipeline.as_deref(), self.limit).await?;
        if runs.is_empty() && self.pipeline.is_some() {
            // This fails, with a suggestion, if the name is misspelt.
            invocation.project()?.choose(self.pipeline.as_deref())?;
        }
        if self.json {
            print_json(&runs.iter().map(RunView::from).collect::<Vec<_>>());
            return Ok(());
        }
        let mut rows = vec![["RUN", "PIPELINE", "DATE", "STARTED", "TOOK", "STATUS", ""].map(String::from).to_vec()];
        for run in &runs {
            let has_run = run.ended_at.is_some() && run.detail.missed.is_none();
            rows.push(vec![
                run.id.to_string(),
                run.pipeline.clone(),
                run.detail.values.run_date.to_string(),
                clock::readable(run.started_at),
                if has_run { text::duration(run.detail.elapsed) } else { String::new() },
                format!("{} {}", summary::mark(run), run.status.name()),
                redact::excerpt(&notices::cause(run), 160),
            ]);
        }
        print(if runs.is_empty() {
            "Nothing has run yet.".to_owned()
        } else {
            table::layout(&rows, &[Align::Right, Align::Left, Align::Left, Align::Left, Align::Right])
        });
        Ok(())
    }
}
