//! `[log]`

use serde::Deserialize;
use tracing::Level;

use super::mistake::Mistake;
use super::value::{Parsed, Text};
use crate::log::{Format, Log};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct Section {
    format: Option<Parsed<Format>>,
    level: Option<Text>,
}

impl Section {
    pub(super) fn into_config(self) -> Result<Log, Mistake> {
        let level = self.level.as_deref().unwrap_or("info");
        let level = match level.trim().to_ascii_lowercase().as_str() {
            "error" => Level::ERROR,
            "warn" => Level::WARN,
            "info" => Level::INFO,
            "debug" => Level::DEBUG,
            _ => {
                let cause = format!("{level:?} is not one of `error`, `warn`, `info` and `debug`");
                return Err(Mistake::at("log.level", cause));
            }
        };
        Ok(Log { format: self.format.map(|format| format.0).unwrap_or_default(), level })
    }
}
