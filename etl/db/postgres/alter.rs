//! Makes and changes PostgreSQL tables.

use super::catalog::ELSEWHERE_MARK;
use super::types;
use super::views::DependentViews;
use crate::data::cell::Type;
use crate::data::{TableName, Value, quote_name};
use crate::db::layout::{Field, Layout};
use crate::db::table::Table;
use crate::db::{Database, Result, join};

/// It goes where a plain `CREATE TABLE` would put it, or else into a schema that the role may create tables in.
pub async fn create_state_table(database: &mut Database, name: &str, columns: &str) -> Result<String> {
    let other_schema = "
        SELECT quote_ident(nspname) FROM pg_namespace
        WHERE has_schema_privilege(oid, 'CREATE') AND nspname !~ '^(pg_|_etld_|information_schema$)'
            AND NOT coalesce(has_schema_privilege(current_schema(), 'CREATE'), false)
        ORDER BY pg_get_userbyid(nspowner) <> current_user, nspname";
    let (name, comment) = match database.scalar(other_schema, &[]).await? {
        Value::Text(schema) => {
            (format!("{schema}.{name}"), format!("COMMENT ON TABLE {schema}.{name} IS '{ELSEWHERE_MARK}'"))
        }
        _ => (name.to_owned(), String::new()),
    };
    database.batch(&format!("CREATE TABLE IF NOT EXISTS {name} ({columns}); {comment}")).await.map(|()| name)
}

pub async fn ensure_schema(database: &mut Database, table: &TableName) -> Result<()> {
    if let Some(schema) = table.schema.as_deref().map(quote_name)
        && database.scalar("SELECT to_regnamespace($1) IS NULL", &[(&schema).into()]).await?.is_true()
    {
        database.lock(&format!("schema {schema}")).await?;
        database.batch(&format!("CREATE SCHEMA IF NOT EXISTS {schema}")).await?;
    }
    Ok(())
}

/// Returns whether the key is left for later: building it over the loaded rows is quicker.
pub async fn create_table(database: &mut Database, table: &Table, layout: &Layout) -> Result<bool> {
    ensure_schema(database, &table.name).await?;
    let columns = join(layout.fields.iter().enumerate(), ", ", |(place, field)| {
        let constraint = if layout.key.contains(&place) { " NOT NULL" } else { "" };
        format!("{} {}{constraint}", layout.name(place), types::declared_name(field))
    });
    let marks = join(&layout.fields, "; ", |field| mark(table, field));
    database.batch(&format!("CREATE TABLE {} ({columns}); {marks}", table.name.sql())).await?;
    Ok(!layout.key.is_empty())
}

pub async fn add_column(database: &mut Database, table: &Table, field: &Field) -> Result<()> {
    let (column, declared) = (quote_name(&field.name), types::declared_name(field));
    database
        .batch(&format!("ALTER TABLE {} ADD COLUMN {column} {declared}; {}", table.name.sql(), mark(table, field)))
        .await
}

/// Gives each of `fields` its type, and converts its values.
pub async fn retype(database: &mut Database, table: &Table, fields: &[&Field]) -> Result<()> {
    let columns: Vec<&str> = fields.iter().map(|field| field.name.as_str()).collect();
    let views = DependentViews::drop(database, table, &columns).await?;
    let changes = join(fields, ", ", |field| change_of_type(table, &field.name, types::declared_name(field)));
    let marks = join(fields, "; ", |field| mark(table, field));
    database.batch(&format!("ALTER TABLE {} {changes}; {marks}", table.name.sql())).await?;
    views.restore(database, "change or drop the view, or list the column in `columns` with the type that it has").await
}

pub fn sql_to_retype(table: &Table, column: &str, kind: Type) -> String {
    format!("ALTER TABLE {} {}", table.name.sql(), change_of_type(table, column, types::name_of(Some(kind))))
}

fn change_of_type(table: &Table, column: &str, declared: &str) -> String {
    let name = quote_name(column);
    match table.column(column).and_then(|column| column.kind) {
        // Text is cast only when asked, and a float's own cast to numeric keeps only 15 digits.
        None | Some(Type::Float) => format!("ALTER COLUMN {name} TYPE {declared} USING {name}::text::{declared}"),
        Some(_) => format!("ALTER COLUMN {name} TYPE {declared}"),
    }
}

/// The statement that marks a column as etld's.
fn mark(table: &Table, field: &Field) -> String {
    let comment = match field.kind {
        Some(_) => types::mark(types::declared_name(field)),
        None => types::UNTYPED_MARK.to_owned(),
    };
    format!("COMMENT ON COLUMN {}.{} IS '{comment}'", table.name.sql(), quote_name(&field.name))
}
