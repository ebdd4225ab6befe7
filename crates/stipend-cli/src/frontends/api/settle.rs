//! `POST /v1/settle`: corrects the cost of an admission, and frees its concurrent slots.

use std::sync::Arc;

use bytes::Bytes;
use http::{Response, StatusCode};
use serde::Serialize;
use serde_json::{Map, Value};
use stipend::internal::{RemoteReceipt, check_rule_costs, whole_seconds};
use utoipa::ToSchema;

use super::openapi::Problem;
use super::receipt::ReceiptId;
use super::{Receipts, Rejection};
use crate::engine::gate::Gate;
use crate::frontends::common::json::json;
use crate::frontends::common::request_json;

pub(super) const PATH: &str = "/v1/settle";

#[derive(ToSchema)]
pub(super) struct Settle {
    /// From `/v1/check`.
    receipt: String,
    /// The true cost. Without it, the cost that was charged stands.
    #[schema(maximum = 1_000_000_000_000_u64)]
    cost: Option<u64>,
    /// The true cost under each named rule. It has priority over `cost`.
    #[schema(value_type = Option<std::collections::BTreeMap<String, u64>>)]
    costs: Vec<(String, u64)>,
    /// The status of your response, for rules that have `refund`.
    #[schema(value_type = Option<u16>, minimum = 100, maximum = 599)]
    status: Option<StatusCode>,
}

/// The tightest allowance, as the settlement left it. The figures are null where there is none.
#[derive(Serialize, ToSchema)]
pub(super) struct Settled {
    limit: Option<u64>,
    remaining: Option<u64>,
    reset: Option<u64>,
}

impl Settle {
    fn read(mut object: Map<String, Value>) -> Result<Self, String> {
        let take = |key| object.remove(key).unwrap_or_default();
        let [receipt, cost, costs, status] = ["receipt", "cost", "costs", "status"].map(take);
        if let Some(key) = object.keys().next() {
            let key = request_json::quoted(key);
            return Err(format!(
                "{key}: unknown field; a settlement has receipt, cost, costs and status"
            ));
        }
        let Value::String(receipt) = receipt else {
            return Err("`receipt`: expected the receipt that /v1/check gave".to_owned());
        };
        let cost = request_json::cost(&cost).map_err(|cause| format!("`cost`: {cause}"))?;
        let costs = request_json::costs(costs).map_err(|cause| format!("`costs`: {cause}"))?;
        let status = match status.as_u64() {
            Some(status @ 100..=599) => StatusCode::from_u16(status as u16).ok(),
            None if status.is_null() => None,
            _ => return Err("`status`: expected a number from 100 to 599".to_owned()),
        };
        Ok(Self { receipt, cost, costs, status })
    }
}

/// Corrects an admission's cost and frees its concurrent slots, at most once.
#[utoipa::path(
    post,
    path = PATH,
    tag = "decisions",
    request_body = Settle,
    responses(
        (status = 200, description = "The receipt is settled.", body = Settled),
        (status = 409, description = "The receipt was settled before. Nothing changed.", body = Problem),
        (status = 410, description = "The receipt has expired, and the cost that was charged stands.", body = Problem),
        super::openapi::Rejections,
    )
)]
pub(super) async fn settle(
    gate: Arc<Gate>,
    receipts: Arc<Receipts>,
    object: Map<String, Value>,
) -> Result<Response<Bytes>, Rejection> {
    let Settle { receipt, cost, costs, status } =
        Settle::read(object).map_err(Rejection::malformed)?;
    let keys = receipts.keys.0.load_full();
    let secret = gate.config.api.as_ref().and_then(|api| api.secret.as_ref());
    let verified = match secret {
        Some(secret) => ReceiptId::verify(secret, &receipt),
        None => keys.iter().find_map(|key| ReceiptId::verify(key, &receipt)),
    };
    let Some((receipt_id, text)) = verified else {
        return Err(Rejection::malformed(
            "`receipt`: it is damaged, signed with another token or secret, or from another version",
        ));
    };
    if receipt_id.has_expired(&gate.limiter_parts.clock) {
        return Err(Rejection::expired());
    }
    let (receipt, policy) = (RemoteReceipt::decode(&text)?, &gate.config.policy);
    check_rule_costs(policy, &costs)?;
    // First, so that a slot comes back even if the store is down.
    receipts.held.release(receipt_id);
    receipts.marks.add(receipt_id, &gate).await?;
    let correcting = async {
        if let Some(usage) = &gate.usage {
            usage.correct(receipt.corrections(policy, cost, &costs, status)).await;
        }
    };
    let settling = receipt.settle(policy, &gate.limiter, cost, &costs, status);
    let decision = tokio::join!(correcting, settling).1?;
    let allowance = decision.allowance();
    Ok(json(&Settled {
        limit: allowance.map(|allowance| allowance.limit().capacity()),
        remaining: allowance.map(|allowance| allowance.remaining()),
        reset: allowance.map(|allowance| whole_seconds(allowance.reset_after())),
    }))
}
