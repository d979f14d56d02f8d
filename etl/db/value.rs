//! Values on their way to and from either database.

use chrono::{DateTime, NaiveDate, Utc};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Row, TypeInfo, ValueRef};

use super::{DatabaseError, Result};
use crate::clock;

/// A parameter of a statement, or a cell of a row.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// SQL's NULL.
    Null,
    /// SQLite stores it as 0 or 1.
    Boolean(bool),
    /// A whole number.
    Integer(i64),
    /// A floating-point number.
    Real(f64),
    /// PostgreSQL's NUMERIC, with every digit.
    Decimal(String),
    /// Text.
    Text(String),
    /// SQLite stores it as ISO 8601 text, and returns that.
    Date(NaiveDate),
    /// SQLite stores it as RFC 3339 text, and returns that.
    Instant(DateTime<Utc>),
    /// A BLOB or BYTEA.
    Bytes(Vec<u8>),
}

impl Value {
    pub(crate) fn as_integer(&self) -> Option<i64> {
        match self {
            Self::Integer(number) => Some(*number),
            _ => None,
        }
    }

    pub(crate) fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The value of any kind of number.
    pub(crate) fn as_real(&self) -> Option<f64> {
        match self {
            Self::Integer(number) => Some(*number as f64),
            Self::Real(number) => Some(*number),
            Self::Decimal(digits) => digits.parse().ok(),
            _ => None,
        }
    }

    /// The value as PostgreSQL source, quoted so that it can only be a value.
    pub(crate) fn postgres_literal(&self) -> String {
        let cast = match self {
            Self::Null => return "NULL".to_owned(),
            Self::Boolean(_) => "::boolean",
            Self::Integer(_) => "::bigint",
            Self::Real(_) => "::float8",
            Self::Decimal(_) => "::numeric",
            // Untyped, so that it can be compared with a column of any type.
            Self::Text(_) => "",
            Self::Date(_) => "::date",
            Self::Instant(_) => "::timestamptz",
            Self::Bytes(_) => "::bytea",
        };
        format!("(E'{}'{cast})", self.to_string().replace('\\', "\\\\").replace('\'', "''"))
    }
}

/// The value as text; NULL is empty.
impl std::fmt::Display for Value {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Boolean(flag) => flag.fmt(formatter),
            Self::Integer(number) => number.fmt(formatter),
            Self::Real(number) => number.fmt(formatter),
            Self::Decimal(text) | Self::Text(text) => text.fmt(formatter),
            Self::Date(date) => date.fmt(formatter),
            Self::Instant(instant) => clock::rfc3339(*instant).fmt(formatter),
            Self::Bytes(bytes) => {
                formatter.write_str("\\x")?;
                bytes.iter().try_for_each(|byte| write!(formatter, "{byte:02x}"))
            }
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

value_from!(bool => Boolean, i64 => Integer, i32 => Integer, u32 => Integer, f64 => Real, String => Text, &str => Text,
    &String => Text, NaiveDate => Date, DateTime<Utc> => Instant, Vec<u8> => Bytes);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

pub mod sqlite {
    use sqlx::sqlite::{Sqlite, SqliteArguments, SqliteRow};

    use super::*;

    pub fn bind<'q>(sql: &str, parameters: &[Value]) -> Query<'q, Sqlite, SqliteArguments> {
        parameters.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, value| match value {
            Value::Null => query.bind(None::<i64>),
            Value::Boolean(flag) => query.bind(flag),
            Value::Integer(number) => query.bind(number),
            Value::Real(number) => query.bind(number),
            Value::Bytes(bytes) => query.bind(bytes),
            Value::Decimal(_) | Value::Text(_) | Value::Date(_) | Value::Instant(_) => query.bind(value.to_string()),
        })
    }

    pub fn decode(row: &SqliteRow) -> Result<Vec<Value>> {
        let cell = |index: usize| {
            // The value's own type counts: a SQLite column can hold any.
            let raw = row.try_get_raw(index)?;
            Ok(match raw.type_info().name() {
                _ if raw.is_null() => Value::Null,
                "INTEGER" => Value::Integer(row.try_get_unchecked(index)?),
                "REAL" => Value::Real(row.try_get_unchecked(index)?),
                "BLOB" => Value::Bytes(row.try_get_unchecked(index)?),
                _ => Value::Text(row.try_get_unchecked(index)?),
            })
        };
        (0..row.len()).map(cell).collect()
    }
}

pub mod postgres {
    use sqlx::encode::IsNull;
    use sqlx::postgres::types::Oid;
    use sqlx::postgres::{PgArgumentBuffer, PgArguments, PgRow, PgTypeInfo, PgValueFormat, Postgres};

    use super::*;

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
        // Statements are cached by their text, with the types of their first use. Naming the types
        // in it keeps, say, an integer's bytes from being read as the float that came before.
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
            "TIMESTAMPTZ" if as_text => row.try_get(index).map_or(Value::Text(text()?), Value::Instant),
            "DATE" => Value::Date(row.try_get(index)?),
            "TIMESTAMPTZ" => Value::Instant(row.try_get(index)?),
            "NUMERIC" if as_text => Value::Decimal(text()?),
            "TEXT" | "VARCHAR" | "CHAR" | "NAME" | "JSON" => Value::Text(text()?),
            _ if as_text => Value::Text(text()?),
            other => {
                let cause = format!("column {} is of type {other}; cast it, as in CAST(x AS TEXT)", index + 1);
                return Err(DatabaseError::permanent(cause));
            }
        })
    }
}
