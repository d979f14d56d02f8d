//! `etld sync`: the `sync` step with no config file, run in this process.

use clap::Args;
use serde_json::json;

use super::standalone::{self, StepAccount};
use super::{Invocation, print_json};
use crate::config::ConfigTable;
use crate::engine::operations::Result;
use crate::load::Commit;
use crate::steps::sync::SyncStep;

#[derive(Args)]
pub struct SyncArgs {
    /// The database to mirror: postgres://…, mysql://… or sqlite:PATH
    source: String,
    /// Names or patterns [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    tables: Vec<String>,
    /// The target: sqlite:PATH or postgres://… [default: the config's, else data/etl.db]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// Any other key of a sync step, such as exclude=sessions, deletes=keep or max_deletes=100%
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl SyncArgs {
    pub(super) async fn execute(self, invocation: &Invocation) -> Result<()> {
        let from = if self.source.contains([':', '{']) { self.source } else { format!("sqlite:{}", self.source) };
        let mut keys = ConfigTable::from_iter([("from".into(), from.into())]);
        if !self.tables.is_empty() {
            keys.insert("tables".into(), self.tables.into());
        }
        let step = standalone::read_step(keys, &self.set, SyncStep::read)?;
        let database = invocation.database(self.database.as_deref())?;
        let sync = async |context: &_| step.sync(context, Commit::Plain).await;
        let (synced, mut account) = StepAccount::of(database.clone(), "{msg}", sync).await;
        let synced = synced.map_err(standalone::nothing_written)?;
        if self.json {
            let total = synced.total();
            print_json(&json!({
                "status": "ok", "rows": total.rows, "new": total.new, "changed": total.changed, "deleted": total.deleted,
                "tables": synced.tables, "notes": synced.notes, "warnings": synced.warnings,
            }));
        } else {
            // A summary has room for only so many lines, and a terminal for all.
            (account.report.notes, account.report.warnings) = (synced.all_notes().collect(), synced.warnings);
            account.print("synced", &database);
        }
        Ok(())
    }
}
