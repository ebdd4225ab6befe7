//! Credit. It never refills, and only a grant adds to it.

use super::{Level, LimitState, MAX_GRANTED, MAX_SPENT};
use crate::model::Charge;
use crate::model::time::Timestamp;

/// What is left is the limit's count, plus `granted`, minus `spent`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Total {
    pub(crate) spent: u64,
    pub(crate) granted: u64,
    /// The time of the last grant. No two grants have the same.
    pub(crate) granted_at: Timestamp,
}

impl LimitState for Total {
    /// No figure depends on the clock, so the state is never rewound.
    fn written_at(&self) -> Timestamp {
        Timestamp::default()
    }

    fn rewind(&mut self, _: &Charge<'_>, _: Timestamp) {}

    fn level(&self, charge: &Charge<'_>, _: Timestamp) -> Level {
        let capacity = charge.terms.limit.capacity + self.granted;
        Level::Total {
            remaining: capacity.saturating_sub(self.spent),
            shortfall: (self.spent + charge.terms.cost).saturating_sub(capacity),
            granted_at: self.granted_at,
        }
    }

    fn granted(&self, _: &Charge<'_>, _: Timestamp) -> u64 {
        self.granted
    }

    fn take(&mut self, charge: &Charge<'_>, _: Timestamp) {
        self.spent += charge.terms.cost;
    }

    fn settle(&mut self, charge: &Charge<'_>, _: Timestamp) {
        let (spent, paid) = (self.spent + charge.terms.cost, charge.terms.paid);
        // A grant since the payment has taken it out of `spent`.
        if paid.at <= self.granted_at {
            self.granted = (self.granted + paid.cost.saturating_sub(spent)).min(MAX_GRANTED);
        }
        self.spent = spent.saturating_sub(paid.cost).min(MAX_SPENT);
    }

    /// What was spent is first cancelled against what was granted. The numbers then stay small, and
    /// the share that is used counts from the last grant.
    fn grant(&mut self, charge: &Charge<'_>, now: Timestamp) {
        let granted = self.granted + charge.terms.cost;
        *self = Self {
            spent: self.spent.saturating_sub(granted),
            granted: granted.saturating_sub(self.spent).min(MAX_GRANTED),
            granted_at: now.max(self.granted_at.plus(1)),
        };
    }

    fn reset(&mut self, _: &Charge<'_>, _: Timestamp) {
        self.spent = 0;
    }

    fn expires_at(&self) -> Timestamp {
        if *self == Self::default() { Timestamp::default() } else { Timestamp::MAX }
    }
}
