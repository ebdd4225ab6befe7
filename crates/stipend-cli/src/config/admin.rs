//! `[admin]`

use std::net::SocketAddr;

use serde::Deserialize;

use super::mistake::Mistake;
use super::value::{Parsed, Text};
use super::{Listen, tls};
use crate::secret::Secret;
use crate::tls::Tls;

const MIN_TOKEN: usize = 16;

pub struct AdminConfig {
    pub listen: SocketAddr,
    pub tls: Option<Tls>,
    pub token: Secret,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct Section {
    listen: Option<Parsed<Listen>>,
    tls: Option<tls::Section>,
    token: Option<Text>,
}

impl Section {
    pub(super) fn into_config(self) -> Result<AdminConfig, Mistake> {
        let token = self.token.as_deref().unwrap_or_default().trim();
        if token.len() < MIN_TOKEN || !token.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            let cause = format!(
                "it needs {MIN_TOKEN} or more ASCII characters, as in `token = \
                 \"${{STIPEND_ADMIN_TOKEN}}\"`; `openssl rand -hex 32` makes a good one"
            );
            return Err(Mistake::at("admin.token", cause));
        }
        Ok(AdminConfig {
            listen: self.listen.map_or(Listen::loopback(9090), |listen| listen.0).0,
            tls: tls::load("admin.tls", self.tls)?,
            token: Secret::new(token),
        })
    }
}
