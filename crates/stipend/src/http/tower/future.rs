//! The layer's future, which decides a request, calls the inner service and settles the cost.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::ResponseBody;
use crate::http::rate_limit::RequestState;
use crate::model::Error;
use crate::policy::{Charges, Outcome};

pin_project! {
    /// The response of a [`RateLimitService`](super::RateLimitService).
    pub struct ResponseFuture<S, In, Out> where S: Service<Request<In>> {
        state: RequestState,
        #[pin]
        calling: Option<S::Future>,
        step: Step<S, In, Out>,
    }
}

impl<S: Service<Request<In>>, In, Out> fmt::Debug for ResponseFuture<S, In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

enum Step<S, In, Out> {
    Deciding(BoxFuture<'static, Result<Outcome, Error>>, Box<(S, Request<In>)>),
    Calling(Outcome),
    Settling(BoxFuture<'static, ()>, Outcome, Box<Response<Out>>),
    Refused(Box<Response<bytes::Bytes>>),
    Done,
}

impl<S, In, Out> ResponseFuture<S, In, Out>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone,
{
    #[inline(always)]
    pub(super) fn new(
        state: RequestState,
        charges: Result<Charges, Error>,
        inner: &mut S,
        mut request: Request<In>,
    ) -> Self {
        let limiter = state.rate_limit.limiter();
        let decided = match charges {
            Ok(charges) if !charges.is_immediate(limiter) => {
                let limiter = limiter.clone();
                let deciding = Box::pin(async move { charges.take(&limiter).await });
                // The service that was polled ready is the one that must be called.
                let ready = mem::replace(inner, inner.clone());
                let step = Step::Deciding(deciding, Box::new((ready, request)));
                return Self { state, calling: None, step };
            }
            charges => charges.and_then(|charges| charges.take_now(limiter)),
        };
        match Step::after(&state, decided, &mut request) {
            step @ Step::Calling(_) => Self { state, calling: Some(inner.call(request)), step },
            step => Self { state, calling: None, step },
        }
    }
}

impl<S, In, Out> Step<S, In, Out> {
    #[inline(always)]
    fn after(
        state: &RequestState,
        decided: Result<Outcome, Error>,
        request: &mut Request<In>,
    ) -> Self {
        state.admit(decided, || super::describe(request)).map_or_else(Self::Refused, |outcome| {
            if state.rate_limit.0.shares_outcome {
                request.extensions_mut().insert(outcome.clone());
            }
            Self::Calling(outcome)
        })
    }
}

#[inline(always)]
fn finish<Out>(
    state: &RequestState,
    outcome: Outcome,
    mut response: Response<Out>,
) -> Response<ResponseBody<Out>> {
    state.add_headers(&outcome, response.headers_mut());
    response.map(|body| ResponseBody::forwarding(body, outcome))
}

impl<S, In, Out> Future for ResponseFuture<S, In, Out>
where
    S: Service<Request<In>, Response = Response<Out>>,
{
    type Output = Result<Response<ResponseBody<Out>>, S::Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Step::Deciding(deciding, _) = this.step {
            let decided = ready!(deciding.as_mut().poll(context));
            if let Step::Deciding(_, waiting) = mem::replace(this.step, Step::Done) {
                let (mut inner, mut request) = *waiting;
                *this.step = Step::after(this.state, decided, &mut request);
                if matches!(this.step, Step::Calling(_)) {
                    this.calling.set(Some(inner.call(request)));
                }
            }
        }
        if let Some(calling) = this.calling.as_mut().as_pin_mut() {
            let response = ready!(calling.poll(context));
            this.calling.set(None);
            if let Step::Calling(outcome) = mem::replace(this.step, Step::Done) {
                let response = response?;
                this.state.refund_if_refused_within(&outcome);
                if !outcome.has_estimates() {
                    return Poll::Ready(Ok(finish(this.state, outcome, response)));
                }
                let settling = outcome.settle_by_response(response.status(), response.headers());
                *this.step = Step::Settling(Box::pin(settling), outcome, Box::new(response));
            }
        }
        if let Step::Settling(settling, ..) = this.step {
            ready!(settling.as_mut().poll(context));
        }
        match mem::replace(this.step, Step::Done) {
            Step::Settling(_, outcome, response) => {
                Poll::Ready(Ok(finish(this.state, outcome, *response)))
            }
            Step::Refused(response) => Poll::Ready(Ok(response.map(ResponseBody::from))),
            _ => Poll::Pending,
        }
    }
}
