//! `stipend completions`

use clap::CommandFactory;
use clap_complete::Shell;

use super::Command;
use crate::failure::{Failure, print};

#[derive(clap::Args)]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<(), Failure> {
        // The generator panics if it cannot write, as into a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Command::command(), "stipend", &mut script);
        print(&String::from_utf8_lossy(&script))
    }
}
