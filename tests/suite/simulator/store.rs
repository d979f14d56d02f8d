//! A connection to either database that stays open, and the comparison of what it reads with the model's rows.

use rusqlite::types::ValueRef;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row as _};
use tokio::runtime::Runtime;

use super::model::Row;
use crate::support::PATIENCE;
use crate::support::database::Database;

pub enum Store {
    Sqlite(rusqlite::Connection),
    Postgres(PgConnection, Runtime),
}

impl Store {
    pub fn open(database: &Database) -> Self {
        if let Database::Sqlite(path) = database {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            let connection = rusqlite::Connection::open(path).unwrap();
            connection.busy_timeout(PATIENCE).unwrap();
            connection.pragma_update(None, "synchronous", "off").unwrap();
            return Self::Sqlite(connection);
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        // sqlx sets the session's time zone to UTC.
        Self::Postgres(runtime.block_on(PgConnection::connect(&database.url())).unwrap(), runtime)
    }

    /// Runs statements as one transaction.
    pub fn execute(&mut self, sql: &str) {
        let sql = format!("BEGIN; {sql}; COMMIT");
        match self {
            Self::Sqlite(connection) => connection.execute_batch(&sql).unwrap(),
            Self::Postgres(connection, runtime) => {
                runtime.block_on(sqlx::raw_sql(AssertSqlSafe(sql)).execute(connection)).unwrap();
            }
        }
    }

    /// A table that does not exist has no rows. Numbers and text stay apart, so a wrong type shows.
    pub fn rows(&mut self, table: &str) -> Vec<Row> {
        let mut rows = match self {
            Self::Sqlite(connection) => sqlite_rows(connection, table),
            Self::Postgres(connection, runtime) => runtime.block_on(postgres_rows(connection, table)),
        };
        rows.iter_mut().for_each(|row| row.retain(|_, value| !value.is_null()));
        rows
    }
}

fn sqlite_rows(connection: &rusqlite::Connection, table: &str) -> Vec<Row> {
    // This reads the schema afresh, so that `*` stands for today's columns.
    let exists = connection.prepare("SELECT 1 FROM sqlite_schema WHERE name = ?").unwrap().exists([table]).unwrap();
    if !exists {
        return Vec::new();
    }
    let mut statement = connection.prepare(&format!("SELECT * FROM {table}")).unwrap();
    let columns: Vec<String> = statement.column_names().map(Into::into).collect();
    let rows = statement.query_map([], |row| {
        let cell = |index| match row.get_ref_unwrap(index) {
            ValueRef::Null => Value::Null,
            ValueRef::Integer(number) => json!(number),
            ValueRef::Real(number) => json!(number),
            ValueRef::Text(text) => json!(String::from_utf8_lossy(text)),
            ValueRef::Blob(bytes) => json!(bytes),
        };
        Ok(columns.iter().cloned().zip((0..columns.len()).map(cell)).collect())
    });
    rows.unwrap().map(Result::unwrap).collect()
}

async fn postgres_rows(connection: &mut PgConnection, table: &str) -> Vec<Row> {
    const UNDEFINED_TABLE: &str = "42P01";
    let query = sqlx::raw_sql(AssertSqlSafe(format!("SELECT to_json(t)::text FROM {table} t")));
    match query.fetch_all(connection).await {
        Ok(rows) => rows.iter().map(|row| serde_json::from_str(row.get(0)).unwrap()).collect(),
        Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some(UNDEFINED_TABLE) => Vec::new(),
        Err(error) => panic!("reading {table}: {error}"),
    }
}

/// A line for each row that only one side has, or has more often.
pub fn differences(table: &[Row], model: &[Row]) -> Vec<String> {
    // Once `due` has widened, the dates that it held must be timestamps too.
    let has_widened =
        table.iter().any(|row| row.get("due").and_then(Value::as_str).is_some_and(|due| due.contains(':')));
    let mut surplus: Vec<_> = table.iter().map(|row| spell(row, false)).collect();
    let mut lines = Vec::new();
    for row in model.iter().map(|row| spell(row, has_widened)) {
        match surplus.iter().position(|other| *other == row) {
            Some(index) => drop(surplus.remove(index)),
            None => lines.push(format!("only in the model: {row}")),
        }
    }
    lines.extend(surplus.iter().map(|row| format!("only in the table: {row}")));
    lines
}

/// One spelling for what the two databases and the source spell differently: `4` and `4.0`, and times.
fn spell(row: &Row, dates_as_timestamps: bool) -> String {
    let cell = |(column, value): (&String, &Value)| match (column.as_str(), value) {
        ("due", Value::String(date)) if dates_as_timestamps && !date.contains(':') => format!("due={date} 00:00:00"),
        ("due" | "updated_at", Value::String(time)) => {
            format!("{column}={}", time.replace('T', " ").replace("+00:00", "Z"))
        }
        ("price", Value::Number(number)) => format!("price={}", number.as_f64().unwrap()),
        _ => format!("{column}={value}"),
    };
    row.iter().map(cell).collect::<Vec<_>>().join(", ")
}
