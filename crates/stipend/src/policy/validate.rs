//! Checks a rule's settings. One that could never have an effect is an error, and is not ignored.

use std::collections::HashSet;
use std::time::Duration;

use super::route_index::RouteIndex;
use super::{Headers, RuleSpec, Selector, SettingError, UserLimit};
use crate::model::{LimitKind, MAX_COUNT, OnError, invalid};

const MAX_NAME: usize = 64;
const MAX_WAIT: Duration = Duration::from_secs(300);

const NO_LIMIT: &str = "a rule needs a limit, such as `100/10m`";
const NO_GUESTS: &str = "no caller lacks this rule's key; count by `user`, or remove `anonymous`";
pub(crate) const NO_GUEST_LIMIT: &str = "say what callers with no user get, as in \
    `anonymous(\"20/m\")`; Yii2's answer is `anonymous(\"unlimited\")`";
const NO_PERIOD: &str = "it needs a limit with periods, such as `1000/day fixed` or `1000/month`";
const NO_COST: &str = "a concurrent limit counts each request as 1, whatever its cost";
const SETTLES: &str = "a rule with `settle` takes a stated cost; remove one of the two";
const NEVER_REFUSES: &str = "a shadow rule never refuses";
const NEVER_RUNS_OUT: &str = "it needs a limit that can be used up and then refills, such as `5/m`";
const NO_BUDGET: &str = "it needs a fixed, calendar or total limit, such as `1000/day fixed`, `1000/month` or `1000 total`";
const COST_TOO_HIGH: &str = "a cost is at most 1_000_000_000_000";

pub(super) fn validate(rule: &RuleSpec) -> Result<(), SettingError> {
    check_name("name", &rule.name)?;
    check_name("stored_as", rule.stored_name())?;
    check_routes(rule)?;
    check_path_segments(rule)?;
    let mut plans = HashSet::new();
    if let Some((plan, _)) = rule.plans.iter().find(|it| !plans.insert(it.0.to_ascii_lowercase())) {
        return Err(SettingError::new("plans", invalid!("the plan {plan:?} is named twice")));
    }

    // A user's own limit may be of any kind, so these two checks cannot be made then.
    let knows_kinds = rule.user_limit.is_none();
    // Metering has billing periods and costs, whatever the limits are.
    let lacks_periods =
        knows_kinds && !rule.meter && !rule.limits().any(|limit| limit.kind() == LimitKind::Fixed);
    let ignores_cost = knows_kinds
        && !rule.meter
        && rule.limits().next().is_some()
        && rule.limits().all(|limit| limit.kind() == LimitKind::Concurrent);
    let never_runs_out = knows_kinds
        && !rule.limits().any(|limit| limit.has_state() && limit.kind() != LimitKind::Total);
    let lacks_budget = knows_kinds && !rule.limits().any(|limit| limit.is_budget());
    let lacks_limit = rule.limit.is_none() && !matches!(rule.user_limit, Some(UserLimit::Stated));
    let has_guests = rule.by.iter().any(Selector::can_be_missing);
    let mixes_global = rule.by.len() > 1 && rule.by.contains(&Selector::Global);
    let repeats_key = rule.by.iter().enumerate().any(|(at, by)| rule.by[..at].contains(by));
    let has_headers = rule.headers.is_some_and(|headers| headers != Headers::NONE);
    let fails_closed = rule.on_error == Some(OnError::Deny);

    let checks = [
        ("cost", rule.cost > MAX_COUNT, COST_TOO_HIGH),
        ("costs", rule.costs.iter().any(|(_, cost)| *cost > MAX_COUNT), COST_TOO_HIGH),
        ("wait", rule.wait > MAX_WAIT, "a request is held for 5m at most"),
        ("limit", lacks_limit, NO_LIMIT),
        ("lockout", rule.lockout.is_some() && never_runs_out, NEVER_RUNS_OUT),
        ("notify", !rule.notify.is_empty() && lacks_budget, NO_BUDGET),
        ("by", mixes_global, "`global` does not combine with other keys"),
        ("by", repeats_key, "a key is named twice"),
        ("anonymous", rule.anonymous.is_some() && !has_guests, NO_GUESTS),
        (
            "anonymous",
            has_guests && rule.anonymous.is_none() && rule.limit.is_none(),
            NO_GUEST_LIMIT,
        ),
        ("wait", rule.shadow && !rule.wait.is_zero(), "a shadow rule never holds a request"),
        ("on_error", rule.shadow && fails_closed, NEVER_REFUSES),
        ("headers", rule.shadow && has_headers, "a shadow rule never shows in a response"),
        ("status", rule.shadow && rule.status.is_some(), NEVER_REFUSES),
        ("message", rule.shadow && rule.message.is_some(), NEVER_REFUSES),
        ("body", rule.shadow && rule.body.is_some(), NEVER_REFUSES),
        ("timezone", rule.timezone.is_some() && lacks_periods, NO_PERIOD),
        ("period_start", rule.period_start.is_some() && lacks_periods, NO_PERIOD),
        ("cost", (rule.cost != 1 || rule.cost_from.is_some()) && ignores_cost, NO_COST),
        ("costs", !rule.costs.is_empty() && ignores_cost, NO_COST),
        ("settle", rule.settle.is_some() && ignores_cost, NO_COST),
        ("stated_cost", rule.settle.is_some() && !rule.stated_cost, SETTLES),
        ("refund", !rule.refund.is_empty() && ignores_cost, NO_COST),
    ];
    match checks.into_iter().find(|(_, fails, _)| *fails) {
        Some((setting, _, cause)) => Err(SettingError::new(setting, invalid!("{cause}"))),
        None => Ok(()),
    }
}

fn check_name(setting: &'static str, name: &str) -> Result<(), SettingError> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if name.bytes().all(is_allowed) && (1..=MAX_NAME).contains(&name.len()) {
        return Ok(());
    }
    let cause = invalid!(
        "{name:?} is not a name; use 1 to {MAX_NAME} ASCII letters, digits, `-`, `_` or `.`"
    );
    Err(SettingError::new(setting, cause))
}

/// Each `path:NAME` needs a `{NAME}` in `only`, at a place that a client cannot move.
fn check_path_segments(rule: &RuleSpec) -> Result<(), SettingError> {
    for (setting, selector) in rule.selectors() {
        let Selector::PathSegment(name) = selector else { continue };
        let mut routes = rule.only.iter().filter(|route| route.has_parameter(name)).peekable();
        if routes.peek().is_none() {
            let cause = invalid!(
                "`{selector}` needs `{{{name}}}` in a route of `only`, as in `/a/{{{name}}}/*`"
            );
            return Err(SettingError::new(setting, cause));
        }
        if let Some(route) = routes.find(|route| route.is_between_wildcards(name)) {
            let cause = invalid!(
                "{route:?} has a `*` on both sides of `{{{name}}}`, which could then be any of \
                 several segments; name each segment before it, as in `/{{version}}/a/{{{name}}}/*`"
            );
            return Err(SettingError::new("only", cause));
        }
    }
    Ok(())
}

/// Finds a route that others hide completely.
fn check_routes(RuleSpec { only, except, costs, .. }: &RuleSpec) -> Result<(), SettingError> {
    if !only.is_empty() && !except.is_empty() {
        let index = RouteIndex::new(except.iter().enumerate());
        for route in only {
            if route.is_within(index.candidates_around(route).iter().map(|&at| &except[at])) {
                let cause = invalid!("`except` excludes all of {route:?}; remove or narrow one");
                return Err(SettingError::new("only", cause));
            }
        }
    }
    if costs.len() > 1 {
        let index = RouteIndex::new(costs.iter().map(|(route, _)| route).enumerate());
        for (position, (route, cost)) in costs.iter().enumerate() {
            let earlier = index.candidates_around(route).into_iter().filter(|&at| at < position);
            let mut earlier = earlier.map(|at| &costs[at]);
            let first = earlier.find(|(other, _)| route.is_within([other].into_iter()));
            if let Some((other, _)) = first.filter(|(_, other_cost)| other_cost != cost) {
                let cause = invalid!(
                    "the first route that matches applies, and {other:?} has all of {route:?}; \
                     put the narrower one first"
                );
                return Err(SettingError::new("costs", cause));
            }
        }
    }
    Ok(())
}
