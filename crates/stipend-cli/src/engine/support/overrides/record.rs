//! The stored form of an override.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use stipend::internal::{PolicySpec, Record, Subject, may_count};
use stipend::policy::{Policy, Rule};
use utoipa::ToSchema;

use crate::engine::support::record_store::{CLOCK_SKEW, FOREVER, hash, record, rfc3339};

pub(super) const LIST: &str = "overrides";

/// A limit that replaces a user's own until it expires.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Override {
    #[schema(example = "user=7")]
    pub key: String,
    pub rule: String,
    #[schema(example = "1000/10m")]
    pub limit: String,
    /// Null if it never ends.
    #[serde(with = "rfc3339::optional")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
    pub note: String,
    /// Who set it. It is empty if an earlier version stored it.
    #[serde(default)]
    pub author: String,
    /// It raised the key's limit when it was set, so it never lowers one that has since grown.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub raise: bool,
    /// Why it changes no limit at present. It is never stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub no_effect: Option<String>,
}

/// The record keys of the overrides of the key that has this hash.
pub(super) fn keys_of(hash: &str) -> Range<String> {
    format!("{hash}.")..format!("{hash}/")
}

impl Override {
    /// A record has the name that its rule is stored under. People see the rule's own name.
    pub fn shown(&self, policy: &Policy) -> Self {
        let rule = PolicySpec::rule_stored_as(policy, &self.rule);
        let no_effect = match (rule, Subject::parse(&self.key, 128)) {
            (None, _) => Some("no rule has this name or `stored_as` any more"),
            (Some(rule), Ok(key)) if may_count(rule, &key) => None,
            _ => Some("the rule no longer counts by this key"),
        };
        let rule = rule.map_or(&*self.rule, Rule::name).to_owned();
        Self { rule, no_effect: no_effect.map(str::to_owned), ..self.clone() }
    }

    pub(super) fn end(&self) -> Timestamp {
        self.until.unwrap_or(Timestamp::MAX)
    }

    pub(super) fn record_key(&self) -> String {
        format!("{}.{}", hash(&self.key), self.rule)
    }

    pub(super) fn record(&self, now: Timestamp) -> Record {
        let left = |until: Timestamp| until.duration_since(now).unsigned_abs() + CLOCK_SKEW;
        record(LIST.into(), self.record_key(), self, self.until.map_or(FOREVER, left))
    }

    pub(super) fn removal(&self) -> Record {
        record(LIST.into(), self.record_key(), &(), Duration::ZERO)
    }
}
