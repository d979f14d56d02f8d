//! Writes typed rows to a file as they come: CSV, NDJSON, Parquet or xlsx.

mod parquet;
mod text;
mod xlsx;

use std::fs::File;
use std::path::Path;

use self::text::{LineFormat, TextWriter};
use super::error::Result;
use crate::base::StepError;
use crate::data::cell::Type;
use crate::data::losses::Losses;
use crate::data::sink::RowSink;

#[derive(Clone, Copy, PartialEq)]
pub enum ExportFormat {
    Csv { is_gzipped: bool },
    Ndjson { is_gzipped: bool },
    Parquet,
    Xlsx,
}

pub struct ExportColumn {
    pub name: String,
    pub kind: Type,
    /// For a decimal, the most digits before and after its point, if that is known.
    pub digits: Option<(i32, i32)>,
}

pub struct ExportOptions<'a> {
    pub escapes_formulas: bool,
    /// For a format that cannot be written in one pass.
    pub scratch_dir: &'a Path,
}

/// Takes cells of its columns' types, as [`conform`](crate::data::types::conform) gives them.
pub trait FileWriter: RowSink {
    /// Writes what is left. Returns what the format could not hold as it was.
    fn finish(self: Box<Self>) -> Result<Losses>;
}

impl ExportFormat {
    pub const ENDINGS: &str = ".csv, .ndjson (each also with .gz), .parquet or .xlsx";

    /// By the ending of a file's name.
    pub fn of(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let (name, is_gzipped) = name.strip_suffix(".gz").map_or((name.as_str(), false), |name| (name, true));
        match name.rsplit_once('.')?.1 {
            "csv" => Some(Self::Csv { is_gzipped }),
            "ndjson" | "jsonl" => Some(Self::Ndjson { is_gzipped }),
            "parquet" if !is_gzipped => Some(Self::Parquet),
            "xlsx" if !is_gzipped => Some(Self::Xlsx),
            _ => None,
        }
    }

    /// Whether it must know the digits of each decimal column before the first row.
    pub fn needs_digits(self) -> bool {
        self == Self::Parquet
    }

    pub fn writer(
        self,
        file: File,
        columns: &[ExportColumn],
        options: &ExportOptions<'_>,
    ) -> Result<Box<dyn FileWriter>> {
        Ok(match self {
            Self::Csv { is_gzipped } => {
                let format = LineFormat::Csv { escapes_formulas: options.escapes_formulas };
                Box::new(TextWriter::new(file, is_gzipped, format, columns))
            }
            Self::Ndjson { is_gzipped } => Box::new(TextWriter::new(file, is_gzipped, LineFormat::Ndjson, columns)),
            Self::Parquet => Box::new(parquet::ParquetWriter::new(file, columns)?),
            Self::Xlsx => Box::new(xlsx::XlsxWriter::new(file, columns, options.scratch_dir)?),
        })
    }
}

/// A full disk may have room again at the next attempt.
fn cannot_write(error: impl std::fmt::Display) -> StepError {
    StepError::Retryable(error.to_string())
}
