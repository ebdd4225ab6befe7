//! The fixed window. The allowance becomes full again at the start of each period.

use super::{Level, LimitState, MAX_GRANTED, MAX_SPENT};
use crate::model::time::{DAY, MINUTE, Micros, Timestamp};
use crate::model::{Calendar, Charge, Limit, Period};

/// A clock that is further behind than this has been corrected, and periods follow it.
const MAX_SKEW: Micros = 5 * MINUTE;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fixed {
    pub(crate) spent: u64,
    /// What grants have added to this period.
    pub(crate) granted: u64,
    /// The time of the last take or grant.
    pub(crate) at: Timestamp,
    /// The latest end that any calendar has given this period. It never moves back, so changing a
    /// billing date back and forth starts only one new period.
    pub(crate) ends: Timestamp,
    /// How long the state is kept after `ends`. It is not stored.
    pub(crate) kept_for: Micros,
}

impl Charge<'_> {
    /// The period of this charge's limit that contains `now`.
    pub(crate) fn period(&self, now: Timestamp) -> Period {
        self.calendar.unwrap_or(&Calendar::UTC).period(&self.terms.limit, now)
    }
}

/// A billing date has no time of day, so a renewal today seems to start before today's calls.
fn first_day(limit: &Limit) -> Micros {
    DAY.min(limit.window / 8)
}

impl Fixed {
    /// The state as of `now`, and when its allowance is next full.
    ///
    /// The period comes from the calendar each time, so a new billing date applies at once.
    fn current(&self, charge: &Charge<'_>, now: Timestamp) -> (Self, Timestamp) {
        let at = now.max(self.at);
        let (period, is_running) = (charge.period(at), at < self.ends);
        if charge.terms.has_member_calendar {
            let length = period.end.since(period.start);
            let (kept, ends) = match is_running {
                true => (*self, self.ends),
                // This member's period overlaps the last one, which would make the next too short.
                false if period.start < self.ends => (Self::default(), self.ends.plus(length)),
                false => (Self::default(), period.end),
            };
            return (Self { at, ends, kept_for: charge.terms.limit.window, ..kept }, ends);
        }
        let overlap = if period.end > self.ends { first_day(&charge.terms.limit) } else { 0 };
        let is_kept = is_running && self.at >= period.start.plus(overlap);
        let kept = if is_kept { *self } else { Self::default() };
        (Self { at, ends: period.end.max(self.ends), kept_for: 0, ..kept }, period.end)
    }

    fn is_in_use(&self) -> bool {
        self.spent > 0 || self.granted > 0
    }
}

impl LimitState for Fixed {
    fn written_at(&self) -> Timestamp {
        self.at
    }

    fn rewind(&mut self, charge: &Charge<'_>, now: Timestamp) {
        self.at = now;
        self.ends = charge.period(now).end;
    }

    fn max_skew(&self, limit: &Limit) -> Micros {
        MAX_SKEW.min(limit.window)
    }

    fn adopt_limit(&mut self, charge: &Charge<'_>, now: Timestamp) -> bool {
        let (current, _) = self.current(charge, now);
        let is_changed = current.is_in_use() && current.ends != self.ends;
        if is_changed {
            *self = current;
        }
        is_changed
    }

    fn level(&self, charge: &Charge<'_>, now: Timestamp) -> Level {
        let (current, full_at) = self.current(charge, now);
        let until_full = full_at.since(now);
        let capacity = charge.terms.limit.capacity + current.granted;
        Level::counted(capacity, current.spent, charge.terms.cost, |_| until_full)
    }

    fn granted(&self, charge: &Charge<'_>, now: Timestamp) -> u64 {
        if self.granted == 0 { 0 } else { self.current(charge, now).0.granted }
    }

    fn grant(&mut self, charge: &Charge<'_>, now: Timestamp) {
        (*self, _) = self.current(charge, now);
        self.granted = (self.granted + charge.terms.cost).min(MAX_GRANTED);
    }

    fn reset(&mut self, charge: &Charge<'_>, now: Timestamp) {
        let (current, _) = self.current(charge, now);
        *self = if current.granted > 0 { Self { spent: 0, ..current } } else { Self::default() };
    }

    fn take(&mut self, charge: &Charge<'_>, now: Timestamp) {
        (*self, _) = self.current(charge, now);
        self.spent += charge.terms.cost;
    }

    /// A settlement has the calendar of its admission, which may be outdated, so it never changes
    /// a period that is running.
    fn settle(&mut self, charge: &Charge<'_>, now: Timestamp) {
        let (limit, cost, paid) = (&charge.terms.limit, charge.terms.cost, charge.terms.paid);
        let at = now.max(self.at);
        if at >= self.ends {
            (*self, _) = self.current(charge, now);
        }
        self.kept_for = if charge.terms.has_member_calendar { limit.window } else { 0 };
        // If another calendar set the period, its start is known only to within a few days.
        let period = charge.period(at);
        let start = match period.end == self.ends {
            true => period.start,
            false => self.ends.minus(period.end.since(period.start)).plus(limit.window / 8),
        };
        if cost >= paid.cost {
            self.spent = (self.spent + cost - paid.cost).min(MAX_SPENT);
        } else if paid.at >= start {
            self.spent = self.spent.saturating_sub(paid.cost - cost);
        }
    }

    fn expires_at(&self) -> Timestamp {
        if self.is_in_use() { self.ends.plus(self.kept_for) } else { Timestamp::default() }
    }
}
