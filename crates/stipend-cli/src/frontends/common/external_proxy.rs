//! Code shared by forward auth and Envoy's service. In both, another proxy describes a request, and
//! Stipend never sees the response.

use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use stipend::Error;
use stipend::internal::{RequestExtras, Throttle};
use stipend::policy::{Outcome, Request};

use crate::engine::gate::Gate;
use crate::engine::metrics::CALLS_REJECTED;
use crate::engine::users::{Caller, StatedUser};

pub const UNTRUSTED: &str = "Only a peer in trusted_proxies may describe a request.";

pub fn is_trusted(gate: &Gate, peer: IpAddr) -> bool {
    let is_trusted = gate.config.policy_spec().trusts(peer);
    if !is_trusted {
        log_rejection(peer, UNTRUSTED);
    }
    is_trusted
}

/// A proxy seldom shows why its call was rejected, so the log does, a few times a minute.
pub fn log_rejection(peer: IpAddr, cause: &str) {
    static LINES: Throttle = Throttle::new(Duration::from_secs(10));
    CALLS_REJECTED.fetch_add(1, Relaxed);
    if LINES.due().is_some() {
        tracing::warn!(%peer, cause, "a proxy's call was rejected");
    }
}

pub async fn take(
    gate: &Gate,
    mut request: Request<'_>,
    on_admission: impl FnOnce(&Caller, &Outcome),
) -> Result<Outcome, Error> {
    RequestExtras::of(&mut request).never_sees_response = true;
    gate.take(&request, StatedUser::NONE, on_admission).await
}
