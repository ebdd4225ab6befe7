//! What a decision is when the store fails.

use std::fmt;
use std::str::FromStr;

use super::Limiter;
use crate::arithmetic::Operation;
use crate::error::invalid;
use crate::{Charge, Decision, Error, ErrorKind, InvalidValue};

/// What happens to a charge when its store is down or its state is unreadable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnError {
    /// Count in this process. Each process may then admit a whole allowance of its own.
    #[default]
    Local,
    /// Admit, and count nothing.
    Allow,
    /// Return the error, which over HTTP is a 503. One such charge fails the whole decision.
    Deny,
}

impl FromStr for OnError {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        match text.trim().to_ascii_lowercase().as_str() {
            "local" => Ok(Self::Local),
            "allow" => Ok(Self::Allow),
            "deny" => Ok(Self::Deny),
            _ => Err(invalid!("{text:?} is not one of `local`, `allow` and `deny`")),
        }
    }
}

impl fmt::Display for OnError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Local => "local",
            Self::Allow => "allow",
            Self::Deny => "deny",
        })
    }
}

impl Limiter {
    /// Takes or peeks at charges that the store could not decide.
    pub(super) fn fall_back(
        &self,
        operation: Operation,
        charges: &[Charge<'_>],
        error: Error,
    ) -> Result<Decision, Error> {
        // An outage is logged once, where it is declared.
        if self.outage().is_none()
            && let Some(count) = self.0.key_errors.due(self.0.clock.timestamp())
        {
            let cause = format!("{error:#}");
            tracing::warn!(?cause, count, "the store could not decide some calls");
        }

        let on_error = |index: usize| charges[index].terms.on_error.unwrap_or(self.0.on_error);
        if error.kind() == ErrorKind::Busy
            || (0..charges.len()).any(|index| on_error(index) == OnError::Deny)
        {
            return Err(error);
        }
        let positions: Vec<_> =
            (0..charges.len()).filter(|&index| on_error(index) == OnError::Local).collect();
        let counted: Vec<_> = positions.iter().map(|&index| charges[index]).collect();
        let mut decision = Decision { is_fallback: true, ..Decision::unlimited() };
        decision.absorb(self.0.memory.apply(operation, &counted), &positions);
        decision.allowances.iter_mut().for_each(|allowance| allowance.is_fallback = true);
        Ok(decision)
    }
}
