//! Puts any number of rows in key order, with each key once, in bounded memory.
//!
//! A B-tree takes rows in order several times faster, and at the same pace however large it grows.
//! Batches that come in order pass straight through. From the first that does not, each is saved
//! to a temporary file as a sorted run, and the runs are merged at the end.

use std::cmp::Ordering;
use std::collections::binary_heap::{BinaryHeap, PeekMut};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::data::batch::{Batch, PackedRow, RowOrder, compare_keys};

const WRITE_BYTES: usize = 128 << 10;
/// Shared by the runs of a merge, until so many would leave each less than a page.
const MERGE_BYTES: usize = 4 << 20;

pub enum SortError {
    /// A key came again after its row had passed through.
    PassedTooSoon,
    Io(io::Error),
}

impl From<io::Error> for SortError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

pub struct Sorter<'a> {
    width: usize,
    order: RowOrder,
    folder: &'a Path,
    may_pass: bool,
    last_passed: Vec<u8>,
    /// The keys that passed through, then the runs.
    file: Option<BufWriter<File>>,
    length: u64,
    run_starts: Vec<u64>,
    /// The rows left out of the runs for a later one.
    repeated: usize,
}

impl<'a> Sorter<'a> {
    pub fn new(width: usize, order: RowOrder, folder: &'a Path, may_pass: bool) -> Self {
        Self {
            width,
            order,
            folder,
            may_pass,
            last_passed: Vec::new(),
            file: None,
            length: 0,
            run_starts: Vec::new(),
            repeated: 0,
        }
    }

    /// Returns the batch if it can be written now.
    pub fn add(&mut self, batch: Batch) -> Result<Option<Batch>, SortError> {
        self.take(batch, false)
    }

    /// The same for a batch that no other follows.
    pub fn add_last(&mut self, batch: Batch) -> Result<Option<Batch>, SortError> {
        self.take(batch, true)
    }

    fn take(&mut self, mut batch: Batch, is_last: bool) -> Result<Option<Batch>, SortError> {
        let order = self.order.clone();
        if !order.sorts() {
            return Ok(Some(batch));
        }
        let was_sorted = batch.sort();
        let is_past = |key: &[u8]| *key > *self.last_passed && !order.replaces(key, &self.last_passed);
        let follows = self.run_starts.is_empty() && batch.rows().next().is_none_or(|row| is_past(row.key));
        if follows && is_last {
            return Ok(Some(batch));
        }
        // With no key, a row of an earlier version could still come, and nothing would tell.
        if follows && was_sorted && self.may_pass && !order.key.is_empty() {
            self.save(batch.rows().map(|row| PackedRow { packed: &[], ..row }))?;
            self.last_passed = batch.rows().next_back().expect("a full batch").key.to_vec();
            return Ok(Some(batch));
        }
        self.run_starts.push(self.length);
        self.repeated += batch.repeated;
        self.save(batch.rows())?;
        Ok(None)
    }

    fn save<'r>(&mut self, rows: impl Iterator<Item = PackedRow<'r>>) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(BufWriter::with_capacity(WRITE_BYTES, tempfile::tempfile_in(self.folder)?)),
        };
        for PackedRow { key, packed } in rows {
            let lengths = [key, packed].map(|part| (part.len() as u32).to_le_bytes());
            for part in [lengths.as_flattened(), key, packed] {
                file.write_all(part)?;
                self.length += part.len() as u64;
            }
        }
        file.flush()
    }

    /// The rows that were held back.
    pub fn merge(&self) -> Result<Merge<'_>, SortError> {
        let mut runs = BinaryHeap::new();
        if let Some(file) = self.file.as_ref().filter(|_| !self.run_starts.is_empty()) {
            let bounds = [&[0], &self.run_starts[..], &[self.length]].concat();
            let buffer = (MERGE_BYTES / bounds.len()).clamp(4 << 10, 64 << 10);
            for (age, ends) in bounds.windows(2).enumerate() {
                let reader =
                    BufReader::with_capacity(buffer, FileSection { file: file.get_ref(), left: ends[0]..ends[1] });
                let mut run = Box::new(SortedRun { age, reader, key: Vec::new(), packed_length: 0 });
                if run.advance()? {
                    runs.push(run);
                }
            }
        }
        Ok(Merge { width: self.width, order: &self.order, runs, repeated: self.repeated })
    }
}

pub struct Merge<'a> {
    width: usize,
    order: &'a RowOrder,
    runs: BinaryHeap<Box<SortedRun<'a>>>,
    repeated: usize,
}

impl Merge<'_> {
    pub fn next_batch(&mut self) -> Result<Option<Batch>, SortError> {
        if self.runs.is_empty() {
            return Ok(None);
        }
        let mut batch = Batch::new(self.width, self.order.clone());
        batch.repeated = std::mem::take(&mut self.repeated);
        let (mut key, mut packed) = (Vec::new(), Vec::new());
        while !batch.is_full() {
            let Some(mut run) = self.runs.peek_mut() else { break };
            let has_passed = run.age == 0;
            std::mem::swap(&mut key, &mut run.key);
            packed.resize(run.packed_length, 0);
            run.reader.read_exact(&mut packed)?;
            if run.advance()? {
                drop(run);
            } else {
                PeekMut::pop(run);
            }
            let comes_again = self.runs.peek().is_some_and(|next| self.order.replaces(&next.key, &key));
            match (has_passed, comes_again) {
                (true, true) => return Err(SortError::PassedTooSoon),
                (true, false) => {}
                (false, true) => batch.repeated += 1,
                (false, false) => batch.push_row(PackedRow { key: &key, packed: &packed }),
            }
        }
        Ok(Some(batch))
    }
}

/// A run, read up to the key of its next row.
struct SortedRun<'a> {
    /// Its place in the file. The keys that passed through are run 0.
    age: usize,
    reader: BufReader<FileSection<'a>>,
    key: Vec<u8>,
    packed_length: usize,
}

impl SortedRun<'_> {
    fn advance(&mut self) -> io::Result<bool> {
        if self.reader.buffer().is_empty() && self.reader.get_ref().left.is_empty() {
            return Ok(false);
        }
        let mut lengths = [[0; 4]; 2];
        self.reader.read_exact(lengths.as_flattened_mut())?;
        let [key, packed] = lengths.map(|length| u32::from_le_bytes(length) as usize);
        self.packed_length = packed;
        self.key.resize(key, 0);
        self.reader.read_exact(&mut self.key)?;
        Ok(true)
    }
}

/// Reversed, so that the top of the heap is the earliest row of the least key.
impl Ord for SortedRun<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        compare_keys(&other.key, &self.key).then(other.age.cmp(&self.age))
    }
}

impl PartialOrd for SortedRun<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for SortedRun<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.age == other.age
    }
}

impl Eq for SortedRun<'_> {}

struct FileSection<'a> {
    file: &'a File,
    left: Range<u64>,
}

impl Read for FileSection<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = (self.left.end - self.left.start).min(buffer.len() as u64) as usize;
        let read = self.file.read_at(&mut buffer[..wanted], self.left.start)?;
        self.left.start += read as u64;
        Ok(read)
    }
}
