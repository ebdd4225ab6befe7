//! The `[webhook]` section.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::Config;
use super::error::ConfigError;
use super::value::{List, Text};

const MAX_SECRETS: usize = 4;

#[derive(Clone)]
pub struct WebhookConfig {
    pub url: Url,
    /// Each one adds a signature.
    pub keys: Vec<Vec<u8>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Section {
    /// Where events are posted, as in `https://app.example/hooks/stipend`.
    url: Text,
    /// The key that signs them: `whsec_` and 24 to 64 bytes in Base64. To change it, list both the
    /// old and the new one for a while.
    secret: List<Text>,
}

impl Section {
    /// No error repeats a value, since a URL may hold a secret too.
    pub(super) fn into_config(self) -> Result<WebhookConfig, ConfigError> {
        let url = Url::parse(self.url.trim()).ok();
        let url = url.filter(|url| ["http", "https"].contains(&url.scheme())).ok_or_else(|| {
            ConfigError::at("webhook.url", "write it as in `https://app.example/hooks/stipend`")
        })?;
        if !(1..=MAX_SECRETS).contains(&self.secret.len()) {
            let cause = format!("give 1 to {MAX_SECRETS} secrets");
            return Err(ConfigError::at("webhook.secret", cause));
        }
        let decode = |secret: &Text| {
            let text = secret.trim().strip_prefix("whsec_")?.trim_end_matches('=');
            let key = STANDARD_NO_PAD.decode(text).ok();
            key.filter(|key| (24..=64).contains(&key.len()))
        };
        let keys = self.secret.iter().map(decode).collect::<Option<_>>().ok_or_else(|| {
            let cause = "a secret is `whsec_` and then 24 to 64 bytes in Base64; \
                         `echo whsec_$(openssl rand -base64 32)` makes a good one";
            ConfigError::at("webhook.secret", cause)
        })?;
        Ok(WebhookConfig { url, keys })
    }
}

/// Checks that `notify` and `[webhook]` come together. Returns any warning.
pub(super) fn check(config: &Config) -> Result<Option<String>, ConfigError> {
    match (config.own_rules().position(|rule| !rule.notify.is_empty()), &config.webhook) {
        (Some(index), None) => Err(ConfigError::at(
            format!("rule.{index}.notify"),
            "nothing says where to send its events; add [webhook] with `url` and `secret`",
        )),
        (None, Some(_)) => Ok(Some("no rule has `notify`, so [webhook] gets no events".into())),
        _ => Ok(None),
    }
}
