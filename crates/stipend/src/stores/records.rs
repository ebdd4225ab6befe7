//! Stores expiring records for data other than allowances: overrides, history and the audit trail.
//!
//! Only the `stipend` binary uses this. It is not part of the library's stable API.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;

use super::StoreFuture;
use crate::model::time::{Timestamp, micros};
use crate::system::Clock;

/// The most records that one family of lists holds in memory. The first to expire are evicted.
const MAX_FAMILY_RECORDS: usize = 100_000;

/// The most records in one write to a store. A larger one would delay decisions.
#[cfg(any(feature = "redis", feature = "sqlite", feature = "postgres", feature = "mysql"))]
pub(crate) const RECORDS_PER_WRITE: usize = 50;

/// One entry of a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// `FAMILY` or `FAMILY/NAME`, in at most 250 ASCII bytes.
    pub list: String,
    /// Unique within the list, in at most 250 printable ASCII characters.
    pub key: String,
    /// At most 60,000 bytes.
    pub value: String,
    /// How long the record lasts, on the store's clock. Zero removes it.
    pub lifetime: Duration,
    /// Afterwards, the list keeps only this many keys: its last ones.
    pub keep: usize,
}

/// Part of a list.
#[derive(Debug, Default)]
pub struct Page {
    /// The keys and values of records that have not expired.
    pub records: Vec<(String, String)>,
    /// The key at which the next page starts, if there may be one.
    pub next: Option<String>,
}

impl Page {
    /// The most records that one read looks at, so that it never delays a decision.
    pub const SIZE: usize = 100;

    /// The range of a whole list.
    pub const ALL_KEYS: Range<&'static str> = "".."\x7f";

    /// The first possible key after `key`.
    pub fn key_after(key: &str) -> String {
        format!("{key}\x01")
    }

    /// A page from a read that skips expired records.
    pub(crate) fn of(records: Vec<(String, String)>) -> Self {
        let next = records.get(Self::SIZE - 1).map(|(last, _)| Self::key_after(last));
        Self { records, next }
    }
}

/// Named lists of records, each in the byte order of its keys.
pub trait Records: Send + Sync + 'static {
    /// Adds, replaces or removes records, in order. Up to 50 are written all or none, except that
    /// a Redis Cluster writes one list after another.
    ///
    /// # Errors
    ///
    /// Fails if the store is unavailable, busy or misconfigured. The records may still be written.
    fn put(&self, records: Vec<Record>) -> StoreFuture<'_>;

    /// Like [`put`](Self::put), and then raises the [`notifications`](Self::notifications) of
    /// every process.
    ///
    /// # Errors
    ///
    /// The same as for `put`.
    fn put_and_notify(&self, records: Vec<Record>) -> StoreFuture<'_> {
        self.put(records)
    }

    /// A count that rises after each `put_and_notify` of any process. Reading it costs no round
    /// trip. `None` if the store cannot notify at present, so that a reader must poll.
    fn notifications(&self) -> Option<u64> {
        None
    }

    /// Adds a record, unless its key has one that has not expired.
    ///
    /// # Errors
    ///
    /// Fails if the store is unavailable, busy or misconfigured.
    fn put_if_absent(&self, record: Record) -> StoreFuture<'_>;

    /// Reads the first page of a range of keys.
    ///
    /// # Errors
    ///
    /// Fails if the store is unavailable, busy or misconfigured.
    fn page<'a>(&'a self, list: &'a str, keys: Range<&'a str>) -> StoreFuture<'a, Page>;
}

pub(crate) struct MemoryRecords {
    clock: Clock,
    /// Each family has its own size limit, so that history records cannot evict an override.
    families: Mutex<HashMap<String, Family>>,
}

#[derive(Default)]
struct Family {
    lists: HashMap<String, BTreeMap<String, (String, Timestamp)>>,
    by_expiry: BTreeSet<(Timestamp, String, String)>,
}

fn family_of(list: &str) -> &str {
    list.split_once('/').map_or(list, |(family, _)| family)
}

impl Family {
    fn put(&mut self, Record { list, key, value, lifetime, keep }: Record, now: Timestamp) {
        self.remove(&list, &key);
        let expires = now.plus(micros(lifetime));
        self.by_expiry.insert((expires, list.clone(), key.clone()));
        let records = self.lists.entry(list.clone()).or_default();
        records.insert(key, (value, expires));
        let surplus: Vec<_> =
            records.keys().take(records.len().saturating_sub(keep)).cloned().collect();
        for key in surplus {
            self.remove(&list, &key);
        }
        while let Some((expires, list, key)) = self.by_expiry.first().cloned()
            && (expires <= now || self.by_expiry.len() > MAX_FAMILY_RECORDS)
        {
            self.remove(&list, &key);
        }
    }

    fn remove(&mut self, list: &str, key: &str) {
        let Some(records) = self.lists.get_mut(list) else { return };
        if let Some((key, (_, expires))) = records.remove_entry(key) {
            self.by_expiry.remove(&(expires, list.to_owned(), key));
        }
        if records.is_empty() {
            self.lists.remove(list);
        }
    }
}

impl MemoryRecords {
    pub(crate) fn new(clock: Clock) -> Self {
        Self { clock, families: Mutex::default() }
    }
}

impl Records for MemoryRecords {
    fn put(&self, records: Vec<Record>) -> StoreFuture<'_> {
        Box::pin(async move {
            let now = self.clock.timestamp();
            let mut families = self.families.lock();
            for record in records {
                families.entry(family_of(&record.list).to_owned()).or_default().put(record, now);
            }
            Ok(())
        })
    }

    fn put_if_absent(&self, record: Record) -> StoreFuture<'_> {
        Box::pin(async move {
            let now = self.clock.timestamp();
            let mut families = self.families.lock();
            let family = families.entry(family_of(&record.list).to_owned()).or_default();
            let old = family.lists.get(&record.list).and_then(|list| list.get(&record.key));
            if old.is_none_or(|(_, expires)| *expires <= now) {
                family.put(record, now);
            }
            Ok(())
        })
    }

    fn page<'a>(&'a self, list: &'a str, keys: Range<&'a str>) -> StoreFuture<'a, Page> {
        Box::pin(async move {
            let now = self.clock.timestamp();
            let families = self.families.lock();
            let records = families.get(family_of(list)).and_then(|family| family.lists.get(list));
            let live = (records.into_iter().flat_map(|list| list.range(keys.start.to_owned()..)))
                .take_while(|(key, _)| key.as_str() < keys.end)
                .filter(|(_, (_, expires))| *expires > now)
                .map(|(key, (value, _))| (key.clone(), value.clone()));
            Ok(Page::of(live.take(Page::SIZE).collect()))
        })
    }
}
