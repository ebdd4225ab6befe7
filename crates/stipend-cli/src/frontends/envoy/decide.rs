//! Decides one call, whether it came over gRPC or as JSON.

use std::net::IpAddr;

use http::HeaderMap;
use stipend::internal::{RequestExtras, ResponseWriter, charge_late_costs, charge_usage};
use stipend::{Error, ErrorKind};

use super::messages::{RateLimitRequest, RateLimitResponse};
use super::request::Call;
use super::response::{self, Decided};
use crate::engine::gate::Gate;
use crate::engine::report::Report;
use crate::frontends::common::described::{Assessed, assess};
use crate::frontends::common::external_proxy::log_rejection;
use crate::frontends::common::upstream_headers::UpstreamHeaders;

pub(super) enum Undecided {
    /// The call is malformed, whatever request it describes.
    Invalid(String),
    /// A client can cause this error, so it comes with a refusal for Envoy.
    Refused(Box<(Error, RateLimitResponse)>),
    Unavailable,
}

/// `headers` are those of the call itself.
pub(super) async fn decide(
    gate: &Gate,
    message: RateLimitRequest,
    headers: &HeaderMap,
    peer: IpAddr,
) -> Result<RateLimitResponse, Undecided> {
    let descriptors = message.descriptors.len();
    let mut call = Call::read(message, &gate.config.policy).map_err(|cause| {
        log_rejection(peer, &cause);
        Undecided::Invalid(cause)
    })?;
    call.json.add_ids_of(headers);
    call.json.ip = gate.config.policy_spec().named_client(&call.json.headers).or(call.json.ip);
    let request = call.request();
    let report = (!call.is_usage).then(|| Report::start(&request));
    let charged = charge(gate, &call).await;
    let outcome = charged.as_ref().map(|it| Some(&it.as_ref()?.outcome)).transpose();
    let request_id =
        report.zip(outcome).and_then(|(it, outcome)| it.finish(gate, &request, outcome));
    let writer =
        ResponseWriter::new(&gate.config.responder, &request).with_request_id(request_id.as_ref());
    let error = match charged {
        Ok(Some(decided)) => return Ok(response::decided(&decided, writer, descriptors)),
        Ok(None) => return Ok(response::recorded(descriptors)),
        Err(error) => error,
    };
    // Envoy logs neither the answer to a report nor the cause of a refusal.
    if call.is_usage || error.kind() == ErrorKind::Input {
        log_rejection(peer, &error.to_string());
    }
    if !matches!(error.kind(), ErrorKind::Input | ErrorKind::Busy | ErrorKind::Throttled) {
        return Err(Undecided::Unavailable);
    }
    let refusal = response::undecided(writer.failure(&error), descriptors);
    Err(Undecided::Refused(Box::new((error, refusal))))
}

/// Decides the call's request or, for a report of usage, charges that and returns `None`.
async fn charge(gate: &Gate, call: &Call) -> Result<Option<Decided>, Error> {
    let mut request = call.request();
    RequestExtras::of(&mut request).is_usage_report = call.is_usage;
    let Assessed { caller, charges, spent_quotas } =
        assess(gate, &call.json, request, "remote_address").await?;
    if call.is_usage {
        let meter = gate.meter.as_deref();
        return charge_usage(&charges, &request, &gate.limiter, meter).await.map(|()| None);
    }
    let outcome = gate.charge(charges, &caller, &request).await?;
    if !outcome.is_allowed()
        && let Err(error) = Box::pin(charge_late_costs(&outcome, &gate.limiter)).await
    {
        tracing::debug!(%error, "the cost of a refused call could not be charged");
    }
    let mut for_upstream = HeaderMap::new();
    UpstreamHeaders::new(gate, &caller, &outcome).add_to(&mut for_upstream);
    Ok(Some(Decided { outcome, for_upstream, spent_quotas }))
}
