//! A database for etld to read from, on any of the engines that it can read.

use sqlx::{AssertSqlSafe, Connection, MySqlConnection, Row};
use tempfile::TempDir;

use super::database::{Database, line};

/// Makes each function a test for every source and target, such as `NAME::mariadb_to_sqlite`.
#[macro_export]
macro_rules! from_each_source {
    ($(fn $name:ident($engine:ident, $backend:ident) $body:block)+) => {$(
        fn $name($engine: $crate::support::source::Engine, $backend: $crate::support::Backend) $body

        mod $name {
            from_each_source!(@test $name, sqlite_to_sqlite, Sqlite, Sqlite,);
            from_each_source!(@test $name, sqlite_to_postgres, Sqlite, Postgres, #[ignore = "needs PostgreSQL"]);
            from_each_source!(@test $name, postgres_to_sqlite, Postgres, Sqlite, #[ignore = "needs PostgreSQL"]);
            from_each_source!(@test $name, postgres_to_postgres, Postgres, Postgres, #[ignore = "needs PostgreSQL"]);
            from_each_source!(@test $name, mariadb_to_sqlite, Mariadb, Sqlite, #[ignore = "needs MariaDB"]);
            from_each_source!(@test $name, mariadb_to_postgres, Mariadb, Postgres, #[ignore = "needs MariaDB and PostgreSQL"]);
            from_each_source!(@test $name, mysql_to_sqlite, Mysql, Sqlite, #[ignore = "needs MySQL"]);
            from_each_source!(@test $name, mysql_to_postgres, Mysql, Postgres, #[ignore = "needs MySQL and PostgreSQL"]);
        }
    )+};
    (@test $name:ident, $test:ident, $engine:ident, $backend:ident, $(#[$attribute:meta])*) => {
        #[test]
        $(#[$attribute])*
        fn $test() {
            super::$name($crate::support::source::Engine::$engine, $crate::support::Backend::$backend);
        }
    };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Sqlite,
    Postgres,
    Mariadb,
    Mysql,
}

/// It is dropped with this value.
pub enum Source {
    Own { database: Database, _folder: TempDir },
    Mysql { server: url::Url, name: String },
}

impl Source {
    /// A new database, in which `sql` has been run.
    #[track_caller]
    pub fn new(engine: Engine, sql: &str) -> Self {
        let own = |database: fn(&TempDir) -> Database| {
            let folder = TempDir::with_prefix("etld-test-source-").unwrap();
            Self::Own { database: database(&folder), _folder: folder }
        };
        let on_server = |variable: &str| {
            let server = std::env::var(variable)
                .unwrap_or_else(|_| panic!("{variable} should name a server where the tests may create databases"));
            let name = format!("etld_test_{:016x}", fastrand::u64(..));
            mysql_rows(&server, &format!("CREATE DATABASE {name} CHARACTER SET utf8mb4")).unwrap();
            Self::Mysql { server: server.parse().unwrap(), name }
        };
        let source = match engine {
            Engine::Sqlite => own(|folder| Database::Sqlite(folder.path().join("source.db"))),
            Engine::Postgres => own(|_| Database::fresh_postgres()),
            Engine::Mariadb => on_server("ETLD_TEST_MARIADB_URL"),
            Engine::Mysql => on_server("ETLD_TEST_MYSQL_URL"),
        };
        source.query(sql);
        source
    }

    pub fn url(&self) -> String {
        match self {
            Self::Own { database, .. } => database.url(),
            Self::Mysql { server, name } => server.join(name).unwrap().into(),
        }
    }

    /// As for [`Database::query`].
    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<String> {
        match self {
            Self::Own { database, .. } => database.query(sql),
            Self::Mysql { .. } => mysql_rows(&self.url(), sql).unwrap_or_else(|error| panic!("{sql}: {error:#}")),
        }
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if let Self::Mysql { server, name } = self {
            let _ = mysql_rows(server.as_str(), &format!("DROP DATABASE {name}"));
        }
    }
}

fn mysql_rows(url: &str, sql: &str) -> anyhow::Result<Vec<String>> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut connection = MySqlConnection::connect(url).await?;
        // An unprepared query returns every type as text.
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection).await?;
        connection.close().await?;
        Ok(rows.iter().map(|row| line(row.len(), |column| row.get_unchecked(column))).collect())
    })
}
