//! Answers `usage_path`, where callers read their own limits without being charged.

use std::sync::LazyLock;

use bytes::Bytes;
use http::header::{ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_ORIGIN, ALLOW, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use serde_json::{Value, json};
use stipend::internal::{ResponseWriter, matches_of_sender};
use stipend::policy::{Outcome, RateLimited, Request};
use stipend::{Charge, Error, KeyKind, Limit, Limiter};

use crate::engine::accounts::limit_status::{LimitStatus, limit_statuses};
use crate::engine::gate::Gate;
use crate::engine::report::Report;
use crate::engine::users::{Caller, StatedUser};
use crate::frontends::common::json::json;

const METHODS: HeaderValue = HeaderValue::from_static("GET, HEAD, OPTIONS");

/// For each caller. No rule limits these reads, and each one reaches the store.
const READS: Limit = Limit::per_minute(1_000);
const MAX_CALLERS: usize = 100_000;

enum Usage {
    Limits(Value),
    Blocked(Outcome),
    ReadTooOften,
}

pub async fn answer(gate: &Gate, request: Request<'_>) -> Response<Bytes> {
    let writer = ResponseWriter::new(&gate.config.responder, &request);
    let mut response = match request.method() {
        "GET" | "HEAD" => match usage(gate, request).await {
            Ok(Usage::Limits(limits)) => json(&limits),
            Ok(Usage::Blocked(refusal)) => {
                let request_id = Report::start(&request).finish(gate, &request, Ok(&refusal));
                writer.with_request_id(request_id.as_ref()).refusal(&refusal)
            }
            Ok(Usage::ReadTooOften) => {
                let message = "The limits were read too often.";
                let mut refusal = writer.error(StatusCode::TOO_MANY_REQUESTS, message);
                refusal.headers_mut().insert(RETRY_AFTER, 1.into());
                refusal
            }
            Err(error) => return writer.failure(&error),
        },
        "OPTIONS" => Response::default(),
        _ => writer.error(StatusCode::METHOD_NOT_ALLOWED, "Use GET."),
    };
    let headers = response.headers_mut();
    headers.insert(ALLOW, METHODS);
    // A page on any site may ask, with a token that it holds. Browsers send no cookies under `*`.
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    headers.insert(ACCESS_CONTROL_ALLOW_HEADERS, HeaderValue::from_static("*, authorization"));
    response
}

/// It leaves out shadow rules, which do not affect the caller, and global limits.
async fn usage(gate: &Gate, request: Request<'_>) -> Result<Usage, Error> {
    if let Some(block) = gate.block_of_sender(&request, StatedUser::NONE) {
        return gate.charge(block, &Caller::Guest, &request).await.map(Usage::Blocked);
    }
    let caller = gate.users.identify(&request, StatedUser::NONE).await?.or_error()?;
    if let Some(block) = gate.block_of_keys(&caller, &request, None) {
        return gate.charge(block, &caller, &request).await.map(Usage::Blocked);
    }
    if !may_read(gate, &caller, &request)? {
        return Ok(Usage::ReadTooOften);
    }
    let mut matches = gate.with_overrides(caller.add_to(request), |request| {
        matches_of_sender(&gate.config.policy, request)
    })?;
    matches.retain(|found| !found.rule().is_shadow() && found.key().kind() != KeyKind::Global);
    let public =
        |LimitStatus { rule, limit_text, limit, remaining, reset, retry_after, .. }| {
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
        limit_statuses(&gate.limiter, &matches).await?.into_iter().map(public).collect();
    let mut answer = json!({ "limits": limits });
    if let Some(usage) = gate.usage.as_ref().filter(|_| gate.config.usage.is_on) {
        answer["usage"] = json!(usage.current_periods(&matches).await);
    }
    Ok(Usage::Limits(answer))
}

fn may_read(gate: &Gate, caller: &Caller, request: &Request<'_>) -> Result<bool, Error> {
    static COUNTS: LazyLock<Limiter> =
        LazyLock::new(|| Limiter::builder().max_keys(MAX_CALLERS).build());
    let (id, kind) = match caller {
        Caller::User(user) => (user.id(), KeyKind::User),
        _ => (
            gate.config.policy_spec().client_id(request).unwrap_or_default().into(),
            KeyKind::Address,
        ),
    };
    Ok(COUNTS.take_now(Charge::new(&id, READS).key_kind(kind))?.is_allowed())
}
