//! `etld reset`.

use clap::Args;

use super::{Invocation, print};
use crate::engine::operations::{Result, data};
use crate::load::Reset;

#[derive(Args)]
pub struct ResetArgs {
    /// [default: the only one]
    pipeline: Option<String>,
    /// The `load` step [default: the only one]
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
    /// In place of a step: what `etld load` remembers of this table
    #[arg(long, conflicts_with_all = ["pipeline", "step"])]
    table: Option<String>,
    /// With --table: sqlite:PATH or postgres://… [default: the config's, else data/etl.db]
    #[arg(long, value_name = "URL", requires = "table")]
    database: Option<String>,
    /// Forget nothing: go on from where the step was before its name, source or settings changed
    #[arg(long)]
    keep: bool,
    /// Forget even if an append will then add its rows a second time
    #[arg(long, conflicts_with = "keep")]
    force: bool,
}

impl ResetArgs {
    pub(super) async fn execute(self, invocation: &Invocation) -> Result<()> {
        let how = match (self.keep, self.force) {
            (true, _) => Reset::Keep,
            (_, true) => Reset::ForgetEvenIfRowsDouble,
            _ => Reset::Forget,
        };
        print(match &self.table {
            Some(table) => data::reset_table(&invocation.database(self.database.as_deref())?, table, how).await?,
            None => {
                data::reset_step(&invocation.project()?, self.pipeline.as_deref(), self.step.as_deref(), how).await?
            }
        });
        Ok(())
    }
}
