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
        let project = Project::load_usable(&invocation.path, &invocation.plugins.registry)?;
        let telegram = TelegramChat::from_environment()?;
        let ledger = Ledger::new(project.settings.ledger.clone());
        let mut problems =
            health::problems(&project.settings, &ledger, telegram.as_ref(), &invocation.plugins.frontends).await;
        // The daemon reports the same mistakes, once it has read them.
        let mistakes = project.mistakes().map(|mistakes| format!("the config is broken: {mistakes}"));
        problems.extend(mistakes.filter(|mistakes| !problems.contains(mistakes)));
        Ok::<_, ConfigError>(problems)
    };
    let problems = examine.await.unwrap_or_else(|error| vec![format!("the config is broken: {error}")]);
    print(if problems.is_empty() {
        "healthy".to_owned()
    } else {
        format!("unhealthy: {}", problems.join("\nunhealthy: "))
    });
    exit_code(problems.is_empty())
}
