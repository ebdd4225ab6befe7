//! Why a command ended early, and its exit status.

use std::io::{self, Write};
use std::process::ExitCode;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// A mistake in a flag or a file. Exit status 2.
    #[error("{0}")]
    Usage(String),
    /// Something went wrong while running. Exit status 1.
    #[error("{0}")]
    Running(String),
    /// Standard output could not be written.
    #[error("cannot write the output: {0}")]
    Output(io::Error),
}

impl Failure {
    pub fn report(self) -> ExitCode {
        let status = match &self {
            Self::Output(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return ExitCode::SUCCESS;
            }
            Self::Usage(_) => 2,
            Self::Running(_) | Self::Output(_) => 1,
        };
        let _ = writeln!(io::stderr(), "error: {self}");
        ExitCode::from(status)
    }
}

/// Writes to standard output, without `println!`'s panic on a closed pipe.
pub fn print(text: &str) -> Result<(), Failure> {
    io::stdout().write_all(text.as_bytes()).map_err(Failure::Output)
}
