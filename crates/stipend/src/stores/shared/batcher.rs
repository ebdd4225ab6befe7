//! Groups calls into batches, without a timer.
//!
//! Each queue has at most one batch in flight. A call is sent at once if its queue is idle. The
//! calls that arrive before the reply form the next batch. A caller has no timer either: its batch
//! has a time-out, and a call that waits too long for a batch is shed.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::health::is_outage;
use super::queue::{BatchSize, Entry, Queue};
use super::{SharedStore, Submitted, probe};
use crate::arithmetic::{Operation, Verdict};
use crate::model::{Error, ErrorKind};
use crate::stores::batch::{Batch, Call};

const MAX_QUEUED: usize = 65_536;
/// This many batches in flight are overload too. A cluster has a queue for each slot.
const MANY_QUEUES: usize = 256;
/// How long a call is tried again while another transaction has locked what it needs.
const MAX_LOCK_WAIT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Batcher {
    queues: Mutex<Queues>,
    /// If set, batches are sent from here, and not from the caller's runtime.
    pub(super) own_runtime: OnceLock<Handle>,
    /// Used when a concurrent slot is released on a thread that has no runtime.
    first_runtime: OnceLock<Handle>,
}

#[derive(Default)]
struct Queues {
    /// A queue is in this map exactly while its [`Worker`] runs.
    by_id: HashMap<u64, Queue>,
    total_len: usize,
    batch_size: BatchSize,
}

impl Batcher {
    pub(super) fn runtime(&self) -> Result<Handle, Error> {
        if let Some(own) = self.own_runtime.get() {
            return Ok(own.clone());
        }
        let current = Handle::try_current().ok();
        if let Some(current) = &current {
            self.first_runtime.get_or_init(|| current.clone());
        }
        (current.or_else(|| self.first_runtime.get().cloned()))
            .ok_or_else(|| Error::new(ErrorKind::Setup, "a shared store needs a Tokio runtime"))
    }

    fn is_empty(&self, queue: u64) -> bool {
        self.queues.lock().by_id.get(&queue).is_none_or(|queue| queue.0.is_empty())
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queues.lock().by_id.is_empty()
    }
}

impl SharedStore {
    pub(super) fn enqueue(self: &Arc<Self>, call: Call, queue: u64) -> Submitted {
        let runtime = match self.batcher.runtime() {
            Ok(runtime) => runtime,
            Err(error) => return Err(error).into(),
        };
        let (reply, receiver) = oneshot::channel();
        let entry = Entry { call, reply, queued_at: Instant::now() };
        let queues = self.batcher.queues.lock();
        // The other calls need no bound of their own, since each follows an admission.
        if queues.total_len >= MAX_QUEUED && entry.can_be_shed() {
            return Err(overloaded()).into();
        }
        self.push(queues, queue, entry, &runtime);
        Submitted::Queued(receiver)
    }

    fn push(
        self: &Arc<Self>,
        mut queues: MutexGuard<'_, Queues>,
        queue: u64,
        entry: Entry,
        runtime: &Handle,
    ) {
        let is_idle = !queues.by_id.contains_key(&queue);
        queues.by_id.entry(queue).or_default().0.push_back(entry);
        queues.total_len += 1;
        drop(queues);
        if is_idle {
            // The worker is a separate task, so the batch goes on if one of its callers leaves.
            runtime.spawn(Worker { shared: self.clone(), queue, is_running: true }.run());
        }
    }

    /// Answers the excess of a long queue as busy. A call that stays has a third of the time-out
    /// left for its own batch. Returns whether it shed any.
    fn shed(&self, id: u64) -> bool {
        let (now, mut queues) = (Instant::now(), self.batcher.queues.lock());
        let Queues { by_id, batch_size, total_len } = &mut *queues;
        let Some(queue) = by_id.get_mut(&id) else { return false };
        let shed = queue.shed(batch_size, |entry| now - entry.queued_at > self.timeout * 2 / 3);
        *total_len -= shed.len();
        drop(queues);
        if shed.is_empty() {
            return false;
        }
        // Answering thousands takes time, so it is done while the store works on the next batch.
        tokio::spawn(async move {
            let error = overloaded();
            shed.into_iter().for_each(|entry| drop(entry.reply.send(Err(error.clone()))));
        });
        true
    }

    async fn send_batch(self: &Arc<Self>, queue: u64, entries: Vec<Entry>) {
        let outage = self.outage_of(queue);
        let (mut calls, mut replies) =
            (Vec::with_capacity(entries.len()), Vec::with_capacity(entries.len()));
        for entry in entries {
            if let Some(outage) = &outage {
                let _ = entry.reply.send(self.fail_unsent(&entry.call, queue, outage.clone()));
            } else if !entry.can_be_shed() || !entry.reply.is_closed() {
                calls.push(entry.call);
                replies.push((entry.reply, entry.queued_at));
            }
        }
        if calls.is_empty() {
            return;
        }

        let mut batch = Batch::new(calls, self.clock.clone());
        batch.queue = queue;
        self.decide_batch(&mut batch).await;
        for (mut call, (reply, queued_at)) in batch.calls.into_iter().zip(replies) {
            let undecided =
                || Err(Error::new(ErrorKind::Setup, "the store did not call `Batch::decide`"));
            let answer =
                match (call.next_queue.take(), call.answer.take().unwrap_or_else(undecided)) {
                    (Some(next_queue), _)
                        if queued_at.elapsed() < MAX_LOCK_WAIT.max(self.timeout) =>
                    {
                        let entry = Entry { call, reply, queued_at };
                        self.push(
                            self.batcher.queues.lock(),
                            next_queue,
                            entry,
                            &Handle::current(),
                        );
                        continue;
                    }
                    (Some(_), Err(error)) => self.fail_unsent(&call, queue, error),
                    (_, answer) => answer,
                };
            if let Err(Ok(verdict)) = reply.send(answer) {
                self.refund_undelivered(&call, &verdict, queue);
            }
        }
    }

    /// Gives every call its answer, and learns from the result.
    async fn decide_batch(self: &Arc<Self>, batch: &mut Batch) {
        let (queue, sent, start) = (batch.queue, self.clock.timestamp(), Instant::now());
        let is_overloaded = self.health.is_overloaded(start);
        let result =
            self.transact(batch, is_overloaded, || _ = is_overloaded && self.shed(queue)).await;
        match result {
            Err(error) => {
                if is_outage(&error) && !self.store.capabilities().fails_by_queue() {
                    probe::start(self, &error, queue, Some(batch.charge(0)));
                }
                return batch.fail_calls(&error);
            }
            // The time that a batch waited for a lock says nothing about its size.
            Ok(()) if batch.is_contended => {}
            Ok(()) => {
                let charges = batch.calls.iter().map(|call| call.charges.len()).sum();
                self.batcher.queues.lock().batch_size.record(
                    charges,
                    start.elapsed(),
                    self.timeout,
                );
            }
        }
        self.remember_states(batch);
        if self.refusal_cache.update(&mut batch.calls, sent, self.clock.timestamp()) {
            self.remove_stale_refusals(queue);
        }
        let is_slow = start.elapsed() > self.timeout / 2 && !batch.is_contended;
        if is_slow || self.batcher.queues.lock().by_id.len() >= MANY_QUEUES {
            self.health.record_overload(Instant::now());
        }
    }

    /// Undoes an admission whose caller has left.
    fn refund_undelivered(self: &Arc<Self>, call: &Call, verdict: &Verdict, queue: u64) {
        if call.operation == Operation::Take && verdict.allowed {
            let refunds: Vec<_> = (verdict.allowances.iter())
                .map(|paid| call.charges[paid.charge].borrow().settlement(paid.at, 0))
                .collect();
            self.submit(Call::new(Operation::Settle, &refunds), &refunds, queue);
        }
    }

    /// A settlement, reset or grant that was queued during the batch outdates the batch's refusals.
    fn remove_stale_refusals(&self, queue: u64) {
        let queues = self.batcher.queues.lock();
        for Entry { call, .. } in queues.by_id.get(&queue).into_iter().flat_map(|queue| &queue.0) {
            if matches!(call.operation, Operation::Settle | Operation::Reset | Operation::Grant) {
                self.refusal_cache.remove(&call.keys);
            }
        }
    }
}

fn overloaded() -> Error {
    Error::new(ErrorKind::Busy, "more calls are waiting than the store can answer in time")
}

/// The task that sends one queue's batches until the queue is empty.
struct Worker {
    shared: Arc<SharedStore>,
    queue: u64,
    is_running: bool,
}

impl Worker {
    async fn run(mut self) {
        while let Some(entries) = self.next_batch() {
            self.shared.send_batch(self.queue, entries).await;
            // A caller that was just answered may call again at once. A new task for that call would
            // make Tokio wake another thread, which takes longer than Redis does.
            if self.shared.batcher.is_empty(self.queue) {
                tokio::task::yield_now().await;
            }
        }
    }

    fn next_batch(&mut self) -> Option<Vec<Entry>> {
        let shared = &self.shared;
        let is_up = shared.outage_of(self.queue).is_none();
        if is_up && shared.shed(self.queue) {
            shared.health.record_overload(Instant::now());
        }
        let mut queues = shared.batcher.queues.lock();
        let Queues { by_id, batch_size, total_len } = &mut *queues;
        let queue = by_id.get_mut(&self.queue)?;
        let batch = queue.next_batch(batch_size);
        *total_len -= batch.len();
        if is_up && !queue.0.is_empty() {
            shared.health.record_overload(Instant::now());
        } else if batch.is_empty() {
            by_id.remove(&self.queue);
            self.is_running = false;
        }
        self.is_running.then_some(batch)
    }
}

/// If the store panics or the runtime ends, the queued callers get an error, and the next call
/// starts a new worker.
impl Drop for Worker {
    fn drop(&mut self) {
        if self.is_running {
            let mut queues = self.shared.batcher.queues.lock();
            queues.total_len -= queues.by_id.remove(&self.queue).map_or(0, |queue| queue.0.len());
        }
    }
}
