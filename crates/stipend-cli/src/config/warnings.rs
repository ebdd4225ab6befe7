//! Settings that are valid, and probably not what was meant.

use std::collections::BTreeSet;

use stipend::policy::{RateLimited, Rule};

use super::Config;

pub(super) fn of(config: &Config) -> Vec<String> {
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
