//! Converts values to and from PostgreSQL.

use chrono::{DateTime, TimeDelta, Utc};
use sqlx::encode::IsNull;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgArgumentBuffer, PgArguments, PgRow, PgTypeInfo, PgValueFormat, Postgres};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Row, TypeInfo, ValueRef};

use crate::data::Value;
use crate::db::{DatabaseError, Result};

/// The value as PostgreSQL source, quoted so that it can only be a value.
pub fn literal(value: &Value) -> String {
    let cast = match value {
        Value::Null => return "NULL".to_owned(),
        Value::Boolean(_) => "::boolean",
        Value::Integer(_) => "::bigint",
        Value::Real(_) => "::float8",
        Value::Decimal(_) => "::numeric",
        // Untyped, so that it can be compared with a column of any type.
        Value::Text(_) => "",
        Value::Date(_) => "::date",
        Value::Instant(_) => "::timestamptz",
        Value::Bytes(_) => "::bytea",
    };
    format!("(E'{}'{cast})", value.to_string().replace('\\', "\\\\").replace('\'', "''"))
}

/// A NULL whose type the server works out, so that it fits any column.
struct UntypedNull;

impl sqlx::Type<Postgres> for UntypedNull {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(0))
    }
}

impl sqlx::Encode<'_, Postgres> for UntypedNull {
    fn encode_by_ref(&self, _: &mut PgArgumentBuffer) -> std::result::Result<IsNull, sqlx::error::BoxDynError> {
        Ok(IsNull::Yes)
    }
}

pub fn bind<'q>(sql: &str, parameters: &[Value]) -> Query<'q, Postgres, PgArguments> {
    // sqlx caches a statement by its text, with the parameter types of its first use. A later integer
    // would then be read as, say, a float. A comment that lists the types keeps such statements apart.
    let types: String = parameters.iter().map(type_letter).collect();
    let sql = AssertSqlSafe(format!("/*{types}*/{sql}"));
    parameters.iter().fold(sqlx::query(sql), |query, value| match value {
        Value::Null => query.bind(UntypedNull),
        Value::Boolean(flag) => query.bind(flag),
        Value::Integer(number) => query.bind(number),
        Value::Real(number) => query.bind(number),
        Value::Decimal(text) | Value::Text(text) => query.bind(text),
        Value::Date(date) => query.bind(date),
        Value::Instant(instant) => query.bind(instant),
        Value::Bytes(bytes) => query.bind(bytes),
    })
}

fn type_letter(value: &Value) -> char {
    match value {
        Value::Null => 'n',
        Value::Boolean(_) => 'b',
        Value::Integer(_) => 'i',
        Value::Real(_) => 'r',
        Value::Decimal(_) | Value::Text(_) => 't',
        Value::Date(_) => 'd',
        Value::Instant(_) => 's',
        Value::Bytes(_) => 'x',
    }
}

pub fn decode(row: &PgRow) -> Result<Vec<Value>> {
    (0..row.len()).map(|index| decode_cell(row, index)).collect()
}

fn decode_cell(row: &PgRow, index: usize) -> Result<Value> {
    let raw = row.try_get_raw(index)?;
    let as_text = raw.format() == PgValueFormat::Text;
    let text = || row.try_get_unchecked::<String, _>(index);
    Ok(match raw.type_info().name() {
        _ if raw.is_null() => Value::Null,
        "BOOL" => Value::Boolean(row.try_get(index)?),
        "INT2" => Value::Integer(row.try_get::<i16, _>(index)?.into()),
        "INT4" => Value::Integer(row.try_get::<i32, _>(index)?.into()),
        "INT8" => Value::Integer(row.try_get(index)?),
        "FLOAT4" if !as_text => Value::Real(row.try_get::<f32, _>(index)?.into()),
        "FLOAT4" | "FLOAT8" => Value::Real(row.try_get_unchecked(index)?),
        "BYTEA" => Value::Bytes(row.try_get(index)?),
        // `infinity` is a valid date that only text can show.
        "DATE" if as_text => row.try_get(index).map_or(Value::Text(text()?), Value::Date),
        "TIMESTAMPTZ" if as_text => match row.try_get(index) {
            Ok(instant) => Value::Instant(instant),
            Err(_) => text().map(|text| in_local_mean_time(&text).map_or(Value::Text(text), Value::Instant))?,
        },
        "DATE" => Value::Date(row.try_get(index)?),
        "TIMESTAMPTZ" => Value::Instant(row.try_get(index)?),
        "NUMERIC" if as_text => Value::Decimal(text()?),
        "TEXT" | "VARCHAR" | "CHAR" | "NAME" | "JSON" => Value::Text(text()?),
        _ if as_text => Value::Text(text()?),
        other => {
            let cause = format!("column {} is of type {other}", index + 1);
            return Err(DatabaseError::permanent(cause).with_detail("cast it, as in CAST(x AS TEXT)"));
        }
    })
}

/// Reads an instant from before its zone had a standard time. Its offset has seconds, as in `-03:06:28`.
fn in_local_mean_time(text: &str) -> Option<DateTime<Utc>> {
    let (to_the_minute, seconds) = text.rsplit_once(':')?;
    let time = DateTime::parse_from_str(to_the_minute, "%Y-%m-%d %H:%M:%S%.f%:z").ok()?;
    let seconds = TimeDelta::seconds(seconds.parse::<u8>().ok()?.into());
    time.to_utc().checked_sub_signed(if text.contains('+') { seconds } else { -seconds })
}
