//! Loads what a configuration names: certificates, the JWT key and the store's client.
//!
//! This reads files and makes no connection. The first connection is made in `engine::connect`.

mod jwt;
mod jwt_key;

use std::ops::Deref;

use stipend::store::{RedisStore, SqlStore};
use stipend::{Limiter, LimiterBuilder};

pub use jwt::{KeySource, LoadedJwt};
pub use jwt_key::Key;

use crate::config::{Config, ConfigError, ConfigSource, StoreConfig, StoreUrl, TlsFiles};
use crate::engine::webhook::Sender;
use crate::failure::Failure;
use crate::net::tls::Tls;
use crate::net::upstream::Upstream;

/// A [`Config`], to which it dereferences, and everything that was loaded for it.
pub struct LoadedConfig {
    config: Config,
    pub main_tls: Option<Tls>,
    pub api_tls: Option<Tls>,
    pub envoy_tls: Option<Tls>,
    pub admin_tls: Option<Tls>,
    pub loaded_upstream: Option<Upstream>,
    pub jwt: Option<LoadedJwt>,
    pub webhook_sender: Option<Sender>,
    store_client: StoreClient,
}

enum StoreClient {
    Memory,
    Redis(RedisStore),
    Sql(SqlStore),
}

impl LoadedConfig {
    /// Parses the `text` that was read from `source`, and loads what it names.
    pub fn parse(source: &ConfigSource, text: &str) -> Result<Self, Failure> {
        Self::new(source.parse(text)?).map_err(|error| source.locate(text, &error))
    }

    pub fn new(config: Config) -> Result<Self, ConfigError> {
        let load_upstream = |url| {
            Upstream::load(url, config.upstream_ca.as_deref())
                .map_err(|cause| ConfigError::at("upstream_ca", cause))
        };
        Ok(Self {
            main_tls: load_tls("tls", config.tls.as_ref())?,
            loaded_upstream: config.upstream.as_ref().map(load_upstream).transpose()?,
            api_tls: load_tls("api.tls", config.api.as_ref().and_then(|api| api.tls.as_ref()))?,
            envoy_tls: load_tls("envoy.tls", config.envoy.as_ref().and_then(|it| it.tls.as_ref()))?,
            webhook_sender: (config.webhook.as_ref().map(Sender::new).transpose())
                .map_err(|cause| ConfigError::at("webhook.url", cause))?,
            store_client: load_store(&config.store)?,
            jwt: config.users.jwt.as_ref().map(LoadedJwt::new).transpose()?,
            admin_tls: load_tls("admin.tls", config.admin.as_ref().and_then(|it| it.tls.as_ref()))?,
            config,
        })
    }

    /// Reads no file, and leaves the configuration with no store and no users but the listed ones.
    pub fn offline(mut config: Config) -> Self {
        config.users.queries = None;
        Self {
            config,
            main_tls: None,
            api_tls: None,
            envoy_tls: None,
            admin_tls: None,
            loaded_upstream: None,
            jwt: None,
            webhook_sender: None,
            store_client: StoreClient::Memory,
        }
    }

    /// Allowances that are in the state file stay there, even if a reload removes the last quota.
    pub fn keep_state_file_of(&mut self, running: &Config) {
        if running.store.uses_file_for_allowances() && !self.store.is_named {
            self.config.store.state_file = running.store.state_file.clone();
            self.config.store.has_quota = true;
        }
    }

    /// Lets the sign-ins of admin accounts that have not changed go on.
    pub fn keep_accounts_of(&mut self, running: &Config) {
        if let (Some(admin), Some(running)) = (&mut self.config.admin, &running.admin) {
            admin.keep_accounts_of(running);
        }
    }

    pub fn redis(&self) -> Option<&RedisStore> {
        if let StoreClient::Redis(store) = &self.store_client { Some(store) } else { None }
    }

    /// Returns a builder with the settings of `[store]`.
    pub fn limiter_builder(&self) -> LimiterBuilder {
        let mut builder = Limiter::builder().on_error(self.store.on_error);
        if let Some(timeout) = self.store.timeout {
            builder = builder.timeout(timeout);
        }
        if let Some(max_keys) = self.store.max_keys {
            builder = builder.max_keys(max_keys);
        }
        match &self.store_client {
            StoreClient::Memory => builder,
            StoreClient::Redis(store) => builder.store(store.clone()),
            StoreClient::Sql(store) => builder.store(store.clone()),
        }
    }
}

impl Deref for LoadedConfig {
    type Target = Config;

    fn deref(&self) -> &Config {
        &self.config
    }
}

/// `section` is the key of the `tls` table, such as `api.tls`.
fn load_tls(section: &str, files: Option<&TlsFiles>) -> Result<Option<Tls>, ConfigError> {
    let loaded = files.map(|files| Tls::load(files.cert.clone(), files.key.clone()));
    loaded.transpose().map_err(|(key, cause)| ConfigError::at(key, cause).within(section))
}

fn load_store(config: &StoreConfig) -> Result<StoreClient, ConfigError> {
    let url_error = |cause| ConfigError::at("store.url", cause);
    match &config.url {
        StoreUrl::Memory => Ok(StoreClient::Memory),
        StoreUrl::Redis(url) => {
            let mut store = RedisStore::new(url).map_err(url_error)?;
            if let Some(prefix) = &config.prefix {
                store =
                    store.prefix(prefix).map_err(|cause| ConfigError::at("store.prefix", cause))?;
            }
            Ok(StoreClient::Redis(store))
        }
        StoreUrl::Sql(url) => {
            let mut store = SqlStore::new(&url.text).map_err(url_error)?;
            if let Some(user_table) = &config.user_table {
                store = store.user_table(user_table.table.clone());
            }
            Ok(StoreClient::Sql(store))
        }
    }
}
