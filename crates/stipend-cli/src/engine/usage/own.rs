//! A caller's own usage in the current billing period.
//!
//! Anybody may ask, so an answer is cached, few are read at once, and the journal is not read.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use stipend::internal::{RuleSpec, Subject, billing_period};
use stipend::policy::Match;
use tokio::sync::Semaphore;

use super::query::{Per, Query};
use super::{Row, Usage};
use crate::engine::support::rfc3339;

const LIFETIME: Duration = Duration::from_secs(5);
const MAX_KEYS: u64 = 10_000;
const MAX_READS: usize = 2;
const MAX_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Cache {
    /// By key.
    rows: moka::future::Cache<String, Arc<[Row]>>,
    reads: Semaphore,
}

#[derive(Serialize)]
pub struct PeriodSoFar<'a> {
    rule: &'a str,
    #[serde(with = "rfc3339")]
    from: Timestamp,
    #[serde(with = "rfc3339")]
    to: Timestamp,
    requests: u64,
    cost: u64,
}

impl Cache {
    pub fn new() -> Self {
        let rows = moka::future::Cache::builder().max_capacity(MAX_KEYS).time_to_live(LIFETIME);
        Self { rows: rows.build(), reads: Semaphore::new(MAX_READS) }
    }
}

impl Usage {
    /// One for each match whose rule is metered. `None` if the store is down or busy.
    pub async fn current_periods<'a>(&self, matches: &'a [Match]) -> Option<Vec<PeriodSoFar<'a>>> {
        let (now, mut periods) = (self.now(), Vec::new());
        for found in matches {
            if !RuleSpec::of(found.rule()).meter {
                continue;
            }
            let key = Subject::of(found).to_string();
            let reading = async {
                let _turn = self.own.reads.acquire().await.ok()?;
                let query = Query {
                    from: now,
                    key: Some(key.clone()),
                    per: Per::Period,
                    ..Query::default()
                };
                Some(self.report_with(&query, Vec::new()).await.ok()?.usage.into())
            };
            let reading = self.own.rows.optionally_get_with_by_ref(&key, reading);
            let rows = tokio::time::timeout(MAX_WAIT, Box::pin(reading)).await.ok()??;
            let period = billing_period(found, now);
            let [from, to] =
                [period.start, period.end].map(|it| Timestamp::from_second(it).unwrap_or_default());
            let is_own =
                |row: &&Row| row.rule == found.key().rule() && row.from >= from && row.to == to;
            let (requests, cost) =
                rows.iter().find(is_own).map_or((0, 0), |row| (row.requests, row.cost));
            periods.push(PeriodSoFar { rule: found.rule().name(), from, to, requests, cost });
        }
        Some(periods)
    }
}
