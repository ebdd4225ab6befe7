//! The reverse proxy. It decides each request, and forwards those that are admitted.

mod body_cost;
mod connect;
mod decompress;
mod download;
mod forward;
mod headers;
mod http2_pool;
mod pool;
mod read_body;
mod refund;
mod resend;
mod tunnel;
mod upload;
mod validate;

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::{Response, StatusCode};
use hyper::body::Body;
use stipend::http::tower::ResponseBody;
use stipend::internal::{ResponseWriter, TokenEstimate, forward_body, may_need_body};
use stipend::policy::{Outcome, Request};

pub use download::Download;
pub use upload::Upload;

use crate::engine::gate::Gate;
use crate::engine::metrics::Metrics;
use crate::engine::report::Report;
use crate::engine::users::{Caller, StatedUser};
use crate::frontends::common::decision_json::DecisionJson;
use crate::frontends::common::json::json;
use crate::frontends::common::upstream_headers::UpstreamHeaders;
use crate::net::discard::discard_body;
use crate::net::manager::ConnectionManager;
use forward::Admitted;
use pool::Pool;
use read_body::BodyReader;
use refund::RefundGuard;

/// The status and the message of a response that Stipend writes when it has none from the upstream.
type Problem = (StatusCode, &'static str);

pub struct Proxy {
    pool: Arc<Pool>,
    bodies: BodyReader,
    manager: Arc<ConnectionManager>,
    metrics: Arc<Metrics>,
}

impl Proxy {
    pub fn new(manager: Arc<ConnectionManager>, metrics: Arc<Metrics>) -> Self {
        Self { pool: Pool::start(manager.clone()), bodies: BodyReader::default(), manager, metrics }
    }

    pub async fn answer(
        &self,
        gate: &Gate,
        request: &mut http::Request<Upload>,
        peer: IpAddr,
    ) -> Response<ResponseBody<Download>> {
        headers::remove_untrusted(request.headers_mut(), &gate.config, peer);
        let (problem, body) = match validate::validate(request) {
            None if may_need_body(&gate.config.policy, request.method().as_str()) => {
                let read = Box::pin(self.bodies.read(gate, request, peer)).await;
                read.map_or_else(|problem| (Some(problem), None), |body| (None, body))
            }
            problem => (problem, None),
        };
        let details = details(request, peer);
        let details = body.as_ref().map_or(details, |read| details.with_read_body(&read.body));
        let writer = ResponseWriter::with_grpc(&gate.config.responder, &details);

        let (mut watch, mut told) = (None, UpstreamHeaders::default());
        let report = Report::start(&details);
        let admitted = match problem {
            Some((status, message)) => {
                let request_id = report.reject(gate, &details, (status, message));
                Err(writer.with_request_id(request_id.as_ref()).error(status, message))
            }
            None => {
                let additions = gate.block_additions();
                let on_admission = |caller: &Caller, outcome: &Outcome| {
                    watch = additions.and_then(|it| gate.watch(it, &details, caller, outcome));
                    told = UpstreamHeaders::new(gate, caller, outcome);
                };
                let decided = gate.take(&details, StatedUser::NONE, on_admission).await;
                let request_id = report.finish(gate, &details, decided.as_ref());
                let writer = writer.with_request_id(request_id.as_ref());
                match decided {
                    Ok(outcome) if outcome.is_allowed() => Ok(outcome),
                    Ok(outcome) => Err(writer.refusal(&outcome)),
                    Err(error) => Err(writer.failure(&error)),
                }
            }
        };
        let prompt = body.and_then(|read| TokenEstimate::of_assessed(&read.body));
        let outcome = match admitted {
            Ok(outcome) => outcome,
            Err(response) => return respond_locally(request, response),
        };
        let mut after_refund = None;
        let mut response = match &gate.config.loaded_upstream {
            None => respond_locally(request, json(&DecisionJson::from(&outcome))),
            Some(upstream) => {
                let reads_cost = body_cost::is_needed(&outcome);
                if reads_cost {
                    decompress::accept_only_readable(request.headers_mut());
                }
                told.add_to(request.headers_mut());
                let guard = RefundGuard::new(&outcome, &gate.limiter);
                let admitted = Admitted { peer, outcome: &outcome, watch };
                match self.forward(gate, upstream, request, admitted, &guard.is_sent).await {
                    Ok(mut response) => {
                        if reads_cost {
                            body_cost::attach(&mut response, &outcome, prompt, &self.metrics);
                        }
                        response.map(|body| forward_body(body, outcome.clone()))
                    }
                    Err((status, message)) => {
                        after_refund = Box::pin(guard.refund_unsent()).await;
                        respond_locally(request, writer.error(status, message))
                    }
                }
            }
        };
        if outcome.has_estimates() {
            outcome.settle_by_response(response.status(), response.headers()).await;
        }
        writer.add_headers(after_refund.as_ref().unwrap_or(&outcome), response.headers_mut());
        response
    }
}

fn details(request: &http::Request<Upload>, peer: IpAddr) -> Request<'_> {
    let details = Request::from_http(request).with_peer(peer);
    if request.body().is_end_stream() { details } else { details.with_body() }
}

/// Answers without the upstream, so the request's body is not needed.
fn respond_locally(
    request: &mut http::Request<Upload>,
    response: Response<Bytes>,
) -> Response<ResponseBody<Download>> {
    discard_body(request);
    response.map(Into::into)
}
