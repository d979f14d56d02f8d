//! Reads what SQLite knows of tables and queries.

use super::types;
use crate::data::cell::DeclaredType;
use crate::data::{TableName, Value};
use crate::db::limit::Limit;
use crate::db::table::{self, Column, ListedTable, SchemaEntry, Table};
use crate::db::{Database, DatabaseError, Result, Schema, tokens};

const COLUMNS: &str = "
    SELECT name, lower(type), \"notnull\", hidden IN (2, 3),
        \"notnull\" AND dflt_value IS NULL AND NOT (pk AND lower(type) = 'integer'), dflt_value
    FROM pragma_table_xinfo($1) WHERE hidden <> 1";
/// Gives a unique index and one of its columns.
const KEYS: &str = "
    SELECT list.name, info.name FROM pragma_index_list($1) list, pragma_index_info(list.name) info
    WHERE list.\"unique\" AND NOT list.partial
    UNION ALL SELECT '', name FROM pragma_table_info($1) WHERE pk";
const CASCADES: &str = "
    SELECT DISTINCT format('\"%w\"', child.name) FROM sqlite_schema child, pragma_foreign_key_list(child.name) link
    WHERE child.type = 'table' AND link.\"table\" = $1 COLLATE NOCASE AND child.name <> $1 COLLATE NOCASE
        AND link.on_delete IN ('CASCADE', 'SET NULL', 'SET DEFAULT')";

impl SchemaEntry {
    async fn read(database: &mut Database, table: &TableName) -> Result<Self> {
        let sql = "SELECT type, name, sql FROM sqlite_schema WHERE tbl_name = $1 COLLATE NOCASE AND sql IS NOT NULL";
        let mut entry = Self { name: table.table.clone(), ..Self::default() };
        for [kind, name, sql] in database.query_columns(sql, &[(&table.table).into()]).await? {
            match kind.as_text() {
                Some("table" | "view") => (entry.name, entry.sql) = (name.to_string(), sql.to_string()),
                kind => {
                    entry.has_triggers |= kind == Some("trigger");
                    entry.attachments.push(sql.to_string());
                }
            }
        }
        if entry.sql.starts_with("CREATE TABLE") {
            entry.columns = tokens::first_list(&entry.sql).unwrap_or_default();
            let options = tokens::words(&entry.sql[entry.columns.last().map_or(0, |last| last.end)..]);
            entry.is_strict = options.iter().any(|word| word == "strict");
            entry.has_rowid = !options.iter().any(|word| word == "rowid");
        }
        Ok(entry)
    }

    pub(super) fn mentions(&self, keyword: &str) -> bool {
        std::iter::once(&self.sql)
            .chain(&self.attachments)
            .any(|sql| tokens::words(sql).iter().any(|word| word == keyword))
    }
}

pub async fn has_table(database: &mut Database, name: &TableName) -> Result<bool> {
    Ok(database.scalar("SELECT name FROM pragma_table_info($1)", &[(&name.table).into()]).await? != Value::Null)
}

pub async fn find_state_table(database: &mut Database, name: &str) -> Result<Option<String>> {
    Ok(has_table(database, &TableName::parse(name)).await?.then(|| name.to_owned()))
}

pub async fn describe_table(database: &mut Database, name: &TableName) -> Result<Table> {
    if let Some(schema) = name.schema.as_ref().filter(|schema| !schema.eq_ignore_ascii_case("main")) {
        let cause = format!("SQLite has no schemas, and so no {name}");
        return Err(DatabaseError::permanent(cause).with_remedy(format!("write {schema}_{}", name.table)));
    }
    let entry = SchemaEntry::read(database, name).await?;
    let parameters = [Value::from(&entry.name)];
    // SQLite does not list a column's collation.
    let has_collation = entry.mentions("collate");
    let mut columns = Vec::new();
    for [name, declared, required, is_generated, must_be_given, default] in
        database.query_columns(COLUMNS, &parameters).await?
    {
        let declared = declared.to_string();
        let (kind, limit) = types::parse(&declared);
        let definition = entry.columns.get(columns.len()).map(|span| &entry.sql[span.clone()]);
        let made = definition.and_then(|sql| types::find_definition(sql, entry.is_strict));
        columns.push(Column {
            name: name.to_string(),
            kind: made.as_ref().map_or(kind, |&(kind, _)| kind),
            is_text_decimal: declared.eq_ignore_ascii_case(types::DECIMAL_TEXT),
            declared,
            is_made_by_etld: made.is_some(),
            required: required.is_true(),
            is_generated: is_generated.is_true(),
            must_be_given: must_be_given.is_true() && !is_generated.is_true(),
            has_inexact_equality: has_collation || matches!(limit, Limit::NumbersFromText),
            limit,
            default_sql: default.as_text().map(str::to_owned),
            ..Column::default()
        });
    }
    let is_plain = !entry.has_triggers && !entry.mentions("conflict");
    let name = TableName { schema: None, table: entry.name.clone() };
    let first_row = format!("SELECT 1 FROM {} LIMIT 1", name.sql());
    Ok(Table {
        id: name.table.to_ascii_lowercase(),
        is_empty: columns.is_empty() || database.query(&first_row, &[]).await?.is_empty(),
        keys: table::keys_of(database.query_columns(KEYS, &parameters).await?),
        name,
        columns,
        is_plain,
        schema_entry: entry,
    })
}

/// The names of its columns, in order.
pub async fn primary_key(database: &mut Database, table: &str) -> Result<Vec<String>> {
    let sql = "SELECT name FROM pragma_table_info($1) WHERE pk ORDER BY pk";
    Ok(database.query(sql, &[table.into()]).await?.iter().flatten().map(Value::to_string).collect())
}

/// The other tables whose rows a DELETE from this one would delete or change, as SQL.
pub async fn cascades_from(database: &mut Database, table: &Table) -> Result<Vec<Value>> {
    Ok(database.query(CASCADES, &[(&table.name.table).into()]).await?.into_iter().flatten().collect())
}

pub async fn list_tables(database: &mut Database) -> Result<Vec<ListedTable>> {
    let sql = r"
        SELECT name, (SELECT sum(pgsize) FROM sqlite_schema part JOIN dbstat('main', 1) pages ON pages.name = part.name
            WHERE part.tbl_name = own.name)
        FROM sqlite_schema own
        WHERE type = 'table' AND name NOT LIKE '\_etld\_%' ESCAPE '\' AND name NOT LIKE 'sqlite\_%' ESCAPE '\'
        ORDER BY lower(name)";
    let listed = |[name, bytes]: [Value; 2]| ListedTable {
        id: name.to_string().to_ascii_lowercase(),
        name: TableName { schema: None, table: name.to_string() },
        bytes: bytes.as_integer().unwrap_or(0) as u64,
    };
    Ok(database.query_columns(sql, &[]).await?.into_iter().map(listed).collect())
}

/// A declared type binds no value in SQLite, so the caller must hold it against the rows.
pub async fn describe_query(database: &mut Database, (sql, parameters): (String, Vec<Value>)) -> Result<Schema> {
    let described = database.with_sqlite(|raw| {
        let statement = raw.prepare(&sql)?;
        let column = |column: rusqlite::Column<'_>| {
            let kind = column.decl_type().and_then(types::kind_declared_by);
            (column.name().to_owned(), kind.map(DeclaredType::from))
        };
        // etld's own parameters are numbered, and SQLite takes any other for NULL.
        let names = (1..=statement.parameter_count()).map(|number| statement.parameter_name(number).unwrap_or("?"));
        let is_bound = |name: &&str| {
            name.strip_prefix('$')
                .and_then(|number| number.parse().ok())
                .is_some_and(|number: usize| number <= parameters.len())
        };
        let unbound = names.into_iter().find(|name| !is_bound(name)).map(str::to_owned);
        Ok((statement.columns().map(column).collect::<Schema>(), unbound))
    });
    match described.await {
        Ok((schema, None)) => Ok(schema),
        Ok((_, Some(name))) => {
            let error = DatabaseError::permanent(format!("{name} has no value"));
            Err(error.with_remedy("name a run's value like :run_date").after(before(&sql, &name)))
        }
        // SQLite gives no place for a name that it cannot find, but ends its message with the name.
        Err(error) if error.lines_down() == 0 && error.headline().starts_with("no such table") => {
            let name = error.headline().rsplit([' ', '.']).next().unwrap_or_default().to_owned();
            Err(error.after(before(&sql, &name)))
        }
        Err(error) => Err(error),
    }
}

/// What comes before the first use of `name` as a word of its own, or nothing.
fn before<'a>(sql: &'a str, name: &str) -> &'a str {
    let is_word_part = |character: char| character.is_alphanumeric() || character == '_';
    let mut uses = sql.match_indices(name).map(|(at, _)| (&sql[..at], &sql[at + name.len()..]));
    let alone = uses.find(|(before, after)| {
        !before.ends_with(is_word_part) && !after.starts_with(|next| is_word_part(next) || next == '.')
    });
    alone.map_or("", |(before, _)| before)
}
