//! CSV, TSV and their kin, as records.

use std::io::{Cursor, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::dialect::{self, Dialect};
use super::split::{Row, SplitError, Splitter};
use super::{Format, Records};
use crate::load::cell::Cell;
use crate::load::error::{Result, quote, refuse, unreadable};
use crate::load::source::Stream;
use crate::step::StepError;

/// How much of a file's start decides its dialect.
const HEAD_BYTES: u64 = 256 << 10;

/// Delimited text. What is not set is found from each file.
#[derive(Clone, Debug, Default)]
pub struct Csv {
    pub encoding: Option<&'static Encoding>,
    pub delimiter: Option<u8>,
    pub header_line: Option<u64>,
    /// The column names of a file that has no header.
    pub names: Option<Vec<String>>,
}

impl Format for Csv {
    fn decode(&self, stream: &dyn Stream) -> Result<Box<dyn Records>> {
        let name = stream.name();
        // UTF-8 passes through untouched, so that a bad byte is an error and not a U+FFFD.
        let encoding = self.encoding.filter(|&encoding| encoding != UTF_8);
        let mut text = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(stream.open()?);
        let mut head = Vec::new();
        let read = text.by_ref().take(HEAD_BYTES).read_to_end(&mut head);
        read.map_err(|error| unreadable(name, error))?;
        if let Some(format) = other_format(&head) {
            refuse!("{name} holds {format}, not CSV");
        }
        let first_line = self.header_line.or(self.names.as_ref().map(|_| 1));
        let dialect = dialect::sniff(&head, self.delimiter, first_line);
        let text: Box<dyn Read> = Box::new(Cursor::new(head).chain(text));
        let mut records = CsvRecords {
            name: name.to_owned(),
            splitter: Splitter::new(text, dialect.delimiter),
            row: Row::default(),
            columns: self.names.clone().unwrap_or_default(),
            header: None,
            named: self.names.as_ref().map_or(0, Vec::len),
            transcoded: encoding.is_some(),
            layout_given: first_line.is_some(),
            at_totals: false,
            dialect,
        };
        if self.names.is_none() {
            records.read_header()?;
        }
        Ok(Box::new(records))
    }
}

/// What a failed download or a wrong export leaves in a file named `.csv`.
fn other_format(head: &[u8]) -> Option<&'static str> {
    let start = head.trim_ascii_start().iter().filter(|byte| !byte.is_ascii_whitespace());
    let start: Vec<u8> = start.take(9).map(u8::to_ascii_lowercase).collect();
    let signs: [(&[&[u8]], _); 4] = [
        (&[b"<!doctype", b"<html", b"<head>", b"<body", b"<?xml", b"<!--"], "an HTML or XML page"),
        (&[b"{\"", b"[{"], "JSON"),
        (&[b"pk\x03\x04"], "a zip archive or a workbook"),
        (&[b"\x1f\x8b"], "gzip data"),
    ];
    let found = signs.iter().find(|(starts, _)| starts.iter().any(|sign| start.starts_with(sign)));
    found.map(|&(_, format)| format)
}

struct CsvRecords {
    name: String,
    splitter: Splitter<Box<dyn Read>>,
    row: Row,
    columns: Vec<String>,
    header: Option<Row>,
    /// The fields that every row must have: up to the last one with a name.
    named: usize,
    transcoded: bool,
    /// The user has said where the table is, so a last row named "Total" is data.
    layout_given: bool,
    at_totals: bool,
    dialect: Dialect,
}

impl CsvRecords {
    fn read_header(&mut self) -> Result<()> {
        if !self.advance()? {
            return Ok(());
        }
        if self.dialect.headless && !self.layout_given {
            let (name, line, raw) = (&self.name, self.row.line, quote(self.row.raw()));
            refuse!(
                "{name} line {line}: {raw} looks like data, not a header; \
                 list the columns in `names`, or set header_line = {line} if it is one"
            );
        }
        self.columns = self.row.iter().map(|name| name.trim().to_owned()).collect();
        self.named = self.row.filled();
        self.header = Some(self.row.clone());
        Ok(())
    }

    /// Files joined end to end repeat their header.
    fn repeats_header(&self) -> bool {
        self.header.as_ref().is_some_and(|header| {
            self.named > 1 && header.get(1) == self.row.get(1) && {
                header.raw() == self.row.raw().trim_start_matches('\u{feff}')
            }
        })
    }

    /// A row named "Total" that leaves some cell empty, as a sum under a table does.
    fn looks_like_totals(&self) -> bool {
        let label = self.row.get(0).trim_end_matches(':');
        ["total", "totals", "grand total"].iter().any(|word| word.eq_ignore_ascii_case(label))
            && self.row.iter().take(self.named).any(str::is_empty)
    }

    fn error(&self, error: SplitError) -> StepError {
        match error {
            SplitError::Io(error) => unreadable(&self.name, error),
            _ => StepError::Abort(format!("{} {}: {error}", self.name, self.place())),
        }
    }
}

impl Records for CsvRecords {
    fn advance(&mut self) -> Result<bool> {
        while self.splitter.next(&mut self.row).map_err(|error| self.error(error))? {
            if self.transcoded && self.row.raw().contains(char::REPLACEMENT_CHARACTER) {
                return Err(self.error(SplitError::NotText));
            }
            if self.row.line >= self.dialect.first_line && !self.repeats_header() {
                self.at_totals = !self.layout_given
                    && self.looks_like_totals()
                    && self.splitter.is_drained().map_err(|error| self.error(error))?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn columns(&self) -> &[String] {
        &self.columns
    }

    fn cell(&self, column: usize) -> Cell<'_> {
        Cell::Spelled(self.row.get(column))
    }

    fn place(&self) -> String {
        format!("line {}", self.row.line)
    }

    fn raw(&self) -> &str {
        self.row.raw()
    }

    fn flaw(&self) -> Option<String> {
        if self.at_totals {
            let (raw, line) = (quote(self.raw()), self.dialect.first_line);
            return Some(format!("{raw} looks like a line of totals; if it is data, set header_line = {line}"));
        }
        let (found, expected) = (self.row.len(), self.columns.len());
        (found < self.named || self.row.filled() > expected).then(|| {
            let header = match &self.header {
                Some(header) => format!("the header on line {}", header.line),
                None => "`names`".to_owned(),
            };
            format!(
                "{} has {found} fields where {header} has {expected}; \
                 if the row is right, set `delimiter` or `header_line`",
                quote(self.raw())
            )
        })
    }

    fn decimal_comma_likely(&self) -> bool {
        self.dialect.delimiter == b';'
    }

    fn remark(&self) -> Option<String> {
        let (name, line) = (&self.name, self.dialect.first_line);
        (self.dialect.titles > 0).then(|| format!("{name}: skipped the title above line {line}"))
    }
}
