//! `etld export`: the `export` step with no config file, run in this process.

use clap::Args;
use serde_json::json;

use super::standalone::{self, StepAccount};
use super::{Invocation, print_json};
use crate::config::ConfigTable;
use crate::engine::operations::Result;
use crate::steps::export::{ExportStep, Exported};

#[derive(Args)]
pub struct ExportArgs {
    /// A table's name, or a query in quotes
    #[arg(value_name = "TABLE_OR_QUERY")]
    subject: String,
    /// The file: .csv, .ndjson (each also with .gz), .parquet or .xlsx
    #[arg(long, value_name = "FILE")]
    to: String,
    /// sqlite:PATH or postgres://… [default: the config's, else data/etl.db]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// Any other key of an export step, such as escape_formulas=false
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl ExportArgs {
    pub(super) async fn execute(self, invocation: &Invocation) -> Result<()> {
        let key = if is_query(&self.subject) { "sql" } else { "table" };
        let keys = ConfigTable::from_iter([(key.into(), self.subject.into()), ("to".into(), self.to.into())]);
        let step = standalone::read_step(keys, &self.set, ExportStep::read)?;
        let database = invocation.database(self.database.as_deref())?;
        let (exported, account) =
            StepAccount::of(database.clone(), "{msg}", async |context| step.export(context).await).await;
        let Exported { path, rows, bytes } = exported.map_err(standalone::nothing_written)?;
        if self.json {
            let (notes, warnings) = (&account.report.notes, &account.report.warnings);
            print_json(&json!({
                "status": "ok", "rows": rows, "file": path.display().to_string(), "bytes": bytes, "notes": notes, "warnings": warnings,
            }));
        } else {
            account.print("exported", &database);
        }
        Ok(())
    }
}

/// A table's name has white space only inside double quotes.
fn is_query(subject: &str) -> bool {
    subject.trim().split('"').step_by(2).any(|unquoted| unquoted.contains([' ', '\t', '\n', '(', '*']))
}
