//! The in-memory store. It is sharded and bounded, and a background thread removes full allowances.
//!
//! A key is stored only as two universal hashes with random seeds, never as text. So an attacker
//! cannot choose keys that fall into one shard or collide with another user's key.

mod packed_state;
mod table;

use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use polymur_hash::PolymurHash;
use smallvec::SmallVec;

use super::budget::BudgetListener;
use crate::arithmetic::{
    Allowance, Allowances, LockedState, Operation, State, Verdict, decide, decide_each,
};
use crate::model::time::Timestamp;
use crate::model::{Charge, Limit, LimitKind};
use crate::system::{Clock, random};
use table::{Fingerprint, Table};

/// Smaller shards would fill unevenly, and some would evict before the store is full.
const MIN_KEYS_PER_SHARD: usize = 1 << 13;
/// A shard of this size can still be resized or swept in a few milliseconds.
const MAX_KEYS_PER_SHARD: usize = 1 << 16;
/// This many locks fit in the processor's L1 cache.
const DEFAULT_SHARDS: usize = 256;
const MAX_SHARDS: usize = 1 << 16;

/// Every shard is swept once in this many pauses.
const SWEEP_STEPS: usize = 10;
const SWEEP_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct MemoryStore {
    shards: Box<[Shard]>,
    hashers: [PolymurHash; 2],
    clock: Clock,
    budget_listener: Option<BudgetListener>,
}

/// Aligned to a cache line, to avoid false sharing between shards.
#[repr(align(64))]
struct Shard(Mutex<Table>);

impl MemoryStore {
    /// With `is_copy`, a shared store has the true states.
    pub(crate) fn new(
        max_keys: usize,
        clock: Clock,
        is_copy: bool,
        budget_listener: Option<BudgetListener>,
    ) -> Arc<Self> {
        let wanted =
            DEFAULT_SHARDS.clamp(max_keys / MAX_KEYS_PER_SHARD, max_keys / MIN_KEYS_PER_SHARD);
        let shards = 1 << wanted.clamp(1, MAX_SHARDS).ilog2();
        let store = Arc::new(Self {
            shards: (0..shards)
                .map(|_| Shard(Mutex::new(Table::new(max_keys / shards, is_copy))))
                .collect(),
            hashers: [(); 2].map(|()| PolymurHash::from_u64x2_seed(random(), random())),
            clock,
            budget_listener,
        });
        let weak = Arc::downgrade(&store);
        // The thread is optional: the store is still bounded, and a shard is swept before it grows.
        let _ = thread::Builder::new().name("stipend-sweeper".into()).spawn(move || sweep(&weak));
        store
    }

    pub(crate) fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.0.lock().len()).sum()
    }

    /// The fast path for most decisions: a take from one bucket with a count above 0.
    #[inline(always)]
    pub(crate) fn take_from_bucket(&self, charge: &Charge<'_>) -> Verdict {
        let before_lock = self.clock.timestamp();
        // The compiler then leaves out the code for the other kinds.
        let mut charge = *charge;
        charge.terms.limit.kind = LimitKind::Bucket;
        let (charge, key) = (&charge, self.fingerprint(&charge));
        let mut table = self.shards[self.shard_of(key)].0.lock();
        let packed = table.get_mut(key);
        // The clock was read first, so that the processor can hash at the same time. That reading
        // is valid unless another thread has since written or removed the key.
        let (bucket, now) = match packed.as_ref().map(|packed| packed.as_bucket()) {
            Some(bucket) if bucket.at <= before_lock => (bucket, before_lock),
            bucket => (bucket.unwrap_or_default(), self.clock.timestamp()),
        };
        let mut states = [bucket.into()];
        let mut result = Allowance::placeholder(charge.limit());
        let allowed =
            decide_each(Operation::Take, charge.as_ref(), &mut states, now, |one| result = one);
        match (states, packed) {
            ([LockedState { changed: false, .. }], _) => {}
            ([LockedState { state, .. }], Some(packed)) => {
                packed.put_bucket(state, &charge.terms.limit)
            }
            ([LockedState { state, .. }], None) => {
                table.insert(key, State::Bucket(state), charge.limit(), now)
            }
        }
        Verdict {
            allowed,
            allowances: Allowances::from_const([Allowance { limit: charge.limit(), ..result }]),
        }
    }

    /// The charges must name distinct allowances.
    pub(crate) fn decide(&self, operation: Operation, charges: &[Charge<'_>]) -> Verdict {
        let keys: SmallVec<[_; 4]> =
            charges.iter().map(|charge| self.fingerprint(charge)).collect();
        // Locking in one order prevents deadlock.
        let mut shards: SmallVec<[_; 4]> = keys.iter().map(|&key| self.shard_of(key)).collect();
        shards.sort_unstable();
        shards.dedup();
        let mut tables: SmallVec<[_; 4]> =
            shards.iter().map(|&at| self.shards[at].0.lock()).collect();
        let table_of = |key| shards.partition_point(|&shard| shard < self.shard_of(key));

        let now = self.clock.timestamp();
        let mut states: SmallVec<[LockedState; 4]> = SmallVec::new();
        for &key in &keys {
            let table = &mut tables[table_of(key)];
            let found = table.find(key);
            states.push(table.take_state(found));
        }
        let verdict = decide(operation, charges, &mut states, now);
        for ((&key, charge), state) in keys.iter().zip(charges).zip(states) {
            // Look the key up again, since saving another key may have moved or evicted it.
            let table = &mut tables[table_of(key)];
            let found = table.find(key);
            table.put_state(found, key, state, &charge.terms.limit, now);
        }
        drop(tables);
        if let Some(listener) = &self.budget_listener {
            listener.report(operation, |index| charges[index], &verdict);
        }
        verdict
    }

    /// Sets a state that was read from a shared store.
    pub(crate) fn replace(&self, charge: &Charge<'_>, state: State, now: Timestamp) {
        let key = self.fingerprint(charge);
        let mut table = self.shards[self.shard_of(key)].0.lock();
        let found = table.find(key);
        table.put_state(found, key, LockedState { state, changed: true }, &charge.terms.limit, now);
    }

    #[inline(always)]
    fn fingerprint(&self, Charge { key, terms, .. }: &Charge<'_>) -> Fingerprint {
        // Distinguishes the same limits as `Limit::shape`, without branches. A window has 45 bits.
        let Limit { window, months, kind, .. } = terms.limit;
        let shape = window << 12 | u64::from(months) << 8 | (kind as u64) << 4 | key.kind as u64;
        let mut tweaks = [shape; 2];
        if !key.rule.is_empty() || !key.action.is_empty() {
            tweaks = self.hash_scope(tweaks, key.rule, key.action);
        }
        // Polymur has one code path for these lengths, so the two hashes share loads and branches.
        let [first, second] = match key.id.len() {
            8..=21 => self.hash_inline(key.id, tweaks),
            _ => self.hash(key.id, tweaks),
        };
        Fingerprint::new(first, second)
    }

    /// Polymur adds the tweak to a 61-bit sum, so the tweak is shifted to prevent an overflow.
    fn hash_scope(&self, tweaks: [u64; 2], rule: &str, action: &str) -> [u64; 2] {
        [rule, action]
            .iter()
            .fold(tweaks, |tweaks, part| self.hash(part, tweaks).map(|hash| hash >> 4))
    }

    #[inline(never)]
    fn hash(&self, text: &str, tweaks: [u64; 2]) -> [u64; 2] {
        self.hash_inline(text, tweaks)
    }

    #[inline(always)]
    fn hash_inline(&self, text: &str, tweaks: [u64; 2]) -> [u64; 2] {
        let [first, second] = &self.hashers;
        [first.hash_with_tweak(text, tweaks[0]), second.hash_with_tweak(text, tweaks[1])]
    }

    #[inline(always)]
    fn shard_of(&self, key: Fingerprint) -> usize {
        key.shard_bits() & (self.shards.len() - 1)
    }
}

fn sweep(store: &Weak<MemoryStore>) {
    for step in (0..SWEEP_STEPS).cycle() {
        thread::sleep(SWEEP_PAUSE);
        let Some(store) = store.upgrade() else { return };
        for shard in store.shards.iter().skip(step).step_by(SWEEP_STEPS) {
            shard.0.lock().sweep(store.clock.timestamp());
        }
    }
}
