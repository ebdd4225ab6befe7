//! The hash table of one shard. It uses open addressing, and evicts from a sample of its entries.
//!
//! A general hash map doubles as it grows, which wastes up to half its memory, and cannot be
//! sampled. This one grows by a quarter, and a lookup usually touches one or two cache lines.

use std::mem;

use super::packed_state::PackedState;
use crate::arithmetic::{LockedState, State};
use crate::model::Limit;
use crate::model::time::Timestamp;

/// An exhausted allowance is evicted only if the whole sample is equally exhausted.
const EVICTION_SAMPLE: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Fingerprint(u64, u64);

impl Fingerprint {
    const VACANT: Self = Self(0, 0);

    #[inline(always)]
    pub(super) fn new(first: u64, second: u64) -> Self {
        Self(first | 1, second)
    }

    #[inline(always)]
    pub(super) fn shard_bits(self) -> usize {
        self.1 as usize
    }
}

struct Entry {
    key: Fingerprint,
    packed: PackedState,
}

impl Entry {
    const VACANT: Self = Self { key: Fingerprint::VACANT, packed: PackedState::EMPTY };

    #[inline(always)]
    fn is_vacant(&self) -> bool {
        self.key.0 == 0
    }
}

/// Linear probing with no tombstones. Unless `entries` is empty, one of them is vacant.
pub(super) struct Table {
    entries: Box<[Entry]>,
    len: usize,
    max_len: usize,
    /// Whether a shared store has the true states. Otherwise the table passes `max_len` rather than
    /// evict credit.
    is_copy: bool,
}

impl Table {
    pub(super) fn new(max_len: usize, is_copy: bool) -> Self {
        Self { entries: Box::default(), len: 0, max_len: max_len.max(1), is_copy }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn home_index(&self, key: Fingerprint) -> usize {
        ((u128::from(key.0) * self.entries.len() as u128) >> 64) as usize
    }

    #[inline(always)]
    fn next_index(&self, at: usize) -> usize {
        if at + 1 == self.entries.len() { 0 } else { at + 1 }
    }

    #[inline(always)]
    pub(super) fn find(&self, key: Fingerprint) -> Option<usize> {
        let mut at = self.home_index(key);
        loop {
            let entry = self.entries.get(at)?;
            if entry.key == key {
                return Some(at);
            }
            if entry.is_vacant() {
                return None;
            }
            at = self.next_index(at);
        }
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, key: Fingerprint) -> Option<&mut PackedState> {
        self.find(key).map(|at| &mut self.entries[at].packed)
    }

    /// Moves out the state at `found`. The caller must return it with `put_state`.
    pub(super) fn take_state(&mut self, found: Option<usize>) -> LockedState {
        found.map_or(State::Full, |at| self.entries[at].packed.take()).into()
    }

    pub(super) fn put_state(
        &mut self,
        found: Option<usize>,
        key: Fingerprint,
        LockedState { state, changed }: LockedState,
        limit: &Limit,
        now: Timestamp,
    ) {
        match (found, state) {
            // A cost of 0 leaves a new allowance full, and must not evict another.
            (None, state) if state.expires_at() <= now => {}
            (Some(at), State::Full) => self.remove(at),
            (Some(_), State::Bucket(_)) if !changed => {}
            (Some(at), state) => self.entries[at].packed.put(state, limit),
            (None, state) => self.insert(key, state, *limit, now),
        }
    }

    #[inline(never)]
    pub(super) fn insert(&mut self, key: Fingerprint, state: State, limit: Limit, now: Timestamp) {
        let has_evicted = self.len >= self.max_len && self.evict_near(key, now);
        if !has_evicted && self.len >= load_limit(self.entries.len()) {
            self.rebuild(now);
        }
        let mut packed = PackedState::EMPTY;
        packed.put(state, &limit);
        self.place(Entry { key, packed });
    }

    fn place(&mut self, entry: Entry) {
        let mut at = self.home_index(entry.key);
        while !self.entries[at].is_vacant() {
            at = self.next_index(at);
        }
        self.entries[at] = entry;
        self.len += 1;
    }

    /// Backward-shift deletion: moves back each later entry whose probe sequence crosses the gap.
    fn remove(&mut self, mut gap: usize) {
        self.entries[gap] = Entry::VACANT;
        self.len -= 1;
        let size = self.entries.len();
        let distance =
            |from: usize, to: usize| if to >= from { to - from } else { to + size - from };
        let mut at = self.next_index(gap);
        while !self.entries[at].is_vacant() {
            if distance(self.home_index(self.entries[at].key), at) >= distance(gap, at) {
                self.entries.swap(gap, at);
                gap = at;
            }
            at = self.next_index(at);
        }
    }

    /// Evicts the least spent allowance near `key`. Positions are random, so the sample is too.
    /// Returns whether the sample had one that may be evicted.
    fn evict_near(&mut self, key: Fingerprint, now: Timestamp) -> bool {
        let start = self.home_index(key);
        let sample =
            (start..self.entries.len()).chain(0..start).filter(|&at| !self.entries[at].is_vacant());
        let ranked = (sample.take(EVICTION_SAMPLE))
            .filter(|&at| self.is_copy || !self.entries[at].packed.is_live_credit(now))
            .map(|at| (self.entries[at].packed.spent_fraction(now), at));
        ranked.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, at)| self.remove(at)).is_some()
    }

    fn count_live(&self, now: Timestamp) -> usize {
        self.entries.iter().filter(|entry| !entry.is_vacant() && !entry.packed.is_full(now)).count()
    }

    /// Drops full allowances, and resizes to leave room for a quarter more keys.
    fn rebuild(&mut self, now: Timestamp) {
        let live = self.count_live(now);
        let room = live + live / 4 + 2;
        let room = if live < self.max_len { room.min(self.max_len) } else { room };
        let vacant = (0..size_for(room)).map(|_| Entry::VACANT).collect();
        self.len = 0;
        for entry in mem::replace(&mut self.entries, vacant) {
            if !entry.is_vacant() && !entry.packed.is_full(now) {
                self.place(entry);
            }
        }
    }

    /// Frees memory once a quarter of the entries are full allowances.
    pub(super) fn sweep(&mut self, now: Timestamp) {
        if self.len > 0 && self.count_live(now) <= self.len - self.len.div_ceil(4) {
            self.rebuild(now);
        }
    }
}

/// Probing is slow above 80% load. These extra entries keep a small table well below that.
const SPARE_ENTRIES: usize = 8;

fn load_limit(size: usize) -> usize {
    size.saturating_sub(SPARE_ENTRIES) * 4 / 5
}

fn size_for(keys: usize) -> usize {
    (keys * 5).div_ceil(4) + SPARE_ENTRIES
}

const _: () = assert!(size_of::<Entry>() <= 40, "memory per key is a published figure");
