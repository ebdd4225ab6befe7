//! The token bucket. It refills evenly, and never loses a fraction of a request to rounding.

use super::level::{Units, divide_up, scaled};
use super::{Level, LimitState, MAX_SPENT};
use crate::model::Charge;
use crate::model::time::Timestamp;

/// A bucket counts in small units: one request is as many units as the window has microseconds.
/// Each microsecond then refills exactly `count` units, and no division is needed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Bucket {
    /// Units spent as of `at`. After a lower limit or a settlement, it may exceed the capacity.
    pub(crate) spent: u128,
    /// The count of the last call's limit. The bucket refills at this rate until the next call.
    pub(crate) rate: u64,
    pub(crate) at: Timestamp,
}

impl Bucket {
    /// Units still spent at `now`.
    #[inline(always)]
    pub(crate) fn spent_at(&self, now: Timestamp) -> u128 {
        self.spent.saturating_sub(u128::from(now.since(self.at)) * u128::from(self.rate))
    }

    /// Refills up to `now`, and goes on at `rate`.
    #[inline(always)]
    fn refill(&mut self, rate: u64, now: Timestamp) {
        let spent = self.spent_at(now);
        // Time must not go back, or an interval would refill twice. That cannot harm a full bucket.
        let at = if spent == 0 { now } else { self.at.max(now) };
        *self = Self { spent, rate, at };
    }
}

impl LimitState for Bucket {
    #[inline(always)]
    fn written_at(&self) -> Timestamp {
        self.at
    }

    #[inline(always)]
    fn rewind(&mut self, _: &Charge<'_>, now: Timestamp) {
        self.at = now;
    }

    #[inline(always)]
    fn adopt_limit(&mut self, charge: &Charge<'_>, now: Timestamp) -> bool {
        let count = charge.terms.limit.count;
        let is_changed = count != self.rate && count > 0 && self.spent > 0;
        if is_changed {
            self.refill(count, now);
        }
        is_changed
    }

    #[inline(always)]
    fn level(&self, charge: &Charge<'_>, now: Timestamp) -> Level {
        Level::Refilling {
            spent: Units(self.spent_at(now)),
            cost: charge.terms.cost,
            paused: self.at.since(now),
        }
    }

    #[inline(always)]
    fn take(&mut self, charge: &Charge<'_>, now: Timestamp) {
        self.refill(charge.terms.limit.count, now);
        self.spent += scaled(charge.terms.cost, &charge.terms.limit);
    }

    /// A settlement has the limit of its admission, which may be outdated, so the rate stays.
    fn settle(&mut self, charge: &Charge<'_>, now: Timestamp) {
        let (limit, cost, paid) = (&charge.terms.limit, charge.terms.cost, charge.terms.paid);
        if cost >= paid.cost {
            self.refill(if self.spent_at(now) > 0 { self.rate } else { limit.count }, now);
            self.spent =
                (self.spent + scaled(cost - paid.cost, limit)).min(scaled(MAX_SPENT, limit));
            return;
        }
        // The refill between the admission and the last write may already have returned the
        // estimate, and a later call may have spent it again. Only the rest can be refunded.
        let refilled = u128::from(self.at.since(paid.at)) * u128::from(self.rate.max(limit.count));
        let unreturned = scaled(paid.cost, limit).saturating_sub(refilled);
        self.spent = self.spent.saturating_sub(scaled(paid.cost - cost, limit).min(unreturned));
    }

    fn expires_at(&self) -> Timestamp {
        self.at.plus(divide_up(self.spent, self.rate))
    }
}
