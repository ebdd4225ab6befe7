//! Blocks: kept in the store, and copied into each instance so that a request needs no read.

mod record;
mod table;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::RwLock;
use stipend::Error;
use stipend::internal::{Page, Record};
use tokio::sync::{Mutex, watch};

pub use record::Block;
pub use table::{Entry, Table};

use super::audit::Change;
use super::record_store::{RecordStore, hash};
use record::LIST;

pub const MAX_BLOCKS: usize = 200_000;

pub struct Blocks {
    records: RecordStore,
    table: RwLock<Table>,
    /// Read without the lock, so that requests pay nothing while there is no block.
    has_any: AtomicBool,
    /// Held from a call to the store until the table has its result, so that an older result never
    /// replaces a newer one.
    updating: Mutex<()>,
    /// Whether a block was added since open streams were last told.
    has_added: AtomicBool,
    additions: watch::Sender<()>,
}

fn only(record_key: &str) -> Range<String> {
    record_key.to_owned()..Page::key_after(record_key)
}

impl Blocks {
    pub fn new(records: RecordStore) -> Self {
        let (table, has_any, updating, has_added, additions) = Default::default();
        Self { records, table, has_any, updating, has_added, additions }
    }

    /// Of the blocks that `search` reports, the one that ends last, unless that has ended.
    #[inline]
    pub fn find(
        &self,
        search: impl for<'t> FnOnce(&'t Table, &mut Vec<&'t Arc<Entry>>),
    ) -> Option<Arc<Entry>> {
        self.has_any.load(Relaxed).then(|| self.list(search).pop())?
    }

    /// Those that `search` reports and that have not ended. The soonest to end is first.
    pub fn list(
        &self,
        search: impl for<'t> FnOnce(&'t Table, &mut Vec<&'t Arc<Entry>>),
    ) -> Vec<Arc<Entry>> {
        let (table, mut found) = (self.table.read(), Vec::new());
        search(&table, &mut found);
        if found.is_empty() {
            return Vec::new();
        }
        let now = self.records.now();
        found.sort_by_key(|entry| entry.block.end());
        found.into_iter().filter(|entry| entry.block.end() > now).cloned().collect()
    }

    /// The `most` that end soonest.
    pub fn first(&self, most: usize) -> Vec<Block> {
        let entries = self.list(|table, found| found.extend(table.all().take(most)));
        entries.iter().map(|entry| entry.block.clone()).collect()
    }

    pub fn count(&self) -> usize {
        self.table.read().len()
    }

    /// Whether exactly this key is blocked, as the store says now.
    pub async fn has(&self, key: &str) -> Result<bool, Error> {
        self.read(&hash(key)).await?;
        Ok(self.table.read().get(&hash(key)).is_some_and(|block| block.end() > self.records.now()))
    }

    /// Stores the block of the change's key, or removes it, together with its audit entry and notice.
    pub(super) async fn write(
        &self,
        block: Option<Block>,
        change: &Change,
        notice: Record,
    ) -> Result<(), Error> {
        let stored = match &block {
            Some(block) => block.record(self.records.now()),
            None => record::removal(&change.key),
        };
        let record_key = stored.key.clone();
        // Where the write is not atomic, this order leaves no change without its audit entry.
        let records = change.records().into_iter().chain([stored, notice]).collect();
        let _updating = self.updating.lock().await;
        self.records.put_and_notify(records).await?;
        change.log();
        self.replace(only(&record_key), block.map(|it| (record_key, it)).into_iter().collect());
        Ok(())
    }

    /// Reads the block of the key that has this hash again.
    pub async fn read(&self, hash: &str) -> Result<(), Error> {
        self.read_range(only(hash), Duration::ZERO).await
    }

    /// Reads all the blocks, with a pause after each page.
    pub async fn load(&self, pause: Duration) -> Result<(), Error> {
        self.read_range(Page::ALL_KEYS.start.into()..Page::ALL_KEYS.end.into(), pause).await
    }

    async fn read_range(&self, keys: Range<String>, pause: Duration) -> Result<(), Error> {
        // Records in memory have no other writer, and there is room for fewer than the table holds.
        let mut next = Some(keys.start).filter(|_| self.records.is_shared());
        while let Some(from) = next {
            let updating = self.updating.lock().await;
            let stored;
            (stored, next) = self.records.page(LIST, &from..&keys.end).await?;
            self.replace(from..next.clone().unwrap_or_else(|| keys.end.clone()), stored);
            drop(updating);
            if next.is_some() && !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
        }
        Ok(())
    }

    fn replace(&self, keys: Range<String>, mut stored: Vec<(String, Block)>) {
        let now = self.records.now();
        stored.retain(|(_, block)| block.end() > now);
        let mut table = self.table.write();
        self.has_added.fetch_or(table.replace(keys, stored), Relaxed);
        self.has_any.store(table.len() > 0, Relaxed);
    }

    /// Changes after blocks have been added.
    pub fn additions(&self) -> watch::Receiver<()> {
        self.additions.subscribe()
    }

    /// Forgets the blocks that have ended, and tells open streams if there are new ones. Each
    /// stream then wakes up, so this is done once for each poll and not for each block.
    pub fn maintain(&self) {
        let now = self.records.now();
        if self.table.read().has_ended(now) {
            let mut table = self.table.write();
            table.remove_ended(now);
            self.has_any.store(table.len() > 0, Relaxed);
        }
        if self.has_added.swap(false, Relaxed) {
            self.additions.send_replace(());
        }
    }
}
