//! Applies the file again when it or a file that it names changes, or on SIGHUP. Counts and connections
//! are kept. A file is applied whole or not at all.
//!
//! The file is polled by its path rather than watched, which also sees a rename, a swapped symbolic
//! link at any depth, and a change on a network file system.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::signal::unix::Signal;

use crate::config::{ConfigSource, secret_files};
use crate::engine::load::LoadedConfig;
use crate::engine::{Engine, Reload, connect};
use crate::failure::Failure;
use crate::net::file_version::{FileVersion, file_version};
use crate::net::manager::ConnectionManager;

const POLL: Duration = Duration::from_millis(250);

/// A file that is still being written may be valid so far, so it must be unchanged for this long.
const QUIET: Duration = Duration::from_millis(450);

/// The same, for a file that looks cut off: it is invalid, or has lost lines or rules.
const LONG_QUIET: Duration = Duration::from_secs(2);

struct Reloader {
    engine: Arc<Engine>,
    manager: Arc<ConnectionManager>,
    source: ConfigSource,
    /// `None` if the text cannot change.
    path: Option<PathBuf>,
    /// The text last tried, or why it could not be read.
    tried: Result<String, String>,
    /// The files that this text names, as they were then.
    named: NamedFiles,
    /// The number of lines of the running configuration.
    lines: usize,
    /// Of the file and those that it names, at the last poll.
    version: Vec<FileVersion>,
    changed_at: Instant,
    /// How long this version must last before it is read. `None` once it has been tried.
    quiet: Option<Duration>,
}

type NamedFiles = Vec<(PathBuf, FileVersion)>;

/// Call it before the text is parsed, so that no change goes unnoticed.
pub(super) fn named_files(source: &ConfigSource, text: &str) -> NamedFiles {
    secret_files(text)
        .into_iter()
        .chain(source.named_files(text))
        .map(|path| (path.clone(), file_version(&path)))
        .collect()
}

pub(super) async fn watch(
    engine: Arc<Engine>,
    manager: Arc<ConnectionManager>,
    source: ConfigSource,
    text: String,
    named: NamedFiles,
    mut hangups: Signal,
) {
    // A pipe, as from `-c <(…)`, can be read only once.
    let path = source.path().filter(|path| path.is_file()).map(Path::to_owned);
    if path.is_none() && named.is_empty() {
        while hangups.recv().await.is_some() {
            tracing::info!("there is no configuration file to reload");
        }
        return;
    }
    let mut reloader = Reloader {
        engine,
        manager,
        source,
        path,
        lines: text.lines().count(),
        tried: Ok(text),
        named,
        version: Vec::new(),
        changed_at: Instant::now(),
        quiet: Some(QUIET),
    };
    loop {
        let is_forced = tokio::time::timeout(POLL, hangups.recv()).await.is_ok();
        let polling = tokio::task::spawn_blocking(move || {
            reloader.poll(is_forced);
            reloader
        });
        let Ok(returned) = polling.await else { return };
        reloader = returned;
    }
}

impl Reloader {
    fn versions(&self) -> Vec<FileVersion> {
        let paths = self.path.iter().chain(self.named.iter().map(|(path, _)| path));
        paths.map(|path| file_version(path)).collect()
    }

    fn poll(&mut self, is_forced: bool) {
        let version = self.versions();
        if std::mem::replace(&mut self.version, version) != self.version {
            (self.changed_at, self.quiet) = (Instant::now(), Some(QUIET));
        }
        if !is_forced && self.quiet.is_none_or(|quiet| self.changed_at.elapsed() < quiet) {
            return;
        }
        let is_first_look = self.quiet.take() == Some(QUIET);
        let text = match self.path {
            Some(_) => self.source.read().map_err(|failure| failure.to_string()),
            None => self.tried.clone(),
        };
        let named = text.as_deref().map(|text| named_files(&self.source, text)).unwrap_or_default();
        let is_same = text == self.tried && named == self.named;
        if !is_forced && (is_same || self.versions() != self.version) {
            return;
        }
        let lines = text.as_ref().map_or(0, |text| text.lines().count());
        let config = text.as_ref().map_err(String::clone).and_then(|text| {
            LoadedConfig::parse(&self.source, text).map_err(|failure| failure.to_string())
        });
        let rules = self.engine.gate().config.policy.rules().len();
        let has_all_rules = config.as_ref().is_ok_and(|new| new.policy.rules().len() >= rules);
        if !is_forced && is_first_look && (lines < self.lines || !has_all_rules) {
            self.quiet = Some(LONG_QUIET);
            return;
        }
        (self.tried, self.named) = (text, named);
        let mut needs_restart = Vec::new();
        let applied = config.and_then(|config| {
            self.apply(config, &mut needs_restart).map_err(|failure| failure.to_string())
        });
        if applied.is_ok() {
            self.lines = lines;
        }
        let error = applied.err();
        if let Some(cause) = &error {
            tracing::error!(
                "the configuration was not reloaded, and the old one stays in force: {cause}"
            );
        }
        let time = self.engine.gate().now();
        *self.engine.last_reload.lock() = Some(Reload { time, error, needs_restart });
    }

    fn apply(
        &self,
        mut config: LoadedConfig,
        needs_restart: &mut Vec<&'static str>,
    ) -> Result<(), Failure> {
        let old = self.engine.gate();
        config.keep_state_file_of(&old.config);
        *needs_restart = config.needs_restart(&old.config);
        if !needs_restart.is_empty() {
            let gains_quota =
                config.store.uses_file_for_allowances() && !old.config.store.has_quota;
            let why =
                if gains_quota { "; a first quota moves allowances to the state file" } else { "" };
            let keys = needs_restart.join("`, `");
            return Err(Failure::Usage(format!("a change of `{keys}` needs a restart{why}")));
        }
        let gate = old.reloaded(config);
        // A query with a mistake in it would make every user anonymous.
        if gate.users.needs_new_check(&old.users) {
            let result = tokio::runtime::Handle::current().block_on(connect::users(&gate));
            result.map_or(Ok(()), connect::ConnectResult::accept)?;
        }
        if !old.config.store.has_quota {
            tokio::runtime::Handle::current().block_on(connect::eviction(&gate)).accept()?;
        }
        gate.config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let rules = gate.config.policy.rules().len();
        self.manager.configure(&gate.config);
        self.engine.set_gate(gate)?;
        tracing::info!(rules, "reloaded the configuration");
        Ok(())
    }
}
