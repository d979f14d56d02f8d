//! etld with two more kinds of step: `faulty`, which goes wrong in the way that its `fault` names,
//! and `deposit`, which has nested keys and writes once.

use std::hint::black_box;
use std::process::ExitCode;

use etld::{Context, Database, KeyError, Keys, Registry, Step, StepError};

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

struct Deposit {
    account: String,
    /// Each write's name and amount.
    payments: Vec<(String, i64)>,
}

#[etld::async_trait]
impl Step for Deposit {
    async fn run(&self, context: &Context) -> Result<(), StepError> {
        let mut rows = 0;
        for (name, amount) in &self.payments {
            let pay = async |database: &mut Database| {
                let row = [(&self.account).into(), (*amount).into()];
                let inserted = database.execute("INSERT INTO deposits VALUES ($1, $2)", &row).await?;
                if *amount < 0 { Err(StepError::Abort(format!("{name} is negative"))) } else { Ok(inserted) }
            };
            rows += context.write_once(name, pay).await?;
        }
        context.set_rows(rows);
        Ok(())
    }
}

fn deposit(keys: &mut Keys) -> Result<Box<dyn Step>, KeyError> {
    let account = keys.table("to", |keys| keys.required("account"))?.unwrap_or_default();
    let payments = keys.tables("payment", |keys| Ok((keys.required("name")?, keys.required("amount")?)))?;
    Ok(Box::new(Deposit { account, payments }))
}

fn main() -> ExitCode {
    etld::main(Registry::default().with("faulty", build).with("deposit", deposit))
}
