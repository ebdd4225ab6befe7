//! `usage_path`: callers read their own limits, free of charge.

use std::str::FromStr;

use bytes::Bytes;
use http::header::{ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_ORIGIN, ALLOW};
use http::{HeaderValue, Response, StatusCode};
use serde_json::{Value, json};
use stipend::http::Audience;
use stipend::policy::Request;
use stipend::{Error, KeyKind};

use crate::gate::Gate;
use crate::support::account::{Standing, standings};

const METHODS: HeaderValue = HeaderValue::from_static("GET, HEAD, OPTIONS");

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsagePath(pub String);

impl FromStr for UsagePath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"?#*".contains(&byte);
        match text.trim() {
            path if path.starts_with('/') && path.bytes().all(is_plain) => {
                Ok(Self(path.to_owned()))
            }
            _ => Err(format!("{text:?} is not a path; write it as in `/rate-limit`")),
        }
    }
}

pub(super) async fn answer(gate: &Gate, request: Request<'_>) -> Response<Bytes> {
    let (responder, audience) = (gate.responder(), Audience::of(&request));
    let mut response = match request.method() {
        "GET" | "HEAD" => match usage(gate, request).await {
            Ok(usage) => crate::api::json(&usage),
            Err(error) => return responder.failure(&error, audience),
        },
        "OPTIONS" => Response::default(),
        _ => responder.error(StatusCode::METHOD_NOT_ALLOWED, "Use GET.", audience),
    };
    let headers = response.headers_mut();
    headers.insert(ALLOW, METHODS);
    // A page on any site may ask, with a token that it holds. Browsers send no cookies under `*`.
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    headers.insert(ACCESS_CONTROL_ALLOW_HEADERS, HeaderValue::from_static("*, authorization"));
    response
}

/// It leaves out shadow rules, which are not yet the caller's business, and what everybody shares.
async fn usage(gate: &Gate, request: Request<'_>) -> Result<Value, Error> {
    let caller = gate.users.identify(&request).await?;
    let mut matches = gate.with_overrides(caller.add_to(request), |request| {
        gate.policy().standing_of_sender(request)
    })?;
    matches.retain(|found| !found.rule().is_shadow() && found.key().kind() != KeyKind::Global);
    let public = |Standing { rule, limit_text, limit, remaining, reset, retry_after, .. }| {
        json!({
            "rule": rule,
            "limit_text": limit_text,
            "limit": limit,
            "remaining": remaining,
            "reset": reset,
            "retry_after": retry_after,
        })
    };
    let limits: Vec<_> =
        standings(&gate.limiter, &matches).await?.into_iter().map(public).collect();
    Ok(json!({ "limits": limits }))
}
