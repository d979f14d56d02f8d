//! The schema that holds the ledger on PostgreSQL, and the move into it from the one of format 1.
//!
//! Format 1 used the schema `etld`. A role of that name has it first in its search path, so a user's
//! table `notes` or `runs` was the ledger's. Only the ledger's tables leave it; the user's stay.

use crate::data::Value;
use crate::db::{Database, DatabaseError, Result};

/// The ledger has a schema to itself, so it can share a database with the user's data.
pub const POSTGRES_SCHEMA: &str = "_etld_ledger";

/// The tables of format 1, each with columns that tell it from a user's table of the same name.
const OLD_TABLES: [(&str, &str); 11] = [
    ("migrations", "version"),
    ("notes", "name,value"),
    ("pipelines", "name,state"),
    ("daemons", "name,state"),
    ("leases", "name,epoch,expires_ms"),
    ("runs", "pipeline,claim,detail,definition"),
    ("steps", "run_id,position,record"),
    ("requests", "run_id,action"),
    ("outbox", "lane,queued_at,letter"),
    ("attachments", "run_id,lane,label"),
    ("inbox", "lane,key,content"),
];
/// These refer to `runs`, and mean nothing without it.
const TABLES_OF_A_RUN: [&str; 3] = ["steps", "requests", "attachments"];

/// Release 0.1.0 would take the emptied schema for a new ledger, and run every slot a second time. This view
/// has the name of an index that it then creates, so it fails instead. No table of a user's can have that name.
const STOP_OLD_RELEASE: &str = "CREATE VIEW etld.runs_with_output AS \
    SELECT 'The ledger has moved. This view keeps etld 0.1.0 from starting a second one.'::text AS note";

/// Makes the schema, unless an administrator has.
pub async fn create(database: &mut Database) -> Result<()> {
    let sql = "SELECT quote_ident(current_user), has_database_privilege(current_database(), 'CREATE'), \
               (SELECT has_schema_privilege(oid, 'USAGE') AND has_schema_privilege(oid, 'CREATE') \
                FROM pg_namespace WHERE nspname = $1)";
    let [role, may_create, may_use] = database.query_columns(sql, &[POSTGRES_SCHEMA.into()]).await?.remove(0);
    let (lack, statement) = match (may_use, may_create) {
        (Value::Boolean(true), _) => return Ok(()),
        (Value::Null, Value::Boolean(true)) => {
            return database.batch(&format!("CREATE SCHEMA {POSTGRES_SCHEMA}")).await;
        }
        (Value::Null, _) => ("create", format!("CREATE SCHEMA {POSTGRES_SCHEMA} AUTHORIZATION {role}")),
        _ => ("use", format!("GRANT USAGE, CREATE ON SCHEMA {POSTGRES_SCHEMA} TO {role}")),
    };
    Err(DatabaseError::permanent(format!("the role {role} may not {lack} the ledger's schema, {POSTGRES_SCHEMA}"))
        .with_remedy(format!("as an administrator of this database, run: {statement}")))
}

/// Moves a ledger of format 1, if there is one. `create_tables` is the SQL that made it.
pub async fn move_from_old_schema(database: &mut Database, create_tables: &str) -> Result<()> {
    let mut intact = Vec::new();
    for (table, columns) in OLD_TABLES {
        if has_columns(database, table, columns).await? {
            intact.push(table);
        }
    }
    if !intact.contains(&"leases") {
        return Ok(());
    }
    if !intact.contains(&"runs") {
        intact.retain(|table| !TABLES_OF_A_RUN.contains(table));
    }
    for (table, _) in OLD_TABLES {
        if intact.contains(&table) {
            database.batch(&format!("ALTER TABLE etld.{table} SET SCHEMA {POSTGRES_SCHEMA}")).await?;
        } else {
            tracing::warn!(
                "the ledger's table {table} starts empty, as other SQL has dropped or replaced etld.{table}"
            );
            database.batch(&statements_that_create(table, create_tables)).await?;
        }
    }
    database.batch(STOP_OLD_RELEASE).await
}

/// Asks the catalog by name, which works for a role that may not use the schema `etld`.
async fn has_columns(database: &mut Database, table: &str, columns: &str) -> Result<bool> {
    let sql = "SELECT array_agg(attname::text) @> string_to_array($2, ',') FROM pg_attribute \
               JOIN pg_class ON pg_class.oid = attrelid JOIN pg_namespace ON pg_namespace.oid = relnamespace \
               WHERE nspname = 'etld' AND relname = $1 AND relkind = 'r'";
    Ok(database.scalar(sql, &[table.into(), columns.into()]).await? == Value::Boolean(true))
}

/// The part of `create_tables` that makes one table and its indexes.
fn statements_that_create(table: &str, create_tables: &str) -> String {
    if table == "migrations" {
        return "CREATE TABLE migrations (version BIGINT PRIMARY KEY); INSERT INTO migrations VALUES (1)".to_owned();
    }
    let mention = format!(" {table} (");
    create_tables.split_inclusive(';').filter(|statement| statement.contains(&mention)).collect()
}
