//! Reads the inputs by the plan into sorted batches, on a thread of its own beside the writer.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::mpsc::Sender;

use super::pending::{Pending, PendingRecords};
use super::plan::{ColumnMapping, InputMapping, Plan};
use super::rejects::Reject;
use super::sort::{SortError, Sorter};
use crate::base::StepError;
use crate::data::Value;
use crate::data::batch::{Batch, PackedRow};
use crate::data::cell::{Cell, Type};
use crate::data::types::{CastError, ParseOptions, Scratch, may_be_code};
use crate::db::Layout;
use crate::formats::error::quote;
use crate::formats::{ReadingRemark, Records};

pub enum FeedPart {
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
    pub plan: Arc<Plan>,
    pub options: ParseOptions,
    pub max_rejects: u64,
    /// Of two rows with one key, the one that is later in the cursor's order wins.
    pub is_versioned: bool,
    /// The fields whose clearing the user is to hear of.
    pub watched: Vec<usize>,
    /// By field: the column's default, which a JSON record that lacks the key gets.
    pub defaults: Vec<Option<String>>,
    /// How many of the first rows to keep for showing.
    pub previewed_rows: usize,
    /// Where rows may be sorted.
    pub folder: PathBuf,
    pub parts: Sender<FeedPart>,
}

/// What a feed has read.
#[derive(Default)]
pub struct Fed {
    /// In all inputs, with those that were loaded before.
    pub records: u64,
    /// Each input that states how many records it has: its name, that number, and how many it had.
    pub stated_counts: Vec<(String, u64, u64)>,
    pub nans: u64,
    /// By field, how many cells were a word for "no value" that `nulls` does not list; and the first such word.
    pub no_values: BTreeMap<usize, u64>,
    pub first_no_value: Option<String>,
    /// The first remark on each topic, and how many more inputs had one.
    pub remarks: Vec<(ReadingRemark, u64)>,
    pub preview: Vec<Vec<Value>>,
    rejected: u64,
}

impl Fed {
    fn add_remarks(&mut self, remarks: Vec<ReadingRemark>) {
        for remark in remarks {
            match self.remarks.iter_mut().find(|(first, _)| first.topic == remark.topic) {
                Some((_, others)) => {
                    tracing::info!("{}", remark.words);
                    *others += 1;
                }
                None => self.remarks.push((remark, 0)),
            }
        }
    }

    /// `cell` was read as NULL.
    fn count_no_value(&mut self, field: usize, cell: Cell<'_>, options: &ParseOptions) {
        if let Cell::Untyped(text) | Cell::Text(text) = cell
            && !options.is_null(text.trim())
        {
            *self.no_values.entry(field).or_default() += 1;
            self.first_no_value.get_or_insert_with(|| text.to_owned());
        }
    }
}

/// Room for the row that is being read.
#[derive(Default)]
struct RowScratch {
    cell: Scratch,
    version: Vec<u8>,
    /// As in `Layout::is_patch`.
    mask: String,
}

/// What makes a row bad: one of its cells, or the row as a whole.
enum RowFault<'a> {
    Cell(&'a ColumnMapping, CastError),
    Row(String),
}

impl Feed {
    pub fn run(&self, inputs: &[Pending]) -> Result<Fed, FeedStop> {
        let (mut fed, mut scratch) = (Fed::default(), RowScratch::default());
        let mut due: Vec<_> = self.plan.inputs.iter().zip(inputs).collect();
        due.retain(|(mapping, _)| !mapping.columns.is_empty());
        for group in due.chunk_by(|(a, _), (b, _)| a.is_patch == b.is_patch && fields_of(a).eq(fields_of(b))) {
            let layout = self.layout_of(group[0].0);
            self.send(FeedPart::Layout(layout.clone()))?;
            let mut batch = layout.batch();
            // Passing rows through is a guess that their keys will not come again, and a final plan makes none.
            let may_pass = !self.plan.is_final;
            let mut sorter = Sorter::new(layout.width(), layout.order(), &self.folder, may_pass);
            for (mapping, pending) in group {
                let mut reading = pending.open()?;
                while reading.advance()? {
                    if !reading.is_new {
                        continue;
                    }
                    if !self.plan.is_final && outgrows(&*reading.records, mapping) {
                        return Err(FeedStop::NeedsFullScan);
                    }
                    if let Err(fault) = self.push(&reading, mapping, &mut batch, &mut scratch, &mut fed) {
                        batch.drop_row();
                        fed.rejected += 1;
                        self.reject(pending.input.name(), &*reading.records, fault, fed.rejected)?;
                        continue;
                    }
                    if fed.preview.len() < self.previewed_rows {
                        fed.preview.push(self.last_row(&batch, mapping));
                    }
                    if batch.is_full() {
                        self.send_sorted(sorter.add(batch))?;
                        batch = layout.batch();
                    }
                }
                fed.records += reading.seen;
                fed.add_remarks(reading.records.remarks());
                let stated = reading.records.stated_count();
                fed.stated_counts.extend(stated.map(|stated| (pending.input.name().to_owned(), stated, reading.seen)));
            }
            self.send_sorted(sorter.add_last(batch))?;
            let mut merge = sorter.merge().map_err(|error| self.unsorted(error))?;
            while self.send_sorted(merge.next_batch())? {}
        }
        Ok(fed)
    }

    /// With a value for each of the plan's fields.
    fn last_row(&self, batch: &Batch, mapping: &InputMapping) -> Vec<Value> {
        let mut row = vec![Value::Null; self.plan.fields.len()];
        let cells = batch.rows().last().into_iter().flat_map(PackedRow::cells);
        fields_of(mapping).zip(cells).for_each(|(field, cell)| row[field] = Value::of_cell(cell));
        row
    }

    fn layout_of(&self, mapping: &InputMapping) -> Layout {
        let fields = fields_of(mapping).map(|field| self.plan.fields[field].clone()).collect();
        let mut layout = Layout::new(&self.plan.target, fields);
        layout.is_patch = mapping.is_patch;
        layout.is_versioned = self.is_versioned;
        layout.watched =
            self.watched.iter().filter_map(|watched| fields_of(mapping).position(|field| field == *watched)).collect();
        layout
    }

    fn push<'a>(
        &self,
        reading: &PendingRecords<'_>,
        input: &'a InputMapping,
        batch: &mut Batch,
        scratch: &mut RowScratch,
        fed: &mut Fed,
    ) -> Result<(), RowFault<'a>> {
        if let Some(flaw) = reading.flaw() {
            return Err(RowFault::Row(flaw));
        }
        let records = &*reading.records;
        let present = records.columns().len();
        let is_set = |mapping: &ColumnMapping| {
            mapping.column.iter().chain(&mapping.parents).any(|&column| column < present && records.has(column))
        };
        for mapping in &input.columns {
            if let Some(default) = self.defaults[mapping.field].as_ref().filter(|_| !is_set(mapping))
                && let Ok(cell) = mapping.reader.read_default(default, &mut scratch.cell)
            {
                batch.push(cell);
                continue;
            }
            let cell = match (mapping.column.filter(|&column| column < present), mapping.reader.kind) {
                (None, _) => Cell::Null,
                (Some(column), Some(Type::Text)) => records.cell_as_written(column),
                (Some(column), _) => records.cell(column),
            };
            let error = match mapping
                .reader
                .read(cell, &self.options, &mut scratch.cell)
                .map(|read| mapping.limit.converted(read))
            {
                Ok(Cell::Null) if mapping.required && (mapping.is_key || !input.is_patch || is_set(mapping)) => {
                    CastError::Missing
                }
                Ok(Cell::Null) => {
                    fed.count_no_value(mapping.field, cell, &self.options);
                    batch.push(Cell::Null);
                    continue;
                }
                Ok(_) if mapping.is_unsure_key && may_be_code(cell, mapping.reader.mark) => CastError::UnsureKey,
                Ok(cell) if let Some(error) = mapping.limit.cast_error(cell) => error,
                Ok(cell) => {
                    fed.nans += u64::from(matches!(cell, Cell::Float(number) if number.is_nan()));
                    batch.push(cell);
                    continue;
                }
                Err(error) => error,
            };
            return Err(RowFault::Cell(mapping, error));
        }
        if input.is_patch {
            scratch.mask.clear();
            scratch.mask.extend(input.columns.iter().map(|mapping| if is_set(mapping) { '1' } else { '0' }));
            batch.push(Cell::Text(&scratch.mask));
        }
        if self.is_versioned {
            reading.write_version(&mut scratch.version);
        }
        batch.end_row(&scratch.version);
        Ok(())
    }

    /// Sets a bad row aside, or fails the load if that is not allowed.
    fn reject(&self, input: &str, records: &dyn Records, fault: RowFault<'_>, rejected: u64) -> Result<(), FeedStop> {
        let (mut place, mut needs_setting) = (format!("{input} {}", records.place()), false);
        let reason = match fault {
            RowFault::Row(flaw) => flaw,
            RowFault::Cell(..) if !self.plan.is_final => return Err(FeedStop::NeedsFullScan),
            RowFault::Cell(mapping, error) => {
                needs_setting = error.needs_setting();
                let column = mapping.column.filter(|&column| column < records.columns().len());
                let value = column.map(|column| records.cell_as_written(column).to_string()).unwrap_or_default();
                let header = column.map(|column| &records.columns()[column]).filter(|header| !header.is_empty());
                place += &format!(", column {}", header.unwrap_or(&self.plan.fields[mapping.field].name));
                let remedy = match self.plan.remedies.get(&mapping.field) {
                    Some((kind, sql)) if error.needs_wider_column() || *kind == Type::Text => {
                        format!("; etld widens no key and no column that it did not make, so run: {sql}")
                    }
                    _ if mapping.column.is_none() => {
                        "; if records hold only what changed, set partial = true".to_owned()
                    }
                    _ => String::new(),
                };
                format!("{} {error}{remedy}", quote(&value))
            }
        };
        let failure = match self.max_rejects {
            _ if needs_setting => format!("{place}: {reason}"),
            0 => format!("{place}: {reason} (`max_rejects` would set such rows aside)"),
            most if rejected > most => format!("{place}: {reason} (more bad rows than max_rejects = {most})"),
            _ => return self.send(FeedPart::Reject(Reject { place, reason, record: records.raw().to_owned() })),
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
        self.send(FeedPart::Rows(batch))?;
        // Starting the next batch before the writer has taken this one would put three in memory.
        Handle::current().block_on(self.parts.reserve()).map(|_| true).map_err(|_| FeedStop::Abandoned)
    }

    fn send(&self, part: FeedPart) -> Result<(), FeedStop> {
        self.parts.blocking_send(part).map_err(|_| FeedStop::Abandoned)
    }
}

fn fields_of(input: &InputMapping) -> impl Iterator<Item = usize> {
    input.columns.iter().map(|mapping| mapping.field)
}

/// Whether a record has a value in a column that the plan left out for having none.
fn outgrows(records: &dyn Records, input: &InputMapping) -> bool {
    let present = records.columns().len();
    let is_filled =
        |&column: &usize| column < present && !matches!(records.cell(column), Cell::Null | Cell::Untyped(""));
    present > input.width || input.blank.iter().any(is_filled)
}
