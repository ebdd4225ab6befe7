//! A match is a rule that applies to a request, with the key, limits and cost of that request.

use std::sync::Arc;

use compact_str::CompactString;

use super::{Rule, Selector};
use crate::model::time::Timestamp;
use crate::model::{Calendar, Charge, Key, KeyKind, Limit, Limits};

/// A rule that applies to a request.
#[derive(Clone, Debug)]
pub struct Match {
    pub(super) rule: Arc<Rule>,
    pub(super) kind: KeyKind,
    pub(super) id: CompactString,
    pub(super) action: CompactString,
    /// A bit for each of the limits whose key leaves out `action`.
    pub(super) without_action: u32,
    pub(super) limits: Limits,
    pub(super) source: LimitSource,
    /// When the override or block that is the source ends.
    pub(super) ends: Option<Timestamp>,
    pub(super) cost: u64,
    pub(super) is_estimate: bool,
    /// A bit for each descriptor that has this rule's limit. It is 0 for a rule of the whole request.
    pub(super) descriptors: u64,
    /// Set if the rule has a `period_start` and the user has a valid one.
    pub(super) calendar: Option<Calendar>,
}

/// Where a request's limit came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LimitSource {
    /// An override, set for this key alone.
    Override,
    /// The user's own: their fields, their `rate_limit` method, or what the application stated.
    User,
    /// The user's plan.
    Plan,
    /// The rule's own limit.
    Default,
    /// The rule's limit for callers who lack its key.
    Anonymous,
    /// A block, which `stipend block` sets.
    Block,
}

impl Rule {
    /// A guest is counted by address and a user with no group by id, whatever the rule counts by.
    pub(super) fn counted_by(&self, kind: KeyKind) -> &[Selector] {
        static ADDRESS: [Selector; 1] = [Selector::Address];
        static USER: [Selector; 1] = [Selector::User];
        match kind {
            KeyKind::Address => &ADDRESS,
            KeyKind::User => &USER,
            _ => &self.subject_keys,
        }
    }
}

impl Match {
    /// The rule.
    pub fn rule(&self) -> &Rule {
        &self.rule
    }

    /// The key that is charged. Values that may be secrets, such as a header's, appear only as digests.
    pub fn key(&self) -> Key<'_> {
        self.charge(Limit::UNLIMITED).key
    }

    /// The limits that apply, which may be `unlimited`.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Where the limits came from.
    pub fn limit_source(&self) -> LimitSource {
        self.source
    }

    /// What the request costs under this rule.
    pub fn cost(&self) -> u64 {
        self.cost
    }

    /// One charge for each limit.
    pub fn charges(&self) -> impl Iterator<Item = Charge<'_>> {
        self.limits.iter().map(|&limit| self.charge(limit))
    }

    pub(super) fn counted_by(&self) -> &[Selector] {
        self.rule.counted_by(self.kind)
    }

    /// The charge that this key would have under `limit`.
    #[inline]
    pub(crate) fn charge(&self, limit: Limit) -> Charge<'_> {
        let rule = &self.rule.spec;
        let is_without_action = self.without_action != 0
            && (self.limits.iter().position(|own| *own == limit))
                .is_none_or(|position| self.without_action >> position & 1 == 1);
        let named = Charge::new(&self.id, limit)
            .key_kind(self.kind)
            .rule(rule.stored_name())
            .action(if is_without_action { "" } else { &self.action });
        let mut charge = named.cost(self.cost).wait(rule.wait);
        charge.calendar = self.calendar.as_ref().or(rule.timezone.as_ref());
        charge.terms.is_estimate = self.is_estimate;
        charge.terms.has_member_calendar = matches!(self.kind, KeyKind::Group | KeyKind::Global)
            && rule.period_start.as_ref().is_some_and(|start| start.fields().next().is_some())
            && !rule.by.contains(&Selector::User);
        charge.terms.on_error = rule.on_error;
        charge
    }
}
