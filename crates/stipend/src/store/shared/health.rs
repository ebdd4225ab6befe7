//! Once the store is known to be down, calls stop waiting for it and a probe finds its return.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::RwLock;

use super::SharedStore;
use crate::arithmetic::Operation;
use crate::charge::OwnedCharge;
use crate::store::batch::{Batch, Call};
use crate::{Charge, Error, ErrorKind};

const PROBE_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Health(RwLock<Option<Error>>);

impl Health {
    pub(super) fn outage(&self) -> Option<Error> {
        self.0.read().clone()
    }
}

impl SharedStore {
    /// The probe peeks at `failed`, so that it reaches the same server as the call that failed.
    pub(super) fn declare_down(self: &Arc<Self>, cause: &Error, failed: Option<Charge<'_>>) {
        let Ok(runtime) = self.lanes.runtime() else { return };
        if self.health.0.write().replace(cause.clone()).is_none() {
            tracing::error!(cause = ?format!("{cause:#}"), "the store is down; decisions follow on_error");
            runtime.spawn(Probe(Arc::downgrade(self)).run(failed.as_ref().map(OwnedCharge::from)));
        }
    }

    async fn probe(&self, failed: Option<&OwnedCharge>) -> Result<(), Error> {
        self.reconnect().await?;
        let Some(failed) = failed else { return Ok(()) };
        let peek = Call::new(Operation::Peek, &[failed.borrow()]);
        self.transact(&mut Batch::new(vec![peek], self.clock.clone())).await
    }
}

struct Probe(Weak<SharedStore>);

impl Probe {
    async fn run(self, failed: Option<OwnedCharge>) {
        loop {
            tokio::time::sleep(PROBE_PAUSE).await;
            let Some(shared) = self.0.upgrade() else { return };
            match shared.probe(failed.as_ref()).await {
                Err(cause) if cause.kind() != ErrorKind::Busy => {
                    *shared.health.0.write() = Some(cause)
                }
                _ => return tracing::info!("the store is back; counting is exact again"),
            }
        }
    }
}

/// The store is down only while a probe runs. Otherwise one lost with its runtime would leave it
/// down for good.
impl Drop for Probe {
    fn drop(&mut self) {
        if let Some(shared) = self.0.upgrade() {
            *shared.health.0.write() = None;
        }
    }
}
