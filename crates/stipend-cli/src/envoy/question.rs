//! The descriptors of one call, as the facts of one request.

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::Entry;
use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitRequest;
use serde_json::{Map, Value, json};

use crate::request_json::{RequestJson, quoted};

const MAX_DESCRIPTORS: usize = 64;

pub(super) fn read(call: RateLimitRequest) -> Result<RequestJson, String> {
    if !(1..=MAX_DESCRIPTORS).contains(&call.descriptors.len()) {
        return Err(format!("a call has 1 to {MAX_DESCRIPTORS} descriptors"));
    }
    // Envoy sends 0 unless it was told a cost, and then the rules' own costs apply.
    let shared_cost = Some(call.hits_addend.into()).filter(|&hits: &u64| hits > 0);
    let (mut facts, mut headers, mut cost) = (Map::new(), Map::new(), None);
    for descriptor in call.descriptors {
        if descriptor.limit.is_some() {
            return Err(
                "a descriptor's `limit` is not supported: limits are in Stipend's rules".into()
            );
        }
        if descriptor.is_negative_hits {
            return Err(
                "`is_negative_hits` is not supported: a refund needs the decision API".into()
            );
        }
        cost = cost.max(descriptor.hits_addend.map(|hits| hits.value).or(shared_cost));
        for entry in descriptor.entries {
            add(entry, &mut facts, &mut headers)?;
        }
    }
    facts.extend([("headers".into(), headers.into()), ("cost".into(), cost.into())]);
    RequestJson::read(facts)
}

fn add(
    Entry { key, value }: Entry,
    facts: &mut Map<String, Value>,
    headers: &mut Map<String, Value>,
) -> Result<(), String> {
    let name = match key.split_once(':').unwrap_or((&key, "")) {
        ("header", name) if !name.is_empty() => {
            let values = headers.entry(name).or_insert(json!([])).as_array_mut();
            values.into_iter().for_each(|values| values.push(value.as_str().into()));
            return Ok(());
        }
        ("remote_address", "") => "ip",
        (name @ ("method" | "path" | "host" | "user" | "plan"), "") => name,
        _ => {
            let known = "remote_address, method, path, host, user, plan and header:NAME";
            return Err(format!("{} is not a descriptor key; the keys are {known}", quoted(&key)));
        }
    };
    if !value.is_empty() && *facts.entry(name).or_insert_with(|| value.as_str().into()) != *value {
        return Err(format!("`{key}` has two values, but a call describes one request"));
    }
    Ok(())
}
