//! `etld validate`.

use super::{Invocation, print};
use crate::ops::Result;
use crate::telegram::Telegram;
use crate::{bot, clock, words};

pub(super) fn execute(invocation: &Invocation) -> Result<()> {
    let project = invocation.project()?;
    Telegram::from_environment()?;
    bot::lines(&project.settings)?;
    print(format!("{} is valid", invocation.path.display()));
    let now = clock::now();
    for pipeline in &project.pipelines {
        let when = pipeline.schedule.after(now).map_or("runs only on request".to_owned(), |slot| {
            format!("next run {}", pipeline.schedule.readable(slot, now))
        });
        print(format!("{}: {}, {when}", pipeline.name, words::count(pipeline.steps.len(), "step")));
    }
    Ok(())
}
