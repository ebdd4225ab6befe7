//! Background work that keeps a store usable: keep-alive for a server's connections, and a bound
//! on SQLite's write-ahead log.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Driver;

const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(2);
const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(1);

const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(250);
/// 32 MiB, at the default page size.
const MAX_LOG_PAGES: u64 = 8_192;
/// The size at which SQLite makes a checkpoint by itself.
const IDLE_LOG_PAGES: u64 = 1_000;

#[derive(Default)]
pub(super) struct Maintenance {
    has_started: AtomicBool,
    was_used: AtomicBool,
}

impl Driver {
    /// Notes that the store is in use, and starts the background task if it has not started.
    pub(super) fn maintain(self: &Arc<Self>) {
        self.maintenance.was_used.store(true, Relaxed);
        if !self.maintenance.has_started.swap(true, Relaxed) {
            match self.dialect().has_row_locks {
                true => tokio::spawn(keep_alive(Arc::downgrade(self))),
                false => tokio::spawn(limit_log(Arc::downgrade(self))),
            };
        }
    }
}

/// A NAT or a firewall drops an idle connection without notice, and the next batch would time out.
async fn keep_alive(driver: Weak<Driver>) {
    loop {
        tokio::time::sleep(KEEP_ALIVE_INTERVAL).await;
        let Some(driver) = driver.upgrade() else { return };
        for slot in [&driver.main_slot, &driver.waiting_slot, &driver.background_slot] {
            let Ok(mut idle) = slot.0.try_lock() else { continue };
            let Some(mut open) = idle.take() else { continue };
            let ping =
                tokio::time::timeout(KEEP_ALIVE_TIMEOUT, open.connection.run("SELECT 1".into()));
            if let Ok(Ok(_)) = ping.await {
                *idle = Some(open);
            }
        }
    }
}

/// SQLite restarts its log only at a moment when nobody writes, which never comes while several
/// processes are busy. So a long log is emptied under the write lock.
async fn limit_log(driver: Weak<Driver>) {
    let mut pages = 0;
    loop {
        tokio::time::sleep(CHECKPOINT_INTERVAL).await;
        let Some(driver) = driver.upgrade() else { return };
        let is_used = driver.maintenance.was_used.swap(false, Relaxed);
        let statement = match pages {
            MAX_LOG_PAGES.. => "empty_log",
            _ if is_used => "checkpoint",
            IDLE_LOG_PAGES.. => "empty_log",
            _ => continue,
        };
        let mut session = driver.session(&driver.background_slot).await;
        let rows = session.execute(&driver.dialect().sql(statement, &[])).await.unwrap_or_default();
        pages = rows.iter().find_map(|row| row.text(1).parse().ok()).unwrap_or(0);
    }
}
