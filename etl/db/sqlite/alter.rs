//! Makes and changes SQLite tables.
//!
//! SQLite cannot change a column's type, so `retype` builds the table again from its own SQL. Its
//! constraints, rowids, indexes and triggers come along, and views and foreign keys find it by name.

use rusqlite::config::DbConfig;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::{Value as SqlValue, ValueRef};

use super::types::{self, DECIMAL_TEXT};
use crate::data::cell::{Cell, Type};
use crate::data::quote_name;
use crate::data::types::number_cell;
use crate::db::layout::{Field, Layout};
use crate::db::table::Table;
use crate::db::{Database, DatabaseError, Result, join};

const OLD_TABLE: &str = "_etld_before_retype";

pub async fn create_state_table(database: &mut Database, name: &str, columns: &str) -> Result<String> {
    database.batch(&format!("CREATE TABLE {name} ({columns})")).await.map(|()| name.to_owned())
}

/// Returns whether the key is left for later, which here it never is.
pub async fn create_table(database: &mut Database, table: &Table, layout: &Layout) -> Result<bool> {
    let is_strict = false;
    let columns = join(layout.fields.iter().enumerate(), ", ", |(place, field)| {
        let constraint = if layout.key.contains(&place) { " NOT NULL" } else { "" };
        format!("{} {}{constraint}", layout.name(place), types::definition(field.kind, is_strict))
    });
    let key = if layout.key.is_empty() { String::new() } else { format!(", PRIMARY KEY ({})", layout.key_names()) };
    let storage = if use_without_rowid(layout) { " WITHOUT ROWID" } else { "" };
    database.batch(&format!("CREATE TABLE {} ({columns}{key}){storage}", table.name.sql())).await.map(|()| false)
}

/// Whether SQLite should keep the rows in the key's own B-tree, which is smaller and quicker for
/// short rows only. A lone integer key is the rowid, and so has that already.
fn use_without_rowid(layout: &Layout) -> bool {
    const MOST_FIELDS: usize = 20;
    let kind = |place: usize| layout.fields[place].kind;
    let is_rowid = matches!(layout.key[..], [only] if kind(only) == Some(Type::Integer));
    let is_short =
        layout.values().all(|place| !matches!(kind(place), None | Some(Type::Text | Type::Json | Type::Bytes)));
    layout.is_in_key_order() && !is_rowid && is_short && layout.fields.len() <= MOST_FIELDS
}

pub async fn add_column(database: &mut Database, table: &Table, field: &Field) -> Result<()> {
    let definition = types::definition(field.kind, table.schema_entry.is_strict);
    database
        .batch(&format!("ALTER TABLE {} ADD COLUMN {} {definition}", table.name.sql(), quote_name(&field.name)))
        .await
}

/// For the user to run. It is the same rebuilding that `retype` does.
pub fn sql_to_retype(table: &Table, column: &str, kind: Type) -> String {
    let entry = &table.schema_entry;
    let place = table.columns.iter().position(|stored| stored.name == column);
    let mut create = entry.sql.clone();
    if let Some(span) = place.and_then(|place| entry.columns.get(place)) {
        let within = types::find_type_name(&entry.sql[span.clone()]);
        let declared = format!(" {} ", types::declared_name(Some(kind), entry.is_strict));
        create.replace_range(span.start + within.start..span.start + within.end, &declared);
    }
    let steps =
        rebuilding_steps(table, create, Rowids::Kept, |place, name| match table.columns[place].name == column {
            true if kind == Type::Timestamp => format!("datetime({name})"),
            _ => name,
        });
    format!("PRAGMA foreign_keys = OFF; PRAGMA legacy_alter_table = ON; BEGIN; {}; COMMIT", steps.join("; "))
}

#[derive(PartialEq)]
pub enum Rowids {
    Kept,
    New,
}

/// `value` gives the SQL for a column's new value, from its place and its quoted name.
pub fn rebuilding_steps(
    table: &Table,
    create: String,
    rowids: Rowids,
    value: impl Fn(usize, String) -> String,
) -> Vec<String> {
    let entry = &table.schema_entry;
    let stored = || table.columns.iter().enumerate().filter(|(_, column)| !column.is_generated);
    let keeps_rowids = rowids == Rowids::Kept && entry.has_rowid && table.column("_rowid_").is_none();
    let rowid = if keeps_rowids { "_rowid_, " } else { "" };
    let names = join(stored(), ", ", |(_, column)| quote_name(&column.name));
    let values = join(stored(), ", ", |(place, column)| value(place, quote_name(&column.name)));
    let name = table.name.sql();
    let mut steps = vec![
        format!("ALTER TABLE {name} RENAME TO {OLD_TABLE}"),
        create,
        format!("INSERT INTO {name} ({rowid}{names}) SELECT {rowid}{values} FROM {OLD_TABLE}"),
        format!("DROP TABLE {OLD_TABLE}"),
    ];
    steps.extend(entry.attachments.iter().cloned());
    steps
}

pub async fn convert_text_decimals(database: &mut Database, table: &Table, key: &[String]) -> Result<Vec<String>> {
    let mut fields = Vec::new();
    for column in &table.columns {
        let is_key = table.is_in_a_key(&column.name) || key.contains(&column.name);
        // One with etld's mark is text because it had to be.
        if column.is_text_decimal && !column.is_made_by_etld && !is_key && !column.is_generated {
            let sql = format!("SELECT {0} FROM {1} WHERE {0} IS NOT NULL", quote_name(&column.name), table.name.sql());
            if let Some(kind) = database.with_sqlite(|raw| exact_number_type(raw, &sql)).await? {
                fields.push(Field { name: column.name.clone(), kind: Some(kind), ..Field::default() });
            }
        }
    }
    if !fields.is_empty() {
        retype(database, table, &fields.iter().collect::<Vec<_>>()).await?;
    }
    Ok(fields.into_iter().map(|field| field.name).collect())
}

/// The number type that keeps every digit of the texts that `sql` selects, if there is one.
fn exact_number_type(raw: &rusqlite::Connection, sql: &str) -> rusqlite::Result<Option<Type>> {
    let mut statement = raw.prepare(sql)?;
    let mut rows = statement.query([])?;
    let (mut are_floats, mut are_integers) = (true, true);
    while let Some(row) = rows.next()?.filter(|_| are_floats || are_integers) {
        let digits = row.get_ref(0)?.as_str().unwrap_or_default();
        are_floats &= matches!(number_cell(digits), Cell::Float(_));
        are_integers &= digits.parse::<i64>().is_ok();
    }
    Ok(if are_floats { Some(Type::Float) } else { are_integers.then_some(Type::Integer) })
}

/// Gives each of `fields` its type, and converts its values.
pub async fn retype(database: &mut Database, table: &Table, fields: &[&Field]) -> Result<()> {
    let entry = &table.schema_entry;
    let new_type = |name: &str| fields.iter().find(|field| field.name == name).and_then(|field| field.kind);
    let mut create = entry.sql.clone();
    // From the end, so that a change does not move the definitions that are still to come.
    for (column, span) in table.columns.iter().zip(&entry.columns).rev() {
        let Some(kind) = new_type(&column.name) else { continue };
        let sql = &entry.sql[span.clone()];
        let marked = types::find_definition(sql, entry.is_strict).map(|(_, within)| within);
        let text_decimal = || sql.to_ascii_uppercase().rfind(DECIMAL_TEXT).map(|at| at..at + DECIMAL_TEXT.len());
        let within =
            marked.or_else(text_decimal).ok_or_else(|| DatabaseError::permanent("its definition is unusual"))?;
        create.replace_range(
            span.start + within.start..span.start + within.end,
            &types::definition(Some(kind), entry.is_strict),
        );
    }
    let steps =
        rebuilding_steps(table, create, Rowids::Kept, |place, name| match new_type(&table.columns[place].name) {
            Some(_) => format!("etld_convert({name}, {place})"),
            None => name,
        });
    let changes: Vec<_> = table.columns.iter().map(|column| (column.kind, new_type(&column.name))).collect();
    let rebuild = |raw: &rusqlite::Connection| {
        raw.create_scalar_function("etld_convert", 2, FunctionFlags::SQLITE_UTF8, move |call| {
            let (from, to) = changes[call.get::<u32>(1)? as usize];
            Ok(convert(call.get_raw(0), from, to))
        })?;
        run_rebuilding(raw, &steps)
    };
    database.with_sqlite(rebuild).await
}

pub fn run_rebuilding(raw: &rusqlite::Connection, steps: &[String]) -> rusqlite::Result<()> {
    // With these, the renaming leaves views and foreign keys as they are, and the DROP cascades nowhere.
    let had_foreign_keys = raw.db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY)?;
    raw.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, false)?;
    raw.set_db_config(DbConfig::SQLITE_DBCONFIG_LEGACY_ALTER_TABLE, true)?;
    let rebuilt = steps.iter().try_for_each(|sql| raw.execute_batch(sql));
    raw.set_db_config(DbConfig::SQLITE_DBCONFIG_LEGACY_ALTER_TABLE, false)?;
    raw.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, had_foreign_keys)?;
    rebuilt
}

/// A stored value as its new column would have stored it. SQLite's own casts keep only 15 digits of a float.
fn convert(value: ValueRef<'_>, from: Option<Type>, to: Option<Type>) -> SqlValue {
    let text = value.as_str().unwrap_or_default();
    match (value, to) {
        (ValueRef::Text(_), Some(Type::Float)) if let Ok(number) = text.parse() => SqlValue::Real(number),
        (ValueRef::Text(_), Some(Type::Timestamp)) if text.len() == "2026-01-31".len() => {
            format!("{text} 00:00:00").into()
        }
        (ValueRef::Real(number), Some(Type::Decimal | Type::Text)) => number.to_string().into(),
        (ValueRef::Integer(truth), Some(Type::Text)) if from == Some(Type::Boolean) => (truth != 0).to_string().into(),
        (ValueRef::Null, _) => SqlValue::Null,
        (ValueRef::Integer(number), _) => number.into(),
        (ValueRef::Real(number), _) => number.into(),
        (ValueRef::Text(bytes), _) => String::from_utf8_lossy(bytes).into_owned().into(),
        (ValueRef::Blob(bytes), _) => bytes.to_vec().into(),
    }
}
