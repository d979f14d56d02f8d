//! etld's types as SQLite declares them, and back.

use std::ops::Range;
use std::sync::LazyLock;

use regex_lite::Regex;

use crate::data::cell::Type;
use crate::db::limit::Limit;
use crate::db::tokens::{Token, next_token};

/// With TEXT in its name, SQLite leaves the digits alone.
pub const DECIMAL_TEXT: &str = "DECIMAL_TEXT";

/// What follows the name of a column that etld makes. SQLite keeps the comment in its schema, where it
/// marks the column as etld's. A `STRICT` table knows only five types.
pub fn definition(kind: Option<Type>, is_strict: bool) -> String {
    format!("/* etld: {} */ {}", kind.map_or("untyped", Type::name), declared_name(kind, is_strict))
}

pub fn declared_name(kind: Option<Type>, is_strict: bool) -> &'static str {
    match kind {
        None if is_strict => "ANY",
        // This is a constraint that allows NULL, and so leaves the column with no type.
        None => "NULL",
        Some(Type::Integer) => "INTEGER",
        Some(Type::Float) => "REAL",
        Some(Type::Bytes) => "BLOB",
        Some(Type::Text | Type::Json | Type::Uuid) => "TEXT",
        Some(Type::Boolean) if is_strict => "INTEGER",
        Some(_) if is_strict => "TEXT",
        Some(Type::Decimal) => DECIMAL_TEXT,
        Some(Type::Boolean) => "BOOLEAN",
        Some(Type::Date) => "DATE",
        Some(Type::Timestamp) => "TIMESTAMP",
        Some(Type::Instant) => "TIMESTAMPTZ",
    }
}

/// The type for a mirror of another database's column. A decimal is a number wherever SQLite has one for it.
pub fn mirrored_name(kind: Type, limit: Limit) -> &'static str {
    match (kind, limit) {
        (Type::Decimal, Limit::Digits(..=18, ..=0)) => "INTEGER",
        (Type::Decimal, Limit::Digits(whole, places @ 1..)) if whole + places <= f64::DIGITS as i32 => "REAL",
        // With BLOB in its name, SQLite converts nothing. So the rare number that is too long can be text.
        (Type::Decimal, _) => "DECIMAL_BLOB",
        _ => declared_name(Some(kind), false),
    }
}

/// The type for a mirror of a SQLite column: its own, unless that would convert values or is no plain name.
pub fn same_name(declared: &str) -> String {
    static PLAIN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^\w[\w ]*(\( *\d+ *(, *\d+ *)?\))?$").expect("a valid pattern"));
    // Outside a STRICT table, ANY would turn a text of digits into a number.
    if PLAIN.is_match(declared) && !declared.eq_ignore_ascii_case("any") { declared.to_owned() } else { String::new() }
}

/// What a declared type says of a column's values. One that SQLite does not know says nothing.
pub fn kind_declared_by(declared: &str) -> Option<Type> {
    match parse(&declared.to_lowercase()) {
        (_, Limit::NumbersFromText) => None,
        (kind, _) => kind,
    }
}

/// The type that etld gave a column, and where that is written in the column's SQL.
/// `None` if etld did not make it, or if the type has been edited since.
pub fn find_definition(sql: &str, is_strict: bool) -> Option<(Option<Type>, Range<usize>)> {
    static MARKED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"/\* etld: (\w+) \*/ \w+").expect("a valid pattern"));
    let found = MARKED.captures(sql)?;
    let kind = Type::NAMES.iter().find(|(name, _)| **name == found[1]).map(|&(_, kind)| kind);
    (found[0] == definition(kind, is_strict)).then(|| (kind, found.get(0).expect("the whole match").range()))
}

/// What lies between the name and the constraints in a column's SQL.
pub fn find_type_name(sql: &str) -> Range<usize> {
    const CONSTRAINTS: [&str; 11] = [
        "constraint",
        "primary",
        "not",
        "null",
        "unique",
        "check",
        "default",
        "collate",
        "references",
        "generated",
        "as",
    ];
    let (mut after_name, mut at) = (None, 0);
    while at < sql.len()
        && let Ok((token, length)) = next_token(sql, at)
    {
        match token {
            Token::Blank => {}
            _ if after_name.is_none() => after_name = Some(at + length),
            Token::Word(word) if CONSTRAINTS.iter().any(|known| known.eq_ignore_ascii_case(word)) => break,
            _ => {}
        }
        at += length;
    }
    after_name.unwrap_or(at)..at
}

/// SQLite's own rules of affinity, after the names that mean more than their affinity. `declared` is in lower case.
pub fn parse(declared: &str) -> (Option<Type>, Limit) {
    const SIGNS: [(&[&str], Type); 10] = [
        (&["decimal_text"], Type::Decimal),
        (&["timestamptz", "with time zone"], Type::Instant),
        (&["timestamp", "datetime"], Type::Timestamp),
        (&["date"], Type::Date),
        (&["bool"], Type::Boolean),
        (&["int"], Type::Integer),
        (&["real", "floa", "doub"], Type::Float),
        (&["num", "dec", "money"], Type::Decimal),
        (&["blob"], Type::Bytes),
        (&[""], Type::Text),
    ];
    let found = SIGNS.iter().find(|(signs, _)| signs.iter().any(|sign| declared.contains(sign)));
    let kind = found.map(|&(_, kind)| kind).filter(|_| !matches!(declared, "" | "any"));
    let limit = match kind {
        Some(Type::Bytes) => Limit::KeepsText,
        _ if ["text", "char", "clob", "blob"].iter().any(|sign| declared.contains(sign)) => Limit::None,
        Some(Type::Decimal) => Limit::NumericAffinity,
        Some(Type::Text) => Limit::NumbersFromText,
        _ => Limit::None,
    };
    (kind, limit)
}
