//! Reads what PostgreSQL knows of tables and queries.

use sqlx::{AssertSqlSafe, Column as _, Executor, SqlSafeStr, Statement as _};

use super::types;
use crate::data::{TableName, Value};
use crate::db::table::{self, Column, ListedTable, Table};
use crate::db::{Backend, Database, DatabaseError, Result, Schema, join};

/// The comment on a state table that lies outside the search path, by which it is found.
pub const ELSEWHERE_MARK: &str = "etld keeps this here, as its role may not create tables in the default schema";

/// Gives whether the name is the same without its schema, whether rows can be seen, and whether COPY may be used.
const FACTS: &str = "
    SELECT CASE WHEN $2::text IS NULL THEN true
            WHEN to_regclass($1) IS NULL THEN to_regnamespace($2) = to_regnamespace(quote_ident(current_schema()))
                AND to_regclass($3) IS NULL
            ELSE to_regclass($1) = to_regclass($3) END,
        has_any_column_privilege(oid, 'SELECT') AND NOT row_security_active(oid),
        relkind IN ('r', 'p') AND NOT relhasrules AND NOT row_security_active(oid)
    FROM (SELECT) nothing LEFT JOIN pg_class ON oid = to_regclass($1)";
/// Gives the `id` and `size` of the type under a `pg_attribute`'s domain, which may stand on another.
pub const BASE_TYPE: &str = "
    WITH RECURSIVE under (id, size, depth) AS (
        SELECT atttypid, atttypmod, 0 UNION ALL
        SELECT domain.typbasetype, domain.typtypmod, depth + 1 FROM under JOIN pg_type domain ON domain.oid = id
        WHERE domain.typtype = 'd')
    SELECT id, size FROM under ORDER BY depth DESC LIMIT 1";

const COLUMNS: &str = "
    SELECT attname::text,
        -- How many decimal places money has depends on the server's locale.
        CASE WHEN base.id = 'money'::regtype THEN 'money(' || scale(0::money::numeric) || ')'
            ELSE format_type(base.id, base.size) END,
        attnotnull,
        -- A cast to varchar(n) would cut text short where an assignment refuses it.
        CASE typcategory WHEN 'S' THEN 'text' WHEN 'N' THEN format_type(atttypid, atttypmod)
            WHEN 'D' THEN format_type(atttypid, atttypmod) ELSE format_type(atttypid, -1) END,
        col_description(attrelid, attnum),
        (EXISTS (SELECT FROM pg_collation WHERE oid = attcollation AND NOT collisdeterministic)
            OR NOT (typname IN ('text', 'varchar', 'int2', 'int4', 'int8', 'float8', 'bool', 'date')
                OR (typname IN ('timestamp', 'timestamptz') AND atttypmod IN (-1, 6)))),
        attgenerated <> '', attidentity = 'a',
        CASE WHEN atthasdef OR attidentity <> '' THEN pg_get_serial_sequence(attrelid::regclass::text, attname) END,
        (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum)
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid, LATERAL (@BASE_TYPE@) base
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";
/// Gives a unique index and one of its columns.
const KEYS: &str = "
    SELECT indexrelid::text, attname::text FROM pg_index
    JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1])
    WHERE indrelid = to_regclass($1) AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL";
const CASCADES: &str = "
    WITH own AS (SELECT to_regclass($1) AS id UNION SELECT relid FROM pg_partition_tree(to_regclass($1)))
    SELECT DISTINCT conrelid::regclass::text FROM pg_constraint
    WHERE confdeltype IN ('c', 'n', 'd') AND confrelid IN (SELECT id FROM own) AND conrelid NOT IN (SELECT id FROM own)";

pub async fn has_table(database: &mut Database, name: &TableName) -> Result<bool> {
    Ok(database.scalar("SELECT to_regclass($1) IS NOT NULL", &[name.sql().into()]).await?.is_true())
}

/// One on the search path may be another role's, and of no use to this one.
pub async fn find_state_table(database: &mut Database, name: &str) -> Result<Option<String>> {
    let sql = "SELECT oid::regclass::text FROM pg_class WHERE relname = $1::name AND has_table_privilege(oid, 'SELECT')
        AND (pg_table_is_visible(oid) OR (pg_get_userbyid(relowner) = current_user AND obj_description(oid, 'pg_class') = $2))
        ORDER BY pg_table_is_visible(oid)";
    Ok(database.scalar(sql, &[name.into(), ELSEWHERE_MARK.into()]).await?.as_text().map(str::to_owned))
}

pub async fn describe_table(database: &mut Database, name: &TableName) -> Result<Table> {
    let bare = TableName { schema: None, table: name.table.clone() };
    let parameters = [name.sql().into(), name.schema.as_deref().map(crate::data::quote_name).into(), bare.sql().into()];
    let [is_on_path, is_readable, is_plain] = database.query_columns(FACTS, &parameters).await?.remove(0);
    let name = if is_on_path.is_true() { bare } else { name.clone() };
    let columns: Vec<Column> = database
        .query_columns(&COLUMNS.replace("@BASE_TYPE@", BASE_TYPE), &parameters[..1])
        .await?
        .into_iter()
        .map(column)
        .collect();
    let first_row = format!("SELECT 1 FROM {} LIMIT 1", name.sql());
    Ok(Table {
        id: name.to_string(),
        is_empty: columns.is_empty() || (is_readable.is_true() && database.query(&first_row, &[]).await?.is_empty()),
        keys: table::keys_of(database.query_columns(KEYS, &parameters[..1]).await?),
        is_plain: is_plain.is_true(),
        name,
        columns,
        schema_entry: Default::default(),
    })
}

fn column(row: [Value; 10]) -> Column {
    let [name, declared, required, cast, comment, has_inexact_equality, is_generated, is_fixed, sequence, default] =
        row;
    let declared = declared.to_string();
    let (kind, limit) = types::parse(&declared);
    let is_untyped = comment.as_text() == Some(types::UNTYPED_MARK) && declared == "text";
    Column {
        name: name.to_string(),
        kind: (!is_untyped).then_some(kind),
        is_made_by_etld: is_untyped || comment.as_text() == Some(&types::mark(&declared)),
        required: required.is_true(),
        is_generated: is_generated.is_true(),
        limit,
        has_inexact_equality: has_inexact_equality.is_true(),
        // As text, money is read by the server's locale, in which 12,50 may be 1250.
        cast: if declared.starts_with("money(") { format!("numeric::{cast}") } else { cast.to_string() },
        sequence: sequence.as_text().map(str::to_owned),
        default_sql: default.as_text().map(str::to_owned),
        is_fixed: is_fixed.is_true(),
        declared,
        ..Column::default()
    }
}

/// The names of its columns, in order. `table` is SQL.
pub async fn primary_key(database: &mut Database, table: &str) -> Result<Vec<String>> {
    let sql =
        "SELECT attname::text FROM pg_constraint, unnest(conkey) WITH ORDINALITY part (number, place), pg_attribute
        WHERE conrelid = to_regclass($1) AND contype = 'p' AND attrelid = conrelid AND attnum = number ORDER BY place";
    Ok(database.query(sql, &[table.into()]).await?.iter().flatten().map(Value::to_string).collect())
}

/// The other tables whose rows a DELETE from this one would delete or change, as SQL.
pub async fn cascades_from(database: &mut Database, table: &Table) -> Result<Vec<Value>> {
    Ok(database.query(CASCADES, &[table.name.sql().into()]).await?.into_iter().flatten().collect())
}

pub async fn list_tables(database: &mut Database) -> Result<Vec<ListedTable>> {
    let sql = r"
        SELECT CASE WHEN NOT pg_table_is_visible(own.oid) THEN nspname::text END, relname::text,
            coalesce((SELECT sum(pg_total_relation_size(relid)) FROM pg_partition_tree(own.oid)),
                pg_total_relation_size(own.oid))::bigint
        FROM pg_class own JOIN pg_namespace space ON space.oid = relnamespace
        WHERE relkind IN ('r', 'p', 'm') AND relispopulated AND NOT relispartition
            AND nspname !~ '^(pg_|_etld_|information_schema$)' AND relname !~ '^_etld_'
            AND has_schema_privilege(space.oid, 'USAGE') AND has_any_column_privilege(own.oid, 'SELECT')
        ORDER BY 1 NULLS FIRST, 2";
    let listed = |[schema, table, bytes]: [Value; 3]| {
        let name = TableName { schema: schema.as_text().map(str::to_owned), table: table.to_string() };
        ListedTable { id: name.to_string(), name, bytes: bytes.as_integer().unwrap_or(0) as u64 }
    };
    Ok(database.query_columns(sql, &[]).await?.into_iter().map(listed).collect())
}

/// sqlx does not pass on a column's precision, so that is looked up in the table which the column comes from.
pub async fn describe_query(database: &mut Database, sql: &str) -> Result<Schema> {
    // The one style that a server with any other reads back unchanged.
    database.batch("SET LOCAL IntervalStyle = postgres").await?;
    let Backend::Postgres(connection) = &mut database.backend else { unreachable!("the caller chose by backend") };
    let statement = connection.prepare(AssertSqlSafe(sql).into_sql_str()).await;
    let columns = statement.map_err(|error| DatabaseError::within(sql, error))?.columns().to_vec();
    if columns.is_empty() {
        return Ok(Vec::new());
    }
    let origins = join(columns.iter().enumerate(), ", ", |(place, column)| {
        let kind = column.type_info().oid().map_or(0, |oid| oid.0);
        let table = column.relation_id().map_or(0, |oid| oid.0);
        format!("({place}, {kind}::oid, {table}::oid, {})", column.relation_attribute_no().unwrap_or(0))
    });
    let look_up = format!(
        "SELECT format_type(kind, coalesce(nullif(atttypmod, -1), nullif(domain.typtypmod, -1))), kind < 10000
        FROM (VALUES {origins}) origin (place, kind, relation, number)
        LEFT JOIN pg_attribute ON attrelid = relation AND attnum = number
        LEFT JOIN pg_type domain ON domain.oid = atttypid ORDER BY place"
    );
    let kinds = database
        .query_columns(&look_up, &[])
        .await?
        .into_iter()
        .map(|[declared, is_built_in]| Some(types::of_source_column(&declared.to_string(), is_built_in.is_true())));
    Ok(columns.iter().map(|column| column.name().to_owned()).zip(kinds).collect())
}
