//! Lists and describes the tables of a MySQL or MariaDB database that is being mirrored.

use sqlx::{Executor, MySqlConnection, Row};

use super::{bind, quote_name};
use crate::data::Value;
use crate::db::source_table::{ColumnTypes, SourceColumn, SourceName, SourceTable};
use crate::db::{DatabaseError, Result};

/// MySQL and MariaDB each have a name of their own for the limit on a query's time, and refuse the other's.
const NO_TIME_LIMIT: [&str; 2] = ["SET max_execution_time = 0", "SET max_statement_time = 0"];

const TABLES: &str = r"
    SELECT table_schema, table_name, IF(table_type = 'VIEW', 'view', COALESCE(engines.transactions, ''))
    FROM information_schema.tables AS own LEFT JOIN information_schema.engines AS engines ON engines.engine = own.engine
    WHERE table_schema = DATABASE() AND table_type NOT IN ('SEQUENCE', 'TEMPORARY') AND LEFT(table_name, 6) <> '_etld_'
    ORDER BY table_name";

/// Each gives the table's name too, as the catalog may ignore letter case where the server does not.
const COLUMNS: &str = "SELECT table_name, column_name, column_type FROM information_schema.columns
    WHERE table_schema = DATABASE() AND table_name = ? ORDER BY ordinal_position";
const KEY: &str = "SELECT table_name, column_name FROM information_schema.statistics
    WHERE table_schema = DATABASE() AND table_name = ? AND index_name = 'PRIMARY' ORDER BY seq_in_index";

pub async fn freeze(connection: &mut MySqlConnection) -> Result<Vec<SourceName>> {
    for setting in NO_TIME_LIMIT {
        let _ = connection.execute(setting).await;
    }
    if connection.fetch_optional("SELECT 1 FROM DUAL WHERE DATABASE() IS NOT NULL").await?.is_none() {
        return Err(DatabaseError::permanent("the URL names no database").with_remedy("end it in /DATABASE"));
    }
    connection.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY").await?;
    let listed = |[schema, table, has_transactions]: [String; 3]| SourceName {
        schema,
        table,
        is_in_default_schema: true,
        is_view: has_transactions == "view",
        lacks_snapshots: has_transactions == "NO",
    };
    Ok(texts(connection, TABLES, &[]).await?.into_iter().map(listed).collect())
}

async fn texts<const N: usize>(
    connection: &mut MySqlConnection,
    sql: &str,
    parameters: &[Value],
) -> Result<Vec<[String; N]>> {
    let rows = connection.fetch_all(bind(sql, parameters)).await?;
    Ok(rows.iter().map(|row| std::array::from_fn(|at| row.try_get_unchecked(at).unwrap_or_default())).collect())
}

pub async fn describe_table(connection: &mut MySqlConnection, name: &SourceName) -> Result<SourceTable> {
    let parameters = [Value::from(&name.table)];
    let mut columns = Vec::new();
    for [table, column, declared] in texts(connection, COLUMNS, &parameters).await? {
        if table == name.table {
            let types = ColumnTypes::new(&declared, &postgres_name(&declared));
            columns.push(SourceColumn { select_sql: quote_name(&column), name: column, types, is_stand_in: false });
        }
    }
    let mut key = Vec::new();
    for [table, column] in texts(connection, KEY, &parameters).await? {
        // The key of a system-versioned table ends in a hidden column, which current rows all share.
        if table == name.table && columns.iter().any(|known| known.name == column) {
            key.push(column);
        }
    }
    Ok(SourceTable { name: name.clone(), columns, key, from_sql: quote_name(&name.table) })
}

/// The PostgreSQL type that holds every value of one that is `declared` as, say, `int(10) unsigned`.
fn postgres_name(declared: &str) -> String {
    let base = declared.split(['(', ' ']).next().unwrap_or_default();
    let size = declared.split(['(', ')']).nth(1).unwrap_or_default();
    let name = match (base, declared.contains(" unsigned")) {
        // A TINYINT(1) is called a boolean, and holds any number up to 127.
        ("tinyint" | "year", _) | ("smallint", false) => "smallint",
        ("smallint" | "mediumint", _) | ("int", false) => "integer",
        ("int", true) | ("bigint", false) => "bigint",
        ("bit", _) if size == "1" => "boolean",
        ("bit", _) if size != "64" => "bigint",
        ("bigint" | "bit", _) => "numeric(20,0)",
        ("decimal", _) => return format!("numeric({size})"),
        ("float", _) => "real",
        ("double", _) => "double precision",
        ("date", _) => "date",
        ("datetime", _) => "timestamp without time zone",
        ("timestamp", _) => "timestamp with time zone",
        ("time", _) => "interval",
        // MySQL strips the spaces that PostgreSQL's `character` would add.
        ("char" | "varchar", _) if size != "0" => return format!("character varying({size})"),
        // Unlike jsonb, it takes every document, and leaves it as it is.
        ("json", _) => "json",
        ("uuid", _) => "uuid",
        ("char" | "varchar" | "enum" | "set" | "inet4" | "inet6", _) => "text",
        _ if base.ends_with("text") => "text",
        // Binary strings, geometry and vectors.
        _ => "bytea",
    };
    name.to_owned()
}
