//! `etld health`. Docker knows exit codes 0 and 1 only, so a broken config is 1 here.

use std::process::ExitCode;

use super::{Invocation, exit_code, print};
use crate::config::ConfigError;
use crate::engine::operations::health;
use crate::ledger::Ledger;
use crate::notify::channels::telegram::TelegramChat;
use crate::step::pipeline::Project;

pub(super) async fn execute(invocation: &Invocation) -> ExitCode {
    let examine = async {
        let settings = Project::load(&invocation.path, &invocation.plugins.registry)?.settings;
        let telegram = TelegramChat::from_environment()?;
        let ledger = Ledger::new(settings.ledger.clone());
        Ok::<_, ConfigError>(
            health::problems(&settings, &ledger, telegram.as_ref(), &invocation.plugins.frontends).await,
        )
    };
    let problems = examine.await.unwrap_or_else(|error| vec![format!("the config is broken: {error}")]);
    print(if problems.is_empty() {
        "healthy".to_owned()
    } else {
        format!("unhealthy: {}", problems.join("\nunhealthy: "))
    });
    exit_code(problems.is_empty())
}
