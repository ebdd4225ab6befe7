//! `[[rule]]`

use serde::Deserialize;
use stipend::http::Headers;
use stipend::policy::{Rule, RuleBuilder};
use stipend::{Limits, OnError};

use super::mistake::Mistake;
use super::response::dialects;
use super::value::{Entries, List, Parsed, Span, Text};

type LimitList = List<Parsed<Limits>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct Section {
    pub(super) name: Option<Text>,
    pub(super) by: Option<List<Text>>,
    pub(super) limit: Option<LimitList>,
    pub(super) plans: Entries<LimitList>,
    user_limit: Option<List<Text>>,
    anonymous: Option<LimitList>,
    only: List<Text>,
    except: List<Text>,
    exempt: List<Text>,
    cost: Option<u64>,
    costs: Entries<u64>,
    settle: Option<Text>,
    refund: List<Text>,
    wait: Option<Parsed<Span>>,
    shadow: bool,
    timezone: Option<Text>,
    period_start: Option<Text>,
    on_error: Option<Parsed<OnError>>,
    headers: Option<List<Parsed<Headers>>>,
}

impl Section {
    pub(super) fn rule(
        &self,
        default_key: &str,
        earlier: &[Self],
        total: usize,
    ) -> Result<Rule, Mistake> {
        if self.name.is_none() && total > 1 {
            return Err(Mistake::at(
                "name",
                "with several rules, each needs a name, as in `name = \"api\"`",
            ));
        }
        if let Some(name) =
            self.name.as_ref().filter(|_| earlier.iter().any(|other| other.name == self.name))
        {
            return Err(Mistake::at("name", format!("an earlier rule is named {:?} too", name.0)));
        }
        let mut rule = match self.by.as_deref() {
            None => Rule::builder().by(default_key),
            Some([]) => {
                return Err(Mistake::at(
                    "by",
                    "the list is empty; for one shared allowance, use `global`",
                ));
            }
            Some(keys) => each(Rule::builder(), keys, RuleBuilder::by),
        };
        rule = each(rule, &self.name, RuleBuilder::name);
        rule = each(rule, &*self.only, RuleBuilder::only);
        rule = each(rule, &*self.except, RuleBuilder::except);
        rule = each(rule, &*self.exempt, RuleBuilder::exempt);
        rule = each(rule, &self.settle, RuleBuilder::settle);
        rule = each(rule, &*self.refund, RuleBuilder::refund);
        rule = each(rule, &self.timezone, RuleBuilder::timezone);
        rule = each(rule, &self.period_start, RuleBuilder::period_start);
        rule = self.cost.into_iter().fold(rule, RuleBuilder::cost);
        rule = self.costs.0.iter().fold(rule, |rule, (route, cost)| rule.route_cost(route, *cost));
        rule = self.wait.iter().fold(rule, |rule, wait| rule.wait(wait.0.0));
        rule = self.on_error.iter().fold(rule, |rule, on_error| rule.on_error(on_error.0));
        rule = self.headers.iter().map(dialects).fold(rule, RuleBuilder::headers);
        if self.shadow {
            rule = rule.shadow();
        }
        Ok(self.add_limits(rule)?.build()?)
    }

    fn add_limits(&self, mut rule: RuleBuilder) -> Result<RuleBuilder, Mistake> {
        if let Some(list) = &self.limit {
            rule = rule.limit(together("limit", list)?);
        }
        if let Some(list) = &self.anonymous {
            rule = rule.anonymous(together("anonymous", list)?);
        }
        for (plan, list) in &self.plans.0 {
            rule = rule.plan(plan, together(&format!("plans.{plan}"), list)?);
        }
        if let Some(templates) = &self.user_limit {
            rule = rule
                .user_limit(&templates.iter().map(|text| &**text).collect::<Vec<_>>().join(", "));
        }
        Ok(rule)
    }
}

fn each<'t>(
    rule: RuleBuilder,
    values: impl IntoIterator<Item = &'t Text>,
    set: fn(RuleBuilder, &str) -> RuleBuilder,
) -> RuleBuilder {
    values.into_iter().fold(rule, |rule, value| set(rule, value))
}

fn together(key: &str, list: &LimitList) -> Result<Limits, Mistake> {
    if list.is_empty() {
        return Err(Mistake::at(key, "the list is empty; for no limit, write \"unlimited\""));
    }
    Limits::new(list.iter().flat_map(|limits| limits.0.iter().copied()))
        .map_err(|cause| Mistake::at(key, cause))
}
