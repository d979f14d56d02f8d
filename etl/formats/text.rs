//! A stream as UTF-8, with its start at hand.

use std::io::{BufRead, BufReader, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

use super::error::{Result, unreadable};
use super::{MAX_RECORD_BYTES, Stream};

/// How much of a file's start decides its format and layout.
const HEAD_BYTES: u64 = 256 << 10;
const READ_BYTES: usize = 128 << 10;

pub const NOT_TEXT: &str = "these bytes are not text in the expected encoding (UTF-8 unless set); \
                            name the file's own, as in encoding = \"windows-1252\"";

pub struct Text {
    pub head: Vec<u8>,
    rest: Box<dyn Read>,
}

impl Text {
    /// The encoding is what a byte order mark says, else `setting`, else the declared charset, else UTF-8.
    pub fn open(stream: &dyn Stream, setting: Option<&'static Encoding>) -> Result<Self> {
        let mut bytes = stream.open()?;
        let mut start = Vec::new();
        bytes.by_ref().take(3).read_to_end(&mut start).map_err(|error| unreadable(stream.name(), error))?;
        let (marked, mark_length) = Encoding::for_bom(&start).unzip();
        let bytes = Cursor::new(start.split_off(mark_length.unwrap_or(0))).chain(bytes);
        let mut rest: Box<dyn Read> =
            match marked.or(setting).or_else(|| stream.media_type().and_then(declared_charset)) {
                Some(encoding) if encoding != UTF_8 => Box::new(StrictDecoder {
                    bytes: BufReader::with_capacity(READ_BYTES, bytes),
                    decoder: Some(encoding.new_decoder_without_bom_handling()),
                    decoded: Cursor::default(),
                }),
                // Each record is checked as it is read.
                _ => Box::new(bytes),
            };
        let mut head = Vec::new();
        rest.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(|error| unreadable(stream.name(), error))?;
        Ok(Self { head, rest })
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

/// Gives UTF-8. It ends at a bad byte with one that UTF-8 does not have, so that the error names the line.
struct StrictDecoder<R> {
    bytes: R,
    /// `None` after the end.
    decoder: Option<Decoder>,
    decoded: Cursor<Vec<u8>>,
}

impl<R: BufRead> Read for StrictDecoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty()
            && let Some(decoder) = &mut self.decoder
        {
            let (bytes, mut text) = (self.bytes.fill_buf()?, String::with_capacity(READ_BYTES));
            let is_last = bytes.is_empty();
            let (result, used) = decoder.decode_to_string_without_replacement(bytes, &mut text, is_last);
            self.bytes.consume(used);
            self.decoded = Cursor::new(text.into_bytes());
            let is_bad = matches!(result, DecoderResult::Malformed(..));
            self.decoded.get_mut().extend(is_bad.then_some(0xff));
            self.decoder.take_if(|_| is_last || is_bad);
        }
        self.decoded.read(buffer)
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
