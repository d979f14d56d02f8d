//! `etld health`. Docker knows exit codes 0 and 1 only, so a broken config is 1 here.

use std::process::ExitCode;

use super::{Invocation, exit_code, print};
use crate::config::ConfigError;
use crate::ledger::Ledger;
use crate::ops::health;
use crate::pipeline::Project;
use crate::telegram::Telegram;

pub(super) async fn execute(invocation: &Invocation) -> ExitCode {
    let examine = async {
        let settings = Project::load(&invocation.path, &invocation.registry)?.settings;
        let sends = Telegram::from_environment()?.is_some();
        Ok::<_, ConfigError>(health::problems(&settings, &Ledger::new(settings.ledger.clone()), sends).await)
    };
    let problems = examine.await.unwrap_or_else(|error| vec![format!("the config is broken: {error}")]);
    print(if problems.is_empty() {
        "healthy".to_owned()
    } else {
        format!("unhealthy: {}", problems.join("\nunhealthy: "))
    });
    exit_code(problems.is_empty())
}
