//! `POST /json` takes a call and gives its answer as protobuf's JSON.

use std::net::IpAddr;
use std::sync::LazyLock;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use stipend::internal::UNAVAILABLE;
use stipend::{BoxError, ErrorKind};
use tonic::body::Body;

use super::decide::{Undecided, decide};
use super::messages::{Code, RateLimitRequest, RateLimitResponse};
use super::{PROTOCOL, Response, text};
use crate::engine::gate::Gate;
use crate::frontends::common::external_proxy::{self, UNTRUSTED};
use crate::net::small_body;

pub(super) async fn answer(
    gate: &Gate,
    request: http::Request<Incoming>,
    peer: IpAddr,
) -> Response {
    if !external_proxy::is_trusted(gate, peer) {
        return text(StatusCode::FORBIDDEN, UNTRUSTED);
    }
    let (head, body) = request.into_parts();
    let message = match small_body::read(body).await.map(|body| read(&body)) {
        Ok(Ok(message)) => message,
        Ok(Err(cause)) => return reject(peer, StatusCode::BAD_REQUEST, &cause),
        Err(error) => return reject(peer, error.status(), &error.to_string()),
    };
    match decide(gate, message, &head.headers, peer).await {
        Ok(answer) => write(&answer)
            .unwrap_or_else(|error| text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string())),
        Err(Undecided::Invalid(cause)) => text(StatusCode::BAD_REQUEST, &cause),
        Err(Undecided::Refused(refusal)) if refusal.0.kind() == ErrorKind::Input => {
            text(StatusCode::BAD_REQUEST, &refusal.0.to_string())
        }
        Err(_) => text(StatusCode::INTERNAL_SERVER_ERROR, UNAVAILABLE),
    }
}

fn reject(peer: IpAddr, status: StatusCode, cause: &str) -> Response {
    external_proxy::log_rejection(peer, cause);
    text(status, cause)
}

fn message_type(name: &str) -> Result<MessageDescriptor, &'static str> {
    static POOL: LazyLock<DescriptorPool> =
        LazyLock::new(|| DescriptorPool::decode(PROTOCOL).unwrap_or_default());
    POOL.get_message_by_name(&format!("envoy.service.ratelimit.v3.{name}")).ok_or("no such message")
}

/// The error gives only the place of a fault, since the parser's own may quote a token.
fn read(body: &[u8]) -> Result<RateLimitRequest, String> {
    let mut json = serde_json::Deserializer::from_slice(body);
    let message = DynamicMessage::deserialize(message_type("RateLimitRequest")?, &mut json);
    let message = message.and_then(|message| json.end().map(|()| message)).map_err(|error| {
        let fault = if error.is_data() { "a wrong field or value" } else { "malformed JSON" };
        let form =
            r#"{"domain": "api", "descriptors": [{"entries": [{"key": "a", "value": "b"}]}]}"#;
        format!(
            "There is {fault} at line {}, column {}. A call is as in {form}",
            error.line(),
            error.column()
        )
    })?;
    message.transcode_to().map_err(|error| error.to_string())
}

fn write(answer: &RateLimitResponse) -> Result<Response, BoxError> {
    let mut message = DynamicMessage::new(message_type("RateLimitResponse")?);
    message.transcode_from(answer)?;
    let mut response = Response::new(Body::new(Full::<Bytes>::from(serde_json::to_vec(&message)?)));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if answer.overall_code() == Code::OverLimit {
        *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
    }
    Ok(response)
}
