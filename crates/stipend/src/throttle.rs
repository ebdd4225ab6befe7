//! Keeps a message that every request could cause from flooding the log.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::time::{MINUTE, Timestamp};

#[derive(Debug, Default)]
pub(crate) struct Throttle {
    last_report: AtomicU64,
    unreported: AtomicU64,
}

impl Throttle {
    /// Counts one event. Once a minute at most, returns how many there were since the last report.
    pub(crate) fn due(&self, now: Timestamp) -> Option<u64> {
        self.unreported.fetch_add(1, Relaxed);
        let last = self.last_report.load(Relaxed);
        let is_due = now.micros().abs_diff(last) >= MINUTE
            && self.last_report.compare_exchange(last, now.micros(), Relaxed, Relaxed).is_ok();
        is_due.then(|| self.unreported.swap(0, Relaxed))
    }
}
