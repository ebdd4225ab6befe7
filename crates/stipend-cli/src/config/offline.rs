//! Parses a configuration for `stipend replay`, without the settings that only a server needs.
//!
//! Those settings often use environment variables that are set only on the server.

use std::time::Duration;

use toml::Spanned;
use toml::de::{DeArray, DeTable, DeValue};

use super::expand::expand;
use super::source::Purpose;
use super::{Config, ConfigSource, OnLookupError};
use crate::failure::Failure;

/// These are removed by name, so that a misspelt key is still an error.
pub(super) const SERVER_KEYS: &[&str] = &[
    "listen",
    "socket_mode",
    "upstream",
    "upstream_ca",
    "upstream_headers",
    "upstream_host",
    "upstream_timeout",
    "tls",
    "forward_auth",
    "usage_path",
    "response",
    "store",
    "api",
    "envoy",
    "admin",
    "history",
    "log",
    "webhook",
    "shutdown",
];

/// Where to look up tokens. `users.database` and `users.jwt` may need the network.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UserLookup {
    ListOnly,
    AllSources,
}

/// What was removed from `[users]`.
#[derive(Clone, Copy, Default)]
pub struct Omissions {
    /// Whether `users.query` or `users.jwt` was removed.
    pub lookup: bool,
    /// The number of tokens in `users.list` whose environment variable is not set.
    pub tokens: usize,
}

impl ConfigSource {
    pub fn parse_offline(
        &self,
        text: &str,
        lookup: UserLookup,
    ) -> Result<(Config, Omissions), Failure> {
        let mut omissions = Omissions::default();
        let mut config = self.parse_edited(text, Purpose::Replay, &mut |root| {
            for key in SERVER_KEYS {
                root.remove(*key);
            }
            if let Some(DeValue::Table(users)) = root.get_mut("users").map(Spanned::get_mut) {
                omissions.lookup = lookup == UserLookup::ListOnly && remove_lookup(users);
                omissions.tokens = remove_unset_tokens(users);
            }
        })?;
        if omissions.lookup && config.users.list.is_empty() {
            // Count each token as a user. That is closer to the truth than all being unknown.
            (config.users.has_source, config.users.counts_tokens_as_users) = (false, true);
        }
        // Look up each token only once.
        config.users.cache = Duration::MAX;
        // A user must not be taken for a guest because the replay is fast, or a lookup failed.
        (config.users.limits_misses, config.users.on_error) = (false, OnLookupError::Deny);
        Ok((config, omissions))
    }
}

/// Returns whether there was a lookup. An empty list replaces it, so that rules still count by user.
pub(super) fn remove_lookup(users: &mut DeTable<'_>) -> bool {
    let has_lookup = users.contains_key("database") || users.contains_key("jwt");
    for key in ["database", "query", "query_by_id", "cache", "jwt"] {
        users.remove(key);
    }
    if has_lookup && !users.contains_key("list") {
        let empty = Spanned::new(0..0, DeValue::Array(DeArray::new()));
        users.insert(Spanned::new(0..0, "list".into()), empty);
    }
    has_lookup
}

/// Returns how many tokens were removed. Their users stay in the list.
pub(super) fn remove_unset_tokens(users: &mut DeTable<'_>) -> usize {
    let listed = match users.get_mut("list").map(Spanned::get_mut) {
        Some(DeValue::Array(listed)) => listed.iter_mut().map(Spanned::get_mut).collect(),
        one => Vec::from_iter(one),
    };
    let mut removed = 0;
    for user in listed {
        if let DeValue::Table(user) = user
            && let Some(token) = user.get("token").and_then(|token| token.get_ref().as_str())
            && expand(token).is_err()
        {
            user.remove("token");
            removed += 1;
        }
    }
    removed
}
