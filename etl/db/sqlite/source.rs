//! Lists and describes the tables of a SQLite database that is being mirrored.

use super::{catalog, scan, types};
use crate::base::StepError;
use crate::data::cell::{Cell, Type};
use crate::data::sink::RowSink;
use crate::data::types::TypeSurvey;
use crate::data::{Value, quote_name};
use crate::db::source_table::{ColumnTypes, SourceColumn, SourceName, SourceTable};
use crate::db::{Database, Result, join, postgres};

/// A shadow table holds the insides of a virtual one, such as a full-text index.
const TABLES: &str = r"
    SELECT name, type <> 'table' FROM pragma_table_list
    WHERE schema = 'main' AND type <> 'shadow' AND name NOT LIKE '\_etld\_%' ESCAPE '\' AND name NOT LIKE 'sqlite\_%' ESCAPE '\'
    ORDER BY lower(name)";

pub async fn list_tables(database: &mut Database) -> Result<Vec<SourceName>> {
    // The first read of the file begins the snapshot.
    database.query("SELECT 1 FROM sqlite_schema LIMIT 1", &[]).await?;
    let listed = |[table, is_view]: [Value; 2]| SourceName {
        schema: "main".to_owned(),
        table: table.to_string(),
        is_in_default_schema: true,
        is_view: is_view.is_true(),
        lacks_snapshots: false,
    };
    Ok(database.query_columns(TABLES, &[]).await?.into_iter().map(listed).collect())
}

pub async fn describe_table(database: &mut Database, name: &SourceName) -> Result<SourceTable> {
    let sql = "SELECT name, type FROM pragma_table_xinfo($1) WHERE hidden <> 1";
    let column = |[name, declared]: [Value; 2]| {
        let (name, source) = (name.to_string(), declared.to_string());
        let postgres = postgres_name(types::kind_declared_by(&source).unwrap_or(Type::Text));
        let types = ColumnTypes { sqlite: types::same_name(&source), postgres, source };
        SourceColumn { select_sql: quote_name(&name), name, types, is_stand_in: false }
    };
    Ok(SourceTable {
        name: name.clone(),
        columns: database.query_columns(sql, &[(&name.table).into()]).await?.into_iter().map(column).collect(),
        key: catalog::primary_key(database, &name.table).await?,
        from_sql: quote_name(&name.table),
    })
}

/// SQLite holds a value to no declared size, and so the mirror must not either.
fn postgres_name(kind: Type) -> String {
    postgres::types::name_of(Some(kind)).to_owned()
}

pub async fn settle_types(
    database: &mut Database,
    table: &mut SourceTable,
    places: &[usize],
) -> std::result::Result<Vec<usize>, StepError> {
    let declared: Vec<_> = places.iter().map(|&at| types::kind_declared_by(&table.columns[at].types.source)).collect();
    let mut surveys = Surveys(declared.iter().copied().map(TypeSurvey::new).collect());
    // Text holds every value, so such a column need not be read.
    let select = join(places.iter().zip(&declared), ", ", |(&place, &kind)| match kind {
        Some(Type::Text) => "NULL".to_owned(),
        _ => table.columns[place].select_sql.clone(),
    });
    scan::scan(database, &format!("SELECT {select} FROM {}", table.from_sql), &[], &mut surveys).await?;
    let mut differing = Vec::new();
    for ((&place, survey), declared) in places.iter().zip(surveys.0).zip(declared) {
        table.columns[place].types.postgres = postgres_name(survey.kind());
        if declared.is_some_and(|declared| declared != survey.kind()) {
            differing.push(place);
        }
    }
    Ok(differing)
}

/// Makes a decimal of each integer column outside the key that has come to hold a fraction.
pub async fn widen_integers(database: &mut Database, table: &mut SourceTable) -> Result<()> {
    let integer = postgres_name(Type::Integer);
    let columns =
        table.columns.iter_mut().filter(|column| column.types.postgres == integer && !table.key.contains(&column.name));
    let columns: Vec<_> = columns.collect();
    if columns.is_empty() {
        return Ok(());
    }
    let tests = join(&columns, ", ", |column| format!("max(typeof({}) = 'real')", column.select_sql));
    let have_fractions = database.query(&format!("SELECT {tests} FROM {}", table.from_sql), &[]).await?.remove(0);
    for (column, _) in columns.into_iter().zip(have_fractions).filter(|(_, has_fraction)| has_fraction.is_true()) {
        column.types.postgres = postgres_name(Type::Decimal);
    }
    Ok(())
}

struct Surveys(Vec<TypeSurvey>);

impl RowSink for Surveys {
    fn cell(&mut self, column: usize, cell: Cell<'_>) -> std::result::Result<(), StepError> {
        self.0[column].observe(cell);
        Ok(())
    }

    fn end_row(&mut self) -> std::result::Result<(), StepError> {
        Ok(())
    }
}
