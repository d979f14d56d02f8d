//! One sheet of an Excel workbook, as rows. What they mean is decided as for CSV.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};
use chrono::NaiveTime;

use super::compression::{self, broken};
use super::csv::Csv;
use super::csv::grid::Grid;
use super::csv::layout::{self, SAMPLE_ROWS};
use super::csv::split::{Row, Rows, SplitError};
use super::error::{Result, quote, refuse, unreadable};
use super::reader_thread::ReaderThread;
use super::{MAX_COLUMNS, MAX_RECORD_BYTES, ReadingRemark, Records, Stream};
use crate::base::{StepError, text};
use crate::data::cell::Cell;

/// The shared strings and styles, which are held in memory.
const MAX_HELD_BYTES: u64 = 128 << 20;
/// How much of a sheet is handed over, or sampled, at a time.
const CHUNK_BYTES: usize = 256 << 10;
/// A longer single column is a table.
const MAX_NOTES: usize = 20;

const NO_RESULT: &str = "a formula has no saved result; open the workbook in a spreadsheet, recalculate it and save it";

type Workbook = Xlsx<BufReader<File>>;

pub fn decode(stream: &dyn Stream, sheet: Option<String>, settings: &Csv) -> Result<Box<dyn Records>> {
    let name = stream.name();
    let (file, is_uncomputed) = verified(stream)?;
    let mut workbook: Workbook = Xlsx::new(file).map_err(|error| broken(name, error))?;
    let (sheet, remark) = choose(&mut workbook, name, sheet)?;
    let name = format!("{name} sheet {}", quote(&sheet));
    let label = name.clone();
    let chunks = ReaderThread::start(move |send| read_rows(&mut workbook, &label, &sheet, is_uncomputed, send));
    let mut rows = Sheet { chunks, ahead: VecDeque::new(), width: 0 };
    rows.look_ahead()?;
    let first_line = settings.first_line();
    let sample = rows.ahead.iter().filter(|row| Some(row.line) >= first_line).take(SAMPLE_ROWS);
    let mut sample: Vec<_> = sample.cloned().collect();
    rows.width = sample.iter().map(Row::len).max().unwrap_or(0).max(settings.names.as_ref().map_or(0, Vec::len));
    sample.iter_mut().for_each(|row| row.pad(rows.width));
    let layout = layout::of_sheet(&name, sample, settings)?;
    Ok(Grid::open(&name, rows, layout, settings, remark.map(|words| ReadingRemark::note("sheet", words))))
}

/// Checks the sizes and checksums, which the workbook's reader does not.
/// Also returns whether the workbook asks for its formulas to be computed when it is opened.
fn verified(stream: &dyn Stream) -> Result<(BufReader<File>, bool)> {
    let name = stream.name();
    let mut archive = compression::archive(name, compression::seekable(stream)?)?;
    let (mut unpacked, mut packed, mut held) = (0u64, 0u64, 0u64);
    for place in 0..archive.len() {
        let entry = archive.by_index(place).map_err(|error| broken(name, error))?;
        let (path, size) = (String::from_utf8_lossy(entry.name_raw()).to_lowercase(), entry.size());
        (unpacked, packed) = (unpacked.saturating_add(size), packed.saturating_add(entry.compressed_size()));
        compression::check_size(unpacked, packed).map_err(|error| unreadable(name, error))?;
        held += if path.matches('/').count() <= 1 || path.ends_with(".rels") { size } else { 0 };
        if held > MAX_HELD_BYTES {
            refuse!("{name} has more than the limit of {} MB of text and styles; save it as CSV", MAX_HELD_BYTES >> 20);
        }
        let mut content = entry.take(size + 1);
        if path.ends_with(".xml") && has_long_cell(&mut content).map_err(|error| broken(name, error))? {
            refuse!("{name} has a cell that is longer than the limit of {} MB", MAX_RECORD_BYTES >> 20);
        }
        io::copy(&mut content, &mut io::sink()).map_err(|error| broken(name, error))?;
        if content.limit() != 1 {
            return Err(broken(name, format_args!("{path} is not of the size that it states")));
        }
    }
    let mut settings = String::new();
    if let Ok(mut entry) = archive.by_name("xl/workbook.xml") {
        entry.read_to_string(&mut settings).map_err(|error| broken(name, error))?;
    }
    let is_uncomputed = ["fullCalcOnLoad=\"1\"", "fullCalcOnLoad=\"true\""].iter().any(|flag| settings.contains(flag));
    let mut file = archive.into_inner();
    file.rewind().map_err(|error| unreadable(name, error))?;
    Ok((file, is_uncomputed))
}

/// The workbook's reader holds a whole cell in memory before its length can be checked.
fn has_long_cell(xml: impl Read) -> io::Result<bool> {
    let (mut xml, mut piece) = (BufReader::new(xml), Vec::new());
    let (mut in_cell, mut length) = (false, 0);
    // Each piece is a tag and the text after it.
    while xml.by_ref().take(MAX_RECORD_BYTES as u64 + 1).read_until(b'<', &mut piece)? > 0 {
        let tag = piece.split(|byte| b" \t\r\n>".contains(byte)).next().unwrap_or_default();
        if let Some(name @ (b"c" | b"si" | b"row")) = tag.rsplit(|byte| b":/".contains(byte)).next() {
            (in_cell, length) = (name != b"row" && !tag.starts_with(b"/"), 0);
        }
        length = piece.len() + if in_cell { length } else { 0 };
        if length > MAX_RECORD_BYTES {
            return Ok(true);
        }
        piece.clear();
    }
    Ok(false)
}

/// The sheet that is `wanted`, else the only visible one with a table, and a remark on any with notes.
fn choose(workbook: &mut Workbook, name: &str, wanted: Option<String>) -> Result<(String, Option<String>)> {
    let sheets: Vec<_> = workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet).collect();
    if let Some(wanted) = wanted {
        let names = || sheets.iter().map(|sheet| sheet.name.as_str());
        let fold = |name: &str| name.trim().to_lowercase();
        return match names().find(|name| *name == wanted).or_else(|| names().find(|name| fold(name) == fold(&wanted))) {
            Some(sheet) => Ok((sheet.to_owned(), None)),
            None => refuse!("{name} has no sheet {}; {}", quote(&wanted), text::suggest(&wanted, names())),
        };
    }
    let visible = sheets.iter().filter(|sheet| sheet.visible == SheetVisible::Visible);
    let visible: Vec<_> = visible.map(|sheet| sheet.name.clone()).collect();
    let mut ranked = Vec::new();
    for sheet in visible {
        ranked.push((content(workbook, &sheet).map_err(|error| broken(name, error))?, sheet));
    }
    let Some(best) = ranked.iter().map(|&(content, _)| content).max() else {
        refuse!("{name} has no visible sheet; set `sheet`");
    };
    let with = |wanted| ranked.iter().filter(move |&&(content, _)| content == wanted).map(|(_, sheet)| sheet);
    let listed = |content| with(content).map(|sheet| quote(sheet)).collect::<Vec<_>>().join(", ");
    if best != Content::Nothing && with(best).count() > 1 {
        refuse!("{name} has several sheets with data; set `sheet` to one of: {}", listed(best));
    }
    let notes = if best == Content::Table { listed(Content::Notes) } else { String::new() };
    let sheet = with(best).next().expect("the best is one of them");
    let remark = format!("{name}: read the sheet {}, not {notes}", quote(sheet));
    Ok((sheet.clone(), (!notes.is_empty()).then_some(remark)))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Content {
    Nothing,
    /// A few values, each on a line of its own, as on a cover sheet.
    Notes,
    Table,
}

fn content(workbook: &mut Workbook, sheet: &str) -> std::result::Result<Content, calamine::XlsxError> {
    let mut cells = workbook.worksheet_cells_reader(sheet)?;
    let mut lines = Vec::new();
    while let Some(cell) = cells.next_cell()? {
        let line = cell.get_position().0;
        if *cell.get_value() == DataRef::Empty {
            continue;
        } else if lines.last() == Some(&line) || lines.len() == MAX_NOTES {
            return Ok(Content::Table);
        }
        lines.push(line);
    }
    Ok(if lines.is_empty() { Content::Nothing } else { Content::Notes })
}

/// Sends the rows that have a value, in chunks.
fn read_rows(
    workbook: &mut Workbook,
    name: &str,
    sheet: &str,
    is_uncomputed: bool,
    send: &dyn Fn(Vec<Row>) -> bool,
) -> Result<()> {
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(|error| broken(name, error))?;
    let (mut rows, mut bytes) = (Vec::<Row>::new(), 0);
    let mut last_line = 0;
    // A program that writes formulas without computing them saves 0 for each.
    let (mut first_formula, mut has_results) = (None, !is_uncomputed);
    while let Some(cell) = cells.next_cell_with_formula().map_err(|error| broken(name, error))? {
        let (line, column) = (u64::from(cell.pos.0) + 1, cell.pos.1 as usize);
        if cell.value == DataRef::Empty && cell.formula.is_some() {
            refuse!("{name} line {line}: {NO_RESULT}");
        }
        let (text, typed) = read_value(&cell.value);
        if cell.formula.is_some() {
            first_formula.get_or_insert(line);
            has_results |= !matches!(&*text, "0" | "00:00:00" | "");
        }
        if text.is_empty() {
            continue;
        }
        if rows.last().is_none_or(|row| row.line != line) {
            if bytes >= CHUNK_BYTES && !send(std::mem::take(&mut rows)) {
                return Ok(());
            }
            bytes = if rows.is_empty() { 0 } else { bytes };
            rows.push_mut(Row::at(line)).follows_blank = line > last_line + 1;
            last_line = line;
        }
        let row = rows.last_mut().expect("a row was just added");
        if column < row.len() {
            return Err(broken(name, format_args!("the cells of line {line} are out of order")));
        } else if column >= MAX_COLUMNS {
            refuse!("{name} line {line}: {}", SplitError::TooWide);
        } else if row.raw().len() + text.len() > MAX_RECORD_BYTES {
            refuse!("{name} line {line}: the row is longer than the limit of {} MB", MAX_RECORD_BYTES >> 20);
        }
        bytes += text.len() + 1 + column - row.len();
        row.has_sum_formula |=
            cell.formula.is_some_and(|formula| formula.contains("SUM(") || formula.contains("SUBTOTAL("));
        row.pad(column);
        row.push(&text, typed);
    }
    if let (Some(line), false) = (first_formula, has_results) {
        refuse!("{name} line {line}: {NO_RESULT}");
    }
    send(rows);
    Ok(())
}

/// A value as text, and with its type if it has one.
fn read_value(value: &DataRef) -> (String, Option<Cell<'static>>) {
    let typed = match *value {
        DataRef::Int(number) => Cell::Integer(number),
        DataRef::Float(number) if number.fract() == 0.0 && number.abs() < 9e15 => Cell::Integer(number as i64),
        DataRef::Float(number) => Cell::Float(number),
        DataRef::Bool(truth) => Cell::Boolean(truth),
        DataRef::DateTime(time) if time.is_duration() || time.as_f64() < 1.0 => return (clock(time), None),
        DataRef::DateTime(time) => match time.as_datetime() {
            Some(time) if time.time() == NaiveTime::MIN => Cell::Date(time.date()),
            Some(time) => Cell::Timestamp(time),
            None => Cell::Float(time.as_f64()),
        },
        DataRef::SharedString(text) => return (text.trim().to_owned(), None),
        DataRef::String(ref text) | DataRef::DateTimeIso(ref text) | DataRef::DurationIso(ref text) => {
            return (text.trim().to_owned(), None);
        }
        DataRef::Error(ref error) => return (error.to_string(), None),
        DataRef::Empty => Cell::Null,
    };
    (typed.to_string(), Some(typed))
}

/// A time of day or a duration: `16:05:00`.
fn clock(time: ExcelDateTime) -> String {
    let millis = (time.as_f64().abs() * 86_400_000.0).round() as u64;
    let (sign, seconds) = (if time.as_f64() < 0.0 { "-" } else { "" }, millis / 1000);
    let text = format!("{sign}{:02}:{:02}:{:02}.{:03}", seconds / 3600, seconds / 60 % 60, seconds % 60, millis % 1000);
    text.trim_end_matches(".000").to_owned()
}

struct Sheet {
    chunks: ReaderThread<Vec<Row>, StepError>,
    ahead: VecDeque<Row>,
    /// A sheet leaves out the empty cells at a row's end.
    width: usize,
}

impl Sheet {
    /// Whether any row is left.
    fn look_ahead(&mut self) -> Result<bool> {
        if self.ahead.is_empty() {
            self.ahead = self.chunks.next()?.unwrap_or_default().into();
        }
        Ok(!self.ahead.is_empty())
    }
}

impl Rows for Sheet {
    fn next(&mut self, row: &mut Row) -> std::result::Result<bool, SplitError> {
        self.look_ahead()?;
        let Some(next) = self.ahead.pop_front() else { return Ok(false) };
        *row = next;
        row.pad(self.width);
        Ok(true)
    }
}
