//! How full an allowance is at one moment, and the figures that follow from that.

use crate::model::Limit;
use crate::model::time::{Micros, Timestamp, saturate};

/// Waits round up, and what remains rounds down.
///
/// The layout has no padding, because copying padded fields took a third of a decision's time.
#[derive(Clone, Copy, Debug)]
#[repr(u64)]
pub(crate) enum Level {
    /// A bucket, in its own units. Division is slow, so it is done only when a figure is read.
    Refilling {
        spent: Units,
        cost: u64,
        /// How long the clock must run before the refill resumes.
        paused: Micros,
    },
    /// A total limit, which no wait changes.
    Total {
        remaining: u64,
        /// How much more the cost needs.
        shortfall: u64,
        granted_at: Timestamp,
    },
    /// Any other kind.
    Counted {
        remaining: u64,
        /// Zero if the cost fits now.
        until_fit: Micros,
        until_more: Micros,
        until_full: Micros,
    },
}

/// A `u128` that is aligned to 8 bytes, so that it needs no padding.
#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed(8))]
pub(crate) struct Units(pub(super) u128);

impl Level {
    #[inline]
    pub(crate) fn full(limit: &Limit) -> Self {
        Self::Counted { remaining: limit.capacity, until_fit: 0, until_more: 0, until_full: 0 }
    }

    /// For a kind that counts whole requests. `until_spent(n)` must return the wait until at most
    /// `n` is spent. It is called only if more than `n` is spent now.
    pub(super) fn counted(
        capacity: u64,
        spent: u64,
        cost: u64,
        until_spent: impl Fn(u64) -> Micros,
    ) -> Self {
        let wait = |target| if spent <= target { 0 } else { until_spent(target).max(1) };
        Self::Counted {
            remaining: capacity.saturating_sub(spent),
            until_fit: wait(capacity.saturating_sub(cost)),
            until_more: wait(spent.min(capacity).saturating_sub(1)),
            until_full: wait(0),
        }
    }

    /// Whether the cost fits now, given that it is within the capacity.
    #[inline(always)]
    pub(super) fn has_room(&self, limit: &Limit) -> bool {
        match *self {
            Self::Refilling { spent: Units(spent), cost, .. } => {
                spent <= scaled(limit.capacity.saturating_sub(cost), limit)
            }
            Self::Counted { until_fit, .. } => until_fit == 0,
            Self::Total { shortfall, .. } => shortfall == 0,
        }
    }

    #[inline]
    pub(crate) fn remaining(&self, limit: &Limit) -> u64 {
        match *self {
            Self::Refilling { spent: Units(spent), .. } => {
                limit.capacity.saturating_sub(divide_up(spent, limit.window))
            }
            Self::Counted { remaining, .. } | Self::Total { remaining, .. } => remaining,
        }
    }

    pub(crate) fn until_fit(&self, limit: &Limit) -> Micros {
        match *self {
            Self::Refilling { cost, .. } => {
                self.until_spent(scaled(limit.capacity.saturating_sub(cost), limit), limit)
            }
            Self::Counted { until_fit, .. } => until_fit,
            Self::Total { .. } => 0,
        }
    }

    pub(crate) fn until_more(&self, limit: &Limit) -> Micros {
        match *self {
            Self::Refilling { .. } => {
                let spent = limit.capacity - self.remaining(limit);
                self.until_spent(scaled(spent.saturating_sub(1), limit), limit)
            }
            Self::Counted { until_more, .. } => until_more,
            Self::Total { .. } => 0,
        }
    }

    pub(crate) fn until_full(&self, limit: &Limit) -> Micros {
        match *self {
            Self::Refilling { .. } => self.until_spent(0, limit),
            Self::Counted { until_full, .. } => until_full,
            Self::Total { .. } => 0,
        }
    }

    fn until_spent(&self, target: u128, limit: &Limit) -> Micros {
        match *self {
            Self::Refilling { spent, paused, .. } if { spent.0 } > target => {
                divide_up(spent.0 - target, limit.count).saturating_add(paused)
            }
            _ => 0,
        }
    }
}

/// Converts whole requests to a bucket's units.
#[inline(always)]
pub(super) fn scaled(requests: u64, limit: &Limit) -> u128 {
    u128::from(requests) * u128::from(limit.window)
}

#[inline]
pub(super) fn divide_up(dividend: u128, divisor: u64) -> u64 {
    saturate(dividend.div_ceil(divisor.max(1).into()))
}
