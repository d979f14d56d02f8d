//! Makes one mirror's rows equal to its source's.

use std::path::Path;

use super::compare::{Difference, Differences, RowComparison};
use super::evolve::MirrorShape;
use super::outcome::SyncCounts;
use super::reader::SourceReader;
use super::settings::MaxDeletes;
use crate::base::text;
use crate::data::batch::{Batch, PackedRow, RowOrder};
use crate::data::losses::Losses;
use crate::db::{Database, Dialect, Keeps, MirrorRows, SourceTable, StagedRows};
use crate::formats::error::{Result, refuse};

const CHANGES_BATCH_BYTES: usize = 1 << 20;

pub struct RowSync<'a> {
    pub reader: &'a SourceReader,
    pub source: &'a SourceTable,
    pub shape: &'a MirrorShape,
    pub rows: MirrorRows<'a>,
    /// For rows that are being sorted.
    pub folder: &'a Path,
}

pub struct RowsRead {
    pub counts: SyncCounts,
    pub losses: Losses,
    /// The table that holds the changes still to be made, if there are any.
    pub stage: Option<(String, StagedRows)>,
}

impl RowSync<'_> {
    /// Copies every row into a table that has none. `is_new` says that it was made in this transaction.
    pub async fn fill(&self, database: &mut Database, is_new: bool) -> Result<RowsRead> {
        let dialect = database.dialect();
        let key_order = if dialect.prefers_key_order() { &self.shape.key[..] } else { &[] };
        let mut source = self.reader.read(self.source, dialect, key_order, self.folder);
        let taken = self.rows.fill(database, is_new, &mut || source.next_batch()).await?;
        if taken != source.count {
            refuse!(
                "it took {} of {}; drop the trigger or rule that stands in the way",
                text::number(taken),
                text::count(source.count, "row")
            );
        }
        let counts = SyncCounts { rows: taken, new: taken, ..SyncCounts::default() };
        Ok(RowsRead { counts, losses: source.losses.unwrap_or_default(), stage: None })
    }

    /// Finds the rows that differ, and stages them.
    pub async fn compare(&self, database: &mut Database, max_deletes: MaxDeletes) -> Result<RowsRead> {
        let dialect = database.dialect();
        let mut source = self.reader.read(self.source, dialect, &[], self.folder);
        let mut comparison =
            RowComparison::new(Box::new(|| source.next_batch()), dialect, &self.shape.match_by, self.folder);
        self.rows.scan(database, |stored| comparison.take_stored(stored)).await?;
        let live_rows = comparison.live_rows;
        let mut changes = Changes::new(&self.rows, dialect, comparison.finish()?);
        let stage = match changes.next_batch()? {
            Some(first) => {
                let mut first = Some(first);
                let mut batches = || first.take().map_or_else(|| changes.next_batch(), |first| Ok(Some(first)));
                Some(self.rows.stage(database, &mut batches).await?)
            }
            None => None,
        };
        let Changes { counts, staged, purged, .. } = { changes };
        drop(comparison);
        let counts = SyncCounts { rows: source.count, ..counts };
        // With no key, a changed row cannot be told from a deleted one and a new one.
        let deleted =
            if self.shape.key.is_empty() { counts.deleted.saturating_sub(counts.new) } else { counts.deleted };
        max_deletes.check(&self.rows.mirror.table.name, live_rows + purged, deleted, counts.rows)?;
        Ok(RowsRead { counts, losses: source.losses.unwrap_or_default(), stage: stage.map(|stage| (stage, staged)) })
    }

    /// Compares again, for a table in which a write may not have stayed as it was made.
    pub async fn verify(&self, database: &mut Database) -> Result<()> {
        let dialect = database.dialect();
        let mut source = self.reader.read(self.source, dialect, &[], self.folder);
        let mut comparison =
            RowComparison::new(Box::new(|| source.next_batch()), dialect, &self.shape.key, self.folder);
        self.rows.scan(database, |stored| comparison.take_stored(stored)).await?;
        if Changes::new(&self.rows, dialect, comparison.finish()?).next_batch()?.is_some() {
            refuse!(
                "a trigger, rule or foreign key changes the rows that are written to it; drop that, or `exclude` the table"
            );
        }
        Ok(())
    }
}

/// Turns differences into the changes that a table of its kind needs, and counts them.
struct Changes<'a> {
    rows: &'a MirrorRows<'a>,
    dialect: Dialect,
    differences: Differences<'a>,
    counts: SyncCounts,
    staged: StagedRows,
    /// The rows that were marked deleted, in a table that no longer keeps those.
    purged: u64,
}

impl<'a> Changes<'a> {
    fn new(rows: &'a MirrorRows<'a>, dialect: Dialect, differences: Differences<'a>) -> Self {
        Self { rows, dialect, differences, counts: SyncCounts::default(), staged: StagedRows::default(), purged: 0 }
    }

    fn next_batch(&mut self) -> Result<Option<Batch>> {
        let Self { rows, dialect, differences, counts, staged, purged } = self;
        let (mut batch, mut change) = (Batch::with_room(CHANGES_BATCH_BYTES, 0, RowOrder::default()), Vec::new());
        let mut is_unfinished = true;
        while is_unfinished && batch.size() < CHANGES_BATCH_BYTES {
            is_unfinished = differences.next(|difference| {
                let (locator, row, told, made) = match difference {
                    Difference::OnlyStored { is_deleted: true, .. } if rows.keeps == Keeps::DeletedRows => return,
                    Difference::OnlyStored { locator, is_deleted } => {
                        *purged += u64::from(is_deleted);
                        (Some(locator), None, &mut counts.deleted, &mut staged.deletes)
                    }
                    Difference::OnlyInSource(row) => (None, Some(row), &mut counts.new, &mut staged.inserts),
                    Difference::Both { row, locator, is_deleted } => {
                        let told = if is_deleted { &mut counts.new } else { &mut counts.changed };
                        (Some(locator), Some(row), told, &mut staged.updates)
                    }
                };
                *told += 1;
                *made += 1;
                change.clear();
                rows.encode_change(*dialect, locator, row, &mut change);
                batch.push_row(PackedRow { key: &[], packed: &change });
            })?;
        }
        Ok((batch.pushed() > 0).then_some(batch))
    }
}
