//! Real servers on loopback, for Stipend's tests and benchmarks.
//!
//! Everything here panics on failure, and says why.

mod certificates;
mod process;
pub mod redis;
mod relay;
mod sql;
mod wait;

pub use certificates::Certificates;
pub use process::Process;
pub use relay::{Relay, Replies};
pub use sql::{Connection, Database, Engine};
pub use wait::{PATIENCE, free_port, wait_until};
