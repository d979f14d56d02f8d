//! Parquet, as records: structs flatten, and lists and maps become JSON.

use std::cell::OnceCell;
use std::fmt::Write;

use chrono::{DateTime, NaiveDate, NaiveTime};
use parquet::basic::{ConvertedType, LogicalType, Repetition, TimeUnit};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result as Read};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::record::reader::RowIter;
use parquet::schema::types::{ColumnDescPtr, Type};

use super::compression::{self, broken};
use super::error::{Result, refuse, unreadable};
use super::{MAX_COLUMNS, MAX_RECORD_BYTES, Records, Stream, string_cell};
use crate::data::cell::Cell;

/// How many cells are decoded at a time.
const BATCH_CELLS: usize = 4096;

enum Value {
    Plain(Cell<'static>),
    Text(String),
    Decimal(String),
    Json(String),
}

/// Where a column's values are.
enum Origin {
    /// A leaf of the schema that does not repeat, read directly: that is faster than by rows,
    /// which also cut old-style timestamps to milliseconds.
    Leaf(usize),
    /// The path to a list or a map.
    Nested(Vec<String>),
}

struct ParquetRecords {
    name: String,
    file: SerializedFileReader<std::fs::File>,
    columns: Vec<String>,
    origins: Vec<Origin>,
    nested: Option<RowIter<'static>>,
    /// The readers of the current row group, by leaf.
    leaves: Vec<Option<ColumnReader>>,
    next_group: usize,
    left_in_group: usize,
    /// By column, last row first.
    batch: Vec<Vec<Value>>,
    row: u64,
    raw: OnceCell<String>,
}

pub fn decode(stream: &dyn Stream) -> Result<Box<dyn Records>> {
    let name = stream.name();
    let open = || SerializedFileReader::new(compression::seekable(stream)?).map_err(|error| broken(name, error));
    let file = open()?;
    let groups = file.metadata().row_groups();
    let (unpacked, packed) = groups.iter().flat_map(|group| group.columns()).fold((0u64, 0u64), |sum, chunk| {
        (sum.0.saturating_add(chunk.uncompressed_size() as u64), sum.1.saturating_add(chunk.compressed_size() as u64))
    });
    compression::check_size(unpacked, packed).map_err(|error| unreadable(name, error))?;
    let schema = file.metadata().file_metadata().schema_descr();
    if schema.num_columns() > MAX_COLUMNS {
        refuse!("{name} has more than the limit of {MAX_COLUMNS} columns");
    }
    let (mut columns, mut origins, mut roots) = (Vec::new(), Vec::new(), Vec::new());
    for (leaf, column) in schema.columns().iter().enumerate() {
        if column.converted_type() == ConvertedType::INTERVAL {
            refuse!("{name}: {} is an interval, which etld cannot read", column.path());
        }
        let (root, path) = (schema.get_column_root_ptr(leaf), column.path().parts());
        let path = &path[..levels_to_repeat(&root, path)];
        if column.max_rep_level() == 0 {
            origins.push(Origin::Leaf(leaf));
        } else if matches!(origins.last(), Some(Origin::Nested(last)) if last == path) {
            continue;
        } else {
            origins.push(Origin::Nested(path.to_vec()));
            roots.push(root);
        }
        columns.push(path.join("."));
    }
    roots.dedup();
    let mut nested = None;
    if !roots.is_empty() {
        let rows = RowIter::from_file_into(Box::new(open()?)).with_batch_size(64);
        let projection = Type::group_type_builder(schema.name()).with_fields(roots).build();
        nested = Some(projection.and_then(|fields| rows.project(Some(fields))).map_err(|error| broken(name, error))?);
    }
    Ok(Box::new(ParquetRecords {
        name: name.to_owned(),
        file,
        batch: origins.iter().map(|_| Vec::new()).collect(),
        columns,
        origins,
        nested,
        leaves: Vec::new(),
        next_group: 0,
        left_in_group: 0,
        row: 0,
        raw: OnceCell::new(),
    }))
}

/// How much of `path`, which starts at `node`, leads to its first list or map, or else its end.
fn levels_to_repeat(node: &Type, path: &[String]) -> usize {
    let info = node.get_basic_info();
    let repeats = matches!(info.converted_type(), ConvertedType::LIST | ConvertedType::MAP)
        || (info.has_repetition() && info.repetition() == Repetition::REPEATED);
    let next = path.get(1).filter(|_| !repeats);
    let child = next.and_then(|next| node.get_fields().iter().find(|child| child.name() == next));
    1 + child.map_or(0, |child| levels_to_repeat(child, &path[1..]))
}

impl ParquetRecords {
    /// Leaves the batch empty at the end of the file.
    fn read_batch(&mut self) -> Read<()> {
        while self.left_in_group == 0 {
            if self.next_group == self.file.num_row_groups() {
                return Ok(());
            }
            let group = self.file.get_row_group(self.next_group)?;
            let reader = |origin: &Origin| match *origin {
                Origin::Leaf(leaf) => group.get_column_reader(leaf).map(Some),
                Origin::Nested(_) => Ok(None),
            };
            self.leaves = self.origins.iter().map(reader).collect::<Read<_>>()?;
            self.left_in_group = usize::try_from(group.metadata().num_rows())?;
            self.next_group += 1;
        }
        let rows = self.left_in_group.min(BATCH_CELLS / self.origins.len().max(BATCH_CELLS / 128));
        self.left_in_group -= rows;
        let nested: Vec<_> = self.nested.iter_mut().flat_map(|nested| nested.take(rows)).collect::<Read<_>>()?;
        let schema = self.file.metadata().file_metadata().schema_descr();
        for ((origin, reader), values) in self.origins.iter().zip(&mut self.leaves).zip(&mut self.batch) {
            *values = match (origin, reader) {
                (Origin::Leaf(leaf), Some(reader)) => read_leaf(reader, &schema.column(*leaf), rows)?,
                (Origin::Nested(path), _) => nested.iter().map(|row| nested_value(row, path)).collect::<Read<_>>()?,
                (Origin::Leaf(_), None) => Vec::new(),
            };
            if values.len() != rows {
                return Err(ParquetError::General("a column has fewer values than rows".into()));
            }
            values.reverse();
        }
        Ok(())
    }
}

fn read_leaf(reader: &mut ColumnReader, column: &ColumnDescPtr, rows: usize) -> Read<Vec<Value>> {
    let bytes = |bytes: parquet::data_type::ByteArray| match column.logical_type_ref() {
        Some(LogicalType::Uuid) => uuid::Uuid::from_slice(bytes.data())
            .map(|uuid| Value::Text(uuid.to_string()))
            .map_err(|error| ParquetError::External(error.into())),
        _ => value(Field::convert_byte_array(column, bytes)?),
    };
    let long = |count: i64| match column.logical_type_ref() {
        Some(LogicalType::Timestamp(time)) => timestamp(nanos(count, &time.unit), time.is_adjusted_to_u_t_c),
        Some(LogicalType::Time(time)) => time_of_day(nanos(count, &time.unit)),
        _ => value(Field::convert_int64(column, count)),
    };
    match reader {
        ColumnReader::BoolColumnReader(reader) => read_values(reader, column, rows, |v| value(Field::Bool(v))),
        ColumnReader::Int32ColumnReader(reader) => {
            read_values(reader, column, rows, |v| value(Field::convert_int32(column, v)))
        }
        ColumnReader::Int64ColumnReader(reader) => read_values(reader, column, rows, long),
        ColumnReader::Int96ColumnReader(reader) => read_values(reader, column, rows, |v| {
            let finer = i128::from(v.to_nanos().wrapping_sub(v.to_seconds().wrapping_mul(1_000_000_000)));
            timestamp(i128::from(v.to_seconds()) * 1_000_000_000 + finer, false)
        }),
        ColumnReader::FloatColumnReader(reader) => read_values(reader, column, rows, |v| value(Field::Float(v))),
        ColumnReader::DoubleColumnReader(reader) => read_values(reader, column, rows, |v| value(Field::Double(v))),
        ColumnReader::ByteArrayColumnReader(reader) => read_values(reader, column, rows, bytes),
        ColumnReader::FixedLenByteArrayColumnReader(reader) => read_values(reader, column, rows, |v| bytes(v.into())),
    }
}

fn read_values<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    column: &ColumnDescPtr,
    rows: usize,
    convert: impl Fn(T::T) -> Read<Value>,
) -> Read<Vec<Value>> {
    let (mut levels, mut present) = (Vec::new(), Vec::new());
    let (read, ..) = reader.read_records(rows, Some(&mut levels), None, &mut present)?;
    let mut present = present.into_iter();
    let is_present = |row: usize| levels.get(row).is_none_or(|&level| level == column.max_def_level());
    let mut next = |row| is_present(row).then(|| present.next()).flatten();
    (0..read).map(|row| next(row).map_or(Ok(Value::Plain(Cell::Null)), &convert)).collect()
}

fn nested_value(row: &parquet::record::Row, path: &[String]) -> Read<Value> {
    match row.get_column_iter().find(|(name, _)| Some(*name) == path.first()) {
        Some((_, Field::Group(inner))) if path.len() > 1 => nested_value(inner, &path[1..]),
        Some((_, field)) => value(field.clone()),
        None => Ok(Value::Plain(Cell::Null)),
    }
}

fn value(field: Field) -> Read<Value> {
    let joined = |parts: Read<Vec<String>>| parts.map(|parts| parts.join(","));
    let member = |key: &str, field| Ok(format!("{}:{}", serde_json::Value::from(key), json(field)?));
    Ok(Value::Plain(match field {
        Field::Null => Cell::Null,
        Field::Bool(truth) => Cell::Boolean(truth),
        Field::Byte(number) => Cell::Integer(number.into()),
        Field::Short(number) => Cell::Integer(number.into()),
        Field::Int(number) => Cell::Integer(number.into()),
        Field::Long(number) => Cell::Integer(number),
        Field::UByte(number) => Cell::Integer(number.into()),
        Field::UShort(number) => Cell::Integer(number.into()),
        Field::UInt(number) => Cell::Integer(number.into()),
        Field::ULong(number) => match number.try_into() {
            Ok(number) => Cell::Integer(number),
            Err(_) => return Ok(Value::Decimal(number.to_string())),
        },
        Field::Float16(number) => Cell::Float(number.into()),
        // By its shortest spelling, so that 0.1 does not become 0.10000000149.
        Field::Float(number) => Cell::Float(number.to_string().parse().unwrap_or(number.into())),
        Field::Double(number) => Cell::Float(number),
        Field::Decimal(_) => return Ok(Value::Decimal(field.to_string().trim_end_matches('.').to_owned())),
        Field::Str(text) => return Ok(Value::Text(text)),
        Field::Bytes(bytes) => return Ok(Value::Text(text_or_hex(bytes.data()))),
        Field::Date(days) => Cell::Date(NaiveDate::from_epoch_days(days).ok_or_else(out_of_range)?),
        Field::TimeMillis(count) => return time_of_day(nanos(count.into(), &TimeUnit::MILLIS)),
        Field::TimeMicros(count) => return time_of_day(nanos(count, &TimeUnit::MICROS)),
        Field::TimestampMillis(count) => return timestamp(nanos(count, &TimeUnit::MILLIS), true),
        Field::TimestampMicros(count) => return timestamp(nanos(count, &TimeUnit::MICROS), true),
        Field::ListInternal(list) => {
            return Ok(Value::Json(format!("[{}]", joined(list.elements().iter().map(json).collect())?)));
        }
        Field::Group(ref row) => {
            let members = row.get_column_iter().map(|(key, field)| member(key, field));
            return Ok(Value::Json(format!("{{{}}}", joined(members.collect())?)));
        }
        Field::MapInternal(ref map) => {
            let members =
                map.entries().iter().map(|(key, field)| member(&value(key.clone())?.cell().to_string(), field));
            return Ok(Value::Json(format!("{{{}}}", joined(members.collect())?)));
        }
    }))
}

fn json(field: &Field) -> Read<String> {
    Ok(match value(field.clone())? {
        Value::Json(text) | Value::Decimal(text) => text,
        Value::Plain(Cell::Null) => "null".to_owned(),
        Value::Plain(cell @ (Cell::Boolean(_) | Cell::Integer(_))) => cell.to_string(),
        Value::Plain(Cell::Float(number)) if number.is_finite() => format!("{number:?}"),
        other => serde_json::Value::from(other.cell().to_string()).to_string(),
    })
}

/// Older writers store text without saying so.
fn text_or_hex(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => text.to_owned(),
        _ => bytes.iter().fold(String::from("\\x"), |mut hex, byte| {
            write!(hex, "{byte:02x}").expect("a string takes any text");
            hex
        }),
    }
}

fn nanos(count: i64, unit: &TimeUnit) -> i128 {
    let each = match unit {
        TimeUnit::MILLIS => 1_000_000,
        TimeUnit::MICROS => 1_000,
        TimeUnit::NANOS => 1,
    };
    i128::from(count) * each
}

fn timestamp(nanos: i128, in_utc: bool) -> Read<Value> {
    let (seconds, finer) = (nanos.div_euclid(1_000_000_000) as i64, nanos.rem_euclid(1_000_000_000) as u32);
    let time = DateTime::from_timestamp(seconds, finer).ok_or_else(out_of_range)?.naive_utc();
    let cell = if in_utc { Cell::Instant(time) } else { Cell::Timestamp(time) };
    // PostgreSQL keeps microseconds. Anything finer stays text rather than be rounded.
    Ok(if finer % 1000 == 0 { Value::Plain(cell) } else { Value::Text(cell.to_string()) })
}

fn time_of_day(nanos: i128) -> Read<Value> {
    let time =
        NaiveTime::from_num_seconds_from_midnight_opt((nanos / 1_000_000_000) as u32, (nanos % 1_000_000_000) as u32);
    time.map(|time| Value::Text(time.to_string())).ok_or_else(out_of_range)
}

fn out_of_range() -> ParquetError {
    ParquetError::General("a date or time is out of range".into())
}

impl Value {
    fn cell(&self) -> Cell<'_> {
        match self {
            Value::Plain(cell) => *cell,
            Value::Text(text) => string_cell(text),
            Value::Decimal(digits) => Cell::Decimal(digits),
            Value::Json(text) => Cell::Text(text),
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Value::Plain(_) => 0,
            Value::Text(text) | Value::Decimal(text) | Value::Json(text) => text.len(),
        }
    }
}

impl Records for ParquetRecords {
    fn advance(&mut self) -> Result<bool> {
        self.batch.iter_mut().for_each(|values| drop(values.pop()));
        if self.batch.first().is_some_and(Vec::is_empty) {
            self.read_batch().map_err(|error| broken(&self.name, error))?;
        }
        self.row += 1;
        self.raw.take();
        if self.batch.iter().filter_map(|values| values.last()).map(Value::bytes).sum::<usize>() > MAX_RECORD_BYTES {
            refuse!("{} {} is longer than the limit of {} MB", self.name, self.place(), MAX_RECORD_BYTES >> 20);
        }
        Ok(self.batch.first().is_some_and(|values| !values.is_empty()))
    }

    fn columns(&self) -> &[String] {
        &self.columns
    }

    fn cell(&self, column: usize) -> Cell<'_> {
        self.batch[column].last().map_or(Cell::Null, Value::cell)
    }

    fn place(&self) -> String {
        format!("row {}", self.row)
    }

    fn raw(&self) -> &str {
        let cells = (0..self.columns.len()).map(|column| self.cell(column).to_string());
        self.raw.get_or_init(|| cells.collect::<serde_json::Value>().to_string())
    }
}
