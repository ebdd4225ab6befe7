//! Finds settings that are valid, but probably not what the author meant.

use std::collections::BTreeSet;

use stipend::internal::{RuleSpec, Selector};
use stipend::policy::RateLimited;
use stipend::{Limit, LimitKind};

use super::{Config, JwtConfig};

const MAX_PLAN_WARNINGS: usize = 10;

pub(super) fn collect(config: &Config) -> Vec<String> {
    let mut warnings = about_users(config);
    let has_upstream =
        config.upstream.is_some() || config.forward_auth.is_some() || config.envoy.is_some();
    if config.upstream_headers && !has_upstream {
        warnings.push("`upstream_headers` needs `upstream`, `forward_auth` or [envoy]".into());
    }
    if config.usage.is_stated && !config.usage.is_on {
        warnings.push("[usage] needs a rule with `meter = true`".into());
    }
    for rule in config.rules() {
        let found = costs_that_never_fit(rule).into_iter().chain(credit_for_strangers(rule));
        warnings.extend(found.map(|warning| format!("rule {}: {warning}", rule.name)));
    }
    warnings
}

fn costs_that_never_fit(rule: &RuleSpec) -> Vec<String> {
    // `0/s` is meant to refuse everything, a concurrent limit ignores costs, and credit can grow.
    let counts_costs = |limit: &Limit| limit.window().is_some() && limit.count() > 0;
    let smallest = (rule.limits_by_setting())
        .flat_map(|(key, limits)| limits.iter().map(move |limit| (key.clone(), limit)))
        .filter(|(_, limit)| counts_costs(limit))
        .min_by_key(|(_, limit)| limit.capacity());
    let Some((key, limit)) = smallest else { return Vec::new() };
    let routes = rule.costs.iter().map(|(route, cost)| (format!("{route:?}"), *cost));
    ([("a request".to_owned(), rule.cost)].into_iter().chain(routes))
        .filter(|(_, cost)| *cost > limit.capacity())
        .map(|(what, cost)| {
            format!(
                "{what} costs {cost}, more than `{limit}` in `{key}` ever holds, so that limit \
                 always refuses it"
            )
        })
        .collect()
}

/// Credit is stored for ever, and a count of 0 stores nothing until a grant.
fn credit_for_strangers(rule: &RuleSpec) -> Option<String> {
    let is_chosen_by_caller = |by: &Selector| !by.needs_user() && *by != Selector::Global;
    let (limits, advice) = match &rule.anonymous {
        _ if rule.by.iter().any(is_chosen_by_caller) => (rule.limit.as_ref()?, "count by `user`"),
        _ if !rule.by.iter().any(Selector::needs_user) => return None,
        anonymous => (anonymous.as_ref().or(rule.limit.as_ref())?, "set `anonymous = \"0/s\"`"),
    };
    let credit = limits.iter().find(|it| it.kind() == LimitKind::Total && it.count() > 0)?;
    Some(format!(
        "anybody can get `{credit}` under a new key, and each such key is stored for ever; {advice}"
    ))
}

fn about_users(config: &Config) -> Vec<String> {
    let (rules, users) = (config.rules(), &config.users);
    let mut warnings = users.jwt.as_ref().map(JwtConfig::warnings).unwrap_or_default();
    // Plans and fields can be checked only if the list is the one source of users.
    if users.list.is_empty() || users.queries.is_some() || users.jwt.is_some() {
        return warnings;
    }

    let fields: BTreeSet<&str> = rules.clone().flat_map(RuleSpec::user_fields).collect();
    for field in fields {
        let is_present = users.list.users().any(|user| user.field(field).is_some());
        if !is_present && !["id", "plan"].contains(&field) && !config.callers_state_fields() {
            warnings.push(format!("no user in users.list has the field {field:?}"));
        }
    }

    let rule_plans: BTreeSet<String> =
        rules.flat_map(|rule| &rule.plans).map(|(plan, _)| plan.to_ascii_lowercase()).collect();
    let user_plans: BTreeSet<&str> = users.list.users().filter_map(|user| user.plan()).collect();
    let is_unknown = |plan: &&str| {
        !rule_plans.is_empty() && !rule_plans.contains(&plan.trim().to_ascii_lowercase())
    };
    let unknown = user_plans.into_iter().filter(is_unknown).take(MAX_PLAN_WARNINGS);
    warnings.extend(unknown.map(|plan| {
        format!("no rule names the plan {plan:?}, so its users get each rule's own limit")
    }));
    warnings
}
