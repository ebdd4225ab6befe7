//! Writes every response that Stipend sends, for all front ends.

use std::time::Duration;

use bytes::Bytes;
use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS,
    CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER, TRANSFER_ENCODING,
    VARY,
};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};

use super::headers::{self, whole_seconds};
use super::negotiation::Negotiation;
use super::request_ids::REQUEST_ID;
use super::{BodyFormat, RefusalBody, Responder, bodies};
use crate::model::{Error, ErrorKind};
use crate::policy::internal::{BlockRule, UnreadableBody};
use crate::policy::page::PageValues;
use crate::policy::{LimitSource, Outcome, Request};

/// The message for a request that could not be decided.
pub const UNAVAILABLE: &str = "The rate limit cannot be checked at the moment.";

/// OpenAI's and Anthropic's clients obey this. Without it, Anthropic's sleeps for any `Retry-After`.
const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// Writes the response to one request, in the form that the request asked for.
#[derive(Clone, Copy, Debug)]
pub struct ResponseWriter<'a> {
    pub(super) responder: &'a Responder,
    pub(super) negotiation: Negotiation,
    pub(super) request_id: Option<&'a HeaderValue>,
}

impl<'a> ResponseWriter<'a> {
    /// A writer that answers gRPC calls in plain HTTP too. A gRPC status is a 200, which a proxy
    /// that uses forward auth would take for an admission.
    pub fn new(responder: &'a Responder, request: &Request<'_>) -> Self {
        Self { negotiation: Negotiation::of(responder, request, false), ..Self::plain(responder) }
    }

    /// A writer for clients that connect directly. It answers gRPC calls with a gRPC status.
    #[cfg(feature = "tonic")]
    pub fn with_grpc(responder: &'a Responder, request: &Request<'_>) -> Self {
        Self { negotiation: Negotiation::of(responder, request, true), ..Self::plain(responder) }
    }

    /// A writer for a call that could not be read, so its preferences are not known.
    pub fn plain(responder: &'a Responder) -> Self {
        Self { responder, negotiation: Negotiation::default(), request_id: None }
    }

    /// Adds the id of a request that was not admitted to all that is written.
    pub fn with_request_id(self, request_id: Option<&'a HeaderValue>) -> Self {
        Self { request_id, ..self }
    }

    /// Adds the limit headers and, on a refusal, its id and when to retry, in place of any that are there.
    pub fn add_headers(&self, outcome: &Outcome, headers: &mut HeaderMap) {
        self.add_headers_of_all(std::iter::once(outcome), headers);
    }

    pub(super) fn add_headers_of_all<'o>(
        &self,
        outcomes: impl Iterator<Item = &'o Outcome> + Clone,
        map: &mut HeaderMap,
    ) {
        if outcomes.clone().any(Outcome::is_free_preflight) {
            // These describe the body, which was dropped.
            for name in [CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING] {
                map.remove(name);
            }
        }
        let written = headers::write(outcomes.clone(), self.responder.headers, map);
        // A refusal ends the request, so there is at most one.
        let refusal = outcomes.filter(|outcome| !outcome.is_allowed()).last();
        let wait = refusal.and_then(|refusal| refusal.decision().retry_after());
        if let Some(wait) = wait {
            map.insert(RETRY_AFTER, headers::number(whole_seconds(wait).max(1)));
        }
        let is_final = refusal.is_some() && wait.is_none_or(|wait| wait > LONGEST_RETRY);
        if is_final {
            map.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
        }
        self.add_request_id(map);
        // A script from another origin sees only the headers that are listed for it.
        if self.negotiation.is_cross_origin || map.contains_key(ACCESS_CONTROL_ALLOW_ORIGIN) {
            let theirs = map
                .get_all(ACCESS_CONTROL_EXPOSE_HEADERS)
                .iter()
                .filter_map(|list| list.to_str().ok());
            let ours = (written.names().chain(wait.map(|_| "retry-after")))
                .chain(is_final.then_some("x-should-retry"))
                .chain(refusal.map(|_| "x-request-id"));
            let names: Vec<&str> = theirs.chain(ours.map(|name| name as &str)).collect();
            if let (false, Ok(list)) = (names.is_empty(), names.join(", ").parse()) {
                map.insert(ACCESS_CONTROL_EXPOSE_HEADERS, list);
            }
        }
    }

    pub(super) fn add_request_id(&self, headers: &mut HeaderMap) {
        if let Some(id) = self.request_id {
            headers.insert(REQUEST_ID, id.clone());
        }
    }

    /// The response to a refused request, with its headers.
    pub fn refusal(&self, outcome: &Outcome) -> Response<Bytes> {
        let mut response = self.refusal_without_headers(outcome);
        self.add_headers(outcome, response.headers_mut());
        response
    }

    pub(super) fn refusal_without_headers(&self, outcome: &Outcome) -> Response<Bytes> {
        let (responder, status) = (self.responder, refusal_status(outcome));
        if outcome.matches().any(|found| found.limit_source() == LimitSource::Block) {
            // gRPC clients read a plain 403 as PERMISSION_DENIED.
            return self.error(status, BlockRule::MESSAGE);
        }
        let (found, allowance) = outcome.allowance().unzip();
        let rule = found.map(|found| &found.rule().spec);
        let own_message = rule.and_then(|rule| rule.message.as_deref());
        let message = own_message.unwrap_or(&responder.message);
        #[cfg(feature = "tonic")]
        if let Some(protocol) = self.negotiation.grpc {
            return self.respond_in_grpc(protocol, super::grpc::refusal(outcome, message));
        }
        let (format, page) = match rule.and_then(|rule| rule.body.as_ref()) {
            Some(RefusalBody::Format(format)) => (*format, None),
            Some(RefusalBody::Page(page)) => (responder.format, Some(page)),
            None => (responder.format, responder.page.as_ref()),
        };
        let is_usual =
            (format, status, own_message) == (BodyFormat::Yii, StatusCode::TOO_MANY_REQUESTS, None);
        let body = match page.zip(allowance) {
            Some((page, allowance)) => {
                let text = page.fill(&PageValues {
                    message,
                    retry_after: outcome.decision().retry_after().map(whole_seconds),
                    limit: allowance.limit().capacity(),
                    limit_text: &allowance.limit().to_string(),
                    request_id: self.request_id.and_then(|id| id.to_str().ok()).unwrap_or_default(),
                });
                (page.content_type(), text.into())
            }
            None if is_usual && !self.negotiation.wants_xml => {
                (bodies::JSON, responder.yii_refusal.clone())
            }
            None => bodies::write(format, self.negotiation, (status, message), Some(outcome)),
        };
        self.respond(status, body)
    }

    /// The response when no decision was reached: 400 for a malformed request, 500 if the rules
    /// cannot be applied, otherwise 503. It gives no details of the store.
    pub fn failure(&self, error: &Error) -> Response<Bytes> {
        #[cfg(feature = "tonic")]
        if let Some(protocol) = self.negotiation.grpc {
            let mut response = self.respond_in_grpc(protocol, super::grpc::failure(error));
            self.add_request_id(response.headers_mut());
            return response;
        }
        let status = failure_status(error);
        let mut response = match status {
            StatusCode::SERVICE_UNAVAILABLE => self.error(status, UNAVAILABLE),
            _ => self.error(status, &error.to_string()),
        };
        if matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
            response.headers_mut().insert(RETRY_AFTER, 1.into());
        }
        response
    }

    /// Any other status, with a body in the same form as a refusal's.
    pub fn error(&self, status: StatusCode, message: &str) -> Response<Bytes> {
        let format = match self.responder.format {
            // Stipend's own callers read an error's cause only in the other two.
            BodyFormat::OpenAi | BodyFormat::GraphQl if !self.negotiation.is_for_client => {
                BodyFormat::Yii
            }
            format => format,
        };
        let body = bodies::write(format, self.negotiation, (status, message), None);
        let mut response = self.respond(status, body);
        self.add_request_id(response.headers_mut());
        if self.negotiation.is_cross_origin && self.request_id.is_some() {
            let names = HeaderValue::from_static("retry-after, x-request-id");
            response.headers_mut().insert(ACCESS_CONTROL_EXPOSE_HEADERS, names);
        }
        response
    }

    fn respond(
        &self,
        status: StatusCode,
        (content_type, body): (HeaderValue, Bytes),
    ) -> Response<Bytes> {
        let mut response = Response::new(body);
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.reserve(10);
        headers.insert(CONTENT_TYPE, content_type);
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        self.allow_origin(headers);
        response
    }

    /// The application never sees this request, so its own CORS headers are missing.
    pub(super) fn allow_origin(&self, headers: &mut HeaderMap) {
        // Browsers do not honour `*` for a request with cookies, so this reveals nothing about a
        // signed-in user.
        if self.negotiation.is_cross_origin {
            headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
        }
        self.allow_listed_origin(headers);
    }

    pub(super) fn allow_listed_origin(&self, headers: &mut HeaderMap) {
        let listed = self.negotiation.listed_origin;
        if let Some(origin) = listed.and_then(|at| self.responder.cors_origins.get(at)) {
            headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
            headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
            headers.entry(VARY).or_insert(HeaderValue::from_static("origin"));
        }
    }
}

/// If several rules refuse, the one with the longest wait decides.
pub(super) fn refusal_status(outcome: &Outcome) -> StatusCode {
    let own = outcome.allowance().and_then(|(found, _)| found.rule().spec.status);
    own.unwrap_or(StatusCode::TOO_MANY_REQUESTS)
}

pub(super) fn failure_status(error: &Error) -> StatusCode {
    match error.kind() {
        ErrorKind::Policy => StatusCode::INTERNAL_SERVER_ERROR,
        ErrorKind::Input => {
            let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref());
            cause.map_or(StatusCode::BAD_REQUEST, |cause: &UnreadableBody| cause.0)
        }
        ErrorKind::Throttled => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}
