//! `etld load`: the `load` step with no config file, run in this process.

use clap::Args;
use serde_json::json;

use super::standalone::{self, StepAccount};
use super::{Invocation, failed, print, print_json, query};
use crate::base::message::table::{self, Align};
use crate::base::{Location, StepError, redact};
use crate::config::ConfigTable;
use crate::db::Database;
use crate::engine::operations::Result;
use crate::load::{Commit, Loaded};
use crate::step::{Context, StepReport};
use crate::steps::load::{LoadStep, StandardInput};

#[derive(Args)]
pub struct LoadArgs {
    /// A file, a pattern in quotes, a URL, or - for standard input
    source: String,
    /// The table; it is made if it is missing
    #[arg(long, value_name = "TABLE")]
    into: String,
    /// The columns that identify a row
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    key: Vec<String>,
    /// [default: upsert with a key, else append]
    #[arg(long, value_parser = ["append", "upsert", "replace"])]
    mode: Option<String>,
    /// sqlite:PATH or postgres://… [default: the config's, else data/etl.db]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// Any other key of a load step, such as max_rejects=5, date_order=dmy or columns.zip=text
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Do everything but commit, and show the columns and the first rows
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl LoadArgs {
    pub(super) async fn execute(self, invocation: &Invocation) -> Result<()> {
        let step = standalone::read_step(self.keys(), &self.set, |keys| LoadStep::read(keys, StandardInput::Readable))?;
        let database = invocation.database(self.database.as_deref())?;
        // Opening a SQLite file creates it. A dry run must not, so it loads into a temporary one instead.
        let needs_scratch = self.dry_run && database.file().is_some_and(|file| !file.exists());
        let scratch = if needs_scratch { Some(tempfile::tempdir().map_err(failed)?) } else { None };
        let destination = match &scratch {
            Some(folder) => Location::Sqlite(folder.path().join("dry-run.db")),
            None => database.clone(),
        };

        let load = async |context: &Context| {
            if !self.dry_run {
                return step.load(context, context.database_for_bulk().await?, Commit::Plain).await;
            }
            let opened = match scratch {
                Some(_) => context.database().await?,
                None => Database::open_for_trial(&destination, context.lock_timeout()).await?,
            };
            step.load(context, opened, Commit::Never).await
        };
        let (loaded, account) = StepAccount::of(destination.clone(), "{wide_bar} {percent:>3}% {msg}", load).await;
        let report = &account.report;
        match loaded {
            Ok(loaded) if self.json => print_json(&self.counts(&loaded, report)),
            Ok(loaded) => self.print_summary(&loaded, &account, &database),
            Err(StepError::NoData(reason)) if self.json => print_json(
                &json!({"status": "no_data", "message": redact::scrub(&reason), "notes": report.notes, "warnings": report.warnings}),
            ),
            Err(no_data @ StepError::NoData(_)) => {
                print(no_data.to_string());
                account.print_remarks();
            }
            Err(error) => return Err(standalone::nothing_written(error)),
        }
        Ok(())
    }

    fn print_summary(&self, loaded: &Loaded, account: &StepAccount, database: &Location) {
        account.print(&self.into, database);
        if self.dry_run {
            let columns: Vec<String> = loaded.columns.iter().map(|(name, kind)| format!("{name} {kind}")).collect();
            let mut rows = vec![loaded.columns.iter().map(|(name, _)| name.clone()).collect::<Vec<_>>()];
            rows.extend(loaded.preview.iter().map(|row| row.iter().map(query::shown).collect()));
            let is_number = |column: usize| loaded.preview.iter().any(|row| row[column].as_real().is_some());
            let alignment: Vec<Align> =
                (0..columns.len()).map(|column| if is_number(column) { Align::Right } else { Align::Left }).collect();
            print(format!("columns: {}\n\n{}\n", columns.join(", "), table::layout(&rows, &alignment)));
            print("This was a dry run: nothing was written.");
        }
    }

    fn counts(
        &self,
        Loaded { written, rejects, columns, preview, .. }: &Loaded,
        report: &StepReport,
    ) -> serde_json::Value {
        let mut counts = json!({
            "status": "ok", "rows": written.rows() + rejects.count, "new": written.new, "changed": written.changed,
            "unchanged": written.unchanged, "repeated": written.repeated, "rejected": rejects.count,
            "ignored": written.ignored, "added_columns": written.added, "dry_run": self.dry_run,
            "notes": report.notes, "warnings": report.warnings,
        });
        if self.dry_run {
            let as_json = |value| serde_json::from_str(&query::json(value)).unwrap_or_default();
            let as_object =
                |row| columns.iter().zip(row).map(|((name, _), value)| (name.clone(), as_json(value))).collect();
            counts["columns"] = columns.iter().map(|(name, kind)| json!({"name": name, "type": kind})).collect();
            counts["first_rows"] = preview.iter().map(|row| serde_json::Value::Object(as_object(row))).collect();
        }
        counts
    }

    /// The step that the arguments stand for.
    fn keys(&self) -> ConfigTable {
        let mut keys = ConfigTable::from_iter([
            ("from".into(), self.source.clone().into()),
            ("into".into(), self.into.clone().into()),
        ]);
        if !self.key.is_empty() {
            keys.insert("key".into(), self.key.iter().map(|name| name.trim()).collect());
        }
        if let Some(mode) = &self.mode {
            keys.insert("mode".into(), mode.clone().into());
        }
        // A file that the user names is taken to be complete, so it gets no time to settle. The load
        // still waits for a process that has it open.
        if !self.source.contains("://") && !self.source.starts_with("sqlite:") && self.source != "-" {
            keys.insert("settle".into(), "1ms".into());
        }
        keys
    }
}
