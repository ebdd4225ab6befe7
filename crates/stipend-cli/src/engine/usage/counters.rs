//! Counts usage on the request path, with one set of counters for each thread, and holds what the
//! store has not taken yet.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use hashbrown::{DefaultHashBuilder, HashMap, HashSet, HashTable};
use parking_lot::Mutex;
use stipend::internal::{
    Correction, Meter, Selector, Subject, Throttle, Used, billing_period, is_billed_alike,
};
use stipend::policy::Match;
use thread_local::ThreadLocal;

use super::line::{self, HOUR};

/// The most entries that wait for the store. Each is one key, rule and hour.
pub(super) const MAX_BUFFERED: usize = 500_000;

/// A counter that is unused for this many sweeps is dropped. Making one costs more than keeping it.
const MAX_IDLE_SWEEPS: u8 = 10;

/// The share of a quota, in percent, from which a key is near it.
const NEAR_PERCENT: u64 = 80;

/// The key of the usage that is past `max_unverified_keys`.
const OTHER: &str = "other";

/// One hour of one series.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Slot {
    pub series: Arc<str>,
    pub period_start: i64,
    pub hour: i64,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Amount {
    pub requests: i64,
    pub cost: i64,
    /// As in [`Line::quota`](line::Line::quota).
    pub quota: Option<(u64, u64)>,
}

#[derive(Default)]
pub(super) struct Buffer {
    pub amounts: HashMap<Slot, Amount>,
    pub dropped: u64,
    /// How many times the writer has emptied it.
    pub edition: u64,
}

struct Counter {
    found: Match,
    /// The part of the slot's hour that is in its billing period.
    span: Range<i64>,
    slot: Slot,
    amount: Amount,
    idle_sweeps: u8,
    hash: u64,
}

/// The hashes of the keys that callers can invent, which this process has metered in `month`.
#[derive(Default)]
struct Unverified {
    month: Range<i64>,
    hashes: HashSet<u64>,
}

#[derive(Default)]
pub(super) struct Counters {
    threads: ThreadLocal<Mutex<HashTable<Counter>>>,
    hasher: DefaultHashBuilder,
    pub buffer: Mutex<Buffer>,
    unverified: Mutex<Unverified>,
    max_unverified_keys: AtomicUsize,
    unattributed: AtomicU64,
    logs: [Throttle; 2],
}

impl Slot {
    fn new(key: &str, rule: &str, period: &Range<i64>, at: i64) -> Self {
        let series = line::series(key, rule, period).into();
        Self { series, period_start: period.start, hour: line::unit(at, HOUR).start }
    }
}

impl Amount {
    fn add(&mut self, other: Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.cost = self.cost.saturating_add(other.cost);
        if other.requests > 0 {
            self.quota = other.quota;
        }
    }
}

impl Buffer {
    /// Corrections that lower the usage have room of their own, since losing one would overcount.
    fn add(&mut self, slot: Slot, amount: Amount) {
        let room = if amount.cost < 0 || amount.requests < 0 { 2 } else { 1 } * MAX_BUFFERED;
        if self.amounts.len() < room || self.amounts.contains_key(&slot) {
            self.amounts.entry(slot).or_default().add(amount);
        } else {
            self.dropped += amount.requests.unsigned_abs().max(1);
        }
    }
}

/// Whether the key comes from a source of users or from the application, and not from the caller.
fn is_verified(subject: &Subject) -> bool {
    !subject.is_token() && subject.by().iter().all(|by| by.needs_user() || *by == Selector::Global)
}

impl Counters {
    pub fn new(max_unverified_keys: usize) -> Self {
        Self { max_unverified_keys: max_unverified_keys.into(), ..Self::default() }
    }

    pub fn set_max_unverified_keys(&self, max: usize) {
        self.max_unverified_keys.store(max, Relaxed);
    }

    pub fn unattributed(&self) -> u64 {
        self.unattributed.load(Relaxed)
    }

    /// Returns the edition of the buffer that has it.
    pub fn correct(&self, Correction { key, rule, period, at, requests, cost }: Correction) -> u64 {
        let slot = match key {
            Some(key) => Slot::new(&key, &rule, &period, at),
            None => Slot::new(OTHER, &rule, &line::month(at), at),
        };
        let mut buffer = self.buffer.lock();
        buffer.add(slot, Amount { requests, cost, quota: None });
        buffer.edition
    }

    /// Moves what the threads have counted into the buffer.
    pub fn sweep(&self) {
        for table in self.threads.iter() {
            let mut counted = Vec::new();
            table.lock().retain(|counter| {
                let amount = std::mem::take(&mut counter.amount);
                counter.idle_sweeps += 1;
                if amount != Amount::default() {
                    counter.idle_sweeps = 0;
                    counted.push((counter.slot.clone(), amount));
                }
                counter.idle_sweeps < MAX_IDLE_SWEEPS
            });
            let mut buffer = self.buffer.lock();
            let dropped = buffer.dropped;
            counted.into_iter().for_each(|(slot, amount)| buffer.add(slot, amount));
            if buffer.dropped > dropped && self.logs[0].due().is_some() {
                tracing::error!(requests = buffer.dropped, "usage is lost, as its buffer is full");
            }
        }
    }

    /// Whether a key that callers can invent is one of those that are metered this month.
    fn has_room(&self, key: &str, at: i64) -> bool {
        let (hash, mut seen) = (self.hasher.hash_one(key), self.unverified.lock());
        if at >= seen.month.end {
            *seen = Unverified { month: line::month(at), hashes: HashSet::new() };
        }
        if seen.hashes.len() < self.max_unverified_keys.load(Relaxed) {
            seen.hashes.insert(hash);
        }
        seen.hashes.contains(&hash)
    }

    fn add_to_other(&self, rule: &str, at: i64, amount: Amount) {
        self.unattributed.fetch_add(amount.requests.unsigned_abs(), Relaxed);
        if self.logs[1].due().is_some() {
            tracing::warn!(rule, "keys past usage.max_unverified_keys are metered as `{OTHER}`");
        }
        let slot = Slot::new(OTHER, rule, &line::month(at), at);
        self.buffer.lock().add(slot, Amount { quota: None, ..amount });
    }
}

impl Meter for Counters {
    /// A key's further requests in the same hour allocate nothing.
    fn add(&self, found: &Match, Used { at, requests, cost, quota }: Used) -> bool {
        let quota = quota.filter(|(spent, size)| spent * 100 >= size * NEAR_PERCENT);
        let amount = Amount { requests: requests as i64, cost: cost as i64, quota };
        let (key, mut table) = (found.key(), self.threads.get_or_default().lock());
        let hash = self.hasher.hash_one((key.id(), key.rule()));
        let is_same = |it: &Counter| it.span.contains(&at) && is_billed_alike(&it.found, found);
        if let Some(counter) = table.find_mut(hash, is_same) {
            counter.amount.add(amount);
            return true;
        }
        let subject = Subject::of(found);
        let name = subject.to_string();
        if !is_verified(&subject) && !self.has_room(&name, at) {
            self.add_to_other(key.rule(), at, amount);
            return false;
        }
        let period = billing_period(found, at);
        let slot = Slot::new(&name, key.rule(), &period, at);
        let span = slot.hour.max(period.start)..(slot.hour + HOUR).min(period.end);
        let counter = Counter { found: found.clone(), span, slot, amount, idle_sweeps: 0, hash };
        table.insert_unique(hash, counter, |counter| counter.hash);
        true
    }
}
