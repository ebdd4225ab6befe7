//! The types that [`RateLimit`] makes as actix-web middleware.
//!
//! Build it once, outside the closure that `HttpServer` runs for each worker, and clone it in there:
//! clones share their counts, and a second worker that builds its own gets an error. Authentication must run first, which in actix-web means wrapping it
//! later. A handler can take the decision as `web::ReqData<Outcome>`.
//!
//! ```
//! use actix_web::{App, HttpServer, web};
//! use stipend::http::RateLimit;
//!
//! let limit = RateLimit::per_address("100/10m").build()?;
//! let server = HttpServer::new(move || {
//!     App::new().wrap(limit.clone()).route("/", web::get().to(async || "Hello"))
//! });
//! # Ok::<(), stipend::BoxError>(())
//! ```

mod body;
mod convert;

use std::future::{Ready, ready};
use std::rc::Rc;

use actix_web::body::{BoxBody, EitherBody, MessageBody};
use actix_web::dev::{Service, ServiceRequest, ServiceResponse, Transform, forward_ready};
use actix_web::{HttpMessage, HttpResponse};
use futures_util::future::LocalBoxFuture;
use http::HeaderMap;

pub use body::ResponseBody;

use super::RateLimit;
use super::rate_limit::RequestState;
use crate::model::Error;
use crate::policy::{Charges, Outcome, Request};

type Answer<B> = ServiceResponse<EitherBody<ResponseBody<B>>>;

impl<S, B> Transform<S, ServiceRequest> for RateLimit
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = actix_web::Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = Answer<B>;
    type Error = actix_web::Error;
    type Transform = RateLimitService<S>;
    type InitError = ();
    type Future = Ready<Result<Self::Transform, ()>>;

    fn new_transform(&self, inner: S) -> Self::Future {
        ready(Ok(RateLimitService { inner: Rc::new(inner), rate_limit: self.clone() }))
    }
}

/// An actix-web service behind a [`RateLimit`].
#[derive(Debug)]
pub struct RateLimitService<S> {
    inner: Rc<S>,
    rate_limit: RateLimit,
}

impl<S, B> Service<ServiceRequest> for RateLimitService<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = actix_web::Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = Answer<B>;
    type Error = actix_web::Error;
    type Future = LocalBoxFuture<'static, actix_web::Result<Answer<B>>>;

    forward_ready!(inner);

    fn call(&self, request: ServiceRequest) -> Self::Future {
        let headers = convert::headers(request.headers());
        let (state, charges) = assess(&self.rate_limit, &request, &headers);
        let inner = self.inner.clone();
        Box::pin(async move {
            let decided = async { charges?.take(state.rate_limit.limiter()).await }.await;
            let outcome = match state.admit(decided, || describe(&request, &headers)) {
                Ok(outcome) => outcome,
                Err(refusal) => {
                    return Ok(request
                        .into_response(convert::response(*refusal))
                        .map_into_right_body());
                }
            };
            if state.rate_limit.0.shares_outcome {
                request.extensions_mut().insert(outcome.clone());
            }
            match inner.call(request).await {
                Ok(mut response) => {
                    settle(&state, &outcome, response.response()).await;
                    add_headers(&state, &outcome, response.response_mut());
                    if outcome.is_free_preflight() {
                        return Ok(response
                            .map_body(|_, _| BoxBody::new(()))
                            .map_into_right_body());
                    }
                    Ok(response
                        .map_body(|_, body| ResponseBody::new(body, outcome))
                        .map_into_left_body())
                }
                // Middleware further in may end a request with an error, which becomes its response.
                Err(mut error) => {
                    settle(&state, &outcome, &error.error_response()).await;
                    error.add_response_mapper(move |mut response| {
                        add_headers(&state, &outcome, &mut response);
                        match outcome.is_free_preflight() {
                            true => response.set_body(BoxBody::new(())),
                            false => response,
                        }
                    });
                    Err(error)
                }
            }
        })
    }
}

fn describe<'a>(request: &'a ServiceRequest, headers: &'a HeaderMap) -> Request<'a> {
    let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
    let described = Request::new(request.method().as_str(), target).with_headers(headers);
    let described = request.uri().host().map_or(described, |host| described.with_host(host));
    request.peer_addr().map_or(described, |peer| described.with_peer(peer.ip()))
}

fn assess(
    rate_limit: &RateLimit,
    request: &ServiceRequest,
    headers: &HeaderMap,
) -> (RequestState, Result<Charges, Error>) {
    // `match_pattern` would read the path as it was sent, but the router reads it decoded.
    let route = request.resource_map().match_pattern(request.match_info().as_str());
    let mut described = describe(request, headers);
    described = route.as_deref().map_or(described, |route| described.with_route(route));

    let extensions = request.extensions();
    described.body = rate_limit.body(|| extensions.get());
    described.user = rate_limit.0.user.as_ref().and_then(|user| (user.find_in_actix)(&extensions));
    let state = RequestState::new(rate_limit, &described, extensions.get());
    (state, rate_limit.assess(&described))
}

async fn settle<B>(state: &RequestState, outcome: &Outcome, response: &HttpResponse<B>) {
    state.refund_if_refused_within(outcome);
    if outcome.has_estimates() {
        let status = response.status().as_u16().try_into().unwrap_or_default();
        outcome.settle_by_response(status, &convert::headers(response.headers())).await;
    }
}

fn add_headers<B>(state: &RequestState, outcome: &Outcome, response: &mut HttpResponse<B>) {
    let mut headers = convert::headers(response.headers());
    state.add_headers(outcome, &mut headers);
    *response.headers_mut() = convert::actix_headers(&headers);
}
