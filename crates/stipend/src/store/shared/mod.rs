//! What every shared store needs around it: batching, a time-out, outage detection, and the
//! local repeat of a refusal.

mod health;
mod lanes;
mod refusals;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::batch::Call;
use super::{Batch, Store};
use crate::arithmetic::Operation;
use crate::event::Observer;
use crate::{Charge, Clock, Decision, Error, ErrorKind, Event};
use health::Health;
use lanes::{Answer, Lanes};
use refusals::Refusals;

/// Connecting may include TLS and creating tables, so it gets longer than a decision does.
const MIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct SharedStore {
    pub(crate) store: Box<dyn Store>,
    timeout: Duration,
    clock: Clock,
    lanes: Lanes,
    health: Health,
    refusals: Refusals,
    observer: Observer,
}

/// A call that has been sent or queued. Dropping it does not withdraw a settlement.
pub(crate) enum Submitted {
    /// Boxed, so that the future of a queued call is small.
    Answered(Box<Result<Decision, Error>>),
    Queued(Answer),
}

impl Submitted {
    pub(crate) async fn answer(self) -> Result<Decision, Error> {
        match self {
            Self::Answered(answer) => *answer,
            Self::Queued(answer) => answer.await.unwrap_or_else(|_| {
                Err(Error::new(ErrorKind::Unavailable, "the task that talks to the store ended"))
            }),
        }
    }
}

impl SharedStore {
    pub(crate) fn new(
        store: Box<dyn Store>,
        timeout: Duration,
        clock: Clock,
        observer: Observer,
    ) -> Arc<Self> {
        let (lanes, health, refusals) = Default::default();
        Arc::new(Self { store, timeout, clock, lanes, health, refusals, observer })
    }

    pub(crate) async fn connect(self: &Arc<Self>) -> Result<(), Error> {
        self.reconnect().await.inspect_err(|error| {
            if error.kind() == ErrorKind::Unavailable {
                self.declare_down(error, 0, None);
            }
        })
    }

    async fn reconnect(&self) -> Result<(), Error> {
        within(self.timeout.max(MIN_CONNECT_TIMEOUT), self.store.connect()).await
    }

    /// The refusal that a take of `charges` is known to get, without asking the store.
    pub(crate) fn repeat_refusal(&self, charges: &[Charge<'_>]) -> Option<Decision> {
        let keys: Vec<_> = charges.iter().map(Charge::stored_key).collect();
        self.refusals.repeat(&keys, charges, self.clock.timestamp())
    }

    /// Queues at once, so that calls in one lane reach the store in the order they were made.
    pub(crate) fn submit(
        self: &Arc<Self>,
        operation: Operation,
        charges: &[Charge<'_>],
        lane: u64,
    ) -> Submitted {
        if let Some(outage) = self.outage_of(lane) {
            return Submitted::Answered(Box::new(Err(outage)));
        }
        let call = Call::new(operation, charges);
        match operation {
            Operation::Take => {
                if let Some(refusal) =
                    self.refusals.repeat(&call.keys, charges, self.clock.timestamp())
                {
                    return Submitted::Answered(Box::new(Ok(refusal)));
                }
            }
            Operation::Settle | Operation::Reset => self.refusals.forget(&call.keys),
            Operation::Peek | Operation::Renew => {}
        }
        self.enqueue(call, lane)
            .map_or_else(|error| Submitted::Answered(Box::new(Err(error))), Submitted::Queued)
    }

    /// Sends one batch. A batch that timed out may have been applied, so it is never repeated.
    async fn transact(&self, batch: &mut Batch) -> Result<(), Error> {
        batch.timeout = self.timeout;
        let began = tokio::time::Instant::now();
        let done = within(self.timeout, self.store.transact(batch)).await;
        self.observer
            .tell(Event::StoreCall { elapsed: began.elapsed(), error: done.as_ref().err() });
        done
    }
}

pub(super) async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    // The last tenth is counted from when we notice that the rest is over. If it was this process
    // that stalled, the reply is already waiting and only needs its turn.
    let (mut work, last_tenth) = (pin!(work), timeout / 10);
    if let Ok(answer) = tokio::time::timeout(timeout - last_tenth, &mut work).await {
        return answer;
    }
    tokio::time::timeout(last_tenth, work).await.unwrap_or_else(|_| {
        Err(Error::new(
            ErrorKind::Unavailable,
            format!("the store did not answer within {timeout:?}"),
        ))
    })
}
