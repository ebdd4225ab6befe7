//! The `stipend` binary under measurement.

use std::io::Write;
use std::process::Command;

use stipend_testkit::{Process, free_port};
use tempfile::NamedTempFile;

/// A `stipend serve` with one thread. The binary must be built beside the running program.
pub struct Stipend {
    /// The server's process.
    pub process: Process,
    /// The port that takes the load.
    pub port: u16,
    _config: NamedTempFile,
}

impl Stipend {
    /// `PORT` in the configuration becomes the quoted address that takes the load.
    pub fn start(config: &str) -> Self {
        Self::start_under(&[], config)
    }

    /// The same, under limits that are given as options of `prlimit`.
    pub fn start_under(limits: &[String], config: &str) -> Self {
        let (port, mut file) = (free_port(), NamedTempFile::new().expect("a temporary file"));
        let config = config.replace("PORT", &format!("'127.0.0.1:{port}'"));
        file.write_all(config.as_bytes()).expect("room for the configuration");
        let program = std::env::current_exe().expect("this program's path");
        let mut command = Command::new("prlimit");
        command.args(limits).arg(program.with_file_name("stipend"));
        command.args(["serve", "--workers", "1", "--config"]).arg(file.path());
        let mut process = Process::start(command);
        process.wait_for_port(port);
        Self { process, port, _config: file }
    }
}
