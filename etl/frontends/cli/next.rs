//! `etld next`.

use chrono::DateTime;
use clap::Args;

use super::run::parse_date;
use super::{Invocation, print, print_json};
use crate::base::clock::{self, Timestamp};
use crate::engine::operations::Result;

#[derive(Args)]
pub struct NextArgs {
    /// [default: every pipeline]
    pipeline: Option<String>,
    /// How many slots
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    count: u32,
    /// Start from this instant, such as 2027-03-13T00:00:00Z [default: now]
    #[arg(long, value_name = "INSTANT", value_parser = parse_instant)]
    after: Option<Timestamp>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl NextArgs {
    pub(super) fn execute(self, invocation: &Invocation) -> Result<()> {
        let project = invocation.project()?;
        let pipelines = match &self.pipeline {
            Some(name) => std::slice::from_ref(project.choose(Some(name))?),
            None => &project.pipelines,
        };
        let after = self.after.unwrap_or_else(clock::now);
        let count = self.count as usize;
        let mut slots = Vec::new();
        for pipeline in pipelines {
            slots.extend(pipeline.schedule.slots_after(after).take(count).map(|slot| (slot, pipeline)));
            slots.sort_by_key(|(slot, _)| *slot);
            slots.truncate(count);
        }
        if self.json {
            let entries = slots.iter().map(|(slot, pipeline)| {
                let run_date = pipeline.schedule.date_of(*slot);
                serde_json::json!({"slot": slot, "pipeline": pipeline.name, "run_date": run_date})
            });
            print_json(&entries.collect::<Vec<_>>());
            return Ok(());
        }
        if slots.is_empty() {
            tracing::info!("there are no slots: the schedule is manual");
        }
        for (slot, pipeline) in slots {
            print(format!(
                "{}  {}  {}",
                pipeline.schedule.rfc3339(slot),
                pipeline.schedule.readable(slot, slot),
                pipeline.name
            ));
        }
        Ok(())
    }
}

fn parse_instant(text: &str) -> std::result::Result<Timestamp, String> {
    let midnight = |_| parse_date(text).map(|date| date.and_time(chrono::NaiveTime::MIN).and_utc());
    let instant = DateTime::parse_from_rfc3339(text).map(|instant| instant.to_utc()).or_else(midnight);
    instant.map_err(|_| "write an instant with its zone, such as 2027-03-13T00:00:00Z".to_owned())
}
