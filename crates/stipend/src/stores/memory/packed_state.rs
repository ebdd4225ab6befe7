//! Packs a state into 24 bytes. A bucket is stored inline, and the other kinds are boxed.

use std::mem;
use std::num::NonZeroU64;

use crate::arithmetic::{Bucket, State};
use crate::model::Limit;
use crate::model::time::Timestamp;

const RATE_BITS: u32 = 40;

pub(super) enum PackedState {
    Bucket {
        /// The time in the high 56 bits. The low byte is about log2(capacity * window).
        header: NonZeroU64,
        /// The amount spent in the high 88 bits, and the rate in the low 40.
        words: [u64; 2],
    },
    Boxed(Box<BoxedState>),
}

pub(super) struct BoxedState {
    state: State,
    capacity: u64,
}

impl PackedState {
    pub(super) const EMPTY: Self = Self::Bucket { header: NonZeroU64::MIN, words: [0; 2] };

    #[inline(always)]
    fn unpack(header: NonZeroU64, [low, high]: [u64; 2]) -> Bucket {
        let packed = u128::from(high) << 64 | u128::from(low);
        Bucket {
            spent: packed >> RATE_BITS,
            rate: low & ((1 << RATE_BITS) - 1),
            at: Timestamp::from_micros(header.get() >> 8),
        }
    }

    /// A boxed state is moved out rather than cloned, so it must be [`put`](Self::put) back.
    #[inline(always)]
    pub(super) fn take(&mut self) -> State {
        match self {
            Self::Bucket { header, words } => State::Bucket(Self::unpack(*header, *words)),
            Self::Boxed(boxed) => mem::take(&mut boxed.state),
        }
    }

    /// The limit's kind is part of the fingerprint, so a bucket's key always holds a bucket.
    #[inline(always)]
    pub(super) fn as_bucket(&self) -> Bucket {
        match self {
            Self::Bucket { header, words } => Self::unpack(*header, *words),
            Self::Boxed(_) => Bucket::default(),
        }
    }

    #[inline(always)]
    pub(super) fn put_bucket(&mut self, Bucket { spent, rate, at }: Bucket, limit: &Limit) {
        let capacity_bits = (limit.capacity | 1).ilog2() + (limit.window | 1).ilog2() + 1;
        let header = at.micros() << 8 | u64::from(capacity_bits);
        let packed = spent << RATE_BITS | u128::from(rate);
        *self = Self::Bucket {
            header: NonZeroU64::new(header).unwrap_or(NonZeroU64::MIN),
            words: [packed as u64, (packed >> 64) as u64],
        };
    }

    pub(super) fn put(&mut self, state: State, limit: &Limit) {
        match (state, self) {
            (State::Bucket(bucket), packed) => packed.put_bucket(bucket, limit),
            (state, Self::Boxed(boxed)) => **boxed = BoxedState { state, capacity: limit.capacity },
            (state, packed) => {
                *packed = Self::Boxed(Box::new(BoxedState { state, capacity: limit.capacity }))
            }
        }
    }

    pub(super) fn is_full(&self, now: Timestamp) -> bool {
        match self {
            Self::Bucket { header, words } => {
                let bucket = Self::unpack(*header, *words);
                bucket.spent_at(now) == 0
            }
            Self::Boxed(boxed) => boxed.state.expires_at() <= now,
        }
    }

    pub(super) fn is_live_credit(&self, now: Timestamp) -> bool {
        matches!(self, Self::Boxed(boxed) if boxed.state.is_credit()) && !self.is_full(now)
    }

    /// The spent fraction of the capacity, within a factor of four. It is used only for eviction.
    pub(super) fn spent_fraction(&self, now: Timestamp) -> f32 {
        match self {
            Self::Bucket { header, words } => {
                let bucket = Self::unpack(*header, *words);
                bucket.spent_at(now) as f32 / (1u128 << (header.get() & 127)) as f32
            }
            Self::Boxed(_) if self.is_full(now) => 0.0,
            Self::Boxed(boxed) => boxed.state.last_spent() as f32 / boxed.capacity.max(1) as f32,
        }
    }
}
