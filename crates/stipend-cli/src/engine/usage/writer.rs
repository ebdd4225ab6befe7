//! Writes this process's usage to the journal, in order and until the store has taken it.

use std::collections::VecDeque;
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use stipend::Error;
use stipend::internal::{Correction, Record};
use tokio::time::{MissedTickBehavior, sleep, timeout};

use super::counters::Slot;
use super::line::{Cell, HOUR, RECORD_BYTES};
use super::{Usage, journal, record};
use crate::engine::support::record_store::unique;

const INTERVAL: Duration = Duration::from_secs(1);

/// The store writes this many records of one list all or none.
const RECORDS_PER_WRITE: usize = 16;

/// The longest that a settlement or a report waits for the store to take what is new.
const MAX_WAIT: Duration = Duration::from_secs(1);

const RETRY_PAUSE: Duration = Duration::from_millis(100);
const LAST_ATTEMPTS: Duration = Duration::from_secs(2);

pub(super) struct Writer {
    /// Random, so that no two processes write the same record.
    pub id: String,
    outbox: tokio::sync::Mutex<Outbox>,
    is_failing: AtomicBool,
}

/// Records that have their number, and so never change. The store may have the first ones already.
#[derive(Default)]
struct Outbox {
    records: VecDeque<Record>,
    last_number: u64,
    /// Each edition of the buffer before this one is in `records` or in the store.
    next_edition: u64,
}

impl Writer {
    pub fn new() -> Self {
        Self { id: unique(), outbox: Default::default(), is_failing: false.into() }
    }
}

impl Usage {
    pub(super) async fn keep_writing(self: Arc<Self>) {
        let mut seconds = tokio::time::interval(INTERVAL);
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            seconds.tick().await;
            let what = "usage could not be stored, and waits in memory";
            self.records.log_failure(&self.writer.is_failing, what, self.flush().await);
        }
    }

    /// Stores all that has been counted so far.
    pub(super) async fn flush(&self) -> Result<(), Error> {
        self.counters.sweep();
        let edition = self.counters.buffer.lock().edition;
        self.store_edition(edition).await
    }

    /// So that a report has this instance's latest requests.
    pub async fn flush_briefly(&self) {
        let _ = timeout(MAX_WAIT, self.flush()).await;
    }

    /// Tries until the store has taken all that has been counted.
    pub async fn flush_patiently(&self) {
        while self.flush().await.is_err() {
            sleep(RETRY_PAUSE).await;
        }
    }

    /// The last write of a process, after its requests have ended. It blocks.
    pub fn finish(&self) {
        let Some(runtime) = self.runtime.get() else { return };
        if runtime.block_on(async { timeout(LAST_ATTEMPTS, self.flush_patiently()).await }).is_err()
        {
            tracing::error!("the store did not take the last usage of this process, which is lost");
        }
    }

    /// Applies a receipt's settlement. If that lowers the usage, it waits for the store, since a
    /// crash would otherwise leave the estimate.
    pub async fn correct(&self, corrections: Vec<Correction>) {
        let lowers = corrections.iter().any(|it| it.cost < 0 || it.requests < 0);
        let edition = corrections.into_iter().map(|it| self.counters.correct(it)).max();
        if let Some(edition) = edition.filter(|_| lowers) {
            let _ = timeout(MAX_WAIT, self.store_edition(edition)).await;
        }
    }

    /// Callers that wait for the same edition share one write. It may be cancelled at any point.
    async fn store_edition(&self, edition: u64) -> Result<(), Error> {
        let mut outbox = self.writer.outbox.lock().await;
        // First, so that the usage of an outage is added up in the buffer, which has a limit.
        self.send(&mut outbox).await?;
        if edition >= outbox.next_edition {
            self.fill(&mut outbox);
            self.send(&mut outbox).await?;
        }
        Ok(())
    }

    async fn send(&self, outbox: &mut Outbox) -> Result<(), Error> {
        while !outbox.records.is_empty() {
            let count = outbox.records.len().min(RECORDS_PER_WRITE);
            self.records.put(outbox.records.range(..count).cloned().collect()).await?;
            outbox.records.drain(..count);
            self.written.notify_one();
        }
        Ok(())
    }

    fn fill(&self, outbox: &mut Outbox) {
        let mut amounts: Vec<_> = {
            let mut buffer = self.counters.buffer.lock();
            buffer.edition += 1;
            outbox.next_edition = buffer.edition;
            std::mem::take(&mut buffer.amounts)
        }
        .into_iter()
        .collect();
        // The store may take only the first records before a crash, which must not overcount.
        amounts.sort_by_key(|(_, amount)| amount.cost >= 0 && amount.requests >= 0);
        let (lifetime, mut text) = (self.config().retention, String::new());
        let mut amounts = amounts.into_iter().peekable();
        while let Some((Slot { series, period_start, hour }, amount)) = amounts.next() {
            text.push_str(&series);
            Cell { start: hour, length: HOUR, requests: amount.requests, cost: amount.cost }
                .write(period_start, &mut text);
            amount.quota.map(|(spent, size)| write!(text, " q{spent}:{size}"));
            text.push('\n');
            if text.len() >= RECORD_BYTES || amounts.peek().is_none() {
                outbox.last_number += 1;
                let key = journal::key(&self.writer.id, outbox.last_number);
                let value = std::mem::take(&mut text);
                outbox.records.push_back(record(journal::LIST, key, value, lifetime));
            }
        }
    }
}
