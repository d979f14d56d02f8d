//! A nameless file that holds what can be read only once, page after page.
//! Having no name, it is gone with its process, however that ends.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::base::{StepError, progress};
use crate::formats::Stream;
use crate::formats::error::Result;

const MAX_BYTES: u64 = 20_000_000_000;

pub struct Spool {
    folder: Arc<Path>,
    file: Arc<File>,
    writer: BufWriter<Arc<File>>,
    hasher: blake3::Hasher,
    sealed: u64,
}

/// One reply, or all of a pipe.
#[derive(Clone)]
pub struct Page {
    folder: Arc<Path>,
    file: Arc<File>,
    range: Range<u64>,
    name: String,
    media_type: Option<String>,
}

impl Spool {
    pub fn new(folder: &Path) -> Result<Self> {
        let file = Arc::new(tempfile::tempfile_in(folder).map_err(|error| cannot_save(folder, error))?);
        let writer = BufWriter::with_capacity(1 << 16, file.clone());
        Ok(Self { folder: folder.into(), file, writer, hasher: blake3::Hasher::new(), sealed: 0 })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if self.hasher.update(bytes).count() > MAX_BYTES {
            return Err(StepError::Abort("the input is larger than the limit of 20 GB; load it in parts".into()));
        }
        self.writer.write_all(bytes).map_err(|error| cannot_save(&self.folder, error))
    }

    /// Makes a page of what was written since the last one.
    pub fn seal(&mut self, name: String, media_type: Option<String>) -> Result<Page> {
        self.writer.flush().map_err(|error| cannot_save(&self.folder, error))?;
        let range = std::mem::replace(&mut self.sealed, self.hasher.count())..self.sealed;
        Ok(Page { folder: self.folder.clone(), file: self.file.clone(), range, name, media_type })
    }

    pub fn digest(&self) -> String {
        self.hasher.finalize().to_string()
    }
}

fn cannot_save(folder: &Path, error: io::Error) -> StepError {
    StepError::Retryable(format!("cannot save the input in {}: {error}", folder.display()))
}

impl Page {
    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    pub fn reader(&self) -> impl Read + use<> {
        Slice {
            file: self.file.clone(),
            range: self.range.clone(),
            total: self.file.metadata().map_or(0, |file| file.len()),
        }
    }

    pub fn stream(&self) -> impl Stream + use<> {
        Opened { page: self.clone(), copy: OnceLock::new() }
    }
}

struct Opened {
    page: Page,
    /// A file of its own, made only for a format that seeks.
    copy: OnceLock<Option<(File, PathBuf)>>,
}

impl Stream for Opened {
    fn name(&self) -> &str {
        &self.page.name
    }

    fn open(&self) -> Result<Box<dyn Read>> {
        Ok(Box::new(self.page.reader()))
    }

    fn path(&self) -> Option<&Path> {
        let copy = self.copy.get_or_init(|| {
            let mut file = tempfile::tempfile_in(&self.page.folder).ok()?;
            io::copy(&mut self.page.reader(), &mut file).ok()?;
            let path = format!("/proc/self/fd/{}", file.as_raw_fd()).into();
            Some((file, path))
        });
        copy.as_ref().map(|(_, path)| path.as_path())
    }

    fn media_type(&self) -> Option<&str> {
        self.page.media_type.as_deref()
    }
}

struct Slice {
    file: Arc<File>,
    range: Range<u64>,
    total: u64,
}

impl Read for Slice {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = buffer.len().min((self.range.end - self.range.start) as usize);
        let read = self.file.read_at(&mut buffer[..room], self.range.start)?;
        self.range.start += read as u64;
        progress::reached(self.range.start, self.total);
        Ok(read)
    }
}
