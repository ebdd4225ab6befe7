//! Tells the owner's application when a key reaches a threshold of `notify`.
//!
//! `thresholds` notices that, in memory. `queue` keeps each event in the store until it has been
//! delivered, and `sender` signs and posts it. This file has the two tasks that move events along, so
//! a request waits for none of it.

mod queue;
mod sender;
mod thresholds;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use serde::Serialize;
use stipend::{Error, Limiter};
use tokio::sync::Notify;
use utoipa::ToSchema;

use super::Engine;
use super::support::record_store::RecordStore;
use crate::net::shutdown::Shutdown;
use queue::{Queue, Queued};
pub use sender::{Event, Sender};
pub use thresholds::Thresholds;

/// The most events in the store's queue, and the most in memory on their way there.
const MAX_EVENTS: usize = 10_000;
/// The most calls at once, to the receiver or to the store.
const CONCURRENCY: usize = 16;
/// How often the queue is read for the events of an instance that has stopped.
const POLL_INTERVAL: Duration = Duration::from_secs(30);
const STORE_RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Webhook {
    pub thresholds: Arc<Thresholds>,
    records: RecordStore,
    queue: Queue,
    has_queued: Notify,
    /// The queue's length when it was last read, and what this instance has added since.
    pending: AtomicU64,
    last_error: Mutex<Option<String>>,
    delivered: AtomicU64,
    failed: AtomicU64,
    abandoned: AtomicU64,
    is_store_failing: AtomicBool,
}

/// The counts are this instance's alone, except for `pending`.
#[derive(Default, Serialize, ToSchema)]
pub struct WebhookStatus {
    /// Events that wait to be delivered, on all instances.
    pub pending: u64,
    pub delivered: u64,
    /// Attempts that failed.
    pub failed: u64,
    /// Events that were given up, after the last attempt or a 410.
    pub abandoned: u64,
    /// Events that did not fit into the queue.
    pub dropped: u64,
    /// Why an event that still waits has failed, if one has.
    pub last_error: Option<String>,
    /// The receiver answered 410, so nothing is sent until a reload or a restart.
    pub stopped: bool,
}

impl Webhook {
    pub fn new(thresholds: Arc<Thresholds>, records: RecordStore, limiter: Limiter) -> Self {
        Self {
            thresholds,
            queue: Queue::new(records.clone(), limiter),
            records,
            has_queued: Notify::new(),
            pending: 0.into(),
            last_error: None.into(),
            delivered: 0.into(),
            failed: 0.into(),
            abandoned: 0.into(),
            is_store_failing: false.into(),
        }
    }

    /// Moves new events from memory to the store. Returns whether it took them all.
    pub async fn save(&self) -> bool {
        loop {
            let events = self.thresholds.oldest(CONCURRENCY);
            if events.is_empty() {
                return true;
            }
            let saved = join_all(events.iter().map(|event| self.save_one(event))).await;
            let saved: Result<(), Error> = saved.into_iter().collect();
            let has_failed = saved.is_err();
            self.log_store_failure(saved);
            if has_failed {
                return false;
            }
        }
    }

    async fn save_one(&self, event: &Event) -> Result<(), Error> {
        if !self.queue.is_finished(&event.id).await? {
            if self.pending.load(Relaxed) >= MAX_EVENTS as u64 {
                self.thresholds.count_dropped();
            } else {
                self.queue.add(event).await?;
                self.pending.fetch_add(1, Relaxed);
                self.has_queued.notify_one();
            }
        }
        self.thresholds.remove(event);
        Ok(())
    }

    /// Sends each event that is due, and returns the pause until the queue should be read again.
    async fn deliver_due(&self, engine: &Engine, shutdown: &Shutdown) -> Result<Duration, Error> {
        let (mut pending, mut pause, mut last_error) = (0, POLL_INTERVAL, None);
        let mut next = Some(String::new());
        while let Some(from) = next.filter(|_| !shutdown.has_begun()) {
            let page;
            (page, next) = self.queue.page(&from).await?;
            let attempts = page.into_iter().map(|queued| self.attempt(queued, engine, shutdown));
            let attempts = stream::iter(Vec::from_iter(attempts));
            let results: Vec<_> = attempts.buffer_unordered(CONCURRENCY).collect().await;
            for waiting in results.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten()
            {
                pending += 1;
                // One that is still due is with another instance, or sending has stopped.
                let wait = Duration::try_from(waiting.due.duration_since(self.records.now()));
                pause = pause.min(wait.unwrap_or(Duration::from_secs(5)));
                last_error = waiting.error.or(last_error);
            }
        }
        self.pending.store(pending, Relaxed);
        *self.last_error.lock() = last_error;
        if pending < MAX_EVENTS as u64 / 2 {
            self.thresholds.retry_dropped();
        }
        Ok(pause)
    }

    /// Sends an event if it is due. Returns it if it stays in the queue.
    async fn attempt(
        &self,
        queued: Queued,
        engine: &Engine,
        shutdown: &Shutdown,
    ) -> Result<Option<Queued>, Error> {
        let gate = engine.gate();
        let sender = gate.config.webhook_sender.as_ref().filter(|sender| !sender.is_stopped());
        let Some(sender) = sender else { return Ok(Some(queued)) };
        if queued.due > gate.now() || shutdown.has_begun() {
            return Ok(Some(queued));
        }
        let has_lease = self.queue.lease(&queued).await?;
        // Another instance may have dealt with it since the page was read.
        let queued = match self.queue.read_again(&queued.event.id).await? {
            Some(stored) if has_lease && stored.attempts == queued.attempts => stored,
            other => return Ok(other),
        };
        let (event, id) = (queued.event.clone(), queued.event.id.clone());
        let Err(cause) = sender.send(&event, gate.now()).await else {
            self.delivered.fetch_add(1, Relaxed);
            return self.queue.finish(&event).await.map(|()| None);
        };
        self.failed.fetch_add(1, Relaxed);
        if self.last_error.lock().replace(cause.message.clone()).is_none() {
            tracing::warn!(id, cause = cause.message, "a webhook event could not be delivered");
        }
        match queued.after_failure(&cause.message, gate.now()).filter(|_| !cause.is_gone) {
            Some(later) => self.queue.put_back(&later).await.map(|()| Some(later)),
            None => {
                self.abandoned.fetch_add(1, Relaxed);
                tracing::warn!(id, cause = cause.message, "a webhook event is given up");
                self.queue.finish(&event).await.map(|()| None)
            }
        }
    }

    fn log_store_failure(&self, done: Result<(), Error>) {
        let what = "the store's queue of webhook events cannot be used";
        self.records.log_failure(&self.is_store_failing, what, done);
    }
}

impl Engine {
    /// Starts the tasks, if there is a webhook. A shutdown waits for the calls that have begun.
    pub fn start_webhook(self: &Arc<Self>, shutdown: &Shutdown) {
        let Some(webhook) = self.webhook.clone() else { return };
        let saver = webhook.clone();
        tokio::spawn(async move {
            loop {
                saver.thresholds.changed().await;
                while !saver.save().await {
                    tokio::time::sleep(STORE_RETRY_PAUSE).await;
                }
            }
        });
        let (engine, ending) = (self.clone(), shutdown.clone());
        shutdown.spawn(async move {
            while !ending.has_begun() {
                let pause = webhook.deliver_due(&engine, &ending).await;
                webhook.log_store_failure(pause.clone().map(drop));
                let waiting = async {
                    // A long queue is read less often, so that the load on the store stays level.
                    let least = Duration::from_millis(webhook.pending.load(Relaxed));
                    tokio::time::sleep(least).await;
                    let rest = pause.unwrap_or(STORE_RETRY_PAUSE).saturating_sub(least);
                    let _ = tokio::time::timeout(rest, webhook.has_queued.notified()).await;
                };
                tokio::select! {
                    () = waiting => {}
                    () = ending.begun() => {}
                }
            }
        });
    }

    pub fn webhook_status(&self) -> Option<WebhookStatus> {
        let webhook = self.webhook.as_ref()?;
        Some(WebhookStatus {
            pending: webhook.pending.load(Relaxed) + webhook.thresholds.unsaved() as u64,
            delivered: webhook.delivered.load(Relaxed),
            failed: webhook.failed.load(Relaxed),
            abandoned: webhook.abandoned.load(Relaxed),
            dropped: webhook.thresholds.dropped(),
            last_error: webhook.last_error.lock().clone(),
            stopped: self.gate().config.webhook_sender.as_ref().is_some_and(Sender::is_stopped),
        })
    }
}
