//! How a load says that it failed. Whatever the cause, nothing of it was written.

use std::io::ErrorKind;

use crate::base::StepError;

pub type Result<T> = std::result::Result<T, StepError>;

/// Fails the load for good: the input or the settings must change first.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::base::StepError::Abort(format!($($message)*)))
    };
}
pub(crate) use refuse;

pub fn unreadable(name: impl std::fmt::Display, error: std::io::Error) -> StepError {
    let message = format!("cannot read {name}: {error}");
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied | ErrorKind::InvalidData => {
            StepError::Abort(message)
        }
        _ => StepError::Retryable(message),
    }
}

/// The start of some input, in quotes, for a message.
pub fn quote(text: &str) -> String {
    format!("{:?}", crate::base::redact::excerpt(text, 80))
}
