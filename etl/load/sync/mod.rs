//! Mirrors tables of another database: one snapshot of the source, into one transaction on the target.
//!
//! Nothing is taken on trust from an earlier run. Every row of the source is compared with the target's, so
//! whatever made them differ is put right. The price is that each run reads both sides whole.

mod compare;
mod evolve;
mod outcome;
mod reader;
mod rows;
mod selection;
mod settings;
mod sorted;
mod state;
mod table;

use std::collections::BTreeMap;
use std::path::Path;

use chrono::SubsecRound;

pub use self::outcome::Synced;
pub use self::settings::{MaxDeletes, Mirror, NamePattern, Selection, TargetNames};
pub use self::state::read_mirrors;

use self::outcome::Telling;
use self::reader::SourceReader;
use self::selection::{Selected, SelectedTable};
use self::state::{MirrorState, MirrorStates};
use self::table::{SyncSession, TableJob};
use super::commit::Commit;
use crate::base::clock::{self, Timestamp};
use crate::base::{Location, SourceLocation};
use crate::data::TableName;
use crate::db::{Database, Keeps, MirrorTable};
use crate::formats::error::{Result, refuse};

const COMMAND: &str = "etld sync";
const HISTORY_SUFFIX: &str = "_history";

pub struct SyncRun<'a> {
    pub target: &'a Location,
    /// For rows that are being sorted.
    pub scratch_dir: &'a Path,
    pub commit: Commit<'a>,
}

impl Mirror {
    pub async fn sync(&self, run: &SyncRun<'_>, database: &mut Database) -> Result<Synced> {
        // An earlier attempt may have committed, and the source be out of reach since.
        if let Commit::With(receipt) = run.commit
            && let Some(earlier) = receipt.find(database).await?
        {
            return Ok(earlier);
        }
        let reader = SourceReader::open(&self.from)?;
        if let Some(earlier) = run.commit.begin(database).await? {
            return Ok(earlier);
        }
        let synced = self.sync_tables(run, &reader, database).await?;
        reader.close()?;
        run.commit.end(database, &synced).await?;
        Ok(synced)
    }

    async fn sync_tables(&self, run: &SyncRun<'_>, reader: &SourceReader, database: &mut Database) -> Result<Synced> {
        MirrorTable::prepare_transaction(database).await?;
        // The snapshot is taken under the lock, so that an older one is never written over a newer.
        database.lock(&format!("sync {}", self.from)).await?;
        let mut states = read_mirrors(database).await?;
        let is_own_database = SourceLocation::Database(run.target.clone()).to_string() == self.from.to_string();
        let mirrors =
            states.values().filter(|_| is_own_database).map(|state| TableName::parse(&state.table).to_string());
        let (selection, mirrors): (_, Vec<_>) = (self.selection.clone(), mirrors.collect());
        let selected = reader.call(async move |snapshot| selection::select(snapshot, &selection, &mirrors).await)?;
        let now = clock::now().trunc_subsecs(6);
        let by = match run.commit {
            Commit::With(receipt) => format!("{}/{}", receipt.pipeline, receipt.part),
            Commit::Plain | Commit::Never => COMMAND.to_owned(),
        };
        let claim = Claim { by: &by, source: self.from.to_string(), now };
        let jobs = self.plan(&selected, &claim, &mut states, database).await?;

        let session = SyncSession { reader, folder: run.scratch_dir, max_deletes: self.max_deletes, now };
        let (mut synced, mut finished) = (Synced::default(), Vec::new());
        for job in jobs {
            let activity = format!("cannot sync {}", job.mirror.table.name);
            finished.push(job.run(&session, database, &mut synced).await.map_err(|error| error.during(activity))?);
        }
        for table in finished.iter_mut().rev() {
            let activity = format!("cannot sync {}", table.mirror.table.name);
            table.make_waiting_deletes(database).await.map_err(|error| error.during(activity))?;
        }
        // Only now, as a write to one table may reach another.
        for table in &finished {
            if table.mirror.has_triggers {
                let activity = format!("cannot sync {}", table.mirror.table.name);
                table.verify(&session, database).await.map_err(|error| error.during(activity))?;
            }
            state::save(database, &table.mirror.table.id, Some(&table.state)).await?;
        }
        states.retain(|_, state| claim.is_same_sync(state));
        tell_of_tables_left_behind(states, &selected, &claim, database, &mut synced).await?;
        Ok(synced)
    }

    /// Finds the target of each table, and takes its state out of `states`. Nothing is written yet.
    async fn plan<'a>(
        &self,
        selected: &'a Selected,
        claim: &Claim<'_>,
        states: &mut MirrorStates,
        database: &mut Database,
    ) -> Result<Vec<TableJob<'a>>> {
        let (mut jobs, mut sources) = (Vec::new(), BTreeMap::new());
        for table in &selected.tables {
            let name = self.target_of(&table.source.name, database.dialect());
            let history = table.has_history.then(|| (name.with_suffix(HISTORY_SUFFIX), Keeps::Versions));
            for (mut name, keeps) in [(name, self.keeps)].into_iter().chain(history) {
                name.table = database.dialect().column_name(&name.table);
                let mirror = MirrorTable::describe(database, &name).await?;
                if let Some(other) = sources.insert(mirror.table.id.clone(), &table.source.name) {
                    refuse!(
                        "{other} and {} would both go into {name}; put {{{{ table }}}} into `into`, or `exclude` one",
                        table.source.name
                    );
                }
                let state = claim.take(&mirror, table, keeps, states.remove(&mirror.table.id))?;
                jobs.push(TableJob { selected: table, mirror, state, is_parent: false });
            }
        }
        Ok(parents_first(jobs))
    }
}

/// Puts each table after those that its foreign keys point to, as far as they form no circle.
fn parents_first(mut jobs: Vec<TableJob<'_>>) -> Vec<TableJob<'_>> {
    let parents: Vec<String> = jobs.iter().flat_map(|job| job.mirror.parents.clone()).collect();
    jobs.iter_mut().for_each(|job| job.is_parent = parents.contains(&job.mirror.table.id));
    let mut ordered = Vec::new();
    while !jobs.is_empty() {
        let waits = |job: &TableJob<'_>| {
            let is_pending = |parent: &String| jobs.iter().any(|other| other.mirror.table.id == *parent);
            job.mirror.parents.iter().filter(|parent| **parent != job.mirror.table.id).any(is_pending)
        };
        let next = jobs.iter().position(|job| !waits(job)).unwrap_or(0);
        ordered.push(jobs.remove(next));
    }
    ordered
}

/// Who is syncing, from where, and when.
struct Claim<'a> {
    by: &'a str,
    source: String,
    now: Timestamp,
}

impl Claim<'_> {
    /// A step stays itself when its source moves. Each source of the command counts as a sync of its own.
    fn is_same_sync(&self, state: &MirrorState) -> bool {
        state.by == self.by && (self.by != COMMAND || state.source == self.source)
    }

    /// The state with which this run goes on in `mirror`, if that table is its to write.
    fn take(
        &self,
        mirror: &MirrorTable,
        table: &SelectedTable,
        keeps: Keeps,
        known: Option<MirrorState>,
    ) -> Result<MirrorState> {
        const ADVICE: &str = "drop or rename it, or mirror under other names with into = \"raw_{{ table }}\"";
        let (name, source_table) = (&mirror.table.name, table.source.name.to_string());
        let (columns, told) = match known.filter(|_| mirror.is_marked) {
            _ if !mirror.table.exists() => Default::default(),
            None => refuse!("{name} is already in the target, and this sync did not make it; {ADVICE}"),
            Some(known) => {
                let has_same_role = (known.keeps == Keeps::Versions) == (keeps == Keeps::Versions);
                // As when a step is renamed, or was first tried as a command.
                let is_same_work = known.source == self.source && known.keeps == keeps;
                let is_own = (self.is_same_sync(&known) && has_same_role) || is_same_work;
                if !is_own || !known.source_table.eq_ignore_ascii_case(&source_table) {
                    refuse!(
                        "{name} is already in the target, where {} keeps it for {} of {}; {ADVICE}",
                        known.by,
                        known.source_table,
                        known.source
                    );
                }
                (known.columns, known.told)
            }
        };
        let (by, source) = (self.by.to_owned(), self.source.clone());
        Ok(MirrorState { by, source, source_table, table: name.sql(), keeps, synced_at: self.now, columns, told })
    }
}

/// `left` are the mirrors that this sync made, and did not write in this run.
async fn tell_of_tables_left_behind(
    left: MirrorStates,
    selected: &Selected,
    claim: &Claim<'_>,
    database: &mut Database,
    synced: &mut Synced,
) -> Result<()> {
    for (id, mut state) in left {
        let table = TableName::parse(&state.table);
        if !database.has_table(&table).await? {
            state::save(database, &id, None).await?;
            continue;
        }
        let (source, since) = (&state.source_table, state.synced_at.date_naive());
        let is_gone = selected.listed.iter().all(|name| name.to_string() != *source);
        let told_before = state.told.clone();
        let mut telling = Telling { synced, told_before: &told_before, told: &mut state.told };
        if is_gone && state.keeps != Keeps::Versions {
            let line =
                format!("{source} is gone from the source; {table} stays as it was on {since} until you drop it");
            telling.lasting("dropped".to_owned(), 1, line);
        } else if !is_gone && claim.by != COMMAND && telling.told.insert("left out".to_owned(), 1).is_none() {
            synced.note(format!("{table} is no longer synced, and stays as it was on {since}"));
        }
        state::save(database, &id, Some(&state)).await?;
    }
    Ok(())
}
