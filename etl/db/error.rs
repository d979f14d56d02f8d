//! A database's error in its own words, and whether trying again can help.

use crate::base::{StepError, text};

/// An error from SQLite or PostgreSQL. With `?` it becomes the right [`StepError`](crate::StepError).
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct DatabaseError {
    cause: String,
    transient: bool,
}

impl DatabaseError {
    pub(crate) fn permanent(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), transient: false }
    }

    pub(crate) fn transient(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), transient: true }
    }

    /// Whether the cause is a lock or a lost connection.
    pub(crate) fn is_transient(&self) -> bool {
        self.transient
    }

    /// The cause without PostgreSQL's detail, which can quote a row.
    pub(crate) fn headline(&self) -> &str {
        self.cause.split("; ").next().unwrap_or_default()
    }

    /// The same error, after what was being done.
    pub(crate) fn during(self, activity: impl std::fmt::Display) -> Self {
        Self { cause: format!("{activity}: {}", self.cause), ..self }
    }

    fn from_sqlite(extended_code: i32, cause: String) -> Self {
        let (busy, locked) = (5, 6);
        Self { cause, transient: [busy, locked].contains(&(extended_code & 0xff)) }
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
            return Self { cause: text::causes(&error), transient };
        };
        let Some(postgres) = refusal.try_downcast_ref::<sqlx::postgres::PgDatabaseError>() else {
            let code = refusal.code().and_then(|code| code.parse().ok());
            return Self::from_sqlite(code.unwrap_or(0), refusal.message().to_owned());
        };
        // A lost connection, a deadlock or serialisation failure, no free connection, a lock, a restart.
        let transient = ["08", "40", "53300", "55P03", "57P"].iter().any(|class| postgres.code().starts_with(class));
        let parts = [Some(postgres.message()), postgres.detail(), postgres.hint()];
        Self { cause: parts.into_iter().flatten().collect::<Vec<_>>().join("; "), transient }
    }
}

impl From<rusqlite::Error> for DatabaseError {
    fn from(error: rusqlite::Error) -> Self {
        Self::from_sqlite(error.sqlite_error().map_or(0, |error| error.extended_code), error.to_string())
    }
}
