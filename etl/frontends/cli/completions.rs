//! `etld completions`.

use std::io::Write;

use clap::Args;
use clap_complete::Shell;

use super::{Invocation, parser};

#[derive(Args)]
pub struct CompletionsArgs {
    shell: Shell,
}

impl CompletionsArgs {
    pub(super) fn execute(self, invocation: &Invocation) {
        // The generator panics on a failed write, as to a closed pipe, so it writes to memory.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut parser(&invocation.plugins.templates), "etld", &mut script);
        let _ = std::io::stdout().write_all(&script);
    }
}
