//! What a store keeps for one key.

use super::{Bucket, Columns, Concurrent, Fixed, Level, Meter, Operation, Strict};
use crate::time::Timestamp;
use crate::{Charge, LimitKind};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    /// Nothing is stored.
    #[default]
    Full,
    Bucket(Bucket),
    Strict(Strict),
    Fixed(Fixed),
    Concurrent(Concurrent),
    /// A bucket in Yii2's form.
    Columns(Columns),
}

macro_rules! with_meter {
    ($state:expr, |$meter:ident| $call:expr, $when_full:expr) => {
        match $state {
            State::Bucket($meter) => $call,
            State::Strict($meter) => $call,
            State::Fixed($meter) => $call,
            State::Concurrent($meter) => $call,
            State::Columns($meter) => $call,
            State::Full => $when_full,
        }
    };
}

impl State {
    /// From this time on the state equals [`State::Full`], and a store may drop it.
    pub(crate) fn expires_at(&self) -> Timestamp {
        with_meter!(self, |meter| meter.expires_at(), Timestamp::default())
    }

    /// What a kind that counts whole requests had spent when it was last written.
    pub(crate) fn last_spent(&self) -> u64 {
        match self {
            Self::Strict(strict) => strict.slots.iter().map(|slot| slot.spent).sum(),
            Self::Fixed(fixed) => fixed.spent,
            Self::Concurrent(slots) => slots.unleased + slots.leases.len() as u64,
            Self::Full | Self::Bucket(_) | Self::Columns(_) => 0,
        }
    }

    #[inline(always)]
    pub(super) fn written_at(&self) -> Timestamp {
        with_meter!(self, |meter| meter.written_at(), Timestamp::default())
    }

    #[inline(always)]
    pub(super) fn rewind(&mut self, charge: &Charge<'_>, now: Timestamp) {
        with_meter!(self, |meter| meter.rewind(charge, now), ());
    }

    #[inline(always)]
    pub(super) fn level(&self, charge: &Charge<'_>, now: Timestamp) -> Level {
        with_meter!(self, |meter| meter.level(charge, now), Level::full(&charge.terms.limit))
    }

    #[inline(always)]
    pub(super) fn apply(&mut self, operation: Operation, charge: &Charge<'_>, now: Timestamp) {
        if matches!(self, Self::Full) && charge.terms.limit.has_state() {
            *self = Self::unspent(charge.terms.limit.kind);
        }
        match (operation, self) {
            (Operation::Take, state) => with_meter!(state, |meter| meter.take(charge, now), ()),
            (Operation::Settle, state) => with_meter!(state, |meter| meter.settle(charge, now), ()),
            (Operation::Renew, Self::Concurrent(slots)) => slots.renew(charge, now),
            (Operation::Reset, Self::Columns(columns)) => *columns = Columns::full(charge, now),
            (Operation::Reset, state) => *state = Self::Full,
            (Operation::Renew | Operation::Peek, _) => {}
        }
    }

    #[inline(always)]
    fn unspent(kind: LimitKind) -> Self {
        match kind {
            LimitKind::Bucket => Self::Bucket(Bucket::default()),
            LimitKind::Strict => Self::Strict(Strict::default()),
            LimitKind::Fixed => Self::Fixed(Fixed::default()),
            LimitKind::Concurrent => Self::Concurrent(Concurrent::default()),
            LimitKind::Unlimited => Self::Full,
        }
    }
}
