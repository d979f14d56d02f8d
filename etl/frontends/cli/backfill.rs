//! `etld backfill`.

use std::process::ExitCode;

use chrono::NaiveDate;
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};

use super::run::{OutputArgs, parse_date};
use super::{Invocation, print, print_json};
use crate::base::logging;
use crate::engine::operations::inspect::RunView;
use crate::engine::operations::{Result, backfill};
use crate::engine::runner::Services;
use crate::step::pipeline::Project;

#[derive(Args)]
pub struct BackfillArgs {
    /// May be left out when there is only one
    pipeline: Option<String>,
    /// The first run_date
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = parse_date)]
    from: NaiveDate,
    /// The last run_date
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = parse_date)]
    to: NaiveDate,
    #[command(flatten)]
    pub output: OutputArgs,
}

impl BackfillArgs {
    pub(super) async fn execute(self, invocation: &Invocation) -> Result<ExitCode> {
        let work = async |services: &Services, project: &Project| {
            let style =
                ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}, {eta} left").expect("a valid template");
            let bar = ProgressBar::no_length().with_style(style);
            logging::keep_below(&bar);
            let progress = |done: usize, total: usize, date: NaiveDate| {
                bar.set_length(total as u64);
                bar.set_position(done as u64);
                bar.set_message(date.to_string());
                tracing::info!("backfill: {date}, run {} of {total}", done + 1);
            };
            let result =
                backfill::run(services, project.choose(self.pipeline.as_deref())?, self.from, self.to, progress).await;
            bar.finish_and_clear();
            let backfilled = result?;
            if self.output.json {
                print_json(&backfilled.runs.iter().map(RunView::from).collect::<Vec<_>>());
            } else {
                print(backfilled.summary.to_text());
            }
            Ok(backfilled.complete)
        };
        self.output.with_services(invocation, work).await
    }
}
