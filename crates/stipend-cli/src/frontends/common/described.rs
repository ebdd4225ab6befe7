//! Assesses a request that a caller has described, as on the decision API and Envoy's service.
//!
//! Such a caller can omit what a rule needs. With a default in its place, the rule would limit
//! nobody, or put everybody under one key. So that is an error.

use std::error::Error as _;

use stipend::internal::{
    BodyNotGiven, Route, RuleSpec, Selector, remove_spent_quotas, retain_matches,
};
use stipend::policy::{Charges, Match, Request};
use stipend::{Error, ErrorKind, KeyKind};

use super::request_json::RequestJson;
use crate::engine::gate::Gate;
use crate::engine::users::Caller;

pub struct Assessed {
    pub caller: Caller,
    pub charges: Charges,
    /// A bit for each descriptor whose limit is spent, and is in `quota_mode` beside one that is not.
    pub spent_quotas: u64,
}

/// `request` comes from `json`. `address_field` is what the protocol calls the client's address.
pub async fn assess(
    gate: &Gate,
    json: &RequestJson,
    request: Request<'_>,
    address_field: &str,
) -> Result<Assessed, Error> {
    let missing = |field: &str, rule: &str, reason: &str| {
        Err(Error::new(ErrorKind::Input, format!("`{field}` is missing: rule {rule} {reason}.")))
    };
    let mut enforced = gate.config.own_rules().filter(|rule| !rule.shadow);
    if json.path.is_none()
        && let Some(rule) = enforced.clone().find(|it| it.only.iter().any(|it| !it.is_of_action()))
    {
        return missing("path", &rule.name, "applies only to some routes");
    }
    if json.path.is_none()
        && let Some(rule) = enforced.clone().find(|rule| requires(rule, &Selector::Path))
    {
        return missing("path", &rule.name, "reads it");
    }
    if json.action.is_none()
        && let Some(rule) = enforced.find(|rule| {
            rule.only.iter().any(Route::is_of_action) || tests(rule, &Selector::Action)
        })
    {
        return missing("action", &rule.name, "applies only to some actions");
    }
    let prepared = gate.prepare(&request, &json.identity).await;
    let cause = prepared.as_ref().err().and_then(|error| error.source()?.downcast_ref());
    if let Some(BodyNotGiven { rule }) = cause {
        return missing("body", rule, "reads it");
    }
    let (caller, mut charges) = prepared?;
    let is_by_action = |found: &&Match| {
        !found.rule().is_shadow() && RuleSpec::of(found.rule()).by.contains(&Selector::Action)
    };
    if json.action.is_none()
        && let Some(found) = charges.matches().find(is_by_action)
    {
        return missing("action", found.rule().name(), "counts by action");
    }
    if json.ip.is_none() {
        let is_unkeyed = |found: &&Match| needs_address(found) && !found.rule().is_shadow();
        if let Some(found) = charges.matches().find(is_unkeyed) {
            return missing(address_field, found.rule().name(), "counts this request by address");
        }
        // A shadow rule never changes an answer.
        retain_matches(&mut charges, |found| !needs_address(found));
    }
    let spent_quotas = remove_spent_quotas(&mut charges, &gate.limiter).await?;
    Ok(Assessed { caller, charges, spent_quotas })
}

fn tests(rule: &RuleSpec, key: &Selector) -> bool {
    rule.when.iter().any(|condition| condition.key == *key)
}

fn requires(rule: &RuleSpec, key: &Selector) -> bool {
    rule.by.contains(key) || tests(rule, key)
}

fn needs_address(found: &Match) -> bool {
    let is_in_key = found.key().kind() == KeyKind::Address
        || requires(RuleSpec::of(found.rule()), &Selector::Address);
    is_in_key && !found.limits().is_empty()
}
