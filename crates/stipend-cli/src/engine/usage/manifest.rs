//! The manifest names the segments, and says which records of the journal they contain.
//!
//! Each version is a record that is added only if it is absent, and the highest version counts. So
//! of several merges that start from one version, exactly one takes effect.

use std::collections::HashSet;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use stipend::internal::Page;
use stipend::{Error, ErrorKind};

use super::journal::Entry;
use super::line::{Line, key_and_rule, unescape};
use super::segment::Segment;
use super::{record, removal};
use crate::config::MAX_USAGE_RETENTION;
use crate::engine::support::record_store::RecordStore;

const LIST: &str = "usage-1/manifest";

/// Longer than any segment lasts.
pub(super) const LIFETIME: Duration =
    MAX_USAGE_RETENTION.saturating_add(Duration::from_hours(60 * 24));

/// These keep the manifest within the size of a record.
const MAX_WRITERS: usize = 800;
const MAX_NEAR: usize = 20;
const MAX_NEAR_BYTES: usize = 6_000;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Manifest {
    #[serde(skip)]
    pub version: u64,
    /// Oldest first.
    pub segments: Vec<Segment>,
    /// The number of each writer's last record that is in a segment. The latest writer is last.
    pub merged: IndexMap<String, u64>,
    /// The highest share first.
    pub near: Vec<NearQuota>,
}

/// A key that had spent most of its quota at its last request.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct NearQuota {
    pub key: String,
    pub rule: String,
    pub spent: u64,
    pub size: u64,
    /// The end of the period, in Unix seconds.
    pub until: i64,
}

/// The highest version sorts first.
fn key(version: u64) -> String {
    format!("{:016x}", !version)
}

impl Manifest {
    pub async fn load(records: &RecordStore) -> Result<Self, Error> {
        Ok(Self::load_with_old_keys(records).await?.0)
    }

    async fn load_with_old_keys(records: &RecordStore) -> Result<(Self, Vec<String>), Error> {
        let mut versions = records.raw_page(LIST, Page::ALL_KEYS).await?.records.into_iter();
        let Some((key, value)) = versions.next() else { return Ok(Default::default()) };
        let (Ok(inverse), Ok(manifest)) =
            (u64::from_str_radix(&key, 16), serde_json::from_str(&value))
        else {
            let cause = format!("the record {key:?} of the list {LIST} is damaged");
            return Err(Error::new(ErrorKind::Unavailable, cause));
        };
        Ok((Self { version: !inverse, ..manifest }, versions.map(|(key, _)| key).collect()))
    }

    /// Stores it, unless another has its version. Returns the manifest that counts afterwards.
    pub async fn commit(&self, records: &RecordStore) -> Result<Self, Error> {
        let value = serde_json::to_string(self).unwrap_or_default();
        records.put_if_absent(record(LIST, key(self.version), value, LIFETIME)).await?;
        let (latest, old_keys) = Self::load_with_old_keys(records).await?;
        records.put(old_keys.into_iter().map(|key| removal(LIST, key)).collect()).await?;
        Ok(latest)
    }

    pub fn contains(&self, entry: &Entry) -> bool {
        self.merged.get(&entry.writer).is_some_and(|last| entry.number <= *last)
    }

    /// The entries of each writer must be in order.
    pub fn mark_merged(&mut self, entries: &[Entry]) {
        for own in entries.chunk_by(|one, other| one.writer == other.writer) {
            let Entry { writer, number, .. } = &own[own.len() - 1];
            self.merged.shift_remove(writer);
            self.merged.insert(writer.clone(), *number);
        }
        self.merged.drain(..self.merged.len().saturating_sub(MAX_WRITERS));
    }

    /// A key's new requests replace what was known of its quota.
    pub fn update_near(&mut self, lines: &[Line], now: i64) {
        let active = lines.iter().filter(|line| line.cells.iter().any(|cell| cell.requests > 0));
        let seen: HashSet<_> = active.map(|line| key_and_rule(&line.series)).collect();
        self.near.retain(|old| !seen.contains(&(&*super::line::escape(&old.key), &*old.rule)));
        self.near.extend(lines.iter().filter_map(|line| {
            let ((spent, size), (key, rule)) = (line.quota?, key_and_rule(&line.series));
            Some(NearQuota {
                key: unescape(key),
                rule: rule.into(),
                spent,
                size,
                until: line.period.end,
            })
        }));
        self.near.retain(|near| near.until > now);
        let share = |near: &NearQuota| near.spent as f64 / near.size as f64;
        self.near.sort_by(|one, other| share(other).total_cmp(&share(one)));
        self.near.truncate(MAX_NEAR);
        while serde_json::to_string(&self.near).is_ok_and(|text| text.len() > MAX_NEAR_BYTES) {
            self.near.pop();
        }
    }
}
