//! Parquet, compressed with Snappy. One row group is held in memory at a time.

use std::fs::File;
use std::sync::Arc;

use bytes::Bytes;
use chrono::{NaiveDate, Timelike};
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as PhysicalType};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type as SchemaType;

use super::{ExportColumn, FileWriter, cannot_write};
use crate::data::cell::{Cell, Type};
use crate::data::decimal::Decimal;
use crate::data::losses::{Loss, Losses};
use crate::data::sink::RowSink;
use crate::formats::error::Result;

const ROW_GROUP_BYTES: usize = 16 << 20;
/// A text column that has more distinct values than fit in this gains little from a dictionary.
const DICTIONARY_BYTES: usize = 64 << 10;
/// How many rows are handed to the encoder at a time.
const SLICE_ROWS: usize = 4096;
/// The digits that fit in 64 and in 128 bits.
const SHORT_DIGITS: i32 = 18;
const LONG_DIGITS: i32 = 38;

/// How a column is written.
#[derive(Clone, Copy, PartialEq)]
enum ParquetForm {
    Boolean,
    Integer,
    Float,
    Date,
    Timestamp {
        is_utc: bool,
    },
    Decimal {
        precision: i32,
        scale: i32,
    },
    /// A decimal with more digits than readers take.
    LongDecimal,
    Uuid,
    Json,
    Text,
    Bytes,
}

impl ParquetForm {
    fn of(column: &ExportColumn) -> Self {
        match (column.kind, column.digits.map(|(whole, places)| (whole.max(0), places.max(0)))) {
            (Type::Boolean, _) => Self::Boolean,
            (Type::Integer, _) => Self::Integer,
            (Type::Float, _) => Self::Float,
            (Type::Date, _) => Self::Date,
            (Type::Timestamp | Type::Instant, _) => Self::Timestamp { is_utc: column.kind == Type::Instant },
            (Type::Decimal, Some((whole, scale))) if whole + scale <= LONG_DIGITS => {
                Self::Decimal { precision: (whole + scale).max(1), scale }
            }
            (Type::Decimal, _) => Self::LongDecimal,
            (Type::Uuid, _) => Self::Uuid,
            (Type::Json, _) => Self::Json,
            (Type::Text, _) => Self::Text,
            (Type::Bytes, _) => Self::Bytes,
        }
    }

    fn field(self, name: &str) -> parquet::errors::Result<Arc<SchemaType>> {
        let (physical, logical) = match self {
            Self::Boolean => (PhysicalType::BOOLEAN, None),
            Self::Integer => (PhysicalType::INT64, None),
            Self::Float => (PhysicalType::DOUBLE, None),
            Self::Date => (PhysicalType::INT32, Some(LogicalType::Date)),
            Self::Timestamp { is_utc } => (PhysicalType::INT64, Some(LogicalType::timestamp(is_utc, TimeUnit::MICROS))),
            Self::Decimal { precision, scale } => {
                let physical =
                    if precision <= SHORT_DIGITS { PhysicalType::INT64 } else { PhysicalType::FIXED_LEN_BYTE_ARRAY };
                (physical, Some(LogicalType::decimal(scale, precision)))
            }
            Self::Uuid => (PhysicalType::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid)),
            Self::Json => (PhysicalType::BYTE_ARRAY, Some(LogicalType::Json)),
            Self::Text | Self::LongDecimal => (PhysicalType::BYTE_ARRAY, Some(LogicalType::String)),
            Self::Bytes => (PhysicalType::BYTE_ARRAY, None),
        };
        let mut field = SchemaType::primitive_type_builder(name, physical).with_logical_type(logical);
        if let Self::Decimal { precision, scale } = self {
            field = field.with_precision(precision).with_scale(scale);
        }
        if physical == PhysicalType::FIXED_LEN_BYTE_ARRAY {
            field = field.with_length(size_of::<u128>() as i32);
        }
        field.with_repetition(Repetition::OPTIONAL).build().map(Arc::new)
    }
}

/// A column's values in the current row group.
struct HeldColumn {
    form: ParquetForm,
    /// For each row, 1 if it has a value.
    levels: Vec<i16>,
    /// For each value, a number's bits, or where its `bytes` end.
    words: Vec<i64>,
    bytes: Vec<u8>,
}

impl HeldColumn {
    /// `None`, with nothing added, if the column's type cannot hold the cell.
    #[inline]
    fn push_value(&mut self, cell: Cell<'_>) -> Option<()> {
        const EPOCH: NaiveDate = NaiveDate::from_ymd_opt(1970, 1, 1).unwrap();
        let word = match (self.form, cell) {
            (ParquetForm::Decimal { precision, scale }, _) => {
                let number = Decimal::with_cell(cell, |number| number.scaled(scale))??;
                if precision <= SHORT_DIGITS { number as i64 } else { self.push_bytes(&number.to_be_bytes()) }
            }
            (ParquetForm::Uuid, Cell::Text(text)) => self.push_bytes(uuid::Uuid::try_parse(text).ok()?.as_bytes()),
            (ParquetForm::Bytes, Cell::Bytes(bytes)) => self.push_bytes(bytes),
            (ParquetForm::Text | ParquetForm::Json | ParquetForm::LongDecimal, _) => {
                cell.spell(&mut self.bytes);
                self.bytes.len() as i64
            }
            _ if cell.endless().is_some() => return None,
            (_, Cell::Boolean(truth)) => truth.into(),
            (_, Cell::Integer(number)) => number,
            (_, Cell::Float(number)) => number.to_bits() as i64,
            (_, Cell::Date(date)) => (date - EPOCH).num_days(),
            (_, Cell::Timestamp(time) | Cell::Instant(time)) => time.and_utc().timestamp_micros(),
            _ => return None,
        };
        self.words.push(word);
        Some(())
    }

    fn push_bytes(&mut self, bytes: &[u8]) -> i64 {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() as i64
    }

    fn size(&self) -> usize {
        size_of_val(&self.levels[..]) + size_of_val(&self.words[..]) + self.bytes.len()
    }

    /// Leaves the column empty.
    fn write(&mut self, writer: &mut ColumnWriter<'_>) -> parquet::errors::Result<()> {
        let (bytes, mut start, mut unwritten) = (Bytes::from(std::mem::take(&mut self.bytes)), 0, &self.words[..]);
        for levels in self.levels.chunks(SLICE_ROWS) {
            let words = unwritten.split_off(..levels.iter().filter(|&&level| level == 1).count()).unwrap_or_default();
            let mut array =
                |end: &i64| ByteArray::from(bytes.slice(std::mem::replace(&mut start, *end as usize)..start));
            macro_rules! write {
                ($writer:ident, $value:expr) => {
                    $writer.write_batch(&words.iter().map($value).collect::<Vec<_>>(), Some(levels), None)?
                };
            }
            match writer {
                ColumnWriter::BoolColumnWriter(writer) => write!(writer, |&word| word != 0),
                ColumnWriter::Int32ColumnWriter(writer) => write!(writer, |&word| word as i32),
                ColumnWriter::Int64ColumnWriter(writer) => writer.write_batch(words, Some(levels), None)?,
                ColumnWriter::DoubleColumnWriter(writer) => write!(writer, |&word| f64::from_bits(word as u64)),
                ColumnWriter::ByteArrayColumnWriter(writer) => write!(writer, array),
                ColumnWriter::FixedLenByteArrayColumnWriter(writer) => {
                    write!(writer, |end| FixedLenByteArray::from(array(end)))
                }
                ColumnWriter::Int96ColumnWriter(_) | ColumnWriter::FloatColumnWriter(_) => {
                    unreachable!("no column has that type")
                }
            };
        }
        self.levels.clear();
        self.words.clear();
        Ok(())
    }
}

pub struct ParquetWriter {
    file: SerializedFileWriter<File>,
    columns: Vec<HeldColumn>,
    losses: Losses,
}

impl ParquetWriter {
    pub fn new(file: File, columns: &[ExportColumn]) -> Result<Self> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_dictionary_enabled(false)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES);
        for column in columns.iter().filter(|column| column.kind == Type::Text) {
            properties = properties.set_column_dictionary_enabled(vec![column.name.clone()].into(), true);
        }
        let fields = columns.iter().map(|column| ParquetForm::of(column).field(&column.name));
        let fields = fields.collect::<parquet::errors::Result<_>>().map_err(cannot_write)?;
        let schema = SchemaType::group_type_builder("schema").with_fields(fields).build().map_err(cannot_write)?;
        let held = |column| HeldColumn {
            form: ParquetForm::of(column),
            levels: Vec::new(),
            words: Vec::new(),
            bytes: Vec::new(),
        };
        Ok(Self {
            file: SerializedFileWriter::new(file, schema.into(), properties.build().into()).map_err(cannot_write)?,
            columns: columns.iter().map(held).collect(),
            losses: Losses::default(),
        })
    }

    fn write_row_group(&mut self) -> parquet::errors::Result<()> {
        let mut group = self.file.next_row_group()?;
        for column in &mut self.columns {
            let mut writer = group.next_column()?.expect("a writer for each column");
            column.write(writer.untyped())?;
            writer.close()?;
        }
        group.close().map(drop)
    }
}

impl RowSink for ParquetWriter {
    fn cell(&mut self, column: usize, cell: Cell<'_>) -> Result<()> {
        let held = &mut self.columns[column];
        let has_value = !matches!(cell, Cell::Null) && held.push_value(cell).is_some();
        held.levels.push(has_value.into());
        match cell {
            Cell::Null => {}
            _ if !has_value => self.losses.count(column, Loss::Nulled, cell),
            _ if held.form == ParquetForm::LongDecimal => self.losses.count(column, Loss::KeptAsText, cell),
            Cell::Timestamp(time) | Cell::Instant(time) if time.nanosecond() % 1000 != 0 => {
                self.losses.count(column, Loss::CutToMicroseconds, cell);
            }
            _ => {}
        }
        Ok(())
    }

    fn end_row(&mut self) -> Result<()> {
        if self.columns.iter().map(HeldColumn::size).sum::<usize>() >= ROW_GROUP_BYTES {
            self.write_row_group().map_err(cannot_write)?;
        }
        Ok(())
    }
}

impl FileWriter for ParquetWriter {
    fn finish(mut self: Box<Self>) -> Result<Losses> {
        if self.columns.iter().any(|column| !column.levels.is_empty()) {
            self.write_row_group().map_err(cannot_write)?;
        }
        self.file.close().map_err(cannot_write)?;
        Ok(self.losses)
    }
}
