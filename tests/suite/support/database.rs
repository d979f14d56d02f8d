//! Looks into the databases that etld writes, without going through etld.

use std::path::PathBuf;

use rusqlite::fallible_iterator::FallibleIterator;
use rusqlite::types::ValueRef;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};

/// Makes each function two tests, `NAME::sqlite` and `NAME::postgres`.
///
/// ```ignore
/// on_both_databases! {
///     fn rows_are_kept(backend) {
///         let sandbox = Sandbox::on(backend, CONFIG);
///     }
/// }
/// ```
#[macro_export]
macro_rules! on_both_databases {
    ($($(#[$attribute:meta])* fn $name:ident($backend:ident $(: $type:ty)?) $body:block)+) => {$(
        $(#[$attribute])*
        fn $name($backend: $crate::support::Backend) $body

        mod $name {
            #[test]
            fn sqlite() {
                super::$name($crate::support::Backend::Sqlite);
            }

            #[test]
            #[ignore = "needs PostgreSQL"]
            fn postgres() {
                super::$name($crate::support::Backend::Postgres);
            }
        }
    )+};
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Sqlite,
    Postgres,
}

pub enum Database {
    Sqlite(PathBuf),
    /// The name of a database that is dropped with this value.
    Postgres(String),
}

impl Database {
    pub fn fresh_postgres() -> Self {
        let name = format!("etld_test_{:016x}", fastrand::u64(..));
        postgres_rows(&server_url(), &format!("CREATE DATABASE {name}")).unwrap();
        Self::Postgres(name)
    }

    /// As `database` and `ledger` take it in a config.
    pub fn url(&self) -> String {
        match self {
            Self::Sqlite(path) => format!("sqlite:{}", path.display()),
            Self::Postgres(name) => {
                let mut url = url::Url::parse(&server_url()).unwrap();
                url.set_path(name);
                url.into()
            }
        }
    }

    /// Runs one or more statements. Each row comes back like `AAA|12.5|NULL`.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<String> {
        let rows = match self {
            Self::Sqlite(path) => sqlite_rows(path, sql),
            Self::Postgres(_) => postgres_rows(&self.url(), sql),
        };
        match rows {
            Ok(rows) => rows,
            Err(error) => panic!("{sql}: {error:#}"),
        }
    }

    /// In alphabetical order, etld's own included, and with their schema if it is not the default one.
    pub fn tables(&self) -> Vec<String> {
        self.query(match self {
            Self::Sqlite(_) => "SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY 1",
            Self::Postgres(_) => "SELECT relid::regclass::text FROM pg_stat_user_tables ORDER BY 1",
        })
    }

    /// Every row of every table.
    pub fn dump(&self) -> String {
        let quote = if matches!(self, Self::Sqlite(_)) { "\"" } else { "" };
        let rows_of = |table| self.query(&format!("SELECT * FROM {quote}{table}{quote}"));
        let rows: Vec<_> = self.tables().iter().flat_map(rows_of).collect();
        rows.join("\n")
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if let Self::Postgres(name) = self {
            let _ = postgres_rows(&server_url(), &format!("DROP DATABASE {name} WITH (FORCE)"));
        }
    }
}

fn server_url() -> String {
    std::env::var("ETLD_TEST_POSTGRES_URL")
        .expect("ETLD_TEST_POSTGRES_URL should name a server where the tests may create databases")
}

fn sqlite_rows(path: &std::path::Path, sql: &str) -> anyhow::Result<Vec<String>> {
    std::fs::create_dir_all(path.parent().unwrap())?;
    let connection = rusqlite::Connection::open(path)?;
    connection.busy_timeout(super::PATIENCE)?;
    let mut lines = Vec::new();
    let mut statements = rusqlite::Batch::new(&connection, sql);
    while let Some(mut statement) = statements.next()? {
        let width = statement.column_count();
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            lines.push(line(width, |column| match row.get_ref_unwrap(column) {
                ValueRef::Null => None,
                ValueRef::Integer(number) => Some(number.to_string()),
                ValueRef::Real(number) => Some(number.to_string()),
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
            }));
        }
    }
    Ok(lines)
}

pub fn postgres_rows(url: &str, sql: &str) -> anyhow::Result<Vec<String>> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build()?.block_on(async {
        let mut connection = PgConnection::connect(url).await?;
        // An unprepared query returns every type as text.
        let query = sqlx::raw_sql(AssertSqlSafe(sql));
        let rows = query.fetch_all(&mut connection).await?;
        connection.close().await?;
        let rows = rows.iter();
        Ok(rows.map(|row| line(row.len(), |column| row.get_unchecked(column))).collect())
    })
}

pub fn line(width: usize, cell: impl Fn(usize) -> Option<String>) -> String {
    let cells = (0..width).map(|column| cell(column).unwrap_or_else(|| "NULL".into()));
    cells.collect::<Vec<_>>().join("|")
}

on_both_databases! {
    fn both_databases_give_the_tests_the_same_text(backend) {
        let sandbox = super::Sandbox::on(backend, "");
        sandbox.query("CREATE TABLE t (a TEXT, b FLOAT, c INT); INSERT INTO t VALUES ('x', 2.0, NULL)");
        assert_eq!(sandbox.database.dump(), "x|2|NULL");
    }
}
