//! Lets a user correct what a step remembers.

use std::path::Path;

use super::identity::Owner;
use super::memory::Memory;
use super::state::{Consent, TableState};
use crate::data::TableName;
use crate::db::{Database, Mode};
use crate::formats::error::{Result, refuse};

#[derive(Clone, Copy, PartialEq)]
pub enum Reset {
    /// Forget the cursor and the list of files, unless that would double rows.
    Forget,
    ForgetEvenIfRowsDouble,
    /// Keep them, and take the step as it is written now for the one that made them.
    Keep,
}

/// Resets the step `owner`, which loads in `mode`. With no step, it resets every source of `etld load`.
pub async fn reset(
    database: &mut Database,
    name: &TableName,
    step: Option<(Owner, Mode)>,
    how: Reset,
    dir: &Path,
) -> Result<()> {
    database.begin().await?;
    let id = database.describe_table(name).await?.id;
    database.lock(&format!("load {id}")).await?;
    let table = database.describe_table(name).await?;
    let stored = TableState::read(database, &id, dir).await?;
    let commands = stored.loads.iter().filter(|load| load.owner.is_command());
    let steps = match step {
        Some(step) => vec![step],
        None => commands.map(|load| (load.owner.clone(), load.mode.unwrap_or(Mode::Append))).collect(),
    };
    if steps.is_empty() {
        refuse!(
            "`etld load` has loaded nothing into {name}; for a pipeline's step, write etld reset PIPELINE --step STEP"
        );
    }
    let mut state = stored.clone();
    for (owner, mode) in steps {
        if how == Reset::Forget && mode == Mode::Append && !table.is_empty {
            refuse!(
                "{owner} appends to {name}, which has rows, so loading everything again would double them; \
                 empty {name} first, or add --force"
            );
        }
        let mut memory = Memory::of(&state, &table, &owner);
        memory.own.revision += 1;
        memory.own.consent = Some(if how == Reset::Keep { Consent::GoOn } else { Consent::StartOver });
        memory.own.forget_spellings();
        if how != Reset::Keep {
            memory.own.reset_at_serial = state.last_serial();
            memory.own.watermarks.clear();
            memory.own.told.clear();
            memory.own.slot = None;
            memory.own.was_emptied = false;
            memory.table.files.retain(|file| file.owner != owner);
        }
        state = memory.into_state();
    }
    state.save(database, &stored, &id, dir).await?;
    Ok(database.commit().await?)
}
