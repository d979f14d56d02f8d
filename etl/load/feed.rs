//! Reads the inputs by the plan into sorted batches, on a thread of its own beside the writer.

use std::path::PathBuf;

use tokio::runtime::Handle;
use tokio::sync::mpsc::Sender;

use super::plan::{InputMapping, Plan};
use super::rejects::Reject;
use super::sort::{SortError, Sorter};
use crate::base::StepError;
use crate::data::batch::Batch;
use crate::data::cell::{Cell, Type};
use crate::data::types::{CastError, ParseOptions, may_be_code};
use crate::db::write::Layout;
use crate::formats::Records;
use crate::formats::error::quote;
use crate::sources::{Memo, Pending};

pub enum Part {
    /// The layout of the batches that follow.
    Layout(Layout),
    Rows(Batch),
    Reject(Reject),
}

/// Why feeding ended early.
pub enum FeedStop {
    /// A record does not fit a plan that was made from a sample, or the order that it began in.
    NeedsFullScan,
    /// Nobody takes the parts any more.
    Abandoned,
    Failed(StepError),
}

impl From<StepError> for FeedStop {
    fn from(error: StepError) -> Self {
        Self::Failed(error)
    }
}

pub struct Feed {
    pub plan: Plan,
    pub options: ParseOptions,
    pub max_rejects: u64,
    /// Where rows may be sorted.
    pub folder: PathBuf,
    pub parts: Sender<Part>,
}

/// What makes a row bad: a cell, by column and misfit, or the row as a whole.
enum Fault {
    Cell(usize, CastError),
    Row(String),
}

impl Feed {
    /// Returns what to remember of the inputs.
    pub fn run(&self, inputs: Vec<Pending>) -> Result<Vec<Memo>, FeedStop> {
        let mut memos = Vec::new();
        let mut rejected = 0;
        let mut scratch = String::new();
        let mut inputs = inputs.into_iter();
        let fields = |route: &InputMapping| route.lanes.iter().map(|lane| lane.field).collect::<Vec<_>>();
        for routes in self.plan.routes.chunk_by(|a, b| fields(a) == fields(b)) {
            if routes[0].lanes.is_empty() {
                memos.extend(
                    inputs
                        .by_ref()
                        .take(routes.len())
                        .filter_map(|Pending { memo, skip, .. }| memo.map(|memo| Memo { records: skip, ..memo })),
                );
                continue;
            }
            let own_fields = fields(&routes[0]).into_iter().map(|field| self.plan.fields[field].clone());
            let layout = Layout::new(&self.plan.target, own_fields.collect());
            self.send(Part::Layout(layout.clone()))?;
            let mut batch = layout.batch();
            // Passing rows through is a guess that their keys will not come again, and a final plan makes none.
            let mut sorter = Sorter::new(&layout, &self.folder, !self.plan.is_final);
            for (route, Pending { input, skip, memo }) in routes.iter().zip(inputs.by_ref()) {
                let mut records = input.open()?;
                let mut seen = 0;
                while records.advance()? {
                    seen += 1;
                    if seen <= skip {
                        continue;
                    }
                    if !self.plan.is_final && outgrows(&*records, route) {
                        return Err(FeedStop::NeedsFullScan);
                    }
                    if let Err(fault) = self.push(&*records, route, &mut batch, &mut scratch) {
                        batch.drop_row();
                        rejected += 1;
                        self.reject(input.name(), &*records, fault, rejected)?;
                    } else if batch.is_full() {
                        self.send_sorted(sorter.add(batch, false))?;
                        batch = layout.batch();
                    }
                }
                memos.extend(memo.map(|memo| Memo { records: seen, ..memo }));
            }
            self.send_sorted(sorter.add(batch, true))?;
            let mut merge = sorter.merge().map_err(|error| self.unsorted(error))?;
            while self.send_sorted(merge.next_batch())? {}
        }
        Ok(memos)
    }

    fn push(
        &self,
        records: &dyn Records,
        route: &InputMapping,
        batch: &mut Batch,
        scratch: &mut String,
    ) -> Result<(), Fault> {
        if let Some(flaw) = records.flaw() {
            return Err(Fault::Row(flaw));
        }
        let present = records.columns().len();
        for lane in &route.lanes {
            let cell = match lane.reader.kind {
                _ if lane.column >= present => Cell::Null,
                Some(Type::Text) => records.cell_as_written(lane.column),
                _ => records.cell(lane.column),
            };
            let cast_error = match lane.reader.read(cell, &self.options, scratch) {
                Ok(Cell::Null) if lane.required => CastError::Missing,
                Ok(_) if lane.is_unsure_key && may_be_code(cell, lane.reader.mark) => CastError::UnsureKey,
                Ok(cell) if let Some(cast_error) = lane.limit.cast_error(cell) => cast_error,
                Ok(cell) => {
                    batch.push(cell);
                    continue;
                }
                Err(cast_error) => cast_error,
            };
            return Err(Fault::Cell(lane.column, cast_error));
        }
        batch.end_row();
        Ok(())
    }

    /// Sets a bad row aside, or fails the load if that is not allowed.
    fn reject(&self, input: &str, records: &dyn Records, fault: Fault, rejected: u64) -> Result<(), FeedStop> {
        let (mut place, mut needs_setting) = (format!("{input} {}", records.place()), false);
        let reason = match fault {
            Fault::Row(flaw) => flaw,
            Fault::Cell(..) if !self.plan.is_final => return Err(FeedStop::NeedsFullScan),
            Fault::Cell(column, cast_error) => {
                needs_setting = cast_error.needs_setting();
                let header = records.columns().get(column);
                let value = header.map(|_| records.cell_as_written(column).to_string()).unwrap_or_default();
                let header = header.filter(|header| !header.is_empty()).cloned();
                place += &format!(", column {}", header.unwrap_or_else(|| (column + 1).to_string()));
                format!("{} {cast_error}", quote(&value))
            }
        };
        let failure = match self.max_rejects {
            _ if needs_setting => format!("{place}: {reason}"),
            0 => format!("{place}: {reason} (`max_rejects` would set such rows aside)"),
            most if rejected > most => format!("{place}: {reason} (more bad rows than max_rejects = {most})"),
            _ => return self.send(Part::Reject(Reject { place, reason, record: records.raw().to_owned() })),
        };
        Err(StepError::Abort(failure).into())
    }

    fn unsorted(&self, error: SortError) -> FeedStop {
        let SortError::Io(error) = error else { return FeedStop::NeedsFullScan };
        StepError::Retryable(format!("cannot sort the rows in {}: {error}", self.folder.display())).into()
    }

    /// Sends the batch that sorting gave, and says whether it gave one.
    fn send_sorted(&self, sorted: Result<Option<Batch>, SortError>) -> Result<bool, FeedStop> {
        let Some(batch) = sorted.map_err(|error| self.unsorted(error))? else { return Ok(false) };
        self.send(Part::Rows(batch))?;
        // Starting the next batch before the writer has taken this one would put three in memory.
        Handle::current().block_on(self.parts.reserve()).map(|_| true).map_err(|_| FeedStop::Abandoned)
    }

    fn send(&self, part: Part) -> Result<(), FeedStop> {
        self.parts.blocking_send(part).map_err(|_| FeedStop::Abandoned)
    }
}

/// Whether a record has a value in a column that the plan left out for having none.
fn outgrows(records: &dyn Records, route: &InputMapping) -> bool {
    let present = records.columns().len();
    let is_filled =
        |&column: &usize| column < present && !matches!(records.cell(column), Cell::Null | Cell::Untyped(""));
    present > route.width || route.blank.iter().any(is_filled)
}
