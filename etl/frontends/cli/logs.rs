//! `etld logs`.

use clap::Args;

use super::{Invocation, print, print_json};
use crate::engine::operations::{Result, inspect};
use crate::ledger::StepStatus;
use crate::notify::summary;

#[derive(Args)]
pub struct LogsArgs {
    /// The run's id [default: the latest]
    run: Option<i64>,
    /// Show this step only
    #[arg(long)]
    step: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl LogsArgs {
    pub(super) async fn execute(self, invocation: &Invocation) -> Result<()> {
        let ledger = invocation.ledger()?;
        let run = inspect::find_run(&ledger, self.run).await?;
        let logs = inspect::logs(&ledger, &run, self.step.as_deref()).await?;
        if self.json {
            print_json(&logs);
            return Ok(());
        }
        if self.step.is_none() {
            print(summary::of(&run).to_text());
        }
        for log in logs.iter().filter(|log| log.status != StepStatus::Skipped) {
            let output = log.output.as_deref().unwrap_or("(its output is no longer kept)").trim_end();
            match &self.step {
                None if output.is_empty() => {}
                None => print(format!("\n── {} ──\n{output}", log.name)),
                Some(_) => {
                    let message = log.message.as_ref().map(|message| format!("\n{message}")).unwrap_or_default();
                    print(format!("{output}{message}").trim_start_matches('\n'));
                }
            }
        }
        Ok(())
    }
}
