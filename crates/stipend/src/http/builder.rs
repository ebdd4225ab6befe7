//! The builder of the middleware.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use http::Response;

use super::rate_limit::{CustomRefusal, Settings, UserType};
use super::{Headers, RateLimit, Responder, conflicts};
use crate::limiter::Limiter;
use crate::model::{InvalidValue, Limits, invalid};
use crate::policy::internal::{Selector, UserLimit};
use crate::policy::{
    NO_GUEST_LIMIT, Outcome, Policy, PolicyBuilder, RateLimited, Rule, RuleBuilder, SettingError,
};

/// Builds a [`RateLimit`]. The first error is reported by [`build`](Self::build).
///
/// It starts with one rule, which the first few methods adjust. Routes are written as for a
/// [`RuleBuilder`], and match the path as this layer sees it: inside axum's `nest`, without the
/// prefix. `only` and a higher cost also match with it.
#[must_use]
pub struct RateLimitBuilder {
    main_rule: RuleBuilder,
    headers: Option<Headers>,
    policy: PolicyBuilder,
    limiter: Option<Limiter>,
    responder: Responder,
    grpc: bool,
    shares_outcome: bool,
    user: Option<UserType>,
    custom_refusal: Option<CustomRefusal>,
}

impl RateLimitBuilder {
    pub(super) fn new(main_rule: RuleBuilder) -> Self {
        Self {
            main_rule,
            headers: None,
            policy: Policy::builder(),
            limiter: None,
            responder: Responder::default(),
            grpc: false,
            shares_outcome: true,
            user: None,
            custom_refusal: None,
        }
    }

    /// Limits guests, whose requests have no user, by address.
    pub fn anonymous(self, limit: impl TryInto<Limits, Error: Into<InvalidValue>>) -> Self {
        self.main_rule(|rule| rule.anonymous(limit))
    }

    /// The limit of a user whose own is not valid. Without it, such a user gets a 500.
    pub fn default_limit(self, limit: impl TryInto<Limits, Error: Into<InvalidValue>>) -> Self {
        self.main_rule(|rule| rule.limit(limit))
    }

    /// Limits this route, and any others given so, rather than every request.
    pub fn only(self, route: &str) -> Self {
        self.main_rule(|rule| rule.only(route))
    }

    /// Does not limit this route. It has priority over [`only`](Self::only).
    pub fn except(self, route: &str) -> Self {
        self.main_rule(|rule| rule.except(route))
    }

    /// What a request to this route costs; other requests cost 1.
    pub fn route_cost(self, route: &str, cost: u64) -> Self {
        self.main_rule(|rule| rule.route_cost(route, cost))
    }

    /// Changes any other setting of the first rule, as in `|rule| rule.refund("5xx")`.
    pub fn main_rule(mut self, change: impl FnOnce(RuleBuilder) -> RuleBuilder) -> Self {
        self.main_rule = change(self.main_rule);
        self
    }

    /// Adds a rule with a name of its own, such as a stricter one for one route. All the rules
    /// that apply to a request are charged, or none.
    pub fn rule(self, rule: Rule) -> Self {
        self.policy(|policy| policy.rule(rule))
    }

    /// Trusts `X-Forwarded-For` from this address or network, such as `10.0.0.0/8`.
    pub fn trusted_proxy(self, network: &str) -> Self {
        self.policy(|policy| policy.trusted_proxy(network))
    }

    /// Reads the client's address from another header. See [`PolicyBuilder::client_ip_header`].
    pub fn client_ip_header(self, name: &str) -> Self {
        self.policy(|policy| policy.client_ip_header(name))
    }

    /// Says that no proxy is in front. See [`PolicyBuilder::no_proxy`].
    pub fn no_proxy(self) -> Self {
        self.policy(PolicyBuilder::no_proxy)
    }

    /// Changes any other setting of the policy, as in `|policy| policy.ipv6_prefix(64)`.
    pub fn policy(mut self, change: impl FnOnce(PolicyBuilder) -> PolicyBuilder) -> Self {
        self.policy = change(self.policy);
        self
    }

    /// Finds users of type `U` in requests, for rules that count by user.
    pub fn user<U: RateLimited + 'static>(mut self) -> Self {
        self.user = Some(UserType::of::<U>());
        self
    }

    /// Counts in this limiter, with its store, rather than in memory of the layer's own.
    pub fn limiter(mut self, limiter: Limiter) -> Self {
        self.limiter = Some(limiter);
        self
    }

    /// Sets which headers describe the limits. [`Headers::NONE`] turns them off.
    pub fn headers(mut self, headers: Headers) -> Self {
        self.headers = Some(headers);
        self
    }

    /// Sets the message and the form of a refusal's body, and the origins that may read it.
    pub fn responder(mut self, responder: Responder) -> Self {
        self.responder = responder;
        self
    }

    /// Writes refusals in place of the built-in 429. The limit headers, `Retry-After` and
    /// `X-Request-Id` are added to what it returns.
    pub fn on_refusal<B: Into<Bytes>>(
        mut self,
        refusal: impl Fn(&Outcome) -> Response<B> + Send + Sync + 'static,
    ) -> Self {
        self.custom_refusal = Some(Box::new(move |outcome| refusal(outcome).map(Into::into)));
        self
    }

    /// Refuses gRPC calls with `RESOURCE_EXHAUSTED`, a `RetryInfo` and a `QuotaFailure`, since gRPC
    /// clients take a 429 for an outage. Other requests to the same server still get a 429.
    #[cfg(feature = "tonic")]
    pub fn grpc(mut self) -> Self {
        self.grpc = true;
        self
    }

    /// Does not put the [`Outcome`] into the request, which saves a little time. Handlers then cannot
    /// read it. Nor can a `RateLimit` inside this one, so do not use it on an outer one: this one would
    /// keep its charge when that one refuses, and replace its headers.
    pub fn without_outcome(mut self) -> Self {
        self.shares_outcome = false;
        self
    }

    /// Builds the middleware.
    ///
    /// # Errors
    ///
    /// - If a limit, a route or another setting is not valid.
    /// - If [`per_user`](RateLimit::per_user) has no [`anonymous`](Self::anonymous), or a rule needs
    ///   the user and there is no [`user`](Self::user) type.
    /// - If another `RateLimit` on the same limiter has a different unnamed rule that would share
    ///   this one's counts.
    /// - If two actix-web workers each build their own, and so would not share theirs.
    #[track_caller]
    pub fn build(self) -> Result<RateLimit, SettingError> {
        // On the rule too, since an outer `RateLimit` may be the one that writes the headers.
        let headers = self.headers.unwrap_or(self.responder.headers);
        let mut main_rule = self.main_rule.build()?;
        let main = &mut main_rule.spec;
        main.headers.get_or_insert(headers);
        if matches!(main.user_limit, Some(UserLimit::Stated))
            && main.anonymous.is_none()
            && main.by.iter().any(Selector::can_be_missing)
        {
            return Err(SettingError::new("anonymous", invalid!("{NO_GUEST_LIMIT}")));
        }
        let policy = self.policy.rule(main_rule).build()?;
        if let Some(rule) = policy.rules().find(|it| self.user.is_none() && it.spec.reads_user()) {
            let cause = invalid!(
                "rule `{}` needs the user; give their type with `user::<U>()`, or count `by(\"ip\")`",
                rule.name()
            );
            return Err(SettingError::new("by", cause));
        }
        if let Some(setting) = policy.rules().find_map(|rule| rule.spec.setting_with_action()) {
            let cause = invalid!("middleware has no `action`; use paths, or `RateLimited::action`");
            return Err(SettingError::new(setting, cause));
        }
        let settings = Arc::new(Settings {
            policy,
            limiter: self.limiter.unwrap_or_default(),
            responder: self.responder.with_headers(headers),
            grpc: self.grpc,
            shares_outcome: self.shares_outcome,
            user: self.user,
            custom_refusal: self.custom_refusal,
        });
        conflicts::register(&settings)?;
        Ok(RateLimit(settings))
    }
}

impl fmt::Debug for RateLimitBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitBuilder")
            .field("main_rule", &self.main_rule)
            .finish_non_exhaustive()
    }
}
