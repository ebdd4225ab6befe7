//! The `[usage]` section, which says how long the figures of metered rules are kept.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use stipend::internal::RuleSpec;
use stipend::policy::Policy;

use super::error::ConfigError;
use super::value::DurationText;

const DAY: Duration = Duration::from_hours(24);

/// Seven years. Some servers that speak Redis's protocol keep a key for at most eight.
pub const MAX_RETENTION: Duration = Duration::from_hours(2557 * 24);
const MAX_UNVERIFIED_KEYS: usize = 10_000_000;

#[derive(Clone, Copy, Debug)]
pub struct UsageConfig {
    /// Whether a rule is metered.
    pub is_on: bool,
    /// Whether the file has the section.
    pub is_stated: bool,
    pub retention: Duration,
    pub hourly: Duration,
    pub max_unverified_keys: usize,
}

impl Default for UsageConfig {
    fn default() -> Self {
        let (retention, hourly) = (DAY * 400, DAY * 7);
        Self { is_on: false, is_stated: false, retention, hourly, max_unverified_keys: 100_000 }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Section {
    /// How long usage is kept, from `1d` to `2557d`. The default is `400d`.
    retention: Option<DurationText>,
    /// How long each hour is kept apart, before it is rolled up into its day. The default is `7d`.
    hourly: Option<DurationText>,
    /// How many keys that callers can invent, such as addresses, one process meters in a month.
    /// Further ones are added up under the key `other`. The default is 100,000.
    max_unverified_keys: Option<usize>,
}

impl Section {
    pub(super) fn into_config(
        section: Option<Self>,
        policy: &Policy,
    ) -> Result<UsageConfig, ConfigError> {
        let (is_stated, default) = (section.is_some(), UsageConfig::default());
        let section = section.unwrap_or_default();
        let retention = section.retention.map_or(default.retention, |it| it.0);
        let config = UsageConfig {
            is_on: policy.rules().any(|rule| RuleSpec::of(rule).meter),
            is_stated,
            retention,
            hourly: section.hourly.map_or(default.hourly.min(retention), |it| it.0),
            max_unverified_keys: section.max_unverified_keys.unwrap_or(default.max_unverified_keys),
        };
        if !(DAY..=MAX_RETENTION).contains(&retention) {
            return Err(ConfigError::at("usage.retention", "usage is kept for 1 to 2557 days"));
        }
        if config.hourly > retention {
            let cause = "hours cannot be kept for longer than `usage.retention`";
            return Err(ConfigError::at("usage.hourly", cause));
        }
        if config.max_unverified_keys > MAX_UNVERIFIED_KEYS {
            let cause = format!("it is at most {MAX_UNVERIFIED_KEYS}");
            return Err(ConfigError::at("usage.max_unverified_keys", cause));
        }
        Ok(config)
    }
}
