//! `POST /v1/check`: decides a request, and gives a receipt for an admission.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};
use stipend::internal::{RemoteReceipt, RequestExtras, ResponseWriter, RuleSpec, StatedLimit};
use stipend::policy::Outcome;
use stipend::{InvalidValue, Limits};
use utoipa::ToSchema;

use super::receipt::ReceiptId;
use super::{Receipts, Rejection};
use crate::config::ApiConfig;
use crate::engine::gate::Gate;
use crate::engine::report::Report;
use crate::frontends::common::decision_json::DecisionJson;
use crate::frontends::common::described::{Assessed, assess};
use crate::frontends::common::json::json;
use crate::frontends::common::request_json::RequestJson;

pub(super) const PATH: &str = "/v1/check";

#[derive(ToSchema)]
pub(super) struct Check {
    #[serde(flatten)]
    request: RequestJson,
    /// The user's limit, as the application states it. Only an override has priority over it.
    #[schema(value_type = Option<String>, example = "100/600s")]
    limit: Option<Limits>,
    /// The rule that `limit` is for. The default is the only rule that counts by user.
    rule: Option<String>,
    /// Says whether the request would pass, and deducts nothing.
    peek: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Checked<'a> {
    #[serde(flatten)]
    decision: DecisionJson<'a>,
    /// The headers to send to your client, which this response carries too.
    #[serde(serialize_with = "as_object")]
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    headers: &'a HeaderMap,
    /// For `/v1/settle`. Only an admission that is not a peek has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    receipt: Option<String>,
    /// Present if the admission holds a concurrent slot, or a rule of it has `refund`. Then settle
    /// it, with the status, when your response ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    must_settle: Option<bool>,
    /// On a refusal, a whole response for your client, with the status of the rule that refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    response: Option<Refusal<'a>>,
}

#[derive(Serialize, ToSchema)]
struct Refusal<'a> {
    status: u16,
    #[serde(serialize_with = "as_object")]
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    headers: &'a HeaderMap,
    body: &'a str,
}

impl<'a> From<&'a Response<Bytes>> for Refusal<'a> {
    fn from(response: &'a Response<Bytes>) -> Self {
        let body = str::from_utf8(response.body()).unwrap_or_default();
        Self { status: response.status().as_u16(), headers: response.headers(), body }
    }
}

fn must_settle(outcome: &Outcome) -> bool {
    outcome.holds_slots() || outcome.matches().any(|it| !RuleSpec::of(it.rule()).refund.is_empty())
}

fn as_object<S: Serializer>(headers: &&HeaderMap, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(headers.iter().map(|(name, value)| (name.as_str(), value.to_str().ok())))
}

impl Check {
    fn read(mut object: Map<String, Value>) -> Result<Self, String> {
        let peek = object.remove("peek").map(serde_json::from_value).transpose();
        let peek = peek.map_err(|_| "`peek`: expected true or false, without quotes")?.flatten();
        let mut text = |key| match object.remove(key).unwrap_or_default() {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text)),
            _ => Err(format!("`{key}`: expected text")),
        };
        let (limit, rule) = (text("limit")?, text("rule")?);
        if rule.is_some() && limit.is_none() {
            return Err("`rule`: it says which rule `limit` is for, and there is no `limit`".into());
        }
        let limit = limit.map(|limit| limit.parse()).transpose();
        let limit = limit.map_err(|cause: InvalidValue| format!("`limit`: {cause}"))?;
        Ok(Self { request: RequestJson::read(object)?, limit, rule, peek })
    }
}

/// Decides a request, and charges it if it passes.
#[utoipa::path(
    post,
    path = PATH,
    tag = "decisions",
    request_body = Check,
    responses(
        (status = 200, description = "The request may go ahead.", body = Checked),
        (status = 429, description = "The request is refused, and cost nothing.", body = Checked),
        super::openapi::Rejections,
    )
)]
pub(super) async fn check(
    gate: &Gate,
    config: &ApiConfig,
    receipts: &Receipts,
    call_headers: &HeaderMap,
    object: Map<String, Value>,
) -> Result<Response<Bytes>, Rejection> {
    let Check { mut request, limit, rule, peek } =
        Check::read(object).map_err(Rejection::malformed)?;
    request.add_ids_of(call_headers);
    let limit = limit.map(|limit| StatedLimit::new(&gate.config.policy, rule.as_deref(), limit));
    let limit = limit.transpose()?;
    let (mut described, is_peek) = (request.request(), peek == Some(true));
    RequestExtras::of(&mut described).limit = limit.as_ref();
    let report = (!is_peek).then(|| Report::start(&described));
    let deciding = async {
        let Assessed { caller, charges, .. } = assess(gate, &request, described, "ip").await?;
        if is_peek {
            return charges.peek(&gate.limiter).await;
        }
        receipts.held.require_room(&charges)?;
        gate.charge(charges, &caller, &described).await
    };
    let decided = deciding.await;
    let request_id = report.and_then(|report| report.finish(gate, &described, decided.as_ref()));
    let outcome = match decided {
        Ok(outcome) => outcome,
        Err(error) => {
            let writer = ResponseWriter::plain(&gate.config.responder);
            return Ok(writer.with_request_id(request_id.as_ref()).failure(&error));
        }
    };

    let receipt = (outcome.is_allowed() && !is_peek).then(|| {
        let receipt_id = ReceiptId::new(&gate.limiter_parts.clock, config.receipt_lifetime);
        if outcome.holds_slots() {
            receipts.held.hold(receipt_id, outcome.clone());
        }
        let keys = receipts.keys.0.load();
        let receipt = receipt_id.sign(config.secret.as_ref().unwrap_or(&keys[0]), |text| {
            RemoteReceipt::encode(&outcome, &gate.limiter, text);
        });
        if receipt.len() > receipts.longest.load(Relaxed) {
            receipts.longest.fetch_max(receipt.len(), Relaxed);
        }
        receipt
    });
    let mut headers = HeaderMap::with_capacity(8);
    let writer = ResponseWriter::new(&gate.config.responder, &described)
        .with_request_id(request_id.as_ref());
    writer.add_headers(&outcome, &mut headers);
    let refusal = (!outcome.is_allowed()).then(|| writer.refusal(&outcome));
    let mut response = json(&Checked {
        decision: (&outcome).into(),
        headers: &headers,
        must_settle: (receipt.is_some() && must_settle(&outcome)).then_some(true),
        receipt,
        response: refusal.as_ref().map(Refusal::from),
    });
    response.headers_mut().extend(headers);
    if !outcome.is_allowed() {
        *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
    }
    Ok(response)
}
