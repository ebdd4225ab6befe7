//! The limiter's answer to a list of charges.

use std::time::Duration;

use super::Receipt;
use crate::arithmetic::{Allowance, Verdict};

/// Whether a list of charges was admitted, and where that leaves each allowance.
///
/// An admission under a concurrent limit holds its slot until the decision and its clones are
/// dropped.
#[derive(Clone, Debug)]
#[must_use = "a decision may be a refusal"]
pub struct Decision {
    pub(crate) verdict: Verdict,
    pub(crate) is_fallback: bool,
    pub(crate) receipt: Option<Receipt>,
}

impl Decision {
    #[inline(always)]
    pub(crate) fn new(verdict: Verdict) -> Self {
        Self { verdict, is_fallback: false, receipt: None }
    }

    /// Whether the request may go ahead.
    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.verdict.allowed
    }

    /// The allowance that matters most: on a refusal the one with the longest wait, otherwise the
    /// one with the least remaining. `None` if no limit applied.
    pub fn allowance(&self) -> Option<&Allowance> {
        self.verdict.tightest()
    }

    /// The allowance of every charge, in the order of the charges.
    ///
    /// Unlimited charges have none. With a shared store, a refusal that comes from the local cache
    /// lists only the allowance that refused.
    pub fn allowances(&self) -> &[Allowance] {
        &self.verdict.allowances
    }

    /// On a refusal, the wait after which the same charges pass. `None` if they passed, or if
    /// they [can never fit](Self::can_never_fit).
    pub fn retry_after(&self) -> Option<Duration> {
        self.allowance()?.retry_after()
    }

    /// Whether waiting is useless: a cost is above its limit's capacity, a limit is 0, or a total
    /// limit has too little left.
    pub fn can_never_fit(&self) -> bool {
        !self.verdict.allowed && self.retry_after().is_none()
    }

    /// Whether the store failed, so that [`OnError`](crate::OnError) made this decision or a part of it.
    pub fn is_fallback(&self) -> bool {
        self.is_fallback
    }

    /// The receipt that settles the true cost, if the charges were admitted and one was an
    /// [estimate](crate::Charge::estimate).
    pub fn receipt(&self) -> Option<&Receipt> {
        self.receipt.as_ref().filter(|receipt| receipt.has_estimates())
    }

    /// Adds the decision on other charges of the same list.
    pub(super) fn merge(&mut self, other: &Self) {
        self.verdict.merge(&other.verdict);
        self.is_fallback |= other.is_fallback;
    }
}
