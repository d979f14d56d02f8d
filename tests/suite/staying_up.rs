//! Trouble with the log, the disk, the ledger or one pipeline does not stop everything, and is told.

mod disk;
mod edits;
mod ledger;
mod log;

use crate::support::config::command;
use crate::support::{Sandbox, wait_until};

/// A pipeline that runs at 00:05 UTC, and has one command.
fn pipeline(name: &str, script: &str) -> String {
    format!("[[pipeline]]\nname = '{name}'\n{}", command("a", script))
}

#[track_caller]
fn wait_for_health(sandbox: &Sandbox, code: i32, part: &str) {
    wait_until(&format!("health to say {part:?}"), || {
        let output = sandbox.etld(&["health"]);
        output.code == code && output.stdout.contains(part)
    });
}

fn count_messages(sandbox: &Sandbox, part: &str) -> usize {
    sandbox.telegram.messages().iter().filter(|message| message.text.contains(part)).count()
}
