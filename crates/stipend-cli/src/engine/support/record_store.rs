//! Reads and writes expiring records in the limiter's store, as versioned JSON and with a time-out.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use stipend::internal::{LimiterParts, Page, Record};
use stipend::store::StoreFuture;
use stipend::{Error, ErrorKind, Limiter};

const TIMEOUT: Duration = Duration::from_secs(5);

/// Instances end an override or a block by its own time. The store's clock may differ, so its
/// record lasts this much longer.
pub const CLOCK_SKEW: Duration = Duration::from_secs(30);

/// The lifetime of a record that should never end.
pub const FOREVER: Duration = Duration::from_hours(100 * 365 * 24);

#[derive(Clone)]
pub struct RecordStore {
    limiter: Limiter,
    parts: LimiterParts,
    failures: Arc<AtomicU64>,
}

/// Each record is `{"v1": …}`. One of another version is skipped.
#[derive(Serialize, Deserialize)]
enum Stored<T> {
    #[serde(rename = "v1")]
    V1(T),
}

/// A record of a list with no limit on its length.
pub fn record(list: String, key: String, value: &impl Serialize, lifetime: Duration) -> Record {
    let value = serde_json::to_string(&Stored::V1(value)).unwrap_or_default();
    Record { list, key, value, lifetime, keep: usize::MAX }
}

/// A short hash of any text, for list names and record keys, which must be short and ASCII.
pub fn digest(text: &str) -> [u8; 16] {
    let whole = Sha256::digest(text);
    std::array::from_fn(|at| whole[at])
}

/// The [`digest`] in hexadecimal.
pub fn hash(text: &str) -> String {
    hex::encode(digest(text))
}

/// Makes a record's key differ from those that other instances make at the same time.
pub fn unique() -> String {
    format!("{:016x}", getrandom::u64().expect("the operating system supplies random numbers"))
}

/// A key that is unique, and sorts by time.
pub fn key_at(time: Timestamp) -> String {
    format!("{:017}.{}", time.as_microsecond(), unique())
}

impl RecordStore {
    pub fn new(limiter: Limiter) -> Self {
        Self { parts: LimiterParts::of(&limiter), limiter, failures: Arc::default() }
    }

    pub fn is_shared(&self) -> bool {
        self.parts.is_shared
    }

    pub fn is_down(&self) -> bool {
        self.limiter.outage().is_some()
    }

    /// How many reads and writes have failed.
    pub fn failures(&self) -> u64 {
        self.failures.load(Relaxed)
    }

    pub fn now(&self) -> Timestamp {
        self.parts.clock.now().try_into().unwrap_or_default()
    }

    pub async fn put(&self, records: Vec<Record>) -> Result<(), Error> {
        self.with_timeout(self.parts.records.put(records)).await
    }

    /// Stores records of which the last is a notice, and tells the other instances to poll.
    pub async fn put_and_notify(&self, records: Vec<Record>) -> Result<(), Error> {
        self.with_timeout(self.parts.records.put_and_notify(records)).await
    }

    /// A count that rises after each notice. `None` if only a read of the store can tell.
    pub fn notifications(&self) -> Option<u64> {
        if self.is_down() { None } else { self.parts.records.notifications() }
    }

    pub async fn put_if_absent(&self, record: Record) -> Result<(), Error> {
        self.with_timeout(self.parts.records.put_if_absent(record)).await
    }

    /// A list's values, in the order of their keys.
    pub async fn read<T: DeserializeOwned>(&self, list: &str) -> Result<Vec<T>, Error> {
        Ok(self.read_with_keys(list).await?.into_iter().map(|(_, value)| value).collect())
    }

    pub async fn read_with_keys<T: DeserializeOwned>(
        &self,
        list: &str,
    ) -> Result<Vec<(String, T)>, Error> {
        let (mut values, mut next) = (Vec::new(), Some(Page::ALL_KEYS.start.to_owned()));
        while let Some(from) = next {
            let records;
            (records, next) = self.page(list, &from..Page::ALL_KEYS.end).await?;
            values.extend(records);
        }
        Ok(values)
    }

    /// The first keys and values of a range, and the key at which the next page starts.
    pub async fn page<T: DeserializeOwned>(
        &self,
        list: &str,
        keys: Range<&str>,
    ) -> Result<(Vec<(String, T)>, Option<String>), Error> {
        static WARNING: Once = Once::new();
        let page = self.raw_page(list, keys).await?;
        let decode = |(key, value): (String, String)| match serde_json::from_str(&value) {
            Ok(Stored::V1(value)) => Some((key, value)),
            Err(_) => {
                WARNING.call_once(|| {
                    let cause = "they are damaged, or a newer Stipend wrote them";
                    tracing::warn!(list, cause, "some records in the store are skipped");
                });
                None
            }
        };
        Ok((page.records.into_iter().filter_map(decode).collect(), page.next))
    }

    /// A page of records whose values are not JSON, or that must never be skipped.
    pub async fn raw_page(&self, list: &str, keys: Range<&str>) -> Result<Page, Error> {
        // A read from memory never waits, so a long list would otherwise occupy this thread.
        tokio::task::yield_now().await;
        self.with_timeout(self.parts.records.page(list, keys)).await
    }

    /// Has the limiter check the store, so that an outage shows even while no request comes.
    pub async fn check_store(&self) {
        if self.limiter.outage().is_none() {
            let _ = self.limiter.connect().await;
        }
    }

    /// Logs the first of a run of failures. The limiter logs an outage itself.
    pub fn log_failure(&self, is_failing: &AtomicBool, what: &str, done: Result<(), Error>) {
        let failure = done.err().filter(|_| self.limiter.outage().is_none());
        if let (false, Some(error)) = (is_failing.swap(failure.is_some(), Relaxed), failure) {
            tracing::warn!(cause = ?format!("{error:#}"), "{what}");
        }
    }

    async fn with_timeout<T>(&self, work: StoreFuture<'_, T>) -> Result<T, Error> {
        let done = match self.limiter.outage() {
            Some(outage) => Err(outage),
            None => tokio::time::timeout(TIMEOUT, work).await.unwrap_or_else(|_| {
                Err(Error::new(ErrorKind::Unavailable, format!("no answer within {TIMEOUT:?}")))
            }),
        };
        self.failures.fetch_add(done.is_err().into(), Relaxed);
        done
    }
}

/// A time as RFC 3339, for `#[serde(with)]`.
pub mod rfc3339 {
    use jiff::Timestamp;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{time:.0}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }

    /// The same, or null.
    pub mod optional {
        use serde::Serialize;

        use super::{Deserialize, Deserializer, Error, Serializer, Timestamp};

        pub fn serialize<S: Serializer>(
            time: &Option<Timestamp>,
            serializer: S,
        ) -> Result<S::Ok, S::Error> {
            time.map(|time| format!("{time:.0}")).serialize(serializer)
        }

        pub fn deserialize<'de, D: Deserializer<'de>>(
            deserializer: D,
        ) -> Result<Option<Timestamp>, D::Error> {
            let text = Option::<String>::deserialize(deserializer)?;
            text.map(|text| text.parse().map_err(D::Error::custom)).transpose()
        }
    }
}
