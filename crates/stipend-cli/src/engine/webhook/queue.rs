//! Keeps events in the store until they are delivered.
//!
//! Every instance that sees a threshold makes the same id for it, and adds it unless it is there. A
//! mark that outlasts the period replaces an event that is finished. An instance takes a lease before
//! it sends, and then looks for the mark, so an event is sent twice only if its answer was not stored.

use std::time::Duration;

use jiff::Timestamp;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use stipend::internal::{Page, Record};
use stipend::{Charge, Error, KeyKind, Limit, Limiter, OnError};

use super::Event;
use crate::engine::support::record_store::{RecordStore, record};
use crate::engine::support::rfc3339;

const EVENTS: &str = "webhook-events";
/// Longer than all the pauses together.
const EVENT_LIFETIME: Duration = Duration::from_hours(7 * 24);

/// No rule of a policy can have this name.
const LEASE_RULE: &str = "stipend:webhook";
/// Longer than a call to the receiver and the calls to the store around it.
const LEASE: Duration = Duration::from_secs(30);

const MAX_ATTEMPTS: u32 = 20;
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_hours(6);

#[derive(Serialize, Deserialize)]
pub(super) struct Queued {
    #[serde(flatten)]
    pub event: Event,
    /// How many have failed.
    pub attempts: u32,
    #[serde(with = "rfc3339")]
    pub due: Timestamp,
    /// Why the last one failed.
    pub error: Option<String>,
}

impl Queued {
    /// The event as it waits for its next attempt, if it has one.
    pub(super) fn after_failure(self, error: &str, now: Timestamp) -> Option<Self> {
        let pause = FIRST_PAUSE.saturating_mul(3_u32.saturating_pow(self.attempts)).min(MAX_PAUSE);
        // Events that failed together must not all come back together.
        let jitter = pause / 1000 * (getrandom::u32().unwrap_or_default() % 100);
        let due = now.checked_add(pause + jitter).ok()?;
        let attempts = self.attempts.saturating_add(1);
        (attempts < MAX_ATTEMPTS).then(|| Self { attempts, due, error: Some(error.into()), ..self })
    }

    fn record(&self) -> Record {
        record(EVENTS.into(), self.event.id.clone(), self, EVENT_LIFETIME)
    }
}

pub(super) struct Queue {
    records: RecordStore,
    limiter: Limiter,
}

/// There are 256 lists of marks, so that none grows long.
fn marks_of(id: &str) -> String {
    format!("webhook-sent/{}", id.get(id.len().saturating_sub(2)..).unwrap_or_default())
}

impl Queue {
    pub(super) fn new(records: RecordStore, limiter: Limiter) -> Self {
        Self { records, limiter }
    }

    pub(super) async fn add(&self, event: &Event) -> Result<(), Error> {
        let due = Timestamp::UNIX_EPOCH;
        let queued = Queued { event: event.clone(), attempts: 0, due, error: None };
        self.records.put_if_absent(queued.record()).await
    }

    /// The events from this id on, and the id at which the next page starts.
    pub(super) async fn page(&self, from: &str) -> Result<(Vec<Queued>, Option<String>), Error> {
        let (page, next) = self.records.page(EVENTS, from..Page::ALL_KEYS.end).await?;
        Ok((page.into_iter().map(|(_, queued)| queued).collect(), next))
    }

    /// Whether this instance may make the event's next attempt.
    pub(super) async fn lease(&self, queued: &Queued) -> Result<bool, Error> {
        let limit = Limit::strict(1, LEASE).expect("the lease is a valid window");
        let attempt = queued.attempts.to_string();
        let lease = Charge::new(&queued.event.id, limit).key_kind(KeyKind::Group).rule(LEASE_RULE);
        Ok(self.limiter.take(lease.action(&attempt).on_error(OnError::Deny)).await?.is_allowed())
    }

    /// `None` if the event is finished. One that a slower instance has added again is then removed.
    pub(super) async fn read_again(&self, id: &str) -> Result<Option<Queued>, Error> {
        if self.is_finished(id).await? {
            return self.records.put(vec![removal(id)]).await.map(|()| None);
        }
        self.get(EVENTS, id).await
    }

    pub(super) async fn put_back(&self, queued: &Queued) -> Result<(), Error> {
        self.records.put(vec![queued.record()]).await
    }

    pub(super) async fn finish(&self, event: &Event) -> Result<(), Error> {
        let (id, lifetime) = (&event.id, Duration::from_secs(event.remembered_for));
        let mark = record(marks_of(id), id.clone(), &true, lifetime);
        self.records.put(vec![mark, removal(id)]).await
    }

    pub(super) async fn is_finished(&self, id: &str) -> Result<bool, Error> {
        Ok(self.get::<IgnoredAny>(&marks_of(id), id).await?.is_some())
    }

    async fn get<T: DeserializeOwned>(&self, list: &str, id: &str) -> Result<Option<T>, Error> {
        let (mut found, _) = self.records.page(list, id..&Page::key_after(id)).await?;
        Ok(found.pop().map(|(_, value)| value))
    }
}

fn removal(id: &str) -> Record {
    record(EVENTS.into(), id.into(), &(), Duration::ZERO)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_and_end_after_about_three_days() {
        let start = Timestamp::UNIX_EPOCH;
        let first = Queued { event: Event::test(start), attempts: 0, due: start, error: None };
        let (mut queued, mut times) = (Some(first), Vec::new());
        while let Some(one) = queued {
            let due = one.due;
            times.push(due.as_second());
            queued = one.after_failure("503", due);
        }
        let pauses: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert!(pauses[0] == 2 && pauses[..10].is_sorted_by(|a, b| a < b), "{pauses:?}");
        assert!(times.len() == 20 && (65..73).contains(&(times[19] / 3600)), "{times:?}");
    }
}
