//! `stipend init`

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use crate::config::DEFAULT_FILE;
use crate::failure::{Failure, print};

const STARTING_FILE: &str = include_str!("init.toml");

#[derive(clap::Args)]
pub struct Init {
    /// The file to write. One that exists is never replaced
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    config: PathBuf,
}

impl Init {
    pub fn run(self) -> Result<(), Failure> {
        let path = self.config.display();
        let written = File::create_new(&self.config)
            .and_then(|mut file| file.write_all(STARTING_FILE.as_bytes()));
        written.map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => {
                Failure::Usage(format!("{path} exists already; name another file with -c"))
            }
            _ => Failure::Running(format!("cannot write {path}: {error}")),
        })?;
        print(&format!("Wrote {path}. Edit it, then run:\n\n    stipend serve -c {path}\n"))
    }
}
