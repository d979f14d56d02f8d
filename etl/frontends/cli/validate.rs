//! `etld validate`.

use super::{Invocation, print};
use crate::base::{clock, text};
use crate::engine::operations::Result;
use crate::notify::channels::telegram::TelegramChat;
use crate::step::pipeline::Project;

pub(super) fn execute(invocation: &Invocation) -> Result<()> {
    let project = Project::load(&invocation.path, &invocation.plugins.registry)?;
    TelegramChat::from_environment()?;
    invocation.plugins.frontends.iter().try_for_each(|frontend| frontend.check(&project.settings))?;
    print(format!("{} is valid", invocation.path.display()));
    let now = clock::now();
    for pipeline in &project.pipelines {
        let when = pipeline.schedule.after(now).map_or("runs only on request".to_owned(), |slot| {
            format!("next run {}", pipeline.schedule.readable(slot, now))
        });
        print(format!("{}: {}, {when}", pipeline.name, text::count(pipeline.steps.len(), "step")));
        for ambiguity in pipeline.schedule.ambiguities() {
            print(format!("  note on its schedule: {ambiguity}"));
        }
    }
    Ok(())
}
