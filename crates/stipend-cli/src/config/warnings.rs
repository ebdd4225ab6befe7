//! Settings that are valid, and probably not what was meant.

use std::collections::BTreeSet;

use stipend::policy::{Policy, RateLimited, Request, Rule};
use stipend::{Limit, LimitKind};

use super::{Config, rule};

pub(super) fn of(config: &Config, sections: &[rule::Section]) -> Vec<String> {
    let mut warnings = of_users(config);
    for (rule, section) in config.policy.rules().zip(sections) {
        let concerns = costs_that_never_fit(section).into_iter().chain(spared_routes(section));
        warnings.extend(concerns.map(|concern| format!("rule {}: {concern}", rule.name())));
    }
    warnings
}

fn costs_that_never_fit(section: &rule::Section) -> Vec<String> {
    // `0/s` is meant to refuse, and a concurrent limit ignores costs.
    let holds_costs = |limit: &Limit| limit.kind() != LimitKind::Concurrent && limit.count() > 0;
    let smallest = (section.limits())
        .flat_map(|(key, limits)| limits.into_iter().map(move |limit| (key.clone(), limit)))
        .filter(|(_, limit)| holds_costs(limit))
        .min_by_key(|(_, limit)| limit.capacity());
    let Some((key, limit)) = smallest else { return Vec::new() };
    let routes = section.costs.0.iter().map(|(route, cost)| (format!("{route:?}"), *cost));
    (section.cost.map(|cost| ("a request".to_owned(), cost)).into_iter().chain(routes))
        .filter(|(_, cost)| *cost > limit.capacity())
        .map(|(what, cost)| {
            format!(
                "{what} costs {cost}, more than `{limit}` in `{key}` ever holds, so that limit \
                 always refuses it"
            )
        })
        .collect()
}

/// The routes in `only` that `except` takes away again.
fn spared_routes(section: &rule::Section) -> Vec<String> {
    if section.only.is_empty() || section.except.is_empty() {
        return Vec::new();
    }
    let rule = Rule::builder().by("global").limit(Limit::UNLIMITED);
    let rule = section.except.iter().fold(rule, |rule, route| rule.except(route));
    let Ok(exceptions) = rule.build().and_then(|rule| Policy::builder().rule(rule).build()) else {
        return Vec::new();
    };
    let is_spared = |route: &str| {
        let (methods, path) = route.split_at(route.find(['/', '*']).unwrap_or_default());
        // Nothing but a `*` of `except` matches these stand-ins for a `*` and for any method.
        let path = format!("/{}", path.trim().trim_start_matches('/').replace('*', "~any~"));
        let methods = if methods.trim().is_empty() { "ANY" } else { methods }.to_ascii_uppercase();
        let mut methods = methods.split([',', '|', ' ']).filter(|method| !method.is_empty());
        methods.all(|method| {
            let bill = exceptions.assess(&Request::new(method, &path));
            bill.is_ok_and(|bill| bill.matches().next().is_none())
        })
    };
    (section.only.iter())
        .filter(|route| section.except.contains(route) || is_spared(route))
        .map(|route| format!("`except` spares all of {:?}, which `only` names", route.0))
        .collect()
}

fn of_users(config: &Config) -> Vec<String> {
    let mut warnings = config.users.jwt.as_ref().map(super::jwt::warnings).unwrap_or_default();
    let (rules, users) = (config.policy.rules(), &config.users);
    if !users.has_source && rules.clone().any(Rule::reads_user) {
        warnings.push(
            "nothing verifies tokens: the first one in a request stands for its user, so a client \
             can invent a new one for a new allowance. Add a source of users under [users]"
                .to_owned(),
        );
    }
    if users.list.is_empty() || users.query.is_some() || users.jwt.is_some() {
        return warnings;
    }

    let fields: BTreeSet<&str> = rules.clone().flat_map(Rule::user_fields).collect();
    let is_missing = |field: &&str| {
        !["id", "plan"].contains(field)
            && users.list.users().all(|user| user.field(field).is_none())
    };
    warnings.extend(
        fields
            .into_iter()
            .filter(is_missing)
            .map(|field| format!("no user in users.list has the field {field:?}")),
    );

    let known: BTreeSet<String> =
        rules.flat_map(Rule::plans).map(str::to_ascii_lowercase).collect();
    let held: BTreeSet<&str> = users.list.users().filter_map(|user| user.plan()).collect();
    let is_unknown =
        |plan: &&str| !known.is_empty() && !known.contains(&plan.trim().to_ascii_lowercase());
    let unknown = held.into_iter().filter(is_unknown).take(10);
    warnings.extend(unknown.map(|plan| {
        format!("no rule names the plan {plan:?}, so its users get each rule's own limit")
    }));
    warnings
}
