//! The steps of the middleware that are the same for every framework.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use http::{HeaderMap, Response};

use super::decision_log::DecisionReport;
use super::negotiation::Negotiation;
use super::writer::ResponseWriter;
use super::{RateLimitBuilder, Responder};
use crate::limiter::Limiter;
use crate::model::{Error, InvalidValue, Limits};
use crate::policy::internal::may_need_body;
use crate::policy::{Body, Charges, Outcome, Policy, RateLimited, Request, Rule};

pub(super) type FindUser<Extensions> = fn(&Extensions) -> Option<&dyn RateLimited>;
pub(super) type CustomRefusal = Box<dyn Fn(&Outcome) -> Response<Bytes> + Send + Sync>;

/// Middleware that limits each user: a tower layer for axum, hyper and tonic, and actix-web
/// middleware. Clones share their counts.
///
/// Authentication must run first and put the user, or an `Arc` of it, into the request's
/// extensions. In axum, that means adding its layer after this one.
///
/// ```
/// # use stipend::{InvalidValue, Limits, policy::{RateLimited, Request}};
/// # #[derive(Clone)] struct User;
/// # impl RateLimited for User {
/// #     fn id(&self) -> std::borrow::Cow<'_, str> { "7".into() }
/// #     fn rate_limit(&self, _: &Request<'_>) -> Result<Limits, InvalidValue> { "100/10m".parse() }
/// # }
/// # let authenticate = axum::Extension(User);
/// use axum::{Router, routing::get};
/// use stipend::http::RateLimit;
///
/// let app: Router = Router::new()
///     .route("/", get(async || "Hello"))
///     .layer(RateLimit::per_user::<User>().anonymous("20/m").build()?)
///     .layer(authenticate);
/// # Ok::<(), stipend::BoxError>(())
/// ```
///
/// A second `RateLimit` may sit inside the first, on one route. If it refuses, the outer one gives
/// its charge back, and the headers describe whichever is tighter.
#[derive(Clone)]
pub struct RateLimit(pub(super) Arc<Settings>);

pub(super) struct Settings {
    pub(super) policy: Policy,
    pub(super) limiter: Limiter,
    pub(super) responder: Responder,
    pub(super) grpc: bool,
    pub(super) shares_outcome: bool,
    pub(super) user: Option<UserType>,
    pub(super) custom_refusal: Option<CustomRefusal>,
}

pub(super) struct UserType {
    name: &'static str,
    #[cfg(feature = "tower")]
    pub(super) find: FindUser<http::Extensions>,
    #[cfg(feature = "actix")]
    pub(super) find_in_actix: FindUser<actix_web::dev::Extensions>,
    has_seen_request: AtomicBool,
}

impl UserType {
    pub(super) fn of<U: RateLimited + 'static>() -> Self {
        fn either<'a, U: RateLimited>(
            plain: Option<&'a U>,
            shared: Option<&'a Arc<U>>,
        ) -> Option<&'a dyn RateLimited> {
            plain.or(shared.map(Arc::as_ref)).map(|user| user as _)
        }
        Self {
            name: std::any::type_name::<U>(),
            #[cfg(feature = "tower")]
            find: |extensions| either::<U>(extensions.get(), extensions.get()),
            #[cfg(feature = "actix")]
            find_in_actix: |extensions| either::<U>(extensions.get(), extensions.get()),
            has_seen_request: false.into(),
        }
    }

    /// The commonest mistake is a layer that runs before authentication, and so finds no user.
    fn warn_if_first_request_has_none(&self, user: Option<&dyn RateLimited>) {
        if !self.has_seen_request.load(Relaxed)
            && !self.has_seen_request.swap(true, Relaxed)
            && user.is_none()
        {
            tracing::warn!(
                "the first request had no `{}`, so it counts as a guest's; if it was not, \
                 authentication must run before the rate limit",
                self.name
            );
        }
    }
}

impl RateLimit {
    /// Limits each user of type `U` as its [`RateLimited`] methods say. Say what guests get
    /// with [`anonymous`](RateLimitBuilder::anonymous).
    pub fn per_user<U: RateLimited + 'static>() -> RateLimitBuilder {
        RateLimitBuilder::new(Rule::builder().ask_user()).user::<U>()
    }

    /// Limits each client address.
    pub fn per_address(limit: impl TryInto<Limits, Error: Into<InvalidValue>>) -> RateLimitBuilder {
        RateLimitBuilder::new(Rule::builder().by("ip").limit(limit))
    }

    /// The limiter that holds the counts.
    pub fn limiter(&self) -> &Limiter {
        &self.0.limiter
    }

    /// The body that earlier middleware has read, if a rule could need it.
    #[inline]
    pub(super) fn body<'b>(&self, find: impl FnOnce() -> Option<&'b Body>) -> Option<&'b Body> {
        may_need_body(&self.0.policy, "POST").then(find)?
    }

    #[inline]
    pub(super) fn assess(&self, request: &Request<'_>) -> Result<Charges, Error> {
        let charges = self.0.policy.assess(request)?;
        if let Some(user_type) = self.0.user.as_ref().filter(|_| charges.matches().next().is_some())
        {
            user_type.warn_if_first_request_has_none(request.user());
        }
        Ok(charges)
    }
}

impl fmt::Debug for RateLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimit").field("policy", &self.0.policy).finish_non_exhaustive()
    }
}

/// What one `RateLimit` keeps about a request until its response is written.
pub(super) struct RequestState {
    pub(super) rate_limit: RateLimit,
    is_cross_origin: bool,
    /// The outcome of the `RateLimit` that this one sits inside.
    outer: Option<Outcome>,
}

impl RequestState {
    #[inline]
    pub(super) fn new(
        rate_limit: &RateLimit,
        request: &Request<'_>,
        outer: Option<&Outcome>,
    ) -> Self {
        Self {
            rate_limit: rate_limit.clone(),
            is_cross_origin: Negotiation::is_cross_origin(request),
            outer: outer.cloned(),
        }
    }

    /// Returns an admission, or the response that ends the request. Most admissions do not call
    /// `describe`.
    #[inline]
    pub(super) fn admit<'r>(
        &self,
        mut decided: Result<Outcome, Error>,
        describe: impl FnOnce() -> Request<'r>,
    ) -> Result<Outcome, Box<Response<Bytes>>> {
        if let (Some(outer), Ok(outcome)) = (&self.outer, &mut decided) {
            outer.nest(outcome);
        }
        match decided {
            Ok(outcome) if !DecisionReport::is_needed(Ok(&outcome)) => Ok(outcome),
            decided => self.report(decided, &describe()),
        }
    }

    fn report(
        &self,
        decided: Result<Outcome, Error>,
        request: &Request<'_>,
    ) -> Result<Outcome, Box<Response<Bytes>>> {
        let settings = &self.rate_limit.0;
        let report = DecisionReport::new(&settings.policy, request, decided.as_ref());
        report.log(None);
        let request_id = report.into_request_id();
        let writer = self
            .writer(Negotiation::of(&settings.responder, request, settings.grpc))
            .with_request_id(request_id.as_ref());
        match decided {
            Ok(outcome) if outcome.is_allowed() => Ok(outcome),
            Ok(outcome) => Err(Box::new(self.refusal(&outcome, writer))),
            Err(error) => Err(Box::new(writer.failure(&error))),
        }
    }

    fn writer(&self, negotiation: Negotiation) -> ResponseWriter<'_> {
        ResponseWriter { negotiation, ..ResponseWriter::plain(&self.rate_limit.0.responder) }
    }

    fn refusal(&self, outcome: &Outcome, writer: ResponseWriter<'_>) -> Response<Bytes> {
        let mut response = match &self.rate_limit.0.custom_refusal {
            Some(custom) if writer.negotiation.grpc.is_none() => custom(outcome),
            _ => writer.refusal_without_headers(outcome),
        };
        writer.add_request_id(response.headers_mut());
        writer.allow_listed_origin(response.headers_mut());
        self.add_headers(outcome, response.headers_mut());
        response
    }

    /// Only the outermost `RateLimit` writes headers, for all of them.
    pub(super) fn add_headers(&self, outcome: &Outcome, headers: &mut HeaderMap) {
        if self.outer.is_none() {
            let negotiation =
                Negotiation { is_cross_origin: self.is_cross_origin, ..Default::default() };
            self.writer(negotiation).add_headers_of_all(outcome.with_nested(), headers);
        }
    }

    /// Call before settling: a request that was refused further in costs nothing here either.
    pub(super) fn refund_if_refused_within(&self, outcome: &Outcome) {
        if !outcome.with_nested().all(Outcome::is_allowed) {
            outcome.refund(&self.rate_limit.0.limiter);
        }
    }
}
