//! `[api]`

use std::net::SocketAddr;
use std::time::Duration;

use serde::Deserialize;

use super::mistake::Mistake;
use super::value::{Parsed, Span, Text};
use super::{Listen, tls};
use crate::secret::Secret;
use crate::tls::Tls;

const DEFAULT_LIFETIME: Duration = Duration::from_mins(15);
const MAX_LIFETIME: Duration = Duration::from_hours(24 * 30);

pub struct ApiConfig {
    pub listen: SocketAddr,
    pub tls: Option<Tls>,
    pub token: Option<Secret>,
    /// Signs receipts: `secret`, or else the token.
    pub secret: Option<String>,
    pub receipt_lifetime: Duration,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct Section {
    listen: Option<Parsed<Listen>>,
    tls: Option<tls::Section>,
    token: Option<Text>,
    secret: Option<Text>,
    receipt_lifetime: Option<Parsed<Span>>,
}

impl Section {
    pub(super) fn into_config(self) -> Result<ApiConfig, Mistake> {
        let listen = self.listen.map_or(Listen::loopback(8081), |listen| listen.0).0;
        let token = credential("api.token", self.token)?;
        if token.is_none() && !listen.ip().to_canonical().is_loopback() {
            let cause =
                "off loopback, the API needs a token, as in `token = \"${STIPEND_API_TOKEN}\"`";
            return Err(Mistake::at("api.listen", cause));
        }
        let receipt_lifetime = self.receipt_lifetime.map_or(DEFAULT_LIFETIME, |span| span.0.0);
        if !(Duration::from_secs(1)..=MAX_LIFETIME).contains(&receipt_lifetime) {
            return Err(Mistake::at("api.receipt_lifetime", "a receipt lasts from 1s to 30d"));
        }
        let secret = credential("api.secret", self.secret)?.or(token.clone());
        Ok(ApiConfig {
            listen,
            tls: tls::load("api.tls", self.tls)?,
            token: token.as_deref().map(Secret::new),
            secret,
            receipt_lifetime,
        })
    }
}

/// Secrets that come from files often end in a newline, which no header could carry.
fn credential(key: &str, text: Option<Text>) -> Result<Option<String>, Mistake> {
    match text.as_deref().map(str::trim) {
        Some("") => Err(Mistake::at(key, "it is empty; `openssl rand -hex 32` makes a good one")),
        text => Ok(text.map(String::from)),
    }
}
