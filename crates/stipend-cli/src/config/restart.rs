//! Detects changes that a reload cannot apply, and that need a restart.

use super::document::Document;
use super::{Config, Flags};

/// A reload cannot apply these keys, or anything below them.
const KEYS: [&str; 12] = [
    "listen",
    "socket_mode",
    "store",
    "tls",
    "api.listen",
    "api.tls",
    "envoy.listen",
    "envoy.tls",
    "admin.listen",
    "admin.tls",
    "history",
    "log",
];

/// The values of [`KEYS`] in one version of the file.
pub struct RestartSettings([Option<toml::Value>; KEYS.len()]);

impl RestartSettings {
    /// It leaves out the values that flags replace, since those have no effect.
    pub(super) fn new(document: &Document<'_>, flags: &Flags) -> Self {
        Self(KEYS.map(|key| match (key, document.get(key)) {
            ("listen", _) if flags.listen.is_some() => None,
            ("store", Some(toml::Value::Table(mut store))) => {
                store.retain(|key, _| key != "url" || flags.store.is_none());
                (!store.is_empty()).then_some(store.into())
            }
            (_, value) => value,
        }))
    }
}

impl Config {
    /// Returns the keys whose change from `running` takes effect only after a restart.
    pub fn needs_restart(&self, running: &Self) -> Vec<&'static str> {
        let values = self.restart_settings.0.iter().zip(&running.restart_settings.0);
        let written = KEYS.into_iter().zip(values.map(|(new, old)| new != old));
        let table_rule = |config: &Self| Some(config.store.user_table.as_ref()?.rule.clone());
        // These follow from other keys, or from defaults.
        let implied = [
            ("api", self.api.is_some() != running.api.is_some()),
            ("envoy", self.envoy.is_some() != running.envoy.is_some()),
            ("admin", self.admin.is_some() != running.admin.is_some()),
            ("webhook", self.webhook.is_some() != running.webhook.is_some()),
            ("store.user_table", table_rule(self) != table_rule(running)),
            ("store", self.store.name() != running.store.name()),
        ];
        let mut keys: Vec<_> =
            written.chain(implied).filter_map(|(key, differs)| differs.then_some(key)).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }
}
