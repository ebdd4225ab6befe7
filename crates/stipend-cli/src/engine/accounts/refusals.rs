//! The history as people read it: one row for each minute and cause.

use std::cmp::Reverse;
use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stipend::{Limit, LimitKind};
use utoipa::ToSchema;

use super::words::{counted, key, limit, number, source};
use crate::engine::support::history::{Cause, HistoryEntry, Source};
use crate::engine::support::rfc3339;

/// The refusals with one cause in one minute, on all instances.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Refusals {
    #[serde(with = "rfc3339")]
    #[schema(value_type = String, format = DateTime)]
    pub minute: Timestamp,
    pub count: u64,
    pub rule: String,
    /// Whose allowance was spent.
    #[schema(example = "user=7")]
    pub key: String,
    /// The limit that was then in force.
    #[schema(example = "100/10m")]
    pub limit_text: String,
    pub source: Source,
    pub plan: Option<String>,
    /// The rule only reports, so the requests passed.
    pub shadow: bool,
    /// The key was locked out.
    #[serde(default)]
    pub locked_out: bool,
    /// One of these requests. It is empty if none was kept for this minute.
    #[schema(example = "GET /v1/orders")]
    pub route: String,
    /// That request's cost.
    pub cost: u64,
    /// The seconds that it was told to wait. Null if it could never fit.
    pub retry_after: Option<u64>,
    /// All this as a sentence.
    pub explanation: String,
}

impl Refusals {
    /// Newest first.
    pub fn by_minute(entries: &[HistoryEntry]) -> Vec<Self> {
        let mut sums = HashMap::new();
        for entry in entries.iter().filter(|entry| !entry.cause.outranked) {
            for (at, &count) in entry.counts.iter().enumerate().filter(|(_, count)| **count > 0) {
                let minute = entry.first_minute.saturating_add(at as u64);
                let like = (minute, &entry.cause, entry.can_fit());
                let (sampled, sum) = sums.entry(like).or_insert((entry, 0));
                if sampled.sample(minute).is_none() {
                    *sampled = entry;
                }
                *sum = count.saturating_add(*sum);
            }
        }
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_by_key(|&((minute, cause, can_fit), (entry, _))| {
            (Reverse((minute, entry.last_second)), &cause.rule, &cause.limit, can_fit)
        });
        let rows = sums.into_iter();
        rows.filter_map(|((minute, ..), (entry, sum))| Self::new(entry, minute, sum)).collect()
    }

    fn new(entry: &HistoryEntry, minute: u64, count: u64) -> Option<Self> {
        let Cause { key, rule, limit, source, shadow, locked_out, .. } = entry.cause.clone();
        let sample = entry.sample(minute);
        let mut refusals = Self {
            minute: Timestamp::from_second(i64::try_from(minute).ok()?.checked_mul(60)?).ok()?,
            count,
            rule,
            key,
            limit_text: limit,
            source,
            plan: entry.user.as_ref().and_then(|user| user.plan.clone()),
            shadow,
            locked_out,
            route: sample.as_ref().map_or("", |sample| sample.route).to_owned(),
            cost: sample.as_ref().map_or(entry.cost, |sample| sample.cost),
            retry_after: sample.map_or(entry.wait, |sample| sample.wait),
            explanation: String::new(),
        };
        refusals.explanation = explanation(&refusals);
        Some(refusals)
    }
}

fn explanation(refusals: &Refusals) -> String {
    let Refusals { count, rule, limit_text, cost, .. } = refusals;
    let (who, allowed) = (key(&refusals.key), limit(limit_text));
    if refusals.source == Source::Block {
        return format!("A block on {who} refused {}.", counted(*count, "request"));
    }
    let parsed = limit_text.parse::<Limit>().ok();
    let why = match refusals.retry_after {
        _ if parsed.is_some_and(|limit| limit.kind() == LimitKind::Total) => {
            format!("{who} had too little credit left")
        }
        _ if parsed.is_some_and(|limit| limit.count() == 0) => {
            format!("the limit for {who} was 0, which refuses everything")
        }
        _ if refusals.locked_out => format!("{who} was locked out for going over {allowed}"),
        None => format!("a cost of {} can never fit the limit of {allowed}", number(*cost)),
        _ if parsed.is_some_and(|limit| limit.kind() == LimitKind::Concurrent) => {
            format!("{who} had reached the limit of {allowed}")
        }
        _ if *cost > 1 => {
            format!("{who} had less than the cost of {} left of {allowed}", number(*cost))
        }
        _ => format!("{who} had used up {allowed}"),
    };
    format!(
        "Rule {rule} {} {}: {why}. That limit came from {}.",
        if refusals.shadow { "would have refused" } else { "refused" },
        counted(*count, "request"),
        source(refusals.source, refusals.plan.as_deref()),
    )
}
