//! Parquet's types and values as etld's.

use chrono::{DateTime, NaiveDate, NaiveTime};
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as PhysicalType};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result as Read};
use parquet::record::Field;
use parquet::schema::types::ColumnDescPtr;

use crate::data::cell::{Cell, DeclaredType, Type};
use crate::data::packed::{PackedCells, pack};

/// Packs the next `rows` cells of a column, and returns how many there were.
pub fn read_leaf(reader: &mut ColumnReader, column: &ColumnDescPtr, rows: usize, out: &mut Vec<u8>) -> Read<usize> {
    let is_text = declared_type(column).is_some_and(|declared| matches!(declared.kind, Type::Text | Type::Json));
    let scale = (column.converted_type() == ConvertedType::DECIMAL).then(|| column.type_scale() as usize);
    let bytes = |bytes: parquet::data_type::ByteArray, out: &mut Vec<u8>| match column.logical_type_ref() {
        Some(LogicalType::Uuid) => uuid::Uuid::from_slice(bytes.data())
            .map(|uuid| pack(Cell::Text(uuid.hyphenated().encode_lower(&mut [0; 36])), out))
            .map_err(|error| ParquetError::External(error.into())),
        _ if let (Some(scale), Ok(number)) = (scale, bytes.data().try_into()) => {
            pack_decimal(i128::from_be_bytes(number), scale, out)
        }
        _ if is_text => bytes.as_utf8().map(|text| pack(Cell::Text(text), out)),
        _ => pack_field(&Field::convert_byte_array(column, bytes)?, out),
    };
    let long = |count: i64, out: &mut Vec<u8>| match column.logical_type_ref() {
        Some(LogicalType::Timestamp(time)) => pack_timestamp(nanos(count, &time.unit), time.is_adjusted_to_u_t_c, out),
        Some(LogicalType::Time(time)) => pack_time_of_day(nanos(count, &time.unit), out),
        _ if let Some(scale) = scale => pack_decimal(count.into(), scale, out),
        _ => pack_field(&Field::convert_int64(column, count), out),
    };
    let mut leaf = LeafBatch { column, rows, out };
    match reader {
        ColumnReader::BoolColumnReader(reader) => leaf.read(reader, |v, out| pack_field(&Field::Bool(v), out)),
        ColumnReader::Int32ColumnReader(reader) => leaf.read(reader, |v, out| match scale {
            Some(scale) => pack_decimal(v.into(), scale, out),
            None => pack_field(&Field::convert_int32(column, v), out),
        }),
        ColumnReader::Int64ColumnReader(reader) => leaf.read(reader, long),
        ColumnReader::Int96ColumnReader(reader) => leaf.read(reader, |v, out| {
            let finer = i128::from(v.to_nanos().wrapping_sub(v.to_seconds().wrapping_mul(1_000_000_000)));
            let in_utc = false;
            pack_timestamp(i128::from(v.to_seconds()) * 1_000_000_000 + finer, in_utc, out)
        }),
        ColumnReader::FloatColumnReader(reader) => leaf.read(reader, |v, out| pack_field(&Field::Float(v), out)),
        ColumnReader::DoubleColumnReader(reader) => leaf.read(reader, |v, out| pack_field(&Field::Double(v), out)),
        ColumnReader::ByteArrayColumnReader(reader) => leaf.read(reader, bytes),
        ColumnReader::FixedLenByteArrayColumnReader(reader) => leaf.read(reader, |v, out| bytes(v.into(), out)),
    }
}

struct LeafBatch<'a> {
    column: &'a ColumnDescPtr,
    rows: usize,
    out: &'a mut Vec<u8>,
}

impl LeafBatch<'_> {
    fn read<T: DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        pack_value: impl Fn(T::T, &mut Vec<u8>) -> Read<()>,
    ) -> Read<usize> {
        let (mut levels, mut present) = (Vec::new(), Vec::new());
        let (read, ..) = reader.read_records(self.rows, Some(&mut levels), None, &mut present)?;
        let mut present = present.into_iter();
        for row in 0..read {
            let is_present = levels.get(row).is_none_or(|&level| level == self.column.max_def_level());
            match if is_present { present.next() } else { None } {
                Some(value) => pack_value(value, self.out)?,
                None => pack(Cell::Null, self.out),
            }
        }
        Ok(read)
    }
}

/// `None` for a column that its writer had no type for, which holds only nulls.
pub fn declared_type(column: &ColumnDescPtr) -> Option<DeclaredType> {
    let exact = |kind, name: String| Some(DeclaredType { kind, exact: Some(name) });
    let kind = match (column.logical_type_ref(), column.converted_type()) {
        (Some(LogicalType::Unknown), _) => return None,
        (Some(LogicalType::Uuid), _) => Type::Uuid,
        (Some(LogicalType::Float16), _) => Type::Float,
        (Some(LogicalType::Timestamp(time)), _) if !time.is_adjusted_to_u_t_c => Type::Timestamp,
        (Some(LogicalType::Timestamp(_)), _)
        | (_, ConvertedType::TIMESTAMP_MILLIS | ConvertedType::TIMESTAMP_MICROS) => Type::Instant,
        (_, ConvertedType::TIME_MILLIS | ConvertedType::TIME_MICROS) => {
            return exact(Type::Text, "time without time zone".into());
        }
        (Some(LogicalType::Time(time)), _) if time.unit != TimeUnit::NANOS => {
            return exact(Type::Text, "time without time zone".into());
        }
        (Some(LogicalType::Time(_)), _) | (_, ConvertedType::UTF8 | ConvertedType::ENUM) => Type::Text,
        (_, ConvertedType::DECIMAL) => {
            return exact(Type::Decimal, format!("numeric({},{})", column.type_precision(), column.type_scale()));
        }
        (_, ConvertedType::UINT_64) => return exact(Type::Decimal, "numeric(20,0)".into()),
        (_, ConvertedType::DATE) => Type::Date,
        (_, ConvertedType::JSON) => Type::Json,
        _ => match column.physical_type() {
            PhysicalType::BOOLEAN => Type::Boolean,
            PhysicalType::INT32 | PhysicalType::INT64 => Type::Integer,
            PhysicalType::INT96 => Type::Timestamp,
            PhysicalType::FLOAT | PhysicalType::DOUBLE => Type::Float,
            PhysicalType::BYTE_ARRAY | PhysicalType::FIXED_LEN_BYTE_ARRAY => Type::Bytes,
        },
    };
    Some(kind.into())
}

pub fn pack_nested(row: &parquet::record::Row, path: &[String], out: &mut Vec<u8>) -> Read<()> {
    match row.get_column_iter().find(|(name, _)| Some(*name) == path.first()) {
        Some((_, Field::Group(inner))) if path.len() > 1 => pack_nested(inner, &path[1..], out),
        found => pack_field(found.map_or(&Field::Null, |(_, field)| field), out),
    }
}

fn pack_field(field: &Field, out: &mut Vec<u8>) -> Read<()> {
    let in_utc = true;
    let spelled;
    let cell = match *field {
        Field::Null => Cell::Null,
        Field::Bool(truth) => Cell::Boolean(truth),
        Field::Byte(number) => Cell::Integer(number.into()),
        Field::Short(number) => Cell::Integer(number.into()),
        Field::Int(number) => Cell::Integer(number.into()),
        Field::Long(number) => Cell::Integer(number),
        Field::UByte(number) => Cell::Integer(number.into()),
        Field::UShort(number) => Cell::Integer(number.into()),
        Field::UInt(number) => Cell::Integer(number.into()),
        Field::Float16(number) => Cell::Float(number.into()),
        Field::Float(number) => Cell::of_single(number),
        Field::Double(number) => Cell::Float(number),
        Field::ULong(_) | Field::Decimal(_) => {
            spelled = field.to_string();
            Cell::Decimal(spelled.trim_end_matches('.'))
        }
        Field::Str(ref text) => Cell::Text(text),
        Field::Bytes(ref bytes) => Cell::Bytes(bytes.data()),
        Field::Date(days) => Cell::Date(NaiveDate::from_epoch_days(days).ok_or_else(out_of_range)?),
        Field::TimeMillis(count) => return pack_time_of_day(nanos(count.into(), &TimeUnit::MILLIS), out),
        Field::TimeMicros(count) => return pack_time_of_day(nanos(count, &TimeUnit::MICROS), out),
        Field::TimestampMillis(count) => return pack_timestamp(nanos(count, &TimeUnit::MILLIS), in_utc, out),
        Field::TimestampMicros(count) => return pack_timestamp(nanos(count, &TimeUnit::MICROS), in_utc, out),
        Field::ListInternal(_) | Field::Group(_) | Field::MapInternal(_) => {
            spelled = json(field)?;
            Cell::Text(&spelled)
        }
    };
    pack(cell, out);
    Ok(())
}

fn json(field: &Field) -> Read<String> {
    let joined = |parts: Read<Vec<String>>| parts.map(|parts| parts.join(","));
    let member = |key: &str, field| Ok(format!("{}:{}", serde_json::Value::from(key), json(field)?));
    Ok(match field {
        Field::ListInternal(list) => format!("[{}]", joined(list.elements().iter().map(json).collect())?),
        Field::Group(row) => {
            format!("{{{}}}", joined(row.get_column_iter().map(|(key, field)| member(key, field)).collect())?)
        }
        Field::MapInternal(map) => {
            let members = map.entries().iter().map(|(key, field)| member(&spell(key, |cell| cell.to_string())?, field));
            format!("{{{}}}", joined(members.collect())?)
        }
        _ => spell(field, |cell| match cell {
            Cell::Null => "null".to_owned(),
            Cell::Boolean(_) | Cell::Integer(_) | Cell::Decimal(_) => cell.to_string(),
            Cell::Float(number) if number.is_finite() => cell.to_string(),
            _ => serde_json::Value::from(cell.to_string()).to_string(),
        })?,
    })
}

fn spell(field: &Field, speller: impl Fn(Cell<'_>) -> String) -> Read<String> {
    let mut packed = Vec::new();
    pack_field(field, &mut packed)?;
    Ok(PackedCells(&packed).map(|cell| speller(text_if_possible(cell))).collect())
}

/// Older writers store text without saying so.
pub fn text_if_possible(cell: Cell<'_>) -> Cell<'_> {
    match cell {
        Cell::Bytes(bytes) if !bytes.contains(&0) => str::from_utf8(bytes).map_or(cell, Cell::Text),
        _ => cell,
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

/// Spells it as a `Field` would, which takes a big integer and three allocations to do so.
fn pack_decimal(unscaled: i128, scale: usize, out: &mut Vec<u8>) -> Read<()> {
    const ROOM: usize = 80;
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(unscaled.unsigned_abs()).as_bytes();
    // The digits stand at the end of a row of zeros, and those before the point then move over to make room for it.
    let mut text = [b'0'; ROOM];
    text[ROOM - digits.len()..].copy_from_slice(digits);
    let mut start =
        ROOM.checked_sub(digits.len().max(scale + 1)).filter(|&start| start >= 2).ok_or_else(out_of_range)?;
    if scale > 0 {
        text.copy_within(start..ROOM - scale, start - 1);
        text[ROOM - scale - 1] = b'.';
        start -= 1;
    }
    if unscaled < 0 {
        start -= 1;
        text[start] = b'-';
    }
    pack(Cell::Decimal(str::from_utf8(&text[start..])?), out);
    Ok(())
}

fn pack_timestamp(nanos: i128, in_utc: bool, out: &mut Vec<u8>) -> Read<()> {
    let (seconds, finer) = (nanos.div_euclid(1_000_000_000) as i64, nanos.rem_euclid(1_000_000_000) as u32);
    let time = DateTime::from_timestamp(seconds, finer).ok_or_else(out_of_range)?.naive_utc();
    let cell = if in_utc { Cell::Instant(time) } else { Cell::Timestamp(time) };
    // PostgreSQL keeps microseconds. Anything finer stays text rather than be rounded.
    match finer % 1000 {
        0 => pack(cell, out),
        _ => pack(Cell::Text(&cell.to_string()), out),
    }
    Ok(())
}

fn pack_time_of_day(nanos: i128, out: &mut Vec<u8>) -> Read<()> {
    let time =
        NaiveTime::from_num_seconds_from_midnight_opt((nanos / 1_000_000_000) as u32, (nanos % 1_000_000_000) as u32);
    time.map(|time| pack(Cell::Text(&time.to_string()), out)).ok_or_else(out_of_range)
}

fn out_of_range() -> ParquetError {
    ParquetError::General("a date or time is out of range".into())
}

#[cfg(test)]
mod tests {
    use parquet::data_type::Decimal;

    use super::*;

    #[test]
    fn a_decimal_is_spelled_alike_by_the_quick_way_and_the_general_one() {
        for (unscaled, scale) in
            [0, 5, -5, 50, -1250, i64::MIN].into_iter().flat_map(|number| [0, 1, 2, 18].map(|scale| (number, scale)))
        {
            let (mut quick, mut general) = (Vec::new(), Vec::new());
            pack_decimal(unscaled.into(), scale, &mut quick).unwrap();
            pack_field(&Field::Decimal(Decimal::from_i64(unscaled, 19, scale as i32)), &mut general).unwrap();
            assert_eq!(PackedCells(&quick).next(), PackedCells(&general).next());
        }
    }
}
