//! Waiting for what happens in another process.

use std::thread;
use std::time::{Duration, Instant};

/// Long enough for a machine that is running many tests at once.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `is_done`, and panics with `what` after [`PATIENCE`].
#[track_caller]
pub fn wait_until(what: &str, is_done: impl FnMut() -> bool) {
    assert!(poll(is_done), "waited {PATIENCE:?} until {what}");
}

pub(crate) fn poll(mut is_done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !is_done() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        thread::sleep(Duration::from_millis(20));
    }
    true
}
