//! A configuration without what only serving needs, so that it loads on any computer: no
//! certificates, no store and none of their secrets.

use std::time::Duration;

use toml::Spanned;
use toml::de::{DeArray, DeTable, DeValue};

use super::document::expand;
use super::{Config, Origin};
use crate::failure::Failure;

/// Named one by one, so that a misspelt key is still an error.
const SERVING_KEYS: [&str; 14] = [
    "listen",
    "upstream",
    "upstream_ca",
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
];

const LOOKUP_KEYS: [&str; 4] = ["database", "query", "cache", "jwt"];

/// Whether tokens are looked up where `[users]` says, which may be across a network.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UserLookup {
    ListOnly,
    Everywhere,
}

pub struct Offline {
    pub config: Config,
    pub omissions: Omissions,
}

/// What was left out of `[users]`.
#[derive(Clone, Copy, Default)]
pub struct Omissions {
    pub has_lookup: bool,
    /// Listed tokens whose environment variable is not set.
    pub tokens: usize,
}

impl Origin {
    pub fn load_offline(&self, lookup: UserLookup) -> Result<Offline, Failure> {
        let mut omissions = Omissions::default();
        let mut config = self.parse_trimmed(&self.read()?, |root| {
            for key in SERVING_KEYS {
                root.remove(key);
            }
            if let Some(DeValue::Table(users)) = root.get_mut("users").map(Spanned::get_mut) {
                omissions.has_lookup = lookup == UserLookup::ListOnly && remove_lookup(users);
                omissions.tokens = remove_unset_tokens(users);
            }
        })?;
        if omissions.has_lookup && config.users.list.is_empty() {
            // Each token then stands for its user, which is nearer the truth than all being unknown.
            config.users.has_source = false;
        }
        // One answer about each token serves the whole run.
        config.users.cache = Duration::MAX;
        Ok(Offline { config, omissions })
    }
}

/// Whether there was one. An empty list takes its place, so that rules still count by user.
fn remove_lookup(users: &mut DeTable<'_>) -> bool {
    let has_lookup = users.contains_key("query") || users.contains_key("jwt");
    for key in LOOKUP_KEYS {
        users.remove(key);
    }
    if has_lookup && !users.contains_key("list") {
        let empty = Spanned::new(0..0, DeValue::Array(DeArray::new()));
        users.insert(Spanned::new(0..0, "list".into()), empty);
    }
    has_lookup
}

fn remove_unset_tokens(users: &mut DeTable<'_>) -> usize {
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
