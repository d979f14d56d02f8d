//! An Excel workbook of one sheet. A text is always a string cell, and so never a formula, a number or a link.

use std::fs::File;
use std::path::Path;

use chrono::{Datelike, NaiveDate, Timelike};
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};

use super::{ExportColumn, FileWriter, cannot_write};
use crate::base::text;
use crate::data::cell::{Cell, Type};
use crate::data::decimal::Decimal;
use crate::data::losses::{Loss, Losses};
use crate::data::sink::RowSink;
use crate::formats::error::{Result, refuse};

/// With the header.
const MOST_ROWS: u32 = 1_048_576;
/// In UTF-16.
const MOST_CHARACTERS: usize = 32_767;
/// Excel shows, and saves again, no more digits of a number than this.
const MOST_DIGITS: i32 = 15;
/// Before this day, Excel's calendar is a day off or has no dates at all.
const FIRST_DAY: NaiveDate = NaiveDate::from_ymd_opt(1900, 3, 1).unwrap();

pub struct XlsxWriter {
    file: File,
    workbook: Workbook,
    date_format: Format,
    time_format: Format,
    row: u32,
    losses: Losses,
}

impl XlsxWriter {
    pub fn new(file: File, columns: &[ExportColumn], scratch_dir: &Path) -> Result<Self> {
        let mut workbook = Workbook::new();
        workbook.set_tempdir(scratch_dir).map_err(cannot_write)?;
        workbook
            .add_worksheet_with_constant_memory()
            .and_then(|sheet| write_header(sheet, columns))
            .map_err(cannot_write)?;
        Ok(Self {
            file,
            workbook,
            date_format: Format::new().set_num_format("yyyy-mm-dd"),
            time_format: Format::new().set_num_format("yyyy-mm-dd hh:mm:ss"),
            row: 1,
            losses: Losses::default(),
        })
    }

    /// Returns what was lost of the cell.
    fn write(&mut self, column: u16, cell: Cell<'_>) -> std::result::Result<Option<Loss>, XlsxError> {
        let (sheet, row) = (self.workbook.worksheet_from_index(0)?, self.row);
        let is_in_calendar = |day: NaiveDate| day >= FIRST_DAY && day.year() <= 9999;
        match cell {
            Cell::Null => sheet,
            Cell::Boolean(truth) => sheet.write_boolean(row, column, truth)?,
            Cell::Float(number) if number.is_finite() => sheet.write_number(row, column, number)?,
            Cell::Integer(_) | Cell::Decimal(_) if let Some(number) = exact_number(cell) => {
                sheet.write_number(row, column, number)?
            }
            Cell::Date(day) if is_in_calendar(day) => {
                sheet.write_datetime_with_format(row, column, day, &self.date_format)?
            }
            Cell::Timestamp(time) | Cell::Instant(time) if is_in_calendar(time.date()) => {
                sheet.write_datetime_with_format(row, column, time, &self.time_format)?;
                return Ok((time.nanosecond() % 1_000_000 != 0).then_some(Loss::CutToMilliseconds));
            }
            _ => {
                let spelled = cell.to_string();
                let kept = within_limit(&spelled);
                sheet.write_string(row, column, kept)?;
                return Ok(match cell {
                    _ if kept.len() < spelled.len() => Some(Loss::CutToCellLimit),
                    Cell::Text(_) | Cell::Bytes(_) => None,
                    _ => Some(Loss::KeptAsText),
                });
            }
        };
        Ok(None)
    }
}

fn write_header(sheet: &mut Worksheet, columns: &[ExportColumn]) -> std::result::Result<(), XlsxError> {
    let bold = Format::new().set_bold();
    for (place, column) in (0..).zip(columns) {
        // A date or a number that is wider than its column shows as ####.
        let least = if matches!(column.kind, Type::Timestamp | Type::Instant | Type::Text) { 20 } else { 14 };
        sheet.set_column_width(place, (column.name.chars().count() + 2).clamp(least, 50) as u32)?;
        sheet.write_string_with_format(0, place, within_limit(&column.name), &bold)?;
    }
    sheet.set_freeze_panes(1, 0).map(drop)
}

/// The cell's number, if Excel keeps all its digits.
fn exact_number(cell: Cell<'_>) -> Option<f64> {
    let fits = Decimal::with_cell(cell, |number| {
        let mut powers = (-number.places()..number.whole_digits()).filter(|&power| number.digit(power) != 0);
        let lowest = powers.next().unwrap_or(0);
        powers.next_back().unwrap_or(lowest) - lowest.min(0) < MOST_DIGITS
    })?;
    match cell {
        Cell::Integer(number) if fits => Some(number as f64),
        Cell::Decimal(digits) if fits => digits.parse().ok(),
        _ => None,
    }
}

fn within_limit(text: &str) -> &str {
    let mut length = 0;
    let is_past = |character: char| {
        length += character.len_utf16();
        length > MOST_CHARACTERS
    };
    if text.len() <= MOST_CHARACTERS { text } else { &text[..text.find(is_past).unwrap_or(text.len())] }
}

impl RowSink for XlsxWriter {
    fn cell(&mut self, column: usize, cell: Cell<'_>) -> Result<()> {
        if self.row == MOST_ROWS {
            refuse!(
                "a sheet holds no more than {} rows; export fewer, or to .csv or .parquet",
                text::number(MOST_ROWS - 1)
            );
        }
        if let Some(loss) = self.write(column as u16, cell).map_err(cannot_write)? {
            self.losses.count(column, loss, cell);
        }
        Ok(())
    }

    fn end_row(&mut self) -> Result<()> {
        self.row += 1;
        Ok(())
    }
}

impl FileWriter for XlsxWriter {
    fn finish(mut self: Box<Self>) -> Result<Losses> {
        self.workbook.save_to_writer(&mut self.file).map_err(cannot_write)?;
        Ok(self.losses)
    }
}
