//! All that a load works out before its transaction: what it remembers, and then what is due.

use std::path::Path;

use super::advance::{self, Advancer, FORECAST_SLACK};
use super::due::{self, DueInputs};
use super::identity::Identity;
use super::memory::{Memory, ask, reset_command};
use super::pending::Pending;
use super::settings::{Load, LoadRun};
use super::state::{self, Consent, LoadState, LoadedFile, TableState};
use super::{candidates, migration};
use crate::base::{clock, text};
use crate::db::{Database, Mode, Table};
use crate::formats::error::{Result, refuse};
use crate::sources::{Listing, SourceKind};

/// How many skipped copies the summary names.
const NAMED_COPIES: usize = 3;

/// What a step remembers, before its source has been asked.
pub struct Recalled {
    pub(super) stored: TableState,
    pub(super) memory: Memory,
    pub(super) table_id: String,
    /// Where the cursors stood, before `prepare` moved them.
    pub(super) asked_from: Vec<String>,
    /// Whether the table existed, and whether it was empty.
    table_facts: (bool, bool),
    /// The inputs that release 0.1.0 loaded into the table.
    inherited: Vec<LoadedFile>,
}

/// What a load is going to read, and to say about that.
pub struct Prepared {
    pub inputs: Vec<Pending>,
    pub decision: DueInputs,
    pub notes: Vec<String>,
}

impl Recalled {
    pub async fn read(load: &Load, run: &LoadRun<'_>, table: &Table, database: &mut Database) -> Result<Self> {
        let stored = TableState::read(database, &table.id, run.dir).await?;
        let mut memory = Memory::of(&stored, table, &run.owner);
        let mut inherited = Vec::new();
        if table.exists() && memory.own.identity.is_none() && memory.own.consent != Some(Consent::StartOver) {
            inherited = migration::adopt(database, table, load, run, &mut memory).await?;
        }
        if load.target.mode == Mode::Append && memory.own.identity.is_none() && inherited.is_empty() && !table.is_empty
        {
            follow_renamed_table(load, run, table, &mut memory, database).await?;
        }
        memory.reconcile(load, run)?;
        if let (Mode::Replace, Some(rows), None) = (load.target.mode, memory.own.replaced_rows, &memory.reread)
            && memory.table.loads.iter().all(|other| !other.has_rows)
            && !table.is_empty
            && database.count_rows(&table.name).await? != rows
        {
            memory.reread = Some(format!("rows had been added to {} or deleted from it", table.name));
        }
        if let Some(advancer) = advancer(load, run) {
            let is_lost = |highest: &&String| advancer.is_after(advancer.now + FORECAST_SLACK, highest);
            if let Some(highest) = memory.own.watermarks.values().flat_map(|watermark| &watermark.highest).find(is_lost)
            {
                let cause = format!("the cursor stood at {highest}, which is in the future");
                if advancer.appends {
                    let reset = reset_command(&run.owner, load);
                    refuse!(
                        "{cause}, so later rows are missing; to load everything again, empty {} and run `{reset}`",
                        table.name
                    );
                }
                memory.reread = Some(cause);
                memory.own.watermarks.clear();
            }
        }
        let offers = load
            .cursor
            .iter()
            .flat_map(|cursor| memory.own.watermarks.values().map(|watermark| cursor.offer(Some(watermark))));
        let asked_from = offers.collect();
        Ok(Self {
            stored,
            memory,
            table_id: table.id.clone(),
            asked_from,
            table_facts: (table.exists(), table.is_empty),
            inherited,
        })
    }

    /// What `{{ cursor }}` and `:cursor` stand for, and whether the source has that value as text.
    pub fn cursor_value(&self, load: &Load, item: &str) -> Option<(String, bool)> {
        let watermark = self.memory.own.watermarks.get(item);
        Some((load.cursor.as_ref()?.offer(watermark), watermark.is_some_and(|watermark| watermark.is_text)))
    }

    /// Whether no other load has committed to the table since this was read.
    pub(super) async fn still_holds(&self, table: &Table, database: &mut Database) -> Result<bool> {
        Ok(self.table_facts == (table.exists(), table.is_empty)
            && state::read_loads(database, &table.id).await? == self.stored.loads)
    }

    /// Decides what is due, and moves the cursor in memory.
    pub(super) fn prepare(&mut self, load: &Load, run: &LoadRun<'_>, listing: &Listing) -> Result<Prepared> {
        let memory = &mut self.memory;
        let is_migrating = !self.inherited.is_empty();
        migration::adopt_files(std::mem::take(&mut self.inherited), load, listing, memory);
        let candidates = candidates::examine(load, memory, listing)?;
        if is_migrating && load.source_kind == SourceKind::Files && load.target.mode == Mode::Upsert {
            migration::forget_files_after_a_skipped_one(&candidates, memory);
        }
        let mut decision = due::decide(load, memory, &candidates, &|address| Path::new(address).exists())?;
        if load.target.mode == Mode::Replace && (!listing.waiting.is_empty() || listing.items.is_empty()) {
            // A replace needs all its files. If it was to read them again, it still is next time.
            let forget = if memory.reread.is_some() { decision.forget } else { Vec::new() };
            decision = DueInputs { forget, ..DueInputs::default() };
        }
        let mut appended = None;
        if let (Some(advancer), [item]) = (advancer(load, run), listing.items.as_slice()) {
            if advancer.appends {
                take_over_cursor(load, memory, listing)?;
                appended = Some(memory.own.watermarks.clone());
            }
            warn_if_cursor_is_in_the_way(load, run, &advancer, memory);
            let advance = advancer.advance(&*item.input, &memory.own.watermarks)?;
            memory.own.watermarks = advance.watermarks;
            memory.own.slot = memory.own.slot.max(Some(run.slot.min(clock::now())));
            memory.warnings.extend(advance.warnings);
        }
        if !memory.new_settings.is_empty()
            && (decision.meets_own_input || appended.as_ref().is_some_and(|old| !old.is_empty()))
        {
            memory.warnings.push(format!(
                "`{}` applies only to new input, as the rows in {} were read without it; to read all again, empty the table and run `{}`",
                memory.new_settings.join("`, `"),
                load.target.table,
                reset_command(&run.owner, load)
            ));
        }
        if let Some((name, other)) = &decision.overlap {
            memory.warnings.push(format!(
                "{name} repeats rows of {}, and they were added again; to have each once, set a `key`, \
                 or if they are new events, write mode = \"append\"",
                shown_address(other, run)
            ));
        }
        let pending = |due: &due::Due| Pending {
            input: listing.items[due.candidate].input.clone(),
            skip: due.skip,
            cursor: load.cursor.clone(),
            appended: appended.clone(),
        };
        Ok(Prepared { inputs: decision.due.iter().map(pending).collect(), notes: copy_notes(&decision, run), decision })
    }
}

/// A step that is pointed at a table with rows may find there the rows that it appended under the table's old name.
async fn follow_renamed_table(
    load: &Load,
    run: &LoadRun<'_>,
    table: &Table,
    memory: &mut Memory,
    database: &mut Database,
) -> Result<()> {
    if run.owner.is_command() || memory.own.consent == Some(Consent::StartOver) {
        return Ok(());
    }
    for target in state::other_targets(database, &run.owner, &table.id).await? {
        let TableState { loads, files } = TableState::read(database, &target, run.dir).await?;
        let is_same_source = |earlier: &Identity| earlier.source == load.identity.source;
        let is_this_step =
            |other: &LoadState| other.owner == run.owner && other.identity.as_ref().is_some_and(is_same_source);
        let Some(earlier) =
            loads.into_iter().find(|other| is_this_step(other) && other.has_rows && other.mode == Some(Mode::Append))
        else {
            continue;
        };
        if memory.own.consent.is_none() {
            return ask(
                &format!("this step has loaded into {target}, whose rows {} may have", table.name),
                &run.owner,
                load,
            );
        }
        memory.own = LoadState { consent: memory.own.consent, revision: memory.own.revision + 1, ..earlier };
        memory.table.add_files(files.into_iter().filter(|file| file.owner == run.owner));
        break;
    }
    Ok(())
}

fn advancer<'a>(load: &'a Load, run: &LoadRun<'_>) -> Option<Advancer<'a>> {
    let appends = load.target.mode == Mode::Append;
    Some(Advancer { cursor: load.cursor.as_ref()?, appends, now: clock::now().max(run.slot) })
}

/// A step that was renamed has no cursor of its own, and would append all its rows again. Its rows give it away.
fn take_over_cursor(load: &Load, memory: &mut Memory, listing: &Listing) -> Result<()> {
    let Some(cursor) = load.cursor.as_ref() else { return Ok(()) };
    if !memory.own.watermarks.is_empty() || memory.own.consent == Some(Consent::StartOver) {
        return Ok(());
    }
    let mut others: Vec<_> =
        memory.table.loads.iter().filter(|other| other.cursor_column == memory.own.cursor_column).collect();
    others.sort_by_key(|other| std::cmp::Reverse(other.loaded_at));
    for other in others {
        if advance::repeats_rows(cursor, &*listing.items[0].input, &other.watermarks)? {
            if memory.own.consent.is_none() {
                return ask(
                    &format!("{} gives rows that {} has loaded", listing.name, other.owner),
                    &memory.own.owner,
                    load,
                );
            }
            memory.own.watermarks = other.watermarks.clone();
            break;
        }
    }
    Ok(())
}

/// A run for an earlier slot is after rows that the cursor has passed.
fn warn_if_cursor_is_in_the_way(load: &Load, run: &LoadRun<'_>, advancer: &Advancer<'_>, memory: &mut Memory) {
    let Some(highest) = memory.own.watermarks.values().find_map(|watermark| watermark.highest.as_ref()) else { return };
    let is_for_the_past = match memory.own.slot {
        Some(latest) => run.slot.date_naive() < latest.date_naive(),
        None => advancer.is_after(run.slot + chrono::Days::new(2), highest),
    };
    if is_for_the_past {
        memory.warnings.push(format!(
            "the cursor is at {highest}, so this run for an earlier date asked only for later rows; to load earlier ones again, run `{}`",
            reset_command(&run.owner, load)
        ));
    }
}

fn shown_address(file: &LoadedFile, run: &LoadRun<'_>) -> String {
    let address =
        Path::new(&file.address).strip_prefix(run.dir).map_or(file.address.clone(), |path| path.display().to_string());
    address.rsplit_once(" #").map_or(&*address, |(url, _)| url).to_owned()
}

fn copy_notes(decision: &DueInputs, run: &LoadRun<'_>) -> Vec<String> {
    let describe = |(name, original): &(String, LoadedFile)| {
        let address = shown_address(original, run);
        match original.owner == run.owner {
            true => format!("skipped {name}, a copy of {address}"),
            false => format!("skipped {name}, whose rows {} has loaded from {address}", original.owner),
        }
    };
    let mut notes: Vec<String> = decision.copies.iter().take(NAMED_COPIES).map(describe).collect();
    if let Some(more) = decision.copies.len().checked_sub(NAMED_COPIES).filter(|&more| more > 0) {
        decision.copies.iter().skip(NAMED_COPIES).for_each(|copy| tracing::info!("{}", describe(copy)));
        notes.push(format!("skipped {} likewise, as the log says", text::count(more, "more file")));
    }
    notes
}
