//! Turns a TOML file and command-line flags into a checked [`Config`].
//!
//! The result holds plain values. This module reads no file but the configuration itself, and
//! connects to nothing. Certificates, keys and stores are loaded by `engine::load`.
//!
//! Each section of the file has a module with a serde type named `Section`. The doc comments on
//! its fields become the descriptions in the JSON [`schema()`], which editors show.

mod address;
mod admin;
mod api;
mod body;
mod conditions;
mod confusables;
mod cost;
mod database_url;
mod deserializer;
mod document;
mod environment;
mod envoy_files;
mod error;
mod expand;
mod external_proxy;
mod flags;
mod history;
mod jwt;
mod jwt_algorithm;
mod lockout;
mod log;
mod notify;
mod offline;
mod pages;
mod refusal_body;
mod response;
mod restart;
mod rule;
mod schema;
pub mod secret;
mod shutdown;
mod size;
mod source;
mod sql_query;
mod state_folder;
mod store;
mod tls;
mod usage;
mod user_fields;
mod user_list;
mod user_table;
mod users;
mod value;
mod warnings;
mod webhook;
mod without_secrets;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use stipend::http::{Headers, Responder};
use stipend::internal::{DescriptorTree, PolicySpec, RuleSpec, Selector, client_ip_header};
use stipend::policy::Policy;

pub use address::{Listen, SocketMode, UpstreamHost, UpstreamUrl, UsagePath, socket_path};
pub use admin::{AdminAccount, AdminConfig, MAX_AUTHOR, Role};
pub use api::ApiConfig;
pub use database_url::{DatabaseKind, DatabaseUrl};
pub use deserializer::unknown_key;
pub use document::Document;
pub use error::ConfigError;
pub use expand::secret_files;
pub use external_proxy::{ENVOY_UNITS, EnvoyConfig, ForwardAuth};
pub use flags::{Flags, RuleFlags, TrustedProxies};
pub use history::{HistoryConfig, LISTS};
pub use jwt::{Expected, JwksUrl, JwtConfig, JwtKey};
pub use jwt_algorithm::Algorithm;
pub use log::{LogConfig, LogFormat};
pub use offline::{Omissions, UserLookup};
pub use restart::RestartSettings;
pub use schema::schema;
pub use shutdown::ShutdownConfig;
pub use source::{ConfigSource, DEFAULT_FILE, Purpose, read_file};
pub use sql_query::{Parameter, Query};
pub use state_folder::sqlite_url;
pub use store::{StoreConfig, StoreUrl};
pub use tls::TlsFiles;
pub use usage::{MAX_RETENTION as MAX_USAGE_RETENTION, UsageConfig};
pub use user_fields::fields_read;
pub use users::{OnLookupError, UserQueries, UsersConfig};
pub use value::{DurationText, Text};
pub use webhook::WebhookConfig;

use envoy_files::EnvoyFiles;
use rule::parse_each;
use state_folder::StateFolder;
use value::{Choice, List, Parsed};

const MAX_RULES: usize = 10_000;
const DEFAULT_MAX_CONNECTIONS: usize = 50_000;
const DEFAULT_UPSTREAM_TIMEOUT: Duration = Duration::from_secs(60);

/// Longer than the 60 seconds for which load balancers commonly reuse an idle connection.
const DEFAULT_CLIENT_TIMEOUT: Duration = Duration::from_secs(75);

/// A valid configuration. [`ConfigFile`] describes each setting.
pub struct Config {
    pub listen: Listen,
    pub socket_mode: SocketMode,
    pub tls: Option<TlsFiles>,
    pub upstream: Option<UpstreamUrl>,
    pub upstream_ca: Option<PathBuf>,
    pub upstream_headers: bool,
    pub upstream_host: Option<UpstreamHost>,
    pub upstream_timeout: Duration,
    pub client_timeout: Duration,
    pub max_connections: usize,
    pub max_body: usize,
    pub policy: Arc<Policy>,
    pub forward_auth: Option<ForwardAuth>,
    pub api: Option<ApiConfig>,
    pub envoy: Option<EnvoyConfig>,
    pub responder: Responder,
    /// The headers that the responder writes for rules that do not choose their own.
    pub default_headers: Headers,
    pub store: StoreConfig,
    pub users: UsersConfig,
    pub usage_path: Option<UsagePath>,
    pub usage: UsageConfig,
    pub admin: Option<AdminConfig>,
    pub history: HistoryConfig,
    pub log: LogConfig,
    pub webhook: Option<WebhookConfig>,
    pub shutdown: ShutdownConfig,
    /// Describes settings that are valid, but probably not what the author meant.
    pub warnings: Vec<String>,
    pub restart_settings: RestartSettings,
}

impl Config {
    pub fn policy_spec(&self) -> &PolicySpec {
        PolicySpec::of(&self.policy)
    }

    fn listeners(&self) -> impl Iterator<Item = &Listen> {
        let api = self.api.iter().map(|api| &api.listen);
        let envoy = self.envoy.iter().map(|envoy| &envoy.listen);
        let admin = self.admin.iter().map(|admin| &admin.listen);
        api.chain(envoy).chain(admin).chain([&self.listen])
    }

    pub fn rules(&self) -> impl Iterator<Item = &RuleSpec> + Clone {
        self.policy.rules().map(RuleSpec::of)
    }

    /// The rules but for those from `envoy.config`.
    pub fn own_rules(&self) -> impl Iterator<Item = &RuleSpec> + Clone {
        self.policy_spec().rules.iter().map(|rule| RuleSpec::of(rule))
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct ConfigFile {
    /// The address and port of the main listener, or `unix:PATH`. The default is `127.0.0.1:8080`.
    listen: Option<Parsed<Listen>>,
    /// The permissions of the Unix sockets that Stipend listens on, in octal. The default is `"660"`.
    socket_mode: Option<Parsed<SocketMode>>,
    /// Turns on TLS for the main listener.
    tls: Option<tls::Section>,
    /// The URL of the API to protect, as in `http://127.0.0.1:3000`. The scheme may also be
    /// `https`, `h2c` or `h2`. Without an upstream, Stipend answers 200 or 429 itself.
    upstream: Option<Parsed<UpstreamUrl>>,
    /// A PEM file of the certificate authorities to trust for the upstream, instead of the system's.
    upstream_ca: Option<Text>,
    /// Send `X-Stipend-User`, `X-Stipend-Plan` and `X-Stipend-Remaining` to the upstream.
    upstream_headers: bool,
    /// The `Host` that the upstream gets, as in `api.internal`. The default is the client's.
    upstream_host: Option<Parsed<UpstreamHost>>,
    /// How long to wait for the headers of the upstream's response. The default is `60s`.
    upstream_timeout: Option<DurationText>,
    /// How long a client may stay idle, take to send a request's headers or a body that a rule
    /// reads, or stop reading a response. The default is `75s`.
    client_timeout: Option<DurationText>,
    /// The maximum number of client connections, over all listeners. The default is 50000.
    max_connections: Option<usize>,
    /// The most that is read of a request's body to find a key or a cost. The default is `8MiB`.
    max_body: Option<Parsed<body::MaxBody>>,
    /// Answer the forward auth requests of this proxy. It needs `trusted_proxies`.
    forward_auth: Option<Choice<ForwardAuth>>,
    /// Turns on the decision API.
    api: Option<api::Section>,
    /// Turns on the rate limit service for Envoy. It needs `trusted_proxies`.
    envoy: Option<external_proxy::EnvoySection>,
    /// The addresses and networks whose `X-Forwarded-For` header is trusted, as in `10.0.0.0/8`.
    /// `[]` says that no proxy is in front.
    trusted_proxies: Option<List<Text>>,
    /// The header in which `trusted_proxies` name the client, as in `CF-Connecting-IP`. The default
    /// is `X-Forwarded-For`.
    client_ip_header: Option<Text>,
    /// Whether a CORS preflight request costs nothing. The default is true.
    free_preflight: Option<bool>,
    /// IPv6 addresses that share a prefix of this length count as one client. The default is 56.
    ipv6_prefix: Option<u8>,
    /// The rate limit headers of every response, and the body of a refusal.
    response: response::Section,
    /// Where allowances are stored.
    store: store::Section,
    /// Where a request has its token, and how to find the token's user.
    users: users::Section,
    /// A path, such as `/rate-limit`, where callers can read their own limits at no cost.
    usage_path: Option<Parsed<UsagePath>>,
    /// How long the figures of rules with `meter` are kept.
    usage: Option<usage::Section>,
    /// Turns on the console, the admin API, metrics and health checks.
    admin: Option<admin::Section>,
    /// The history of refusals.
    history: history::Section,
    /// The log, which goes to standard error.
    log: log::Section,
    /// Where to announce that a key has reached a threshold of a rule's `notify`.
    webhook: Option<webhook::Section>,
    /// How the server stops.
    shutdown: shutdown::Section,
    /// The rules. A request is charged under all the rules that match it, or under none of them.
    rule: List<rule::Section>,
    #[serde(skip)]
    envoy_files: Option<EnvoyFiles>,
    /// Whether the file has `[api]` or `[envoy]`, even if replay has removed those.
    #[serde(skip)]
    has_callers_with_users: bool,
    #[serde(skip)]
    is_for_replay: bool,
    #[serde(skip)]
    is_for_tests: bool,
}

impl ConfigFile {
    fn into_config(
        mut self,
        restart_settings: RestartSettings,
        folder: &StateFolder,
    ) -> Result<Config, ConfigError> {
        folder.resolve_urls(&mut self)?;
        let envoy_files = self.envoy_files.take().map(|files| (files.tree, files.warnings));
        let (descriptors, envoy_warnings) = envoy_files.unzip();
        let policy = self.policy(descriptors)?;
        let lacks_users = !self.knows_users() && !self.is_for_replay;
        if self.max_connections == Some(0) {
            return Err(ConfigError::at("max_connections", "it must be 1 or more, as in `50_000`"));
        }
        let mut config = Config {
            listen: Listen::or_loopback(self.listen, 8080),
            socket_mode: self.socket_mode.as_ref().map(|mode| mode.0).unwrap_or_default(),
            tls: self.tls.map(tls::Section::into_config),
            upstream: self.upstream.map(|upstream| upstream.0),
            upstream_ca: self.upstream_ca.map(|path| path.0.into()),
            upstream_headers: self.upstream_headers,
            upstream_host: self.upstream_host.map(|host| host.0),
            upstream_timeout: timeout("upstream_timeout", self.upstream_timeout)?
                .unwrap_or(DEFAULT_UPSTREAM_TIMEOUT),
            client_timeout: timeout("client_timeout", self.client_timeout)?
                .unwrap_or(DEFAULT_CLIENT_TIMEOUT),
            max_connections: self.max_connections.unwrap_or(DEFAULT_MAX_CONNECTIONS),
            max_body: self.max_body.map(|size| size.0).unwrap_or_default().0,
            forward_auth: self.forward_auth.map(|proxy| proxy.0),
            api: self.api.map(api::Section::into_config).transpose()?,
            envoy: self.envoy.map(external_proxy::EnvoySection::into_config),
            default_headers: self.response.headers(),
            responder: self.response.into_responder()?,
            store: self.store.into_config(&policy, self.users.has_source())?,
            users: self.users.into_config(&policy)?,
            usage: usage::Section::into_config(self.usage, &policy)?,
            policy: policy.into(),
            usage_path: self.usage_path.map(|path| path.0),
            admin: self.admin.map(admin::Section::into_config).transpose()?,
            history: self.history.into_config()?,
            log: self.log.into_config()?,
            webhook: self.webhook.map(webhook::Section::into_config).transpose()?,
            shutdown: self.shutdown.into_config()?,
            warnings: Vec::new(),
            restart_settings,
        };
        // A log may have no other name for a user than their token.
        config.users.counts_tokens_as_users = self.is_for_replay && !self.has_callers_with_users;
        config.store.state_file = folder.state_file(&config);
        check_upstream(&config)?;
        if self.socket_mode.is_some() && !config.listeners().any(|it| matches!(it, Listen::Unix(_)))
        {
            let cause = "it needs a listener that is written as in `unix:/run/stipend/api.sock`";
            return Err(ConfigError::at("socket_mode", cause));
        }
        if config.api.is_none() && !self.is_for_replay {
            check_no_rule_needs_caller(&config)?;
        }
        config.warnings = warnings::collect(&config);
        config.warnings.extend(envoy_warnings.unwrap_or_default());
        config.warnings.extend(external_proxy::check(&config)?);
        config.warnings.extend(body::check(&config)?);
        if !self.is_for_replay {
            config.warnings.extend(webhook::check(&config)?);
        }
        if lacks_users && let Err(error) = check_no_rule_needs_user(&config) {
            if !self.is_for_tests {
                return Err(error);
            }
            config.warnings.push(format!("`serve` refuses {}: {}", error.key_name(), error.cause));
        }
        Ok(config)
    }

    fn knows_users(&self) -> bool {
        self.users.has_source() || self.has_callers_with_users
    }

    fn policy(&self, descriptors: Option<DescriptorTree>) -> Result<Policy, ConfigError> {
        if self.rule.len() > MAX_RULES || (self.rule.is_empty() && descriptors.is_none()) {
            let cause = format!(
                "there must be 1 to {MAX_RULES} rules, as in\n\n    [[rule]]\n    limit = \"100/10m\""
            );
            return Err(ConfigError::at("rule", cause));
        }
        let mut policy = PolicySpec::default();
        policy.descriptors = descriptors.unwrap_or_default();
        policy.trusted_proxies = match &self.trusted_proxies {
            Some(networks) => Some(parse_each("trusted_proxies", &**networks, str::parse)?),
            // A log's first field is the client as its server saw it.
            None => self.is_for_replay.then(Vec::new),
        };
        policy.client_ip_header =
            parse_each("client_ip_header", &self.client_ip_header, client_ip_header)?.pop();
        policy.ipv6_prefix = self.ipv6_prefix.unwrap_or(policy.ipv6_prefix);
        policy.free_preflight = self.free_preflight.unwrap_or(policy.free_preflight);
        policy.token_places = self.users.token_places();
        // The front ends that can lack an address report that in their own terms.
        policy.requires_address = false;
        let default_key = if self.knows_users() { Selector::User } else { Selector::Address };
        policy.rules = rule::to_rules(&self.rule, &default_key)?;
        Ok(policy.build()?)
    }
}

fn timeout(key: &str, value: Option<DurationText>) -> Result<Option<Duration>, ConfigError> {
    match value.map(|value| value.0) {
        Some(Duration::ZERO) => Err(ConfigError::at(key, "a timeout must be above 0, as in `60s`")),
        timeout => Ok(timeout),
    }
}

fn check_no_rule_needs_user(config: &Config) -> Result<(), ConfigError> {
    let Some((index, rule)) = config.rules().enumerate().find(|(_, rule)| rule.reads_user()) else {
        return Ok(());
    };
    let key = match rule.setting_with(Selector::needs_user) {
        Some(setting) => setting,
        None if !rule.plans.is_empty() => "plans",
        None if rule.user_limit.is_some() => "user_limit",
        None => "period_start",
    };
    let cause = "it needs the user, and nothing says who that is. Add a source of users under \
                 [users], or count each unverified token with `by = \"token\"` alone";
    Err(ConfigError::at(format!("rule.{index}.{key}"), cause))
}

/// For a configuration with no decision API.
fn check_no_rule_needs_caller(config: &Config) -> Result<(), ConfigError> {
    for (index, rule) in config.own_rules().enumerate() {
        let descriptor = rule.setting_with(|key| matches!(key, Selector::Descriptor(_)));
        let (setting, cause) = match (rule.setting_with_action(), descriptor, &config.envoy) {
            (Some(setting), ..) => (
                setting,
                "only the application knows the action; add [api], and call it from there",
            ),
            (_, Some(setting), None) => (setting, "only Envoy sends descriptors; add [envoy]"),
            _ => continue,
        };
        return Err(ConfigError::at(format!("rule.{index}.{setting}"), cause));
    }
    Ok(())
}

fn check_upstream(config: &Config) -> Result<(), ConfigError> {
    let upstream = config.upstream.as_ref();
    if config.upstream_ca.is_some() && !upstream.is_some_and(|upstream| upstream.is_tls) {
        let cause = "it needs an upstream that starts with https:// or h2://";
        return Err(ConfigError::at("upstream_ca", cause));
    }
    if config.upstream_host.is_some() && upstream.is_none() {
        return Err(ConfigError::at("upstream_host", "it needs an `upstream`"));
    }
    if upstream.is_some_and(|upstream| upstream.points_to(&config.listen)) {
        let cause = "this is where Stipend itself listens; name the API behind it";
        return Err(ConfigError::at("upstream", cause));
    }
    Ok(())
}
