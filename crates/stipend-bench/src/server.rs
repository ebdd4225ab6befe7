//! The `stipend` binary under measurement.

use std::path::PathBuf;
use std::process::Command;

use stipend_testkit::{Process, free_port};
use tempfile::TempDir;

/// The binary that `STIPEND_BIN` names.
pub fn program() -> PathBuf {
    std::env::var_os("STIPEND_BIN").expect("STIPEND_BIN, as scripts/bench sets it").into()
}

/// A `stipend serve` with one thread.
pub struct Stipend {
    /// The server's process.
    pub process: Process,
    /// The port that takes the load.
    pub port: u16,
    _folder: TempDir,
}

impl Stipend {
    /// `PORT` in the configuration becomes the quoted address that takes the load.
    pub fn start(config: &str) -> Self {
        Self::start_under(&[], config)
    }

    /// The same, under limits that are given as options of `prlimit`.
    pub fn start_under(limits: &[String], config: &str) -> Self {
        let mut command = Command::new("prlimit");
        command.args(limits).arg(program());
        Self::start_with(command, config)
    }

    /// The same, with this command in place of the binary.
    pub fn start_with(mut command: Command, config: &str) -> Self {
        let (port, folder) = (free_port(), TempDir::new().expect("a temporary folder"));
        let file = folder.path().join("stipend.toml");
        let config = config.replace("PORT", &format!("'127.0.0.1:{port}'"));
        std::fs::write(&file, config).expect("room for the configuration");
        command.args(["serve", "--workers", "1", "--config"]).arg(file);
        let mut process = Process::start(command);
        process.wait_for_port(port);
        Self { process, port, _folder: folder }
    }
}
