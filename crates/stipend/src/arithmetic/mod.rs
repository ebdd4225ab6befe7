//! The function that makes every decision, [`decide`], and the state of each kind of limit.
//!
//! Nothing here reads a clock or does I/O. A store locks the states, passes them in with the time,
//! and saves those that changed.

mod allowance;
mod bucket;
mod columns;
mod concurrent;
mod fixed;
mod level;
mod state;
mod strict;
mod total;
mod verdict;

pub use allowance::Allowance;
pub(crate) use allowance::Fit;
pub(crate) use bucket::Bucket;
pub(crate) use columns::Columns;
pub(crate) use concurrent::{Concurrent, LEASE, Lease};
pub(crate) use fixed::Fixed;
pub(crate) use level::Level;
pub(crate) use state::State;
pub(crate) use strict::{Strict, SubWindow};
pub(crate) use total::Total;
pub(crate) use verdict::{Allowances, Verdict};

use crate::model::time::{Micros, Timestamp};
use crate::model::{Charge, Limit, LimitKind, MAX_COUNT};

/// The debt from settlements stops growing here, so that no multiplication can overflow.
pub(crate) const MAX_SPENT: u64 = 4 * MAX_COUNT;
/// Grants stop adding here, so that no take can spend more than `MAX_SPENT`.
pub(crate) const MAX_GRANTED: u64 = MAX_SPENT - MAX_COUNT;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    /// Deducts every charge, or none of them.
    Take,
    /// Gives the answer that `Take` would give, and deducts nothing.
    Peek,
    /// Replaces what was paid with the true cost, and frees concurrent slots.
    Settle,
    /// Takes the first charge and settles the others, unless the first does not fit. With a limit
    /// of 1 on the first, the call can be repeated and still applies only once.
    SettleOnce,
    /// Like `SettleOnce`, but adds the cost of each other charge to its allowance.
    Grant,
    /// Like `Peek`. The batch then extends the leases that the call lists.
    Renew,
    /// Makes the allowances full. What was granted stays.
    Reset,
}

/// A key's state while its store has it locked.
#[derive(Clone, Debug, Default)]
pub(crate) struct LockedState<S = State> {
    pub(crate) state: S,
    /// Whether the store must write the state back.
    pub(crate) changed: bool,
}

impl<S> From<S> for LockedState<S> {
    #[inline]
    fn from(state: S) -> Self {
        Self { state, changed: false }
    }
}

/// The operations on the state of one kind of limit. The default value is a full allowance.
pub(crate) trait LimitState: Default {
    /// When the state was last written.
    fn written_at(&self) -> Timestamp;

    /// Moves the state's times back after the clock stepped back, as if it were written at `now`.
    fn rewind(&mut self, charge: &Charge<'_>, now: Timestamp);

    /// How far the clock may be behind the state before the state is rewound.
    #[inline(always)]
    fn max_skew(&self, limit: &Limit) -> Micros {
        limit.window
    }

    /// Moves the state to the charge's limit or calendar, and returns whether that changed it.
    /// A refused take does this too, so that a change applies from the first call under it.
    #[inline(always)]
    fn adopt_limit(&mut self, _: &Charge<'_>, _now: Timestamp) -> bool {
        false
    }

    fn level(&self, charge: &Charge<'_>, now: Timestamp) -> Level;

    /// What grants add to the limit's capacity.
    #[inline(always)]
    fn granted(&self, _: &Charge<'_>, _now: Timestamp) -> u64 {
        0
    }

    fn take(&mut self, charge: &Charge<'_>, now: Timestamp);

    fn settle(&mut self, charge: &Charge<'_>, now: Timestamp);

    /// A kind that takes no grants is the first charge of the call, and pays its cost.
    fn grant(&mut self, charge: &Charge<'_>, now: Timestamp) {
        self.settle(charge, now);
    }

    fn reset(&mut self, _: &Charge<'_>, _now: Timestamp) {
        *self = Self::default();
    }

    /// From this time on the state equals a full allowance, and a store may drop it.
    fn expires_at(&self) -> Timestamp;
}

/// Applies `operation` to every charge. `states[i]` is the state of `charges[i]`.
pub(crate) fn decide(
    operation: Operation,
    charges: &[Charge<'_>],
    states: &mut [LockedState],
    now: Timestamp,
) -> Verdict {
    let mut allowances = Allowances::new_const();
    let allowed = decide_each(operation, charges, states, now, |one| allowances.push(one));
    Verdict { allowed, allowances }
}

/// The body of [`decide`]. It passes each allowance to `report`, and returns whether all the
/// charges were admitted.
///
/// A store that knows the kind of limit may use that type for `S`, which compiles to less code.
#[inline(always)]
pub(crate) fn decide_each<S: LimitState>(
    operation: Operation,
    charges: &[Charge<'_>],
    states: &mut [LockedState<S>],
    now: Timestamp,
    mut report: impl FnMut(Allowance),
) -> bool {
    let must_fit = match operation {
        Operation::Take | Operation::Peek => charges.len(),
        Operation::SettleOnce | Operation::Grant => 1,
        Operation::Settle | Operation::Renew | Operation::Reset => 0,
    };
    let mut allowed = true;
    for (index, (charge, locked)) in charges.iter().zip(states.iter_mut()).enumerate() {
        // If the clock is only a little behind the state, refill pauses until it catches up.
        // Rewinding at once would let two skewed clocks earn the same interval many times.
        if locked.state.written_at().since(now) > locked.state.max_skew(&charge.terms.limit) {
            locked.state.rewind(charge, now);
            locked.changed = true;
        }
        allowed &= index >= must_fit || fit(charge, &locked.state.level(charge, now)) == Fit::Now;
    }

    for (index, (charge, locked)) in charges.iter().zip(states).enumerate() {
        let limit = charge.terms.limit;
        if limit.kind == LimitKind::Unlimited {
            continue;
        }
        if allowed {
            match operation {
                Operation::Take => locked.state.take(charge, now),
                Operation::Settle | Operation::SettleOnce => locked.state.settle(charge, now),
                Operation::Grant => locked.state.grant(charge, now),
                Operation::Reset => locked.state.reset(charge, now),
                Operation::Peek | Operation::Renew => {}
            }
            locked.changed |= operation != Operation::Peek;
        } else if operation == Operation::Take {
            locked.changed |= locked.state.adopt_limit(charge, now);
        }
        let level = locked.state.level(charge, now);
        let fit = if allowed { Fit::Now } else { fit(charge, &level) };
        report(Allowance {
            charge: index,
            limit: Limit { capacity: limit.capacity + locked.state.granted(charge, now), ..limit },
            fit,
            level,
            at: now,
            is_fallback: false,
            is_unknown: false,
            is_locked_out: false,
        });
    }
    allowed
}

#[inline(always)]
fn fit(charge: &Charge<'_>, level: &Level) -> Fit {
    let limit = &charge.terms.limit;
    if charge.can_never_fit() {
        let is_granted = limit.is_budget() && level.remaining(limit) >= charge.terms.cost;
        if is_granted { Fit::Now } else { Fit::Never }
    } else if level.has_room(limit) {
        Fit::Now
    } else if limit.kind == LimitKind::Total {
        Fit::Never
    } else {
        Fit::Later
    }
}
