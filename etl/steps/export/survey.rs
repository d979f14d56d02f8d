//! Holds a query's rows back until their values have settled the columns' types.
//!
//! SQLite binds no value to a declared type, and PostgreSQL gives a computed decimal no scale. Running the query
//! twice could give other rows, so they wait in a nameless file instead.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::path::Path;

use crate::base::StepError;
use crate::data::cell::{Cell, Type};
use crate::data::decimal::Decimal;
use crate::data::packed::{self, PackedCells};
use crate::data::sink::RowSink;
use crate::data::types::{TypeSurvey, conform};
use crate::db::Schema;
use crate::formats::error::Result;
use crate::formats::export::ExportColumn;

const BUFFER_BYTES: usize = 256 << 10;
/// A surveyed decimal gets at least this precision, so that its type does not change from day to day.
const USUAL_PRECISION: i32 = 38;

pub struct HeldRows {
    /// Each row is its length, and then its packed cells.
    file: BufWriter<File>,
    row: Vec<u8>,
    surveys: Vec<TypeSurvey>,
    /// For each column, the most digits that a number had before and after its point.
    digits: Vec<(i32, i32)>,
}

impl HeldRows {
    pub fn new(schema: &Schema, folder: &Path) -> Result<Self> {
        Ok(Self {
            file: BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile_in(folder).map_err(cannot_hold)?),
            row: Vec::new(),
            surveys: schema
                .iter()
                .map(|(_, declared)| TypeSurvey::new(declared.as_ref().map(|known| known.kind)))
                .collect(),
            digits: vec![(0, 0); schema.len()],
        })
    }

    pub fn settle(&self, columns: &mut [ExportColumn]) {
        for ((column, survey), &(whole, places)) in columns.iter_mut().zip(&self.surveys).zip(&self.digits) {
            column.kind = survey.kind();
            column.digits = column.digits.or(Some((whole.max(USUAL_PRECISION - places), places)));
        }
    }

    /// Gives `sink` the rows, in the types that `columns` have.
    pub fn replay(self, columns: &[ExportColumn], sink: &mut dyn RowSink) -> Result<()> {
        let Self { file, mut row, .. } = self;
        let mut file = file.into_inner().map_err(|error| cannot_hold(error.into_error()))?;
        file.rewind().map_err(cannot_hold)?;
        let mut reader = BufReader::with_capacity(BUFFER_BYTES, file);
        while read_row(&mut reader, &mut row).map_err(cannot_hold)? {
            for (place, (cell, column)) in PackedCells(&row).zip(columns).enumerate() {
                sink.cell(place, conform(cell, column.kind).unwrap_or(cell))?;
            }
            sink.end_row()?;
        }
        Ok(())
    }
}

fn read_row(reader: &mut impl BufRead, row: &mut Vec<u8>) -> io::Result<bool> {
    if reader.fill_buf()?.is_empty() {
        return Ok(false);
    }
    let mut length = [0; 4];
    reader.read_exact(&mut length)?;
    row.resize(u32::from_le_bytes(length) as usize, 0);
    reader.read_exact(row).map(|()| true)
}

impl RowSink for HeldRows {
    fn cell(&mut self, column: usize, cell: Cell<'_>) -> Result<()> {
        let survey = &mut self.surveys[column];
        survey.observe(cell);
        let digits = match cell {
            Cell::Integer(number) => Some((number.unsigned_abs().checked_ilog10().unwrap_or(0) as i32 + 1, 0)),
            _ if !survey.may_be(Type::Decimal) => None,
            _ => conform(cell, Type::Decimal)
                .and_then(|cell| Decimal::with_cell(cell, |n| (n.whole_digits(), n.places()))),
        };
        if let Some((whole, places)) = digits {
            let most = &mut self.digits[column];
            *most = (most.0.max(whole), most.1.max(places));
        }
        packed::pack(cell, &mut self.row);
        Ok(())
    }

    fn end_row(&mut self) -> Result<()> {
        self.file.write_all(&(self.row.len() as u32).to_le_bytes()).map_err(cannot_hold)?;
        self.file.write_all(&self.row).map_err(cannot_hold)?;
        self.row.clear();
        Ok(())
    }
}

fn cannot_hold(error: io::Error) -> StepError {
    StepError::Retryable(format!("cannot save the rows beside it: {error}"))
}
