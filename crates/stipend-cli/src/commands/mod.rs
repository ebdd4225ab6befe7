//! The command line.

mod check;
mod check_report;
mod completions;
mod describe;
mod greeting;
mod health;
mod init;
mod man;
mod replay;
mod serve;
mod snippet;
mod test;
mod user;
mod webhook;

use clap::Parser;

use crate::config;
use crate::failure::{Failure, print};

/// Exact per-user rate limits for HTTP APIs.
#[derive(Parser)]
#[command(name = "stipend", version, after_help = EXIT_STATUS)]
pub enum Command {
    /// Limit requests, and forward those that are allowed to an upstream
    Serve(serve::Serve),
    /// Write a commented configuration file and a test to start from
    Init(init::Init),
    /// Validate a configuration file, and show which rules apply to a request
    Check(check::Check),
    /// Run scenarios through the rules on a simulated clock, with no server, store or secret
    Test(test::Test),
    /// Try limits on access logs, and report who would have been refused
    Replay(replay::Replay),
    /// Print the configuration with which nginx, Traefik, Caddy or Envoy calls Stipend
    Snippet(snippet::Snippet),
    /// See why somebody was refused, boost or reset their limit, or grant them credit
    User(user::User),
    /// Report the requests and the cost that each key was admitted, under rules with `meter`
    Usage(user::Usage),
    /// Exit with 0 if a running server is ready, and otherwise with 1
    Health(health::Health),
    /// Refuse every request of a user, token, group, address or network, on every instance
    Block(user::Block),
    /// End a block early
    Unblock(user::Unblock),
    /// Try the webhook that gets the events of `notify`
    #[command(subcommand)]
    Webhook(webhook::Webhook),
    /// Print the JSON Schema of the configuration file, for editors
    Schema,
    /// Print the script with which a shell completes Stipend's commands
    Completions(completions::Completions),
    /// Write the man pages
    #[command(hide = true)]
    Man(man::Man),
}

const EXIT_STATUS: &str =
    "Exit status: 0 done, 1 failed while running or in a test, 2 bad usage or configuration.";

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Serve(command) => command.run(),
            Self::Init(command) => command.run(),
            Self::Snippet(command) => command.run(),
            Self::Check(command) => command.run(),
            Self::Test(command) => command.run(),
            Self::Replay(command) => command.run(),
            Self::User(command) => command.run(),
            Self::Usage(command) => command.run(),
            Self::Health(command) => command.run(),
            Self::Man(command) => command.run(),
            Self::Block(command) => command.run(),
            Self::Unblock(command) => command.run(),
            Self::Webhook(command) => command.run(),
            Self::Schema => print(&format!("{:#}\n", config::schema().as_value())),
            Self::Completions(command) => command.run(),
        }
    }
}
