//! `etld cancel`, `etld pause` and `etld unpause`.

use std::time::Duration;

use clap::Args;

use super::{Invocation, print};
use crate::engine::operations::{Result, control, inspect};
use crate::ledger::{Ledger, Resource, RunStatus, Session};

/// How long `cancel` waits for the run to end.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub struct PipelineArgs {
    /// May be left out when there is only one
    pipeline: Option<String>,
}

impl PipelineArgs {
    pub(super) async fn cancel(self, invocation: &Invocation) -> Result<()> {
        let ledger = invocation.ledger()?;
        let open_runs = ledger.read().await?.running().await?;
        let matching: Vec<_> =
            open_runs.iter().filter(|run| self.pipeline.as_ref().is_none_or(|name| *name == run.pipeline)).collect();
        // If just one run fits, the config is not read: it may be broken, or no longer have that pipeline.
        let name = &match matching[..] {
            [only] => only.pipeline.clone(),
            _ => invocation.project()?.choose(self.pipeline.as_deref())?.name.clone(),
        };
        let mut session = ledger.write().await?;
        let running = control::cancel(&mut session, name).await?;
        session.commit().await?;
        let Some(mut run) = running else {
            print(format!("{name} is not running"));
            return Ok(());
        };
        let deadline = tokio::time::Instant::now() + CANCEL_TIMEOUT;
        while ledger.is_held(Resource::Pipeline(name)).await?
            && run.status == RunStatus::Running
            && tokio::time::Instant::now() < deadline
        {
            tokio::time::sleep(Duration::from_millis(50)).await;
            run = inspect::find_run(&ledger, Some(run.id)).await?;
        }
        print(match inspect::find_run(&ledger, Some(run.id)).await?.status {
            RunStatus::Running => format!("run {} of {name} is asked to stop, and has not ended yet", run.id),
            RunStatus::Cancelled => format!("run {0} of {name} is cancelled; to go on: etld resume {0}", run.id),
            other => format!("run {} of {name} ended as {}", run.id, other.name()),
        });
        Ok(())
    }

    /// Applies `change`, which is `control::pause` or `control::unpause`, and prints what it says.
    pub(super) async fn apply(
        self,
        invocation: &Invocation,
        change: impl AsyncFnOnce(&mut Session, &str) -> Result<String>,
    ) -> Result<()> {
        let project = invocation.project()?;
        let name = &project.choose(self.pipeline.as_deref())?.name;
        let ledger = Ledger::new(project.settings.ledger.clone());
        let mut session = ledger.write().await?;
        let answer = change(&mut session, name).await?;
        session.commit().await?;
        print(answer);
        Ok(())
    }
}
