//! The answer to a list of charges.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use crate::allowances::Allowances;
use crate::arithmetic::Level;
use crate::time::Timestamp;
use crate::{Charge, Limit, Receipt};

/// Whether a list of charges was admitted, and where that leaves each allowance.
///
/// An admission under a concurrent limit holds its slot until the decision and its clones are
/// dropped.
#[derive(Clone, Debug)]
#[must_use = "a decision may be a refusal"]
pub struct Decision {
    pub(crate) allowed: bool,
    pub(crate) is_fallback: bool,
    pub(crate) allowances: Allowances,
    pub(crate) receipt: Option<Receipt>,
}

impl Decision {
    /// An admission that met no limit.
    #[inline]
    pub(crate) fn unlimited() -> Self {
        Self { allowed: true, is_fallback: false, allowances: Allowances::None, receipt: None }
    }

    /// Whether the request may go ahead.
    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.allowed
    }

    /// The allowance that matters most: on a refusal the one with the longest wait, otherwise the
    /// one with the least remaining. `None` if no limit applied.
    pub fn allowance(&self) -> Option<&Allowance> {
        Allowance::tightest(self.allowances.iter(), |allowance| allowance)
    }

    /// Every allowance that was judged, in the order of the charges.
    ///
    /// Unlimited charges have none. A refusal repeated from memory, to spare a shared store, lists
    /// only the allowance that refused.
    pub fn allowances(&self) -> &[Allowance] {
        &self.allowances
    }

    /// On a refusal, the wait after which the same charges pass. `None` if they passed, or if
    /// they [can never fit](Self::can_never_fit).
    pub fn retry_after(&self) -> Option<Duration> {
        self.allowance()?.retry_after()
    }

    /// Whether waiting is useless: a cost is above its limit's capacity, or a limit is 0.
    pub fn can_never_fit(&self) -> bool {
        !self.allowed && self.retry_after().is_none()
    }

    /// Whether the store failed, so that [`OnError`](crate::OnError) made this decision or a part of it.
    pub fn is_fallback(&self) -> bool {
        self.is_fallback
    }

    /// Settles the true cost, if the charges were admitted and one was an
    /// [estimate](crate::Charge::estimate).
    pub fn receipt(&self) -> Option<&Receipt> {
        self.receipt.as_ref().filter(|receipt| receipt.has_estimates())
    }

    /// Adds the decision on some of the charges; `positions` maps its charges to ours.
    pub(crate) fn absorb(&mut self, part: Self, positions: &[usize]) {
        self.allowed &= part.allowed;
        self.is_fallback |= part.is_fallback;
        for allowance in part.allowances.iter() {
            self.allowances.put(Allowance { charge: positions[allowance.charge], ..*allowance });
        }
    }
}

/// What one key has left under one limit, just after a decision.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub(crate) charge: usize,
    pub(crate) limit: Limit,
    pub(crate) fit: Fit,
    pub(crate) level: Level,
    pub(crate) at: Timestamp,
    /// Whether it was counted in memory because its store failed.
    pub(crate) is_fallback: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub(crate) enum Fit {
    Now,
    Later,
    Never,
}

impl Allowance {
    /// A value to be overwritten.
    #[inline(always)]
    pub(crate) fn unjudged(limit: Limit) -> Self {
        Self {
            charge: 0,
            limit,
            fit: Fit::Never,
            level: Level::full(&limit),
            at: Timestamp::default(),
            is_fallback: false,
        }
    }

    /// The position of this allowance's charge in the list that was decided.
    pub fn charge_index(&self) -> usize {
        self.charge
    }

    /// The limit that applied.
    pub fn limit(&self) -> Limit {
        self.limit
    }

    /// Whether this allowance is one that refused.
    pub fn is_refused(&self) -> bool {
        self.fit != Fit::Now
    }

    /// What is left, rounded down.
    #[inline]
    pub fn remaining(&self) -> u64 {
        self.level.remaining(&self.limit)
    }

    /// The time until the allowance is full, rounded up to a microsecond.
    pub fn reset_after(&self) -> Duration {
        Duration::from_micros(self.level.until_full())
    }

    /// The time until [`remaining`](Self::remaining) next grows. Zero if the allowance is full.
    pub fn next_refill(&self) -> Duration {
        Duration::from_micros(self.level.until_more(&self.limit))
    }

    /// If this allowance refused, the wait until the cost fits. `None` if it did not refuse, or
    /// if the cost can never fit.
    ///
    /// Nobody knows when a concurrent slot will be free, so there it is one second.
    pub fn retry_after(&self) -> Option<Duration> {
        (self.fit == Fit::Later).then(|| Duration::from_micros(self.level.until_fit(&self.limit)))
    }

    /// When the decision was made, on the store's clock.
    pub fn time(&self) -> SystemTime {
        self.at.into()
    }

    /// The item whose allowance matters most: see [`Decision::allowance`].
    pub(crate) fn tightest<T>(
        items: impl Iterator<Item = T>,
        allowance: impl Fn(&T) -> &Self,
    ) -> Option<T> {
        items.reduce(
            |best, next| if allowance(&next).is_tighter(allowance(&best)) { next } else { best },
        )
    }

    /// One step of [`tightest`](Self::tightest).
    #[cfg(feature = "http")]
    #[inline]
    pub(crate) fn keep_if_tighter<T>(self, owner: T, best: &mut Option<(T, Self)>) {
        if best.as_ref().is_none_or(|(_, best)| self.is_tighter(best)) {
            *best = Some((owner, self));
        }
    }

    /// The settlement that gives back what an admission of `charges` took from this allowance.
    pub(crate) fn refund<'a>(&self, charges: &[Charge<'a>]) -> Charge<'a> {
        charges[self.charge].settlement(self.at, 0)
    }

    fn is_tighter(&self, other: &Self) -> bool {
        let looseness = |one: &Self| {
            let never = if one.is_refused() { Duration::MAX } else { Duration::ZERO };
            let wait = one.retry_after().unwrap_or(never);
            (Reverse(wait), one.remaining(), Reverse(one.reset_after()))
        };
        looseness(self) < looseness(other)
    }
}
