//! Envoy's rate limit service, version 3, and gRPC health checking.

mod question;
mod verdict;

use std::net::IpAddr;
use std::sync::Arc;

use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_server::{
    RateLimitService, RateLimitServiceServer, SERVICE_NAME,
};
use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use hyper::body::Incoming;
use stipend::ErrorKind;
use stipend::http::Audience;
use tonic::service::Routes;
use tonic::{Request, Response, Status};
use tonic_health::ServingStatus;
use tower::ServiceExt;

use crate::failure::Failure;
use crate::hearsay;
use crate::serve::Server;
use crate::serve::listener::Listener;

/// Twice what Envoy allows a request's headers by default.
const MAX_MESSAGE_BYTES: usize = 128 << 10;

/// Starts the listener, if there is an `[envoy]`, and returns its line of the greeting.
pub async fn start(server: &Arc<Server>) -> Result<String, Failure> {
    let gate = server.gate();
    let Some(config) = &gate.config.envoy else { return Ok(String::new()) };
    let listener =
        Listener::bind("envoy.listen", config.listen).await?.with_tls(config.tls.as_ref());
    let greeting = format!("Envoy's rate limit service listens on {}.\n", listener.address());

    let (mut health, health_service) = tonic_health::server::health_reporter();
    health.set_service_status(SERVICE_NAME, ServingStatus::Serving).await;
    let draining = server.shutdown.begun();
    server.shutdown.spawn(async move {
        draining.await;
        // Clearing ends the streams that watch a status, which would hold up the drain.
        for name in ["", SERVICE_NAME] {
            health.set_service_status(name, ServingStatus::NotServing).await;
            health.clear_service_status(name).await;
        }
    });

    let service = RateLimitServiceServer::new(Service(server.clone()))
        .max_decoding_message_size(MAX_MESSAGE_BYTES);
    let routes = Routes::new(service)
        .add_service(health_service.max_decoding_message_size(1 << 10))
        .prepare();
    listener.serve(
        server,
        move |server: Arc<Server>, mut request: http::Request<Incoming>, peer| {
            let routes = routes.clone();
            async move {
                // An orchestrator's probes are no proxy, and learn nothing.
                let is_probe = request.uri().path().starts_with("/grpc.health.v1.Health/");
                if !is_probe && !hearsay::is_trusted(&server.gate(), peer) {
                    return Status::permission_denied(hearsay::UNTRUSTED).into_http();
                }
                request.extensions_mut().insert::<IpAddr>(peer);
                let Ok(response) = routes.oneshot(request).await;
                response
            }
        },
    );
    Ok(greeting)
}

struct Service(Arc<Server>);

#[tonic::async_trait]
impl RateLimitService for Service {
    async fn should_rate_limit(
        &self,
        call: Request<RateLimitRequest>,
    ) -> Result<Response<RateLimitResponse>, Status> {
        let (_, extensions, call) = call.into_parts();
        let (gate, descriptors) = (self.0.gate(), call.descriptors.len());
        let request = question::read(call).map_err(|cause| {
            extensions.get().inspect(|&&peer| hearsay::log_rejection(peer, &cause));
            Status::invalid_argument(cause)
        })?;
        let (facts, responder) = (request.facts(), gate.responder());
        let audience = Audience::of(&facts);
        let deciding =
            async { hearsay::take(&gate, &request.caller(&gate.users).await?, facts).await };
        Ok(Response::new(match deciding.await {
            Ok(outcome) => verdict::of(&outcome, responder, audience, descriptors),
            // Envoy lets a request through on an error by default, and a client can cause these.
            Err(error) if matches!(error.kind(), ErrorKind::Input | ErrorKind::Busy) => {
                verdict::undecided(responder.failure(&error, audience), descriptors)
            }
            Err(_) => {
                return Err(Status::unavailable("The rate limit cannot be checked at the moment."));
            }
        }))
    }
}
