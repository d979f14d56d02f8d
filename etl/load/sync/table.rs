//! Brings one mirror up to date: its columns, then its rows, then its key.

use std::collections::BTreeMap;
use std::path::Path;

use super::evolve::{Evolution, MirrorShape};
use super::outcome::{Synced, SyncedTable, Telling};
use super::reader::SourceReader;
use super::rows::{RowSync, RowsRead};
use super::selection::SelectedTable;
use super::settings::MaxDeletes;
use super::state::MirrorState;
use crate::base::clock::Timestamp;
use crate::data::losses::{ColumnLoss, Loss, Losses};
use crate::db::{DELETED_AT, Database, Keeps, MirrorRows, MirrorTable, SourceTable, StagedChanges};
use crate::formats::error::{Result, refuse};

/// What all the tables of one run share.
pub struct SyncSession<'a> {
    pub reader: &'a SourceReader,
    pub folder: &'a Path,
    pub max_deletes: MaxDeletes,
    /// When the snapshot was taken.
    pub now: Timestamp,
}

/// A table of the target, and the source's that it mirrors.
pub struct TableJob<'a> {
    pub selected: &'a SelectedTable,
    pub mirror: MirrorTable,
    /// What will be stored. Its `columns` and `told` are the last run's until this one has run.
    pub state: MirrorState,
    /// A foreign key of one of the mirrors points to it.
    pub is_parent: bool,
}

/// A table that has been brought up to date, but perhaps for the deletes that wait for its children.
pub struct FinishedTable {
    pub mirror: MirrorTable,
    pub state: MirrorState,
    source: SourceTable,
    shape: MirrorShape,
    waiting: Option<StagedChanges>,
}

impl TableJob<'_> {
    pub async fn run(
        self,
        session: &SyncSession<'_>,
        database: &mut Database,
        synced: &mut Synced,
    ) -> Result<FinishedTable> {
        let source = self.settle_types(session, database, synced)?;
        let Self { selected, mut mirror, mut state, is_parent } = self;
        let old_key = mirror.key.clone();
        let (keeps, is_new) = (state.keeps, !mirror.table.exists());
        let mut shape = MirrorShape::of(&source, keeps, database)?;
        let mut told = BTreeMap::new();
        let mut telling = Telling { synced, told_before: &state.told, told: &mut told };
        let evolution = Evolution {
            mirror: &mut mirror,
            source: &source,
            excluded: &selected.excluded,
            keeps,
            known: &mut state.columns,
            now: session.now,
            telling: &mut telling,
        };
        evolution.run(database, &mut shape).await?;

        let rows = row_sync(session, &mirror, &source, &shape, keeps);
        let RowsRead { counts, losses, stage } = match keeps {
            // Its mirror has passed the check already, and a version that ends is not lost.
            Keeps::Versions => rows.compare(database, MaxDeletes { percent: 100.0 }).await?,
            _ if mirror.table.is_empty => rows.fill(database, is_new).await?,
            _ => rows.compare(database, session.max_deletes).await?,
        };
        tell_of_losses(&mut telling, &mirror, &shape, losses)?;
        if keeps != Keeps::Versions {
            if source.name.lacks_snapshots {
                let line = format!(
                    "{} has an engine with no transactions, so it is read as it is, outside the snapshot",
                    source.name
                );
                telling.lasting("no snapshot".to_owned(), 1, line);
            }
            telling.synced.tables.push(SyncedTable { name: mirror.table.name.to_string(), is_new, counts });
        }
        let mut waiting = None;
        if let Some((stage, staged)) = stage {
            // Its key cannot be built again while rows that are to go are still there.
            let may_wait = is_parent && mirror.has_key(database.dialect(), &shape.primary_key);
            let mut changes = StagedChanges::new(&rows.rows, database, stage, staged, may_wait, session.now)?;
            changes.write(database).await?;
            if changes.waits_for_children() { waiting = Some(changes) } else { changes.finish(database).await? }
        }
        if is_new {
            mirror.mark(database).await?;
        }
        give_key(&mut mirror, &shape.primary_key, keeps, database, &mut telling).await?;
        if !is_new && !mirror.has_key(database.dialect(), &old_key) && mirror.key.len() == shape.primary_key.len() {
            let key = if mirror.key.is_empty() { "none".to_owned() } else { mirror.key.join(", ") };
            telling.synced.note(format!("{}: the primary key is now {key}", mirror.table.name));
        }
        Ok(FinishedTable { mirror, state: MirrorState { told, ..state }, source, shape, waiting })
    }

    /// A column keeps the type that its values gave it, for as long as the source declares it the same way.
    fn settle_types(&self, session: &SyncSession<'_>, database: &Database, synced: &mut Synced) -> Result<SourceTable> {
        let (mut source, mut unsettled) = (self.selected.source.clone(), Vec::new());
        for (place, column) in source.columns.iter_mut().enumerate() {
            match self.state.columns.get(&MirrorTable::column_name(database, &column.name)) {
                Some(known) if known.source == column.types.source && !self.mirror.table.is_empty => {
                    column.types = known.clone()
                }
                _ => unsettled.push(place),
            }
        }
        let dialect = database.dialect();
        if !dialect.enforces_types() {
            return Ok(source);
        }
        let (source, differing) = session.reader.call(async move |snapshot| {
            snapshot.settle_types(&mut source, &unsettled).await.map(|differing| (source, differing))
        })?;
        for column in
            differing.iter().map(|&place| &source.columns[place]).filter(|_| self.state.keeps != Keeps::Versions)
        {
            synced.note(format!(
                "{}.{} is {} here, as the source declares {} but holds other values",
                self.mirror.table.name,
                column.name,
                column.types.declared(dialect),
                column.types.source
            ));
        }
        Ok(source)
    }
}

impl FinishedTable {
    pub async fn make_waiting_deletes(&mut self, database: &mut Database) -> Result<()> {
        match self.waiting.take() {
            Some(changes) => Ok(changes.finish(database).await?),
            None => Ok(()),
        }
    }

    pub async fn verify(&self, session: &SyncSession<'_>, database: &mut Database) -> Result<()> {
        row_sync(session, &self.mirror, &self.source, &self.shape, self.state.keeps).verify(database).await
    }
}

fn row_sync<'a>(
    session: &SyncSession<'a>,
    mirror: &'a MirrorTable,
    source: &'a SourceTable,
    shape: &'a MirrorShape,
    keeps: Keeps,
) -> RowSync<'a> {
    let is_the_sources = shape.columns.iter().any(|column| column.name.eq_ignore_ascii_case(DELETED_AT));
    let marks_deleted = keeps != Keeps::Versions && mirror.table.column(DELETED_AT).is_some() && !is_the_sources;
    let rows = MirrorRows { mirror, columns: &shape.columns, keeps, marks_deleted };
    RowSync { reader: session.reader, source, shape, rows, folder: session.folder }
}

async fn give_key(
    mirror: &mut MirrorTable,
    key: &[String],
    keeps: Keeps,
    database: &mut Database,
    telling: &mut Telling<'_>,
) -> Result<()> {
    if mirror.has_key(database.dialect(), key) {
        return Ok(());
    }
    // A row that was deleted before the source's key changed has no value for the new one, or another row's.
    let has_kept_rows = keeps == Keeps::DeletedRows && mirror.has_values_in(database, DELETED_AT).await?;
    if has_kept_rows && !mirror.fits_key(database, key).await? {
        let (table, key) = (&mirror.table.name, key.join(", "));
        let line =
            format!("{table} has no primary key, as the deleted rows that it keeps do not fit the new one ({key})");
        telling.lasting("no key".to_owned(), 1, line);
        return Ok(());
    }
    Ok(mirror.set_key(database, key).await.map_err(|error| {
        let remedy = "the source's key does not tell its rows apart here; mend them, or `exclude` the table";
        error.during("cannot make its primary key").with_remedy(remedy)
    })?)
}

fn tell_of_losses(telling: &mut Telling<'_>, mirror: &MirrorTable, shape: &MirrorShape, losses: Losses) -> Result<()> {
    let table = &mirror.table.name;
    for ColumnLoss { column, loss, count, sentence } in losses.into_list() {
        let is_key = shape.key.contains(&column);
        let column = &shape.columns[column].name;
        if is_key && loss == Loss::Nulled {
            refuse!("its key {column} would have {sentence}; mend those rows at the source, or `exclude` the table");
        }
        match format!("{table}.{column}: {sentence}") {
            line if loss.is_harmless() => telling.synced.note(line),
            line => telling.lasting(format!("{loss:?} {column}"), count, line),
        }
    }
    Ok(())
}
