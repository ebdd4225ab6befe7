//! This instance's status and rules, for the admin API and the console.

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use super::Admin;
use crate::engine::Reload;
use crate::engine::support::history::RefusedKey;
use crate::engine::support::rfc3339;
use crate::engine::webhook::WebhookStatus;
use crate::frontends::common::rule_json::RuleJson;

/// The counts are this instance's alone, since it started.
#[derive(Serialize, ToSchema)]
pub(super) struct Status {
    pub version: &'static str,
    #[serde(with = "rfc3339")]
    #[schema(value_type = String, format = DateTime)]
    pub started: Timestamp,
    pub allowed: u64,
    pub refused: u64,
    /// Requests that got a 503 in place of a decision.
    pub undecided: u64,
    pub rules: Vec<RuleCounts>,
    pub store: Store,
    /// Overrides in force, on all instances. Null until the store has given them.
    pub overrides: Option<u64>,
    /// Blocks in force, on all instances. Null until the store has given them.
    pub blocks: Option<u64>,
    /// In the last hour, on all instances. Null if the store did not answer.
    pub most_refused: Option<Vec<RefusedKey>>,
    /// Refusals that were dropped from the history, as its buffer was full.
    pub history_dropped: u64,
    /// Null without `[webhook]`.
    pub webhook: Option<WebhookStatus>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct RuleCounts {
    pub rule: String,
    pub shadow: bool,
    pub allowed: u64,
    /// For a shadow rule, what it would have refused.
    pub refused: u64,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Store {
    #[schema(example = "Redis")]
    pub kind: &'static str,
    /// False if allowances are in this process's memory.
    pub shared: bool,
    /// Why it is down, if it is.
    pub outage: Option<String>,
    /// The mean round trip, if there was one.
    pub mean_milliseconds: Option<f64>,
    /// Calls that failed: for decisions, and for history, overrides and blocks.
    pub errors: u64,
    /// Requests that `on_error` decided.
    pub fallbacks: u64,
    pub keys_in_memory: u64,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Rules {
    pub rules: Vec<RuleJson>,
    /// Settings that are valid, and probably not what was meant.
    pub warnings: Vec<String>,
    /// Null until the file changes.
    pub last_reload: Option<Reload>,
}

impl Admin {
    pub(super) async fn status(&self) -> Status {
        let (gate, support) = (self.engine.gate(), &self.engine.support);
        // First, so that the counts below include its failure.
        let most_refused = support.history.most_refused().await.ok();
        let is_known = support.overrides.is_known();
        let totals = self.engine.metrics.totals();
        let rules = gate.config.policy.rules().map(|rule| {
            let counts = totals.rules.get(rule.name()).copied().unwrap_or_default();
            RuleCounts {
                rule: rule.name().to_owned(),
                shadow: rule.is_shadow(),
                allowed: counts.allowed,
                refused: if rule.is_shadow() { counts.shadow_refused } else { counts.refused },
            }
        });
        Status {
            version: env!("CARGO_PKG_VERSION"),
            started: self.started,
            allowed: totals.requests.allowed,
            refused: totals.requests.refused,
            undecided: totals.requests.undecided,
            rules: rules.collect(),
            store: Store {
                kind: gate.config.store.name(),
                shared: gate.limiter_parts.is_shared,
                outage: gate.limiter.outage().map(|outage| format!("{outage:#}")),
                mean_milliseconds: self
                    .engine
                    .metrics
                    .store_latency()
                    .map(|mean| mean.as_secs_f64() * 1e3),
                errors: self.engine.metrics.store_errors() + support.records.failures(),
                fallbacks: totals.fallbacks,
                keys_in_memory: gate.limiter.keys_in_memory() as u64,
            },
            overrides: is_known.then(|| support.overrides.count() as u64),
            blocks: is_known.then(|| support.blocks.count() as u64),
            most_refused,
            history_dropped: support.history.dropped(),
            webhook: self.engine.webhook_status(),
        }
    }

    pub(super) fn rules(&self) -> Rules {
        let gate = self.engine.gate();
        Rules {
            rules: gate.config.rules().map(RuleJson::from).collect(),
            warnings: gate.config.warnings.clone(),
            last_reload: self.engine.last_reload.lock().clone(),
        }
    }
}
