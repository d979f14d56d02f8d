//! `etld doctor`.

use std::process::ExitCode;

use clap::Args;

use super::{Invocation, exit_code, print, print_json};
use crate::engine::operations::Result;
use crate::engine::operations::doctor::{self, DatabaseRole, Finding, Verdict};

#[derive(Args)]
pub struct DoctorArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Makes this the fresh process that reads a test write back.
    #[arg(long, hide = true)]
    read_back: Option<DatabaseRole>,
}

impl DoctorArgs {
    pub(super) async fn execute(self, invocation: &Invocation) -> Result<ExitCode> {
        if let Some(role) = self.read_back {
            print(doctor::read_back(&invocation.settings()?, role).await?);
            return Ok(ExitCode::SUCCESS);
        }
        let findings = doctor::examine(&invocation.path, &invocation.plugins.registry).await;
        if self.json {
            print_json(&findings);
        } else {
            findings.iter().map(describe).for_each(print);
        }
        Ok(exit_code(findings.iter().all(|finding| finding.verdict != Verdict::Problem)))
    }
}

fn describe(finding: &Finding) -> String {
    let mark = match finding.verdict {
        Verdict::Ok => "✅",
        Verdict::Note => "⚠️",
        Verdict::Problem => "❌",
    };
    let fix = finding.fix.as_ref().map(|fix| format!("\n   Fix: {fix}")).unwrap_or_default();
    format!("{mark} {}: {}{fix}", finding.subject, finding.text)
}
