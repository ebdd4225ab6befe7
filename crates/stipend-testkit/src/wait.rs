//! Finding a port, and waiting for what happens in another process.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

/// Long enough for a machine that is running many tests at once.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// A loopback port that is free, and that this process has not been given before.
pub fn free_port() -> u16 {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    loop {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let port = listener.local_addr().expect("a bound address").port();
        if GIVEN.lock().expect("no panic holds the lock").insert(port) {
            return port;
        }
    }
}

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
