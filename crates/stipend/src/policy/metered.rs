//! Tells a [`Meter`] what each admitted request used under the rules that have `meter`.
//!
//! A request is reported when its outcome is dropped, so that its cost is final. A process that
//! crashes has then stored no estimate that it would have lowered.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Match, RuleSpec};
use crate::limiter::Decision;
use crate::model::time::{SECOND, Timestamp};
use crate::model::{Limit, LimitKind};

/// Receives usage. It is called on a request's path, so it must not wait.
pub trait Meter: Send + Sync {
    /// Adds to the usage of a key under a rule. Returns false if it was kept without its key.
    fn add(&self, found: &Match, used: Used) -> bool;
}

/// What one request used under one rule.
#[derive(Clone, Copy, Debug)]
pub struct Used {
    /// The time of the admission, in Unix seconds.
    pub at: i64,
    /// 0 for a cost that is reported apart from its request.
    pub requests: u64,
    /// The settled cost.
    pub cost: u64,
    /// What was spent of the quota that sets the billing period, and its size.
    pub quota: Option<(u64, u64)>,
}

/// A change to the usage that a receipt's request was counted with.
#[derive(Clone, Debug)]
pub struct Correction {
    /// The key, as [`Subject`](super::Subject) writes it. `None` if the usage was kept without it.
    pub key: Option<String>,
    /// The rule's stored name.
    pub rule: String,
    /// The billing period of the admission.
    pub period: Range<i64>,
    /// The time of the admission, in Unix seconds.
    pub at: i64,
    /// -1 for a refund.
    pub requests: i64,
    /// The true cost less the estimate.
    pub cost: i64,
}

pub(super) fn seconds(time: Timestamp) -> i64 {
    (time.micros() / SECOND) as i64
}

/// The longest quota that has periods, with its position among the limits of `found`.
fn billing_limit(found: &Match) -> Option<(usize, Limit)> {
    let has_periods = |limit: &Limit| limit.kind() == LimitKind::Fixed && limit.is_quota();
    let limits = found.limits.iter().copied().enumerate();
    limits.filter(|(_, limit)| has_periods(limit)).max_by_key(|(_, limit)| limit.window)
}

/// The period of the key's longest quota at this time or, without one, a month of its calendar.
/// Times are in Unix seconds.
pub fn billing_period(found: &Match, at: i64) -> Range<i64> {
    let monthly = || Limit::per_months(1, 1).expect("one month is a valid period");
    let limit = billing_limit(found).map_or_else(monthly, |(_, limit)| limit);
    let period = found.charge(limit).period(Timestamp::from_micros(at.unsigned_abs() * SECOND));
    seconds(period.start)..seconds(period.end)
}

/// Whether two matches have the same rule, key and billing periods.
#[inline]
pub fn is_billed_alike(one: &Match, other: &Match) -> bool {
    Arc::ptr_eq(&one.rule, &other.rule)
        && (one.kind, &one.id, &one.calendar) == (other.kind, &other.id, &other.calendar)
        && billing_limit(one) == billing_limit(other)
}

/// The usage of one admission that has not been reported yet.
pub(super) struct Metered {
    meter: Arc<dyn Meter>,
    lines: SmallVec<[MeteredLine; 1]>,
}

struct MeteredLine {
    /// The position of its match among those of the outcome.
    position: usize,
    used: Used,
    is_settled: bool,
}

impl Metered {
    pub(super) fn new(meter: Arc<dyn Meter>) -> Self {
        Self { meter, lines: SmallVec::new() }
    }

    /// `first_charge` is the position in `decision` of the first limit of `found`.
    pub(super) fn add(
        &mut self,
        (position, found): (usize, &Match),
        (first_charge, decision): (usize, Option<&Decision>),
        now: Timestamp,
    ) {
        let allowance = billing_limit(found).zip(decision).and_then(|((index, _), decision)| {
            decision.allowances().iter().find(|it| it.charge == first_charge + index)
        });
        let quota = allowance.filter(|it| !it.is_fallback && !found.rule.is_shadow()).map(|it| {
            let size = it.limit().capacity();
            (size.saturating_sub(it.remaining()), size)
        });
        // The store's clock decides which period the quota charged.
        let at = seconds(allowance.map_or(now, |allowance| allowance.at));
        let used = Used { at, requests: 1, cost: found.cost, quota };
        self.lines.push(MeteredLine { position, used, is_settled: false });
    }

    /// Settles each line for whose rule `true_cost` returns a cost, unless it is settled already.
    pub(super) fn settle<'m>(
        &mut self,
        matches: impl Fn(usize) -> &'m Match,
        true_cost: impl Fn(&RuleSpec) -> Option<u64>,
    ) {
        for line in self.lines.iter_mut().filter(|line| !line.is_settled) {
            if let Some(cost) = true_cost(&matches(line.position).rule.spec) {
                (line.used.cost, line.is_settled) = (cost, true);
            }
        }
    }

    /// Removes each line whose rule refunds the request, unless it is settled already.
    pub(super) fn refund<'m>(
        &mut self,
        matches: impl Fn(usize) -> &'m Match,
        refunds: impl Fn(&RuleSpec) -> bool,
    ) {
        self.lines.retain(|line| line.is_settled || !refunds(&matches(line.position).rule.spec));
    }

    /// `each` is shown what is reported, with the result of [`Meter::add`].
    pub(super) fn report<'m>(
        &mut self,
        matches: impl Fn(usize) -> &'m Match,
        mut each: impl FnMut(&Match, Used, bool),
    ) {
        for line in self.lines.drain(..) {
            let found = matches(line.position);
            each(found, line.used, self.meter.add(found, line.used));
        }
    }
}

impl fmt::Debug for Metered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metered").finish_non_exhaustive()
    }
}
