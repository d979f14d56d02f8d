//! Finds a delimited file's separator and header from its first rows.

use super::split::{Row, Rows, Splitter};
use crate::data::types::is_value;

/// Least likely to occur inside a value first, which settles ties.
const DELIMITERS: [u8; 4] = [b'\t', b';', b'|', b','];
pub const SAMPLE_ROWS: usize = 200;

pub struct CsvDialect {
    pub delimiter: u8,
    /// The line on which the table starts, below any title.
    pub first_line: u64,
    /// The number of title lines above it.
    pub titles: usize,
    /// Its first row reads like the rows below it rather than like their names.
    pub headless: bool,
}

/// `head` is the start of the file; the other arguments are what the user has set.
pub fn sniff(head: &[u8], delimiter: Option<u8>, header_line: Option<u64>) -> CsvDialect {
    let announced = announced_delimiter(head);
    let from_line = header_line.unwrap_or(1 + u64::from(announced.is_some()));
    let given = delimiter.or(announced);
    let choices = given.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    let tables = choices.iter().rev().filter_map(|&delimiter| {
        let rows = sample(head, delimiter, from_line);
        let width = usual_width(&rows)?;
        let header = if header_line.is_some() { 0 } else { find_header(&rows, width) };
        let table = &rows[header..];
        let regular = table.iter().filter(|row| row.len() == width).count();
        let plausible = if header == 0 { rows[0].len() > 1 } else { regular * 2 > table.len().max(2) };
        let score = (regular, table[0].len() == width, is_evident_header(table));
        plausible.then(|| (score, describe(&rows, header, delimiter, from_line)))
    });
    match tables.max_by_key(|(score, _)| *score) {
        Some((_, dialect)) => dialect,
        None => {
            let delimiter = given.unwrap_or(b',');
            describe(&sample(head, delimiter, from_line), 0, delimiter, from_line)
        }
    }
}

/// `rows` are the first of a sheet, from `header_line` on, all of one width.
pub fn of_sheet(rows: &[Row], header_line: Option<u64>) -> CsvDialect {
    let margin = rows.iter().filter_map(|row| row.iter().position(|field| !field.is_empty())).min().unwrap_or(0);
    let rows: Vec<_> = rows.iter().map(|row| row.without(margin)).collect();
    let header = usual_width(&rows).filter(|_| header_line.is_none()).map_or(0, |width| find_header(&rows, width));
    describe(&rows, header, b',', header_line.unwrap_or(1))
}

fn describe(rows: &[Row], header: usize, delimiter: u8, from_line: u64) -> CsvDialect {
    CsvDialect {
        delimiter,
        first_line: rows.get(header).map_or(from_line, |row| row.line),
        titles: header,
        headless: is_headless(&rows[header..]),
    }
}

/// The separator in Excel's `sep=;` first line.
fn announced_delimiter(head: &[u8]) -> Option<u8> {
    let (word, rest) = head.strip_prefix(b"\"").unwrap_or(head).split_at_checked(4)?;
    rest.first()
        .copied()
        .filter(|byte| word.eq_ignore_ascii_case(b"sep=") && (DELIMITERS.contains(byte) || byte.is_ascii_punctuation()))
}

fn sample(head: &[u8], delimiter: u8, from_line: u64) -> Vec<Row> {
    let mut splitter = Splitter::new(head, delimiter, false);
    let (mut rows, mut row) = (Vec::new(), Row::default());
    // An error ends the sample. If it is real, reading the file meets it again.
    while rows.len() < SAMPLE_ROWS && matches!(splitter.next(&mut row), Ok(true)) {
        if row.line >= from_line {
            rows.push(row.clone());
        }
    }
    rows
}

/// The commonest number of fields among the rows that have several.
fn usual_width(rows: &[Row]) -> Option<usize> {
    let widths = || rows.iter().map(Row::len).filter(|&width| width > 1);
    widths().max_by_key(|&width| (widths().filter(|&other| other == width).count(), width))
}

/// The first row that spans the table. Rows above it are titles.
fn find_header(rows: &[Row], width: usize) -> usize {
    let regular = rows.iter().filter(|row| row.len() == width);
    let span = regular.map(Row::filled).max().unwrap_or(width);
    let spans = |row: &Row| {
        let nearly = row.len() >= width && row.filled() > 1 && row.filled() * 2 > span;
        let label = row.get(0).ends_with(':') || row.raw().starts_with("# ");
        (row.filled() >= span || (nearly && !row.iter().any(is_value))) && !label
    };
    let Some(found) = rows.iter().position(spans) else { return 0 };
    if found == 0 || is_evident_header(&rows[found..]) {
        return found;
    }
    // The row above may be a header that is too short. Taking it makes the mismatch an error,
    // where skipping it would quietly turn a row of data into names.
    let above = &rows[found - 1];
    let is_title = above.filled() == 1 && (above.get(0).contains(' ') || above.len() == width);
    let adjacent = above.line + 1 == rows[found].line;
    found - usize::from(adjacent && !is_title)
}

/// Words above numbers or dates.
fn is_evident_header(table: &[Row]) -> bool {
    let has_values = |row: &Row| row.iter().any(is_value);
    !has_values(&table[0]) && table[1..].iter().any(has_values)
}

/// The first row has numbers or dates, and no word where the second has one of those.
fn is_headless(table: &[Row]) -> bool {
    let Some(first) = table.first() else { return false };
    let names_a_value = table.get(1).is_some_and(|second| {
        first.iter().zip(second.iter()).any(|(a, b)| !a.is_empty() && !is_value(a) && is_value(b))
    });
    first.iter().any(is_value) && !names_a_value
}
