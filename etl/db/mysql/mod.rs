//! Reads MySQL and MariaDB. etld never writes to them.

pub(super) mod source;
mod values;

use std::sync::LazyLock;
use std::time::Duration;

use futures_util::TryStreamExt;
use regex_lite::{Captures, Regex};
use sqlx::mysql::{MySql, MySqlArguments, MySqlConnection};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Column as _, ConnectOptions, Executor, Row as _, SqlSafeStr, Statement as _};

use self::values::ValueForm;
use super::{DatabaseError, Result, Schema};
use crate::base::{StepError, location};
use crate::data::Value;
use crate::data::sink::RowSink;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

pub async fn connect(url: &str, lock_timeout: Duration) -> Result<MySqlConnection> {
    // Whatever the URL says, text is read as UTF-8 and a TIMESTAMP in UTC. A query keeps the server's own SQL mode.
    let options = location::mysql_options(url)?.charset("utf8mb4").timezone("+00:00".to_owned());
    let options = options.pipes_as_concat(false).no_engine_substitution(false).disable_statement_logging();
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, options.connect()).await;
    let mut connection = connected.map_err(|_| DatabaseError::transient("no answer in time"))??;
    // A server's own `sql_select_limit` would cut every table short without a word. And by default it hangs up
    // on a reader that pauses for a minute, as one does whose target is busy.
    let settings = format!(
        "SET sql_select_limit = {}, net_write_timeout = 86400, wait_timeout = 86400, lock_wait_timeout = {};
        SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
        u64::MAX,
        lock_timeout.as_secs()
    );
    connection.execute(sqlx::raw_sql(AssertSqlSafe(settings))).await?;
    Ok(connection)
}

pub fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Respells what only MySQL has, so that the query can be split like any other: a `#` comment, and a quote that
/// a backslash escapes.
pub fn to_standard_sql(sql: &str) -> String {
    static PIECES: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s)'(\\.|[^'\\])*'|"(\\.|[^"\\])*"|`[^`]*`|/\*.*?\*/|(#|-- )[^\n]*"#).expect("a valid pattern")
    });
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?s)\\.").expect("a valid pattern"));
    let respell = |piece: &Captures<'_>| match &piece[0][..1] {
        "#" => String::new(),
        quote @ ("'" | "\"") => {
            let double =
                |escape: &Captures<'_>| if escape[0].ends_with(quote) { quote.repeat(2) } else { escape[0].to_owned() };
            ESCAPE.replace_all(&piece[0], double).into_owned()
        }
        _ => piece[0].to_owned(),
    };
    PIECES.replace_all(sql, respell).into_owned()
}

pub async fn describe_query(connection: &mut MySqlConnection, sql: &str) -> Result<Schema> {
    let statement = connection.prepare(AssertSqlSafe(sql).into_sql_str()).await?;
    let columns = statement.columns().iter();
    Ok(columns.map(|column| (column.name().to_owned(), ValueForm::of(column.type_info()).declared_type())).collect())
}

/// It asks for rows in binary, in which a FLOAT keeps all its digits.
pub async fn scan(
    connection: &mut MySqlConnection,
    sql: &str,
    parameters: &[Value],
    sink: &mut dyn RowSink,
) -> std::result::Result<(), StepError> {
    let mut rows = connection.fetch(bind(sql, parameters));
    let (mut forms, mut room) = (Vec::new(), String::new());
    while let Some(row) = rows.try_next().await.map_err(DatabaseError::from)? {
        if forms.is_empty() {
            forms = row.columns().iter().map(|column| ValueForm::of(column.type_info())).collect();
        }
        for (column, form) in forms.iter().enumerate() {
            sink.cell(column, form.read(&row, column, &mut room)?)?;
        }
        sink.end_row()?;
    }
    Ok(())
}

fn bind<'q>(sql: &str, parameters: &[Value]) -> Query<'q, MySql, MySqlArguments> {
    parameters.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, value| match value {
        Value::Null => query.bind(None::<i64>),
        Value::Boolean(flag) => query.bind(flag),
        Value::Integer(number) => query.bind(number),
        Value::Real(number) => query.bind(number),
        Value::Decimal(text) | Value::Text(text) => query.bind(text),
        Value::Date(date) => query.bind(date),
        Value::Instant(instant) => query.bind(instant.naive_utc()),
        Value::Bytes(bytes) => query.bind(bytes),
    })
}
