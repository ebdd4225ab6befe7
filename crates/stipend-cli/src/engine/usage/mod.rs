//! Metering: the requests and the cost that each key was admitted, over all instances.
//!
//! Requests add to `counters` in memory. Once a second, the `writer` stores what is new as numbered
//! records of the `journal`. One instance at a time runs the `compactor`, which merges the journal
//! into sorted `segment`s, and names those in the `manifest`. A `report` reads both.
//!
//! No record is ever changed, so a write that is repeated counts once. The version of the stored
//! form is in the name of each list.

mod compactor;
mod counters;
mod journal;
mod line;
mod manifest;
mod own;
pub mod query;
mod report;
mod segment;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use stipend::internal::{Meter, Record};
use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::support::record_store::RecordStore;
use crate::config::UsageConfig;
use crate::failure::Failure;
use counters::Counters;
pub use manifest::NearQuota;
pub use report::{Report, Row};

pub struct Usage {
    records: RecordStore,
    config: Mutex<UsageConfig>,
    counters: Arc<Counters>,
    writer: writer::Writer,
    own: own::Cache,
    /// Wakes the compactor after a write to the journal.
    written: Notify,
    /// A thread of its own, so that a merge delays no request. It starts with the first metered rule.
    runtime: OnceLock<Handle>,
}

impl Usage {
    pub fn new(records: RecordStore, config: UsageConfig) -> Arc<Self> {
        Arc::new(Self {
            records,
            config: config.into(),
            counters: Counters::new(config.max_unverified_keys).into(),
            writer: writer::Writer::new(),
            own: own::Cache::new(),
            written: Notify::new(),
            runtime: OnceLock::new(),
        })
    }

    /// Applies the settings, and starts the background work when a rule is first metered.
    pub(super) fn configure(self: &Arc<Self>, config: UsageConfig) -> Result<(), Failure> {
        if config.is_on && !self.is_running() {
            let runtime = super::start_runtime_thread()?;
            runtime.spawn(self.clone().keep_writing());
            runtime.spawn(self.clone().keep_compacting());
            let _ = self.runtime.set(runtime);
        }
        *self.config.lock() = config;
        self.counters.set_max_unverified_keys(config.max_unverified_keys);
        Ok(())
    }

    /// The part that requests add to.
    pub(super) fn meter(&self) -> Arc<dyn Meter> {
        self.counters.clone()
    }

    pub fn is_running(&self) -> bool {
        self.runtime.get().is_some()
    }

    /// Requests that were left out because the buffer was full.
    pub fn dropped(&self) -> u64 {
        self.counters.buffer.lock().dropped
    }

    /// Requests that were added up under the key `other`.
    pub fn unattributed(&self) -> u64 {
        self.counters.unattributed()
    }

    fn config(&self) -> UsageConfig {
        *self.config.lock()
    }

    /// In Unix seconds.
    fn now(&self) -> i64 {
        self.records.now().as_second()
    }
}

fn record(list: &str, key: String, value: String, lifetime: Duration) -> Record {
    Record { list: list.to_owned(), key, value, lifetime, keep: usize::MAX }
}

fn removal(list: &str, key: String) -> Record {
    record(list, key, String::new(), Duration::ZERO)
}
