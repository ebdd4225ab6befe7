//! Applies the costs that a caller states to the rules that they are meant for.
//!
//! A cost that names its rule goes to that rule. A plain cost goes to the rules that have `settle`
//! or, if the request has none, to all but those with `stated_cost = false`. So one rule can count
//! calls while another counts tokens. This holds before the request, and when it is settled.

use super::metered::{Meter, Used, seconds};
use super::{Charges, Match, Policy, Request, RuleSpec};
use crate::limiter::{Limiter, LimiterParts, Paid, check_cost};
use crate::model::{Error, ErrorKind};

/// Costs, each with the name of its rule.
pub type RuleCosts = [(String, u64)];

/// Tells which of a request's rules take a plain cost. A shadow rule never affects another.
pub fn takes_plain_cost<'m>(mut matches: impl Iterator<Item = &'m Match>) -> fn(&RuleSpec) -> bool {
    match matches.any(|found| !found.rule.is_shadow() && found.rule.spec.settle.is_some()) {
        true => |rule| rule.settle.is_some(),
        false => |rule| rule.stated_cost,
    }
}

/// The cost that names this rule.
pub fn cost_for(costs: &RuleCosts, rule: &RuleSpec) -> Option<u64> {
    costs.iter().find(|(name, _)| *name == rule.name).map(|(_, cost)| *cost)
}

/// Checks that each cost is for a rule that can take it. The rule need not apply to the request.
///
/// # Errors
///
/// If a cost is above 10<sup>12</sup>, or its rule does not exist or has `stated_cost = false`.
pub fn check_rule_costs(policy: &Policy, costs: &RuleCosts) -> Result<(), Error> {
    for (name, cost) in costs {
        check_cost(*cost)?;
        let cause = match policy.by_name.get(&**name).map(|&at| policy.spec.rule(at)) {
            Some(rule) if rule.spec.descriptor.is_some() => "which takes its descriptor's",
            Some(rule) if rule.spec.stated_cost => continue,
            Some(_) => "which has `stated_cost = false`",
            None => "but no rule has that name",
        };
        let name = &name[..name.floor_char_boundary(64)];
        let message = format!("A cost is stated for the rule {name:?}, {cause}.");
        return Err(Error::new(ErrorKind::Input, message));
    }
    Ok(())
}

impl Charges {
    /// Replaces the rules' own costs with those that the request states.
    #[inline]
    pub(super) fn apply_stated_costs(&mut self, request: &Request<'_>) {
        if request.cost.is_none() && request.extras.rule_costs.is_empty() {
            return;
        }
        let takes_plain = takes_plain_cost(self.matches());
        for found in self.enforced.iter_mut().chain(&mut self.shadow) {
            let least = if request.extras.own_cost_is_minimum { found.cost } else { 0 };
            let plain = request.cost.filter(|_| takes_plain(&found.rule.spec));
            found.cost = cost_for(request.extras.rule_costs, &found.rule.spec)
                .or(plain.map(|cost| cost.max(least)))
                .unwrap_or(found.cost);
        }
    }
}

/// Charges the costs that `request` states, for work that is already done. Nothing is refused:
/// what exceeds an allowance becomes a debt. The rules' own costs are not charged.
///
/// # Errors
///
/// If the store fails.
pub async fn charge_usage(
    charges: &Charges,
    request: &Request<'_>,
    limiter: &Limiter,
    meter: Option<&dyn Meter>,
) -> Result<(), Error> {
    let takes_plain = takes_plain_cost(charges.matches());
    let stated = charges.matches().filter_map(|found| {
        let rule = &found.rule.spec;
        let of_descriptor = rule.descriptor.as_ref().map(|_| found.cost);
        let plain = request.cost.filter(|_| takes_plain(rule));
        let cost = of_descriptor.or(cost_for(request.extras.rule_costs, rule)).or(plain);
        Some((found, cost.filter(|cost| *cost > 0)?))
    });
    let stated: Vec<_> = stated.collect();
    for (found, cost) in stated.iter().filter(|(found, _)| found.rule.spec.meter) {
        let at = seconds(LimiterParts::of(limiter).clock.timestamp());
        if let Some(meter) = meter {
            meter.add(found, Used { at, requests: 0, cost: *cost, quota: None });
        }
    }
    charge_debts(&stated, limiter).await
}

/// Charges each match its cost, even past its limit.
pub(super) async fn charge_debts(stated: &[(&Match, u64)], limiter: &Limiter) -> Result<(), Error> {
    let (mut unpaid, mut costs) = (Vec::new(), Vec::new());
    for (found, cost) in stated {
        for charge in found.charges().filter(|it| it.limit().has_state() && !it.holds_slot()) {
            unpaid.push(charge.cost(0));
            costs.push(*cost);
        }
    }
    let paid: Vec<_> =
        (0..unpaid.len()).map(|position| Paid::unconfirmed(limiter, &unpaid, position)).collect();
    let pending = limiter.settle(paid.iter().zip(costs));
    pending.verdict().await.map(drop)
}
