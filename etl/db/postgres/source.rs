//! Lists and describes the tables of a PostgreSQL database that is being mirrored.

use super::catalog::BASE_TYPE;
use crate::data::{TableName, Value, quote_name};
use crate::db::source_table::{ColumnTypes, SourceColumn, SourceName, SourceTable};
use crate::db::{Database, Result, join};

/// Values that are read as text get spellings that do not depend on the server's settings. And a scan starts at
/// its table's beginning, and not where another has got to, so that rows come in the order in which they are stored.
pub const READING_SETTINGS: &str =
    "SET IntervalStyle = postgres; SET bytea_output = hex; SET synchronize_seqscans = off";

/// As pg_dump does, this lifts the time limits, and has a row policy fail the query where it would hide rows.
const BEGIN: &str = "ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL statement_timeout = 0;
    SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL row_security = off; SET LOCAL TimeZone = 'UTC';
    SET LOCAL jit = off";

/// A partition's rows come with its parent's. An extension's tables are part of the extension.
const TABLES: &str = "
    SELECT nspname::text, relname::text, pg_table_is_visible(own.oid),
        relkind NOT IN ('r', 'p') OR relispartition
            OR EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = own.oid AND deptype = 'e'),
        relkind IN ('r', 'p') AND has_schema_privilege(space.oid, 'USAGE') AND has_table_privilege(own.oid, 'SELECT')
    FROM pg_class own JOIN pg_namespace space ON space.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^(pg_|_etld_|information_schema$)' AND relname !~ '^_etld_'
    ORDER BY 3 DESC, 1, 2";

pub async fn freeze(database: &mut Database, wanted: &(dyn Fn(&SourceName) -> bool + Sync)) -> Result<Vec<SourceName>> {
    let mut tables = list_tables(database).await?;
    tables.retain(|(name, may_lock)| *may_lock && wanted(name));
    database.batch(&format!("{BEGIN}; {READING_SETTINGS}")).await?;
    // A table that was truncated or rewritten after the snapshot began would seem empty. LOCK begins no snapshot.
    if !tables.is_empty() {
        let names = join(&tables, ", ", |(name, _)| sql_of(name));
        database.batch(&format!("LOCK TABLE {names} IN ACCESS SHARE MODE")).await?;
    }
    Ok(list_tables(database).await?.into_iter().map(|(name, _)| name).collect())
}

/// Each comes with whether this role may lock it.
async fn list_tables(database: &mut Database) -> Result<Vec<(SourceName, bool)>> {
    let listed = |[schema, table, is_visible, is_view, may_lock]: [Value; 5]| {
        let name = SourceName {
            schema: schema.to_string(),
            table: table.to_string(),
            is_in_default_schema: is_visible.is_true(),
            is_view: is_view.is_true(),
            lacks_snapshots: false,
        };
        (name, may_lock.is_true())
    };
    Ok(database.query_columns(TABLES, &[]).await?.into_iter().map(listed).collect())
}

fn sql_of(name: &SourceName) -> String {
    TableName { schema: Some(name.schema.clone()), table: name.table.clone() }.sql()
}

pub async fn describe_table(database: &mut Database, name: &SourceName) -> Result<SourceTable> {
    // Only the built-in types are sure to be in the target, and to have the same binary form there.
    let sql = format!(
        "SELECT attname::text, format_type(base.id, base.size), base.id < 10000, relkind = 'r'
        FROM pg_attribute JOIN pg_class own ON own.oid = attrelid JOIN pg_namespace space ON space.oid = relnamespace,
            LATERAL ({BASE_TYPE}) base
        WHERE nspname = $1::name AND relname = $2::name AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    );
    let rows = database.query_columns(&sql, &[(&name.schema).into(), (&name.table).into()]).await?;
    // The tables that inherit from it are mirrored as tables of their own.
    let only = if rows.iter().any(|[.., is_plain]: &[Value; 4]| is_plain.is_true()) { "ONLY " } else { "" };
    let columns = rows.iter().map(|[name, declared, is_built_in, _]| {
        let (name, declared) = (name.to_string(), declared.to_string());
        let stand_in = stand_in_for(&declared, is_built_in.is_true());
        SourceColumn {
            select_sql: quote_name(&name) + &stand_in.map(|other| format!("::{other}")).unwrap_or_default(),
            types: ColumnTypes::new(&declared, stand_in.unwrap_or(&declared)),
            is_stand_in: !is_built_in.is_true(),
            name,
        }
    });
    Ok(SourceTable {
        name: name.clone(),
        columns: columns.collect(),
        key: super::catalog::primary_key(database, &sql_of(name)).await?,
        from_sql: format!("{only}{}", sql_of(name)),
    })
}

/// The type to cast to, for one that another server may lack or read in another way.
fn stand_in_for(declared: &str, is_built_in: bool) -> Option<&'static str> {
    let is_local = ["reg", "pg_", "aclitem", "xml"].iter().any(|start| declared.starts_with(start));
    match declared {
        "money" => Some("numeric"),
        "money[]" => Some("numeric[]"),
        _ if is_built_in && !is_local => None,
        _ if declared.ends_with("[]") => Some("text[]"),
        _ => Some("text"),
    }
}
