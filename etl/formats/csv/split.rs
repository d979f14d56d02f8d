//! Splits delimited text into rows and fields.
//!
//! General CSV parsers make some record of any input: a quote that never closes swallows the
//! rows after it. This one reports it, bounds a row's size, and counts lines of any ending.

use std::io::Read;
use std::ops::Range;

use crate::base::StepError;
use crate::data::cell::Cell;
use crate::formats::text::{NOT_TEXT, Window};
use crate::formats::{MAX_COLUMNS, MAX_RECORD_BYTES};

/// A longer row could have so many fields that they must be counted as they are found.
const MAX_QUICK_BYTES: usize = 16 << 10;

/// Why the rest of the text cannot be split. Each reads on from a line number.
#[derive(Debug, thiserror::Error)]
pub enum SplitError {
    #[error("a quote opens here and is not closed at the end of a field")]
    OpenQuote,
    #[error("the row is longer than the limit of {} MB; is a quote left open?", MAX_RECORD_BYTES >> 20)]
    TooLong,
    #[error("the row has more than the limit of {MAX_COLUMNS} fields")]
    TooWide,
    #[error("{NOT_TEXT}")]
    NotText,
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Sheet(#[from] StepError),
}

#[derive(Clone, Default)]
pub struct Row {
    /// The row as written, then the fields that had doubled quotes, with those undone.
    text: String,
    raw_len: usize,
    fields: Vec<Range<usize>>,
    /// In a sheet, the fields that came with a type.
    typed: Vec<Option<Cell<'static>>>,
    pub line: u64,
    pub follows_blank: bool,
    pub has_sum_formula: bool,
}

impl Row {
    /// An empty row of a sheet.
    pub fn at(line: u64) -> Self {
        Self { line, ..Self::default() }
    }

    pub fn push(&mut self, text: &str, typed: Option<Cell<'static>>) {
        self.text.extend((!self.fields.is_empty()).then_some(','));
        self.text.push_str(text);
        self.raw_len = self.text.len();
        self.fields.push(self.raw_len - text.len()..self.raw_len);
        self.typed.push(typed);
    }

    pub fn pad(&mut self, width: usize) {
        (self.len()..width).for_each(|_| self.push("", None));
    }

    #[inline]
    pub fn cell(&self, field: usize) -> Cell<'_> {
        self.typed.get(field).copied().flatten().unwrap_or_else(|| Cell::Untyped(self.get(field)))
    }

    pub fn len(&self) -> usize {
        self.fields.len()
    }

    /// A field without its quotes, or the spaces round an unquoted one. Empty past the row's end.
    #[inline]
    pub fn get(&self, field: usize) -> &str {
        self.fields.get(field).map_or("", |range| &self.text[range.clone()])
    }

    /// For a field of delimited text.
    pub fn is_quoted(&self, field: usize) -> bool {
        self.fields
            .get(field)
            .is_some_and(|range| range.start >= self.raw_len || self.text[..range.start].ends_with('"'))
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|field| self.get(field))
    }

    /// The fields that are not empty.
    pub fn cells(&self) -> impl Iterator<Item = &str> {
        self.iter().filter(|text| !text.is_empty())
    }

    /// The number of fields up to the last that is not empty.
    pub fn filled(&self) -> usize {
        self.fields.iter().rposition(|range| !range.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn raw(&self) -> &str {
        &self.text[..self.raw_len]
    }
}

pub trait Rows {
    /// Reads the next row that has anything in it. On an error, `row.line` is where it lies.
    fn next(&mut self, row: &mut Row) -> Result<bool, SplitError>;
}

/// What stands between the fields of a row.
#[derive(Clone, Copy, PartialEq)]
pub enum Separator {
    Byte(u8),
    /// Any number of them, as in columns that are aligned.
    Spaces,
}

impl Separator {
    pub fn byte(self) -> u8 {
        match self {
            Self::Byte(byte) => byte,
            Self::Spaces => b' ',
        }
    }

    pub fn spelled(self) -> String {
        char::from(self.byte()).into()
    }
}

pub struct Splitter<R> {
    window: Window<R>,
    line: u64,
    scanner: FieldScanner,
}

impl<R: Read> Splitter<R> {
    pub fn new(input: R, separator: Separator) -> Self {
        let (delimiter, merges_spaces) = (separator.byte(), separator == Separator::Spaces);
        let scanner = FieldScanner { delimiter, merges_spaces, escaped: Vec::new(), inner_lines: 0 };
        Self { window: Window::new(input), line: 1, scanner }
    }

    fn refill(&mut self) -> Result<(), SplitError> {
        self.window.widen()?.then_some(()).ok_or(SplitError::TooLong)
    }
}

impl<R: Read> Rows for Splitter<R> {
    fn next(&mut self, row: &mut Row) -> Result<bool, SplitError> {
        let expected_line = self.line;
        loop {
            (row.line, row.follows_blank) = (self.line, self.line != expected_line);
            let rest = self.window.rest();
            if rest.is_empty() && self.window.at_end {
                return Ok(false);
            }
            let Some((raw, used)) = self.scanner.scan(rest, self.window.at_end, &mut row.fields)? else {
                self.refill()?;
                continue;
            };
            if raw > MAX_RECORD_BYTES {
                return Err(SplitError::TooLong);
            }
            let text = str::from_utf8(&rest[..raw]).map_err(|_| SplitError::NotText)?;
            if memchr::memchr(0, text.as_bytes()).is_some() {
                return Err(SplitError::NotText);
            }
            row.text.clear();
            row.text.push_str(text);
            row.raw_len = raw;
            for &field in &self.scanner.escaped {
                let start = row.text.len();
                push_unescaped(&text[row.fields[field].clone()], &mut row.text);
                row.fields[field] = start..row.text.len();
            }
            // DOS programs end a file with Ctrl-Z.
            let is_end_mark = text == "\x1a";
            self.window.start += used;
            self.line += 1 + self.scanner.inner_lines;
            if row.filled() > 0 && !is_end_mark {
                return Ok(true);
            }
        }
    }
}

struct FieldScanner {
    delimiter: u8,
    merges_spaces: bool,
    /// The fields of the last row that hold doubled quotes.
    escaped: Vec<usize>,
    /// The line ends inside its quotes.
    inner_lines: u64,
}

impl FieldScanner {
    /// Finds the first row's fields, and its length without and with the line end.
    /// `None` asks for more input.
    #[inline]
    fn scan(
        &mut self,
        bytes: &[u8],
        at_end: bool,
        fields: &mut Vec<Range<usize>>,
    ) -> Result<Option<(usize, usize)>, SplitError> {
        fields.clear();
        self.escaped.clear();
        self.inner_lines = 0;
        let delimiter = self.delimiter;
        let ends_field = |byte: u8| byte == delimiter || byte == b'\n' || byte == b'\r';
        let is_space = |byte: u8| (byte == b' ' || byte == b'\t') && byte != delimiter;
        if let Some(end) = memchr::memchr3(b'\n', b'\r', b'"', bytes)
            && let Some(&next) = bytes.get(end + 1)
            && bytes[end] != b'"'
            && !self.merges_spaces
            && end < MAX_QUICK_BYTES
        {
            split_unquoted(&bytes[..end], delimiter, is_space, fields);
            if fields.len() > MAX_COLUMNS {
                return Err(SplitError::TooWide);
            }
            return Ok(Some((end, end + 1 + usize::from(bytes[end] == b'\r' && next == b'\n'))));
        }
        let skip_spaces = |from: usize| from + bytes[from..].iter().take_while(|&&b| is_space(b)).count();
        let mut at = 0;
        loop {
            if self.merges_spaces {
                at += bytes[at..].iter().take_while(|&&byte| byte == b' ').count();
            }
            let start = skip_spaces(at);
            let mut quoted = None;
            if bytes.get(start) == Some(&b'"') {
                let Some((close, escaped)) = closing_quote(bytes, start + 1) else {
                    return if at_end { Err(SplitError::OpenQuote) } else { Ok(None) };
                };
                let lines = line_ends(&bytes[start..close]);
                at = skip_spaces(close + 1);
                if bytes.get(at).is_none_or(|&byte| ends_field(byte)) {
                    self.inner_lines += lines;
                    self.escaped.extend(escaped.then_some(fields.len()));
                    quoted = Some(start + 1..close);
                } else if lines > 0 || bytes[start..close].contains(&delimiter) {
                    return Err(SplitError::OpenQuote);
                }
                // Otherwise the quotes are part of the value, as in: "Big" Joe
            }
            fields.push(quoted.unwrap_or_else(|| {
                at = start + bytes[start..].iter().take_while(|&&byte| !ends_field(byte)).count();
                let mut end = at;
                while end > start && is_space(bytes[end - 1]) {
                    end -= 1;
                }
                start..end
            }));
            if fields.len() > MAX_COLUMNS {
                return Err(SplitError::TooWide);
            }
            match bytes[at..] {
                [byte, ..] if byte == delimiter => at += 1,
                [] | [b'\r'] if !at_end => return Ok(None),
                [] => return Ok(Some((at, at))),
                [b'\r', b'\n', ..] => return Ok(Some((at, at + 2))),
                _ => return Ok(Some((at, at + 1))),
            }
        }
    }
}

/// The common row, quickly: one with no quote in it.
#[inline]
fn split_unquoted(line: &[u8], delimiter: u8, is_space: impl Fn(u8) -> bool, fields: &mut Vec<Range<usize>>) {
    const LOW_BITS: u64 = u64::from_le_bytes([0x7f; 8]);
    let mut next = 0;
    let mut end_field = |at: usize| {
        let (mut start, mut end) = (std::mem::replace(&mut next, at + 1), at);
        while start < end && is_space(line[start]) {
            start += 1;
        }
        while start < end && is_space(line[end - 1]) {
            end -= 1;
        }
        fields.push(start..end);
    };
    let (words, rest) = line.as_chunks::<8>();
    for (place, word) in words.iter().enumerate() {
        // Eight bytes at a time: each that equals the delimiter is left with its high bit, and no other is.
        let differences = u64::from_le_bytes(*word) ^ u64::from_le_bytes([delimiter; 8]);
        let mut found = !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS);
        while found != 0 {
            end_field(place * 8 + found.trailing_zeros() as usize / 8);
            found &= found - 1;
        }
    }
    (line.len() - rest.len()..line.len()).filter(|&at| line[at] == delimiter).for_each(&mut end_field);
    end_field(line.len());
}

/// The first quote from `from` on that is not doubled, and whether any before it was.
fn closing_quote(bytes: &[u8], from: usize) -> Option<(usize, bool)> {
    let mut at = from;
    loop {
        let quote = at + memchr::memchr(b'"', &bytes[at..])?;
        if bytes.get(quote + 1) != Some(&b'"') {
            return Some((quote, at != from));
        }
        at = quote + 2;
    }
}

/// Appends a quoted field, in which every quote is doubled, with one quote for each pair.
fn push_unescaped(mut field: &str, text: &mut String) {
    while let Some(quote) = memchr::memchr(b'"', field.as_bytes()) {
        text.push_str(&field[..=quote]);
        field = &field[quote + 2..];
    }
    text.push_str(field);
}

fn line_ends(bytes: &[u8]) -> u64 {
    let ends = memchr::memchr2_iter(b'\n', b'\r', bytes);
    ends.filter(|&at| !bytes[at..].starts_with(b"\r\n")).count() as u64
}
