//! Loads records into a table, all or nothing, in bounded memory, and never by a silent guess.
//!
//! | Before the transaction | |
//! |---|---|
//! | `identity`, `state`, `memory` | What the step remembers, and which of that still holds |
//! | `candidates`, `due` | Which of the source's inputs are new |
//! | `cursor`, `advance` | What to ask the source for, and where the cursor goes next |
//!
//! | Inside it, under `transfer` | |
//! |---|---|
//! | `survey`, `naming`, `plan` | Each column's place |
//! | `values`, `typing`, `spellings`, `units` | Its type, and how its cells are read |
//! | `feed`, `sort`, `rejects` | Records into typed batches for the writer |
//! | `outcome` | What the user is told |

mod advance;
mod candidates;
mod commit;
mod cursor;
mod due;
mod feed;
mod identity;
mod memory;
mod migration;
mod naming;
mod outcome;
mod pending;
mod plan;
mod prepare;
mod record_digest;
mod rejects;
mod reset;
mod settings;
mod sort;
mod spellings;
mod state;
mod survey;
pub mod sync;
mod transfer;
mod typing;
mod units;
mod values;

use std::collections::{HashMap, HashSet};

pub use commit::Commit;
pub use cursor::{Cursor, LookBack, Position};
pub use identity::{Identity, Owner};
pub use outcome::Loaded;
pub use prepare::Recalled;
pub use rejects::{MAX_REJECTS, TABLE as REJECTS_TABLE};
pub use reset::{Reset, reset};
pub use settings::{Load, LoadRun};
pub use state::read_loads;

use self::due::DueInputs;
use self::memory::Memory;
use self::prepare::Prepared;
use self::transfer::{SAMPLE_RECORDS, Transfer, Transferred};
use crate::base::{StepError, clock, text};
use crate::data::names::pair;
use crate::db::{Database, Mode, Table, Writer};
use crate::formats::error::{Result, refuse};
use crate::sources::{Listing, SourceKind};

/// One try at a load's transaction.
struct LoadAttempt<'a> {
    load: &'a Load,
    run: &'a LoadRun<'a>,
    listing: &'a Listing,
    sample: u64,
    will_commit: bool,
}

enum Attempted {
    /// With whether there is anything to commit.
    Done(Box<Loaded>, bool),
    NeedsFullScan,
}

impl Load {
    /// Reads what the step remembers, which says where its source is asked from.
    pub async fn recall(&self, run: &LoadRun<'_>, database: &mut Database) -> Result<Recalled> {
        let table = database.describe_table(&self.target.table).await?;
        Recalled::read(self, run, &table, database).await
    }

    /// Loads what is due of `listing`, which was asked for as `recalled` said.
    pub async fn run(
        &self,
        run: &LoadRun<'_>,
        mut recalled: Recalled,
        listing: &Listing,
        database: &mut Database,
        commit: Commit<'_>,
    ) -> Result<Loaded> {
        let mut attempt = LoadAttempt {
            load: self,
            run,
            listing,
            sample: SAMPLE_RECORDS,
            will_commit: !matches!(commit, Commit::Never),
        };
        let mut prepared = recalled.prepare(self, run, listing)?;
        loop {
            if let Some(earlier) = commit.begin(database).await? {
                return Ok(earlier);
            }
            match attempt.run(database, &mut recalled, &mut prepared).await {
                Ok(Attempted::Done(loaded, has_changes)) => {
                    let ending = if has_changes { commit } else { Commit::Never };
                    ending.end(database, &loaded).await?;
                    return Ok(*loaded);
                }
                Ok(Attempted::NeedsFullScan) => database.rollback().await?,
                Err(error) => {
                    // If this fails too, the connection is lost, and the transaction with it.
                    let _ = database.rollback().await;
                    return Err(error);
                }
            }
            attempt.sample = u64::MAX;
        }
    }
}

impl LoadAttempt<'_> {
    async fn run(
        &self,
        database: &mut Database,
        recalled: &mut Recalled,
        prepared: &mut Prepared,
    ) -> Result<Attempted> {
        let Self { load, run, listing, sample, will_commit } = *self;
        database.lock(&format!("load {}", recalled.table_id)).await?;
        let mut table = database.describe_table(&load.target.table).await?;
        if !recalled.still_holds(&table, database).await? {
            let fresh = Recalled::read(load, run, &table, database).await?;
            if fresh.asked_from != recalled.asked_from {
                return Err(StepError::Retryable("the cursor moved while the source was being read".to_owned()));
            }
            *recalled = fresh;
            *prepared = recalled.prepare(load, run, listing)?;
        }
        let mut memory = recalled.memory.clone();
        let mut loaded = Loaded {
            notes: [&listing.notes[..], &prepared.notes].concat(),
            warnings: [&listing.warnings[..], &memory.warnings].concat(),
            ..Loaded::default()
        };
        self.convert_text_decimals(database, &mut table, &mut memory, &mut loaded).await?;
        let transfer = Transfer { load, run, table: &table, sample, will_commit };
        let mut is_remembered = true;
        match transfer.run(database, &prepared.inputs, &mut memory, &mut loaded).await? {
            Transferred::NeedsFullScan => return Ok(Attempted::NeedsFullScan),
            Transferred::Rows(records) => self.conclude_rows(records, &table, &mut memory, &mut loaded)?,
            Transferred::Nothing
                if load.target.mode == Mode::Replace && !prepared.inputs.is_empty() && !table.is_empty =>
            {
                is_remembered = self.replace_with_nothing(database, &table, &mut memory, &mut loaded).await?;
            }
            Transferred::Nothing => loaded.no_data = Some(self.why_nothing(prepared)),
        }
        if is_remembered {
            remember(&prepared.decision, &mut memory);
        } else {
            // The next run must look again, and warn again.
            memory.table.files.retain(|file| file.owner != run.owner);
        }
        loaded.scrub();
        let is_replaced = load.target.mode == Mode::Replace && loaded.no_data.is_none();
        if is_replaced {
            memory.forget_others();
        }
        let state =
            if table.exists() || loaded.no_data.is_none() { memory.into_state() } else { state::TableState::default() };
        let has_changes = loaded.no_data.is_none() || state != recalled.stored;
        if has_changes {
            state.save(database, &recalled.stored, &table.id, run.dir).await?;
            if is_replaced || table.is_empty {
                let keeps_appends = table.exists() && !is_replaced;
                migration::forget(database, &table, keeps_appends).await?;
            }
        }
        Ok(Attempted::Done(Box::new(loaded), has_changes))
    }

    /// Columns that store their numbers as text get a number type, if that loses no digit.
    async fn convert_text_decimals(
        &self,
        database: &mut Database,
        table: &mut Table,
        memory: &mut Memory,
        loaded: &mut Loaded,
    ) -> Result<()> {
        let converted = database.convert_text_decimals(table, &self.load.target.key).await?;
        if !converted.is_empty() {
            loaded.notes.push(format!("{} now stored as numbers, and no longer as text", converted.join(", ")));
            memory.own.revision += 1;
            *table = database.describe_table(&table.name).await?;
        }
        for column in table.columns.iter().filter(|column| column.is_text_decimal && !column.is_made_by_etld) {
            if !table.is_in_a_key(&column.name) && memory.own.is_first_time(&format!("text {}", column.name)) {
                loaded.warnings.push(outcome::text_decimal_warning(&column.name));
            }
        }
        Ok(())
    }

    fn conclude_rows(&self, records: u64, table: &Table, memory: &mut Memory, loaded: &mut Loaded) -> Result<()> {
        if let Some(stated) = self.listing.stated_count {
            if stated != records {
                refuse!(
                    "{} states {}, and {} were read",
                    self.listing.name,
                    text::count(stated, "record"),
                    text::number(records)
                );
            }
            loaded.notes.push(outcome::stated_count_note(stated));
        }
        loaded.notes.extend(memory.reread.iter().map(|reason| format!("read everything again, as {reason}")));
        let written = &loaded.written;
        if self.load.target.mode == Mode::Replace {
            memory.own.replaced_rows = Some(written.new);
            if !table.is_empty && !self.load.allows_empty {
                let items: Vec<&str> = self.listing.empty_items.iter().map(String::as_str).collect();
                loaded.warnings.extend(outcome::empty_parts_warning(&items));
            }
        }
        if let Some(column) = self.load.item_column.as_ref().filter(|_| written.repeated > 0)
            && pair(&[column], &self.load.target.key) == [None]
        {
            loaded.warnings.push(format!(
                "{} had the key of another; if that is from another item of `each`, add {column} to `key`",
                text::count(written.repeated, "row")
            ));
        }
        memory.own.has_rows |= written.new + written.changed + written.unchanged > 0;
        if written.changed > 0 {
            memory.table.loads.iter_mut().for_each(|other| other.was_overwritten = true);
        }
        let is_only_overlap = written.rows() == written.unchanged + written.repeated && loaded.rejects.count == 0;
        if self.load.cursor.is_some() && is_only_overlap && written.added.is_empty() && memory.reread.is_none() {
            loaded.no_data = Some(format!("nothing new in {}", self.listing.name));
        } else {
            memory.own.loaded_at = Some(clock::now());
        }
        Ok(())
    }

    /// A query's empty answer is certain. A file's or an API's may be an outage. Returns whether the table was emptied.
    async fn replace_with_nothing(
        &self,
        database: &mut Database,
        table: &Table,
        memory: &mut Memory,
        loaded: &mut Loaded,
    ) -> Result<bool> {
        let (source, rows) = (&self.listing.name, text::count(database.count_rows(&table.name).await?, "row"));
        if self.listing.kind != SourceKind::Query && !self.load.allows_empty {
            loaded.no_data = Some(format!("no rows in {source}"));
            loaded.warnings.push(format!(
                "{source} has no rows, which may be an outage, so {} keeps its {rows}; to have it emptied, set allow_empty = true",
                table.name
            ));
            return Ok(false);
        }
        Writer::empty(database, table).await?;
        loaded.notes.push(format!("removed {rows}, as the source has none now"));
        memory.own.has_rows = false;
        memory.own.replaced_rows = Some(0);
        memory.own.loaded_at = Some(clock::now());
        Ok(true)
    }

    fn why_nothing(&self, prepared: &Prepared) -> String {
        let Listing { name, items, waiting, .. } = self.listing;
        match waiting.first() {
            Some(file) if prepared.inputs.is_empty() => format!("{file} is still being written"),
            _ if items.is_empty() => format!("no file matches {name}"),
            _ if prepared.inputs.is_empty() => format!("nothing new in {name}"),
            _ => format!(
                "no new rows in {}",
                prepared.inputs.iter().map(|pending| pending.input.name()).collect::<Vec<_>>().join(", ")
            ),
        }
    }
}

/// Puts the inputs that were read in the place of their earlier versions.
fn remember(decision: &DueInputs, memory: &mut Memory) {
    let forgotten: HashSet<i64> = decision.forget.iter().copied().collect();
    let updates: HashMap<i64, _> = decision.update.iter().map(|file| (file.serial, file)).collect();
    let before = memory.table.files.len();
    // They are added first, so that no serial is used twice.
    memory.table.add_files(decision.remember.iter().cloned());
    let mut has_changed = memory.table.files.len() != before || !forgotten.is_empty();
    memory.table.files.retain(|file| !forgotten.contains(&file.serial));
    for file in &mut memory.table.files {
        if let Some(&update) = updates.get(&file.serial).filter(|update| **update != file) {
            *file = update.clone();
            has_changed = true;
        }
    }
    memory.own.revision += u64::from(has_changed);
    memory.own.was_overwritten = false;
    memory.own.consent = None;
}
