//! Black-box tests of the `stipend` binary.

mod commands;
mod identity;
mod plans;
mod proxy;
mod reload;
mod support;
