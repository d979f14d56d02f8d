//! Reads the source on a thread of its own, so that its rows are decoded while the target takes or gives others.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};

use tokio::runtime::Runtime;

use super::sorted::SortedRows;
use crate::base::progress::Ticker;
use crate::base::{SourceLocation, StepError, text};
use crate::data::batch::{Batch, FULL_BYTES, PackedRow, RowOrder};
use crate::data::losses::Losses;
use crate::db::{self, Dialect, Snapshot, SourceTable};
use crate::formats::error::Result;

/// Rows that need no sorting go in batches that fit the processor's cache.
const SMALL_BATCH_BYTES: usize = 256 << 10;

type SourceJob = Box<dyn FnOnce(&Runtime, &mut Option<Snapshot>) + Send>;

/// The thread ends when this is dropped.
pub struct SourceReader {
    jobs: mpsc::Sender<SourceJob>,
}

impl SourceReader {
    pub fn open(location: &SourceLocation) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| StepError::Retryable(format!("cannot start a reader: {error}")))?;
        let (jobs, queue) = mpsc::channel::<SourceJob>();
        std::thread::spawn(move || {
            let mut snapshot = None;
            queue.into_iter().for_each(|job| job(&runtime, &mut snapshot));
        });
        let (reader, location) = (Self { jobs }, location.clone());
        wait(&reader.start(async move |slot| Snapshot::open(&location).await.map(|opened| *slot = Some(opened))))?;
        Ok(reader)
    }

    fn start<T: Send + 'static>(
        &self,
        job: impl AsyncFnOnce(&mut Option<Snapshot>) -> Result<T> + Send + 'static,
    ) -> Receiver<Result<T>> {
        let (done, outcome) = mpsc::channel();
        // If the thread is gone, so is `done`, and `wait` tells of it.
        let _ = self.jobs.send(Box::new(move |runtime, slot| drop(done.send(runtime.block_on(job(slot))))));
        outcome
    }

    pub fn call<T: Send + 'static>(
        &self,
        job: impl AsyncFnOnce(&mut Snapshot) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        wait(&self.start(async move |slot| job(slot.as_mut().expect("an open source")).await))
    }

    /// Starts to read a table's rows, encoded for `target`. With a `key_order`, they come more or less in that.
    pub fn read(&self, table: &SourceTable, target: Dialect, key_order: &[usize], folder: &Path) -> SourceRows {
        let (sender, batches) = mpsc::sync_channel(if key_order.is_empty() { 8 } else { 0 });
        let reading =
            TableReading { table: table.clone(), target, key_order: key_order.to_vec(), folder: folder.into() };
        let outcome = self.start(async move |slot| reading.run(slot.as_mut().expect("an open source"), sender).await);
        SourceRows { name: table.name.to_string(), batches, outcome, count: 0, losses: None, ticker: Ticker::start() }
    }

    pub fn close(self) -> Result<()> {
        wait(&self.start(async |slot| slot.take().expect("an open source").close().await))
    }
}

fn wait<T>(outcome: &Receiver<Result<T>>) -> Result<T> {
    outcome.recv().unwrap_or_else(|_| Err(StepError::Abort("the source's reader has stopped".to_owned())))
}

/// A table's rows on their way from the source.
pub struct SourceRows {
    name: String,
    batches: Receiver<Batch>,
    outcome: Receiver<Result<Losses>>,
    /// The rows so far.
    pub count: u64,
    /// Set once every row has come.
    pub losses: Option<Losses>,
    ticker: Ticker,
}

impl SourceRows {
    /// `None` only once the whole table has been read.
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        let Ok(batch) = self.batches.recv() else {
            if self.losses.is_none() {
                let outcome = wait(&self.outcome);
                self.losses = Some(outcome.map_err(|error| cannot_read(&self.name, error))?);
            }
            return Ok(None);
        };
        self.count += batch.pushed() as u64;
        self.ticker.say(|| format!("{} of {}", text::count(self.count, "row"), self.name));
        Ok(Some(batch))
    }
}

fn cannot_read(table: &str, error: StepError) -> StepError {
    match error.during(format_args!("cannot read {table}")) {
        StepError::Abort(cause) if cause.contains(" denied") => {
            StepError::Abort(format!("{cause}; let the source's user read it, or add {table} to `exclude`"))
        }
        other => other,
    }
}

struct TableReading {
    table: SourceTable,
    target: Dialect,
    key_order: Vec<usize>,
    folder: PathBuf,
}

impl TableReading {
    async fn run(self, snapshot: &mut Snapshot, sender: SyncSender<Batch>) -> Result<Losses> {
        let send = |batch| sender.send(batch).map_err(|_| StepError::Abort("the rows are no longer wanted".to_owned()));
        let full = if self.key_order.is_empty() { SMALL_BATCH_BYTES } else { FULL_BYTES };
        let new_batch = || Batch::with_room(full, 0, RowOrder::default());
        let (mut batch, mut keyed, mut shuffled) = (new_batch(), Vec::new(), SortedRows::new(&self.folder));
        let mut pass_on = |batch: Batch| match is_mostly_in_order(&batch) {
            true => send(batch),
            false => batch.rows().try_for_each(|row| shuffled.push(row)),
        };
        let mut take = |packed: &[u8]| {
            keyed.clear();
            if !self.key_order.is_empty() {
                keyed.extend_from_slice(packed);
                db::append_key(self.target, &mut keyed, &self.key_order);
            }
            batch.push_row(PackedRow { packed, key: keyed.get(packed.len()..).unwrap_or_default() });
            if batch.size() >= full { pass_on(std::mem::replace(&mut batch, new_batch())) } else { Ok(()) }
        };
        let losses = db::read_encoded(snapshot, &self.table, self.target, &mut take).await?;
        pass_on(batch)?;
        let mut sorted = shuffled.finish()?;
        while let Some(batch) = sorted()? {
            send(batch)?;
        }
        Ok(losses)
    }
}

/// Long rising runs suit an index nearly as well as a sort would, and can be written while more are read.
fn is_mostly_in_order(batch: &Batch) -> bool {
    let falls = batch.rows().zip(batch.rows().skip(1)).filter(|(row, next)| next.key < row.key).count();
    falls * 10 <= batch.pushed()
}
