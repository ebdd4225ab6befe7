//! A charge is the input of every decision: a key, a limit and a cost.

use std::time::Duration;

use compact_str::CompactString;

use crate::model::time::{Micros, Timestamp, micros};
use crate::model::{Calendar, DEFAULT_RULE, Key, KeyKind, Limit, LimitKind, OnError};

/// A cost to take from a key's allowance under a limit.
///
/// ```
/// use stipend::{Charge, Limit};
///
/// let export = Charge::new("alice", Limit::per_hour(100)).action("export").cost(10);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Charge<'a> {
    pub(crate) key: Key<'a>,
    pub(crate) calendar: Option<&'a Calendar>,
    pub(crate) terms: Terms,
}

/// The fields of a charge that are the same in [`Charge`] and [`OwnedCharge`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub(crate) limit: Limit,
    pub(crate) cost: u64,
    pub(crate) is_estimate: bool,
    /// The key is shared, and each of its users brings their own calendar.
    pub(crate) has_member_calendar: bool,
    pub(crate) wait: Micros,
    pub(crate) on_error: Option<OnError>,
    /// The id of a concurrent slot in a shared store. It is below 2^53, so Lua reads it exactly.
    pub(crate) lease: Option<u64>,
    /// In a settlement, what the take paid; `cost` is then the true cost.
    pub(crate) paid: Payment,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Payment {
    pub(crate) cost: u64,
    pub(crate) at: Timestamp,
    /// It was counted in this process, because the store failed.
    pub(crate) is_local: bool,
}

impl<'a> Charge<'a> {
    /// A cost of 1 for the user `id`, which may be any text but must not be a secret.
    #[inline]
    pub fn new(id: &'a str, limit: Limit) -> Self {
        Self {
            key: Key { rule: "", action: "", kind: KeyKind::User, id },
            calendar: None,
            terms: Terms {
                limit,
                cost: 1,
                is_estimate: false,
                has_member_calendar: false,
                wait: 0,
                on_error: None,
                lease: None,
                paid: Payment::default(),
            },
        }
    }

    /// Sets what the id stands for, if that is not a user.
    pub fn key_kind(mut self, kind: KeyKind) -> Self {
        self.key.kind = kind;
        self
    }

    /// Counts under this rule's name. The same id has a separate allowance under each rule.
    pub fn rule(mut self, name: &'a str) -> Self {
        self.key.rule = if name == DEFAULT_RULE { "" } else { name };
        self
    }

    /// Gives this action an allowance of its own within the rule.
    pub fn action(mut self, name: &'a str) -> Self {
        self.key.action = name;
        self
    }

    /// Sets the cost, from 0 to 10<sup>12</sup>. A concurrent limit counts 1 whatever the cost.
    #[inline]
    pub fn cost(mut self, cost: u64) -> Self {
        self.terms.cost = cost;
        self
    }

    /// Sets a cost that the decision's [`Receipt`](crate::Receipt) can correct afterwards.
    pub fn estimate(mut self, cost: u64) -> Self {
        self.terms.is_estimate = true;
        self.cost(cost)
    }

    /// Lets [`Limiter::take`](crate::Limiter::take) wait this long for the allowance rather than
    /// refuse.
    pub fn wait(mut self, longest: Duration) -> Self {
        self.terms.wait = micros(longest);
        self
    }

    /// Sets where a fixed limit's periods start.
    pub fn calendar(mut self, calendar: &'a Calendar) -> Self {
        self.calendar = Some(calendar);
        self
    }

    /// Overrides the limiter's [`OnError`] for this charge.
    pub fn on_error(mut self, on_error: OnError) -> Self {
        self.terms.on_error = Some(on_error);
        self
    }

    /// Whose allowance this is taken from.
    pub fn key(&self) -> Key<'a> {
        self.key
    }

    /// The limit that applies.
    #[inline]
    pub fn limit(&self) -> Limit {
        self.terms.limit
    }

    /// Whether even a full allowance would refuse this charge, unless it has had a grant. A total
    /// limit's count says nothing of that.
    #[inline]
    pub(crate) fn can_never_fit(&self) -> bool {
        let Terms { limit, cost, .. } = self.terms;
        (limit.count == 0 || (cost > limit.capacity && !self.holds_slot()))
            && limit.kind != LimitKind::Total
    }

    /// Whether the limit is a bucket with a count above 0, and the cost is not an estimate.
    #[inline]
    pub(crate) fn is_plain_bucket(&self) -> bool {
        let Terms { limit, is_estimate, .. } = self.terms;
        limit.kind == LimitKind::Bucket && limit.count > 0 && !is_estimate
    }

    #[inline]
    pub(crate) fn holds_slot(&self) -> bool {
        self.terms.limit.kind == LimitKind::Concurrent
    }

    /// Whether an admission of this charge must be settled later, and so needs a receipt.
    #[inline(always)]
    pub(crate) fn needs_receipt(&self) -> bool {
        self.terms.is_estimate || self.holds_slot()
    }

    /// The settlement that corrects this charge, taken at `taken_at`, to `true_cost`.
    pub(crate) fn settlement(mut self, taken_at: Timestamp, true_cost: u64) -> Self {
        self.terms.paid = Payment { cost: self.terms.cost, at: taken_at, is_local: false };
        self.cost(true_cost)
    }

    pub(crate) fn stored_key(&self) -> String {
        self.key.stored(&self.terms.limit)
    }
}

/// Lets a method that takes several charges take one.
impl<'a> AsRef<[Charge<'a>]> for Charge<'a> {
    #[inline]
    fn as_ref(&self) -> &[Charge<'a>] {
        std::slice::from_ref(self)
    }
}

/// A [`Charge`] that owns its text, so that it can be queued or kept in a receipt.
#[derive(Clone, Debug)]
pub(crate) struct OwnedCharge {
    rule: CompactString,
    action: CompactString,
    kind: KeyKind,
    id: CompactString,
    calendar: Option<Calendar>,
    terms: Terms,
}

impl OwnedCharge {
    pub(crate) fn borrow(&self) -> Charge<'_> {
        Charge {
            key: Key { rule: &self.rule, action: &self.action, kind: self.kind, id: &self.id },
            calendar: self.calendar.as_ref(),
            terms: self.terms,
        }
    }
}

impl From<&Charge<'_>> for OwnedCharge {
    fn from(charge: &Charge<'_>) -> Self {
        Self {
            rule: charge.key.rule.into(),
            action: charge.key.action.into(),
            kind: charge.key.kind,
            id: charge.key.id.into(),
            calendar: charge.calendar.cloned(),
            terms: charge.terms,
        }
    }
}
