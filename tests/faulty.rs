//! etld with one more kind of step, `faulty`, which goes wrong in the way that its `fault` names.

use std::hint::black_box;
use std::process::ExitCode;

use etld::{Context, KeyError, Keys, Registry, Step, StepError};

#[derive(serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum Fault {
    Panic,
    Exit,
    Clap,
    Abort,
    Overflow,
    Spin,
}

#[etld::async_trait]
impl Step for Fault {
    async fn run(&self, context: &Context) -> Result<(), StepError> {
        context.set_rows(7);
        match self {
            Self::Panic => panic!("the books do not balance"),
            Self::Exit => std::process::exit(0),
            // As a library does that takes the process's arguments for its own.
            Self::Clap => drop(clap::Command::new("library").get_matches()),
            Self::Abort => std::process::abort(),
            Self::Overflow => context.set_rows(recurse(0)),
            Self::Spin => loop {
                std::hint::spin_loop();
            },
        }
        Ok(())
    }
}

fn recurse(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box(recurse(depth + 1)) }
}

fn build(keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
    Ok(Box::new(keys.required::<Fault>("fault")?))
}

fn main() -> ExitCode {
    etld::main(Registry::default().with("faulty", build))
}
