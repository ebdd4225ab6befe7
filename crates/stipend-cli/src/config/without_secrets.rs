//! Parses a configuration on a machine that lacks the server's secrets, for `stipend test` and
//! `stipend check --offline`.
//!
//! A server setting whose variable is not set is skipped. The rest is checked as `serve` checks it.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::expand::expand;
use super::offline::{SERVER_KEYS, remove_lookup, remove_unset_tokens};
use super::{Config, ConfigSource, Purpose};
use crate::failure::Failure;

/// Whether a rule is valid depends on the presence of these, so a skipped one gets this value.
const PLACEHOLDERS: &str = r#"
    upstream = "https://upstream.invalid"
    trusted_proxies = "198.51.100.255"
    api = {}
    webhook = { url = "https://webhook.invalid", secret = "whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA" }
    jwt = { secret = "a placeholder that verifies no token" }
"#;

#[derive(Default)]
pub struct Skipped {
    /// The settings that need a variable that is not set.
    pub keys: Vec<&'static str>,
    /// Whether the server knows tokens that are not in the list of users that was read.
    pub has_other_tokens: bool,
}

impl ConfigSource {
    pub fn parse_without_secrets(
        &self,
        text: &str,
        purpose: Purpose,
    ) -> Result<(Config, Skipped), Failure> {
        let mut skipped = Skipped::default();
        let config =
            self.parse_in_full(text, purpose, &mut |root| skip_unset(root, &mut skipped))?;
        skipped.has_other_tokens |= config.users.queries.is_some() || config.users.jwt.is_some();
        Ok((config, skipped))
    }
}

fn skip_unset(root: &mut DeTable<'_>, skipped: &mut Skipped) {
    // The rest of this section has limits.
    if let Some(DeValue::Table(envoy)) = root.get_mut("envoy").map(Spanned::get_mut) {
        for (key, name) in [("listen", "envoy.listen"), ("tls", "envoy.tls")] {
            if envoy.get(key).is_some_and(needs_unset_variable) {
                envoy.remove(key);
                skipped.keys.push(name);
            }
        }
    }
    for &key in SERVER_KEYS.iter().filter(|key| **key != "envoy").chain(&["trusted_proxies"]) {
        if root.get(key).is_some_and(needs_unset_variable) {
            replace(root, key);
            skipped.keys.push(key);
        }
    }
    // The listener that it is for may have been skipped.
    if !skipped.keys.is_empty() && root.remove("socket_mode").is_some() {
        skipped.keys.push("socket_mode");
    }
    let Some(DeValue::Table(users)) = root.get_mut("users").map(Spanned::get_mut) else { return };
    if remove_unset_tokens(users) > 0 {
        skipped.keys.push("tokens in users.list");
        skipped.has_other_tokens = true;
    }
    let sources = [("database", "users.database"), ("jwt", "users.jwt")];
    let sources: Vec<_> = sources.iter().filter_map(|it| Some((users.get(it.0)?, it.1))).collect();
    if sources.iter().any(|(value, _)| needs_unset_variable(value)) {
        skipped.keys.extend(sources.iter().map(|(_, name)| name));
        remove_lookup(users);
        replace(users, "jwt");
    }
}

fn replace(table: &mut DeTable<'_>, key: &str) {
    table.remove(key);
    let placeholders = DeTable::parse(PLACEHOLDERS).map(Spanned::into_inner).unwrap_or_default();
    for (key, value) in placeholders.into_iter().filter(|(name, _)| name.get_ref() == key) {
        table.insert(key, value);
    }
}

fn needs_unset_variable(value: &Spanned<DeValue<'_>>) -> bool {
    match value.get_ref() {
        DeValue::String(text) => expand(text).is_err(),
        DeValue::Array(items) => items.iter().any(needs_unset_variable),
        DeValue::Table(table) => table.values().any(needs_unset_variable),
        _ => false,
    }
}
