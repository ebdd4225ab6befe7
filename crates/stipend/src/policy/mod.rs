//! Turns a request into charges. Every front end, from the tower layer to the proxy, builds a
//! [`Request`] and asks the same [`Policy`].
//!
//! ```
//! use stipend::Limiter;
//! use stipend::policy::{Policy, Request, Rule};
//!
//! let login = Rule::builder().name("login").by("ip").limit("1/m").only("POST /login").build()?;
//! let policy = Policy::builder().rule(login).build()?;
//! let limiter = Limiter::new();
//!
//! let request = Request::new("POST", "/login").with_peer("192.0.2.1".parse()?);
//! assert!(policy.assess(&request)?.take_now(&limiter)?.is_allowed());
//! assert!(!policy.assess(&request)?.take_now(&limiter)?.is_allowed());
//! # Ok::<(), stipend::BoxError>(())
//! ```

mod address;
mod block;
mod body;
mod body_need;
mod charges;
mod condition;
mod cookie;
mod descriptors;
mod fold;
pub(crate) mod header_set;
mod inspect;
mod lockout;
mod masked_route;
mod matcher;
mod matching;
mod metered;
mod normalize;
mod outcome;
mod overrides;
pub(crate) mod page;
mod path_key;
mod policy_spec;
mod preflight;
mod readings;
mod receipt_codec;
pub(crate) mod refusal_body;
mod request;
mod request_cost;
mod route;
mod route_index;
mod route_pattern;
mod route_syntax;
mod routing;
mod rule;
mod rule_builder;
mod scan;
mod selector;
mod setting_error;
mod spec;
mod stated_cost;
mod stated_limit;
mod statuses;
mod subject;
mod template;
mod user;
mod validate;

use std::collections::HashMap;
use std::sync::Arc;

pub use body::Body;
pub use charges::Charges;
pub use matching::{LimitSource, Match};
pub use outcome::Outcome;
pub use request::Request;
pub use rule::Rule;
pub use rule_builder::RuleBuilder;
pub use setting_error::SettingError;
pub use user::{RateLimited, User};

/// The items that `stipend::internal` exports.
pub(crate) mod internal {
    pub use super::address::{Network, address_text, client_ip_header, without_nat64};
    pub use super::block::BlockRule;
    pub use super::body::UnreadableBody;
    pub use super::body_need::{BodyNotGiven, may_need_body};
    pub use super::charges::{peek_match, retain_matches};
    pub use super::condition::Condition;
    pub use super::descriptors::{
        Descriptor, DescriptorLevel, DescriptorLimit, DescriptorTree, Descriptors, MAX_DESCRIPTORS,
        charge_late_costs, descriptor_allowance, is_unlimited_descriptor, remove_spent_quotas,
    };
    pub use super::inspect::{
        match_again, matches_of_sender, matches_of_subject, may_be_member, may_count,
    };
    pub use super::lockout::Lockout;
    pub use super::masked_route::masked_method_and_path;
    pub use super::metered::{Correction, Meter, Used, billing_period, is_billed_alike};
    pub use super::outcome::{settle_rule_costs, start_metering};
    pub use super::overrides::Overrides;
    pub use super::page::page_placeholders;
    pub use super::policy_spec::PolicySpec;
    pub use super::receipt_codec::RemoteReceipt;
    pub use super::request::RequestExtras;
    pub use super::route::Route;
    pub use super::scan::{FieldCost, Scanner, TokenEstimate, TokenUsage, Tokens};
    pub use super::selector::Selector;
    pub use super::spec::{RuleSpec, UserLimit};
    pub use super::stated_cost::{
        RuleCosts, charge_usage, check_rule_costs, cost_for, takes_plain_cost,
    };
    pub use super::stated_limit::StatedLimit;
    pub use super::statuses::{Statuses, refusal_status};
    pub use super::subject::Subject;
    pub use super::template::Template;
    pub use super::user::{user_bytes, user_of_token};
}

use header_set::Headers;
use internal::{
    Condition, Lockout, Network, Overrides, PolicySpec, Route, RuleSpec, Selector, Statuses,
    Subject, Template, UserLimit,
};
use matcher::Matcher;
use routing::Routing;
#[cfg(any(feature = "tower", feature = "actix"))]
pub(crate) use validate::NO_GUEST_LIMIT;

use crate::limiter;
use crate::model::Error;

/// Rules, and the settings that say who a request's client is.
#[derive(Debug)]
pub struct Policy {
    spec: PolicySpec,
    routing: Option<Routing>,
    body_use: body_need::BodyUse,
    /// Whether some rule reads its cost from the request.
    has_request_costs: bool,
    /// The position of each rule.
    by_name: HashMap<Box<str>, usize>,
    by_stored_name: HashMap<Box<str>, usize>,
}

impl Policy {
    /// Starts a policy with no rules.
    pub fn builder() -> PolicyBuilder {
        PolicyBuilder { spec: PolicySpec::default(), error: None }
    }

    /// The rules, in the order they were given.
    pub fn rules(&self) -> impl ExactSizeIterator<Item = &Rule> + Clone {
        (0..self.by_name.len()).map(|position| self.spec.rule(position))
    }

    /// Finds the rules that apply to a request, with their keys, limits and costs. It charges nothing.
    ///
    /// # Errors
    ///
    /// [`Input`](crate::ErrorKind::Input) if the request has two values for a key, a body that
    /// a rule cannot read, or a stated cost above 10<sup>12</sup>.
    /// [`Policy`](crate::ErrorKind::Policy) if its client's address, its body or its user's limit
    /// is needed and cannot be known.
    pub fn assess(&self, request: &Request<'_>) -> Result<Charges, Error> {
        request.cost.map_or(Ok(()), limiter::check_cost)?;
        stated_cost::check_rule_costs(self, request.extras.rule_costs)?;
        let mut charges = Charges::default();
        if preflight::is_free(&self.spec, request) {
            charges.is_free_preflight = true;
            return Ok(charges);
        }
        let (rules, matcher) = (&self.spec.rules, Matcher::new(self, request));
        let mut add = |rule: &Arc<Rule>, cost| {
            match matcher.match_rule(rule, cost) {
                Ok(Some(found)) if rule.counts_methods => matcher.add_methods(found, &mut charges),
                Ok(Some(found)) => charges.add(found),
                Err(error) if !rule.is_shadow() => return Err(error),
                _ => {}
            }
            Ok(())
        };
        match &self.routing {
            None => rules.iter().try_for_each(|rule| add(rule, rule.spec.cost))?,
            Some(routing) => (routing.route(rules, matcher.readings()).into_iter())
                .try_for_each(|(position, cost)| add(&rules[position], cost))?,
        }
        if self.has_request_costs {
            charges.apply_request_costs(&matcher)?;
        }
        charges.apply_stated_costs(request);
        if let Some(descriptors) = request.extras.descriptors {
            matcher.add_descriptors(descriptors, &mut charges)?;
        }
        Ok(charges)
    }
}

/// Builds a [`Policy`]. The first error is reported by [`build`](Self::build).
#[derive(Debug)]
#[must_use]
pub struct PolicyBuilder {
    spec: PolicySpec,
    error: Option<SettingError>,
}

impl PolicyBuilder {
    /// Adds a rule. A request is charged under all the rules that apply to it, or under none.
    pub fn rule(mut self, rule: Rule) -> Self {
        self.spec.rules.push(Arc::new(rule));
        self
    }

    /// Trusts `X-Forwarded-For` from this address or network, such as `10.0.0.0/8`.
    pub fn trusted_proxy(mut self, network: &str) -> Self {
        match network.parse() {
            Ok(network) => self.spec.trusted_proxies.get_or_insert_default().push(network),
            Err(cause) => {
                self.error = self.error.or(Some(SettingError::new("trusted_proxies", cause)))
            }
        }
        self
    }

    /// Reads the client's address from this header of trusted proxies, such as `CF-Connecting-IP`, in
    /// place of `X-Forwarded-For`. They must replace any that a client sends.
    pub fn client_ip_header(mut self, name: &str) -> Self {
        match address::client_ip_header(name) {
            Ok(name) => self.spec.client_ip_header = Some(name),
            Err(cause) => {
                self.error = self.error.or(Some(SettingError::new("client_ip_header", cause)))
            }
        }
        self
    }

    /// Says that no proxy is in front, so that a forwarded request from a loopback or private
    /// address counts as that address's own. Without this or a trusted proxy, it is an error.
    pub fn no_proxy(mut self) -> Self {
        self.spec.trusted_proxies.get_or_insert_default();
        self
    }

    /// Counts IPv6 addresses that share this many leading bits as one client; the default is 56.
    pub fn ipv6_prefix(mut self, bits: u8) -> Self {
        self.spec.ipv6_prefix = bits;
        self
    }

    /// Charges CORS preflights like any request. By default they are free, and the layer drops
    /// the body of their answer.
    pub fn charge_preflights(mut self) -> Self {
        self.spec.free_preflight = false;
        self
    }

    /// Builds the policy.
    ///
    /// # Errors
    ///
    /// If a setting is not valid, or two rules have the same name.
    pub fn build(self) -> Result<Policy, SettingError> {
        self.error.map_or_else(|| self.spec.build(), Err)
    }
}
