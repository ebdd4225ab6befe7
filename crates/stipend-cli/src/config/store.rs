//! The `[store]` section, which says where allowances are stored and what happens when that fails.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use stipend::OnError;
use stipend::internal::{RuleSpec, is_redis_url, is_sql_url};
use stipend::policy::Policy;

use super::error::ConfigError;
use super::user_table::{self, UserTableConfig};
use super::value::{Choice, DurationText, Parsed, Text};
use super::{DatabaseKind, DatabaseUrl};

const MAX_TIMEOUT: Duration = Duration::from_secs(600);

pub struct StoreConfig {
    /// `Memory` also if no store is named. Then `serve` may use [`state_file`](Self::state_file).
    pub url: StoreUrl,
    pub is_named: bool,
    /// The state file's path, if no store is named and there is a quota or `[admin]`. It holds the
    /// history, overrides and audit trail. With a quota, it also holds the allowances.
    pub state_file: Option<PathBuf>,
    /// Whether a rule is metered, or may count over a day or longer.
    pub has_quota: bool,
    pub allow_eviction: bool,
    pub timeout: Option<Duration>,
    pub on_error: OnError,
    pub max_keys: Option<usize>,
    /// Set only for Redis.
    pub prefix: Option<String>,
    /// Set only for SQL.
    pub user_table: Option<UserTableConfig>,
}

impl StoreConfig {
    /// Returns the kind of store, such as `PostgreSQL`.
    pub fn name(&self) -> &'static str {
        match &self.url {
            StoreUrl::Memory if self.uses_file_for_allowances() => "SQLite",
            StoreUrl::Memory => "memory",
            StoreUrl::Redis(_) => "Redis",
            StoreUrl::Sql(url) => match url.kind {
                DatabaseKind::Sqlite => "SQLite",
                DatabaseKind::Postgres => "PostgreSQL",
                DatabaseKind::MySql => "MySQL",
            },
        }
    }

    pub fn uses_file_for_allowances(&self) -> bool {
        self.state_file.is_some() && self.has_quota
    }

    /// Whether a database or Redis is named.
    pub fn is_shared(&self) -> bool {
        !matches!(self.url, StoreUrl::Memory)
    }

    pub fn is_in_user_table(&self, rule: &str) -> bool {
        self.user_table.as_ref().is_some_and(|table| table.rule == rule)
    }
}

#[derive(Clone)]
pub enum StoreUrl {
    Memory,
    /// A Redis URL can name certificate files, so it is checked in full only when it is loaded.
    Redis(String),
    Sql(DatabaseUrl),
}

impl FromStr for StoreUrl {
    type Err = String;

    /// No error message repeats the URL, because it may hold a password.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("memory") {
            return Ok(Self::Memory);
        }
        if is_redis_url(text) {
            return Ok(Self::Redis(text.to_owned()));
        }
        if is_sql_url(text) {
            return text.parse().map(Self::Sql);
        }
        // Azure's portal gives the first form, and other providers the second.
        let advice = if !text.contains("://") && text.contains(",password=") {
            "this is not a URL; write `rediss://:PASSWORD@HOST:PORT`"
        } else if text.starts_with("redis-cli") {
            "write only the URL that follows `-u`; for `--tls`, start it with `rediss://`"
        } else {
            "a store is `memory`, or a URL that starts with `sqlite://`, `postgres://`, `mysql://`, \
             `redis://`, `rediss://`, `redis+cluster://`, `redis+sentinel://` or `redis+unix://`"
        };
        Err(advice.to_owned())
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Section {
    /// `memory`, or a URL that starts with `sqlite://`, `postgres://`, `mysql://`, `redis://`,
    /// `rediss://`, `redis+cluster://`, `redis+sentinel://` or `redis+unix://`. By default, quotas and
    /// overrides are kept in the file `stipend.db`, and rates alone in memory.
    pub(super) url: Option<Parsed<StoreUrl>>,
    /// How long to wait for the store before treating it as down. The default is `250ms`.
    timeout: Option<DurationText>,
    /// What to do while the store is down: `local` counts in this process and is the default,
    /// `allow` fails open, and `deny` fails closed with 503.
    on_error: Option<Choice<OnError>>,
    /// The maximum number of allowances in memory. The default is ten million, or a million with a
    /// shared store.
    max_keys: Option<usize>,
    /// The prefix of every key in Redis. The default is `stipend:`.
    prefix: Option<Text>,
    /// Allows quotas in a Redis that evicts keys, although an eviction refills them.
    allow_eviction: Option<bool>,
    /// Stores one rule's token bucket in two columns of the application's user table.
    user_table: Option<user_table::Section>,
}

impl Section {
    pub(super) fn into_config(
        self,
        policy: &Policy,
        has_users: bool,
    ) -> Result<StoreConfig, ConfigError> {
        let timeout = self.timeout.map(|timeout| timeout.0);
        if timeout.is_some_and(|timeout| timeout.is_zero() || timeout > MAX_TIMEOUT) {
            let cause = "a timeout must be above 0 and at most 10 minutes, as in `250ms`";
            return Err(ConfigError::at("store.timeout", cause));
        }
        if self.max_keys == Some(0) {
            let cause = "there must be room for at least one key";
            return Err(ConfigError::at("store.max_keys", cause));
        }
        let is_named = self.url.is_some();
        let url = self.url.map_or(StoreUrl::Memory, |url| url.0);
        if self.prefix.is_some() && !matches!(url, StoreUrl::Redis(_)) {
            return Err(ConfigError::at("store.prefix", "only keys in Redis have a prefix"));
        }
        if self.allow_eviction.is_some() && !matches!(url, StoreUrl::Redis(_)) {
            return Err(ConfigError::at("store.allow_eviction", "only Redis evicts keys"));
        }
        if self.user_table.is_some() && !matches!(url, StoreUrl::Sql(_)) {
            let cause = "the user table is in a SQL database, which `store.url` must name";
            return Err(ConfigError::at("store.user_table", cause));
        }
        let user_table = self.user_table.map(|table| table.into_config(policy, has_users));
        Ok(StoreConfig {
            url,
            is_named,
            state_file: None,
            has_quota: policy.rules().any(|rule| RuleSpec::of(rule).may_have_quota()),
            allow_eviction: self.allow_eviction.unwrap_or_default(),
            timeout,
            on_error: self.on_error.map(|on_error| on_error.0).unwrap_or_default(),
            max_keys: self.max_keys,
            prefix: self.prefix.map(|prefix| prefix.0),
            user_table: user_table.transpose()?,
        })
    }
}
