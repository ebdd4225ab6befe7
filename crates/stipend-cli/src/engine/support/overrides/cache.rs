//! This instance's copy of the overrides. A change to it costs the same however many there are.
//!
//! An override that has ended is kept for a while, because the clock may be wrong and step back.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use std::time::SystemTime;

use arc_swap::{ArcSwap, Guard};
use jiff::Timestamp;
use parking_lot::Mutex;
use stipend::internal::{self, Subject};
use tokio::time::Instant;

use super::record::Override;

/// Measured by the monotonic clock.
const KEEP_ENDED: Duration = Duration::from_hours(1);
const MAX_ENDED: usize = 20_000;

#[derive(Default)]
pub(super) struct Cache {
    /// The overrides in force, for decisions. It changes only while `entries` is locked.
    table: ArcSwap<internal::Overrides>,
    entries: Mutex<Entries>,
}

/// Both maps are by record key.
#[derive(Default)]
struct Entries {
    active: BTreeMap<String, Arc<Override>>,
    ended: BTreeMap<String, (Arc<Override>, Instant)>,
}

impl Entries {
    fn insert(&mut self, table: &mut internal::Overrides, key: String, one: Arc<Override>) {
        if let (Some(subject), Ok(limits), Ok(ends)) =
            (subject(&one), one.limit.parse(), one.until.map(SystemTime::try_from).transpose())
        {
            table.insert(&one.rule, subject, limits, one.raise, ends);
        }
        self.ended.remove(&key);
        self.active.insert(key, one);
    }

    /// Removes an override. One that has ended by `now` is kept with those that have.
    fn remove(&mut self, table: &mut internal::Overrides, key: &str, now: Timestamp) {
        let Some((key, one)) = self.active.remove_entry(key) else { return };
        subject(&one).inspect(|subject| table.remove(&one.rule, subject));
        if one.end() <= now && self.ended.len() < MAX_ENDED {
            self.ended.insert(key, (one, Instant::now()));
        }
    }
}

fn subject(one: &Override) -> Option<Subject> {
    // A stored IPv6 key already has its prefix, so the one given here has no effect.
    Subject::parse(&one.key, 128).ok()
}

impl Cache {
    #[inline]
    pub(super) fn table(&self) -> Guard<Arc<internal::Overrides>> {
        self.table.load()
    }

    pub(super) fn count(&self) -> usize {
        self.entries.lock().active.len()
    }

    /// The overrides in force that have these record keys. The soonest to end is first.
    pub(super) fn list(&self, keys: Range<String>) -> Vec<Arc<Override>> {
        let mut list: Vec<_> =
            self.entries.lock().active.range(keys).map(|(_, one)| one.clone()).collect();
        list.sort_by_key(|one| one.end());
        list
    }

    /// Makes a range of keys match what the store has. Overrides that have ended stay as they are.
    pub(super) fn replace(
        &self,
        keys: Range<String>,
        stored: Vec<(String, Override)>,
        now: Timestamp,
    ) {
        let stored = BTreeMap::from_iter(stored);
        self.change(|entries, table| {
            let known = entries.active.range(keys).map(|(key, _)| key);
            let missing: Vec<_> = known.filter(|key| !stored.contains_key(*key)).cloned().collect();
            missing.iter().for_each(|key| entries.remove(table, key, now));
            for (key, one) in stored {
                if entries.active.get(&key).is_none_or(|known| **known != one) {
                    let has_ended = one.end() <= now;
                    entries.insert(table, key.clone(), one.into());
                    if has_ended {
                        entries.remove(table, &key, now);
                    }
                }
            }
        });
    }

    /// Forgets the ended overrides of a range that somebody has changed.
    pub(super) fn forget_ended(&self, keys: Range<String>) {
        self.entries.lock().ended.extract_if(keys, |_, _| true).for_each(drop);
    }

    /// Ends the overrides that are due. Returns those that are in force again, since the clock has
    /// stepped back.
    pub(super) fn follow_clock(&self, now: Timestamp) -> Vec<Arc<Override>> {
        let mut resumed = Vec::new();
        self.change(|entries, table| {
            let due = entries.active.iter().filter(|(_, one)| one.end() <= now);
            let due: Vec<_> = due.map(|(key, _)| key.clone()).collect();
            due.iter().for_each(|key| entries.remove(table, key, now));
            entries.ended.retain(|_, (one, since)| {
                resumed.extend((one.end() > now).then(|| one.clone()));
                since.elapsed() < KEEP_ENDED
            });
            resumed.iter().for_each(|one| entries.insert(table, one.record_key(), one.clone()));
        });
        resumed
    }

    fn change(&self, change: impl FnOnce(&mut Entries, &mut internal::Overrides)) {
        let mut entries = self.entries.lock();
        let mut table = internal::Overrides::clone(&self.table.load());
        change(&mut entries, &mut table);
        self.table.store(table.into());
    }
}
