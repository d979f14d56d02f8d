//! Any number of rows in, and the same rows out in the order of their keys.

use std::path::Path;

use crate::base::StepError;
use crate::data::batch::{Batch, PackedRow, RowOrder};
use crate::db::Batches;
use crate::formats::error::Result;
use crate::load::sort::{SortError, Sorter};

pub struct SortedRows<'a> {
    folder: &'a Path,
    sorter: Sorter<'a>,
    batch: Batch,
}

/// Rows come with their keys made, so which columns those are from does not matter.
fn by_key() -> RowOrder {
    RowOrder { key: vec![0], ..RowOrder::default() }
}

impl<'a> SortedRows<'a> {
    /// Rows that do not fit in memory wait in a nameless file in `folder`.
    pub fn new(folder: &'a Path) -> Self {
        let may_pass = false;
        Self { folder, sorter: Sorter::new(0, by_key(), folder, may_pass), batch: Batch::new(0, by_key()) }
    }

    pub fn push(&mut self, row: PackedRow<'_>) -> Result<()> {
        self.batch.push_row(row);
        if self.batch.is_full() {
            let full = std::mem::replace(&mut self.batch, Batch::new(0, by_key()));
            self.sorter.add(full).map_err(|error| cannot_sort(self.folder, error))?;
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Result<Box<Batches<'_>>> {
        let folder = self.folder;
        let last = std::mem::replace(&mut self.batch, Batch::with_room(0, 0, by_key()));
        let mut only = self.sorter.add_last(last).map_err(|error| cannot_sort(folder, error))?;
        let mut merge = self.sorter.merge().map_err(|error| cannot_sort(folder, error))?;
        Ok(Box::new(move || match only.take() {
            Some(batch) => Ok(Some(batch)),
            None => merge.next_batch().map_err(|error| cannot_sort(folder, error)),
        }))
    }
}

fn cannot_sort(folder: &Path, error: SortError) -> StepError {
    let SortError::Io(error) = error else { unreachable!("no row passed through") };
    StepError::Retryable(format!("cannot sort rows in {}: {error}", folder.display()))
}

/// Goes through batches row by row.
pub struct RowCursor<'a> {
    batches: Box<Batches<'a>>,
    /// `None` at the end.
    batch: Option<Batch>,
    index: usize,
}

impl<'a> RowCursor<'a> {
    pub fn new(batches: Box<Batches<'a>>) -> Self {
        Self { batches, batch: Some(Batch::with_room(0, 0, RowOrder::default())), index: 0 }
    }

    /// The current row, until [`advance`](Self::advance) is called.
    #[inline]
    pub fn peek(&mut self) -> Result<Option<PackedRow<'_>>> {
        while self.batch.as_ref().is_some_and(|batch| self.index >= batch.pushed()) {
            // Freed first, so that two are not held at once.
            self.batch = None;
            self.batch = (self.batches)()?;
            self.index = 0;
        }
        Ok(self.batch.as_ref().and_then(|batch| batch.row(self.index)))
    }

    pub fn advance(&mut self) {
        self.index += 1;
    }
}
