//! `etld completions`.

use std::io::Write;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::Arguments;

#[derive(Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub(super) fn execute(self) {
        // The generator would panic if its reader went away.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "etld", &mut script);
        let _ = std::io::stdout().write_all(&script);
    }
}
