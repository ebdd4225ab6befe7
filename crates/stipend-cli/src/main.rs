//! The `stipend` binary: exact per-user rate limits in front of any HTTP API.

mod admin;
mod api;
mod commands;
mod config;
mod connect;
mod database;
mod decision_json;
mod envoy;
mod failure;
mod forward_auth;
mod gate;
mod hearsay;
mod log;
mod meter;
mod per_thread;
mod proxy;
mod replay;
mod report;
mod request_json;
mod secret;
mod serve;
mod small_body;
mod snippet;
mod support;
mod text;
mod tls;
mod users;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match commands::Command::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}
