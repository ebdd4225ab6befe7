//! The `[[rule]]` sections. Each one becomes a [`Rule`] of the library.

use std::collections::HashSet;
use std::ops::Deref;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use stipend::http::Headers;
use stipend::internal::{RuleSpec, Selector, Template, UserLimit, refusal_status};
use stipend::policy::Rule;
use stipend::{Calendar, InvalidValue, Limits, OnError};

use super::conditions::Conditions;
use super::cost::Cost;
use super::error::ConfigError;
use super::notify::{Threshold, thresholds};
use super::refusal_body::Body;
use super::response::combine_headers;
use super::value::{Choice, DurationText, Keywords, List, Parsed, Text};

type LimitList = List<Parsed<Limits>>;

impl Keywords for OnError {
    const KEYWORDS: &[&str] = &["local", "allow", "deny"];
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Section {
    /// The rule's name. One rule may have none, and is then called `default`.
    pub(super) name: Option<Text>,
    /// The name that the rule's counts and overrides are stored under. The default is `name`, so
    /// set it to the old name to keep them when you rename a rule.
    stored_as: Option<Text>,
    /// The key to count by: `user`, `ip`, `token`, `user.FIELD`, `header:NAME`, `query:NAME`,
    /// `cookie:NAME`, `body:FIELD`, `path`, `path:NAME`, `method`, `host`, `action`,
    /// `descriptor:KEY` or `global`. The default is `user` if users can be known, otherwise `ip`.
    pub(super) by: Option<List<Text>>,
    /// One or more limits, which all apply, as in `100/10m`, `10/s burst 50`, `100/10m strict`,
    /// `1000/day fixed`, `1000000/month`, `1000 total`, `20 concurrent` or `unlimited`.
    pub(super) limit: Option<LimitList>,
    /// The limits for the users of each plan.
    plans: IndexMap<String, LimitList>,
    /// Limits that are filled in from the user's fields, as in `{rate_limit}/s`.
    user_limit: Option<List<Text>>,
    /// The limits for requests without the key, counted by address. The default is `limit`.
    anonymous: Option<LimitList>,
    /// The routes to limit, as in `/v1/*`, `/orgs/{org}/*` or `POST /login`. The default is all.
    only: List<Text>,
    /// The routes not to limit. They take priority over `only`.
    except: List<Text>,
    /// The client addresses and networks not to limit.
    exempt: List<Text>,
    /// Apply the rule only if each of these keys has one of its values, as in
    /// `{ "body:model" = ["gpt-4*", "o3"], ip = "10.0.0.0/8" }`.
    when: Conditions,
    /// Do not apply the rule if each of these keys has one of its values.
    unless: Conditions,
    /// The cost of a request: a number, or where the request has a number or an array, as in
    /// `body:items`. `llm` estimates a model's tokens. The default is 1.
    cost: Option<Cost>,
    /// The cost of each route. The first route that matches applies.
    costs: IndexMap<String, u64>,
    /// With `false`, a caller's `cost` or `hits_addend`, or a settled cost, does not apply to this rule.
    stated_cost: Option<bool>,
    /// Where the response has the true cost of a request: `header:NAME`, `body:FIELD`, or for a
    /// model's tokens `llm`, `llm:input` or `llm:output`.
    settle: Option<Text>,
    /// The response statuses that cost nothing, as in `404`, `5xx` or `502-504`.
    refund: List<Text>,
    /// How long a request may wait for allowance before it is refused. The maximum is `5m`.
    wait: Option<DurationText>,
    /// After a refusal, refuse the key for this long, as in `15m`. With `{ after = "20/m", for = "1h" }`,
    /// only after that many refusals.
    lockout: Option<super::lockout::Setting>,
    /// The shares of a fixed, calendar or total limit at which `[webhook]` is called, as in
    /// `["80%", "100%"]`.
    notify: List<Parsed<Threshold>>,
    /// Count and report requests over the limit, but never refuse them.
    shadow: bool,
    /// Keep the requests and the cost that each key was admitted, for `stipend usage`.
    meter: bool,
    /// The time zone of fixed periods, as in `Europe/Berlin`. The default is `UTC`.
    timezone: Option<Text>,
    /// The date that periods start from, or a user's field that has it, as in `{billing_start}`.
    period_start: Option<Text>,
    /// Replaces `store.on_error` for this rule.
    on_error: Option<Choice<OnError>>,
    /// Replaces `response.headers` for this rule.
    headers: Option<List<Choice<Headers>>>,
    /// The status of this rule's refusals, such as 402 for a spent quota. The default is 429.
    status: Option<u16>,
    /// Replaces `response.message` for this rule.
    message: Option<Text>,
    /// Replaces `response.body` for this rule.
    pub(super) body: Option<Body>,
}

pub(super) fn to_rules(
    sections: &[Section],
    default_key: &Selector,
) -> Result<Vec<Arc<Rule>>, ConfigError> {
    let (mut names, mut stored_names) = (HashSet::new(), HashSet::new());
    let mut to_rule = |section: &Section| {
        let rule = section.to_rule(default_key)?;
        let (name, spec) = (rule.name(), RuleSpec::of(&rule));
        if !names.insert(name.to_owned()) {
            let cause = match section.name {
                Some(_) => format!("an earlier rule is named {name:?} too"),
                None => {
                    "only one rule may have no name; name this one, as in `name = \"login\"`".into()
                }
            };
            return Err(ConfigError::at("name", cause));
        }
        if !stored_names.insert(spec.stored_name().to_owned()) {
            let cause = format!("an earlier rule is stored as {:?} too", spec.stored_name());
            return Err(ConfigError::at("stored_as", cause));
        }
        Ok(Arc::new(rule))
    };
    let rules = sections.iter().enumerate().map(|(index, section)| {
        to_rule(section).map_err(|error| error.within(&format!("rule.{index}")))
    });
    rules.collect()
}

impl Section {
    fn to_rule(&self, default_key: &Selector) -> Result<Rule, ConfigError> {
        let by = match self.by.as_deref() {
            None => vec![default_key.clone()],
            Some([]) => {
                let cause = "the list is empty; for one shared allowance, use `global`";
                return Err(ConfigError::at("by", cause));
            }
            Some(keys) => parse_each("by", keys, Selector::key)?,
        };
        let plan = |(plan, list): (&String, _)| {
            Ok((plan.trim().to_owned(), combine_limits(&format!("plans.{plan}"), list)?))
        };
        let user_limit = (self.user_limit.as_ref())
            .map(|templates| templates.iter().map(|text| &**text).collect::<Vec<_>>().join(", "));
        let routes = parse_each("costs", self.costs.keys(), str::parse)?;
        let default = RuleSpec::default();
        let spec = RuleSpec {
            name: self.name.clone().map_or(default.name, |name| name.0),
            stored_as: self.stored_as.clone().map(|name| name.0),
            by,
            limit: self.limit.as_ref().map(|list| combine_limits("limit", list)).transpose()?,
            plans: self.plans.iter().map(plan).collect::<Result<_, ConfigError>>()?,
            user_limit: (parse_each("user_limit", &user_limit, Template::of_limits)?.pop())
                .map(UserLimit::Template),
            anonymous: (self.anonymous.as_ref())
                .map(|list| combine_limits("anonymous", list))
                .transpose()?,
            only: parse_each("only", &*self.only, str::parse)?,
            except: parse_each("except", &*self.except, str::parse)?,
            exempt: parse_each("exempt", &*self.exempt, str::parse)?,
            when: self.when.parse("when")?,
            unless: self.unless.parse("unless")?,
            cost: self.cost.as_ref().and_then(Cost::fixed).unwrap_or(default.cost),
            cost_from: self.cost.as_ref().and_then(Cost::source),
            costs: routes.into_iter().zip(self.costs.values().copied()).collect(),
            stated_cost: self.stated_cost.unwrap_or(default.stated_cost),
            settle: parse_each("settle", &self.settle, Selector::true_cost_in_proxy)?.pop(),
            refund: parse_each("refund", &*self.refund, str::parse)?,
            wait: self.wait.map_or(default.wait, |wait| wait.0),
            lockout: self.lockout.as_ref().map(|lockout| lockout.0),
            notify: thresholds(&self.notify)?,
            shadow: self.shadow,
            meter: self.meter,
            timezone: parse_each("timezone", &self.timezone, Calendar::in_zone)?.pop(),
            period_start: parse_each("period_start", &self.period_start, Template::of_date)?.pop(),
            on_error: self.on_error.as_ref().map(|on_error| on_error.0),
            headers: self.headers.as_ref().map(combine_headers),
            status: (self.status.map(refusal_status).transpose())
                .map_err(|cause| ConfigError::at("status", cause))?,
            message: self.message.clone().map(|message| message.0),
            body: self.body.as_ref().and_then(|body| body.value.clone()),
            descriptor: None,
        };
        Ok(spec.build()?)
    }
}

/// Parses each value of `key`. An error names the value, so that its line can be found.
pub(super) fn parse_each<'t, T>(
    key: &str,
    values: impl IntoIterator<Item = &'t (impl Deref<Target = str> + 't)>,
    parse: impl Fn(&str) -> Result<T, InvalidValue>,
) -> Result<Vec<T>, ConfigError> {
    let parse = |text: &str| {
        parse(text)
            .map_err(|cause| ConfigError { item: Some(text.into()), ..ConfigError::at(key, cause) })
    };
    values.into_iter().map(|text| parse(text)).collect()
}

fn combine_limits(key: &str, list: &LimitList) -> Result<Limits, ConfigError> {
    if list.is_empty() {
        return Err(ConfigError::at(key, "the list is empty; for no limit, write \"unlimited\""));
    }
    let all = list.iter().flat_map(|limits| limits.0.iter().copied());
    Limits::new(all).map_err(|cause| ConfigError::at(key, cause))
}
