//! A stream as UTF-8, with its start at hand.

use std::io::{Cursor, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::error::{Result, unreadable};
use super::{MAX_RECORD_BYTES, Stream};

/// How much of a file's start decides its format and dialect.
const HEAD_BYTES: u64 = 256 << 10;
const READ_BYTES: usize = 128 << 10;

pub const NOT_TEXT: &str = "these bytes are not text in the expected encoding (UTF-8 unless set); \
                            name the file's own, as in encoding = \"windows-1252\"";

pub struct Text {
    pub head: Vec<u8>,
    /// It comes from another encoding, whose bad bytes have become U+FFFD.
    pub transcoded: bool,
    rest: Box<dyn Read>,
}

impl Text {
    /// The encoding is what a byte order mark says, else `setting`, else the declared charset, else UTF-8.
    pub fn open(stream: &dyn Stream, setting: Option<&'static Encoding>) -> Result<Self> {
        let mut bytes = stream.open()?;
        let mut start = Vec::new();
        bytes.by_ref().take(3).read_to_end(&mut start).map_err(|error| unreadable(stream.name(), error))?;
        let marked = Encoding::for_bom(&start).map(|(encoding, _)| encoding);
        let encoding = marked.or(setting).or_else(|| stream.media_type().and_then(declared_charset));
        // UTF-8 passes through untouched, so that a bad byte is an error and not a U+FFFD.
        let encoding = encoding.filter(|&encoding| encoding != UTF_8);
        let mut rest = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(Cursor::new(start).chain(bytes));
        let mut head = Vec::new();
        rest.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(|error| unreadable(stream.name(), error))?;
        Ok(Self { head, transcoded: encoding.is_some() && marked.is_none(), rest: Box::new(rest) })
    }

    /// Whatever the spacing and letter case.
    pub fn begins_with(&self, signs: &[&str]) -> bool {
        let start = self.head.iter().filter(|byte| !byte.is_ascii_whitespace());
        let start: Vec<u8> = start.take(16).map(u8::to_ascii_lowercase).collect();
        signs.iter().any(|sign| start.starts_with(sign.as_bytes()))
    }

    pub fn into_reader(self) -> Box<dyn Read> {
        Box::new(Cursor::new(self.head).chain(self.rest))
    }
}

/// The encoding that a media type names, as in `text/csv; charset=ISO-8859-1`.
fn declared_charset(media_type: &str) -> Option<&'static Encoding> {
    let mut parameters = media_type.split(';').filter_map(|parameter| parameter.split_once('='));
    let (_, label) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"))?;
    let label = label.trim().trim_matches(['"', '\'']);
    // The library takes ASCII for windows-1252, which would give a meaning to bytes that ASCII does not have.
    if label.to_ascii_lowercase().ends_with("ascii") {
        return None;
    }
    Encoding::for_label_no_replacement(label.as_bytes())
}

/// The part of an input that is in memory: at least the current record.
pub struct Window<R> {
    input: R,
    pub buffer: Vec<u8>,
    /// Where the bytes that are not yet used begin.
    pub start: usize,
    pub at_end: bool,
}

impl<R: Read> Window<R> {
    pub fn new(input: R) -> Self {
        Self { input, buffer: Vec::new(), start: 0, at_end: false }
    }

    #[inline]
    pub fn rest(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// Doubles what is buffered, so that scanning a long record again stays linear.
    /// False if it holds the longest record already.
    pub fn widen(&mut self) -> std::io::Result<bool> {
        self.buffer.drain(..self.start);
        self.start = 0;
        let room = (MAX_RECORD_BYTES + 3).saturating_sub(self.buffer.len());
        let wanted = self.buffer.len().max(READ_BYTES).min(room);
        self.buffer.reserve_exact(wanted);
        self.at_end = self.input.by_ref().take(wanted as u64).read_to_end(&mut self.buffer)? < wanted;
        Ok(room > 0)
    }
}
