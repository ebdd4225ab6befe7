//! Real servers on loopback, for Stipend's tests and benchmarks.
//!
//! Everything here panics on failure, and says why.

mod process;
mod wait;

pub use process::Process;
pub use wait::{PATIENCE, free_port, wait_until};
