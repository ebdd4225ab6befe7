//! Shows and changes the limits of one key, for the admin API and the console.

pub mod account;
mod block;
mod change;
pub mod change_request;
mod checks;
mod grant;
#[cfg(test)]
mod history_tests;
pub mod limit_status;
pub mod refusals;
pub mod search;
pub mod standing;
#[cfg(test)]
mod standing_tests;
pub mod words;

use stipend::{Error, ErrorKind};

use super::gate::Gate;
use super::support::Support;

#[derive(Clone, Copy)]
pub struct Accounts<'a> {
    pub gate: &'a Gate,
    pub support: &'a Support,
}

/// Why an account could not be read or changed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Problem {
    #[error("{cause}")]
    Input { field: &'static str, cause: String },
    #[error("{0}")]
    NotFound(String),
    /// The account's role does not allow it.
    #[error("{0}")]
    Forbidden(String),
    /// The change would lower a limit, and was to be made only if it did not.
    #[error("{0}")]
    Unconfirmed(String),
    #[error("the body is over {} KiB", .0 >> 10)]
    TooLarge(usize),
    #[error("{0}")]
    Store(String),
}

impl Problem {
    pub fn input(field: &'static str, cause: impl ToString) -> Self {
        Self::Input { field, cause: cause.to_string() }
    }

    fn lookup(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::Input => Self::input("user", error),
            _ => Self::Store(format!("the user could not be looked up: {error}")),
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::Store(format!("the store failed: {error:#}"))
    }
}
