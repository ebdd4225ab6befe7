//! Allowances in this process: bounded, sharded, and swept in the background.
//!
//! A key is known only by a 128-bit hash under a random secret, so nobody can aim keys at one
//! shard or at another user's state, and no key's text is held.

mod held;
mod table;

use std::hash::Hasher;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use siphasher::sip128::{Hasher128, SipHasher13};
use smallvec::SmallVec;

use crate::arithmetic::{Cell, Operation, decide};
use crate::random::random;
use crate::time::MILLISECOND;
use crate::{Charge, Clock, Decision};
use table::{Fingerprint, Table};

/// A shard this small grows or is swept in a fraction of a millisecond.
const KEYS_PER_SHARD: usize = 4096;
const MAX_SHARDS: usize = 1 << 16;

/// Every shard is swept once in this many pauses.
const SWEEP_STEPS: usize = 10;
const SWEEP_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct MemoryStore {
    shards: Box<[Shard]>,
    hasher: SipHasher13,
    clock: Clock,
}

/// A cache line each, so that threads in different shards do not slow each other.
#[repr(align(64))]
struct Shard(Mutex<Table>);

impl MemoryStore {
    pub(crate) fn new(max_keys: usize, clock: Clock) -> Arc<Self> {
        let shards = 1 << (max_keys / KEYS_PER_SHARD / 2).clamp(1, MAX_SHARDS).ilog2();
        let store = Arc::new(Self {
            shards: (0..shards).map(|_| Shard(Mutex::new(Table::new(max_keys / shards)))).collect(),
            hasher: SipHasher13::new_with_keys(random(), random()),
            clock,
        });
        let swept = Arc::downgrade(&store);
        // Without the thread the store is still bounded, and a shard sweeps itself before it grows.
        let _ = thread::Builder::new().name("stipend-sweeper".into()).spawn(move || sweep(&swept));
        store
    }

    pub(crate) fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.0.lock().len()).sum()
    }

    /// The charges must name distinct allowances.
    #[inline(always)]
    pub(crate) fn apply(&self, operation: Operation, charges: &[Charge<'_>]) -> Decision {
        let [charge] = charges else { return self.apply_several(operation, charges) };
        let key = self.fingerprint(charge);
        let mut table = self.shards[self.shard_of(key)].0.lock();
        let now = self.clock.timestamp();
        let found = table.find(key);
        let mut cells = [table.check_out(found)];
        let decision = decide(operation, charges, &mut cells, now);
        let [cell] = cells;
        table.check_in(found, key, cell, &charge.terms.limit, now);
        decision
    }

    fn apply_several(&self, operation: Operation, charges: &[Charge<'_>]) -> Decision {
        let keys: SmallVec<[_; 8]> =
            charges.iter().map(|charge| self.fingerprint(charge)).collect();
        // Locking in one order prevents deadlock.
        let mut shards: SmallVec<[_; 8]> = keys.iter().map(|&key| self.shard_of(key)).collect();
        shards.sort_unstable();
        shards.dedup();
        let mut tables: SmallVec<[_; 8]> =
            shards.iter().map(|&at| self.shards[at].0.lock()).collect();
        let table_of = |key| shards.partition_point(|&shard| shard < self.shard_of(key));

        let now = self.clock.timestamp();
        let mut cells: SmallVec<[Cell; 8]> = SmallVec::new();
        for &key in &keys {
            let table = &mut tables[table_of(key)];
            let found = table.find(key);
            cells.push(table.check_out(found));
        }
        let decision = decide(operation, charges, &mut cells, now);
        for ((&key, charge), cell) in keys.iter().zip(charges).zip(cells) {
            // Checking in one key may have moved or dropped another.
            let table = &mut tables[table_of(key)];
            let found = table.find(key);
            table.check_in(found, key, cell, &charge.terms.limit, now);
        }
        decision
    }

    #[inline(always)]
    fn fingerprint(&self, Charge { key, terms, .. }: &Charge<'_>) -> Fingerprint {
        let (kind, length) = terms.limit.shape();
        let length = if terms.limit.months > 0 { length } else { length / MILLISECOND };
        let is_scoped = !key.rule.is_empty() || !key.action.is_empty();
        let mut hasher = self.hasher;
        hasher.write_u64(
            length << 16 | (kind as u64) << 8 | (key.kind as u64) << 1 | u64::from(is_scoped),
        );
        if is_scoped {
            hasher.write_u64((key.rule.len() as u64) << 32 | key.action.len() as u64);
            hasher.write(key.rule.as_bytes());
            hasher.write(key.action.as_bytes());
        }
        hasher.write(key.id.as_bytes());
        let hash = hasher.finish128();
        Fingerprint::new(hash.h1, hash.h2)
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
