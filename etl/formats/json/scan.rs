//! Checks JSON's grammar and finds a record's values, without copying or converting them.
//!
//! A general parser would round long numbers, build a tree for each record, or need the whole
//! document. This one works on whatever is buffered, and says when it needs more.

use std::ops::Range;

use crate::formats::{MAX_COLUMNS, MAX_DEPTH, MAX_RECORD_BYTES};

/// Why a scan stopped. Each reads on from a line number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the JSON is cut off")]
    Short,
    /// What was expected, and how far into the bytes.
    #[error("this is not valid JSON: expected {0}")]
    Expected(&'static str, usize),
    #[error("the JSON is nested deeper than the limit of {MAX_DEPTH} levels")]
    TooDeep,
    #[error("the records have more than the limit of {MAX_COLUMNS} keys")]
    TooWide,
    #[error("the record is longer than the limit of {} MB", MAX_RECORD_BYTES >> 20)]
    TooLong,
}

pub type Scanned<T> = Result<T, Fault>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    True,
    False,
    Whole,
    Fraction,
    /// `NaN` or `Infinity`, which Python writes.
    Word,
    String,
    /// A string with a backslash in it.
    Escaped,
    Array,
    Object,
}

/// A value in a record. The members of an object follow it, one level deeper.
pub struct Entry {
    pub depth: usize,
    /// With its quotes. Empty for an item of a record that is an array.
    pub key: Range<usize>,
    pub kind: Kind,
    pub value: Range<usize>,
}

pub struct Scanner<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
}

impl Scanner<'_> {
    /// The next byte that is not a space.
    #[inline]
    pub fn peek(&mut self) -> Scanned<u8> {
        loop {
            match self.byte()? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Ok(byte),
            }
        }
    }

    #[inline]
    fn byte(&self) -> Scanned<u8> {
        self.bytes.get(self.at).copied().ok_or(Fault::Short)
    }

    /// Lists a record's values in `entries`, and returns the kind of the record itself.
    pub fn record(&mut self, entries: &mut Vec<Entry>) -> Scanned<Kind> {
        entries.clear();
        match self.peek()? {
            b'{' => self.members(b'}', 0, entries).map(|()| Kind::Object),
            b'[' => self.members(b']', 0, entries).map(|()| Kind::Array),
            _ => self.value(0),
        }
    }

    fn members(&mut self, close: u8, depth: usize, entries: &mut Vec<Entry>) -> Scanned<()> {
        let mut first = self.enter(depth)?;
        while self.has_next(close, std::mem::take(&mut first))? {
            let key = if close == b'}' { self.key()? } else { 0..0 };
            let (opening, start) = (self.peek()?, self.at);
            if entries.len() > 2 * MAX_COLUMNS {
                return Err(Fault::TooWide);
            } else if opening == b'{' {
                let own = entries.len();
                entries.push(Entry { depth, key, kind: Kind::Object, value: start..start });
                self.members(b'}', depth + 1, entries)?;
                entries[own].value.end = self.at;
            } else {
                let kind = self.value(depth + 1)?;
                entries.push(Entry { depth, key, kind, value: start..self.at });
            }
        }
        Ok(())
    }

    /// Steps over an opening bracket.
    #[inline]
    fn enter(&mut self, depth: usize) -> Scanned<bool> {
        self.at += 1;
        if depth < MAX_DEPTH { Ok(true) } else { Err(Fault::TooDeep) }
    }

    /// Steps over the comma before an item, or over the `close` after the last.
    #[inline]
    pub fn has_next(&mut self, close: u8, first: bool) -> Scanned<bool> {
        let byte = self.peek()?;
        if byte == close || (byte == b',' && !first) {
            self.at += 1;
        } else if !first {
            return Err(Fault::Expected("a comma or a closing bracket", self.at));
        }
        Ok(byte != close)
    }

    /// Steps over a key and its colon.
    #[inline]
    pub fn key(&mut self) -> Scanned<Range<usize>> {
        if self.peek()? != b'"' {
            return Err(Fault::Expected("a key in double quotes", self.at));
        }
        let start = self.at;
        self.string()?;
        let key = start..self.at;
        if self.peek()? != b':' {
            return Err(Fault::Expected("a colon", self.at));
        }
        self.at += 1;
        Ok(key)
    }

    /// Steps over any value.
    #[inline]
    pub fn value(&mut self, depth: usize) -> Scanned<Kind> {
        match self.peek()? {
            b'"' => self.string(),
            b'-' if self.bytes.get(self.at + 1) == Some(&b'I') => self.word("-Infinity", Kind::Word),
            b'-' | b'0'..=b'9' => self.number(),
            b'{' => self.container(b'}', depth).map(|()| Kind::Object),
            b'[' => self.container(b']', depth).map(|()| Kind::Array),
            b't' => self.word("true", Kind::True),
            b'f' => self.word("false", Kind::False),
            b'N' => self.word("NaN", Kind::Word),
            b'I' => self.word("Infinity", Kind::Word),
            _ => self.word("null", Kind::Null),
        }
    }

    fn container(&mut self, close: u8, depth: usize) -> Scanned<()> {
        let mut first = self.enter(depth)?;
        while self.has_next(close, std::mem::take(&mut first))? {
            if close == b'}' {
                self.key()?;
            }
            self.value(depth + 1)?;
        }
        Ok(())
    }

    fn word(&mut self, word: &str, kind: Kind) -> Scanned<Kind> {
        let rest = &self.bytes[self.at..];
        if rest.starts_with(word.as_bytes()) {
            self.at += word.len();
            return Ok(kind);
        }
        Err(if word.as_bytes().starts_with(rest) { Fault::Short } else { Fault::Expected("a value", self.at) })
    }

    #[inline]
    fn string(&mut self) -> Scanned<Kind> {
        let mut kind = Kind::String;
        loop {
            let rest = self.bytes.get(self.at + 1..).unwrap_or_default();
            let plain = rest.iter().position(|&byte| byte == b'"' || byte == b'\\' || byte < b' ');
            self.at += 1 + plain.ok_or(Fault::Short)?;
            let byte = self.bytes[self.at];
            if byte < b' ' {
                return Err(Fault::Expected("a closing quote", self.at));
            }
            self.at += 1;
            if byte == b'"' {
                return Ok(kind);
            }
            if !b"\"\\/bfnrtu".contains(&self.byte()?) {
                return Err(Fault::Expected("an escape after the backslash", self.at));
            }
            kind = Kind::Escaped;
        }
    }

    #[inline]
    fn number(&mut self) -> Scanned<Kind> {
        self.at += usize::from(self.byte()? == b'-');
        let (start, mut kind) = (self.at, Kind::Whole);
        self.digits()?;
        if self.bytes[start] == b'0' && self.at > start + 1 {
            return Err(Fault::Expected("quotes round a number that starts with 0", start));
        }
        if self.byte()? == b'.' {
            self.at += 1;
            self.digits()?;
            kind = Kind::Fraction;
        }
        if matches!(self.byte()?, b'e' | b'E') {
            self.at += 1;
            self.at += usize::from(matches!(self.byte()?, b'+' | b'-'));
            self.digits()?;
            kind = Kind::Fraction;
        }
        Ok(kind)
    }

    #[inline]
    fn digits(&mut self) -> Scanned<()> {
        let start = self.at;
        while self.byte()?.is_ascii_digit() {
            self.at += 1;
        }
        if self.at > start { Ok(()) } else { Err(Fault::Expected("a digit", start)) }
    }
}

/// Appends valid JSON to `out`, without the spaces between its parts.
pub fn minify(json: &str, out: &mut String) {
    let (mut quoted, mut escaped) = (false, false);
    out.extend(json.chars().filter(|&c| {
        quoted ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        quoted || !c.is_ascii_whitespace()
    }));
}
