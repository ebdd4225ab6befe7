//! The builder of a limiter, which chooses its store, clock and bounds.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::wait::{Timer, WaitQueues};
use super::{Inner, Limiter, RequestListener};
use crate::model::OnError;
use crate::stores::application::ApplicationStore;
use crate::stores::budget::BudgetListener;
use crate::stores::memory::MemoryStore;
use crate::stores::records::MemoryRecords;
use crate::stores::shared::{SharedStore, StoreListener};
use crate::stores::{AllowanceStorage, Store};
use crate::system::Clock;

/// Builds a [`Limiter`].
#[must_use]
pub struct LimiterBuilder {
    store: Option<Box<dyn Store>>,
    clock: Option<Clock>,
    max_keys: Option<usize>,
    timeout: Duration,
    on_error: OnError,
    pub(crate) timer: Option<Arc<dyn Timer>>,
    pub(crate) store_listener: Option<StoreListener>,
    pub(crate) request_listener: Option<RequestListener>,
    pub(crate) budget_listener: Option<BudgetListener>,
}

impl Default for LimiterBuilder {
    fn default() -> Self {
        Self {
            store: None,
            clock: None,
            max_keys: None,
            timeout: Duration::from_millis(250),
            on_error: OnError::Local,
            timer: None,
            store_listener: None,
            request_listener: None,
            budget_listener: None,
        }
    }
}

impl LimiterBuilder {
    /// Keeps allowances in a store that several processes share.
    pub fn store(mut self, store: impl Store) -> Self {
        self.store = Some(Box::new(store));
        self
    }

    /// Lets the application keep its users' allowances, in place of a store.
    pub fn allowance_storage(self, storage: impl AllowanceStorage) -> Self {
        self.store(ApplicationStore::new(storage))
    }

    /// Bounds the allowances held in memory; the default is ten million, or one million
    /// with a store, whose last states are kept for an outage. At the bound, a new key
    /// replaces one that is near to full, so a flood of new keys does not reset a spent one.
    ///
    /// ```
    /// let limiter = stipend::Limiter::builder().max_keys(100_000).build();
    /// ```
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.max_keys = Some(max_keys);
        self
    }

    /// How long the store may take to answer before it counts as down; the default is 250 ms.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// What happens while the store is down; the default is [`OnError::Local`].
    pub fn on_error(mut self, on_error: OnError) -> Self {
        self.on_error = on_error;
        self
    }

    /// Reads the time from this clock, such as a [`ManualClock`](crate::ManualClock).
    pub fn clock(mut self, clock: impl Into<Clock>) -> Self {
        self.clock = Some(clock.into());
        self
    }

    /// Builds the limiter. It does no I/O; see [`Limiter::connect`].
    pub fn build(self) -> Limiter {
        let clock = self.clock.unwrap_or_default();
        let records = self.store.as_ref().and_then(|store| store.capabilities().records());
        let is_shared = self.store.is_some();
        let max_keys = self.max_keys.unwrap_or(if is_shared { 1_000_000 } else { 10_000_000 });
        let memory_listener = self.budget_listener.clone().filter(|_| !is_shared);
        let memory = MemoryStore::new(max_keys, clock.clone(), is_shared, memory_listener);
        Limiter(Arc::new(Inner {
            memory: memory.clone(),
            shared: self.store.map(|store| {
                SharedStore::new(
                    store,
                    memory,
                    self.on_error,
                    self.timeout,
                    clock.clone(),
                    self.store_listener,
                    self.budget_listener,
                )
            }),
            records: records.unwrap_or_else(|| Arc::new(MemoryRecords::new(clock.clone()))),
            clock,
            on_error: self.on_error,
            wait_queues: WaitQueues::new(self.timer, is_shared),
            leases: Default::default(),
            unsettled: Default::default(),
            error_log: Default::default(),
            request_listener: self.request_listener,
        }))
    }
}

impl fmt::Debug for LimiterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimiterBuilder").finish_non_exhaustive()
    }
}
