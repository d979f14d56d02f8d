//! `etld status`.

use clap::Args;

use super::{Invocation, print, print_json};
use crate::base::message::table;
use crate::base::{clock, text};
use crate::engine::operations::{Result, inspect};
use crate::ledger::Ledger;

#[derive(Args)]
pub struct StatusArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl StatusArgs {
    pub(super) async fn execute(self, invocation: &Invocation) -> Result<()> {
        let project = invocation.project()?;
        let status = inspect::status(&project, &Ledger::new(project.settings.ledger.clone())).await?;
        if self.json {
            print_json(&status);
            return Ok(());
        }
        let now = clock::now();
        let mut rows = vec![["PIPELINE", "SCHEDULE", "LAST RUN", "NEXT RUN"].map(String::from).to_vec()];
        for (entry, pipeline) in status.pipelines.iter().zip(&project.pipelines) {
            rows.push(vec![
                entry.name.clone(),
                entry.schedule.clone(),
                entry.describe_last_run(now),
                entry.describe_next_run(&pipeline.schedule, now),
            ]);
        }
        print(table::layout(&rows, &[]));
        print(match status.daemons {
            0 => "\nThe daemon is not running.".to_owned(),
            1 => "\nThe daemon is running.".to_owned(),
            replicas => format!("\n{replicas} daemons are running."),
        });
        if status.queued_messages > 0 {
            print(format!("Waiting to be sent: {}.", text::count(status.queued_messages, "message")));
        }
        status.problems.iter().for_each(|problem| print(format!("⚠️ {problem}")));
        Ok(())
    }
}
