//! `etld run` and `etld resume`.

use std::io::Write;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use chrono::NaiveDate;
use clap::Args;

use super::{Invocation, exit_code, failed, print, print_json};
use crate::base::os::signals::Signals;
use crate::engine::operations::inspect::RunView;
use crate::engine::operations::launch::{self, Start};
use crate::engine::operations::{OperationError, Result};
use crate::engine::runner::{EndedRun, NotifyOverride, Services};
use crate::engine::supervisor::SupervisorLink;
use crate::ledger::Ledger;
use crate::notify::channels::telegram::TelegramChat;
use crate::notify::outbox::{GiveUp, Outbox};
use crate::step::pipeline::Project;

const SEND_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Args)]
pub struct RunArgs {
    /// May be left out when there is only one
    pipeline: Option<String>,
    /// The run's run_date [default: today]
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = parse_date)]
    date: Option<NaiveDate>,
    /// Run this step only
    #[arg(long)]
    step: Option<String>,
    #[command(flatten)]
    pub output: OutputArgs,
}

#[derive(Args)]
pub struct ResumeArgs {
    /// The run's id [default: the latest that failed]
    run: Option<i64>,
    #[command(flatten)]
    pub output: OutputArgs,
}

#[derive(Args)]
pub struct OutputArgs {
    /// Send nothing to any channel
    #[arg(long)]
    pub no_notify: bool,
    /// Print JSON instead of the summary
    #[arg(long)]
    pub json: bool,
}

impl RunArgs {
    pub(super) async fn execute(self, invocation: &Invocation) -> Result<ExitCode> {
        let work = async |services: &Services, project: &Project| {
            let pipeline = project.choose(self.pipeline.as_deref())?.clone();
            let start = Start::New { pipeline, date: self.date, only: self.step };
            let ended = start.execute(services, self.output.notify_override()).await?;
            self.output.show(&ended, services);
            Ok(ended.run.status.is_good())
        };
        self.output.with_services(invocation, work).await
    }
}

impl ResumeArgs {
    pub(super) async fn execute(self, invocation: &Invocation) -> Result<ExitCode> {
        let work = async |services: &Services, project: &Project| {
            let start = launch::to_resume(&services.ledger, project, self.run).await?;
            let ended = start.execute(services, self.output.notify_override()).await?;
            self.output.show(&ended, services);
            Ok(ended.run.status.is_good())
        };
        self.output.with_services(invocation, work).await
    }
}

impl OutputArgs {
    /// What is not sent must not count as told, or the same failure on the schedule would be taken for a repeat.
    fn notify_override(&self) -> NotifyOverride {
        if self.no_notify { NotifyOverride::Never } else { NotifyOverride::ByMode }
    }

    fn show(&self, ended: &EndedRun, services: &Services) {
        if !self.no_notify && ended.summary.is_bad_news() && services.outbox.is_cut_off() {
            // It speaks as any step does, so that the summary of the run around it carries the news.
            let run = &ended.run;
            let lines = std::iter::once(&ended.summary.headline).chain(run.warnings());
            lines.for_each(|line| _ = writeln!(std::io::stderr(), "::warn {line}"));
        }
        if self.json { print_json(&RunView::from(&ended.run)) } else { print(ended.summary.to_text()) }
    }

    /// Opens the ledger and starts the outbox, does `work`, and waits for its messages to be sent.
    /// `work` says whether it went well.
    pub(super) async fn with_services(
        &self,
        invocation: &Invocation,
        work: impl AsyncFnOnce(&Services, &Project) -> Result<bool>,
    ) -> Result<ExitCode> {
        let link = SupervisorLink::open().map_err(failed)?;
        let signals = Signals::listen().map_err(failed)?;
        let project = invocation.project()?;
        link.beat(&project.settings.daemon);
        let ledger = Rc::new(Ledger::new(project.settings.ledger.clone()));
        let outbox = Rc::new(Outbox::new(if self.no_notify { None } else { TelegramChat::from_environment()? }));
        if !self.no_notify {
            outbox.set_channels(&project.settings);
        }
        outbox.attach(ledger.clone());
        let services =
            Services { settings: project.settings.clone(), ledger, outbox: outbox.clone(), stop: signals.stop };
        let sender = outbox.clone();
        tokio::task::spawn_local(async move { sender.serve().await });

        let result = work(&services, &project).await;
        if let Err(OperationError::Ledger(error)) = &result {
            outbox.report_ledger_failure(error);
        }
        if !matches!(result, Err(OperationError::Usage(_) | OperationError::AlreadyRunning(_))) {
            flush_outbox(&services).await;
        }
        services.ledger.close().await;
        result.map(exit_code)
    }
}

/// Waits for the queued messages to be sent, and less long once a stop is asked for.
async fn flush_outbox(services: &Services) {
    let after_stop = async {
        services.stop.cancelled().await;
        services.outbox.flush(services.settings.daemon.stop_grace / 4, GiveUp::OnAnyFailure).await
    };
    let sent = tokio::select! {
        sent = services.outbox.flush(SEND_TIMEOUT, GiveUp::WhenBlocked) => sent,
        sent = after_stop => sent,
    };
    if !sent {
        tracing::warn!("the summary has not been sent yet; it stays queued for the daemon or the next run");
    }
}

pub(super) fn parse_date(text: &str) -> std::result::Result<NaiveDate, String> {
    let date = text
        .replace('/', "-")
        .parse::<NaiveDate>()
        .ok()
        .filter(|date| (1000..=9999).contains(&chrono::Datelike::year(date)));
    date.ok_or_else(|| "write a date as year-month-day, such as 2027-01-31".to_owned())
}
