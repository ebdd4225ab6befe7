//! The stored form of a block.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use stipend::internal::Record;
use utoipa::ToSchema;

use crate::engine::support::record_store::{CLOCK_SKEW, FOREVER, hash, record};

pub(super) const LIST: &str = "blocks";

/// A key whose requests all get 403.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Block {
    #[schema(example = "ip=203.0.113.0/24")]
    pub key: String,
    /// Null if it never ends.
    #[serde(serialize_with = "write_time", deserialize_with = "read_time")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
    pub note: String,
    /// Who set it. It is empty if an earlier version stored it.
    #[serde(default)]
    pub author: String,
}

impl Block {
    /// For sorting: a block that never ends is last.
    pub fn end(&self) -> Timestamp {
        self.until.unwrap_or(Timestamp::MAX)
    }

    pub(super) fn record(&self, now: Timestamp) -> Record {
        let left = |until: Timestamp| until.duration_since(now).unsigned_abs() + CLOCK_SKEW;
        record(LIST.into(), hash(&self.key), self, self.until.map_or(FOREVER, left))
    }
}

pub(super) fn removal(key: &str) -> Record {
    record(LIST.into(), hash(key), &(), Duration::ZERO)
}

/// It keeps the fraction of a second, so that `Retry-After` is never longer than the block.
fn write_time<S: Serializer>(time: &Option<Timestamp>, serializer: S) -> Result<S::Ok, S::Error> {
    time.map(|time| format!("{time:.3}")).serialize(serializer)
}

fn read_time<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    text.map(|text| text.parse().map_err(serde::de::Error::custom)).transpose()
}
