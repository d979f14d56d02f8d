//! Tells the user of pipelines that an edit of the config has removed or renamed.
//!
//! The ledger keeps the list that was last seen. So an edit made while the daemon was down is found
//! too, and of several replicas only the first reports it.

use std::collections::BTreeMap;

use super::pass::Pass;
use crate::base::message::Message;
use crate::db::Result;
use crate::step::pipeline::{Pipeline, Project};

const ROSTER_NOTE: &str = "pipelines";

/// A fingerprint of each pipeline's steps, by its name.
type Roster = BTreeMap<String, String>;

impl Pass<'_> {
    pub async fn compare_roster(&mut self, project: &Project) -> Result<()> {
        let before: Roster = self.session.read_note_or_default(ROSTER_NOTE).await?;
        let mut now: Roster =
            project.pipelines.iter().map(|pipeline| (pipeline.name.clone(), fingerprint(pipeline))).collect();
        let mut gone = lacking(&before, &now);
        // A pipeline with a mistake in it has not been removed, and has an alert of its own.
        now.extend(gone.extract_if(.., |name, _| project.may_be_broken(name)));
        let mut new = lacking(&now, &before);
        if now != before {
            self.session.write_note(ROSTER_NOTE, &now).await?;
        }
        if gone.is_empty() {
            return Ok(());
        }

        let mut headlines = Vec::new();
        let mut lines = Vec::new();
        for (name, steps) in &gone {
            let successor = only_one_with(steps, &gone).and(only_one_with(steps, &new));
            let old_state = self.session.pipeline(name).await;
            let old_state = self.session.unless_damaged(old_state)?.ok();
            match (successor, &old_state) {
                (Some(successor), Some(old_state)) => {
                    let state = self.session.pipeline(&successor).await;
                    let mut state = self.session.unless_damaged(state)?.unwrap_or_default();
                    state.succeed(name, old_state);
                    self.session.save_pipeline(&successor, &state).await?;
                    headlines.push(format!("{name} is now called {successor}"));
                    lines.push(format!(
                        "{name} is now {successor}, which has the same steps. It keeps its last_success, its place in the \
                         schedule and any pause, and waits for a run of {name} that is still going."
                    ));
                    new.remove(&successor);
                }
                _ => {
                    headlines.push(format!("{name} no longer runs"));
                    lines.push(format!("Stopped: {name} is no longer in the config. Its history is kept."));
                }
            }
            if let Some(run) = self.open_runs.iter().find(|run| run.pipeline == *name) {
                lines.push(format!("Run {} of {name} goes on to its end. To stop it: etld cancel {name}", run.id));
            } else if let Some(id) = old_state.and_then(|state| state.unfinished) {
                lines.push(format!("Run {id} of {name} was interrupted, and will not go on."));
            }
        }
        for name in new.keys() {
            lines.push(format!("New: {name}. It takes over nothing, so its last_success starts afresh."));
        }
        let headline = match &headlines[..] {
            [only] => format!("⚠️ {only}"),
            several => format!("⚠️ {} pipelines were removed or renamed", several.len()),
        };
        self.outcome.messages.push(Message::alert(headline, lines.join("\n")));
        Ok(())
    }
}

/// The entries of `roster` whose names `other` lacks.
fn lacking(roster: &Roster, other: &Roster) -> Roster {
    let mut entries = roster.clone();
    entries.retain(|name, _| !other.contains_key(name));
    entries
}

/// The pipeline with these steps, unless there are several.
fn only_one_with(steps: &str, roster: &Roster) -> Option<String> {
    let mut names = roster.iter().filter(|(_, other)| *other == steps).map(|(name, _)| name.clone());
    names.next().filter(|_| names.next().is_none())
}

/// Of the steps as the user wrote them, so that a release with other defaults gives the same.
fn fingerprint(pipeline: &Pipeline) -> String {
    let stored = pipeline.stored().pipeline;
    let steps: Vec<_> = stored.steps.iter().map(|step| (&step.name, &step.keys)).collect();
    blake3::hash(serde_json::json!(steps).to_string().as_bytes()).to_hex()[..16].to_owned()
}
