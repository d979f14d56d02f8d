//! etld's types and column names as PostgreSQL declares them, and back.

use crate::data::cell::{DeclaredType, Type};
use crate::db::layout::Field;
use crate::db::limit::{self, Limit};

/// PostgreSQL would cut a longer name short without an error.
const MAX_NAME_BYTES: usize = 63;
/// PostgreSQL has no column without a type. This comment marks a text column that stands in for one.
pub const UNTYPED_MARK: &str = "etld sets the type of this column when its first value arrives";

/// A name that is too long keeps its start, and ends in a hash of all of it.
pub fn short_name(name: &str) -> String {
    if name.len() <= MAX_NAME_BYTES {
        return name.to_owned();
    }
    let hash = &blake3::hash(name.as_bytes()).to_hex()[..8];
    format!("{}_{hash}", &name[..name.floor_char_boundary(MAX_NAME_BYTES - 1 - hash.len())])
}

/// The comment on a column that etld gave the type `declared`.
pub fn mark(declared: &str) -> String {
    format!("made by etld as {declared}")
}

pub fn declared_name(field: &Field) -> &str {
    field.exact.as_deref().unwrap_or(name_of(field.kind))
}

/// The type that a field travels as in a COPY. Those with no simple binary form go as text, and are cast.
pub fn sent_as(kind: Option<Type>) -> &'static str {
    name_of(kind.filter(|kind| !matches!(kind, Type::Decimal | Type::Json | Type::Uuid)))
}

/// As `format_type` spells it.
pub fn name_of(kind: Option<Type>) -> &'static str {
    match kind {
        None | Some(Type::Text) => "text",
        Some(Type::Integer) => "bigint",
        Some(Type::Float) => "double precision",
        Some(Type::Decimal) => "numeric",
        Some(Type::Boolean) => "boolean",
        Some(Type::Date) => "date",
        Some(Type::Timestamp) => "timestamp without time zone",
        Some(Type::Instant) => "timestamp with time zone",
        Some(Type::Bytes) => "bytea",
        Some(Type::Json) => "jsonb",
        Some(Type::Uuid) => "uuid",
    }
}

/// The type for a copy of a source's column. Integers, floats, times and strings get their widest type, so that
/// the source may widen its own. A type that another server may lack, or read in another way, is text.
pub fn of_source_column(declared: &str, is_built_in: bool) -> DeclaredType {
    let is_local = ["money", "reg", "pg_", "record", "void", "unknown"].iter().any(|start| declared.starts_with(start));
    if !is_built_in || is_local {
        return Type::Text.into();
    }
    match parse(declared) {
        (Type::Text, _) if !declared.ends_with("[]") && (declared.contains("char") || declared == "name") => {
            Type::Text.into()
        }
        (kind @ (Type::Text | Type::Decimal | Type::Json), _) if declared != name_of(Some(kind)) => {
            DeclaredType { kind, exact: Some(declared.to_owned()) }
        }
        (kind, _) => kind.into(),
    }
}

/// The most digits that a decimal type has before and after the point, if it says.
pub fn decimal_digits(declared: &DeclaredType) -> Option<(i32, i32)> {
    match parse(declared.exact.as_deref()?) {
        (Type::Decimal, Limit::Digits(whole, places)) => Some((whole, places)),
        _ => None,
    }
}

/// Takes what is in parentheses out of a name such as `timestamp(3) with time zone`.
pub fn split_size(declared: &str) -> (String, &str) {
    let (base, rest) = declared.split_once('(').unwrap_or((declared, ")"));
    let (size, suffix) = rest.split_once(')').unwrap_or_default();
    (format!("{base}{suffix}"), size)
}

/// `declared` is as `format_type` spells it. A type that etld does not know takes text.
pub fn parse(declared: &str) -> (Type, Limit) {
    let (name, size) = split_size(declared);
    let seconds = size.parse().unwrap_or(6);
    let spelled = |form| (Type::Text, Limit::Spelled(form, seconds));
    match name.as_str() {
        "smallint" => (Type::Integer, Limit::Bits(16)),
        "integer" => (Type::Integer, Limit::Bits(32)),
        "real" => (Type::Float, Limit::Single),
        "numeric"
            if let Some((Ok(all), Ok(places))) = size.split_once(',').map(|(a, b)| (a.parse::<i32>(), b.parse())) =>
        {
            (Type::Decimal, Limit::Digits(all - places, places))
        }
        "money" => (Type::Decimal, Limit::Digits(i32::MAX, size.parse().unwrap_or(2))),
        "timestamp without time zone" if seconds < 6 => (Type::Timestamp, Limit::Seconds(seconds)),
        "timestamp with time zone" if seconds < 6 => (Type::Instant, Limit::Seconds(seconds)),
        "time without time zone" => spelled(&limit::TIME),
        "time with time zone" => spelled(&limit::ZONED_TIME),
        name if name.starts_with("interval") && !name.ends_with("[]") => spelled(&limit::INTERVAL),
        "date[]" | "daterange" | "datemultirange" => spelled(&limit::DATES),
        "timestamp without time zone[]" | "tsrange" | "tsmultirange" => spelled(&limit::TIMESTAMPS),
        "timestamp with time zone[]" | "tstzrange" | "tstzmultirange" => spelled(&limit::INSTANTS),
        "money[]" => spelled(&limit::AMOUNTS),
        "json" => (Type::Json, Limit::None),
        "name" => (Type::Text, Limit::Bytes(MAX_NAME_BYTES)),
        "\"char\"" => (Type::Text, Limit::Bytes(1)),
        "character" | "character varying" => (Type::Text, size.parse().map_or(Limit::None, Limit::Characters)),
        name => {
            let mut kinds = Type::NAMES.into_iter().map(|(_, kind)| kind);
            (kinds.find(|&kind| name_of(Some(kind)) == name).unwrap_or(Type::Text), Limit::None)
        }
    }
}
