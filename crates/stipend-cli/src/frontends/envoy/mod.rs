//! Envoy's rate limit service, version 3, over gRPC and as JSON, with health checks and reflection.

mod decide;
mod json;
mod messages;
mod request;
mod response;

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use http::StatusCode;
use http_body_util::Full;
use hyper::body::Incoming;
use stipend::internal::UNAVAILABLE;
use tonic::Status;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_prost::ProstCodec;
use tonic_reflection::server::Builder;
use tower::ServiceExt;

use crate::engine::Engine;
use crate::engine::gate::Gate;
use crate::frontends::common::external_proxy;
use crate::net::listener::Listener;
use crate::net::manager::ConnectionManager;
use crate::net::small_body::{self, BodyError};
use decide::{Undecided, decide};

const SERVICE_NAME: &str = "envoy.service.ratelimit.v3.RateLimitService";
const PATH: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

/// Probes that were written for Envoy's own service ask for `ratelimit`.
const HEALTH_NAMES: [&str; 3] = ["", SERVICE_NAME, "ratelimit"];

const PROTOCOL: &[u8] = include_bytes!("ratelimit.binpb");

type Response = http::Response<Body>;

pub async fn serve(listener: Listener, engine: Arc<Engine>, manager: &Arc<ConnectionManager>) {
    let (health, shutdown) = (health_service(manager).await, manager.shutdown.clone());
    listener.serve(manager, move |request: http::Request<Incoming>, peer| {
        let (gate, health, is_stopping) = (engine.gate(), health.clone(), shutdown.is_announced());
        async move {
            // Health checks come from an orchestrator, which is not a trusted proxy.
            match request.uri().path() {
                PATH => answer(gate, request, peer).await,
                "/json" => Box::pin(json::answer(&gate, request, peer)).await,
                "/healthcheck" if is_stopping => text(StatusCode::SERVICE_UNAVAILABLE, "stopping"),
                "/healthcheck" => text(StatusCode::OK, "OK"),
                path if path.starts_with("/grpc.reflection.") => Box::pin(reflect(request)).await,
                path if path.starts_with("/grpc.health.") => match read_message(request).await {
                    Ok(request) => health.oneshot(request).map(|Ok(response)| response).await,
                    Err(status) => status.into_http(),
                },
                _ if is_grpc(&request) => Status::unimplemented("").into_http(),
                _ => text(StatusCode::NOT_FOUND, "This listener has gRPC, /json and /healthcheck."),
            }
        }
    });
}

fn is_grpc(request: &http::Request<Incoming>) -> bool {
    let content_type = request.headers().get(http::header::CONTENT_TYPE);
    content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

fn text(status: StatusCode, text: &str) -> Response {
    let mut response = Response::new(Body::new(Full::<Bytes>::from(format!("{text}\n"))));
    *response.status_mut() = status;
    let plain = http::HeaderValue::from_static("text/plain; charset=utf-8");
    response.headers_mut().insert(http::header::CONTENT_TYPE, plain);
    response
}

async fn health_service(manager: &ConnectionManager) -> HealthServer<impl Health + use<>> {
    let (mut health, service) = tonic_health::server::health_reporter();
    for name in HEALTH_NAMES {
        health.set_service_status(name, ServingStatus::Serving).await;
    }
    let shutdown = manager.shutdown.clone();
    manager.shutdown.spawn(async move {
        shutdown.announced().await;
        for name in HEALTH_NAMES {
            health.set_service_status(name, ServingStatus::NotServing).await;
        }
        shutdown.begun().await;
        // Clearing ends the streams that watch a status, which would delay the shutdown.
        for name in HEALTH_NAMES {
            health.clear_service_status(name).await;
        }
    });
    service
}

/// Only people's tools ask for reflection, so its service is built for each call.
async fn reflect(request: http::Request<Incoming>) -> Response {
    let builder = Builder::configure()
        .register_encoded_file_descriptor_set(PROTOCOL)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
    // Its stream of questions has no end of its own.
    let request = request.map(|body| http_body_util::Limited::new(body, small_body::MAX_BYTES));
    let answer = match request.uri().path().contains(".v1alpha.") {
        true => builder.build_v1alpha().map(|service| service.oneshot(request).left_future()),
        false => builder.build_v1().map(|service| service.oneshot(request).right_future()),
    };
    match answer {
        Ok(answer) => answer.map(|Ok(response)| response).await,
        Err(error) => Status::internal(error.to_string()).into_http(),
    }
}

/// Every call has one message. Only its arrival is timed, since a rule may `wait` for long.
async fn read_message(
    request: http::Request<Incoming>,
) -> Result<http::Request<Full<Bytes>>, Status> {
    let (head, body) = request.into_parts();
    match small_body::read(body).await {
        Ok(body) => Ok(http::Request::from_parts(head, body.into())),
        Err(error @ BodyError::TooLarge(_)) => Err(Status::resource_exhausted(error.to_string())),
        Err(error @ BodyError::TimedOut) => Err(Status::deadline_exceeded(error.to_string())),
        Err(error @ BodyError::Malformed) => Err(Status::invalid_argument(error.to_string())),
    }
}

async fn answer(gate: Arc<Gate>, request: http::Request<Incoming>, peer: IpAddr) -> Response {
    if !external_proxy::is_trusted(&gate, peer) {
        return Status::permission_denied(external_proxy::UNTRUSTED).into_http();
    }
    let service = tower::service_fn(move |call: tonic::Request<_>| {
        let (gate, (metadata, _, message)) = (gate.clone(), call.into_parts());
        async move {
            // tonic, hyper and Tokio each move what contains this future, which has several kilobytes.
            match Box::pin(decide(&gate, message, &metadata.into_headers(), peer)).await {
                Ok(response) => Ok(tonic::Response::new(response)),
                // Envoy lets a request through on an error by default, and a client can cause these.
                Err(Undecided::Refused(refusal)) => Ok(tonic::Response::new(refusal.1)),
                Err(Undecided::Invalid(cause)) => Err(Status::invalid_argument(cause)),
                Err(Undecided::Unavailable) => Err(Status::unavailable(UNAVAILABLE)),
            }
        }
    });
    match read_message(request).await {
        Ok(request) => Grpc::new(ProstCodec::default()).unary(service, request).await,
        Err(status) => {
            external_proxy::log_rejection(peer, status.message());
            status.into_http()
        }
    }
}
