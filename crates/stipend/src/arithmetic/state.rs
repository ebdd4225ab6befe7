//! The state that a store keeps for one key, whatever the kind of its limit.

use super::{Bucket, Columns, Concurrent, Fixed, Level, LimitState, Strict, Total};
use crate::model::time::{Micros, Timestamp};
use crate::model::{Charge, Limit, LimitKind};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    /// Nothing is stored.
    #[default]
    Full,
    Bucket(Bucket),
    Strict(Strict),
    Fixed(Fixed),
    Concurrent(Concurrent),
    Total(Total),
    /// A bucket in Yii2's form.
    Columns(Columns),
}

macro_rules! with_kind {
    ($state:expr, |$kind:ident| $call:expr, $when_full:expr) => {
        match $state {
            State::Bucket($kind) => $call,
            State::Strict($kind) => $call,
            State::Fixed($kind) => $call,
            State::Concurrent($kind) => $call,
            State::Total($kind) => $call,
            State::Columns($kind) => $call,
            State::Full => $when_full,
        }
    };
}

impl State {
    /// From this time on the state equals [`State::Full`], and a store may drop it.
    pub(crate) fn expires_at(&self) -> Timestamp {
        LimitState::expires_at(self)
    }

    /// What a kind that counts whole requests had spent when it was last written.
    pub(crate) fn last_spent(&self) -> u64 {
        match self {
            Self::Strict(strict) => strict.parts.iter().map(|part| part.spent).sum(),
            Self::Fixed(fixed) => fixed.spent,
            Self::Total(total) => total.spent,
            Self::Concurrent(slots) => slots.unleased + slots.leases.len() as u64,
            Self::Full | Self::Bucket(_) | Self::Columns(_) => 0,
        }
    }

    /// Whether it holds credit or a grant, which somebody may have paid for.
    pub(crate) fn is_credit(&self) -> bool {
        matches!(self, Self::Total(_) | Self::Fixed(Fixed { granted: 1.., .. }))
    }

    /// Replaces `Full` with an empty state of the charge's kind, so that it can be changed.
    fn initialized(&mut self, charge: &Charge<'_>) -> &mut Self {
        if matches!(self, Self::Full) && charge.terms.limit.has_state() {
            *self = match charge.terms.limit.kind {
                LimitKind::Bucket => Self::Bucket(Bucket::default()),
                LimitKind::Strict => Self::Strict(Strict::default()),
                LimitKind::Fixed => Self::Fixed(Fixed::default()),
                LimitKind::Concurrent => Self::Concurrent(Concurrent::default()),
                LimitKind::Total => Self::Total(Total::default()),
                LimitKind::Unlimited => Self::Full,
            };
        }
        self
    }
}

impl LimitState for State {
    fn written_at(&self) -> Timestamp {
        with_kind!(self, |kind| kind.written_at(), Timestamp::default())
    }

    fn rewind(&mut self, charge: &Charge<'_>, now: Timestamp) {
        with_kind!(self, |kind| kind.rewind(charge, now), ());
    }

    fn level(&self, charge: &Charge<'_>, now: Timestamp) -> Level {
        with_kind!(
            self,
            |kind| kind.level(charge, now),
            match charge.terms.limit.kind {
                LimitKind::Total => Total::default().level(charge, now),
                _ => Level::full(&charge.terms.limit),
            }
        )
    }

    fn granted(&self, charge: &Charge<'_>, now: Timestamp) -> u64 {
        with_kind!(self, |kind| kind.granted(charge, now), 0)
    }

    fn grant(&mut self, charge: &Charge<'_>, now: Timestamp) {
        with_kind!(self.initialized(charge), |kind| kind.grant(charge, now), ());
    }

    fn take(&mut self, charge: &Charge<'_>, now: Timestamp) {
        with_kind!(self.initialized(charge), |kind| kind.take(charge, now), ());
    }

    fn settle(&mut self, charge: &Charge<'_>, now: Timestamp) {
        with_kind!(self.initialized(charge), |kind| kind.settle(charge, now), ());
    }

    fn max_skew(&self, limit: &Limit) -> Micros {
        with_kind!(self, |kind| kind.max_skew(limit), limit.window)
    }

    fn adopt_limit(&mut self, charge: &Charge<'_>, now: Timestamp) -> bool {
        with_kind!(self, |kind| kind.adopt_limit(charge, now), false)
    }

    /// The two columns are in the application's own row, so they are refilled and not deleted.
    fn reset(&mut self, charge: &Charge<'_>, now: Timestamp) {
        match self {
            Self::Columns(columns) => *columns = Columns::full(charge, now),
            Self::Fixed(fixed) if fixed.granted > 0 => fixed.reset(charge, now),
            Self::Total(total) => total.reset(charge, now),
            _ => *self = Self::Full,
        }
    }

    fn expires_at(&self) -> Timestamp {
        with_kind!(self, |kind| kind.expires_at(), Timestamp::default())
    }
}
