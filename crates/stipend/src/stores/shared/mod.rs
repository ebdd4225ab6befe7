//! The part of a shared store that is the same for all of them.
//!
//! A call passes three steps in [`SharedStore::submit`]: `health` fails it at once if its server is
//! down, `refusal_cache` repeats a recent refusal, and `batcher` sends it with other calls. While
//! the store is down, `fallback` counts in this process, and `write_back` charges that afterwards.

mod batcher;
mod deadline;
mod fallback;
mod health;
mod probe;
mod queue;
mod refusal_cache;
mod trial;
mod write_back;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::batch::Call;
use super::budget::BudgetListener;
use super::memory::MemoryStore;
use super::{Batch, Store};
use crate::arithmetic::{Operation, Verdict};
use crate::model::{Charge, Error, ErrorKind, OnError};
use crate::system::Clock;
use batcher::Batcher;
pub(super) use deadline::with_timeout;
use fallback::Fallback;
use health::Health;
use refusal_cache::RefusalCache;

/// An overloaded store is slow and not down, so a batch then gets at least this long.
const MIN_OVERLOAD_TIMEOUT: Duration = Duration::from_secs(2);
const FLUSH_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// Connecting may include TLS and creating tables, so it gets more time than a decision does.
const MIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A longer time-out could overflow a deadline or a database's time-out setting.
const MAX_TIMEOUT: Duration = Duration::from_secs(600);

pub(crate) struct SharedStore {
    pub(crate) store: Box<dyn Store>,
    timeout: Duration,
    clock: Clock,
    batcher: Batcher,
    health: Health,
    refusal_cache: RefusalCache,
    fallback: Fallback,
    listener: Option<StoreListener>,
    budget_listener: Option<BudgetListener>,
}

/// Something that happened to a shared store, for metrics.
pub(crate) enum StoreEvent<'a> {
    RoundTrip { elapsed: Duration, error: Option<&'a Error> },
    Down(&'a Error),
    Back,
}

pub(crate) type StoreListener = Box<dyn Fn(StoreEvent<'_>) + Send + Sync>;

/// A call that has been answered or queued. A settlement is still sent if this is dropped.
pub(crate) enum Submitted {
    /// Boxed, so that the future of a queued call is small.
    Answered(Box<Result<Verdict, Error>>),
    Queued(oneshot::Receiver<Result<Verdict, Error>>),
}

impl From<Result<Verdict, Error>> for Submitted {
    fn from(result: Result<Verdict, Error>) -> Self {
        Self::Answered(Box::new(result))
    }
}

impl Submitted {
    pub(crate) async fn verdict(self) -> Result<Verdict, Error> {
        match self {
            Self::Answered(result) => *result,
            Self::Queued(reply) => reply.await.unwrap_or_else(|_| Err(task_ended())),
        }
    }
}

fn task_ended() -> Error {
    Error::new(ErrorKind::Unavailable, "the task that talks to the store ended")
}

impl SharedStore {
    pub(crate) fn new(
        store: Box<dyn Store>,
        memory: Arc<MemoryStore>,
        on_error: OnError,
        timeout: Duration,
        clock: Clock,
        listener: Option<StoreListener>,
        budget_listener: Option<BudgetListener>,
    ) -> Arc<Self> {
        let (batcher, health, refusal_cache) = Default::default();
        let (timeout, fallback) = (timeout.min(MAX_TIMEOUT), Fallback::new(memory, on_error));
        Arc::new(Self {
            store,
            timeout,
            clock,
            batcher,
            health,
            refusal_cache,
            fallback,
            listener,
            budget_listener,
        })
    }

    pub(crate) fn run_on(&self, runtime: tokio::runtime::Handle) {
        let _ = self.batcher.own_runtime.set(runtime);
    }

    /// Queues the call before it returns, so the calls of one key and queue reach the store in the
    /// order in which they were made. `charges` are those of the call.
    pub(crate) fn submit(
        self: &Arc<Self>,
        call: Call,
        charges: &[Charge<'_>],
        queue: u64,
    ) -> Submitted {
        if let Some(outage) = self.outage_of(queue) {
            return self.fail_unsent(&call, queue, outage).into();
        }
        if self.fallback.has_entries() {
            if call.operation == Operation::Settle && self.fallback.has_unsent(charges) {
                return Ok(self.settle_locally(charges, queue)).into();
            }
            // The store must know what these keys spent in an outage before it decides on them.
            self.write_back_before(charges, queue);
        }
        match call.operation {
            Operation::Take => {
                let now = self.clock.timestamp();
                if let Some(refusal) = self.refusal_cache.get(&call.keys, charges, now) {
                    return Ok(refusal).into();
                }
            }
            Operation::Settle | Operation::Reset | Operation::Grant => {
                self.refusal_cache.remove(&call.keys)
            }
            Operation::Peek | Operation::Renew | Operation::SettleOnce => {}
        }
        self.enqueue(call, queue)
    }

    /// The answer to a call that the store surely has not applied. A settlement is kept for later.
    fn fail_unsent(
        self: &Arc<Self>,
        call: &Call,
        queue: u64,
        error: Error,
    ) -> Result<Verdict, Error> {
        match call.operation {
            Operation::Settle => Ok(self.settle_locally(&call.charges(), queue)),
            _ => Err(error),
        }
    }

    /// Sends one batch. A batch that timed out may have been applied, so it is never repeated.
    async fn transact(
        &self,
        batch: &mut Batch,
        is_overloaded: bool,
        while_waiting: impl Fn(),
    ) -> Result<(), Error> {
        let least = if is_overloaded { MIN_OVERLOAD_TIMEOUT } else { Duration::ZERO };
        let (timeout, began) = (self.timeout.max(least), Instant::now());
        batch.timeout = timeout;
        let result = with_timeout(timeout, self.store.transact(batch), while_waiting).await;
        self.emit(StoreEvent::RoundTrip { elapsed: began.elapsed(), error: result.as_ref().err() });
        if let (Ok(()), Some(listener)) = (&result, &self.budget_listener) {
            for Call { operation, charges, answer, .. } in &batch.calls {
                if let Some(Ok(verdict)) = answer {
                    listener.report(*operation, |index| charges[index].borrow(), verdict);
                }
            }
        }
        result
    }

    /// Waits until nothing is queued and nothing is left to write back, or the store fails.
    pub(crate) async fn flush(self: &Arc<Self>) {
        while self.outage().is_none() && self.fallback.has_entries() && self.write_back_some().await
        {
        }
        while !self.batcher.is_idle() {
            tokio::time::sleep(FLUSH_POLL_INTERVAL).await;
        }
    }

    /// The refusal that a take of `charges` is known to get, without asking the store.
    pub(crate) fn cached_refusal(&self, charges: &[Charge<'_>]) -> Option<Verdict> {
        let keys: Vec<_> = charges.iter().map(Charge::stored_key).collect();
        self.refusal_cache.get(&keys, charges, self.clock.timestamp())
    }

    pub(crate) async fn connect(self: &Arc<Self>) -> Result<(), Error> {
        // A connection is served by the runtime that opens it.
        let shared = self.clone();
        let connecting = self.batcher.runtime()?.spawn(async move { shared.reconnect().await });
        connecting.await.unwrap_or_else(|_| Err(task_ended())).inspect_err(|error| {
            if error.kind() == ErrorKind::Unavailable {
                probe::start(self, error, 0, None);
            }
        })
    }

    async fn reconnect(&self) -> Result<(), Error> {
        with_timeout(self.timeout.max(MIN_CONNECT_TIMEOUT), self.store.connect(), || {}).await
    }

    /// Why the store, or one of its servers, is down.
    pub(crate) fn outage(&self) -> Option<Error> {
        self.health.any_outage()
    }

    fn outage_of(&self, queue: u64) -> Option<Error> {
        self.health.outage(|| self.store.capabilities().server(queue))
    }

    fn emit(&self, event: StoreEvent<'_>) {
        if let Some(listener) = &self.listener {
            listener(event);
        }
    }
}
