//! Which of a table's stored state still holds for a load, and what a load changes in it. Pure.
//!
//! Memory only ever saves work. Where the table or the step has changed since, an upsert or a replace
//! reads everything again. An append cannot, as that would double rows: it goes on, or stops and asks.

use super::identity::Owner;
use super::settings::{Load, LoadRun};
use super::state::{Consent, LoadState, LoadedFile, TableState};
use crate::db::{Mode, Table};
use crate::formats::error::{Result, refuse};
use crate::sources::SourceKind;

#[derive(Clone)]
pub struct Memory {
    pub own: LoadState,
    /// Every other step's state, and the inputs of them all.
    pub table: TableState,
    /// Why every input is due again.
    pub reread: Option<String>,
    /// For an append: the change of settings under which an input that it has had would give other rows.
    pub conflict: Option<String>,
    /// For an append: the settings that are new since it last read an input.
    pub new_settings: Vec<String>,
    /// The steps that read the same inputs into other columns, and so load other records.
    pub other_projections: Vec<Owner>,
    pub warnings: Vec<String>,
}

impl Memory {
    /// The state as the table's own condition leaves it.
    pub fn of(stored: &TableState, table: &Table, owner: &Owner) -> Self {
        let mut state = if table.exists() { stored.clone() } else { TableState::default() };
        for load in state.loads.iter_mut().filter(|load| table.is_empty && load.has_rows) {
            load.has_rows = false;
            load.was_emptied = true;
        }
        let own = state.loads.extract_if(.., |load| load.owner == *owner).next();
        let was_dropped = !table.exists() && stored.loads.iter().any(|load| load.owner == *owner && load.has_rows);
        Self {
            own: own.unwrap_or_else(|| LoadState { owner: owner.clone(), ..LoadState::default() }),
            table: state,
            reread: was_dropped.then(|| format!("{} had been dropped", table.name)),
            conflict: None,
            new_settings: Vec::new(),
            other_projections: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Holds the state against the step as it is written now.
    pub fn reconcile(&mut self, load: &Load, run: &LoadRun<'_>) -> Result<()> {
        for other in &self.table.loads {
            let Some(identity) = other.identity.as_ref() else { continue };
            if self.own.identity.is_none() && *identity == load.identity {
                // This step under an earlier name.
                self.own.columns = other.columns.clone();
                self.own.spellings = other.spellings.clone();
            } else if run.shares_input && load.identity.has_other_columns_than(identity) {
                self.other_projections.push(other.owner.clone());
            }
        }
        match load.target.mode {
            Mode::Append => self.reconcile_append(load)?,
            Mode::Upsert | Mode::Replace => self.reconcile_overwrite(load),
        }
        if self.own.identity.as_ref().is_some_and(|earlier| load.identity.has_other_columns_than(earlier)) {
            self.own.columns.clear();
        }
        self.own.was_emptied = false;
        self.own.identity = Some(load.identity.clone());
        self.own.mode = Some(load.target.mode);
        self.own.cursor_column = load.cursor.as_ref().map(|cursor| cursor.column.clone());
        Ok(())
    }

    fn reconcile_overwrite(&mut self, load: &Load) {
        let reason = match &self.own.identity {
            _ if self.own.was_emptied => format!("{} had been emptied", load.target.table),
            None => return,
            Some(_) if self.own.consent == Some(Consent::GoOn) => return,
            Some(earlier) if (&earlier.source, &earlier.part) != (&load.identity.source, &load.identity.part) => {
                "the source has changed".to_owned()
            }
            Some(earlier) => match load.identity.changed_settings(earlier).as_slice() {
                [] => return,
                keys => format!("`{}` changed", keys.join("`, `")),
            },
        };
        self.own.watermarks.clear();
        self.reread = Some(reason);
    }

    fn reconcile_append(&mut self, load: &Load) -> Result<()> {
        if self.own.was_emptied && self.own.is_first_time("emptied") {
            self.warnings.push(format!(
                "{} has been emptied, and takes only new input, as a staging table would; to have all input loaded again, run `{}` while it is empty",
                load.target.table,
                reset_command(&self.own.owner, load)
            ));
        }
        let Some(earlier) = self.own.identity.as_ref().filter(|_| self.own.consent.is_none()) else { return Ok(()) };
        let (mut changes, added) = load.identity.changes_of_decoding(earlier);
        self.new_settings = added.into_iter().map(str::to_owned).collect();
        let cursor_column = load.cursor.as_ref().map(|cursor| &cursor.column);
        let had_cursor = !self.own.watermarks.is_empty();
        // Files tell by their records what was loaded, and so does a request that is the same as before.
        let has_lost_its_place =
            had_cursor || (self.own_files().next().is_some() && (cursor_column.is_some() || !load.is_each_input_new));
        let mut breaks = Vec::new();
        if load.source_kind != SourceKind::Files && has_lost_its_place {
            breaks.extend((earlier.source != load.identity.source).then(|| "its source has changed".to_owned()));
            breaks.extend(
                (self.own.cursor_column.as_ref() != cursor_column).then(|| "its `cursor` has changed".to_owned()),
            );
            breaks.extend((self.own.mode != Some(Mode::Append)).then(|| "it did not append before".to_owned()));
        }
        if !breaks.is_empty() || (had_cursor && !changes.is_empty()) {
            changes.append(&mut breaks);
            return ask(&changes.join("; "), &self.own.owner, load);
        }
        self.conflict = (!changes.is_empty()).then(|| changes.join("; "));
        Ok(())
    }

    pub fn own_files(&self) -> impl DoubleEndedIterator<Item = &LoadedFile> {
        self.table.files.iter().filter(|file| file.owner == self.own.owner)
    }

    /// The table's rows have been replaced, so none of any other step's are left.
    pub fn forget_others(&mut self) {
        self.table.files.retain(|file| file.owner == self.own.owner);
        for load in &mut self.table.loads {
            load.watermarks.clear();
            load.has_rows = false;
            load.was_emptied = false;
            load.revision += 1;
        }
    }

    /// The whole state, to be stored.
    pub fn into_state(mut self) -> TableState {
        self.table.loads.push(self.own);
        self.table.loads.sort_by_cached_key(|load| (load.owner.pipeline.clone(), load.owner.step.clone()));
        self.table.prune();
        self.table
    }
}

/// Stops an append that cannot tell whether it would repeat rows, and says how to answer.
pub fn ask<T>(cause: &str, owner: &Owner, load: &Load) -> Result<T> {
    let (table, reset) = (&load.target.table, reset_command(owner, load));
    refuse!(
        "{cause}, so appending to {table} could double rows; to load everything again, empty {table} and run `{reset}`; \
         to keep its rows and go on from there, run `{reset} --keep`"
    )
}

pub fn reset_command(owner: &Owner, load: &Load) -> String {
    match owner.is_command() {
        true => format!("etld reset --table {}", load.target.table),
        false => format!("etld reset {} --step {}", owner.pipeline, owner.step),
    }
}
