//! Caches refusals for up to a second, so that a flood from a refused key does not reach the store.
//!
//! The cache holds the state that refused, not the verdict. Deciding on that state again gives the
//! right figures for a later time and a higher cost.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;

use crate::arithmetic::{Operation, State, Verdict, decide};
use crate::model::time::{SECOND, Timestamp, micros};
use crate::model::{Charge, Limit, Terms};
use crate::stores::batch::Call;

/// The size of each generation. When it is full, further refused keys are asked of the store.
const MAX_ENTRIES: usize = 50_000;

#[derive(Default)]
pub(super) struct RefusalCache(Mutex<Generations>);

/// Nothing is kept for over a second, so the older generation is dropped whole, with no scan.
#[derive(Default)]
struct Generations {
    current: HashMap<String, Refusal>,
    previous: HashMap<String, Refusal>,
    current_since: Timestamp,
}

struct Refusal {
    limit: Limit,
    cost: u64,
    state: State,
    store_time: Timestamp,
    /// The store decided between these two local times. The lifetime counts from `sent`, so the cache
    /// never refuses for too long. Waits count from `received`, so a retry time is never too early.
    sent: Timestamp,
    received: Timestamp,
    lifetime: u64,
}

impl Generations {
    fn remove(&mut self, keys: &[String]) {
        for generation in [&mut self.current, &mut self.previous] {
            // The cache is usually empty, and the keys then need not be hashed.
            if !generation.is_empty() {
                for key in keys {
                    generation.remove(key);
                }
            }
        }
    }
}

impl RefusalCache {
    /// Of the charges that are known to be refused, the one with the longest wait.
    pub(super) fn get(
        &self,
        keys: &[String],
        charges: &[Charge<'_>],
        now: Timestamp,
    ) -> Option<Verdict> {
        let cache = self.0.lock();
        let refusals = keys.iter().zip(charges).enumerate().filter_map(|(index, (key, charge))| {
            let refusal = cache.current.get(key).or_else(|| cache.previous.get(key))?;
            let applies = (refusal.sent..refusal.sent.plus(refusal.lifetime)).contains(&now)
                && charge.terms.limit == refusal.limit
                && charge.terms.cost >= refusal.cost;
            let mut states = [applies.then(|| refusal.state.clone())?.into()];
            let store_now = refusal.store_time.plus(now.since(refusal.received));
            let mut verdict = decide(Operation::Peek, charge.as_ref(), &mut states, store_now);
            verdict.allowances.first_mut()?.charge = index;
            (!verdict.allowed).then_some(verdict)
        });
        refusals.max_by_key(|refusal| refusal.allowances[0].retry_after().unwrap_or(Duration::MAX))
    }

    pub(super) fn remove(&self, keys: &[String]) {
        self.0.lock().remove(keys);
    }

    /// Adds a batch's refusals, and removes the other keys that it used. Returns whether it added any.
    pub(super) fn update(&self, calls: &mut [Call], sent: Timestamp, received: Timestamp) -> bool {
        let mut has_added = false;
        let mut cache = self.0.lock();
        if received.micros().abs_diff(cache.current_since.micros()) >= SECOND {
            cache.previous = std::mem::take(&mut cache.current);
            cache.current_since = received;
        }
        for call in calls {
            let Some(Ok(verdict)) = &call.answer else { continue };
            match (call.operation, verdict.tightest(), call.refusing_state.take()) {
                (Operation::Renew, ..) | (Operation::Peek, _, Some(_)) => {}
                (Operation::Take, Some(allowance), Some(state))
                    if cache.current.len() < MAX_ENTRIES =>
                {
                    let Terms { limit, cost, .. } = call.charges[allowance.charge].borrow().terms;
                    let refusal = Refusal {
                        limit,
                        cost,
                        state,
                        store_time: allowance.at,
                        sent,
                        received,
                        lifetime: allowance.retry_after().map_or(SECOND, micros).min(SECOND),
                    };
                    cache.current.insert(call.keys[allowance.charge].clone(), refusal);
                    has_added = true;
                }
                _ => cache.remove(&call.keys),
            }
        }
        has_added
    }
}
