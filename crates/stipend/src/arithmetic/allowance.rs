//! What one key has left under one limit.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use super::Level;
use crate::model::Limit;
use crate::model::time::Timestamp;

/// What one key has left under one limit, just after a decision.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// The position of its charge in the list that was decided.
    pub(crate) charge: usize,
    pub(crate) limit: Limit,
    pub(crate) fit: Fit,
    pub(crate) level: Level,
    pub(crate) at: Timestamp,
    /// Whether it was counted in memory because its store failed.
    pub(crate) is_fallback: bool,
    /// Whether the store's state was not known then, so the figures are only those of a small share.
    pub(crate) is_unknown: bool,
    pub(crate) is_locked_out: bool,
}

/// When the cost fits into the allowance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fit {
    Now,
    Later,
    /// Later, or as soon as estimates that this process holds are refunded.
    AfterRefund,
    Never,
}

impl Allowance {
    /// An initial value for a variable that the arithmetic then overwrites.
    #[inline(always)]
    pub(crate) fn placeholder(limit: Limit) -> Self {
        Self {
            charge: 0,
            limit,
            fit: Fit::Never,
            level: Level::full(&limit),
            at: Timestamp::default(),
            is_fallback: false,
            is_unknown: false,
            is_locked_out: false,
        }
    }

    /// Makes this a refusal with nothing left, which lasts for `wait`.
    #[cfg(feature = "http")]
    pub(crate) fn refuse_for(&mut self, wait: crate::model::time::Micros) {
        let (wait, until_full) = (wait.max(1), self.level.until_full(&self.limit).max(wait));
        self.level = Level::Counted { remaining: 0, until_fit: wait, until_more: wait, until_full };
        self.fit = Fit::Later;
    }

    /// The position of this allowance's charge in the list that was decided.
    pub fn charge_index(&self) -> usize {
        self.charge
    }

    /// The limit that applied. Its [capacity](Limit::capacity) includes what was granted.
    pub fn limit(&self) -> Limit {
        self.limit
    }

    /// Whether this allowance is one that refused.
    pub fn is_refused(&self) -> bool {
        self.fit != Fit::Now
    }

    /// Whether it refused because its key is locked out, by a rule that has a `lockout`.
    pub fn is_locked_out(&self) -> bool {
        self.is_locked_out
    }

    /// What is left, rounded down.
    #[inline]
    pub fn remaining(&self) -> u64 {
        self.level.remaining(&self.limit)
    }

    /// The time until the allowance is full, rounded up to a microsecond. It is zero for a total
    /// limit, which never refills.
    pub fn reset_after(&self) -> Duration {
        Duration::from_micros(self.level.until_full(&self.limit))
    }

    /// The time until [`remaining`](Self::remaining) next grows. Zero if the allowance is full.
    pub fn next_refill(&self) -> Duration {
        Duration::from_micros(self.level.until_more(&self.limit))
    }

    /// If this allowance refused, the wait until the cost fits. `None` if it did not refuse, or
    /// if the cost can never fit.
    ///
    /// Under a concurrent limit it is one second, since the time when a slot becomes free is unknown.
    /// It is also at most one second if only this process's unsettled estimates are in the way.
    pub fn retry_after(&self) -> Option<Duration> {
        let until_fit = || Duration::from_micros(self.level.until_fit(&self.limit));
        match self.fit {
            Fit::Later => Some(until_fit()),
            Fit::AfterRefund => Some(until_fit().min(Duration::from_secs(1))),
            Fit::Now | Fit::Never => None,
        }
    }

    /// When the decision was made, on the store's clock.
    pub fn time(&self) -> SystemTime {
        self.at.into()
    }

    /// For a fixed limit that is in use, the end of its period. For a total limit, its last grant.
    pub(crate) fn period_mark(&self) -> Timestamp {
        match self.level {
            Level::Total { granted_at, .. } => granted_at,
            level => self.at.plus(level.until_full(&self.limit)),
        }
    }

    /// On a refusal, the item with the longest wait. Otherwise the one with the least remaining.
    pub(crate) fn tightest<T>(
        items: impl Iterator<Item = T>,
        allowance: impl Fn(&T) -> &Self,
    ) -> Option<T> {
        items.reduce(
            |best, next| if allowance(&next).is_tighter(allowance(&best)) { next } else { best },
        )
    }

    pub(crate) fn is_tighter(&self, other: &Self) -> bool {
        let rank = |one: &Self| {
            let never = if one.is_refused() { Duration::MAX } else { Duration::ZERO };
            let wait = one.retry_after().unwrap_or(never);
            (Reverse(wait), one.remaining(), Reverse(one.reset_after()))
        };
        rank(self) < rank(other)
    }
}
