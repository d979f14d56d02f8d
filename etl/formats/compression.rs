//! gzip and zip. Their checksums come last, so damage fails a load before it commits.

use std::fs::File;
use std::io::{self, BufReader, Cursor, ErrorKind, Read, Seek};
use std::path::PathBuf;

use flate2::read::MultiGzDecoder;
use zip::ZipArchive;

use super::Stream;
use super::error::{Result, refuse, unreadable};
use super::reader_thread::ReaderThread;
use super::syntax::Syntax;
use crate::base::StepError;

/// Any file may unpack to this size; a larger one, to `MAX_RATIO` times its own.
const FREE_BYTES: u64 = 256 << 20;
const MAX_RATIO: u64 = 250;
const CHUNK_BYTES: u64 = 128 << 10;

pub type Archive = ZipArchive<BufReader<File>>;

/// What a stream's first bytes show it to be.
#[derive(Clone, Copy)]
pub enum Wrapping {
    Gzip,
    Zip,
    Workbook,
    Parquet,
    Plain,
}

impl Wrapping {
    pub fn of(stream: &dyn Stream) -> Result<Self> {
        let (name, mut start) = (stream.name(), Vec::new());
        stream.open()?.take(5).read_to_end(&mut start).map_err(|error| unreadable(name, error))?;
        Ok(match start[..] {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => {
                let has_workbook = archive(name, seekable(stream)?)?.index_for_name("xl/workbook.xml").is_some();
                if has_workbook { Self::Workbook } else { Self::Zip }
            }
            // The fifth byte opens a Thrift structure, which tells it from a header such as PAR1,PAR2.
            [b'P', b'A', b'R', b'1', 0x15 | 0x19] => Self::Parquet,
            [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                refuse!("{name} is an .xls workbook, or has a password; save it as .xlsx with none")
            }
            [] | [0x1f] | [b'P'] | [b'P', b'K'] | [b'P', b'K', 3] if is_named_as_packed(stream) => {
                refuse!("{name} is cut off: it has {} bytes", start.len())
            }
            _ => Self::Plain,
        })
    }
}

fn is_named_as_packed(stream: &dyn Stream) -> bool {
    stream.path().is_some() && [".gz", ".zip"].iter().any(|ending| stream.name().to_lowercase().ends_with(ending))
}

/// The stream's own file, or a copy if it has none.
pub fn seekable(stream: &dyn Stream) -> Result<File> {
    let mut bytes = stream.open()?;
    let mut copy = || {
        let mut file = tempfile::tempfile()?;
        io::copy(&mut bytes, &mut file)?;
        file.rewind().map(|()| file)
    };
    stream.path().map_or_else(&mut copy, File::open).map_err(|error| unreadable(stream.name(), error))
}

pub fn archive(name: &str, file: File) -> Result<Archive> {
    ZipArchive::new(BufReader::new(file)).map_err(|error| broken(name, error))
}

pub fn broken(name: &str, error: impl std::fmt::Display) -> StepError {
    StepError::Abort(format!("{name} is cut off, damaged or of a kind that etld cannot read: {error}"))
}

pub fn check_size(unpacked: u64, packed: u64) -> io::Result<()> {
    if unpacked <= FREE_BYTES.max(packed.saturating_mul(MAX_RATIO)) {
        return Ok(());
    }
    let limit = format!("it unpacks to more than the limit of {} MB and {MAX_RATIO} times its size", FREE_BYTES >> 20);
    Err(io::Error::new(ErrorKind::InvalidData, limit))
}

/// The content of a packed stream.
pub struct Unpacked<'a> {
    /// Its ending may tell the format.
    pub file_name: String,
    name: String,
    outer: &'a dyn Stream,
    packed_bytes: u64,
    /// The archive and the place in it; `None` for gzip.
    member: Option<(PathBuf, usize)>,
}

pub fn gzip(outer: &dyn Stream) -> Result<Unpacked<'_>> {
    let name = outer.name().to_owned();
    let packed_bytes = seekable(outer)?.metadata().map_err(|error| unreadable(&name, error))?.len();
    Ok(Unpacked { file_name: name.clone(), name, outer, packed_bytes, member: None })
}

/// The file that `wanted` matches, else the only file, else the only one named like data.
pub fn zip_member<'a>(outer: &'a dyn Stream, wanted: Option<&glob::Pattern>) -> Result<Unpacked<'a>> {
    let name = outer.name();
    let Some(path) = outer.path() else { refuse!("{name} is a zip archive, which must be a file") };
    let mut archive = archive(name, seekable(outer)?)?;
    let mut files = Vec::new();
    for place in 0..archive.len() {
        let entry = archive.by_index_raw(place).map_err(|error| broken(name, error))?;
        let path = String::from_utf8_lossy(entry.name_raw()).into_owned();
        let is_hidden = path.split('/').any(|part| part == "__MACOSX" || (part.starts_with('.') && part != "."));
        if !entry.is_dir() && !is_hidden {
            files.push((path, place, entry.size(), entry.compressed_size()));
        }
    }
    let is_wanted = |path: &str| match wanted {
        Some(pattern) => pattern.matches(path) || path.rsplit('/').next().is_some_and(|last| pattern.matches(last)),
        None => files.len() == 1 || Syntax::of_name(path).is_some() || is_text_data(path),
    };
    let chosen: Vec<_> = files.iter().filter(|(path, ..)| is_wanted(path)).collect();
    let [&(ref file_name, place, bytes, packed_bytes)] = chosen[..] else {
        let names: Vec<_> = files.iter().take(10).map(|(path, ..)| path.as_str()).collect();
        let count = crate::base::text::count(files.len(), "file");
        refuse!("{name} holds {count} ({}); set `member` to match just one", names.join(", "))
    };
    check_size(bytes, packed_bytes).map_err(|error| unreadable(name, error))?;
    let (name, member) = (format!("{name} ({file_name})"), Some((path.to_owned(), place)));
    Ok(Unpacked { file_name: file_name.clone(), name, outer, packed_bytes, member })
}

/// A `.txt` file may well be data, unless it is named as notes.
fn is_text_data(path: &str) -> bool {
    let path = path.to_lowercase();
    path.ends_with(".txt") && !["readme", "license", "licence"].iter().any(|word| path.contains(word))
}

impl Stream for Unpacked<'_> {
    fn name(&self) -> &str {
        &self.name
    }

    fn open(&self) -> Result<Box<dyn Read>> {
        let packed = self.outer.open()?;
        let content: Box<dyn Read> = match self.member.clone() {
            None => Box::new(MultiGzDecoder::new(packed)),
            Some((path, place)) => Box::new(Member::open(path, place)),
        };
        Ok(Box::new(Bounded { content, unpacked: 0, packed: self.packed_bytes }))
    }

    fn media_type(&self) -> Option<&str> {
        self.outer.media_type()
    }
}

/// Counts what really comes out, whatever a header claims.
struct Bounded {
    content: Box<dyn Read>,
    unpacked: u64,
    packed: u64,
}

impl Read for Bounded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.content.read(buffer).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::InvalidInput | ErrorKind::InvalidData => {
                io::Error::new(ErrorKind::InvalidData, format!("it is cut off or damaged ({error})"))
            }
            _ => error,
        })?;
        self.unpacked += read as u64;
        check_size(self.unpacked, self.packed).map(|()| read)
    }
}

struct Member {
    chunks: ReaderThread<Vec<u8>, io::Error>,
    chunk: Cursor<Vec<u8>>,
}

impl Member {
    fn open(path: PathBuf, place: usize) -> Self {
        let chunks = ReaderThread::start(move |send| {
            let mut archive = ZipArchive::new(BufReader::new(File::open(path)?))?;
            let mut entry = archive.by_index(place)?;
            loop {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
                if entry.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)? == 0 || !send(chunk) {
                    return Ok(());
                }
            }
        });
        Self { chunks, chunk: Cursor::default() }
    }
}

impl Read for Member {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 {
            self.chunk = Cursor::new(self.chunks.next()?.unwrap_or_default());
        }
        self.chunk.read(buffer)
    }
}
