//! CSV and NDJSON, which are written line by line, and may be gzipped.

use std::fs::File;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::{ExportColumn, FileWriter, cannot_write};
use crate::data::cell::{Cell, Type};
use crate::data::losses::{Loss, Losses};
use crate::data::sink::RowSink;
use crate::formats::error::Result;

const WRITE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub enum LineFormat {
    Csv { escapes_formulas: bool },
    Ndjson,
}

enum TextFile {
    Plain(File),
    Gzipped(Box<GzEncoder<File>>),
}

pub struct TextWriter {
    file: TextFile,
    format: LineFormat,
    /// For each column, what comes before its value, and its type.
    columns: Vec<(Vec<u8>, Type)>,
    unwritten: Vec<u8>,
    losses: Losses,
}

impl TextWriter {
    pub fn new(file: File, is_gzipped: bool, format: LineFormat, columns: &[ExportColumn]) -> Self {
        let opening = |(place, column): (usize, &ExportColumn)| {
            let before = match format {
                LineFormat::Csv { .. } => if place == 0 { "" } else { "," }.to_owned(),
                LineFormat::Ndjson => {
                    format!("{}{}:", if place == 0 { '{' } else { ',' }, serde_json::Value::from(&*column.name))
                }
            };
            (before.into_bytes(), column.kind)
        };
        let mut writer = Self {
            file: if is_gzipped {
                TextFile::Gzipped(Box::new(GzEncoder::new(file, Compression::default())))
            } else {
                TextFile::Plain(file)
            },
            format,
            columns: columns.iter().enumerate().map(opening).collect(),
            unwritten: Vec::new(),
            losses: Losses::default(),
        };
        if matches!(format, LineFormat::Csv { .. }) {
            columns.iter().enumerate().for_each(|(place, column)| writer.push(place, Cell::Text(&column.name)));
            writer.unwritten.push(b'\n');
        }
        writer
    }

    #[inline]
    fn push(&mut self, column: usize, cell: Cell<'_>) {
        let (out, (before, kind)) = (&mut self.unwritten, &self.columns[column]);
        out.extend_from_slice(before);
        match (self.format, cell) {
            (LineFormat::Csv { escapes_formulas: true }, Cell::Text(text)) if is_formula(text) => {
                self.losses.count(column, Loss::FormulaEscaped, cell);
                push_csv_text(&format!("'{text}"), out);
            }
            (LineFormat::Csv { .. }, Cell::Text(text)) => push_csv_text(text, out),
            (LineFormat::Csv { .. }, _) => cell.spell(out),
            (LineFormat::Ndjson, _) => push_json(cell, *kind, out),
        }
    }

    fn flush(&mut self) -> Result<()> {
        match &mut self.file {
            TextFile::Plain(file) => file.write_all(&self.unwritten),
            TextFile::Gzipped(file) => file.write_all(&self.unwritten),
        }
        .map_err(cannot_write)?;
        self.unwritten.clear();
        Ok(())
    }
}

impl RowSink for TextWriter {
    fn cell(&mut self, column: usize, cell: Cell<'_>) -> Result<()> {
        self.push(column, cell);
        Ok(())
    }

    fn end_row(&mut self) -> Result<()> {
        self.unwritten.extend_from_slice(if matches!(self.format, LineFormat::Ndjson) { b"}\n" } else { b"\n" });
        if self.unwritten.len() >= WRITE_BYTES { self.flush() } else { Ok(()) }
    }
}

impl FileWriter for TextWriter {
    fn finish(mut self: Box<Self>) -> Result<Losses> {
        self.flush()?;
        if let TextFile::Gzipped(file) = &mut self.file {
            file.try_finish().map_err(cannot_write)?;
        }
        Ok(self.losses)
    }
}

/// Whether a spreadsheet would compute something from `text`. A phone number, a dash or a handle such as
/// `@ana` is left alone: with no call, link or reference to another sheet, the worst is an error in its cell.
#[inline]
fn is_formula(text: &str) -> bool {
    let calls =
        |rest: &str| rest.as_bytes().array_windows().any(|[last, next]| last.is_ascii_alphanumeric() && *next == b'(');
    let mut rest = text.trim_start().chars();
    match rest.next() {
        Some('=' | '＝') => true,
        Some('+' | '-' | '@' | '＋' | '－' | '＠') => {
            let rest = rest.as_str();
            rest.contains(char::is_alphabetic)
                && (calls(rest) || rest.contains('|') || rest.trim_end_matches('!').contains('!'))
        }
        _ => false,
    }
}

/// An empty text is quoted, which tells it from NULL. So is one that a reader with another separator would split.
#[inline]
fn push_csv_text(text: &str, out: &mut Vec<u8>) {
    let needs_quotes = text.bytes().any(|byte| matches!(byte, b'"' | b',' | b';' | b'\t' | b'\n' | b'\r'));
    if !needs_quotes && !text.is_empty() && text.trim_ascii().len() == text.len() {
        return out.extend_from_slice(text.as_bytes());
    }
    out.push(b'"');
    for piece in text.as_bytes().split_inclusive(|&byte| byte == b'"') {
        out.extend_from_slice(piece);
        out.extend(piece.last().filter(|&&last| last == b'"'));
    }
    out.push(b'"');
}

/// A number keeps every digit. One that JSON has no word for, such as NaN, is a string.
#[inline]
fn push_json(cell: Cell<'_>, kind: Type, out: &mut Vec<u8>) {
    match cell {
        Cell::Null => out.extend_from_slice(b"null"),
        // In a valid document, a line end can only be white space.
        Cell::Text(json) if kind == Type::Json => {
            out.extend(json.bytes().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
        }
        Cell::Text(text) => serde_json::to_writer(out, text).expect("a vector takes any bytes"),
        Cell::Boolean(_) | Cell::Integer(_) => cell.spell(out),
        Cell::Float(number) if number.is_finite() => cell.spell(out),
        Cell::Decimal(digits) if is_json_number(digits) => cell.spell(out),
        Cell::Bytes(_) => push_json(Cell::Text(&cell.to_string()), Type::Text, out),
        _ => {
            out.push(b'"');
            cell.spell(out);
            out.push(b'"');
        }
    }
}

/// SQLite may hold a decimal as `.5` or `007`, which JSON does not allow.
fn is_json_number(digits: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(digits).is_ok()
}
