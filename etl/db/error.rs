//! A database's error in its own words, and whether trying again can help.

use rusqlite::ffi::{SQLITE_BUSY, SQLITE_LOCKED};
use sqlx::mysql::MySqlDatabaseError;
use sqlx::postgres::{PgDatabaseError, PgErrorPosition};

use crate::base::{StepError, text};

/// Too many connections, a shutdown, a lock, a deadlock, a query or connection that was killed, and a table that
/// was altered after the snapshot began.
const PASSING_MYSQL_ERRORS: [u16; 8] = [1040, 1203, 1053, 1205, 1213, 1317, 1927, 1412];

/// An error from SQLite or PostgreSQL. With `?` it becomes the right [`StepError`](crate::StepError).
#[derive(Clone, Debug, thiserror::Error)]
pub struct DatabaseError {
    headline: String,
    /// What follows the headline, such as PostgreSQL's DETAIL and HINT.
    details: Vec<String>,
    /// What the user can do about it, where etld knows.
    remedy: Option<String>,
    sqlstate: Option<Box<str>>,
    transient: bool,
    /// How many lines below the start of its statement the cause lies.
    lines_down: u32,
}

impl DatabaseError {
    pub(crate) fn permanent(cause: impl Into<String>) -> Self {
        Self {
            headline: cause.into(),
            details: Vec::new(),
            remedy: None,
            sqlstate: None,
            transient: false,
            lines_down: 0,
        }
    }

    pub(crate) fn transient(cause: impl Into<String>) -> Self {
        Self { transient: true, ..Self::permanent(cause) }
    }

    /// An error that `sql` met. PostgreSQL says at which character.
    pub(super) fn within(sql: &str, error: sqlx::Error) -> Self {
        let refusal = error.as_database_error().and_then(|refusal| refusal.try_downcast_ref::<PgDatabaseError>());
        let characters = match refusal.and_then(PgDatabaseError::position) {
            Some(PgErrorPosition::Original(position)) => position.saturating_sub(1),
            _ => 0,
        };
        Self::from(error).after(&sql.chars().take(characters).collect::<String>())
    }

    /// The same error, placed after `passed`, which is the start of its statement.
    pub(super) fn after(self, passed: &str) -> Self {
        Self { lines_down: passed.matches('\n').count() as u32, ..self }
    }

    pub(crate) fn lines_down(&self) -> usize {
        self.lines_down as usize
    }

    /// Adds text that is shown after the headline, and is no part of it.
    pub(crate) fn with_detail(mut self, detail: impl Into<String>) -> Self {
        self.details.push(detail.into());
        self
    }

    /// Adds what the user can do about it, which is shown last.
    pub(crate) fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    /// Takes the remedy out, for a caller that shows it apart.
    pub(crate) fn take_remedy(&mut self) -> Option<String> {
        self.remedy.take()
    }

    /// PostgreSQL's code for the error, if it came from the server.
    pub(crate) fn sqlstate(&self) -> Option<&str> {
        self.sqlstate.as_deref()
    }

    /// Whether the cause is a lock or a lost connection.
    pub(crate) fn is_transient(&self) -> bool {
        self.transient
    }

    /// The cause without its details, which can quote a row.
    pub(crate) fn headline(&self) -> &str {
        &self.headline
    }

    /// The same error, with what was being done in front of it.
    pub(crate) fn during(self, activity: impl std::fmt::Display) -> Self {
        Self { headline: format!("{activity}: {}", self.headline), ..self }
    }

    pub(super) fn from_postgres(sqlstate: &str, message: &str, details: [Option<&str>; 2]) -> Self {
        // A lost connection, a deadlock or serialisation failure, no free connection, a lock, a restart.
        let transient = ["08", "40", "53300", "55P03", "57P"].iter().any(|class| sqlstate.starts_with(class));
        let details = details.into_iter().flatten().map(String::from).collect();
        Self { details, sqlstate: Some(sqlstate.into()), transient, ..Self::permanent(message) }
    }

    fn from_sqlite(extended_code: i32, cause: String) -> Self {
        match extended_code & 0xff {
            SQLITE_BUSY | SQLITE_LOCKED => Self::transient(cause),
            _ => Self::permanent(cause),
        }
    }
}

impl std::fmt::Display for DatabaseError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.headline)?;
        self.details.iter().chain(&self.remedy).try_for_each(|detail| write!(formatter, "; {detail}"))
    }
}

impl From<DatabaseError> for StepError {
    fn from(error: DatabaseError) -> Self {
        if error.is_transient() { Self::Retryable(error.to_string()) } else { Self::Abort(error.to_string()) }
    }
}

impl From<sqlx::Error> for DatabaseError {
    fn from(error: sqlx::Error) -> Self {
        let sqlx::Error::Database(refusal) = &error else {
            let transient = matches!(error, sqlx::Error::Io(_) | sqlx::Error::Protocol(_) | sqlx::Error::WorkerCrashed);
            return Self { transient, ..Self::permanent(text::causes(&error)) };
        };
        if let Some(mysql) = refusal.try_downcast_ref::<MySqlDatabaseError>() {
            return Self {
                transient: PASSING_MYSQL_ERRORS.contains(&mysql.number()),
                ..Self::permanent(mysql.message())
            };
        }
        let Some(postgres) = refusal.try_downcast_ref::<PgDatabaseError>() else {
            let code = refusal.code().and_then(|code| code.parse().ok());
            return Self::from_sqlite(code.unwrap_or(0), refusal.message().to_owned());
        };
        Self::from_postgres(postgres.code(), postgres.message(), [postgres.detail(), postgres.hint()])
    }
}

/// A failure of the connection to the server.
impl From<std::io::Error> for DatabaseError {
    fn from(error: std::io::Error) -> Self {
        sqlx::Error::Io(error).into()
    }
}

impl From<rusqlite::Error> for DatabaseError {
    fn from(error: rusqlite::Error) -> Self {
        match error {
            rusqlite::Error::SqlInputError { msg, sql, offset, .. } => {
                Self::permanent(msg).after(sql.get(..offset as usize).unwrap_or_default())
            }
            _ => Self::from_sqlite(error.sqlite_error().map_or(0, |error| error.extended_code), error.to_string()),
        }
    }
}
